use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use super::channel::Channel;
use super::extensions::Extensions;
use super::load::Load;
use crate::context::Code;
use crate::units::after;
use crate::{Protocol, lock};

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
    pub fn into_message(mut self) -> P::Request {
        // The bytes are out of our sight from here on, so they count until the request is over.
        if self.arrival.charge.is_some() {
            Arc::make_mut(&mut self.arrival).charge = None;
        }
        self.message
    }

    /// What [`Route::preparing`](crate::Route::preparing) has made of it, if it is large.
    #[inline]
    pub(crate) fn take_prepared<T: Send + 'static>(&self) -> Option<T> {
        lock(&self.extensions().get::<Prepared<T>>()?.0).take()
    }

    pub(super) fn set_prepared<T: Send + 'static>(&mut self, value: T) {
        (self.extensions_mut()).insert(Prepared(Mutex::new(Some(value))));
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

struct Prepared<T>(Mutex<Option<T>>);

/// What the requests of one read have in common. Sharing it keeps a request at two words, which move
/// in registers. A request that needs its own gets a copy.
#[derive(Clone)]
pub(super) struct Arrival {
    channel: Channel,
    at: Instant,
    oneway: bool,
    extensions: Extensions,
    /// A deferred request's charge, to be relieved of the bytes when the request is dropped.
    charge: Option<Weak<Charge>>,
}

impl Arrival {
    /// The arrival of a request, made from a connection's latest. That is reused if nothing holds it.
    #[inline(always)]
    pub(super) fn next(
        latest: &mut Option<Arc<Self>>,
        channel: &Channel,
        at: Instant,
        oneway: bool,
    ) -> Arc<Self> {
        let latest = latest.get_or_insert_with(|| {
            Arc::new(Self {
                channel: channel.clone(),
                at,
                oneway,
                extensions: Extensions::default(),
                charge: None,
            })
        });
        if (latest.at, latest.oneway) != (at, oneway) {
            let arrival = Arc::make_mut(latest);
            (arrival.at, arrival.oneway) = (at, oneway);
        }
        latest.clone()
    }
}

impl Drop for Arrival {
    fn drop(&mut self) {
        if let Some(charge) = self.charge.as_ref().and_then(Weak::upgrade) {
            let mut load = Load::none(self.oneway);
            load.bytes = charge.bytes.swap(0, Relaxed);
            self.channel.release(load);
        }
    }
}

/// What a deferred request counts for until its handler has ended and its responder has answered.
///
/// Its bytes go sooner if the [`Request`] is dropped, so that a parked responder costs nothing while
/// a request that waits in the application's own queue does.
pub(super) struct Charge {
    channel: Channel,
    oneway: bool,
    bytes: AtomicUsize,
}

impl Charge {
    /// Takes over the bytes and the count of `request` from `load`.
    pub(super) fn split_off<P: Protocol>(load: &mut Load, request: &mut Request<P>) -> Arc<Self> {
        let charge = Arc::new(Self {
            channel: request.channel().clone(),
            oneway: load.oneway,
            bytes: load.bytes.into(),
        });
        (load.requests, load.bytes) = (0, 0);
        Arc::make_mut(&mut request.arrival).charge = Some(Arc::downgrade(&charge));
        charge
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let mut load = Load::none(self.oneway);
        (load.requests, load.bytes) = (1, *self.bytes.get_mut());
        self.channel.release(load);
    }
}

/// Counts a deferred request's handler as running.
pub(super) struct Running(pub(super) Arc<Charge>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.channel.release(Load::running(self.0.oneway));
    }
}
