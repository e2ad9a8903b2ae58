//! Edits to the text of one ConfigMap key. Each returns the new text, or nothing if the values are already right.

use std::collections::BTreeMap;

use flotilla_api_types::yaml;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use crate::policy::Gates;

const EXTRA_ENV: &str = "extraEnv";

/// Why a key's text cannot be edited. It never quotes the text.
#[derive(Debug, thiserror::Error)]
pub enum ShapeError {
    #[error("is not a JSON object (line {0}, column {1})")]
    Json(usize, usize),
    #[error("is not YAML: {0}")]
    Yaml(#[from] yaml::Error),
    #[error("is not a single YAML mapping")]
    NotAMapping,
    #[error("has an extraEnv that is not a list")]
    NotAList,
}

impl From<serde_json::Error> for ShapeError {
    fn from(error: serde_json::Error) -> Self {
        Self::Json(error.line(), error.column())
    }
}

/// Fleet's `config`. Other fields keep their exact text.
pub struct ServerConfig(BTreeMap<String, Box<RawValue>>);

impl ServerConfig {
    pub fn parse(text: &str) -> Result<Self, ShapeError> {
        let fields =
            if text.trim().is_empty() { None } else { serde_json::from_str::<Option<_>>(text)? };
        Ok(Self(fields.unwrap_or_default()))
    }

    pub fn url(&self) -> Option<String> {
        self.text_of("apiServerURL")
    }

    fn text_of(&self, field: &str) -> Option<String> {
        serde_json::from_str(self.0.get(field)?.get()).ok()
    }

