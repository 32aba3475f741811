//! What the dispatcher asks of a session during a turn, and the messages that a session reads.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Context;

use super::{Backlog, Session, State};
use crate::driver::prefetch;
use crate::log::limited;
use crate::protocol::Signal;
use crate::rpc::channel::Status;
use crate::rpc::load::Load;
use crate::rpc::mailbox::{Message, PendingCall};
use crate::rpc::outbound::{Calls, Place};
use crate::units::Instant;
use crate::{CallError, CloseReason, panic, shrink};

impl Session {
    #[inline]
    pub(in crate::rpc) fn load(&self, oneway: bool) -> &Load {
        &self.loads[usize::from(oneway)]
    }

    #[inline]
    pub(in crate::rpc) fn charge(&mut self, load: Load) {
        self.loads[usize::from(load.oneway)] += load;
    }

    #[inline]
    pub(in crate::rpc) fn release(&mut self, load: Load) {
        self.loads[usize::from(load.oneway)] -= load;
    }

    #[inline]
    pub(in crate::rpc) fn takes_requests(&self) -> bool {
        !matches!(self.state, State::Closing(_) | State::Closed(_))
    }

    #[inline]
    pub(in crate::rpc) fn is_draining(&self) -> bool {
        matches!(&self.state, State::WindingDown(it) if it.is_drain())
    }

    /// See [`WindDown::is_too_late`](crate::rpc::wind_down::WindDown::is_too_late).
    #[inline]
    pub(in crate::rpc) fn is_too_late(&self, arrived: Instant) -> bool {
        let awaits_reply = || self.calls.as_ref().is_some_and(|it| it.awaits_replies());
        matches!(&self.state, State::WindingDown(it) if it.is_too_late(arrived, awaits_reply()))
    }

    #[inline]
    pub(in crate::rpc) fn note_request(&mut self) {
        if let State::WindingDown(it) = &mut self.state {
            it.note_request(self.transport.now());
        }
    }

    #[inline]
    pub(in crate::rpc) fn awaits_listener(&self) -> bool {
        self.listener_deadline.is_some()
    }

    /// Whether requests wait for the application: for its listener, or for the end of its pause.
    #[inline]
    pub(in crate::rpc) fn holds_requests(&self) -> bool {
        self.awaits_listener() | self.is_paused
    }

    /// Whether it is in ordinary service, with its peer taking replies and with memory to spare.
    #[inline]
    pub(in crate::rpc) fn serves_freely(&self) -> bool {
        matches!(self.state, State::Open)
            && self.transport.is_open()
            && !(self.transport.is_congested() || self.holds_requests())
            && self.share.is_plentiful()
    }

    /// Whether a reply that is made from now on may still be written.
    pub(in crate::rpc) fn takes_replies(&self) -> bool {
        let is_over = matches!(self.state, State::Closing(until) if until <= self.transport.now());
        self.transport.is_open() && !is_over
    }

    /// Whether nothing has come for the dispatcher and nothing is left over, as after most sends.
    #[inline]
    pub(in crate::rpc) fn is_settled(&self) -> bool {
        self.transport.input().is_empty()
            && !self.channel.0.mailbox.has_mail()
            && !self.backlog.is_behind
            && !self.backlog.holds_replies
            && self.signal.is_none()
            && !self.has_unsent_calls()
            && !self.share.needs_pacing(&self.transport)
    }

    /// Whether the server's memory budget lets this connection hold `more` bytes.
    #[inline(always)]
    pub(in crate::rpc) fn has_memory_for(&self, more: usize) -> bool {
        self.share.is_plentiful() || {
            let own = self.load_memory() + self.transport.unsent_replies();
            self.share.has_room(own, more)
        }
    }

    pub(in crate::rpc) fn is_finishing_frame(&self) -> bool {
        self.share.is_finishing(&self.transport)
    }

    /// Takes a request out of the backlog's charge, so that it does not stand in its own way.
    pub(in crate::rpc) fn set_backlog_bytes(&mut self, bytes: usize) {
        self.backlog.bytes = bytes;
        self.account_memory();
    }

    /// Ends the dispatcher's part of a turn. Reading goes on if it has `caught_up` with the input, and
    /// there is memory for more.
    #[inline]
    pub(in crate::rpc) fn set_backlog(
        &mut self,
        backlog: Backlog,
        caught_up: bool,
        cx: &mut Context<'_>,
    ) {
        self.backlog = backlog;
        let mut reads = caught_up;
        if self.share.needs_pacing(&self.transport) {
            self.account_memory();
            reads = self
                .share
                .pace(&mut self.transport, caught_up, backlog.is_decoding, cx);
        }
        self.transport.set_paused(!reads);
    }

    /// Whether the peer may be stuck on writing replies to us.
    pub(in crate::rpc) fn expects_replies(&self) -> bool {
        let patience = self.transport.settings().stall_timeout_or_default();
        let since = self.transport.now().checked_sub(patience);
        (self.calls.as_ref()).is_some_and(|calls| calls.expects_replies(since))
    }

