//! The driver for sockets that only say when they are ready: epoll's, and the pipes of a simulation.

use std::collections::VecDeque;
use std::io;
use std::net::Shutdown;
use std::os::fd::BorrowedFd;
use std::task::{Context, Poll};

use super::{Completion, Driver, Progress, RECEIVE_SIZE, Received, Socket, Table, progress};
use crate::buffer::{Buffer, Buffers, Output};

pub(crate) struct Readiness<S> {
    buffers: Buffers,
    sockets: S,
    slots: Table<Slot>,
    /// The sockets of this round. A key may be stale, which costs one futile attempt.
    due: VecDeque<usize>,
    /// Sockets with a new receive, which is tried in the next round after those that have become ready.
    untried: VecDeque<usize>,
    completed: VecDeque<Completion>,
}

/// Non-blocking sockets by key. After an attempt that is pending, [`Self::poll_ready`] tells when to
/// make the next.
pub(crate) trait Sockets {
    fn attach(&mut self, key: usize, socket: Socket) -> io::Result<()>;

    fn detach(&mut self, key: usize);

    /// False if it is known that a receive would be pending.
    fn may_receive(&self, _key: usize) -> bool {
        true
    }

    fn receive(&mut self, key: usize, into: &mut Buffer) -> Poll<io::Result<usize>>;

    fn send(&mut self, key: usize, output: &Output) -> Poll<io::Result<usize>>;

    fn end_stream(&mut self, key: usize);

    fn descriptor(&self, _key: usize) -> Option<BorrowedFd<'_>> {
        None
    }

    fn progress(&self, key: usize) -> Option<Progress> {
        self.descriptor(key).and_then(progress)
    }

    /// Adds the keys of sockets that have become ready. If there are none, the task is woken for the next.
    fn poll_ready(&mut self, cx: &mut Context<'_>, ready: &mut VecDeque<usize>);
}

impl<S: Sockets> Readiness<S> {
    pub(crate) fn new(sockets: S, buffers: &Buffers) -> Self {
        Self {
            buffers: buffers.clone(),
            sockets,
            slots: Table(Vec::new()),
            due: VecDeque::new(),
            untried: VecDeque::new(),
            completed: VecDeque::new(),
        }
    }

    fn try_receive(&mut self, key: usize) -> Option<Completion> {
        let slot = self.slots.get(key)?;
        let is_worthwhile = slot.shut_down || self.sockets.may_receive(key);
        let into = slot.receive.take_if(|_| is_worthwhile)?;
        if slot.shut_down {
            return Some(Completion::Received(key, Received::End));
        }
        // The pool hands out the buffer that came back last, so all sockets share one.
        let supplied = into.is_some();
        let mut buffer = into.map_or_else(|| self.buffers.take(RECEIVE_SIZE), |it| *it);
        match self.sockets.receive(key, &mut buffer) {
            Poll::Ready(result) => Some(Completion::received(key, buffer, result)),
            Poll::Pending => {
                slot.receive = Some(supplied.then(|| buffer.into()));
                None
            }
        }
    }

    fn try_send(&mut self, key: usize) -> Option<Completion> {
        let slot = self.slots.get(key)?;
        let output = slot.send.as_ref()?;
        let written = match slot.shut_down {
            true => Poll::Ready(Err(io::ErrorKind::BrokenPipe.into())),
            false => self.sockets.send(key, output),
        };
        match written {
            Poll::Ready(result) => Some(Completion::sent(key, slot.send.take()?, result)),
            Poll::Pending => None,
        }
    }
}

impl<S: Sockets> Driver for Readiness<S> {
    fn attach(&mut self, key: usize, socket: Socket) -> io::Result<()> {
        self.sockets.attach(key, socket)?;
        self.slots.insert(key, Slot::default());
        Ok(())
    }

    fn receive(&mut self, key: usize, into: Option<Buffer>) {
        let slot = &mut self.slots[key];
        slot.receive = Some(into.map(Box::new));
        if slot.shut_down || self.sockets.may_receive(key) {
            self.untried.push_back(key);
        }
    }

    fn send(&mut self, key: usize, output: Box<Output>) {
        self.slots[key].send = Some(output);
        if let Some(completion) = self.try_send(key) {
            self.completed.push_back(completion);
        }
    }

    fn shutdown(&mut self, key: usize, how: Shutdown) {
        self.sockets.end_stream(key);
        self.slots[key].shut_down = how == Shutdown::Both;
        self.untried.push_back(key);
    }

    fn detach(&mut self, key: usize) {
        self.slots.remove(key);
        self.sockets.detach(key);
    }

    fn descriptor(&self, key: usize) -> Option<BorrowedFd<'_>> {
        self.sockets.descriptor(key)
    }

    fn progress(&self, key: usize) -> Option<Progress> {
        self.sockets.progress(key)
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Option<Completion> {
        while self.completed.is_empty() {
            if self.due.is_empty() {
                self.sockets.poll_ready(cx, &mut self.due);
                self.due.append(&mut self.untried);
            }
            let key = self.due.pop_front()?;
            match (self.try_send(key), self.try_receive(key)) {
                (None, None) => {}
                (Some(only), None) | (None, Some(only)) => return Some(only),
                (Some(sent), Some(received)) => {
                    self.completed.push_back(received);
                    return Some(sent);
                }
            }
        }
        self.completed.pop_front()
    }

    fn upcoming(&self) -> [Option<usize>; 2] {
        [0, 1].map(|index| self.due.get(index).copied())
    }
}

#[derive(Default)]
struct Slot {
    receive: Option<Option<Box<Buffer>>>,
    send: Option<Box<Output>>,
    shut_down: bool,
}
