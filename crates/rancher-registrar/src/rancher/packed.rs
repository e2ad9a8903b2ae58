//! An entry as it is held between listings. Every shard holds all of a Rancher's entries, so each is one short text.

use std::rc::Rc;

use super::wire::{Entry, Labels};

/// An [`Entry`] in two allocations. Clones are cheap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packed {
    pub(super) id: Rc<str>,
    pub(super) fields: Fields,
}

/// All but the ID, as a JSON array.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Fields(Rc<str>);

impl From<Entry> for Packed {
    fn from(entry: Entry) -> Self {
        let Entry { id, name, state, labels, created, removed, .. } = entry;
        let flags = [entry.agent_redeployed, entry.has_tunnel, entry.in_fleet];
        let fields = (name, state, flags, labels.to_map(), created, removed);
        let text = serde_json::to_string(&fields).expect("texts and booleans are JSON");
        Self { id: id.into(), fields: Fields(text.into()) }
    }
}

impl Fields {
    pub fn unpack(&self, id: &str) -> Entry {
        let (name, state, [agent_redeployed, has_tunnel, in_fleet], labels, created, removed) =
            serde_json::from_str(&self.0).expect("only `Packed::from` writes this text");
        let (id, labels) = (id.to_owned(), Labels::into(labels));
        Entry { id, name, state, agent_redeployed, has_tunnel, in_fleet, labels, created, removed }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn an_entry_comes_back_whole(
            [id, name, state, created, removed] in prop::array::uniform5("(?s).{0,8}"),
            [agent_redeployed, has_tunnel, in_fleet] in any::<[bool; 3]>(),
            labels in prop::collection::btree_map("(?s).{0,8}", "(?s).{0,8}", 0..4),
        ) {
            let labels = labels.into();
            let entry = Entry { id, name, state, agent_redeployed, has_tunnel, in_fleet, labels, created, removed };
            let Packed { id, fields } = entry.clone().into();
            prop_assert_eq!(fields.unpack(&id), entry);
        }
    }
}
