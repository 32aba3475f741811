//! A request between its admission and its handler: its hooks, and then its conversion if it is large.

use std::rc::Rc;
use std::task::{Context, Poll, ready};

use super::answer::{Answer, ReplyTo};
use super::service::CoreRoute;
use crate::Protocol;
use crate::protocol::Refusal;
use crate::rpc::eager::{HookError, HookRun};
use crate::rpc::request::Request;
use crate::rpc::session::Session;
use crate::trace::Trace;
use crate::units::limit_after;

pub(super) struct Starting<P: Protocol> {
    pub(super) route: Rc<CoreRoute<P>>,
    pub(super) to: ReplyTo<P>,
    pub(super) trace: Option<Trace>,
    run: HookRun<Verdict<P>>,
    /// Whether it is one-way and has found no room to be converted. Nothing wakes it then.
    pub(super) awaits_memory: bool,
}

/// The request, and the answer that it gets in place of its handler's.
type Verdict<P> = (Request<P>, Option<Answer<P>>);

impl<P: Protocol> Starting<P> {
    /// Hooks begin at once, so that those of several requests wait side by side.
    pub(super) fn new(
        session: &Session,
        route: Rc<CoreRoute<P>>,
        mut request: Request<P>,
        to: ReplyTo<P>,
        is_traced: bool,
    ) -> Self {
        let (info, transport) = (route.info.clone(), &session.transport);
        let deadline = limit_after(transport.now(), transport.settings().stall_timeout);
        let peer = || session.channel.peer_addr();
        let trace = is_traced.then(|| Trace::of_request::<P>(&request, &info.label, peer()));
        let code = request.code_of_handler();
        let hooks = async move {
            for hook in info.hooks.iter() {
                if let Err(reply) = hook.before_handle(&mut request).await {
                    return (request, Some(Answer::new(reply, Some(Refusal::Rejected))));
                }
            }
            (request, None)
        };
        Self {
            run: HookRun::start(code, deadline, Trace::instrument(trace.clone(), hooks)),
            route,
            to,
            trace,
            awaits_memory: false,
        }
    }

    /// For a connection's first only. A conversion can multiply a request's size, so it must see what
    /// those before it have come to, and the pool's queue must have one job of each connection at most.
    pub(super) fn poll(
        &mut self,
        mut has_room: impl FnMut() -> bool,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Verdict<P>, HookError>> {
        let (mut request, refusal) = ready!(self.run.poll(cx))?;
        let is_open = refusal.is_none() && !request.is_prepared();
        let convert = is_open.then(|| self.route.conversion(&request, self.to.weight()));
        let Some(convert) = convert.flatten() else {
            return Poll::Ready(Ok((request, refusal)));
        };
        if has_room() {
            let owner = request.channel().0.owner.clone();
            let job = owner.runtime.off_core(move || {
                // Other connections' jobs may have taken the room while this one was queued.
                if request.channel().0.owner.budget.takes_copies() {
                    convert(&mut request);
                }
                (request, None)
            });
            (self.run, self.awaits_memory) = (HookRun::of_job(job), false);
            self.poll(has_room, cx)
        } else if request.is_oneway() {
            (self.run, self.awaits_memory) = (HookRun::done((request, None)), true);
            Poll::Pending
        } else {
            let why = "earlier requests took its room as they were converted";
            let refusal = self.route.info.refuse(Refusal::Overloaded, why);
            Poll::Ready(Ok((request, Some(refusal))))
        }
    }
}
