use serde_json::json;

use super::*;

fn one(text: &str) -> Value {
    documents(text).unwrap().remove(0)
}

fn refusal(text: &str) -> String {
    documents(text).unwrap_err().to_string()
}

#[test]
fn plain_scalars_get_kubectls_types() {
    let read = one(
        "[0644, yes, on, y, yEs, 1e3, 1_000, 2001-01-01, 1:30, 0x1F, 09, 1.50, ~, '1', !!str 2, 1e999]",
    );
    let wanted = json!([
        420,
        true,
        true,
        true,
        "yEs",
        1000,
        1000,
        "2001-01-01",
        "1:30",
        31,
        9,
        1.5,
        null,
        "1",
        "2",
        "1e999"
    ]);
    assert_eq!(read, wanted);
    assert_eq!(one("{on: 1, 0x10: 2, 'no': 3}"), json!({"true": 1, "16": 2, "no": 3}));
}

#[test]
fn every_kind_of_separator_splits() {
    let text = "\u{feff}---\na: 1\r\n--- # note\r\n# only a comment\n--- \nb: |\r\n  x\r\n  y\n...\n---\nc: |\n  z";
    assert_eq!(
        documents(text).unwrap(),
        [json!({"a": 1}), json!({"b": "x\ny\n"}), json!({"c": "z\n"})]
    );
    let json = "{\n\t\"a\": 1.0}\n{\"<<\": \"\\ud83d\\ude00\"}";
    assert_eq!(documents(json).unwrap(), [json!({"a": 1}), json!({"<<": "😀"})]);
}

#[test]
fn forms_that_only_kubectl_allows_are_read() {
    assert_eq!(one("é: [cat, -]#note\nb: \"c\"#note"), json!({"é": ["cat", "-"], "b": "c"}));
}

#[test]
fn lists_are_flattened() {
    let inner = json!({"kind": "PodList", "items": [{"kind": "Pod"}]});
    let named = json!({"kind": "AllowList", "metadata": {"name": "a"}, "items": [1]});
    let list = json!({"kind": "List", "items": [inner, named, {"kind": "List"}]});
    assert_eq!(flatten(list), [json!({"kind": "Pod"}), named]);
}

#[test]
fn errors_give_the_place_and_never_the_text() {
    for text in
        ["a: 1\nb: \"hunter2", "a: 1\nb: *hunter2", "a: 1\nb: !!int hunter2", "a: 1\nb: hunter2: c"]
    {
        let message = refusal(text);
        assert!(
            message.starts_with("line 2, column ") && !message.contains("hunter2"),
            "{message}"
        );
    }
}

#[test]
fn what_pasting_leaves_behind_is_named() {
    for (text, cause) in [
        ("```yaml\na: 1\n```", "code fence"),
        ("a:\u{a0}1\nb: 2", "no-break space"),
        ("a: “b: c”", "curly quote"),
        ("// note\n{\n\"a\": 1}", "no comments"),
    ] {
        assert!(refusal(text).contains(cause), "{}", refusal(text));
    }
}

#[test]
fn size_and_depth_are_bounded() {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(","));
    let bomb: String =
        std::iter::once("a0: &a0 []\n".to_owned()).chain((1..20).map(level)).collect();
    assert!(refusal(&bomb).contains("too large"));

    let nested = |depth: usize| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
    assert!(documents(&nested(MAX_DEPTH)).is_ok());
    let chain: String = (1..500).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1)).collect();
    let json = format!("{{\"a\": {}}}", nested(50_000));
    for text in [
        nested(MAX_DEPTH + 1),
        nested(50_000),
        "- ".repeat(50_000),
        format!("a0: &a0 x\n{chain}"),
        json,
    ] {
        assert!(refusal(&text).contains("nested too deeply"));
    }
    assert!(refusal("&a [*a]").contains("its own anchor"));
}

#[test]
fn files_are_decoded_or_refused_by_name() {
    let text = "a: é😀\n";
    for marked in [text.to_owned(), format!("\u{feff}{text}")] {
        let little = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
        let wide = marked.chars().flat_map(|c| u32::from(c).to_le_bytes()).collect();
        for bytes in [little, big, wide, marked.into_bytes()] {
            assert_eq!(decode(bytes).unwrap(), text);
        }
    }
    let message = decode(b"a: 1\nb: caf\xe9\n".to_vec()).unwrap_err().to_string();
    assert!(message.starts_with("line 2, column 7: the encoding is not UTF-8"), "{message}");
    assert!(decode(b"\xff\xfea\0b".to_vec()).unwrap_err().to_string().contains("UTF-16"));
}

#[test]
fn output_is_laid_out_as_kubectls_and_quotes_what_could_be_misread() {
    let value = json!({"on": ["1:30", "2001-01-01", "0o7", "=", "100Mi", "--a=b", {"a": [], "b": "x\ny\n"}], "z": 1e21});
    let wanted = "\"on\":\n- \"1:30\"\n- \"2001-01-01\"\n- \"0o7\"\n- \"=\"\n- 100Mi\n- --a=b\n\
                  - a: []\n  b: |\n    x\n    y\nz: 1.0e+21\n";
    assert_eq!(to_string(&value).unwrap(), wanted);
    assert_eq!(one(wanted), value);
}
