//! Worker pools behind a bounded lock-free queue.

mod queue;
mod settings;
#[cfg(feature = "testing")]
pub(crate) mod simulation;
mod workers;

use std::any::Any;
use std::cell::RefCell;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

pub use self::settings::PoolSettings;
use self::workers::{Place, Workers};
use crate::Error;

/// Threads for blocking handlers and other work that must stay off the cores.
///
/// A handle is cheap to clone. The threads end when the last one is gone and the queue is empty.
///
/// ```
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let pool = ringwire::Pool::new("store", ringwire::PoolSettings::fixed(2))?;
/// assert_eq!(ringwire::block_on(pool.run(|| 6 * 7))?, 42);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Pool(Arc<Owner>);

impl Pool {
    /// A pool whose name appears in its threads' names, in busy replies and in metrics.
    pub fn new(name: &str, settings: PoolSettings) -> Result<Self, Error> {
        settings.check()?;
        Error::unless(!name.contains('\0'), "a pool's name must not contain NUL")?;
        Ok(Self(Arc::new(Owner(Workers::new(name, &settings)))))
    }

    /// Changes the settings while the pool runs. Surplus threads end after their current job.
    pub fn resize(&self, settings: PoolSettings) -> Result<(), Error> {
        settings.check()?;
        self.workers().configure(&settings);
        Ok(())
    }

    /// Queues `work` now and yields its result. An async handler that passes a full pool's error on
    /// with `?` answers busy, which callers take to mean "not run". So do that only before any side
    /// effect.
    pub fn run<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
        &self,
        work: F,
    ) -> impl Future<Output = Result<T, PoolError>> + use<T, F> {
        let (done, result) = oneshot::channel();
        self.submit(None, |admitted| {
            _ = done.send(admitted.and_then(|_place| {
                catch_unwind(AssertUnwindSafe(work))
                    .map_err(|panic| PoolError::Panicked(panic_text(&*panic).into()))
            }));
        });
        async { result.await.unwrap_or(Err(PoolError::Stopped)) }
    }

    /// The pool's state now.
    pub fn metrics(&self) -> PoolMetrics {
        self.workers().metrics()
    }

    /// Refuses new jobs, runs those it has, and joins its threads.
    pub fn shutdown(&self) {
        self.workers().close();
        self.workers().join();
    }

    /// Calls `job` exactly once: on a worker with `Ok`, or on any thread with the refusal. Jobs with
    /// the same `order` run one at a time, first come first served.
    pub(crate) fn submit(
        &self,
        order: Option<u64>,
        job: impl FnOnce(Result<Place<'_>, PoolError>) + Send + 'static,
    ) {
        match self.workers().admit() {
            Ok(()) => self.enqueue(Box::new(job), order, true),
            Err(refusal) => job(Err(refusal)),
        }
    }

    /// Runs a job that must not be refused, and whose number the caller bounds. A pool that has
    /// stopped leaves it to the calling thread.
    pub(crate) fn insist(&self, job: impl FnOnce() + Send + 'static) {
        match self.workers().admit_anyway() {
            true => self.enqueue(Box::new(|_place| job()), None, false),
            false => _ = catch_unwind(AssertUnwindSafe(job)),
        }
    }

    /// Whether the calling thread is one of this pool's.
    pub(super) fn is_current(&self) -> bool {
        self.workers().is_current()
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    fn enqueue(&self, job: Job, order: Option<u64>, may_expire: bool) {
        #[cfg(feature = "testing")]
        let job = simulation::hold_clock(job);
        let workers = self.workers();
        let deferred = BATCH.with_borrow_mut(|batch| {
            batch.open.then(|| {
                if !batch.pools.iter().any(|pool| Arc::ptr_eq(pool, workers)) {
                    batch.pools.push(workers.clone());
                }
                *batch.time.get_or_insert_with(Instant::now)
            })
        });
        let queued_at = deferred.unwrap_or_else(Instant::now);
        workers.enqueue(job, order, queued_at, may_expire);
        if deferred.is_none() {
            workers.wake();
        }
    }

    fn workers(&self) -> &Arc<Workers> {
        &self.0.0
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.metrics().fmt(f)
    }
}

/// Why a pool has no result for a job.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PoolError {
    /// The pool was full, in the state described. The job did not run.
    #[error("{0}")]
    Full(String),
    /// The job waited longer than `max_wait`, as described, and did not run.
    #[error("{0}")]
    Expired(String),
    /// The pool has been shut down, or cannot start a thread. The job did not run.
    #[error("the pool has no threads left")]
    Stopped,
    /// The job panicked with this message.
    #[error("a job panicked: {0}")]
    Panicked(String),
}

/// A pool's state, and its totals since it was made.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PoolMetrics {
    /// The pool's name.
    pub name: String,
    /// Threads alive.
    pub threads: usize,
    /// Jobs running.
    pub active: usize,
    /// Jobs waiting.
    pub queued: usize,
    /// Jobs that a thread has taken from the queue.
    pub started: u64,
    /// Jobs refused because the pool was full.
    pub rejected: u64,
    /// Jobs refused because they waited too long.
    pub expired: u64,
    /// The time that the started jobs spent in the queue, together.
    pub waited: Duration,
}

pub(crate) type Job = Box<dyn FnOnce(Result<Place<'_>, PoolError>) + Send>;

/// Runs a core's turn, and only then wakes a worker of each pool that got jobs in it. That worker
/// wakes the next if jobs remain.
pub(super) fn batch_wake_ups<T>(turn: impl FnOnce() -> T) -> T {
    BATCH.with_borrow_mut(|batch| batch.open = true);
    let output = turn();
    BATCH.with_borrow_mut(|batch| (batch.open, batch.time) = (false, None));
    while let Some(workers) = BATCH.with_borrow_mut(|batch| batch.pools.pop()) {
        workers.wake();
    }
    output
}

pub(crate) fn panic_text(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or(panic.downcast_ref::<&str>().copied())
        .unwrap_or("no message")
}

/// What the handles share, so that the threads can tell when the last one is gone.
struct Owner(Arc<Workers>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.close();
    }
}

#[derive(Default)]
struct Batch {
    open: bool,
    time: Option<Instant>,
    pools: Vec<Arc<Workers>>,
}

thread_local! {
    static BATCH: RefCell<Batch> = RefCell::default();
}
