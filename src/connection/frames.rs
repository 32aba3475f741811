//! Frames in and out, and the backpressure between the two.

use std::time::Duration;

use tokio::sync::oneshot;

use super::calls::Call;
use super::outbox::{Receipt, Traffic};
use super::{Connection, Phase, diagnose};
use crate::protocol::{BadFrame, Declined, Extent, Frame, Protocol, Signal};
use crate::{CallError, CallErrorKind, CloseReason};

/// A request from the peer.
pub(crate) struct Incoming<P: Protocol> {
    pub(crate) request: P::Request,
    pub(crate) ticket: P::Ticket,
    pub(crate) oneway: bool,
    /// The length of its frame.
    pub(crate) size: usize,
}

impl Connection {
    /// The first bytes of the next frame, for telling protocols apart.
    pub(crate) fn peek(&self) -> &[u8] {
        match self.phase {
            Phase::Open => self.intake.bytes(),
            _ => &[],
        }
    }

    /// The next request. Replies and transport frames on the way to it are dealt with here.
    #[inline]
    pub(crate) fn poll_request<P: Protocol>(&mut self, protocol: &P) -> Option<Incoming<P>> {
        while self.phase == Phase::Open && !self.is_paused() {
            if self.skipping > 0 {
                self.skipping -= self.intake.skip(self.skipping);
            }
            let head = self.intake.bytes();
            if head.is_empty() {
                return None;
            }
            let (size, frame) = match protocol.measure(head) {
                Ok(Extent::Known(len)) if len <= head.len() => {
                    (len, protocol.decode(self.intake.split(len)))
                }
                Ok(Extent::Known(len)) => return self.await_frame(len),
                Ok(Extent::Unknown) => return self.await_frame(0),
                Ok(Extent::Skip(len, frame)) => {
                    self.skipping = len;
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
                    return Some(Incoming {
                        request,
                        ticket,
                        oneway,
                        size,
                    });
                }
                Ok(other) => self.handle_frame(protocol, other),
                Err(cause) => self.handle_bad_frame(cause, size == 0),
            }
        }
        None
    }

    /// Queues a reply and returns its length, which is zero if it can no longer be sent.
    #[inline]
    pub(crate) fn reply<P: Protocol>(
        &mut self,
        protocol: &P,
        ticket: P::Ticket,
        reply: &P::Reply,
    ) -> Result<usize, BadFrame> {
        if self.phase != Phase::Open {
            return Ok(0);
        }
        let len = self.outbox.write(Traffic::Reply, |output| {
            protocol.encode_reply(ticket, reply, output)
        });
        self.congested |= self.outbox.unsent_replies() > self.settings.high_watermark;
        len
    }

    /// Reports to `written` once all that is queued has been written, or drops it.
    pub(crate) fn confirm(&mut self, written: oneshot::Sender<()>) {
        self.outbox.confirm(Receipt::Reply(written));
    }

    pub(crate) fn call(&mut self, call: Call) {
        match &self.reason {
            None => self.calls.add(call),
            Some(reason) => call.request.finish(Err(CallError::stale(Some(reason)))),
        }
    }

    /// Notes that a caller has stopped waiting.
    pub(crate) fn forget_abandoned_calls(&mut self) {
        self.calls.scan_soon(self.timing.now);
    }

    pub(crate) fn signal<P: Protocol>(&mut self, protocol: &P, signal: Signal) {
        if self.phase == Phase::Open
            && let Some(id) = self.calls.fresh_id(P::MAX_ID)
        {
            _ = self.outbox.write(Traffic::Request, |output| {
                protocol.encode_signal(id, signal, output);
                Ok(())
            });
        }
    }

    /// Counts a request that is being answered later. Returns the charge, for [`Self::settle`].
    pub(crate) fn defer(&mut self, size: usize) -> usize {
        let charge = size + BOOKKEEPING;
        self.unanswered += 1;
        self.unanswered_bytes += charge;
        charge
    }

    pub(crate) fn settle(&mut self, charge: usize) {
        self.unanswered -= 1;
        self.unanswered_bytes -= charge;
    }

    /// Stops or resumes reading requests.
    pub(crate) fn hold(&mut self, held: bool) {
        self.held = held;
    }

    /// Whether further requests must be answered busy.
    #[inline]
    pub(crate) fn is_overloaded(&self) -> bool {
        let limits = &self.settings;
        self.unanswered >= limits.max_unanswered
            || (self.unanswered > 0 || self.congested)
                && self.unanswered_bytes + self.outbox.unsent_replies()
                    >= limits.max_unanswered_bytes
    }

    /// Whether reading has stopped because the peer is not taking its replies.
    ///
    /// While we wait for replies ourselves, the peer may be stuck on writing them, and two paused
    /// ends would wait for each other. Reading then goes on: up to `max_unanswered_bytes` requests
    /// are served, beyond it they get short busy replies, and only a peer that lets those pile up
    /// just as high is paused after all.
    #[inline]
    pub(super) fn is_paused(&self) -> bool {
        self.held
            || self.congested
                && (!self.calls.expects_replies()
                    || self.outbox.unsent_replies() / 2 >= self.settings.max_unanswered_bytes)
    }

    fn await_frame<T>(&mut self, len: usize) -> Option<T> {
        self.intake.expect(len);
        None
    }

    fn handle_frame<P: Protocol>(&mut self, protocol: &P, frame: Frame<P>) {
        let matched = match frame {
            Frame::Reply { id, reply } => {
                if P::declined(&reply) == Some(Declined::GoingAway) {
                    self.retire_if_dialed();
                }
                self.calls.answer(id, Ok(&mut Some(reply)))
            }
            Frame::BadReply { id, cause } => self.fail_call(id, &cause),
            Frame::Answered { ticket, reply } => {
                _ = self.reply(protocol, ticket, &reply);
                return;
            }
            Frame::GoingAway => return self.retire_if_dialed(),
            Frame::Ignored | Frame::Request { .. } => return,
        };
        self.unmatched_replies += u64::from(!matched);
    }

    fn retire_if_dialed(&mut self) {
        if self.dialed {
            self.wind_down(CloseReason::GoingAway, Duration::ZERO);
        }
    }

    #[cold]
    fn handle_bad_frame(&mut self, cause: BadFrame, still_in_intake: bool) {
        if let BadFrame::TooLarge {
            answers: Some(id), ..
        } = cause
        {
            self.fail_call(id, &cause);
        }
        self.close(match still_in_intake {
            true => diagnose(self.intake.bytes(), cause),
            false => CloseReason::BadFrame(cause),
        });
    }

    fn fail_call(&mut self, id: u64, cause: &BadFrame) -> bool {
        let error = CallError::bad_frame(cause, CallErrorKind::BadReply).sent(true);
        self.calls.answer(id, Err(error))
    }
}

/// Roughly what a task or responder costs beside the request's own bytes.
const BOOKKEEPING: usize = 256;
