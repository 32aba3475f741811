//! A server with one core, default limits and every kind of route.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ringwire::dubbo::{self, Provider, Reply, Service};
use ringwire::java::Value;
use ringwire::otter::{Event, Handlers};
use ringwire::rocketmq::{Command, Request, RocketMq};
use ringwire::tls::{Pem, TlsMode};
use ringwire::{Backend, Error, Runtime, RuntimeSettings, Server};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::support::{ECHO, PATIENCE, start};

pub const PING: i32 = 1;
pub const MIRROR: i32 = 9001;
pub const SERVICE: &str = "ringwire.Echo";
/// RSA 2048.
pub const CERT: &str = include_str!("../../tests/fixtures/tls/rsa.pem");
const KEY: &str = include_str!("../../tests/fixtures/tls/rsa-pkcs8.key");

pub struct OneCore {
    server: Server,
    _upstream: Server,
    clock: Arc<CoreClock>,
}

impl OneCore {
    pub fn start(backend: Backend) -> Result<Self, Error> {
        let mut settings = RuntimeSettings::default();
        (settings.backend, settings.cores) = (backend, 1);
        let sink = dubbo::Router::new().fallback_fn(async |_| Ok(Reply::new(0)));
        let upstream = start(
            &Runtime::new(settings.clone())?,
            Server::builder().router(sink),
        );
        let runtime = Runtime::new(settings)?;
        let clock = Arc::new(CoreClock::default());
        let ticking = clock.clone();
        drop(runtime.spawn(0, async move || ticking.tick().await));

        let ping = async |_| Ok(Command::new(0).with_ext("cpu", thread_cpu_nanos()));
        let otter = Handlers::new().with(async |event: Count| Ok(event.rows.len() as i32));
        let echo = async |request: Request| Ok(Command::new(0).with_body(request.body_bytes()));
        let rocketmq = (otter.router::<RocketMq>().route(ECHO, echo))
            .route(PING, ping)
            .route(MIRROR, async |request| Ok(mirror(&request)));
        let service = Service::new(SERVICE)
            .method("echo", async |value: Value| Ok(value))
            .method("rows", async |rows: Vec<Vec<i32>>| Ok(rows.len() as i32))
            .method("index", async |map: HashMap<i32, i32>| Ok(map.len() as i32));
        let client = dubbo::Client::builder().runtime(&runtime);
        let client = client.configure(|it| it.calls.timeout = PATIENCE);
        let client = client.endpoints([upstream.local_addr()]).build()?;
        let gateway = otter
            .router::<dubbo::Dubbo>()
            .fallback_fn(async move |mut request| {
                // Otherwise its arguments would only be copied.
                *request = request.clone().to("a.Upstream");
                client.forward(request).await
            });
        let server = Server::builder()
            .router(rocketmq)
            .router(Provider::from_router(gateway).with(service))
            .configure(|it| {
                (it.tls.cert, it.tls.key) =
                    (Some(Pem::Text(CERT.into())), Some(Pem::Text(KEY.into())));
                it.tls.mode = Some(TlsMode::Permissive);
                it.connection.handshake_timeout = PATIENCE;
            });
        let server = start(&runtime, server);
        Ok(Self {
            server,
            _upstream: upstream,
            clock,
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.server.local_addr()
    }

    /// The core's CPU time when its tasks last had a turn.
    pub fn cpu_time(&self) -> Duration {
        Duration::from_nanos(self.clock.now.load(Relaxed))
    }

    /// The most CPU time between two such turns since the last call.
    pub fn take_longest_stretch(&self) -> Duration {
        Duration::from_nanos(self.clock.longest_stretch.swap(0, Relaxed))
    }
}

impl Drop for OneCore {
    fn drop(&mut self) {
        self.server.runtime().shutdown();
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename = "a.Count#1")]
pub struct Count {
    pub rows: Vec<Vec<i32>>,
}

impl Event for Count {
    const NAME: &str = "count";
    type Reply = i32;
}

#[derive(Default)]
struct CoreClock {
    now: AtomicU64,
    longest_stretch: AtomicU64,
}

impl CoreClock {
    async fn tick(&self) {
        loop {
            let now = thread_cpu_nanos();
            let stretch = now - self.now.swap(now, Relaxed);
            self.longest_stretch.fetch_max(stretch, Relaxed);
            tokio::time::sleep(Duration::from_micros(1)).await;
        }
    }
}

fn mirror(request: &Request) -> Command {
    let mut reply = Command::new(0).with_body(request.body_bytes());
    if let Some(remark) = request.remark() {
        reply.set_remark(remark);
    }
    for (key, value) in request.ext_fields() {
        reply.set_ext(key, value);
    }
    reply
}

fn thread_cpu_nanos() -> u64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
