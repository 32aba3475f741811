use std::any::Any;
use std::hash::{Hash, Hasher};
use std::net::SocketAddr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::task::Waker;
use std::{fmt, iter};

use bytes::Bytes;
use tokio::sync::Notify;

use super::extensions::Extensions;
use super::limits::Limits;
use super::load::Load;
use super::mailbox::{Mailbox, Message};
use super::owner::Owner;
use crate::transport::Transport;
use crate::{CloseReason, lock, panic};

/// A handle to one connection, on a server or a client, usable from any thread.
///
/// What one thread sends on it, replies to its requests included, leaves in that order.
///
/// Handles compare and hash by their connection, and keep neither it nor its socket alive. As a
/// map's key, [`id`](Self::id) avoids a false alarm from Clippy's `mutable_key_type`.
#[derive(Clone)]
pub struct Channel(pub(super) Arc<Shared>);

impl Channel {
    /// A number that no other connection in this process has had.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// Our address.
    pub fn local_addr(&self) -> SocketAddr {
        self.0.local
    }

    /// The peer's address, or the one that a trusted proxy announced for it.
    pub fn peer_addr(&self) -> SocketAddr {
        let origin = self.0.handshake.get().and_then(|it| it.origin);
        origin.unwrap_or(self.0.peer)
    }

    /// Under TLS, the certificates that the peer presented, in DER with its own first. Otherwise
    /// `None`.
    pub fn peer_certificates(&self) -> Option<&[Bytes]> {
        self.0.handshake.get()?.certificates.as_deref()
    }

