//! Manifests, read and written as kubectl does. Errors give a position and never quote the text.

use serde::Serialize;
use serde_json::Value;

/// Why YAML could not be read or written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// Every document of a YAML stream that is not empty.
pub fn documents(text: &str) -> Result<Vec<Value>, Error> {
    let options = serde_saphyr::options! { legacy_octal_numbers: true, with_snippet: false };
    let all: Vec<Value> = serde_saphyr::from_multiple_with_options(text, options).map_err(|e| Error(e.to_string()))?;
    Ok(all.into_iter().filter(|document| !document.is_null()).collect())
}

/// One YAML document, with no leading `---`.
pub fn to_string<T: Serialize>(value: &T) -> Result<String, Error> {
    serde_saphyr::to_string(value).map_err(|e| Error(e.to_string()))
}
