//! Peers that fall silent, and connections that are merely quiet.

use futures_util::future::join_all;
use ringwire::{Balance, CallErrorKind, CloseReason};

use crate::sim::*;

#[test]
fn three_timeouts_in_a_row_with_nothing_read_retire_the_connection() {
    simulate(async |sim| {
        let _nodes = (sim.node(A), sim.node(B));
        let client = sim.client(&[A, B], |_| {});
        who(&client).await;
        let channel = client.channels().remove(0);
        sim.cut(A);
        for _ in 0..3 {
            assert!(channel.is_connected());
            let error = client.call(ask()).await.unwrap_err();
            assert_eq!(error.kind(), CallErrorKind::TimedOut);
        }
        assert_eq!(at_once(who(&client)).await, B);
        assert!(matches!(channel.closed().await, CloseReason::Unresponsive));
    });
}

#[test]
fn calls_leave_a_silent_favourite_although_it_has_accepted_again_since() {
    simulate(async |sim| {
        let (a, _b) = (sim.node(A), sim.node(B));
        let client = sim.client(&[A, B], |_| {});
        assert_eq!(who(&client).await, A);
        a.set(Mood::Hang);
        for _ in 0..3 {
            client.call(ask()).await.unwrap_err();
        }
        sleep(secs(60)).await;
        assert_eq!((a.accepted(), who(&client).await), (2, B.into()));
    });
}

#[test]
fn calls_that_cannot_even_be_written_count_as_those_timeouts() {
    simulate(async |sim| {
        let _a = sim.node(A);
        let client = sim.client(&[A], |it| it.retries = 0);
        who(&client).await;
        let channel = client.channels().remove(0);
        sim.cut(A);
        let large = ask().with_body(vec![0; 512 << 10]);
        for _ in 0..3 {
            assert!(channel.is_connected());
            let together = (0..32).map(|_| client.call(large.clone()).into_future());
            assert!(join_all(together).await.iter().all(Result::is_err));
            settle().await;
        }
        assert!(!channel.is_connected());
    });
}

#[test]
fn slow_calls_on_a_live_connection_do_not_retire_it() {
    simulate(async |sim| {
        let a = sim.node(A);
        let client = sim.client(&[A], |_| {});
        for _ in 0..5 {
            let together = (0..10).map(|_| client.call(slow(secs(100))).into_future());
            assert!(join_all(together).await.iter().all(Result::is_err));
            who(&client).await;
        }
        assert_eq!((a.accepted(), a.connections()), (1, 1));
    });
}

#[test]
fn a_server_that_accepts_and_never_answers_gets_one_call_at_a_time_until_it_does() {
    simulate(async |sim| {
        let (a, _b) = (sim.node(A), sim.node(B));
        let client = sim.client(&[A, B], |s| s.balance = Balance::RoundRobin);
        let steady_load = async |seconds: u64| {
            let before = a.seen.len();
            for _ in 0..seconds * 10 {
                client.call(ask()).forget().unwrap();
                sleep(ms(100)).await;
            }
            a.seen.len() - before
        };
        a.set(Mood::Hang);
        steady_load(15).await;
        let probes = steady_load(60).await;
        assert!((1..=5).contains(&probes), "{probes} of 600");
        assert!(log().iter().all(|line| line.starts_with("WARN")));

        a.set(Mood::Serve);
        steady_load(65).await;
        assert_eq!(steady_load(10).await, 50);
        assert!(log().pop().unwrap().contains("reachable again"));
    });
}

#[test]
fn a_server_in_doubt_still_comes_before_many_that_are_down() {
    simulate(async |sim| {
        let a = sim.node(A);
        let down = Vec::from_iter((1..=100).map(|host| format!("10.0.1.{host}:9876")));
        let addresses = Vec::from_iter(down.iter().map(String::as_str).chain([A]));
        let client = sim.client(&addresses, |s| {
            (s.balance, s.reconnect_on_call) = (Balance::LeastActive, false);
        });
        client.connect().await.unwrap();
        a.set(Mood::Hang);
        while a.accepted() < 2 {
            client.call(ask()).await.unwrap_err();
            sleep(ms(100)).await;
        }
        let before = a.seen.len();
        let _calls = [
            launch(client.call(ask())).await,
            launch(client.call(ask())).await,
        ];
        assert_eq!(a.seen.len(), before + 2);
    });
}

#[test]
fn a_close_for_idleness_by_either_side_goes_unnoticed_by_the_next_call() {
    for (server_limit, client_limit) in [(30, 0), (0, 30)] {
        simulate(async |sim| {
            let a = sim.node_with(A, |server| {
                server.configure(|s| s.connection.idle_timeout = secs(server_limit))
            });
            let client = sim.client(&[A], |s| {
                s.connection.idle_timeout = secs(client_limit);
                (s.retries, s.reconnect_on_call) = (0, false);
            });
            who(&client).await;
            let idler = match server_limit {
                0 => client.channels().remove(0),
                _ => a.server.channels().remove(0),
            };
            let reason = taking(secs(30), idler.closed()).await;
            assert_eq!(reason.to_string(), "it was idle for 30s");
            sleep(secs(5)).await;
            assert_eq!(at_once(who(&client)).await, A);
            assert_eq!((a.accepted(), log()), (2, Vec::new()));
        });
    }
}
