//! The parts that all of Dubbo's URLs share: a consumer's, a provider's and a registry's.

use std::collections::BTreeMap;

use crate::log::Redacted;
use crate::{Endpoint, Error};

/// The parameters of a query, as Java's `URL.valueOf` reads them.
///
/// Nothing is decoded, and of a repeated key the last counts. `default.key`, which is how Dubbo 2.6
/// writes an application's defaults, also supplies `key` if that is absent.
pub(crate) fn parameters(query: &str) -> BTreeMap<&str, &str> {
    let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
    let defaults = pairs
        .clone()
        .filter_map(|(key, value)| Some((key.strip_prefix(DEFAULT)?, value)));
    let mut parameters = BTreeMap::new();
    parameters.extend(defaults.chain(pairs));
    parameters
}

/// The [`parameters`] that ask for something, each under one key.
pub(crate) fn given_parameters(query: &str) -> BTreeMap<&str, &str> {
    let mut parameters = parameters(query);
    parameters.retain(|key, value| !value.is_empty() && !key.starts_with(DEFAULT));
    parameters
}

/// The addresses in a list such as `a:1,b,[::1]`, which is part of `url`.
pub(crate) fn endpoints(hosts: &str, default_port: u16, url: &str) -> Result<Vec<Endpoint>, Error> {
    Error::unless(
        !hosts.contains('@'),
        "a user and password before the host are not supported",
    )?;
    let endpoint = |host: &str| match host.ends_with(']') || !host.contains(':') {
        true => format!("{host}:{default_port}").parse(),
        false => host.parse(),
    };
    let hosts = hosts.split([',', ';']).map(str::trim);
    let endpoints = hosts.filter(|host| !host.is_empty()).map(endpoint);
    // Only the whole URL shows whether a bad address is the start of a password with a `?` in it.
    endpoints.collect::<Result<_, Error>>().map_err(|_| {
        let form = "expected host:port, or [::1]:port for IPv6";
        Error::Config(format!(
            "a host in {} is not an address; {form}",
            Redacted(url)
        ))
    })
}

const DEFAULT: &str = "default.";
