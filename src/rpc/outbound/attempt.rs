//! A call that has been made. It is one value that moves from queue to queue, with no task behind it.

use std::any::Any;
use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use tokio::sync::oneshot;

use crate::context::Code;
use crate::log::limited;
use crate::protocol::{BadFrame, Output};
use crate::rpc::channel::Channel;
use crate::rpc::eager::{HookError, HookRun};
use crate::rpc::hook::Codec;
use crate::rpc::limits::Permit;
use crate::rpc::mailbox::{Message, PendingCall, Terms};
use crate::rpc::owner::Owner;
use crate::{CallError, CallErrorKind, Protocol, panic};

/// A reply, or none for a one-way request that was written.
pub(crate) type Delivery<P> = Result<Option<<P as Protocol>::Reply>, CallError>;

/// A call, across all its attempts.
pub(crate) struct Outgoing<P: Protocol> {
    pub(super) request: P::Request,
    pub(crate) terms: Terms,
    pub(crate) idempotent: bool,
    pub(crate) retries: Option<u32>,
    pub(crate) started: Instant,
    pub(crate) deadline: Instant,
    pub(super) caller: Caller<P>,
}

impl<P: Protocol> Outgoing<P> {
    /// Ends the call. A callback that belongs on a core runs in place only `on_core`, which also
    /// means that no caller's stack or lock is beneath it.
    #[inline]
    pub(crate) fn complete(self, outcome: Delivery<P>, on_core: bool) {
        panic::discard(self.request);
        match (self.caller, outcome) {
            (Caller::Awaits(done), outcome) => {
                // First, so that the caller's next call finds the room.
                drop(self.terms);
                _ = done.send(outcome);
            }
            (Caller::Callback(mut callback), outcome) => {
                callback.fire(outcome, Some(self.terms.permit), on_core);
            }
            (Caller::Forgot, Ok(_)) => {}
            (Caller::Forgot, Err(error)) => {
                limited!(warn, "a call that nobody awaits failed: {error}");
            }
        }
    }

    pub(crate) fn is_abandoned(&self) -> bool {
        matches!(&self.caller, Caller::Awaits(done) if done.is_closed())
    }
}

/// What happens to the outcome of an attempt. A client may try again; a channel, `()`, never does.
pub(crate) trait Retry<P: Protocol>: Send + Sized + 'static {
    /// Runs on the core of the attempt's connection.
    fn conclude(attempt: Box<Attempt<P, Self>>, outcome: Delivery<P>);
}

impl<P: Protocol> Retry<P> for () {
    fn conclude(attempt: Box<Attempt<P, Self>>, outcome: Delivery<P>) {
        let peer = attempt.channel().peer_addr();
        (attempt.call).complete(outcome.map_err(|error| error.at(peer)), true);
    }
}

/// A call on its way to, or on, one connection.
pub(crate) struct Attempt<P: Protocol, R> {
    pub(crate) call: Outgoing<P>,
    pub(crate) retry: R,
    channel: Option<Channel>,
    hooks: SendHooks<P>,
}

impl<P: Protocol, R: Retry<P>> Attempt<P, R> {
    pub(crate) fn new(call: Outgoing<P>, retry: R) -> Box<Self> {
        Box::new(Self {
            call,
            retry,
            channel: None,
            hooks: SendHooks::NotStarted,
        })
    }

    /// Takes its place in the channel's queue, or comes back if that is gone.
    pub(crate) fn post(mut self: Box<Self>, channel: &Channel) -> Result<(), Box<Self>> {
        self.channel = Some(channel.clone());
        (channel.0.mailbox).post(self, |attempt| Message::Call(attempt))
    }

    /// Gives up what it holds of its last connection, ahead of another attempt.
    pub(crate) fn rewind(&mut self) {
        self.call.terms.permit.end_flight();
    }

    fn channel(&self) -> &Channel {
        self.channel.as_ref().expect("it has been posted")
    }

    /// `None` until the connection's protocol is known, and if it is another.
    fn codec(&self) -> Option<&Codec<P>> {
        self.channel().0.protocol.get()?.1.downcast_ref()
    }

    /// Hooks get a copy, so that each attempt starts from what the caller gave.
    #[inline(never)]
    fn run_send_hooks(&self, codec: &Codec<P>) -> HookRun<Verdict<P>> {
        let mut request = Box::new(self.call.request.clone());
        let (hooks, channel) = (codec.hooks.clone(), self.channel().clone());
        // It needs no deadline of its own, since it ends with this attempt.
        HookRun::start(Code::OutputHook, None, async move {
            for hook in hooks.iter() {
                let verdict = hook.before_send(&channel, &mut request).await;
                verdict.map_err(|reply| Box::new(Some(reply)))?;
            }
            Ok(request)
        })
    }

    #[inline(never)]
    fn run_reply_hooks(mut self: Box<Self>, request: Box<P::Request>, mut reply: P::Reply) {
        let hooks = self.codec().map(|codec| codec.hooks.clone());
        let (channel, deadline) = (self.channel().clone(), self.call.terms.deadline);
        let mut run = HookRun::start(Code::Other, Some(deadline), async move {
            for hook in hooks.iter().flat_map(|hooks| hooks.iter()) {
                hook.after_reply(&channel, &request, &mut reply).await;
            }
            Some(reply)
        });
        if let HookRun::Waiting(_) = run {
            // They may be waiting for a call of their own, which needs this one's room.
            self.call.terms.permit.end_flight();
        }
        let conclude = |result: Result<_, HookError>| {
            R::conclude(self, result.map_err(|error| hook_failed(error).sent(true)));
        };
        match run {
            HookRun::Done(Some(result)) => conclude(result),
            _ => drop(tokio::task::spawn_local(async move {
                conclude(poll_fn(|cx| run.poll(cx)).await);
            })),
        }
    }
}

