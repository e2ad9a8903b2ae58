//! The loop: concurrency, deadlines, panic capture, backoff and resync around a controller's own code.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tracing::Instrument;

use super::pass::{Memory, Pass, Record};
use super::queue::{Queue, Sequel};
use super::wake::{OUTSIDE, Work, hash};
use crate::cache::{Cache, Feed, Source};
use crate::failure::{Class, Failure};
use crate::kit::Kit;
use crate::metrics::{Counted, labels};
use crate::object::Key;

/// A key that sums up N objects runs throughout the time that N objects take, so its cost would grow with N squared.
/// It rests this many times as long as it computed, which holds it to a fixed share of the process.
const REST_PER_WORK: u32 = 60;

/// What follows a pass that succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Run again when something that was read changes, or at the resync.
    Idle,
    /// As `Idle`, but after this long at the latest.
    After(Duration),
    /// The key stands for nothing any more. It comes back only if a source names it again.
    Forget,
}

/// Names the keys that an object matters to.
pub type Mapper = fn(&Value) -> Vec<Key>;

type Observer = Box<dyn Fn(Option<&Failure>)>;
type Body = Box<dyn for<'a> Fn(&'a Pass) -> LocalBoxFuture<'a, Result<Next, Failure>>>;

/// How a loop is run. Start it with [`run`](Self::run), or with [`reconcile`](Self::reconcile) for a kind
/// whose status the kit should keep.
#[must_use]
pub struct Loop {
    name: &'static str,
    sources: Vec<(Arc<Source>, Option<Mapper>)>,
    keys: Vec<Key>,
    pub(super) deadline: Duration,
    max_backoff: Duration,
    coalesce: Duration,
    reruns_after_writes: bool,
    needs_lease: bool,
    observer: Option<Observer>,
}

/// A running loop.
#[derive(Clone)]
pub struct LoopHandle(Arc<Queue>);

impl LoopHandle {
    /// Runs a pass for the key soon.
    pub fn enqueue(&self, key: &Key) {
        self.0.add(key, OUTSIDE);
    }
}

impl Loop {
    /// A loop with no keys yet. The name is the `controller` label of its metrics.
    pub fn new(name: &'static str) -> Self {
        Self {
            name,
            sources: Vec::new(),
            keys: Vec::new(),
            deadline: Duration::from_secs(300),
            max_backoff: Duration::from_secs(60),
            coalesce: Duration::ZERO,
            reruns_after_writes: true,
            needs_lease: true,
            observer: None,
        }
    }

    /// Runs for the key of each object of the cache, whenever it comes, changes or goes.
    pub fn each<K>(mut self, cache: &Cache<K>) -> Self {
        self.sources.push((cache.source.clone(), None));
        self
    }

    /// Runs for the keys that `keys` gives for an object, before and after each change to it.
    pub fn mapped<K>(mut self, cache: &Cache<K>, keys: Mapper) -> Self {
        self.sources.push((cache.source.clone(), Some(keys)));
        self
    }

    /// Runs for this key at the start.
    pub fn key(mut self, key: Key) -> Self {
        self.keys.push(key);
        self
    }

    /// How long a pass may take; 5 minutes unless set.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// The longest wait between retries, which double from 250 ms; a minute unless set.
    pub fn max_backoff(self, max_backoff: Duration) -> Self {
        Self { max_backoff, ..self }
    }

    /// Gathers the changes that follow a pass for this long, for keys that sum up many objects. After a slow
    /// or costly pass it waits longer, up to 25 times this.
    pub fn coalesce(self, coalesce: Duration) -> Self {
        Self { coalesce, ..self }
    }

    /// A pass that changed what it had read is normally followed by another, which finds nothing to do. This
    /// turns that off, for passes that are dear and finish their job in one go.
    pub fn ignore_own_writes(self) -> Self {
        Self { reruns_after_writes: false, ..self }
    }

    /// Runs, and may write, on replicas that do not hold the Lease.
    pub fn on_every_replica(self) -> Self {
        Self { needs_lease: false, ..self }
    }

    /// Calls `observer` after each pass, with its failure if that counts as an error.
    pub fn observe(self, observer: impl Fn(Option<&Failure>) + 'static) -> Self {
        Self { observer: Some(Box::new(observer)), ..self }
    }

    /// Starts the loop; call it while setting up. Passes begin once the caches are warm and the Lease is held.
    pub fn run(
        self,
        kit: &Kit,
        body: impl AsyncFn(&Pass) -> Result<Next, Failure> + 'static,
    ) -> LoopHandle {
        let body = Rc::new(body);
        self.start(
            kit,
            Box::new(move |pass| {
                let body = body.clone();
                Box::pin(async move { body(pass).await })
            }),
        )
    }

