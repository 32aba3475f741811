//! How an outcome gets to the future that awaits it: a one-shot channel that is used again.
//!
//! Calls begin and end in bursts, and often on different threads, which is the allocator's worst case.
//! So a call's empty box comes back with its outcome, and the caller's thread keeps both for its next.

use std::any::Any;
use std::cell::RefCell;
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

use crate::reusable::Spare;
use crate::{CallError, lock};

/// The waker is known from the start, so the receiver need not look before it is woken.
#[inline(always)]
pub(super) fn channel<T: 'static>(waker: &Waker) -> (Sender<T>, Receiver<T>, Option<Spare>) {
    let mut slot = with_unused(Vec::pop).flatten().unwrap_or_else(new_slot);
    let spare = loop {
        match Arc::get_mut(&mut slot).map(Mutex::get_mut) {
            Some(Ok(state)) => {
                state.waker = Some(waker.clone());
                break state.spare.take();
            }
            // Its last sender, on another thread, has yet to let go.
            _ => slot = new_slot(),
        }
    };
    (Sender(Some(slot.clone())), Receiver(slot), spare)
}

/// If it is dropped unused, the outcome is that the call was lost.
pub(super) struct Sender<T>(Option<Slot<T>>);

impl<T> Sender<T> {
    #[inline(always)]
    pub(super) fn send(mut self, outcome: Result<T, CallError>, spare: Spare) {
        self.deliver(outcome, Some(spare));
    }

    pub(super) fn is_abandoned(&self) -> bool {
        (self.0.as_ref()).is_some_and(|slot| Arc::strong_count(slot) == 1)
    }

    #[inline(always)]
    fn deliver(&mut self, outcome: Result<T, CallError>, spare: Option<Spare>) {
        let slot = self.0.take().expect("a call has one outcome");
        let mut state = lock(&slot);
        state.outcome.get_or_insert(outcome);
        state.spare = spare;
        let waker = state.waker.take();
        drop(state);
        // Before the wake-up, so that the caller's next call can have it.
        drop(slot);
        waker.into_iter().for_each(Waker::wake);
    }
}

impl<T> Drop for Sender<T> {
    #[inline]
    fn drop(&mut self) {
        if self.0.is_some() {
            self.deliver(Err(CallError::lost()), None);
        }
    }
}

pub(super) struct Receiver<T>(Slot<T>);

impl<T: 'static> Receiver<T> {
    #[inline(always)]
    pub(super) fn poll(&self, waker: &Waker) -> Poll<Result<T, CallError>> {
        let mut state = lock(&self.0);
        if let Some(known) = &mut state.waker {
            known.clone_from(waker);
        }
        state.outcome.take().map_or(Poll::Pending, Poll::Ready)
    }

    /// Only once the outcome has been taken, since the slot may stay until the thread ends.
    #[inline]
    pub(super) fn recycle(self) {
        with_unused(|slots| {
            if slots.len() < MAX_UNUSED {
                slots.push(self.0);
            }
        });
    }
}

type Slot<T> = Arc<Mutex<State<T>>>;

struct State<T> {
    outcome: Option<Result<T, CallError>>,
    /// `None` once the outcome has come.
    waker: Option<Waker>,
    spare: Option<Spare>,
}

#[cold]
fn new_slot<T>() -> Slot<T> {
    Arc::new(Mutex::new(State {
        outcome: None,
        waker: None,
        spare: None,
    }))
}

/// `None` while the thread is ending.
#[inline]
fn with_unused<T: 'static, U>(act: impl FnOnce(&mut Vec<Slot<T>>) -> U) -> Option<U> {
    let find = |lists: &RefCell<Vec<Box<dyn Any>>>| {
        let mut lists = lists.borrow_mut();
        loop {
            match lists.iter_mut().find_map(|list| list.downcast_mut()) {
                Some(slots) => return act(slots),
                None => lists.push(Box::new(Vec::<Slot<T>>::new())),
            }
        }
    };
    UNUSED.try_with(find).ok()
}

thread_local! {
    /// A list of slots for each type of outcome.
    static UNUSED: RefCell<Vec<Box<dyn Any>>> = const { RefCell::new(Vec::new()) };
}

/// With their boxes, that is a few hundred KiB for a thread that has had as many calls in flight.
const MAX_UNUSED: usize = 512;
