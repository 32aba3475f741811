//! A pool's threads: when they start, what they do and when they end.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, Once};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, mem};

use crossbeam_queue::SegQueue;

use super::queue::{Claim, Contested, Entry, Queue};
use super::{Job, PoolError, PoolMetrics, PoolSettings};
use crate::lock;
use crate::log::limited;
use crate::runtime::wake::Sleepers;
use crate::units::nanos;

#[derive(Default)]
pub(super) struct Workers {
    name: String,
    limits: Limits,
    queue: Queue,
    sleepers: Sleepers,
    /// Jobs queued or running.
    load: AtomicUsize,
    /// Threads that are taking job after job.
    active: AtomicUsize,
    threads: AtomicUsize,
    closed: AtomicBool,
    handles: Mutex<Vec<JoinHandle<()>>>,
    reaper: Reaper,
    logs: Mutex<Vec<Arc<Log>>>,
    rejected: AtomicU64,
    expired: AtomicU64,
}

impl Workers {
    pub(super) fn new(name: &str, settings: &PoolSettings) -> Arc<Self> {
        let workers = Arc::new(Self {
            name: name.into(),
            ..Self::default()
        });
        workers.configure(settings);
        workers
    }

    pub(super) fn configure(self: &Arc<Self>, settings: &PoolSettings) {
        self.limits.store(settings);
        self.wake();
    }

    pub(super) fn admit(&self) -> Result<(), PoolError> {
        let (threads, queue) = (self.limits.threads(), self.limits.queue.load(Relaxed));
        let room = |load| (load < threads.saturating_add(queue)).then_some(load + 1);
        if self.closed.load(Relaxed) {
            return Err(PoolError::Stopped);
        }
        self.load
            .fetch_update(SeqCst, SeqCst, room)
            .map(drop)
            .map_err(|_| {
                self.rejected.fetch_add(1, Relaxed);
                PoolError::Full(format!("pool {} is full: {}", self.name, self.state()))
            })
    }

    pub(super) fn admit_anyway(&self) -> bool {
        let open = !self.closed.load(Relaxed);
        self.load.fetch_add(open.into(), SeqCst);
        open
    }

    /// Queues a job that has been admitted. [`Self::wake`] must follow.
    pub(super) fn enqueue(
        self: &Arc<Self>,
        job: Job,
        order: Option<u64>,
        queued_at: Instant,
        may_expire: bool,
    ) {
        let job = if may_expire && self.limits.max_wait().is_some() {
            let job = Arc::new(Mutex::new(Some(job)));
            self.reaper.watched.push((queued_at, job.clone()));
            self.reaper
                .start
                .call_once(|| _ = self.spawn("reaper", Self::reap));
            self.reaper.sleepers.wake_one();
            Claim::Contested(job)
        } else {
            Claim::Sole(job)
        };
        self.queue.push(Entry { job, queued_at }, order);
    }

    /// Wakes a worker, and starts as many as the load calls for.
    pub(super) fn wake(self: &Arc<Self>) {
        self.sleepers.wake_one();
        let wanted = self.limits.threads_for(self.load.load(SeqCst));
        let one_more = |threads| (threads < wanted).then_some(threads + 1);
        while self.threads.fetch_update(SeqCst, SeqCst, one_more).is_ok() {
            if self.spawn("worker", Self::work).is_err() {
                if self.threads.fetch_sub(1, SeqCst) == 1 {
                    while self
                        .queue
                        .take(|entry| self.finish(entry, Err(PoolError::Stopped)))
                    {
                    }
                }
                return;
            }
        }
    }

    pub(super) fn close(&self) {
        self.closed.store(true, SeqCst);
        self.sleepers.wake_one();
        self.reaper.sleepers.wake_one();
    }

    pub(super) fn join(&self) {
        let current = thread::current().id();
        while let handles = mem::take(&mut *lock(&self.handles))
            && !handles.is_empty()
        {
            let others = handles.into_iter().filter(|h| h.thread().id() != current);
            others.for_each(|handle| _ = handle.join());
        }
    }

    pub(super) fn is_current(&self) -> bool {
        let current = thread::current().id();
        let handles = lock(&self.handles);
        handles.iter().any(|handle| handle.thread().id() == current)
    }

