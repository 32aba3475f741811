use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::{Carrier, Error, ErrorKind, Event, FanOut, Heart, event};
use crate::dubbo::Dubbo;
use crate::java;
use crate::owned::Owned;
use crate::protocol::CONVERT_APART_FROM;
use crate::{Backoff, Balance, Call, CallError, ClientBuilder, ClientSettings};

/// Sends events: to a list of managers with sticky failover, to one address, or to many at once.
/// A handle is cheap to clone.
///
/// Connections are kept for each address, and get a [heart event](Heart) every 10 s. One that
/// misses three in a row, with nothing else heard from it, is replaced.
///
/// ```
/// use ringwire::otter::{Client, Heart};
///
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let router = ringwire::otter::Handlers::new().router::<ringwire::dubbo::Dubbo>();
/// # let server = ringwire::Server::builder().router(router).bind("127.0.0.1:0")?.start()?;
/// # let [managers, node_1, node_2] = [server.advertised_addr(); 3];
/// let client: Client = Client::new(managers)?;
/// let heart = Heart::default();
/// client.call(&heart).wait()?;
/// client.at(node_1).call(&heart).then(|outcome| println!("{outcome:?}"))?;
/// for outcome in client.call_all([node_1, node_2], &heart).wait() {
///     assert_eq!(outcome?, heart);
/// }
/// # Ok(()) }
/// ```
pub struct Client<C: Carrier = Dubbo> {
    client: crate::Client<C>,
    address: Option<Arc<str>>,
    shared: Arc<Shared<C>>,
}

impl<C: Carrier> Client<C> {
    /// A client with [Otter's defaults](Self::client_builder), of a target as for
    /// [`Self::with_client`].
    pub fn new(target: &str) -> Result<Self, crate::Error> {
        Self::with_client(Self::client_builder(), target)
    }

    /// A client builder with Otter's defaults, to prepare for [`Self::with_client`]: three
    /// attempts of 50 s, one and then two seconds apart.
    pub fn client_builder() -> ClientBuilder<C> {
        let client = crate::Client::builder().protocol(C::for_events());
        client.configure(|settings| {
            settings.calls.timeout = Duration::from_secs(50);
            settings.retries = 2;
            // Or a busy node would use up the retries of the calls to a manager.
            settings.retry_budget = ClientSettings::MAX_RETRY_BUDGET;
            settings.backoff = Backoff::Linear(Duration::from_secs(1));
            settings.balance = Balance::Sticky;
        })
    }

    /// A client on a builder that has been prepared. Its timeout is that of each attempt.
    ///
    /// The target is a list such as `a:1099;b:1099`, over Dubbo also a URL such as Otter's
    /// `dubbo://a:1099/endpoint?…`, or empty to keep the builder's endpoints, if any.
    pub fn with_client(mut client: ClientBuilder<C>, target: &str) -> Result<Self, crate::Error> {
        if !target.is_empty() {
            client = C::apply_target(client, target)?;
        }
        let (mut retries, mut pauses) = (0, Duration::ZERO);
        let client = client.configure(|settings| {
            if settings.attempt_timeout.is_zero() {
                settings.attempt_timeout = settings.calls.timeout;
            }
            retries = settings.retries.min(MAX_TIMED_RETRIES);
            pauses = (1..=retries)
                .map(|it| settings.backoff.pause(it))
                .fold(pauses, Duration::saturating_add);
        });
        let heart = pack::<C>(&Heart::default());
        let heart = heart.map_err(|error| crate::Error::Config(error.to_string()))?;
        let client = client.build()?;
        let checks = check_connections(client.clone(), heart.clone());
        let shared = Arc::new(Shared {
            attempts: retries + 1,
            pauses,
            heart,
            _checks: client.runtime().own(checks),
        });
        Ok(Self {
            client,
            address: None,
            shared,
        })
    }

    /// Sends an event. The call can be awaited, waited for, or given a callback.
    pub fn call<E: Event>(&self, event: &E) -> Call<C, Result<E::Reply, Error>> {
        self.send::<E>(pack::<C>(event))
    }

