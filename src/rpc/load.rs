//! What accepted requests count for.

use std::ops::{AddAssign, SubAssign};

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

    /// A handler, of a request that is counted otherwise.
    pub(super) fn running(oneway: bool) -> Self {
        Self {
            running: 1,
            ..Self::none(oneway)
        }
    }

    /// A request that has just been admitted.
    #[inline]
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

/// Roughly what a task, a job or a place in a queue costs beside its request's own bytes.
pub(super) const TASK_SIZE: usize = 512;
