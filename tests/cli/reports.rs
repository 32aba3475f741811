use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::Histogram;
use hdrhistogram::serialization::Deserializer;
use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use ringwire::rocketmq::{Command, Router};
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
    assert_eq!(page.matches("<svg").count(), 3);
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
