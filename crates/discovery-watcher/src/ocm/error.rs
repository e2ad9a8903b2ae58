//! How a call can fail.
//!
//! No variant holds text that a server sent. So no message can repeat a credential or an operation ID.

/// What went wrong with one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("answered HTTP {0}")]
    Status(u16),
    #[error("did not answer within 30 seconds")]
    Timeout,
    #[error("could not be reached")]
    Unreachable,
    #[error("showed a certificate that the system's trust roots do not vouch for")]
    Untrusted,
    #[error("sent a reply of more than {0} MiB")]
    Oversized(usize),
    #[error("sent a reply that is not {0}")]
    Malformed(&'static str),
    #[error("reported more than {0} subscriptions, which is the most that one config can hold")]
    TooMany(usize),
}

/// Why an account could not be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RemoteError {
    #[error("SSO rejected the credential ({code}{}{})", if .detail.is_empty() { "" } else { ": " }, .detail)]
    Rejected { code: &'static str, detail: &'static str },
    #[error("SSO {0}")]
    Sso(Fault),
    #[error("OCM {0}")]
    Ocm(Fault),
    #[error("OCM's listing {0}")]
    Incomplete(Gap),
}

impl RemoteError {
    /// Whether both can be faces of one outage, as when a gateway answers 502, then 504, then not at all.
    pub fn is_like(self, other: Self) -> bool {
        let is_down =
            |fault| matches!(fault, Fault::Status(500..) | Fault::Timeout | Fault::Unreachable);
        match (self, other) {
            (Self::Sso(a), Self::Sso(b)) | (Self::Ocm(a), Self::Ocm(b)) => is_down(a) && is_down(b),
            (Self::Incomplete(a), Self::Incomplete(b)) => ![a, b].contains(&Gap::Unidentified),
            _ => false,
        }
    }
}

/// Why a listing does not show what is absent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Gap {
    #[error("does not add up to the total that it reports")]
    TotalMissed,
    #[error("changed while it was being read")]
    Shifted,
    #[error(
        "lacks a known cluster but has a new item too damaged to identify, which may be that cluster"
    )]
    Unidentified,
}
