use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicUsize};

/// Retries that calls have earned, in thousandths.
///
/// It may be overdrawn by the calls in flight, so that all of them survive the loss of one server.
pub(super) struct Budget {
    earning: i64,
    spent: AtomicI64,
    /// The most calls that were in flight at any retry since the budget was last whole.
    overdraft: AtomicUsize,
}

impl Budget {
    pub(super) fn new(retries_per_call: f64) -> Self {
        Self {
            earning: (retries_per_call * RETRY as f64) as i64,
            spent: AtomicI64::new(0),
            overdraft: AtomicUsize::new(0),
        }
    }

    /// Counts a call. While the budget is whole, this only reads.
    #[inline]
    pub(super) fn earn(&self) {
        let repay = |spent: i64| (spent > 0).then(|| (spent - self.earning).max(0));
        _ = self.spent.fetch_update(Relaxed, Relaxed, repay);
    }

    /// Takes one retry, if there is one.
    pub(super) fn spend(&self, in_flight: usize) -> bool {
        if self.spent.load(Relaxed) == 0 {
            self.overdraft.store(0, Relaxed);
        }
        let overdraft = self.overdraft.fetch_max(in_flight, Relaxed).max(in_flight);
        let limit = (RESERVE + overdraft as i64) * RETRY;
        let afford = |spent| Some(spent + RETRY).filter(|&spent| spent <= limit);
        self.spent.fetch_update(Relaxed, Relaxed, afford).is_ok()
    }
}

const RETRY: i64 = 1000;
const RESERVE: i64 = 100;
