//! From a transport's input to requests. Replies and notices on the way are dealt with here.

use crate::protocol::{BadFrame, Declined, Extent, Frame, Protocol};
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
    /// What it holds in memory.
    #[inline]
    pub(super) fn weight(&self) -> usize {
        self.size.max(P::weight(&self.request))
    }
}

/// Takes one frame, or returns `None` if no whole one has arrived. Only a request comes out of it.
#[inline(always)]
pub(super) fn next<P: Protocol>(
    session: &mut Session,
    protocol: &P,
) -> Option<Option<Incoming<P>>> {
    let transport = &mut session.transport;
    let head = transport.input();
    if head.is_empty() {
        return None;
    }
    let (size, frame) = match protocol.measure(head) {
        Ok(Extent::Known(len)) if len <= head.len() => {
            assert!(len > 0, "a frame cannot be empty");
            (len, protocol.decode(transport.take(len)))
        }
        Ok(Extent::Known(len)) => {
            transport.expect(len);
            return None;
        }
        Ok(Extent::Unknown) => {
            transport.expect(0);
            return None;
        }
        Ok(Extent::Skip(len, frame)) => {
            transport.skip(len);
            (0, Ok(frame))
        }
        Err(cause) => (0, Err(cause)),
    };
    match frame {
        Ok(Frame::Request {
            ticket,
            oneway,
            request,
        }) => {
            let ticket = (!oneway).then_some(ticket);
            return Some(Some(Incoming {
                request,
                ticket,
                size,
            }));
        }
        Ok(other) => handle(session, protocol, other),
        Err(cause) => reject(session, cause, size == 0),
    }
    Some(None)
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

fn handle<P: Protocol>(session: &mut Session, protocol: &P, frame: Frame<P>) {
    let matched = match frame {
        Frame::Reply { id, reply } => {
            // First, so that the call's next attempt avoids this connection.
            if P::declined(&reply) == Some(Declined::GoingAway) && session.set.owner.dials {
                session.wind_down(CloseReason::GoingAway, None);
            }
            session.calls().answer(id, Ok(&mut Some(reply)))
        }
        Frame::BadReply { id, cause } => fail_call(session, id, &cause),
        Frame::Answered { ticket, reply } => {
            let encode = |output: &mut _| protocol.encode_reply(ticket, &reply, output);
            _ = session.transport.write(Traffic::Reply, encode);
            return;
        }
        Frame::GoingAway => return session.channel.set_going_away(true),
        Frame::Staying => return session.channel.set_going_away(false),
        Frame::Ignored | Frame::Request { .. } => return,
    };
    if !matched {
        session.count_unmatched_reply();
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
    session.calls().answer(id, Err(error))
}
