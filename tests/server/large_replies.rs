//! Large replies to peers that are slow to take them.

use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use ringwire::rocketmq::{Command, RocketMq, Router};
use ringwire::{Hook, Route, Stage, block_on};

use crate::support::*;

struct Idle;

impl Hook<RocketMq> for Idle {}

#[test]
fn replies_through_hooks_and_responders_stop_reading_too() {
    on_each_backend(|runtime| {
        for hooked in [false, true] {
            let (handled, large) = (Arc::new(AtomicUsize::new(0)), pattern(1, 1 << 20));
            let count = handled.clone();
            let reply = move || {
                count.fetch_add(1, SeqCst);
                Command::new(0).with_body(large.clone())
            };
            let router = match hooked {
                true => Router::new()
                    .hook(Arc::new(Idle))
                    .route(1, async move |_| Ok(reply())),
                false => {
                    let route =
                        Route::deferred(async move |_, to: ringwire::rocketmq::Responder| {
                            to.reply(reply())
                        });
                    Router::new().with(1, route)
                }
            };
            let server = serve(runtime, router);
            let mut peer = Raw::connect(server.local_addr());
            let requests = request_frame(0, &Command::new(1)).repeat(200);
            peer.0.write_all(&requests).unwrap();

            eventually("replies pile up", || {
                server.metrics().memory_bytes >= 1 << 20
            });
            assert!(handled.load(SeqCst) < 20, "{handled:?}");
            assert!((0..200).all(|_| peer.reply().1.body_len() == 1 << 20));
        }
    });
}

#[test]
fn a_reply_behind_a_hook_is_written_before_the_close_that_follows_it() {
    on_each_backend(|runtime| {
        let last_word = Route::deferred(async |request: ringwire::rocketmq::Request, responder| {
            responder.reply(Command::new(7));
            request.channel().close();
        });
        let server = serve(
            runtime,
            Router::new().hook(Arc::new(Idle)).with(1, last_word),
        );
        let mut peer = Raw::connect(server.local_addr());
        assert_eq!(peer.call(&Command::new(1)).code(), 7);
        assert!(peer.sees_close());
    });
}

#[test]
fn a_half_sent_reply_counts_in_full() {
    on_each_backend(|runtime| {
        let large = pattern(1, 15 << 20);
        let router = Router::new().route(1, async move |_| {
            Ok(Command::new(0).with_body(large.clone()))
        });
        let server = ringwire::Server::builder().router(router);
        let server = start(
            runtime,
            server.configure(|s| s.connection.send_buffer = 64 << 10),
        );
        let mut peer = Raw::connect(server.local_addr());
        socket2::SockRef::from(&peer.0)
            .set_recv_buffer_size(256 << 10)
            .unwrap();
        peer.request(0, &Command::new(1));
        peer.0.read_exact(&mut vec![0; 8 << 20]).unwrap();
        assert!(server.metrics().memory_bytes >= 15 << 20);
    });
}

#[test]
fn a_drain_waits_for_what_the_kernel_has_yet_to_deliver() {
    on_each_backend(|runtime| {
        let server = ringwire::Server::builder().router(echo_router());
        let server = start(
            runtime,
            server.configure(|s| s.connection.send_buffer = 1 << 20),
        );
        let socket =
            socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
        socket.set_recv_buffer_size(16 << 10).unwrap();
        socket.connect(&server.local_addr().into()).unwrap();
        let mut peer = Raw::over(socket.into());
        let body = pattern(2, 128 << 10);
        peer.request(0, &echo(body.clone()));
        uninterrupted(|| peer.0.peek(&mut [0])).unwrap();

        std::thread::scope(|scope| {
            scope.spawn(|| block_on(server.drain()));
            // Longer than the quiet second and the lingering one.
            std::thread::sleep(Duration::from_millis(2500));
            assert!(server.stage() <= Stage::Draining);
            peer.request(1, &echo("this would draw a reset from a closed socket"));
            assert!(peer.reply().1.body() == body);
            drop(peer);
        });
    });
}
