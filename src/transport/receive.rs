//! Bytes on their way in: which receive to ask for, and what to do with its result.

use std::mem;

use bytes::Bytes;

use super::preamble::Next;
use super::tls::MAX_RECORD;
use super::{Linger, Phase, Transport};
use crate::CloseReason;
use crate::buffer::{Buffer, Buffers};
use crate::driver::{RECEIVE_SIZE, Received};
use crate::units::Instant;

/// What the transport wants of the driver's receiving side.
pub(crate) enum Receive {
    /// One receive, into this buffer or into one of the driver's choice.
    Once(Option<Buffer>),
    /// A receive that may go on delivering, which saves starting one for each request.
    Standing,
    /// An end to the standing receive. Whatever it has read by then still arrives.
    Stop,
}

/// How far the peer has come. A PROXY header is not its own, and counts as nothing.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Heard {
    #[default]
    Nothing,
    Handshake,
    Input,
}

#[derive(Default)]
pub(super) struct Receiving {
    /// Whether the driver has a receive of ours.
    pub(super) outstanding: bool,
    /// Whether that is a standing one, and has not been told to stop since it last delivered.
    standing: bool,
    /// Reads in a row that emptied the socket and ended between frames.
    calm: u8,
    pub(super) paused: bool,
    /// The bytes that the driver has delivered, up to when they began to be discarded.
    pub(super) received: u64,
    heard: Heard,
    peer_finished: bool,
    /// Whether input is read only to be thrown away.
    pub(super) discarding: bool,
    /// Whether a receive brought bytes after the socket was shut down.
    was_drained_late: bool,
    /// Whether the kernel was found to hold input, and none has come since.
    pub(super) is_more_coming: bool,
    /// Whether silence is no sign that the peer has finished.
    pub(super) awaits_end: bool,
    /// How long the peer may need to make up for lost segments, in milliseconds.
    pub(super) resend_ms: u16,
    /// What is left of a stretch that is being skipped.
    skipping: usize,
    /// When the partial frame began or was last found waiting for us, moved on by the length of our pauses.
    pub(super) partial_since: Option<Instant>,
    /// Tells one partial frame from the next.
    partial_number: u32,
}

impl Receiving {
    /// A peer is taken to be calm until it shows otherwise.
    pub(super) fn new() -> Self {
        let calm = CALM_READS;
        Self {
            calm,
            ..Self::default()
        }
    }
}

impl Transport {
    pub(crate) fn handle_received(&mut self, received: Received) {
        debug_assert!(self.receiving.outstanding, "nothing was asked for");
        let goes_on = matches!(received, Received::More(_));
        (self.receiving.outstanding, self.receiving.standing) = (goes_on, goes_on);
        match received {
            Received::Bytes(buffer) | Received::More(buffer) => self.absorb(buffer),
            Received::Stopped => self.receiving.calm = 0,
            Received::Interrupted => {}
            Received::End => self.receiving.peer_finished = true,
            Received::Failed(error) => self.abort(error.into()),
        }
    }

    /// A standing receive is for a peer whose frames come whole. It cannot receive a large frame in
    /// place and it reads on through a pause, so either one stops it.
    pub(crate) fn poll_receive(&mut self) -> Option<Receive> {
        if self.receiving.peer_finished && self.phase == Phase::Lingering {
            self.abort(CloseReason::Peer);
        }
        self.intake.tidy();
        if self.receiving.paused {
            self.intake.compact();
        }
        let receiving = &mut self.receiving;
        if receiving.paused || self.phase != Phase::Open || self.intake.size() > 0 {
            receiving.calm = 0;
        }
        let calm = receiving.calm >= CALM_READS;
        if receiving.outstanding {
            return (!calm && mem::take(&mut receiving.standing)).then_some(Receive::Stop);
        }
        if receiving.paused || receiving.peer_finished || self.phase == Phase::Closed {
            return None;
        }
        (receiving.outstanding, receiving.standing) = (true, calm);
        Some(match self.tls {
            _ if calm => Receive::Standing,
            Some(_) => Receive::Once(None),
            None => Receive::Once(self.intake.lend()),
        })
    }

