//! Where `call` and `bench` send their requests, and how they connect.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use ringwire::tls::{ClientTls, Pem};
use ringwire::{Balance, ClientSettings, Endpoint};

use crate::flags;
use crate::registry::{Listing, Lookup};

/// Such as `rocketmq://a:9876,b:9876` or `dubbo://host:20880/Service?timeout=500`.
///
/// `zookeeper://host:2181/Service` is a Dubbo URL too, whose hosts are a registry's.
#[derive(Clone)]
pub struct Url {
    pub scheme: Scheme,
    pub hosts: String,
    pub path: String,
    /// The consumer's parameters.
    pub query: String,
    /// The registry's address, with the parameters that are meant for it.
    pub registry: Option<String>,
    /// What the registry said, after [`Self::look_up`].
    pub listing: Option<Arc<Listing>>,
}

impl Url {
    pub fn of(scheme: Scheme, hosts: &str) -> Self {
        Self {
            scheme,
            hosts: hosts.into(),
            path: String::new(),
            query: String::new(),
            registry: None,
            listing: None,
        }
    }

    /// Asks the registry, if there is one, about the URL's service or else `default_service`.
    pub async fn look_up(
        &mut self,
        default_service: Option<&str>,
        dial: &Dial,
    ) -> anyhow::Result<()> {
        if self.registry.is_none() {
            return Ok(());
        }
        if self.path.is_empty() {
            self.path = default_service.unwrap_or_default().into();
        }
        self.listing = Some(Arc::new(dial.lookup.to_call(self).await?));
        Ok(())
    }

    /// Of a repeated parameter the last counts, and an empty one is not set.
    pub fn parameter(&self, key: &str) -> Option<&str> {
        let last = |prefix| {
            let mut pairs = self
                .query
                .rsplit('&')
                .filter_map(|pair| pair.split_once('='));
            let (_, value) = pairs.find(|(name, _)| name.strip_prefix(prefix) == Some(key))?;
            Some(value).filter(|value| !value.is_empty())
        };
        last("").or_else(|| last("default."))
    }

    /// Whether a call that fails has somewhere else to go.
    pub fn has_several_servers(&self) -> bool {
        match &self.listing {
            Some(listing) => listing.providers.len() > 1,
            None => self.hosts.contains([',', ';']),
        }
    }

    /// Takes the registry's parameters out of the query.
    fn through_registry(mut self, name: &str) -> Self {
        let (mut own, mut rest) = (Vec::new(), Vec::new());
        for pair in self.query.split('&') {
            match pair.split_once('=').unwrap_or((pair, "")) {
                ("registry.group", root) => own.push(format!("group={root}")),
                // With no service to have a group, it is the registry's, as in Java.
                ("group", _) if self.path.is_empty() => own.push(pair.into()),
                ("backup" | "session" | "register-mode", _) => own.push(pair.into()),
                ("namespace" | "nacos.group" | "username" | "password", _) => own.push(pair.into()),
                _ => rest.push(pair),
            }
        }
        self.registry = Some(format!("{name}://{}?{}", self.hosts, own.join("&")));
        self.query = rest.join("&");
        self
    }

    fn timeout(&self) -> Option<Duration> {
        let millis: u32 = self.parameter("timeout")?.parse().ok()?;
        (millis > 0).then(|| Duration::from_millis(millis.into()))
    }
}

