//! One connection's RPC state. It does no I/O, and is the same at both ends.

mod deadlines;
mod serving;

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use super::channel::{Channel, Gauges, Status};
use super::channel_set::{ChannelSet, Stage};
use super::codec_state::CodecState;
use super::event::Event;
use super::liveness::Liveness;
use super::load::Load;
use super::outbound::Calls;
use super::presence::Presence;
use super::share::{GRANULE, Share};
use super::wind_down::{REPLIES_WITHIN, WindDown, Work};
use crate::log::limited;
use crate::protocol::Signal;
use crate::transport::{Heard, Linger, Transport};
use crate::units::Instant;
use crate::watched::Counted;
use crate::{CloseReason, panic};

/// A turn has these steps: [`begin_turn`](Self::begin_turn); then, in any order, messages, frames and
/// [`flush_calls`](Self::flush_calls); [`end_turn`](Self::end_turn); the transport's I/O; and last
/// [`account`](Self::account) and [`deadline`](Self::deadline).
///
/// A session outlives its socket for as long as its handlers run. That is how a drain finds them.
pub(super) struct Session {
    pub(super) transport: Transport,
    pub(super) channel: Channel,
    /// The channel's own, here too so that a turn need not load the channel's memory for it.
    pub(super) set: Arc<ChannelSet>,
    pub(super) codec: CodecState,
    state: State,
    /// What is admitted and unfinished: two-way requests, and one-way ones.
    loads: [Load; 2],
    /// What has been read and is not admitted, or answered and not written.
    backlog: Backlog,
    share: Share,
    /// Made for the first call, since most of a server's connections never have one.
    calls: Option<Box<Calls>>,
    pub(super) liveness: Liveness,
    /// A notice that is due, which takes knowing the protocol to send.
    pub(super) signal: Option<Signal>,
    /// Until when requests wait for the listener to hear `Connected`.
    listener_deadline: Option<Instant>,
    /// Whether the application has paused its requests.
    is_paused: bool,
    /// Whether `Channel::close` has been called, after which no more requests begin.
    pub(super) is_closed_by_user: bool,
    /// Whether the peer has ever sent a one-way request.
    pub(super) has_had_oneway: bool,
    /// Why it ends, if the transport was not the first to know.
    reason: Option<Box<CloseReason>>,
    /// Whether the core has a timer that comes before any limit that could begin to run from now on.
    timer_covers_limits: bool,
    /// How much of what was written the `on_sent` listener has been told of.
    reported: u64,
    /// From a client's first one-way request that is written, until its socket is gone or has stalled.
    delivering: Option<Counted>,
    /// Last, since a stop returns when this goes, and the memory should have been given back by then.
    presence: Presence,
}

/// States only advance, in this order, and any may be skipped.
enum State {
    /// The PROXY header or the TLS handshake is under way. A drain may have begun meanwhile.
    Opening(Option<Box<WindDown>>),
    Open,
    /// It serves as before, and ends our side when its work is done.
    WindingDown(Box<WindDown>),
    /// Our side has ended, by our choice or by a failure. One-way requests are still handled, because
    /// their sender may not know yet.
    Lingering,
    /// No more requests come, and `Closed` has been reported. What was sent before is being written,
    /// and replies that are owed have until the time given.
    Closing(Instant),
    /// Nothing more is written. Handlers may still run, and parked requests count until the time given.
    Closed(Instant),
}

/// What the dispatcher holds, as of its last turn.
#[derive(Clone, Copy, Default)]
pub(super) struct Backlog {
    /// Whether any whole frame is waiting, decoded or not.
    pub(super) is_behind: bool,
    /// Decoded requests, and their bytes.
    pub(super) requests: u32,
    pub(super) bytes: usize,
    /// Whether any of them is owed a reply.
    pub(super) has_calls: bool,
    /// Whether the last of them is still being decoded off the core.
    pub(super) is_decoding: bool,
    /// Whether a reply whose turn has come waits for its hooks, its encoding or a call.
    pub(super) holds_replies: bool,
    /// When it wants another turn, whatever happens.
    pub(super) retry_at: Option<Instant>,
}

impl Session {
    pub(super) fn new(
        transport: Transport,
        channel: Channel,
        set: Arc<ChannelSet>,
        counted: Counted,
    ) -> Self {
        Self {
            liveness: Liveness::new(transport.now()),
            presence: Presence::new(&set, &channel, counted),
            share: Share::new(set.owner.budget.clone()),
            transport,
            channel,
            set,
            codec: CodecState::default(),
            state: State::Opening(None),
            loads: [false, true].map(Load::none),
            backlog: Backlog::default(),
            calls: None,
            signal: None,
            listener_deadline: None,
            is_paused: false,
            is_closed_by_user: false,
            has_had_oneway: false,
            reason: None,
            timer_covers_limits: false,
            reported: 0,
            delivering: None,
        }
    }

