//! Which endpoint gets a call.

use futures_util::future::join_all;
use ringwire::rocketmq::{Client, code};
use ringwire::{Backoff, Balance, CallErrorKind};

use crate::sim::*;

fn weighted(sim: &Sim, balance: Balance, weights: [u32; 3]) -> ([Node; 3], Client) {
    let client = sim.client(&[], |s| s.balance = balance);
    let list = endpoints(&[A, B, C]).into_iter().zip(weights);
    client.set_endpoints(list.map(|(endpoint, weight)| endpoint.with_weight(weight)));
    ([A, B, C].map(|address| sim.node(address)), client)
}

#[test]
fn an_address_that_drops_syns_cannot_use_up_the_deadline() {
    simulate(async |sim| {
        let (a, _b) = (sim.node(A), sim.node(B));
        sim.cut(A);
        let client = sim.client(&[A, B], |_| {});
        assert_eq!(taking(ms(1500), who(&client)).await, B);
        assert_eq!(at_once(who(&client)).await, B);
        sim.mend(A);
        sleep(secs(10)).await;
        assert_eq!((who(&client).await.as_str(), a.connections()), (B, 1));
    });
}

#[test]
fn an_endpoint_that_is_always_busy_or_late_is_passed_over_until_it_recovers() {
    let balances = [
        Balance::Sticky,
        Balance::Random,
        Balance::RoundRobin,
        Balance::LeastActive,
    ];
    for mood in [
        Mood::Answer(code::SYSTEM_BUSY),
        Mood::Slow(secs(4)),
        Mood::Hang,
    ] {
        for balance in balances {
            simulate(async |sim| {
                let ([a, _b, _c], client) = weighted(&sim, balance, [100; 3]);
                a.set(mood);
                for _ in 0..1000 {
                    _ = client.call(ask()).retries(0).await;
                    sleep(ms(200)).await;
                }
                assert!(
                    (3..20).contains(&a.seen.len()),
                    "{balance:?}: {}",
                    a.seen.len()
                );
                a.set(Mood::Serve);
                sleep(secs(60)).await;
                let share = shares(&client, 90).await[0];
                assert_eq!(share > 10, balance != Balance::Sticky, "{balance:?}");
            });
        }
    }
}

#[test]
fn after_an_outage_of_all_the_first_to_recover_does_not_get_all_calls() {
    simulate(async |sim| {
        let (nodes, client) = weighted(&sim, Balance::RoundRobin, [100; 3]);
        (nodes.iter()).for_each(|it| it.set(Mood::Answer(code::SYSTEM_BUSY)));
        for _ in 0..1000 {
            client.call(ask()).await.unwrap();
            sleep(ms(200)).await;
        }
        nodes.iter().for_each(|it| it.set(Mood::Serve));
        let shares = shares(&client, 90).await;
        assert!(shares.iter().all(|it| *it <= 46), "{shares:?}");
        sleep(secs(2)).await;
        assert_eq!(crate::sim::shares(&client, 90).await, [30; 3]);
    });
}

#[test]
fn timeouts_that_are_not_the_endpoints_fault_do_not_move_calls() {
    simulate(async |sim| {
        let (_nodes, client) = weighted(&sim, Balance::Sticky, [100; 3]);
        let poll = |client: &Client| client.call(slow(secs(2))).timeout(secs(1));
        assert_eq!(who(&client).await, A);
        for _ in 0..10 {
            client.call(ask()).timeout(ms(0)).await.unwrap_err();
        }
        assert_eq!(who(&client).await, A);
        join_all((0..10).map(|_| poll(&client).into_future())).await;
        assert_eq!(who(&client).await, A);
        for _ in 0..10 {
            poll(&client.at(A)).await.unwrap_err();
        }
        assert_eq!(who(&client).await, A);
    });
}

#[test]
fn one_way_requests_and_heartbeats_do_not_hide_that_an_endpoint_is_busy() {
    simulate(async |sim| {
        let ([a, _b, _c], client) = weighted(&sim, Balance::Sticky, [100; 3]);
        for _ in 0..5 {
            a.set(Mood::Serve);
            who(&client.at(A)).await;
            a.set(Mood::Answer(code::SYSTEM_BUSY));
            client.send(ask()).await.unwrap();
            client.call(ask()).retries(0).await.unwrap();
        }
        assert_eq!(by(client.call(ask()).retries(0).await), B);
    });
}

