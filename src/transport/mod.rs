//! One connection's bytes: PROXY, TLS, reassembly, the send queue, watermarks and closing.
//!
//! It does no I/O, reads no clock, and knows nothing of ids or requests.

mod deadlines;
mod outbox;
mod preamble;
mod receive;
mod settings;
mod tls;

use std::io;
use std::net::{Shutdown, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use self::deadlines::Times;
use self::outbox::Outbox;
pub(crate) use self::outbox::{Traffic, Transmit};
pub(crate) use self::preamble::{Preamble, diagnose};
use self::receive::Receiving;
pub(crate) use self::receive::{Heard, Receive};
pub use self::settings::ConnectionSettings;
use self::tls::Tls;
use crate::CloseReason;
use crate::buffer::{Buffers, Intake, Output, UnreadableFile};
use crate::driver::Progress;
use crate::units::Instant;

/// One end of a byte stream, the same for clients and servers.
///
/// Tell it the time with [`set_time`](Self::set_time), then what happened with the `handle_*`
/// methods. Take its [`input`](Self::input) and [`write`](Self::write) to it. Then ask what it wants,
/// in this order: [`poll_transmit`](Self::poll_transmit), [`poll_receive`](Self::poll_receive),
/// [`poll_shutdown`](Self::poll_shutdown) and [`deadline`](Self::deadline).
///
/// The two directions end apart. Whatever becomes of the sending side, input is kept until
/// [`discard_input`](Self::discard_input), because it may hold requests that nobody will send again.
pub(crate) struct Transport {
    settings: Arc<ConnectionSettings>,
    phase: Phase,
    reason: Option<Box<CloseReason>>,
    times: Times,
    handshake: Option<Box<Handshake>>,
    tls: Option<Box<Tls>>,

    intake: Intake,
    receiving: Receiving,

    outbox: Outbox,
    /// Whether unsent replies passed the high watermark and are not yet back at the low one.
    congested: bool,
    linger: Linger,
    shutdown: Option<Shutdown>,
    wants_keep_alive: bool,
    has_unreadable_file: bool,
    is_cut_off: bool,
    is_dialed: bool,
    has_lost_marked: bool,
}

impl Transport {
    pub(crate) fn new(
        settings: Arc<ConnectionSettings>,
        opening: Opening,
        buffers: &Buffers,
        now: Instant,
    ) -> Self {
        let is_dialed = matches!(opening, Opening::Dialed(_));
        let (preamble, tls) = match opening {
            Opening::Accepted(preamble) => ((!preamble.is_empty()).then_some(preamble), None),
            Opening::Dialed(tls) => (None, tls.map(|session| Tls::new(*session))),
        };
        let handshake = (preamble.is_some() || tls.is_some()).then(|| Handshake {
            preamble,
            started: tls.as_ref().map(|_| now),
            origin: None,
        });
        Self {
            settings,
            phase: match handshake {
                Some(_) => Phase::Opening,
                None => Phase::Open,
            },
            reason: None,
            times: Times::new(now),
            handshake: handshake.map(Box::new),
            tls,
            intake: Intake::new(buffers.clone()),
            receiving: Receiving::new(),
            outbox: Outbox::new(buffers.clone()),
            congested: false,
            linger: Linger::ForPeer,
            shutdown: None,
            wants_keep_alive: false,
            has_unreadable_file: false,
            is_cut_off: false,
            is_dialed,
            has_lost_marked: false,
        }
    }

    /// Queues a frame, all or nothing, and returns its length. That is zero once it cannot be sent.
    #[inline(always)]
    pub(crate) fn write<E>(
        &mut self,
        traffic: Traffic,
        encode: impl FnOnce(&mut Output) -> Result<(), E>,
    ) -> Result<usize, E> {
        if self.phase != Phase::Open {
            std::hint::cold_path();
            return Ok(0);
        }
        let len = self.outbox.write(traffic, encode);
        self.congested |= self.outbox.unsent_replies() > self.settings.high_watermark;
        len
    }

    /// Takes back what [`Self::poll_transmit`] gave out, advanced by what was written.
    pub(crate) fn handle_sent(&mut self, output: Box<Output>, result: io::Result<()>) {
        let cause = result.as_ref().err().and_then(io::Error::get_ref);
        if self.is_writing() && cause.is_some_and(|it| it.is::<UnreadableFile>()) {
            self.has_unreadable_file = true;
            self.outbox.handle_unreadable(output);
        } else if result.is_err() || !self.is_writing() {
            // After another failure the output's length says nothing: a file job that panicked returns none.
            self.outbox.forget_transmit();
        } else if self.outbox.handle_sent(output) {
            self.times.last_write = self.times.now;
        }
        self.congested &= self.outbox.unsent_replies() > self.settings.low_watermark;
        if let Err(error) = result {
            // What the peer wrote before it reset the connection can still be read.
            self.reason.get_or_insert_with(|| Box::new(error.into()));
            self.stop_sending(Phase::Lingering, Shutdown::Write);
        }
    }

    pub(crate) fn poll_transmit(&mut self) -> Option<Transmit> {
        if self.phase > Phase::Flushing || self.outbox.is_transmitting() {
            return None;
        }
        // At the limit itself rustls would end the stream in mid-frame.
        if self.tls.as_ref().is_some_and(|tls| tls.nears_limit(64)) {
            self.close(CloseReason::RecordLimit, Linger::ForPeer);
        }
        let flushing = self.phase == Phase::Flushing;
        // A goodbye that a sender leaves unread costs it its last requests as it closes. A bare FIN does not.
        if let Some(tls) = &mut self.tls
            && flushing
            && !self.receiving.awaits_end
            && self.outbox.unsent() == 0
        {
            tls.say_goodbye();
        }
        let transmit = self.outbox.poll_transmit(self.tls.as_deref_mut());
        if transmit.is_some() {
            self.times.last_transmit = self.times.now;
        } else if flushing && self.linger == Linger::Never {
            self.stop_sending(Phase::Closed, Shutdown::Both);
        } else if flushing {
            self.stop_sending(Phase::Lingering, Shutdown::Write);
        }
        transmit
    }

    #[inline]
    pub(crate) fn poll_shutdown(&mut self) -> Option<Shutdown> {
        self.shutdown.take()
    }

    /// Asks for TCP keep-alive probes, unless the settings have turned them on already.
    pub(crate) fn keep_alive(&mut self) {
        self.wants_keep_alive = self.settings.tcp_keep_alive.is_zero();
    }

    /// After a timeout, the idle time from which the socket should now send such probes.
    pub(crate) fn poll_keep_alive(&mut self) -> Option<Duration> {
        std::mem::take(&mut self.wants_keep_alive).then_some(self.settings.idle_timeout)
    }

    /// Whether we gave the peer up with data on its way, in either direction. Its reason for closing does not tell.
    pub(crate) fn poll_cut_off(&mut self) -> bool {
        std::mem::take(&mut self.is_cut_off)
    }

    /// Takes a last look at the socket. Bytes that crossed the peer's close show nowhere else.
    pub(crate) fn handle_detach(&mut self, progress: impl FnOnce() -> Option<Progress>) {
        // A server's subscribers leave among its pushes all the time.
        let last = (self.is_dialed && self.outbox.has_mark())
            .then(progress)
            .flatten();
        let lost = last.and_then(|it| it.undelivered.filter(|_| it.has_ended));
        self.has_lost_marked = lost.is_some_and(|(bytes, _)| bytes > self.outbox.after_mark);
    }

    /// Whether a client's connection ended with output that was [marked](Self::mark_to_deliver) and never acknowledged.
    pub(crate) fn poll_lost_marked(&mut self) -> bool {
        std::mem::take(&mut self.has_lost_marked)
    }

    /// Ends our side once what is queued has been written. A later call can only shorten the `linger`.
    pub(crate) fn close(&mut self, reason: CloseReason, linger: Linger) {
        if self.phase == Phase::Opening {
            self.discard_input();
        }
        self.reason.get_or_insert_with(|| reason.into());
        self.phase = self.phase.max(Phase::Flushing);
        self.linger = self.linger.min(linger);
        self.congested = false;
    }

    /// Closes now, discarding what is queued.
    pub(crate) fn abort(&mut self, reason: CloseReason) {
        self.close(reason, Linger::Never);
        self.stop_sending(Phase::Closed, Shutdown::Both);
    }

    /// Notes that the peer must get all that has been written so far.
    pub(crate) fn mark_to_deliver(&mut self) {
        self.outbox.after_mark = 0;
    }

    /// Like [`Self::abort`], but keeps the socket until the peer has what was [marked](Self::mark_to_deliver).
    /// Closed, it would answer the peer's next byte with a reset, and drop that.
    pub(crate) fn deliver_and_abort(&mut self, reason: CloseReason) {
        let has_unwritten = self.is_writing() && self.written() < self.queued();
        self.is_cut_off |= reason.is_fault() && (has_unwritten || self.is_mid_frame());
        if !self.outbox.has_mark() {
            return self.abort(reason);
        }
        self.close(reason, Linger::ForMarked);
        self.stop_sending(Phase::Lingering, Shutdown::Write);
        self.discard_input();
    }

    /// Like [`Self::abort`], but if that would cut nothing off, TLS gets a moment to say goodbye.
    pub(crate) fn stop(&mut self, reason: CloseReason) {
        let says_goodbye = self.tls.is_some()
            && matches!(self.phase, Phase::Open | Phase::Flushing)
            && self.outbox.released() == self.outbox.end();
        match says_goodbye {
            true => self.close(reason, Linger::Never),
            false => self.abort(reason),
        }
    }

    /// Whether the handshakes are over and our side has not begun to close.
    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        self.phase == Phase::Open
    }

    /// Whether it is open, or has opened and failed with input in between.
    pub(crate) fn has_opened(&self) -> bool {
        self.is_open() || !self.input().is_empty()
    }

    /// Whether the next bytes may belong to a TLS handshake.
    #[inline]
    pub(crate) fn shakes_hands(&self) -> bool {
        self.phase == Phase::Opening
            && (self.tls.is_some() || self.preamble().is_some_and(|it| it.tls.is_some()))
    }

    /// Whether its keys are nearly used up, so that it should end at the next good moment.
    #[inline]
    pub(crate) fn nears_record_limit(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.nears_limit(8))
    }

    /// Why our side is closing or closed.
    #[inline]
    pub(crate) fn close_reason(&self) -> Option<&CloseReason> {
        self.reason.as_deref()
    }

    /// Whether bytes that are queued may still be written.
    pub(crate) fn is_writing(&self) -> bool {
        self.phase <= Phase::Flushing
    }

    /// Whether it is closing, with output left to write or marked output to deliver.
    #[inline]
    pub(crate) fn is_flushing(&self) -> bool {
        self.phase == Phase::Flushing
            || (self.phase == Phase::Lingering && self.linger == Linger::ForMarked)
    }

    /// Whether it is closed and the driver holds nothing of it, so that the socket can go.
    #[inline]
    pub(crate) fn is_finished(&self) -> bool {
        self.phase == Phase::Closed && !self.receiving.outstanding && !self.outbox.is_transmitting()
    }

    /// The position in the outgoing stream at which the last queued frame ends.
    pub(crate) fn queued(&self) -> u64 {
        self.outbox.end()
    }

    /// The position up to which the kernel has taken the stream.
    #[inline]
    pub(crate) fn written(&self) -> u64 {
        self.outbox.written()
    }

    /// Whether sending has ended at a file that could not be read.
    pub(crate) fn has_unreadable_file(&self) -> bool {
        self.has_unreadable_file
    }

    /// The position beyond which nothing will ever reach the peer's application.
    pub(crate) fn may_leave(&self) -> u64 {
        match self.is_writing() {
            _ if self.tls.as_ref().is_some_and(|tls| tls.was_refused) => 0,
            true => self.outbox.end(),
            false => self.outbox.released(),
        }
    }

    #[inline]
    pub(crate) fn is_congested(&self) -> bool {
        self.congested
    }

    #[inline]
    pub(crate) fn unsent_replies(&self) -> usize {
        self.outbox.unsent_replies()
    }

    /// Whether our own unsent requests are below the high watermark.
    pub(crate) fn takes_requests(&self) -> bool {
        self.is_open() && self.outbox.unsent_requests() < self.settings.high_watermark
    }

    /// Whether everything unsent is below the high watermark.
    #[inline]
    pub(crate) fn is_writable(&self) -> bool {
        self.outbox.unsent() < self.settings.high_watermark
    }

    #[inline]
    pub(crate) fn input_memory(&self) -> usize {
        let shakes_hands = self.phase == Phase::Opening && self.tls.is_some();
        self.intake.size() + usize::from(shakes_hands) * MAX_HANDSHAKE
    }

    #[inline]
    pub(crate) fn output_memory(&self) -> usize {
        self.outbox.memory()
    }

    /// The part of that which is our own requests.
    #[inline]
    pub(crate) fn request_memory(&self) -> usize {
        self.outbox.request_memory()
    }

    #[inline]
    pub(crate) fn settings(&self) -> &ConnectionSettings {
        &self.settings
    }

    /// Once it is open, the source that a PROXY header announced.
    pub(crate) fn take_origin(&mut self) -> Option<SocketAddr> {
        self.handshake
            .take_if(|_| self.phase != Phase::Opening)?
            .origin
    }

    /// The peer's certificate chain, if the connection uses TLS.
    pub(crate) fn peer_certificates(&self) -> Option<Vec<Bytes>> {
        self.tls.as_ref().map(|tls| tls.peer_certificates())
    }

    #[inline]
    fn preamble(&self) -> Option<&Preamble> {
        self.handshake.as_ref()?.preamble.as_ref()
    }

    fn stop_sending(&mut self, phase: Phase, how: Shutdown) {
        debug_assert!(self.reason.is_some(), "every close has a reason");
        if self.phase == Phase::Opening {
            self.discard_input();
        }
        if self.phase < phase {
            (self.phase, self.shutdown, self.congested) = (phase, Some(how), false);
            self.times.last_transmit = self.times.now;
            self.outbox.discard();
        }
    }
}

/// How a connection begins.
pub(crate) enum Opening {
    Accepted(Preamble),
    Dialed(Option<Box<rustls::ClientConnection>>),
}

/// What is needed only until a connection is open.
struct Handshake {
    /// `None` once it is known whether TLS follows.
    preamble: Option<Preamble>,
    /// An accepted connection that has sent nothing, or only a whole PROXY header, has none: it is merely idle.
    started: Option<Instant>,
    origin: Option<SocketAddr>,
}

/// How long the socket stays after our last byte has been written. Closing one that has unread
/// input resets it, which destroys whatever the kernel has yet to deliver.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Linger {
    Never,
    /// Until the peer has acknowledged what was marked.
    ForMarked,
    /// Until the peer has acknowledged everything.
    ForDelivery,
    /// Also until the peer has closed too, or has been silent for a second and some round trips.
    ForPeer,
}

/// The state of the sending side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    /// Before the end of the PROXY header and the TLS handshake.
    Opening,
    Open,
    /// Closing, with output left to write.
    Flushing,
    /// Our side has ended, and the peer's has not.
    Lingering,
    Closed,
}

/// What rustls may buffer of a handshake, which it does not report.
const MAX_HANDSHAKE: usize = 64 << 10;

#[cfg(test)]
mod tests;
