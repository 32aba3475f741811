//! Tasks that end with their owner.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use tokio::runtime::Handle;
use tokio::task::{JoinHandle, unconstrained};

/// A tokio task that ends when this is dropped. It can be awaited on any executor.
pub(crate) struct Owned<T>(pub(crate) JoinHandle<T>);

impl Owned<()> {
    /// Has `wait` take its place in line now. If it is not through at once, it goes on as a task.
    ///
    /// Users may keep a future and not poll it, as a buffered stream does while its consumer awaits
    /// something else. If that future stood in a shared line itself, all behind it would wait for good.
    pub(crate) fn in_line(
        executor: &Handle,
        wait: impl Future<Output = ()> + Send + 'static,
    ) -> Option<Self> {
        let mut wait = Box::pin(wait);
        let is_through = unconstrained(&mut wait).now_or_never().is_some();
        (!is_through).then(|| Self(executor.spawn(wait)))
    }
}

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
