//! The memory that all of a server's connections share.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicIsize};
use std::sync::{Arc, Once};

use crate::buffer::{Budget, stop_allocator_retention};
use crate::waiters::Waiters;

/// A server's `memory_budget`.
///
/// As memory runs short, those who want much give way first, in steps of an eighth:
///
/// | Held | What stops |
/// |---|---|
/// | 6/8, or 4/8 in partial frames | Large frames grow one at a time, unless they are modest beside what is left |
/// | 7/8, less a quarter of what it holds itself | A connection that holds much gets no more |
/// | 8/8 | No connection does |
///
/// That cannot deadlock. Requests and replies go away by themselves, partial frames count as half at
/// most and our own calls as a quarter, so there is always room again for the next frame to finish.
///
/// Those calls are held back by their own total alone. A handler may have to make one before it can end.
pub(super) struct MemoryBudget {
    eighth: usize,
    /// Decoded requests, whether or not their connections are still there, and unsent replies.
    requests: Total,
    /// The server's own calls and one-way requests, queued or encoded. A body that many channels share counts
    /// for each, so this can be far more than is held.
    calls: Total,
    /// Input that has not been decoded.
    frames: Total,
    /// The one frame that grows beyond the budget, which is held against nobody.
    finishing: Total,
    is_finishing: AtomicBool,
    /// Connections whose frames cannot grow.
    waiters: Waiters,
    /// The part of `requests` that is frames which wait to be decoded, and their line.
    undecoded: Total,
    decoders: Waiters,
    /// The part of `requests` that converting them has added, counted from the moment when it has.
    copies: Total,
}

impl MemoryBudget {
    pub(super) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            eighth: limit / 8,
            requests: Total::default(),
            calls: Total::default(),
            frames: Total::default(),
            finishing: Total::default(),
            is_finishing: AtomicBool::new(false),
            waiters: Waiters::default(),
            undecoded: Total::default(),
            decoders: Waiters::default(),
            copies: Total::default(),
        })
    }

    pub(super) fn held(&self) -> usize {
        self.requests.get() + self.calls.get() + self.frames.get() + self.finishing.get()
    }

    /// For a request that has outlived its session.
    pub(super) fn release(&self, bytes: usize) {
        self.change(&self.requests, bytes, 0);
    }

    /// Room for a large reply on its way to its connection, under the rule by which it is then queued.
    pub(super) fn reserve_for_reply(self: &Arc<Self>, bytes: usize) -> Option<Reservation> {
        (self.has_room(SMALL + 1, 7, 0)).then(|| Reservation::new(self, |it| &it.requests, bytes))
    }

    /// Waits in line until a frame of `len` bytes, which is charged as a request, may grow to `weight`.
    pub(super) async fn room_to_decode(self: Arc<Self>, len: usize, weight: usize) -> Reservation {
        let _waiting = Reservation::new(&self, |it| &it.undecoded, len);
        self.decoders.notify();
        let take = || {
            // Those who wait here free nothing, so they cannot be what the first of them waits for.
            let is_idle = self.requests.get().saturating_sub(self.undecoded.get()) <= self.eighth;
            (is_idle || self.has_room(weight, 7, 0))
                .then(|| Reservation::new(&self, |it| &it.requests, weight))
        };
        self.decoders.wait(take).await
    }

    pub(super) fn count_copies(self: &Arc<Self>, bytes: usize) -> Reservation {
        Reservation::new(self, |it| &it.copies, bytes)
    }

    /// Whether one more request may be converted, which can multiply its size. Copies end with their
    /// handlers, so a request that waits for this cannot be waiting for others like it.
    pub(super) fn takes_copies(&self) -> bool {
        let copies = self.copies.get();
        copies <= self.eighth || (copies <= 7 * self.eighth && self.has_room(0, 7, 0))
    }

    /// Whether so little is held that anything may be, however large.
    #[inline]
    pub(super) fn is_plentiful(&self) -> bool {
        self.requests.0.load(SeqCst) <= self.eighth as isize
    }

    /// Whether requests and output may take `more`, up to so many `eighths`. Frames count too, but for
    /// the `own_input` that those bytes come from.
    pub(super) fn has_room(&self, more: usize, eighths: usize, own_input: usize) -> bool {
        let frames = self.frames.get().saturating_sub(own_input);
        self.is_plentiful()
            || self.taken() + more + frames.min(4 * self.eighth) <= eighths * self.eighth
    }

    /// Whether a channel whose calls hold `own` bytes may make more, up to so many `eighths` for all. It
    /// stops when it holds what is left, so that those whose peers lag leave room for the others.
    pub(super) fn has_room_for_calls(&self, own: usize, eighths: usize) -> bool {
        own <= SMALL || self.calls.get() + own <= eighths * self.eighth
    }

    /// What counts against a peer, beside frames.
    fn taken(&self) -> usize {
        self.requests.get() + self.calls.get().min(CALLS_SLOW_AT * self.eighth)
    }

    /// Replaces what one connection has added to the totals.
    pub(super) fn recharge(&self, from: Charged, to: Charged) {
        self.change(&self.requests, from.requests, to.requests);
        self.change(&self.calls, from.calls, to.calls);
        self.change(&self.frames, from.frames, to.frames);
        self.change(&self.finishing, from.finishing, to.finishing);
        // Reuse is quicker than fresh pages, so the allocator is left alone while memory is plentiful.
        if self.held() > 4 * self.eighth {
            static ONCE: Once = Once::new();
            ONCE.call_once(stop_allocator_retention);
        }
    }

    /// Charges a frame's growth by `more`, if it need not get in line for that.
    pub(super) fn take_room_for_frame(&self, more: usize) -> bool {
        self.waiters.is_empty() && self.let_frames_grow(more)
    }

    /// In one step, or each core could take the last of the room, and with it that of modest frames.
    fn let_frames_grow(&self, more: usize) -> bool {
        let room = (4 * self.eighth).min((6 * self.eighth).saturating_sub(self.taken()));
        let grow =
            |held: isize| (held.max(0) as usize + more <= room).then_some(held + more as isize);
        self.frames.0.fetch_update(SeqCst, SeqCst, grow).is_ok()
    }

    /// Whether a frame is so much smaller than what is left that it need not wait in line. The line moves
    /// slowly if its peers have vanished, since each is found out only when its turn comes.
    pub(super) fn is_modest(&self, frame_len: usize) -> bool {
        let frames = self.frames.get() + frame_len.saturating_mul(16);
        frames <= 6 * self.eighth && frames + self.taken() <= 7 * self.eighth
    }

    /// Whether anybody waits for memory or would be refused it, or small frames have overrun it.
    pub(super) fn is_short(&self) -> bool {
        let is_overrun = self.frames.get() > 7 * self.eighth;
        is_overrun || !self.waiters.is_empty() || !self.has_room(SMALL, 7, 0)
    }

    /// Waits in line until a frame may grow by `more`. Yields what it has charged for that, or a permit if
    /// only that lets it. None is given in the last eighth, which one-way requests would fill, since they
    /// cannot be refused.
    pub(super) async fn room_for_frame(
        self: Arc<Self>,
        more: usize,
    ) -> Result<usize, FinishPermit> {
        let take = || match self.let_frames_grow(more) {
            true => Some(Ok(more)),
            false => (self.has_room(0, 7, 0) && !self.is_finishing.swap(true, SeqCst))
                .then(|| Err(FinishPermit(self.clone()))),
        };
        self.waiters.wait(take).await
    }

    fn change(&self, total: &Total, from: usize, to: usize) {
        if from != to {
            total.0.fetch_add(to.wrapping_sub(from) as isize, SeqCst);
        }
        if to < from {
            self.waiters.notify();
            self.decoders.notify();
        }
    }
}

