use std::any::Any;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::outbox::{Outbox, Receipt, Traffic};
use crate::protocol::{BadFrame, Output};
use crate::{CallError, CallErrorKind, CloseReason};

/// One of our requests, with its protocol erased.
pub(crate) trait Outgoing: Send {
    fn encode(&self, id: u64, oneway: bool, output: &mut Output) -> Result<(), BadFrame>;

    /// Whether the caller has stopped waiting.
    fn is_abandoned(&self) -> bool;

    /// Delivers the outcome. A success is an `Option` of the protocol's reply, to take it from;
    /// for a one-way request, which succeeds by being written, it is `()`.
    fn finish(self: Box<Self>, outcome: Result<&mut dyn Any, CallError>);
}

pub(crate) struct Call {
    pub(crate) request: Box<dyn Outgoing>,
    pub(crate) oneway: bool,
    pub(crate) deadline: Instant,
    pub(crate) max_id: u64,
}

/// One connection's shard of the response table.
///
/// A call is encoded only when the send queue has room, so until then it can be withdrawn unsent.
#[derive(Default)]
pub(super) struct Calls {
    table: FxHashMap<u64, Entry>,
    /// Calls not encoded yet, oldest first.
    waiting: VecDeque<u64>,
    next_id: u64,
    /// Replies that may still come for calls that have ended without them.
    overdue: usize,
    next_scan: Option<Instant>,
}

impl Calls {
    pub(super) fn len(&self) -> usize {
        self.table.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    /// Whether the peer may have replies to write, wanted or not.
    pub(super) fn expects_replies(&self) -> bool {
        !self.table.is_empty() || self.overdue > 0
    }

    pub(super) fn next_scan(&self) -> Option<Instant> {
        self.next_scan
    }

    pub(super) fn add(&mut self, call: Call) {
        let Some(id) = self.fresh_id(call.max_id) else {
            let error = CallError::new(CallErrorKind::TooManyRequests, "every call id is in use");
            return call.request.finish(Err(error));
        };
        self.scan_by(call.deadline);
        self.table.insert(id, Entry { call, queued: None });
        self.waiting.push_back(id);
    }

    /// The next id that no pending call has.
    pub(super) fn fresh_id(&mut self, max_id: u64) -> Option<u64> {
        while self.table.len() as u64 <= max_id {
            let id = self.next_id & max_id;
            self.next_id = self.next_id.wrapping_add(1);
            if !self.table.contains_key(&id) {
                return Some(id);
            }
        }
        None
    }

    /// Encodes waiting calls until `limit` bytes of requests are unsent.
    pub(super) fn admit(&mut self, outbox: &mut Outbox, limit: usize, now: Instant) {
        while !self.waiting.is_empty() && outbox.unsent_requests() < limit {
            let Some(id) = self.waiting.pop_front() else {
                return;
            };
            let Some(entry) = self.table.get_mut(&id) else {
                continue;
            };
            if entry.queued.is_some() || entry.is_over(now) {
                continue;
            }
            let (request, oneway) = (&entry.call.request, entry.call.oneway);
            match outbox.write(Traffic::Request, |output| {
                request.encode(id, oneway, output)
            }) {
                Ok(_) => {
                    entry.queued = Some((outbox.end(), now));
                    if oneway {
                        outbox.confirm(Receipt::Oneway(id));
                    }
                }
                Err(cause) => self.fail(id, CallError::bad_frame(&cause, CallErrorKind::NotSent)),
            }
        }
    }

    /// Ends the call that a reply belongs to, and says whether there was one.
    #[inline]
    pub(super) fn answer(&mut self, id: u64, outcome: Result<&mut dyn Any, CallError>) -> bool {
        let std::collections::hash_map::Entry::Occupied(entry) = self.table.entry(id) else {
            self.overdue = self.overdue.saturating_sub(1);
            return false;
        };
        if entry.get().queued.is_none() || entry.get().call.oneway {
            return false;
        }
        entry.remove().call.request.finish(outcome);
        true
    }

    pub(super) fn written(&mut self, id: u64) {
        if self.table.get(&id).is_some_and(|entry| entry.call.oneway)
            && let Some(entry) = self.table.remove(&id)
        {
            entry.call.request.finish(Ok(&mut ()));
        }
    }

    /// Has the table looked through soon, for calls that their callers dropped.
    pub(super) fn scan_soon(&mut self, now: Instant) {
        self.scan_by(now + SCAN_GAP);
    }

    /// Ends the calls that are overdue or abandoned. Returns when the latest of those that timed
    /// out waiting for a reply was sent.
    ///
    /// A scan happens at the earliest deadline in the table. Calls that are answered in time
    /// therefore cost one scan per timeout period between them, and no timer apiece.
    pub(super) fn scan(&mut self, now: Instant) -> Option<Instant> {
        let mut latest = None;
        for (_, Entry { call, queued }) in self.table.extract_if(|_, entry| entry.is_over(now)) {
            let detail = match queued {
                None => "earlier requests were still unsent",
                Some(_) if call.oneway => "the peer had not taken the request",
                Some(_) => "no reply came",
            };
            self.overdue += usize::from(queued.is_some() && !call.oneway);
            if call.deadline <= now && !call.oneway {
                latest = latest.max(queued.map(|(_, at)| at));
            }
            let error = CallError::new(CallErrorKind::TimedOut, detail).sent(queued.is_some());
            call.request.finish(Err(error));
        }
        self.waiting.retain(|id| self.table.contains_key(id));
        self.table.shrink_to(2 * self.table.len());
        self.waiting.shrink_to(2 * self.table.len());
        let earliest = self.table.values().map(|entry| entry.call.deadline).min();
        self.next_scan = earliest.map(|at| at.max(now + SCAN_GAP));
        latest
    }

    /// Fails every call. Frames that end after `may_leave` will never reach the peer whole.
    pub(super) fn close(&mut self, reason: &CloseReason, may_leave: u64) {
        for (_, Entry { call, queued }) in std::mem::take(self).table {
            let error = match queued {
                Some((end, _)) if end <= may_leave => {
                    CallError::new(CallErrorKind::ConnectionClosed, reason).sent(true)
                }
                _ => CallError::stale(Some(reason)),
            };
            call.request.finish(Err(error));
        }
    }

    fn fail(&mut self, id: u64, error: CallError) {
        if let Some(entry) = self.table.remove(&id) {
            entry.call.request.finish(Err(error));
        }
    }

    fn scan_by(&mut self, at: Instant) {
        self.next_scan = Some(self.next_scan.map_or(at, |next| next.min(at)));
    }
}

struct Entry {
    call: Call,
    /// Where its frame ends in the outgoing stream, and when it was put there.
    queued: Option<(u64, Instant)>,
}

impl Entry {
    fn is_over(&self, now: Instant) -> bool {
        self.call.deadline <= now || self.call.request.is_abandoned()
    }
}

/// The least time between scans, which bounds their cost when many calls expire in a row.
const SCAN_GAP: Duration = Duration::from_millis(5);
