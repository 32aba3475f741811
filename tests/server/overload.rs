//! Overload is answered, and many connections together cannot exhaust the server.

use std::io::Write;
use std::time::Duration;

use ringwire::rocketmq::{Command, Request, Router, code};
use ringwire::{Busy, CloseReason, Pool, PoolSettings, Route, Server};

use crate::kit::{
    Latch, PARK, Record, WORK, assert_contains, closed_count, closes_of, parking_router,
};
use crate::support::{
    Raw, echo, echo_router, eventually, on_each_backend, pattern, request_frame, serve, start,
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
        assert_eq!(first.call(&echo("")).code(), 0);
        drop(second);
        eventually("there is room", || {
            let mut next = Raw::connect(server.local_addr());
            _ = next.0.write_all(&request_frame(0, &echo("")));
            next.frame().is_ok()
        });
    });
}

#[test]
fn at_the_memory_budget_the_largest_holder_is_closed() {
    on_each_backend(|runtime| {
        let (server, closes) = closes_of(Server::builder().router(echo_router()));
        let server = start(runtime, server.configure(|it| it.memory_budget = 1 << 20));
        let hold = |size: usize, held: usize| {
            let (mut peer, frame) = (
                Raw::connect(server.local_addr()),
                request_frame(0, &echo(pattern(1, size))),
            );
            peer.0.write_all(&frame[..frame.len() - 1]).unwrap();
            eventually("it is held", || server.metrics().memory_bytes >= held);
            (peer, frame[frame.len() - 1])
        };
        let (mut large, _) = hold(600_000, 1 << 20);
        let small = [hold(10_000, 0), hold(10_000, 0)];
        assert!(large.sees_close());
        assert!(matches!(
            closes.take_at(1)[..],
            [CloseReason::OverBudget(500_000..)]
        ));
        for (mut peer, last) in small {
            peer.0.write_all(&[last]).unwrap();
            assert_eq!(peer.reply().1.body_len(), 10_000);
        }
        eventually("nothing is charged", || server.metrics().memory_bytes == 0);
    });
}

#[test]
fn unfinished_frames_of_many_connections_stay_within_the_budget() {
    on_each_backend(|runtime| {
        let server = Server::builder().router(echo_router());
        let server = start(runtime, server.configure(|it| it.memory_budget = 2 << 20));
        let frame = request_frame(0, &echo(pattern(1, 1 << 20)));
        let peers = [(); 20].map(|()| {
            let mut peer = Raw::connect(server.local_addr());
            _ = peer.0.write_all(&frame[..512 << 10]);
            peer
        });
        eventually("all but four are closed", || {
            closed_count(&server, "over_budget") >= 16
        });
        eventually("the rest fit", || server.metrics().memory_bytes <= 2 << 20);
        assert_eq!(Raw::connect(server.local_addr()).call(&echo("")).code(), 0);
        drop(peers);
    });
}

#[test]
fn responders_left_by_closed_connections_hold_no_memory() {
    on_each_backend(|runtime| {
        let (router, parked) = parking_router();
        let server = Server::builder().router(router);
        let server = start(runtime, server.configure(|it| it.memory_budget = 8 << 20));
        let mut held = Vec::new();
        for _ in 0..12 {
            let mut peer = Raw::connect(server.local_addr());
            (0..16).for_each(|id| {
                peer.request(id, &Command::new(PARK).with_body(pattern(1, 64 << 10)))
            });
            held.extend(parked.take_at(16));
        }
        eventually("they have left", || server.channels().is_empty());
        assert_eq!(Raw::connect(server.local_addr()).call(&echo("")).code(), 0);
        eventually("nothing is charged", || server.metrics().memory_bytes == 0);
    });
}

#[test]
fn requests_that_the_application_keeps_count_against_the_budget_until_they_are_answered() {
    on_each_backend(|runtime| {
        let kept = Record::new();
        let list = kept.clone();
        let keep = Route::deferred(async move |request: Request, responder| {
            list.push((request.into_message(), responder));
        });
        let server = Server::builder().router(echo_router().with(PARK, keep));
        let server = start(runtime, server.configure(|it| it.memory_budget = 1 << 20));
        eventually("the server is busy", || {
            let mut peer = Raw::connect(server.local_addr());
            peer.request(1, &Command::new(PARK).with_body(pattern(1, 100_000)));
            peer.call(&echo("")).code() == code::SYSTEM_BUSY
        });
        assert!((8..=12).contains(&kept.len()), "{}", kept.len());
        assert_eq!(closed_count(&server, "over_budget"), 0);

        let answer = |(message, responder): (_, ringwire::rocketmq::Responder)| {
            responder.reply(Command::new(0));
            message
        };
        let _still_kept: Vec<Command> = kept.take().into_iter().map(answer).collect();
        eventually("nothing is charged", || server.metrics().memory_bytes == 0);
        assert_eq!(Raw::connect(server.local_addr()).call(&echo("")).code(), 0);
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
