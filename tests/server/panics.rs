//! A `Drop` that panics costs one connection at most.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::join_all;
use ringwire::rocketmq::{Client, Command, Responder, RocketMq};
use ringwire::{Body, CallErrorKind, Hook, Route, Runtime, block_on};

use crate::kit::{PARK, WORK, parking_router};
use crate::support::{PATIENCE, Raw, echo, echo_router, on_each_backend_with, serve};

#[test]
fn a_reply_is_sent_although_its_guards_panic() {
    let guarded = || {
        let mut body = Body::from("guarded");
        body.push_guard(Faulty(Vec::new()));
        body.push_guard(Faulty(Vec::new()));
        body
    };
    reply_with(guarded, |mut peer| {
        assert_eq!(peer.call(&Command::new(WORK)).body(), b"guarded");
        assert_eq!(peer.call(&echo("next")).body(), b"next");
    });
}

#[test]
fn a_reply_whose_bytes_have_owners_that_panic_costs_its_connection_at_most() {
    // Small parts are copied and go with the reply. Large ones go when they have been written.
    for (parts, len) in [(1, 10), (1, 100_000), (2, 10), (2, 100_000)] {
        reply_with(
            move || owned(parts, len),
            |mut peer| {
                peer.request(0, &Command::new(WORK));
                match peer.frame() {
                    Ok(_) => assert_eq!(peer.call(&echo("next")).body(), b"next"),
                    Err(_) => assert!(peer.sees_close()),
                }
            },
        );
    }
}

#[test]
fn calls_whose_bytes_have_owners_that_panic_each_get_their_outcome() {
    struct Idle;

    impl Hook<RocketMq> for Idle {}

    on_one_core(|runtime| {
        for hooked in [false, true] {
            let (router, parked) = parking_router();
            let server = serve(runtime, router);
            let client = Client::builder().runtime(runtime);
            let client = client.endpoints([server.local_addr()]);
            let client = client.configure(|it| it.calls.timeout = PATIENCE);
            let client = match hooked {
                true => client.hook(Arc::new(Idle)).build().unwrap(),
                false => client.build().unwrap(),
            };
            let call = |_| client.call(Command::new(PARK).with_body(owned(1, 10)));
            let calls = join_all((0..3).map(call).map(IntoFuture::into_future));
            std::thread::scope(|scope| {
                let outcomes = scope.spawn(|| block_on(calls));
                let responders = parked.take_at(3);
                responders[0].channel().close();
                for outcome in outcomes.join().unwrap() {
                    assert_eq!(outcome.unwrap_err().kind(), CallErrorKind::ConnectionClosed);
                }
            });
            assert_eq!(client.call(echo("next")).wait().unwrap().body(), b"next");
        }
    });
}

/// Has `test` ask each kind of route for a `body`, and then checks that no other connection has suffered.
fn reply_with(body: impl Fn() -> Body + Copy + Send + Sync + 'static, test: impl Fn(Raw)) {
    let reply = move || Command::new(0).with_body(body());
    on_one_core(|runtime| {
        for route in [
            Route::<RocketMq>::new(async move |_| Ok(reply())),
            Route::deferred(async move |_, responder: Responder| responder.reply(reply())),
            Route::blocking(move |_| Ok(reply())),
        ] {
            let server = serve(runtime, echo_router().with(WORK, route));
            let mut older = Raw::connect(server.local_addr());
            older.call(&echo(""));
            test(Raw::connect(server.local_addr()));
            for mut peer in [older, Raw::connect(server.local_addr())] {
                assert_eq!(peer.call(&echo("alive")).body(), b"alive");
            }
        }
    });
}

/// So that every connection shares its fate.
fn on_one_core(test: impl Fn(&Runtime)) {
    on_each_backend_with(|it| it.cores = 1, test);
}

fn owned(parts: usize, len: usize) -> Body {
    let mut body = Body::new();
    (0..parts).for_each(|_| body.push(Bytes::from_owner(Faulty(vec![7; len]))));
    body
}

struct Faulty(Vec<u8>);

impl AsRef<[u8]> for Faulty {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Faulty {
    fn drop(&mut self) {
        std::panic::resume_unwind(Box::new("a faulty Drop"));
    }
}
