use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::SocketAddr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};

use bytes::Bytes;
use tokio::sync::Notify;

use super::event::Backlog;
use super::service::AnyService;
use super::{Call, Extensions, Gate, Host};
use crate::connection::{Connection, Gauges};
use crate::protocol::RequestOf;
use crate::runtime::{Core, Link};
use crate::{CallError, CloseReason, lock};

/// A handle to one connection, on a server or a client, usable from any thread.
///
/// Handles compare and hash by their connection, and keep neither it nor its socket alive. As a
/// map's key, [`id`](Self::id) avoids a false alarm from Clippy's `mutable_key_type`.
#[derive(Clone)]
pub struct Channel(pub(super) Arc<Shared>);

impl Channel {
    /// A number that no other connection in this process has had.
    pub fn id(&self) -> u64 {
        self.0.link.id
    }

    /// Our address.
    pub fn local_addr(&self) -> SocketAddr {
        self.0.local
    }

    /// The peer's address, or the one that a trusted proxy announced for it.
    pub fn peer_addr(&self) -> SocketAddr {
        let origin = self.0.opened.get().and_then(|opened| opened.origin);
        origin.unwrap_or(self.0.peer)
    }

    /// Under TLS, the certificates that the peer presented, in DER with its own first. Otherwise
    /// `None`.
    pub fn peer_certificates(&self) -> Option<&[Bytes]> {
        self.0.opened.get()?.certificates.as_deref()
    }

    /// The [name](crate::Protocol::NAME) of the protocol, once it is known.
    pub fn protocol(&self) -> Option<&'static str> {
        self.0.service.get().map(|service| service.name())
    }

    /// Whether the connection is established and has not begun to close.
    pub fn is_connected(&self) -> bool {
        self.is(State::Open) || self.is(State::WindingDown)
    }

    /// Whether it is connected and has less than the high watermark unsent.
    pub fn is_writable(&self) -> bool {
        self.is_connected() && self.0.writable.load(Relaxed)
    }

    /// Calls the peer.
    pub fn call<R: RequestOf>(&self, request: R) -> Call<R::Protocol> {
        Call::two_way(self.0.clone(), request)
    }

    /// Sends the peer a one-way request, which is complete when it has been written.
    pub fn send<R: RequestOf>(&self, request: R) -> Call<R::Protocol, Result<(), CallError>> {
        Call::one_way(self.0.clone(), request)
    }

    /// Closes the connection after writing what is queued. Calls in flight on it fail.
    pub fn close(&self) {
        self.with_connection(|connection| connection.close(CloseReason::Local));
    }

    /// Waits until the connection has closed.
    pub async fn closed(&self) -> CloseReason {
        self.until(|| self.0.reason.get().cloned()).await
    }

    /// Attaches a value to the connection, in place of any other of its type.
    pub fn set_attribute<T: Any + Send + Sync>(&self, value: T) {
        lock(&self.0.attributes).insert(value);
    }

    /// The attached value of this type.
    pub fn attribute<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        lock(&self.0.attributes).get()
    }

    /// Whether new calls should go to this connection.
    pub(crate) fn takes_calls(&self) -> bool {
        self.is(State::Open)
    }

    pub(crate) fn has_heard(&self) -> bool {
        self.0.heard.load(Relaxed)
    }

    pub(crate) fn close_reason(&self) -> Option<&CloseReason> {
        self.0.reason.get()
    }

    /// Waits for the end of the handshake.
    pub(crate) async fn opened(&self) -> Result<(), CloseReason> {
        self.until(|| match self.is_connected() {
            true => Some(Ok(())),
            false => self.0.reason.get().cloned().map(Err),
        })
        .await
    }

    /// Waits until an open connection no longer [takes calls](Self::takes_calls).
    pub(crate) async fn retired(&self) -> CloseReason {
        let reason = || self.0.retirement.get().or(self.close_reason()).cloned();
        self.until(reason).await
    }

    pub(crate) fn with_connection(&self, act: impl FnOnce(&mut Connection) + Send + 'static) {
        self.visit(|connection| _ = connection.map(act));
    }

    pub(super) fn visit(&self, visit: impl FnOnce(Option<&mut Connection>) + Send + 'static) {
        self.0.core.visit(self.0.link, visit);
    }

    pub(super) async fn until<T>(&self, check: impl Fn() -> Option<T>) -> T {
        loop {
            let changed = self.0.changed.notified();
            match check() {
                Some(found) => return found,
                None => changed.await,
            }
        }
    }

    pub(super) fn host(&self) -> &Arc<Host> {
        &self.0.host
    }

    pub(super) fn core(&self) -> &Core {
        &self.0.core
    }

    pub(super) fn events(&self) -> &Mutex<Backlog> {
        &self.0.events
    }

    fn is(&self, state: State) -> bool {
        self.0.state.load(Acquire) == state as u8
    }
}