impl FromStr for Url {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let form = "expected rocketmq://HOST:PORT, dubbo://HOST:PORT/SERVICE or zookeeper://HOST:PORT/SERVICE";
        let (name, rest) = text.trim().split_once("://").ok_or(form)?;
        let scheme = match name {
            "rocketmq" => Scheme::RocketMq,
            "dubbo" | "zookeeper" | "nacos" => Scheme::Dubbo,
            _ => return Err(form.into()),
        };
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, path) = place.split_once('/').unwrap_or((place, ""));
        if place.contains('@') {
            return Err("expected a URL without a user or password".into());
        }
        if scheme != Scheme::Dubbo && (path, query) != ("", "") {
            return Err(format!(
                "expected {name}://HOST:PORT, with nothing after the port"
            ));
        }
        // Dubbo has a default port, and its consumer checks the hosts.
        if scheme != Scheme::Dubbo || hosts.is_empty() {
            Endpoint::parse_list(hosts).map_err(|error| error.to_string())?;
        }
        let trimmed = |pair: &str| Vec::from_iter(pair.splitn(2, '=').map(str::trim)).join("=");
        let url = Self {
            path: path.trim().into(),
            query: Vec::from_iter(query.split('&').map(trimmed)).join("&"),
            ..Self::of(scheme, hosts)
        };
        // Errors name the service, so a token must not end up in its name.
        let names = [path, url.parameter("interface").unwrap_or_default()];
        if names.iter().any(|name| name.contains(['=', '%'])) {
            return Err(
                "expected a plain ? before the URL's parameters, and & between them".into(),
            );
        }
        Ok(if name != scheme.name() {
            url.through_registry(name)
        } else {
            url
        })
    }
}

/// Leaves out the query, which can hold a token, since reports get passed around.
impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.path.is_empty() { "" } else { "/" };
        let registry = self.registry.as_ref().and_then(|it| it.split_once(':'));
        let scheme = registry.map_or(self.scheme.name(), |it| it.0);
        write!(f, "{scheme}://{}{slash}{}", self.hosts, self.path)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scheme {
    RocketMq,
    Dubbo,
}

impl Scheme {
    fn name(self) -> &'static str {
        match self {
            Self::RocketMq => "rocketmq",
            Self::Dubbo => "dubbo",
        }
    }
}

/// The flags for reaching a server.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Dial {
    /// How long each call may take [default: 3s]
    #[arg(long, value_name = "DURATION", value_parser = flags::period)]
    pub timeout: Option<Duration>,
    /// The largest request or reply [default: 16MiB for RocketMQ, 8MiB for Dubbo]
    #[arg(long, value_name = "SIZE", value_parser = flags::frame_size)]
    pub max_frame: Option<usize>,
    /// Use TLS, trusting the system's authorities. The flags below imply it
    #[arg(long, requires = "url")]
    tls: bool,
    /// Trust these authorities instead, as PEM
    #[arg(long, value_name = "FILE", requires = "url")]
    tls_ca: Option<PathBuf>,
    /// Present this certificate chain, as PEM
    #[arg(long, value_name = "FILE", requires_all = ["url", "tls_key"])]
    tls_cert: Option<PathBuf>,
    /// Its private key, as PEM; an encrypted one needs RINGWIRE_KEY_PASSWORD
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The name that the server's certificate must have [default: the URL's host]
    #[arg(long, value_name = "NAME", requires = "url")]
    tls_server_name: Option<String>,
    /// Accept any certificate, as RocketMQ's test mode needs. Anyone on the path can then listen
    #[arg(long, requires = "url", conflicts_with = "tls_ca")]
    tls_insecure: bool,
    #[command(flatten)]
    lookup: Lookup,
}

impl Dial {
    pub fn settings(&self, url: &Url) -> ClientSettings {
        let mut settings = ClientSettings::default();
        flags::set(&mut settings.calls.timeout, self.timeout.or(url.timeout()));
        settings.connect_timeout = settings.connect_timeout.max(settings.calls.timeout);
        settings.tls = self.tls();
        // As in Java, so that the providers' weights count even for a single call.
        flags::set(
            &mut settings.balance,
            url.registry.as_ref().map(|_| Balance::Random),
        );
        settings
    }

    fn tls(&self) -> Option<ClientTls> {
        let mut tls = ClientTls::default();
        tls.ca = self.tls_ca.clone().map(Pem::File);
        tls.cert = self.tls_cert.clone().map(Pem::File);
        tls.key = self.tls_key.clone().map(Pem::File);
        tls.key_password = flags::key_password();
        tls.server_name = self.tls_server_name.clone();
        tls.dangerously_skip_verification = self.tls_insecure;
        let implied = tls.ca.is_some() || tls.cert.is_some() || tls.server_name.is_some();
        (self.tls || self.tls_insecure || implied).then_some(tls)
    }
}
