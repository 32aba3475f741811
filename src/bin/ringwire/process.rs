//! What the command needs from its own process: signals and descriptors.

use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Runs the main thread's part of a subcommand. All real I/O happens on the cores.
pub fn supervise<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().build()?.block_on(work)
}

/// Ctrl-C and SIGTERM, which no longer end the process once this exists.
pub struct Interrupts([Signal; 2]);

impl Interrupts {
    pub fn catch() -> io::Result<Self> {
        let kinds = [SignalKind::interrupt(), SignalKind::terminate()];
        Ok(Self([signal(kinds[0])?, signal(kinds[1])?]))
    }

    pub async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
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
