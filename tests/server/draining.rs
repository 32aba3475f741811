//! Stopping without losing a call.

use std::io::Write;
use std::time::Duration;

use ringwire::protocol::{Output, Protocol};
use ringwire::rocketmq::{Command, RocketMq, code};
use ringwire::{CallErrorKind, CloseReason, Server, Stage, block_on, testing};
use tokio::time::{Instant, sleep};

use crate::kit::{Latch, PARK, WORK, client_with, closes_of, parking_router, simulated};
use crate::support::{Raw, echo, echo_router, eventually, on_each_backend, pattern, serve, start};

#[test]
fn a_drain_sends_new_requests_away_and_finishes_accepted_ones() {
    on_each_backend(|runtime| {
        let ((router, parked), latch) = (parking_router(), Latch::default());
        let server = serve(runtime, router.with(WORK, latch.route()));
        let mut peer = Raw::connect(server.local_addr());
        peer.request(1, &Command::new(WORK));
        peer.request(2, &Command::new(PARK));
        let responder = parked.take_at(1).remove(0);
        std::thread::scope(|scope| {
            scope.spawn(|| block_on(server.drain()));
            eventually("it says so", || {
                peer.call(&echo("")).code() == code::GO_AWAY
            });
            assert_eq!(server.stage(), Stage::Draining);

            let (mut output, old_release) = (Output::new(), RocketMq::new().version(401));
            old_release
                .encode_request(3, false, &echo("served"), &mut output)
                .unwrap();
            peer.0.write_all(&output.into_bytes().unwrap()).unwrap();
            assert_eq!(peer.reply().1.body(), b"served");

            latch.open();
            assert_eq!(peer.reply().0, 1);
            responder.reply(Command::new(0).with_body(pattern(1, 8 << 20)));
            assert_eq!(peer.reply().1.body_len(), 8 << 20);
            assert!(peer.sees_close());
            drop(peer);
        });
        assert_eq!(server.stage(), Stage::Stopped);
    });
}

#[test]
fn requests_that_wait_in_the_backlog_are_answered() {
    on_each_backend(|runtime| {
        let bound = Server::builder().runtime(runtime).router(echo_router());
        let bound = bound.bind("127.0.0.1:0").unwrap();
        let peers = [(); 20].map(|()| {
            let mut peer = Raw::connect(bound.local_addr());
            peer.request(1, &echo(""));
            peer
        });
        let server = bound.start().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| block_on(server.drain()));
            for mut peer in peers {
                assert!(matches!(peer.reply().1.code(), 0 | code::GO_AWAY));
            }
        });
    });
}

#[test]
fn the_application_leaves_its_registry_first_and_then_answers_parked_requests() {
    testing::simulate(1, async |world| {
        let (router, parked) = parking_router();
        let server = simulated(&world, Server::builder().router(router));
        let client = client_with(&server, |_| {});
        server.before_drain(async { sleep(Duration::from_secs(5)).await });
        let since = Instant::now();
        let application = async {
            sleep(Duration::from_secs(4)).await;
            assert_eq!(client.call(echo("")).await.unwrap().code(), 0);
            server.reached(Stage::Draining).await;
            assert_eq!(since.elapsed().as_secs(), 5);
            let latecomer = client_with(&server, |_| {}).connect().await;
            assert_eq!(latecomer.unwrap_err().kind(), CallErrorKind::CannotConnect);
            parked.take().remove(0).reply(Command::new(19));
        };
        let poll = client.call(Command::new(PARK)).into_future();
        let (reply, (), ()) = tokio::join!(poll, server.drain(), application);
        assert_eq!(reply.unwrap().code(), 19);
        assert_eq!(
            (since.elapsed().as_secs(), server.stage()),
            (6, Stage::Stopped)
        );
    });
}

#[test]
fn a_drain_ends_at_the_grace_limit_whatever_is_left() {
    testing::simulate(1, async |world| {
        let (router, _parked) = parking_router();
        let (server, closes) = closes_of(Server::builder().router(router));
        let server = simulated(
            &world,
            server.configure(|it| it.grace = Duration::from_secs(20)),
        );
        server.before_drain(std::future::pending());
        let (client, since) = (client_with(&server, |_| {}), Instant::now());
        let poll = client.call(Command::new(PARK)).into_future();
        let (reply, ()) = tokio::join!(poll, server.drain());
        assert_eq!(reply.unwrap_err().kind(), CallErrorKind::ConnectionClosed);
        assert_eq!(since.elapsed().as_secs(), 20);
        assert!(matches!(closes.take()[..], [CloseReason::Stopped]));
    });
}

#[test]
fn a_second_drain_does_not_cut_the_first_ones_farewells_short() {
    testing::simulate(1, async |world| {
        let server = simulated(&world, Server::builder().router(echo_router()));
        server.before_drain(async { sleep(Duration::from_secs(5)).await });
        let since = Instant::now();
        let closed = async {
            server.reached(Stage::Draining).await;
            since.elapsed().as_secs()
        };
        assert_eq!(tokio::join!(server.drain(), server.drain(), closed).2, 5);
    });
}

#[test]
fn dropping_the_last_handle_stops_the_server() {
    on_each_backend(|runtime| {
        let server = start(runtime, Server::builder().router(echo_router()));
        let mut peer = Raw::connect(server.local_addr());
        let last = server.clone();
        drop(server);
        assert_eq!(peer.call(&echo("")).code(), 0);
        drop(last);
        assert!(peer.sees_close());
    });
}
