//! The ways in which a byte stream can run out of time.

use std::time::Duration;

use super::{Linger, Phase, Transport};
use crate::CloseReason;
use crate::driver::Progress;
use crate::units::{Instant, earliest, limit_after};

/// When things last happened.
pub(super) struct Times {
    pub(super) now: Instant,
    /// When bytes last arrived, or were found to be waiting.
    pub(super) last_read: Instant,
    /// When reading last paused or resumed.
    pub(super) last_toggle: Instant,
    /// When the kernel last took bytes of ours, or was found to have delivered some.
    pub(super) last_write: Instant,
    /// When the driver was last given output, or our side ended.
    pub(super) last_transmit: Instant,
}

impl Times {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            now,
            last_read: now,
            last_toggle: now,
            last_write: now,
            last_transmit: now,
        }
    }
}

impl Transport {
    #[inline]
    pub(crate) fn set_time(&mut self, now: Instant) {
        self.times.now = now;
    }

    #[inline]
    pub(crate) fn now(&self) -> Instant {
        self.times.now
    }

    #[inline]
    pub(crate) fn last_read(&self) -> Instant {
        self.times.last_read
    }

    #[inline]
    pub(crate) fn last_write(&self) -> Instant {
        self.times.last_write
    }

    /// Since when silence is the peer's doing. It is not while we have stopped reading.
    #[inline]
    pub(crate) fn silent_since(&self) -> Option<Instant> {
        (!self.receiving.paused).then(|| self.times.last_read.max(self.times.last_toggle))
    }

    /// When [`Self::handle_timeout`] is next needed.
    #[inline]
    pub(crate) fn deadline(&self) -> Option<Instant> {
        match self.phase {
            Phase::Opening => earliest(self.write_deadline(), self.handshake_deadline()),
            Phase::Open | Phase::Flushing => earliest(self.write_deadline(), self.read_deadline()),
            Phase::Lingering => self.linger_deadline(),
            Phase::Closed => None,
        }
    }

    /// From when the peer has sat on memory that others could claim. It has `stall_timeout` in all for
    /// a frame, and a few seconds at a time to send more of that or to take some of its output.
    pub(crate) fn overdue_at(&self) -> Option<Instant> {
        let frame = self.receiving.partial_since.zip(self.silent_since());
        let frame = frame.and_then(|(since, silent_since)| {
            let in_all = limit_after(since, self.settings.stall_timeout);
            earliest(in_all, Some(silent_since.max(since) + PROGRESS_WITHIN))
        });
        let holds_output = self.outbox.is_transmitting() && self.output_memory() > HELD_OUTPUT;
        let output = holds_output.then(|| self.last_progress() + PROGRESS_WITHIN);
        earliest(frame, output).filter(|_| self.phase < Phase::Closed)
    }

    /// `progress` asks the kernel, if there is one. Timers fire ahead of completions, so on a core that
    /// is behind only the kernel can tell what the peer has done.
    pub(crate) fn handle_timeout(&mut self, progress: impl FnOnce() -> Option<Progress>) {
        let (now, stall) = (self.times.now, self.settings.stall_timeout);
        let progress = progress();
        progress.inspect(|it| self.note_progress(it));
        let spare = match self.linger {
            Linger::ForMarked => self.outbox.after_mark,
            _ => 0,
        };
        let undelivered = progress.and_then(|it| it.undelivered);
        let due = |deadline: Option<Instant>| deadline.is_some_and(|at| at <= now);
        if !due(self.deadline()) {
            return;
        }
        if self.phase == Phase::Lingering
            && !due(limit_after(self.times.last_write, stall))
            && undelivered.is_some_and(|(bytes, _)| bytes > spare)
        {
            self.times.last_transmit = now + DELIVERY_CHECK;
        } else if self.phase == Phase::Lingering || due(self.write_deadline()) {
            self.has_lost_output = self.is_flushing() && self.linger != Linger::Never;
            self.abort(CloseReason::WriteStalled(stall));
        } else if self.phase == Phase::Opening {
            let limit = self.settings.handshake_timeout;
            let text = format!("the handshake took longer than {limit:?}");
            self.abort(CloseReason::Handshake(text));
        } else {
            self.abort(CloseReason::ReadStalled(stall));
        }
    }

