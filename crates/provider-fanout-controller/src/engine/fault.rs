//! What went wrong, and where. A pass gathers its faults and carries on with whatever does not depend on them.

use flotilla_controller_kit::{ApiError, Failure, Key, Pass, Unreadable};

pub const INVALID_SPEC: &str = "InvalidSpec";
pub const KIND_NOT_FOUND: &str = "KindNotFound";
pub const FORBIDDEN: &str = "Forbidden";
pub const SOURCE_NOT_FOUND: &str = "SourceNotFound";
pub const CONFLICT: &str = "Conflict";
pub const SYNC_FAILED: &str = "SyncFailed";

/// Of several faults, a condition names the one whose reason comes first here.
const PRECEDENCE: [&str; 6] =
    [INVALID_SPEC, KIND_NOT_FOUND, FORBIDDEN, SOURCE_NOT_FOUND, CONFLICT, SYNC_FAILED];

/// One thing that is wrong. Its message names the place too, so that it can stand alone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub key: Key,
    pub kind: String,
    pub failure: Failure,
}

/// The faults of one pass.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Faults(Vec<Fault>);

impl Faults {
    pub fn add(&mut self, kind: &str, key: &Key, failure: Failure) {
        self.0.push(Fault { key: key.clone(), kind: kind.to_owned(), failure });
    }

    /// The value, or `None` once the failure has been noted.
    pub fn note<T>(&mut self, kind: &str, key: &Key, result: Result<T, Failure>) -> Option<T> {
        result.map_err(|failure| self.add(kind, key, failure)).ok()
    }

    pub fn extend(&mut self, other: &Self) {
        self.0.extend_from_slice(&other.0);
    }

    /// The faults by namespace, kind and name, each once.
    pub fn sorted(&self) -> Vec<&Fault> {
        fn order(Fault { key, kind, failure }: &Fault) -> [&str; 5] {
            [&key.namespace, kind, &key.name, &failure.reason, &failure.message]
        }
        let mut faults: Vec<_> = self.0.iter().collect();
        faults.sort_by_key(|fault| order(fault));
        faults.dedup_by(|a, b| order(a) == order(b));
        faults
    }

    /// Fails if a fault is too fresh to be reported. The pass has then not seen the whole picture.
    pub fn settled(&self, pass: &Pass) -> Result<(), Failure> {
        let failures = self.0.iter().map(|fault| &fault.failure);
        let fresh = failures.filter(|failure| !pass.should_report(failure));
        let Some(failure) = fresh.max_by_key(|failure| failure.is_retried()) else { return Ok(()) };
        let retried = self.0.iter().find(|fault| fault.failure.is_retried());
        Err(match retried {
            Some(other) if !failure.is_retried() => Failure::stale(&other.failure.message),
            _ => failure.clone(),
        })
    }

    /// The same faults for a pass that only reports them, since another one tries again.
    pub fn reported(&self) -> Self {
        let mut faults = self.clone();
        for Fault { failure, .. } in faults.0.iter_mut().filter(|fault| fault.failure.is_retried())
        {
            *failure = Failure::wait(&failure.reason, &failure.message);
        }
        faults
    }

    /// Fails with the foremost fault, and is tried again if any of them asks for that.
    pub fn verdict(&self, pass: &Pass) -> Result<(), Failure> {
        self.settled(pass)?;
        let faults = self.sorted();
        let failures = || faults.iter().map(|fault| &fault.failure);
        let rank = |failure: &&Failure| {
            PRECEDENCE.iter().position(|reason| *reason == failure.reason).unwrap_or(usize::MAX)
        };
        let Some(first) = failures().min_by_key(rank) else { return Ok(()) };
        let retried = failures().find(|failure| failure.is_retried());
        let mut verdict = retried.unwrap_or(first).clone().because(&first.reason).announced();
        verdict.message = match faults.len() {
            1 => first.message.clone(),
            count => format!("{} (and {} more)", first.message, count - 1),
        };
        Err(if first.is_stalled() { verdict.stalled() } else { verdict })
    }
}

/// Ends a pass and leaves the conditions as they are. Something that the pass read must be about to change.
pub fn quietly(awaited: &str) -> Failure {
    Unreadable::Syncing { resource: awaited.to_owned() }.into()
}

/// A write that the server refused.
pub fn refusal(error: ApiError) -> Failure {
    if error.is_namespace_terminating() {
        return quietly("namespaces");
    }
    // Quotas and admission answer 403 too, and no role would help with those.
    let message = error.status().map_or("", |status| &status.message);
    let by_rbac = ["\" cannot ", "cannot set ", "attempting to grant RBAC"];
    if error.is_forbidden()
        && !error.is_outage()
        && by_rbac.iter().any(|words| message.contains(words))
    {
        return Failure::from(error).because(FORBIDDEN).stalled();
    }
    if error.is_absent()
        && error.status().and_then(|s| s.details.as_ref()).is_some_and(|d| d.kind != "namespaces")
    {
        return Failure::stale(error.to_string());
    }
    error.into()
}
