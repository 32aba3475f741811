//! A session's one timer: when it is next needed, and what is looked at then.

use super::{Session, State};
use crate::CloseReason;
use crate::log::limited;
use crate::protocol::Signal;
use crate::rpc::liveness::{Lapse, MAX_TIMEOUTS};
use crate::transport::Linger;
use crate::units::{Instant, earliest, limit_after};

impl Session {
    pub(in crate::rpc) fn handle_timeout(&mut self) {
        self.timer_covers_limits = false;
        let now = self.transport.now();
        if let Some(calls) = &mut self.calls
            && calls.next_scan().is_some_and(|at| at <= now)
        {
            let sent = calls.scan(&self.transport);
            let seems_dead =
                sent.is_some_and(|at| self.liveness.count_timeout(&self.transport, at));
            let is_blocked =
                calls.blocked_for() >= self.set.owner.timeout().saturating_mul(MAX_TIMEOUTS);
            if (seems_dead || is_blocked) && self.set.owner.dials {
                self.wind_down(CloseReason::Unresponsive, None);
            }
        }
        // The dispatcher may have nothing left to do, and then sets no new one.
        self.backlog.retry_at.take_if(|at| *at <= now);
        if self.listener_deadline.take_if(|at| *at <= now).is_some() {
            let peer = self.channel.peer_addr();
            limited!(warn, %peer, "the event listener is stuck; serving a connection that it has not heard of");
        }
        // A client's `close` does not wait for a peer that has had its time.
        (self.delivering).take_if(|_| self.transport.has_stalled_in_closing());
        if self.share.must_yield(&self.transport) {
            let held = self.transport.input_memory() + self.transport.output_memory();
            self.give_up(CloseReason::OverBudget(held));
        }
        if !self.is_serving() {
            return;
        }
        match self.liveness.poll(&self.transport, self.has_calls()) {
            Some(Lapse::Silence) => self.give_up(CloseReason::Unresponsive),
            // Its peer waits for us. Should that vanish meanwhile, only the kernel can tell.
            Some(Lapse::Idleness) if self.has_requests() => self.transport.keep_alive(),
            Some(Lapse::Idleness) if self.channel.0.mailbox.begin_close_if_empty() => {
                let reason = CloseReason::Idle(self.transport.settings().idle_timeout);
                self.transport.close(reason, Linger::ForPeer);
            }
            Some(Lapse::Heartbeat) if self.transport.is_writable() => {
                self.signal.get_or_insert(Signal::Heartbeat);
            }
            Some(Lapse::Idleness | Lapse::Heartbeat) | None => {}
        }
    }

    /// When [`Self::handle_timeout`] is next needed, beside any earlier time that this has given since
    /// that was last called.
    #[inline]
    pub(in crate::rpc) fn deadline(&mut self) -> Option<Instant> {
        let scan = self.calls.as_ref().and_then(|calls| calls.next_scan());
        let waits = earliest(self.listener_deadline, self.backlog.retry_at);
        let sooner = earliest(earliest(scan, waits), self.share.deadline(&self.transport));
        // In ordinary service, traffic only moves the limits away or starts them afresh.
        let transport = &self.transport;
        let is_ordinary =
            matches!(self.state, State::Open) && transport.is_open() && !transport.is_paused();
        if is_ordinary && self.timer_covers_limits {
            return sooner;
        }
        let deadline = earliest(sooner, self.limit_deadline());
        let (now, settings) = (transport.now(), transport.settings());
        let limits = [settings.stall_timeout, settings.idle_timeout];
        let covers =
            |limit| limit_after(now, limit).is_none_or(|end| deadline.is_some_and(|at| at <= end));
        self.timer_covers_limits =
            is_ordinary && self.channel.protocol().is_some() && limits.into_iter().all(covers);
        deadline
    }

    fn limit_deadline(&self) -> Option<Instant> {
        let own = match &self.state {
            State::Open | State::Opening(None) | State::Lingering => None,
            State::Opening(Some(it)) | State::WindingDown(it) => {
                it.deadline(self.work(), &self.transport)
            }
            State::Closing(until) | State::Closed(until) => {
                Some(*until).filter(|until| self.transport.now() < *until)
            }
        };
        let liveness =
            (self.is_serving()).then(|| self.liveness.deadline(&self.transport, self.has_calls()));
        earliest(earliest(own, liveness.flatten()), self.transport.deadline())
    }
}
