//! The condition type of every status that Flotilla writes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The object is as its spec asks.
pub const READY: &str = "Ready";
/// The controller is still working towards the spec. Present only while true.
pub const RECONCILING: &str = "Reconciling";
/// The controller cannot go on without a person. Present only while true.
pub const STALLED: &str = "Stalled";

/// One aspect of an object's state.
// Every field has a default, since the controllers that Flotilla replaces left some out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The aspect that this entry describes, such as `Ready`.
    #[serde(default, rename = "type")]
    pub type_: String,
    /// Whether the aspect holds: `True`, `False` or `Unknown`.
    #[serde(default)]
    #[schemars(with = "String")]
    pub status: ConditionStatus,
    /// The cause as one CamelCase word, for programs to match on.
    #[serde(default)]
    pub reason: String,
    /// The cause, and what to do about it, for people.
    #[serde(default)]
    pub message: String,
    /// The `metadata.generation` that this entry was worked out from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// When `status` last changed, in RFC 3339 form.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<String>,
}

/// Whether a condition holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ConditionStatus {
    /// It holds.
    True,
    /// It does not hold.
    False,
    /// It cannot be told.
    #[default]
    #[serde(other)]
    Unknown,
}

impl From<bool> for ConditionStatus {
    fn from(holds: bool) -> Self {
        if holds { Self::True } else { Self::False }
    }
}

impl ConditionStatus {
    /// The spelling that Kubernetes uses.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::True => "True",
            Self::False => "False",
            Self::Unknown => "Unknown",
        }
    }
}

impl Condition {
    /// A condition that has no time or generation yet; [`set`] adds both.
    pub fn new(
        type_: impl Into<String>,
        status: impl Into<ConditionStatus>,
        reason: impl Into<String>,
        message: impl Into<String>,
    ) -> Self {
        Self {
            type_: type_.into(),
            status: status.into(),
            reason: reason.into(),
            message: message.into(),
            observed_generation: None,
            last_transition_time: None,
        }
    }

    /// Whether the status is `True`.
    pub fn is_true(&self) -> bool {
        self.status == ConditionStatus::True
    }

    /// When the status last changed, if that is recorded and readable.
    pub fn since(&self) -> Option<jiff::Timestamp> {
        self.last_transition_time.as_deref()?.parse().ok()
    }
}

/// The condition of the given type.
pub fn find<'a>(conditions: &'a [Condition], type_: &str) -> Option<&'a Condition> {
    conditions.iter().find(|c| c.type_ == type_)
}

/// Whether the condition of the given type is present and `True`.
pub fn is_true(conditions: &[Condition], type_: &str) -> bool {
    find(conditions, type_).is_some_and(Condition::is_true)
}

/// Makes `new` the only condition of its type. Its place in the list is kept, and so is its time while the
/// status stays the same.
pub fn set(
    conditions: &mut Vec<Condition>,
    mut new: Condition,
    generation: Option<i64>,
    now: jiff::Timestamp,
) {
    let place = conditions.iter().position(|c| c.type_ == new.type_);
    let unchanged = place.map(|i| &conditions[i]).filter(|old| old.status == new.status);
    let kept = unchanged.and_then(|old| old.last_transition_time.clone());
    new.last_transition_time = kept.or_else(|| Some(format!("{now:.0}")));
    new.observed_generation = generation;
    remove(conditions, &new.type_);
    conditions.insert(place.unwrap_or(conditions.len()), new);
}

/// Drops every condition of the given type.
pub fn remove(conditions: &mut Vec<Condition>, type_: &str) {
    conditions.retain(|c| c.type_ != type_);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_moves_only_with_the_status() {
        let at = |second| jiff::Timestamp::new(second, 5).unwrap();
        let mut list = vec![Condition::new("Other", true, "A", "")];
        set(&mut list, Condition::new(READY, false, "A", "a"), Some(1), at(0));
        set(&mut list, Condition::new(READY, false, "B", "b"), Some(2), at(60));
        assert_eq!(list[1].last_transition_time.as_deref(), Some("1970-01-01T00:00:00Z"));
        assert_eq!((list[1].reason.as_str(), list[1].observed_generation), ("B", Some(2)));

        set(&mut list, Condition::new(READY, true, "C", ""), Some(2), at(120));
        assert_eq!(list[1].last_transition_time.as_deref(), Some("1970-01-01T00:02:00Z"));
        assert_eq!(list.len(), 2);
    }
}
