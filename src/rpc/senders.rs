//! Those who wait until a channel is writable.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::task::Waker;

use crate::lock;

/// All are woken together, the longest waiting first. None waits for another, so a future that is not polled
/// holds up nobody.
#[derive(Default)]
pub(super) struct Senders(Mutex<Line>);

#[derive(Default)]
struct Line {
    /// By ticket. One that has been woken has no waker.
    waiting: BTreeMap<u64, Option<Waker>>,
    last_ticket: u64,
    /// How many were woken last, and how many have left since.
    woken: usize,
    left: usize,
    /// Whether those may go on although the limits seem full.
    ignores_limits: bool,
}

impl Senders {
    pub(super) fn join(&self) -> Place<'_> {
        let line = &mut *lock(&self.0);
        line.last_ticket += 1;
        Place(self, line.last_ticket)
    }

    pub(super) fn wake(&self, ignores_limits: bool) {
        let mut line = lock(&self.0);
        let wakers = Vec::from_iter(line.waiting.values_mut().filter_map(Option::take));
        if !wakers.is_empty() {
            (line.woken, line.left, line.ignores_limits) = (wakers.len(), 0, ignores_limits);
        }
        drop(line);
        wakers.into_iter().for_each(Waker::wake);
    }

    pub(super) fn ignores_limits(&self) -> bool {
        lock(&self.0).ignores_limits
    }

    /// The part of `room` that may be filled by now. With all of it, the first to run would leave the others
    /// one request each.
    pub(super) fn share_of(&self, room: usize) -> usize {
        let Line { woken, left, .. } = *lock(&self.0);
        room / woken.max(1) * left.clamp(1, woken.max(1))
    }
}

pub(super) struct Place<'a>(&'a Senders, u64);

impl Place<'_> {
    /// Whether it has been woken since it last asked. `waker` is woken next time.
    pub(super) fn take_turn(&self, waker: &Waker) -> bool {
        let before = lock(&self.0.0).waiting.insert(self.1, Some(waker.clone()));
        matches!(before, Some(None))
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut line = lock(&self.0.0);
        line.left += 1;
        let waker = line.waiting.remove(&self.1);
        drop((line, waker));
    }
}
