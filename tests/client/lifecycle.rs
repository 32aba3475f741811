use ringwire::rocketmq::Client;
use ringwire::{CallErrorKind, ClientSettings, CloseReason, Error, Event, Start, block_on};

use crate::sim::*;
use crate::support::{echo, echo_router, eventually, on_each_backend, serve};

#[test]
fn a_lazy_client_connects_on_its_first_call() {
    simulate(async |sim| {
        let (a, b) = (sim.node(A), sim.node(B));
        let client = sim.client(&[A, B], |_| {});
        sleep(secs(60)).await;
        assert_eq!(a.accepted(), 0);
        assert_eq!(at_once(who(&client)).await, A);
        assert_eq!((a.accepted(), b.accepted()), (1, 0));
    });
}

#[test]
fn a_background_start_keeps_trying_until_the_server_is_there() {
    simulate(async |sim| {
        let _client = sim.client(&[A], |s| s.start = Start::Background);
        sleep(secs(60)).await;
        let a = sim.node(A);
        sleep(secs(5)).await;
        assert_eq!(a.connections(), 1);
    });
}

#[test]
fn a_checked_start_needs_one_endpoint_that_answers() {
    on_each_backend(|runtime| {
        // Bound and not listening, so it refuses and nobody else can take the port.
        let closed = tokio::net::TcpSocket::new_v4().unwrap();
        closed.bind(socket("127.0.0.1:0")).unwrap();
        let closed = closed.local_addr().unwrap();
        let checked = |addresses: &[_]| {
            let client = Client::builder().runtime(runtime);
            let client = client.endpoints(addresses.iter().copied());
            let client =
                client.configure(|s| (s.start, s.connect_timeout) = (Start::Check, secs(30)));
            client.build()
        };
        let Err(Error::Connect(error)) = checked(&[closed]) else {
            panic!("it started without a server");
        };
        assert_eq!(error.kind(), CallErrorKind::CannotConnect);
        assert_eq!(error.peer(), Some(&*closed.to_string()));
        assert!(error.to_string().contains("refused"), "{error}");

        let server = serve(runtime, echo_router());
        let client = checked(&[closed, server.local_addr()]).unwrap();
        assert_eq!(client.channels().len(), 1);
        let reply = client.call(echo("x")).timeout(secs(30)).wait();
        assert_eq!(reply.unwrap().body(), b"x");
        block_on(client.close());
        eventually("the server sees the close", || server.channels().is_empty());
    });
}

#[test]
fn both_timeouts_can_be_changed_while_running() {
    simulate(async |sim| {
        let _a = sim.node(A);
        let client = sim.client(&[A], |s| s.reconnect = false);
        sim.cut(A);
        let error = taking(secs(3), client.connect()).await.unwrap_err();
        assert!(error.to_string().contains("no answer within 3s"), "{error}");
        sleep(secs(1)).await;
        client.set_connect_timeout(ms(700));
        client.set_connect_timeout(ms(0));
        taking(ms(700), client.connect()).await.unwrap_err();

        sim.mend(A);
        client.connect().await.unwrap();
        client.set_timeout(secs(9));
        client.set_timeout(secs(0));
        let error = taking(secs(9), client.call(slow(secs(60)))).await;
        assert_eq!(error.unwrap_err().kind(), CallErrorKind::TimedOut);
    });
}

#[test]
fn a_call_does_not_wait_out_a_longer_connect_timeout() {
    simulate(async |sim| {
        sim.cut(A);
        let client = sim.client(&[A], |_| {});
        let call = client.call(ask()).timeout(ms(200));
        let error = taking(ms(200), call).await.unwrap_err();
        assert_eq!(error.kind(), CallErrorKind::CannotConnect);
        assert!(!error.may_have_run());
    });
}

#[test]
fn a_lost_connection_is_replaced_in_the_background_at_once() {
    simulate(async |sim| {
        let a = sim.node(A);
        let client = sim.client(&[A], |_| {});
        who(&client).await;
        sleep(secs(10)).await;
        a.server.channels()[0].close();
        sleep(ms(10)).await;
        assert_eq!((a.accepted(), client.channels().len()), (2, 1));
    });
}

#[test]
fn without_background_reconnect_the_next_call_connects() {
    simulate(async |sim| {
        let a = sim.node(A);
        let client = sim.client(&[A], |s| s.reconnect = false);
        who(&client).await;
        a.server.channels()[0].close();
        sleep(secs(60)).await;
        assert_eq!(a.accepted(), 1);
        assert_eq!(at_once(who(&client)).await, A);
    });
}

