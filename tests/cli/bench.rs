use std::fs;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ringwire::rocketmq::{Command, Header, Router};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::harness::*;
use crate::support::{echo_router, eventually};

/// Twenty calls, however slow the machine.
pub const BRIEF: &str = "--rate 200 --duration 100ms --warmup 0s --timeout 30s";

#[test]
fn an_unreachable_target_is_an_error_and_no_report() {
    let (_port, address) = closed_port();
    let directory = TempDir::new().unwrap();
    let (old, new) = (write(&directory, "old", "kept"), path_in(&directory, "new"));
    let ended = run(&format!(
        "bench rocketmq://{address} --json --html {old} --hdr {new}"
    ));
    assert_eq!(ended.fails(1, "Connection refused").stdout, "");
    assert_eq!(fs::read(old).unwrap(), b"kept");
    assert!(!fs::exists(new).unwrap());
}

#[test]
fn only_expected_codes_count_as_ok() {
    let (_server, url) = scripted(echo_router());
    let bench = |flags| run(&format!("bench {url} {BRIEF} --code 5 {flags}"));
    let ended = bench("--json").fails(1, "code 3: request type 5 not supported");
    assert_eq!([&ended.json()["ok"], &ended.json()["failed"]], [0, 20]);
    assert!(!bench("").fails(1, "--expect-code").stdout.contains("p99"));
    assert_eq!(
        bench("--json --expect-code 0 --expect-code 3")
            .succeeds()
            .json()["ok"],
        20
    );
}

#[test]
fn a_rate_may_be_below_one_call_a_second() {
    let (_server, url) = scripted(echo_router());
    let flags = "--rate 0.5 --duration 2100ms --warmup 0s --timeout 30s --json";
    let report = run(&format!("bench {url} {flags}")).succeeds().json();
    assert_eq!([&report["scheduled"], &report["ok"]], [2, 2]);
    assert_eq!(report["rate"], 0.5);
}

#[test]
fn the_request_is_the_one_described() {
    let (_server, url) = scripted(Router::new().route(105, async |request| {
        let seen = (request.ext("topic")?, request.header(), request.body_len());
        Ok(Command::new(i32::from(
            seen != ("orders", Header::Binary, 2048),
        )))
    }));
    let request = "--code 105 --ext topic=orders --header binary --size 2KiB";
    assert_eq!(
        run(&format!("bench {url} {BRIEF} {request} --json")).json()["ok"],
        20
    );
}

#[test]
fn dubbo_is_measured_too() {
    let served = Served::with("");
    let bench = |rest| {
        run(&format!(
            "bench {BRIEF} --json dubbo://{}{rest}",
            served.address
        ))
    };
    for rest in [
        "",
        "/ringwire.Echo?token=secret --size 1KiB",
        "/ringwire.Echo --method echo --arg long:1",
    ] {
        let ended = bench(rest).succeeds();
        assert_eq!(ended.json()["replies"]["value"]["count"], 20);
        assert!(!ended.stdout.contains("secret"));
    }
    bench("/a.Missing").fails(1, "status 70");
}

