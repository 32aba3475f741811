//! Overload is answered.

use std::io::Write;
use std::time::Duration;

use ringwire::rocketmq::{Command, Router, code};
use ringwire::{Busy, Pool, PoolSettings, Route, Server};

use crate::kit::{Latch, PARK, WORK, assert_contains, closed_count, parking_router};
use crate::support::{
    Raw, echo, echo_router, eventually, on_each_backend, request_frame, serve, start,
};

#[test]
fn every_request_of_a_burst_gets_its_result_or_busy_under_its_own_id() {
    on_each_backend(|runtime| {
        let (pool, latch) = (pool(1, 4, Duration::ZERO), Latch::default());
        let server = serve(runtime, Router::new().with(WORK, latch.route().on(&pool)));
        let mut peer = Raw::connect(server.local_addr());
        let burst = (0..50).flat_map(|id| request_frame(id, &Command::new(WORK)));
        peer.0.write_all(&burst.collect::<Vec<u8>>()).unwrap();
        for expected in 5..50 {
            let (id, reply) = peer.reply();
            assert_eq!((id, reply.code()), (expected, code::SYSTEM_BUSY));
            assert_contains(
                reply.remark().unwrap(),
                &["[OVERLOAD]", "pool store is full"],
            );
        }
        latch.open();
        for expected in 0..5 {
            let (id, reply) = peer.reply();
            assert_eq!((id, reply.code()), (expected, 0));
        }
    });
}

#[test]
fn nothing_is_refused_while_a_worker_is_idle() {
    on_each_backend(|runtime| {
        let route = Route::blocking(|_| Ok(Command::new(0))).on(&pool(2, 0, Duration::ZERO));
        let server = serve(runtime, Router::new().with(WORK, route));
        let mut peer = Raw::connect(server.local_addr());
        peer.request(0, &Command::new(WORK));
        for _ in 0..300 {
            assert_eq!(peer.call(&Command::new(WORK)).code(), 0);
        }
    });
}

#[test]
fn requests_that_wait_too_long_are_answered_busy_while_every_worker_is_stuck() {
    on_each_backend(|runtime| {
        let (pool, latch) = (pool(1, 8, Duration::ZERO), Latch::default());
        let server = serve(runtime, Router::new().with(WORK, latch.route().on(&pool)));
        let mut peer = Raw::connect(server.local_addr());
        peer.request(0, &Command::new(WORK));
        eventually("the worker is stuck", || pool.metrics().active == 1);
        pool.resize(settings(1, 8, Duration::from_millis(30)))
            .unwrap();
        (1..=3).for_each(|id| peer.request(id, &Command::new(WORK)));
        for expected in 1..=3 {
            let (id, reply) = peer.reply();
            assert_eq!((id, reply.code()), (expected, code::SYSTEM_BUSY));
            let remark = reply.remark().unwrap();
            assert_contains(
                remark,
                &[
                    "[TIMEOUT_CLEAN_QUEUE]",
                    "1 of 1 threads busy",
                    "of 8 queued",
                ],
            );
            let waited = remark
                .split(' ')
                .skip_while(|word| *word != "waited")
                .nth(1);
            assert!(waited.unwrap().parse::<u64>().unwrap() >= 30, "{remark}");
        }
        latch.open();
        assert_eq!(peer.reply().0, 0);
        eventually("the queue is empty", || pool.metrics().queued == 0);
        assert_eq!((pool.metrics().started, pool.metrics().expired), (1, 3));
    });
}

#[test]
fn a_saturated_pool_does_not_delay_other_routes() {
    on_each_backend(|runtime| {
        let latch = Latch::default();
        let router = echo_router()
            .with(WORK, latch.route().on(&pool(1, 1, Duration::ZERO)))
            .with(5, Route::blocking(|_| Ok(Command::new(55))));
        let server = serve(runtime, router);
        let mut peer = Raw::connect(server.local_addr());
        (1..=2).for_each(|id| peer.request(id, &Command::new(WORK)));
        assert_eq!(peer.call(&Command::new(WORK)).code(), code::SYSTEM_BUSY);
        assert_eq!(peer.call(&Command::new(5)).code(), 55);
        assert_eq!(peer.call(&echo("hi")).body(), b"hi");
        latch.open();
    });
}

#[test]
fn busy_means_that_the_handler_never_began_or_says_so_itself() {
    on_each_backend(|runtime| {
        let (pool, latch) = (pool(1, 0, Duration::ZERO), Latch::default());
        let stuck = latch.route().on(&pool);
        let router = Router::new()
            .with(WORK, stuck.reject_if(|request| request.body() == b"no"))
            .route(5, async move |_| Ok(pool.run(|| Command::new(0)).await?))
            .route(6, async |_| Err(Busy.into()));
        let server = serve(runtime, router);
        let mut peer = Raw::connect(server.local_addr());
        peer.request(1, &Command::new(WORK));
        for (request, code, text) in [
            (
                Command::new(WORK).with_body("no"),
                code::SYSTEM_BUSY,
                "[REJECTREQUEST]",
            ),
            (Command::new(WORK), code::SYSTEM_BUSY, "pool store is full"),
            (Command::new(5), code::SYSTEM_ERROR, "pool store is full"),
            (Command::new(6), code::SYSTEM_BUSY, "[OVERLOAD]"),
        ] {
            let reply = peer.call(&request);
            assert_eq!(reply.code(), code);
            assert_contains(reply.remark().unwrap(), &[text]);
        }
        latch.open();
    });
}

#[test]
fn parked_requests_are_capped_for_each_connection() {
    on_each_backend(|runtime| {
        let (router, parked) = parking_router();
        let server = Server::builder().router(router);
        let server = start(
            runtime,
            server.configure(|it| it.connection.max_unanswered = 3),
        );
        let mut peer = Raw::connect(server.local_addr());
        (1..=3).for_each(|id| peer.request(id, &Command::new(PARK)));
        assert_eq!(peer.call(&Command::new(PARK)).code(), code::SYSTEM_BUSY);
        assert_eq!(Raw::connect(server.local_addr()).call(&echo("")).code(), 0);
        drop(parked.take_at(3));
        (1..=3).for_each(|_| assert_eq!(peer.reply().1.code(), code::SYSTEM_ERROR));
        assert_eq!(peer.call(&echo("")).code(), 0);
    });
}

#[test]
fn connections_beyond_the_cap_are_closed_until_one_leaves() {
    on_each_backend(|runtime| {
        let server = Server::builder().router(echo_router());
        let server = start(runtime, server.configure(|it| it.max_connections = 2));
        let [mut first, second, mut third] = [(); 3].map(|()| Raw::connect(server.local_addr()));
        assert!(third.sees_close());
        assert_eq!(closed_count(&server, "cap"), 1);
        assert_eq!(server.metrics().connections_opened, 3);
        assert_eq!(first.call(&echo("")).code(), 0);
        drop(second);
        eventually("there is room", || {
            let mut next = Raw::connect(server.local_addr());
            _ = next.0.write_all(&request_frame(0, &echo("")));
            next.frame().is_ok()
        });
    });
}

fn settings(threads: usize, queue: usize, max_wait: Duration) -> PoolSettings {
    let mut settings = PoolSettings::fixed(threads);
    (settings.queue, settings.max_wait) = (queue, max_wait);
    settings
}

fn pool(threads: usize, queue: usize, max_wait: Duration) -> Pool {
    Pool::new("store", settings(threads, queue, max_wait)).unwrap()
}
