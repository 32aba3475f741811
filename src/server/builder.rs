use std::net::{SocketAddr, ToSocketAddrs};
use std::{fmt, io};

use super::accept::Door;
use super::{Server, ServerSettings};
use crate::dispatch::{Host, HostParts, HostSettings, Service};
use crate::runtime::net::Listener;
use crate::tls::Acceptor;
use crate::{Channel, Error, Event, Pool, Protocol, Router, Runtime};

/// Collects what a [`Server`] is made of.
#[derive(Default)]
#[must_use]
pub struct ServerBuilder {
    parts: HostParts,
    settings: ServerSettings,
}

impl ServerBuilder {
    /// Serves a protocol. With routers of several, a connection's first bytes choose among them.
    pub fn router<P: Protocol>(mut self, router: impl Into<Router<P>>) -> Self {
        self.parts.services.push(Service::new(router.into()));
        self
    }

    /// Runs on this runtime instead of the default one.
    pub fn runtime(mut self, runtime: &Runtime) -> Self {
        self.parts.runtime = Some(runtime.clone());
        self
    }

    /// Uses this pool instead of the runtime's public one.
    pub fn workers(mut self, pool: &Pool) -> Self {
        self.parts.workers = Some(pool.clone());
        self
    }

    /// Changes the settings, or replaces them with ones read from a file.
    pub fn configure(mut self, change: impl FnOnce(&mut ServerSettings)) -> Self {
        change(&mut self.settings);
        self
    }

    /// Sets the listener for connection events.
    pub fn on_event(mut self, listener: impl Fn(&Channel, Event) + Send + Sync + 'static) -> Self {
        self.parts.on_event = Some(Box::new(listener));
        self
    }

    /// Sets a listener that hears, on the core, how many bytes each write has sent.
    pub fn on_sent(mut self, listener: impl Fn(&Channel, usize) + Send + Sync + 'static) -> Self {
        self.parts.on_sent = Some(Box::new(listener));
        self
    }

    /// Takes the port; port 0 takes a free one. Connections queue up until [`Bound::start`].
    pub fn bind(self, address: impl ToSocketAddrs + fmt::Debug) -> Result<Bound, Error> {
        let Self { parts, settings } = self;
        settings.check()?;
        let mut names: Vec<&str> = parts
            .services
            .iter()
            .map(|service| service.name())
            .collect();
        names.sort_unstable();
        Error::unless(
            !names.is_empty() && names.windows(2).all(|pair| pair[0] != pair[1]),
            "a server needs a router, and only one for each protocol",
        )?;
        let (tls, proxies) = (Acceptor::new(&settings.tls)?, settings.proxies()?);
        let host_settings = HostSettings {
            connection: &settings.connection,
            calls: &settings.calls,
            dispatch: settings.dispatch,
            memory_budget: settings.memory_budget,
            dials: false,
        };
        let host = Host::new(parts, host_settings)?;
        let listener = address.to_socket_addrs().and_then(|mut found| {
            let first = found.next().ok_or(io::ErrorKind::AddrNotAvailable)?;
            Listener::bind(&host.runtime, first, settings.backlog, &host.connection)
        });
        let door = Door {
            listener: listener.map_err(|cause| Error::Bind {
                address: format!("{address:?}").replace('"', ""),
                cause,
            })?,
            host,
            tls,
            proxies,
            max_connections: settings.max_connections,
            backlog: settings.backlog,
        };
        Ok(Bound { door, settings })
    }
}

/// A server that has its port and is not serving yet.
#[must_use]
pub struct Bound {
    door: Door,
    settings: ServerSettings,
}

impl Bound {
    /// The address that it listens on.
    pub fn local_addr(&self) -> SocketAddr {
        self.door.listener.address
    }

    /// Starts serving.
    pub fn start(self) -> Result<Server, Error> {
        Ok(Server::start(self.door, &self.settings))
    }
}

impl fmt::Debug for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Bound({})", self.local_addr())
    }
}
