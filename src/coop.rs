//! tokio's cooperative budget, for users' futures that have no task of their own.
//!
//! A core's loop runs without a budget, so that nothing of its own is ever put off. tokio has no call
//! that sets one. But the guard of an operation that is given up puts back the budget that it began with,
//! so each core keeps such a guard.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::task::{Context, Poll, Waker};

use futures_util::FutureExt;
use futures_util::future::lazy;
use tokio::task::coop::{RestoreOnPending, poll_proceed, unconstrained};

/// Must be called at the start of a task.
#[inline(always)]
pub(crate) fn note_whole_budget() {
    if let Poll::Ready(guard) = poll_proceed(&mut Context::from_waker(Waker::noop())) {
        _ = WHOLE.try_with(|whole| ManuallyDrop::new(whole.replace(Some(guard))));
    }
}

/// Gives the future that is polled next a budget as in a task of its own. So it yields after some hundred
/// operations that are always ready, and never for those of others.
///
/// In the core's loop this must be inside a [`scope`].
#[inline(always)]
pub(crate) fn renew() {
    drop(WHOLE.try_with(|whole| whole.take()));
    note_whole_budget();
}

/// Runs `code`, and then puts the caller's budget back.
#[inline(always)]
pub(crate) fn scope<T>(code: impl FnOnce() -> T) -> T {
    let output = unconstrained(lazy(|_| code())).now_or_never();
    output.expect("it never waits")
}

thread_local! {
    static WHOLE: ManuallyDrop<Cell<Option<RestoreOnPending>>> =
        const { ManuallyDrop::new(Cell::new(None)) };
}
