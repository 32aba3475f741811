use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::tls::ClientTls;
use crate::{CallSettings, ConnectionSettings, Dispatch, Error};

/// How a [`Client`](crate::Client) behaves.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ClientSettings {
    /// When the first connections are made.
    pub start: Start,
    /// Connections to each address, spread over the cores and used in turn. 1 by default.
    pub connections: usize,
    /// Gives each core that many connections of its own, so that a call from a handler and its reply
    /// stay on the handler's core. Other threads use those of core 0. Off by default, because a RocketMQ
    /// broker takes each connection for a client of its own.
    pub per_core: bool,
    /// The time for resolving a name, connecting and the TLS handshake. 3 s by default.
    #[serde(with = "humantime_serde")]
    pub connect_timeout: Duration,
    /// Replaces lost connections in the background. On by default.
    pub reconnect: bool,
    /// Lets a call to a lost address try to connect, instead of failing at once. On by default.
    pub reconnect_on_call: bool,
    /// The pause after a first failure to connect, which doubles with each further one and is
    /// jittered down by up to half. A call can cut a longer pause to this. 100 ms by default.
    #[serde(with = "humantime_serde")]
    pub reconnect_min: Duration,
    /// The longest such pause. 5 s by default.
    #[serde(with = "humantime_serde")]
    pub reconnect_max: Duration,
    /// An outage this long is logged as an error, once. 15 minutes by default.
    #[serde(with = "humantime_serde")]
    pub outage_alarm: Duration,
    /// An address outside the endpoint list is forgotten after this long without a call. 5 minutes
    /// by default.
    #[serde(with = "humantime_serde")]
    pub evict_after: Duration,

    /// How an endpoint is chosen for a call.
    pub balance: Balance,
    /// Only endpoints with all of this metadata, such as a zone or a tag, are used.
    pub filter: BTreeMap<String, String>,
    /// How often a call may be sent again. 2 by default; zero is fail-fast.
    ///
    /// A request that may have run is sent again only if it is marked idempotent. Unless this is
    /// zero, a call also passes over any number of endpoints that cannot be reached.
    pub retries: u32,
    /// The pause before each retry.
    pub backoff: Backoff,
    /// Retries that each call earns, so that they cannot multiply an outage. A reserve covers 100
    /// and the calls in flight. 0.2 by default. At `retries` or more, it refuses none.
    pub retry_budget: f64,
    /// Gives up an attempt at an idempotent call after this long, to leave time for another. Zero,
    /// the default, lets it use the call's whole timeout.
    #[serde(with = "humantime_serde")]
    pub attempt_timeout: Duration,

    /// Where synchronous code runs. By default none of it runs on a core.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dispatch: Option<Dispatch>,
    /// The timeout of calls, and the limits on those in flight.
    pub calls: CallSettings,
    /// Each connection's socket options, limits and timeouts.
    pub connection: ConnectionSettings,
    /// TLS, if any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<ClientTls>,
}

impl ClientSettings {
    pub(crate) const MAX_RETRY_BUDGET: f64 = 1000.0;

    pub(crate) fn check(&self) -> Result<(), Error> {
        let times = [self.connect_timeout, self.reconnect_min, self.evict_after];
        Error::unless(
            (1..=1024).contains(&self.connections),
            "connections must be from 1 to 1024",
        )?;
        Error::unless(
            !times.contains(&Duration::ZERO),
            "connect_timeout, reconnect_min and evict_after must be above zero",
        )?;
        Error::unless(
            self.reconnect_min <= self.reconnect_max,
            "reconnect_min must not exceed reconnect_max",
        )?;
        Error::unless(
            (0.0..=Self::MAX_RETRY_BUDGET).contains(&self.retry_budget),
            "retry_budget must be from 0 to 1000",
        )
    }
}

impl Default for ClientSettings {
    fn default() -> Self {
        Self {
            start: Start::Lazy,
            connections: 1,
            per_core: false,
            connect_timeout: Duration::from_secs(3),
            reconnect: true,
            reconnect_on_call: true,
            reconnect_min: Duration::from_millis(100),
            reconnect_max: Duration::from_secs(5),
            outage_alarm: Duration::from_secs(15 * 60),
            evict_after: Duration::from_secs(5 * 60),
            balance: Balance::Sticky,
            filter: BTreeMap::new(),
            retries: 2,
            backoff: Backoff::None,
            retry_budget: 0.2,
            attempt_timeout: Duration::ZERO,
            dispatch: None,
            calls: CallSettings::default(),
            connection: ConnectionSettings::default(),
            tls: None,
        }
    }
}

/// When a client first connects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Start {
    /// On the first call to each address. This is the default.
    Lazy,
    /// At once, in the background.
    Background,
    /// At once: building the client blocks, and fails if no endpoint can be reached.
    Check,
}

/// How a client chooses among its endpoints. Those that are failing come last in any case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Balance {
    /// The one that last answered, and after it the next in the list, as for name servers. This is
    /// the default.
    Sticky,
    /// At random, in proportion to weight.
    Random,
    /// In turn, in proportion to weight.
    RoundRobin,
    /// The one with the fewest calls in flight, with ties broken as by `Random`.
    LeastActive,
}

/// The pause before a retry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Backoff {
    /// None. This is the default.
    None,
    /// This long before the first retry, twice as long before the second, then three times.
    Linear(#[serde(with = "humantime_serde")] Duration),
    /// This long before the first retry, and doubling.
    Exponential(#[serde(with = "humantime_serde")] Duration),
}

impl Backoff {
    /// The pause before retry number `retry`, counted from 1.
    pub(crate) fn pause(self, retry: u32) -> Duration {
        match self {
            Self::None => Duration::ZERO,
            Self::Linear(step) => step.saturating_mul(retry),
            Self::Exponential(first) => first.saturating_mul(2u32.saturating_pow(retry - 1)),
        }
    }
}
