//! Why a Cluster's pass stops.

use flotilla_controller_kit::{ApiError, Failure, Unreadable};

/// The reasons of a Registration's `Ready` condition while it is False.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    AmbiguousServer,
    ServerNotFound,
    NotSelected,
    ServerNotReady,
    RemovedInRancher,
    WaitingForControlPlane,
    WaitingForKubeconfig,
    KubeconfigRejected,
    WorkloadUnreachable,
    NameConflict,
    AgentConflict,
    Rejected,
    CreatePending,
    ManifestUnavailable,
    WaitingForCleanup,
    ApplyFailed,
    WaitingForAgent,
    UnregisterFailed,
}

/// The end of a pass that has not reached its goal.
#[derive(Debug)]
pub enum Stop {
    /// There is nothing to report yet. The pass is woken when the listing or the object that it needs is there.
    Pending,
    /// One of the steps cannot go on.
    Step(Reason, String),
    /// The management cluster could not be read or written.
    Other(Failure),
}

impl Reason {
    /// Stops with this reason. The message gives the cause and the remedy.
    pub fn stop(self, message: impl Into<String>) -> Stop {
        Stop::Step(self, message.into())
    }

    fn needs_a_person(self) -> bool {
        use Reason::*;
        matches!(
            self,
            AmbiguousServer
                | ServerNotFound
                | NotSelected
                | RemovedInRancher
                | KubeconfigRejected
                | NameConflict
                | AgentConflict
                | Rejected
        )
    }

    /// Whether it is a normal stage, which counts as no error.
    fn is_a_wait(self) -> bool {
        matches!(
            self,
            Self::WaitingForControlPlane
                | Self::WaitingForKubeconfig
                | Self::WaitingForAgent
                | Self::WaitingForCleanup
        )
    }

    /// Whether its end shows in a watch or a listing, so that early retries would find nothing new.
    pub fn is_watched(self) -> bool {
        use Reason::*;
        let needs_a_call =
            matches!(self, NameConflict | AgentConflict | Rejected | WaitingForCleanup);
        (self.needs_a_person() || self.is_a_wait()) && !needs_a_call
    }

    /// Whether a change to it is worth a warning Event.
    pub fn is_announced(self) -> bool {
        self.needs_a_person() || matches!(self, Self::ApplyFailed | Self::UnregisterFailed)
    }

    /// As conditions and Events spell it.
    pub fn name(self) -> String {
        format!("{self:?}")
    }

    pub fn failure(self, message: String) -> Failure {
        match (self.is_a_wait(), self.needs_a_person()) {
            (true, _) => Failure::wait(self.name(), message),
            (false, true) => Failure::retry(self.name(), message).stalled(),
            (false, false) => Failure::retry(self.name(), message),
        }
    }
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Other(failure)
    }
}

impl From<ApiError> for Stop {
    fn from(error: ApiError) -> Self {
        Self::Other(error.into())
    }
}

impl From<Unreadable> for Stop {
    fn from(error: Unreadable) -> Self {
        Self::Other(error.into())
    }
}