    fn start(self, kit: &Kit, body: Body) -> LoopHandle {
        let depth = kit
            .metrics
            .depth
            .get_or_create_owned(&labels([("controller", self.name), ("name", self.name)]));
        let queue = Arc::new(Queue::new(depth));
        let index = {
            let mut queues = kit.wakes.queues.lock();
            queues.push(queue.clone());
            queues.len() as u32 - 1
        };
        for (source, keys) in &self.sources {
            source.store.feed(Feed { queue: queue.clone(), keys: *keys });
        }
        for key in &self.keys {
            queue.add(key, OUTSIDE);
        }
        let runner = Runner { settings: self, kit: kit.clone(), queue: queue.clone(), index, body };
        tokio::task::spawn_local(Rc::new(runner).dispatch());
        LoopHandle(queue)
    }
}

/// Turns a panic, or running past the deadline, into a failure.
pub(super) async fn guarded<T>(
    pass: &Pass,
    deadline: Duration,
    body: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let metrics = &pass.kit.metrics;
    let (counter, message) =
        match tokio::time::timeout(deadline, AssertUnwindSafe(body).catch_unwind()).await {
            Ok(Ok(result)) => return result,
            Ok(Err(_)) => {
                (&metrics.panics, "the controller hit a bug; its log has the details".to_owned())
            }
            Err(_) => (&metrics.timeouts, format!("the pass did not finish within {deadline:?}")),
        };
    counter.get_or_create(&labels([("controller", pass.loop_name)])).inc();
    Err(Failure::retry("SyncFailed", message))
}

/// Also gives the time that the work spent computing, as opposed to waiting.
async fn timed<T>(work: impl Future<Output = T>) -> (T, Duration) {
    let (mut work, mut busy) = (pin!(work), Duration::ZERO);
    let result = std::future::poll_fn(|context| {
        let began = Instant::now();
        let polled = work.as_mut().poll(context);
        busy += began.elapsed();
        polled
    })
    .await;
    (result, busy)
}

struct Runner {
    settings: Loop,
    kit: Kit,
    queue: Arc<Queue>,
    index: u32,
    body: Body,
}

impl Runner {
    async fn dispatch(self: Rc<Self>) {
        let (kit, name) = (&self.kit, self.settings.name);
        let concurrency = usize::from(kit.options.concurrency);
        let controller = labels([("controller", name)]);
        kit.metrics.max_active.get_or_create(&controller).set(concurrency as i64);
        for counters in [&kit.metrics.errors, &kit.metrics.panics, &kit.metrics.timeouts] {
            counters.get_or_create_owned(&controller);
        }
        for result in ["success", "error", "requeue", "requeue_after"] {
            kit.metrics
                .passes
                .get_or_create_owned(&labels([("controller", name), ("result", result)]));
        }
        let active = kit.metrics.active.get_or_create_owned(&controller);
        let places = Arc::new(Semaphore::new(concurrency));

        let serve = async {
            kit.caches.warmed().await;
            if self.settings.needs_lease {
                kit.lease.acquired().await;
                kit.caches.caught_up().await;
            }
            loop {
                self.queue.readied().await;
                let Ok(permit) = places.clone().acquire_owned().await else { return };
                let Some(turn) = self.queue.take() else { continue };
                let span = tracing::info_span!("pass", controller = name, object = %turn.key);
                let pass = Pass {
                    kit: kit.clone(),
                    key: turn.key,
                    work: Work { queue: self.index, slot: turn.slot },
                    loop_name: name,
                    needs_lease: self.settings.needs_lease,
                    before: turn.memory,
                    record: Mutex::default(),
                    permit: Mutex::new(Some(permit)),
                };
                kit.passes.spawn_local(
                    self.clone().pass(pass, Counted::new(active.clone())).instrument(span),
                );
            }
        };
        kit.stop.run_until_cancelled(serve).await;
    }

