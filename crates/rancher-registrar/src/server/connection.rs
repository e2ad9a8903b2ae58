//! What the passes of one RancherServer share: its session, its last listing, and when the next is due.
//!
//! The server's own pass does all listing. A Cluster's pass that needs a fresh listing leaves a [`ListingRequest`]
//! and ends, and is woken once there is one. So any number of Clusters share a listing, and none holds a worker or
//! a socket while it waits.

use std::cell::{Cell, Ref, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use flotilla_controller_kit::object::{RECONCILE_AT, annotation};
use flotilla_controller_kit::{Pass, Signal, backoff};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::error::ServerReason;
use crate::names::FIRST_RETRY;
use crate::rancher::{Client, Config, Directory, Entry, Error};

/// The gap between requested listings. It doubles while several Clusters keep asking, so that more share each.
const SHORTEST_GAP: Duration = Duration::from_millis(25);
const LONGEST_GAP: Duration = Duration::from_secs(1);
/// A longer list means a longer gap. That caps the entries fetched per second, so that registering N Clusters
/// downloads an amount in step with N, and not with N squared.
const GAP_PER_ENTRY: Duration = Duration::from_millis(2);

/// How many listings this process has begun, of all servers.
static LISTINGS: AtomicU64 = AtomicU64::new(0);

/// Asks for a listing that is begun after this request was made.
#[derive(Clone, Copy, Debug)]
pub struct ListingRequest(u64);

#[derive(Hash)]
enum Subject<'a> {
    /// A server's availability changed.
    Availability(&'a str),
    /// A listing is wanted of this server.
    ListingWanted(&'a str),
    /// There is news for the Cluster with this UID.
    Cluster(&'a str),
}

/// Whether a server can be used.
#[derive(Clone)]
pub enum Availability {
    /// Its first listing under the present settings has not ended.
    Unknown,
    /// It cannot, for this reason.
    NotReady(ServerReason),
    Ready(Rc<ServerConnection>),
}

struct Server {
    /// The UID and generation of the RancherServer that `availability` holds for.
    version: (Option<String>, Option<i64>),
    availability: Availability,
    connection: Option<Rc<ServerConnection>>,
}

/// All servers, by name.
pub struct Connections {
    servers: RefCell<HashMap<String, Server>>,
    signal: Signal,
}

fn name(server: &ObjectMeta) -> &str {
    server.name.as_deref().unwrap_or_default()
}

impl Connections {
    pub fn new(signal: Signal) -> Self {
        Self { servers: RefCell::default(), signal }
    }

    /// For a Cluster's pass, which runs again when this or the Cluster's entry changes.
    pub fn availability(&self, pass: &Pass, server: &ObjectMeta, uid: &str) -> Availability {
        self.signal.listen(pass, Subject::Availability(name(server)));
        self.signal.listen(pass, Subject::Cluster(uid));
        let servers = self.servers.borrow();
        let current = servers
            .get(name(server))
            .filter(|known| known.version.0 == server.uid && known.version.1 == server.generation);
        current.map_or(Availability::Unknown, |known| known.availability.clone())
    }

    /// For the server's pass, which runs again when a listing is wanted. Another configuration than the last one
    /// discards the session and the listing.
    pub fn connect(
        &self,
        pass: &Pass,
        server: &ObjectMeta,
        config: Config,
    ) -> Result<Rc<ServerConnection>, String> {
        self.signal.listen(pass, Subject::ListingWanted(name(server)));
        let kept =
            self.servers.borrow().get(name(server)).and_then(|known| known.connection.clone());
        if let Some(connection) = kept.filter(|connection| connection.config == config) {
            return Ok(connection);
        }
        let connection = Rc::new(ServerConnection {
            client: Client::new(&config)?,
            config,
            server: name(server).to_owned(),
            signal: self.signal.clone(),
            opened: Timestamp::now(),
            directory: RefCell::default(),
            last: RefCell::default(),
            reconcile_at: RefCell::default(),
            gap: Cell::new(SHORTEST_GAP),
            waiting: RefCell::default(),
            claims: RefCell::default(),
        });
        let known = Server {
            version: (None, None),
            availability: Availability::Unknown,
            connection: Some(connection.clone()),
        };
        self.servers.borrow_mut().insert(name(server).to_owned(), known);
        Ok(connection)
    }

    /// Tells the server's Clusters, if it is news.
    pub fn publish(&self, server: &ObjectMeta, availability: Availability) {
        let version = (server.uid.clone(), server.generation);
        let mut servers = self.servers.borrow_mut();
        let old = servers.remove(name(server));
        let is_same = old.as_ref().is_some_and(|old| match (&old.availability, &availability) {
            _ if old.version != version => false,
            (Availability::Ready(_), Availability::Ready(_)) => true,
            (Availability::NotReady(old), Availability::NotReady(new)) => old == new,
            _ => false,
        });
        servers.insert(
            name(server).to_owned(),
            Server { version, availability, connection: old.and_then(|old| old.connection) },
        );
        if !is_same {
            self.signal.notify(Subject::Availability(name(server)));
        }
    }

    /// Has the server listed at once when it can next be called, since what is known will be old by then.
    pub fn suspend(&self, server: &ObjectMeta) {
        if let Some(connection) =
            self.servers.borrow().get(name(server)).and_then(|known| known.connection.as_ref())
        {
            connection.last.take();
        }
    }

    /// Drops all that is known of a deleted server.
    pub fn forget(&self, name: &str) {
        self.servers.borrow_mut().remove(name);
    }
}

/// One session with one Rancher, and what it has shown.
pub struct ServerConnection {
    pub client: Client,
    config: Config,
    server: String,
    signal: Signal,
    opened: Timestamp,
    directory: RefCell<Directory>,
    last: RefCell<Option<Attempt>>,
    /// The value of the server's annotation that was last acted on.
    reconcile_at: RefCell<Option<String>>,
    gap: Cell<Duration>,
    /// By Cluster UID.
    waiting: RefCell<HashMap<String, ListingRequest>>,
    /// Names and IDs that a Cluster is taking: its UID, and until when listings may not show the outcome.
    claims: RefCell<HashMap<String, (String, Timestamp)>>,
}

/// The last try at listing.
struct Attempt {
    begun: Instant,
    ended: Instant,
    /// The error, and how many tries in a row have failed.
    failure: Option<(Error, u32)>,
}

impl ServerConnection {
    /// When this process began to use the server.
    pub fn opened(&self) -> Timestamp {
        self.opened
    }

    pub fn directory(&self) -> Ref<'_, Directory> {
        self.directory.borrow()
    }

    /// Why the last listing failed.
    pub fn error(&self) -> Option<Error> {
        Some(self.last.borrow().as_ref()?.failure.as_ref()?.0.clone())
    }

    /// Whether the server's `flotilla.dev/reconcile-at` has a new value, which asks for a listing now.
    pub fn take_request(&self, server: &ObjectMeta) -> bool {
        let value = annotation(server, RECONCILE_AT).map(str::to_owned);
        self.reconcile_at.replace(value.clone()) != value && value.is_some()
    }

    /// How long it is until the next listing is due.
    pub fn due_in(&self, period: Duration) -> Duration {
        let Some(last) = &*self.last.borrow() else { return Duration::ZERO };
        let periodic = (last.begun + period).max(last.ended + FIRST_RETRY);
        let due = match &last.failure {
            Some((_, failures)) => last.ended + backoff(FIRST_RETRY, *failures, period),
            None if self.waiting.borrow().is_empty() => periodic,
            None => {
                let size = u32::try_from(self.directory().size()).unwrap_or(u32::MAX);
                periodic.min(last.ended + self.gap.get().max(GAP_PER_ENTRY * size))
            }
        };
        due.saturating_duration_since(Instant::now())
    }

    /// Lists, and wakes the Clusters that waited for it or whose entries changed.
    pub async fn list(&self) {
        let (begun, begun_at) = (Instant::now(), Timestamp::now());
        let serial = LISTINGS.fetch_add(1, Ordering::Relaxed) + 1;
        let in_a_row =
            self.last.borrow().as_ref().is_some_and(|last| begun - last.ended < LONGEST_GAP * 2);
        let busy = in_a_row && self.waiting.borrow().len() > 1;
        self.gap.set(if busy { LONGEST_GAP.min(self.gap.get() * 2) } else { SHORTEST_GAP });

        let listed = self.client.entries(|entry| self.directory().pack(entry)).await;
        let result = listed.map(|entries| {
            let mut woken = self.directory.borrow_mut().replace(entries, serial, begun_at);
            woken.extend(
                self.waiting
                    .borrow_mut()
                    .extract_if(|_, request| request.0 < serial)
                    .map(|(uid, _)| uid),
            );
            self.claims.borrow_mut().retain(|_, (_, until)| begun_at < *until);
            for uid in &woken {
                self.signal.notify(Subject::Cluster(uid));
            }
        });
        let failures =
            self.last.take().and_then(|last| last.failure).map_or(0, |(_, failures)| failures);
        let failure = result.err().map(|error| (error, failures.saturating_add(1)));
        self.last.replace(Some(Attempt { begun, ended: Instant::now(), failure }));
    }

    /// Whether the listing at hand was begun after the request was made.
    pub fn has_answered(&self, request: ListingRequest) -> bool {
        self.directory().serial() > request.0
    }

    /// Asks for a listing, after which the Cluster's pass runs again. `held` is a request that is not answered yet.
    pub fn request_listing(&self, uid: &str, held: Option<ListingRequest>) -> ListingRequest {
        let request = held.unwrap_or(ListingRequest(LISTINGS.load(Ordering::Relaxed)));
        let mut waiting = self.waiting.borrow_mut();
        if waiting.is_empty() {
            self.signal.notify(Subject::ListingWanted(&self.server));
        }
        waiting.insert(uid.to_owned(), request);
        request
    }

    /// Takes in an entry from a reply. `hidden_until` is for a new one, which listings may miss until then.
    pub fn record_reply(&self, entry: Entry, hidden_until: Option<Timestamp>) {
        self.directory.borrow_mut().record_reply(
            entry,
            LISTINGS.load(Ordering::Relaxed),
            hidden_until,
        );
    }

    /// Takes in that an entry was deleted.
    pub fn record_removal(&self, id: &str) {
        let entry = self.directory().get(id);
        if let Some(entry) = entry {
            self.record_reply(Entry { removed: Timestamp::now().to_string(), ..entry }, None);
        }
    }

    /// Reserves a name or an ID for one Cluster until a listing is begun at `until`, and tells whether that worked.
    /// Rancher's own checks are not atomic, so two of our passes must not race for one name or one entry.
    pub fn claim(&self, what: &str, uid: &str, until: Timestamp) -> bool {
        let mut claims = self.claims.borrow_mut();
        let free = claims.get(what).is_none_or(|(holder, _)| holder == uid);
        if free {
            claims.insert(what.to_owned(), (uid.to_owned(), until));
        }
        free
    }

    /// Ends a claim whose outcome is known.
    pub fn release(&self, what: &str) {
        self.claims.borrow_mut().remove(what);
    }
}
