//! What is still sent when either end closes.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::sync::Arc;
use std::time::Duration;

use ringwire::protocol::Frame;
use ringwire::rocketmq::{Command, Request, RocketMq, Router};
use ringwire::{Channel, CloseReason, HandlerError, Hook, Route, Server};

use crate::kit::{WORK, closed_count, closes_of, unanswered};
use crate::support::{Raw, echo_router, eventually, on_each_backend, serve, start, uninterrupted};
use crate::work::{Kind, calls, for_each_kind, numbered, one_way};

#[test]
fn a_reset_that_waits_behind_the_first_bytes_is_noticed() {
    on_each_backend(|runtime| {
        let server = Server::builder().runtime(runtime).router(echo_router());
        let server = server.bind("127.0.0.1:0").unwrap();
        let mut peer = Raw::connect(server.local_addr());
        // It is one-way, since writing a reply would show the reset too.
        peer.0.write_all(&one_way(0..1)).unwrap();
        let linger = Some(Duration::ZERO);
        socket2::SockRef::from(&peer.0).set_linger(linger).unwrap();
        drop(peer);
        let server = server.start().unwrap();
        eventually("it is closed", || {
            server.metrics().connections_closed.values().sum::<u64>() == 1
        });
    });
}

#[test]
fn what_a_handler_sends_before_it_closes_arrives() {
    struct Slow;

    impl Hook<RocketMq> for Slow {
        async fn before_send(&self, _: &Channel, _: &mut Command) -> Result<(), Command> {
            tokio::time::sleep(Duration::from_millis(1)).await;
            Ok(())
        }
    }

    fn last_words(request: Request) -> Result<Command, HandlerError> {
        for n in 0..100 {
            request.channel().send(numbered(n)).forget()?;
        }
        request.channel().close();
        Ok(Command::new(0))
    }

    on_each_backend(|runtime| {
        let routes = [
            Route::new(async |request| last_words(request)),
            Route::deferred(async |request, _| _ = last_words(request)),
            Route::blocking(last_words),
        ];
        for route in routes {
            let router = Router::new().with(WORK, route);
            for router in [router.clone(), router.hook(Arc::new(Slow))] {
                let server = serve(runtime, router);
                let mut peer = Raw::connect(server.local_addr());
                peer.0.write_all(&one_way(0..1)).unwrap();
                for n in 0..100 {
                    let Ok(Frame::Request { request, .. }) = peer.frame() else {
                        panic!("request {n} is missing");
                    };
                    assert_eq!(request.parse_ext::<usize>("n").unwrap(), n);
                }
                assert!(peer.sees_close());
            }
        }
    });
}

#[test]
fn a_half_close_is_reported_at_once_and_still_gets_its_replies() {
    for_each_kind(Kind::ALL, |runtime, server, work| {
        let (server, closes) = closes_of(server);
        let server = start(runtime, server);
        let mut peer = Raw::connect(server.local_addr());
        peer.0.write_all(&calls(0..100)).unwrap();
        peer.0.shutdown(Shutdown::Write).unwrap();
        assert!(matches!(closes.take_at(1)[..], [CloseReason::Peer]));
        assert_eq!(server.channels(), []);

        work.latch.open();
        let replies = (0..100).map(|_| peer.reply());
        let mut replies = Vec::from_iter(replies.map(|(id, reply)| (id, reply.code())));
        replies.sort_unstable();
        assert_eq!(replies, Vec::from_iter((0..100).map(|id| (id, 0))));
        assert_eq!(uninterrupted(|| peer.0.read(&mut [0])).unwrap(), 0);
    });
}

#[test]
fn a_connection_is_not_idle_while_it_has_an_unanswered_request() {
    for_each_kind(Kind::ALL, |runtime, server, work| {
        let limit = Duration::from_millis(20);
        let server = server.configure(|it| it.connection.idle_timeout = limit);
        let server = start(runtime, server);
        // On a busy machine a connection can be idle before its request is read.
        let mut peer = loop {
            let closed = closed_count(&server, "idle");
            let mut peer = Raw::connect(server.local_addr());
            peer.request(7, &numbered(0));
            eventually("it is read or too late", || {
                unanswered(&server) == 1 || closed_count(&server, "idle") > closed
            });
            if unanswered(&server) == 1 {
                break peer;
            }
        };

        let mut younger = Raw::connect(server.local_addr());
        assert!(younger.sees_close());
        work.latch.open();
        let (id, reply) = peer.reply();
        assert_eq!((id, reply.code()), (7, 0));
        assert!(peer.sees_close());
    });
}