    fn note_progress(&mut self, progress: &Progress) {
        let (times, receiving) = (&mut self.times, &mut self.receiving);
        let is_reading = receiving.outstanding && !receiving.discarding;
        // These are in the socket, or in a completion that the core has yet to get to.
        let unseen = progress.received.saturating_sub(receiving.received);
        if is_reading && unseen > 0 {
            times.last_read = times.now;
        }
        // With this much of a frame unseen it is we who are slow, so its time starts again. A few bytes
        // would not show that, since a trickler's can be waiting too.
        let enough = self.intake.missing().map_or(PLENTY, |it| it.min(PLENTY));
        if is_reading && !receiving.paused && unseen >= enough as u64 {
            receiving.partial_since = receiving.partial_since.and(Some(times.now));
        }
        let taken = match progress.undelivered {
            // The kernel takes more only when a third of its buffer is free, and for a slow peer that
            // can be a long time in which it makes steady progress.
            Some((_, ago)) if self.outbox.is_transmitting() || self.phase == Phase::Lingering => {
                times.now.checked_sub(ago)
            }
            // The peer has all that it was given, so the send waits for us.
            None if self.phase <= Phase::Flushing && self.outbox.is_sending_memory() => {
                Some(times.now)
            }
            _ => None,
        };
        times.last_write = times.last_write.max(taken.unwrap_or(times.last_write));
    }

    #[inline]
    fn write_deadline(&self) -> Option<Instant> {
        let limit = match self.linger {
            Linger::Never => LINGER,
            _ => self.settings.stall_timeout,
        };
        (self.outbox.is_transmitting()).then(|| limit_after(self.last_progress(), limit))?
    }

    #[inline]
    fn last_progress(&self) -> Instant {
        self.times.last_transmit.max(self.times.last_write)
    }

    #[inline]
    fn read_deadline(&self) -> Option<Instant> {
        (self.is_mid_frame() && !self.input_has_ended())
            .then(|| limit_after(self.silent_since()?, self.settings.stall_timeout))?
    }

    fn handshake_deadline(&self) -> Option<Instant> {
        limit_after(
            self.handshake.as_ref()?.started?,
            self.settings.handshake_timeout,
        )
    }

    /// While its input is wanted, a peer that goes on sending keeps the socket open. But unless we are
    /// the ones who slow it, one that ignores the end of our stream has `stall_timeout` to leave.
    fn linger_deadline(&self) -> Option<Instant> {
        let ended = self.times.last_transmit;
        match self.linger {
            Linger::ForPeer if self.receiving.discarding => Some(ended + LINGER),
            Linger::ForPeer => earliest(
                Some(ended.max(self.silent_since()?) + LINGER),
                limit_after(
                    ended.max(self.times.last_toggle),
                    self.settings.stall_timeout,
                ),
            ),
            Linger::ForDelivery | Linger::ForMarked | Linger::Never => Some(ended),
        }
    }
}

/// How long a closing connection waits for a silent peer to close too.
const LINGER: Duration = Duration::from_secs(1);
/// The kernel reports no event when the last byte is acknowledged, so it has to be asked again.
const DELIVERY_CHECK: Duration = Duration::from_millis(10);
/// How long a peer may make no progress while memory is short, and from how much output that matters.
const PROGRESS_WITHIN: Duration = Duration::from_secs(3);
const HELD_OUTPUT: usize = 32 << 10;
/// So many unseen bytes are no trickle.
pub(super) const PLENTY: usize = 4 << 10;