/// What the connection's own core does.
impl Channel {
    pub(super) fn new(
        host: Arc<Host>,
        core: Arc<Core>,
        link: Link,
        [local, peer]: [SocketAddr; 2],
    ) -> Self {
        Self(Arc::new(Shared {
            host,
            core,
            link,
            local,
            peer,
            state: AtomicU8::new(State::Opening as u8),
            changed: Notify::new(),
            opened: OnceLock::new(),
            service: OnceLock::new(),
            retirement: OnceLock::new(),
            reason: OnceLock::new(),
            gate: OnceLock::new(),
            attributes: Mutex::default(),
            events: Mutex::default(),
            writable: AtomicBool::new(true),
            heard: AtomicBool::new(false),
            pending_calls: AtomicUsize::new(0),
            unanswered: AtomicUsize::new(0),
            charged: AtomicUsize::new(0),
        }))
    }

    pub(super) fn open(&self, connection: &Connection) {
        self.0.opened.get_or_init(|| Opened {
            origin: connection.origin(),
            certificates: connection.peer_certificates(),
        });
        self.0.state.store(State::Open as u8, Release);
        self.0.changed.notify_waiters();
    }

    pub(super) fn speak(&self, service: Arc<dyn AnyService>) {
        self.0.service.get_or_init(|| service);
        self.0.changed.notify_waiters();
    }

    pub(super) fn finish(&self, reason: CloseReason) {
        self.0.state.store(State::Closed as u8, Release);
        self.0.reason.get_or_init(|| reason);
        self.0.changed.notify_waiters();
    }

    pub(super) fn retire(&self, reason: CloseReason) {
        self.0.state.store(State::WindingDown as u8, Release);
        self.0.retirement.get_or_init(|| reason);
        self.0.changed.notify_waiters();
    }

    pub(super) fn publish(&self, gauges: Gauges) {
        self.0.writable.store(gauges.writable, Relaxed);
        self.0.heard.store(gauges.heard, Relaxed);
        self.0.pending_calls.store(gauges.pending_calls, Relaxed);
        self.0.unanswered.store(gauges.unanswered, Relaxed);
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

pub(super) struct Shared {
    pub(super) host: Arc<Host>,
    core: Arc<Core>,
    pub(super) link: Link,
    local: SocketAddr,
    pub(super) peer: SocketAddr,
    state: AtomicU8,
    changed: Notify,
    opened: OnceLock<Opened>,
    pub(super) service: OnceLock<Arc<dyn AnyService>>,
    retirement: OnceLock<CloseReason>,
    reason: OnceLock<CloseReason>,
    /// Each connection has its own, so that one frozen peer cannot hold up calls to the others.
    pub(super) gate: OnceLock<Arc<Gate>>,
    attributes: Mutex<Extensions>,
    events: Mutex<Backlog>,
    writable: AtomicBool,
    heard: AtomicBool,
    pub(super) pending_calls: AtomicUsize,
    pub(super) unanswered: AtomicUsize,
    /// Its share of the memory budget.
    pub(super) charged: AtomicUsize,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    Opening,
    Open,
    WindingDown,
    Closed,
}

struct Opened {
    origin: Option<SocketAddr>,
    certificates: Option<Vec<Bytes>>,
}
