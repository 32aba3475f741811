use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::service::AnyService;
use super::session::Session;
use super::{CallSettings, Channel, Dispatch, Event, Stage};
use crate::connection::{ConnectionSettings, Load, Opening};
use crate::log::limited;
use crate::runtime::net::Established;
use crate::runtime::{Adoption, Message};
use crate::units::{after, nanos};
use crate::watched::Watched;
use crate::{CloseReason, Error, Pool, Runtime, lock};

/// The owner of a set of connections: all that a server and a client have in common.
pub(crate) struct Host {
    pub(crate) runtime: Runtime,
    pub(crate) connection: Arc<ConnectionSettings>,
    pub(crate) calls: CallSettings,
    pub(super) dispatch: Option<Dispatch>,
    pub(super) workers: Pool,
    pub(super) services: Vec<Arc<dyn AnyService>>,
    pub(super) on_event: Option<Listener<Event>>,
    on_sent: Option<Listener<usize>>,
    pub(super) dials: bool,

    stage: Watched<Stage>,
    channels: Mutex<BTreeMap<u64, Channel>>,
    /// Connections from their accept or connect until their last event has been delivered.
    stays: Watched<usize>,
    timeout_ns: AtomicU64,

    memory_budget: usize,
    pub(super) memory: AtomicUsize,
    /// The charge of requests that are still being handled although their connections are gone.
    orphaned: AtomicUsize,
    pub(super) opened: AtomicU64,
    pub(super) closed: Mutex<BTreeMap<&'static str, u64>>,
    pub(super) unmatched_replies: AtomicU64,
}

impl Host {
    pub(crate) fn new(parts: HostParts, settings: HostSettings<'_>) -> Result<Arc<Self>, Error> {
        settings.connection.check()?;
        settings.calls.check()?;
        for service in &parts.services {
            service.check()?;
        }
        let runtime = Runtime::or_default(parts.runtime)?;
        let host = Self {
            connection: Arc::new(settings.connection.clone()),
            calls: settings.calls.clone(),
            dispatch: settings.dispatch,
            workers: parts.workers.unwrap_or_else(|| runtime.workers().clone()),
            runtime,
            services: parts.services,
            on_event: parts.on_event,
            on_sent: parts.on_sent,
            dials: settings.dials,
            stage: Watched::new(Stage::Serving),
            channels: Mutex::default(),
            stays: Watched::new(0),
            timeout_ns: AtomicU64::new(0),
            memory_budget: settings.memory_budget,
            memory: AtomicUsize::new(0),
            orphaned: AtomicUsize::new(0),
            opened: AtomicU64::new(0),
            closed: Mutex::default(),
            unmatched_replies: AtomicU64::new(0),
        };
        host.set_timeout(settings.calls.timeout);
        Ok(Arc::new(host))
    }

    /// The timeout of calls that name none.
    pub(crate) fn timeout(&self) -> Duration {
        Duration::from_nanos(self.timeout_ns.load(Relaxed))
    }

    pub(crate) fn set_timeout(&self, timeout: Duration) {
        self.timeout_ns.store(nanos(timeout), Relaxed);
    }

    /// Hands a socket to the least-loaded core.
    pub(crate) fn adopt(
        self: &Arc<Self>,
        established: Established,
        opening: Opening,
    ) -> oneshot::Receiver<Channel> {
        let (adopted, channel) = oneshot::channel();
        let (stay, seat) = (Stay::new(self), self.runtime.seat());
        let (host, core) = (self.clone(), seat.core().clone());
        let addresses = [established.local, established.peer];
        self.opened.fetch_add(1, Relaxed);
        core.clone().post(Message::Adopt(Box::new(Adoption {
            socket: established.socket,
            opening,
            settings: self.connection.clone(),
            seat,
            session: Box::new(move |link| {
                let channel = Channel::new(host.clone(), core, link, addresses);
                lock(&host.channels).insert(link.id, channel.clone());
                host.stage().impose(&channel);
                if adopted.send(channel.clone()).is_err() && host.dials {
                    channel.close();
                }
                Box::new(Session::new(channel, stay))
            }),
        })));
        channel
    }

    pub(crate) fn connections(&self) -> usize {
        *self.stays.get()
    }

    /// Oldest first, those in their handshake or closing too.
    pub(crate) fn all_channels(&self) -> Vec<Channel> {
        lock(&self.channels).values().cloned().collect()
    }

    pub(crate) fn connected_channels(&self) -> Vec<Channel> {
        let mut channels = self.all_channels();
        channels.retain(Channel::is_connected);
        channels
    }

    pub(crate) fn stage(&self) -> Stage {
        *self.stage.get()
    }

    pub(crate) async fn reached(&self, stage: Stage) {
        self.stage.until(|now| *now >= stage).await;
    }

    /// Moves on to `stage`, with every connection. Stages never go back.
    pub(crate) fn advance(&self, stage: Stage) {
        if self.stage() < stage {
            self.stage.update(|now| *now = stage.max(*now));
            let channels = self.all_channels();
            channels.iter().for_each(|channel| stage.impose(channel));
        }
    }

