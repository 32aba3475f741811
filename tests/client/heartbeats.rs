//! What Dubbo's transport frames add: heartbeats, and the read-only event.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use ringwire::dubbo::{Client, Dubbo};
use ringwire::{Balance, CallErrorKind, ClientSettings, CloseReason, Server};
use tokio::time::Instant;

use crate::sim::*;
use crate::wire::Wire;

/// Providers 0 and 1, at [`A`] and [`B`], which close a connection that is idle for 61 s.
fn cluster(
    sim: &Sim,
    delay: Duration,
    change: impl FnOnce(&mut ClientSettings),
) -> ([Server; 2], Client) {
    let servers = [(0, A), (1, B)].map(|(number, address)| {
        let server = Server::builder().runtime(sim.0.runtime());
        let server = server.configure(|s| s.connection.idle_timeout = secs(61));
        let server = server.router(Dubbo::router(number, delay));
        server.bind(socket(address)).unwrap().start().unwrap()
    });
    let client = Client::builder().runtime(sim.0.runtime()).configure(change);
    let client = client.endpoints(endpoints(&[A, B])).build().unwrap();
    (servers, client)
}

async fn provider(client: &Client) -> usize {
    Dubbo::served_by(client.call(Dubbo::request()).await.unwrap())
}

#[test]
fn heartbeats_keep_a_connection_open_that_has_never_had_a_call() {
    simulate(async |sim| {
        let (_servers, client) = cluster(&sim, ms(0), |_| {});
        client.connect().await.unwrap();
        sleep(secs(3600)).await;
        let opened = client.metrics().connections_opened;
        assert_eq!((opened, client.channels().len()), (2, 2));
    });
}

#[test]
fn a_heartbeat_timeout_that_is_set_alone_brings_heartbeats_forward() {
    simulate(async |sim| {
        let (_servers, client) = cluster(&sim, ms(0), |s| {
            s.connection.heartbeat_timeout = Some(secs(30));
        });
        client.connect().await.unwrap();
        sleep(secs(600)).await;
        assert_eq!(client.metrics().connections_opened, 2);
    });
}

#[test]
fn a_heartbeat_slower_than_the_servers_limit_costs_no_call() {
    simulate(async |sim| {
        let (servers, client) = cluster(&sim, ms(0), |s| {
            (s.connection.heartbeat, s.retries) = (Some(secs(90)), 0);
        });
        provider(&client).await;
        let reason = servers[0].channels()[0].closed().await;
        assert_eq!(reason.to_string(), "it was idle for 61s");
        sleep(secs(1)).await;
        assert_eq!(at_once(provider(&client)).await, 0);
    });
}

#[test]
fn a_silent_peer_is_declared_dead_at_the_limit_and_its_calls_end_then() {
    for (timeout, limit) in [(None, secs(30)), (Some(secs(25)), secs(25))] {
        simulate(async |sim| {
            let (_servers, client) = cluster(&sim, ms(0), |s| {
                (s.connection.heartbeat, s.connection.heartbeat_timeout) =
                    (Some(secs(10)), timeout);
                s.calls.timeout = secs(600);
            });
            provider(&client).await;
            let channel = client.channels().remove(0);
            sim.cut(A);
            let once = launch(client.call(Dubbo::request())).await;
            let repeatable = launch(client.call(Dubbo::request()).idempotent()).await;
            let reason = taking(limit, channel.closed()).await;
            assert!(matches!(reason, CloseReason::Unresponsive), "{reason}");
            let error = at_once(once).await.unwrap_err();
            assert_eq!(error.kind(), CallErrorKind::ConnectionClosed);
            assert_eq!(Dubbo::served_by(at_once(repeatable).await.unwrap()), 1);
        });
    }
}

#[test]
fn a_call_slower_than_the_heartbeat_limit_succeeds_on_a_live_connection() {
    simulate(async |sim| {
        let (_servers, client) = cluster(&sim, secs(500), |s| s.calls.timeout = secs(600));
        assert_eq!(provider(&client).await, 0);
        assert_eq!(client.metrics().connections_opened, 1);
    });
}

