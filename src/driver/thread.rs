//! CPU affinity and signal masks of the threads that we start.

use std::sync::OnceLock;
use std::{io, mem, ptr};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The affinity that the process had before any core was pinned.
static ALLOWED: OnceLock<CpuSet> = OnceLock::new();

/// Pins this thread to the `index`th of the CPUs that it is allowed, wrapping around.
pub(crate) fn pin(index: usize) -> io::Result<()> {
    let allowed = sched_getaffinity(None)?;
    ALLOWED.get_or_init(|| allowed);
    let cpus = (0..CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu));
    let mut only = CpuSet::new();
    only.set(cpus.cycle().nth(index).unwrap_or_default());
    Ok(sched_setaffinity(None, &only)?)
}

/// Frees a thread of the pin that it inherits when a core starts it.
pub(crate) fn unpin() {
    if let Some(allowed) = ALLOWED.get() {
        _ = sched_setaffinity(None, allowed);
    }
}

/// Runs blocking work on one of the core's spare threads, off the core's own CPU.
pub(crate) fn spawn_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> tokio::task::JoinHandle<T> {
    tokio::task::spawn_blocking(|| {
        unpin();
        work()
    })
}

/// Runs `send`, and discards the SIGPIPE that it raises on a closed socket, which would kill a host
/// program that does not ignore it. This is for `sendfile`, which has no `MSG_NOSIGNAL`.
///
/// The signal is blocked only meanwhile, since users' code runs on the same threads and any process
/// that it starts would inherit the mask.
pub(super) fn without_sigpipe<T>(send: impl FnOnce() -> T) -> T {
    // SAFETY: all zeroes is a valid `sigset_t`, and a `timespec` of no time.
    let (mut sigpipe, mut before, no_wait) = unsafe { mem::zeroed() };
    // SAFETY: all pointers are to the sets above.
    unsafe {
        libc::sigemptyset(&mut sigpipe);
        libc::sigaddset(&mut sigpipe, libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, &sigpipe, &mut before);
    }
    let output = send();
    // SAFETY: all pointers are to the values above, or null where that is allowed.
    unsafe {
        // Whatever the result was: a `sendfile` that has sent a part raises it and reports success.
        libc::sigtimedwait(&sigpipe, ptr::null_mut(), &no_wait);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
    }
    output
}