#[test]
fn a_restarted_endpoint_is_judged_afresh() {
    simulate(async |sim| {
        let ([a, _b, _c], client) = weighted(&sim, Balance::RoundRobin, [100; 3]);
        a.set(Mood::Answer(code::SYSTEM_BUSY));
        while a.seen.len() < 12 {
            who(&client).await;
            sleep(ms(200)).await;
        }
        a.stop().await;
        sleep(secs(2)).await;
        let a = sim.node(A);
        sleep(secs(5)).await;
        assert_eq!(shares(&client, 90).await, [30; 3]);

        a.set(Mood::Answer(code::SYSTEM_BUSY));
        for _ in 0..40 {
            who(&client).await;
            sleep(ms(10)).await;
        }
        assert_eq!(a.seen.len(), 30 + 5);
    });
}

#[test]
fn an_endpoint_that_is_busy_now_and_then_keeps_its_share() {
    simulate(async |sim| {
        let ([a, _b, _c], client) = weighted(&sim, Balance::RoundRobin, [100; 3]);
        for round in 0..100 {
            a.set([Mood::Serve, Mood::Answer(code::SYSTEM_BUSY)][usize::from(round % 5 > 0)]);
            for _ in 0..3 {
                client.call(ask()).retries(0).await.unwrap();
            }
        }
        assert_eq!(a.seen.len(), 100);
    });
}

#[test]
fn turns_go_on_when_the_same_list_is_set_again() {
    simulate(async |sim| {
        let (nodes, client) = weighted(&sim, Balance::RoundRobin, [100; 3]);
        for _ in 0..30 {
            client.set_endpoints(endpoints(&[A, B, C]));
            who(&client).await;
        }
        assert_eq!(nodes.map(|it| it.seen.len()), [10; 3]);
    });
}

#[test]
fn calls_to_a_dead_address_leave_the_retry_budget_to_others() {
    simulate(async |sim| {
        let (a, _b) = (sim.node(A), sim.node(B));
        a.set(Mood::Answer(code::SYSTEM_BUSY));
        let client = sim.client(&[A, B], |s| s.backoff = Backoff::Linear(ms(10)));
        for _ in 0..201 {
            client.at(C).call(ask()).await.unwrap_err();
        }
        assert_eq!(who(&client).await, B);
    });
}

#[test]
fn failover_sticks_to_the_last_success_even_when_the_list_changes() {
    simulate(async |sim| {
        let ([a, b, _c], client) = weighted(&sim, Balance::Sticky, [100; 3]);
        assert_eq!(shares(&client, 5).await, [5, 0, 0]);
        a.stop().await;
        assert_eq!(at_once(shares(&client, 5)).await, [0, 5, 0]);
        let _a = sim.node(A);
        sleep(secs(10)).await;
        client.set_endpoints(endpoints(&[A, C, B]));
        assert_eq!(shares(&client, 5).await, [0, 5, 0]);
        b.stop().await;
        assert_eq!(shares(&client, 5).await, [5, 0, 0]);
    });
}

#[test]
fn round_robin_follows_the_weights_exactly_and_interleaves() {
    simulate(async |sim| {
        let (_nodes, client) = weighted(&sim, Balance::RoundRobin, [4, 2, 2]);
        for _ in 0..20 {
            assert_eq!(shares(&client, 4).await, [2, 1, 1]);
        }
    });
}

#[test]
fn round_robin_is_even_soon_after_the_weights_are_lowered() {
    simulate(async |sim| {
        let (_nodes, client) = weighted(&sim, Balance::RoundRobin, [100; 3]);
        who(&client).await;
        client.set_endpoints([A, B, C].map(|it| endpoint(it).with_weight(1)));
        assert!(
            shares(&client, 150)
                .await
                .iter()
                .all(|it| it.abs_diff(50) <= 2)
        );
    });
}

#[test]
fn random_follows_the_weights() {
    for balance in [Balance::Random, Balance::LeastActive] {
        simulate(async |sim| {
            let (_nodes, client) = weighted(&sim, balance, [600, 300, 100]);
            let shares = shares(&client, 2000).await;
            for (share, expected) in shares.into_iter().zip([1200, 600, 200]) {
                assert!(share.abs_diff(expected) < 90, "{shares:?}");
            }
        });
    }
}

#[test]
fn least_active_gives_a_slow_endpoint_few_calls() {
    simulate(async |sim| {
        let (nodes, client) = weighted(&sim, Balance::LeastActive, [100; 3]);
        for (node, delay) in nodes.iter().zip([500, 10, 10]) {
            node.set(Mood::Slow(ms(delay)));
        }
        let callers = join_all((0..6).map(|_| shares(&client, usize::MAX)));
        tokio::time::timeout(secs(5), callers).await.unwrap_err();
        let [slow, quick, other] = nodes.map(|node| node.seen.len());
        assert!(
            (10..=25).contains(&slow) && quick.min(other) > 800,
            "{slow} {quick} {other}"
        );
    });
}

