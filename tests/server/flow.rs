//! Pausing a channel's requests, and waiting until it is writable.

use std::time::Duration;

use ringwire::rocketmq::{Client, Command, Router, code};
use ringwire::testing::{RawStream, World, simulate};
use ringwire::{Channel, CloseReason, Server, block_on};
use tokio::time::{sleep, timeout};

use crate::kit::{Record, WORK, assert_contains, client_with, simulated};
use crate::support::{
    PATIENCE, echo, echo_router, eventually, on_each_backend, request_frame, serve,
};
use crate::work::frames;

/// Records each request's number, and pauses at the first.
fn pausing_router() -> (Router, Record<u32>) {
    let seen = Record::new();
    let list = seen.clone();
    let router = echo_router().route(WORK, async move |request| {
        let number = request.parse_ext("number")?;
        if number == 0 {
            request.channel().pause_reading();
        }
        list.push(number);
        Ok(Command::new(0))
    });
    (router, seen)
}

fn numbered(number: u32) -> Command {
    Command::new(WORK)
        .with_ext("number", number)
        .with_body(vec![0; 1000])
}

#[test]
fn a_pause_holds_back_even_the_requests_of_the_same_read_and_loses_none() {
    on_each_backend(|runtime| {
        let (router, seen) = pausing_router();
        let server = serve(runtime, router);
        let client = client_with(&server, |_| {});
        (0..5000).for_each(|number| client.send(numbered(number)).forget().unwrap());
        assert_eq!(seen.take_at(1), [0]);
        client_with(&server, |_| {})
            .call(echo("another"))
            .wait()
            .unwrap();
        assert_eq!(seen.len(), 0);
        server.channels()[0].resume_reading();
        assert!(seen.take_at(4999).into_iter().eq(1..5000));
    });
}

#[test]
fn a_pause_slows_the_peer_and_is_not_idleness() {
    simulate(1, async |world| {
        let (router, seen) = pausing_router();
        let server = simulated(&world, Server::builder().router(router));
        let stream = world.connect(server.local_addr()).await.unwrap();
        let flood = Vec::from_iter((0..1000).flat_map(|n| request_frame(n.into(), &numbered(n))));
        let mut writing = std::pin::pin!(stream.write_all(&flood));
        assert!(
            timeout(Duration::from_secs(1000), &mut writing)
                .await
                .is_err()
        );
        assert_eq!(seen.len(), 1);
        server.channels()[0].resume_reading();
        writing.await.unwrap();
        sleep(Duration::from_secs(1)).await;
        assert!(seen.take().into_iter().eq(0..1000));
    });
}

#[test]
fn a_paused_channel_still_gets_the_replies_to_its_calls() {
    simulate(1, async |world| {
        let (router, seen) = pausing_router();
        let server = simulated(&world, Server::builder().router(router));
        let client = Client::builder()
            .runtime(world.runtime())
            .router(echo_router());
        let client = client.endpoints([server.local_addr()]).build().unwrap();
        for number in 0..3 {
            client.send(numbered(number)).await.unwrap();
        }
        sleep(Duration::from_secs(1)).await;
        assert_eq!(
            server.channels()[0]
                .call(echo("back"))
                .await
                .unwrap()
                .body(),
            b"back"
        );
        assert_eq!(seen.take(), [0]);
    });
}

#[test]
fn a_sender_that_awaits_writability_goes_at_its_peers_pace() {
    on_each_backend(|runtime| {
        let (router, seen) = pausing_router();
        let server = serve(runtime, echo_router());
        let client = Client::builder().runtime(runtime).router(router);
        let client = client.endpoints([server.local_addr()]).build().unwrap();
        client.call(echo("")).timeout(PATIENCE).wait().unwrap();
        let channel = server.channels().remove(0);
        let watched = channel.clone();
        // On the channel's own core, where nothing is written unless this yields. It is more than
        // `max_bytes` would let through.
        let sender = runtime.spawn(channel.core(), async move || {
            for number in 0..800 {
                channel.writable().await.unwrap();
                let message = numbered(number).with_body(vec![0; 100_000]);
                channel.send(message).timeout(PATIENCE).forget().unwrap();
            }
        });
        eventually("the sender has to wait", || {
            !watched.is_writable() && seen.len() == 1
        });
        client.channels()[0].resume_reading();
        assert_eq!(block_on(sender), Some(()));
        assert!(seen.take_at(800).into_iter().eq(0..800));
    });
}