    /// The place among our calls of a reply that is made now.
    #[inline]
    pub(in crate::rpc) fn place(&self) -> Place {
        (self.calls.as_ref()).map_or(Place::default(), |calls| calls.place())
    }

    #[inline]
    pub(in crate::rpc) fn holds_back(&mut self, place: Place) -> bool {
        (self.calls.as_mut()).is_some_and(|calls| calls.holds_back(place))
    }

    /// Sends the calls that may leave, of those before `place` or of all.
    #[inline]
    pub(in crate::rpc) fn flush_calls(&mut self, before: Option<Place>, cx: &mut Context<'_>) {
        if let Some(calls) = &mut self.calls
            && calls.has_unsent()
            && !calls.flush(
                &self.channel,
                &mut self.codec,
                &mut self.transport,
                before,
                cx,
            )
        {
            self.wind_down(CloseReason::Unresponsive, None);
            self.calls()
                .fail_unsent(&CloseReason::Unresponsive, |_| false);
        }
    }

    #[inline]
    pub(in crate::rpc) fn calls(&mut self) -> &mut Calls {
        self.calls.get_or_insert_default()
    }

    /// Acts on all messages, of which none can be a reply that is still wanted.
    pub(in crate::rpc) fn read_mail_without_replies(&mut self) {
        if self.channel.0.mailbox.has_mail() {
            let mut mail = VecDeque::new();
            self.channel.0.mailbox.take(&mut mail);
            self.discard_replies(mail);
        }
    }

    pub(super) fn discard_replies(&mut self, mut mail: VecDeque<Message>) {
        while let Some(reply) = self.next_reply(&mut mail) {
            panic::discard(reply);
        }
    }

    /// Acts on messages up to the next late reply, which takes knowing the protocol.
    #[inline(always)]
    pub(in crate::rpc) fn next_reply(
        &mut self,
        mail: &mut VecDeque<Message>,
    ) -> Option<Box<dyn Any + Send>> {
        while let Some(message) = mail.pop_front() {
            match message {
                Message::Reply(load, reply) => {
                    if let Some(Message::Reply(_, later)) = mail.get(2) {
                        prefetch(&**later);
                    }
                    self.release(load);
                    return Some(reply);
                }
                // Passed on whole, it would be copied in odd pieces, and the processor would stall.
                Message::Call(call) => self.add_call(call),
                other => self.handle_message(other),
            }
        }
        shrink(mail);
        None
    }

    fn add_call(&mut self, call: Box<dyn PendingCall>) {
        let now = self.transport.now();
        match self.is_serving() {
            true => self.calls().add(call, now),
            false => call.finish(Err(CallError::stale(Some(&self.reason())))),
        }
    }

    fn handle_message(&mut self, message: Message) {
        match message {
            Message::Reply(..) | Message::Call(_) => unreachable!("`next_reply` has it"),
            Message::Release(load) => self.release(load),
            Message::Resume(load) => self.charge(load),
            Message::Abandoned => {
                let now = self.transport.now();
                self.calls.iter_mut().for_each(|it| it.scan_soon(now));
            }
            Message::Heard => self.listener_deadline = None,
            Message::Toggled => self.is_paused = self.channel.is_paused(),
            Message::Watched => self.calls().watch(),
            Message::Ping => _ = self.signal.get_or_insert(Signal::Heartbeat),
            Message::Barrier(barrier) => self.calls().add_barrier(barrier),
            Message::Close => {
                self.is_closed_by_user = true;
                self.close(CloseReason::Local);
            }
            Message::Retire => self.wind_down(CloseReason::Local, None),
            Message::Drain(at) => self.wind_down(CloseReason::Stopped, Some(at)),
            Message::AllAtRest => {
                if let State::WindingDown(it) = &mut self.state {
                    it.note_all_at_rest();
                }
            }
            // A client's last requests are written. A server has its drain for that.
            Message::Stop if self.set.owner.dials => self.close(CloseReason::Local),
            Message::Stop => self.stop(),
            Message::Abort if self.set.owner.dials => {
                self.give_up(self.reason_or(CloseReason::Local));
                self.close(CloseReason::Local);
            }
            Message::Abort => self.abort(CloseReason::Stopped),
        }
    }

    /// Reads no further, because of what the peer sent. The requests before that are still served.
    pub(in crate::rpc) fn reject_input(&mut self, reason: CloseReason) {
        self.reason.get_or_insert(reason.into());
        self.transport.discard_input();
        // The calls that fail because of it must not be sent here again.
        let reason = self.reason();
        self.channel.set_retired(Status::Closing, &reason);
    }

    pub(in crate::rpc) fn count_unmatched_reply(&self) {
        self.set.owner.unmatched_replies.fetch_add(1, Relaxed);
        limited!(debug, peer = %self.channel.peer_addr(), "dropped a reply that matches no call");
    }
}
