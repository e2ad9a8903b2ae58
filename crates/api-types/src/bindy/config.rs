//! The fields that end up in named.conf.

use k8s_openapi::api::core::v1::PersistentVolumeClaimSpec;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{RndcSecretRef, Sidecar, Verbatim};

/// Server options. A list entry is an optional `!`, then `any`, `none`, `localhost`, `localnets`, an address, a
/// prefix, `key <name>` or a name from `acls`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServerConfig {
    /// Whether to resolve names outside the served zones; off if unset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recursion: Option<bool>,
    /// Who may query. BIND's own default holds if this is empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow_query: Option<Vec<String>>,
    /// Who may transfer zones. Nobody, if this is empty or unset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow_transfer: Option<Vec<String>>,
    /// Validation of answers, and a signing policy for zones.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dnssec: Option<Dnssec>,
    /// Addresses of the resolvers to forward to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forwarders: Option<Vec<String>>,
    /// The IPv4 addresses to listen on; `any` if unset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub listen_on: Option<Vec<String>>,
    /// The IPv6 addresses to listen on; `any` if unset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub listen_on_v6: Option<Vec<String>>,
    /// A Secret of your own with the control key, for instances that have no other key setting.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rndc_secret_ref: Option<RndcSecretRef>,
    /// Adds the bindcar HTTP API as a sidecar.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bindcar_config: Option<Sidecar>,
}

/// DNSSEC settings. The two fields are inherited separately.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Dnssec {
    /// Whether to validate answers against the built-in root trust anchor.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub validation: Option<bool>,
    /// Defines a `dnssec-policy` that zones can name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signing: Option<Signing>,
}

/// A signing policy with one key-signing key and one zone-signing key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Signing {
    /// Whether to define the policy.
    #[serde(default)]
    pub enabled: bool,
    /// The policy's name; `default` if unset. BIND reserves `default`, `insecure` and `none`, so these gain the
    /// prefix `bindy-`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$"))]
    pub policy: Option<String>,
    /// `ECDSAP256SHA256` (if unset), `ECDSAP384SHA384`, `RSASHA256`, `RSASHA512` or `ED25519`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = r"^[A-Za-z0-9]{1,32}$"))]
    pub algorithm: Option<String>,
    /// How long a key-signing key is used: `unlimited` (if unset), or at least 30 days, as in `365d`, `8760h`,
    /// `1y`, `3m` (months) or `P1Y`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = r"^[A-Za-z0-9]{1,32}$"))]
    pub ksk_lifetime: Option<String>,
    /// How long a zone-signing key is used, in the same forms.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = r"^[A-Za-z0-9]{1,32}$"))]
    pub zsk_lifetime: Option<String>,
    /// Whether to deny existence with NSEC3 rather than NSEC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nsec3: Option<bool>,
    /// Stored, not acted on: BIND chooses the salt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nsec3_salt: Option<String>,
    /// Must be 0, the only value that BIND 9.20 accepts.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<u32>")]
    pub nsec3_iterations: Option<u64>,
    /// Signing keys of your own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keys_from: Option<KeysFrom>,
    /// Whether BIND may make the keys. `false` needs `keysFrom.secretRef`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auto_generate: Option<bool>,
    /// Stored, not acted on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub export_to_secret: Option<bool>,
}

/// Where signing keys come from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KeysFrom {
    /// A Secret to mount as the key directory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<KeysSecretRef>,
    /// Stored, not acted on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub persistent_volume: Option<Verbatim<PersistentVolumeClaimSpec>>,
}

/// A Secret that holds signing keys.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KeysSecretRef {
    /// Its name, which must start with `bindy-`.
    pub name: String,
    /// Stored, not acted on: the Secret is in the instance's namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
}

/// ConfigMaps of your own, in the instance's namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConfigMapRefs {
    /// Its key `named.conf` replaces the generated file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub named_conf: Option<String>,
    /// Its key `named.conf.options` replaces the generated file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub named_conf_options: Option<String>,
    /// Its key `named.conf.zones` is included from named.conf.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub named_conf_zones: Option<String>,
}