#[test]
fn the_wait_for_writability_ends_with_the_connection() {
    simulate(1, async |world| {
        let server = simulated(&world, Server::builder().router(echo_router()));
        let _deaf = world.connect(server.local_addr()).await.unwrap();
        sleep(Duration::from_secs(1)).await;
        let (channel, mut sent) = (server.channels().remove(0), 0);
        let reason = loop {
            match channel.writable().await {
                Ok(()) => channel
                    .send(numbered(1))
                    .timeout(Duration::MAX)
                    .forget()
                    .unwrap(),
                Err(reason) => break reason,
            }
            sent += 1;
        };
        assert!(matches!(reason, CloseReason::WriteStalled(_)), "{reason}");
        assert!((500..2500).contains(&sent), "{sent}");
    });
}

#[test]
fn a_sender_that_awaits_writability_stays_within_a_low_limit_on_requests() {
    simulate(1, async |world| {
        let server = Server::builder().router(echo_router());
        let server = simulated(&world, server.configure(|it| it.calls.max_oneway = 16));
        let _deaf = world.connect(server.local_addr()).await.unwrap();
        sleep(Duration::from_secs(1)).await;
        let channel = server.channels().remove(0);
        while channel.writable().await.is_ok() {
            let send = channel.send(numbered(1)).timeout(Duration::MAX);
            assert_eq!(send.forget().map_err(|it| it.kind()), Ok(()));
        }
    });
}

#[test]
fn senders_that_await_writability_on_one_channel_stay_within_its_limits() {
    simulate(1, async |world| {
        let (router, seen) = pausing_router();
        let server = Server::builder().router(echo_router());
        let server = simulated(&world, server.configure(|it| it.calls.max_oneway = 16));
        let client = Client::builder().runtime(world.runtime()).router(router);
        let client = client.endpoints([server.local_addr()]).build().unwrap();
        client.call(echo("")).await.unwrap();
        let channel = server.channels().remove(0);
        let senders = (1..=40).map(|sender| {
            let channel = channel.clone();
            tokio::task::spawn_local(async move {
                for _ in 0..10 {
                    channel.writable().await.unwrap();
                    let message = numbered(sender).with_body(vec![0; 300_000]);
                    channel.send(message).forget().unwrap();
                }
            })
        });
        for sender in Vec::from_iter(senders) {
            sender.await.unwrap();
        }
        sleep(Duration::from_secs(1)).await;
        assert_eq!(seen.len(), 400);
    });
}

/// A server with this budget, and so many peers that read nothing.
async fn with_deaf_peers(world: &World, budget: usize, peers: usize) -> (Server, Vec<RawStream>) {
    let server = Server::builder().router(echo_router());
    let server = simulated(world, server.configure(|it| it.memory_budget = budget));
    let mut deaf = Vec::new();
    for _ in 0..peers {
        deaf.push(world.connect(server.local_addr()).await.unwrap());
    }
    sleep(Duration::from_secs(1)).await;
    (server, deaf)
}

