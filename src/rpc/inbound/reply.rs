//! The one path that every answer takes: hooks, order, encoding and counting.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::sync::oneshot;

use super::answer::{Answer, NO_MEMORY, ReplyTo, RouteInfo};
use crate::context::Code;
use crate::metrics::Recorder;
use crate::protocol::{BadFrame, Output, Refusal};
use crate::rpc::budget::SMALL;
use crate::rpc::eager::HookRun;
use crate::rpc::load::Load;
use crate::rpc::outbound::Place;
use crate::rpc::session::Session;
use crate::transport::Traffic;
use crate::units::limit_after;
use crate::{CloseReason, Protocol, shrink};

/// What a session's turn passes along.
pub(super) struct Turn<'a, 'cx> {
    pub(super) session: &'a mut Session,
    pub(super) cx: &'a mut Context<'cx>,
    pub(super) recorder: Recorder,
}

/// A connection's replies that are not written yet.
pub(super) struct Replies<P: Protocol> {
    /// Those that wait for their hooks or their encoding, or behind a call or reply that does.
    held: VecDeque<Held<P>>,
    held_bytes: usize,
    /// Who wants to know that the stream has been written up to a position.
    confirmations: VecDeque<(u64, oneshot::Sender<()>)>,
}

struct Held<P: Protocol> {
    place: Place,
    route: Arc<RouteInfo<P>>,
    to: ReplyTo<P>,
    /// It counts as a running request meanwhile, which is what bounds these.
    load: Load,
    answer: HookRun<Ready<P>>,
    written: Option<oneshot::Sender<()>>,
}

enum Ready<P: Protocol> {
    Answer(Answer<P>),
    /// What is left of an answer that was slow to encode, and what that counts as.
    Encoded(Result<Output, BadFrame>, Option<Refusal>),
}

impl<P: Protocol> Replies<P> {
    pub(super) fn new() -> Self {
        Self {
            held: VecDeque::new(),
            held_bytes: 0,
            confirmations: VecDeque::new(),
        }
    }

    #[inline]
    pub(super) fn holds_any(&self) -> bool {
        !self.held.is_empty()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        !self.holds_any() && self.confirmations.is_empty()
    }

    /// Whether held replies wait behind our own unsent requests, or have reached the watermark.
    #[inline]
    pub(super) fn pile_up(&self, session: &Session) -> bool {
        let transport = &session.transport;
        self.holds_any()
            && (!transport.takes_requests()
                || self.held_bytes > transport.settings().high_watermark)
    }

    /// Every answer ends here: immediate or late, a handler's or the engine's own.
    #[inline(always)]
    pub(super) fn send(
        &mut self,
        turn: &mut Turn<'_, '_>,
        route: &Arc<RouteInfo<P>>,
        to: &mut ReplyTo<P>,
        answer: Answer<P>,
        written: Option<oneshot::Sender<()>>,
    ) {
        let place = turn.session.place();
        // The engine's own answers keep no place. Were they held, refusals would pile up unbounded.
        let keeps_place = || to.ticket.is_some() && answer.refusal.is_none();
        let is_behind = self.holds_any() || turn.session.holds_back(place);
        let takes_time = to.handled.is_some() || P::is_slow_to_encode(&answer.reply);
        match takes_time || (is_behind && keeps_place()) {
            false => self.write_answer(turn, route, to, &answer, written),
            true => self.hold(turn, route.clone(), to.take(), answer, written),
        }
    }

    /// Writes the calls and replies whose turn has come, in the order in which they were made.
    #[inline]
    pub(super) fn flush(&mut self, turn: &mut Turn<'_, '_>) {
        if self.holds_any() {
            self.flush_held(turn);
        }
        let before = self.held.front().map(|held| held.place);
        turn.session.flush_calls(before, turn.cx);
    }

    /// Tells those who asked whether their replies have been written.
    #[inline]
    pub(super) fn confirm(&mut self, session: &Session) {
        let transport = &session.transport;
        while let Some((end, written)) = (self.confirmations)
            .pop_front_if(|(end, _)| *end <= transport.written() || !transport.is_writing())
        {
            if end <= transport.written() {
                _ = written.send(());
            }
            shrink(&mut self.confirmations);
        }
    }

    fn hold(
        &mut self,
        turn: &mut Turn<'_, '_>,
        route: Arc<RouteInfo<P>>,
        mut to: ReplyTo<P>,
        mut answer: Answer<P>,
        written: Option<oneshot::Sender<()>>,
    ) {
        let mut bytes = P::reply_weight(&answer.reply);
        if to.ticket.is_some()
            && reply_limit(turn.session, to.weight()).is_some_and(|it| bytes > it)
        {
            (answer, bytes) = (route.refuse_reply(&NO_MEMORY), 0);
        }
        // Its room is now certain. The request's own bytes stay only in the hooks' copy.
        to.raise_weight(bytes);
        let load = Load::admitted(
            to.ticket.is_none(),
            to.handled.as_ref().map_or(bytes, |_| to.weight()),
        );
        let transport = &turn.session.transport;
        let answer = match to.handled.take() {
            None => HookRun::done(Ready::Answer(answer)),
            Some(handled) => {
                let deadline = limit_after(transport.now(), transport.settings().stall_timeout);
                let route = route.clone();
                HookRun::start(Code::OutputHook, deadline, async move {
                    for hook in route.hooks.iter() {
                        hook.before_reply(&handled, &mut answer.reply).await;
                    }
                    Ready::Answer(answer)
                })
            }
        };
        turn.session.charge(load);
        self.held_bytes += load.bytes;
        self.held.push_back(Held {
            place: turn.session.place(),
            route,
            to,
            load,
            answer,
            written,
        });
        // At once, so that the watermark sees this reply before the next request is read.
        self.flush_held(turn);
    }

