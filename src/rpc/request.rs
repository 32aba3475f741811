use std::any::Any;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Mutex;
use std::time::Instant;

use super::arrival::ArrivalRef;
use super::budget::Reservation;
use super::channel::Channel;
use super::extensions::Extensions;
use super::load::Load;
use super::mailbox::Message;
use super::share::GRANULE;
use crate::context::Code;
use crate::{Protocol, lock};

/// A request from a peer: the protocol's message, which it dereferences to, and where it came from.
pub struct Request<P: Protocol> {
    pub(super) message: P::Request,
    pub(super) arrival: ArrivalRef,
}

impl<P: Protocol> Request<P> {
    /// The connection that it came on, over which the peer can be called in turn.
    pub fn channel(&self) -> &Channel {
        &self.arrival.channel
    }

    /// When it was read.
    pub fn arrived(&self) -> Instant {
        self.arrival.at.into_std()
    }

    /// When the caller stops waiting, if the protocol carries that.
    pub fn deadline(&self) -> Option<Instant> {
        P::timeout(&self.message).map(|timeout| (self.arrival.at + timeout).into_std())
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
        &mut self.arrival.make_mut().extensions
    }

    /// Copies the message out of its receive buffer, so that keeping it for long pins no more memory
    /// than it needs.
    pub fn detach(mut self) -> Self {
        P::detach(&mut self.message);
        self
    }

    /// The protocol's message alone.
    #[inline]
    pub fn into_message(mut self) -> P::Request {
        // The bytes are out of our sight from here on, so they count until the request is over.
        if self.arrival.charge.is_some() {
            self.arrival.make_mut().charge = None;
        }
        self.message
    }

    /// Has the `bytes` that were copied out of it count as its own, until the result is dropped. That is
    /// needed only where references in it have made them many times its size.
    #[inline]
    pub(crate) fn charge_copies(&self, bytes: usize) -> Option<Box<Copies>> {
        if bytes <= GRANULE || bytes <= 4 * P::weight(&self.message) {
            return None;
        }
        let (channel, load) = (
            self.channel().clone(),
            Load {
                bytes,
                ..Load::none(self.is_oneway())
            },
        );
        channel.0.mailbox.post(load, Message::Resume).ok()?;
        Some(Box::new(Copies {
            _counted: channel.0.owner.budget.count_copies(bytes),
            channel,
            load,
        }))
    }

    /// What [`Route::preparing`](crate::Route::preparing) has made of it, if it is large.
    #[inline]
    pub(crate) fn take_prepared<T: Send + 'static>(&self) -> Option<T> {
        let value = lock(&self.extensions().get::<Prepared>()?.0).take()?;
        Some(*value.downcast().ok()?)
    }

    pub(super) fn set_prepared<T: Send + 'static>(&mut self, value: T) {
        (self.extensions_mut()).insert(Prepared(Mutex::new(Some(Box::new(value)))));
    }

    pub(super) fn is_prepared(&self) -> bool {
        self.extensions().get::<Prepared>().is_some()
    }

    #[inline]
    pub(super) fn code_of_handler(&self) -> Code {
        match self.is_oneway() {
            true => Code::Oneway,
            false => Code::Other,
        }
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

/// See [`Request::charge_copies`].
pub(crate) struct Copies {
    channel: Channel,
    load: Load,
    _counted: Reservation,
}

impl Drop for Copies {
    fn drop(&mut self) {
        self.channel.release(self.load);
    }
}

struct Prepared(Mutex<Option<Box<dyn Any + Send>>>);
