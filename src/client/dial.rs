use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::oneshot;
use tokio::time::timeout_at;

use super::lookup::Lookup;
use super::{ClientSettings, Endpoint};
use crate::log::limited;
use crate::rpc::{Connections, Message};
use crate::runtime::net::{self, Established};
use crate::tls::{Connector, Tickets};
use crate::transport::Opening;
use crate::units::{Instant, now};
use crate::{Channel, lock, panic};

pub(super) type Resolver =
    Arc<dyn Fn(String) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>> + Send + Sync>;

/// Makes a client's connections. Runs on a core.
pub(super) struct Dialer {
    pub(super) connections: Connections,
    pub(super) settings: Arc<ClientSettings>,
    pub(super) connect_timeout: Mutex<Duration>,
    pub(super) tls: Option<Arc<Connector>>,
    pub(super) resolver: Option<Resolver>,
}

impl Dialer {
    /// The core whose connections the calling code takes, if each has its own.
    #[inline]
    pub(super) fn home(&self) -> Option<usize> {
        let current = || self.connections.runtime().current_core().unwrap_or(0);
        self.settings.per_core.then(current)
    }

    /// For each connection to an address, the core that it must be on.
    pub(super) fn places(&self) -> impl Iterator<Item = Option<usize>> {
        let ClientSettings {
            connections,
            per_core,
            ..
        } = *self.settings;
        let cores = if per_core {
            self.connections.runtime().cores()
        } else {
            1
        };
        (0..cores * connections).map(move |index| per_core.then_some(index / connections))
    }

    pub(super) async fn dial(
        &self,
        endpoint: &Endpoint,
        core: Option<usize>,
        history: &mut History,
    ) -> Result<Dialed, String> {
        let History {
            known,
            lookup,
            tickets,
        } = history;
        let limit = *lock(&self.connect_timeout);
        let deadline = now() + limit;
        let tls = match &self.tls {
            Some(tls) => Some(
                tls.session(endpoint.host(), tickets)
                    .await
                    .map_err(|e| e.to_string())?,
            ),
            None => None,
        };
        let resolve_by = share_of(deadline, if known.is_empty() { 1 } else { 2 });
        match self.resolve(endpoint, lookup, resolve_by).await {
            Ok(found) => *known = found,
            Err(error) if known.is_empty() => {
                return Err(format!("cannot resolve the name: {error}"));
            }
            Err(error) => {
                limited!(warn, %endpoint, %error, "cannot resolve; using the last answer")
            }
        }
        let established =
            self.connect(known, deadline)
                .await
                .map_err(|error| match error.kind() {
                    io::ErrorKind::TimedOut => format!("no answer within {limit:?}"),
                    _ => error.to_string(),
                })?;
        // It is wrapped on its core, so that it is closed even if nobody waits for it any more.
        let (adopted, channel) = oneshot::channel();
        let adopted = |channel: &Channel| _ = adopted.send(Dialed(channel.clone()));
        (self.connections).adopt(established, core, Opening::Dialed(tls), adopted);
        let channel = channel.await.map_err(|_| "no core took the connection")?;
        match timeout_at(deadline.into(), channel.opened()).await {
            Ok(Ok(())) => Ok(channel),
            Ok(Err(_)) if self.tls.is_none() => Ok(channel),
            Ok(Err(reason)) => Err(format!("the handshake failed: {reason}")),
            Err(_) => Err(format!("no TLS handshake within {limit:?}")),
        }
    }

    async fn resolve(
        &self,
        endpoint: &Endpoint,
        lookup: &mut Lookup,
        by: Instant,
    ) -> io::Result<Vec<SocketAddr>> {
        let address = endpoint.address();
        let found = timeout_at(by.into(), async {
            match (address.parse(), &self.resolver) {
                (Ok(literal), _) => Ok(vec![literal]),
                (_, Some(resolver)) => panic::catch_async(async { resolver(address.into()).await })
                    .await
                    .map_err(|panic| io::Error::other(format!("the resolver panicked: {panic}")))?,
                (_, None) => {
                    let name = address.to_owned();
                    lookup
                        .run(move || Ok(name.to_socket_addrs()?.collect()))
                        .await
                }
            }
        });
        Some(found.await??)
            .filter(|found| !found.is_empty())
            .ok_or_else(|| io::Error::other("it has no address"))
    }

    /// Tries the addresses in turn, each with its share of the time.
    async fn connect(
        &self,
        addresses: &[SocketAddr],
        deadline: Instant,
    ) -> io::Result<Established> {
        let mut outcome = Err(io::ErrorKind::AddrNotAvailable.into());
        for (tried, address) in addresses.iter().enumerate() {
            let attempt = net::connect(
                self.connections.runtime(),
                *address,
                &self.settings.connection,
            );
            let by = share_of(deadline, addresses.len() - tried);
            outcome = timeout_at(by.into(), attempt)
                .await
                .unwrap_or_else(|late| Err(late.into()));
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }
}

/// What one connection to an address leaves for the next.
#[derive(Default)]
pub(super) struct History {
    /// What the name last resolved to, which stands in if it does not resolve now.
    known: Vec<SocketAddr>,
    lookup: Lookup,
    tickets: Tickets,
}

/// A client's connection. Once this is dropped, it closes as soon as its calls have ended.
pub(super) struct Dialed(Channel);

impl Deref for Dialed {
    type Target = Channel;

    fn deref(&self) -> &Channel {
        &self.0
    }
}

impl Drop for Dialed {
    fn drop(&mut self) {
        self.post(Message::Retire);
    }
}

/// The end of the first of `parts` equal parts of the time left.
pub(super) fn share_of(deadline: Instant, parts: usize) -> Instant {
    let now = now();
    now + (deadline - now) / parts.max(1) as u32
}
