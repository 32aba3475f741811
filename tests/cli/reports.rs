use std::fs;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::Histogram;
use hdrhistogram::serialization::Deserializer;
use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use ringwire::rocketmq::{Command, Router};
use serde_json::Value;
use tempfile::TempDir;

use crate::bench::BRIEF;
use crate::harness::*;
use crate::support::echo_router;

#[test]
fn the_text_report_has_every_part_and_no_progress_when_piped() {
    let (_server, url) = scripted(echo_router());
    let ended = run(&format!("bench {url} {BRIEF}")).succeeds();
    assert_has(
        &ended.stdout,
        &[
            "200 calls/s over 8 connections",
            "20: 20 ok, 0 failed, 0 timed out, 0 unsent",
            "service time",
            "p99.99",
            "code 0  20",
        ],
    );
    let bars = ended.stdout.lines().filter(|line| line.contains('≤'));
    let counts = bars.map(|bar| {
        bar.split_whitespace()
            .nth(3)
            .unwrap()
            .parse::<u32>()
            .unwrap()
    });
    assert_eq!(counts.sum::<u32>(), 20);
    assert!(
        ended
            .stderr
            .lines()
            .all(|line| line.contains("debug build")),
        "{}",
        ended.stderr
    );
}

#[test]
fn the_log_holds_the_samples_of_the_report() {
    let (_server, url) = scripted(echo_router());
    let directory = TempDir::new().unwrap();
    let file = path_in(&directory, "a.hlog");
    let flags = "--rate 500 --duration 400ms --warmup 100ms --cores 2 --timeout 30s --json";
    let report = run(&format!("bench {url} {flags} --hdr {file}"))
        .succeeds()
        .json();

    let mut intervals = IntervalLogIterator::new(&fs::read(file).unwrap())
        .filter_map(|entry| match entry.unwrap() {
            LogEntry::Interval(interval) => {
                BASE64_STANDARD.decode(interval.encoded_histogram()).ok()
            }
            _ => None,
        })
        .map(|bytes| Deserializer::new().deserialize(&mut &bytes[..]).unwrap())
        .collect::<Vec<Histogram<u64>>>();
    let mut all = intervals.pop().unwrap();
    all.auto(true);
    intervals.iter().for_each(|interval| all += interval);
    assert_eq!(all.len(), 200);
    assert_eq!(
        report["latency_us"]["p99"],
        all.value_at_quantile(0.99) as f64 / 1e3
    );
}

#[test]
fn a_servers_text_stays_text_in_every_form() {
    let reply = async |_| Ok(Command::new(1).with_remark(HOSTILE));
    let (_server, url) = scripted(Router::new().route(9000, reply));
    let directory = TempDir::new().unwrap();
    let file = path_in(&directory, "a.html");
    for format in ["", "--json"] {
        let ended =
            run(&format!("bench {url} {BRIEF} {format} --html {file}")).fails(1, "alert(1)");
        assert_harmless(&(ended.stdout + &ended.stderr));
    }
    let page = fs::read_to_string(file).unwrap();
    assert_harmless(&page);
    assert_has(&page, &["&lt;script&gt;alert(1)"]);
    assert!(!page.contains("<script"));
}

#[test]
fn the_page_has_its_charts_and_loads_nothing() {
    let (_server, url) = scripted(echo_router());
    let directory = TempDir::new().unwrap();
    let file = path_in(&directory, "a.html");
    run(&format!("bench {url} {BRIEF} --html {file}")).succeeds();
    let page = fs::read_to_string(file).unwrap();
    assert_eq!(page.matches("<svg").count(), 4);
    assert_has(&page, &["<polyline", "default-src 'none'"]);
    assert!(
        !["src=", "href=", "url(", "@import"]
            .iter()
            .any(|link| page.contains(link))
    );
}

#[test]
fn a_server_cannot_grow_the_table_of_codes() {
    let reply = async |_| Ok(Command::new(fastrand::i32(10_000..)).with_remark("a".repeat(10_000)));
    let (_server, url) = scripted(Router::new().route(9000, reply));
    let ended = run(&format!(
        "bench {url} --rate 2k --duration 100ms --warmup 0s --timeout 30s --json"
    ));
    assert_eq!(ended.json()["failed"], 200);
    assert_eq!(ended.json()["replies"].as_object().unwrap().len(), 32);
    assert!(ended.stdout.len() < 20_000);
}

