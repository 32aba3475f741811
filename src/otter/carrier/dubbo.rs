//! Otter's own carrier: calls of `endpoint.acceptEvent`, in Java's object stream.

use super::{Carrier, ErrorKind};
use crate::dubbo::{self, Consumer, Dubbo, Exception, Invocation, MethodKey, Reply};
use crate::java::{self, Format, Limits, Value};
use crate::{ClientBuilder, Error};

impl Carrier for Dubbo {
    fn for_events() -> Self {
        Self::new().serialization(Format::ObjectStream)
    }

    fn apply_target(
        client: ClientBuilder<Self>,
        target: &str,
    ) -> Result<ClientBuilder<Self>, Error> {
        let Some(url) = target.trim().strip_prefix("dubbo://") else {
            return Ok(client.addresses(target));
        };
        let (place, query) = url.split_once('?').unwrap_or((url, ""));
        let (hosts, path) = place.split_once('/').unwrap_or((place, ""));
        Error::unless(
            matches!(path, "" | PATH),
            "an Otter URL has the form dubbo://host:port/endpoint",
        )?;
        let url = format!("dubbo://{hosts}/{PATH}?{query}");
        Consumer::prepare(client, &url, METHOD)
    }

    fn event_route() -> MethodKey {
        (PATH, METHOD).into()
    }

    fn pack_event(event: Value) -> Result<Invocation, java::Error> {
        Ok(Invocation::new(SIGNATURE, vec![event]).to(PATH))
    }

    fn unpack_event(request: &Invocation) -> Result<Value, java::Error> {
        request.argument(0)
    }

    fn event_limits(request: &Invocation) -> Limits {
        request.limits()
    }

    fn reply_limits(reply: &Reply) -> Limits {
        reply.limits()
    }

    fn pack_reply(outcome: Result<Value, Exception>) -> Result<Reply, java::Error> {
        Ok(outcome.map_or_else(Reply::thrown, Reply::new))
    }

    fn unpack_reply(reply: &Reply) -> Result<Value, ErrorKind> {
        reply.value().cloned().map_err(|error| match error {
            dubbo::Error::Thrown(exception) => exception.into(),
            dubbo::Error::Status { status, message } => {
                ErrorKind::Refused(format!("status {status}: {message}"))
            }
            other => ErrorKind::Refused(other.to_string()),
        })
    }
}

const PATH: &str = "endpoint";
const METHOD: &str = "acceptEvent";
const SIGNATURE: &str = "acceptEvent(com.alibaba.otter.shared.communication.core.model.Event)";
