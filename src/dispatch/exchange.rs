//! One attempt at a call, on one connection.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::BoxFuture;
use tokio::sync::oneshot;

use super::channel::Shared;
use super::{Channel, Delivery, Gate, Host, Order, Service, Target};
use crate::connection::{self, Connection, Outgoing};
use crate::protocol::{BadFrame, Output};
use crate::runtime::Message;
use crate::{CallError, CallErrorKind, Protocol};

impl Channel {
    /// The core enforces the deadline, so the caller's side needs no timer.
    pub(crate) async fn exchange<P: Protocol>(
        &self,
        service: &Service<P>,
        order: &Order<P>,
        deadline: Instant,
    ) -> Delivery<P> {
        let outcome = match service.router.hooks.is_empty() {
            true => {
                self.post(service, order.request.clone(), order.oneway, deadline)
                    .await
            }
            false => Box::pin(self.post_between_hooks(service, order, deadline)).await,
        };
        outcome.map_err(|error| error.at(self.peer_addr()))
    }

    async fn post_between_hooks<P: Protocol>(
        &self,
        service: &Service<P>,
        order: &Order<P>,
        deadline: Instant,
    ) -> Delivery<P> {
        let hooks = &service.router.hooks;
        let mut request = P::Request::clone(&order.request);
        for hook in hooks {
            let verdict = self.run_hook(deadline, hook.before_send(self, &mut request));
            match verdict.await? {
                Ok(()) => {}
                Err(reply) if !order.oneway => return Ok(Some(reply)),
                Err(_) => return Err(CallError::new(CallErrorKind::NotSent, "a hook refused it")),
            }
        }
        let request = Arc::new(request);
        let Some(mut reply) = self
            .post(service, request.clone(), order.oneway, deadline)
            .await?
        else {
            return Ok(None);
        };
        for hook in hooks {
            let seen = self.run_hook(deadline, hook.after_reply(self, &request, &mut reply));
            seen.await.map_err(|error| error.sent(true))?;
        }
        Ok(Some(reply))
    }

    /// Gives a hook the core's tokio, whichever thread polls the call, and keeps its panic to that call.
    async fn run_hook<T>(
        &self,
        deadline: Instant,
        mut hook: BoxFuture<'_, T>,
    ) -> Result<T, CallError> {
        let hook = std::future::poll_fn(|cx| {
            let _tokio = self.core().tokio.enter();
            match catch_unwind(AssertUnwindSafe(|| hook.as_mut().poll(cx))) {
                Ok(progress) => progress.map(Ok),
                Err(_) => Err(CallError::new(CallErrorKind::NotSent, "a hook panicked")).into(),
            }
        });
        let late = || CallError::new(CallErrorKind::TimedOut, "a hook took too long");
        let outcome = self.host().runtime.within(deadline, hook).await;
        outcome.ok_or_else(late)?
    }

    async fn post<P: Protocol>(
        &self,
        service: &Service<P>,
        request: Arc<P::Request>,
        oneway: bool,
        deadline: Instant,
    ) -> Delivery<P> {
        let (done, outcome) = oneshot::channel();
        let call = connection::Call {
            request: Box::new(Pending {
                protocol: service.router.protocol.clone(),
                request,
                done,
            }),
            oneway,
            deadline,
            max_id: P::MAX_ID,
        };
        self.core().post(Message::Call(self.0.link, call));
        let mut abandoned = Abandoned(Some(self));
        let outcome = outcome.await;
        abandoned.0 = None;
        let stopped = |_| CallError::new(CallErrorKind::NotSent, "the runtime has shut down");
        outcome.map_err(stopped)?
    }

    /// On a port with several protocols, this waits for the peer's first bytes.
    async fn service<P: Protocol>(&self, deadline: Instant) -> Result<Arc<Service<P>>, CallError> {
        let known = self.until(|| match (self.0.service.get(), self.close_reason()) {
            (Some(service), _) => Some(Ok(service.clone())),
            (None, closed) => closed.map(|reason| Err(CallError::stale(Some(reason)))),
        });
        let silent = || CallError::new(CallErrorKind::TimedOut, "the peer has not spoken yet");
        let known = self.host().runtime.within(deadline, known).await;
        let service = known.ok_or_else(silent)??;
        let name = service.name();
        let other = |_| CallError::new(CallErrorKind::NotSent, format!("the peer speaks {name}"));
        (service as Arc<dyn Any + Send + Sync>)
            .downcast()
            .map_err(other)
    }
}

impl<P: Protocol> Target<P> for Shared {
    fn host(&self) -> &Host {
        &self.host
    }

    fn gate(&self) -> &Arc<Gate> {
        self.gate.get_or_init(|| Gate::new(&self.host.calls))
    }

    fn describe(&self) -> String {
        self.peer.to_string()
    }

    fn deliver(self: Arc<Self>, order: Order<P>) -> BoxFuture<'static, Delivery<P>> {
        Box::pin(async move {
            let channel = Channel(self);
            let service = channel.service::<P>(order.deadline).await;
            let service = service.map_err(|error| error.at(channel.peer_addr()))?;
            channel.exchange(&service, &order, order.deadline).await
        })
    }
}

struct Pending<P: Protocol> {
    protocol: Arc<P>,
    request: Arc<P::Request>,
    done: oneshot::Sender<Delivery<P>>,
}

impl<P: Protocol> Outgoing for Pending<P> {
    fn encode(&self, id: u64, oneway: bool, output: &mut Output) -> Result<(), BadFrame> {
        self.protocol
            .encode_request(id, oneway, &self.request, output)
    }

    fn is_abandoned(&self) -> bool {
        self.done.is_closed()
    }

    fn finish(self: Box<Self>, outcome: Result<&mut dyn Any, CallError>) {
        let Self { done, request, .. } = *self;
        // The caller then holds the last reference, and frees the request where it was made.
        drop(request);
        _ = done.send(outcome.map(|reply| reply.downcast_mut().and_then(Option::take)));
    }
}

/// Tells the connection if the caller's future is dropped before the outcome.
struct Abandoned<'a>(Option<&'a Channel>);

impl Drop for Abandoned<'_> {
    fn drop(&mut self) {
        if let Some(channel) = self.0 {
            channel.with_connection(Connection::forget_abandoned_calls);
        }
    }
}
