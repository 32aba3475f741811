//! The sockets of a simulated core.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use crossbeam_queue::SegQueue;
use futures_util::task::AtomicWaker;
use tokio::io::{AsyncReadExt, AsyncWrite};

use super::memory::Pipe;
use super::readiness::{Readiness, Sockets};
use super::{MAX_SLICES, Progress, Socket, Table};
use crate::buffer::{Buffer, Buffers, Output};

pub(crate) struct Pipes {
    pipes: Table<(Pipe, Waker)>,
    woken: Arc<Woken>,
}

impl Pipes {
    pub(crate) fn driver(buffers: &Buffers) -> Readiness<Self> {
        let (pipes, woken) = (Table(Vec::new()), Arc::default());
        Readiness::new(Self { pipes, woken }, buffers)
    }

    fn get(&mut self, key: usize) -> (&mut Pipe, Context<'_>) {
        let (pipe, waker) = &mut self.pipes[key];
        (pipe, Context::from_waker(waker))
    }
}

impl Sockets for Pipes {
    fn attach(&mut self, key: usize, socket: Socket) -> io::Result<()> {
        let Socket::Memory(pipe) = socket else {
            return Err(io::Error::other("a simulation cannot drive a real socket"));
        };
        let woken = self.woken.clone();
        let waker = Arc::new(PipeWaker { key, woken }).into();
        self.pipes.insert(key, (pipe, waker));
        Ok(())
    }

    fn detach(&mut self, key: usize) {
        self.pipes.remove(key);
    }

    fn receive(&mut self, key: usize, into: &mut Buffer) -> Poll<io::Result<usize>> {
        let (pipe, mut cx) = self.get(key);
        pin!(pipe.read_buf(&mut **into)).poll(&mut cx)
    }

    fn send(&mut self, key: usize, output: &Output) -> Poll<io::Result<usize>> {
        let ((pipe, mut cx), mut slices) = (self.get(key), [IoSlice::new(&[]); MAX_SLICES]);
        Pin::new(pipe).poll_write_vectored(&mut cx, output.gather(&mut slices))
    }

    fn end_stream(&mut self, key: usize) {
        let (pipe, mut cx) = self.get(key);
        _ = Pin::new(pipe).poll_shutdown(&mut cx);
    }

    fn progress(&self, key: usize) -> Option<Progress> {
        self.pipes[key].0.progress()
    }

    fn poll_ready(&mut self, cx: &mut Context<'_>, ready: &mut VecDeque<usize>) {
        self.woken.task.register(cx.waker());
        ready.extend(std::iter::from_fn(|| self.woken.keys.pop()));
    }
}

#[derive(Default)]
struct Woken {
    keys: SegQueue<usize>,
    task: AtomicWaker,
}

struct PipeWaker {
    key: usize,
    woken: Arc<Woken>,
}

impl Wake for PipeWaker {
    fn wake(self: Arc<Self>) {
        self.woken.keys.push(self.key);
        self.woken.task.wake();
    }
}
