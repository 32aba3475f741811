//! A call's way through a client: choosing, connecting, and trying again.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::balance::Members;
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

    /// Whatever few calls need is boxed, which keeps every call's future small.
    pub(super) async fn run(self) -> Delivery<P> {
        self.client.shared.budget.earn();
        let peer = match self.choose() {
            Some(peer) => peer,
            None => Box::pin(self.await_endpoints()).await?,
        };
        let outcome = self.attempt(&peer).await;
        match setback::<P>(&outcome) {
            None => outcome,
            Some(_) => Box::pin(self.persist(peer, outcome)).await,
        }
    }

    /// Goes on after a setback, for as long as that is safe and allowed.
    async fn persist(mut self, mut peer: Arc<Peer>, mut outcome: Delivery<P>) -> Delivery<P> {
        let (mut may_have_run, mut busy) = (false, None);
        while let Some(setback) = setback::<P>(&outcome) {
            may_have_run |= outcome.as_ref().is_err_and(CallError::may_have_run);
            if !self.recover(setback, peer).await {
                // A server's own word says more than the failure to reach another.
                let busy = busy.filter(|_| setback == Setback::Unreachable);
                return busy.unwrap_or(outcome).map_err(|e| e.sent(may_have_run));
            }
            if setback == Setback::Busy {
                busy = Some(outcome);
            }
            peer = (self.await_endpoints().await).map_err(|e| e.sent(may_have_run))?;
            outcome = self.attempt(&peer).await;
        }
        if outcome.is_ok() {
            self.members(|members| members.stick_to(&peer));
        }
        outcome.map_err(|error| error.sent(may_have_run))
    }

    fn choose(&self) -> Option<Arc<Peer>> {
        match &self.client.only {
            Some(only) => self.client.shared.cluster.peer(only.as_ref().ok()?),
            None => self.members(|members| members.choose(self.settings.balance, &self.tried))?,
        }
    }

    /// Chooses, after waiting for discovery to find something if need be.
    async fn await_endpoints(&self) -> Result<Arc<Peer>, CallError> {
        let shared = &self.client.shared;
        if self.client.only()?.is_none() {
            shared.endpoints_by(self.order.deadline).await;
        }
        self.choose().ok_or_else(|| shared.no_endpoint())
    }

    async fn attempt(&self, peer: &Peer) -> Delivery<P> {
        let _active = Count::up(&peer.active);
        let channel = match peer.channel() {
            Some(channel) => channel,
            None => Box::pin(self.connect(peer)).await?,
        };
        let mut deadline = self.order.deadline;
        if self.order.idempotent && self.retries < self.max_retries() {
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
        let parts = match self.max_retries() {
            0 => 1,
            _ => self.untried(|_| true).min(MAX_SHARES),
        };
        let by = share_of(self.order.deadline, parts);
        let runtime = &self.client.shared.host().runtime;
        let connected = peer.connect(self.settings.reconnect_on_call);
        let connected = runtime.within(by, connected).await;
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
        let listed = self.members(|members| members.peers().map(|p| p.active.load(Relaxed)).sum());
        let in_flight = listed.unwrap_or_else(|| peer.active.load(Relaxed));
        self.tried.push(peer);
        let patient = self.settings.backoff != Backoff::None;
        let allowed = match setback {
            Setback::Unreachable if self.untried(|_| true) > 0 => return self.max_retries() > 0,
            Setback::Unreachable => patient,
            Setback::Stale | Setback::GoingAway => true,
            Setback::Busy => patient || self.untried(|peer| !peer.is_set_aside()) > 0,
            Setback::Closed | Setback::Silent { sent: true } => self.order.idempotent,
            Setback::Silent { sent: false } => true,
        };
        if !allowed || self.retries >= self.max_retries() {
            return false;
        }
        self.retries += 1;
        if setback == Setback::GoingAway {
            return true;
        }
        let resume = after(now(), self.settings.backoff.pause(self.retries));
        if resume >= self.order.deadline || !shared.budget.spend(in_flight) {
            return false;
        }
        if patient {
            shared.host().runtime.sleep_until(resume).await;
        }
        true
    }

    fn max_retries(&self) -> u32 {
        self.order.retries.unwrap_or(self.settings.retries)
    }

    /// How many endpoints that are `suitable` this call could still go to for the first time.
    fn untried(&self, suitable: impl Fn(&Peer) -> bool) -> usize {
        let untried = |members: &Members| {
            let untried = members.untried(&self.tried);
            untried.filter(|peer| suitable(peer)).count()
        };
        self.members(untried).unwrap_or(0)
    }

    /// Looks at the endpoint list, unless the call is bound to one address.
    fn members<T>(&self, look: impl FnOnce(&Members) -> T) -> Option<T> {
        let members = &self.client.shared.cluster.members;
        (self.client.only.is_none()).then(|| look(&members.get()))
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

/// A stale connection is nobody's failure, so replacing it is no retry. This only ends a loop.
const MAX_STALE: u32 = 4;
/// However long the list, an address gets a third of the time to connect.
const MAX_SHARES: usize = 3;
const NEWS_WITHIN: Duration = Duration::from_millis(100);
