//! What the command needs from its own process: signals and descriptors.

use std::io;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Runs the main thread's part of a subcommand. All real I/O happens on the cores.
pub fn supervise<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().build()?.block_on(work)
}

/// Ctrl-C and SIGTERM, which no longer end the process once this exists.
pub struct Interrupts {
    signals: [Signal; 2],
    last_seen: [Option<Instant>; 2],
}

impl Interrupts {
    pub fn catch() -> io::Result<Self> {
        Ok(Self {
            signals: [
                signal(SignalKind::interrupt())?,
                signal(SignalKind::terminate())?,
            ],
            last_seen: [None; 2],
        })
    }

    /// `timeout` signals its child and then its whole group, so an immediate repeat does not count.
    pub async fn next(&mut self) {
        loop {
            let [interrupt, terminate] = &mut self.signals;
            let kind = tokio::select! {
                _ = interrupt.recv() => 0,
                _ = terminate.recv() => 1,
            };
            if self.last_seen[kind].is_none_or(|it| it.elapsed() > REPEAT_WITHIN) {
                self.last_seen[kind] = Some(Instant::now());
                return;
            }
        }
    }
}

/// The usual soft limit of 1024 is there for `select`, which nothing here uses.
pub fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current, maximum }) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}

const REPEAT_WITHIN: Duration = Duration::from_millis(100);
