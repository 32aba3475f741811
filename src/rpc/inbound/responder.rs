use std::fmt;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::sync::oneshot;

use super::answer::{NO_MEMORY, Outcome, ReplyTo, RouteInfo, Unsent};
use crate::context::Code;
use crate::metrics::Tally;
use crate::protocol::Refusal;
use crate::rpc::budget::{Load, Reservation, SMALL};
use crate::rpc::channel::Channel;
use crate::rpc::eager;
use crate::rpc::mailbox::Message;
use crate::rpc::request::{Charge, Request};
use crate::units::now;
use crate::workers::NotRun;
use crate::{HandlerError, Pool, Protocol, panic};

/// The duty to answer one request, which can be kept for as long as needed and sent to any thread.
///
/// It holds none of the request's bytes. Dropping it answers with the protocol's failure reply.
pub struct Responder<P: Protocol> {
    channel: Channel,
    /// `None` once it has answered.
    request: Option<(Arc<RouteInfo<P>>, ReplyTo<P>)>,
    /// What ends with the reply.
    load: Load,
    /// The rest of a deferred request's load, which it shares with its handler.
    charge: Option<Arc<Charge>>,
}

impl<P: Protocol> Responder<P> {
    /// Sends the reply.
    pub fn reply(self, reply: P::Reply) {
        self.conclude(Ok(reply));
    }

    /// Sends the reply now. The future tells whether the kernel took all of it, which is as much as a
    /// sender can know. It says no if the peer had closed its side, since that peer may well be gone.
    pub fn reply_confirmed(mut self, reply: P::Reply) -> impl Future<Output = bool> + use<P> {
        let (written, confirmation) = oneshot::channel();
        self.post(Ok(reply), (!self.channel.is_closed()).then_some(written));
        async { confirmation.await.is_ok() }
    }

    /// Sends the protocol's failure reply with this error's text, or its busy reply for
    /// [`Busy`](crate::Busy).
    pub fn fail(self, error: impl Into<HandlerError>) {
        self.conclude(Err(error.into()));
    }

    /// Answers with what `handler` returns on `pool`, or busy if the pool is full. So use it only for
    /// a request that has had no effect yet. A one-way request waits for room instead.
    pub fn resume_on(
        mut self,
        pool: &Pool,
        handler: impl FnOnce() -> Result<P::Reply, HandlerError> + Send + 'static,
    ) {
        let mut running = Load::none(self.load.oneway);
        running.running = 1;
        if self
            .channel
            .0
            .mailbox
            .post(running, Message::Resume)
            .is_ok()
        {
            self.load += running;
        }
        let runtime = self.channel.0.owner.runtime.clone();
        let _timers = runtime.enter();
        // The first poll takes its place in the pool's line.
        if let Some(mut waiting) = self.run_on(pool, None, handler)
            && eager::poll_once(Code::Other, waiting.as_mut()).is_pending()
        {
            runtime.detach(waiting);
        }
    }

    /// The connection that waits for the reply. [`Channel::is_connected`] and [`Channel::closed`]
    /// tell when nobody does any more.
    pub fn channel(&self) -> &Channel {
        &self.channel
    }

    pub(super) fn new(channel: Channel, route: Arc<RouteInfo<P>>, to: ReplyTo<P>) -> Self {
        Self {
            channel,
            load: to.load(),
            request: Some((route, to)),
            charge: None,
        }
    }

    /// Lets the reply and the handler end apart. Returns what to call when the handler has.
    pub(super) fn part_with_handler(&mut self, request: &mut Request<P>) -> impl FnOnce() + use<P> {
        let charge = Charge::split_off(&mut self.load, request);
        self.charge = Some(charge.clone());
        let mut running = Load::none(self.load.oneway);
        running.running = std::mem::take(&mut self.load.running);
        move || charge.channel.release(running)
    }

    /// For a one-way request that finds the pool full, returns the future that waits for room.
    pub(super) fn run_on(
        self,
        pool: &Pool,
        order: Option<u64>,
        handler: impl FnOnce() -> Outcome<P> + Send + 'static,
    ) -> Option<BoxFuture<'static, ()>> {
        pool.submit(order, self.load.oneway, move |admitted| {
            self.conclude(match admitted {
                Ok(_place) => panic::catch(handler).unwrap_or_else(|it| Err(panicked(it))),
                Err(refusal) => Err(NotRun(refusal).into()),
            });
        })
    }

    pub(super) fn conclude(mut self, outcome: Outcome<P>) {
        self.post(outcome, None);
    }

    fn post(&mut self, mut outcome: Outcome<P>, written: Option<oneshot::Sender<()>>) {
        let Some((route, to)) = self.request.take() else {
            return;
        };
        // First, or a caller that has its reply could find its next request over the limit.
        self.charge = None;
        // Any number of handlers can answer before the connection has its next turn.
        let growth = (outcome.as_ref().map_or(0, P::reply_weight)).saturating_sub(to.weight());
        let mut room = None;
        if growth > SMALL && to.ticket.is_some() {
            room = self
                .channel
                .0
                .owner
                .budget
                .reserve_for_reply(growth)
                .map(Box::new);
            if room.is_none() {
                let failure = Err(Unsent(NO_MEMORY).into());
                panic::discard(std::mem::replace(&mut outcome, failure));
            }
        }
        let reply = Box::new(LateReply {
            room,
            route,
            to,
            outcome,
            written,
        });
        let mailbox = &self.channel.0.mailbox;
        if let Err(reply) = mailbox.post(reply, |reply| Message::Reply(self.load, reply)) {
            self.channel.release(self.load);
            reply.count_unsent();
        }
    }
}

impl<P: Protocol> Drop for Responder<P> {
    fn drop(&mut self) {
        if self.request.is_some() {
            let why = match std::thread::panicking() {
                true => "the handler panicked",
                false => "the handler dropped the request without a reply",
            };
            self.post(Err(why.into()), None);
        }
    }
}

impl<P: Protocol> fmt::Debug for Responder<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Responder").field(&self.channel).finish()
    }
}

/// A responder's answer on its way to the session.
pub(super) struct LateReply<P: Protocol> {
    pub(super) route: Arc<RouteInfo<P>>,
    pub(super) to: ReplyTo<P>,
    pub(super) outcome: Outcome<P>,
    pub(super) written: Option<oneshot::Sender<()>>,
    /// What a large one counts for on the way.
    pub(super) room: Option<Box<Reservation>>,
}

impl<P: Protocol> LateReply<P> {
    /// For a request that was parked beyond the end of its session.
    fn count_unsent(self) {
        let mut tally = Tally::default();
        let counts_as = self.route.answer(self.outcome).counts_as();
        let unsent = self.to.ticket.map(|_| Refusal::BadReply);
        tally.count(self.to.size(), 0, counts_as.or(unsent));
        let latency = now().saturating_duration_since(self.to.arrived);
        self.route.meter.record(tally, latency);
    }
}

#[cold]
pub(super) fn panicked(message: String) -> HandlerError {
    format!("the handler panicked: {message}").into()
}
