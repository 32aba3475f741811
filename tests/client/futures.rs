//! A call as a future.

use futures_util::FutureExt;

use crate::sim::*;

#[test]
fn it_wakes_whoever_polled_it_last() {
    simulate(async |sim| {
        let _a = sim.node(A);
        let client = sim.client(&[A], |_| {});
        let mut call = client.call(slow(secs(1))).into_future();
        assert!((&mut call).now_or_never().is_none());
        assert_eq!(by(taking(secs(1), tokio::spawn(call)).await.unwrap()), A);
    });
}

#[test]
fn a_loop_of_calls_that_fail_at_once_lets_other_tasks_run() {
    simulate(async |sim| {
        let client = sim.client(&[], |_| {});
        let other = tokio::spawn(async {});
        for _ in 0..1000 {
            client.call(ask()).await.unwrap_err();
        }
        assert!(other.is_finished());
    });
}

#[test]
fn once_it_has_its_outcome_it_does_not_keep_the_client_open() {
    simulate(async |sim| {
        let a = sim.node(A);
        let mut call = sim.client(&[A], |_| {}).call(ask()).into_future();
        assert_eq!(by((&mut call).await), A);
        settle().await;
        assert_eq!((a.accepted(), a.connections()), (1, 0));
    });
}