#[test]
fn without_reconnect_on_call_a_call_fails_at_once_until_the_background_has_connected() {
    simulate(async |sim| {
        let a = sim.node(A);
        let (client, attempts) = sim.watched(|s| s.reconnect_on_call = false);
        who(&client).await;
        a.stop().await;
        sleep(secs(60)).await;
        let (_a, before) = (sim.node(A), attempts.len());
        let error = at_once(client.call(ask())).await.unwrap_err();
        assert_eq!(error.kind(), CallErrorKind::CannotConnect);
        assert_eq!(attempts.len(), before);
        sleep(secs(5)).await;
        assert_eq!(who(&client).await, A);
    });
}

fn by_hand(settings: &mut ClientSettings) {
    (settings.reconnect, settings.reconnect_on_call) = (false, false);
    settings.connections = 3;
}

#[test]
fn with_neither_kind_of_reconnect_connect_restores_every_connection() {
    simulate(async |sim| {
        let a = sim.node(A);
        let client = sim.client(&[A], by_hand);
        client.connect().await.unwrap();
        a.stop().await;
        let a = sim.node(A);
        sleep(secs(60)).await;
        at_once(client.call(ask())).await.unwrap_err();
        client.connect().await.unwrap();
        settle().await;
        assert_eq!(a.connections(), 3);
    });
}

#[test]
fn reconnect_replaces_the_connection_and_lets_its_calls_finish() {
    simulate(async |sim| {
        let a = sim.node(A);
        let client = sim.client(&[A], |_| {});
        let pending = launch(client.call(slow(secs(2)))).await;
        let old = client.channels().remove(0);
        client.connect().await.unwrap();
        assert_eq!(a.accepted(), 1);
        at_once(client.reconnect()).await.unwrap();
        settle().await;
        assert_eq!(a.connections(), 2);
        assert_eq!(by(pending.await), A);
        assert!(matches!(at_once(old.closed()).await, CloseReason::Local));
        assert_eq!(who(&client).await, A);
        assert_eq!(a.accepted(), 2);
    });
}

#[test]
fn a_call_that_waits_for_a_connection_survives_a_reconnect() {
    simulate(async |sim| {
        let _a = sim.node(A);
        sim.cut(A);
        let client = sim.client(&[], |s| s.retries = 0).at(A);
        let pending = launch(client.call(ask())).await;
        let again = client.clone();
        let reconnected = launch(async move { again.reconnect().await }).await;
        sim.mend(A);
        reconnected.await.unwrap();
        assert_eq!(by(pending.await), A);
    });
}

#[test]
fn disconnect_holds_until_connect_even_for_new_addresses() {
    simulate(async |sim| {
        let (a, b) = (sim.node(A), sim.node(B));
        let client = sim.client(&[A], |s| {
            (s.start, s.reconnect_on_call) = (Start::Background, false);
        });
        let pending = launch(client.call(slow(secs(1)))).await;
        client.disconnect();
        client.set_endpoints(endpoints(&[A, B]));
        assert_eq!(by(pending.await), A);
        sleep(secs(60)).await;
        assert_eq!((a.connections(), a.accepted(), b.accepted()), (0, 1, 0));
        for client in [client.clone(), client.at(C)] {
            let error = at_once(client.call(ask())).await.unwrap_err();
            assert!(error.to_string().contains("told to disconnect"), "{error}");
        }
        client.connect().await.unwrap();
        settle().await;
        assert_eq!((a.connections(), b.connections()), (1, 1));
    });
}

#[test]
fn calls_after_a_disconnect_use_the_whole_cluster_again() {
    simulate(async |sim| {
        let _nodes = [A, B, C].map(|address| sim.node(address));
        let client = sim.client(&[A, B, C], |s| s.balance = ringwire::Balance::RoundRobin);
        client.connect().await.unwrap();
        client.disconnect();
        settle().await;
        assert!(client.channels().is_empty());
        assert_eq!(shares(&client, 30).await, [10, 10, 10]);
    });
}

#[test]
fn one_address_can_be_disconnected_and_reconnected_alone() {
    simulate(async |sim| {
        let (a, b) = (sim.node(A), sim.node(B));
        let client = sim.client(&[A, B], |s| s.reconnect_on_call = false);
        client.connect().await.unwrap();
        settle().await;
        client.at(A).disconnect();
        assert_eq!(who(&client).await, B);
        settle().await;
        assert_eq!((a.connections(), b.connections()), (0, 1));
        client.at(A).reconnect().await.unwrap();
        settle().await;
        assert_eq!((a.connections(), b.accepted()), (1, 1));
    });
}

