//! Connection pools, reconnecting and clusters, for every protocol.

mod balance;
mod budget;
mod builder;
mod cluster;
mod dial;
mod endpoint;
mod keeper;
mod line;
mod outage;
mod peer;
mod retry;
mod settings;

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, join_all, select_ok};

use self::budget::Budget;
pub use self::builder::ClientBuilder;
use self::cluster::Cluster;
pub use self::endpoint::{Discovery, Endpoint};
use self::retry::Journey;
pub use self::settings::{Backoff, Balance, ClientSettings, Start};
use crate::dispatch::{Delivery, Gate, Host, Order, Service, Target};
use crate::runtime::Owned;
use crate::units::{after, now};
use crate::{
    Call, CallError, CallErrorKind, Channel, Error, Metrics, Protocol, Runtime, Stage, lock,
};

/// Calls servers: one, a list with failover and balancing, or any address by name.
///
/// It connects when needed and replaces lost connections. A handle is cheap to clone and works from
/// any executor or thread. The client closes when its last handle and call are gone.
///
/// ```
/// use ringwire::rocketmq::{Client, Command, Router};
///
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let router = Router::new().route(105, async |_| Ok(Command::new(0)));
/// # let server = ringwire::Server::builder().router(router).bind("127.0.0.1:0")?.start()?;
/// # let addresses = server.advertised_addr();
/// let client = Client::new(addresses)?;
/// let reply = client.call(Command::new(105).with_ext("topic", "orders")).wait()?;
/// assert_eq!(reply.code(), 0);
/// # Ok(()) }
/// ```
pub struct Client<P: Protocol>(Arc<Handle<P>>);

impl<P: Protocol> Client<P> {
    /// A client of addresses such as `"a:9876,b:9876"`, with the default settings.
    pub fn new(addresses: &str) -> Result<Self, Error> {
        Self::builder().addresses(addresses).build()
    }

    /// Begins a client.
    pub fn builder() -> ClientBuilder<P> {
        ClientBuilder::default()
    }

    /// Calls a server.
    pub fn call(&self, request: P::Request) -> Call<P> {
        Call::two_way(self.0.clone(), request)
    }

    /// Sends a one-way request, which is complete when it has been written.
    pub fn send(&self, request: P::Request) -> Call<P, Result<(), CallError>> {
        Call::one_way(self.0.clone(), request)
    }

    /// A handle to this same client whose calls all go to `host:port`, on the list or not.
    /// If that is no address, they fail with [`CallErrorKind::CannotConnect`]. Its `connect`,
    /// `reconnect` and `disconnect` concern that address alone.
    pub fn at(&self, address: &str) -> Self {
        Self(Arc::new(Handle {
            shared: self.0.shared.clone(),
            only: Some(address.parse().map_err(|error: Error| error.to_string())),
        }))
    }

    /// Makes a call to every endpoint at once, and returns each one's outcome in list order.
    ///
    /// ```
    /// # use ringwire::rocketmq::{Client, Command};
    /// # async fn register(name_servers: Client) {
    /// for (endpoint, outcome) in name_servers.broadcast(|one| one.call(Command::new(103))).await {
    ///     println!("{endpoint}: {outcome:?}");
    /// }
    /// # }
    /// ```
    pub async fn broadcast<C: IntoFuture>(
        &self,
        mut call: impl FnMut(Self) -> C,
    ) -> Vec<(Endpoint, C::Output)> {
        let endpoints = self.endpoints();
        let calls = endpoints
            .iter()
            .map(|to| call(self.at(to.address())).into_future());
        let outcomes = join_all(calls.collect::<Vec<_>>()).await;
        endpoints.into_iter().zip(outcomes).collect()
    }

    /// The endpoints that passed the filter.
    pub fn endpoints(&self) -> Vec<Endpoint> {
        self.cluster().endpoints()
    }

    /// Replaces the endpoints. One that leaves gets no new calls, and finishes those it has.
    pub fn set_endpoints(&self, endpoints: impl IntoIterator<Item: Into<Endpoint>>) {
        self.cluster()
            .set_endpoints(endpoints.into_iter().map(Into::into).collect());
    }

    /// Changes the timeout of calls that name none. Zero changes nothing.
    pub fn set_timeout(&self, timeout: Duration) {
        if !timeout.is_zero() {
            self.0.shared.host().set_timeout(timeout);
        }
    }

    /// Changes the timeout of further attempts to connect. Zero changes nothing.
    pub fn set_connect_timeout(&self, timeout: Duration) {
        if !timeout.is_zero() {
            *lock(&self.cluster().dialer.connect_timeout) = timeout;
        }
    }

