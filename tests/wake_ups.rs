//! Loom's search for a lost wake-up, which shows as a deadlock. It tries every interleaving with up
//! to two preemptions, or as many as `LOOM_MAX_PREEMPTIONS` says.
//!
//! The queues are modelled by relaxed counters, so that only the fences of `wake.rs` order anything.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use loom::sync::Notify;
use loom::sync::atomic::{AtomicBool, AtomicUsize};
use loom::thread::{self, JoinHandle};

use crate::wake::{SleepFlag, Sleepers};

/// What `wake.rs` takes from `std::sync` in the library.
mod sync {
    pub use loom::sync::{Condvar, Mutex, atomic};
}

#[path = "../src/wake.rs"]
mod wake;

#[test]
fn a_core_gets_the_messages_of_two_threads() {
    model(|| {
        let core = Arc::<Core>::default();
        let posters = [(); 2].map(|()| spawn(&core, Core::post));
        core.serve(2);
        join(posters);
    });
}

#[test]
fn a_core_gets_a_message_that_follows_its_last_wake_up() {
    model(|| {
        let core = Arc::<Core>::default();
        let poster = spawn(&core, |core| (0..2).for_each(|_| core.post()));
        core.serve(2);
        join([poster]);
    });
}

#[test]
fn a_message_to_a_stopping_core_is_dropped_by_one_side_or_the_other() {
    model(|| {
        let core = Arc::<Core>::default();
        let poster = spawn(&core, Core::post);
        core.close();
        join([poster]);
        assert!(core.inbox.is_empty());
    });
}

#[test]
fn one_worker_gets_the_jobs_of_two_threads() {
    model(|| {
        let pool = Arc::<Pool>::default();
        let submitters = [(); 2].map(|()| spawn(&pool, |pool| pool.submit(1)));
        (0..2).for_each(|_| assert!(pool.next_job()));
        join(submitters);
    });
}

/// A worker that has a job stays with it, as in a handler that blocks, so the other must get the rest.
#[test]
fn no_job_waits_while_a_worker_sleeps() {
    for batches in [&[2][..], &[1, 1]] {
        model(move || {
            let pool = Arc::<Pool>::default();
            let workers = [(); 2].map(|()| spawn(&pool, |pool| assert!(pool.next_job())));
            batches.iter().for_each(|jobs| pool.submit(*jobs));
            join(workers);
        });
    }
}

#[test]
fn closing_a_pool_ends_every_worker() {
    model(|| {
        let pool = Arc::<Pool>::default();
        let workers = [(); 2].map(|()| spawn(&pool, |pool| assert!(!pool.next_job())));
        pool.close();
        join(workers);
    });
}

/// The steps of `runtime/core.rs`, and of the loop in `runtime/engine.rs`.
#[derive(Default)]
struct Core {
    inbox: Queue,
    sleep: SleepFlag,
    waker: Waker,
    stopped: AtomicBool,
}

impl Core {
    fn post(&self) {
        self.inbox.push();
        if self.sleep.must_wake() {
            self.waker.0.notify();
        }
        while self.stopped.load(Relaxed) && self.inbox.pop() {}
    }

    fn serve(&self, mut messages: usize) {
        loop {
            self.sleep.disarm();
            while self.inbox.pop() {
                messages -= 1;
            }
            if messages == 0 {
                return;
            }
            self.sleep.arm();
            if self.inbox.is_empty() {
                self.waker.0.wait();
            }
        }
    }

    fn close(&self) {
        self.stopped.store(true, Relaxed);
        self.sleep.arm();
        while self.inbox.pop() {}
    }
}

struct Waker(Notify);

impl Default for Waker {
    fn default() -> Self {
        Self(Notify::new())
    }
}

/// The steps of `runtime/pool/workers.rs`.
#[derive(Default)]
struct Pool {
    queue: Queue,
    sleepers: Sleepers,
    closed: AtomicBool,
}

impl Pool {
    /// A core wakes one worker for all the jobs of a turn.
    fn submit(&self, jobs: usize) {
        (0..jobs).for_each(|_| self.queue.push());
        self.sleepers.wake_one();
    }

    /// Waits for a job, and returns false if the pool closed instead.
    fn next_job(&self) -> bool {
        let has_work = || !self.queue.is_empty() || self.closed.load(Relaxed);
        while !self.queue.pop() {
            if self.closed.load(Relaxed) {
                self.sleepers.wake_one();
                return false;
            }
            self.sleepers.sleep(Duration::MAX, has_work);
        }
        if !self.queue.is_empty() {
            self.sleepers.pass_on();
        }
        true
    }

    fn close(&self) {
        self.closed.store(true, Relaxed);
        self.sleepers.wake_one();
    }
}

#[derive(Default)]
struct Queue(AtomicUsize);

impl Queue {
    fn push(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    fn pop(&self) -> bool {
        let one_fewer = |len: usize| len.checked_sub(1);
        self.0.fetch_update(Relaxed, Relaxed, one_fewer).is_ok()
    }

    fn is_empty(&self) -> bool {
        self.0.load(Relaxed) == 0
    }
}

fn model(scenario: impl Fn() + Send + Sync + 'static) {
    let mut search = loom::model::Builder::new();
    search.preemption_bound.get_or_insert(2);
    search.check(scenario);
}

fn spawn<T: 'static>(shared: &Arc<T>, run: impl FnOnce(&T) + 'static) -> JoinHandle<()> {
    let shared = shared.clone();
    thread::spawn(move || run(&shared))
}

fn join(threads: impl IntoIterator<Item = JoinHandle<()>>) {
    threads
        .into_iter()
        .for_each(|thread| thread.join().unwrap());
}
