//! From a handler's outcome to the reply that the caller gets.

use std::error::Error;
use std::fmt::Display;
use std::sync::Arc;

use tokio::sync::oneshot;

use crate::error::{FailedWith, Forwarded, NotForwarded, detail};
use crate::log::{Escaped, MAX_DETAIL, limited};
use crate::metrics::Meter;
use crate::protocol::Refusal;
use crate::rpc::hook::{Handled, Hooks};
use crate::rpc::load::Load;
use crate::trace::Trace;
use crate::units::{Instant, narrow};
use crate::workers::NotRun;
use crate::{Busy, HandlerError, PoolError, Protocol};

pub(super) type Outcome<P> = Result<<P as Protocol>::Reply, HandlerError>;

/// A reply, and whether the engine made it.
pub(super) struct Answer<P: Protocol> {
    pub(super) reply: P::Reply,
    source: Source,
}

#[derive(Clone, Copy)]
enum Source {
    Handler,
    /// The protocol has answered as it decoded, as for a heartbeat.
    Codec,
    Engine(Refusal),
    /// It only stands in for the reply that a forwarded one-way request does not have.
    Placeholder,
}

impl<P: Protocol> Answer<P> {
    #[inline(always)]
    pub(super) fn new(reply: P::Reply, refusal: Option<Refusal>) -> Self {
        let source = refusal.map_or(Source::Handler, Source::Engine);
        Self { reply, source }
    }

    pub(super) fn of_codec(reply: P::Reply) -> Self {
        let source = Source::Codec;
        Self { reply, source }
    }

    pub(super) fn is_of_codec(&self) -> bool {
        matches!(self.source, Source::Codec)
    }

    #[inline(always)]
    pub(super) fn is_refusal(&self) -> bool {
        matches!(self.source, Source::Engine(_))
    }

    /// What the metrics take it for. `None` is a success.
    #[inline(always)]
    pub(super) fn counts_as(&self) -> Option<Refusal> {
        match self.source {
            Source::Handler | Source::Codec => P::counts_as(&self.reply),
            Source::Engine(refusal) => Some(refusal),
            Source::Placeholder => None,
        }
    }
}

/// Those beside the caller and the metrics who learn what became of a reply.
#[derive(Default)]
pub(super) struct Observers {
    /// Told when the kernel has taken all of it.
    pub(super) written: Option<oneshot::Sender<()>>,
    pub(super) trace: Option<Trace>,
}

impl Observers {
    #[inline(always)]
    pub(super) fn of_trace(trace: Option<Trace>) -> Self {
        let written = None;
        Self { written, trace }
    }

    /// Lets go of both. `None` is a success.
    #[inline(always)]
    pub(super) fn conclude(&mut self, counts_as: Option<Refusal>) {
        self.written = None;
        if let Some(trace) = self.trace.take() {
            counts_as.inspect(|refusal| trace.fail(refusal.label()));
        }
    }
}

/// What its reply must know of a request.
pub(super) struct ReplyTo<P: Protocol> {
    /// None for a one-way request.
    pub(super) ticket: Option<P::Ticket>,
    /// Its place among the connection's calls, if replies leave in order.
    pub(super) number: u32,
    /// The length of its frame.
    size: u32,
    /// What the request holds in memory.
    weight: u32,
    pub(super) arrived: Instant,
    /// How much of the time since then it has waited for others, as opposed to being handled.
    pub(super) waited_us: u64,
    /// Set if it has passed hooks, as its reply then must.
    pub(super) handled: Option<Box<Handled<P>>>,
}

impl<P: Protocol> ReplyTo<P> {
    #[inline(always)]
    pub(super) fn new(
        ticket: Option<P::Ticket>,
        number: u32,
        size: usize,
        weight: usize,
        arrived: Instant,
    ) -> Self {
        Self {
            ticket,
            number,
            size: narrow(size),
            weight: narrow(weight),
            arrived,
            waited_us: 0,
            handled: None,
        }
    }

    #[inline]
    pub(super) fn size(&self) -> usize {
        self.size as usize
    }

    #[inline]
    pub(super) fn weight(&self) -> usize {
        self.weight as usize
    }

    /// For a request that has been set aside, and whose handler begins or is passed over `now`.
    #[inline]
    pub(super) fn end_wait(&mut self, now: Instant) {
        self.waited_us = self.micros_until(now);
    }

