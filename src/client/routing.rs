//! A call's way through a client: choosing an address, waiting for its connection, and trying again.

use std::mem;
use std::time::Duration;

use super::call::{ClientCall, Setback, Tries, settle};
use super::dial::share_of;
use super::peer::{Health, Peer};
use super::table::Table;
use super::{Backoff, Ranks};
use crate::metrics::CallMeter;
use crate::rpc::{Attempt, Delivery};
use crate::units::{Instant, earliest, now};
use crate::{CallError, CallErrorKind, Protocol};

impl<P: Protocol> Table<P> {
    #[inline]
    pub(super) fn start(&mut self, mut call: ClientCall<P>) -> Result<(), CallError> {
        self.budget.earn();
        call.retry.number = self.next_number();
        if call.call.terms.is_patient {
            self.renew_patience(&mut call);
        }
        // A request that came before the close may be waiting for its hook's call.
        if self.refusal.is_none() || (call.call.terms.from_hook && !self.is_closed) {
            self.route(call);
            return Ok(());
        }
        call.call.note_refused();
        self.end(call, Err(self.no_endpoint()));
        Err(self.no_endpoint())
    }

    /// Acts on the outcome of an attempt.
    pub(super) fn retry(&mut self, call: ClientCall<P>, outcome: Delivery<P>) {
        if let Some(call) = self.reconsider(call, outcome) {
            self.route(call);
        }
    }

    /// Leaves the call on a connection, in a queue, or with its outcome.
    #[inline]
    pub(super) fn route(&mut self, mut call: ClientCall<P>) {
        while let Some((failed, error)) = self.place(call)
            && let Some(again) = self.reconsider(failed, Err(error))
        {
            call = again;
        }
    }

    /// Ends the waits that are over, and sets the time of the next scan.
    pub(super) fn expire_waits(&mut self, now: Instant) {
        let (mut ended, mut next) = (0, None);
        let mut is_over = |call: &ClientCall<P>| {
            if ended == MAX_EXPIRIES {
                next = Some(now);
                return false;
            }
            let is_over = call.retry.waits_until <= now || call.call.is_abandoned();
            ended += usize::from(is_over);
            next = earliest(next, (!is_over).then_some(call.retry.waits_until));
            is_over
        };
        self.next_scan = None;
        let mut unconnected = Vec::new();
        for (_, peer) in &mut self.peers {
            unconnected.extend(peer.take_waiting(&mut is_over).into_iter().map(|call| {
                let waited = (now - call.call.started).as_millis();
                let cause = (peer.any_failure())
                    .map_or_else(String::new, |it| format!("; before that: {it}"));
                (call, format!("no connection after {waited} ms{cause}"))
            }));
        }
        for (call, why) in unconnected {
            self.retry(call, Err(CallError::new(CallErrorKind::CannotConnect, why)));
        }
        for call in Vec::from_iter(self.unrouted.extract_if(.., |call| is_over(call))) {
            self.end(call, Err(self.no_endpoint()));
        }
        for call in Vec::from_iter(self.backing_off.extract_if(.., |call| is_over(call))) {
            self.route(call);
        }
        self.next_scan = earliest(self.next_scan, next);
    }

    pub(super) fn end(&mut self, call: ClientCall<P>, outcome: Delivery<P>) {
        let meter = (call.retry.peer.as_ref()).map_or(&self.unrouted_meter, |peer| &peer.meter);
        self.end_under(&meter.clone(), call, outcome);
    }

    fn end_under(&mut self, meter: &CallMeter, mut call: ClientCall<P>, outcome: Delivery<P>) {
        let outcome = settle(&call, meter, outcome);
        // It no longer counts for that peer, but its span is yet to name it.
        let last = call.retry.peer.take().map(|peer| peer.text.clone());
        call.retry.tried.extend(last);
        self.ended.push((call, outcome));
    }

    /// Returns the call if its attempt has failed already.
    #[inline]
    fn place(&mut self, mut call: ClientCall<P>) -> Option<(ClientCall<P>, CallError)> {
        let (key, member) = match self.choose(&call) {
            Ok(Some(chosen)) => chosen,
            Ok(None) if self.discovers && self.refusal.is_none() => {
                let deadline = call.call.deadline;
                self.wake_by(&mut call.retry, deadline);
                self.unrouted.push(call);
                return None;
            }
            other => {
                let error = other.err().unwrap_or_else(|| self.no_endpoint());
                self.end(call, Err(error));
                return None;
            }
        };
        if self.steering.is_some() {
            self.adapt(&mut call, member.or_else(|| self.members.index_of(key)));
        }
        let may_repeat = call.call.idempotent && call.retry.retries < self.max_retries(&call);
        let peer = &mut self.peers[key];
        call.retry.peer = Some(peer.address.clone());
        call.retry.attempt_timeout = if call.call.terms.is_patient {
            self.settings.calls.timeout
        } else if may_repeat {
            self.attempt_timeout
        } else {
            Duration::ZERO
        };
        let call = send(peer, call)?;
        self.await_connection(key, call)
    }

