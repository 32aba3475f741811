use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::attempt::{Attempt, Callback, Caller, Delivery, Outgoing};
use crate::context::{self, Code};
use crate::protocol::RequestOf;
use crate::rpc::channel::{Channel, Shared};
use crate::rpc::limits::{Limits, Permit};
use crate::rpc::mailbox::{Message, Terms};
use crate::rpc::owner::Owner;
use crate::units::{after, now};
use crate::{CallError, CallErrorKind, Protocol, block_on};

/// A request that is ready to go, and yields a `T`.
///
/// Send it by awaiting it on any executor, with [`wait`](Self::wait) on a plain thread, with a
/// callback through [`then`](Self::then), or with [`forget`](Self::forget). It has exactly one
/// outcome, within one deadline. Dropping its future withdraws it if it has not left yet.
///
/// The calls that one thread makes on one handle leave on any one connection in that order. An awaited
/// call takes its place when it is first polled.
#[must_use = "a call does nothing until it is awaited, or sent with wait, then or forget"]
pub struct Call<P: Protocol, T = Result<<P as Protocol>::Reply, CallError>> {
    target: Arc<dyn Target<P>>,
    request: P::Request,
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
        if context::on_core() {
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
        let mut permit = self.permit();
        if !permit.is_accepted() && !permit.try_overflow() {
            return Err(self.refusal());
        }
        let owner = self.target.owner().clone();
        self.start(permit, |finish| {
            let run = Some(Box::new(|outcome| callback(finish(outcome))) as _);
            Caller::Callback(Callback { owner, run })
        });
        Ok(())
    }

    /// Sends the request if there is room right now, and never waits. A later failure is logged.
    pub fn forget(self) -> Result<(), CallError> {
        let permit = self.permit();
        if !permit.is_accepted() {
            return Err(self.refusal());
        }
        self.start(permit, |_| Caller::Forgot);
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
            request,
            oneway,
            idempotent: false,
            retries: None,
            timeout: None,
            finish,
        }
    }

    fn permit(&self) -> Permit {
        (self.target.limits()).permit(self.oneway, P::weight(&self.request))
    }

    fn refusal(&self) -> CallError {
        Limits::refusal(self.oneway).at(self.target.describe())
    }

    /// Starts the clock, and gives the call its place.
    #[inline]
    fn start(self, permit: Permit, caller: impl FnOnce(Finish<P, T>) -> Caller<P>) {
        let timeout = (self.timeout).unwrap_or_else(|| self.target.owner().timeout());
        let started = now();
        let deadline = after(started, timeout);
        self.target.start(Outgoing {
            request: self.request,
            terms: Terms {
                oneway: self.oneway,
                deadline,
                max_id: P::MAX_ID,
                permit,
                on_channel: false,
                from_hook: context::code() == Code::OutputHook,
            },
            idempotent: self.idempotent,
            retries: self.retries,
            started,
            deadline,
            caller: caller(self.finish),
        });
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
            let ((done, outcome), permit) = (oneshot::channel(), self.permit());
            let (mut waiting, mut convert) = (Waiting(Some(self.target.clone())), None);
            self.start(permit, |finish| {
                convert = Some(finish);
                Caller::Awaits(done)
            });
            // The receiver must go before `waiting` does, or the call would not look abandoned yet.
            let outcome = { outcome }.await;
            waiting.0 = None;
            let convert = convert.expect("`start` has given it back");
            convert(outcome.unwrap_or_else(|_| Err(CallError::lost())))
        })
    }
}

type Finish<P, T> = Box<dyn FnOnce(Delivery<P>) -> T + Send>;

/// Tells the target if the caller's future is dropped before the outcome.
struct Waiting<P: Protocol>(Option<Arc<dyn Target<P>>>);

impl<P: Protocol> Drop for Waiting<P> {
    fn drop(&mut self) {
        if let Some(target) = &self.0 {
            target.forget_abandoned();
        }
    }
}

/// A channel or a client.
pub(crate) trait Target<P: Protocol>: Send + Sync {
    fn owner(&self) -> &Arc<Owner>;

    fn limits(&self) -> &Arc<Limits>;

    /// The peer or peers, for errors.
    fn describe(&self) -> String;

    /// Puts the call in a queue before it returns, which is what orders calls.
    fn start(self: Arc<Self>, call: Outgoing<P>);

    /// Has the calls whose callers have left be ended soon.
    fn forget_abandoned(&self);
}

impl Channel {
    /// Calls the peer.
    pub fn call<R: RequestOf>(&self, request: R) -> Call<R::Protocol> {
        Call::two_way(self.0.clone(), request)
    }

    /// Sends the peer a one-way request, which is complete when it has been written.
    pub fn send<R: RequestOf>(&self, request: R) -> Call<R::Protocol, Result<(), CallError>> {
        Call::one_way(self.0.clone(), request)
    }
}

impl<P: Protocol> Target<P> for Shared {
    fn owner(&self) -> &Arc<Owner> {
        &self.owner
    }

    fn limits(&self) -> &Arc<Limits> {
        self.limits.get_or_init(|| Limits::new(&self.owner.calls))
    }

    fn describe(&self) -> String {
        self.peer.to_string()
    }

    fn start(self: Arc<Self>, mut call: Outgoing<P>) {
        call.terms.on_channel = true;
        let channel = Channel(self);
        if let Err(attempt) = Attempt::new(call, ()).post(&channel) {
            let error = CallError::stale(channel.0.retired.get()).at(channel.peer_addr());
            attempt.call.complete(Err(error), false);
        }
    }

    fn forget_abandoned(&self) {
        _ = self.mailbox.post((), |()| Message::Abandoned);
    }
}
