//! A client's connections to one address, and the calls that wait for them.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::call::Address;
use super::lookup::LastAnswer;
use super::reconnect::{Change, Doubt, Wanted};
use super::{Backoff, Endpoint};
use crate::owned::Owned;
use crate::units::{Instant, now};
use crate::{CallError, CallErrorKind, Channel};

/// `C` is a call.
pub(super) struct Peer<C> {
    pub(super) endpoint: Endpoint,
    pub(super) last_answer: LastAnswer,
    /// Each call in flight holds a reference, which is how they are counted.
    pub(super) address: Arc<Address>,
    pub(super) slots: Vec<Slot>,
    turn: usize,
    /// Calls that found no connection, in order. None stays here while there is one that it could take,
    /// so no call overtakes.
    pub(super) waiting: VecDeque<C>,
    /// The highest number of the calls that its newest connection has been given.
    pub(super) last_sent: u64,
    /// Sweeps of the table since the last call.
    pub(super) idle_sweeps: u32,
    /// Whether it was told to disconnect, and not since to connect.
    pub(super) is_held: bool,
    /// When its last connection ended or its first attempt failed, unless it has connected since.
    pub(super) down_since: Option<Instant>,
    last_miss: Option<Instant>,
}

impl<C> Peer<C> {
    pub(super) fn new(
        endpoint: Endpoint,
        address: Address,
        last_answer: LastAnswer,
        slots: Vec<Slot>,
    ) -> Self {
        Self {
            endpoint,
            last_answer,
            address: address.into(),
            slots,
            turn: 0,
            waiting: VecDeque::new(),
            last_sent: 0,
            idle_sweeps: 0,
            is_held: false,
            down_since: None,
            last_miss: None,
        }
    }

    /// The old slots' connections close once their calls have ended.
    pub(super) fn renew(&mut self, slots: Vec<Slot>) {
        (self.slots, self.last_sent, self.last_miss) = (slots, 0, None);
        self.address.clear_misses();
    }

    /// For fresh slots. Where calls `may_connect`, one that has not been asked to is as good as disconnected.
    pub(super) fn hold(&mut self, may_connect: bool) {
        self.is_held = true;
        for slot in self.slots.iter_mut().filter(|_| !may_connect) {
            slot.failure = Some(DISCONNECTED.into());
        }
    }

    /// Whether nobody has asked it to connect yet.
    pub(super) fn is_unasked(&self) -> bool {
        (self.slots.iter()).all(|slot| slot.last_attempt == 0 && !slot.is_wanted())
    }

    pub(super) fn calls_in_flight(&self) -> usize {
        Arc::strong_count(&self.address) - 1
    }

    /// Takes out the waiting calls that `leaves` picks, which it is asked in their order.
    pub(super) fn take_waiting(&mut self, leaves: impl FnMut(&C) -> bool) -> VecDeque<C> {
        let taken;
        (taken, self.waiting) = mem::take(&mut self.waiting).into_iter().partition(leaves);
        taken
    }

    /// Whether it has one connection, and that has been given a later call than this.
    pub(super) fn has_passed(&self, number: u64) -> bool {
        matches!(&self.slots[..], [only] if only.usable().is_some()) && self.last_sent > number
    }

    /// Whether a miss of a call that began then would count. Those in flight together count as one.
    pub(super) fn counts_miss_from(&self, started: Instant) -> bool {
        self.pause_ends().is_none_or(|end| started >= end)
    }

    /// Counts an attempt that was answered busy or timed out. If most endpoints are missing too, the load is
    /// at fault, and long pauses would only leave some of them idle once it has gone.
    pub(super) fn count_miss(&mut self, are_most_missing: bool) {
        let most = if are_most_missing {
            MAX_MISSES
        } else {
            u32::MAX
        };
        let misses = &self.address.misses;
        misses.store(misses.load(Relaxed).saturating_add(1).min(most), Relaxed);
        self.last_miss = Some(now());
    }

