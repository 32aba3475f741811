//! Follows the server's use of resources, and judges it.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ringwire::Backend;

use crate::job::MIB;
use crate::load::{Load, Plan};
use crate::server::{Sample, ServerProcess, cpu_time};
use crate::support::PATIENCE;

/// Takes samples until the planned time is up and the peers have done all that they can do.
pub fn during(
    backend: Backend,
    load: &Load,
    server: &mut ServerProcess,
    samples: &mut Vec<Sample>,
) -> Result<()> {
    let (started, duration) = (Instant::now(), load.plan.duration);
    while !load.is_over() && (started.elapsed() < duration || !load.has_done_everything()) {
        let late = started.elapsed() > duration + 2 * PATIENCE;
        ensure!(!late, "the peers did only this: {}", load.summary());
        thread::sleep(duration / SAMPLES);
        let sample = server.sample()?;
        if samples.len() % 20 == 19 {
            let elapsed = started.elapsed();
            println!(
                "{backend:11} {:4} s {:8} calls  {}  CPU {:.0}% + peers {:.0}%",
                elapsed.as_secs(),
                load.calls(),
                figures(&sample),
                100.0 * sample.cpu.div_duration_f64(elapsed),
                100.0 * cpu_time().div_duration_f64(elapsed),
            );
        }
        samples.push(sample);
    }
    Ok(())
}

/// With its peers gone, the server must give back all that it held for them, and so must the
/// runtime of the clients. That shows only if this run has the process to itself.
pub fn until_settled(
    backend: Backend,
    server: &mut ServerProcess,
    baseline: &Sample,
    is_alone: bool,
) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let now = server.sample()?;
        let held = [now.connections, now.unanswered, now.held];
        let ring = match backend {
            Backend::Uring => FULL_RING,
            _ => 0,
        };
        if held == [0; 3]
            && now.descriptors <= baseline.descriptors
            && now.receiving <= baseline.receiving + 2 * ring
            && now.heap <= baseline.heap + TABLES
            && (!is_alone || now.peers_heap <= baseline.peers_heap + TABLES + ring)
        {
            println!("{backend}: at the start  {}", figures(baseline));
            println!("{backend}: at the end    {}", figures(&now));
            return Ok(());
        }
        let patient = Instant::now() < deadline;
        ensure!(
            patient,
            "the server began at {baseline:?} and stays at {now:?}"
        );
        thread::sleep(Duration::from_millis(20));
    }
}

/// Compares the medians of the second and the last quarter. The first is for warming up.
pub fn judge(backend: Backend, plan: &Plan, samples: &[Sample]) -> Result<()> {
    let quarter = samples.len() / 4;
    ensure!(quarter >= 10, "{} samples are too few", samples.len());
    let medians = |read: Gauge| {
        [&samples[quarter..2 * quarter], &samples[3 * quarter..]].map(|window| {
            let mut values: Vec<usize> = window.iter().map(read).collect();
            values.sort_unstable();
            values[values.len() / 2]
        })
    };
    let [_, connections] = medians(|sample| sample.connections);
    let planned = plan.connections();
    ensure!(
        connections >= planned * 98 / 100,
        "only {connections} of {planned} connections were open"
    );

    let mut growing = Vec::new();
    for (name, read, percent, slack) in ALLOWANCES {
        let [early, late] = medians(read);
        let limit = early + early * percent / 100 + slack;
        println!("{backend}: {name} went from {early} to {late}, and may reach {limit}");
        growing.extend((late > limit).then_some(name));
    }
    ensure!(growing.is_empty(), "still growing: {}", growing.join(", "));
    Ok(())
}

fn figures(sample: &Sample) -> String {
    format!(
        "{:4} connections  {:5.1} MiB resident  {:5.1} MiB heap  {:4} descriptors  {:2} threads  \
         {:5.1} MiB peers' heap",
        sample.connections,
        sample.resident as f64 / MIB as f64,
        sample.heap as f64 / MIB as f64,
        sample.descriptors,
        sample.threads,
        sample.peers_heap as f64 / MIB as f64,
    )
}

type Gauge = fn(&Sample) -> usize;

/// How far each figure may rise: by a percentage, and by a fixed amount on top. Resident memory
/// moves with the allocator's fragmentation, so the heap is the finer test for a leak.
const ALLOWANCES: [(&str, Gauge, usize, usize); 4] = [
    ("resident KiB", |sample| sample.resident >> 10, 15, 8 << 10),
    ("heap KiB", |sample| sample.heap >> 10, 5, 2 << 10),
    ("descriptors", |sample| sample.descriptors, 1, 0),
    ("threads", |sample| sample.threads, 0, 1),
];

/// What a ring may go on offering the kernel once it has seen a burst.
const FULL_RING: usize = 12 * MIB;
/// For tables that keep the size they had with all connections open.
const TABLES: usize = 3 * MIB;
const SAMPLES: u32 = 400;