    /// Sets those of the URL and the base64-encoded CA that are given.
    pub fn edit(
        mut self,
        url: Option<&str>,
        ca: Option<&str>,
    ) -> Result<Option<String>, ShapeError> {
        let mut changed = false;
        for (field, wanted) in [("apiServerURL", url), ("apiServerCA", ca)] {
            if wanted.is_some() && self.text_of(field).as_deref() != wanted {
                self.0.insert(field.to_owned(), to_raw_value(&wanted)?);
                changed = true;
            }
        }
        Ok(changed.then(|| serde_json::to_string_pretty(&self.0)).transpose()?)
    }
}

/// Sets the gates in chart values.
pub fn gates(text: &str, gates: Gates) -> Result<Option<String>, ShapeError> {
    let mut values = match <[Value; 1]>::try_from(yaml::documents(text)?) {
        Ok([Value::Object(values)]) => values,
        Err(documents) if documents.is_empty() => serde_json::Map::new(),
        _ => return Err(ShapeError::NotAMapping),
    };
    let before = match values.remove(EXTRA_ENV) {
        None | Some(Value::Null) => Vec::new(),
        Some(Value::Array(entries)) => entries,
        Some(_) => return Err(ShapeError::NotAList),
    };
    let mut entries = before.clone();
    for (name, on) in [(Gates::HELM_OPS, gates.helm_ops), (Gates::OCI_STORAGE, gates.oci_storage)] {
        if !entries.iter().any(|entry| entry["name"] == name) {
            entries.push(json!({"name": name}));
        }
        for entry in entries
            .iter_mut()
            .filter(|entry| entry["name"] == name)
            .filter_map(Value::as_object_mut)
        {
            // A variable may not have both.
            entry.remove("valueFrom");
            entry.insert("value".to_owned(), on.to_string().into());
        }
    }
    if entries == before {
        return Ok(None);
    }
    let spliced = splice(text, &yaml::to_string(&json!({EXTRA_ENV: entries}))?);
    values.insert(EXTRA_ENV.to_owned(), entries.into());
    let wanted = [Value::Object(values)];
    // Splicing keeps comments and order, but cannot cope with flow style or anchors inside the list.
    let faithful = yaml::documents(&spliced).is_ok_and(|read| read == wanted);
    Ok(Some(if faithful { spliced } else { yaml::to_string(&wanted[0])? }))
}

/// Puts `block` in place of the top-level `extraEnv`, or at the end.
fn splice(text: &str, block: &str) -> String {
    let lines: Vec<&str> = text.lines().collect();
    let start = lines.iter().position(|line| line.starts_with("extraEnv:")).unwrap_or(lines.len());
    let is_filler = |line: &str| line.trim().is_empty() || line.trim_start().starts_with('#');
    let inside = |line: &str| is_filler(line) || line.starts_with([' ', '-']);
    let body = lines.iter().enumerate().skip(start + 1).take_while(|(_, line)| inside(line));
    let last = body.filter(|(_, line)| !is_filler(line)).last().map_or(start, |(place, _)| place);
    let parts = lines[..start]
        .iter()
        .copied()
        .chain(block.lines())
        .chain(lines.iter().skip(last + 1).copied());
    parts.flat_map(|line| [line, "\n"]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const GATES: Gates = Gates { oci_storage: true, helm_ops: false };

    fn edited(text: &str) -> (String, Value) {
        let new = gates(text, GATES).unwrap().unwrap();
        assert!(gates(&new, GATES).unwrap().is_none(), "a second edit changes {new}");
        let values = yaml::documents(&new).unwrap().remove(0);
        (new, values)
    }

    fn both() -> Value {
        json!([{"name": Gates::HELM_OPS, "value": "false"}, {"name": Gates::OCI_STORAGE, "value": "true"}])
    }

    #[test]
    fn a_missing_key_or_list_counts_as_empty() {
        for text in ["", "# nothing\n", "{}", "null", "extraEnv:", "extraEnv: []"] {
            assert_eq!(edited(text).1, json!({"extraEnv": both()}), "{text}");
        }
    }

    #[test]
    fn other_values_keep_their_text() {
        let (head, tail) = ("# ours\nz: 'on'  # quoted\n", "\n# about a\na: {mode: 0755}\n");
        let list = "extraEnv:\n- name: X\n  valueFrom: {fieldRef: {fieldPath: p}}\n- odd\n\
                    - {name: EXPERIMENTAL_OCI_STORAGE, value: true}\n";
        let (text, values) = edited(&format!("{head}{list}{tail}"));
        assert!(text.starts_with(head) && text.ends_with(tail), "{text}");
        let other = json!({"name": "X", "valueFrom": {"fieldRef": {"fieldPath": "p"}}});
        assert_eq!(values["extraEnv"], json!([other, "odd", both()[1], both()[0]]));
    }

    #[test]
    fn flow_style_and_anchors_keep_their_meaning() {
        assert_eq!(
            edited(r#"{"a": "on", "extraEnv": []}"#).1,
            json!({"a": "on", "extraEnv": both()})
        );
        assert_eq!(
            edited("extraEnv: &env []\ncopy: *env").1,
            json!({"copy": [], "extraEnv": both()})
        );
    }

    #[test]
    fn values_of_another_shape_are_refused() {
        for text in ["- a", "words", "a: 1\n---\nb: 2", "extraEnv: {a: b}", "a: [unclosed"] {
            assert!(gates(text, GATES).is_err(), "{text}");
        }
    }

    #[test]
    fn server_settings_change_only_what_differs() {
        let text = r#"{"apiServerURL": "https://a", "big": 123456789012345678901234567890, "n": {"x":  1.50}}"#;
        let edit = |text: &str, url, ca| ServerConfig::parse(text).unwrap().edit(url, ca).unwrap();
        assert_eq!(edit(text, Some("https://a"), None), None);
        let new = edit(text, None, Some("Q0E=")).unwrap();
        for kept in
            ["\"https://a\"", "123456789012345678901234567890", r#"{"x":  1.50}"#, "\"Q0E=\""]
        {
            assert!(new.contains(kept), "{kept} is not in {new}");
        }
        assert_eq!(edit("", Some("u"), None).unwrap(), "{\n  \"apiServerURL\": \"u\"\n}");
        assert!(ServerConfig::parse("[1]").is_err() && ServerConfig::parse("a: b").is_err());
    }
}