    /// For a reply that has been ready `since` then, and could not leave before `now`.
    pub(super) fn add_wait(&mut self, since: Instant, now: Instant) {
        self.waited_us += micros_between(since, now);
    }

    #[inline]
    pub(super) fn micros_until(&self, time: Instant) -> u64 {
        micros_between(self.arrived, time)
    }

    pub(super) fn raise_weight(&mut self, to: usize) {
        self.weight = self.weight.max(narrow(to));
    }

    /// What the request counts for while it is unanswered.
    #[inline]
    pub(super) fn load(&self) -> Load {
        Load::admitted(self.ticket.is_none(), self.weight())
    }

    /// For a reply that comes later. One that is ready at once only borrows this, to spare the copies.
    #[inline]
    pub(super) fn take(&mut self) -> Self {
        Self {
            handled: self.handled.take(),
            ..*self
        }
    }
}

#[inline]
pub(super) fn micros_between(start: Instant, end: Instant) -> u64 {
    end.nanos_since(start) / 1000
}

/// What the replies of one route on one core are made and counted with. Each core has its own, so
/// that counting references to it keeps them off a shared cache line.
pub(super) struct RouteInfo<P: Protocol> {
    pub(super) label: String,
    pub(super) protocol: Arc<P>,
    pub(super) hooks: Hooks<P>,
    pub(super) meter: Arc<Meter>,
}

impl<P: Protocol> RouteInfo<P> {
    #[inline(always)]
    pub(super) fn answer(&self, outcome: Outcome<P>) -> Answer<P> {
        match outcome {
            Ok(reply) => Answer::new(reply, None),
            Err(error) => self.fail(error),
        }
    }

    /// The span is entered once more, so that it has the log line of a failure. OpenTelemetry also takes a
    /// span's last exit for its end.
    #[cold]
    pub(super) fn answer_in(&self, trace: Option<&Trace>, outcome: Outcome<P>) -> Answer<P> {
        Trace::around(trace, || self.answer(outcome))
    }

    #[cold]
    pub(super) fn refuse(&self, refusal: Refusal, detail: &str) -> Answer<P> {
        let detail = &detail[..detail.floor_char_boundary(MAX_DETAIL)];
        let (protocol, route, why) = (P::NAME, Escaped(&self.label), Escaped(detail));
        match refusal {
            Refusal::Unsupported => limited!(info, protocol, "no route for {why}"),
            _ if refusal.is_failure() => {
                limited!(warn, protocol, %route, "a request failed: {why}");
            }
            _ => limited!(warn, protocol, %route, "a request was refused as busy: {why}"),
        }
        Answer::new(self.protocol.refusal(refusal, detail), Some(refusal))
    }

    #[cold]
    pub(super) fn refuse_reply(&self, cause: &dyn Display) -> Answer<P> {
        self.refuse(Refusal::BadReply, &Unsent(cause).to_string())
    }

    /// Callers send a busy request again. So a pool's error that a handler passes on is a failure:
    /// the handler had begun.
    #[cold]
    fn fail(&self, error: HandlerError) -> Answer<P> {
        let error = match error.into_inner().downcast::<FailedWith<P::Reply>>() {
            Ok(failure) => return Answer::new(failure.0, Some(Refusal::Failed)),
            Err(error) => error,
        };
        let error: &(dyn Error + 'static) = &*error;
        if error.is::<Forwarded>() {
            return Answer {
                reply: self.protocol.refusal(Refusal::Failed, ""),
                source: Source::Placeholder,
            };
        }
        let refusal = match error.downcast_ref() {
            Some(NotRun(PoolError::Expired(_))) => Refusal::Expired,
            Some(NotRun(_)) => Refusal::Overloaded,
            None if let Some(NotForwarded(refusal, _)) = error.downcast_ref() => *refusal,
            None if error.is::<Busy>() => Refusal::Overloaded,
            None if error.is::<Unsent<&str>>() => Refusal::BadReply,
            None => Refusal::Failed,
        };
        self.refuse(refusal, &detail(error))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the reply was not sent: {0}")]
pub(super) struct Unsent<T>(pub(super) T);

pub(super) const NO_MEMORY: &str =
    "unsent replies and unfinished requests hold the server's memory budget";
