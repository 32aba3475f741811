//! The name of a provider's node: its URL, with nothing escaped inside, form-encoded as a whole.

use std::collections::BTreeMap;
use std::net::IpAddr;

use crate::dubbo::url::syntax;
use crate::dubbo::{Service, ServiceKey};
use crate::{Endpoint, Error};

pub(super) fn encode(
    address: &str,
    service: &Service,
    extra: &[(&str, &str)],
) -> Result<String, Error> {
    let endpoint: Endpoint = address.parse()?;
    let ip = endpoint.host().parse::<IpAddr>();
    Error::unless(
        !ip.is_ok_and(|ip| ip.is_unspecified()),
        "consumers cannot dial a wildcard address; set the server's `advertise`",
    )?;
    let (key, methods) = (service.key(), Vec::from_iter(service.methods()).join(","));
    let mut parameters =
        BTreeMap::from([("application", "ringwire"), ("serialization", "hessian2")]);
    parameters.extend(extra.iter().copied());
    // A consumer that finds no preference may choose a format that we do not speak.
    let format = parameters["serialization"];
    parameters.entry("prefer.serialization").or_insert(format);
    let facts = [
        ("dubbo", Some("2.0.2")),
        ("side", Some("provider")),
        ("interface", Some(key.path())),
        ("group", key.group()),
        ("version", key.version()),
        ("methods", Some(&methods)),
        ("token", service.required_token()),
    ];
    for (name, fact) in facts {
        let rule = format!("the URL parameter {name} comes from the service, and cannot be given");
        Error::unless(!parameters.contains_key(name), &rule)?;
        parameters.extend(fact.map(|fact| (name, fact)));
    }
    let pairs = parameters.iter().map(|(name, value)| {
        let fits = !name.is_empty() && !name.contains(['&', '=']) && !value.contains('&');
        let rule = format!("the URL parameter {name:?} has a `&` or `=` that Dubbo cannot escape");
        Error::unless(fits, &rule).map(|()| format!("{name}={value}"))
    });
    let query = pairs.collect::<Result<Vec<_>, _>>()?.join("&");
    let url = format!("dubbo://{endpoint}/{}?{query}", key.path());
    Ok(escape(&url))
}

/// The endpoint of a node, if that is an enabled provider of `service` that we can call.
pub(super) fn decode(name: &str, service: &ServiceKey) -> Option<Endpoint> {
    let (url, _) = form_urlencoded::parse(name.as_bytes()).next()?;
    let url = url.strip_prefix("dubbo://")?;
    let (place, query) = url.split_once('?').unwrap_or((url, ""));
    let (authority, path) = place.split_once('/')?;
    let parameters = syntax::parameters(query);

    let text = |name| parameters.get(name).copied().unwrap_or_default();
    let offered = ServiceKey::new(parameters.get("interface").unwrap_or(&path).to_string())
        .with_group(text("group").to_owned())
        .with_version(text("version").to_owned());
    let hidden = text("enabled").eq_ignore_ascii_case("false")
        || text("disabled").eq_ignore_ascii_case("true");
    if hidden || offered != *service {
        return None;
    }

    // Java writes an IPv6 address with or without brackets.
    let (host, port) = authority.rsplit('@').next()?.rsplit_once(':')?;
    let bracketed = || format!("[{host}]:{port}").parse::<Endpoint>();
    let mut endpoint = (format!("{host}:{port}").parse())
        .or_else(|_| bracketed())
        .ok()?;
    if let Ok(weight) = text("weight").parse::<i32>() {
        endpoint = endpoint.with_weight(weight.max(0).unsigned_abs());
    }
    let describe = |endpoint: Endpoint, (name, value)| endpoint.with_metadata(name, value);
    Some(parameters.into_iter().fold(endpoint, describe))
}

pub(super) fn escape(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

/// Whether ZooKeeper takes this as one step of a path.
pub(super) fn is_name(step: &str) -> bool {
    !matches!(step, "" | "." | "..") && !step.contains(char::is_control)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(url: &str) -> Option<Endpoint> {
        decode(&escape(url), &ServiceKey::new("a.Hi").with_version("1.0"))
    }

    #[test]
    fn a_name_is_the_form_encoded_url_and_reads_back() {
        let service = Service::new("a.Hi").version("1.0");
        let service = service.method("hi", async || Ok(()));
        let name = encode("peer.test:20880", &service, &[("zone", "东 1+%=")]).unwrap();
        assert_eq!(
            name,
            "dubbo%3A%2F%2Fpeer.test%3A20880%2Fa.Hi%3Fapplication%3Dringwire%26dubbo%3D2.0.2\
             %26interface%3Da.Hi%26methods%3Dhi%26prefer.serialization%3Dhessian2\
             %26serialization%3Dhessian2%26side%3Dprovider%26version%3D1.0\
             %26zone%3D%E4%B8%9C+1%2B%25%3D"
        );
        let endpoint = decode(&name, service.key()).unwrap();
        assert_eq!(endpoint.address(), "peer.test:20880");
        assert_eq!(endpoint.metadata("zone"), Some("东 1+%="));
    }

    #[test]
    fn what_consumers_could_not_use_is_refused() {
        let refusal = |address, extra: &[_]| {
            let refused = encode(address, &Service::new("a.Hi"), extra);
            refused.unwrap_err().to_string()
        };
        assert!(refusal("0.0.0.0:1", &[]).contains("advertise"));
        assert!(refusal("[::]:1", &[]).contains("advertise"));
        assert!(refusal("a:1", &[("zone", "a&group=b")]).contains("zone"));
        assert!(refusal("a:1", &[("group", "b")]).contains("comes from the service"));
    }

    #[test]
    fn only_enabled_providers_of_the_very_service_are_found() {
        assert!(found("dubbo://a:1/a.Hi?version=1.0&group=&enabled=true").is_some());
        for other in [
            "dubbo://a:1/a.Hi",
            "dubbo://a:1/a.Hi?version=1.0.0",
            "dubbo://a:1/a.Hi?version=1.0&group=blue",
            "dubbo://a:1/a.Hi?version=1.0&interface=a.Ho",
            "dubbo://a:1/a.Hi?version=1.0&enabled=false",
            "dubbo://a:1/a.Hi?version=1.0&disabled=true",
            "tri://a:1/a.Hi?version=1.0",
            "dubbo://a/a.Hi?version=1.0",
            "dubbo://a\n:1/a.Hi?version=1.0",
            "",
        ] {
            assert_eq!(found(other), None, "{other}");
        }
    }

    #[test]
    fn an_old_provider_s_defaults_count() {
        let endpoint = found("dubbo://a:1/a.Hi?default.version=1.0&default.weight=7").unwrap();
        assert_eq!(endpoint.weight(), 7);
        assert_eq!(found("dubbo://a:1/a.Hi?version=1.0&default.group=b"), None);
    }

    #[test]
    fn addresses_and_weights_are_read_in_all_their_forms() {
        for (authority, weight, expected) in [
            ("user:secret@a:1", "7", ("a:1", 7)),
            ("[::1]:1", "-5", ("[::1]:1", 0)),
            ("0:0:0:0:0:0:0:1:1", "heavy", ("[::1]:1", 100)),
        ] {
            let url = format!("dubbo://{authority}/a.Hi?version=1.0&weight={weight}");
            let endpoint = found(&url).unwrap();
            assert_eq!((endpoint.address(), endpoint.weight()), expected);
        }
    }
}