#[test]
fn after_the_read_only_event_a_connection_finishes_its_calls_and_takes_no_more() {
    simulate(async |sim| {
        let ([first, _second], client) = cluster(&sim, secs(2), |s| s.retries = 0);
        let pending = launch(client.call(Dubbo::request())).await;
        let old = client.channels().remove(0);
        let drained = launch(async move { first.drain().await }).await;
        assert_eq!(provider(&client).await, 1);
        assert_eq!(Dubbo::served_by(pending.await.unwrap()), 0);
        assert!(matches!(at_once(old.closed()).await, CloseReason::Peer));
        at_once(drained).await;
    });
}

/// A stopping Java provider closes its connections a moment before its port. One that is made in between
/// hears no notice, and would lose its calls.
#[test]
fn a_provider_that_went_away_is_avoided_until_its_port_has_closed_or_a_connection_has_lasted() {
    for port_closes in [true, false] {
        simulate(async |sim| {
            let ([first, _second], client) = cluster(&sim, ms(0), |s| {
                (s.balance, s.retries) = (Balance::RoundRobin, 0);
            });
            let listen = |number| {
                let server = Server::builder().runtime(sim.0.runtime());
                let server = server.router(Dubbo::router(number, ms(0)));
                server.bind(socket(A)).unwrap().start().unwrap()
            };
            let providers =
                async || BTreeSet::from([provider(&client).await, provider(&client).await]);
            client.connect().await.unwrap();
            settle().await;
            let drained = launch(async move { first.drain().await }).await;
            let open_port = listen(2);
            drained.await;

            for _ in 0..2 {
                sleep(secs(1)).await;
                assert_eq!(providers().await, [1].into());
                let [unwarned] = open_port.channels().try_into().unwrap();
                unwarned.close();
            }
            if port_closes {
                open_port.stop().await;
                sleep(secs(1)).await;
                let _restarted = listen(3);
                sleep(secs(2)).await;
                assert_eq!(providers().await, [1, 3].into());
            } else {
                sleep(secs(4)).await;
                assert_eq!(providers().await, [1].into());
                sleep(secs(2)).await;
                assert_eq!(providers().await, [1, 2].into());
            }
        });
    }
}

#[test]
fn a_drain_ends_after_a_quiet_second_with_an_idle_client_attached() {
    simulate(async |sim| {
        let ([first, _second], client) = cluster(&sim, ms(0), |_| {});
        assert_eq!(provider(&client).await, 0);
        taking(secs(1), first.drain()).await;
    });
}

#[test]
fn a_client_with_nowhere_else_to_go_does_not_hold_up_a_drain() {
    for restarts in [false, true] {
        simulate(async |sim| {
            let ([first, _], client) = cluster(&sim, ms(300), |s| s.retries = 0);
            let client = client.at(A);
            // The calls overlap, so the server always owes a reply.
            let calls = launch(join_all((0..50).map(move |nth| {
                let client = client.clone();
                async move {
                    sleep(ms(100) * nth).await;
                    client.call(Dubbo::request()).await.map(Dubbo::served_by)
                }
            })));
            let calls = calls.await;
            sleep(ms(950)).await;
            let (since, server) = (Instant::now(), first.clone());
            let drained = launch(async move { server.drain().await }).await;
            let _successor = restarts.then(|| {
                let server = Server::builder().runtime(sim.0.runtime());
                let server = server.router(Dubbo::router(2, ms(0)));
                server.bind(socket(A)).unwrap().start().unwrap()
            });
            drained.await;
            assert!(since.elapsed() < secs(2), "{:?}", since.elapsed());
            assert!(first.cut_off().is_none());

            let outcomes = calls.await;
            assert_eq!(outcomes[10].as_ref().ok(), Some(&0));
            assert_eq!(outcomes[49].as_ref().ok(), restarts.then_some(&2));
            for error in outcomes.into_iter().filter_map(Result::err) {
                assert!(!restarts && !error.may_have_run(), "{error}");
            }
        });
    }
}
