//! Drivers move bytes on established sockets and on files, and do nothing else.

#![allow(unsafe_code)]

mod alarm;
mod backend;
mod buffer_ring;
mod cache;
mod epoll;
pub(crate) mod file;
mod file_body;
#[cfg_attr(not(feature = "testing"), allow(dead_code))]
pub(crate) mod memory;
#[cfg(any(test, feature = "testing"))]
mod pipes;
mod readiness;
mod ring_size;
mod signal;
#[cfg_attr(not(feature = "testing"), allow(dead_code))]
pub(crate) mod simulated_disk;
mod socket;
mod tokio_uring;
mod uring;

use std::io;
use std::net::Shutdown;
use std::os::fd::BorrowedFd;
use std::task::Context;

pub(crate) use self::alarm::Alarm;
pub use self::backend::Backend;
pub(crate) use self::backend::Work;
pub(crate) use self::cache::prefetch;
use self::file::FileOperation;
pub(crate) use self::file_body::send_with_files;
#[cfg(any(test, feature = "testing"))]
pub(crate) use self::pipes::Pipes;
pub(crate) use self::ring_size::RingSize;
pub(crate) use self::socket::{Progress, is_transient, progress, writable};
use self::socket::{receive_now, send_now};
use crate::buffer::{Buffer, Output};

/// A completion-based view of a core's sockets.
///
/// A socket has at most one receive and one send outstanding, so nothing can reorder. Each ends
/// with exactly one final [`Completion`], and until then the driver owns its memory.
pub(crate) trait Driver {
    /// Takes over a socket, under a small number that is free again after [`Self::detach`].
    fn attach(&mut self, key: usize, socket: Socket) -> io::Result<()>;

    /// Receives into the room at the end of `into`, or into a buffer of the driver's choice.
    fn receive(&mut self, key: usize, into: Option<Buffer>);

    /// Starts a receive that, if the driver can, goes on delivering into buffers of its choice.
    fn keep_receiving(&mut self, key: usize) {
        self.receive(key, None);
    }

    /// Asks such a receive to end. If it delivers again instead, ask again.
    fn stop_receiving(&mut self, _key: usize) {}

    /// Sends the memory at the start of `output`, or as much of it as the socket takes.
    fn send(&mut self, key: usize, output: Box<Output>);

    /// Shutting down both ways makes the outstanding operations complete.
    fn shutdown(&mut self, key: usize, how: Shutdown);

    /// Closes a socket that has no operation outstanding.
    fn detach(&mut self, key: usize);

    fn descriptor(&self, key: usize) -> Option<BorrowedFd<'_>>;

    fn progress(&self, key: usize) -> Option<Progress> {
        self.descriptor(key).and_then(progress)
    }

    /// Sees an operation through on the ring, as [`Self::poll`] is called. A driver that cannot
    /// returns it.
    fn start_file(&mut self, operation: Box<FileOperation>) -> Option<Box<FileOperation>> {
        Some(operation)
    }

    fn has_file_operations(&self) -> bool {
        false
    }

    /// The next completion. After `None`, everything asked for so far is under way and the task is
    /// woken when there is more.
    fn poll(&mut self, cx: &mut Context<'_>) -> Option<Completion>;

    /// The sockets of the next two completions, as far as they are known. Only a hint.
    fn upcoming(&self) -> [Option<usize>; 2] {
        [None; 2]
    }

    /// Whether it holds buffers that [`Self::trim`] may come to free.
    fn awaits_trim(&self) -> bool {
        false
    }

    /// Returns buffers to the pool that have not been needed since the last call.
    fn trim(&mut self) {}

    /// Gets everything asked for so far under way.
    fn submit(&mut self) {}
}

pub(crate) enum Completion {
    Received(usize, Received),
    /// The output has been advanced by what was sent.
    Sent(usize, Box<Output>, io::Result<()>),
}

/// What a receive has brought. Anything but [`Self::More`] ends it.
pub(crate) enum Received {
    Bytes(Buffer),
    /// Bytes from a standing receive that goes on.
    More(Buffer),
    /// A standing receive has ended with nothing more.
    Stopped,
    /// It has ended because other sockets had used up the shared buffers, and may as well stand again.
    Interrupted,
    End,
    Failed(io::Error),
}

impl Completion {
    #[inline]
    pub(crate) fn key(&self) -> usize {
        let (Self::Received(key, _) | Self::Sent(key, ..)) = self;
        *key
    }

    /// For a receive whose bytes `buffer` already counts.
    fn received(key: usize, buffer: Buffer, result: io::Result<usize>) -> Self {
        let received = match result {
            Ok(0) => Received::End,
            Ok(_) => Received::Bytes(buffer),
            Err(error) => Received::Failed(error),
        };
        Self::Received(key, received)
    }

    fn sent(key: usize, mut output: Box<Output>, result: io::Result<usize>) -> Self {
        let result = match result {
            Err(error) if is_transient(&error) => Ok(()),
            other => other.map(|len| output.advance(len)),
        };
        Self::Sent(key, output, result)
    }
}

/// An established, non-blocking stream.
pub(crate) enum Socket {
    Kernel(socket2::Socket),
    #[cfg_attr(not(any(test, feature = "testing")), expect(dead_code))]
    Memory(memory::Pipe),
}

impl Socket {
    fn into_kernel(self) -> io::Result<socket2::Socket> {
        match self {
            Self::Kernel(socket) => Ok(socket),
            Self::Memory(_) => Err(io::Error::other(
                "the kernel cannot drive a simulated socket",
            )),
        }
    }
}

/// A driver's state for each socket, by key.
struct Table<T>(Vec<Option<T>>);

impl<T> Table<T> {
    fn insert(&mut self, key: usize, value: T) {
        if self.0.len() <= key {
            self.0.resize_with(key + 1, || None);
        }
        self.0[key] = Some(value);
    }

    fn get(&mut self, key: usize) -> Option<&mut T> {
        self.0.get_mut(key)?.as_mut()
    }

    fn remove(&mut self, key: usize) {
        self.0[key] = None;
    }
}

impl<T> std::ops::Index<usize> for Table<T> {
    type Output = T;

    fn index(&self, key: usize) -> &T {
        self.0[key].as_ref().expect("the socket is attached")
    }
}

impl<T> std::ops::IndexMut<usize> for Table<T> {
    fn index_mut(&mut self, key: usize) -> &mut T {
        self.get(key).expect("the socket is attached")
    }
}

/// The size of the buffer that a driver picks for a receive between frames.
pub(crate) const RECEIVE_SIZE: usize = 32 << 10;
/// The size it picks for a socket that brings little, or if that is tied to one socket while it waits.
const SMALL_RECEIVE_SIZE: usize = 4 << 10;
/// The most slices in one vectored write. It takes the replies to a whole read of the smallest bodies
/// that are not copied, which in several writes cost a third more.
const MAX_SLICES: usize = 256;
