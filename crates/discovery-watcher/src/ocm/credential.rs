//! The credential in a Secret.

use k8s_openapi::api::core::v1::Secret;
use secrecy::{ExposeSecret, SecretString};

/// What an account signs in with.
#[derive(Clone, Debug)]
pub enum Credential {
    OfflineToken(SecretString),
    ServiceAccount { id: SecretString, secret: SecretString },
}

/// What is wrong with a Secret. It never quotes a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    #[error("has no value for key {0}")]
    Missing(&'static str),
    #[error("has a value for key {0} that is not UTF-8 text")]
    NotText(&'static str),
    #[error("has an auth_method other than offline-token or service-account")]
    UnknownMethod,
}

impl Credential {
    /// Reads the keys of the Secret's method. Values are trimmed, and an empty one counts as missing.
    pub fn from_secret(secret: &Secret) -> Result<Self, Invalid> {
        let text = |key: &'static str| {
            let bytes =
                secret.data.as_ref().and_then(|data| data.get(key)).ok_or(Invalid::Missing(key))?;
            let value = str::from_utf8(&bytes.0).map_err(|_| Invalid::NotText(key))?.trim();
            if value.is_empty() { Err(Invalid::Missing(key)) } else { Ok(value) }
        };
        let offline = || Ok(Self::OfflineToken(text("ocmAPIToken")?.into()));
        let account = || {
            Ok(Self::ServiceAccount {
                id: text("client_id")?.into(),
                secret: text("client_secret")?.into(),
            })
        };
        match text("auth_method") {
            Ok("offline-token") => offline(),
            Ok("service-account") => account(),
            Err(Invalid::Missing(_)) => account().or_else(|_| offline()),
            _ => Err(Invalid::UnknownMethod),
        }
    }

    /// The form that SSO trades for an access token.
    pub fn grant(&self) -> [(&'static str, &str); 3] {
        match self {
            Self::OfflineToken(token) => [
                ("grant_type", "refresh_token"),
                ("client_id", "cloud-services"),
                ("refresh_token", token.expose_secret()),
            ],
            Self::ServiceAccount { id, secret } => [
                ("grant_type", "client_credentials"),
                ("client_id", id.expose_secret()),
                ("client_secret", secret.expose_secret()),
            ],
        }
    }

    /// The keys under which the hub's import controller reads the credential.
    pub fn import_keys(&self) -> Vec<(&'static str, &str)> {
        match self {
            Self::OfflineToken(token) => {
                vec![("auth_method", "offline-token"), ("api_token", token.expose_secret())]
            }
            Self::ServiceAccount { id, secret } => vec![
                ("auth_method", "service-account"),
                ("client_id", id.expose_secret()),
                ("client_secret", secret.expose_secret()),
            ],
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;

    use super::*;

    fn read(keys: &[(&str, &str)]) -> Result<String, Invalid> {
        let data =
            keys.iter().map(|&(key, value)| (key.into(), ByteString(value.into()))).collect();
        let credential =
            Credential::from_secret(&Secret { data: Some(data), ..Secret::default() })?;
        Ok(credential.grant().map(|(_, value)| value).join(" "))
    }

    #[test]
    fn the_method_is_named_or_follows_from_the_keys() {
        let (token, id, secret) =
            (("ocmAPIToken", " t\r\n"), ("client_id", "i\n"), ("client_secret", "s"));
        let (offline, account) =
            (Ok("refresh_token cloud-services t".into()), Ok("client_credentials i s".into()));
        assert_eq!(read(&[token]), offline);
        assert_eq!(read(&[token, id]), offline);
        assert_eq!(read(&[token, id, ("client_secret", "\n")]), offline);
        assert_eq!(read(&[token, id, secret]), account);
        assert_eq!(read(&[id, secret, ("auth_method", " ")]), account);
        assert_eq!(read(&[token, id, secret, ("auth_method", "offline-token\n")]), offline);
        assert_eq!(
            read(&[token, id, ("auth_method", "service-account")]),
            Err(Invalid::Missing("client_secret"))
        );
        assert_eq!(read(&[("ocmAPIToken", "\n")]), Err(Invalid::Missing("ocmAPIToken")));
        assert_eq!(read(&[token, ("auth_method", "password")]), Err(Invalid::UnknownMethod));
    }
}
