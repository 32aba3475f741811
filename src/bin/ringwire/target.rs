//! Where `call` and `bench` send their requests, and how they connect.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use ringwire::tls::{ClientTls, Pem};
use ringwire::{ClientSettings, Endpoint};

use crate::flags;

/// Such as `rocketmq://a:9876,b:9876` or `dubbo://host:20880/Service?timeout=500`.
#[derive(Clone)]
pub struct Url {
    pub text: String,
    pub scheme: Scheme,
    pub endpoints: Vec<Endpoint>,
}

impl Url {
    /// For reports, which get passed around. A query can hold a token.
    pub fn without_query(&self) -> &str {
        self.text.split('?').next().unwrap_or_default()
    }

    pub fn hosts(&self) -> String {
        let hosts: Vec<_> = self.endpoints.iter().map(Endpoint::address).collect();
        hosts.join(",")
    }
}

impl FromStr for Url {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (scheme, rest) = match text.split_once("://") {
            Some(("rocketmq", rest)) => (Scheme::RocketMq, rest),
            _ => return Err("expected rocketmq://HOST:PORT or dubbo://HOST:PORT/SERVICE".into()),
        };
        let (hosts, tail) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        if scheme == Scheme::RocketMq && !matches!(tail, "" | "/") {
            return Err("a rocketmq:// URL ends after the port".into());
        }
        Ok(Self {
            text: text.into(),
            scheme,
            endpoints: Endpoint::parse_list(hosts).map_err(|error| error.to_string())?,
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scheme {
    RocketMq,
}

/// The flags for reaching a server.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Dial {
    /// How long connecting, and each call, may take [default: 3s]
    #[arg(long, value_name = "DURATION", value_parser = flags::period)]
    pub timeout: Option<Duration>,
    /// The largest request or reply [default: 16MiB for RocketMQ, 8MiB for Dubbo]
    #[arg(long, value_name = "SIZE", value_parser = flags::size)]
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
    /// Its private key, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The name that the server's certificate must have [default: the URL's host]
    #[arg(long, value_name = "NAME", requires = "url")]
    tls_server_name: Option<String>,
    /// Accept any certificate, as RocketMQ's test mode needs. Anyone on the path can then listen
    #[arg(long, requires = "url", conflicts_with = "tls_ca")]
    tls_insecure: bool,
}

impl Dial {
    pub fn settings(&self) -> ClientSettings {
        let mut settings = ClientSettings::default();
        flags::set(&mut settings.calls.timeout, self.timeout);
        settings.connect_timeout = settings.calls.timeout;
        settings.tls = self.tls();
        settings
    }

    fn tls(&self) -> Option<ClientTls> {
        let mut tls = ClientTls::default();
        tls.ca = self.tls_ca.clone().map(Pem::File);
        tls.cert = self.tls_cert.clone().map(Pem::File);
        tls.key = self.tls_key.clone().map(Pem::File);
        tls.server_name = self.tls_server_name.clone();
        tls.dangerously_skip_verification = self.tls_insecure;
        let implied = tls.ca.is_some() || tls.cert.is_some() || tls.server_name.is_some();
        (self.tls || self.tls_insecure || implied).then_some(tls)
    }
}
