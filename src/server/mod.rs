//! Listening and draining.

mod accept;
mod builder;
mod cgroup;
mod settings;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;
use std::{fmt, mem};

use futures_util::FutureExt;
use futures_util::future::{self, BoxFuture, join_all};
use tokio::sync::watch;

use self::accept::AcceptLoop;
pub use self::builder::{Bound, ServerBuilder};
pub use self::settings::ServerSettings;
#[cfg(feature = "config")]
pub(crate) use self::settings::is_host_and_port;
use crate::log::Escaped;
use crate::rpc::{Connections, STOP_WITHIN};
use crate::units::{Instant, now};
use crate::{Channel, CutOff, Metrics, Runtime, Stage, lock, panic};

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
        self.0.connections.runtime()
    }

    /// Its connections, oldest first.
    pub fn channels(&self) -> Vec<Channel> {
        self.0.connections.set.connected()
    }

    /// What it has done so far, and holds now.
    pub fn metrics(&self) -> Metrics {
        self.0.connections.metrics()
    }

    /// How far it is in stopping.
    pub fn stage(&self) -> Stage {
        self.0.connections.set.stage()
    }

    /// Waits until it has reached a stage. The future does not keep the server running.
    pub fn reached(&self, stage: Stage) -> impl Future<Output = ()> + Send + use<> {
        let set = self.0.connections.set.clone();
        async move { set.reached(stage).await }
    }

    /// Adds a step that a drain takes first, while still serving, such as leaving a registry. All
    /// such steps together get half of the grace period. They run where the drain is awaited, so under
    /// [`block_on`](crate::block_on) they cannot use tokio's timers.
    pub fn before_drain(&self, step: impl Future<Output = ()> + Send + 'static) {
        lock(&self.0.steps).push(Box::pin(step));
    }

    /// Stops without losing a request.
    ///
    /// The port closes, peers are told to go elsewhere, and accepted requests finish, also those whose
    /// connections have closed. A connection closes once it has nothing in flight and its peer has left
    /// or been quiet for a second. If it has been pushed to, it waits for the others' work too. A peer that
    /// still sends after half of `grace` is sent the end of the stream, and its one-way requests are handled
    /// until it leaves.
    ///
    /// What is left after `grace` is closed as by [`stop`](Self::stop). That is logged, and
    /// [`cut_off`](Self::cut_off) then tells how much it was.
    ///
    /// A handler or a callback that awaited this would wait for itself. There, spawn it.
    pub async fn drain(&self) {
        let (set, grace, start) = (&self.0.connections.set, self.0.grace, now());
        self.take_steps(start + grace / 2).await;
        // Peers that are told to leave should find the port closed, but not wait for a core that is blocked.
        self.close_port_within((grace / 4).min(STOP_WITHIN)).await;
        let address = self.0.address;
        tracing::info!(%address, connections = set.connections(), "draining");
        set.begin_drain(start + grace);
        self.close_port().await;
        let left = set.drained(start + grace).await;
        if let Some(left) = set.left_at_shutdown() {
            self.note_cut_off(left, "the runtime has shut down");
        } else if let Some(left) = left {
            let why = match now() < start + grace {
                true => "a peer was given up".into(),
                false => format!("the grace period of {grace:?} is over"),
            };
            self.note_cut_off(left, why);
        } else if self.cut_off().is_none() {
            tracing::info!(%address, "drained: all accepted work has ended");
        }
        set.stop().await;
    }

    /// What was left if a [`drain`](Self::drain) has ended at `grace`, by a [`stop`](Self::stop) or with its
    /// runtime, or has given up a peer with data on its way. `None` if all its work ended.
    pub fn cut_off(&self) -> Option<CutOff> {
        self.0.cut_off.get().copied()
    }

    /// Stops now. When this returns the port is free, every connection is closed and every call to a
    /// client has its outcome. Running handlers are left to finish, and their replies are dropped.
    /// If one of them blocks its core, this returns after 10 s at most, and what that core holds goes later.
    pub async fn stop(&self) {
        self.close_port().await;
        let set = &self.0.connections.set;
        let is_draining = self.0.taking_steps.get().is_some() && set.stage() < Stage::Closing;
        if let Some(left) = is_draining
            .then(|| set.left())
            .filter(|it| *it != CutOff::default())
        {
            self.note_cut_off(left, "stopped during a drain");
        }
        set.stop().await;
    }

    /// Its router for a protocol, if it speaks that.
    #[cfg(feature = "zookeeper")]
    pub(crate) fn router<P: crate::Protocol>(&self) -> Option<crate::Router<P>> {
        let mut services = self.0.connections.services.iter();
        services.find_map(|it| it.router().downcast_ref().cloned())
    }

    /// Its one value of a type.
    #[cfg(feature = "zookeeper")]
    pub(crate) fn attribute<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        let mut attributes = lock(&self.0.attributes);
        if attributes.get::<T>().is_none() {
            attributes.insert(T::default());
        }
        attributes.get().expect("it was just inserted")
    }

    fn start(accept: AcceptLoop, settings: &ServerSettings) -> Self {
        let (connections, address) = (accept.connections.clone(), accept.listener.address);
        let (open, still_open) = watch::channel(true);
        accept.listener.core.clone().spawn(accept.run(still_open));
        Self(Arc::new(Shared {
            connections,
            address,
            advertised: settings.advertise.clone().unwrap_or(address.to_string()),
            grace: settings.grace,
            open,
            steps: Mutex::default(),
            taking_steps: OnceLock::new(),
            cut_off: OnceLock::new(),
            #[cfg(feature = "zookeeper")]
            attributes: Mutex::default(),
        }))
    }

    async fn take_steps(&self, deadline: Instant) {
        let begin = || {
            let steps = mem::take(&mut *lock(&self.0.steps)).into_iter();
            let steps = join_all(steps.map(async |step| {
                if let Err(message) = panic::catch_async(step).await {
                    tracing::error!("a step before the drain panicked: {}", Escaped(message));
                }
            }));
            let runtime = self.runtime().clone();
            async move { _ = runtime.within(deadline, steps).await }
                .boxed()
                .shared()
        };
        self.0.taking_steps.get_or_init(begin).clone().await;
    }

    fn note_cut_off(&self, left: CutOff, why: impl fmt::Display) {
        let (address, left) = (self.0.address, self.0.cut_off.get_or_init(|| left));
        let (requests, connections) = (left.requests, left.connections);
        tracing::warn!(%address, requests, connections, "{why}; cutting off the rest");
    }

    async fn close_port(&self) {
        if !self.close_port_within(STOP_WITHIN).await {
            let address = self.0.address;
            tracing::warn!(%address, "the port stays open until its core is no longer blocked");
        }
    }

    async fn close_port_within(&self, limit: Duration) -> bool {
        self.0.open.send_replace(false);
        let closed = self.runtime().within(now() + limit, self.0.open.closed());
        closed.await.is_some()
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Server({}, {:?})", self.local_addr(), self.stage())
    }
}

struct Shared {
    connections: Connections,
    address: SocketAddr,
    advertised: String,
    grace: Duration,
    /// Whether to accept. The receiver goes when the port is free.
    open: watch::Sender<bool>,
    steps: Mutex<Vec<BoxFuture<'static, ()>>>,
    /// Every drain waits for this and moves it on, so the first may be dropped or left unpolled.
    taking_steps: OnceLock<future::Shared<BoxFuture<'static, ()>>>,
    cut_off: OnceLock<CutOff>,
    #[cfg(feature = "zookeeper")]
    attributes: Mutex<crate::Extensions>,
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.connections.set.advance(Stage::Stopped);
    }
}
