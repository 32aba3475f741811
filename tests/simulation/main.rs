//! Real servers and clients on a simulated network, held to the promises of `docs/guarantees.md`.
//!
//! A seed decides the [`system`] and everything that happens to it in the [`scenario`]. [`clients`],
//! [`peers`] and a [`drain`] send requests to the [`application`], and all of them write to the
//! [`ledger`]. What only a peer can see is checked on the spot, and the rest by [`promises`] at the end.
//!
//! A failure prints its seed. `SEEDS=41..42 cargo test --test simulation` runs it again, and a wider
//! range searches further.

#[path = "../support/mod.rs"]
mod support;

mod application;
mod clients;
mod dice;
mod drain;
mod ledger;
mod peers;
mod promises;
mod raw;
mod scenario;
mod spec;
mod system;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Mutex, Once};
use std::{env, panic, thread};

use ringwire::testing::simulate;

use crate::ledger::Ledger;

#[test]
fn every_seed_keeps_the_promises() {
    let seeds = Mutex::new(seeds(1000));
    let situations = Mutex::new(BTreeMap::<_, usize>::new());
    let search = || {
        while let Some(seed) = { seeds.lock().unwrap().next() } {
            for (situation, count) in run(seed).situations {
                *situations.lock().unwrap().entry(situation).or_default() += count;
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(search);
        }
    });
    let situations = situations.into_inner().unwrap();
    println!("{situations:#?}");

    // A search that never met one of these would prove nothing about it.
    for (situation, count) in situations {
        assert!(
            count > 0 || chosen_seeds().is_some(),
            "never seen: {situation}"
        );
    }
}

#[test]
fn a_seed_gives_the_same_history_twice() {
    for seed in seeds(100) {
        assert!(run(seed) == run(seed), "SEEDS={seed}..{}", seed + 1);
    }
    assert!(run(0) != run(1));
}

/// Fails on any panic, also one that the engine has contained: an assertion of its own, or one in a
/// handler. The panics that are part of the scenario pass no panic hook.
fn run(seed: u64) -> Ledger {
    thread_local!(static PANICKED: Cell<bool> = const { Cell::new(false) });
    static WATCH_FOR_PANICS: Once = Once::new();
    WATCH_FOR_PANICS.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            PANICKED.set(true);
            print(panic);
        }));
    });
    let ledger = panic::catch_unwind(|| simulate(seed, scenario::run)).ok();
    let ledger = ledger.filter(|_| !PANICKED.get());
    ledger.unwrap_or_else(|| panic!("failed: SEEDS={seed}..{}", seed + 1))
}

fn seeds(usual: u64) -> Range<u64> {
    let thorough = env::var_os("RINGWIRE_TEST_THOROUGH").is_some();
    chosen_seeds().unwrap_or(0..if thorough { 5 * usual } else { usual })
}

fn chosen_seeds() -> Option<Range<u64>> {
    let text = env::var("SEEDS").ok()?;
    let (start, end) = (text.split_once("..")).expect("SEEDS is a range such as 0..100");
    Some(start.parse().unwrap()..end.parse().unwrap())
}
