//! Listening and draining.

mod accept;
mod builder;
mod cgroup;
mod settings;
mod stopping;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, Once, OnceLock};
use std::{fmt, mem};

use futures_util::FutureExt;
use futures_util::future::{self, BoxFuture};
use tokio::sync::watch;

use self::accept::AcceptLoop;
pub use self::builder::{Bound, ServerBuilder};
pub use self::settings::ServerSettings;
#[cfg(feature = "config")]
pub(crate) use self::settings::is_host_and_port;
use self::stopping::Stopping;
use crate::owned::see_through;
use crate::rpc::Connections;
use crate::{Channel, CutOff, Metrics, Runtime, Stage, lock};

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
        self.0.stopping.address
    }

    /// The `host:port` that others should dial: the `advertise` setting, or else the bound address.
    pub fn advertised_addr(&self) -> &str {
        &self.0.advertised
    }

    /// The runtime that it runs on.
    pub fn runtime(&self) -> &Runtime {
        self.connections().runtime()
    }

    /// Its connections, oldest first.
    pub fn channels(&self) -> Vec<Channel> {
        self.connections().set.connected()
    }

    /// What it has done so far, and holds now.
    pub fn metrics(&self) -> Metrics {
        self.connections().metrics()
    }

    /// How far it is in stopping.
    pub fn stage(&self) -> Stage {
        self.connections().set.stage()
    }

    /// Waits until it has reached a stage. The future does not keep the server running.
    pub fn reached(&self, stage: Stage) -> impl Future<Output = ()> + Send + use<> {
        let set = self.connections().set.clone();
        async move { set.reached(stage).await }
    }

    /// Adds a step that a drain takes first, while still serving, such as leaving a registry. All
    /// such steps together get half of the grace period. They run where the drain is awaited, so under
    /// [`block_on`](crate::block_on) they cannot use tokio's timers. If it is dropped, they may go on on another thread.
    /// A [`stop`](Self::stop) cancels them.
    pub fn before_drain(&self, step: impl Future<Output = ()> + Send + 'static) {
        lock(&self.0.steps).push(Box::pin(step));
    }

    /// Stops without losing a request.
    ///
    /// The port closes, peers are told to go elsewhere, and accepted requests finish, also those whose
    /// connections have closed. A connection closes once it has nothing in flight and its peer has left
    /// or been quiet for a second. If it has been pushed to, it waits for the others' work too. A peer that
    /// still sends requests after half of `grace` is sent the end of the stream, and its one-way requests are handled
    /// until it leaves.
    ///
    /// What is left after `grace` is closed as by [`stop`](Self::stop). That is logged, and
    /// [`cut_off`](Self::cut_off) then tells how much it was.
    ///
    /// There is one drain, which every caller awaits. Once it has been polled, it goes on even if it is dropped.
    /// A handler or a callback that awaited this would wait for itself. There, spawn it.
    pub async fn drain(&self) {
        let begin = || {
            let steps = mem::take(&mut *lock(&self.0.steps));
            self.0.stopping.clone().drain(steps).boxed().shared()
        };
        let drain = self.0.drain.get_or_init(begin);
        // Its steps are users' code, which may block.
        let go_on = || {
            self.runtime()
                .detach_on_thread("ringwire-drain", drain.clone())
        };
        see_through(drain.clone(), |_| self.0.drain_dropped.call_once(go_on)).await;
    }

    /// What was left if a [`drain`](Self::drain) has ended at `grace`, by a [`stop`](Self::stop) or with its
    /// runtime, or has given up a peer with data on its way. `None` if all its work ended.
    pub fn cut_off(&self) -> Option<CutOff> {
        self.0.stopping.cut_off.get().copied()
    }

    /// Stops now. When this returns the port is free, every connection is closed and every call to a
    /// client has its outcome. Running handlers are left to finish, and their replies are dropped.
    /// If one of them blocks its core, this returns after 10 s at most, and what that core holds goes later.
    /// Once this has been polled, the server stops even if it is dropped.
    pub async fn stop(&self) {
        let stop = self.0.stopping.clone().stop();
        see_through(stop, |rest| self.runtime().detach(rest)).await;
    }

    /// Its router for a protocol, if it speaks that.
    #[cfg(feature = "zookeeper")]
    pub(crate) fn router<P: crate::Protocol>(&self) -> Option<crate::Router<P>> {
        let mut services = self.connections().services.iter();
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
        accept.listener.spawner()(accept.run(still_open));
        Self(Arc::new(Shared {
            stopping: Arc::new(Stopping {
                connections,
                address,
                grace: settings.grace,
                open,
                has_drain_begun: false.into(),
                cut_off: OnceLock::new(),
            }),
            advertised: settings
                .advertised(address.port())
                .unwrap_or(address.to_string()),
            steps: Mutex::default(),
            drain: OnceLock::new(),
            drain_dropped: Once::new(),
            #[cfg(feature = "zookeeper")]
            attributes: Mutex::default(),
        }))
    }

    fn connections(&self) -> &Connections {
        &self.0.stopping.connections
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Server({}, {:?})", self.local_addr(), self.stage())
    }
}

struct Shared {
    stopping: Arc<Stopping>,
    advertised: String,
    steps: Mutex<Vec<BoxFuture<'static, ()>>>,
    /// Every caller waits for this and moves it on, so the first may be left unpolled.
    drain: OnceLock<future::Shared<BoxFuture<'static, ()>>>,
    drain_dropped: Once,
    #[cfg(feature = "zookeeper")]
    attributes: Mutex<crate::Extensions>,
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.stopping.abort();
    }
}
