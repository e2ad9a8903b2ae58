//! The key that `rndc` and dynamic updates are signed with.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How an instance gets its control key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RndcKey {
    /// Whether to replace a generated key every `rotateAfter`. Each rotation restarts the server.
    #[serde(default)]
    pub auto_rotate: bool,
    /// A whole number of hours, days or weeks (`720h`, `30d`, `4w`), from 1h to 365d.
    #[serde(default = "default_rotate_after")]
    pub rotate_after: String,
    /// A Secret of your own, which is only ever read. No key is generated then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<RndcSecretRef>,
    /// Another name for the generated Secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<KeySecret>,
    /// The algorithm of a generated key. Changing it makes a new key.
    #[serde(default)]
    pub algorithm: KeyAlgorithm,
}

/// A Secret whose entry `rndc.key` holds a BIND `key` statement.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RndcSecretRef {
    /// Its name, in the instance's namespace.
    pub name: String,
    /// The key's algorithm. The server goes by `rndc.key`.
    #[serde(default)]
    pub algorithm: KeyAlgorithm,
    /// The entry that holds the key's name. The server goes by `rndc.key`.
    #[serde(default = "default_key_name_key")]
    pub key_name_key: String,
    /// The entry that holds the key's value. The server goes by `rndc.key`.
    #[serde(default = "default_secret_key")]
    pub secret_key: String,
}

/// The generated Secret. Only `metadata.name` is acted on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KeySecret {
    /// Holds the Secret's name.
    pub metadata: KeySecretMetadata,
    /// Stored, not acted on.
    #[serde(rename = "type", default = "default_secret_type")]
    pub type_: String,
    /// Stored, not acted on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub string_data: Option<BTreeMap<String, String>>,
    /// Stored, not acted on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<BTreeMap<String, String>>,
}

/// The name of the generated Secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KeySecretMetadata {
    /// Used in place of `<instance>-rndc-key`.
    pub name: String,
    /// Stored, not acted on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub labels: Option<BTreeMap<String, String>>,
    /// Stored, not acted on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub annotations: Option<BTreeMap<String, String>>,
}

/// The HMAC of a control key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum KeyAlgorithm {
    /// Refused as too weak.
    HmacSha1,
    /// With SHA-224.
    HmacSha224,
    /// With SHA-256.
    #[default]
    HmacSha256,
    /// With SHA-384.
    HmacSha384,
    /// With SHA-512.
    HmacSha512,
}

impl KeyAlgorithm {
    /// The spelling in specs and in BIND's files.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::HmacSha1 => "hmac-sha1",
            Self::HmacSha224 => "hmac-sha224",
            Self::HmacSha256 => "hmac-sha256",
            Self::HmacSha384 => "hmac-sha384",
            Self::HmacSha512 => "hmac-sha512",
        }
    }
}

fn default_rotate_after() -> String {
    "720h".to_owned()
}

fn default_key_name_key() -> String {
    "key-name".to_owned()
}

fn default_secret_key() -> String {
    "secret".to_owned()
}

fn default_secret_type() -> String {
    "Opaque".to_owned()
}
