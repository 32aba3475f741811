//! Warms the servers up and lets them take turns.

use std::collections::HashMap;
use std::env;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::peer::{self, BASELINE, Peer};
use crate::process::{Cpus, Generator, Server};
use crate::report;
use crate::results::{Results, Round, Series};
use crate::workload::{self, Workload};

/// Measures what the environment selects, and saves the results after each workload.
pub fn run(results: &mut Results) -> Result<()> {
    let peers = selection("PEERS", peer::ALL, |peer| peer.name)?;
    let workloads = selection("WORKLOADS", workload::ALL, |workload| workload.name)?;
    let mut conductor = Conductor {
        cpus: Cpus::choose()?,
        rounds: setting("ROUNDS", 11)?,
        round: Duration::from_millis(setting("ROUND_MS", 150)?),
        jvms: HashMap::new(),
    };

    let start = Instant::now();
    for workload in workloads {
        let others = peers.iter().copied();
        let others = others.filter(|peer| peer.serves(workload) && peer.name != BASELINE.name);
        eprintln!("{} (at {} s)", workload.name, start.elapsed().as_secs());
        for (peer, mut series) in conductor.measure(workload, [&BASELINE].into_iter().chain(others))
        {
            eprintln!("  {:15} {}", peer.name, report::summary(&series));
            series.setting = env::var("SETTING")?;
            results.insert(workload, peer, series);
        }
        results.save()?;
    }
    Ok(())
}

struct Conductor {
    cpus: Cpus,
    rounds: u64,
    round: Duration,
    /// The warm ones, by peer. Other servers start afresh for each workload.
    jvms: HashMap<&'static str, Server>,
}

impl Conductor {
    /// The first peer is the baseline. One that fails is left with its error and no figures.
    fn measure(
        &mut self,
        workload: &Workload,
        peers: impl Iterator<Item = &'static Peer>,
    ) -> Vec<(&'static Peer, Series)> {
        let mut field = Vec::from_iter(peers.map(|peer| (peer, self.enter(peer, workload))));

        for _ in 0..self.rounds {
            let mut baseline = None;
            for (place, (_, entry)) in field.iter_mut().enumerate() {
                attempt(entry, |runner| {
                    let mut round = runner.round(self.round)?;
                    if place == 0 {
                        baseline = Some(round.cpu_us);
                    }
                    round.baseline_cpu_us = baseline;
                    runner.series.rounds.push(round);
                    runner.series.resident_mib = Some(runner.server.resident_mib()?);
                    Ok(())
                });
            }
        }

        let leave = |(peer, entry): (&'static Peer, Result<Runner>)| match entry {
            Ok(Runner { server, series, .. }) => {
                if peer.is_java() {
                    self.jvms.insert(peer.name, server);
                }
                (peer, series)
            }
            Err(error) => {
                let error = Some(format!("{error:#}"));
                (
                    peer,
                    Series {
                        error,
                        ..Series::default()
                    },
                )
            }
        };
        field.into_iter().map(leave).collect()
    }

    fn enter(&mut self, peer: &Peer, workload: &Workload) -> Result<Runner> {
        let (server, warm_up) = match self.jvms.remove(peer.name) {
            Some(server) => (server, AGAIN),
            None => (Server::start(peer, workload, self.cpus)?, FIRST),
        };
        let mut generator = Generator::start(peer, workload, server.port, self.cpus)?;
        let mut series = Series::default();
        server.turn(|| {
            generator.burst(SLICE / 2)?;
            series.unsettled = peer.is_java() && !warm_up.settles(&server, &mut generator)?;
            Ok(())
        })?;
        Ok(Runner {
            generator,
            server,
            series,
        })
    }
}

struct Runner {
    generator: Generator,
    server: Server,
    series: Series,
}

impl Runner {
    fn round(&mut self, length: Duration) -> Result<Round> {
        self.server.turn(|| {
            // Refills the caches that the other servers emptied.
            self.generator.burst(length / 10)?;
            timed_burst(&self.server, &mut self.generator, length)
        })
    }
}

/// A burst starts and ends with no call in flight, so all of its cost and no other is counted.
fn timed_burst(server: &Server, generator: &mut Generator, length: Duration) -> Result<Round> {
    let before = server.cpu_time()?;
    let tally = generator.burst(length)?;
    let used = server.cpu_time()? - before;
    ensure!(tally.answered > 0, "it refused every call");
    Ok(Round {
        tally,
        cpu_us: used.as_secs_f64() * 1e6 / tally.answered as f64,
        baseline_cpu_us: None,
    })
}

struct WarmUp {
    /// How many slices in a row must bring no gain.
    steady_slices: u32,
    limit: Duration,
}

impl WarmUp {
    /// Loads a JVM until its CPU per request has stopped falling and its compiler is idle.
    fn settles(&self, server: &Server, generator: &mut Generator) -> Result<bool> {
        let deadline = Instant::now() + self.limit;
        let (mut best, mut steady) = (f64::INFINITY, 0);
        while steady < self.steady_slices && Instant::now() < deadline {
            let cpu_us = timed_burst(server, generator, SLICE)?.cpu_us;
            steady = if cpu_us < 0.95 * best { 0 } else { steady + 1 };
            best = best.min(cpu_us);
            // The compiler shares one CPU with the server's threads, so it gets time to catch up.
            while Instant::now() < deadline && is_working(server)? {
                steady = 0;
            }
        }
        Ok(steady == self.steady_slices)
    }
}

fn is_working(server: &Server) -> Result<bool> {
    let (before, pause) = (server.cpu_time()?, Duration::from_millis(20));
    sleep(pause);
    Ok(server.cpu_time()? - before > pause / 2)
}

fn attempt(entry: &mut Result<Runner>, step: impl FnOnce(&mut Runner) -> Result<()>) {
    if let Ok(runner) = entry
        && let Err(error) = step(runner)
    {
        *entry = Err(error);
    }
}

/// The items that a variable names, with commas between, or all if it is empty.
fn selection<T>(
    variable: &str,
    all: &'static [T],
    name: fn(&T) -> &str,
) -> Result<Vec<&'static T>> {
    let list = env::var(variable).unwrap_or_default();
    let chosen = Vec::from_iter(list.split_terminator(','));
    let known = Vec::from_iter(all.iter().map(name));
    for word in &chosen {
        ensure!(
            known.contains(word),
            "{variable} has {word:?}, which is none of {}",
            known.join(",")
        );
    }
    let is_chosen = |item: &&T| chosen.is_empty() || chosen.contains(&name(item));
    Ok(all.iter().filter(is_chosen).collect())
}

fn setting(variable: &'static str, default: u64) -> Result<u64> {
    env::var(variable).map_or(Ok(default), |text| text.parse().context(variable))
}

const SLICE: Duration = Duration::from_millis(200);
const FIRST: WarmUp = WarmUp {
    steady_slices: 8,
    limit: Duration::from_secs(25),
};
const AGAIN: WarmUp = WarmUp {
    steady_slices: 3,
    limit: Duration::from_secs(8),
};
