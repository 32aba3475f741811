//! What accepted requests count for, and the memory that all of a server's connections share.

use std::ops::{AddAssign, SubAssign};
use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::Relaxed;

/// The accepted requests of one kind on one connection, or one request's part in that.
///
/// A request usually gives all of it back with its reply. A deferred one does so in pieces, as its
/// handler ends, its bytes are dropped and its responder answers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Load {
    pub(super) oneway: bool,
    /// Requests that are running, unanswered or both.
    pub(super) requests: u32,
    /// Requests whose handler has not ended, or not begun.
    pub(super) running: u32,
    pub(super) unanswered: u32,
    pub(super) bytes: usize,
}

impl Load {
    /// Nothing, of the given kind.
    pub(super) fn none(oneway: bool) -> Self {
        Self {
            oneway,
            ..Self::default()
        }
    }

    /// A request that has just been admitted.
    pub(super) fn admitted(oneway: bool, bytes: usize) -> Self {
        Self {
            oneway,
            requests: 1,
            running: 1,
            unanswered: 1,
            bytes,
        }
    }

    /// A responder gives up `requests` just before its reply gives up `unanswered`.
    #[inline]
    pub(super) fn unfinished(&self) -> usize {
        self.requests.max(self.unanswered) as usize
    }

    /// A parked responder counts for nothing: it lives in the application's memory.
    #[inline]
    pub(super) fn memory(&self) -> usize {
        self.bytes + self.running as usize * TASK_SIZE
    }
}

impl AddAssign for Load {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.running += other.running;
        self.unanswered += other.unanswered;
        self.bytes += other.bytes;
    }
}

impl SubAssign for Load {
    #[inline]
    fn sub_assign(&mut self, other: Self) {
        self.requests -= other.requests;
        self.running -= other.running;
        self.unanswered -= other.unanswered;
        self.bytes -= other.bytes;
    }
}

/// A server's `memory_budget`. When it runs out, the kind of memory that holds more gives way.
///
/// Closing a connection frees its buffers, but not the requests that handlers hold. Those shrink
/// only if no more are admitted.
pub(super) struct MemoryBudget {
    limit: usize,
    /// Partial frames, requests that wait to be admitted, and unsent output.
    pub(super) buffers: Total,
    /// Admitted requests, whether or not their connections are still there.
    pub(super) requests: Total,
}

impl MemoryBudget {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            limit,
            buffers: Total::default(),
            requests: Total::default(),
        }
    }

    #[inline]
    pub(super) fn held(&self) -> usize {
        self.buffers.get() + self.requests.get()
    }

    #[inline]
    pub(super) fn admits_requests(&self) -> bool {
        self.held() <= self.limit || self.requests.get() < self.buffers.get()
    }

    pub(super) fn must_free_buffers(&self) -> bool {
        self.held() > self.limit && self.buffers.get() > self.requests.get()
    }
}

/// A sum of bytes that several threads change. One may subtract before another has added.
#[derive(Default)]
pub(super) struct Total(AtomicIsize);

impl Total {
    pub(super) fn change(&self, from: usize, to: usize) {
        self.0.fetch_add(to.wrapping_sub(from) as isize, Relaxed);
    }

    #[inline]
    fn get(&self) -> usize {
        self.0.load(Relaxed).max(0) as usize
    }
}

/// Roughly what a task or a job costs beside its request's own bytes.
const TASK_SIZE: usize = 256;