    /// The [name](crate::Protocol::NAME) of the protocol, once it is known.
    pub fn protocol(&self) -> Option<&'static str> {
        self.0.protocol.get().map(|(name, _)| *name)
    }

    /// The index of the core that serves the connection.
    pub fn core(&self) -> usize {
        self.0.core
    }

    /// Whether the connection is established and has not begun to close.
    pub fn is_connected(&self) -> bool {
        self.is(Status::Open) || self.is(Status::WindingDown)
    }

    /// Whether it is connected and has less than the high watermark unsent.
    pub fn is_writable(&self) -> bool {
        self.is_connected() && self.0.writable.load(Relaxed)
    }

    /// Waits until the peer has taken enough of what was sent on this channel to be sent more. A loop
    /// that awaits this before each [`forget`](crate::Call::forget) goes at the peer's pace.
    ///
    /// # Errors
    ///
    /// If the connection closes first, which it does when the peer takes nothing for
    /// [`stall_timeout`](crate::ConnectionSettings::stall_timeout).
    pub async fn writable(&self) -> Result<(), CloseReason> {
        // The flag alone knows nothing of what has been sent since the session's last turn.
        let watermark = self.0.owner.connection.high_watermark;
        let mut is_behind = (self.0.limits.get()).is_some_and(|it| it.is_backed_up(watermark));
        loop {
            let changed = self.0.changed.notified();
            match self.0.retired() {
                Some(reason) if !self.is_connected() => return Err(reason.clone()),
                _ if self.is_writable() && !is_behind => return Ok(()),
                _ => self.post(Message::Watched),
            }
            changed.await;
            is_behind = false;
        }
    }

    /// Starts no more of the peer's requests until [`resume_reading`](Self::resume_reading). Reading
    /// stops at the first one that has to wait, and TCP then slows the peer. Nothing is lost.
    ///
    /// Replies to our own calls are still read, and the pause does not count as idleness. A drain waits
    /// for a paused connection that has a request.
    pub fn pause_reading(&self) {
        self.set_paused(true);
    }

    /// Ends a pause. Pauses are not counted, so one call ends any number of them.
    pub fn resume_reading(&self) {
        self.set_paused(false);
    }

    /// Closes the connection after sending the calls and replies that came before. Calls that await
    /// a reply fail, and requests that have not been admitted are not handled.
    pub fn close(&self) {
        self.post(Message::Close);
    }

    /// Waits until the connection has closed, or the peer has closed its side. In the second case
    /// replies are still written for 5 s.
    pub async fn closed(&self) -> CloseReason {
        self.until(|| self.0.closed.get().map(|it| (**it).clone()))
            .await
    }

    /// Attaches a value to the connection, in place of any other of its type.
    ///
    /// Attributes are dropped once the listener has heard `Closed` and the connection's last handler
    /// has ended, so one may hold this channel or its client.
    pub fn set_attribute<T: Any + Send + Sync>(&self, value: T) {
        self.edit_attributes(|attributes| attributes.insert(value));
    }

    /// The attached value of this type.
    pub fn attribute<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        lock(&self.0.attributes).as_ref()?.get()
    }

    /// Detaches and returns the value of this type.
    pub fn remove_attribute<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.edit_attributes(Extensions::remove)?
    }

    /// Whether new calls should go to this connection.
    #[inline]
    pub(crate) fn takes_calls(&self) -> bool {
        self.is(Status::Open)
    }

    /// Whether the peer has said that it is about to stop. It still serves calls.
    #[inline]
    pub(crate) fn is_going_away(&self) -> bool {
        self.0.going_away.load(Relaxed)
    }

    pub(crate) fn has_heard(&self) -> bool {
        self.0.heard.load(Relaxed)
    }

    /// Waits for the end of the handshake.
    pub(crate) async fn opened(&self) -> Result<(), CloseReason> {
        self.until(|| match self.is_connected() {
            true => Some(Ok(())),
            false => self.0.retired().cloned().map(Err),
        })
        .await
    }

    /// Waits until an open connection no longer [takes calls](Self::takes_calls).
    pub(crate) async fn retired(&self) -> CloseReason {
        self.until(|| self.0.retired().cloned()).await
    }

    /// Does work for this connection that would hold up its core. A panic there goes on here.
    pub(crate) fn off_core<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
        &self,
        work: F,
    ) -> impl Future<Output = T> + use<T, F> {
        let job = self.0.owner.runtime.off_core(work);
        async { (job.await).unwrap_or_else(|message| std::panic::resume_unwind(Box::new(message))) }
    }

    /// For a message that means nothing to a session that has ended.
    pub(crate) fn post(&self, message: Message) {
        self.0.mailbox.tell(message);
    }

    /// Gives back part of a request's load. What outlives the session is the budget's alone.
    pub(super) fn release(&self, load: Load) {
        if self.0.mailbox.post(load, Message::Release).is_err() {
            self.0.owner.budget.release(load.memory());
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.0.closed.get().is_some()
    }

    fn set_paused(&self, paused: bool) {
        // The mailbox's lock orders this before the session's look.
        if self.0.paused.swap(paused, Relaxed) != paused {
            self.post(Message::Toggled);
        }
    }

    async fn until<T>(&self, check: impl Fn() -> Option<T>) -> T {
        loop {
            // Made before the look, so that it hears of any change after it.
            let changed = self.0.changed.notified();
            match check() {
                Some(found) => return found,
                None => changed.await,
            }
        }
    }

    #[inline]
    fn is(&self, status: Status) -> bool {
        self.0.status.load(Acquire) == status as u8
    }

    /// A value that is replaced is dropped after the lock is, since its `Drop` may use the channel.
    fn edit_attributes<T>(&self, edit: impl FnOnce(&mut Extensions) -> T) -> Option<T> {
        let mut attributes = lock(&self.0.attributes);
        let _before = attributes.clone();
        let result = attributes.as_mut().map(edit);
        drop(attributes);
        result
    }
}

