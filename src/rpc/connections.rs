//! Where a server or client hands sockets to the cores.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use super::channel::Channel;
use super::channel_set::{ChannelSet, Listeners, Stage};
use super::connection::Connection;
use super::inbound::AnyService;
use super::owner::{Owner, OwnerSettings};
use super::session::Session;
use crate::buffer::Buffers;
use crate::runtime::net::Established;
use crate::transport::{Opening, Transport};
use crate::units::Instant;
use crate::watched::Counted;
use crate::{CoreMetrics, Error, Metrics, Pool, Runtime, lock};

/// What the builders of servers and clients both collect.
#[derive(Default)]
pub(crate) struct Parts {
    pub(crate) runtime: Option<Runtime>,
    pub(crate) workers: Option<Pool>,
    pub(crate) services: Vec<Arc<dyn AnyService>>,
    pub(crate) listeners: Listeners,
}

/// All that a server and a client have in common: their connections, and what those serve.
#[derive(Clone)]
pub(crate) struct Connections {
    pub(crate) set: Arc<ChannelSet>,
    pub(crate) services: Arc<Vec<Arc<dyn AnyService>>>,
}

impl Connections {
    pub(crate) fn new(parts: Parts, settings: OwnerSettings<'_>) -> Result<Self, Error> {
        settings.connection.check()?;
        settings.calls.check()?;
        for service in &parts.services {
            service.check()?;
        }
        let owner = Owner::new(Runtime::or_default(parts.runtime)?, parts.workers, settings);
        Ok(Self {
            set: ChannelSet::new(owner, parts.listeners),
            services: parts.services.into(),
        })
    }

    pub(crate) fn owner(&self) -> &Arc<Owner> {
        &self.set.owner
    }

    pub(crate) fn runtime(&self) -> &Runtime {
        &self.owner().runtime
    }

    /// Hands a socket to `core`, or else to the least-loaded one, which calls `adopted` with its channel.
    pub(crate) fn adopt(
        &self,
        established: Established,
        core: Option<usize>,
        opening: Opening,
        adopted: impl FnOnce(&Channel) + Send + 'static,
    ) {
        let open = self.opener([established.local, established.peer], opening);
        // It counts by now, so a client's close either waits for it or is seen here.
        if self.owner().dials && self.set.stage() >= Stage::Closing {
            return;
        }
        self.owner().opened.fetch_add(1, Relaxed);
        let open = move |core, waker, buffers: &Buffers, now| {
            let connection = open(core, waker, buffers, now);
            adopted(&connection.session.channel);
            Box::new(connection) as _
        };
        self.runtime()
            .adopt(established.socket, core, Box::new(open));
    }

    /// Counts a connection that is closed as soon as it has been accepted.
    pub(crate) fn count_refused(&self, reason: &'static str) {
        self.owner().opened.fetch_add(1, Relaxed);
        self.owner().count_close(reason);
    }

    /// Counts a connection from now, and returns what makes it once it has reached its core.
    pub(super) fn opener(
        &self,
        addresses: [std::net::SocketAddr; 2],
        opening: Opening,
    ) -> impl FnOnce(usize, Waker, &Buffers, Instant) -> Connection + use<> {
        let Self { set, services } = self.clone();
        let in_transit = InTransit(set.clone(), Some(set.count_connection()));
        move |core, waker, buffers, now| {
            let transport = Transport::new(set.owner.connection.clone(), opening, buffers, now);
            let channel = Channel::new(set.owner.clone(), core, waker, addresses);
            let session = Session::new(transport, channel, set, in_transit.arrive());
            Connection::new(session, services)
        }
    }

    pub(crate) fn metrics(&self) -> Metrics {
        let (owner, services) = (self.owner(), self.services.iter());
        let cores = owner
            .runtime
            .buffer_use()
            .enumerate()
            .map(|(index, buffers)| {
                let activity = owner.runtime.activity(index).report();
                CoreMetrics {
                    receiving_buffer_bytes: buffers.receiving,
                    pinned_buffer_bytes: buffers.pinned,
                    idle_buffer_bytes: buffers.idle,
                    busy: activity.busy,
                    busy_share: activity.busy.div_duration_f64(activity.age).min(1.0),
                    longest_turn: activity.longest_turn,
                    blocked_turns: activity.blocked_turns,
                    ..CoreMetrics::default()
                }
            });
        let mut cores: Vec<CoreMetrics> = cores.collect();
        for channel in self.set.all() {
            let (core, gauges) = (&mut cores[channel.core()], channel.gauges());
            core.connections += usize::from(!channel.is_closed());
            core.pending_calls += gauges.calls as usize;
            core.unanswered_requests += gauges.unanswered as usize;
        }
        let mut pools = vec![owner.workers.clone()];
        for pool in services.clone().flat_map(|service| service.pools()) {
            if !pools.iter().any(|known| known.is_same(&pool)) {
                pools.push(pool);
            }
        }
        let callbacks = Some(owner.workers.for_callbacks().metrics()).filter(|it| it.started > 0);
        Metrics {
            cores,
            routes: services.flat_map(|it| it.route_metrics()).collect(),
            endpoints: Vec::new(),
            pools: pools.iter().map(Pool::metrics).chain(callbacks).collect(),
            connections_opened: owner.opened.load(Relaxed),
            connections_closed: lock(&owner.closed).clone(),
            unmatched_replies: owner.unmatched_replies.load(Relaxed),
            memory_bytes: owner.budget.held(),
        }
    }
}

/// A connection's count while it is on its way to a core. If none takes it, its peer's requests are lost.
struct InTransit(Arc<ChannelSet>, Option<Counted>);

impl InTransit {
    fn arrive(mut self) -> Counted {
        self.1.take().expect("it arrives once")
    }
}

impl Drop for InTransit {
    fn drop(&mut self) {
        match (&self.1, self.0.owner.runtime.is_stopping()) {
            (None, _) => {}
            (Some(_), true) => self.0.count_dropped(),
            (Some(_), false) => self.0.count_cut_off(),
        }
    }
}
