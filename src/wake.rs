//! Waking threads only when they sleep, and never failing to.
//!
//! Both types follow one rule. A producer publishes its work and then looks for sleepers; a consumer
//! announces its sleep and then looks for work. A fence between each pair of steps ensures that at
//! least one of them sees the other. `tests/wake_ups.rs` checks this file with loom.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use super::sync::atomic::{AtomicBool, AtomicUsize, fence};
use super::sync::{Condvar, Mutex};

/// Tells producers whether their one consumer needs waking.
#[derive(Default)]
pub(super) struct SleepFlag {
    armed: AtomicBool,
}

impl SleepFlag {
    /// The consumer is about to sleep. It must look for work once more afterwards.
    pub(super) fn arm(&self) {
        self.armed.store(true, Relaxed);
        fence(SeqCst);
    }

    /// The consumer is awake.
    pub(super) fn disarm(&self) {
        self.armed.store(false, Relaxed);
    }

    /// Whether the producer that has just published work must wake the consumer.
    pub(super) fn must_wake(&self) -> bool {
        fence(SeqCst);
        let disarm = || self.armed.compare_exchange(true, false, Relaxed, Relaxed);
        self.armed.load(Relaxed) && disarm().is_ok()
    }
}

/// Idle workers, woken one at a time. The last to fall asleep goes first, so that those which a light load
/// does not need reach their timeouts.
///
/// While a wake-up is under way further ones are dropped, so a worker that takes a job and leaves
/// others behind must call [`Self::pass_on`]. The lock is taken only to sleep or to wake.
#[derive(Default)]
pub(super) struct Sleepers {
    idle: AtomicUsize,
    waking: AtomicBool,
    signals: Mutex<Vec<Arc<Condvar>>>,
}

impl Sleepers {
    pub(super) fn wake_one(&self) {
        fence(SeqCst);
        self.pass_on();
    }

    /// Wakes a worker for jobs whose own wake-up was dropped. The caller has published nothing, and
    /// the fence that ended its sleep is the only one needed.
    pub(super) fn pass_on(&self) {
        if self.is_wakeable() {
            let signals = self.signals.lock().unwrap_or_else(PoisonError::into_inner);
            if let Some(last) = signals.last().filter(|_| self.is_wakeable()).cloned() {
                self.waking.store(true, Relaxed);
                drop(signals);
                last.notify_one();
            }
        }
    }

    /// Sleeps unless `has_work`, and returns whether the sleep ran into `timeout`.
    pub(super) fn sleep(&self, timeout: Duration, has_work: impl Fn() -> bool) -> bool {
        let mut signals = self.signals.lock().unwrap_or_else(PoisonError::into_inner);
        self.idle.fetch_add(1, Relaxed);
        fence(SeqCst);
        let mut timed_out = false;
        if !has_work() {
            let own = signals.push_mut(Arc::new(Condvar::new())).clone();
            while !self.waking.load(Relaxed) && !timed_out {
                let woken = own.wait_timeout(signals, timeout);
                let (relocked, wait) = woken.unwrap_or_else(PoisonError::into_inner);
                (signals, timed_out) = (relocked, wait.timed_out());
            }
            signals.retain(|other| !Arc::ptr_eq(other, &own));
        }
        self.idle.fetch_sub(1, Relaxed);
        self.waking.store(false, Relaxed);
        fence(SeqCst);
        timed_out
    }

    fn is_wakeable(&self) -> bool {
        self.idle.load(Relaxed) > 0 && !self.waking.load(Relaxed)
    }
}
