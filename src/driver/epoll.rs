//! Sockets in an epoll instance of their own, which tokio's watches as it would a ring.
//!
//! Registered with tokio one by one, each would take 400 bytes more, and each event a waker and a lock.

use std::collections::VecDeque;
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::task::{Context, Poll};

use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::readiness::Sockets;
use super::{Socket, Table, receive_now, send_now};
use crate::buffer::{Buffer, Output};

pub(super) struct Epoll {
    instance: AsyncFd<OwnedFd>,
    sockets: Table<(socket2::Socket, Input)>,
    events: Vec<Event>,
}

impl Epoll {
    pub(super) fn new() -> io::Result<Self> {
        let instance = epoll::create(CreateFlags::CLOEXEC)?;
        Ok(Self {
            // SAFETY: the registration owns the descriptor.
            instance: unsafe { AsyncFd::register_with_interest(instance, Interest::READABLE)? },
            sockets: Table(Vec::new()),
            events: Vec::with_capacity(EVENTS_AT_ONCE),
        })
    }
}

impl Sockets for Epoll {
    fn attach(&mut self, key: usize, socket: Socket) -> io::Result<()> {
        let (socket, data) = (socket.into_kernel()?, EventData::new_u64(key as u64));
        let interest = EventFlags::IN | EventFlags::OUT | INTERRUPTIONS | EventFlags::ET;
        epoll::add(&self.instance, &socket, data, interest)?;
        self.sockets.insert(key, (socket, Input::None));
        Ok(())
    }

    fn detach(&mut self, key: usize) {
        // Closing would not do it while a file's sender or a child process has a copy of the descriptor.
        _ = epoll::delete(&self.instance, &self.sockets[key].0);
        self.sockets.remove(key);
    }

    fn may_receive(&self, key: usize) -> bool {
        self.sockets[key].1 != Input::None
    }

    fn receive(&mut self, key: usize, into: &mut Buffer) -> Poll<io::Result<usize>> {
        let (socket, input) = &mut self.sockets[key];
        let result = unless_blocked(receive_now(socket, into));
        if result.is_pending() || (*input == Input::Bytes && into.room() > 0) {
            *input = Input::None;
        }
        result
    }

    fn send(&mut self, key: usize, output: &Output) -> Poll<io::Result<usize>> {
        unless_blocked(send_now(&self.sockets[key].0, output))
    }

    fn end_stream(&mut self, key: usize) {
        _ = self.sockets[key].0.shutdown(Shutdown::Write);
    }

    fn descriptor(&self, key: usize) -> Option<BorrowedFd<'_>> {
        Some(self.sockets[key].0.as_fd())
    }

    fn poll_ready(&mut self, cx: &mut Context<'_>, ready: &mut VecDeque<usize>) {
        while self.events.is_empty()
            && let Poll::Ready(Ok(mut guard)) = self.instance.poll_read_ready(cx)
        {
            // It does not sleep, so no signal interrupts it.
            let (room, at_once) = (spare_capacity(&mut self.events), Timespec::default());
            let count = epoll::wait(&self.instance, room, Some(&at_once));
            // Where several have come, more are likely, and asking here again saves tokio's system call.
            if !count.is_ok_and(|count| count > 1) {
                guard.clear_ready();
            }
        }
        for Event { flags, data, .. } in self.events.drain(..) {
            let key = data.u64() as usize;
            let input = &mut self.sockets[key].1;
            if flags.intersects(INTERRUPTIONS) {
                *input = Input::Interrupted;
            } else if flags.contains(EventFlags::IN) && *input == Input::None {
                *input = Input::Bytes;
            }
            ready.push_back(key);
        }
    }
}

/// What a socket may hold. Each event is reported once, so this must not forget any.
#[derive(PartialEq)]
enum Input {
    None,
    /// A read that leaves room in its buffer has taken them all.
    Bytes,
    /// Something at which a read stops short: an urgent byte, an error or the end of the stream.
    Interrupted,
}

fn unless_blocked(result: io::Result<usize>) -> Poll<io::Result<usize>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Poll::Pending,
        other => Poll::Ready(other),
    }
}

const INTERRUPTIONS: EventFlags = (EventFlags::PRI.union(EventFlags::ERR))
    .union(EventFlags::RDHUP)
    .union(EventFlags::HUP);
const EVENTS_AT_ONCE: usize = 256;
