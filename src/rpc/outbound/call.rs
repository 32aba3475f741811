use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::attempt::{Attempt, BoxedAttempt, Callback, Caller, Delivery, NoRetry, Outgoing, Retry};
use super::finish::{Finished, Step};
use super::outcome::{self, Receiver};
use crate::protocol::RequestOf;
use crate::reusable::{Reusable, Spare};
use crate::rpc::channel::{Channel, Shared};
use crate::rpc::limits::{Limits, Permit};
use crate::rpc::mailbox::{Message, Terms};
use crate::rpc::owner::Owner;
use crate::trace::{self, Trace};
use crate::units::{Instant, earliest, now};
use crate::{CallError, CallErrorKind, Protocol, block_on, context, panic};

/// A request that is ready to go, and yields a `T`.
///
/// Send it by awaiting it on any executor, with [`wait`](Self::wait) on a plain thread, with a
/// callback through [`then`](Self::then), or with [`forget`](Self::forget). It has exactly one
/// outcome, within one deadline. Converting a reply that came in time does not count against that.
/// Dropping its future withdraws it if it has not left yet.
///
/// The calls that one thread makes on one handle leave on any one connection in that order. An awaited
/// call takes its place when it is first polled.
#[must_use = "a call does nothing until it is awaited, or sent with wait, then or forget"]
pub struct Call<P: Protocol, T = Result<<P as Protocol>::Reply, CallError>> {
    target: Arc<dyn Target<P>>,
    request: P::Request,
    options: Options,
    finish: Finish<P, T>,
}