impl Budget for MemoryBudget {
    fn is_tight(&self) -> bool {
        self.frames.get() > 4 * self.eighth || self.is_short()
    }
}

/// What one connection has added to the budget's totals of the same names.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Charged {
    pub(super) requests: usize,
    pub(super) calls: usize,
    pub(super) frames: usize,
    pub(super) finishing: usize,
}

/// Bytes that count towards one of the budget's totals until this is dropped.
pub(super) struct Reservation {
    budget: Arc<MemoryBudget>,
    total: fn(&MemoryBudget) -> &Total,
    bytes: usize,
}

impl Reservation {
    fn new(budget: &Arc<MemoryBudget>, total: fn(&MemoryBudget) -> &Total, bytes: usize) -> Self {
        budget.change(total(budget), 0, bytes);
        Self {
            budget: budget.clone(),
            total,
            bytes,
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        (self.budget).change((self.total)(&self.budget), self.bytes, 0);
    }
}

/// The right to finish one frame although there is no room for it.
pub(super) struct FinishPermit(Arc<MemoryBudget>);

impl Drop for FinishPermit {
    fn drop(&mut self) {
        self.0.is_finishing.store(false, SeqCst);
        self.0.waiters.notify();
    }
}

/// A sum of bytes that several threads change. One may subtract before another has added.
#[derive(Default)]
struct Total(AtomicIsize);

impl Total {
    #[inline]
    fn get(&self) -> usize {
        self.0.load(SeqCst).max(0) as usize
    }
}

/// The most that a frame, or all that a connection holds, can be and still count as small.
pub(super) const SMALL: usize = 32 << 10;
/// The eighths in the server's own calls from which `writable` waits sooner, and `forget` fails for a peer that lags.
pub(super) const CALLS_SLOW_AT: usize = 2;
pub(super) const CALLS_STOP_AT: usize = 4;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_frames_cannot_both_take_the_last_of_the_room() {
        let budget = MemoryBudget::new(32 << 20);
        let taken = [12, 4, 4].map(|mib| budget.take_room_for_frame(mib << 20));
        assert_eq!((taken, budget.held()), ([true, true, false], 16 << 20));
    }
}
