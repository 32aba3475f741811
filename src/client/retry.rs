//! A call's way through a client: choosing, connecting, and trying again.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicUsize};
use std::time::Duration;

use super::dial::share_of;
use super::peer::Peer;
use super::{Backoff, ClientSettings, Handle};
use crate::dispatch::{Delivery, Order};
use crate::protocol::Declined;
use crate::units::{after, limit_after, now};
use crate::{CallError, CallErrorKind, Channel, Protocol};

/// One call, across its attempts.
pub(super) struct Journey<'a, P: Protocol> {
    client: &'a Handle<P>,
    settings: &'a ClientSettings,
    order: &'a Order<P>,
    tried: Vec<Arc<Peer>>,
    retries: u32,
    stale_connections: u32,
}

impl<'a, P: Protocol> Journey<'a, P> {
    pub(super) fn new(client: &'a Handle<P>, order: &'a Order<P>) -> Self {
        Self {
            client,
            settings: &client.shared.cluster.dialer.settings,
            order,
            tried: Vec::new(),
            retries: 0,
            stale_connections: 0,
        }
    }

    pub(super) async fn run(mut self) -> Delivery<P> {
        let shared = &*self.client.shared;
        let _in_flight = shared.budget.enter(self.settings.retry_budget);
        let mut may_have_run = false;
        loop {
            let peer = match self.choose() {
                Some(peer) => peer,
                None => Box::pin(self.await_endpoints())
                    .await
                    .map_err(|e| e.sent(may_have_run))?,
            };
            let outcome = self.attempt(&peer).await;
            let Some(setback) = setback::<P>(&outcome) else {
                if outcome.is_ok() && self.client.only.is_none() {
                    shared.cluster.members.borrow().stick_to(&peer);
                }
                return outcome.map_err(|error| error.sent(may_have_run));
            };
            may_have_run |= outcome.as_ref().is_err_and(CallError::may_have_run);
            if !Box::pin(self.recover(setback, peer)).await {
                return outcome.map_err(|error| error.sent(may_have_run));
            }
        }
    }

    fn choose(&self) -> Option<Arc<Peer>> {
        let cluster = &self.client.shared.cluster;
        match &self.client.only {
            Some(Ok(endpoint)) => cluster.peer(endpoint),
            Some(Err(_)) => None,
            None => cluster
                .members
                .borrow()
                .choose(self.settings.balance, &self.tried),
        }
    }

    /// Waits for discovery to find something.
    async fn await_endpoints(&self) -> Result<Arc<Peer>, CallError> {
        let shared = &self.client.shared;
        if let Some(Err(why)) = &self.client.only {
            return Err(CallError::new(CallErrorKind::CannotConnect, why));
        }
        shared.endpoints_by(self.order.deadline).await?;
        self.choose().ok_or_else(|| shared.no_endpoint())
    }

    async fn attempt(&self, peer: &Peer) -> Delivery<P> {
        let _active = Count::up(&peer.active);
        let channel = match peer.channel() {
            Some(channel) => channel,
            None => Box::pin(self.connect(peer)).await?,
        };
        let mut deadline = self.order.deadline;
        if self.order.idempotent && self.retries < self.settings.retries {
            let limit = limit_after(now(), self.settings.attempt_timeout);
            deadline = limit.map_or(deadline, |limit| limit.min(deadline));
        }
        let outcome = channel
            .exchange(&self.client.shared.service, self.order, deadline)
            .await;
        // The outcome can get here ahead of the news that its connection is finished.
        if let Some(Setback::Stale | Setback::GoingAway | Setback::Closed) = setback::<P>(&outcome)
        {
            let runtime = &self.client.shared.host().runtime;
            Box::pin(runtime.within(after(now(), NEWS_WITHIN).min(deadline), channel.retired()))
                .await;
        }
        outcome.map_err(|error| error.at(&peer.address))
    }

    /// An address that does not answer gets only its share of the time, and the attempt goes on in
    /// the background.
    async fn connect(&self, peer: &Peer) -> Result<Channel, CallError> {
        let parts = if self.settings.retries > 0 {
            self.untried()
        } else {
            1
        };
        let by = share_of(self.order.deadline, parts.min(MAX_SHARES));
        let connected = peer.connect(self.settings.reconnect_on_call);
        let connected = self
            .client
            .shared
            .host()
            .runtime
            .within(by, connected)
            .await;
        connected.unwrap_or_else(|| {
            let waited = now() - self.order.started;
            Err(peer.unreachable(&format!("no connection after {} ms", waited.as_millis())))
        })
    }