impl<P: Protocol, T: Send + 'static> Call<P, T> {
    /// Sets this call's timeout, which covers every stage and retry.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        (self.options.timeout, self.options.is_patient) = (Some(timeout), false);
        self
    }

    /// Lets a client send the request again even if it may have run.
    pub fn idempotent(mut self) -> Self {
        self.options.idempotent = true;
        self
    }

    /// Sets how often a client may send it again, in place of
    /// [`ClientSettings::retries`](crate::ClientSettings::retries). A channel never does.
    pub fn retries(mut self, retries: u32) -> Self {
        self.options.retries = Some(retries);
        self
    }

    /// Converts the outcome, as a typed client does.
    pub fn map<U>(self, convert: impl FnOnce(T) -> U + Send + 'static) -> Call<P, U> {
        self.adapt(|finished| finished.map(convert))
    }

    /// Blocks this thread until the outcome is known. On a core that would deadlock, so there the
    /// call fails at once as [not sent](CallErrorKind::NotSent).
    pub fn wait(self) -> T {
        if context::on_core() {
            let detail = "a blocking call would stall the core that it is made on; await it";
            let error = self.refuse(CallError::new(CallErrorKind::NotSent, detail));
            return (self.finish)(Err(error)).into_value();
        }
        block_on(self)
    }

    /// Sends the request and returns. `callback` then runs exactly once, on the workers unless the
    /// [`Dispatch`](crate::Dispatch) mode says otherwise, and the call counts against `max_calls` until it has.
    /// So a callback that makes another call should use `then` again, and not wait for room that it holds itself.
    /// A handler on those workers may block until then, so the callbacks of its calls get other threads.
    ///
    /// # Errors
    ///
    /// If too many such calls are waiting for room already, a server's peer lags while its memory is short, or the
    /// threads that would run the callback have been shut down. The callback does not run then.
    pub fn then(self, callback: impl FnOnce(T) + Send + 'static) -> Result<(), CallError> {
        // It would run right here, and one that makes the next call would overflow the stack.
        if !self.target.owner().runs_callbacks() {
            let detail = "the threads that run callbacks have been shut down";
            let error = CallError::new(CallErrorKind::NotSent, detail);
            return Err(self.refuse(error.at(self.target.describe())));
        }
        self.target.check_memory(self.options.oneway)?;
        let mut permit = self.permit();
        if !permit.is_accepted() && !permit.try_overflow() {
            return Err(self.refuse_as_full());
        }
        let (owner, trace) = (self.target.owner().clone(), Trace::current());
        _ = self.start(permit, |finish| {
            let run = move |outcome| {
                Trace::around(trace.as_ref(), || callback(finish(outcome).into_value()))
            };
            Caller::Callback(Box::new(Callback::new(owner, Box::new(run))))
        });
        Ok(())
    }

    /// Sends the request and never waits. A later failure is logged.
    ///
    /// # Errors
    ///
    /// If there is no room right now, or its client or channel is closing or closed.
    pub fn forget(self) -> Result<(), CallError> {
        self.target.check_memory(self.options.oneway)?;
        let permit = self.permit();
        if !permit.is_accepted() {
            return Err(self.refuse_as_full());
        }
        self.start(permit, |_| Caller::Forgot)
    }

    /// Like [`Self::map`], but a caller on a core has an outcome that `is_slow` converted off the core. A
    /// panic in the user's `Deserialize` is the call's error, so that it still has an outcome.
    pub(crate) fn convert<U: Send + 'static, E: From<CallError> + Send + 'static>(
        self,
        is_slow: impl FnOnce(&T) -> bool + Send + 'static,
        convert: impl FnOnce(T) -> Result<U, E> + Send + 'static,
    ) -> Call<P, Result<U, E>> {
        let convert = |value| {
            panic::catch(|| convert(value)).unwrap_or_else(|message| {
                let why = format!("converting it panicked: {message}");
                Err(CallError::new(CallErrorKind::BadReply, why)
                    .sent(true)
                    .into())
            })
        };
        self.adapt(|finished| match finished {
            Finished::Value(value) => match is_slow(&value) {
                true => Finished::slow(|| convert(value)),
                false => Finished::Value(convert(value)),
            },
            slow => slow.map(convert),
        })
    }

    /// Has it wait its turn on a connection for as long as the peer takes requests.
    pub(crate) fn patient(mut self) -> Self {
        self.options.is_patient = true;
        self
    }

    /// Gives it no more than the time until `deadline`, and has the request tell the peer what is left.
    pub(crate) fn until(mut self, deadline: Option<Instant>) -> Self {
        self.options.deadline = deadline;
        self
    }

    /// Has the request tell the peer whichever timeout the call ends up with.
    pub(crate) fn telling_timeout(mut self) -> Self {
        self.options.tells_timeout = true;
        self
    }

    #[inline]
    fn new(
        target: Arc<dyn Target<P>>,
        request: P::Request,
        oneway: bool,
        finish: impl FnOnce(Delivery<P>) -> T + Send + 'static,
    ) -> Self {
        let options = Options {
            oneway,
            idempotent: false,
            is_patient: false,
            tells_timeout: false,
            retries: None,
            timeout: None,
            deadline: None,
        };
        Self {
            target,
            request,
            options,
            finish: Box::new(|outcome| Finished::Value(finish(outcome))),
        }
    }

    fn adapt<U>(
        self,
        next: impl FnOnce(Finished<T>) -> Finished<U> + Send + 'static,
    ) -> Call<P, U> {
        let finish = self.finish;
        Call {
            target: self.target,
            request: self.request,
            options: self.options,
            finish: Box::new(|outcome| next(finish(outcome))),
        }
    }

    fn permit(&self) -> Permit {
        (self.target.limits()).permit(self.options.oneway, P::weight(&self.request))
    }

    fn start(
        self,
        permit: Permit,
        caller: impl FnOnce(Finish<P, T>) -> Caller<P>,
    ) -> Result<(), CallError> {
        self.target.start(NewCall {
            request: self.request,
            options: &self.options,
            permit: Some(permit),
            caller: caller(self.finish),
            spare: None,
        })
    }

    fn refuse_as_full(&self) -> CallError {
        self.refuse(Limits::refusal(self.options.oneway).at(self.target.describe()))
    }

    fn refuse(&self, error: CallError) -> CallError {
        self.target.count_refusal(error.kind());
        error
    }
}

impl<P: Protocol> Call<P> {
    #[inline]
    pub(crate) fn two_way(target: Arc<dyn Target<P>>, request: P::Request) -> Self {
        let missing =
            || CallError::new(CallErrorKind::BadReply, "the reply is of another protocol");
        let finish = move |outcome: Delivery<P>| outcome?.ok_or_else(missing);
        Self::new(target, request, false, finish)
    }
}

