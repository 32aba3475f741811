//! Snapshots and Prometheus text.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::net::TcpStream;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use ringwire::rocketmq::{AclVerifier, Client, Command, Router, code};
use ringwire::{EndpointMetrics, Metrics, Pool, PoolSettings, Route, Server, testing};

use crate::kit::{
    Latch, PARK, WORK, assert_contains, client_with, in_own_process, parking_router, simulated,
};
use crate::support::process::alone;
use crate::support::{
    PATIENCE, Raw, echo, echo_router, eventually, on_each_backend, request_frame, serve,
};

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
fn removed_routes_keep_their_counts_up_to_a_limit() {
    testing::simulate(1, async |world| {
        let router = echo_router();
        let builder = Server::builder().router(router.clone());
        let server = crate::support::start(world.runtime(), builder);
        let client = Client::builder().runtime(world.runtime());
        let client = client.endpoints([server.local_addr()]).build().unwrap();
        for key in 1..=1000 {
            router.insert(key, Route::new(async |_| Ok(Command::new(0))));
            for request in [Command::new(key), echo(vec![])] {
                assert_eq!(client.call(request).await.unwrap().code(), 0);
            }
            router.remove(key);
            let routes = server.metrics().routes;
            assert!(routes.len() <= 258);
            assert!(key > 256 || routes.len() == key as usize + 1);
            let lasting = routes.iter().find(|it| it.route == "9000").unwrap();
            assert_eq!(lasting.requests, key as u64);
        }
    });
}

