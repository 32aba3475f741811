//! Servers that are down for long, drop what they accept, or never return.

use std::sync::Arc;

use ringwire::{CallErrorKind, Event, Start};

use crate::sim::*;

#[test]
fn pauses_start_short_double_up_to_the_cap_and_are_jittered() {
    simulate(async |sim| {
        let (_client, attempts) = sim.watched(|s| s.start = Start::Background);
        sleep(secs(3600)).await;
        let gaps = attempts.gaps();
        for (index, gap) in gaps.iter().enumerate() {
            let full = ms(100 << index.min(10)).min(secs(5));
            assert!((full / 2..=full + ms(2)).contains(gap), "{index}: {gap:?}");
        }
        let capped = &gaps[10..];
        assert!(capped.iter().any(|gap| *gap < secs(3)));
        assert!(capped.iter().any(|gap| *gap > ms(4500)));
    });
}

#[test]
fn an_outage_is_logged_at_its_start_sparingly_once_as_an_error_and_at_its_end() {
    simulate(async |sim| {
        let _client = sim.client(&[A], |s| (s.start, s.connections) = (Start::Background, 4));
        settle().await;
        let [first] = &log()[..] else {
            panic!("{:#?}", log());
        };
        assert!(first.starts_with("WARN") && first.contains("refused") && first.contains(A));

        let errors = || log().iter().filter(|l| l.starts_with("ERROR")).count();
        sleep(secs(14 * 60)).await;
        assert_eq!(errors(), 0);
        sleep(secs(2 * 60)).await;
        assert_eq!(errors(), 1);
        sleep(secs(2 * 3600)).await;
        assert_eq!(errors(), 1);
        assert!((5..=10).contains(&log().len()), "{:#?}", log());

        let a = sim.node(A);
        sleep(secs(10)).await;
        let last = log().pop().unwrap();
        assert!(last.starts_with("INFO") && last.contains("reachable again after 81"));

        a.stop().await;
        sleep(secs(16 * 60)).await;
        assert_eq!(errors(), 2, "each outage has its own alarm");
    });
}

#[test]
fn a_bare_accept_neither_resets_the_backoff_nor_ends_the_outage() {
    simulate(async |sim| {
        let a = sim.node_with(A, |server| {
            server.on_event(|channel, event| {
                if matches!(event, Event::Connected) {
                    channel.close();
                }
            })
        });
        let (_client, attempts) = sim.watched(|s| s.start = Start::Background);
        sleep(secs(600)).await;
        assert_eq!(a.accepted(), attempts.len() as u64);
        assert!(attempts.gaps()[7..].iter().all(|gap| *gap >= ms(2500)));
        assert!((2..=6).contains(&log().len()), "{:#?}", log());
        assert!(log().iter().all(|line| line.starts_with("WARN")));

        a.stop().await;
        let _a = sim.node(A);
        sleep(secs(11)).await;
        assert!(log().pop().unwrap().contains("reachable again"));
    });
}

#[test]
fn a_connection_that_lasted_resets_the_backoff() {
    simulate(async |sim| {
        let (client, attempts) = sim.watched(|s| s.start = Start::Background);
        sleep(secs(60)).await;
        let a = sim.node(A);
        who(&client).await;
        sleep(secs(2)).await;
        let before = attempts.len();
        a.stop().await;
        sleep(ms(320)).await;
        assert!(attempts.len() >= before + 3);
    });
}

#[test]
fn calls_cut_the_backoff_short_but_cannot_cause_a_storm() {
    simulate(async |sim| {
        let (client, attempts) = sim.watched(|_| {});
        let start = Instant::now();
        while start.elapsed() < secs(30) {
            let calls = (0..20).map(|_| client.call(ask()).into_future());
            for outcome in futures_util::future::join_all(calls).await {
                assert_eq!(outcome.unwrap_err().kind(), CallErrorKind::CannotConnect);
            }
        }
        assert!(attempts.gaps()[1..].iter().all(|gap| *gap >= ms(100)));
        let _a = sim.node(A);
        assert_eq!(taking(ms(100), who(&client)).await, A);
    });
}

#[test]
fn removing_closing_or_dropping_stops_the_attempts() {
    for way in ["remove", "close", "drop"] {
        simulate(async |sim| {
            let (client, attempts) = sim.watched(|s| s.start = Start::Background);
            sleep(secs(60)).await;
            let mut client = Some(client);
            match way {
                "remove" => client.as_ref().unwrap().set_endpoints(endpoints(&[])),
                "close" => client.as_ref().unwrap().close().await,
                _ => drop(client.take()),
            }
            let before = attempts.len();
            sleep(secs(600)).await;
            assert_eq!(attempts.len(), before, "{way}");
        });
    }
}

#[test]
fn addresses_that_left_leave_no_task_and_a_dropped_client_leaves_nothing() {
    simulate(async |sim| {
        let tasks = || {
            let executor = tokio::runtime::Handle::current();
            executor.metrics().num_alive_tasks()
        };
        let (at_first, token) = (tasks(), Arc::new(()));
        let held = token.clone();
        let client = sim.builder(&[], |s| s.start = Start::Background);
        let client = client.on_event(move |_, _| _ = held.clone());
        let client = client.build().unwrap();
        let empty = tasks();
        for port in 1..=100 {
            client.set_endpoints([endpoint(&format!("10.0.0.9:{port}"))]);
            sleep(secs(1)).await;
        }
        assert_eq!(tasks(), empty + 1);
        drop(client);
        settle().await;
        assert_eq!((tasks(), Arc::strong_count(&token)), (at_first, 1));
    });
}