#[test]
fn an_endpoint_without_weight_is_the_last_resort() {
    for balance in [
        Balance::Sticky,
        Balance::Random,
        Balance::RoundRobin,
        Balance::LeastActive,
    ] {
        simulate(async |sim| {
            let ([_a, b, _c], client) = weighted(&sim, balance, [0, 1, 0]);
            assert_eq!(shares(&client, 20).await, [0, 20, 0]);
            b.stop().await;
            assert_eq!(shares(&client, 20).await[1], 0);
        });
    }
}

#[test]
fn a_failing_endpoint_is_set_aside_and_returns_after_a_probe() {
    for reconnect in [true, false] {
        simulate(async |sim| {
            let (_a, b, _c) = (sim.node(A), sim.node(B), sim.node(C));
            let client = sim.client(&[A, B, C], |s| {
                (s.balance, s.reconnect) = (Balance::RoundRobin, reconnect);
            });
            shares(&client, 3).await;
            b.stop().await;
            sleep(secs(60)).await;
            assert_eq!(at_once(shares(&client, 20)).await[1], 0);
            let _b = sim.node(B);
            sleep(secs(5)).await;
            assert!(shares(&client, 30).await.iter().all(|share| *share >= 9));
        });
    }
}

#[test]
fn the_filter_keeps_endpoints_with_all_of_its_metadata() {
    simulate(async |sim| {
        let _nodes = [A, B, C].map(|address| sim.node(address));
        let client = sim.client(&[], |s| {
            s.balance = Balance::RoundRobin;
            s.filter.insert("zone".into(), "east".into());
            s.filter.insert("tag".into(), "blue".into());
        });
        let place = |address, zone| endpoint(address).with_metadata("zone", zone);
        let blue = |address, zone| place(address, zone).with_metadata("tag", "blue");
        client.set_endpoints([place(A, "east"), blue(B, "east"), blue(C, "west")]);
        assert_eq!(shares(&client, 6).await, [0, 6, 0]);
        client.set_endpoints([blue(C, "west")]);
        let error = at_once(client.call(ask())).await.unwrap_err();
        assert!(
            error.to_string().contains("its filter removes all 1"),
            "{error}"
        );
    });
}

#[test]
fn an_address_that_leaves_the_list_finishes_its_calls_and_gets_no_more() {
    simulate(async |sim| {
        let (a, b, _c) = (sim.node(A), sim.node(B), sim.node(C));
        let client = sim.client(&[A, B], |_| {});
        client.connect().await.unwrap();
        let pending = launch(client.call(slow(secs(2)))).await;
        client.set_endpoints(endpoints(&[B, C, B]));
        assert_eq!(client.endpoints(), endpoints(&[B, C]));
        assert_eq!(shares(&client, 4).await, [0, 4, 0]);
        assert_eq!(by(pending.await), A);
        settle().await;
        assert_eq!((a.connections(), a.seen.len(), b.accepted()), (0, 1, 1));
    });
}

#[test]
fn only_the_first_of_a_long_list_of_endpoints_are_named() {
    simulate(async |sim| {
        let all = Vec::from_iter((1..=1000).map(|port| format!("10.0.0.1:{port}")));
        let client = sim.client(&Vec::from_iter(all.iter().map(String::as_str)), |_| {});
        assert!(format!("{client:?}").ends_with(",10.0.0.1:8 and 992 more)"));
    });
}

#[test]
fn broadcast_calls_all_at_once_and_has_an_outcome_for_each() {
    simulate(async |sim| {
        let _nodes = (sim.node(A), sim.node(C));
        let client = sim.client(&[A, B, C], |_| {});
        let all = client.broadcast(|one| one.call(slow(secs(1))));
        let outcomes = taking(secs(1), all).await;
        let (listed, mut outcomes): (Vec<_>, Vec<_>) = outcomes.into_iter().unzip();
        assert_eq!(listed, endpoints(&[A, B, C]));
        let failed = outcomes.remove(1).unwrap_err();
        assert_eq!(failed.kind(), CallErrorKind::CannotConnect);
        assert_eq!(outcomes.into_iter().map(by).collect::<Vec<_>>(), [A, C]);
    });
}
