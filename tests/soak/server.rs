//! The server, in a process of its own so that what it uses can be told from what its peers use.

use std::alloc::System;
use std::net::SocketAddr;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use ringwire::rocketmq::{Request, Router};
use ringwire::tls::{Pem, ServerTls, TlsMode};
use ringwire::{Backend, Route, Runtime, Server, block_on};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

use crate::child::{Child, Link, test_name};
use crate::job::{DEFERRED, INLINE, POOLED, answer};
use crate::load::{runtime, up_to};
use crate::pki::Authority;
use crate::support::{PATIENCE, start, status};

pub const ROLE: &str = "server";

pub struct ServerProcess {
    child: Child,
    address: SocketAddr,
}

impl ServerProcess {
    pub fn start(authority: &Authority) -> Result<Self> {
        let mut child = Child::start(&test_name(), ROLE)?;
        let identity = authority.issue("127.0.0.1");
        child.link.send((identity.cert, identity.key))?;
        let address = child.link.receive().context("the server did not start")?;
        Ok(Self { child, address })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn sample(&mut self) -> Result<Sample> {
        let link = &mut self.child.link;
        let sample = link.send(Order::Sample).and_then(|()| link.receive());
        Ok(Sample {
            peers_heap: heap(),
            ..sample.context("the server failed")?
        })
    }

    pub fn stop(mut self) -> Result<()> {
        self.child.link.send(Order::Stop)?;
        let stopped = self.child.link.receive::<()>();
        stopped.context("the server did not stop")?;
        let status = self.child.process.wait()?;
        ensure!(status.success(), "the server failed: {status}");
        Ok(())
    }
}

/// What the server uses at one moment.
#[derive(Debug, Serialize, Deserialize)]
pub struct Sample {
    pub connections: usize,
    pub unanswered: usize,
    /// Bytes that count against the memory budget, or that views keep alive.
    pub held: usize,
    /// Bytes that are offered to the kernel, or hold a partial frame.
    pub receiving: usize,
    pub resident: usize,
    /// Bytes allocated and not yet freed, less the buffers that the cores account for.
    pub heap: usize,
    pub descriptors: usize,
    pub threads: usize,
    pub cpu: Duration,
    /// Bytes allocated and not yet freed in the process that holds the library's clients.
    pub peers_heap: usize,
}

impl Sample {
    fn of(server: &Server) -> Result<Self> {
        let metrics = server.metrics();
        let mut sample = Self {
            connections: 0,
            unanswered: 0,
            held: metrics.memory_bytes,
            receiving: 0,
            resident: status("VmRSS:") << 10,
            heap: heap(),
            descriptors: fs::read_dir("/proc/self/fd")?.count(),
            threads: status("Threads:"),
            cpu: cpu_time(),
            peers_heap: 0,
        };
        for core in metrics.cores {
            sample.connections += core.connections;
            sample.unanswered += core.unanswered_requests;
            sample.held += core.pinned_buffer_bytes;
            sample.receiving += core.receiving_buffer_bytes;
            let buffers = core.idle_buffer_bytes + core.receiving_buffer_bytes;
            sample.heap = sample.heap.saturating_sub(buffers);
        }
        Ok(sample)
    }
}

fn heap() -> usize {
    let stats = ALLOCATOR.stats();
    stats
        .bytes_allocated
        .saturating_sub(stats.bytes_deallocated)
}

pub fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap()
}

pub fn run(backend: Backend) -> Result<()> {
    let mut parent = Link::to_parent()?;
    let log = tracing_subscriber::fmt().with_writer(io::stderr);
    log.with_max_level(tracing::Level::ERROR).init();
    let (cert, key) = parent.receive()?;
    let mut tls = ServerTls::default();
    (tls.cert, tls.key) = (Some(Pem::Text(cert)), Some(Pem::Text(key)));
    tls.mode = Some(TlsMode::Permissive);
    let runtime = runtime(backend, 2)?;
    let server = Server::builder().router(router(&runtime));
    let server = server.configure(|settings| {
        settings.tls = tls;
        settings.connection.handshake_timeout = PATIENCE;
    });
    let server = start(&runtime, server);
    parent.send(server.local_addr())?;
    while let Order::Sample = parent.receive()? {
        parent.send(Sample::of(&server)?)?;
    }
    block_on(server.stop());
    runtime.shutdown();
    parent.send(())
}

fn router(runtime: &Runtime) -> Router {
    let pool = runtime.workers().clone();
    let deferred = Route::deferred(async move |request: Request, responder| {
        tokio::time::sleep(up_to(Duration::from_millis(30))).await;
        match fastrand::bool() {
            true => responder.reply(answer(&request).unwrap()),
            false => responder.resume_on(&pool, move || answer(&request)),
        }
    });
    Router::new()
        .route(INLINE, async |request| answer(&request))
        .with(POOLED, Route::blocking(|request: Request| answer(&request)))
        .with(DEFERRED, deferred)
}

#[derive(Serialize, Deserialize)]
enum Order {
    Sample,
    Stop,
}

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;
