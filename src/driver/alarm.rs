use std::io;
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::time::Sleep;

use crate::units::{Instant, now};

/// A timer that stays set for long.
///
/// While one of tokio's own is set, every `epoll_wait` has a timeout, and the kernel starts and
/// cancels a timer around each sleep. A timer descriptor is set once.
pub(crate) enum Alarm {
    Kernel(AsyncFd<OwnedFd>),
    /// Follows a simulation's clock.
    #[cfg_attr(not(feature = "testing"), expect(dead_code))]
    Virtual(Pin<Box<Sleep>>),
}

impl Alarm {
    pub(crate) fn new() -> io::Result<Self> {
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        let timer = timerfd_create(TimerfdClockId::Monotonic, flags)?;
        // SAFETY: the registration owns the descriptor.
        let timer = unsafe { AsyncFd::register_with_interest(timer, Interest::READABLE)? };
        Ok(Self::Kernel(timer))
    }

    /// Replaces any earlier setting, and has the task woken at that time. Returns false if the time
    /// has come already.
    pub(crate) fn set(&mut self, at: Instant, cx: &mut Context<'_>) -> bool {
        match self {
            Self::Kernel(timer) => {
                while let Poll::Ready(Ok(mut ready)) = timer.poll_read_ready(cx) {
                    ready.clear_ready();
                }
                let wait = at - now();
                let once = Itimerspec {
                    it_interval: Timespec::default(),
                    it_value: wait.try_into().unwrap_or_default(),
                };
                !wait.is_zero() && timerfd_settime(timer, TimerfdTimerFlags::empty(), &once).is_ok()
            }
            Self::Virtual(sleep) => {
                sleep.as_mut().reset(at.into());
                sleep.as_mut().poll(cx).is_pending()
            }
        }
    }

    pub(super) async fn sleep(&mut self, wait: Duration) {
        let at = now() + wait;
        std::future::poll_fn(|cx| match self.set(at, cx) {
            true => Poll::Pending,
            false => Poll::Ready(()),
        })
        .await;
    }
}
