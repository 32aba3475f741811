//! The time that a connection's turn may spend on encoding what has waited.

use std::task::Context;
use std::time::Duration;

use crate::transport::Transport;
use crate::units::{Instant, now};

/// A frame that is slow to encode goes off the core. But hundreds that are just quick enough can be due
/// together, and would hold the core for as long.
pub(super) struct EncodingTime {
    since: Instant,
    /// The position in the outgoing stream from which the clock is read again.
    clock_at: u64,
}

impl EncodingTime {
    #[inline]
    pub(super) fn start(transport: &Transport) -> Self {
        Self {
            since: transport.now(),
            clock_at: transport.queued() + CLOCK_EVERY,
        }
    }

    /// Whether the next frame must wait. If so, the connection gets another turn.
    #[inline]
    pub(super) fn is_up(&mut self, transport: &mut Transport, cx: &Context<'_>) -> bool {
        transport.queued() > self.clock_at && self.read_clock(transport, cx)
    }

    fn read_clock(&mut self, transport: &mut Transport, cx: &Context<'_>) -> bool {
        let now = now();
        if now - self.since <= LONGEST {
            self.clock_at = transport.queued() + CLOCK_EVERY;
            return false;
        }
        // The core learns from this that its slice is over.
        transport.set_time(now);
        cx.waker().wake_by_ref();
        true
    }
}

const LONGEST: Duration = Duration::from_millis(1);
const CLOCK_EVERY: u64 = 8 << 10;
