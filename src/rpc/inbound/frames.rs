//! From a transport's input to requests. Replies and notices on the way are dealt with here.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::service::CoreService;
use crate::metrics::Tally;
use crate::protocol::{BadFrame, Declined, Extent, Frame, Protocol, Refusal};
use crate::rpc::budget::SMALL;
use crate::rpc::session::Session;
use crate::transport::{Traffic, diagnose};
use crate::{CallError, CallErrorKind, CloseReason};

/// A request as it was decoded.
pub(super) struct Incoming<P: Protocol> {
    pub(super) request: P::Request,
    /// None for a one-way request.
    pub(super) ticket: Option<P::Ticket>,
    /// The length of its frame.
    pub(super) size: usize,
}

impl<P: Protocol> Incoming<P> {
    #[inline(always)]
    fn new(request: P::Request, ticket: P::Ticket, oneway: bool, size: usize) -> Self {
        let ticket = (!oneway).then_some(ticket);
        Self {
            request,
            ticket,
            size,
        }
    }

    /// What it holds in memory.
    #[inline]
    pub(super) fn weight(&self) -> usize {
        self.size.max(P::weight(&self.request))
    }
}

/// A frame that is being decoded off the core, or waits for the memory to be. No later one is looked
/// at meanwhile.
pub(super) struct Decoding<P: Protocol> {
    pub(super) size: usize,
    frame: BoxFuture<'static, Result<Result<Frame<P>, BadFrame>, String>>,
    /// Its bytes, unless room has been found for what they become.
    bytes: Option<Bytes>,
}

impl<P: Protocol> Decoding<P> {
    #[cold]
    fn start(session: &Session, service: &CoreService<P>, frame: Bytes) -> Box<Self> {
        let (size, protocol) = (frame.len(), service.service.codec.protocol.clone());
        let bytes = Some(frame.clone());
        let frame = (session.set.owner.runtime).off_core(move || protocol.decode(frame));
        let frame = Box::pin(frame);
        Box::new(Self { size, frame, bytes })
    }

    /// Decodes a frame again when the budget has room for its `weight`.
    #[cold]
    fn put_off(session: &Session, service: &CoreService<P>, frame: Bytes, weight: usize) -> Self {
        let (size, protocol) = (frame.len(), service.service.codec.protocol.clone());
        let owner = session.set.owner.clone();
        let frame = Box::pin(async move {
            let _room = owner.budget.clone().room_to_decode(size, weight).await;
            owner.runtime.off_core(move || protocol.decode(frame)).await
        });
        let bytes = None;
        Self { size, frame, bytes }
    }

