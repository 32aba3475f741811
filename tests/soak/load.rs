//! What all peers share: the plan, the counts and the first fault.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use anyhow::{Result, anyhow};
use parking_lot::Mutex;
use ringwire::tls::Pem;
use ringwire::{Backend, Runtime, RuntimeSettings};
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::sync::watch;

/// The size and pace of a run. Each use of `pause` and `life` draws a time up to it.
#[derive(Clone, Copy)]
pub struct Plan {
    pub duration: Duration,
    /// The library's clients, with one connection each.
    pub clients: usize,
    pub socket_threads: usize,
    pub sockets_per_thread: usize,
    /// Between a connection's bursts of calls.
    pub pause: Duration,
    /// Until a connection is replaced.
    pub life: Duration,
}

impl Plan {
    pub fn full(duration: Duration) -> Self {
        Self {
            duration,
            clients: 4200,
            socket_threads: 16,
            sockets_per_thread: 50,
            pause: Duration::from_secs(36),
            life: Duration::from_secs(120),
        }
    }

    pub fn brief(duration: Duration) -> Self {
        Self {
            duration,
            clients: 12,
            socket_threads: 2,
            sockets_per_thread: 4,
            pause: Duration::from_millis(200),
            life: Duration::from_millis(500),
        }
    }

    pub fn connections(&self) -> usize {
        self.clients + self.socket_threads * self.sockets_per_thread
    }
}

/// What peers do. A run must see each at least once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Deed {
    ClientCall,
    SocketCall,
    ImpatientCall,
    PlainConnection,
    TlsConnection,
    SlowRead,
    Close,
    Reset,
    Kill,
}

pub struct Load {
    pub plan: Plan,
    pub server: SocketAddr,
    pub authority: Pem,
    counts: Mutex<BTreeMap<Deed, u64>>,
    fault: Mutex<Option<anyhow::Error>>,
    over: watch::Sender<bool>,
}

impl Load {
    pub fn new(plan: Plan, server: SocketAddr, authority: Pem) -> Self {
        Self {
            plan,
            server,
            authority,
            counts: Mutex::default(),
            fault: Mutex::default(),
            over: watch::Sender::default(),
        }
    }

    /// Runs one part of the load. The end of any part ends the others.
    pub fn take_part(&self, part: impl FnOnce() -> Result<()>) {
        let outcome = catch_unwind(AssertUnwindSafe(part));
        if let Err(fault) = outcome.unwrap_or_else(|_| Err(anyhow!("a peer panicked"))) {
            self.fault.lock().get_or_insert(fault);
        }
        self.over.send_replace(true);
    }

    pub fn verdict(&self) -> Result<()> {
        self.fault.lock().take().map_or(Ok(()), Err)
    }

    pub fn is_over(&self) -> bool {
        *self.over.borrow()
    }

    /// Waits for a random time up to `limit`, and tells whether the run goes on.
    pub async fn rest(&self, limit: Duration) -> bool {
        let mut over = self.over.subscribe();
        let over = tokio::time::timeout(up_to(limit), over.wait_for(|over| *over));
        over.await.is_err()
    }

    /// Decides whether a new connection uses TLS.
    pub fn draw_tls(&self) -> bool {
        let tls = fastrand::u8(..3) == 0;
        self.count(match tls {
            true => Deed::TlsConnection,
            false => Deed::PlainConnection,
        });
        tls
    }

    pub fn count(&self, deed: Deed) {
        *self.counts.lock().entry(deed).or_default() += 1;
    }

    pub fn calls(&self) -> u64 {
        let counts = self.counts.lock();
        let calls = counts.range(..=Deed::ImpatientCall);
        calls.map(|(_, count)| count).sum()
    }

    pub fn has_done_everything(&self) -> bool {
        self.counts.lock().len() > Deed::Kill as usize
    }

    pub fn summary(&self) -> String {
        format!("{:?}", self.counts.lock())
    }
}

pub fn up_to(limit: Duration) -> Duration {
    limit.mul_f64(fastrand::f64())
}

/// Also lets the process open as many descriptors as it may.
pub fn runtime(backend: Backend, cores: usize) -> Result<Runtime> {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit)?;
    let mut settings = RuntimeSettings::default();
    (settings.backend, settings.cores) = (backend, cores);
    Ok(Runtime::new(settings)?)
}