    /// Sends an event to several addresses at once, each with retries of its own.
    pub fn call_all<E: Event>(
        &self,
        addresses: impl IntoIterator<Item: Display>,
        event: &E,
    ) -> FanOut<C, E::Reply> {
        let request = pack::<C>(event);
        let calls = addresses.into_iter().map(|address| {
            let address = address.to_string();
            let call = self.at(&address).send::<E>(request.clone());
            (address.into(), call)
        });
        FanOut(calls.collect())
    }

    /// A handle whose calls all go to `host:port`, on the list or not.
    #[must_use]
    pub fn at(&self, address: &str) -> Self {
        Self {
            client: self.client.at(address),
            address: Some(address.into()),
            shared: self.shared.clone(),
        }
    }

    /// The client beneath, for its endpoints, connections and metrics, and to close it.
    pub fn client(&self) -> &crate::Client<C> {
        &self.client
    }

    fn send<E: Event>(
        &self,
        request: Result<C::Request, java::Error>,
    ) -> Call<C, Result<E::Reply, Error>> {
        let call = match request {
            Ok(request) => self
                .client
                .call(request)
                .convert(is_large::<C>, decode::<C, E>),
            // A call to no address ends at once, and delivers the error in every way that calls can.
            Err(error) => {
                let doomed = self.client.at("").call(self.shared.heart.clone());
                doomed.map(|_| Err(ErrorKind::Value(error)))
            }
        };
        let address = self.address.clone();
        let call = call.map(|outcome| outcome.map_err(|kind| Error { kind, address }));
        match E::IDEMPOTENT {
            true => call.idempotent().timeout(self.time_for_all_attempts()),
            false => call,
        }
    }

    fn time_for_all_attempts(&self) -> Duration {
        let attempts = self.client.timeout().saturating_mul(self.shared.attempts);
        attempts.saturating_add(self.shared.pauses)
    }
}

impl<C: Carrier> Clone for Client<C> {
    fn clone(&self) -> Self {
        Self {
            client: self.client.clone(),
            address: self.address.clone(),
            shared: self.shared.clone(),
        }
    }
}

impl<C: Carrier> fmt::Debug for Client<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Otter({:?})", self.client)
    }
}

struct Shared<C: Carrier> {
    /// For an event that may be repeated.
    attempts: u32,
    /// Between those, together.
    pauses: Duration,
    heart: C::Request,
    _checks: Owned<()>,
}

fn pack<C: Carrier>(event: &impl Event) -> Result<C::Request, java::Error> {
    C::pack_event(event::to_value(event)?)
}

fn is_large<C: Carrier>(reply: &Result<C::Reply, CallError>) -> bool {
    (reply.as_ref()).is_ok_and(|reply| C::reply_weight(reply) > CONVERT_APART_FROM)
}

fn decode<C: Carrier, E: Event>(reply: Result<C::Reply, CallError>) -> Result<E::Reply, ErrorKind> {
    let reply = reply?;
    let (value, limits) = (C::unpack_reply(&reply)?, C::reply_limits(&reply));
    Ok(java::from_value_with_limits(&value, limits)?)
}

/// The outcomes need no attention: a connection on which calls keep timing out retires itself.
async fn check_connections<C: Carrier>(client: crate::Client<C>, heart: C::Request) {
    let mut ticks = tokio::time::interval(CHECK_EVERY);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    ticks.tick().await;
    loop {
        ticks.tick().await;
        let mut checks = Vec::new();
        for channel in client.channels() {
            let check = channel.call(heart.clone()).timeout(CHECK_EVERY / 2);
            checks.push(check.map(drop).into_future());
        }
        join_all(checks).await;
    }
}

/// As often as Otter's pool sweeps its connections.
const CHECK_EVERY: Duration = Duration::from_secs(10);
/// Further retries add no time, so that "for ever" is quick to sum.
const MAX_TIMED_RETRIES: u32 = 1000;