#[test]
fn a_hooks_refusal_and_a_handlers_own_busy_reply_are_not_successes() {
    on_each_backend(|runtime| {
        let answering = |code| Router::new().route(WORK, async move |_| Ok(Command::new(code)));
        for router in [
            answering(code::SYSTEM_BUSY),
            answering(code::NO_PERMISSION),
            answering(0).hook(Arc::new(AclVerifier::new(|_| None))),
        ] {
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
            (
                r#"request_latency_seconds_bucket{protocol="rocketmq",route="1",le="2.5"}"#,
                3.0,
            ),
            (
                r#"request_handling_seconds_bucket{protocol="rocketmq",route="1",le="10"}"#,
                4.0,
            ),
            (
                r#"request_waiting_seconds_bucket{protocol="rocketmq",route="1",le="0.00001"}"#,
                4.0,
            ),
            (
                r#"request_latency_seconds_bucket{protocol="rocketmq",route="1",le="+Inf"}"#,
                4.0,
            ),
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

#[test]
fn a_requests_time_is_split_into_waiting_and_handling() {
    on_each_backend(|runtime| {
        let (pool, latch) = (
            Pool::new("store", PoolSettings::fixed(1)).unwrap(),
            Latch::default(),
        );
        let quick = Route::blocking(|_| Ok(Command::new(0))).on(&pool);
        let server = serve(
            runtime,
            Router::new()
                .with(WORK, latch.route().on(&pool))
                .with(5, quick),
        );
        let mut peer = Raw::connect(server.local_addr());
        peer.request(1, &Command::new(WORK));
        peer.request(2, &Command::new(5));
        eventually("one runs and one waits", || {
            (pool.metrics().active, pool.metrics().queued) == (1, 1)
        });
        let held = Duration::from_millis(50);
        std::thread::sleep(held);
        latch.open();
        (0..2).for_each(|_| _ = peer.reply());

        let mut routes = server.metrics().routes;
        routes.sort_by(|a, b| a.route.cmp(&b.route));
        assert!(
            routes[0].handling.total() >= held && routes[1].waiting.total() >= held,
            "{routes:?}"
        );
        for route in routes {
            assert_eq!(
                route.waiting.total() + route.handling.total(),
                route.latency.total()
            );
        }
    });
}

#[test]
fn the_wait_behind_another_routes_handler_is_not_handling() {
    on_each_backend(|runtime| {
        let held = Duration::from_millis(20);
        let server = serve(
            runtime,
            echo_router().route(WORK, async move |_| {
                std::thread::sleep(held);
                Ok(Command::new(0))
            }),
        );
        let mut peer = Raw::connect(server.local_addr());
        let frames = [
            request_frame(1, &Command::new(WORK)),
            request_frame(2, &echo("")),
        ];
        peer.0.write_all(&frames.concat()).unwrap();
        (0..2).for_each(|_| _ = peer.reply());
        let mut routes = server.metrics().routes;
        routes.sort_by(|a, b| a.route.cmp(&b.route));
        assert!(
            routes[0].handling.total() >= held && routes[1].waiting.total() >= held,
            "{routes:?}"
        );
    });
}

#[test]
fn a_client_counts_each_call_once_by_endpoint_and_outcome() {
    testing::simulate(1, async |world| {
        let router = Router::new().fallback_fn(async |request| match request.code() {
            7 => std::future::pending().await,
            8 => {
                request.channel().close();
                std::future::pending().await
            }
            code => Ok(Command::new(code)),
        });
        let server = simulated(&world, Server::builder().router(router));
        let client = client_with(&server, |settings| settings.retries = 1);
        for code in [0, 0, 1, 2, 7, 8] {
            _ = client.call(Command::new(code)).await;
        }
        tokio::time::sleep(Duration::from_secs(10)).await;
        client.send(Command::new(0)).await.unwrap();
        _ = tokio::time::timeout(Duration::from_secs(1), client.call(Command::new(7))).await;
        tokio::time::sleep(PATIENCE).await;

        let [endpoint] = &client.metrics().endpoints[..] else {
            panic!("{:?}", client.metrics().endpoints)
        };
        assert_eq!(endpoint.endpoint, server.local_addr().to_string());
        let calls = [
            ("cancelled", 1),
            ("connection_closed", 1),
            ("failed", 1),
            ("ok", 3),
            ("refused", 1),
            ("timed_out", 1),
        ];
        assert_eq!(endpoint.calls, calls.into());
        assert_eq!((endpoint.latency.count(), endpoint.reconnects), (8, 1));
        assert!(endpoint.latency.quantile(1.0) >= PATIENCE);
    });
}

#[test]
fn a_client_counts_the_calls_that_never_start() {
    testing::simulate(1, async |world| {
        let client = world.serve(echo_router());
        client.call(echo("")).wait().unwrap_err();
        client.close().await;
        client.call(echo("")).forget().unwrap_err();
        let endpoints = client.metrics().endpoints;
        let none = endpoints.iter().find(|it| it.endpoint == "(none)");
        assert_eq!(none.unwrap().calls["not_sent"], 2);
    });
}

#[test]
fn a_wait_of_hours_is_not_handling() {
    testing::simulate(1, async |world| {
        let server = simulated(&world, Server::builder().router(echo_router()));
        let peer = world.connect(server.local_addr()).await.unwrap();
        let second = Duration::from_secs(1);
        tokio::time::sleep(second).await;
        server.channels()[0].pause_reading();
        peer.write_all(&request_frame(1, &echo(""))).await.unwrap();
        tokio::time::sleep(Duration::from_hours(3)).await;
        server.channels()[0].resume_reading();
        peer.read(&mut [0; 100]).await.unwrap();
        let route = &server.metrics().routes[0];
        assert!(route.waiting.total() > Duration::from_hours(2) && route.handling.total() < second);
    });
}

#[test]
fn a_client_counts_failed_connects_and_retries() {
    testing::simulate(1, async |world| {
        let busy = Router::new().route(WORK, async |_| Err(ringwire::Busy.into()));
        let start = |port, router| {
            Server::builder()
                .router(router)
                .runtime(world.runtime())
                .bind(("127.0.0.1", port))
        };
        let _servers =
            [start(1, busy.clone()), start(2, busy)].map(|it| it.unwrap().start().unwrap());
        let client = Client::builder()
            .runtime(world.runtime())
            .configure(|it| it.retries = 1);
        let client = client
            .addresses("127.0.0.1:3;127.0.0.1:1;127.0.0.1:2")
            .build()
            .unwrap();
        for _ in 0..30 {
            _ = client.call(Command::new(WORK)).await;
        }
        let endpoints = client.metrics().endpoints;
        let sum = |count: fn(&EndpointMetrics) -> u64| endpoints.iter().map(count).sum::<u64>();
        // Each is refused twice, and the first also tries the address where nobody listens.
        assert_eq!(
            (sum(|it| it.calls.values().sum()), sum(|it| it.retries)),
            (30, 31)
        );
        let failing = endpoints.iter().filter(|it| it.failed_connects > 0);
        assert_eq!(
            Vec::from_iter(failing.map(|it| &it.endpoint)),
            ["127.0.0.1:3"]
        );
    });
}

#[test]
fn a_blocked_core_is_named_with_its_route_while_it_is_still_blocked() {
    in_own_process(|log| {
        on_each_backend(|runtime| {
            let latch = Latch::default();
            let (gate, late_gate) = (latch.clone(), latch.clone());
            let router = echo_router().route(WORK, async move |_| {
                gate.wait();
                Ok(Command::new(0))
            });
            let router = router.route(PARK, async move |_| {
                tokio::time::sleep(Duration::from_millis(1)).await;
                late_gate.wait();
                Ok(Command::new(0))
            });
            let server = serve(runtime, router);
            let watched = server.clone();
            let port = Metrics::serve("127.0.0.1:0", move || watched.metrics()).unwrap();
            // The two connections go to different cores.
            let mut peers = [WORK, PARK].map(|code| {
                let mut peer = Raw::connect(server.local_addr());
                peer.call(&echo(""));
                (peer, code)
            });
            let mut lines = String::new();
            for (peer, code) in &mut peers {
                peer.request(1, &Command::new(*code));
                eventually("it is logged", || {
                    lines.extend(log.take());
                    let route = format!("route=rocketmq {code}");
                    lines
                        .lines()
                        .any(|it| it.contains("has been blocked") && it.contains(&route))
                });
            }
            let mut page = TcpStream::connect(port.local_addr()).unwrap();
            page.write_all(b"GET /metrics HTTP/1.1\r\n\r\n").unwrap();
            assert_contains(
                io::read_to_string(page).unwrap(),
                &["ringwire_core_blocked_turns_total{core=\"1\"}"],
            );
            let limit = Duration::from_millis(100);
            for core in server.metrics().cores {
                assert!(core.blocked_turns > 0 && core.longest_turn.min(core.busy) >= limit);
                assert!(core.busy_share > 0.0 && core.busy_share < 1.0);
            }
            latch.open();
        });
    });
}

#[test]
fn the_watch_on_idle_cores_wakes_nobody() {
    alone(|| {
        on_each_backend(|runtime| {
            let server = serve(runtime, echo_router());
            Raw::connect(server.local_addr()).call(&echo(""));
            let switches = || {
                let threads = fs::read_dir("/proc/self/task").unwrap();
                let states = threads
                    .filter_map(|it| fs::read_to_string(it.ok()?.path().join("status")).ok());
                let watch = states.filter(|it| it.contains("ringwire-watch")).last()?;
                Some(watch.split_once("voluntary_ctxt_switches")?.1.to_owned())
            };
            eventually("it sleeps through five of its periods", || {
                let before = switches();
                std::thread::sleep(Duration::from_millis(500));
                before.is_some() && before == switches()
            });
        });
    });
}

#[test]
#[ignore = "needs promtool; run ci/interop.sh prometheus"]
fn promtool_finds_no_fault() {
    testing::simulate(1, async |world| {
        let pool = Pool::new("a\"b\\\n", PoolSettings::fixed(1)).unwrap();
        let route = Route::blocking(|_| Ok(Command::new(0))).on(&pool);
        let client = world.serve(Router::new());
        let server = simulated(
            &world,
            Server::builder().router(Router::new().with(WORK, route)),
        );
        client_with(&server, |_| {})
            .call(Command::new(WORK))
            .await
            .unwrap();
        client.call(Command::new(WORK)).await.unwrap();
        for (metrics, own) in [
            (server.metrics(), "request_waiting"),
            (client.metrics(), "call_latency"),
        ] {
            let (text, page) = (metrics.to_prometheus(), tempfile::tempfile().unwrap());
            assert_contains(
                &text,
                &[&format!("# TYPE ringwire_{own}_seconds histogram")],
            );
            page.write_all_at(text.as_bytes(), 0).unwrap();
            let mut promtool = std::process::Command::new("promtool");
            assert!(
                promtool
                    .args(["check", "metrics"])
                    .stdin(page)
                    .status()
                    .unwrap()
                    .success(),
                "{text}"
            );
        }
    });
}
