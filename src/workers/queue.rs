//! The order in which jobs are taken. The bound on their number is the pool's.

use std::collections::{HashMap, VecDeque};
use std::iter;
use std::sync::{Arc, Mutex, MutexGuard};

use crossbeam_queue::SegQueue;

use super::Job;
use crate::lock;
use crate::units::Instant;

#[derive(Default)]
pub(super) struct Queue {
    ready: SegQueue<Turn>,
    /// In several parts, so that cores seldom meet at a lock.
    ordered: [Mutex<ByKey>; 16],
}

/// Jobs that run in order. A key that is here is in `ready` or with a worker, never both.
type ByKey = HashMap<u64, VecDeque<Entry>>;

impl Queue {
    #[inline(always)]
    pub(super) fn push(&self, entry: Entry, order: Option<u64>) {
        match order {
            None => self.ready.push(Turn::Single(entry)),
            Some(key) => self.push_ordered(entry, key),
        }
    }

    /// Passes the next entry to `run`, and returns false if there is none.
    pub(super) fn take(&self, run: impl FnOnce(Entry)) -> bool {
        match self.ready.pop() {
            None => return false,
            Some(Turn::Single(entry)) => run(entry),
            Some(Turn::Key(key)) => {
                let entry = self.part(key).get_mut(&key).and_then(VecDeque::pop_front);
                entry.map(run);
                let mut part = self.part(key);
                match part[&key].is_empty() {
                    true => drop(part.remove(&key)),
                    false => self.ready.push(Turn::Key(key)),
                }
            }
        }
        true
    }

    /// Removes a key's first entries if the reaper has had their jobs, and returns how many. No worker would
    /// get to them while the key's running job lasts. The last stays, so that the pool's bound covers its key.
    pub(super) fn remove_expired(&self, key: u64) -> usize {
        let is_expired =
            |it: &mut Entry| matches!(&it.job, Claim::Contested(job) if lock(job).is_none());
        let mut part = self.part(key);
        let next = || {
            part.get_mut(&key)
                .filter(|it| it.len() > 1)?
                .pop_front_if(is_expired)
        };
        iter::from_fn(next).count()
    }

    /// Whether no entry can be taken now.
    pub(super) fn is_empty(&self) -> bool {
        self.ready.is_empty()
    }

    fn push_ordered(&self, entry: Entry, key: u64) {
        let mut part = self.part(key);
        let entries = part.entry(key).or_insert_with(|| {
            self.ready.push(Turn::Key(key));
            VecDeque::new()
        });
        entries.push_back(entry);
    }

    fn part(&self, key: u64) -> MutexGuard<'_, ByKey> {
        lock(&self.ordered[key as usize % self.ordered.len()])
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
    Key(u64),
}
