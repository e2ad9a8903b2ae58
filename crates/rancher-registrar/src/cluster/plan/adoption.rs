//! Which existing entry a Cluster may take. In every case its workload cluster must first prove to be that entry's,
//! by holding one of the entry's registration tokens.

use flotilla_api_types::rancher::MARK_LABEL;
use flotilla_api_types::rancher_server::Adoption;

use super::record::Record;
use crate::rancher::{Entry, Labels};

/// The entry of the cluster that Rancher runs in.
const LOCAL: &str = "local";

/// Whose mark an entry bears.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    /// It has no mark.
    Nobody,
    /// A Cluster in this management cluster.
    Present,
    /// No Cluster in this management cluster.
    Absent,
    /// No Cluster in the namespaces that are watched.
    Unseen,
}

/// What makes an entry a Cluster's to adopt, the strongest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grounds {
    /// The Cluster's annotations name it.
    Restored,
    /// Verrazzano's Secret names it.
    Verrazzano,
    /// The token alone.
    Token,
}

/// An entry that may be adopted, given the proof.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub entry: Entry,
    pub grounds: Grounds,
}

/// A Cluster that has no entry.
#[derive(Clone, Debug)]
pub struct Adopter {
    pub uid: String,
    pub policy: Adoption,
    pub record: Option<Record>,
    /// The ID that Verrazzano recorded for the Clusters of this name.
    pub verrazzano_id: Option<String>,
}

impl Adopter {
    /// The entries that something recorded for it.
    pub fn recorded_ids(&self) -> impl Iterator<Item = &str> {
        let own = self.record.as_ref().map(|record| record.id.as_str());
        own.into_iter().chain(self.verrazzano_id.as_deref())
    }

    /// Whether an entry that nothing recorded may be its own.
    pub fn searches(&self) -> bool {
        self.policy == Adoption::Proven
    }

    pub fn candidate(&self, entry: Entry, holder: Holder) -> Option<Candidate> {
        let is_free = holder != Holder::Present && entry.id != LOCAL && !entry.is_removed();
        if !is_free || self.policy == Adoption::Never {
            return None;
        }
        let grounds = match self.record.as_ref().filter(|record| record.id == entry.id) {
            // A person took the mark away, or a copy of this Cluster did. Taking it back would start a fight.
            Some(record) if record.lost || !record.is_restored(&self.uid) => return None,
            // We record only entries that we have marked, so the record of an unmarked one is not ours.
            Some(_) if holder != Holder::Nobody => Grounds::Restored,
            _ if holder == Holder::Nobody && self.verrazzano_id.as_ref() == Some(&entry.id) => {
                Grounds::Verrazzano
            }
            _ if self.searches() && holder != Holder::Unseen => Grounds::Token,
            _ => return None,
        };
        Some(Candidate { entry, grounds })
    }

    /// Whether it is worth asking for the tokens of all entries. An agent leaves old tokens behind, so an entry that
    /// is not connected may be one that the cluster has left.
    pub fn searches_beyond(&self, proven: &[Candidate]) -> bool {
        let settles = |it: &Candidate| it.grounds != Grounds::Token || it.entry.is_connected();
        self.searches() && !proven.iter().any(settles)
    }
}

/// The one to adopt, of those that are proven.
pub fn choose(proven: Vec<Candidate>) -> Option<Candidate> {
    proven.into_iter().min_by_key(|it| (it.grounds, !it.entry.is_connected(), it.entry.id.clone()))
}

impl Candidate {
    /// The labels that make it the Cluster's, unless it has changed hands. `current` is the entry as it is now.
    pub fn labels(&self, current: &Entry, uid: &str) -> Option<Labels> {
        let mark = [(MARK_LABEL.to_owned(), uid.to_owned())];
        (current.mark() == self.entry.mark() && !current.is_removed())
            .then(|| current.labels.to_map().into_iter().chain(mark).collect())
    }

    /// What the Event says.
    pub fn note(&self) -> String {
        let Entry { id, name, .. } = &self.entry;
        let why = match self.grounds {
            Grounds::Restored => ", which the Cluster had before it was restored or moved",
            Grounds::Verrazzano => " from Verrazzano",
            Grounds::Token => ", whose registration token the workload cluster holds",
        };
        format!("Adopted entry {id} ({name}){why}.")
    }
}

#[cfg(test)]
mod tests {
    use super::Grounds::*;
    use super::Holder::*;
    use super::*;
    use crate::fixtures::{connected, entry, record, removed};

    fn adopter(policy: Adoption, record: Option<Record>, verrazzano: Option<&str>) -> Adopter {
        Adopter { uid: "me".into(), policy, record, verrazzano_id: verrazzano.map(Into::into) }
    }

    #[test]
    fn each_policy_allows_what_it_says() {
        let restored = || Some(record("c-1", "old"));
        let lost = Some(Record { lost: true, ..record("c-1", "old") });
        // The last column is for the policies Restored and Proven.
        for (record, verrazzano, holder, expected) in [
            (restored(), None, Absent, [Some(Restored); 2]),
            (restored(), None, Unseen, [Some(Restored); 2]),
            (restored(), None, Present, [None; 2]),
            (restored(), None, Nobody, [None, Some(Token)]),
            (Some(record("c-2", "old")), None, Absent, [None, Some(Token)]),
            (Some(record("c-1", "me")), None, Absent, [None; 2]),
            (Some(record("c-1", "me")), Some("c-1"), Nobody, [None; 2]),
            (lost, None, Absent, [None; 2]),
            (None, None, Nobody, [None, Some(Token)]),
            (None, None, Absent, [None, Some(Token)]),
            (None, None, Unseen, [None; 2]),
            (None, None, Present, [None; 2]),
            (None, Some("c-1"), Nobody, [Some(Verrazzano); 2]),
            (None, Some("c-1"), Absent, [None, Some(Token)]),
        ] {
            let grounds = |policy| {
                let adopter = adopter(policy, record.clone(), verrazzano);
                adopter.candidate(entry("c-1", ""), holder).map(|it| it.grounds)
            };
            let found = [Adoption::Restored, Adoption::Proven].map(grounds);
            assert_eq!(found, expected, "{record:?} {verrazzano:?} {holder:?}");
            assert_eq!(grounds(Adoption::Never), None);
        }
    }

    #[test]
    fn ranchers_own_cluster_and_a_removed_entry_are_never_adopted() {
        for entry in [entry(LOCAL, ""), removed(entry("c-1", ""))] {
            assert_eq!(adopter(Adoption::Proven, None, None).candidate(entry, Nobody), None);
        }
    }

    #[test]
    fn a_recorded_entry_wins_and_then_a_connected_one() {
        let [idle, live, recorded] = [
            (entry("a", ""), Token),
            (connected(entry("b", "")), Token),
            (entry("c", ""), Restored),
        ]
        .map(|(entry, grounds)| Candidate { entry, grounds });
        let adopter = adopter(Adoption::Proven, None, None);
        let mut proven = vec![idle];
        assert!(adopter.searches_beyond(&proven));
        for better in [live, recorded] {
            proven.push(better.clone());
            assert!(!adopter.searches_beyond(&proven));
            assert_eq!(choose(proven.clone()), Some(better));
        }
    }

    #[test]
    fn an_entry_that_has_changed_hands_is_not_marked() {
        let candidate = Candidate { entry: entry("c-1", "old"), grounds: Restored };
        assert_eq!(
            candidate.labels(&entry("c-1", "old"), "me"),
            Some(entry("c-1", "me").labels.to_map())
        );
        assert_eq!(candidate.labels(&entry("c-1", "other"), "me"), None);
    }
}