    /// Only a request comes out of it.
    pub(super) fn poll(
        &mut self,
        session: &mut Session,
        service: &CoreService<P>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Incoming<P>>> {
        match ready!(self.frame.as_mut().poll(cx)) {
            Ok(Ok(frame)) => {
                let excess = excess_weight(session, &frame, self.size);
                let Some((weight, bytes)) = excess.zip(self.bytes.take()) else {
                    return Poll::Ready(sort(session, service, frame, self.size));
                };
                *self = Self::put_off(session, service, bytes, weight);
                return self.poll(session, service, cx);
            }
            Ok(Err(cause)) => reject(session, cause, false),
            Err(message) => session.abort(CloseReason::panicked(&message)),
        }
        Poll::Ready(None)
    }
}

/// What taking a frame has led to.
pub(super) enum Taken<P: Protocol> {
    /// No whole frame has arrived.
    Nothing,
    /// It was no request, and has been dealt with.
    Other,
    Request(Incoming<P>),
    /// The request that stands in for a frame which is skipped unread.
    Skipped(Box<Incoming<P>>),
    /// It is for [`decode_large`].
    Large(Bytes),
}

/// A small request has a path through this that joins no other. Where paths join, the compiler copies
/// its ticket through memory in odd pieces, and the processor stalls on reading them back.
#[inline(always)]
pub(super) fn next<P: Protocol>(
    session: &mut Session,
    service: &CoreService<P>,
    protocol: &P,
) -> Taken<P> {
    let transport = &mut session.transport;
    let head = transport.input();
    if head.is_empty() {
        return Taken::Nothing;
    }
    let len = match protocol.measure(head) {
        Ok(Extent::Known(len)) if len <= head.len() => len,
        Ok(Extent::Known(len)) => {
            transport.expect(len);
            return Taken::Nothing;
        }
        Ok(Extent::Unknown) => {
            transport.expect(0);
            return Taken::Nothing;
        }
        Ok(Extent::Skip(len, frame)) => {
            transport.skip(len);
            let request = sort(session, service, frame, len).map(Box::new);
            return request.map_or(Taken::Other, Taken::Skipped);
        }
        Err(cause) => {
            reject(session, cause, true);
            return Taken::Other;
        }
    };
    assert!(len > 0, "a frame cannot be empty");
    let frame = transport.take(len);
    if len > SMALL / MAX_GROWTH && (len > ALWAYS_QUICK || !session.has_memory_for(len * MAX_GROWTH))
    {
        return Taken::Large(frame);
    }
    match protocol.decode(frame) {
        Ok(Frame::Request {
            ticket,
            oneway,
            request,
        }) => return Taken::Request(Incoming::new(request, ticket, oneway, len)),
        Ok(Frame::Reply { id, reply }) => answer_call::<P>(session, id, reply),
        Ok(other) => handle(session, service, other, len),
        Err(cause) => reject(session, cause, false),
    }
    Taken::Other
}

/// For a frame that may take too long, or too much memory once decoded.
#[inline(never)]
pub(super) fn decode_large<P: Protocol>(
    session: &mut Session,
    service: &CoreService<P>,
    bytes: Bytes,
    decoding: &mut Option<Box<Decoding<P>>>,
) -> Option<Incoming<P>> {
    let Some(frame) = service.service.codec.protocol.decode_if_quick(&bytes) else {
        *decoding = Some(Decoding::start(session, service, bytes));
        return None;
    };
    let Some(weight) = excess_weight(session, &frame, bytes.len()) else {
        return sort(session, service, frame, bytes.len());
    };
    *decoding = Some(Box::new(Decoding::put_off(session, service, bytes, weight)));
    None
}

/// The weight of a request that had better wait as its `size` in bytes. A call that has no room is
/// refused, but a one-way request is kept, and each connection could keep one of many times its size.
fn excess_weight<P: Protocol>(session: &Session, frame: &Frame<P>, size: usize) -> Option<usize> {
    let Frame::Request {
        oneway: true,
        request,
        ..
    } = frame
    else {
        return None;
    };
    Some(P::weight(request)).filter(|&it| it > size + SMALL && !session.has_memory_for(it))
}

/// Sends the session's heartbeat or drain notice, if one is due. Neither waits for anything.
#[inline]
pub(super) fn send_signal<P: Protocol>(session: &mut Session, protocol: &P) {
    if let Some(signal) = session.signal.take() {
        let id = session.calls().spare_id(P::MAX_ID);
        _ = session.transport.write(Traffic::Request, |output| {
            protocol.encode_signal(id, signal, output);
            Ok::<(), BadFrame>(())
        });
    }
}

/// Passes a request on, and deals with anything else.
fn sort<P: Protocol>(
    session: &mut Session,
    service: &CoreService<P>,
    frame: Frame<P>,
    size: usize,
) -> Option<Incoming<P>> {
    match frame {
        Frame::Request {
            ticket,
            oneway,
            request,
        } => Some(Incoming::new(request, ticket, oneway, size)),
        Frame::Reply { id, reply } => {
            answer_call::<P>(session, id, reply);
            None
        }
        other => {
            handle(session, service, other, size);
            None
        }
    }
}

#[cold]
fn handle<P: Protocol>(
    session: &mut Session,
    service: &CoreService<P>,
    frame: Frame<P>,
    size: usize,
) {
    let count_unreadable = |sent, refusal| {
        let mut tally = Tally::default();
        tally.count(size, sent, Some(refusal));
        service.unreadable.record(tally, Duration::ZERO);
    };
    match frame {
        Frame::BadReply { id, cause } => {
            if !fail_call(session, id, &cause) {
                session.count_unmatched_reply();
            }
        }
        Frame::Answered { ticket, reply } => {
            let protocol = &service.service.codec.protocol;
            let encode = |output: &mut _| protocol.encode_reply(ticket, &reply, output);
            let sent = session.transport.write(Traffic::Reply, encode);
            // A heartbeat is no request.
            if let Some(refusal) = P::counts_as(&reply) {
                count_unreadable(sent.unwrap_or(0), refusal);
            }
        }
        Frame::Unreadable => count_unreadable(0, Refusal::Failed),
        Frame::GoingAway => session.channel.set_going_away(true),
        Frame::Staying => session.channel.set_going_away(false),
        Frame::Ignored | Frame::Request { .. } | Frame::Reply { .. } => {}
    }
}

#[inline(always)]
fn answer_call<P: Protocol>(session: &mut Session, id: u64, reply: P::Reply) {
    // First, so that the call's next attempt avoids this connection.
    if P::declined(&reply) == Some(Declined::GoingAway) && session.set.owner.dials {
        session.wind_down(CloseReason::GoingAway, None);
    }
    match session.calls().answered(id) {
        Some(call) => call.finish(Ok(&mut Some(reply))),
        None => session.count_unmatched_reply(),
    }
}

#[cold]
fn reject(session: &mut Session, cause: BadFrame, still_in_input: bool) {
    session.reject_input(match still_in_input {
        true => diagnose(session.transport.input(), cause.clone()),
        false => CloseReason::BadFrame(cause.clone()),
    });
    if let BadFrame::TooLarge {
        answers: Some(id), ..
    } = cause
    {
        fail_call(session, id, &cause);
    }
}

fn fail_call(session: &mut Session, id: u64, cause: &BadFrame) -> bool {
    let error = CallError::bad_frame(cause, CallErrorKind::BadReply).sent(true);
    let call = session.calls().answered(id);
    call.map(|call| call.finish(Err(error))).is_some()
}

/// How many times its size a frame may weigh once decoded, under the default limits.
const MAX_GROWTH: usize = 32;
/// A frame of this length decodes in a millisecond or two, even if each byte is a value.
const ALWAYS_QUICK: usize = 16 << 10;
