//! The protocols that events travel over.

mod dubbo;
mod rocketmq;

use super::ErrorKind;
use crate::dubbo::Exception;
use crate::java::{self, Limits, Value};
use crate::protocol::RequestOf;
use crate::{ClientBuilder, Error, Protocol};

/// A protocol that can carry events: [`Dubbo`](crate::dubbo::Dubbo),
/// [`RocketMq`](crate::rocketmq::RocketMq), or one of your own.
pub trait Carrier: Protocol<Request: RequestOf<Protocol = Self>> {
    /// The protocol's settings for events.
    fn for_events() -> Self {
        Self::default()
    }

    /// Points a client at a list of addresses, or at a URL if the protocol has them.
    fn apply_target(
        client: ClientBuilder<Self>,
        target: &str,
    ) -> Result<ClientBuilder<Self>, Error> {
        Ok(client.addresses(target))
    }

    /// The route that all events take.
    fn event_route() -> Self::Route;

    /// Puts an event into a request. It must accept the [heart event](super::Heart).
    fn pack_event(event: Value) -> Result<Self::Request, java::Error>;

    /// Takes the event out of a request.
    fn unpack_event(request: &Self::Request) -> Result<Value, java::Error>;

    /// The limits within which that event is converted to its handler's type.
    fn event_limits(request: &Self::Request) -> Limits {
        Limits::default().for_body(Self::weight(request))
    }

    /// The same for the value in a reply.
    fn reply_limits(reply: &Self::Reply) -> Limits {
        match Self::reply_weight(reply) {
            0 => Limits::default(),
            bytes => Limits::default().for_body(bytes),
        }
    }

    /// Puts what an endpoint returned or threw into a reply.
    fn pack_reply(outcome: Result<Value, Exception>) -> Result<Self::Reply, java::Error>;

    /// Takes the value out of a reply. An exception converts into its kind of error.
    fn unpack_reply(reply: &Self::Reply) -> Result<Value, ErrorKind>;
}