    /// Waits until no connection is left, and returns false if the deadline came first.
    pub(crate) async fn emptied(&self, deadline: Instant) -> bool {
        let emptied = self.stays.until(|stays| *stays == 0);
        self.runtime.within(deadline, emptied).await.is_some()
    }

    /// Closes every connection, and waits until their sockets are gone and their events delivered.
    pub(crate) async fn stop(&self) {
        self.advance(Stage::Closing);
        self.emptied(after(crate::units::now(), STOP_WITHIN)).await;
        self.advance(Stage::Stopped);
    }

    pub(crate) fn count_close(&self, reason: &'static str) {
        *lock(&self.closed).entry(reason).or_default() += 1;
    }

    pub(super) fn heartbeat_interval(&self, service: &dyn AnyService) -> Duration {
        let usual = service.heartbeat_interval();
        let interval = usual.and(self.connection.heartbeat);
        interval
            .or(usual.filter(|_| self.dials))
            .unwrap_or_default()
    }

    /// Takes note of what a connection's turn has changed.
    #[inline]
    pub(super) fn account(&self, channel: &Channel, before: &Load, after: &Load) {
        if before.memory / GRANULE != after.memory / GRANULE {
            self.charge(channel, after.memory / GRANULE * GRANULE);
        }
        if let count @ 1.. = after.unmatched_replies - before.unmatched_replies {
            self.unmatched_replies.fetch_add(count, Relaxed);
            limited!(debug, peer = %channel.peer_addr(), count, "dropped replies that match no call");
        }
        if let Some(on_sent) = &self.on_sent
            && let sent @ 1.. = (after.written - before.written) as usize
        {
            _ = catch_unwind(AssertUnwindSafe(|| on_sent(channel, sent)));
        }
    }

    /// Forgets a connection whose socket is gone.
    pub(super) fn release(&self, channel: &Channel, last: &Load) {
        lock(&self.channels).remove(&channel.id());
        self.discharge(channel);
        self.orphaned.fetch_add(last.unanswered_bytes, Relaxed);
    }

    pub(super) fn settle_orphan(&self, charge: usize) {
        self.orphaned.fetch_sub(charge, Relaxed);
    }

    /// Whether new requests must be refused, since closing connections would free nothing.
    #[inline]
    pub(super) fn is_exhausted(&self) -> bool {
        self.orphaned.load(Relaxed) > self.memory_budget
    }

    fn charge(&self, channel: &Channel, bytes: usize) {
        let update = |old| (old != DISCHARGED).then_some(bytes);
        let Ok(old) = channel.0.charged.fetch_update(Relaxed, Relaxed, update) else {
            return;
        };
        // Another core may discharge this connection first, so the total can dip below zero.
        self.memory.fetch_add(bytes.wrapping_sub(old), Relaxed);
        if bytes > old && self.is_over_budget() {
            self.close_largest();
        }
    }

    fn close_largest(&self) {
        let channels = lock(&self.channels);
        let charged = |channel: &&Channel| channel.0.charged.load(Relaxed).wrapping_add(1);
        while self.is_over_budget()
            && let Some(largest) = channels.values().max_by_key(charged)
            && let held @ 1.. = self.discharge(largest)
        {
            largest
                .with_connection(move |connection| connection.abort(CloseReason::OverBudget(held)));
        }
    }

    fn is_over_budget(&self) -> bool {
        self.memory_held() > self.memory_budget
    }

    pub(super) fn memory_held(&self) -> usize {
        self.memory
            .load(Relaxed)
            .cast_signed()
            .max(0)
            .cast_unsigned()
    }

    /// Takes a connection off the budget for good, and returns what it held.
    fn discharge(&self, channel: &Channel) -> usize {
        match channel.0.charged.swap(DISCHARGED, Relaxed) {
            DISCHARGED => 0,
            held => {
                self.memory.fetch_sub(held, Relaxed);
                held
            }
        }
    }
}

/// What the builders of servers and clients both collect.
#[derive(Default)]
pub(crate) struct HostParts {
    pub(crate) runtime: Option<Runtime>,
    pub(crate) workers: Option<Pool>,
    pub(crate) services: Vec<Arc<dyn AnyService>>,
    pub(crate) on_event: Option<Listener<Event>>,
    pub(crate) on_sent: Option<Listener<usize>>,
}

pub(crate) struct HostSettings<'a> {
    pub(crate) connection: &'a ConnectionSettings,
    pub(crate) calls: &'a CallSettings,
    pub(crate) dispatch: Option<Dispatch>,
    pub(crate) memory_budget: usize,
    pub(crate) dials: bool,
}

type Listener<T> = Box<dyn Fn(&Channel, T) + Send + Sync>;

/// A connection's place under the connection cap.
pub(super) struct Stay(Arc<Host>);

impl Stay {
    fn new(host: &Arc<Host>) -> Self {
        host.stays.update(|stays| *stays += 1);
        Self(host.clone())
    }
}

impl Drop for Stay {
    fn drop(&mut self) {
        self.0.stays.update(|stays| *stays -= 1);
    }
}

/// Memory is charged in these steps, so that small traffic never touches the shared total.
const GRANULE: usize = 4096;
const DISCHARGED: usize = usize::MAX;
/// How long a stop waits for a slow listener or disk.
const STOP_WITHIN: Duration = Duration::from_secs(5);
