//! The generated control key: when it is kept, when it is renewed, and the Secret that holds it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flotilla_api_types::bindy::KeyRotation;
use flotilla_controller_kit::drift;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::names::{CREATED_AT, ROTATE_AT, ROTATION_COUNT};
use super::settings::KeyPolicy;
use crate::engine::{Child, Managers};
use crate::named::conf::KEY_FILE;
use crate::named::key_file;

/// The name of every generated key.
pub const KEY_NAME: &str = "bindy-operator";

/// A key as it is to be stored. It has no `Debug`, so that it cannot reach a log.
pub struct GeneratedKey {
    algorithm: &'static str,
    secret: String,
    created: Stamp,
    due: Option<Stamp>,
    rotations: u32,
    /// Why a key that was there has been replaced.
    pub renewal: Option<&'static str>,
}

/// A time, and how its annotation spells it. bindy's spelling differs from ours, and is no reason to write.
#[derive(Clone)]
struct Stamp {
    time: Timestamp,
    text: String,
}

impl Stamp {
    fn at(time: Timestamp) -> Self {
        let text = format!("{time:.0}");
        Self { time: text.parse().unwrap_or(time), text }
    }

    fn read(secret: &Value, annotation: &str) -> Option<Self> {
        let text = secret["metadata"]["annotations"][annotation].as_str()?;
        Some(Self { time: text.parse().ok()?, text: text.to_owned() })
    }

    fn plus(&self, period: SignedDuration) -> Self {
        Self::at(self.time.checked_add(period).unwrap_or(self.time))
    }
}

/// An entry of a Secret's `data`, as text.
pub fn decoded(entry: &str) -> Option<String> {
    String::from_utf8(STANDARD.decode(entry).ok()?).ok()
}

impl GeneratedKey {
    /// The key that follows from the Secret that is there. `fresh` is used if a new one is needed.
    pub fn plan(policy: &KeyPolicy, live: Option<&Value>, now: Timestamp, fresh: [u8; 32]) -> Self {
        let algorithm = policy.algorithm.as_str();
        let new = |rotations, renewal| {
            let created = Stamp::at(now);
            let due = policy.rotate_after.map(|period| created.plus(period));
            Self { algorithm, secret: STANDARD.encode(fresh), created, due, rotations, renewal }
        };
        let Some(live) = live else { return new(0, None) };
        let entry = |name: &str| decoded(live["data"][name].as_str()?);
        let count = live["metadata"]["annotations"][ROTATION_COUNT].as_str();
        let rotations = count.and_then(|count| count.parse::<u32>().ok()).unwrap_or(0);
        let Some(secret) = entry("secret").filter(|secret| key_file::is_secret(secret)) else {
            return new(rotations, Some("it was malformed"));
        };
        if entry("algorithm").as_deref() != Some(algorithm) {
            return new(rotations, Some("it was of another algorithm"));
        }

        let created = Stamp::read(live, CREATED_AT).unwrap_or_else(|| Stamp::at(now));
        let due = policy.rotate_after.map(|period| {
            let computed = created.plus(period);
            let held = &drift::fields_of(live, Managers::BINDY.own)["f:metadata"]["f:annotations"];
            let is_by_hand = held[format!("f:{ROTATE_AT}")].is_null();
            // Somebody may bring a rotation forward, but not put it off.
            let stands = |noted: &Stamp| {
                noted.time.as_second() == computed.time.as_second()
                    || (noted.time < computed.time && (is_by_hand || noted.time <= now))
            };
            Stamp::read(live, ROTATE_AT).filter(stands).unwrap_or(computed)
        });
        if due.as_ref().is_some_and(|due| due.time <= now) {
            return new(rotations.saturating_add(1), Some("it was due"));
        }
        Self { algorithm, secret, created, due, rotations, renewal: None }
    }

    /// The text of `rndc.key`.
    pub fn file(&self) -> String {
        key_file::render(KEY_NAME, self.algorithm, &self.secret)
    }

    /// When it is to be replaced.
    pub fn due(&self) -> Option<Timestamp> {
        self.due.as_ref().map(|due| due.time)
    }

