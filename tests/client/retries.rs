//! When a request is sent again, and when it must not be.

use futures_util::future::join_all;
use ringwire::rocketmq::code;
use ringwire::{Backoff, Balance, CallErrorKind};

use crate::sim::*;

const BUSY: Mood = Mood::Answer(code::SYSTEM_BUSY);

#[test]
fn a_request_that_may_have_run_is_sent_again_only_if_idempotent() {
    simulate(async |sim| {
        let (a, b) = (sim.node(A), sim.node(B));
        a.set(Mood::HangUp);
        let call = || sim.client(&[A, B], |_| {}).call(ask());
        let error = at_once(call()).await.unwrap_err();
        assert_eq!(error.kind(), CallErrorKind::ConnectionClosed);
        assert_eq!((error.may_have_run(), error.peer()), (true, Some(A)));
        assert_eq!(b.seen.len(), 0);
        assert_eq!(by(at_once(call().idempotent()).await), B);
    });
}

#[test]
fn the_last_error_remembers_that_an_earlier_attempt_may_have_run() {
    simulate(async |sim| {
        let a = sim.node(A);
        a.set(Mood::HangUp);
        let call = sim.client(&[A, B], |_| {}).call(ask()).idempotent();
        let error = call.await.unwrap_err();
        assert_eq!(error.kind(), CallErrorKind::CannotConnect);
        assert!(error.may_have_run());
    });
}

#[test]
fn a_busy_reply_is_not_the_outcome_of_a_call_that_may_have_run_since() {
    simulate(async |sim| {
        let (a, b) = (sim.node(A), sim.node(B));
        a.set(BUSY);
        b.set(Mood::HangUp);
        let call = sim.client(&[A, B, C], |_| {}).call(ask()).idempotent();
        assert!(call.await.unwrap_err().may_have_run());
        assert_eq!((a.seen.len(), b.seen.len()), (1, 1));
    });
}

#[test]
fn an_attempt_timeout_leaves_an_idempotent_call_time_for_another_endpoint() {
    simulate(async |sim| {
        let (a, b) = (sim.node(A), sim.node(B));
        a.set(Mood::Hang);
        let client = sim.client(&[A, B], |s| s.attempt_timeout = ms(500));
        let error = taking(secs(3), client.call(ask())).await.unwrap_err();
        assert_eq!((error.kind(), b.seen.len()), (CallErrorKind::TimedOut, 0));
        assert_eq!(
            by(taking(ms(500), client.call(ask()).idempotent()).await),
            B
        );

        b.set(Mood::Hang);
        let last_takes_the_rest = taking(secs(3), client.call(ask()).idempotent());
        last_takes_the_rest.await.unwrap_err();
        assert_eq!(a.seen.len() + b.seen.len(), 3 + 3);
    });
}

#[test]
fn busy_moves_a_call_elsewhere_and_other_codes_do_not() {
    simulate(async |sim| {
        let (a, _b) = (sim.node(A), sim.node(B));
        let client = sim.client(&[A, B], |_| {});
        a.set(Mood::Answer(code::SYSTEM_ERROR));
        let reply = client.call(ask()).idempotent().await.unwrap();
        assert_eq!((reply.code(), a.seen.len()), (code::SYSTEM_ERROR, 1));
        a.set(BUSY);
        assert_eq!(at_once(who(&client)).await, B);
    });
}

#[test]
fn with_nowhere_else_to_go_the_busy_reply_is_returned_at_once() {
    simulate(async |sim| {
        let a = sim.node(A);
        a.set(BUSY);
        let client = sim.client(&[A, B], |_| {});
        // First the other endpoint refuses, and then it is known to be down and hangs.
        for calls in 1..=2 {
            let reply = at_once(client.call(ask())).await.unwrap();
            assert_eq!((reply.code(), a.seen.len()), (code::SYSTEM_BUSY, calls));
            sim.cut(B);
        }
    });
}

#[test]
fn fail_fast_makes_one_attempt() {
    simulate(async |sim| {
        let (a, b) = (sim.node(A), sim.node(B));
        a.set(BUSY);
        let call = |list| sim.client(list, |s| s.retries = 0).call(ask()).idempotent();
        assert_eq!(call(&[A, B]).await.unwrap().code(), code::SYSTEM_BUSY);
        assert_eq!(call(&[C, B]).await.unwrap_err().peer(), Some(C));
        assert_eq!(b.seen.len(), 0);
    });
}