#[test]
fn a_closed_loop_keeps_exactly_its_depth_in_flight() {
    // No call is answered until six wait, and a seventh would be counted.
    let barrier = Arc::new(tokio::sync::Barrier::new(6));
    let [arrived, waiting, most] = [(); 3].map(|()| Arc::new(AtomicU64::new(0)));
    let seen = most.clone();
    let (_server, url) = scripted(Router::new().route(9000, async move |_| {
        seen.fetch_max(waiting.fetch_add(1, Relaxed) + 1, Relaxed);
        if arrived.fetch_add(1, Relaxed) < 6 {
            barrier.wait().await;
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
        waiting.fetch_sub(1, Relaxed);
        Ok(Command::new(0))
    }));
    let flags = "--connections 2 --depth 3 --cores 2 --duration 2s --warmup 0s --timeout 30s";
    let report = run(&format!("bench {url} {flags} --json"))
        .succeeds()
        .json();
    assert_eq!(most.load(Relaxed), 6);
    assert_eq!(report["scheduled"], report["ok"]);
    assert_eq!(report["rps"], report["ok"].as_f64().unwrap() / 2.0);
}

#[test]
fn an_interrupt_still_reports_even_with_calls_stuck() {
    for load in ["--rate 1k", "--depth 2"] {
        let calls = Arc::new(AtomicU64::new(0));
        let counted = calls.clone();
        let (_server, url) = scripted(Router::new().route(9000, async move |_| {
            match counted.fetch_add(1, Relaxed) {
                ..50 => tokio::time::sleep(Duration::from_millis(5)).await,
                _ => std::future::pending().await,
            }
            Ok(Command::new(0))
        }));
        let flags = "--connections 1 --duration 1h --warmup 0s --timeout 1h --json";
        let bench = Running::start(&mut ringwire(&format!("bench {url} {load} {flags}")));
        eventually("calls are stuck", || calls.load(Relaxed) >= 52);
        bench.signal(Signal::INT);

        let report = bench.wait().succeeds().json();
        let count = |key: &str| report[key].as_u64().unwrap();
        assert!(count("ok") > 0 && count("timed_out") >= 2, "{report}");
        assert_eq!(
            count("scheduled"),
            count("ok") + count("timed_out") + count("unsent")
        );
        assert_has(&report["warnings"].to_string(), &["interrupted after"]);
    }
}

#[test]
fn a_sweep_stops_below_a_rate_that_is_refused() {
    // Each step has a connection of its own, and 100 ms at over 400/s is over 40 calls.
    let (_server, url) = scripted(Router::new().route(9000, async |request| {
        let calls = request
            .channel()
            .attribute::<u32>()
            .map_or(1, |calls| *calls + 1);
        request.channel().set_attribute(calls);
        Ok(Command::new(if calls > 40 { 2 } else { 0 }))
    }));
    let flags = "--sweep 30s --rate 100 --connections 1 --duration 100ms --warmup 0s --timeout 30s";
    let ended = run(&format!("bench {url} {flags} --json"));
    let sweep = &ended.json()["sweep"];
    let steps = sweep["steps"].as_array().unwrap();
    // A slow machine can fail a step that the server would pass, but never the other way round.
    let passed = steps.iter().filter(|step| step["ok"] == step["scheduled"]);
    let ceiling = passed.map(|step| step["rate"].as_u64()).max().flatten();
    assert!(
        sweep["highest_rate"].as_u64() <= ceiling && ceiling <= Some(400),
        "{sweep}"
    );
    assert!(steps.len() > 1);
    assert_eq!(
        ended.status,
        Some(i32::from(sweep["highest_rate"].is_null()))
    );
}

#[test]
fn a_sweep_that_no_rate_passes_is_a_failure() {
    let served = Served::with("--delay 2ms");
    let ended = run(&format!(
        "bench rocketmq://{} --sweep 1ms {BRIEF}",
        served.address
    ));
    assert_has(
        &ended.fails(1, "at no rate").stdout,
        &["at 200/s", "at 50/s", "no rate kept p99"],
    );
}

#[test]
fn its_own_servers_end_with_it_even_if_it_is_killed() {
    let bench = Running::start(&mut ringwire(
        "bench --backend epoll --rate 10 --duration 1h",
    ));
    let children = format!("/proc/{0}/task/{0}/children", bench.id());
    let mut server = String::new();
    eventually("its server is running", || {
        server = fs::read_to_string(&children).unwrap().trim().into();
        !server.is_empty()
            && fs::read_dir(format!("/proc/{server}/task"))
                .unwrap()
                .count()
                > 1
    });
    bench.signal(Signal::KILL);
    eventually("the server has ended", || {
        fs::read_to_string(format!("/proc/{server}/stat")).map_or(true, |stat| stat.contains(") Z"))
    });
}
