//! The order in which jobs are taken. The bound on their number is the pool's.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::AcqRel;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use crossbeam_queue::SegQueue;

use super::Job;
use crate::lock;

#[derive(Default)]
pub(super) struct Queue {
    ready: SegQueue<Turn>,
    lanes: OnceLock<Box<[Lane]>>,
}

impl Queue {
    pub(super) fn push(&self, entry: Entry, order: Option<u64>) {
        let Some(order) = order else {
            return self.ready.push(Turn::Single(entry));
        };
        let index = order as usize % LANES;
        let lane = &self.lanes()[index];
        lane.entries.push(entry);
        if lane.len.fetch_add(1, AcqRel) == 0 {
            self.ready.push(Turn::Lane(index));
        }
    }

    /// Passes the next entry to `run`, and returns false if there is none.
    pub(super) fn take(&self, run: impl FnOnce(Entry)) -> bool {
        match self.ready.pop() {
            None => return false,
            Some(Turn::Single(entry)) => run(entry),
            Some(Turn::Lane(index)) => {
                let lane = &self.lanes()[index];
                lane.entries.pop().map(run);
                if lane.len.fetch_sub(1, AcqRel) > 1 {
                    self.ready.push(Turn::Lane(index));
                }
            }
        }
        true
    }

    /// Whether no entry can be taken now.
    pub(super) fn is_empty(&self) -> bool {
        self.ready.is_empty()
    }

    fn lanes(&self) -> &[Lane] {
        self.lanes
            .get_or_init(|| (0..LANES).map(|_| Lane::default()).collect())
    }
}

pub(super) struct Entry {
    pub(super) job: Claim,
    pub(super) queued_at: Instant,
}

/// A job, which the reaper may take first if it can expire.
pub(super) enum Claim {
    Sole(Job),
    Contested(Contested),
}

impl Claim {
    pub(super) fn take(self) -> Option<Job> {
        match self {
            Self::Sole(job) => Some(job),
            Self::Contested(job) => lock(&job).take(),
        }
    }
}

pub(super) type Contested = Arc<Mutex<Option<Job>>>;

enum Turn {
    Single(Entry),
    Lane(usize),
}

/// Jobs that run in order. A lane with entries is in `ready` or with a worker, never both.
#[derive(Default)]
struct Lane {
    entries: SegQueue<Entry>,
    len: AtomicUsize,
}

/// Keys that share a lane also wait for each other.
const LANES: usize = 1021;
