//! Checks that a CRD of ours can replace upstream's.

use serde_json::Value;

use crate::{Manifest, upstream, workspace};

/// Asserts that each CRD in `deploy/<binary>/crds` that upstream also defines is a superset of upstream's.
#[track_caller]
pub fn assert_superset(binary: &str) {
    if upstream::path("").is_none() {
        return;
    }
    let mut compared = 0;
    let mut gaps = Vec::new();
    for file in workspace::manifests(format!("deploy/{binary}/crds")) {
        for ours in workspace::read(file).objects() {
            let name = ours["metadata"]["name"].as_str().unwrap_or_default();
            if let Some(theirs) = upstream::crd(name) {
                compared += 1;
                gaps.extend(
                    superset_gaps(&ours, &theirs).into_iter().map(|gap| format!("{name}: {gap}")),
                );
            }
        }
    }
    assert!(compared > 0, "upstream defines none of the CRDs in deploy/{binary}/crds");
    assert!(
        gaps.is_empty(),
        "{} differences from upstream's CRDs:\n{}",
        gaps.len(),
        gaps.join("\n")
    );
}

/// Every way in which the CRD `ours` lacks, refuses or changes something that the CRD `theirs` has.
///
/// That covers names, scope, versions, subresources and columns and, for each field, its type, default, required
/// fields, allowed values and list type. CEL rules are not compared.
pub fn superset_gaps(ours: &Value, theirs: &Value) -> Vec<String> {
    let mut gaps = Gaps::default();
    let (ours, theirs) = (&ours["spec"], &theirs["spec"]);
    gaps.same("spec", ours, theirs, &["group", "scope"]);
    gaps.same("names", &ours["names"], &theirs["names"], &["kind", "plural"]);
    gaps.kept("names", &ours["names"], &theirs["names"], &["singular"]);
    gaps.includes("names", &ours["names"], &theirs["names"], &["shortNames", "categories"]);
    for theirs in items(&theirs["versions"]) {
        let name = theirs["name"].as_str().unwrap_or_default();
        match items(&ours["versions"]).iter().find(|ours| ours["name"] == name) {
            Some(ours) => gaps.version(name, ours, theirs),
            None => gaps.add(name, "the version is missing"),
        }
    }
    gaps.0
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

const KEEPS_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";
const LOWER_BOUNDS: [&str; 4] = ["minimum", "minLength", "minItems", "minProperties"];
const UPPER_BOUNDS: [&str; 4] = ["maximum", "maxLength", "maxItems", "maxProperties"];

#[derive(Default)]
struct Gaps(Vec<String>);

impl Gaps {
    fn add(&mut self, at: &str, gap: &str) {
        self.0.push(format!("{at}: {gap}"));
    }

    fn differs(&mut self, at: &str, key: &str, ours: &Value, theirs: &Value) {
        self.add(at, &format!("{key} is {}, and upstream's is {}", ours[key], theirs[key]));
    }

    fn same(&mut self, at: &str, ours: &Value, theirs: &Value, keys: &[&str]) {
        for &key in keys {
            let equal_numbers = ours[key].is_number() && ours[key].as_f64() == theirs[key].as_f64();
            if ours[key] != theirs[key] && !equal_numbers {
                self.differs(at, key, ours, theirs);
            }
        }
    }

    /// What upstream sets, we set alike.
    fn kept(&mut self, at: &str, ours: &Value, theirs: &Value, keys: &[&str]) {
        for &key in keys.iter().filter(|&&key| !theirs[key].is_null() && theirs[key] != false) {
            self.same(at, ours, theirs, &[key]);
        }
    }

    fn includes(&mut self, at: &str, ours: &Value, theirs: &Value, keys: &[&str]) {
        for &key in keys {
            for lacking in
                items(&theirs[key]).iter().filter(|item| !items(&ours[key]).contains(item))
            {
                self.add(at, &format!("{key} lacks {lacking}"));
            }
        }
    }

    fn version(&mut self, at: &str, ours: &Value, theirs: &Value) {
        self.same(at, ours, theirs, &["storage"]);
        self.kept(at, ours, theirs, &["served", "deprecated"]);
        self.kept(at, &ours["subresources"], &theirs["subresources"], &["status", "scale"]);
        self.includes(at, ours, theirs, &["selectableFields"]);
        for column in items(&theirs["additionalPrinterColumns"]) {
            if !items(&ours["additionalPrinterColumns"])
                .iter()
                .any(|ours| ours["name"] == column["name"])
            {
                self.add(at, &format!("the column {} is missing", column["name"]));
            }
        }
        self.schema(at, &ours["schema"]["openAPIV3Schema"], &theirs["schema"]["openAPIV3Schema"]);
    }

    fn schema(&mut self, at: &str, ours: &Value, theirs: &Value) {
        self.same(at, ours, theirs, &["type", "default"]);
        self.kept(at, ours, theirs, &["nullable", KEEPS_UNKNOWN, "x-kubernetes-int-or-string"]);
        self.kept(at, ours, theirs, &["x-kubernetes-list-map-keys"]);
        let list_type = |schema: &Value| {
            schema["x-kubernetes-list-type"].as_str().unwrap_or("atomic").to_owned()
        };
        if list_type(ours) != list_type(theirs) {
            self.differs(at, "x-kubernetes-list-type", ours, theirs);
        }
        self.limits(at, ours, theirs);
        for (name, theirs) in theirs["properties"].as_object().into_iter().flatten() {
            // The API server describes these three itself at the top of an object.
            let built_in =
                !at.contains('.') && matches!(name.as_str(), "apiVersion" | "kind" | "metadata");
            match ours["properties"].get(name) {
                Some(ours) => self.schema(&format!("{at}.{name}"), ours, theirs),
                None if built_in || (ours[KEEPS_UNKNOWN] == true && !has_default(theirs)) => {}
                None => self.add(&format!("{at}.{name}"), "the field is missing"),
            }
        }
        for key in ["items", "additionalProperties"] {
            match (ours.get(key), theirs.get(key)) {
                (Some(ours), Some(theirs)) if theirs.is_object() => {
                    self.schema(&format!("{at}.*"), ours, theirs)
                }
                (None, Some(_)) if ours[KEEPS_UNKNOWN] != true => {
                    self.add(at, &format!("{key} is missing"))
                }
                _ => {}
            }
        }
    }

    /// We refuse no value that upstream accepts.
    fn limits(&mut self, at: &str, ours: &Value, theirs: &Value) {
        for field in items(&ours["required"])
            .iter()
            .filter(|field| !items(&theirs["required"]).contains(field))
        {
            self.add(at, &format!("{field} is required, and upstream's is optional"));
        }
        if ours["enum"].is_array() {
            let allowed = |value: &Value| value.is_null() || items(&ours["enum"]).contains(value);
            if !theirs["enum"].is_array() || !items(&theirs["enum"]).iter().all(allowed) {
                self.differs(at, "enum", ours, theirs);
            }
        }
        if ours["pattern"].is_string() {
            self.same(at, ours, theirs, &["pattern"]);
        }
        for (keys, sign) in [(LOWER_BOUNDS, 1.0), (UPPER_BOUNDS, -1.0)] {
            for key in keys {
                let strictness = |schema: &Value| schema[key].as_f64().map(|bound| bound * sign);
                if strictness(ours) > strictness(theirs) {
                    self.differs(at, key, ours, theirs);
                }
            }
        }
    }
}

fn has_default(schema: &Value) -> bool {
    let fields = schema["properties"].as_object().into_iter().flat_map(|fields| fields.values());
    schema.get("default").is_some() || fields.chain(schema.get("items")).any(has_default)
}
