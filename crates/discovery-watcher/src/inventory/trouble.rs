//! Why a config is not Ready, and what to do about it.

use flotilla_controller_kit::Failure;

use crate::ocm::credential::Invalid;
use crate::ocm::error::{Fault, RemoteError};

const NOT_FOUND: &str = "CredentialNotFound";
const INVALID: &str = "CredentialInvalid";
const REJECTED: &str = "CredentialRejected";

/// A pass that did not apply a complete listing.
pub enum Trouble {
    /// There is no credential that works. If that lasts, the config's clusters are deleted.
    Credential(Failure),
    Other(Failure),
}

impl<E: Into<Failure>> From<E> for Trouble {
    fn from(error: E) -> Self {
        Self::Other(error.into())
    }
}

/// Whether the time that a config has been stalled for this reason counts towards a purge.
pub fn leads_to_purge(reason: &str) -> bool {
    [NOT_FOUND, INVALID, REJECTED].contains(&reason)
}

impl Trouble {
    pub fn not_found(secret: &str) -> Self {
        let message = format!(
            "Secret \"{secret}\" does not exist in this namespace. Create it, or correct spec.credential."
        );
        Self::Credential(Failure::stall(NOT_FOUND, message))
    }

    pub fn invalid(secret: &str, flaw: Invalid) -> Self {
        let message = format!(
            "Secret \"{secret}\" {flaw}. Give it ocmAPIToken, or client_id and client_secret."
        );
        match flaw {
            Invalid::NotText(_) => Self::Other(Failure::stall(INVALID, message)),
            Invalid::Missing(_) | Invalid::UnknownMethod => {
                Self::Credential(Failure::stall(INVALID, message))
            }
        }
    }

    pub fn remote(secret: &str, error: RemoteError) -> Self {
        let (reason, remedy) = match error {
            RemoteError::Rejected { .. } => {
                let message = format!("{error}. Put a new credential into Secret \"{secret}\".");
                return Self::Credential(Failure::retry(REJECTED, message).stalled());
            }
            RemoteError::Sso(_) => {
                ("SSOUnavailable", "check the service, its URL and the way to it")
            }
            RemoteError::Ocm(Fault::Status(429)) => ("RateLimited", "raise --refresh-interval"),
            RemoteError::Ocm(Fault::Status(401 | 403)) => {
                ("OCMUnavailable", "check that the account may list subscriptions")
            }
            RemoteError::Ocm(_) => {
                ("OCMUnavailable", "check the service, its URL and the way to it")
            }
            RemoteError::Incomplete(_) => {
                ("IncompleteListing", "check the account's subscriptions in OCM")
            }
        };
        Self::Other(Failure::retry(
            reason,
            format!("{error}. Nothing is deleted meanwhile. If this lasts, {remedy}."),
        ))
    }
}