    #[inline]
    pub(super) fn begin_turn(&mut self) {
        self.confirm_written();
        if matches!(self.state, State::Opening(_)) && self.transport.has_opened() {
            self.open();
        }
    }

    /// Makes the transitions that no message or timer asks for, and returns whether there was one.
    #[inline]
    pub(super) fn end_turn(&mut self) -> bool {
        let transport = &self.transport;
        let is_well = transport.is_open() && !transport.nears_record_limit();
        if matches!(self.state, State::Open) && is_well && !transport.input_has_ended() {
            return false;
        }
        // Nobody may ever resume a connection that has failed, and it cannot close with requests unstarted.
        let has_failed = transport.close_reason().is_some_and(CloseReason::is_fault);
        let ends_pause = has_failed && mem::take(&mut self.is_paused);
        let before = mem::discriminant(&self.state);
        self.advance();
        ends_pause || mem::discriminant(&self.state) != before
    }

    /// Closes when the calls in flight have ended. In a `drain`, the peer must also fall quiet.
    pub(super) fn wind_down(&mut self, reason: CloseReason, drain: Option<Instant>) {
        let wind_down = Box::new(WindDown::new(reason, self.transport.now(), drain));
        match self.state {
            State::Opening(None) => self.state = State::Opening(Some(wind_down)),
            State::Open => self.start_winding_down(wind_down),
            _ => {}
        }
    }

    /// Closes now, and says goodbye if that is all there is left to write.
    pub(super) fn stop(&mut self) {
        self.transport.stop(CloseReason::Stopped);
        self.close(CloseReason::Stopped);
    }

    pub(super) fn abort(&mut self, reason: CloseReason) {
        self.transport.abort(self.reason_or(reason.clone()));
        self.close(reason);
    }

    #[inline]
    fn confirm_written(&mut self) {
        if let Some(calls) = &mut self.calls
            && calls.confirm_written(&self.transport)
        {
            self.transport.mark_to_deliver();
            if self.set.owner.dials {
                (self.delivering).get_or_insert_with(|| self.set.count_delivering());
            }
        }
    }

    /// Reads and writes no more. One-way requests that have been reported as sent are still delivered.
    fn give_up(&mut self, reason: CloseReason) {
        // A timer can fire between a write and its turn.
        self.confirm_written();
        self.transport.deliver_and_abort(reason);
    }

    /// Whether its socket and all its work are gone. If so, it takes no more messages.
    pub(super) fn try_finish(&mut self) -> bool {
        let State::Closed(until) = self.state else {
            return false;
        };
        if !self.transport.is_finished() {
            return false;
        }
        self.delivering = None;
        if self.transport.poll_cut_off() {
            self.report_cut_off();
        }
        if self.transport.poll_lost_marked() {
            let (id, peer) = (self.channel.id(), self.channel.peer_addr());
            limited!(warn, id, %peer, "the peer never acknowledged its last one-way requests");
        }
        let [calls, oneway] = &self.loads;
        // Nobody waits for a one-way request's responder, so to keep one means that work goes on.
        let parked = oneway.unanswered > 0 && self.transport.now() < until;
        let requests = calls.running + oneway.running + self.backlog.requests;
        let has_work = requests > 0 || parked || self.backlog.holds_replies;
        let finished = !has_work && self.channel.0.mailbox.close_if_empty();
        // While the budget is full it stays under `max_connections`, since each new one could add a one-way request.
        if !finished && (self.has_memory_for(0) || self.set.stage() >= Stage::Closing) {
            self.presence.stop_counting();
        }
        finished
    }

    fn report_cut_off(&self) {
        self.set.count_cut_off();
        // A fault has had its line in the log.
        if !(self.transport.close_reason()).is_some_and(CloseReason::is_fault) {
            let (id, peer) = (self.channel.id(), self.channel.peer_addr());
            limited!(warn, id, %peer, "gave up a closing connection; what was still on its way is lost");
        }
    }

    fn open(&mut self) {
        let before = mem::replace(&mut self.state, State::Open);
        self.channel.set_open(&mut self.transport);
        tracing::debug!(id = self.channel.id(), peer = %self.channel.peer_addr(), "connected");
        if self.set.listeners.on_event.is_some() && self.set.owner.dispatch.is_none() {
            self.listener_deadline = Some(self.transport.now() + LISTENER_WITHIN);
        }
        if let State::Opening(Some(mut wind_down)) = before {
            wind_down.note_opening(self.transport.now());
            self.start_winding_down(wind_down);
        }
        self.presence.emit(Event::Connected);
    }

