//! What is remembered of each config between passes, so that OCM is asked only when there is cause.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use flotilla_api_types::discovery::{CONFIG_NAME, DiscoveredCluster};
use flotilla_controller_kit::{Cache, Done, Failure, Key, Pass, Select, Signal, Unreadable};
use tokio::time::Instant;

use super::plan::Standing;
use crate::ocm::client::Hold;
use crate::ocm::error::RemoteError;
use crate::ocm::listing::ItemKey;

/// The account of each namespace that has a config.
pub struct Accounts {
    by_namespace: RefCell<HashMap<String, Rc<Account>>>,
    signal: Signal,
}

/// One config's memory. Losing it costs one listing.
#[derive(Default)]
pub struct Account {
    key: Key,
    uid: String,
    pub hold: Hold,
    pub last: RefCell<Option<Verdict>>,
    /// The error that `Ready` names, for as long as retries fail.
    pub outage: Cell<Option<RemoteError>>,
    /// Items too damaged to identify that were there when every owned cluster was accounted for.
    pub harmless: RefCell<HashSet<ItemKey>>,
    /// How the last pass left each name that the config owns or wants.
    standings: RefCell<HashMap<String, Standing>>,
    /// Names that were seen to differ from that. Some only ran ahead of the reply to our own write.
    suspects: RefCell<HashSet<String>>,
}

/// The result of a pass, which stands until it is due again or a trigger comes.
#[derive(Clone)]
pub struct Verdict {
    /// A hash of the config and the Secret that it was reached with.
    pub inputs: u64,
    pub result: Result<Done, Failure>,
    /// How many passes in a row have failed.
    pub failures: u32,
    pub due: Instant,
}

impl Accounts {
    pub fn new(signal: Signal) -> Self {
        Self { by_namespace: RefCell::default(), signal }
    }

    /// The account of the pass's config. The pass runs again when one of its clusters is deleted or drifts.
    pub fn open(&self, pass: &Pass, uid: &str) -> Rc<Account> {
        let key = pass.key();
        self.signal.listen(pass, &key.namespace);
        let mut all = self.by_namespace.borrow_mut();
        let account = all.entry(key.namespace.clone()).or_default();
        if account.uid != uid {
            *account =
                Rc::new(Account { key: key.clone(), uid: uid.to_owned(), ..Account::default() });
        }
        account.clone()
    }

    /// Forgets all configs but these, which are sorted.
    pub fn retain(&self, configs: &[Key]) {
        self.by_namespace.borrow_mut().retain(|namespace, _| {
            configs.binary_search(&Key::new(namespace, CONFIG_NAME)).is_ok()
        });
    }

    /// Wakes a config if a DiscoveredCluster is not as it left it. Its status and switches do not count.
    pub fn inspect(&self, key: &Key, stored: Option<&DiscoveredCluster>) {
        if let Some(account) = self
            .by_namespace
            .borrow()
            .get(&key.namespace)
            .filter(|account| account.differs(&key.name, stored))
        {
            account.suspects.borrow_mut().insert(key.name.clone());
            self.signal.notify(&key.namespace);
        }
    }
}

impl Account {
    pub fn uid(&self) -> &str {
        &self.uid
    }

    fn differs(&self, name: &str, stored: Option<&DiscoveredCluster>) -> bool {
        let standing = Standing::of(stored, &self.uid);
        self.standings.borrow().get(name).map_or(standing.is_owned(), |left| *left != standing)
    }

    /// Whether somebody else has deleted or changed one of the config's clusters since the last pass.
    pub fn has_drifted(&self, clusters: &Cache<DiscoveredCluster>) -> bool {
        self.suspects.take().iter().any(|name| {
            clusters
                .get(None, &Key::new(&self.key.namespace, name))
                .is_ok_and(|stored| self.differs(name, stored.as_ref()))
        })
    }

    /// Takes note of the clusters that the config owns now, and returns their names.
    pub fn take_stock(
        &self,
        clusters: &Cache<DiscoveredCluster>,
    ) -> Result<Vec<String>, Unreadable> {
        let found = clusters.each(None, Select::Namespace(&self.key.namespace))?;
        let standings =
            found.map(|(key, stored)| (key.name, Standing::of(stored.as_ref().ok(), &self.uid)));
        self.standings.replace(standings.filter(|(_, standing)| standing.is_owned()).collect());
        Ok(self.standings.borrow().keys().cloned().collect())
    }

    /// The error to report: the one with which this outage began, so that retries write nothing.
    pub fn steady(&self, error: RemoteError) -> RemoteError {
        let told = self.outage.get().filter(|told| told.is_like(error)).unwrap_or(error);
        if told != error {
            tracing::info!(%error, "the outage goes on");
        }
        self.outage.set(Some(told));
        told
    }

    /// How many wanted names hold somebody else's object, and the first of them.
    pub fn foreign(&self) -> Option<(usize, String)> {
        let standings = self.standings.borrow();
        let names =
            standings.iter().filter(|(_, left)| **left == Standing::Foreign).map(|(name, _)| name);
        Some((names.clone().count(), names.min()?.clone()))
    }

    /// Takes note of how this pass leaves a name.
    pub fn leave(&self, name: &str, stored: Option<&DiscoveredCluster>) {
        self.standings.borrow_mut().insert(name.to_owned(), Standing::of(stored, &self.uid));
    }
}
