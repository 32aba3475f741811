//! Snapshots and Prometheus text.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ringwire::rocketmq::{AclVerifier, Command, Router, code};
use ringwire::{Pool, PoolSettings, Route, Server, testing};

use crate::kit::{Latch, PARK, WORK, assert_contains, client_with, parking_router, simulated};
use crate::support::{Raw, echo, echo_router, eventually, on_each_backend, request_frame, serve};

#[test]
fn each_route_has_its_counts_and_bytes_and_peers_cannot_add_routes() {
    on_each_backend(|runtime| {
        let busy = Route::<ringwire::rocketmq::RocketMq>::new(async |_| Ok(Command::new(0)))
            .reject_if(|_| true);
        let router = echo_router().route(WORK, async |_| Err("no".into()));
        let server = serve(runtime, router.with(5, busy));
        let mut peer = Raw::connect(server.local_addr());
        let request = echo(vec![0; 1000]);
        (0..10).for_each(|_| _ = peer.call(&request));
        for code in [WORK, 5].into_iter().chain(100..200) {
            peer.call(&Command::new(code));
        }
        let mut routes = server.metrics().routes;
        routes.sort_by(|a, b| a.route.cmp(&b.route));
        let counts = routes
            .iter()
            .map(|it| (&*it.route, it.requests, it.failed, it.refused));
        let expected = [
            ("(unsupported)", 100, 100, 0),
            ("1", 1, 1, 0),
            ("5", 1, 0, 1),
            ("9000", 10, 0, 0),
        ];
        assert_eq!(counts.collect::<Vec<_>>(), expected);
        assert_eq!(
            routes[3].bytes_received,
            10 * request_frame(0, &request).len() as u64
        );
        assert!((10_000..12_000).contains(&routes[3].bytes_sent));
    });
}

#[test]
fn a_hooks_refusal_and_a_handlers_own_busy_reply_are_not_successes() {
    on_each_backend(|runtime| {
        let busy = || Router::new().route(WORK, async |_| Ok(Command::new(code::SYSTEM_BUSY)));
        for router in [busy(), busy().hook(Arc::new(AclVerifier::new(|_| None)))] {
            let server = serve(runtime, router);
            assert_ne!(
                Raw::connect(server.local_addr())
                    .call(&Command::new(WORK))
                    .code(),
                0
            );
            let route = server.metrics().routes.remove(0);
            assert_eq!((route.requests, route.failed, route.refused), (1, 0, 1));
        }
    });
}

#[test]
fn a_reply_that_comes_after_the_close_is_a_failure() {
    on_each_backend(|runtime| {
        let (router, parked) = parking_router();
        let server = serve(runtime, router);
        let mut peer = Raw::connect(server.local_addr());
        peer.request(1, &Command::new(PARK));
        let responder = parked.take_at(1).remove(0);
        responder.channel().close();
        assert!(peer.sees_close());
        responder.reply(Command::new(0));
        eventually("it is counted", || !server.metrics().routes.is_empty());
        let route = server.metrics().routes.remove(0);
        assert_eq!((route.requests, route.failed), (1, 1));
    });
}

#[test]
fn gauges_show_what_is_waiting() {
    on_each_backend(|runtime| {
        let mut settings = PoolSettings::fixed(1);
        settings.queue = 2;
        let (pool, latch) = (Pool::new("store", settings).unwrap(), Latch::default());
        let (router, _parked) = parking_router();
        let server = serve(runtime, router.with(WORK, latch.route().on(&pool)));
        let mut peer = Raw::connect(server.local_addr());
        for code in [PARK, WORK, WORK, WORK, WORK] {
            peer.request(1, &Command::new(code));
        }
        peer.reply();
        let call = server.channels()[0].call(echo("")).timeout(Duration::MAX);
        call.then(drop).unwrap();
        eventually("the gauges are right", || {
            let now = server.metrics();
            let mut cores = now
                .cores
                .iter()
                .map(|it| (it.connections, it.unanswered_requests, it.pending_calls));
            let pool = &now.pools[1];
            cores.any(|core| core == (1, 4, 1))
                && (pool.active, pool.queued, pool.rejected) == (1, 2, 1)
        });
        latch.open();
        eventually("the wait is counted", || {
            pool.metrics().started == 3 && !pool.metrics().waited.is_zero()
        });
    });
}

#[test]
fn prometheus_text_has_latency_by_route_escaped_labels_and_no_series_twice() {
    testing::simulate(1, async |world| {
        let on_own_pool = || {
            let pool = Pool::new("a\"b\\\n\x1b", PoolSettings::fixed(1)).unwrap();
            Route::blocking(|_| Ok(Command::new(0))).on(&pool)
        };
        let router = Router::new().with(5, on_own_pool()).with(6, on_own_pool());
        let router = router.route(WORK, async |request| {
            tokio::time::sleep(Duration::from_secs(request.ext("seconds")?.parse()?)).await;
            Ok(Command::new(0))
        });
        let server = simulated(&world, Server::builder().router(router));
        let client = client_with(&server, |_| {});
        for (code, seconds) in [(WORK, 1), (WORK, 1), (WORK, 1), (WORK, 7), (5, 0), (6, 0)] {
            client
                .call(Command::new(code).with_ext("seconds", seconds))
                .await
                .unwrap();
        }

        let text = server.metrics().to_prometheus();
        let lines = text.lines().filter(|line| !line.starts_with('#'));
        let samples: Vec<_> = lines.map(|line| line.rsplit_once(' ').unwrap()).collect();
        let names: BTreeSet<_> = samples.iter().map(|(name, _)| name).collect();
        assert_eq!(names.len(), samples.len());
        for (name, expected) in [
            (
                r#"requests_total{protocol="rocketmq",route="1",core="0"}"#,
                4.0,
            ),
            (
                r#"request_duration_seconds{protocol="rocketmq",route="1",quantile="0.5"}"#,
                1.0,
            ),
            (
                r#"request_duration_seconds{protocol="rocketmq",route="1",quantile="0.99"}"#,
                7.0,
            ),
            (
                r#"request_duration_seconds_sum{protocol="rocketmq",route="1"}"#,
                10.0,
            ),
            (
                r#"request_duration_seconds_count{protocol="rocketmq",route="1"}"#,
                4.0,
            ),
            (r#"pool_started_jobs_total{pool="a\"b\\\\n\\u{1b}"}"#, 2.0),
            (r#"connections{core="0"}"#, 1.0),
            ("connections_opened_total", 1.0),
        ] {
            let found = samples
                .iter()
                .find(|sample| sample.0 == format!("ringwire_{name}"));
            let value: f64 = found
                .unwrap_or_else(|| panic!("no {name} in {text}"))
                .1
                .parse()
                .unwrap();
            assert!((value / expected - 1.0).abs() < 0.01, "{name} is {value}");
        }
        assert_contains(text, &["# TYPE ringwire_requests_total counter\n"]);
    });
}