/// What the connection's own session does.
impl Channel {
    pub(super) fn new(
        owner: Arc<Owner>,
        core: usize,
        session: Waker,
        [local, peer]: [SocketAddr; 2],
    ) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        Self(Arc::new_cyclic(|this| Shared {
            this: this.clone(),
            mailbox: Mailbox::new(session),
            owner,
            core,
            id: NEXT_ID.fetch_add(1, Relaxed),
            local,
            peer,
            status: AtomicU8::new(Status::Opening as u8),
            changed: Notify::new(),
            handshake: OnceLock::new(),
            protocol: OnceLock::new(),
            retired: OnceLock::new(),
            closed: OnceLock::new(),
            limits: OnceLock::new(),
            attributes: Mutex::new(Some(Extensions::default())),
            writable: AtomicBool::new(true),
            heard: AtomicBool::new(false),
            going_away: AtomicBool::new(false),
            paused: AtomicBool::new(false),
            counts: Default::default(),
        }))
    }

    pub(super) fn set_open(&self, transport: &Transport) {
        let (origin, certificates) = (transport.origin(), transport.peer_certificates());
        if origin.is_some() || certificates.is_some() {
            let handshake = Handshake {
                origin,
                certificates,
            };
            _ = self.0.handshake.set(handshake.into());
        }
        self.0.status.store(Status::Open as u8, Release);
        self.0.changed.notify_waiters();
    }

    pub(super) fn is_paused(&self) -> bool {
        self.0.paused.load(Relaxed)
    }

    pub(super) fn tell_watchers(&self) {
        self.0.changed.notify_waiters();
    }

    pub(super) fn set_going_away(&self, going_away: bool) {
        self.0.going_away.store(going_away, Relaxed);
    }

    /// Says that it takes no more calls, and why.
    pub(super) fn set_retired(&self, status: Status, reason: &CloseReason) {
        self.0.status.store(status as u8, Release);
        self.0.retired.get_or_init(|| reason.clone().into());
        self.0.changed.notify_waiters();
    }

    pub(super) fn set_closed(&self, reason: &CloseReason) {
        self.0.status.store(Status::Closing as u8, Release);
        self.0.closed.get_or_init(|| reason.clone().into());
        self.set_retired(Status::Closing, reason);
    }

    pub(super) fn publish(&self, gauges: Gauges) {
        self.0.writable.store(gauges.writable, Relaxed);
        self.0.heard.store(gauges.heard, Relaxed);
        let counts = [gauges.calls, gauges.unanswered, gauges.unfinished];
        for (gauge, count) in iter::zip(&self.0.counts, counts) {
            gauge.store(count, Relaxed);
        }
    }

    pub(super) fn gauges(&self) -> Gauges {
        let [calls, unanswered, unfinished] = self.0.counts.each_ref().map(|n| n.load(Relaxed));
        Gauges {
            writable: self.is_writable(),
            heard: self.has_heard(),
            calls,
            unanswered,
            unfinished,
        }
    }

    /// Drops the attributes, and any that are set from now on.
    pub(super) fn drop_attributes(&self) {
        let attributes = lock(&self.0.attributes).take();
        let values = attributes.into_iter().flat_map(Extensions::into_values);
        values.for_each(panic::discard);
    }
}

impl PartialEq for Channel {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Channel {}

impl Hash for Channel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id().hash(state);
    }
}

impl fmt::Debug for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Channel({}, {})", self.id(), self.peer_addr())
    }
}

/// What most connections never have, or have only at their end, is boxed.
#[repr(C)]
pub(super) struct Shared {
    /// First, beside the count of references. A turn touches only these two.
    pub(super) mailbox: Mailbox,
    this: Weak<Self>,
    pub(super) owner: Arc<Owner>,
    pub(super) core: usize,
    id: u64,
    local: SocketAddr,
    pub(super) peer: SocketAddr,
    changed: Notify,
    handshake: OnceLock<Box<Handshake>>,
    /// Its name, and its `Codec`.
    pub(super) protocol: OnceLock<(&'static str, Arc<dyn Any + Send + Sync>)>,
    retired: OnceLock<Box<CloseReason>>,
    closed: OnceLock<Box<CloseReason>>,
    /// Each connection has its own, so that one frozen peer cannot hold up calls to the others.
    pub(super) limits: OnceLock<Arc<Limits>>,
    attributes: Mutex<Option<Extensions>>,
    counts: [AtomicUsize; 3],
    status: AtomicU8,
    writable: AtomicBool,
    heard: AtomicBool,
    going_away: AtomicBool,
    paused: AtomicBool,
}

impl Shared {
    pub(super) fn channel(&self) -> Channel {
        Channel(self.this.upgrade().expect("it is borrowed from a handle"))
    }

    /// Why it takes no more calls.
    pub(super) fn retired(&self) -> Option<&CloseReason> {
        self.retired.get().map(Box::as_ref)
    }
}

struct Handshake {
    /// The source that a proxy announced.
    origin: Option<SocketAddr>,
    certificates: Option<Vec<Bytes>>,
}

/// As much of a session's state as other threads need.
#[derive(Clone, Copy)]
pub(super) enum Status {
    Opening,
    Open,
    WindingDown,
    Closing,
}

/// What a session shows to other threads, after each turn that changes it.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Gauges {
    pub(super) writable: bool,
    pub(super) heard: bool,
    /// Our calls that await their outcome.
    pub(super) calls: usize,
    pub(super) unanswered: usize,
    /// The peer's requests that have been read, and are unanswered or still running.
    pub(super) unfinished: usize,
}
