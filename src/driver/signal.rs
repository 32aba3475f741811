use std::{mem, ptr};

/// Runs `call`, and discards the `signal` that it raises beside its error, which would kill a host program
/// that does not ignore it: SIGPIPE from `sendfile`, which has no `MSG_NOSIGNAL`, or SIGXFSZ from a file
/// that reaches the process's limit.
///
/// The signal is blocked only meanwhile, since users' code runs on the same threads and any process
/// that it starts would inherit the mask.
pub(super) fn without_signal<T>(signal: libc::c_int, call: impl FnOnce() -> T) -> T {
    // SAFETY: all zeroes is a valid `sigset_t`, and a `timespec` of no time.
    let (mut blocked, mut before, no_wait) = unsafe { mem::zeroed() };
    // SAFETY: all pointers are to the sets above.
    unsafe {
        libc::sigemptyset(&mut blocked);
        libc::sigaddset(&mut blocked, signal);
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
    }
    let output = call();
    // SAFETY: all pointers are to the values above, or null where that is allowed.
    unsafe {
        // Whatever the result was: a `sendfile` that has sent a part raises it and reports success.
        libc::sigtimedwait(&blocked, ptr::null_mut(), &no_wait);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
    }
    output
}
