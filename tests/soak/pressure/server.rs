//! The server under pressure, in a process of its own. Its fixed part is small, so that it hides little.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use parking_lot::Mutex;
use ringwire::dubbo::{self, Dubbo, Provider, Service};
use ringwire::java::Value;
use ringwire::rocketmq::{Command, Request, RocketMq, Router};
use ringwire::tls::{Pem, TlsMode};
use ringwire::{Backend, Runtime, RuntimeSettings, Server};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::child::{Child, Link, test_name};
use crate::job::MIB;
use crate::pki::Authority;
use crate::support::{PATIENCE, echo_router, start, status};

pub const ROLE: &str = "server under pressure";

pub const BUDGET: usize = 64 * MIB;
pub const CORES: usize = 2;
/// The ring's buffers, the pool, and what views may pin.
pub const PER_CORE: usize = 3 * MIB / 2 + 2 * MIB + 2 * MIB;
pub const MAX_FRAME: usize = 4 * MIB;
pub const DUBBO_FRAME: usize = MIB / 2;

/// Keeps its request for `ms`, and then answers with a new body of `fetch` bytes.
pub const WORK: i32 = 1;
/// Keeps the body beyond its call, among the latest `KEPT_BODIES`.
pub const KEEP: i32 = 2;
pub const KEPT_BODIES: usize = 50_000;
pub const SERVICE: &str = "a.Slow";

pub struct ServerProcess(Child);

impl ServerProcess {
    pub fn start(authority: &Authority) -> Result<(Self, SocketAddr)> {
        let mut child = Child::start(&test_name(), ROLE)?;
        let identity = authority.issue("127.0.0.1");
        child.link.send((identity.cert, identity.key))?;
        let address = child.link.receive().context("the server did not start")?;
        Ok((Self(child), address))
    }

    pub fn sample(&mut self) -> Result<Sample> {
        let link = &mut self.0.link;
        let sample = link.send(()).and_then(|()| link.receive());
        sample.context("the server failed")
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Sample {
    /// The most memory that has ever been resident.
    pub peak: usize,
    pub charged: usize,
    pub oneway_handled: usize,
    /// How many connections were closed, by cause.
    pub closed: String,
}

pub fn run(backend: Backend) -> Result<()> {
    let mut parent = Link::to_parent()?;
    let (cert, key) = parent.receive()?;
    let mut settings = RuntimeSettings::default();
    (settings.backend, settings.cores, settings.ring_buffers) = (backend, CORES, 32);
    (settings.buffer_pool, settings.pinned_buffers) = (2 * MIB, 2 * MIB);
    let server = Server::builder().router(rocketmq()).router(dubbo());
    let server = server.configure(|it| {
        (it.tls.cert, it.tls.key) = (Some(Pem::Text(cert)), Some(Pem::Text(key)));
        it.tls.mode = Some(TlsMode::Permissive);
        it.memory_budget = BUDGET;
        it.connection.handshake_timeout = PATIENCE;
        it.connection.stall_timeout = Duration::from_secs(10);
        // Otherwise the kernel takes megabytes for a peer that reads nothing, and the server holds none.
        it.connection.send_buffer = 128 << 10;
    });
    let server = start(&Runtime::new(settings)?, server);
    parent.send(server.local_addr())?;
    while parent.receive::<()>().is_ok() {
        parent.send(Sample {
            peak: status("VmHWM:") << 10,
            charged: server.metrics().memory_bytes,
            oneway_handled: ONEWAY_HANDLED.load(Relaxed),
            closed: format!("{:?}", server.metrics().connections_closed),
        })?;
    }
    Ok(())
}

fn rocketmq() -> Router {
    let work = async |request: Request| {
        sleep(Duration::from_millis(request.ext("ms")?.parse()?)).await;
        ONEWAY_HANDLED.fetch_add(request.is_oneway().into(), Relaxed);
        Ok(Command::new(0).with_body(vec![7; request.ext("fetch")?.parse()?]))
    };
    let keep = async |request: Request| {
        static KEPT: Mutex<VecDeque<Bytes>> = Mutex::new(VecDeque::new());
        let mut kept = KEPT.lock();
        if kept.len() == KEPT_BODIES {
            kept.pop_front();
        }
        kept.push_back(request.body_bytes());
        Ok(Command::new(0))
    };
    let router = echo_router().route(WORK, work).route(KEEP, keep);
    router.protocol(RocketMq::new().max_frame(MAX_FRAME))
}

fn dubbo() -> Provider {
    let echo = async |request: dubbo::Request, value: Value| {
        sleep(Duration::from_millis(20)).await;
        ONEWAY_HANDLED.fetch_add(request.is_oneway().into(), Relaxed);
        Ok(value)
    };
    let router = dubbo::Router::new().protocol(Dubbo::new().max_frame(DUBBO_FRAME));
    Provider::from_router(router).with(Service::new(SERVICE).method("echo", echo))
}

static ONEWAY_HANDLED: AtomicUsize = AtomicUsize::new(0);
