//! The timers of one core's handlers and tasks.
//!
//! They never leave their thread, so they take no lock. Those that end at about the same time share a
//! tick, and are woken together, which lets their replies share a send.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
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
            core: None,
        })))
    }

    #[inline]
    pub(crate) fn sleep(self, wait: Duration) -> Sleep {
        let tick = self.0.borrow().tick_after(wait);
        Sleep {
            timers: self,
            tick,
            key: None,
        }
    }

    /// Wakes those whose time has come, by their ticks and then in the order in which they began.
    #[inline]
    pub(crate) fn fire(&self, now: Instant) {
        // A waker may be users' code, so nothing stays borrowed while it runs.
        let next = || self.0.borrow_mut().take_due(now);
        while let Some(waker) = next() {
            panic::contain("a waker", || waker.wake());
        }
    }

    /// When to call [`Self::fire`]. If that time moves closer, `core` is woken.
    pub(crate) fn first_tick(&self, core: &Waker) -> Option<Instant> {
        let table = &mut *self.0.borrow_mut();
        table.core.get_or_insert_with(|| core.clone());
        table.ticks.first_key_value().map(|(tick, _)| *tick)
    }

    pub(crate) fn awaits_trim(&self) -> bool {
        let waits = &self.0.borrow().waits;
        waits.capacity() / 4 > waits.len().max(KEPT_WAITS)
    }

    pub(crate) fn trim(&self) {
        self.0.borrow_mut().waits.shrink_to_fit();
    }
}

pub(crate) struct Sleep {
    timers: Timers,
    tick: Instant,
    key: Option<usize>,
}

impl Future for Sleep {
    type Output = ();

    /// The first poll is never ready, so a loop of short sleeps cannot hold its core.
    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Self { timers, tick, key } = &mut *self;
        let mut table = timers.0.borrow_mut();
        let Some(key) = key else {
            *key = Some(table.insert(*tick, cx.waker().clone()));
            return Poll::Pending;
        };
        let Some(waker) = &mut table.waits[*key].waker else {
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
        if let Some(key) = self.key {
            let mut table = self.timers.0.borrow_mut();
            let unfired = table.waits[key]
                .waker
                .is_some()
                .then(|| table.unlink(self.tick, key));
            table.waits.remove(key);
            drop((table, unfired));
        }
    }
}

/// A tick's waits form a ring within one slab. With a list for each tick, one long wait would keep the
/// memory of all that had been given up around it.
struct Table {
    /// Ticks count from here, so that a simulation repeats exactly.
    origin: Instant,
    /// The first wait of each.
    ticks: BTreeMap<Instant, usize>,
    waits: Slab<Wait>,
    core: Option<Waker>,
}

struct Wait {
    /// It is in its tick's ring for as long as it has one.
    waker: Option<Waker>,
    previous: usize,
    next: usize,
}

impl Table {
    /// Each spacing divides the larger ones, so that waits of different lengths share ticks too.
    #[inline]
    fn tick_after(&self, wait: Duration) -> Instant {
        let mut spacing = WIDEST_SPACING;
        while spacing > nanos(wait) / 8 && spacing > NARROWEST_SPACING {
            spacing /= 2;
        }
        let end = (now() + wait).nanos_since(self.origin);
        self.origin + Duration::from_nanos(end.div_ceil(spacing).saturating_mul(spacing))
    }

    #[inline]
    fn insert(&mut self, tick: Instant, waker: Waker) -> usize {
        let key = self.waits.vacant_key();
        // Most are for the latest tick, which takes no search to find.
        let next = match self.ticks.last_key_value() {
            Some((latest, first)) if *latest == tick => *first,
            _ => self.first_or(tick, key),
        };
        let previous =
            (self.waits.get_mut(next)).map_or(key, |it| mem::replace(&mut it.previous, key));
        let waker = Some(waker);
        self.waits.insert(Wait {
            waker,
            previous,
            next,
        });
        self.waits[previous].next = key;
        key
    }

    fn first_or(&mut self, tick: Instant, key: usize) -> usize {
        if self.ticks.keys().next().is_none_or(|first| tick < *first) {
            self.core.take().into_iter().for_each(Waker::wake);
        }
        *self.ticks.entry(tick).or_insert(key)
    }

    #[inline]
    fn take_due(&mut self, now: Instant) -> Option<Waker> {
        let (&tick, &key) = self.ticks.first_key_value()?;
        (tick <= now).then(|| self.unlink(tick, key))?
    }

    #[inline]
    fn unlink(&mut self, tick: Instant, key: usize) -> Option<Waker> {
        let Wait { previous, next, .. } = self.waits[key];
        self.waits[previous].next = next;
        self.waits[next].previous = previous;
        if let Entry::Occupied(mut first) = self.ticks.entry(tick)
            && *first.get() == key
        {
            match next == key {
                true => _ = first.remove(),
                false => _ = first.insert(next),
            }
        }
        self.waits[key].waker.take()
    }
}

const WIDEST_SPACING: u64 = 1_000_000;
const NARROWEST_SPACING: u64 = WIDEST_SPACING / 64;
const KEPT_WAITS: usize = 64;
