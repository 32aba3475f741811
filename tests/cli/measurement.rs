//! Whether the figures can be trusted. A slow machine can only make latencies longer, so these tests
//! check exact counts and lower bounds.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use ringwire::rocketmq::{Command, Request, Router};
use ringwire::{Route, Runtime, RuntimeSettings, Server, block_on};
use serde_json::Value;

use crate::harness::*;

#[test]
fn a_pause_is_charged_to_every_call_that_it_delays() {
    let (router, _) = pausing(|call| Duration::from_secs((call == 50).into()));
    let report = bench(
        router,
        "--rate 100 --duration 2s --warmup 0s -c 1 --depth 1 --timeout 30s",
    );
    let (latency, service) = (&report["latency_us"], &report["service_us"]);

    // Of 200 calls, the 51 due in the pause's first half each wait for half a second or more.
    assert_eq!(
        [&report["ok"], &latency["count"], &service["count"]],
        [200; 3]
    );
    assert!(number(&latency["p75"]) >= 500e3, "{report}");
    assert!(number(&service["max"]) >= 1e6, "{report}");
    assert!(
        number(&service["p75"]) < number(&latency["p75"]) / 2.0,
        "{report}"
    );
}

#[test]
fn a_rate_beyond_capacity_is_flagged() {
    let (router, _) = pausing(|_| Duration::from_millis(20));
    let report = bench(
        router,
        "--rate 200 --duration 250ms --warmup 0s -c 1 --depth 1 --timeout 30s",
    );
    assert_eq!(
        [&report["rate"], &report["scheduled"], &report["ok"]],
        [200, 50, 50]
    );
    assert!(number(&report["rps"]) < 52.0, "{report}");
    assert_has(
        &report["warnings"].to_string(),
        &["200 calls/s were asked for"],
    );
}

#[test]
fn calls_that_run_out_of_time_are_counted_and_stay_in_the_tail() {
    let (router, _) = pausing(|call| Duration::from_secs(if call < 10 { 0 } else { 3600 }));
    let report = bench(
        router,
        "--rate 200 --duration 1s --warmup 0s -c 1 --depth 1 --timeout 300ms",
    );
    let [ok, failed, timed_out, unsent] =
        ["ok", "failed", "timed_out", "unsent"].map(|key| number(&report[key]));

    assert_eq!(report["scheduled"], 200);
    assert_eq!(ok + failed + timed_out + unsent, 200.0);
    assert!(
        ok <= 10.0 && timed_out >= 1.0 && unsent >= 100.0,
        "{report}"
    );
    assert_eq!(
        number(&report["latency_us"]["count"]),
        ok + timed_out + unsent
    );
    assert!(number(&report["latency_us"]["p50"]) >= 300e3, "{report}");
    assert_has(&report["warnings"].to_string(), &["did not succeed"]);
}

#[test]
fn a_rate_beyond_the_generator_is_blamed_on_it() {
    let (router, _) = pausing(|_| Duration::ZERO);
    let report = bench(
        router,
        "--rate 1000M --duration 100ms --warmup 0s -c 1 --depth 1M --timeout 200ms",
    );
    let outcomes = ["ok", "failed", "timed_out", "unsent"].map(|key| number(&report[key]));
    assert_eq!(
        (number(&report["scheduled"]), outcomes.iter().sum()),
        (1e8, 1e8)
    );
    assert_has(
        &report["warnings"].to_string(),
        &["the generator was a limit"],
    );
}