    /// Decides whether to try again, and waits out the backoff if so.
    async fn recover(&mut self, setback: Setback, peer: Arc<Peer>) -> bool {
        let shared = &self.client.shared;
        if now() >= self.order.deadline || shared.cluster.is_closed() {
            return false;
        }
        if setback == Setback::Stale && self.stale_connections < MAX_STALE {
            self.stale_connections += 1;
            return true;
        }
        self.tried.push(peer);
        let elsewhere = self.untried() > 0;
        let patient = self.settings.backoff != Backoff::None;
        let allowed = match setback {
            Setback::Unreachable if elsewhere => return self.settings.retries > 0,
            Setback::Unreachable => patient,
            Setback::Stale | Setback::GoingAway => true,
            Setback::Busy => elsewhere || patient,
            Setback::Closed | Setback::Silent { sent: true } => self.order.idempotent,
            Setback::Silent { sent: false } => true,
        };
        if !allowed || self.retries >= self.settings.retries {
            return false;
        }
        self.retries += 1;
        if setback == Setback::GoingAway {
            return true;
        }
        let resume = after(now(), self.settings.backoff.pause(self.retries));
        if resume >= self.order.deadline || !shared.budget.spend() {
            return false;
        }
        if patient {
            shared.host().runtime.sleep_until(resume).await;
        }
        true
    }

    fn untried(&self) -> usize {
        match self.client.only {
            Some(_) => 0,
            None => self
                .client
                .shared
                .cluster
                .members
                .borrow()
                .untried(&self.tried),
        }
    }
}

/// An outcome that another attempt might improve on.
#[derive(Clone, Copy, PartialEq)]
enum Setback {
    Unreachable,
    /// The connection had closed by the time the request reached it.
    Stale,
    GoingAway,
    Busy,
    Closed,
    Silent {
        sent: bool,
    },
}

fn setback<P: Protocol>(outcome: &Delivery<P>) -> Option<Setback> {
    match outcome {
        Ok(reply) => P::declined(reply.as_ref()?).map(|declined| match declined {
            Declined::Busy => Setback::Busy,
            Declined::GoingAway => Setback::GoingAway,
        }),
        Err(error) if error.is_stale() => Some(Setback::Stale),
        Err(error) => match error.kind() {
            CallErrorKind::CannotConnect => Some(Setback::Unreachable),
            CallErrorKind::ConnectionClosed => Some(Setback::Closed),
            CallErrorKind::TimedOut => Some(Setback::Silent {
                sent: error.may_have_run(),
            }),
            _ => None,
        },
    }
}

/// Retries that calls have earned, in thousandths.
///
/// It may be overdrawn by the calls in flight, so that all of them survive the loss of one server.
#[derive(Default)]
pub(super) struct Budget {
    spent: AtomicI64,
    in_flight: AtomicUsize,
    /// The most calls that were in flight at any retry since the budget was last whole.
    overdraft: AtomicUsize,
}

impl Budget {
    fn enter(&self, earns: f64) -> Count<'_> {
        if self.spent.load(Relaxed) > 0 {
            self.spent.fetch_sub((earns * 1000.0) as i64, Relaxed);
        }
        Count::up(&self.in_flight)
    }

    fn spend(&self) -> bool {
        let in_flight = self.in_flight.load(Relaxed);
        if self.spent.load(Relaxed) <= 0 {
            self.overdraft.store(0, Relaxed);
        }
        let overdraft = self.overdraft.fetch_max(in_flight, Relaxed).max(in_flight);
        let limit = (RESERVE + overdraft as i64) * 1000;
        let afford = |spent| (spent < limit).then_some(spent + 1000);
        self.spent.fetch_update(Relaxed, Relaxed, afford).is_ok()
    }
}

/// Adds one to a counter for as long as it lives.
struct Count<'a>(&'a AtomicUsize);

impl<'a> Count<'a> {
    fn up(counter: &'a AtomicUsize) -> Self {
        counter.fetch_add(1, Relaxed);
        Self(counter)
    }
}

impl Drop for Count<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

const RESERVE: i64 = 100;
/// A stale connection is nobody's failure, so replacing it is no retry. This only ends a loop.
const MAX_STALE: u32 = 3;
/// However long the list, an address gets a third of the time to connect.
const MAX_SHARES: usize = 3;
const NEWS_WITHIN: Duration = Duration::from_millis(100);
