//! Users' futures are polled where they are made, and become tasks only if they have to wait.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use tokio::task::spawn_local;
use tokio::time::timeout_at;

use crate::context::{self, Code};
use crate::owned::Owned;
use crate::units::Instant;
use crate::{coop, panic};

/// Polls a user's future, and turns its panic into the message.
#[inline(always)]
pub(super) fn poll<F: Future + ?Sized>(
    code: Code,
    future: Pin<&mut F>,
    cx: &mut Context<'_>,
) -> Poll<Result<F::Output, String>> {
    let _mark = context::mark(code);
    let poll = || {
        coop::renew();
        future.poll(cx)
    };
    match panic::catch(|| coop::scope(poll)) {
        Ok(progress) => progress.map(Ok),
        Err(message) => Poll::Ready(Err(message)),
    }
}

/// The first poll. It needs no waker, since a future that is pending is polled again by its task.
#[inline(always)]
pub(super) fn poll_once<F: Future + ?Sized>(
    code: Code,
    future: Pin<&mut F>,
) -> Poll<Result<F::Output, String>> {
    poll(code, future, &mut Context::from_waker(Waker::noop()))
}

/// A run of hooks, which began at once and whose result is collected in its turn. Those of several
/// requests therefore wait side by side. Dropping this cancels them.
pub(super) enum HookRun<T> {
    /// `None` once it has been collected.
    Done(Option<Result<T, HookError>>),
    Waiting(Owned<Result<T, HookError>>),
}

impl<T: 'static> HookRun<T> {
    /// A run of no hooks.
    pub(super) fn done(value: T) -> Self {
        Self::Done(Some(Ok(value)))
    }

    /// Must be called on a core.
    pub(super) fn start(
        code: Code,
        deadline: Option<Instant>,
        hooks: impl Future<Output = T> + 'static,
    ) -> Self {
        let mut hooks = Box::pin(hooks);
        if let Poll::Ready(result) = poll_once(code, hooks.as_mut()) {
            return Self::Done(Some(result.map_err(HookError::Panicked)));
        }
        Self::Waiting(Owned(spawn_local(async move {
            let rest = poll_fn(|cx| poll(code, hooks.as_mut(), cx));
            let result = match deadline {
                Some(at) => (timeout_at(at.into(), rest).await).map_err(|_| HookError::TooSlow)?,
                None => rest.await,
            };
            result.map_err(HookError::Panicked)
        })))
    }

    /// For work off the core that takes the place of hooks, and yields its panic as the message.
    pub(super) fn of_job(job: impl Future<Output = Result<T, String>> + 'static) -> Self {
        let job = async { job.await.map_err(HookError::ConversionPanicked) };
        Self::Waiting(Owned(spawn_local(job)))
    }

    /// Like [`Self::poll`], but keeps the result.
    pub(super) fn is_done(&mut self, cx: &mut Context<'_>) -> bool {
        if let Self::Waiting(_) = self
            && let Poll::Ready(result) = self.poll(cx)
        {
            *self = Self::Done(Some(result));
        }
        matches!(self, Self::Done(_))
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<T, HookError>> {
        Poll::Ready(match self {
            Self::Done(result) => result.take().expect("a result is collected once"),
            // A task ends without a result only if its future panics as it is dropped.
            Self::Waiting(task) => {
                ready!(Pin::new(task).poll(cx)).unwrap_or(Err(HookError::TooSlow))
            }
        })
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum HookError {
    #[error("a hook panicked: {0}")]
    Panicked(String),
    #[error("converting it panicked: {0}")]
    ConversionPanicked(String),
    #[error("a hook took too long")]
    TooSlow,
}