#[test]
fn close_ends_calls_and_connections_for_good() {
    simulate(async |sim| {
        let a = sim.node(A);
        let client = sim.client(&[A], |_| {});
        let pending = launch(client.call(slow(secs(2))).idempotent()).await;
        at_once(client.close()).await;
        let error = at_once(pending).await.unwrap_err();
        assert_eq!(error.kind(), CallErrorKind::ConnectionClosed);
        assert!(error.may_have_run() && client.channels().is_empty());
        for client in [client.clone(), client.at(A)] {
            let error = at_once(client.call(ask())).await.unwrap_err();
            assert!(
                error.to_string().contains("the client is closed"),
                "{error}"
            );
            client.reconnect().await.unwrap_err();
        }
        client.set_endpoints(endpoints(&[A]));
        sleep(secs(60)).await;
        assert_eq!((a.accepted(), a.connections()), (1, 0));
    });
}

#[test]
fn a_close_that_is_dropped_early_still_sends_and_closes() {
    simulate(async |sim| {
        let (a, client) = (sim.node(A), sim.client(&[A], |_| {}));
        client.send(ask()).forget().unwrap();
        assert!(futures_util::FutureExt::now_or_never(client.close()).is_none());
        sleep(secs(60)).await;
        assert_eq!((a.seen.len(), a.connections()), (1, 0));
    });
}

/// Ends the client's use of the address at each step of an attempt that is about to succeed.
#[test]
fn a_connection_that_completes_too_late_is_closed() {
    for (steps, close) in (0..12).flat_map(|steps| [(steps, true), (steps, false)]) {
        simulate(async |sim| {
            let a = sim.node(A);
            sim.cut(A);
            let client = sim.client(&[A], |s| s.start = Start::Background);
            settle().await;
            sim.mend(A);
            for _ in 0..steps {
                tokio::task::yield_now().await;
            }
            match close {
                true => client.close().await,
                false => client.set_endpoints(endpoints(&[])),
            }
            sleep(secs(2)).await;
            assert_eq!(a.connections(), 0, "after {steps} steps");
            assert!(steps < 11 || a.accepted() == 1);
        });
    }
}

#[test]
fn dropping_the_last_handle_closes_the_client_after_its_calls() {
    simulate(async |sim| {
        let a = sim.node(A);
        let call = sim.client(&[A], |_| {}).call(slow(secs(1)));
        assert_eq!(by(call.await), A);
        sleep(secs(60)).await;
        assert_eq!((a.accepted(), a.connections()), (1, 0));
    });
}

#[test]
fn each_connection_has_its_events_in_order() {
    simulate(async |sim| {
        let a = sim.node_with(A, |server| {
            server.configure(|s| s.connection.idle_timeout = secs(0))
        });
        let events = Record::new();
        let record = events.clone();
        let client = sim.builder(&[A], |_| {}).on_event(move |channel, event| {
            assert_eq!(channel.peer_addr(), socket(A));
            record.push(match event {
                Event::Closed(reason) => reason.to_string(),
                other => format!("{other:?}"),
            });
        });
        let client = client.build().unwrap();
        who(&client).await;
        a.server.channels()[0].close();
        sleep(secs(200)).await;
        who(&client).await;
        client.close().await;
        let expected = [
            "Connected",
            "the peer closed it",
            "Connected",
            "Idle",
            "it was idle for 120s",
            "Connected",
            "it was closed on this side",
        ];
        assert_eq!(events.items(), expected);
    });
}

#[test]
fn settings_that_cannot_work_are_refused_by_name() {
    simulate(async |sim| {
        let refusal = |change: fn(&mut ClientSettings)| {
            sim.builder(&[A], change).build().unwrap_err().to_string()
        };
        assert!(refusal(|s| s.connections = 0).contains("connections"));
        assert!(refusal(|s| s.connect_timeout = ms(0)).contains("connect_timeout"));
        assert!(refusal(|s| s.reconnect_min = secs(6)).contains("reconnect_max"));
        assert!(refusal(|s| s.retry_budget = f64::NAN).contains("retry_budget"));
        assert!(refusal(|s| s.calls.timeout = ms(0)).contains("timeout"));
    });
}

#[test]
fn the_longest_durations_overflow_nothing() {
    simulate(async |sim| {
        let (a, forever) = (sim.node(A), std::time::Duration::MAX);
        let client = sim.client(&[A], |s| {
            (s.connect_timeout, s.reconnect_max, s.evict_after) = (forever, forever, forever);
            (s.calls.timeout, s.attempt_timeout, s.outage_alarm) = (forever, forever, forever);
            s.backoff = ringwire::Backoff::Exponential(forever);
        });
        client.connect().await.unwrap();
        a.set(Mood::Hang);
        for _ in 0..3 {
            client.call(ask()).timeout(secs(1)).await.unwrap_err();
        }
        a.set(Mood::Serve);
        assert_eq!(by(client.call(ask()).idempotent().await), A);
    });
}
