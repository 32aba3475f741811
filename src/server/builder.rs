use std::net::{SocketAddr, ToSocketAddrs};
use std::{fmt, io};

use super::accept::{AcceptLoop, ChooseCore};
use super::{Server, ServerSettings};
use crate::rpc::{Connections, OwnerSettings, Parts, Service};
use crate::runtime::net::Listener;
use crate::tls::Acceptor;
use crate::{Channel, Error, Event, Pool, Protocol, Router, Runtime};

/// Collects what a [`Server`] is made of.
#[derive(Default)]
#[must_use]
pub struct ServerBuilder {
    parts: Parts,
    settings: ServerSettings,
    choose_core: Option<ChooseCore>,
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
        self.parts.listeners.on_event = Some(Box::new(listener));
        self
    }

    /// Sets a listener that hears, on the core, how many bytes each write has sent.
    pub fn on_sent(mut self, listener: impl Fn(&Channel, usize) + Send + Sync + 'static) -> Self {
        self.parts.listeners.on_sent = Some(Box::new(listener));
        self
    }

    /// Has `choose` name the core for each new connection, counted modulo their number, in place of the
    /// one with the fewest. It runs on a core and is given the socket's peer, which may be a proxy.
    pub fn choose_core(
        mut self,
        choose: impl Fn(SocketAddr) -> usize + Send + Sync + 'static,
    ) -> Self {
        self.choose_core = Some(Box::new(choose));
        self
    }

    /// Takes the port; port 0 takes a free one. Connections queue up until [`Bound::start`].
    pub fn bind(self, address: impl ToSocketAddrs + fmt::Debug) -> Result<Bound, Error> {
        let Self {
            parts,
            settings,
            choose_core,
        } = self;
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
        if settings.require_authentication
            && let Some(open) = parts.services.iter().find(|it| !it.authenticates())
        {
            return Err(Error::Config(format!(
                "the settings require authentication, as aclEnable, authenticationEnabled or \
                 authorizationEnabled does in a broker.conf, but the {} router has no hook that \
                 authenticates; add one, such as AclVerifier, or turn require_authentication off",
                open.name()
            )));
        }
        let (tls, proxies) = (Acceptor::new(&settings.tls)?, settings.proxies()?);
        let common = OwnerSettings {
            connection: &settings.connection,
            calls: &settings.calls,
            dispatch: settings.dispatch,
            memory_budget: settings.memory_budget,
            dials: false,
        };
        let connections = Connections::new(parts, common)?;
        check_running(connections.runtime())?;
        let listener = address.to_socket_addrs().and_then(|mut found| {
            let first = found.next().ok_or(io::ErrorKind::AddrNotAvailable)?;
            Listener::bind(
                connections.runtime(),
                first,
                settings.backlog,
                &settings.connection,
            )
        });
        let accept = AcceptLoop {
            listener: listener.map_err(|cause| Error::bind(&address, cause))?,
            connections,
            tls,
            proxies,
            require_proxy_header: settings.require_proxy_header,
            max_connections: settings.max_connections,
            backlog: settings.backlog,
            choose_core,
        };
        Ok(Bound { accept, settings })
    }
}

/// A server that has its port and is not serving yet.
#[must_use]
pub struct Bound {
    accept: AcceptLoop,
    settings: ServerSettings,
}

impl Bound {
    /// The address that it listens on.
    pub fn local_addr(&self) -> SocketAddr {
        self.accept.listener.address
    }

    /// Starts serving.
    pub fn start(self) -> Result<Server, Error> {
        check_running(self.accept.connections.runtime())?;
        Ok(Server::start(self.accept, &self.settings))
    }
}

impl fmt::Debug for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Bound({})", self.local_addr())
    }
}

fn check_running(runtime: &Runtime) -> Result<(), Error> {
    Error::unless(runtime.is_running(), "the server's runtime has shut down")
}