    /// Connects to every endpoint, and returns when one has accepted or all have failed.
    pub async fn connect(&self) -> Result<(), CallError> {
        let (shared, cluster) = (&self.0.shared, self.cluster());
        let timeout = *lock(&cluster.dialer.connect_timeout);
        let peers = match self.0.only()? {
            Some(only) => Vec::from_iter(cluster.peer(only).inspect(|peer| peer.wake())),
            None => {
                shared.endpoints_by(after(now(), timeout)).await;
                cluster.connect()
            }
        };
        let first = peers.first().ok_or_else(|| shared.no_endpoint())?;
        // An attempt has its own timeout. This one only outlasts a runtime that has shut down.
        let pause = cluster.dialer.settings.reconnect_min;
        let latest = after(now(), timeout.saturating_add(pause).saturating_mul(2));
        let attempts = select_ok(peers.iter().map(|peer| {
            Box::pin(async {
                match peer.connect(true).await {
                    Err(error) if error.is_stale() => peer.connect(true).await,
                    outcome => outcome,
                }
            })
        }));
        match shared.host().runtime.within(latest, attempts).await {
            Some(connected) => connected.map(drop),
            None => Err(first.unreachable("the runtime has shut down")),
        }
    }

    /// Replaces every connection. Calls in flight finish on the old ones.
    pub async fn reconnect(&self) -> Result<(), CallError> {
        self.cluster().renew(self.0.only()?, false);
        self.connect().await
    }

    /// Closes every connection once its calls have ended, and stops reconnecting in the background.
    /// [`connect`](Self::connect) undoes it, and so does a call under `reconnect_on_call`.
    pub fn disconnect(&self) {
        if let Ok(only) = self.0.only() {
            self.cluster().renew(only, true);
        }
    }

    /// Closes the client for good. When this returns, every connection is gone; calls fail.
    pub async fn close(&self) {
        self.0.shared.close();
        self.0.shared.host().stop().await;
    }

    /// Its connections, oldest first.
    pub fn channels(&self) -> Vec<Channel> {
        self.0.shared.host().connected_channels()
    }

    /// What it has done so far, and holds now.
    pub fn metrics(&self) -> Metrics {
        self.0.shared.host().metrics()
    }

    /// The runtime that it runs on.
    pub fn runtime(&self) -> &Runtime {
        &self.0.shared.host().runtime
    }

    fn of(shared: Shared<P>) -> Self {
        let shared = Arc::new(shared);
        Self(Arc::new(Handle { shared, only: None }))
    }

    fn cluster(&self) -> &Cluster {
        &self.0.shared.cluster
    }
}

impl<P: Protocol> Clone for Client<P> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<P: Protocol> fmt::Debug for Client<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Client({}://{})", P::NAME, self.0.describe())
    }
}

struct Handle<P: Protocol> {
    shared: Arc<Shared<P>>,
    /// What [`Client::at`] was given.
    only: Option<Result<Endpoint, String>>,
}

impl<P: Protocol> Handle<P> {
    fn only(&self) -> Result<Option<&Endpoint>, CallError> {
        let only = self.only.as_ref().map(Result::as_ref).transpose();
        only.map_err(|why| CallError::new(CallErrorKind::CannotConnect, why))
    }
}

impl<P: Protocol> Target<P> for Handle<P> {
    fn host(&self) -> &Host {
        self.shared.host()
    }

    fn gate(&self) -> &Arc<Gate> {
        &self.shared.gate
    }

    fn describe(&self) -> String {
        let endpoints = match &self.only {
            Some(only) => only.iter().cloned().collect(),
            None => self.shared.cluster.endpoints(),
        };
        let addresses: Vec<&str> = endpoints.iter().map(Endpoint::address).collect();
        addresses.join(",")
    }

    fn deliver(self: Arc<Self>, order: Order<P>) -> BoxFuture<'static, Delivery<P>> {
        Box::pin(async move { Journey::new(&self, &order).run().await })
    }
}

struct Shared<P: Protocol> {
    service: Arc<Service<P>>,
    cluster: Arc<Cluster>,
    gate: Arc<Gate>,
    budget: Budget,
    discovers: bool,
    /// Background tasks, which end with the client.
    chores: Mutex<Vec<Owned<()>>>,
}

impl<P: Protocol> Shared<P> {
    fn host(&self) -> &Host {
        &self.cluster.dialer.host
    }

    /// Waits until there is an endpoint, if discovery may bring one.
    async fn endpoints_by(&self, deadline: Instant) {
        if self.discovers {
            let members = &self.cluster.members;
            let found = members.until(|list| !list.is_empty() || self.cluster.is_closed());
            self.host().runtime.within(deadline, found).await;
        }
    }

    fn no_endpoint(&self) -> CallError {
        match self.cluster.is_closed() {
            true => CallError::new(CallErrorKind::NotSent, "the client is closed"),
            false => CallError::new(CallErrorKind::CannotConnect, "the client has no endpoint"),
        }
    }

    fn close(&self) {
        lock(&self.chores).clear();
        self.host().advance(Stage::Closing);
        self.cluster.close();
    }
}

impl<P: Protocol> Drop for Shared<P> {
    fn drop(&mut self) {
        self.close();
    }
}
