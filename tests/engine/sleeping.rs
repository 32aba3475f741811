//! The cores' own timer.

use std::cell::RefCell;
use std::panic::catch_unwind;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use ringwire::{Runtime, block_on, sleep, testing};
use tokio::task::spawn_local;
use tokio::time::{Instant, timeout};

use crate::support::{PATIENCE, on_each_backend};

const MS: Duration = Duration::from_millis(1);

fn on_real_and_simulated_cores(test: impl AsyncFn() + Copy + Send + 'static) {
    let run = async |runtime: &Runtime| {
        let task = runtime.spawn(0, async move || timeout(PATIENCE, test()).await);
        task.await.unwrap().unwrap();
    };
    on_each_backend(|runtime| block_on(run(runtime)));
    testing::simulate(1, async |world| run(world.runtime()).await);
}

#[test]
fn no_wait_is_cut_short_and_they_end_in_order() {
    on_real_and_simulated_cores(async || {
        let ended = RefCell::new(Vec::new());
        let waits = (0..300).map(|n| Duration::from_micros(n % 100 * n % 9000));
        join_all(waits.map(async |wait| {
            let start = Instant::now();
            sleep(wait).await;
            assert!(start.elapsed() >= wait, "{wait:?}");
        }))
        .await;
        join_all((0..100).map(async |n| {
            sleep(2 * MS).await;
            ended.borrow_mut().push(n);
        }))
        .await;
        assert_eq!(ended.take(), Vec::from_iter(0..100));
    });
}

#[test]
fn a_wait_runs_before_it_is_polled() {
    on_real_and_simulated_cores(async || {
        let wait = sleep(MS);
        sleep(2 * MS).await;
        assert!(wait.now_or_never().is_some());
    });
}

#[test]
fn a_wait_that_is_dropped_leaves_the_others_of_its_time() {
    on_real_and_simulated_cores(async || {
        for dropped in 0..16 {
            let mut waits = Vec::from_iter((0..4).map(|n| (n, sleep(MS))));
            waits.retain_mut(|(_, wait)| wait.now_or_never().is_none());
            waits.retain(|(n, _)| dropped >> n & 1 == 0);
            // Each is polled again with another waker.
            join_all(waits.into_iter().map(|(_, wait)| spawn_local(wait))).await;
        }
    });
}

#[test]
fn a_short_wait_wakes_a_core_that_sleeps_for_a_long_one() {
    on_real_and_simulated_cores(async || {
        let long = [PATIENCE * 200, Duration::MAX].map(|wait| spawn_local(sleep(wait)));
        tokio::time::sleep(5 * MS).await;
        timeout(PATIENCE, sleep(MS)).await.unwrap();
        assert!(long.iter().all(|it| !it.is_finished()));
    });
}

#[test]
fn a_loop_of_empty_waits_lets_others_run() {
    on_each_backend(|runtime| {
        let task = runtime.spawn(0, async || {
            let other = spawn_local(tokio::time::sleep(MS));
            let start = Instant::now();
            while !other.is_finished() {
                assert!(start.elapsed() < PATIENCE);
                sleep(Duration::ZERO).await;
            }
        });
        block_on(task).unwrap();
    });
}

#[test]
fn a_long_wait_is_at_most_a_millisecond_late() {
    testing::simulate(1, async |world| {
        let task = world.runtime().spawn(0, async || {
            let (start, wait) = (Instant::now(), Duration::from_micros(3_600_000_001));
            sleep(wait).await;
            start.elapsed() - wait
        });
        assert!(task.await.unwrap() <= MS);
    });
}

#[test]
fn off_a_core_it_panics_with_the_reason() {
    let panic = catch_unwind(|| drop(sleep(MS))).unwrap_err();
    assert!(
        panic
            .downcast_ref::<String>()
            .unwrap()
            .contains("only on a core")
    );
}
