use std::sync::Arc;
use std::time::Instant;

use futures_util::future::BoxFuture;

use super::channel::{AnyCodec, Channel};
use super::extensions::Extensions;
use super::request::Request;
use crate::Protocol;

/// Code that runs around every request of a router or client, in the order of registration.
///
/// The first two methods see the peer's requests, the last two our own. Each can be written as an
/// `async fn`, and none may block. Requests with no route, or refused as busy before they reach
/// their route, pass no hook.
///
/// Hooks run on the connection's core. Those of different requests wait side by side, but handlers still
/// start in order of arrival, and calls and replies leave in the order in which they were made. So a hook
/// that waits holds up its connection. It is cut off at the call's deadline or, around a handler, after
/// [`stall_timeout`](crate::ConnectionSettings::stall_timeout).
pub trait Hook<P: Protocol>: Send + Sync + 'static {
    /// Before the handler. An `Err` is sent as the reply, and skips later hooks and the handler.
    fn before_handle(
        &self,
        _request: &mut Request<P>,
    ) -> impl Future<Output = Result<(), P::Reply>> + Send {
        async { Ok(()) }
    }

    /// Before a reply is written, a deferred one too.
    fn before_reply(
        &self,
        _handled: &Handled<P>,
        _reply: &mut P::Reply,
    ) -> impl Future<Output = ()> + Send {
        async {}
    }

    /// Before each attempt to send a request. After an `Err` nothing is sent, and that stands for the peer's
    /// reply. So a client takes a busy one as it would its server's, and tries another.
    fn before_send(
        &self,
        _channel: &Channel,
        _request: &mut P::Request,
    ) -> impl Future<Output = Result<(), P::Reply>> + Send {
        async { Ok(()) }
    }

    /// Before the reply to an attempt is returned.
    fn after_reply(
        &self,
        _channel: &Channel,
        _request: &P::Request,
        _reply: &mut P::Reply,
    ) -> impl Future<Output = ()> + Send {
        async {}
    }

    /// Whether [`before_handle`](Self::before_handle) refuses every request whose sender is not known.
    /// [`require_authentication`](crate::ServerSettings::require_authentication) asks for such a hook.
    fn authenticates(&self) -> bool {
        false
    }
}

/// What is still known of a request when its reply is ready.
#[non_exhaustive]
pub struct Handled<P: Protocol> {
    /// The route that it asked for.
    pub route: P::Route,
    /// The connection that it came on.
    pub channel: Channel,
    /// When it was read.
    pub arrived: Instant,
    /// What [`Hook::before_handle`] attached to it.
    pub extensions: Extensions,
}

impl<P: Protocol> Handled<P> {
    pub(super) fn of(request: &Request<P>) -> Box<Self> {
        Box::new(Self {
            route: P::route(request).clone(),
            channel: request.channel().clone(),
            arrived: request.arrived(),
            extensions: request.extensions().clone(),
        })
    }
}

/// What our own calls pass on their way to a connection's wire.
pub(super) struct Codec<P: Protocol> {
    pub(super) protocol: Arc<P>,
    pub(super) hooks: Hooks<P>,
}

impl<P: Protocol> AnyCodec for Codec<P> {
    fn name(&self) -> &'static str {
        P::NAME
    }
}

pub(super) type Hooks<P> = Arc<[Arc<dyn AnyHook<P>>]>;

/// [`Hook`] as a trait object.
pub(super) trait AnyHook<P: Protocol>: Send + Sync {
    fn before_handle<'a>(&'a self, request: &'a mut Request<P>) -> Verdict<'a, P>;

    fn before_reply<'a>(&'a self, handled: &'a Handled<P>, reply: &'a mut P::Reply) -> Done<'a>;

    fn before_send<'a>(&'a self, to: &'a Channel, request: &'a mut P::Request) -> Verdict<'a, P>;

    fn after_reply<'a>(
        &'a self,
        from: &'a Channel,
        request: &'a P::Request,
        reply: &'a mut P::Reply,
    ) -> Done<'a>;

    fn authenticates(&self) -> bool;
}

impl<P: Protocol, H: Hook<P>> AnyHook<P> for H {
    fn before_handle<'a>(&'a self, request: &'a mut Request<P>) -> Verdict<'a, P> {
        Box::pin(Hook::before_handle(self, request))
    }

    fn before_reply<'a>(&'a self, handled: &'a Handled<P>, reply: &'a mut P::Reply) -> Done<'a> {
        Box::pin(Hook::before_reply(self, handled, reply))
    }

    fn before_send<'a>(&'a self, to: &'a Channel, request: &'a mut P::Request) -> Verdict<'a, P> {
        Box::pin(Hook::before_send(self, to, request))
    }

    fn after_reply<'a>(
        &'a self,
        from: &'a Channel,
        request: &'a P::Request,
        reply: &'a mut P::Reply,
    ) -> Done<'a> {
        Box::pin(Hook::after_reply(self, from, request, reply))
    }

    fn authenticates(&self) -> bool {
        Hook::authenticates(self)
    }
}

type Verdict<'a, P> = BoxFuture<'a, Result<(), <P as Protocol>::Reply>>;
type Done<'a> = BoxFuture<'a, ()>;