impl<P: Protocol> Call<P, Result<(), CallError>> {
    #[inline]
    pub(crate) fn one_way(target: Arc<dyn Target<P>>, request: P::Request) -> Self {
        Self::new(target, request, true, |outcome| outcome.map(drop))
    }
}

impl<P: Protocol, T: Send + 'static> IntoFuture for Call<P, T> {
    type Output = T;
    type IntoFuture = CallFuture<P, T>;

    #[inline]
    fn into_future(self) -> CallFuture<P, T> {
        CallFuture {
            unsent: Some(self.request),
            options: self.options,
            receiver: None,
            target: Some(self.target),
            finish: Some(self.finish),
            converting: None,
        }
    }
}

/// The future of a [`Call`]. It is `Send` and `Unpin`, and sends the request when it is first polled.
// No enum of stages, since each transition would copy it just after it was written, and stall.
#[must_use = "a call does nothing until it is awaited"]
pub struct CallFuture<P: Protocol, T = Result<<P as Protocol>::Reply, CallError>> {
    unsent: Option<P::Request>,
    options: Options,
    receiver: Option<Receiver<Option<P::Reply>>>,
    /// It goes with the outcome, since it keeps a client open.
    target: Option<Arc<dyn Target<P>>>,
    finish: Option<Finish<P, T>>,
    converting: Option<BoxFuture<'static, T>>,
}

impl<P: Protocol, T> CallFuture<P, T> {
    #[inline]
    fn start(&mut self, waker: &Waker) {
        let (done, receiver, spare) = outcome::channel(waker);
        let (Some(request), Some(target)) = (self.unsent.take(), &self.target) else {
            panic!("a call was polled after its outcome");
        };
        self.receiver = Some(receiver);
        _ = target.start(NewCall {
            request,
            options: &self.options,
            permit: None,
            caller: Caller::Awaits(done),
            spare,
        });
    }
}

impl<P: Protocol, T: 'static> Future for CallFuture<P, T> {
    type Output = T;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let Some(receiver) = &self.receiver else {
            if let Some(converting) = &mut self.converting {
                return converting.as_mut().poll(cx);
            }
            // Even a call that fails at once yields, so a loop of them lets other tasks run.
            self.start(cx.waker());
            return Poll::Pending;
        };
        let outcome = ready!(receiver.poll(cx.waker()));
        self.receiver.take().into_iter().for_each(Receiver::recycle);
        let (target, finish) =
            (self.target.take().zip(self.finish.take())).expect("a call has one outcome");
        match finish(outcome) {
            Finished::Slow(work) if context::on_core() => {
                let converting = convert_off_core(target.owner(), work);
                self.converting.insert(converting).as_mut().poll(cx)
            }
            finished => Poll::Ready(finished.into_value()),
        }
    }
}

impl<P: Protocol, T> Unpin for CallFuture<P, T> {}

impl<P: Protocol, T> Drop for CallFuture<P, T> {
    #[inline]
    fn drop(&mut self) {
        // The receiver goes first, or the call would not look abandoned yet.
        let was_waiting = self.receiver.take().is_some();
        if was_waiting && let Some(target) = &self.target {
            target.forget_abandoned();
        }
    }
}

#[cold]
fn convert_off_core<T: 'static>(owner: &Owner, work: Step<Step<T>>) -> BoxFuture<'static, T> {
    let job = owner.runtime.off_core(work);
    Box::pin(async { job.await.unwrap_or_else(panic::resume)() })
}

type Finish<P, T> = Box<dyn FnOnce(Delivery<P>) -> Finished<T> + Send>;

struct Options {
    oneway: bool,
    idempotent: bool,
    is_patient: bool,
    tells_timeout: bool,
    retries: Option<u32>,
    timeout: Option<Duration>,
    deadline: Option<Instant>,
}

/// What a [`Target`] is given, to put it together with its own part where both will stay.
pub(crate) struct NewCall<'a, P: Protocol> {
    request: P::Request,
    options: &'a Options,
    /// `None` if the caller waits for room, and so did not have to ask first.
    permit: Option<Permit>,
    caller: Caller<P>,
    spare: Option<Spare>,
}