    fn start_winding_down(&mut self, wind_down: Box<WindDown>) {
        (self.channel).set_retired(Status::WindingDown, &wind_down.reason);
        if wind_down.is_drain() {
            self.signal = Some(Signal::GoingAway);
        }
        self.state = State::WindingDown(wind_down);
    }

    /// Takes no more requests, and waits for no more replies than there are.
    pub(super) fn close(&mut self, reason: CloseReason) {
        let now = self.transport.now();
        match &mut self.state {
            State::Closing(until) | State::Closed(until) => *until = now,
            _ => {
                self.reason = Some(self.reason_or(reason).into());
                self.report_closed(now);
            }
        }
    }

    fn advance(&mut self) {
        let now = self.transport.now();
        if self.transport.nears_record_limit() {
            // A client moves to a new connection. A server can only drain this one.
            let drain = (!self.set.owner.dials).then(|| now + LEAVE_WITHIN);
            self.wind_down(CloseReason::RecordLimit, drain);
        }
        let work = self.work();
        if let State::WindingDown(it) = &mut self.state {
            it.update(work, &self.transport, &self.set);
        }
        if let State::Opening(Some(it)) | State::WindingDown(it) = &self.state
            && (it.deadline(work, &self.transport)).is_some_and(|at| at <= now)
            && self.channel.0.mailbox.begin_close_if_empty()
        {
            self.transport.close(it.reason.clone(), Linger::ForPeer);
            // Such a peer may be silent only because it is paused, and then write before it reads.
            if it.is_drain() && self.has_had_oneway {
                self.transport.await_end_of_input();
                if it.holds_back(&self.transport) {
                    let (id, peer) = (self.channel.id(), self.channel.peer_addr());
                    limited!(warn, id, %peer, "ending the stream of a sender that is held back; it may drop what it has queued");
                }
            }
            // Or `Closed` would wait for as long as a peer that has vanished acknowledges nothing.
            if self.liveness.seems_dead(&self.transport) {
                self.transport.discard_input();
            }
        }
        if self.takes_requests() && self.transport.input_has_ended() && !self.backlog.is_behind {
            self.report_closed(now + REPLIES_WITHIN);
            // What can go elsewhere should. What cannot is sent, in case the peer still reads.
            let reason = self.reason();
            if let Some(calls) = &mut self.calls {
                calls.fail_unsent(&reason, |terms| terms.oneway && terms.on_channel);
            }
        } else if self.is_serving() && self.transport.close_reason().is_some() {
            self.channel.set_retired(Status::Closing, &self.reason());
            // One that never opened has no input to wait for, and does not get here.
            self.state = State::Lingering;
        }
        if let State::Closing(until) = self.state
            && !(self.transport.is_open() && self.has_output_to_wait_for(until))
        {
            // A client that closes does not wait for a server that is busy with its abandoned calls.
            let linger = match self.set.stage() >= Stage::Closing {
                true => Linger::ForDelivery,
                false => Linger::ForPeer,
            };
            self.transport.close(self.reason(), linger);
            self.state = State::Closed(until);
        }
        self.fail_hopeless_calls();
    }

    fn has_output_to_wait_for(&self, until: Instant) -> bool {
        let owes_replies = self.load(false).unanswered > 0 && self.transport.now() < until;
        owes_replies || self.has_unsent_calls() || self.backlog.holds_replies
    }

    /// The channel shows the new state by now, so a call that is tried again goes elsewhere.
    fn fail_hopeless_calls(&mut self) {
        if self.is_serving() || !self.has_calls() {
            return;
        }
        let (reason, may_get_replies) = (self.reason(), self.takes_requests());
        let calls = self.calls.get_or_insert_default();
        if !may_get_replies {
            calls.fail_sent(&self.transport, &reason);
        }
        if !self.transport.is_open() {
            calls.fail_unsent(&reason, |_| false);
        }
    }

    fn work(&self) -> Work {
        let owes_replies = self.load(false).unanswered > 0 || self.backlog.has_calls;
        // A turn that ran out of time may have left a call in the mail.
        let may_have_calls = self.has_calls() || self.channel.0.mailbox.has_mail();
        let shakes_hands =
            matches!(self.state, State::Opening(_)) && self.transport.heard() > Heard::Nothing;
        Work {
            needs_stream: may_have_calls
                || owes_replies
                || self.backlog.holds_replies
                || shakes_hands,
            has_requests: self.has_requests(),
            has_calls: self.has_calls(),
            has_had_calls: self.calls.as_ref().is_some_and(|calls| calls.has_had_any()),
            is_mid_request: self.backlog.is_behind || self.transport.is_mid_frame(),
        }
    }

