//! How long one peer can make another wait on the same core.
//!
//! `cargo bench --bench stalls [WORD...]` runs the cases whose back end or name has each of the words.
//! It fails if the median of a case's longest waits is over 10 ms.

#[path = "../../tests/support/mod.rs"]
mod support;

mod cases;
mod peers;
mod server;

use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ringwire::Backend;
use ringwire::rocketmq::Command;
use rustix::process::{Resource, getrlimit, setrlimit};

use cases::Case;
use server::{OneCore, PING};
use support::Raw;

fn main() -> Result<ExitCode> {
    let (flags, words): (Vec<_>, Vec<_>) =
        (std::env::args().skip(1)).partition(|word| word.starts_with('-'));
    if !flags.iter().any(|flag| flag == "--bench") {
        eprintln!("skipped: this benchmark is run by cargo bench");
        return Ok(ExitCode::SUCCESS);
    }
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit)?;

    println!("The longest wait of a ping in each of {ROUNDS} rounds, in milliseconds.");
    println!(
        "CPU is the most that the core worked during a wait, which other load does not change."
    );
    let (cases, mut slow) = (cases::all(), 0);
    for &backend in Backend::ALL {
        let has_words = |text: String| words.iter().all(|word| text.contains(word));
        let is_chosen = |case: &&Case| has_words(format!("{backend}: {}", case.name));
        if !cases.iter().any(|case| is_chosen(&case)) {
            continue;
        }
        let server = match OneCore::start(backend) {
            Ok(server) => server,
            Err(error) => {
                support::skip(error);
                continue;
            }
        };
        println!("\n{backend:64} median   worst     CPU   worst");
        for case in cases.iter().filter(is_chosen) {
            let rounds = (0..ROUNDS).map(|_| round(&server, case));
            let rounds: Vec<Wait> = rounds.collect::<Result<_>>().context(case.name)?;
            let wall = median_and_worst(rounds.iter().map(|wait| wait.wall));
            let cpu = median_and_worst(rounds.iter().map(|wait| wait.cpu));
            let figures = [wall, cpu].concat().into_iter();
            let figures = figures.map(|time| format!("{:8.1}", time.as_secs_f64() * 1e3));
            let verdict = if wall[0] > TARGET { "  too long" } else { "" };
            println!("{:63}{}{verdict}", case.name, String::from_iter(figures));
            slow += usize::from(wall[0] > TARGET);
        }
    }
    if slow > 0 {
        eprintln!("\nin {slow} cases a ping waited longer than {TARGET:?}");
        return Ok(ExitCode::FAILURE);
    }
    Ok(ExitCode::SUCCESS)
}

#[derive(Default)]
struct Wait {
    wall: Duration,
    cpu: Duration,
}

/// Pings for as long as the case runs.
fn round(server: &OneCore, case: &Case) -> Result<Wait> {
    let (mut pinger, ping) = (Raw::connect(server.address()), Command::new(PING));
    pinger.call(&ping);
    server.take_longest_stretch();
    thread::scope(|scope| {
        let peer = scope.spawn(|| {
            let outcome = (case.run)(server.address());
            thread::sleep(AFTERMATH);
            outcome
        });
        let mut longest = Wait::default();
        while !peer.is_finished() {
            let start = Instant::now();
            pinger.request(0, &ping);
            let cpu_before = server.cpu_time();
            let (_, reply) = pinger.reply();
            longest.wall = longest.wall.max(start.elapsed());
            let cpu_after = Duration::from_nanos(reply.ext("cpu")?.parse()?);
            longest.cpu = longest.cpu.max(cpu_after.saturating_sub(cpu_before));
            thread::sleep(BETWEEN_PINGS);
        }
        // On a busy machine the pinger may have been kept from sending while the core was held.
        longest.cpu = longest.cpu.max(server.take_longest_stretch());
        peer.join().expect("the peer panicked").map(|()| longest)
    })
}

fn median_and_worst(times: impl Iterator<Item = Duration>) -> [Duration; 2] {
    let mut times = Vec::from_iter(times);
    times.sort_unstable();
    [times[times.len() / 2], times[times.len() - 1]]
}

const TARGET: Duration = Duration::from_millis(10);
const ROUNDS: usize = 5;
const BETWEEN_PINGS: Duration = Duration::from_micros(200);
/// Freeing what a case has left behind is part of its cost.
const AFTERMATH: Duration = Duration::from_millis(20);
