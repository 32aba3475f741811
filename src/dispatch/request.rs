use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Instant;

use super::{Channel, Extensions};
use crate::Protocol;
use crate::units::after;

/// A request from a peer: the protocol's message, which it dereferences to, and where it came from.
pub struct Request<P: Protocol> {
    pub(super) message: P::Request,
    pub(super) arrival: Arc<Arrival>,
}

impl<P: Protocol> Request<P> {
    /// The connection that it came on, over which the peer can be called in turn.
    pub fn channel(&self) -> &Channel {
        &self.arrival.channel
    }

    /// When it was read.
    pub fn arrived(&self) -> Instant {
        self.arrival.at
    }

    /// When the caller stops waiting, if the protocol carries that.
    pub fn deadline(&self) -> Option<Instant> {
        P::timeout(&self.message).map(|timeout| after(self.arrived(), timeout))
    }

    /// Whether the caller expects no reply. The handler's is then discarded.
    pub fn is_oneway(&self) -> bool {
        self.arrival.oneway
    }

    /// What hooks have attached.
    pub fn extensions(&self) -> &Extensions {
        &self.arrival.extensions
    }

    /// For a hook to attach something.
    pub fn extensions_mut(&mut self) -> &mut Extensions {
        &mut Arc::make_mut(&mut self.arrival).extensions
    }

    /// Copies the message out of its receive buffer, so that keeping it for long pins no more memory
    /// than it needs.
    pub fn detach(mut self) -> Self {
        P::detach(&mut self.message);
        self
    }

    /// The protocol's message alone.
    #[inline]
    pub fn into_message(self) -> P::Request {
        self.message
    }
}

impl<P: Protocol> Deref for Request<P> {
    type Target = P::Request;

    #[inline]
    fn deref(&self) -> &P::Request {
        &self.message
    }
}

impl<P: Protocol> DerefMut for Request<P> {
    fn deref_mut(&mut self) -> &mut P::Request {
        &mut self.message
    }
}

impl<P: Protocol<Request: fmt::Debug>> fmt::Debug for Request<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("message", &self.message)
            .field("channel", self.channel())
            .finish_non_exhaustive()
    }
}

/// What the requests of one read have in common. Sharing it keeps a request at two words, which
/// move in registers.
#[derive(Clone)]
pub(super) struct Arrival {
    channel: Channel,
    at: Instant,
    oneway: bool,
    extensions: Extensions,
}

/// A connection's latest [`Arrival`], reused unless a request still holds it.
pub(crate) struct Arrivals(Arc<Arrival>);

impl Arrivals {
    pub(super) fn new(channel: Channel, at: Instant) -> Self {
        Self(Arc::new(Arrival {
            channel,
            at,
            oneway: false,
            extensions: Extensions::default(),
        }))
    }

    pub(super) fn channel(&self) -> &Channel {
        &self.0.channel
    }

    #[inline]
    pub(super) fn next(&mut self, at: Instant, oneway: bool) -> Arc<Arrival> {
        if (self.0.at, self.0.oneway) != (at, oneway) {
            let arrival = Arc::make_mut(&mut self.0);
            (arrival.at, arrival.oneway) = (at, oneway);
        }
        self.0.clone()
    }
}