#[test]
fn a_stall_is_reported_and_drawn_although_a_closed_loop_hides_it() {
    let calls = AtomicU64::new(0);
    let (_server, url) = scripted(Router::new().route(9000, async move |_| {
        if calls.fetch_add(1, Relaxed) == 20 {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        Ok(Command::new(0))
    }));
    let directory = TempDir::new().unwrap();
    let (page, log) = (path_in(&directory, "a.html"), path_in(&directory, "a.hlog"));
    let flags = format!("-c 1 -d 3s --warmup 0s --timeout 30s --json --html {page} --hdr {log}");
    let report = run(&format!("bench {url} {flags}")).succeeds().json();
    let stall = report["longest_stall_us"].as_f64().unwrap();
    assert!(stall >= 1e6, "{report}");
    assert_has(
        &report["warnings"].to_string(),
        &["no reply came for", "try --rate"],
    );
    let page = fs::read_to_string(page).unwrap();
    assert_eq!(page.matches("no reply for").count(), 2);
    let merged = run(&format!("report {log} --json")).succeeds().json();
    assert_eq!(merged["longest_stall_us"], stall.floor());
}

#[test]
fn logs_merge_into_true_percentiles() {
    let directory = TempDir::new().unwrap();
    let measure = |name, delay, rate| {
        let (served, file) = (Served::with(delay), path_in(&directory, name));
        let flags = format!("--rate {rate} -d 200ms --warmup 0s --timeout 30s --json --hdr {file}");
        let ended = run(&format!("bench rocketmq://{} {flags}", served.address));
        (ended.succeeds().json(), file)
    };
    let ((quick, a), (slow, b)) = (measure("a", "", "950"), measure("b", "--delay 50ms", "50"));
    let alone = run(&format!("report {a} --json")).succeeds().json();
    assert_eq!(alone["latency_us"], quick["latency_us"]);
    // The wait for the last reply is no part of the rate's time.
    let alone = run(&format!("report {b} --json")).succeeds().json();
    let ratio = alone["rps"].as_f64().unwrap() / slow["rps"].as_f64().unwrap();
    assert!((0.98..1.02).contains(&ratio), "{alone} {slow}");

    let page = path_in(&directory, "a.html");
    let merged = run(&format!("report {a} {b} --json --html {page}"))
        .succeeds()
        .json();
    let figure = |report: &Value, key| report["latency_us"][key].as_f64().unwrap();
    assert_eq!(
        [&merged["latency_us"]["count"], &merged["not_ok"]],
        [200, 0]
    );
    assert!(figure(&merged, "p99") >= figure(&slow, "min"), "{merged}");
    assert!(figure(&merged, "p90") <= figure(&quick, "max"), "{merged}");
    assert_eq!(merged["generators"][1]["origin"], slow["origin"]);
    assert_has(
        &fs::read_to_string(page).unwrap(),
        &["2 logs merged", "<polyline"],
    );
    assert_has(
        &run(&format!("report {a} {b}")).succeeds().stdout,
        &["p99.99", "--rate 950"],
    );
}

#[test]
fn a_log_of_the_first_release_is_read_and_a_damaged_one_names_its_line() {
    let text = include_str!("../fixtures/0f18500.hlog");
    let directory = TempDir::new().unwrap();
    let report = |text: &str| run(&format!("report {} --json", write(&directory, "a", text)));
    let expected: Value = serde_json::from_str(include_str!("../fixtures/0f18500.json")).unwrap();
    for text in [text, &text.replace('\n', "\r\n")] {
        assert_eq!(report(text).succeeds().json()["latency_us"], expected);
    }
    let last = format!("line {}: ", text.lines().count());
    assert_has(
        &report(&text[..text.len() - 20])
            .fails(2, "cut short")
            .stderr,
        &[&last],
    );
    report("{}").fails(2, "line 1: it is not part of an HdrHistogram log");
    report("").fails(2, "no samples");
}

#[test]
fn an_output_replaces_neither_a_log_nor_another_and_a_cut_log_is_noticed() {
    let ((_server, url), directory) = (scripted(echo_router()), TempDir::new().unwrap());
    let log = path_in(&directory, "a.hlog");
    run(&format!("bench {url} {BRIEF} --hdr {log} --html {log}")).fails(2, "the same file");
    run(&format!("bench {url} {BRIEF} --hdr {log}")).succeeds();
    let whole = fs::read_to_string(&log).unwrap();
    let cut = write(&directory, "b.hlog", whole.rsplit_once("#[Run").unwrap().0);
    run(&format!("report --html {log} {cut}")).fails(2, "holds a latency log");
    assert_eq!(fs::read_to_string(&log).unwrap(), whole);
    let warned = run(&format!("report {log} {cut}")).succeeds().stderr;
    assert_eq!(
        warned,
        format!("warning: {cut} ends in the middle of a run\n")
    );
}

#[test]
fn every_report_says_where_it_was_made_and_keeps_secrets_out() {
    let (served, directory) = (Served::with(""), TempDir::new().unwrap());
    let (page, log) = (path_in(&directory, "a.html"), path_in(&directory, "a.hlog"));
    let url = format!("dubbo://{}/ringwire.Echo", served.address);
    let request = "?token=hunter2 --attachment=pass=hunter2 --method echo --arg String:\"hunter2\"";
    let bench = |format| {
        let flags = format!("--backend epoll --html {page} --hdr {log} {format}");
        run(&format!("bench {url}{request} {BRIEF} {flags}"))
            .succeeds()
            .stdout
    };
    let kernel = rustix::system::uname()
        .release()
        .to_string_lossy()
        .into_owned();
    let read = |file| fs::read_to_string(file).unwrap();
    for text in [bench(""), bench("--json"), read(&page), read(&log)] {
        let command =
            format!("bench {url} --attachment=pass=… --method echo --arg String:… --rate");
        assert_has(
            &text,
            &[env!("CARGO_PKG_VERSION"), &kernel, "epoll", &command],
        );
        assert!(!text.contains("hunter2"), "{text}");
    }
}
