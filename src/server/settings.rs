use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::cgroup;
use crate::log::Redacted;
use crate::tls::ServerTls;
use crate::units::size;
use crate::{CallSettings, ConnectionSettings, Dispatch, Error};

/// How a [`Server`](crate::Server) behaves.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ServerSettings {
    /// The `host:port` that others should dial, where that is not the bound address. A host alone gets the
    /// bound port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advertise: Option<String>,
    /// Connections that may wait to be accepted, up to the kernel's `somaxconn`. 4096 by default.
    pub backlog: u32,
    /// Connections beyond this many are closed at once. One counts until its close event has been
    /// delivered. 100,000 by default.
    pub max_connections: usize,
    /// The most that all connections together may hold in partial frames, unsent output and the
    /// requests that handlers have. Near it, large frames are read one at a time, calls are answered
    /// busy and one-way requests wait. The default is 1 GiB, or a quarter of the cgroup's memory limit
    /// if that is less.
    #[serde(with = "size")]
    pub memory_budget: usize,
    /// How long a drain waits before it closes what is left. 30 s by default.
    #[serde(with = "humantime_serde")]
    pub grace: Duration,
    /// Where synchronous code runs. By default none of it runs on a core.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dispatch: Option<Dispatch>,
    /// Addresses and networks, such as `10.0.0.0/8`, whose connections start with a PROXY
    /// protocol header, v1 or v2. None by default.
    pub trusted_proxies: Vec<String>,
    /// Closes a trusted proxy's connection if it has no header. On by default, because behind a
    /// balancer that sends none, any client can send its own and claim any address.
    pub require_proxy_header: bool,
    /// Keeps the server from starting unless each of its routers has a hook that
    /// [authenticates](crate::Hook::authenticates). Off by default; `aclEnable=true` in a
    /// `broker.conf` turns it on.
    pub require_authentication: bool,
    /// Each connection's socket options, limits and timeouts.
    pub connection: ConnectionSettings,
    /// Calls to clients.
    pub calls: CallSettings,
    /// TLS, which is off until there is a certificate.
    pub tls: ServerTls,
}

impl ServerSettings {
    pub(crate) fn check(&self) -> Result<(), Error> {
        Error::unless(
            self.backlog > 0 && self.max_connections > 0 && self.memory_budget > 0,
            "backlog, max_connections and memory_budget must be above zero",
        )?;
        Error::unless(
            self.advertised(0).as_deref().is_none_or(is_host_and_port),
            "advertise must be a host or host:port, with an IPv6 address in brackets",
        )?;
        self.proxies().map(drop)
    }

    pub(super) fn advertised(&self, bound_port: u16) -> Option<String> {
        let given = self.advertise.as_ref()?;
        Some(match is_host_and_port(given) {
            true => given.clone(),
            false => format!("{given}:{bound_port}"),
        })
    }

    pub(super) fn proxies(&self) -> Result<Vec<IpNet>, Error> {
        let parse = |text: &String| {
            let network = text.trim().parse().ok();
            let address = || text.trim().parse::<IpAddr>().ok().map(IpNet::from);
            network.or_else(address).map(unmapped).ok_or_else(|| {
                Error::Config(format!(
                    "trusted_proxies: {} is no IP address or network",
                    Redacted(text)
                ))
            })
        };
        self.trusted_proxies.iter().map(parse).collect()
    }
}

impl Default for ServerSettings {
    fn default() -> Self {
        Self {
            advertise: None,
            backlog: 4096,
            max_connections: 100_000,
            memory_budget: cgroup::memory_limit().map_or(1 << 30, |all| (all / 4).min(1 << 30)),
            grace: Duration::from_secs(30),
            dispatch: None,
            trusted_proxies: Vec::new(),
            require_proxy_header: true,
            require_authentication: false,
            connection: ConnectionSettings::default(),
            calls: CallSettings::default(),
            tls: ServerTls::default(),
        }
    }
}

/// Senders are compared as IPv4 also where they reach an IPv6 socket, as `::ffff:10.0.0.1`.
fn unmapped(network: IpNet) -> IpNet {
    let address = network.addr().to_canonical();
    let bits = (network.prefix_len().checked_sub(96)).filter(|_| address != network.addr());
    (bits.and_then(|bits| IpNet::new(address, bits).ok())).unwrap_or(network)
}

pub(crate) fn is_host_and_port(address: &str) -> bool {
    let named = address.rsplit_once(':').is_some_and(|(host, port)| {
        rustls_pki_types::DnsName::try_from(host).is_ok() && port.parse::<u16>().is_ok()
    });
    named || address.parse::<SocketAddr>().is_ok()
}