impl<P: Protocol, R: Retry<P>> PendingCall for Attempt<P, R> {
    fn terms(&mut self) -> &mut Terms {
        &mut self.call.terms
    }

    fn is_abandoned(&self) -> bool {
        self.call.is_abandoned()
    }

    fn start_hooks(&mut self) {
        let (SendHooks::NotStarted, Some(codec)) = (&self.hooks, self.codec()) else {
            return;
        };
        self.hooks = match codec.hooks.is_empty() {
            true => SendHooks::Passed(None),
            false => SendHooks::Running(self.run_send_hooks(codec)),
        };
    }

    fn poll_hooks(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Box<dyn Any>, CallError>>> {
        if let SendHooks::Passed(_) = self.hooks {
            return Poll::Ready(None);
        }
        let not_sent = |why: &str| Some(Err(CallError::new(CallErrorKind::NotSent, why)));
        self.start_hooks();
        Poll::Ready(match &mut self.hooks {
            SendHooks::Passed(_) => None,
            SendHooks::NotStarted => {
                let name = self.channel().protocol().unwrap_or_default();
                not_sent(&format!("the peer speaks {name}"))
            }
            SendHooks::Running(run) => match ready!(run.poll(cx)) {
                Ok(Ok(request)) => {
                    self.hooks = SendHooks::Passed(Some(request));
                    None
                }
                Ok(Err(_)) if self.call.terms.oneway => not_sent("a hook refused it"),
                Ok(Err(reply)) => Some(Ok(reply)),
                Err(error) => Some(Err(hook_failed(error))),
            },
        })
    }

    fn encode(&self, id: u64, output: &mut Output) -> Result<(), BadFrame> {
        let request = match &self.hooks {
            SendHooks::Passed(Some(edited)) => edited,
            _ => &self.call.request,
        };
        let codec = self.codec().expect("its hooks have passed");
        (codec.protocol).encode_request(id, self.call.terms.oneway, request, output)
    }

    fn finish(mut self: Box<Self>, outcome: Result<&mut dyn Any, CallError>) {
        let outcome = outcome.map(|reply| reply.downcast_mut().and_then(Option::take));
        if let SendHooks::Passed(None) = self.hooks {
            self.hooks = SendHooks::NotStarted;
            return R::conclude(self, outcome);
        }
        match (
            mem::replace(&mut self.hooks, SendHooks::NotStarted),
            outcome,
        ) {
            (SendHooks::Passed(Some(request)), Ok(Some(reply))) => {
                self.run_reply_hooks(request, reply);
            }
            (hooks, outcome) => {
                // Their copy of the request may be the last to hold a body whose `Drop` panics.
                panic::discard(hooks);
                R::conclude(self, outcome);
            }
        }
    }
}

enum SendHooks<P: Protocol> {
    NotStarted,
    Running(HookRun<Verdict<P>>),
    /// With the request as they left it, unless there are none.
    Passed(Option<Box<P::Request>>),
}

/// The request to send, or the reply to return in its place.
type Verdict<P> = Result<Box<<P as Protocol>::Request>, Box<Option<<P as Protocol>::Reply>>>;

fn hook_failed(error: HookError) -> CallError {
    match error {
        HookError::Panicked(_) => CallError::new(CallErrorKind::NotSent, error),
        HookError::TooSlow => CallError::new(CallErrorKind::TimedOut, error),
    }
}

/// How a call's outcome gets to whoever made it.
pub(super) enum Caller<P: Protocol> {
    Awaits(oneshot::Sender<Delivery<P>>),
    Callback(Callback<P>),
    Forgot,
}

/// Runs its function exactly once, even if the call is dropped.
pub(super) struct Callback<P: Protocol> {
    pub(super) owner: Arc<Owner>,
    pub(super) run: Option<Box<dyn FnOnce(Delivery<P>) + Send>>,
}

impl<P: Protocol> Callback<P> {
    /// The call counts as in flight until the function has returned, which bounds their backlog.
    fn fire(&mut self, outcome: Delivery<P>, permit: Option<Permit>, on_core: bool) {
        let Some(run) = self.run.take() else {
            return;
        };
        let job = move |outcome| {
            panic::contain("a callback", || run(outcome));
            drop(permit);
        };
        match self.owner.callback_pool() {
            Some(pool) => pool.insist(|| job(outcome)),
            None if on_core => job(outcome),
            None => {
                let mut later = Self {
                    owner: self.owner.clone(),
                    run: Some(Box::new(job)),
                };
                (self.owner.runtime).detach(async move { later.fire(outcome, None, true) });
            }
        }
    }
}

impl<P: Protocol> Drop for Callback<P> {
    fn drop(&mut self) {
        if self.run.is_some() {
            self.fire(Err(CallError::lost()), None, true);
        }
    }
}
