//! A router at work for one server or client.

use std::any::Any;
use std::collections::BTreeMap;
use std::error::Error;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::dispatcher::{self, Dispatcher};
use super::handler::Outcome;
use super::hook::AnyHook;
use super::metrics::{Meter, Tally};
use super::{Host, RouteMetrics, Router};
use crate::connection::Connection;
use crate::log::{Escaped, limited};
use crate::protocol::{BadFrame, Refusal};
use crate::{CloseReason, Pool, PoolError, Protocol, lock};

pub(crate) struct Service<P: Protocol> {
    pub(super) router: Router<P>,
    /// By route and core.
    meters: Mutex<BTreeMap<(String, usize), Arc<Meter>>>,
}

impl<P: Protocol> Service<P> {
    pub(crate) fn new(router: Router<P>) -> Arc<Self> {
        let meters = Mutex::default();
        Arc::new(Self { router, meters })
    }

    pub(super) fn desk(&self, host: &Arc<Host>, label: String, core: usize) -> Arc<Desk<P>> {
        let mut meters = lock(&self.meters);
        Arc::new(Desk {
            meter: meters.entry((label.clone(), core)).or_default().clone(),
            label,
            router: self.router.clone(),
            host: host.clone(),
        })
    }
}

/// A [`Service`] with its protocol erased.
pub(crate) trait AnyService: Any + Send + Sync {
    fn name(&self) -> &'static str;

    fn check(&self) -> Result<(), crate::Error>;

    fn recognizes(&self, head: &[u8]) -> Option<bool>;

    fn heartbeat_interval(&self) -> Option<Duration>;

    /// The calling core's instance, which all its connections to this service share.
    fn dispatcher(self: Arc<Self>, host: &Arc<Host>, core: usize) -> Rc<dyn Dispatcher>;

    fn route_metrics(&self) -> Vec<RouteMetrics>;

    fn pools(&self) -> Vec<Pool>;
}

impl<P: Protocol> AnyService for Service<P> {
    fn name(&self) -> &'static str {
        P::NAME
    }

    fn check(&self) -> Result<(), crate::Error> {
        let named = |why| crate::Error::Config(format!("{why}, in the {} settings", P::NAME));
        self.router.protocol.check().map_err(named)
    }

    fn recognizes(&self, head: &[u8]) -> Option<bool> {
        P::recognizes(head)
    }

    fn heartbeat_interval(&self) -> Option<Duration> {
        self.router.protocol.heartbeat_interval()
    }

    fn dispatcher(self: Arc<Self>, host: &Arc<Host>, core: usize) -> Rc<dyn Dispatcher> {
        dispatcher::for_this_core(self, host, core)
    }

    fn route_metrics(&self) -> Vec<RouteMetrics> {
        let meters = lock(&self.meters).clone().into_iter();
        meters
            .map(|((route, core), meter)| meter.snapshot(P::NAME, route, core))
            .filter(|metrics| metrics.requests > 0)
            .collect()
    }

    fn pools(&self) -> Vec<Pool> {
        let routes = self.router.routes().into_values();
        routes.filter_map(|route| route.pool.clone()).collect()
    }
}

/// Where the replies of one route on one core are made, written and counted.
pub(super) struct Desk<P: Protocol> {
    label: String,
    router: Router<P>,
    host: Arc<Host>,
    pub(super) meter: Arc<Meter>,
}

impl<P: Protocol> Desk<P> {
    pub(super) fn hooks(&self) -> &[Arc<dyn AnyHook<P>>] {
        &self.router.hooks
    }

    #[inline]
    pub(super) fn answer(&self, outcome: Outcome<P>) -> Answer<P> {
        match outcome {
            Ok(reply) => Answer {
                reply,
                refusal: None,
            },
            Err(error) => self.fail(&*error),
        }
    }

    #[cold]
    pub(super) fn refuse(&self, refusal: Refusal, detail: &str) -> Answer<P> {
        let detail = &detail[..detail.floor_char_boundary(MAX_DETAIL)];
        let (protocol, route, why) = (P::NAME, Escaped(&self.label), Escaped(detail));
        match refusal {
            Refusal::Unsupported => limited!(info, protocol, "no route for {why}"),
            Refusal::Failed | Refusal::BadReply => {
                limited!(warn, protocol, %route, "a request failed: {why}");
            }
            _ => limited!(warn, protocol, %route, "a request was refused as busy: {why}"),
        }
        Answer {
            reply: self.router.protocol.refusal(refusal, detail),
            refusal: Some(refusal),
        }
    }

    /// Queues the answer to a request of `size` bytes, unless that was one-way.
    #[inline(always)]
    pub(super) fn write(
        &self,
        connection: &mut Connection,
        ticket: Option<P::Ticket>,
        size: usize,
        answer: &Answer<P>,
        tally: &mut Tally,
    ) {
        let Some(ticket) = ticket else {
            return tally.count(size, 0, answer.refusal);
        };
        match connection.reply(&*self.router.protocol, ticket, &answer.reply) {
            Ok(sent) => tally.count(size, sent, answer.refusal),
            Err(cause) => {
                let sent = self.write_excuse(connection, ticket, cause);
                tally.count(size, sent, Some(Refusal::BadReply))
            }
        }
    }

    /// Accounts for an answer whose connection is gone.
    pub(super) fn settle_orphan(
        &self,
        charge: usize,
        size: usize,
        answer: &Answer<P>,
        at: Instant,
    ) {
        self.host.settle_orphan(charge);
        let latency = crate::units::now().saturating_duration_since(at);
        let mut tally = Tally::default();
        tally.count(size, 0, answer.refusal);
        self.meter.record(tally, latency);
    }

    #[cold]
    fn fail(&self, error: &(dyn Error + 'static)) -> Answer<P> {
        let refusal = match error.downcast_ref() {
            Some(PoolError::Full(_) | PoolError::Stopped) => Refusal::Overloaded,
            Some(PoolError::Expired(_)) => Refusal::Expired,
            _ => Refusal::Failed,
        };
        let causes = std::iter::successors(Some(error), |error| (*error).source());
        let texts: Vec<String> = causes.map(ToString::to_string).collect();
        self.refuse(refusal, &texts.join(": "))
    }

    #[cold]
    fn write_excuse(
        &self,
        connection: &mut Connection,
        ticket: P::Ticket,
        cause: BadFrame,
    ) -> usize {
        let excuse = self.refuse(
            Refusal::BadReply,
            &format!("the reply was not sent: {cause}"),
        );
        let sent = connection.reply(&*self.router.protocol, ticket, &excuse.reply);
        sent.unwrap_or_else(|_| {
            connection.close(CloseReason::BadFrame(cause));
            0
        })
    }
}

/// A reply, and whether the engine made it.
pub(super) struct Answer<P: Protocol> {
    pub(super) reply: P::Reply,
    pub(super) refusal: Option<Refusal>,
}

/// An error's text may quote the request, so only this much of it goes into replies and logs.
const MAX_DETAIL: usize = 2048;
