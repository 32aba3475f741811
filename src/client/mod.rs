//! Connection pools, reconnecting and clusters, for every protocol.

mod balance;
mod budget;
mod builder;
mod call;
mod changes;
mod cluster;
mod dial;
#[cfg(feature = "zookeeper")]
mod discovering;
mod endpoint;
mod lookup;
mod outage;
mod peer;
mod reconnect;
mod routing;
mod settings;
mod steering;
mod table;

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use self::builder::ClientBuilder;
use self::call::{ClientCall, Only, Reroute, Tries};
use self::cluster::Cluster;
#[cfg(feature = "zookeeper")]
pub(crate) use self::discovering::Discovering;
pub use self::endpoint::{Discovery, Endpoint};
pub use self::settings::{Backoff, Balance, ClientSettings, Start};
pub(crate) use self::steering::{Adapted, Rank, Ranks, Steering};
use self::table::Table;
use crate::error::{Forwarded, NotForwarded};
use crate::join::join_in_order;
use crate::owned::{Owned, see_through};
use crate::protocol::{Declined, Refusal};
use crate::rpc::{Connections, Delivery, Limits, NewCall, Owner, STOP_WITHIN, Target};
use crate::units::{Instant, now};
use crate::{
    Call, CallError, CallErrorKind, Channel, Error, HandlerError, Metrics, Protocol, Request,
    Runtime, Stage, lock,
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
    #[inline]
    pub fn call(&self, request: P::Request) -> Call<P> {
        Call::two_way(self.0.clone(), request)
    }

    /// Sends a one-way request, which is complete when it has been written.
    #[inline]
    pub fn send(&self, request: P::Request) -> Call<P, Result<(), CallError>> {
        Call::one_way(self.0.clone(), request)
    }

    /// Passes on a request that a handler was given, and yields what that handler should return.
    ///
    /// A one-way request stays one-way. It has no reply, so its success is an `Err` that the server
    /// counts as none: return it as it is. It waits for as long as the next server keeps reading, and so
    /// slows its sender.
    ///
    /// If the protocol tells when the first caller stops waiting, that is a call's deadline, and the next
    /// server is told how much time is left. If a call gets no reply, the error's `source` is its [`CallError`].
    ///
    /// ```
    /// use ringwire::rocketmq::{Client, Router};
    ///
    /// fn gateway(upstream: Client) -> Router {
    ///     Router::new().fallback_fn(async move |request| upstream.forward(request).await)
    /// }
    /// ```
    pub fn forward(&self, request: Request<P>) -> Call<P, Result<P::Reply, HandlerError>> {
        if request.is_oneway() {
            let sent = self.send(request.into_message()).patient();
            return sent.map(|sent| Err(sent.map_or_else(Into::into, |()| Forwarded.into())));
        }
        let deadline = request.deadline().map(Instant::from);
        let call = self.call(request.into_message()).until(deadline);
        call.map(|reply| {
            // Either way the caller may try another gateway, as it would another server. `Failed` would
            // be an exception to a Dubbo consumer, who takes that for the method's own.
            let reply = reply.map_err(|error| match error.kind() {
                CallErrorKind::CannotConnect
                | CallErrorKind::TooManyRequests
                | CallErrorKind::TimedOut
                    if !error.may_have_run() =>
                {
                    NotForwarded(Refusal::Overloaded, error)
                }
                CallErrorKind::TimedOut => NotForwarded(Refusal::TimedOut, error),
                _ => NotForwarded(Refusal::BadReply, error),
            })?;
            // Passed on, it would send the caller away from this server, which is not going anywhere.
            match P::declined(&reply) {
                Some(Declined::GoingAway) => {
                    let why = CallError::new(
                        CallErrorKind::CannotConnect,
                        "the next server is going away",
                    );
                    Err(NotForwarded(Refusal::Overloaded, why).into())
                }
                _ => Ok(reply),
            }
        })
    }

    /// A handle to this same client whose calls all go to `host:port`, on the list or not.
    /// If that is no address, they fail with [`CallErrorKind::CannotConnect`]. Its `connect`,
    /// `reconnect` and `disconnect` concern that address alone.
    ///
    /// The handles of one address share [limits](crate::CallSettings) of their own, so their calls
    /// to a peer that freezes take no room from other calls.
    pub fn at(&self, address: &str) -> Self {
        let unreachable = |why: Error| CallError::new(CallErrorKind::CannotConnect, why);
        let only = address.parse().map_err(unreachable);
        let limits = match &only {
            Ok(endpoint) => self.cluster().with(|table| table.limits_at(endpoint)),
            Err(_) => self.0.limits.clone(),
        };
        Self(Arc::new(Handle {
            shared: self.0.shared.clone(),
            only: Some(Arc::new(only)),
            limits,
        }))
    }

    /// Makes a call to every endpoint at once, and returns each one's outcome in list order. First it waits
    /// for discovery to bring a list, for the client's timeout at most. A client that has been closed has no
    /// endpoints, and so yields none.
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
        self.await_list(self.timeout()).await;
        let endpoints = self.endpoints();
        let calls = endpoints
            .iter()
            .map(|to| call(self.at(to.address())).into_future());
        let outcomes = join_in_order(calls.collect::<Vec<_>>()).await;
        endpoints.into_iter().zip(outcomes).collect()
    }

    /// The endpoints that passed the filter.
    pub fn endpoints(&self) -> Vec<Endpoint> {
        self.cluster().with(|table| table.members.endpoints())
    }

    /// Replaces the endpoints. One that leaves gets no new calls, and finishes those it has.
    pub fn set_endpoints(&self, endpoints: impl IntoIterator<Item: Into<Endpoint>>) {
        let endpoints = endpoints.into_iter().map(Into::into).collect();
        (self.cluster()).change(|table| table.set_endpoints(endpoints));
    }

    /// Changes the timeout of calls that name none, and an `attempt_timeout` that was set to the same. Zero
    /// changes nothing, and forwarded one-way requests keep the configured timeout.
    pub fn set_timeout(&self, timeout: Duration) {
        if !timeout.is_zero() {
            self.0.owner().set_timeout(timeout);
            self.cluster().with(|table| {
                if table.settings.attempt_timeout == table.settings.calls.timeout {
                    table.attempt_timeout = timeout;
                }
            });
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
        let (cluster, only) = (self.cluster(), self.0.only()?);
        if only.is_none() {
            let patience = *lock(&cluster.dialer.connect_timeout);
            self.await_list(patience).await;
        }
        cluster.connect(only).await
    }

    /// Replaces every connection. Calls in flight finish on the old ones.
    pub async fn reconnect(&self) -> Result<(), CallError> {
        let only = self.0.only()?;
        self.cluster().change(|table| {
            table.renew(only, false);
            table.connect(only);
        });
        self.connect().await
    }

    /// Closes every connection once its calls have ended, and stops reconnecting in the background.
    /// The handlers of the server's one-way requests get 5 s to send what they have to on it.
    /// [`connect`](Self::connect) undoes it, and under `reconnect_on_call` so does a call, for its address.
    pub fn disconnect(&self) {
        if let Ok(only) = self.0.only() {
            self.cluster().change(|table| table.renew(only, true));
        }
    }

    /// Closes the client for good. When this returns, every connection is gone.
    ///
    /// Requests that were made before are sent first. They get 5 s for a connection and their hooks, and 5 s
    /// to be written. Calls that await their replies fail. One-way requests that have been written then
    /// get `stall_timeout` to reach a slow peer.
    ///
    /// It also waits for the client's own hooks and listener. Inside one of those, spawn it instead of
    /// awaiting it. Once it has been polled, it goes on even if it is dropped.
    pub async fn close(&self) {
        let client = self.clone();
        let closing = async move { client.send_and_close().await };
        see_through(closing, |rest| self.runtime().detach(rest)).await;
    }

    /// Its connections, oldest first.
    pub fn channels(&self) -> Vec<Channel> {
        self.0.shared.connections().set.connected()
    }

    /// What it has done so far, and holds now.
    pub fn metrics(&self) -> Metrics {
        let (meters, unrouted) =
            (self.cluster()).with(|it| (it.meters.clone(), it.unrouted_meter.clone()));
        let unrouted =
            Some(unrouted.snapshot(P::NAME, "(none)")).filter(|it| it.latency.count() > 0);
        let endpoints = meters
            .iter()
            .map(|(address, (meter, _))| meter.snapshot(P::NAME, address));
        Metrics {
            endpoints: endpoints.chain(unrouted).collect(),
            ..self.0.shared.connections().metrics()
        }
    }

    /// The runtime that it runs on.
    pub fn runtime(&self) -> &Runtime {
        self.0.shared.connections().runtime()
    }

    async fn send_and_close(&self) {
        let (shared, runtime) = (&self.0.shared, self.runtime());
        self.cluster().change(|table| table.refuse_calls(CLOSED));
        let calls_placed = self.place_calls();
        runtime.within(now() + STOP_WITHIN, calls_placed).await;
        shared.close();
        shared.connections().set.stop().await;
        let replies_passed = self.0.owner().callbacks_ended();
        runtime.within(now() + STOP_WITHIN, replies_passed).await;
    }

    /// Waits until every call is on a connection that has taken it. One that is ending gives its calls back.
    async fn place_calls(&self) {
        let (shared, cluster) = (&self.0.shared, self.cluster());
        let none_waits = |table: &mut Table<P>| {
            let mut peers = table.peers.iter();
            peers.all(|(_, peer)| peer.waiting.is_empty()).then_some(())
        };
        loop {
            cluster.until(none_waits).await;
            let channels = shared.connections().set.all();
            // A hook may need the reply to a call of its own, which a closing connection does not read.
            join_in_order(channels.iter().map(|it| it.barrier(shared.has_hooks))).await;
            let is_placed = cluster.with(none_waits).is_some();
            if is_placed && shared.connections().set.all().last() <= channels.last() {
                return;
            }
        }
    }

    /// Waits while the list is empty and discovery may yet fill it.
    async fn await_list(&self, patience: Duration) {
        let is_settled = |table: &mut Table<P>| {
            let may_come = table.discovers && table.refusal.is_none();
            (!table.members.is_empty() || !may_come).then_some(())
        };
        // `within` may yield with a list at hand, but a broadcast's calls take their places at its first poll.
        if self.cluster().with(is_settled).is_none() {
            let settled = self.cluster().until(is_settled);
            self.runtime().within(now() + patience, settled).await;
        }
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.0.owner().timeout()
    }

    fn of(shared: Shared<P>) -> Self {
        Self(Arc::new(Handle {
            limits: Limits::new(&shared.cluster.dialer.settings.calls),
            shared: Arc::new(shared),
            only: None,
        }))
    }

    fn cluster(&self) -> &Cluster<P> {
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
    only: Option<Only>,
    limits: Arc<Limits>,
}

impl<P: Protocol> Handle<P> {
    fn only(&self) -> Result<Option<&Endpoint>, CallError> {
        let only = self.only.as_deref().map(Result::as_ref).transpose();
        only.map_err(CallError::clone)
    }
}

impl<P: Protocol> Target<P> for Handle<P> {
    fn owner(&self) -> &Arc<Owner> {
        self.shared.connections().owner()
    }

    fn limits(&self) -> &Arc<Limits> {
        &self.limits
    }

    fn describe(&self) -> String {
        let endpoints = match &self.only {
            Some(only) => only.iter().cloned().collect(),
            None => self.shared.cluster.with(|table| table.members.endpoints()),
        };
        let named = endpoints.iter().take(MAX_NAMED).map(Endpoint::address);
        let named = Vec::from_iter(named).join(",");
        match endpoints.len().saturating_sub(MAX_NAMED) {
            0 => named,
            more => format!("{named} and {more} more"),
        }
    }

    fn count_refusal(&self, kind: CallErrorKind) {
        let outcome = Some(kind.label());
        (self.shared.cluster).with(|it| it.unrouted_meter.count_call(outcome, Duration::ZERO));
    }

    fn start(&self, call: NewCall<'_, P>) -> Result<(), CallError> {
        let home = self.shared.cluster.dialer.home();
        let tries = |deadline| Tries::new(self.shared.clone(), self.only.clone(), home, deadline);
        let call = call.first_attempt(self, tries);
        self.shared.cluster.with(|table| table.start(call))
    }

    fn forget_abandoned(&self) {
        self.shared.cluster.forget_abandoned();
    }
}

struct Shared<P: Protocol> {
    cluster: Arc<Cluster<P>>,
    has_hooks: bool,
    /// Its timers and its discovery, which end with the client.
    tasks: Mutex<Vec<Owned<()>>>,
}

impl<P: Protocol> Shared<P> {
    fn connections(&self) -> &Connections {
        &self.cluster.dialer.connections
    }

    fn close(&self) {
        // The table first, so that the calls which the connections then fail are not tried again.
        self.cluster.change(|table| table.close(CLOSED));
        self.connections().set.advance(Stage::Closing);
        lock(&self.tasks).clear();
    }
}

impl<P: Protocol> Reroute<P> for Shared<P> {
    fn reroute(&self, call: ClientCall<P>, outcome: Delivery<P>) {
        self.cluster.with(|table| table.retry(call, outcome));
    }
}

impl<P: Protocol> Drop for Shared<P> {
    fn drop(&mut self) {
        self.close();
    }
}

const CLOSED: &str = "the client is closed";
/// The endpoints that an error names, of what may be thousands.
const MAX_NAMED: usize = 8;
