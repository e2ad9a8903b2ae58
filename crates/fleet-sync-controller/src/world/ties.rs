//! Which Clusters share what, answered from an index. A pass that asks runs again only when the answer changes, so a
//! change to one Cluster costs nothing for its siblings.

use flotilla_api_types::capi::Cluster;
use flotilla_api_types::fleet_addon_config::FINALIZER;
use flotilla_controller_kit::object::{has_finalizer, is_paused, metadata_of};
use flotilla_controller_kit::{Cache, Key, Pass, Select, Unreadable, Watch};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::Deserialize;
use serde_json::Value;

use crate::names;

const INDEX: &str = "ties";

/// Something that several Clusters of one namespace share.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Shared {
    /// The annotation of this namespace.
    Workspace(String),
    Group(Key),
    Mapping(Key),
}

impl Shared {
    /// All that a Cluster shares.
    pub fn of(cluster: &Cluster) -> Vec<Self> {
        let namespace = cluster.namespace();
        let mut all = vec![Self::Workspace(namespace.to_owned())];
        if let Some(class) = cluster.class().filter(|class| class.spelled_out) {
            all.push(Self::Group(names::shared_group(
                &Key::new(class.namespace, class.name),
                namespace,
            )));
            all.push(Self::Mapping(Key::new(class.namespace, namespace)));
        }
        all
    }

    /// The namespace of the Clusters that share it.
    pub fn namespace(&self) -> &str {
        match self {
            Self::Workspace(namespace) => namespace,
            Self::Group(key) => &key.namespace,
            Self::Mapping(key) => &key.name,
        }
    }
}

/// What a Cluster is filed under.
#[derive(Debug)]
#[expect(dead_code, reason = "the Debug form is the value in the index")]
enum Fact<'a> {
    /// What this Cluster needs is known.
    Known(&'a Key),
    /// It is such a Cluster of this namespace.
    KnownIn(&'a str),
    Needs(&'a Shared),
    /// It needs this, and has this UID.
    NeedsAs(&'a Shared, &'a str),
    /// It shares this and carries the finalizer, even if it is being deleted.
    Holds(&'a Shared),
}

impl Fact<'_> {
    fn filing(&self) -> String {
        format!("{self:?}")
    }
}

/// Adds the index to the watch of Clusters. In shadow mode none is given the finalizer, so all count as holders.
pub(super) fn indexed(clusters: Watch, is_shadow: bool) -> Watch {
    clusters.index(INDEX, move |cluster| filings(cluster, is_shadow))
}

fn filings(object: &Value, is_shadow: bool) -> Vec<String> {
    let read = Cluster::deserialize(object).ok();
    let meta =
        read.as_ref().map_or_else(|| metadata_of(object), |cluster| cluster.metadata.clone());
    let (key, is_held) = (Key::of(&meta), has_finalizer(&meta, FINALIZER));
    let is_leaving = meta.deletion_timestamp.is_some() && !(is_held && is_paused(&meta));
    let shares = read.as_ref().map(Shared::of).unwrap_or_default();
    let mut facts = Vec::new();
    if read.is_some() || is_leaving {
        facts.extend([Fact::Known(&key), Fact::KnownIn(&key.namespace)]);
    }
    for shared in &shares {
        if !is_leaving {
            facts.extend([
                Fact::Needs(shared),
                Fact::NeedsAs(shared, meta.uid.as_deref().unwrap_or_default()),
            ]);
        }
        facts.extend((is_held || is_shadow).then_some(Fact::Holds(shared)));
    }
    facts.iter().map(Fact::filing).collect()
}

#[derive(Clone, Copy)]
pub struct Ties<'a> {
    clusters: &'a Cache<Cluster>,
    pass: &'a Pass,
}

impl<'a> Ties<'a> {
    pub(super) fn new(clusters: &'a Cache<Cluster>, pass: &'a Pass) -> Self {
        Self { clusters, pass }
    }

    fn any(self, fact: &Fact) -> Result<bool, Unreadable> {
        self.clusters.any(self.pass, Select::Index(INDEX, &fact.filing()))
    }

    /// The Clusters that share something and carry the finalizer.
    pub fn holders(self, shared: &Shared) -> Result<Vec<Key>, Unreadable> {
        self.clusters.keys(self.pass, Select::Index(INDEX, &Fact::Holds(shared).filing()))
    }

    /// Whether a Cluster is known to need something.
    pub fn is_needed(self, shared: &Shared) -> Result<bool, Unreadable> {
        self.any(&Fact::Needs(shared))
    }

    /// Whether it is certain that no Cluster needs something. One that cannot be read or is not watched might.
    pub fn is_needless(self, shared: &Shared) -> Result<bool, Unreadable> {
        let namespace = shared.namespace();
        if !self.pass.kit().watches_namespace(namespace) || self.is_needed(shared)? {
            return Ok(false);
        }
        let count = |select| self.clusters.count(self.pass, select);
        let known = Fact::KnownIn(namespace).filing();
        Ok(count(Select::Namespace(namespace))? == count(Select::Index(INDEX, &known))?)
    }

    /// Whether it is certain that the Cluster which `owner` names is gone or no longer needs something.
    pub fn has_left(self, shared: &Shared, owner: &OwnerReference) -> Result<bool, Unreadable> {
        if self.any(&Fact::NeedsAs(shared, &owner.uid))? {
            return Ok(false);
        }
        let key = Key::new(shared.namespace(), &owner.name);
        Ok(self.any(&Fact::Known(&key))? || !self.clusters.contains(self.pass, &key)?)
    }
}
