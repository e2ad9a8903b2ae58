//! Slows down an instance that keeps having to change its objects, as when another controller undoes each repair.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// How many passes that change objects may follow one another at once. A script's edits look just like a fight, so
/// it is more than a script makes; a fight uses it up within a minute.
const BURST: u32 = 1000;
/// The time between those that come after them.
const INTERVAL: Duration = Duration::from_secs(1);

/// For each instance that changed an object lately, when its allowance is whole again.
#[derive(Default)]
pub struct Pace(RefCell<HashMap<String, Instant>>);

impl Pace {
    /// Counts one such pass, and tells how long it must wait.
    pub fn delay(&self, instance_uid: &str, now: Instant) -> Duration {
        let mut recent = self.0.borrow_mut();
        if recent.len() == recent.capacity() {
            recent.retain(|_, whole| *whole > now);
        }
        let whole = recent.entry(instance_uid.to_owned()).or_insert(now);
        *whole = now.max(*whole) + INTERVAL;
        (*whole - now).saturating_sub(INTERVAL * BURST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_fight_is_slowed() {
        let (pace, now) = (Pace::default(), Instant::now());
        assert!((0..500).all(|_| pace.delay("script", now).is_zero()));
        assert!((0..BURST).all(|_| pace.delay("a", now).is_zero()));
        assert_eq!(pace.delay("a", now), INTERVAL);
        assert_eq!(pace.delay("a", now + INTERVAL), INTERVAL);
        assert!(pace.delay("b", now).is_zero());
        assert!(pace.delay("a", now + INTERVAL * 3).is_zero());
    }
}