    /// It follows from the count, so clearing that ends the pause too.
    fn pause_ends(&self) -> Option<Instant> {
        let beyond = self.address.misses.load(Relaxed).checked_sub(MAX_MISSES);
        let pause = beyond.map(|beyond| PASS_OVER.pause(beyond + 1).min(LONGEST_PASS));
        Some(self.last_miss? + pause.unwrap_or_default())
    }

    #[inline]
    pub(super) fn is_missing(&self) -> bool {
        self.address.misses.load(Relaxed) >= MAX_MISSES
    }

    #[inline]
    pub(super) fn is_passed_over(&self) -> bool {
        self.is_missing() && self.pause_ends().is_some_and(|end| now() < end)
    }

    pub(super) fn health(&self) -> Health {
        if self.is_going_away() {
            Health::GoingAway
        } else if !self.is_failing() {
            Health::Good
        } else if self.slots.iter().any(|slot| slot.usable().is_some()) {
            Health::OnTrial
        } else {
            Health::Failing
        }
    }

    /// A notice on one connection holds for all, since the others may have been made after it.
    fn is_going_away(&self) -> bool {
        let is_marked = |slot: &Slot| slot.channel.as_ref().is_some_and(Channel::is_going_away);
        (self.slots.iter()).any(|slot| slot.doubt == Some(Doubt::WentAway) || is_marked(slot))
    }

    /// A slot that is in doubt takes one call at a time.
    fn is_failing(&self) -> bool {
        self.slots.iter().all(|slot| {
            let is_proven = || slot.channel.as_ref().is_some_and(Channel::has_heard);
            slot.failure.is_some()
                || (slot.doubt.is_some() && !is_proven() && self.calls_in_flight() > 0)
        })
    }

    /// The next usable connection in turn. Slots that have not been needed yet connect on the way.
    #[inline]
    pub(super) fn channel(&mut self, home: Option<usize>) -> Option<&Channel> {
        self.turn = self.turn.wrapping_add(1);
        let slots = home.map_or(&self.slots[..], |core| self.slots_for(core));
        let (before, after) = match slots.len() {
            1 => slots.split_at(0),
            len => slots.split_at(self.turn % len),
        };
        let mut slots = after.iter().chain(before);
        // A peer that is going away may close a new connection unread, so the call takes one that has been
        // heard from. If that has had no notice, a balancer has put another server behind it. That a call has
        // come here at all is the reason to look for a successor.
        if let Some(slot) = slots.clone().find(|slot| slot.is_going_away()) {
            slot.want();
            let is_another = |it: &&Channel| it.has_heard() && !it.is_going_away();
            let another = slots.filter_map(Slot::usable).find(is_another);
            return another.or(slot.channel.as_ref());
        }
        slots.find_map(|slot| {
            if slot.channel.is_none() && slot.failure.is_none() {
                slot.want();
            }
            slot.usable()
        })
    }

    /// A core's own slots. If they have all failed, its calls make do with any.
    fn slots_for(&self, core: usize) -> &[Slot] {
        let [start, end] =
            [core, core + 1].map(|core| self.slots.partition_point(|slot| slot.core < Some(core)));
        let own = &self.slots[start..end];
        match own.iter().all(|slot| slot.failure.is_some()) {
            true => &self.slots,
            false => own,
        }
    }

    /// Has every slot connect, failed or not.
    pub(super) fn connect(&mut self) {
        self.is_held = false;
        for slot in self.slots.iter_mut().filter(|it| it.usable().is_none()) {
            slot.failure.take_if(|why| why == DISCONNECTED);
            slot.want();
        }
    }

    /// Whether a slot is at work that has not failed `since` then.
    pub(super) fn is_connecting(&self, since: u64) -> bool {
        let may_succeed = |slot: &Slot| slot.failure.is_none() || slot.last_attempt < since;
        (self.slots.iter()).any(|slot| slot.is_wanted() && may_succeed(slot))
    }

