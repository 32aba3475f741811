//! Real servers and clients on a simulated network, through faults that a seed decides.
//!
//! A failure prints its seed. `SEEDS=41..42 cargo test --test simulation` runs it again, and a wider
//! range searches further.

#[path = "../support/mod.rs"]
mod support;

mod ledger;
mod scenario;

use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::Mutex;
use std::thread;

use ringwire::testing::simulate;

use crate::ledger::Tally;

#[test]
fn every_seed_keeps_the_invariants() {
    let chosen = chosen_seeds();
    let seeds = Mutex::new(chosen.clone().unwrap_or(0..2000));
    let tally = Mutex::new(Tally::new());
    let search = || {
        while let Some(seed) = { seeds.lock().unwrap().next() } {
            let run = catch_unwind(|| simulate(seed, scenario::run));
            let report = run.unwrap_or_else(|_| panic!("failed: SEEDS={seed}..{}", seed + 1));
            for (outcome, count) in report.tally {
                *tally.lock().unwrap().entry(outcome).or_default() += count;
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(search);
        }
    });
    let tally = tally.into_inner().unwrap();
    println!("{tally:#?}");

    // A search that never met one of these would prove nothing about it.
    let expected = [
        "echoed",
        "written",
        "busy",
        "failed",
        "dropped",
        "timed out",
        "too many requests",
        "connection closed",
        "not sent",
    ];
    for outcome in expected.into_iter().filter(|_| chosen.is_none()) {
        assert!(tally.contains_key(outcome), "no call ended as {outcome}");
    }
}

#[test]
fn a_seed_gives_the_same_history_twice() {
    let history = |seed| simulate(seed, scenario::run).history;
    for seed in chosen_seeds().unwrap_or(0..300) {
        assert_eq!(history(seed), history(seed), "SEEDS={seed}..{}", seed + 1);
    }
    assert_ne!(history(0), history(1));
}

fn chosen_seeds() -> Option<Range<u64>> {
    std::env::var("SEEDS").ok().map(|text| range(&text))
}

fn range(text: &str) -> Range<u64> {
    let (start, end) = text
        .split_once("..")
        .expect("SEEDS is a range such as 0..100");
    start.parse().unwrap()..end.parse().unwrap()
}
