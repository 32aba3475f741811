use std::{mem, ptr};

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