#[test]
fn pushes_to_many_peers_that_lag_leave_the_budget_to_callers() {
    for (size, most) in [(64 << 10, 20 << 20), (1 << 20, 64 << 20)] {
        simulate(1, async |world| {
            let (server, _deaf) = with_deaf_peers(&world, 32 << 20, 50).await;
            for channel in server.channels() {
                tokio::task::spawn_local(async move {
                    while channel.writable().await.is_ok() {
                        let send = channel.send(echo(vec![0; size]));
                        send.timeout(Duration::MAX).forget().unwrap();
                        sleep(Duration::from_millis(1)).await;
                    }
                });
            }
            sleep(Duration::from_secs(1)).await;
            let held = server.metrics().memory_bytes;
            assert!((4 << 20..most).contains(&held), "{held}");
            let client = client_with(&server, |_| {});
            let reply = client.call(echo(vec![0; 1 << 20])).await.unwrap();
            assert_eq!(reply.body_len(), 1 << 20);
        });
    }
}

#[test]
fn with_half_of_the_budget_in_pushes_only_a_peer_that_lags_is_refused_more() {
    simulate(1, async |world| {
        let (server, _deaf) = with_deaf_peers(&world, 32 << 20, 2).await;
        let [first, second] = <[_; 2]>::try_from(server.channels()).unwrap();
        let push = |to: &Channel| {
            let send = to.send(echo(vec![0; 1 << 20]));
            send.timeout(Duration::MAX).forget()
        };
        (0..20).for_each(|_| push(&first).unwrap());
        sleep(Duration::from_secs(10)).await;
        assert_eq!(server.metrics().memory_bytes >> 20, 20);
        // It takes a turn to find that out.
        _ = push(&first);
        for _ in 0..10 {
            sleep(Duration::from_millis(10)).await;
            assert_contains(push(&first).unwrap_err(), &["lags", "memory_budget"]);
            push(&second).unwrap();
        }
        assert!(first.is_connected());
        server.stop().await;
        assert_eq!(server.metrics().memory_bytes, 0);
    });
}

#[test]
fn time_in_a_pause_is_waiting_for_all_that_had_been_read() {
    simulate(1, async |world| {
        let server = simulated(&world, Server::builder().router(pausing_router().0));
        let client = client_with(&server, |_| {});
        client.connect().await.unwrap();
        (0..=10).for_each(|number| client.send(numbered(number)).forget().unwrap());
        sleep(Duration::from_secs(2)).await;
        server.channels()[0].resume_reading();
        sleep(Duration::from_secs(1)).await;
        let route = server
            .metrics()
            .routes
            .into_iter()
            .find(|it| it.requests == 11)
            .unwrap();
        assert_eq!(
            (
                route.waiting.total().as_secs(),
                route.handling.total().as_secs()
            ),
            (20, 0)
        );
    });
}

#[test]
fn a_pause_ends_when_its_connection_fails() {
    simulate(1, async |world| {
        let (router, seen) = pausing_router();
        let server = simulated(&world, Server::builder().router(router));
        let deaf = world.connect(server.local_addr()).await.unwrap();
        deaf.write_all(&frames(true, [0, 1].map(numbered)))
            .await
            .unwrap();
        sleep(Duration::from_secs(1)).await;
        let channel = server.channels().remove(0);
        channel.send(echo(vec![0; 4 << 20])).forget().unwrap();
        let reason = timeout(Duration::from_secs(100), channel.closed()).await;
        assert!(
            matches!(reason, Ok(CloseReason::WriteStalled(_))),
            "{reason:?}"
        );
        assert_eq!(seen.take(), [0, 1]);
    });
}

#[test]
fn a_drain_does_not_end_our_side_while_a_pause_holds_back_a_call() {
    simulate(1, async |world| {
        let server = Server::builder().router(pausing_router().0);
        let server = simulated(
            &world,
            server.configure(|it| it.grace = Duration::from_secs(20)),
        );
        let client = client_with(&server, |it| it.retries = 0);
        client.call(numbered(0)).await.unwrap();
        let (reply, (), ()) = tokio::join!(
            client.call(numbered(1)).into_future(),
            async {
                sleep(Duration::from_secs(1)).await;
                server.drain().await;
            },
            async {
                sleep(Duration::from_secs(15)).await;
                server.channels().iter().for_each(|it| it.resume_reading());
            }
        );
        assert_eq!(reply.unwrap().code(), code::GO_AWAY);
    });
}
