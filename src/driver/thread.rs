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

/// Keeps `write` and `sendfile` on a closed socket from killing a host program that does not
/// ignore SIGPIPE. Threads started from this one inherit the mask.
pub(crate) fn block_sigpipe() {
    // SAFETY: `sigset_t` is plain data that `sigemptyset` initialises, and all pointers are to it.
    unsafe {
        let mut signals: libc::sigset_t = mem::zeroed();
        libc::sigemptyset(&mut signals);
        libc::sigaddset(&mut signals, libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, &signals, ptr::null_mut());
    }
}
