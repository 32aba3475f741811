//! Requests that have been read and are not admitted yet.

use std::collections::VecDeque;

use super::frames::{Decoding, Incoming};
use crate::Protocol;
use crate::rpc::load::TASK_SIZE;
use crate::units::Instant;

/// They wait because the application holds them back, or the first has no room and cannot be refused.
pub(super) struct Unadmitted<P: Protocol> {
    /// Each with the time when it was read.
    decoded: VecDeque<(Incoming<P>, Instant)>,
    decoded_bytes: usize,
    decoded_calls: u32,
    /// The frame behind those.
    pub(super) decoding: Option<Box<Decoding<P>>>,
}

impl<P: Protocol> Unadmitted<P> {
    pub(super) fn new() -> Self {
        Self {
            decoded: VecDeque::new(),
            decoded_bytes: 0,
            decoded_calls: 0,
            decoding: None,
        }
    }

    /// The first that has been decoded, and when it was read.
    #[inline]
    pub(super) fn first(&self) -> Option<&(Incoming<P>, Instant)> {
        self.decoded.front()
    }

    #[inline]
    pub(super) fn has_decoded(&self) -> bool {
        !self.decoded.is_empty()
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.decoded.len() + usize::from(self.decoding.is_some())
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.decoded_bytes + self.decoding.as_ref().map_or(0, |it| it.size)
    }

    /// Whether any is known to be owed a reply.
    #[inline]
    pub(super) fn has_calls(&self) -> bool {
        self.decoded_calls > 0 || self.decoding.as_ref().is_some_and(|it| it.is_call)
    }

    #[inline(always)]
    pub(super) fn push(&mut self, incoming: Incoming<P>, arrived: Instant) {
        self.decoded_bytes += incoming.weight() + TASK_SIZE;
        self.decoded_calls += u32::from(incoming.ticket.is_some());
        self.decoded.push_back((incoming, arrived));
    }

    pub(super) fn pop(&mut self) -> Option<(Incoming<P>, Instant)> {
        let (first, arrived) = self.decoded.pop_front()?;
        self.decoded_bytes = (self.decoded_bytes).saturating_sub(first.weight() + TASK_SIZE);
        self.decoded_calls -= u32::from(first.ticket.is_some());
        if self.decoded.is_empty() {
            (self.decoded, self.decoded_bytes) = (VecDeque::new(), 0);
        }
        Some((first, arrived))
    }
}
