//! What is done when validation refuses an apply. The cause may be an immutable field, or a value that an apply
//! merges with where it should replace it, such as an edited port or volume.

use flotilla_controller_kit::object::metadata_of;
use flotilla_controller_kit::{ApiError, Event, Failure, Key, Write};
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
        let is_quota = verdict.is_forbidden() && verdict.to_string().contains("exceeded quota");
        if verdict.code() == Some(409)
            || is_quota
            || (!causes.is_empty() && causes.iter().all(is_own_port))
        {
            return Ok(());
        }
        Err(refusal(verdict))
    }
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