    /// The Secret, given its name and labels.
    pub fn secret(&self, mut metadata: Value) -> Child {
        metadata["annotations"] =
            json!({CREATED_AT: self.created.text, ROTATION_COUNT: self.rotations.to_string()});
        if let Some(due) = &self.due {
            metadata["annotations"][ROTATE_AT] = due.text.as_str().into();
        }
        let data = json!({
            "key-name": STANDARD.encode(KEY_NAME),
            "algorithm": STANDARD.encode(self.algorithm),
            "secret": STANDARD.encode(&self.secret),
            KEY_FILE: STANDARD.encode(self.file()),
        });
        Child {
            object: json!({"metadata": metadata, "type": "Opaque", "data": data}),
            exact: &["/metadata/annotations/bindy.firestoned.io~1rndc-rotate-at"],
        }
    }

    /// What the instance reports, with `autoRotate`.
    pub fn rotation(&self) -> Option<KeyRotation> {
        self.due.as_ref().map(|due| KeyRotation {
            created_at: self.created.text.clone(),
            rotate_at: Some(due.text.clone()),
            last_rotated_at: (self.rotations > 0).then(|| self.created.text.clone()),
            rotation_count: self.rotations,
        })
    }
}

#[cfg(test)]
mod tests {
    use flotilla_api_types::bindy::KeyAlgorithm;

    use super::*;

    fn hour(hours: i64) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + hours * 3600).unwrap()
    }

    fn policy(hours: Option<i64>) -> KeyPolicy {
        let rotate_after = hours.map(SignedDuration::from_hours);
        KeyPolicy { secret: "s".into(), algorithm: KeyAlgorithm::HmacSha256, rotate_after }
    }

    /// A key made at hour 0 for 10 hours, with one field replaced.
    fn stored(pointer: &str, value: &str) -> Value {
        let mut secret =
            GeneratedKey::plan(&policy(Some(10)), None, hour(0), [1; 32]).secret(json!({})).object;
        *secret.pointer_mut(pointer).unwrap() = value.into();
        secret
    }

    #[test]
    fn a_key_is_renewed_only_if_malformed_of_another_algorithm_or_due() {
        let rotate_at = "/metadata/annotations/bindy.firestoned.io~1rndc-rotate-at";
        let whole = stored("/type", "Opaque");
        let mut ours = whole.clone();
        let held = json!({"f:metadata": {"f:annotations": {format!("f:{ROTATE_AT}"): {}}}});
        ours["metadata"]["managedFields"] =
            json!([{"manager": "bindy-controller", "operation": "Apply", "fieldsV1": held}]);
        // The case, the Secret, the period, the hour; then whether it is renewed, its count, and when it is due.
        for (case, live, period, now, expected) in [
            ("young", &whole, Some(10), 9, (false, 0, Some(10))),
            ("due", &whole, Some(10), 10, (true, 1, Some(20))),
            ("no rotation", &whole, None, 99, (false, 0, None)),
            ("a longer period", &ours, Some(20), 5, (false, 0, Some(20))),
            ("a shorter period", &ours, Some(2), 5, (true, 1, Some(7))),
            (
                "brought forward",
                &stored(rotate_at, &hour(3).to_string()),
                Some(10),
                1,
                (false, 0, Some(3)),
            ),
            (
                "put off",
                &stored(rotate_at, &hour(50).to_string()),
                Some(10),
                1,
                (false, 0, Some(10)),
            ),
            ("a bad time", &stored(rotate_at, "soon"), Some(10), 1, (false, 0, Some(10))),
            ("a bad file", &stored("/data/rndc.key", ""), Some(10), 1, (false, 0, Some(10))),
            ("a bad secret", &stored("/data/secret", "IiI="), Some(10), 1, (true, 0, Some(11))),
            (
                "another algorithm",
                &stored("/data/algorithm", "eA=="),
                Some(10),
                1,
                (true, 0, Some(11)),
            ),
        ] {
            let key = GeneratedKey::plan(&policy(period), Some(live), hour(now), [2; 32]);
            assert_eq!(
                (key.renewal.is_some(), key.rotations, key.due()),
                (expected.0, expected.1, expected.2.map(hour)),
                "{case}"
            );
            assert_eq!(key.secret == STANDARD.encode([2; 32]), expected.0, "{case}");
        }
    }
}
