//! A connection's state, with no I/O and no clock in it.

mod calls;
mod frames;
mod outbox;
mod preamble;
mod receive;
mod settings;
mod timing;
mod tls;

use std::io;
use std::net::{Shutdown, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use self::calls::Calls;
pub(crate) use self::calls::{Call, Outgoing};
pub(crate) use self::frames::Incoming;
pub(crate) use self::outbox::Transmit;
use self::outbox::{Outbox, Receipt};
pub(crate) use self::preamble::{Preamble, diagnose};
use self::receive::Receiving;
pub(crate) use self::receive::{Receive, Received};
pub use self::settings::ConnectionSettings;
use self::timing::Timing;
pub(crate) use self::tls::Tls;
use crate::CloseReason;
use crate::buffer::{Buffers, Intake};
use crate::protocol::Output;

/// One end of a connection, the same for clients and servers.
///
/// Tell it the time with [`set_time`](Self::set_time), then what happened with the `handle_*`
/// methods. Afterwards ask what it wants, in this order: [`poll_request`](Self::poll_request) until
/// there is none, [`poll_transmit`](Self::poll_transmit), [`poll_receive`](Self::poll_receive),
/// [`poll_shutdown`](Self::poll_shutdown) and [`deadline`](Self::deadline).
pub(crate) struct Connection {
    settings: Arc<ConnectionSettings>,
    /// Whether we made the connection, and so can replace it with another.
    dialed: bool,
    phase: Phase,
    reason: Option<CloseReason>,
    timing: Timing,
    preamble: Option<Preamble>,
    tls: Option<Box<Tls>>,
    origin: Option<SocketAddr>,

    intake: Intake,
    /// What is left of a frame that is being discarded.
    skipping: usize,
    receiving: Receiving,
    heard: bool,
    peer_finished: bool,
    /// Whether unsent replies passed the high watermark and are not yet back at the low one.
    congested: bool,
    /// Whether reading waits for replies that are on their way through the core's inbox.
    held: bool,
    unanswered: usize,
    unanswered_bytes: usize,
    unmatched_replies: u64,

    outbox: Outbox,
    calls: Calls,
    /// Set once the connection is to close when its work is done.
    winding_down: Option<CloseReason>,
    /// Whether it stays only to write TLS's `close_notify`.
    stopping: bool,
    shutdown: Option<Shutdown>,
}

impl Connection {
    pub(crate) fn new(
        settings: Arc<ConnectionSettings>,
        opening: Opening,
        buffers: &Buffers,
        now: Instant,
    ) -> Self {
        let dialed = matches!(opening, Opening::Dialed(_));
        let (preamble, tls) = match opening {
            Opening::Accepted(preamble) => ((!preamble.is_empty()).then_some(preamble), None),
            Opening::Dialed(tls) => (None, tls),
        };
        Self {
            settings,
            dialed,
            phase: match preamble.is_some() || tls.is_some() {
                true => Phase::Opening,
                false => Phase::Open,
            },
            reason: None,
            timing: Timing::new(now),
            preamble,
            tls,
            origin: None,
            intake: Intake::new(buffers.clone()),
            skipping: 0,
            receiving: Receiving::default(),
            heard: false,
            peer_finished: false,
            congested: false,
            held: false,
            unanswered: 0,
            unanswered_bytes: 0,
            unmatched_replies: 0,
            outbox: Outbox::new(buffers.clone()),
            calls: Calls::default(),
            winding_down: None,
            stopping: false,
            shutdown: None,
        }
    }

    pub(crate) fn set_time(&mut self, now: Instant) {
        self.timing.now = now;
    }

    pub(crate) fn now(&self) -> Instant {
        self.timing.now
    }

    /// Takes back what [`Self::poll_transmit`] gave out, advanced by what was written.
    pub(crate) fn handle_sent(&mut self, output: Box<Output>, result: io::Result<()>) {
        if self.phase == Phase::Closed {
            return self.outbox.forget_transmit();
        }
        if self.outbox.handle_sent(output) {
            self.timing.note_write();
        }
        while let Some(receipt) = self.outbox.poll_receipt() {
            match receipt {
                Receipt::Oneway(id) => self.calls.written(id),
                Receipt::Reply(written) => _ = written.send(()),
            }
        }
        self.congested &= self.outbox.unsent_replies() > self.settings.low_watermark;
        if let Err(error) = result {
            self.abort(error.into());
        }
    }

    pub(crate) fn poll_transmit(&mut self) -> Option<Transmit> {
        // The peer's last requests have been served now.
        if self.peer_finished && !self.is_paused() {
            self.close(CloseReason::Peer);
        }
        if self.phase == Phase::Open {
            let limit = self.settings.high_watermark;
            self.calls.admit(&mut self.outbox, limit, self.timing.now);
        }
        self.close_if_done();
        if self.phase > Phase::Flushing || self.outbox.is_transmitting() {
            return None;
        }
        let flushing = self.phase == Phase::Flushing;
        if let Some(tls) = &mut self.tls
            && flushing
            && self.outbox.unsent() == 0
        {
            tls.say_goodbye();
        }
        let transmit = self.outbox.poll_transmit(self.tls.as_deref_mut());
        if transmit.is_some() {
            self.timing.note_transmit();
        } else if self.stopping {
            self.abort(CloseReason::Stopped);
        } else if flushing {
            self.phase = Phase::Lingering;
            self.shutdown = Some(Shutdown::Write);
            self.timing.note_transmit();
        }
        transmit
    }

    pub(crate) fn poll_shutdown(&mut self) -> Option<Shutdown> {
        self.shutdown.take()
    }

    /// Closes once what is queued has been written. Calls in flight fail now.
    ///
    /// Input is read and discarded until the peer closes too, or for a moment at most: closing a
    /// socket with unread input resets it, which could destroy our last replies.
    pub(crate) fn close(&mut self, reason: CloseReason) {
        if self.phase < Phase::Flushing {
            self.end(Phase::Flushing, reason, self.outbox.end());
        }
    }

    /// Closes now, discarding what is queued.
    pub(crate) fn abort(&mut self, reason: CloseReason) {
        if self.phase < Phase::Closed {
            self.end(Phase::Closed, reason, self.outbox.released());
            self.outbox.discard();
            self.shutdown = Some(Shutdown::Both);
        }
    }

    /// Like [`Self::abort`], but if that would cut nothing off, TLS gets a moment to say goodbye.
    pub(crate) fn stop(&mut self, reason: CloseReason) {
        self.stopping = self.tls.is_some()
            && matches!(self.phase, Phase::Open | Phase::Flushing)
            && self.outbox.released() == self.outbox.end();
        match self.stopping {
            true => self.close(reason),
            false => self.abort(reason),
        }
    }

    /// Closes once no call is in flight either way, and the peer has sent nothing for `quiet`.
    pub(crate) fn wind_down(&mut self, reason: CloseReason, quiet: Duration) {
        if self.winding_down.is_none() {
            self.winding_down = Some(reason);
            self.timing.await_quiet(quiet);
        }
    }

    pub(crate) fn winding_down(&self) -> Option<&CloseReason> {
        self.winding_down.as_ref()
    }

    /// Whether it is winding down because its server or client is stopping.
    pub(crate) fn is_draining(&self) -> bool {
        matches!(self.winding_down, Some(CloseReason::Stopped))
    }

    /// Whether the handshakes are over and the connection has not begun to close.
    pub(crate) fn is_open(&self) -> bool {
        self.phase == Phase::Open
    }

    /// Why the connection is closing or closed.
    pub(crate) fn close_reason(&self) -> Option<&CloseReason> {
        self.reason.as_ref()
    }

    /// Whether it is closed and the driver holds nothing of it, so that the socket can go.
    pub(crate) fn is_finished(&self) -> bool {
        self.phase == Phase::Closed && !self.receiving.outstanding && !self.outbox.is_transmitting()
    }

    /// The source that a PROXY header announced.
    pub(crate) fn origin(&self) -> Option<SocketAddr> {
        self.origin
    }

    /// The peer's certificate chain, if the connection uses TLS.
    pub(crate) fn peer_certificates(&self) -> Option<Vec<Bytes>> {
        self.tls.as_ref().map(|tls| tls.peer_certificates())
    }

    pub(crate) fn load(&self) -> Load {
        let (unsent, output) = match self.phase {
            Phase::Closed => (0, 0),
            Phase::Opening if self.tls.is_some() => (0, MAX_HANDSHAKE),
            _ => (self.outbox.unsent(), self.outbox.memory()),
        };
        Load {
            memory: self.intake.size() + output + self.unanswered_bytes,
            written: self.outbox.written(),
            unanswered_bytes: self.unanswered_bytes,
            unmatched_replies: self.unmatched_replies,
            gauges: Gauges {
                writable: unsent < self.settings.high_watermark,
                heard: self.heard,
                pending_calls: self.calls.len(),
                unanswered: self.unanswered,
            },
        }
    }

    fn close_if_done(&mut self) {
        if self.winding_down.is_some()
            && self.quiet_deadline().is_some_and(|at| at <= self.now())
            && let Some(reason) = self.winding_down.clone()
        {
            self.close(reason);
        }
    }

    fn end(&mut self, phase: Phase, reason: CloseReason, may_leave: u64) {
        self.phase = phase;
        self.intake.take();
        self.calls
            .close(self.reason.get_or_insert(reason), may_leave);
    }
}

/// How a connection begins.
pub(crate) enum Opening {
    Accepted(Preamble),
    Dialed(Option<Box<Tls>>),
}

/// What a connection holds and has done, for budgets and metrics.
#[derive(Clone, Copy, Default)]
pub(crate) struct Load {
    pub(crate) memory: usize,
    pub(crate) written: u64,
    pub(crate) unanswered_bytes: usize,
    pub(crate) unmatched_replies: u64,
    pub(crate) gauges: Gauges,
}

/// The part of [`Load`] that other threads get to see.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Gauges {
    pub(crate) writable: bool,
    /// Whether the peer has sent anything but a PROXY header.
    pub(crate) heard: bool,
    pub(crate) pending_calls: usize,
    pub(crate) unanswered: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Phase {
    /// Before the end of the PROXY header and the TLS handshake.
    Opening,
    Open,
    /// Closing, with output left to write.
    Flushing,
    /// Closing, and waiting for the peer to do the same.
    Lingering,
    Closed,
}

/// What rustls may buffer of a handshake, which it does not report.
const MAX_HANDSHAKE: usize = 64 << 10;
