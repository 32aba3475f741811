use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;

use super::gate::Permit;
use super::{Gate, Host};
use crate::context::on_core;
use crate::log::limited;
use crate::units::{after, now};
use crate::{CallError, CallErrorKind, Pool, Protocol, block_on};

/// A request that is ready to go, and yields a `T`.
///
/// Send it by awaiting it on any executor, with [`wait`](Self::wait) on a plain thread, with a
/// callback through [`then`](Self::then), or with [`forget`](Self::forget). It has exactly one
/// outcome, within one deadline. Dropping its future withdraws it if it has not left yet.
#[must_use = "a call does nothing until it is awaited, or sent with wait, then or forget"]
pub struct Call<P: Protocol, T = Result<<P as Protocol>::Reply, CallError>> {
    target: Arc<dyn Target<P>>,
    request: Arc<P::Request>,
    oneway: bool,
    idempotent: bool,
    retries: Option<u32>,
    timeout: Option<Duration>,
    finish: Finish<P, T>,
}

impl<P: Protocol, T: Send + 'static> Call<P, T> {
    /// Sets this call's timeout, which covers every stage and retry.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Lets a client send the request again even if it may have run.
    pub fn idempotent(mut self) -> Self {
        self.idempotent = true;
        self
    }

    /// Sets how often a client may send it again, in place of
    /// [`ClientSettings::retries`](crate::ClientSettings::retries). A channel never does.
    pub fn retries(mut self, retries: u32) -> Self {
        self.retries = Some(retries);
        self
    }

    /// Converts the outcome, as a typed client does.
    pub fn map<U>(self, convert: impl FnOnce(T) -> U + Send + 'static) -> Call<P, U> {
        let finish = self.finish;
        Call {
            target: self.target,
            request: self.request,
            oneway: self.oneway,
            idempotent: self.idempotent,
            retries: self.retries,
            timeout: self.timeout,
            finish: Box::new(|outcome| convert(finish(outcome))),
        }
    }

    /// Blocks this thread until the outcome is known. On a core that would deadlock, so there the
    /// call fails at once as [not sent](CallErrorKind::NotSent).
    pub fn wait(self) -> T {
        if on_core() {
            let detail = "a blocking call would stall the core that it is made on; await it";
            return (self.finish)(Err(CallError::new(CallErrorKind::NotSent, detail)));
        }
        block_on(self)
    }

    /// Sends the request and returns. `callback` then runs exactly once, on the workers unless the
    /// [`Dispatch`](crate::Dispatch) mode says otherwise, and the call counts as in flight until it has.
    ///
    /// # Errors
    ///
    /// If too many such calls are waiting for room already. The callback does not run then.
    pub fn then(self, callback: impl FnOnce(T) + Send + 'static) -> Result<(), CallError> {
        let (gate, weight) = (self.target.gate(), P::weight(&self.request));
        let permit = gate.try_enter(self.oneway, weight);
        let lobby = match permit {
            Some(_) => None,
            None => Some(gate.enter_lobby(weight).ok_or_else(|| self.refusal())?),
        };
        let (target, order, finish) = self.into_order();
        let runtime = target.host().runtime.clone();
        let mut callback = Callback::<P> {
            pool: target.host().callback_pool().cloned(),
            run: Some(Box::new(move |outcome| {
                callback(finish(outcome));
                drop(lobby);
            })),
        };
        runtime.detach(async move {
            let (outcome, permit) = run(target, order, permit).await;
            callback.fire(outcome, permit);
        });
        Ok(())
    }

    /// Sends the request if there is room right now, and never waits. A later failure is logged.
    pub fn forget(self) -> Result<(), CallError> {
        let permit = self
            .target
            .gate()
            .try_enter(self.oneway, P::weight(&self.request));
        let permit = permit.ok_or_else(|| self.refusal())?;
        let (target, order, _) = self.into_order();
        target.host().runtime.clone().detach(async move {
            if let (Err(error), _) = run(target, order, Some(permit)).await {
                limited!(info, "a call that nobody awaits failed: {error}");
            }
        });
        Ok(())
    }

    fn new(
        target: Arc<dyn Target<P>>,
        request: P::Request,
        oneway: bool,
        finish: Finish<P, T>,
    ) -> Self {
        Self {
            target,
            request: Arc::new(request),
            oneway,
            idempotent: false,
            retries: None,
            timeout: None,
            finish,
        }
    }

    fn refusal(&self) -> CallError {
        Gate::refusal(self.oneway).at(self.target.describe())
    }

    /// Starts the clock.
    fn into_order(self) -> (Arc<dyn Target<P>>, Order<P>, Finish<P, T>) {
        let timeout = self.timeout.unwrap_or_else(|| self.target.host().timeout());
        let started = now();
        let order = Order {
            request: self.request,
            oneway: self.oneway,
            idempotent: self.idempotent,
            retries: self.retries,
            started,
            deadline: after(started, timeout),
        };
        (self.target, order, self.finish)
    }
}

