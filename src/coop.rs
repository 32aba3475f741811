//! tokio's cooperative budget, for users' futures that have no task of their own.
//!
//! A core's loop runs without a budget, so that nothing of its own is ever put off. tokio has no call
//! that sets one. But the guard of an operation that is given up puts back the budget that it began with,
//! so each core keeps such a guard.

use std::cell::Cell;
use std::future::poll_fn;
use std::mem::ManuallyDrop;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use tokio::task::coop::{RestoreOnPending, poll_proceed, unconstrained};

/// Must be called at the start of a task.
#[inline(always)]
pub(crate) fn note_whole_budget() {
    if let Poll::Ready(guard) = poll_proceed(&mut Context::from_waker(Waker::noop())) {
        _ = WHOLE.try_with(|whole| ManuallyDrop::new(whole.replace(Some(guard))));
    }
}

/// Polls with a budget as in a task of its own. So a future yields after some hundred operations that are
/// always ready, and never for those of others.
#[inline(always)]
pub(crate) fn poll_with_own_budget<F: Future + ?Sized>(
    mut future: Pin<&mut F>,
    cx: &mut Context<'_>,
) -> Poll<F::Output> {
    let with_budget = poll_fn(
        #[inline(always)]
        |cx| {
            drop(WHOLE.try_with(|whole| whole.take()));
            note_whole_budget();
            future.as_mut().poll(cx)
        },
    );
    // This puts the caller's budget back.
    pin!(unconstrained(with_budget)).poll(cx)
}

thread_local! {
    static WHOLE: ManuallyDrop<Cell<Option<RestoreOnPending>>> =
        const { ManuallyDrop::new(Cell::new(None)) };
}
