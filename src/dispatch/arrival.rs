//! What the requests of one read have in common. Sharing it keeps a request at two words, which move
//! in registers.

use std::cell::Cell;
use std::ops::Deref;
use std::ptr;
use std::sync::Arc;
use std::time::Instant;

use super::{Channel, Extensions};

#[derive(Clone)]
pub(super) struct Arrival {
    pub(super) channel: Channel,
    pub(super) at: Instant,
    pub(super) oneway: bool,
    pub(super) extensions: Extensions,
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

    /// Starts on the requests of a read.
    #[inline]
    pub(super) fn begin(&mut self, at: Instant) -> Lender<'_> {
        Lender {
            latest: &mut self.0,
            at,
        }
    }
}

/// Gives each request of a read its [`Share`].
///
/// A share that is dropped meanwhile comes back for the next request. Counting references up and down
/// for each would be half the atomic operations of a small call.
pub(super) struct Lender<'a> {
    latest: &'a mut Arc<Arrival>,
    at: Instant,
}

impl Lender<'_> {
    pub(super) fn channel(&self) -> &Channel {
        &self.latest.channel
    }

    #[inline]
    pub(super) fn next(&mut self, oneway: bool) -> Share {
        match RETURNED.take() {
            Some(arrival) if arrival.oneway == oneway => Share(Some(arrival)),
            other => {
                drop(other);
                self.fresh(oneway)
            }
        }
    }

    fn fresh(&mut self, oneway: bool) -> Share {
        if (self.latest.at, self.latest.oneway) != (self.at, oneway) {
            let arrival = Arc::make_mut(self.latest);
            (arrival.at, arrival.oneway) = (self.at, oneway);
        }
        WANTED.set(Arc::as_ptr(self.latest));
        Share(Some(self.latest.clone()))
    }
}

impl Drop for Lender<'_> {
    #[inline]
    fn drop(&mut self) {
        WANTED.set(ptr::null());
        RETURNED.take();
    }
}

/// A request's hold on its [`Arrival`], which is `None` only while it is dropped.
pub(super) struct Share(Option<Arc<Arrival>>);

impl Share {
    pub(super) fn extensions_mut(&mut self) -> &mut Extensions {
        &mut Arc::make_mut(self.0.as_mut().expect("not dropped")).extensions
    }
}

impl Deref for Share {
    type Target = Arrival;

    #[inline]
    fn deref(&self) -> &Arrival {
        self.0.as_ref().expect("not dropped")
    }
}

impl Drop for Share {
    #[inline]
    fn drop(&mut self) {
        if let Some(arrival) = self.0.take_if(|it| Arc::as_ptr(it) == WANTED.get()) {
            RETURNED.set(Some(arrival));
        }
    }
}

thread_local! {
    /// The arrival that this thread is lending out, which its lender keeps alive.
    static WANTED: Cell<*const Arrival> = const { Cell::new(ptr::null()) };
    static RETURNED: Cell<Option<Arc<Arrival>>> = const { Cell::new(None) };
}
