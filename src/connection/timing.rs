//! Every way in which a connection can run out of time.

use std::time::{Duration, Instant};

use super::{Connection, Phase};
use crate::CloseReason;
use crate::units::{after, limit_after};

impl Connection {
    /// When [`Self::handle_timeout`] is next needed.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        [
            self.calls.next_scan(),
            self.idle_deadline(),
            self.write_deadline(),
            self.read_deadline(),
            self.handshake_deadline(),
            self.quiet_deadline(),
            self.heartbeat_deadline(),
            self.silence_deadline(),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    pub(crate) fn handle_timeout(&mut self) {
        let now = self.timing.now;
        let due = |deadline: Option<Instant>| deadline.is_some_and(|at| at <= now);
        if due(self.calls.next_scan())
            && let Some(sent) = self.calls.scan(now)
            && self.timing.note_unanswered(sent) >= STRIKES
            && self.dialed
        {
            self.wind_down(CloseReason::Unresponsive, Duration::ZERO);
        }
        if due(self.write_deadline()) {
            self.abort(CloseReason::WriteStalled(self.settings.stall_timeout));
        } else if due(self.read_deadline()) {
            self.abort(CloseReason::ReadStalled(self.settings.stall_timeout));
        } else if due(self.handshake_deadline()) {
            let limit = self.settings.handshake_timeout;
            let text = format!("the handshake took longer than {limit:?}");
            self.abort(CloseReason::Handshake(text));
        } else if due(self.silence_deadline()) {
            self.abort(CloseReason::Unresponsive);
        } else if due(self.idle_deadline()) {
            self.close(CloseReason::Idle(self.settings.idle_timeout));
        } else if due(self.heartbeat_deadline()) {
            self.timing.last_heartbeat = now;
            self.timing.heartbeat_due = self.outbox.unsent() < self.settings.high_watermark;
        }
    }

    /// Goes on lingering, within `stall_timeout`, while the kernel still has our bytes to deliver.
    pub(crate) fn linger_while(&mut self, undelivered: impl FnOnce() -> bool) {
        let limit = limit_after(self.timing.last_write, self.settings.stall_timeout);
        if self.phase == Phase::Lingering && limit.is_none_or(|at| self.now() < at) && undelivered()
        {
            self.timing.note_transmit();
        }
    }

    /// Starts heartbeats, unless `interval` is zero.
    pub(crate) fn start_heartbeats(&mut self, interval: Duration) {
        self.timing.heartbeat = interval;
    }

    /// Whether the owner should now send a heartbeat, which takes knowing the protocol.
    pub(crate) fn poll_heartbeat(&mut self) -> bool {
        std::mem::take(&mut self.timing.heartbeat_due)
    }

    /// When a connection that is winding down may close.
    pub(super) fn quiet_deadline(&self) -> Option<Instant> {
        let (since, quiet) = self.timing.quiet?;
        let done = self.calls.is_empty() && self.unanswered == 0 && self.phase <= Phase::Open;
        let mid_request = !quiet.is_zero() && (self.intake.size() > 0 || self.timing.paused);
        (done && !mid_request).then(|| after(since.max(self.timing.last_read), quiet))
    }

    /// A connection that waits for replies is not idle: those calls have deadlines of their own.
    fn idle_deadline(&self) -> Option<Instant> {
        let active = self.timing.last_read.max(self.timing.last_write);
        (self.phase <= Phase::Open && self.calls.is_empty())
            .then(|| limit_after(active, self.settings.idle_timeout))?
    }

    fn write_deadline(&self) -> Option<Instant> {
        let limit = match self.phase {
            Phase::Closed => return None,
            Phase::Lingering => LINGER,
            Phase::Flushing if self.stopping => LINGER,
            _ if self.outbox.is_transmitting() => self.settings.stall_timeout,
            _ => return None,
        };
        limit_after(self.timing.last_transmit, limit)
    }

    fn read_deadline(&self) -> Option<Instant> {
        let mid_frame = self.intake.size() > 0 || self.skipping > 0;
        (mid_frame && self.phase == Phase::Open)
            .then(|| limit_after(self.timing.listening_since()?, self.settings.stall_timeout))?
    }

    /// An accepted connection that has not sent a byte is merely idle.
    fn handshake_deadline(&self) -> Option<Instant> {
        let start = match self.phase {
            Phase::Opening if self.dialed => self.timing.opened,
            Phase::Opening => self.timing.first_read?,
            _ => return None,
        };
        limit_after(start, self.settings.handshake_timeout)
    }

    fn heartbeat_deadline(&self) -> Option<Instant> {
        let timing = &self.timing;
        let silent_since = timing.last_read.min(timing.last_write);
        (self.phase == Phase::Open)
            .then(|| limit_after(silent_since.max(timing.last_heartbeat), timing.heartbeat))?
    }

    fn silence_deadline(&self) -> Option<Instant> {
        let interval = self.timing.heartbeat;
        if interval.is_zero() || self.phase != Phase::Open {
            return None;
        }
        let limit = self.settings.heartbeat_timeout;
        let limit = limit.unwrap_or(interval.saturating_mul(3));
        limit_after(self.timing.listening_since()?, limit)
    }
}

/// When things last happened.
pub(super) struct Timing {
    pub(super) now: Instant,
    opened: Instant,
    pub(super) first_read: Option<Instant>,
    last_read: Instant,
    last_write: Instant,
    last_transmit: Instant,
    last_heartbeat: Instant,
    last_resumed: Instant,
    paused: bool,
    heartbeat: Duration,
    heartbeat_due: bool,
    /// Timeouts in a row with nothing read, and when the last of them was counted.
    strikes: (u32, Instant),
    quiet: Option<(Instant, Duration)>,
}

impl Timing {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            now,
            opened: now,
            first_read: None,
            last_read: now,
            last_write: now,
            last_transmit: now,
            last_heartbeat: now,
            last_resumed: now,
            paused: false,
            heartbeat: Duration::ZERO,
            heartbeat_due: false,
            strikes: (0, now),
            quiet: None,
        }
    }

    pub(super) fn note_read(&mut self) {
        self.first_read.get_or_insert(self.now);
        self.last_read = self.now;
        self.strikes = (0, self.now);
    }

    pub(super) fn note_write(&mut self) {
        self.last_write = self.now;
    }

    pub(super) fn note_transmit(&mut self) {
        self.last_transmit = self.now;
    }

    pub(super) fn note_paused(&mut self, paused: bool) {
        if self.paused && !paused {
            self.last_resumed = self.now;
        }
        self.paused = paused;
    }

    pub(super) fn await_quiet(&mut self, quiet: Duration) {
        self.quiet = Some((self.now, quiet));
    }

    /// Counts a timeout of a call sent at `sent`. Calls that were in flight together count once.
    fn note_unanswered(&mut self, sent: Instant) -> u32 {
        if sent >= self.strikes.1 {
            self.strikes = (self.strikes.0 + 1, self.now);
        }
        self.strikes.0
    }

    /// Since when silence is the peer's doing. It is not while we have stopped reading.
    fn listening_since(&self) -> Option<Instant> {
        (!self.paused).then(|| self.last_read.max(self.last_resumed))
    }
}

/// How long a closing connection waits for the peer to close too.
const LINGER: Duration = Duration::from_secs(1);
/// Timeouts in a row, with nothing read between them, after which a client replaces a connection.
const STRIKES: u32 = 3;
