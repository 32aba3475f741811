//! Sending an output that has file ranges in it.

use std::io;

use rustix::io::Errno;

use super::send_now;
use super::signal::without_signal;
use crate::buffer::{LOAD_AT_ONCE, Output};

/// Sends until the output is empty, the socket is full, or it is another connection's turn. It may wait
/// for a disk.
pub(crate) fn send_with_files(socket: &socket2::Socket, output: &mut Output) -> io::Result<()> {
    without_signal(libc::SIGPIPE, || push(socket, output))
}

fn push(socket: &socket2::Socket, output: &mut Output) -> io::Result<()> {
    let stop_at = output.len().saturating_sub(SEND_AT_ONCE);
    while output.len() > stop_at {
        let sent = match output.leading_file() {
            Some(range) => {
                let mut offset = range.offset;
                let len = range.len.min(SEND_AT_ONCE);
                match rustix::fs::sendfile(socket, &*range.file, Some(&mut offset), len) {
                    Ok(sent @ 1..) => sent,
                    Err(
                        error @ (Errno::AGAIN
                        | Errno::INTR
                        | Errno::PIPE
                        | Errno::CONNRESET
                        | Errno::TIMEDOUT),
                    ) => {
                        return Err(error.into());
                    }
                    // Not every file system or sandbox has `sendfile`. If the file itself is at
                    // fault, reading it fails too, and otherwise the next send finds the socket's fault.
                    _ => {
                        output.load_files(LOAD_AT_ONCE)?;
                        continue;
                    }
                }
            }
            None => send_now(socket, output)?,
        };
        output.advance(sent);
    }
    Ok(())
}

const SEND_AT_ONCE: usize = 4 << 20;
