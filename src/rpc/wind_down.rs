//! When a connection that is to close in good order may end its side of the stream.

use std::sync::Arc;
use std::time::Duration;

use super::channel_set::{ChannelSet, Resting};
use crate::CloseReason;
use crate::transport::Transport;
use crate::units::Instant;

pub(super) struct WindDown {
    pub(super) reason: CloseReason,
    since: Instant,
    last_request: Instant,
    /// In a drain, when a peer that still sends requests gets our end of stream.
    drain: Option<Instant>,
    /// In a drain, when the last quarter begins. Unlike `drain`, congestion does not put it off.
    last_quarter: Option<Instant>,
    /// Whether the requests of other connections may yet have this one pushed to.
    others_work: bool,
    resting: Option<Resting>,
}

/// What a session has yet to do.
#[derive(Clone, Copy)]
pub(super) struct Work {
    /// Whether it has calls or replies to send, waits for a reply, or is in a handshake.
    pub(super) needs_stream: bool,
    pub(super) has_requests: bool,
    pub(super) has_calls: bool,
    pub(super) has_had_calls: bool,
    /// Whether a request has begun to arrive and has not started.
    pub(super) is_mid_request: bool,
}

impl WindDown {
    pub(super) fn new(reason: CloseReason, since: Instant, drain: Option<Instant>) -> Self {
        Self {
            last_quarter: drain.map(|half| half + (half - since) / 2),
            reason,
            since,
            last_request: since,
            drain,
            others_work: drain.is_some(),
            resting: None,
        }
    }

    #[inline]
    pub(super) fn is_drain(&self) -> bool {
        self.drain.is_some()
    }

    /// Whether to refuse a call that `arrived` then. Calls that overlap would keep our end of stream from ever
    /// finding its moment, and the last of them would be cut off.
    ///
    /// While we await a reply, the call may be one that the reply depends on, so the limit is the last eighth.
    pub(super) fn is_too_late(&self, arrived: Instant, awaits_reply: bool) -> bool {
        let put_off = |at: Instant| at + (at - self.since) / 6 * awaits_reply.into();
        matches!(self.reason, CloseReason::Stopped)
            && self.last_quarter.is_some_and(|at| put_off(at) <= arrived)
    }

    /// Whether we are slowing the peer. The pause goes on and off then, so a recent one counts.
    pub(super) fn holds_back(&self, transport: &Transport) -> bool {
        let paused = transport.last_paused();
        self.since < paused && transport.now() < paused + QUIET
    }

    /// Replies and heartbeats do not count. They show no peer that has yet to learn of the drain.
    pub(super) fn note_request(&mut self, now: Instant) {
        self.last_request = now;
    }

    /// For a handshake that has ended. Its first requests get a moment, however late that is.
    pub(super) fn note_opening(&mut self, now: Instant) {
        self.since = now;
        for at in self.drain.iter_mut().chain(&mut self.last_quarter) {
            *at = (now + QUIET).max(*at);
        }
    }

    pub(super) fn note_all_at_rest(&mut self) {
        self.others_work = false;
    }

    /// Takes in what a turn has changed, and tells the set whether the connection rests.
    pub(super) fn update(&mut self, work: Work, transport: &Transport, set: &Arc<ChannelSet>) {
        // Calls may be waiting behind the unsent replies, which our end of stream could not overtake anyway.
        if transport.is_congested() {
            self.drain = self.drain.map(|at| at.max(transport.now() + QUIET));
        }
        let rests = self.rests(work, transport);
        if rests != self.resting.is_some() {
            self.resting = rests.then(|| Resting::new(set.clone()));
        }
    }

    /// When to end the stream, unless the work changes.
    pub(super) fn deadline(&self, work: Work, transport: &Transport) -> Option<Instant> {
        if work.needs_stream {
            return None;
        }
        let Some(end_stream_at) = self.drain else {
            // A peer that pushes one-way requests may never leave a gap. Those are handled while it lingers.
            return Some(self.since + REPLIES_WITHIN * work.has_requests.into());
        };
        // Java closes its connection at our end of stream, with whatever calls it has in flight. So
        // that comes early only to a peer that would otherwise never learn of the drain.
        if !self.has_stopped_sending(work, end_stream_at) {
            return Some(end_stream_at);
        }
        if work.has_requests {
            return None;
        }
        if self.rests(work, transport) {
            // After the connections that still send, since their last requests may cause a push to this one.
            return self.last_quarter.max(self.drain);
        }
        // A reply may lead to more from either side. Silence cannot be told while we do not read.
        let silent_since = transport.silent_since().unwrap_or(transport.now());
        Some(end_stream_at.min(self.since.max(silent_since) + QUIET))
    }

    /// Whether no request can still be in transit `by` then, unless another comes first.
    fn has_stopped_sending(&self, work: Work, by: Instant) -> bool {
        !work.is_mid_request && self.last_request + QUIET <= by
    }

    /// Whether it has no work of its own, and stays for that of others because it has been pushed to before.
    fn rests(&self, work: Work, transport: &Transport) -> bool {
        self.others_work
            && work.has_had_calls
            && !(work.has_requests || work.has_calls)
            && self.has_stopped_sending(work, transport.now())
    }
}

/// How long a draining connection must be silent before no request can still be in transit.
const QUIET: Duration = Duration::from_secs(1);
/// How long replies are still written after the peer's end of stream.
pub(super) const REPLIES_WITHIN: Duration = Duration::from_secs(5);
