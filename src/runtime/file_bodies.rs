//! Outputs with file ranges in them, on every back end.
//!
//! Reading a file may wait for a disk, so it happens on the disk pool. Waiting for a slow peer does
//! not: that is left to the core's epoll.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{io, mem};

use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinSet;

use crate::Pool;
use crate::buffer::{LOAD_AT_ONCE, Output};
use crate::driver::{Completion, is_transient, send_with_files, writable};

/// One core's transmits of such outputs.
pub(super) struct FileBodies {
    disk: Pool,
    /// A job cannot be taken back from the pool. So that gets no more than it can run, and a stuck disk holds
    /// only so many connections beyond their close.
    turns: Arc<Semaphore>,
    transmits: JoinSet<Completion>,
    /// By connection. Dropping one ends its transmit's wait for a turn.
    open: HashMap<usize, oneshot::Sender<()>>,
}

impl FileBodies {
    pub(super) fn new(disk: Pool) -> Self {
        Self {
            turns: Arc::new(Semaphore::new(disk.most_threads())),
            disk,
            transmits: JoinSet::new(),
            open: HashMap::new(),
        }
    }

    /// Sends some of `output` on a duplicate of the socket, files by `sendfile`.
    pub(super) fn send(&mut self, key: usize, socket: OwnedFd, output: Box<Output>) {
        let mut transmit = self.begin(key, output);
        let socket = Arc::new(socket2::Socket::from(socket));
        self.transmits.spawn_local(async move {
            let result = transmit.send(socket).await;
            Completion::Sent(key, transmit.output, result)
        });
    }

    /// Turns the first file ranges of `output` into memory, for TLS or a socket with no descriptor.
    pub(super) fn load(&mut self, key: usize, output: Box<Output>) {
        let mut transmit = self.begin(key, output);
        self.transmits.spawn_local(async move {
            let result = transmit.on_disk(|it| it.load_files(LOAD_AT_ONCE)).await;
            Completion::Sent(key, transmit.output, result)
        });
    }

    /// For a connection whose socket has been shut down.
    pub(super) fn give_up(&mut self, key: usize) {
        self.open.remove(&key);
    }

    #[inline]
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Option<Completion> {
        if !self.transmits.is_empty()
            && let Poll::Ready(Some(done)) = self.transmits.poll_join_next(cx)
        {
            let done = done.expect("a file job returns its own panic as an error");
            self.open.remove(&done.key());
            return Some(done);
        }
        None
    }

    fn begin(&mut self, key: usize, output: Box<Output>) -> Transmit {
        let (open, closed) = oneshot::channel();
        self.open.insert(key, open);
        Transmit {
            output,
            disk: self.disk.clone(),
            turns: self.turns.clone(),
            closed,
        }
    }
}

struct Transmit {
    /// A job that panics leaves it empty.
    output: Box<Output>,
    disk: Pool,
    turns: Arc<Semaphore>,
    closed: oneshot::Receiver<()>,
}

impl Transmit {
    async fn send(&mut self, socket: Arc<socket2::Socket>) -> io::Result<()> {
        loop {
            let (before, to) = (self.output.len(), socket.clone());
            match self.on_disk(move |it| send_with_files(&to, it)).await {
                Err(error) if is_transient(&error) && self.output.len() < before => return Ok(()),
                Err(error) if is_transient(&error) => writable(socket.as_fd()).await?,
                other => return other,
            }
        }
    }

    async fn on_disk(
        &mut self,
        job: impl FnOnce(&mut Output) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let _turn = tokio::select! {
            biased;
            _ = &mut self.closed => return Err(io::ErrorKind::ConnectionAborted.into()),
            turn = self.turns.acquire() => turn,
        };
        let mut output = mem::take(&mut *self.output);
        let done = self.disk.insist_on(move || (job(&mut output), output));
        let result;
        (result, *self.output) = done.await.map_err(io::Error::other)?;
        result
    }
}
