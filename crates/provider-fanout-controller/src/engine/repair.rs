//! What is done when validation refuses an apply. The cause may be an immutable field, or a value that an apply
//! merges with where it should replace it, such as an edited port or volume.

use flotilla_controller_kit::object::metadata_of;
use flotilla_controller_kit::{ApiError, Event, Failure, Key, Kind, Write};
use serde_json::{Value, json};

use super::family::{Family, still_there};
use super::fault::refusal;
use super::ownership::REPAIRER;
use super::shelf::Shelf;

/// How the API server's validation says that a field cannot be changed.
const IMMUTABLE: [&str; 5] =
    ["immutable", "may not change", "cannot change", "may not be changed", "for fields other than"];

impl Family<'_> {
    /// Clears the way for the apply that `error` refused, and returns the child as it then is; none if it has been
    /// deleted to be made anew.
    pub(super) async fn repair(
        &self,
        shelf: &Shelf,
        wanted: &Value,
        live: &Value,
        error: ApiError,
    ) -> Result<Option<Value>, Failure> {
        let (key, meta, causes) = (Key::of_json(wanted), metadata_of(live), causes(&error));
        if causes.iter().any(|(_, message)| IMMUTABLE.iter().any(|words| message.contains(words))) {
            self.check_replacement(shelf, wanted).await?;
            if !self.send(Write::delete_unchanged(&shelf.kind, &meta), &meta).await?.is_null() {
                return Err(still_there(shelf, &key));
            }
            let note = format!(
                "Replacing {} {key}, since an immutable field must change",
                shelf.kind.kind
            );
            self.pass.event(Event::normal(self.parent(), "Replaced", note));
            return Ok(None);
        }
        let Some(patch) = overwriting(wanted, causes.iter().map(|(field, _)| *field)) else {
            return Err(refusal(error));
        };
        let write = Write::merge(&shelf.kind, &key, patch).manager(REPAIRER).if_unchanged(&meta);
        let written = self.pass.write(write).await;
        written.map(Some).map_err(|other| refusal(if other.is_stale() { other } else { error }))
    }

    /// The old object stays unless the new one would be accepted, but for the name and the resources that it frees.
    async fn check_replacement(&self, shelf: &Shelf, wanted: &Value) -> Result<(), Failure> {
        let trial = Write::create(&shelf.kind, wanted.clone()).manager(self.managers.own).dry_run();
        let Err(verdict) = self.pass.write(trial).await else { return Ok(()) };
        let causes = causes(&verdict);
        let is_own_port = |(field, message): &(&str, &str)| {
            field.ends_with("odePort") && message.contains("already allocated")
        };
        let is_quota = verdict.is_forbidden() && frees_quota(&verdict.to_string(), &shelf.kind);
        if verdict.code() == Some(409)
            || is_quota
            || (!causes.is_empty() && causes.iter().all(is_own_port))
        {
            return Ok(());
        }
        Err(refusal(verdict))
    }
}

/// Whether a refusal is a quota's, and deleting one object of the kind would make room. Only a count can tell that.
fn frees_quota(message: &str, kind: &Kind) -> bool {
    let figure = |label: &str| {
        let (_, rest) = message.split_once("exceeded quota")?.1.split_once(label)?;
        let (name, count) = rest.split(", ").next()?.split_once('=')?;
        let is_count = name == kind.plural || name == format!("count/{}", kind.resource());
        count.parse::<u64>().ok().filter(|_| is_count)
    };
    figure("used: ").zip(figure("limited: ")).is_some_and(|(used, limit)| used <= limit)
}

/// The field and the message of each complaint.
fn causes(error: &ApiError) -> Vec<(&str, &str)> {
    let details = error.status().and_then(|status| status.details.as_ref());
    details
        .iter()
        .flat_map(|details| &details.causes)
        .map(|cause| (&*cause.field, &*cause.message))
        .collect()
}

/// A merge patch with as little of `wanted` as covers these fields: the outermost list that one is in, else the
/// mapping that holds it. What others have added to such a list is lost.
fn overwriting<'a>(wanted: &Value, fields: impl Iterator<Item = &'a str>) -> Option<Value> {
    let mut patch = Value::Null;
    for field in fields.filter(|field| !field.starts_with("metadata")) {
        let Some((path, _)) = field.split_once('[').or_else(|| field.rsplit_once('.')) else {
            continue;
        };
        if let Some(part) = wanted.pointer(&format!("/{}", path.replace('.', "/"))) {
            // Not by merging, which would swallow the nulls.
            *path.split('.').fold(&mut patch, |place, step| {
                if !place.is_object() {
                    *place = json!({});
                }
                &mut place[step]
            }) = part.clone();
        }
    }
    patch.is_object().then_some(patch)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_full_count_of_the_kind_is_freed_by_a_delete() {
        let frees = |used: &str, limited: &str| {
            let message = format!(
                "services \"a\" is forbidden: exceeded quota: q, requested: x=1, used: {used}, limited: {limited}"
            );
            frees_quota(&message, &Kind::namespaced("v1", "Service", "services"))
        };
        assert!(frees("services=3", "services=3") && frees("count/services=1", "count/services=1"));
        assert!(!frees("services=4", "services=3"), "the quota has been lowered");
        assert!(!frees("services.nodeports=2", "services.nodeports=2"));
        assert!(!frees("services=3,services.nodeports=2", "services=3,services.nodeports=2"));
    }

    #[test]
    fn only_what_was_complained_of_is_overwritten() {
        let wanted = json!({"spec": {"ports": [1], "strategy": {"type": "Recreate", "rollingUpdate": null}, "other": 1}});
        let patch = |fields: &[&'static str]| overwriting(&wanted, fields.iter().copied());
        assert_eq!(patch(&["spec.ports[2].name"]), Some(json!({"spec": {"ports": [1]}})));
        assert_eq!(
            patch(&["spec.strategy.rollingUpdate"]),
            Some(json!({"spec": {"strategy": wanted["spec"]["strategy"]}}))
        );
        assert_eq!(patch(&["metadata.labels", "", "spec.absent[0]"]), None);
    }
}