    /// Has a lingering socket wait for the peer's own end of stream, as for the rest of a frame.
    pub(crate) fn await_end_of_input(&mut self) {
        self.receiving.awaits_end = true;
    }

    /// Whether the peer may be left waiting to send. Linux resets a socket that is closed with input
    /// unread. But if a last receive has emptied it, its window stays shut, and the peer is told nothing.
    pub(crate) fn needs_reset(&self) -> bool {
        self.receiving.was_drained_late
    }

    /// The bytes that have arrived and have not been taken.
    #[inline]
    pub(crate) fn input(&self) -> &[u8] {
        match self.phase {
            Phase::Opening => &[],
            _ => self.intake.bytes(),
        }
    }

    /// Takes the first `len` bytes of the input, which must be there.
    #[inline(always)]
    pub(crate) fn take(&mut self, len: usize) -> Bytes {
        self.receiving.partial_since = None;
        self.intake.split(len)
    }

    /// Notes how long the frame is that the input begins with, or zero if that is unknown.
    pub(crate) fn expect(&mut self, len: usize) {
        self.intake.expect(len);
        if self.receiving.partial_since.is_none() {
            self.receiving.partial_since = Some(self.times.now);
            self.receiving.partial_number = self.receiving.partial_number.wrapping_add(1);
            // Under TLS a few bytes would hand this frame all the memory that the last was granted.
            if self.tls.is_some() {
                self.intake.compact();
            }
            // Whatever part of a pause is over by now is no part of this frame's time.
            if self.receiving.paused {
                self.times.last_toggle = self.times.now;
            }
        }
    }

    /// The number of the frame that was [expected](Self::expect) and has not been taken.
    #[inline]
    pub(crate) fn partial_frame(&self) -> Option<u32> {
        (self.receiving.partial_since).map(|_| self.receiving.partial_number)
    }

    /// The pool of its core.
    pub(crate) fn buffers(&self) -> &Buffers {
        self.intake.buffers()
    }

    pub(crate) fn frame_len(&self) -> usize {
        self.intake.frame_len()
    }

    /// See [`Intake::set_read_ahead`](crate::buffer::Intake::set_read_ahead).
    pub(crate) fn set_read_ahead(&mut self, on: bool) {
        self.intake.set_read_ahead(on);
    }

    /// The memory that the input must take on for the next receive, if any.
    pub(crate) fn input_growth(&self) -> Option<usize> {
        self.intake.growth(self.room_for_receive()?)
    }

    /// Takes on that memory now, rather than when the bytes come.
    pub(crate) fn grow_input(&mut self) {
        if let Some(room) = self.room_for_receive() {
            self.intake.grow(room);
        }
    }

    /// Discards the next `len` bytes, also those that have yet to arrive.
    pub(crate) fn skip(&mut self, len: usize) {
        self.receiving.partial_since = None;
        self.receiving.skipping = len - self.intake.skip(len);
    }

    /// Stops or resumes receiving. The input must hold no whole frame when it resumes, because the
    /// driver then borrows it to complete the partial one.
    #[inline]
    pub(crate) fn set_paused(&mut self, paused: bool) {
        let paused = paused && !self.receiving.discarding;
        if mem::replace(&mut self.receiving.paused, paused) == paused {
            return;
        }
        let before = mem::replace(&mut self.times.last_toggle, self.times.now);
        if !paused && let Some(since) = &mut self.receiving.partial_since {
            *since += self.times.now - before;
        }
    }

    #[inline]
    pub(crate) fn is_paused(&self) -> bool {
        self.receiving.paused
    }

    /// Drops the input, and all that follows it.
    pub(crate) fn discard_input(&mut self) {
        (self.receiving.discarding, self.receiving.paused) = (true, false);
        self.receiving.partial_since = None;
        self.intake.take();
    }

    /// Whether the input will never grow again.
    #[inline]
    pub(crate) fn input_has_ended(&self) -> bool {
        let receiving = &self.receiving;
        receiving.peer_finished
            || receiving.discarding
            || (self.phase == Phase::Closed && !receiving.outstanding)
    }