impl<P: Protocol> NewCall<'_, P> {
    /// Starts the clock. `retry` is told the deadline.
    #[inline(always)]
    pub(crate) fn first_attempt<R: Retry<P>>(
        mut self,
        target: &impl Target<P>,
        retry: impl FnOnce(Instant) -> R,
    ) -> BoxedAttempt<P, R> {
        let trace = trace::is_on().then(|| Trace::of_call::<P>(&mut self.request));
        let (options, weight) = (self.options, P::weight(&self.request));
        let started = now();
        let given = P::deadline(&self.request).map(Instant::from);
        let left = earliest(given, options.deadline).map(|it| it - started);
        let own_timeout = options.timeout.into_iter().chain(left).min();
        let timeout = own_timeout.unwrap_or_else(|| target.owner().timeout());
        if options.tells_timeout || left.is_some() {
            P::set_timeout(&mut self.request, timeout);
        }
        let deadline = started + timeout;
        let from_hook = context::in_output_hook();
        let boxed: BoxedAttempt<P, R> = Reusable::obtain(self.spare);
        let permit = || target.limits().permit(options.oneway, weight);
        let terms = Terms {
            permit: self.permit.unwrap_or_else(permit),
            oneway: options.oneway,
            deadline,
            answered: None,
            // In order, ids only have to tell the calls apart on our side.
            max_id: if P::ORDER.is_kept() {
                u64::MAX
            } else {
                P::MAX_ID
            },
            in_order: P::ORDER.is_kept(),
            on_channel: false,
            from_hook,
            is_patient: options.is_patient,
            queued: started,
            encoding: None,
        };
        let retry = retry(deadline);
        let call = Outgoing {
            request: self.request,
            terms,
            idempotent: options.idempotent,
            has_own_timeout: own_timeout.is_some(),
            counts_down: left.is_some(),
            retries: options.retries,
            started,
            deadline,
            trace,
            caller: self.caller,
        };
        boxed.fill(Attempt::new(call, retry))
    }
}

/// A channel or a client.
pub(crate) trait Target<P: Protocol>: Send + Sync {
    fn owner(&self) -> &Arc<Owner>;

    fn limits(&self) -> &Arc<Limits>;

    /// The peer or peers, for errors.
    fn describe(&self) -> String;

    /// Fails if there is no memory for a call that no caller waits with.
    fn check_memory(&self, _oneway: bool) -> Result<(), CallError> {
        Ok(())
    }

    /// Takes note of a call that never started.
    fn count_refusal(&self, _kind: CallErrorKind) {}

    /// Puts the call in a queue before it returns, which is what orders calls. If it takes no more, the
    /// call ends with the error that this returns. Asking first would leave a gap for a close.
    fn start(&self, call: NewCall<'_, P>) -> Result<(), CallError>;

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
        Self::limits(self)
    }

    fn describe(&self) -> String {
        self.channel().peer_addr().to_string()
    }

    fn check_memory(&self, oneway: bool) -> Result<(), CallError> {
        if !self.is_over_budget(oneway) {
            return Ok(());
        }
        let why =
            "the peer lags by a second, and the server's calls hold half of its memory_budget";
        Err(CallError::new(CallErrorKind::TooManyRequests, why).at(self.channel().peer_addr()))
    }

    fn start(&self, call: NewCall<'_, P>) -> Result<(), CallError> {
        let channel = self.channel();
        let peer = channel.peer_addr();
        let mut attempt = call.first_attempt(self, |_| NoRetry(peer));
        attempt.call.terms.on_channel = true;
        let posted = match self.ended() {
            None => attempt.post(&channel),
            Some(_) => Err(attempt),
        };
        posted.map_err(|mut attempt| {
            let error = CallError::stale(self.retired()).at(peer);
            attempt.call.note_refused();
            attempt.complete(Err(error.clone()), false);
            error
        })
    }

    fn forget_abandoned(&self) {
        self.mailbox.tell(Message::Abandoned);
    }
}
