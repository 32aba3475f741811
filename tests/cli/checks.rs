//! `bench` as a check: thresholds, and one server against another.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ringwire::rocketmq::{Command, Router};
use rustix::process::Signal;

use crate::bench::BRIEF;
use crate::harness::*;
use crate::support::{echo_router, eventually};

#[test]
fn over_one_error_in_a_hundred_fails_unless_more_are_allowed() {
    let bench = |errors: u64, flags| {
        let calls = AtomicU64::new(0);
        let reply = async move |_| Ok(Command::new((calls.fetch_add(1, Relaxed) < errors).into()));
        let (_server, url) = scripted(Router::new().route(9000, reply));
        let load = "--rate 2k --duration 100ms --warmup 0s --timeout 30s --json";
        run(&format!("bench {url} {load} {flags}"))
    };
    bench(2, "").succeeds();
    let ended = bench(3, "").fails(1, "1.50% of the calls");
    assert_has(&ended.stderr, &["--max-errors 1%", "code 1"]);
    assert_eq!(ended.json()["failed"], 3);
    bench(3, "--max-errors 1.5").succeeds();
    bench(1, "--max-errors 0%").fails(1, "--max-errors 0%");
    bench(0, "--max-errors few").fails(2, "--max-errors");
}

#[test]
fn a_closed_loop_fails_if_its_server_is_gone_for_long_however_few_calls_that_costs() {
    let (server, url) = scripted(echo_router());
    let flags = "-c 1 --duration 5s --warmup 0s --timeout 30s --max-errors 20%";
    let bench = Running::start(&mut ringwire(&format!("bench {url} {flags}")));
    eventually("calls have come", || {
        server.metrics().routes.iter().any(|it| it.requests > 500)
    });
    ringwire::block_on(server.stop());
    bench.wait().fails(1, "over --max-errors 20%");
}

#[test]
fn a_urls_parameters_do_not_change_the_load_that_is_reported() {
    let served = Served::with("--delay 20ms");
    let url = format!(
        "dubbo://{}/ringwire.Echo?connections=5&echo.return=false",
        served.address
    );
    let ended = run(&format!(
        "bench {url} --method echo --arg int:1 {BRIEF} --json"
    ))
    .succeeds();
    assert_has(
        &ended.stderr,
        &["connections=5 is ignored", "return=false is ignored"],
    );
    assert!(ended.json()["latency_us"]["min"].as_f64() > Some(20_000.0));
}

#[test]
fn each_missed_threshold_is_named() {
    let served = Served::with("--delay 2ms");
    let bench = |flags| {
        run(&format!(
            "bench rocketmq://{} {BRIEF} {flags}",
            served.address
        ))
    };
    bench("--max-p99 30s --min-rate 0.5").succeeds();
    let ended = bench("--max-p99 1ms --min-rate 1k").fails(1, "over --max-p99 1");
    assert_has(&ended.stderr, &["under --min-rate 1,000"]);
    assert_has(&ended.stdout, &["20 ok"]);
}

/// The gap is so wide that no load on the machine closes it. `ci/bench/calibrate.sh` tries narrow ones.
#[test]
fn a_slower_server_is_worse_and_fails_only_by_a_limit() {
    let slow = async |_| {
        tokio::time::sleep(Duration::from_millis(100)).await;
        Ok(Command::new(0))
    };
    let (_slow, slow) = scripted(Router::new().route(9000, slow));
    let (_quick, quick) = scripted(echo_router());
    let bench = |url, baseline, flags| {
        let load = "--duration 3s --warmup 0s -c 4 --timeout 30s --json";
        Running::start(&mut ringwire(&format!(
            "bench {url} --against {baseline} {load} {flags}"
        )))
    };
    let runs = [
        bench(&slow, &quick, ""),
        bench(&slow, &quick, "--max-regression 20%"),
        bench(&quick, &slow, "--max-regression 0"),
    ];
    let [free, limited, reversed] = runs.map(Running::wait);

    let report = free.succeeds().json();
    assert_eq!(
        [&report["verdict"], &report["ratios"]["p50"]["verdict"]],
        ["worse"; 2]
    );
    let rate = ["low", "ratio", "high"].map(|key| report["ratios"]["rps"][key].as_f64().unwrap());
    assert!(rate.is_sorted() && rate[2] < 1.0, "{report}");
    assert_eq!(report["rounds"], 20);
    assert!(quick.ends_with(report["baseline"]["target"].as_str().unwrap()));
    limited.fails(1, "over --max-regression 20%");
    assert_eq!(reversed.succeeds().json()["verdict"], "better");
}

#[test]
fn a_comparison_that_could_say_nothing_is_refused() {
    let bench = |flags| run(&format!("bench rocketmq://127.0.0.1:1 {flags}"));
    bench("--against rocketmq://127.0.0.1:2 --duration 1s").fails(2, "1.4s or more");
    bench("--against rocketmq://127.0.0.1:2 --rate 1").fails(2, "90 calls");
    bench("--against dubbo://127.0.0.1:2").fails(2, "the same protocol");
    bench("--max-regression 5%").fails(2, "--against");
    bench("--max-regression 5% --sweep 1ms").fails(2, "--sweep");
}

#[test]
fn calls_that_outlast_a_round_give_no_verdict_and_pass_no_check() {
    let served = Served::with("--delay 400ms");
    let url = format!("rocketmq://{}", served.address);
    let flags = "--duration 1400ms --warmup 20ms --timeout 30s --max-regression 5% --json";
    let ended = run(&format!("bench {url} --against {url} {flags}"));
    assert_eq!(
        (ended.status, ended.json()["verdict"].as_str()),
        (Some(1), None)
    );
}

#[test]
fn an_interrupted_check_does_not_pass() {
    let (server, url) = scripted(echo_router());
    let flags = "--rate 100 --duration 1h --warmup 0s --timeout 30s --max-p99 1h";
    let bench = Running::start(&mut ringwire(&format!("bench {url} {flags}")));
    eventually("calls have come", || {
        server.metrics().routes.iter().any(|it| it.requests > 5)
    });
    bench.signal(Signal::TERM);
    assert_has(
        &bench.wait().fails(1, "have not been checked").stdout,
        &["interrupted after"],
    );
}