    /// Whether bytes have arrived that nobody has taken, or some that they announce have yet to.
    #[inline]
    pub(crate) fn is_mid_frame(&self) -> bool {
        self.intake.bytes().len() + self.intake.lent_len() > 0
            || self.receiving.skipping > 0
            || self.tls.as_ref().is_some_and(|tls| tls.is_mid_record())
    }

    #[inline]
    pub(crate) fn heard(&self) -> Heard {
        self.receiving.heard
    }

    /// A plain receive takes whatever room there is. Under TLS its plaintext is appended whole, which
    /// only a large frame has to prepare for.
    fn room_for_receive(&self) -> Option<usize> {
        match self.tls {
            _ if self.receiving.peer_finished => None,
            Some(_) => (self.frame_len() > MAX_PLAINTEXT).then_some(MAX_PLAINTEXT),
            None => Some(1),
        }
    }

    fn absorb(&mut self, buffer: Buffer) {
        self.receiving.was_drained_late |= self.phase == Phase::Closed;
        if self.receiving.discarding {
            return;
        }
        (self.times.last_read, self.receiving.is_more_coming) = (self.times.now, false);
        self.receiving.received += (buffer.len() - self.intake.lent_len()) as u64;
        self.receiving.calm = match buffer.room() {
            0 => 0,
            // Waiting for a PROXY header has ended its calm, through no fault of the peer.
            _ if self.receiving.heard == Heard::Nothing => CALM_READS,
            _ => self.receiving.calm.saturating_add(1),
        };
        if self.receiving.paused {
            let record = self.tls.as_ref().map_or(0, |_| MAX_RECORD);
            self.intake.squeeze_in(buffer.len() + record);
        }
        let opened = match self.tls {
            Some(_) => self.decrypt(&buffer),
            None => {
                self.intake.fill(buffer);
                self.read_preamble()
            }
        };
        if self.preamble().is_none() && !self.intake.bytes().is_empty() {
            self.receiving.heard = Heard::Input;
        } else if self.tls.is_some() {
            self.receiving.heard = self.receiving.heard.max(Heard::Handshake);
        }
        if self.receiving.skipping > 0 {
            self.skip(self.receiving.skipping);
        }
        if let Err(reason) = opened {
            self.close(reason, Linger::ForPeer);
            // If it was open, the frames that came before the fault are still served.
            (self.receiving.discarding, self.receiving.paused) = (true, false);
        }
    }

    fn read_preamble(&mut self) -> Result<(), CloseReason> {
        let Some(handshake) = &mut self.handshake else {
            return Ok(());
        };
        let Some(preamble) = &mut handshake.preamble else {
            return Ok(());
        };
        handshake.started.get_or_insert(self.times.now);
        match preamble.read(&mut self.intake, &mut handshake.origin)? {
            Next::Unknown => {
                (handshake.started).take_if(|_| self.intake.bytes().is_empty());
                return Ok(());
            }
            Next::Plain => self.phase = Phase::Open,
            Next::Tls(tls) => self.tls = Some(tls),
        }
        handshake.preamble = None;
        match self.tls.as_ref().and_then(|_| self.intake.take()) {
            Some(hello) => self.decrypt(&hello),
            None => Ok(()),
        }
    }

    fn decrypt(&mut self, records: &[u8]) -> Result<(), CloseReason> {
        if let Some(tls) = &mut self.tls
            && !self.receiving.peer_finished
        {
            let finished = tls.open(records, |plaintext| self.intake.extend(plaintext));
            if self.phase == Phase::Opening && !tls.is_handshaking() {
                self.phase = Phase::Open;
            }
            self.receiving.peer_finished = finished?;
        }
        Ok(())
    }
}

/// Enough that a connection with large frames now and then seldom pays for a cancellation.
const CALM_READS: u8 = 4;
/// What one receive can decrypt to: its own bytes, and the record that it completes.
const MAX_PLAINTEXT: usize = RECEIVE_SIZE + MAX_RECORD;