    /// The error of a call that will find no connection here, because every slot has failed.
    pub(super) fn failure(&self) -> Option<CallError> {
        let all_failed = self.slots.iter().all(|slot| slot.failure.is_some());
        (self.slots[0].failure.as_ref().filter(|_| all_failed)).map(|why| self.unreachable(why))
    }

    /// Why a slot is set aside, if any is.
    pub(super) fn any_failure(&self) -> Option<&str> {
        self.slots.iter().find_map(|slot| slot.failure.as_deref())
    }

    /// Why it has no connection and makes none.
    pub(super) fn why_unconnected(&self) -> &str {
        self.any_failure().unwrap_or(match self.is_unasked() {
            true if self.is_held => DISCONNECTED,
            true => "it was listed too late to be tried",
            false => "the connection ended at once",
        })
    }

    pub(super) fn unreachable(&self, why: &str) -> CallError {
        CallError::new(CallErrorKind::CannotConnect, why).at(&self.address.text)
    }
}

/// How good a choice a peer is, from best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Health {
    Good,
    /// It still answers, but may close at any moment.
    GoingAway,
    /// It is connected but in doubt, and has the one call that it may take.
    OnTrial,
    Failing,
}

/// One connection to one address, which a [`Reconnector`](super::reconnect::Reconnector) fills.
pub(super) struct Slot {
    /// The core that it is for, if each has its own. A peer's slots are sorted by this.
    pub(super) core: Option<usize>,
    channel: Option<Channel>,
    /// Why it is set aside, until it has a connection again.
    pub(super) failure: Option<String>,
    pub(super) has_connected: bool,
    /// The number of its last attempt to connect that has ended, among all of the client's.
    last_attempt: u64,
    /// As its reconnector last said.
    doubt: Option<Doubt>,
    /// Changed only under the table's lock.
    pub(super) wanted: Arc<Wanted>,
    /// Dropping it stops the attempts, and closes the connection once its calls have ended.
    _reconnector: Owned<()>,
}

impl Slot {
    pub(super) fn new(core: Option<usize>, wanted: Arc<Wanted>, reconnector: Owned<()>) -> Self {
        Self {
            core,
            channel: None,
            failure: None,
            has_connected: false,
            last_attempt: 0,
            doubt: None,
            wanted,
            _reconnector: reconnector,
        }
    }

    #[inline]
    pub(super) fn usable(&self) -> Option<&Channel> {
        (self.channel.as_ref()).filter(|channel| channel.takes_calls())
    }

    #[inline]
    fn is_going_away(&self) -> bool {
        (self.channel.as_ref()).is_some_and(|it| it.is_going_away() && it.takes_calls())
    }

    /// Asks for an attempt to connect. All who ask before it ends share it.
    pub(super) fn want(&self) {
        (self.wanted).update_if(|wanted| !mem::replace(wanted, true));
    }

    fn is_wanted(&self) -> bool {
        *self.wanted.get()
    }

    pub(super) fn apply(&mut self, change: &Change, number: u64) {
        match change {
            Change::Dialed(outcome) => {
                self.last_attempt = number;
                self.has_connected |= outcome.is_ok();
                self.channel = outcome.as_ref().ok().cloned();
                self.failure = outcome.as_ref().err().cloned();
                self.wanted.update(|wanted| *wanted = false);
            }
            Change::Ended { failure, .. } => {
                // The wish for a successor ends with the connection. The settings say what follows.
                if self.channel.take().is_some_and(|it| it.is_going_away()) {
                    self.wanted.update(|wanted| *wanted = false);
                }
                self.failure.clone_from(failure);
            }
            Change::Kept => self.wanted.update(|wanted| *wanted = false),
            Change::Doubt(doubt) => self.doubt = *doubt,
            Change::Reconnect => self.want(),
            Change::AwaitCall => self.failure = None,
        }
    }
}

const DISCONNECTED: &str = "the client was told to disconnect";
const MAX_MISSES: u32 = 5;
const PASS_OVER: Backoff = Backoff::Exponential(Duration::from_secs(1));
const LONGEST_PASS: Duration = Duration::from_secs(60);