    pub(super) fn metrics(&self) -> PoolMetrics {
        let (active, logs) = (self.active.load(Relaxed), lock(&self.logs));
        let started = logs.iter().map(|log| log.started.load(Relaxed));
        let waited = logs.iter().map(|log| log.waited_ns.load(Relaxed));
        PoolMetrics {
            name: self.name.clone(),
            threads: self.threads.load(Relaxed),
            active,
            queued: self.load.load(Relaxed).saturating_sub(active),
            started: started.sum(),
            rejected: self.rejected.load(Relaxed),
            expired: self.expired.load(Relaxed),
            waited: waited.map(Duration::from_nanos).sum(),
        }
    }

    fn state(&self) -> String {
        let active = self.active.load(Relaxed);
        let queued = self.load.load(Relaxed).saturating_sub(active);
        let (threads, queue) = (self.limits.threads(), self.limits.queue.load(Relaxed));
        format!("{active} of {threads} threads busy, {queued} of {queue} queued")
    }

    fn spawn(self: &Arc<Self>, role: &str, body: fn(&Arc<Self>)) -> io::Result<()> {
        let workers = self.clone();
        let mut handles = lock(&self.handles);
        handles.retain(|handle| !handle.is_finished());
        let thread = thread::Builder::new().name(format!("{}-{role}", self.name));
        let spawned = thread.spawn(move || {
            crate::driver::thread::unpin();
            body(&workers);
        });
        spawned
            .map(|handle| handles.push(handle))
            .inspect_err(|error| limited!(error, pool = self.name, %error, "cannot start a thread"))
    }

    fn work(self: &Arc<Self>) {
        let log = self.take_log();
        let surplus = || self.threads.load(SeqCst) > self.limits.threads();
        let has_work = || !self.queue.is_empty() || self.closed.load(Relaxed) || surplus();
        while !self.leave_if_above(self.limits.threads()) {
            if !self.queue.is_empty() {
                self.active.fetch_add(1, Relaxed);
                while !surplus() && self.queue.take(|entry| self.run(entry, &log)) {}
                self.active.fetch_sub(1, Relaxed);
                continue;
            }
            let stay = if self.closed.load(SeqCst) {
                0
            } else if self.sleepers.sleep(self.limits.keep_alive(), has_work) {
                self.limits.core_threads.load(Relaxed)
            } else {
                continue;
            };
            if self.queue.is_empty() && self.leave_if_above(stay) {
                break;
            }
        }
        // A job or a wake-up may have counted on this thread.
        match self.queue.is_empty() {
            true => self.sleepers.wake_one(),
            false => self.wake(),
        }
    }

    fn leave_if_above(&self, stay: usize) -> bool {
        let one_fewer = |threads| (threads > stay).then(|| threads - 1);
        self.threads.fetch_update(SeqCst, SeqCst, one_fewer).is_ok()
    }

    /// A log that no other thread writes to.
    fn take_log(&self) -> Arc<Log> {
        let mut logs = lock(&self.logs);
        let free = logs.iter_mut().position(|log| Arc::get_mut(log).is_some());
        match free {
            Some(index) => logs[index].clone(),
            None => logs.push_mut(Arc::default()).clone(),
        }
    }

    fn run(&self, entry: Entry, log: &Log) {
        if !self.queue.is_empty() {
            self.sleepers.pass_on();
        }
        let waited = entry.queued_at.elapsed();
        let contested = matches!(entry.job, Claim::Contested(_));
        if contested && self.limits.max_wait().is_some_and(|max| waited >= max) {
            return self.finish(entry, Err(self.expiry(waited)));
        }
        log.note(waited);
        self.finish(entry, Ok(()));
    }

    fn finish(&self, entry: Entry, verdict: Result<(), PoolError>) {
        let place = Place(&self.load);
        if let Some(job) = entry.job.take() {
            self.deliver(job, verdict.map(|()| place));
        }
    }

    fn expiry(&self, waited: Duration) -> PoolError {
        let (name, waited, state) = (&self.name, waited.as_millis(), self.state());
        PoolError::Expired(format!("waited {waited} ms for pool {name}: {state}"))
    }