    /// The key of the call's peer, and that one's index among the members if it was chosen from them.
    #[inline]
    fn choose(
        &mut self,
        call: &ClientCall<P>,
    ) -> Result<Option<(usize, Option<usize>)>, CallError> {
        let (balance, tried) = (self.settings.balance, &call.retry.tried);
        let index = match call.retry.only.as_deref() {
            Some(Ok(only)) => return Ok(self.peer_at(only).map(|key| (key, None))),
            Some(Err(error)) => return Err(error.clone()),
            None if self.steering.is_none() => {
                self.members.choose(balance, &self.peers, tried, &[])
            }
            None => {
                let unsuited = |why| CallError::new(CallErrorKind::CannotConnect, why);
                let ranks = self.ranks(call).map_err(unsuited)?;
                self.members.choose(balance, &self.peers, tried, &ranks)
            }
        };
        Ok(index.map(|index| (self.members.key_at(index), Some(index))))
    }

    fn ranks(&mut self, call: &ClientCall<P>) -> Result<Ranks, &'static str> {
        let request = call.retry.original.as_deref().unwrap_or(&call.call.request);
        let mut ranks = (self.steering.as_mut()).map_or(Ok(Ranks::new()), |it| it.rank(request))?;
        self.members.narrow(&mut ranks, &self.peers);
        Ok(ranks)
    }

    /// Each attempt starts from what the caller gave, or one endpoint would see another's secrets. The
    /// first sets the terms of the whole call.
    fn adapt(&self, call: &mut ClientCall<P>, member: Option<usize>) {
        let Attempt {
            call, retry: tries, ..
        } = &mut ***call;
        if let Some(original) = tries.original.take() {
            call.request = *original;
        }
        let Some(steering) = &self.steering else {
            return;
        };
        let is_first = tries.tried.is_empty();
        let left = call.deadline - if is_first { call.started } else { now() };
        let adapted = steering.adapt(
            &call.request,
            member,
            left,
            call.has_own_timeout || !is_first,
        );
        tries.original = (adapted.request).map(|it| Box::new(mem::replace(&mut call.request, it)));
        call.counts_down |= adapted.counts_down;
        call.retries = call.retries.or(adapted.retries.filter(|_| is_first));
        if let Some(timeout) = adapted.timeout {
            (call.deadline, call.has_own_timeout) = (call.started + timeout, true);
        }
    }

    /// Returns the call if the peer will have none.
    #[inline(never)]
    fn await_connection(
        &mut self,
        key: usize,
        mut call: ClientCall<P>,
    ) -> Option<(ClientCall<P>, CallError)> {
        let peer = &self.peers[key];
        match peer.failure() {
            Some(_) if self.settings.reconnect_on_call => peer.slots[0].want(),
            Some(failure) => return Some((call, failure)),
            None => {}
        }
        // An address that does not answer gets only its share of the time. The attempt to connect goes
        // on in the background.
        let shares = match self.may_fail_over(&call) && !call.retry.awaits_any {
            true => self.worth_trying(&call).min(MAX_SHARES),
            false => 1,
        };
        let until = share_of(call.call.deadline, shares);
        self.wake_by(&mut call.retry, until);
        let (waiting, number) = (&mut self.peers[key].waiting, call.retry.number);
        let place = waiting.partition_point(|other| other.retry.number < number);
        waiting.insert(place, call);
        None
    }

    /// Returns the call if it is to be tried again now.
    #[inline(never)]
    fn reconsider(
        &mut self,
        mut call: ClientCall<P>,
        outcome: Delivery<P>,
    ) -> Option<ClientCall<P>> {
        let tries = &mut call.retry;
        if outcome.as_ref().is_err_and(CallError::may_have_run) {
            // An earlier busy reply would now say too much: that it has not run.
            tries.may_have_run = true;
            self.discarded.extend(tries.busy.take().map(|it| it.0));
        }
        let Some(setback) = Setback::of::<P>(&outcome) else {
            if let (Ok(_), Some(peer), None) = (&outcome, &tries.peer, &tries.only) {
                self.members.stick_to(&peer.text);
            }
            self.end(call, outcome);
            return None;
        };
        if matches!(setback, Setback::Busy | Setback::Silent { .. }) {
            self.count_miss(&call);
        }
        // A sticky client moves on at once, since a Java broker that is stopping discards one-way requests.
        if setback == Setback::GoingAway
            && let Some(key) = self.key_of(&call)
        {
            self.members.move_on_from(key);
        }
        let Some(pause) = self.pause_before_retry(&mut call, setback) else {
            let busy = call.retry.busy.take_if(|_| setback == Setback::Unreachable);
            match busy.map(|it| *it) {
                Some((reply, meter, address)) => {
                    call.retry.peer = None;
                    call.retry.tried.push(address);
                    self.end_under(&meter, call, Ok(Some(reply)));
                }
                None => self.end(call, outcome),
            }
            return None;
        };
        call.rewind();
        let mut reply = outcome.ok().flatten();
        let only_waits = call.call.terms.is_patient && setback == Setback::Unreachable;
        let tries = &mut call.retry;
        tries.awaits_any &= only_waits;
        if let Some(left) = (tries.peer.take()).filter(|_| setback != Setback::Stale && !only_waits)
        {
            left.meter.count_retry();
            if let Some(busy) = reply.take_if(|_| setback == Setback::Busy) {
                let kept = Box::new((busy, left.meter.clone(), left.text.clone()));
                reply = tries.busy.replace(kept).map(|before| before.0);
            }
        }
        self.discarded.extend(reply);
        if !matches!(setback, Setback::Stale | Setback::Unreachable) {
            tries.number = self.next_number();
        }
        if pause.is_zero() {
            return Some(call);
        }
        self.wake_by(tries, now() + pause);
        self.backing_off.push(call);
        None
    }

    /// Only a balanced call that had time to be answered speaks against its endpoint.
    fn count_miss(&mut self, attempt: &ClientCall<P>) {
        let (call, tries) = (&attempt.call, &attempt.retry);
        let wants_answer = !call.terms.oneway && !call.is_abandoned();
        if (tries.only.is_none() && wants_answer && call.deadline > call.started)
            && let Some(key) = self.key_of(attempt)
            && self.peers[key].counts_miss_from(call.started)
        {
            let are_most_missing = self.members.are_most_missing(&self.peers);
            self.peers[key].count_miss(are_most_missing);
        }
    }

    /// `None` if trying again is not safe, not allowed, or of no use.
    fn pause_before_retry(
        &mut self,
        call: &mut ClientCall<P>,
        setback: Setback,
    ) -> Option<Duration> {
        if call.call.terms.is_patient && setback == Setback::Stale {
            self.renew_patience(call);
        }
        let deadline = call.call.deadline;
        if now() >= deadline || self.is_closed || call.call.is_abandoned() {
            return None;
        }
        // A closing connection gives back what it has encoded only when it knows what it could not write.
        // The next may have passed those by then. Without retries, order counts for more.
        let peer = self.key_of(call).map(|key| &self.peers[key]);
        if self.max_retries(call) == 0 && peer.is_some_and(|it| it.has_passed(call.retry.number)) {
            return None;
        }
        let (tries, connections) = (&mut call.retry, peer.map_or(1, |it| it.slots.len()));
        if setback == Setback::Stale && tries.stale_connections < MAX_STALE * connections {
            tries.stale_connections += 1;
            return Some(Duration::ZERO);
        }
        (tries.tried).extend(tries.peer.as_ref().map(|peer| peer.text.clone()));
        if setback == Setback::Unreachable && self.keeps_looking(call) {
            return Some(Duration::ZERO);
        }
        let (backoff, max_retries) = (self.settings.backoff, self.max_retries(call));
        // Each connection to a draining server learns of that by itself, which is all one setback.
        let has_more_to_learn = call.retry.tried.len() < connections;
        if setback == Setback::GoingAway && has_more_to_learn && max_retries > 0 {
            return Some(Duration::ZERO);
        }
        let backs_off = backoff != Backoff::None;
        let mut has_alternative = || self.untried(call, |peer| peer.health() == Health::Good) > 0;
        // A backoff is there to outlast a restart, and a drain is how a good one begins.
        let skips_pause = setback == Setback::GoingAway && (!backs_off || has_alternative());
        let allowed = match setback {
            Setback::Unreachable => backs_off,
            Setback::Stale | Setback::GoingAway => true,
            Setback::Silent { sent: false } => !call.call.terms.is_patient,
            Setback::Busy => backs_off || has_alternative(),
            Setback::Closed | Setback::Silent { sent: true } => call.call.idempotent,
        };
        let tries = &mut call.retry;
        if !allowed || tries.retries >= max_retries {
            return None;
        }
        tries.retries += 1;
        if skips_pause {
            return Some(Duration::ZERO);
        }
        let pause = backoff.pause(tries.retries);
        let in_flight: usize = self.peers.iter().map(|(_, it)| it.calls_in_flight()).sum();
        let others = in_flight.saturating_sub(1);
        // A budget that covers every retry refuses none, and an attempt that reached no server was no load.
        let is_free =
            self.settings.retry_budget >= max_retries.into() || setback == Setback::Unreachable;
        (now() + pause < deadline && (is_free || self.budget.spend(others))).then_some(pause)
    }

    /// An outage gets as long as a stall does, which outlasts a peer's drain. Later, patient calls wait no
    /// longer than others, since they hold up their senders' calls.
    fn renew_patience(&self, call: &mut ClientCall<P>) {
        let (calls, connection, now) = (&self.settings.calls, &self.settings.connection, now());
        let outage = self.outage_began(call).unwrap_or(now);
        call.call.deadline =
            (now + calls.timeout).max(outage + connection.stall_timeout_or_default());
        call.call.has_own_timeout = true;
    }

    /// Since when the call has had no peer to go to, if that is known to be so.
    fn outage_began(&self, call: &ClientCall<P>) -> Option<Instant> {
        match call.retry.only.as_deref() {
            Some(only) => self.peer(&only.as_ref().ok()?.address)?.down_since,
            None => (self.members.keys()).try_fold(self.emptied_at, |latest, key| {
                Some(latest.max(self.peers[key].down_since?))
            }),
        }
    }

    /// Whether a call that has found no connection looks further, which uses up no retry.
    fn keeps_looking(&mut self, call: &mut ClientCall<P>) -> bool {
        if self.worth_trying(call) > 0 {
            return self.may_fail_over(call);
        }
        // The pause between attempts to connect sets the pace.
        let starts_over = call.call.terms.is_patient && self.settings.reconnect_on_call;
        if starts_over {
            call.retry.tried.clear();
            call.retry.awaits_any = true;
        }
        starts_over
    }

    /// A patient call always may, since its sender has been told that it left.
    fn may_fail_over(&self, call: &ClientCall<P>) -> bool {
        call.call.terms.is_patient || self.max_retries(call) > 0
    }

    fn wake_by(&mut self, tries: &mut Tries<P>, at: Instant) {
        tries.waits_until = at;
        self.next_scan = earliest(self.next_scan, Some(at));
    }

    /// The key of the peer that the call's attempt went to, unless that has been removed since.
    fn key_of(&self, call: &ClientCall<P>) -> Option<usize> {
        self.keys.get(&call.retry.peer.as_ref()?.text).copied()
    }

    fn max_retries(&self, call: &ClientCall<P>) -> u32 {
        call.call.retries.unwrap_or(self.settings.retries)
    }

    /// How many endpoints the call would still move on to for lack of a connection.
    fn worth_trying(&mut self, call: &ClientCall<P>) -> usize {
        let may_probe = call.retry.tried.len() < MAX_PROBES;
        self.untried(call, |peer| may_probe || peer.health() != Health::Failing)
    }

    /// How many endpoints that are `suitable` the call could still go to for the first time.
    fn untried(
        &mut self,
        call: &ClientCall<P>,
        suitable: impl Fn(&Peer<ClientCall<P>>) -> bool,
    ) -> usize {
        if call.retry.only.is_some() {
            return 0;
        }
        let Ok(ranks) = self.ranks(call) else {
            return 0;
        };
        let untried = self.members.untried(&call.retry.tried, &ranks);
        untried.filter(|key| suitable(&self.peers[*key])).count()
    }
}

