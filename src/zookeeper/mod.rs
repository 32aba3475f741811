//! Dubbo's ZooKeeper registry, at the level of interfaces. Needs the `zookeeper` feature, and
//! ZooKeeper 3.5 or later.
//!
//! ```no_run
//! use ringwire::Server;
//! use ringwire::dubbo::{Consumer, Service};
//! use ringwire::zookeeper::Registry;
//!
//! # async fn demo() -> Result<(), Box<dyn std::error::Error>> {
//! let registry = Registry::new("zk1:2181,zk2:2181")?;
//!
//! let greeter = Service::new("com.example.Greeter")
//!     .method("greet", async |name: String| Ok(format!("Hello, {name}")));
//! let server = Server::builder().router(greeter.clone());
//! let server = server.bind("10.0.0.7:20880")?.start()?;
//! registry.register(&server, &greeter, &[("application", "greeter")])?;
//!
//! let client = Consumer::client_builder().discovery(registry.providers("com.example.Orders"));
//! let orders = Consumer::with_client(client, "dubbo:///com.example.Orders?check=false")?;
//! let open: i32 = orders.call("count(String)", ("open",)).await?;
//! # Ok(()) }
//! ```

mod address;
mod node;
mod providers;
mod registration;
mod session;

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::providers::Providers;
pub use self::registration::Registration;
use self::session::Sessions;
use crate::dubbo::{Service, ServiceKey};
use crate::{Endpoint, Error, Server};

/// A ZooKeeper ensemble where providers are registered and found.
///
/// Everything made from it shares one session, which lives on a thread of its own and is replaced
/// when it expires. A handle is cheap to clone, and need not be kept.
#[derive(Clone)]
pub struct Registry {
    root: String,
    sessions: Sessions,
}

impl Registry {
    /// A registry at addresses such as `"zk1:2181,zk2:2181"`, with the default settings. It connects
    /// in the background, and keeps trying.
    ///
    /// Java's form works too: `"zookeeper://zk1?backup=zk2,zk3"`. Its `group` and `session` parameters
    /// replace the [settings](RegistrySettings) `root` and `session_timeout`. The default port is 2181.
    pub fn new(addresses: &str) -> Result<Self, Error> {
        Self::with_settings(addresses, RegistrySettings::default())
    }

    /// The same with other settings.
    pub fn with_settings(addresses: &str, mut settings: RegistrySettings) -> Result<Self, Error> {
        let servers = address::parse(addresses, &mut settings)?;
        let servers: Vec<&str> = servers.iter().map(Endpoint::address).collect();
        let root = settings.root.trim_matches('/');
        Error::unless(
            root.split('/').all(node::is_name),
            "root must be a path such as /dubbo",
        )?;
        Error::unless(
            (1..=3600).contains(&settings.session_timeout.as_secs()),
            "session_timeout must be from a second to an hour",
        )?;
        Ok(Self {
            root: format!("/{root}"),
            sessions: Sessions::start(servers.join(","), settings.session_timeout)?,
        })
    }

    /// The enabled `dubbo://` providers of an interface that have exactly this group and version,
    /// for [`ClientBuilder::discovery`](crate::ClientBuilder::discovery).
    pub fn providers(&self, service: impl Into<ServiceKey>) -> Providers {
        Providers {
            registry: self.clone(),
            service: service.into(),
        }
    }

    /// Lists a service at the server's [advertised address](Server::advertised_addr) for as long as
    /// the server serves. A drain takes it off the list first.
    ///
    /// `parameters`, such as `application`, `weight` or a zone, are added to its URL.
    ///
    /// This needs ZooKeeper 3.5 or later. An older one never lists the service, and the log says so.
    pub fn register(
        &self,
        server: &Server,
        service: &Service,
        parameters: &[(&str, &str)],
    ) -> Result<Registration, Error> {
        let name = node::encode(server.advertised_addr(), service, parameters)?;
        let directory = self.directory(service.key());
        let sessions = self.sessions.clone();
        Ok(Registration::start(sessions, server, directory, &name))
    }

    fn directory(&self, service: &ServiceKey) -> String {
        format!("{}/{}/providers", self.root, node::escape(service.path()))
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Registry({})", self.root)
    }
}

/// How a [`Registry`] behaves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct RegistrySettings {
    /// The node that holds the interfaces, which Java calls the registry's `group`. `/dubbo` by
    /// default.
    pub root: String,
    /// How long ZooKeeper keeps listing a provider that it has lost touch with, within the
    /// ensemble's own bounds. 60 s by default, as in Java.
    #[serde(with = "humantime_serde")]
    pub session_timeout: Duration,
}

impl Default for RegistrySettings {
    fn default() -> Self {
        Self {
            root: "/dubbo".into(),
            session_timeout: Duration::from_secs(60),
        }
    }
}