impl<P: Protocol> Call<P> {
    pub(crate) fn two_way(target: Arc<dyn Target<P>>, request: P::Request) -> Self {
        let missing =
            || CallError::new(CallErrorKind::BadReply, "the reply is of another protocol");
        let finish = move |outcome: Delivery<P>| outcome?.ok_or_else(missing);
        Self::new(target, request, false, Box::new(finish))
    }
}

impl<P: Protocol> Call<P, Result<(), CallError>> {
    pub(crate) fn one_way(target: Arc<dyn Target<P>>, request: P::Request) -> Self {
        Self::new(target, request, true, Box::new(|outcome| outcome.map(drop)))
    }
}

impl<P: Protocol, T: Send + 'static> IntoFuture for Call<P, T> {
    type Output = T;
    type IntoFuture = std::pin::Pin<Box<dyn Future<Output = T> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async {
            let (target, order, finish) = self.into_order();
            finish(run(target, order, None).await.0)
        })
    }
}

/// A channel or a client.
pub(crate) trait Target<P: Protocol>: Send + Sync {
    fn host(&self) -> &Host;

    fn gate(&self) -> &Arc<Gate>;

    /// The peer or peers, for errors.
    fn describe(&self) -> String;

    /// Gets an admitted call to a peer and its reply back, by its deadline.
    fn deliver(self: Arc<Self>, order: Order<P>) -> BoxFuture<'static, Delivery<P>>;
}

pub(crate) struct Order<P: Protocol> {
    pub(crate) request: Arc<P::Request>,
    pub(crate) oneway: bool,
    pub(crate) idempotent: bool,
    pub(crate) retries: Option<u32>,
    pub(crate) started: Instant,
    pub(crate) deadline: Instant,
}

/// A reply, or none for a one-way request that was written.
pub(crate) type Delivery<P> = Result<Option<<P as Protocol>::Reply>, CallError>;

type Finish<P, T> = Box<dyn FnOnce(Delivery<P>) -> T + Send>;

async fn run<P: Protocol>(
    target: Arc<dyn Target<P>>,
    order: Order<P>,
    permit: Option<Permit>,
) -> (Delivery<P>, Option<Permit>) {
    let (gate, weight) = (target.gate(), P::weight(&order.request));
    let mut permit = permit.or_else(|| gate.try_enter(order.oneway, weight));
    if permit.is_none() {
        let entered = gate.enter(order.oneway, weight);
        let waiting = Box::pin(target.host().runtime.within(order.deadline, entered));
        permit = waiting.await.flatten();
    }
    match permit {
        Some(_) => (target.deliver(order).await, permit),
        None => (Err(Gate::refusal(order.oneway).at(target.describe())), None),
    }
}

/// Runs its callback exactly once, even if the runtime drops the call's task.
struct Callback<P: Protocol> {
    pool: Option<Pool>,
    run: Option<Finish<P, ()>>,
}

impl<P: Protocol> Callback<P> {
    fn fire(&mut self, outcome: Delivery<P>, permit: Option<Permit>) {
        let Some(run) = self.run.take() else {
            return;
        };
        let job = move || {
            let _in_flight = permit;
            run(outcome);
        };
        match &self.pool {
            Some(pool) => pool.insist(job),
            None => _ = catch_unwind(AssertUnwindSafe(job)),
        }
    }
}

impl<P: Protocol> Drop for Callback<P> {
    fn drop(&mut self) {
        if self.run.is_some() {
            let detail = "the runtime shut down, or a hook panicked";
            let error = CallError::new(CallErrorKind::ConnectionClosed, detail);
            self.fire(Err(error.sent(true)), None);
        }
    }
}