#[test]
fn a_call_can_have_its_own_number_of_retries() {
    simulate(async |sim| {
        let nodes = [A, B, C].map(|address| sim.node(address));
        nodes.iter().for_each(|node| node.set(BUSY));
        for (retries, seen) in [(0, [1, 0, 0]), (2, [2, 1, 1])] {
            let call = sim.client(&[A, B, C], |s| s.retries = 1).call(ask());
            call.retries(retries).map(Result::unwrap).await;
            assert_eq!(nodes.each_ref().map(|node| node.seen.len()), seen);
        }
    });
}

#[test]
fn passing_over_dead_endpoints_costs_no_retry() {
    simulate(async |sim| {
        let _a = sim.node(A);
        let list = ["10.0.1.1:1", "10.0.1.2:1", "10.0.1.3:1", "10.0.1.4:1", A];
        let client = sim.client(&list, |s| s.retries = 1);
        assert_eq!(at_once(who(&client)).await, A);
    });
}

#[test]
fn backoff_spaces_the_retries_and_never_passes_the_deadline() {
    let cases = [
        (Backoff::Linear(ms(100)), &[100, 200, 300, 400][..]),
        (Backoff::Exponential(ms(100)), &[100, 200, 400, 800]),
        (Backoff::Exponential(ms(600)), &[600, 1200]),
    ];
    for (backoff, gaps) in cases {
        simulate(async |sim| {
            let a = sim.node(A);
            a.set(BUSY);
            let client = sim.client(&[A], |s| (s.backoff, s.retries) = (backoff, 4));
            let reply = taking(ms(gaps.iter().sum()), client.call(ask())).await;
            assert_eq!(reply.unwrap().code(), code::SYSTEM_BUSY);
            assert_eq!(a.seen.gaps(), Vec::from_iter(gaps.iter().copied().map(ms)));
        });
    }
}

#[test]
fn with_backoff_a_call_outlasts_a_short_outage() {
    simulate(async |sim| {
        let client = sim.client(&[A], |s| s.backoff = Backoff::Linear(ms(500)));
        let pending = launch(client.call(ask())).await;
        sleep(secs(1)).await;
        let _a = sim.node(A);
        assert_eq!(by(pending.await), A);
    });
}

#[test]
fn the_budget_keeps_retries_from_multiplying_an_outage_and_then_refills() {
    simulate(async |sim| {
        let nodes = [A, B, C].map(|address| sim.node(address));
        let client = sim.client(&[A, B, C], |s| s.balance = Balance::RoundRobin);
        let attempts_of = async |calls: usize| {
            let seen = || nodes.iter().map(|node| node.seen.len()).sum::<usize>();
            let before = seen();
            for _ in 0..calls {
                client.call(ask()).await.unwrap();
            }
            seen() - before
        };
        let set = |mood| nodes.iter().for_each(|node| node.set(mood));
        set(BUSY);
        assert_eq!(attempts_of(50).await, 150);
        attempts_of(50).await;
        assert_eq!(attempts_of(500).await, 600);
        set(Mood::Serve);
        attempts_of(500).await;
        set(BUSY);
        assert_eq!(attempts_of(50).await, 150);
    });
}

#[test]
fn the_budget_covers_every_call_in_flight_on_a_server_that_dies() {
    simulate(async |sim| {
        let (a, _b) = (sim.node(A), sim.node(B));
        a.set(Mood::Hang);
        let client = sim.client(&[A, B], |_| {});
        let calls = (0..2000).map(|_| client.call(ask()).idempotent().into_future());
        let calls = launch(join_all(calls)).await;
        assert_eq!(a.seen.len(), 2000);
        a.stop().await;
        assert!(calls.await.into_iter().all(|call| by(call) == B));
    });
}

#[test]
fn a_one_way_request_passes_over_a_dead_endpoint() {
    simulate(async |sim| {
        let b = sim.node(B);
        sim.client(&[A, B], |_| {}).send(ask()).await.unwrap();
        settle().await;
        assert_eq!(b.seen.len(), 1);
    });
}

#[test]
fn a_call_tries_only_a_few_of_many_endpoints_that_are_all_down() {
    simulate(async |sim| {
        let addresses = Vec::from_iter((1..=100).map(|host| format!("10.0.1.{host}:9876")));
        let addresses = Vec::from_iter(addresses.iter().map(String::as_str));
        let client = sim.client(&addresses, |s| s.reconnect_on_call = false);
        client.connect().await.unwrap_err();
        let error = at_once(client.call(ask())).await.unwrap_err();
        assert_eq!(error.kind(), CallErrorKind::CannotConnect);
        let moves = client.metrics().endpoints.into_iter().map(|it| it.retries);
        assert_eq!(moves.sum::<u64>(), 7);
    });
}
