use std::fmt;
use std::ops::{Deref, DerefMut};
use std::time::Instant;

use super::arrival::Share;
use super::{Channel, Extensions};
use crate::Protocol;
use crate::units::after;

/// A request from a peer: the protocol's message, which it dereferences to, and where it came from.
pub struct Request<P: Protocol> {
    pub(super) message: P::Request,
    pub(super) arrival: Share,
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
        self.arrival.extensions_mut()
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
