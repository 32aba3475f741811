use std::future::poll_fn;
use std::mem;
use std::task::Poll;

use futures_util::future::{join_all, maybe_done};

/// `join_all` for futures that take their place in a line when they are first polled. With many futures,
/// its own first poll may leave some for later.
pub(crate) async fn join_in_order<F: Future>(
    futures: impl IntoIterator<Item = F>,
) -> Vec<F::Output> {
    let mut runs = Vec::from_iter(futures.into_iter().map(|it| Box::pin(maybe_done(it))));
    let mut is_first = true;
    poll_fn(|cx| {
        let polls = runs.iter_mut().map(|run| run.as_mut().poll(cx));
        match mem::take(&mut is_first) && polls.filter(Poll::is_pending).count() > 0 {
            true => Poll::Pending,
            false => Poll::Ready(()),
        }
    })
    .await;
    join_all(&mut runs).await;
    (runs.iter_mut().filter_map(|run| run.as_mut().take_output())).collect()
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn the_first_poll_reaches_all_even_if_they_wake_themselves() {
        let started = Cell::new(0);
        let mut joined = pin!(join_in_order((0..100).map(async |number| {
            assert_eq!(started.replace(number + 1), number);
            tokio::task::yield_now().await;
            number
        })));
        assert!(joined.as_mut().now_or_never().is_none());
        assert_eq!(started.get(), 100);
        assert!(crate::block_on(joined).into_iter().eq(0..100));
    }
}
