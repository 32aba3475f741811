use std::fmt;
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use tokio::sync::oneshot;

use super::handler::{Outcome, guarded, poll_once};
use super::metrics::Tally;
use super::service::{Answer, Desk};
use super::{Channel, Handled};
use crate::connection::Connection;
use crate::{HandlerError, Pool, Protocol};

/// The duty to answer one request, which can be kept for as long as needed and sent to any thread.
///
/// It holds none of the request's bytes. Dropping it answers with the protocol's failure reply.
pub struct Responder<P: Protocol> {
    channel: Channel,
    owed: Option<Owed<P>>,
}

impl<P: Protocol> Responder<P> {
    /// Sends the reply.
    pub fn reply(self, reply: P::Reply) {
        self.conclude(Ok(reply));
    }

    /// Sends the reply now. The future tells whether the kernel took all of it, which is as much as a
    /// sender can know.
    pub fn reply_confirmed(mut self, reply: P::Reply) -> impl Future<Output = bool> + use<P> {
        let (written, confirmation) = oneshot::channel();
        self.answer(Ok(reply), Some(written));
        async { confirmation.await.is_ok() }
    }

    /// Sends the protocol's failure reply with this error's text.
    pub fn fail(self, error: impl Into<HandlerError>) {
        self.conclude(Err(error.into()));
    }

    /// Answers with what `handler` returns on `pool`, or busy if the pool is full.
    pub fn resume_on(
        self,
        pool: &Pool,
        handler: impl FnOnce() -> Result<P::Reply, HandlerError> + Send + 'static,
    ) {
        self.run_on(pool, None, handler);
    }

    /// The connection that waits for the reply. [`Channel::is_connected`] and [`Channel::closed`]
    /// tell when nobody does any more.
    pub fn channel(&self) -> &Channel {
        &self.channel
    }

    pub(super) fn new(channel: Channel, owed: Owed<P>) -> Self {
        let owed = Some(owed);
        Self { channel, owed }
    }

    /// Has the reply pass through the router's hooks.
    pub(super) fn set_handled(&mut self, handled: Handled<P>) {
        if let Some(owed) = &mut self.owed {
            owed.handled = Some(Box::new(handled));
        }
    }

    pub(super) fn run_on(
        self,
        pool: &Pool,
        order: Option<u64>,
        handler: impl FnOnce() -> Outcome<P> + Send + 'static,
    ) {
        _ = pool.submit(order, false, move |admitted| {
            let admitted = admitted.map_err(HandlerError::from);
            self.conclude(admitted.and_then(|_place| guarded(handler).flatten()));
        });
    }

    pub(super) fn conclude(mut self, outcome: Outcome<P>) {
        self.answer(outcome, None);
    }

    fn answer(&mut self, outcome: Outcome<P>, written: Option<oneshot::Sender<()>>) {
        let Some(mut owed) = self.owed.take() else {
            return;
        };
        let mut answer = owed.desk.answer(outcome);
        let Some(handled) = owed.handled.take() else {
            return owed.post(&self.channel, answer, written);
        };
        // Should a hook panic, this responder's drop still answers.
        let desk = owed.desk.clone();
        let mut rest = Self::new(self.channel.clone(), owed);
        let mut finish = Box::pin(async move {
            for hook in desk.hooks() {
                hook.before_reply(&handled, &mut answer.reply).await;
            }
            if let Some(owed) = rest.owed.take() {
                owed.post(&rest.channel, answer, written);
            }
        });
        // Unless a hook waits, the reply stays ahead of whatever the caller does next, such as close.
        let tokio = &self.channel.core().tokio;
        let _context = tokio.enter();
        if matches!(poll_once(finish.as_mut()), Ok(Poll::Pending)) {
            tokio.spawn(finish);
        }
    }
}

impl<P: Protocol> Drop for Responder<P> {
    fn drop(&mut self) {
        if self.owed.is_some() {
            let why = match std::thread::panicking() {
                true => "the handler panicked",
                false => "the handler dropped the request without a reply",
            };
            self.answer(Err(why.into()), None);
        }
    }
}

impl<P: Protocol> fmt::Debug for Responder<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Responder").field(&self.channel).finish()
    }
}

pub(super) struct Owed<P: Protocol> {
    pub(super) desk: Arc<Desk<P>>,
    /// None for a one-way request.
    pub(super) ticket: Option<P::Ticket>,
    pub(super) size: usize,
    /// What the request counts for among its connection's unanswered ones.
    pub(super) charge: usize,
    pub(super) arrived: Instant,
    pub(super) handled: Option<Box<Handled<P>>>,
}

impl<P: Protocol> Owed<P> {
    fn post(self, channel: &Channel, answer: Answer<P>, written: Option<oneshot::Sender<()>>) {
        channel.visit(move |connection| self.settle(connection, answer, written));
    }

    fn settle(
        self,
        connection: Option<&mut Connection>,
        answer: Answer<P>,
        written: Option<oneshot::Sender<()>>,
    ) {
        let Some(connection) = connection else {
            return self
                .desk
                .settle_orphan(self.charge, self.size, &answer, self.arrived);
        };
        connection.settle(self.charge);
        let mut tally = Tally::default();
        self.desk
            .write(connection, self.ticket, self.size, &answer, &mut tally);
        let latency = connection.now().saturating_duration_since(self.arrived);
        self.desk.meter.record_soon(tally, latency);
        let as_given = tally.bytes_sent > 0 && tally.failed == 0;
        if let Some(written) = written.filter(|_| as_given) {
            connection.confirm(written);
        }
    }
}
