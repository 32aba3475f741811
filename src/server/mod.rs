//! Listening and draining.

mod accept;
mod builder;
mod settings;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, mem};

use futures_util::future::{BoxFuture, join_all};
use tokio::sync::{OnceCell, watch};

use self::accept::Door;
pub use self::builder::{Bound, ServerBuilder};
pub use self::settings::ServerSettings;
#[cfg(feature = "config")]
pub(crate) use self::settings::is_host_and_port;
use crate::dispatch::Host;
use crate::units::{after, now};
use crate::{Channel, Metrics, Runtime, Stage, lock};

/// A port and its connections. For several ports, start several servers on one [`Runtime`].
///
/// A handle is cheap to clone. The server stops when the last one is dropped. Its async methods
/// work on any executor, and through [`block_on`](crate::block_on) on a plain thread.
///
/// ```
/// use ringwire::rocketmq::{Command, Router};
/// use ringwire::{Server, block_on};
///
/// # fn main() -> Result<(), ringwire::Error> {
/// let router = Router::new().route(9000, async |request| {
///     Ok(Command::new(0).with_body(request.into_message().into_body()))
/// });
/// let server = Server::builder().router(router).bind("127.0.0.1:0")?.start()?;
/// println!("listening on {}", server.local_addr());
/// block_on(server.drain());
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use = "a server stops when its last handle is dropped"]
pub struct Server(Arc<Shared>);

impl Server {
    /// Begins a server.
    pub fn builder() -> ServerBuilder {
        ServerBuilder::default()
    }

    /// The address that it listens on.
    pub fn local_addr(&self) -> SocketAddr {
        self.0.address
    }

    /// The `host:port` that others should dial: the `advertise` setting, or else the bound address.
    pub fn advertised_addr(&self) -> &str {
        &self.0.advertised
    }

    /// The runtime that it runs on.
    pub fn runtime(&self) -> &Runtime {
        &self.0.host.runtime
    }

    /// Its connections, oldest first.
    pub fn channels(&self) -> Vec<Channel> {
        self.0.host.connected_channels()
    }

    /// What it has done so far, and holds now.
    pub fn metrics(&self) -> Metrics {
        self.0.host.metrics()
    }

    /// How far it is in stopping.
    pub fn stage(&self) -> Stage {
        self.0.host.stage()
    }

    /// Waits until it has reached a stage. The future does not keep the server running.
    pub fn reached(&self, stage: Stage) -> impl Future<Output = ()> + Send + use<> {
        let host = self.0.host.clone();
        async move { host.reached(stage).await }
    }

    /// Adds a step that a drain takes first, while still serving, such as leaving a registry. All
    /// such steps together get half of the grace period.
    pub fn before_drain(&self, step: impl Future<Output = ()> + Send + 'static) {
        lock(&self.0.farewells).push(Box::pin(step));
    }

    /// Stops without losing a call.
    ///
    /// The port closes, peers are told to go elsewhere, and accepted requests finish. Each connection
    /// closes once it has nothing in flight and its peer has left or been quiet for a second. What
    /// is left after the `grace` period is closed as by [`stop`](Self::stop).
    pub async fn drain(&self) {
        let Shared { host, grace, .. } = &*self.0;
        let start = now();
        let say_farewells = async || {
            let steps = join_all(mem::take(&mut *lock(&self.0.farewells)));
            host.runtime.within(after(start, *grace / 2), steps).await;
        };
        self.0.farewells_said.get_or_init(say_farewells).await;
        self.close_port().await;
        tracing::info!(address = %self.0.address, connections = host.connections(), "draining");
        host.advance(Stage::Draining);
        if !host.emptied(after(start, *grace)).await {
            let connections = host.connections();
            tracing::warn!(
                connections,
                "the grace period of {grace:?} is over; closing the rest"
            );
        }
        host.stop().await;
    }

    /// Stops now. When this returns the port is free, every connection is closed and every call to a
    /// client has its outcome. Running handlers are left to finish, and their replies are dropped.
    pub async fn stop(&self) {
        self.close_port().await;
        self.0.host.stop().await;
    }

    fn start(door: Door, settings: &ServerSettings) -> Self {
        let (host, address) = (door.host.clone(), door.listener.address);
        let (open, still_open) = watch::channel(true);
        host.runtime.detach(door.run(still_open));
        Self(Arc::new(Shared {
            host,
            address,
            advertised: settings.advertise.clone().unwrap_or(address.to_string()),
            grace: settings.grace,
            open,
            farewells: Mutex::default(),
            farewells_said: OnceCell::new(),
        }))
    }

    async fn close_port(&self) {
        self.0.open.send_replace(false);
        self.0.open.closed().await;
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Server({}, {:?})", self.local_addr(), self.stage())
    }
}

struct Shared {
    host: Arc<Host>,
    address: SocketAddr,
    advertised: String,
    grace: Duration,
    /// Whether to accept. The receiver goes when the port is free.
    open: watch::Sender<bool>,
    farewells: Mutex<Vec<BoxFuture<'static, ()>>>,
    /// What a second drain waits for, so that it does not close the port ahead of the first.
    farewells_said: OnceCell<()>,
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.host.advance(Stage::Stopped);
    }
}