#[test]
fn many_connections_share_one_even_schedule() {
    let arrivals = Arc::new(Mutex::new(Vec::new()));
    let log = arrivals.clone();
    let router = Router::new().route(9000, async move |request| {
        log.lock()
            .unwrap()
            .push((request.arrived(), request.channel().id()));
        Ok(Command::new(0))
    });
    let started = Instant::now();
    let report = bench(
        router,
        "--rate 400 --duration 1500ms --warmup 0s -c 300 --cores 2 --timeout 30s",
    );
    let arrivals = arrivals.lock().unwrap();

    assert_eq!((arrivals.len(), &report["ok"]), (600, &600.into()));
    let mut calls = HashMap::new();
    for (call, &(arrived, connection)) in (0..).zip(arrivals.iter()) {
        assert!(
            arrived - started >= Duration::from_micros(2500) * call,
            "call {call} is early"
        );
        *calls.entry(connection).or_insert(0) += 1;
    }
    assert_eq!(Vec::from_iter(calls.into_values()), [2; 300]);
}

/// The TLS handshakes wait until the server starts. A clock that ran meanwhile would owe a burst.
#[test]
fn the_clock_starts_once_every_connection_is_made() {
    const CONNECTIONS: u64 = 100;
    let folder = tempfile::tempdir().unwrap();
    let (cert, key) = identity(&folder, "server");
    let (server, arrivals) = (
        Arc::new(OnceLock::<Server>::new()),
        Arc::new(Mutex::new(Vec::new())),
    );
    let (running, log) = (server.clone(), arrivals.clone());
    let route = Route::blocking(move |request: Request| {
        let connections = running.wait().metrics().connections_opened;
        log.lock().unwrap().push((request.arrived(), connections));
        Ok(Command::new(0))
    });
    let mut settings = RuntimeSettings::default();
    settings.cores = 1;
    let bound = Server::builder()
        .runtime(&Runtime::new(settings).unwrap())
        .router(Router::new().with(9000, route))
        .configure(|s| (s.tls.cert, s.tls.key) = (Some(cert.into()), Some(key.into())))
        .bind("127.0.0.1:0")
        .unwrap();
    let bench = Running::start(&mut ringwire(&format!(
        "bench rocketmq://{} --tls-insecure -c {CONNECTIONS} --rate 20 --duration 500ms \
         --warmup 0s --timeout 30s --json",
        bound.local_addr()
    )));
    std::thread::sleep(Duration::from_millis(500));
    let started = Instant::now();
    let server = server.get_or_init(|| bound.start().unwrap());

    assert_eq!(bench.wait().json()["ok"], 10);
    block_on(server.stop());
    let mut arrivals = arrivals.lock().unwrap();
    arrivals.sort();
    for (call, &(arrived, connections)) in (0..).zip(arrivals.iter()) {
        assert_eq!(connections, CONNECTIONS);
        assert!(
            arrived - started >= Duration::from_millis(50) * call,
            "call {call} is early"
        );
    }
}

#[test]
fn long_latencies_from_several_cores_add_up_without_the_warm_up() {
    // Every call outlasts the histograms' first range, and many span the end of the warm-up.
    let (router, calls) = pausing(|call| Duration::from_millis(150 + call));
    let report = bench(
        router,
        "--rate 500 --duration 400ms --warmup 200ms --cores 3 --timeout 30s",
    );
    let latency = &report["latency_us"];

    assert_eq!(calls.load(Relaxed), 300);
    assert_eq!(
        [&report["scheduled"], &report["ok"], &latency["count"]],
        [200; 3]
    );
    let ladder =
        ["min", "p50", "p90", "p99", "p999", "p9999", "max"].map(|key| number(&latency[key]));
    assert!(
        ladder.is_sorted() && ladder[0] >= 150e3 && ladder[6] >= 349e3,
        "{ladder:?}"
    );
}

fn bench(router: Router, flags: &str) -> Value {
    let (_server, url) = scripted(router);
    run(&format!("bench {url} {flags} --json")).json()
}

/// Holds each call for as long as its number says, and counts them.
fn pausing(pause: fn(u64) -> Duration) -> (Router, Arc<AtomicU64>) {
    let calls = Arc::new(AtomicU64::new(0));
    let counted = calls.clone();
    let router = Router::new().route(9000, async move |_| {
        tokio::time::sleep(pause(counted.fetch_add(1, Relaxed))).await;
        Ok(Command::new(0))
    });
    (router, calls)
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}
