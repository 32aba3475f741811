//! The order in which jobs are taken. The bound on their number is the pool's.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::AcqRel;
use std::sync::{Arc, Mutex, OnceLock};

use crossbeam_queue::SegQueue;

use super::Job;
use crate::lock;
use crate::units::Instant;

#[derive(Default)]
pub(super) struct Queue {
    ready: SegQueue<Turn>,
    partitions: OnceLock<Box<[Partition]>>,
}

impl Queue {
    #[inline(always)]
    pub(super) fn push(&self, entry: Entry, order: Option<u64>) {
        let Some(order) = order else {
            return self.ready.push(Turn::Single(entry));
        };
        let index = order as usize % PARTITIONS;
        let partition = &self.partitions()[index];
        partition.entries.push(entry);
        if partition.len.fetch_add(1, AcqRel) == 0 {
            self.ready.push(Turn::Partition(index));
        }
    }

    /// Passes the next entry to `run`, and returns false if there is none.
    pub(super) fn take(&self, run: impl FnOnce(Entry)) -> bool {
        match self.ready.pop() {
            None => return false,
            Some(Turn::Single(entry)) => run(entry),
            Some(Turn::Partition(index)) => {
                let partition = &self.partitions()[index];
                partition.entries.pop().map(run);
                if partition.len.fetch_sub(1, AcqRel) > 1 {
                    self.ready.push(Turn::Partition(index));
                }
            }
        }
        true
    }

    /// Whether no entry can be taken now.
    pub(super) fn is_empty(&self) -> bool {
        self.ready.is_empty()
    }

    fn partitions(&self) -> &[Partition] {
        self.partitions
            .get_or_init(|| (0..PARTITIONS).map(|_| Partition::default()).collect())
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
    #[inline(always)]
    pub(super) fn take(self) -> Option<Job> {
        match self {
            Self::Sole(job) => Some(job),
            Self::Contested(job) => lock(&job).take(),
        }
    }
}

pub(super) type Contested = Arc<Mutex<Option<Job>>>;

/// At three words, a block of the queue stays under 1 KiB. For each larger one, glibc would first merge
/// all the small boxes that workers have freed.
enum Turn {
    Single(Entry),
    Partition(usize),
}

/// Jobs that run in order. A partition with entries is in `ready` or with a worker, never both.
#[derive(Default)]
struct Partition {
    entries: SegQueue<Entry>,
    len: AtomicUsize,
}

/// Keys that share a partition also wait for each other.
const PARTITIONS: usize = 1021;