    async fn pass(self: Rc<Self>, pass: Pass, _active: Counted) {
        let started = Instant::now();
        let (result, busy) =
            timed(guarded(&pass, self.settings.deadline, (self.body)(&pass))).await;
        let took = started.elapsed();
        self.report(&pass, &result, took);

        let Pass { before, record, work, .. } = pass;
        let mut record = record.into_inner();
        let mut expected = std::mem::take(&mut record.bookkeeping);
        // Its own writes must not cut a failing key's backoff short.
        if !self.settings.reruns_after_writes || result.as_ref().is_err_and(Failure::is_retried) {
            expected.append(&mut record.written);
        }
        if result == Ok(Next::Forget) {
            self.kit.wakes.unsubscribe(std::mem::take(&mut record.topics), work);
        }
        self.kit.wakes.unsubscribe(
            before.topics.iter().copied().filter(|t| !record.topics.contains(t)),
            work,
        );

        let again = record.again.unwrap_or(Duration::MAX);
        let memory = remember(before, record, result.as_ref().err());
        let delay = self.delay(&result, &memory).map(|delay| delay.min(again));
        let coalesce = self.settings.coalesce;
        let rest =
            (took * 4).min(coalesce * 10).max(busy * REST_PER_WORK).clamp(coalesce, coalesce * 25);
        self.queue.finish(work.slot, Sequel { delay, rest, expected, memory });
    }

    fn delay(&self, result: &Result<Next, Failure>, memory: &Memory) -> Option<Duration> {
        let resync = self.kit.options.resync.mul_f64(0.9 + fastrand::f64() * 0.2);
        Some(match result {
            Ok(Next::Forget) => return None,
            Ok(Next::Idle) => resync,
            Ok(Next::After(delay)) => resync.min(*delay),
            Err(Failure { after: Some(delay), .. }) => resync.min(*delay),
            Err(failure) => match failure.class {
                Class::Retry => {
                    backoff(Duration::from_millis(250), memory.failures, self.settings.max_backoff)
                }
                Class::Hiccup => {
                    backoff(Duration::from_millis(50), memory.hiccups, Duration::from_secs(5))
                }
                Class::Wait | Class::Syncing => resync,
            },
        })
    }

    fn report(&self, pass: &Pass, result: &Result<Next, Failure>, took: Duration) {
        let (metrics, name) = (&self.kit.metrics, self.settings.name);
        let controller = labels([("controller", name)]);
        let outcome = match result {
            Ok(Next::After(_)) => "requeue_after",
            Ok(_) => "success",
            Err(failure) if !pass.should_report(failure) => {
                tracing::debug!("{failure}");
                "requeue"
            }
            Err(failure) => {
                let is_error = failure.is_retried() || failure.stalled;
                match (pass.note(hash(("logged", &failure.message))), is_error) {
                    (true, true) => tracing::warn!(reason = failure.reason, "{failure}"),
                    _ => tracing::debug!(reason = failure.reason, "{failure}"),
                }
                if is_error { "error" } else { "requeue" }
            }
        };
        if outcome == "error" {
            metrics.errors.get_or_create(&controller).inc();
        }
        if let Some(observer) = &self.settings.observer {
            observer(result.as_ref().err().filter(|_| outcome == "error"));
        }
        metrics.passes.get_or_create(&labels([("controller", name), ("result", outcome)])).inc();
        metrics.pass_time.get_or_create(&controller).observe(took.as_secs_f64());
    }
}

fn remember(before: Memory, mut record: Record, failure: Option<&Failure>) -> Memory {
    let class = failure.map(|failure| failure.class);
    let transient = failure.is_some_and(Failure::is_transient);
    // A pass that stopped early has not shown that it no longer needs what the last one did.
    if transient || class == Some(Class::Retry) {
        record.held.extend(before.held.into_iter().map(|held| (Arc::as_ptr(&held).addr(), held)));
    }
    if transient {
        record.notes.extend(before.notes);
    }
    let (failures, hiccups) = match class {
        Some(Class::Retry) => (before.failures.saturating_add(1), 0),
        Some(Class::Hiccup) => (before.failures, before.hiccups.saturating_add(1)),
        Some(Class::Syncing) => (before.failures, before.hiccups),
        Some(Class::Wait) | None => (0, 0),
    };
    Memory {
        has_run: before.has_run || !transient,
        failures,
        hiccups,
        topics: record.topics.into_iter().collect(),
        notes: record.notes.into_iter().collect(),
        held: record.held.into_values().collect(),
        counted: if transient && record.counted.is_empty() {
            before.counted
        } else {
            record.counted.into()
        },
    }
}

/// The wait after the given number of failures in a row: `first`, doubling up to `max`, less some jitter.
pub fn backoff(first: Duration, failures: u32, max: Duration) -> Duration {
    let full = first.saturating_mul(1 << failures.saturating_sub(1).min(30)).min(max);
    full.mul_f64(0.8 + fastrand::f64() * 0.2)
}