    fn flush_held(&mut self, turn: &mut Turn<'_, '_>) {
        while let Some(first) = self.held.front_mut() {
            turn.session.flush_calls(Some(first.place), turn.cx);
            if turn.session.holds_back(first.place) {
                return;
            }
            let Poll::Ready(answer) = first.answer.poll(turn.cx) else {
                return;
            };
            // Only in its turn, so that no connection has more than one in the pool's queue.
            let answer = match answer {
                Ok(Ready::Answer(answer)) if P::is_slow_to_encode(&answer.reply) => {
                    let (route, ticket) = (first.route.clone(), first.to.ticket);
                    let job = (turn.session.channel)
                        .off_core(move || encode_apart(&route, ticket, answer));
                    first.answer = HookRun::start(Code::Other, None, job);
                    continue;
                }
                other => other,
            };
            let held = self.held.pop_front().expect("it was just seen");
            turn.session.release(held.load);
            self.held_bytes -= held.load.bytes;
            let (route, to) = (&held.route, &held.to);
            match answer.unwrap_or_else(|error| Ready::Answer(route.answer(Err(error.into())))) {
                Ready::Answer(answer) => self.write_answer(turn, route, to, &answer, held.written),
                Ready::Encoded(frame, counts_as) => {
                    let append = |_, output: &mut Output| frame.map(|frame| output.append(frame));
                    self.write(turn, route, to, counts_as, held.written, append);
                }
            }
        }
        shrink(&mut self.held);
    }

    #[inline(always)]
    fn write_answer(
        &mut self,
        turn: &mut Turn<'_, '_>,
        route: &RouteInfo<P>,
        to: &ReplyTo<P>,
        answer: &Answer<P>,
        written: Option<oneshot::Sender<()>>,
    ) {
        let encode =
            |ticket, output: &mut _| route.protocol.encode_reply(ticket, &answer.reply, output);
        let written = written.filter(|_| answer.refusal.is_none());
        self.write(turn, route, to, answer.counts_as(), written, encode);
    }

    #[inline(always)]
    fn write(
        &mut self,
        turn: &mut Turn<'_, '_>,
        route: &RouteInfo<P>,
        to: &ReplyTo<P>,
        counts_as: Option<Refusal>,
        written: Option<oneshot::Sender<()>>,
        encode: impl FnOnce(P::Ticket, &mut Output) -> Result<(), BadFrame>,
    ) {
        let session = &mut *turn.session;
        let (sent, counts_as) = match to.ticket {
            None => (0, counts_as),
            Some(ticket) => match queue(session, to.weight(), |output| encode(ticket, output)) {
                Ok(0) => (0, counts_as.or(Some(Refusal::BadReply))),
                Ok(sent) => {
                    if let Some(written) = written {
                        (self.confirmations).push_back((session.transport.queued(), written));
                    }
                    (sent, counts_as)
                }
                Err(cause) => (
                    excuse(session, route, ticket, cause),
                    Some(Refusal::BadReply),
                ),
            },
        };
        (turn.recorder.tally(&route.meter, to.arrived)).count(to.size(), sent, counts_as);
    }
}

fn encode_apart<P: Protocol>(
    route: &RouteInfo<P>,
    ticket: Option<P::Ticket>,
    answer: Answer<P>,
) -> Ready<P> {
    let mut frame = Output::new();
    let encode = |ticket| {
        route
            .protocol
            .encode_reply(ticket, &answer.reply, &mut frame)
    };
    let encoded = ticket.map_or(Ok(()), encode);
    Ready::Encoded(encoded.map(|()| frame), answer.counts_as())
}

/// The most that a reply may take, if memory is short. A small request can ask for a large reply, long
/// after it was admitted. It may then take little more than the `weight` that the request gave back.
#[inline(always)]
fn reply_limit(session: &Session, weight: usize) -> Option<usize> {
    // However little its connection holds now, a large reply must leave the last eighth to others.
    if session.has_memory_for(SMALL + 1) {
        return None;
    }
    Some(
        weight
            + if session.has_memory_for(0) {
                SMALL
            } else {
                SHORT_REPLY
            },
    )
}

#[inline(always)]
fn queue(
    session: &mut Session,
    weight: usize,
    encode: impl FnOnce(&mut Output) -> Result<(), BadFrame>,
) -> Result<usize, BadFrame> {
    match reply_limit(session, weight) {
        None => session.transport.write(Traffic::Reply, encode),
        Some(limit) => queue_within(session, limit, encode),
    }
}

#[cold]
fn queue_within(
    session: &mut Session,
    limit: usize,
    encode: impl FnOnce(&mut Output) -> Result<(), BadFrame>,
) -> Result<usize, BadFrame> {
    session.transport.write(Traffic::Reply, |output| {
        let limit = output.memory() + limit;
        encode(output)?;
        match output.memory() <= limit {
            true => Ok(()),
            false => Err(BadFrame::Malformed(NO_MEMORY.into())),
        }
    })
}

/// Tells the caller that its reply cannot be sent. If even that cannot, only a close will.
#[cold]
fn excuse<P: Protocol>(
    session: &mut Session,
    route: &RouteInfo<P>,
    ticket: P::Ticket,
    cause: BadFrame,
) -> usize {
    let excuse = route.refuse_reply(&cause);
    let encode = |output: &mut _| route.protocol.encode_reply(ticket, &excuse.reply, output);
    (session.transport.write(Traffic::Reply, encode)).unwrap_or_else(|_| {
        session.reject_input(CloseReason::BadFrame(cause));
        0
    })
}

/// Room for any acknowledgement or refusal.
const SHORT_REPLY: usize = 4096;
