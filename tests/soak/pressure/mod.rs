//! A server with a small memory budget, under peers that each want far more than all of it.

mod limits;
mod peers;
pub mod server;

use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use ringwire::Backend;
use ringwire::rocketmq::code;

use self::peers::{KINDS, Kind};
use self::server::{BUDGET, CORES, DUBBO_FRAME, KEPT_BODIES, MAX_FRAME, PER_CORE, ServerProcess};
use crate::job::MIB;
use crate::pki::Authority;
use crate::support::{PATIENCE, Raw, echo, pattern};

/// A few peers of every kind at once, with no target for memory.
pub fn brief(backend: Backend) -> Result<()> {
    let mix = Vec::from_iter(KINDS.iter().map(|kind| (kind, 2)));
    press(backend, &mix, Duration::from_secs(1)).map(drop)
}

/// Each kind alone and then all together, each time on a new server. `RINGWIRE_SOAK_ONLY` chooses
/// among them by a part of the name.
pub fn full(backend: Backend, duration: Duration) -> Result<()> {
    let each = duration / (KINDS.len() as u32 + 4);
    let alone = |kind: &'static Kind| (kind.name, vec![(kind, kind.peers)], each);
    let all = Vec::from_iter(KINDS.iter().map(|kind| (kind, kind.peers / 2)));
    let runs = KINDS
        .iter()
        .map(alone)
        .chain([("all together", all, 4 * each)]);
    let only = env::var("RINGWIRE_SOAK_ONLY").unwrap_or_default();

    let mut failed = Vec::new();
    for (name, mix, duration) in runs.filter(|(name, ..)| name.contains(&only)) {
        let outcome = press(backend, &mix, duration).context(name)?;
        let (limit, ordinary) = (outcome.idle + allowance(&mix), outcome.ordinary);
        println!(
            "{backend:11} {name:24} peak {:3} of {:3} MiB, {:3} charged; {:4} ordinary calls served, \
             {:4} busy, for at most {:.1?} in a row",
            outcome.peak / MIB,
            limit / MIB,
            outcome.charged / MIB,
            ordinary.served,
            ordinary.busy,
            ordinary.longest_busy,
        );
        if outcome.peak > limit {
            failed.push(format!("{name} took too much memory"));
        }
        if ordinary.longest_busy > LONGEST_BUSY {
            failed.push(format!("{name} shut out the ordinary client"));
        }
    }
    ensure!(failed.is_empty(), "{}", failed.join("; "));
    Ok(())
}

/// What the peers have in common.
pub struct Scene {
    server: SocketAddr,
    authority: Authority,
    over: AtomicBool,
    oneway_sent: AtomicUsize,
}

impl Scene {
    fn goes_on(&self) -> bool {
        !self.over.load(Relaxed)
    }

    /// Returns whether it goes on after that.
    fn rest(&self, time: Duration) -> bool {
        let end = Instant::now() + time;
        while self.goes_on() && Instant::now() < end {
            thread::sleep(time.min(Duration::from_millis(50)));
        }
        self.goes_on()
    }
}

/// Kinds of peer, and how many there are of each.
type Mix = [(&'static Kind, usize)];

struct Outcome {
    idle: usize,
    peak: usize,
    /// The most that was seen to count against the budget.
    charged: usize,
    ordinary: Ordinary,
}

#[derive(Default)]
struct Ordinary {
    served: usize,
    busy: usize,
    longest_busy: Duration,
}

/// What docs/operations.md promises, beside the idle process.
fn allowance(mix: &Mix) -> usize {
    let connections: usize = mix.iter().map(|(_, peers)| peers).sum();
    let decodes = mix.iter().any(|(kind, _)| kind.name.contains("Hessian"));
    let per_core = PER_CORE + usize::from(decodes) * 33 * DUBBO_FRAME;
    let keeps = mix.iter().any(|(kind, _)| kind.name.contains("bodies"));
    let handlers = usize::from(keeps) * KEPT_BODIES * 256;
    handlers + BUDGET * 13 / 10 + CORES * per_core + MAX_FRAME + (connections + 1) * (128 << 10)
}

fn press(backend: Backend, mix: &Mix, duration: Duration) -> Result<Outcome> {
    let authority = Authority::new("pressure");
    let (mut server, address) = ServerProcess::start(&authority)?;
    let idle = server.sample()?.peak;
    let scene = &Scene {
        server: address,
        authority,
        over: AtomicBool::new(false),
        oneway_sent: AtomicUsize::new(0),
    };
    let mut charged = 0;
    let ordinary = thread::scope(|scope| {
        let ordinary = scope.spawn(|| call_steadily(scene));
        let seats = mix.iter().flat_map(|&(kind, peers)| vec![kind; peers]);
        let peers = seats.map(|kind| scope.spawn(move || (kind.run)(scene).context(kind.name)));
        let peers = Vec::from_iter(peers);
        let end = Instant::now() + duration;
        let mut watch = || -> Result<()> {
            while Instant::now() < end {
                charged = charged.max(server.sample()?.charged);
                thread::sleep(Duration::from_millis(50));
            }
            Ok(())
        };
        let watched = watch();
        scene.over.store(true, Relaxed);
        watched?;
        let mut ended = (peers.into_iter()).map(|peer| peer.join().expect("a peer panicked"));
        if let Some(error) = ended.find_map(Result::err) {
            return Err(error.context(format!("closes: {}", server.sample()?.closed)));
        }
        ordinary.join().expect("the ordinary client panicked")
    })?;

    let (sent, deadline) = (scene.oneway_sent.load(Relaxed), Instant::now() + PATIENCE);
    loop {
        let sample = server.sample()?;
        if (sample.oneway_handled, sample.charged) == (sent, 0) {
            return Ok(Outcome {
                idle,
                peak: sample.peak,
                charged,
                ordinary,
            });
        }
        ensure!(
            Instant::now() < deadline,
            "{sent} one-way requests were sent, and on {backend} the server stays at {sample:?}"
        );
        thread::sleep(Duration::from_millis(20));
    }
}

/// The client that all this must not shut out.
fn call_steadily(scene: &Scene) -> Result<Ordinary> {
    let (mut peer, mut busy_since) = (Raw::connect(scene.server), None);
    let mut tally = Ordinary::default();
    while scene.rest(Duration::from_millis(10)) || tally.served == 0 {
        let body = pattern(tally.served as u64, 1000);
        let reply = peer.call(&echo(body.clone()));
        if reply.code() == code::SYSTEM_BUSY {
            let busy_for = busy_since.get_or_insert_with(Instant::now).elapsed();
            ensure!(busy_for < PATIENCE, "the server stays busy");
            (tally.busy, tally.longest_busy) = (tally.busy + 1, tally.longest_busy.max(busy_for));
        } else {
            ensure!(reply.body() == body, "an ordinary call got {reply:?}");
            (tally.served, busy_since) = (tally.served + 1, None);
        }
    }
    Ok(tally)
}

/// For how long the ordinary client may get nothing but busy replies.
const LONGEST_BUSY: Duration = Duration::from_millis(1500);
