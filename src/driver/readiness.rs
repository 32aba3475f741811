//! The driver for tokio's own streams: epoll, and the pipes of a simulation.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker, ready};

use crossbeam_queue::SegQueue;
use futures_util::task::AtomicWaker;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, Interest};
use tokio::net::TcpStream;

use super::{Completion, Driver, MAX_SLICES, RECEIVE_SIZE, Received, Socket, Table, send_now};
use crate::buffer::{Buffer, Buffers, Output};

pub(crate) struct Readiness {
    buffers: Buffers,
    sockets: Table<Slot>,
    woken: Arc<Woken>,
    /// Sockets with a new receive, which is tried once those that were woken have had their turn.
    untried: VecDeque<usize>,
    completed: VecDeque<Completion>,
}

impl Readiness {
    pub(crate) fn new(buffers: &Buffers) -> Self {
        Self {
            buffers: buffers.clone(),
            sockets: Table(Vec::new()),
            woken: Arc::default(),
            untried: VecDeque::new(),
            completed: VecDeque::new(),
        }
    }

    fn try_receive(&mut self, key: usize) -> Option<Completion> {
        let slot = self.sockets.get(key)?;
        let into = slot.receive.take()?;
        if slot.shut_down {
            return Some(Completion::Received(key, Received::End));
        }
        // The pool hands out the buffer that came back last, so all sockets share one.
        let supplied = into.is_some();
        let mut buffer = into.unwrap_or_else(|| self.buffers.take(RECEIVE_SIZE));
        let cx = &mut Context::from_waker(&slot.waker);
        match pin!(slot.stream.read_buf(&mut *buffer)).poll(cx) {
            Poll::Ready(result) => Some(Completion::received(key, buffer, result)),
            Poll::Pending => {
                slot.receive = Some(supplied.then_some(buffer));
                None
            }
        }
    }

    fn try_send(&mut self, key: usize) -> Option<Completion> {
        let slot = self.sockets.get(key)?;
        let output = slot.send.as_ref()?;
        let cx = &mut Context::from_waker(&slot.waker);
        let written = match output.as_slice() {
            _ if slot.shut_down => Poll::Ready(Err(io::ErrorKind::BrokenPipe.into())),
            Some(slice) => Pin::new(&mut slot.stream).poll_write(cx, slice),
            None => slot.stream.poll_send_parts(cx, output),
        };
        match written {
            Poll::Ready(result) => Some(Completion::sent(key, slot.send.take()?, result)),
            Poll::Pending => None,
        }
    }
}

impl Driver for Readiness {
    fn attach(&mut self, key: usize, socket: Socket) -> io::Result<()> {
        let stream: Box<dyn Stream> = match socket {
            Socket::Kernel(socket) => Box::new(TcpStream::from_std(socket.into())?),
            Socket::Memory(pipe) => Box::new(pipe),
        };
        let woken = self.woken.clone();
        let slot = Slot {
            stream,
            waker: Arc::new(SocketWaker { key, woken }).into(),
            receive: None,
            send: None,
            shut_down: false,
        };
        self.sockets.insert(key, slot);
        Ok(())
    }

    fn receive(&mut self, key: usize, into: Option<Buffer>) {
        self.sockets[key].receive = Some(into);
        self.untried.push_back(key);
    }

    fn send(&mut self, key: usize, output: Box<Output>) {
        self.sockets[key].send = Some(output);
        if let Some(completion) = self.try_send(key) {
            self.completed.push_back(completion);
        }
    }

    fn shutdown(&mut self, key: usize, how: Shutdown) {
        let slot = &mut self.sockets[key];
        let cx = &mut Context::from_waker(&slot.waker);
        _ = Pin::new(&mut slot.stream).poll_shutdown(cx);
        slot.shut_down = how == Shutdown::Both;
        self.untried.push_back(key);
    }

    fn detach(&mut self, key: usize) {
        self.sockets.remove(key);
    }

    fn descriptor(&self, key: usize) -> Option<BorrowedFd<'_>> {
        self.sockets[key].stream.descriptor()
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Option<Completion> {
        while self.completed.is_empty() {
            let key = self.woken.next();
            let key = key.or_else(|| self.untried.pop_front()).or_else(|| {
                self.woken.task.register(cx.waker());
                self.woken.next()
            })?;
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
}

pub(super) trait Stream: AsyncRead + AsyncWrite + Unpin {
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn poll_send_parts(
        &mut self,
        cx: &mut Context<'_>,
        output: &Output,
    ) -> Poll<io::Result<usize>> {
        let mut slices = [IoSlice::new(&[]); MAX_SLICES];
        Pin::new(self).poll_write_vectored(cx, output.gather(&mut slices))
    }
}

impl Stream for TcpStream {
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.as_fd())
    }

    /// Unlike tokio's plain write, its vectored one raises SIGPIPE on a closed socket.
    fn poll_send_parts(
        &mut self,
        cx: &mut Context<'_>,
        output: &Output,
    ) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.poll_write_ready(cx))?;
            match self.try_io(Interest::WRITABLE, || {
                send_now(&SockRef::from(&*self), output)
            }) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                sent => return Poll::Ready(sent),
            }
        }
    }
}

struct Slot {
    stream: Box<dyn Stream>,
    waker: Waker,
    receive: Option<Option<Buffer>>,
    send: Option<Box<Output>>,
    shut_down: bool,
}

/// The sockets that became ready. A key may be stale, which costs one futile attempt.
#[derive(Default)]
struct Woken {
    keys: SegQueue<usize>,
    task: AtomicWaker,
}

impl Woken {
    /// Most looks find none, and a pop takes much longer to say so.
    #[inline]
    fn next(&self) -> Option<usize> {
        (!self.keys.is_empty()).then(|| self.keys.pop())?
    }
}

struct SocketWaker {
    key: usize,
    woken: Arc<Woken>,
}

impl Wake for SocketWaker {
    fn wake(self: Arc<Self>) {
        self.woken.keys.push(self.key);
        self.woken.task.wake();
    }
}
