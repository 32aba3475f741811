//! Encoding and decoding with a connection's own value of its protocol, if that gives it one.

use std::any::Any;

use bytes::Bytes;

use crate::protocol::{BadFrame, Extent, Frame, Output, Protocol, Signal};

/// What [`Protocol::FOR_CONNECTION`] has made. Each method falls back on the `shared` value, and which
/// of the two it uses is known at compile time.
#[derive(Default)]
pub(crate) struct CodecState(Option<Box<dyn Any>>);

impl CodecState {
    pub(super) fn new<P: Protocol>(shared: &P, dialed: bool) -> Self {
        Self(P::FOR_CONNECTION.map(|make| Box::new(make(shared, dialed)) as _))
    }

    #[inline(always)]
    pub(super) fn measure<P: Protocol>(
        &mut self,
        shared: &P,
        head: &[u8],
    ) -> Result<Extent<P>, BadFrame> {
        match self.own::<P>() {
            Some(own) => own.measure_mut(head),
            None => shared.measure(head),
        }
    }

    #[inline(always)]
    pub(super) fn decode<P: Protocol>(
        &mut self,
        shared: &P,
        frame: Bytes,
    ) -> Result<Frame<P>, BadFrame> {
        match self.own::<P>() {
            Some(own) => own.decode_mut(frame),
            None => shared.decode(frame),
        }
    }

    #[inline(always)]
    pub(super) fn encode_request<P: Protocol>(
        &mut self,
        shared: &P,
        id: u64,
        oneway: bool,
        request: &P::Request,
        output: &mut Output,
    ) -> Result<(), BadFrame> {
        match self.own::<P>() {
            Some(own) => own.encode_request_mut(id, oneway, request, output),
            None => shared.encode_request(id, oneway, request, output),
        }
    }

    #[inline(always)]
    pub(super) fn encode_reply<P: Protocol>(
        &mut self,
        shared: &P,
        ticket: P::Ticket,
        reply: &P::Reply,
        output: &mut Output,
    ) -> Result<(), BadFrame> {
        match self.own::<P>() {
            Some(own) => own.encode_reply_mut(ticket, reply, output),
            None => shared.encode_reply(ticket, reply, output),
        }
    }

    pub(super) fn encode_signal<P: Protocol>(
        &mut self,
        shared: &P,
        id: u64,
        signal: Signal,
        output: &mut Output,
    ) {
        match self.own::<P>() {
            Some(own) => own.encode_signal_mut(id, signal, output),
            None => shared.encode_signal(id, signal, output),
        }
    }

    #[inline(always)]
    fn own<P: Protocol>(&mut self) -> Option<&mut P> {
        P::FOR_CONNECTION?;
        let own = self.0.as_mut().and_then(|own| own.downcast_mut());
        Some(own.expect("it is made when the protocol is known"))
    }
}

pub(super) const fn is_stateful<P: Protocol>() -> bool {
    P::FOR_CONNECTION.is_some()
}
