//! The schedule of an open loop, and a timer fine enough to keep it.

use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

use super::rate::Rate;

/// One core's share of a run's evenly spaced calls: of those numbered from 0, every `cores`th.
pub struct Schedule {
    pub origin: Instant,
    pub rate: Rate,
    pub core: u64,
    pub cores: u64,
}

impl Schedule {
    /// When this core's call number `call` is to be sent.
    pub fn due(&self, call: u64) -> Instant {
        self.origin + self.rate.time_of(call * self.cores + self.core)
    }

    /// How many of this core's calls are due before `time`.
    pub fn before(&self, time: Instant) -> u64 {
        let overall = self.rate.calls_in(time - self.origin);
        overall.saturating_sub(self.core).div_ceil(self.cores)
    }

    /// How many of these calls are due at `time` or later.
    pub fn since(&self, time: Instant, calls: Range<u64>) -> u64 {
        calls.end.saturating_sub(calls.start.max(self.before(time)))
    }
}

/// tokio's timers tick in milliseconds. This one is the kernel's, which has no tick and no slack.
pub struct Timer(Receiver);

impl Timer {
    pub fn new() -> io::Result<Self> {
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        let timer = timerfd_create(TimerfdClockId::Monotonic, flags)?;
        // To tokio it is one more descriptor to read from.
        Receiver::from_owned_fd_unchecked(timer).map(Self)
    }

    /// `time` must be above zero.
    pub async fn sleep(&mut self, time: Duration) -> io::Result<()> {
        let once = Itimerspec {
            it_interval: Timespec::default(),
            it_value: time.try_into().map_err(io::Error::other)?,
        };
        timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &once)?;
        // Eight bytes come. The short read tells tokio that there is no more.
        self.0.read(&mut [0; 16]).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cores_take_turns_and_together_send_rate_times_duration() {
        let origin = Instant::now();
        let share = |core| Schedule {
            origin,
            rate: Rate::whole(7000),
            core,
            cores: 3,
        };
        let end = origin + Duration::from_secs(2);
        assert_eq!(
            (0..3).map(|core| share(core).before(end)).sum::<u64>(),
            14_000
        );

        let times: Vec<_> = (0..14_000)
            .map(|call| share(call % 3).due(call / 3))
            .collect();
        let gaps = times.windows(2).map(|pair| (pair[1] - pair[0]).as_nanos());
        assert!(gaps.into_iter().all(|gap| gap == 142_857 || gap == 142_858));
        assert!((0..1000).all(|call| share(1).before(share(1).due(call)) == call));
    }
}
