//! What a request carries beside its message.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use super::channel::Channel;
use super::extensions::Extensions;
use super::load::Load;
use crate::units::Instant;

/// What the requests of one read have in common. Sharing it keeps a request at two words, which move
/// in registers. A request that needs its own gets a copy.
#[derive(Clone)]
pub(super) struct Arrival {
    pub(super) channel: Channel,
    pub(super) at: Instant,
    pub(super) oneway: bool,
    pub(super) extensions: Extensions,
    /// A deferred request's charge, to be relieved of the bytes when the request is dropped.
    pub(super) charge: Option<Weak<Charge>>,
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

/// A request's reference to its arrival. One that is dropped on its core passes to the next request
/// of the same read, because counting references is a tenth of a small request's cost.
///
/// It is `None` only once it has been dropped.
pub(super) struct ArrivalRef(ManuallyDrop<Option<Arc<Arrival>>>);

impl ArrivalRef {
    pub(super) fn make_mut(&mut self) -> &mut Arrival {
        Arc::make_mut(self.0.as_mut().expect("not dropped"))
    }
}

impl Deref for ArrivalRef {
    type Target = Arrival;

    #[inline]
    fn deref(&self) -> &Arrival {
        self.0.as_ref().expect("not dropped")
    }
}

impl Drop for ArrivalRef {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(arrival) = self.0.take() {
            with_spare(|spare| spare.offer(arrival));
        }
    }
}

/// Makes the arrivals of a dispatcher's requests from the latest, which is reused if nothing holds it.
#[derive(Default)]
pub(super) struct Arrivals(Option<Arc<Arrival>>);

impl Arrivals {
    #[inline(always)]
    pub(super) fn next(&mut self, channel: &Channel, at: Instant, oneway: bool) -> ArrivalRef {
        let is_same = |it: &Arrival| {
            Arc::ptr_eq(&it.channel.0, &channel.0) && (it.at, it.oneway) == (at, oneway)
        };
        let spare = with_spare(Spare::take);
        let arrival = match (spare, &self.0) {
            (Some(spare), _) if is_same(&spare) => spare,
            (None, Some(latest)) if is_same(latest) => latest.clone(),
            (other, _) => {
                drop(other);
                self.renew(channel, at, oneway)
            }
        };
        ArrivalRef(ManuallyDrop::new(Some(arrival)))
    }

    fn renew(&mut self, channel: &Channel, at: Instant, oneway: bool) -> Arc<Arrival> {
        let latest = self.0.get_or_insert_with(|| {
            Arc::new(Arrival {
                channel: channel.clone(),
                at,
                oneway,
                extensions: Extensions::default(),
                charge: None,
            })
        });
        let arrival = Arc::make_mut(latest);
        (arrival.at, arrival.oneway) = (at, oneway);
        if !Arc::ptr_eq(&arrival.channel.0, &channel.0) {
            arrival.channel = channel.clone();
        }
        with_spare(|spare| spare.want(Arc::as_ptr(latest).addr()));
        latest.clone()
    }
}

impl Drop for Arrivals {
    fn drop(&mut self) {
        with_spare(|spare| spare.want(0));
    }
}

/// A reference that a request has left for the next.
struct Spare {
    /// The address of an arrival that one of this thread's [`Arrivals`] holds, or zero. So a spare
    /// reference is never the last, keeps nothing alive, and is gone before its thread ends.
    wanted: Cell<usize>,
    reference: ManuallyDrop<Cell<Option<Arc<Arrival>>>>,
}

impl Spare {
    fn want(&self, address: usize) {
        self.wanted.set(address);
        self.take();
    }

    #[inline(always)]
    fn offer(&self, arrival: Arc<Arrival>) {
        if Arc::as_ptr(&arrival).addr() == self.wanted.get() {
            self.reference.set(Some(arrival));
        }
    }

    #[inline(always)]
    fn take(&self) -> Option<Arc<Arrival>> {
        self.reference.take()
    }
}

/// `LocalKey::with` is not inlined into other crates.
#[inline(always)]
fn with_spare<T>(act: impl FnOnce(&Spare) -> T) -> T {
    SPARE.try_with(act).expect("it has no destructor")
}

thread_local! {
    static SPARE: Spare = const {
        Spare {
            wanted: Cell::new(0),
            reference: ManuallyDrop::new(Cell::new(None)),
        }
    };
}

/// What a deferred request counts for until its handler has ended and its responder has answered.
///
/// Its bytes go sooner if the request is dropped, so that a parked responder costs nothing while
/// a request that waits in the application's own queue does.
pub(super) struct Charge {
    channel: Channel,
    oneway: bool,
    bytes: AtomicUsize,
}

impl Charge {
    /// Takes over the bytes and the count of a request from `load`.
    pub(super) fn split_off(load: &mut Load, arrival: &mut ArrivalRef) -> Arc<Self> {
        let charge = Arc::new(Self {
            channel: arrival.channel.clone(),
            oneway: load.oneway,
            bytes: load.bytes.into(),
        });
        (load.requests, load.bytes) = (0, 0);
        arrival.make_mut().charge = Some(Arc::downgrade(&charge));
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
