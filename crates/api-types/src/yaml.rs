//! Manifests, read and written as kubectl does. Errors give a position and never quote the text.
//!
//! kubectl follows neither YAML 1.1 nor 1.2: `yes` is true and `0644` is 420, but dates and `1:30` are strings.
//! What is written here means the same to all three.

mod budget;
mod compose;
mod emit;
mod encoding;
mod scalar;
mod tree;

use serde::Serialize;
use serde_json::Value;

pub use budget::Budget;
pub use compose::{parse, parse_json};
pub use encoding::decode;
pub use tree::{Document, Substitution};

/// How deep lists and mappings may nest. It leaves room below the 128 levels that `serde_json` reads.
pub const MAX_DEPTH: usize = 120;

/// What [`documents`] may take in memory.
const DEFAULT_BUDGET: usize = 64 << 20;

/// A place in a text. Both numbers count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// The line.
    pub line: u32,
    /// The character within the line.
    pub column: u32,
}

/// Why YAML could not be read or written, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{cause}", position.map(|at| format!("line {}, column {}: ", at.line, at.column)).unwrap_or_default())]
pub struct Error {
    /// Where, if one place is to blame.
    pub position: Option<Position>,
    /// What is wrong.
    pub cause: Cause,
}

/// What is wrong with a text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Cause {
    /// It is not well-formed, or holds what JSON cannot.
    #[error("{0}")]
    Invalid(String),
    /// It passes its [`Budget`], which was this many bytes.
    #[error("too large: it would expand beyond the size limit of {} MiB", .0 >> 20)]
    TooLarge(usize),
    /// It passes [`MAX_DEPTH`].
    #[error("nested too deeply: the depth limit is {MAX_DEPTH} levels")]
    TooDeep,
}

impl Cause {
    fn invalid(text: impl Into<String>) -> Self {
        Self::Invalid(text.into())
    }

    fn at(self, position: Position) -> Error {
        Error { position: Some(position), cause: self }
    }
}

impl From<Cause> for Error {
    fn from(cause: Cause) -> Self {
        Self { position: None, cause }
    }
}

/// Every document of a YAML or JSON stream that is not empty.
pub fn documents(text: &str) -> Result<Vec<Value>, Error> {
    documents_within(text, &mut Budget::new(DEFAULT_BUDGET))
}

/// As [`documents`], with the values charged to `budget`.
pub fn documents_within(text: &str, budget: &mut Budget) -> Result<Vec<Value>, Error> {
    let text = text.trim_start_matches('\u{feff}');
    let parsed = if is_json(text) {
        parse_json(text, &mut budget.clone())?
    } else if text.ends_with('\n') {
        parse(text, &mut budget.clone())?
    } else {
        // kubectl ends the last line for a file that does not, which shows in a final block scalar.
        parse(&format!("{text}\n"), &mut budget.clone())?
    };
    let values = parsed.into_iter().map(|document| document.to_value(budget));
    values.filter(|value| !matches!(value, Ok(Value::Null))).collect()
}

fn is_json(text: &str) -> bool {
    text.trim_start().starts_with('{')
        && serde_json::Deserializer::from_str(text)
            .into_iter::<serde::de::IgnoredAny>()
            .all(|value| value.is_ok())
}

/// One YAML document, with sorted keys and no leading `---`.
pub fn to_string<T: Serialize>(value: &T) -> Result<String, Error> {
    let value = serde_json::to_value(value).map_err(|e| Cause::invalid(e.to_string()))?;
    let mut text = String::new();
    append(&mut text, &value, usize::MAX)?;
    Ok(text)
}

/// Adds one document to `text` as [`to_string`] writes it, and stops with an error once `text` passes `limit` bytes.
pub fn append(text: &mut String, value: &Value, limit: usize) -> Result<(), Error> {
    Ok(emit::document(text, value, limit)?)
}

/// The objects that a document stands for: itself, or the items of a `List`, however nested.
pub fn flatten(mut document: Value) -> Vec<Value> {
    let kind = document["kind"].as_str().unwrap_or_default();
    let typed_list = kind.ends_with("List")
        && document["items"].is_array()
        && document["metadata"]["name"].is_null();
    if kind != "List" && !typed_list {
        return vec![document];
    }
    match document.get_mut("items") {
        Some(Value::Array(items)) => items.drain(..).flat_map(flatten).collect(),
        None | Some(Value::Null) => Vec::new(),
        Some(_) => vec![document],
    }
}

#[cfg(test)]
mod tests;
