//! What each namespace of a provider has been told to do, and how that went.
//!
//! It is all derived from caches. After a restart every namespace is pending until its pass has looked.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::fault::Faults;

/// What is to become of a provider's objects in one namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Demand {
    /// It has them all.
    Place,
    /// It cannot be told, so nothing changes.
    Keep,
    /// It loses them once they have been unwanted for this long.
    Release(Duration),
    /// It loses them now.
    Remove,
    /// It keeps them, without our owner reference and this label.
    Orphan(&'static str),
}

pub(super) struct Ledger<P> {
    books: HashMap<String, Book<P>>,
}

struct Book<P> {
    plan: Rc<P>,
    orders: BTreeMap<String, Order>,
    pending_since: Option<Instant>,
}

struct Order {
    demand: Demand,
    /// None while the order is pending.
    outcome: Option<Faults>,
    /// A pass is at work, perhaps on an earlier order.
    busy: bool,
}

/// Where a provider stands.
#[derive(Default)]
pub(super) struct Balance {
    /// The namespaces with a new order.
    pub due: Vec<String>,
    pub pending: usize,
    /// For how long some namespace or other has been pending.
    pub waited: Duration,
    pub faults: Faults,
}

impl<P> Default for Ledger<P> {
    fn default() -> Self {
        Self { books: HashMap::new() }
    }
}

impl<P: PartialEq> Ledger<P> {
    /// Replaces a provider's orders. Those that stay the same under the same plan keep their outcome.
    pub fn order(
        &mut self,
        provider: &str,
        plan: P,
        mut demands: BTreeMap<String, Demand>,
    ) -> Balance {
        let old = self.books.remove(provider);
        let (old_plan, mut old_orders, since) = old.map_or_else(Default::default, |book| {
            (Some(book.plan), book.orders, book.pending_since)
        });
        let same = old_plan.filter(|old| **old == plan);
        // A pass that is under way may yet create something, so its namespace is not forgotten before it ends.
        for (namespace, _) in old_orders.iter().filter(|(_, order)| order.busy) {
            demands.entry(namespace.clone()).or_insert(Demand::Keep);
        }

        let (mut balance, mut orders) = (Balance::default(), BTreeMap::new());
        for (namespace, demand) in demands {
            let order = match old_orders.remove(&namespace) {
                Some(order) if same.is_some() && order.demand == demand => order,
                old => {
                    balance.due.push(namespace.clone());
                    Order { demand, outcome: None, busy: old.is_some_and(|old| old.busy) }
                }
            };
            match &order.outcome {
                Some(faults) => balance.faults.extend(faults),
                None => balance.pending += 1,
            }
            orders.insert(namespace, order);
        }
        // Their passes find no order, and let go of what they watch.
        balance.due.extend(old_orders.into_keys());
        let pending_since = (balance.pending > 0).then(|| since.unwrap_or_else(Instant::now));
        balance.waited = pending_since.map_or(Duration::ZERO, |since| since.elapsed());
        if !orders.is_empty() {
            let plan = same.unwrap_or_else(|| Rc::new(plan));
            self.books.insert(provider.to_owned(), Book { plan, orders, pending_since });
        }
        balance
    }

    /// A namespace's order, if it has one.
    pub fn get(&self, provider: &str, namespace: &str) -> Option<(Rc<P>, Demand)> {
        let book = self.books.get(provider)?;
        Some((book.plan.clone(), book.orders.get(namespace)?.demand))
    }

    /// Notes that a pass has begun to write.
    pub fn begin(&mut self, provider: &str, namespace: &str) {
        if let Some(order) =
            self.books.get_mut(provider).and_then(|book| book.orders.get_mut(namespace))
        {
            order.busy = true;
        }
    }

    /// Notes the end of a pass, and tells whether its outcome is news.
    pub fn finish(
        &mut self,
        provider: &str,
        namespace: &str,
        (plan, demand): &(Rc<P>, Demand),
        outcome: Option<Faults>,
    ) -> bool {
        let Some(book) = self.books.get_mut(provider) else { return false };
        let Some(order) = book.orders.get_mut(namespace) else { return false };
        order.busy = false;
        let is_current = Rc::ptr_eq(plan, &book.plan) && order.demand == *demand;
        let is_news = is_current && outcome.is_some() && outcome != order.outcome;
        if is_news {
            order.outcome = outcome;
        }
        is_news
    }

    /// Drops the order of a provider that no longer exists.
    pub fn forget(&mut self, provider: &str, namespace: &str) {
        if let Some(book) = self.books.get_mut(provider) {
            book.orders.remove(namespace);
            if book.orders.is_empty() {
                self.books.remove(provider);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn demands(namespaces: &[&str]) -> BTreeMap<String, Demand> {
        namespaces.iter().map(|name| (name.to_string(), Demand::Place)).collect()
    }

    #[test]
    fn only_new_orders_are_due() {
        let mut ledger = Ledger::default();
        assert_eq!(ledger.order("p", 1, demands(&["a"])).due, ["a"]);
        let order = ledger.get("p", "a").unwrap();
        assert!(ledger.finish("p", "a", &order, Some(Faults::default())));
        let balance = ledger.order("p", 1, demands(&["a", "b"]));
        assert_eq!((balance.due, balance.pending), (vec!["b".to_owned()], 1));
        assert_eq!(ledger.order("p", 2, demands(&["a", "b"])).pending, 2);
        assert!(
            !ledger.finish("p", "a", &order, Some(Faults::default())),
            "it worked on the old plan"
        );
    }

    #[test]
    fn a_namespace_stays_pending_while_its_pass_may_still_write() {
        let mut ledger = Ledger::default();
        ledger.order("p", 1, demands(&["a"]));
        let order = ledger.get("p", "a").unwrap();
        ledger.begin("p", "a");
        assert_eq!(ledger.order("p", 1, demands(&[])).pending, 1);
        ledger.finish("p", "a", &order, None);
        assert_eq!(ledger.order("p", 1, demands(&[])).pending, 0);
        assert!(ledger.books.is_empty());
    }
}
