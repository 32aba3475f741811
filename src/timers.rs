//! The timers of one core's handlers and tasks.
//!
//! They never leave their thread, so they take no lock. All that begin in one turn of the core share a
//! look at the clock. Those that end at about the same time share a tick, and are woken together, which
//! lets their replies share a send.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::mem;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use slab::Slab;

use crate::panic;
use crate::units::{Instant, nanos, now};

#[derive(Clone)]
pub(crate) struct Timers(Rc<RefCell<Table>>);

impl Timers {
    pub(crate) fn new() -> Self {
        Self(Rc::new(RefCell::new(Table {
            origin: now(),
            ticks: BTreeMap::new(),
            waits: Slab::new(),
            core: Waker::noop().clone(),
            core_sleeps: false,
            is_trimmed: true,
        })))
    }

    #[inline]
    pub(crate) fn sleep(self, wait: Duration) -> Sleep {
        let key = self.0.borrow_mut().insert(nanos(wait));
        Sleep { timers: self, key }
    }

    /// Wakes those whose time has come. Waits of one length end in the order in which they began.
    #[inline]
    pub(crate) fn fire(&self, now: Instant) {
        self.0.borrow_mut().start_clocks(false);
        // A waker may be users' code, so nothing stays borrowed while it runs.
        let next = || self.0.borrow_mut().take_due(now);
        while let Some(waker) = next() {
            panic::contain("a waker", || waker.wake());
        }
    }

    /// When to call [`Self::fire`]. If a wait begins before that, `core` is woken.
    #[inline]
    pub(crate) fn first_tick(&self, core: &Waker) -> Option<Instant> {
        let table = &mut *self.0.borrow_mut();
        table.core.clone_from(core);
        table.start_clocks(true);
        table.first().map(|(at, _)| at)
    }

    pub(crate) fn awaits_trim(&self) -> bool {
        let table = self.0.borrow();
        !table.is_trimmed && table.waits.capacity() / 4 > table.waits.len().max(KEPT_WAITS)
    }

    /// Frees the slab from its last wait on.
    pub(crate) fn trim(&self) {
        let mut table = self.0.borrow_mut();
        table.waits.shrink_to_fit();
        table.is_trimmed = true;
    }
}

pub(crate) struct Sleep {
    timers: Timers,
    key: usize,
}

impl Future for Sleep {
    type Output = ();

    /// Only a turn of the core ends a wait, so a loop of short ones cannot hold the core.
    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let mut table = self.timers.0.borrow_mut();
        let Some(waker) = &mut table.waits[self.key].waker else {
            return Poll::Ready(());
        };
        if !waker.will_wake(cx.waker()) {
            let replaced = mem::replace(waker, cx.waker().clone());
            drop((table, replaced));
        }
        Poll::Pending
    }
}

impl Drop for Sleep {
    #[inline]
    fn drop(&mut self) {
        let mut table = self.timers.0.borrow_mut();
        let unfired = (table.waits[self.key].waker.is_some()).then(|| table.unlink(self.key));
        table.waits.remove(self.key);
        table.is_trimmed = false;
        drop((table, unfired));
    }
}

/// A tick's waits form a ring within one slab, whose size is at most that of the largest burst. With a list
/// for each tick, every long wait would keep the memory of all that had been given up around it.
struct Table {
    /// Ticks count from here, so that a simulation repeats exactly.
    origin: Instant,
    /// The first wait of each.
    ticks: BTreeMap<Tick, usize>,
    waits: Slab<Wait>,
    core: Waker,
    core_sleeps: bool,
    /// No wait has ended since the last trim, so another would wake an idle core for nothing.
    is_trimmed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tick {
    /// So many nanoseconds after the next look at the clock.
    After(u64),
    At(Instant),
}

struct Wait {
    /// It is in a ring for as long as it has one.
    waker: Option<Waker>,
    first_of: Option<Tick>,
    previous: usize,
    next: usize,
}

impl Table {
    #[inline]
    fn insert(&mut self, nanos: u64) -> usize {
        if mem::take(&mut self.core_sleeps) {
            self.core.wake_by_ref();
        }
        let key = self.waits.vacant_key();
        self.waits.insert(Wait {
            waker: Some(Waker::noop().clone()),
            first_of: None,
            previous: key,
            next: key,
        });
        self.append(Tick::After(nanos), key);
        key
    }

    #[inline]
    fn start_clocks(&mut self, core_sleeps: bool) {
        self.core_sleeps = core_sleeps;
        let mut start = None;
        while let Some((&Tick::After(nanos), &key)) = self.ticks.first_key_value() {
            self.ticks.pop_first();
            self.waits[key].first_of = None;
            let tick = self.tick_after(*start.get_or_insert_with(now), nanos);
            self.append(tick, key);
        }
    }

    /// Each spacing divides the larger ones, so that waits of different lengths share ticks too.
    fn tick_after(&self, start: Instant, nanos: u64) -> Tick {
        let mut spacing = WIDEST_SPACING;
        while spacing > nanos / 8 && spacing > NARROWEST_SPACING {
            spacing /= 2;
        }
        let end = start.nanos_since(self.origin).saturating_add(nanos);
        Tick::At(self.origin + Duration::from_nanos(end.div_ceil(spacing).saturating_mul(spacing)))
    }

    /// Puts the ring that begins at `key` behind the tick's own.
    #[inline(always)]
    fn append(&mut self, tick: Tick, key: usize) {
        // Most are as long as the one before, whose tick takes no search to find.
        let first = match self.ticks.first_key_value() {
            Some((found, first)) if *found == tick => *first,
            _ => *self.ticks.entry(tick).or_insert(key),
        };
        if first == key {
            self.waits[key].first_of = Some(tick);
            return;
        }
        let new_last = self.waits[key].previous;
        let old_last = self.waits[first].previous;
        self.link(old_last, key);
        self.link(new_last, first);
    }

    #[inline]
    fn first(&self) -> Option<(Instant, usize)> {
        match self.ticks.first_key_value()? {
            (Tick::At(at), key) => Some((*at, *key)),
            (Tick::After(_), _) => None,
        }
    }

    #[inline]
    fn take_due(&mut self, now: Instant) -> Option<Waker> {
        let (_, key) = self.first().filter(|(at, _)| *at <= now)?;
        self.unlink(key)
    }

    #[inline]
    fn unlink(&mut self, key: usize) -> Option<Waker> {
        let Wait { previous, next, .. } = self.waits[key];
        self.link(previous, next);
        if let Some(tick) = self.waits[key].first_of {
            self.waits[next].first_of = Some(tick);
            match next == key {
                true => self.ticks.remove(&tick),
                false => self.ticks.insert(tick, next),
            };
        }
        self.waits[key].waker.take()
    }

    #[inline(always)]
    fn link(&mut self, previous: usize, next: usize) {
        self.waits[previous].next = next;
        self.waits[next].previous = previous;
    }
}

const WIDEST_SPACING: u64 = 1_000_000;
const NARROWEST_SPACING: u64 = WIDEST_SPACING / 64;
const KEPT_WAITS: usize = 64;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_that_outlasts_its_burst_asks_for_no_trim_until_it_ends() {
        let timers = Timers::new();
        let mut burst = Vec::from_iter((0..1000).map(|_| timers.clone().sleep(Duration::MAX)));
        let last = burst.pop();
        drop(burst);
        assert!(timers.awaits_trim());
        timers.trim();
        assert!(!timers.awaits_trim());
        drop(last);
        assert!(timers.awaits_trim());
        timers.trim();
        assert_eq!(timers.0.borrow().waits.capacity(), 0);
    }
}