    fn report_closed(&mut self, until: Instant) {
        let reason = self.reason();
        self.reason = Some(reason.clone().into());
        let before = mem::replace(&mut self.state, State::Closing(until));
        self.transport.discard_input();
        self.listener_deadline = None;

        let (id, peer) = (self.channel.id(), self.channel.peer_addr());
        // A health check connects and leaves without a word, perhaps after a handshake, and often with a reset.
        let left = matches!(reason, CloseReason::Peer | CloseReason::Io(_));
        let has_spoken = match self.transport.heard() {
            Heard::Nothing => false,
            Heard::Handshake => self.set.owner.dials,
            Heard::Input => true,
        };
        let probe = left && !has_spoken && self.transport.written() == 0;
        let cause = match reason {
            CloseReason::Idle(_) => Some(Event::Idle),
            _ if reason.is_fault() && !probe => Some(Event::Error(reason.clone())),
            _ => None,
        };
        match cause {
            Some(Event::Idle) => limited!(info, id, %peer, "connection closed: {reason}"),
            Some(_) => limited!(warn, id, %peer, "connection closed: {reason}"),
            None => tracing::debug!(id, %peer, "connection closed: {reason}"),
        }
        (self.set.owner).count_close(if probe { "probe" } else { reason.label() });
        self.channel.set_closed(&reason);
        if !matches!(before, State::Opening(_)) {
            let events = cause.into_iter().chain([Event::Closed(reason)]);
            events.for_each(|event| self.presence.emit(event));
        }
    }

    /// The first thing that went wrong, or else that the peer closed.
    fn reason(&self) -> CloseReason {
        self.reason_or(CloseReason::Peer)
    }

    fn reason_or(&self, otherwise: CloseReason) -> CloseReason {
        let known = self.reason.as_deref().or(self.transport.close_reason());
        known.cloned().unwrap_or(otherwise)
    }

    #[inline]
    fn is_serving(&self) -> bool {
        matches!(
            self.state,
            State::Opening(_) | State::Open | State::WindingDown(_)
        )
    }

    #[inline]
    fn has_calls(&self) -> bool {
        self.calls.as_ref().is_some_and(|calls| !calls.is_empty())
    }

    #[inline]
    fn has_unsent_calls(&self) -> bool {
        self.calls.as_ref().is_some_and(|calls| calls.has_unsent())
    }

    fn has_requests(&self) -> bool {
        self.backlog.is_behind
            || self.share.is_waiting()
            || self.loads.iter().any(|load| load.unfinished() > 0)
    }

    #[inline]
    fn load_memory(&self) -> usize {
        self.loads[0].memory() + self.loads[1].memory()
    }
}

/// What others are told.
impl Session {
    /// Publishes what the turn has changed.
    #[inline]
    pub(super) fn account(&mut self) {
        let ([calls, oneway], transport) = (&self.loads, &self.transport);
        let gauges = Gauges {
            writable: transport.is_writable(),
            lags: (self.calls.as_mut()).is_some_and(|calls| calls.lags(transport.now())),
            heard: transport.heard() == Heard::Input,
            flushing: transport.is_flushing(),
            calls: self
                .calls
                .as_ref()
                .map_or(0, |calls| calls.pending() as u32),
            unanswered: calls.unanswered + oneway.unanswered,
            unfinished: (calls.unfinished() + oneway.unfinished()) as u32 + self.backlog.requests,
        };
        self.channel.publish(gauges);
        if let Some(calls) = &mut self.calls {
            calls.tell_watchers(&self.channel, transport);
        }
        self.account_memory();

        let written = self.transport.written();
        let sent = written - mem::replace(&mut self.reported, written);
        if sent > 0
            && let Some(on_sent) = &self.set.listeners.on_sent
        {
            panic::contain("the on_sent listener", || {
                on_sent(&self.channel, sent as usize)
            });
        }
    }

    #[inline(always)]
    pub(super) fn account_memory(&mut self) {
        // A session without a socket may be outside `max_connections`, so it is charged a granule at least.
        let itself = usize::from(self.transport.is_finished()) * GRANULE;
        let requests = self.load_memory() + self.backlog.bytes + itself;
        // A call's room may be given back off the core, where no turn follows. A scan does while any is left.
        let calls = match self.has_calls() {
            true => self.channel.0.call_memory(),
            false => 0,
        };
        self.share.charge(&self.transport, requests, calls);
    }
}

/// Only a core that stops or dies drops a session that has not finished.
impl Drop for Session {
    fn drop(&mut self) {
        self.abort(CloseReason::Stopped);
        self.discard_replies(self.channel.0.mailbox.close().into());
        self.fail_hopeless_calls();
        // Requests that are still held stay charged, to the byte, until `Channel::release`.
        self.share.leave(self.load_memory());
    }
}

/// How long a peer gets to leave a connection whose keys are nearly used up.
const LEAVE_WITHIN: Duration = Duration::from_secs(5);
/// How long a connection's first request waits for the listener.
const LISTENER_WITHIN: Duration = Duration::from_secs(1);
