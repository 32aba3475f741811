//! Tasks that end with their owner, and work that must not.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::task::{JoinHandle, unconstrained};

use crate::lock;

/// A tokio task that ends when this is dropped. It can be awaited on any executor.
pub(crate) struct Owned<T>(pub(crate) JoinHandle<T>);

impl<T> Future for Owned<T> {
    type Output = Option<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        Pin::new(&mut self.0).poll(cx).map(Result::ok)
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// A wait in a shared line, which moves on by itself and ends when this is dropped.
///
/// Users may keep a future and not poll it, as a buffered stream does while its consumer awaits something
/// else. If that future stood in the line itself, all behind it would wait for good.
pub(crate) struct InLine {
    _wait: Wait,
    _task: Owned<()>,
}

impl InLine {
    /// Takes a place now. Returns nothing if the wait is over at once.
    pub(crate) fn join(executor: &Handle, mut wait: BoxFuture<'static, ()>) -> Option<Self> {
        if unconstrained(&mut wait).now_or_never().is_some() {
            return None;
        }
        let wait = Wait(Arc::new(Mutex::new(Some(wait))));
        let _task = Owned(executor.spawn(Wait(wait.0.clone())));
        Some(Self { _wait: wait, _task })
    }
}

/// Whichever side goes first ends the wait at once: the task's executor may be blocked, or shut down.
struct Wait(Arc<Mutex<Option<BoxFuture<'static, ()>>>>);

impl Future for Wait {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        (lock(&self.0).as_mut()).map_or(Poll::Ready(()), |wait| wait.poll_unpin(cx))
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        let wait = lock(&self.0).take();
        drop(wait);
    }
}

/// Awaits `future`. If that is given up once it has begun, `take_over` gets the rest.
pub(crate) async fn see_through(
    future: impl Future<Output = ()> + Send + 'static,
    take_over: impl Fn(BoxFuture<'static, ()>),
) {
    struct Rest<F: Fn(BoxFuture<'static, ()>)>(Option<BoxFuture<'static, ()>>, F);

    impl<F: Fn(BoxFuture<'static, ()>)> Drop for Rest<F> {
        fn drop(&mut self) {
            self.0.take().map(&self.1);
        }
    }

    let mut rest = Rest(Some(Box::pin(future)), take_over);
    poll_fn(|cx| {
        // Taken out, so that one which panics is not polled again.
        let mut future = rest.0.take().expect("it is not polled after its end");
        let progress = future.poll_unpin(cx);
        rest.0 = progress.is_pending().then_some(future);
        progress
    })
    .await;
}
