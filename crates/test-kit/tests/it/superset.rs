use flotilla_test_kit::superset_gaps;
use serde_json::{Value, json};

fn crd(short_names: &[&str], spec: Value) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
    json!({"spec": {"names": {"kind": "A", "shortNames": short_names}, "versions": [{"name": "v1", "schema": schema}]}})
}

fn upstream() -> Value {
    let size = json!({"type": "integer", "default": 1, "maximum": 9});
    crd(&["a"], json!({"type": "object", "properties": {"mode": {"type": "string"}, "size": size}}))
}

#[test]
fn more_fields_and_looser_limits_are_no_gap() {
    let fields = json!({"mode": {"type": "string"}, "size": {"type": "integer", "default": 1}, "new": {"type": "string"}});
    let ours = crd(&["b", "a"], json!({"type": "object", "properties": fields}));
    assert_eq!(superset_gaps(&ours, &upstream()), Vec::<String>::new());
}

#[test]
fn each_gap_is_named() {
    let fields = json!({"size": {"type": "string", "maximum": 8, "enum": ["1"]}});
    let ours = crd(&[], json!({"type": "object", "required": ["size"], "properties": fields}));
    let mut gaps = superset_gaps(&ours, &upstream());
    gaps.sort();
    assert_eq!(
        gaps,
        [
            r#"names: shortNames lacks "a""#,
            "v1.spec.mode: the field is missing",
            "v1.spec.size: default is null, and upstream's is 1",
            r#"v1.spec.size: enum is ["1"], and upstream's is null"#,
            "v1.spec.size: maximum is 8, and upstream's is 9",
            r#"v1.spec.size: type is "string", and upstream's is "integer""#,
            r#"v1.spec: "size" is required, and upstream's is optional"#,
        ]
    );
}