    /// Refuses jobs as they grow too old, whatever the workers are doing. Their entries keep their
    /// places in the queue until a worker gets to them, which keeps it bounded.
    fn reap(self: &Arc<Self>) {
        let Reaper {
            watched, sleepers, ..
        } = &self.reaper;
        let has_work = || !watched.is_empty() || self.closed.load(Relaxed);
        while !self.closed.load(SeqCst) {
            let Some((queued_at, job)) = watched.pop() else {
                sleepers.sleep(FOREVER, has_work);
                continue;
            };
            while let Some(max_wait) = self.limits.max_wait()
                && lock(&job).is_some()
            {
                let waited = queued_at.elapsed();
                if waited < max_wait {
                    thread::sleep(REAPER_TICK.min(max_wait - waited));
                } else if let Some(job) = Claim::Contested(job.clone()).take() {
                    self.deliver(job, Err(self.expiry(waited)));
                }
            }
        }
    }

    fn deliver(&self, job: Job, verdict: Result<Place<'_>, PoolError>) {
        if matches!(verdict, Err(PoolError::Expired(_))) {
            self.expired.fetch_add(1, Relaxed);
        }
        _ = catch_unwind(AssertUnwindSafe(|| job(verdict)));
    }
}

/// A running job's share of the pool's capacity.
///
/// A job drops it before it announces its result. Otherwise a caller that answers the result with
/// its next request could find the pool full of a job that has ended.
pub(crate) struct Place<'a>(&'a AtomicUsize);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

/// A worker's totals, which a later worker carries on. With one writer they need no locked additions.
#[derive(Default)]
struct Log {
    started: AtomicU64,
    waited_ns: AtomicU64,
}

impl Log {
    fn note(&self, waited: Duration) {
        for (total, more) in [(&self.started, 1), (&self.waited_ns, nanos(waited))] {
            total.store(total.load(Relaxed).wrapping_add(more), Relaxed);
        }
    }
}

/// [`PoolSettings`] that can change under the threads' feet.
#[derive(Default)]
struct Limits {
    threads: AtomicUsize,
    core_threads: AtomicUsize,
    queue: AtomicUsize,
    eager: AtomicBool,
    keep_alive_ns: AtomicU64,
    max_wait_ns: AtomicU64,
}

impl Limits {
    fn store(&self, settings: &PoolSettings) {
        let core_threads = settings.core_threads.unwrap_or(settings.threads);
        self.threads.store(settings.threads, Relaxed);
        self.core_threads.store(core_threads, Relaxed);
        self.queue.store(settings.queue, Relaxed);
        self.eager.store(settings.eager, Relaxed);
        self.keep_alive_ns
            .store(nanos(settings.keep_alive), Relaxed);
        self.max_wait_ns.store(nanos(settings.max_wait), Relaxed);
    }

    fn threads(&self) -> usize {
        self.threads.load(Relaxed)
    }

    fn threads_for(&self, load: usize) -> usize {
        let overflow = match self.eager.load(Relaxed) {
            true => load,
            false => load.saturating_sub(self.queue.load(Relaxed)),
        };
        let core = load.min(self.core_threads.load(Relaxed).max(1));
        core.max(overflow).min(self.threads())
    }

    fn keep_alive(&self) -> Duration {
        match self.keep_alive_ns.load(Relaxed) {
            0 => FOREVER,
            nanos => Duration::from_nanos(nanos),
        }
    }

    fn max_wait(&self) -> Option<Duration> {
        let nanos = self.max_wait_ns.load(Relaxed);
        (nanos > 0).then(|| Duration::from_nanos(nanos))
    }
}

struct Reaper {
    start: Once,
    /// Jobs that can expire, oldest first.
    watched: SegQueue<(Instant, Contested)>,
    sleepers: Sleepers,
}

impl Default for Reaper {
    fn default() -> Self {
        Self {
            start: Once::new(),
            watched: SegQueue::new(),
            sleepers: Sleepers::default(),
        }
    }
}

const FOREVER: Duration = Duration::from_secs(u32::MAX as u64);
/// How often the reaper lets go of jobs that workers have taken.
const REAPER_TICK: Duration = Duration::from_millis(10);
