//! Services and dispatchers as a connection sees them, which does not know its protocol's type.

use std::any::Any;
use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Context;

use super::dispatcher::Dispatcher;
use super::service::{CoreService, Service};
use crate::rpc::codec_state::CodecState;
use crate::rpc::session::Session;
use crate::{Error, Pool, Protocol, RouteMetrics, context};

/// A [`Service`] with its protocol erased.
pub(crate) trait AnyService: Send + Sync {
    fn name(&self) -> &'static str;

    fn check(&self) -> Result<(), Error>;

    fn authenticates(&self) -> bool;

    #[cfg(feature = "zookeeper")]
    fn router(&self) -> &dyn Any;

    fn recognizes(&self, head: &[u8]) -> Option<bool>;

    /// Makes a connection one of this service's.
    #[expect(private_interfaces, reason = "only `rpc` calls it")]
    fn dispatchers(self: Arc<Self>, session: &mut Session) -> Rc<dyn AnyDispatchers>;

    fn route_metrics(&self) -> Vec<RouteMetrics>;

    fn pools(&self) -> Vec<Pool>;
}

impl<P: Protocol> AnyService for Service<P> {
    fn name(&self) -> &'static str {
        P::NAME
    }

    fn check(&self) -> Result<(), Error> {
        let named = |why| Error::Config(format!("{why}, in the {} settings", P::NAME));
        self.codec.protocol.check().map_err(named)
    }

    fn authenticates(&self) -> bool {
        self.router.authenticates()
    }

    #[cfg(feature = "zookeeper")]
    fn router(&self) -> &dyn Any {
        &self.router
    }

    fn recognizes(&self, head: &[u8]) -> Option<bool> {
        P::recognizes(head)
    }

    #[expect(private_interfaces, reason = "only `rpc` calls it")]
    fn dispatchers(self: Arc<Self>, session: &mut Session) -> Rc<dyn AnyDispatchers> {
        let (channel, owner) = (&session.channel.0, &session.set.owner);
        session.codec = CodecState::new(&*self.codec.protocol, owner.dials);
        channel.codec.get_or_init(|| self.codec.clone());
        // Where the protocol has heartbeats, clients send them by default and servers do not.
        let usual = self.codec.protocol.heartbeat_interval();
        // A `heartbeat_timeout` that is set alone must not end before the first one.
        let timeout = owner
            .connection
            .heartbeat_timeout
            .filter(|it| !it.is_zero());
        let default = usual.map(|usual| timeout.map_or(usual, |it| usual.min(it / 2)));
        let interval = (usual.and(owner.connection.heartbeat)).or(default.filter(|_| owner.dials));
        let (interval, now) = (interval.unwrap_or_default(), session.transport.now());
        (session.liveness).start_heartbeats(interval, P::ORDER.is_kept(), now);
        // The cores of a simulation share one thread.
        let core = session.channel.core();
        context::shared([Arc::as_ptr(&self).addr(), core], || Dispatchers {
            service: CoreService::new(self, core),
            spare: Cell::new(None),
        })
    }

    fn route_metrics(&self) -> Vec<RouteMetrics> {
        self.metrics()
    }

    fn pools(&self) -> Vec<Pool> {
        let entries = self.router.entries().into_values();
        entries.flat_map(|it| it.route.pools()).collect()
    }
}

/// The dispatchers of one service on one core.
///
/// Most turns leave a dispatcher empty. Those connections share one, which costs an idle connection
/// no memory and is always in the cache.
pub(in crate::rpc) trait AnyDispatchers {
    /// Serves a connection with its `own` dispatcher, which it has only while that holds anything.
    fn serve(&self, own: &mut Option<Box<dyn Any>>, session: &mut Session, cx: &mut Context<'_>);
}

struct Dispatchers<P: Protocol> {
    service: Rc<CoreService<P>>,
    spare: Cell<Option<Box<dyn Any>>>,
}

impl<P: Protocol> AnyDispatchers for Dispatchers<P> {
    fn serve(&self, own: &mut Option<Box<dyn Any>>, session: &mut Session, cx: &mut Context<'_>) {
        if own.is_none() && session.is_settled() {
            return;
        }
        // It is the connection's during the turn too, since a panic must not lose what it holds.
        let new = || Box::new(Dispatcher::new(self.service.clone())) as _;
        let dispatcher = own.get_or_insert_with(|| self.spare.take().unwrap_or_else(new));
        let dispatcher = dispatcher.downcast_mut::<Dispatcher<P>>();
        if !dispatcher.expect("it was made here").serve(session, cx) {
            self.spare.set(own.take());
        }
    }
}
