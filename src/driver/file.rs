//! Outputs with file ranges in them, on every back end.
//!
//! Reading a file may wait for a disk, so it happens on tokio's blocking threads. Waiting for a slow
//! peer does not: that is left to the core's epoll.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::io::Errno;

use super::thread::{spawn_blocking, without_sigpipe};
use super::{Completion, is_transient, send_now, writable};
use crate::buffer::{FileRange, LOAD_AT_ONCE, Output};

/// Sends some of `output` on a duplicate of the socket, files by `sendfile`.
pub(crate) async fn send(key: usize, socket: OwnedFd, output: Box<Output>) -> Completion {
    let socket = socket2::Socket::from(socket);
    let mut state = (socket, output);
    loop {
        let before = state.1.len();
        let job = spawn_blocking(move || {
            let result = without_sigpipe(|| push(&state.0, &mut state.1));
            (state, result)
        });
        let result;
        (state, result) = match job.await {
            Ok(done) => done,
            Err(error) => return Completion::Sent(key, Box::default(), Err(error.into())),
        };
        let result = match result {
            Err(error) if is_transient(&error) && state.1.len() < before => Ok(()),
            Err(error) if is_transient(&error) => match writable(state.0.as_fd()).await {
                Ok(()) => continue,
                failed => failed,
            },
            other => other,
        };
        return Completion::Sent(key, state.1, result);
    }
}

/// Turns the first file ranges of `output` into memory, for TLS or a socket with no descriptor.
pub(crate) async fn load(key: usize, mut output: Box<Output>) -> Completion {
    let job = spawn_blocking(move || (output.load_files(LOAD_AT_ONCE), output));
    match job.await {
        Ok((result, output)) => Completion::Sent(key, output, result),
        Err(error) => Completion::Sent(key, Box::default(), Err(error.into())),
    }
}

/// Sends until the output is empty, the socket is full, or it is another connection's turn.
fn push(socket: &socket2::Socket, output: &mut Output) -> io::Result<()> {
    let stop_at = output.len().saturating_sub(SEND_AT_ONCE);
    while output.len() > stop_at {
        let sent = match output.leading_file() {
            Some(range) => {
                let mut offset = range.offset;
                let len = range.len.min(SEND_AT_ONCE);
                match rustix::fs::sendfile(socket, &range.file, Some(&mut offset), len) {
                    Ok(0) => return Err(FileRange::cut_short()),
                    Ok(sent) => sent,
                    // Not every file system or sandbox has `sendfile`. If the file itself is at
                    // fault, reading it fails too.
                    Err(Errno::INVAL | Errno::NOSYS | Errno::OPNOTSUPP | Errno::PERM) => {
                        output.load_files(LOAD_AT_ONCE)?;
                        continue;
                    }
                    Err(error) => return Err(error.into()),
                }
            }
            None => send_now(socket, output)?,
        };
        output.advance(sent);
    }
    Ok(())
}

const SEND_AT_ONCE: usize = 4 << 20;