/// Gives the call to one of the peer's connections, or returns it if none takes it.
#[inline]
pub(super) fn send<P: Protocol>(
    peer: &mut Peer<ClientCall<P>>,
    mut call: ClientCall<P>,
) -> Option<ClientCall<P>> {
    // A channel whose session has ended no longer takes calls, so this ends.
    while let Some(channel) = peer.channel(call.retry.home) {
        let (timeout, deadline) = (call.retry.attempt_timeout, call.call.deadline);
        let limit = (!timeout.is_zero()).then(|| now() + timeout);
        call.call.terms.deadline = limit.map_or(deadline, |limit| limit.min(deadline));
        let number = call.retry.number;
        let Err(unsent) = call.post(channel) else {
            peer.last_sent = peer.last_sent.max(number);
            return None;
        };
        call = unsent;
    }
    Some(call)
}

/// Gives the peer's waiting calls to its connections, as far as it has any for them.
pub(super) fn send_waiting<P: Protocol>(peer: &mut Peer<ClientCall<P>>) {
    for call in mem::take(&mut peer.waiting) {
        let unsent = send(peer, call);
        peer.waiting.extend(unsent);
    }
}

/// A stale connection is nobody's failure, so replacing it is no retry. This limit, for each of an address's
/// connections, only prevents an endless loop.
const MAX_STALE: usize = 4;
/// For one scan, since to end all the calls of an outage at once would hold up the core.
const MAX_EXPIRIES: usize = 1024;
/// After so many addresses a call passes over those that are known to fail. Each move scans the whole list.
const MAX_PROBES: usize = 8;
/// However long the list, an address gets a third of the time to connect.
const MAX_SHARES: usize = 3;
