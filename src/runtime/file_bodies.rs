//! Outputs with file ranges in them, on every back end.
//!
//! Reading a file may wait for a disk, so it happens on the disk pool. Waiting for a slow peer does
//! not: that is left to the core's epoll.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::{io, mem};

use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;

use crate::buffer::{LOAD_AT_ONCE, Output};
use crate::driver::{Completion, is_transient, send_with_files, writable};
use crate::{Pool, lock};

/// One core's transmits of such outputs.
pub(super) struct FileBodies {
    disk: Pool,
    /// A job that is given up stays in the pool's queue, empty, for as long as the disk is stuck.
    places: Arc<Semaphore>,
    transmits: JoinSet<Completion>,
    /// By connection. Dropping one ends its transmit, unless the disk is at work on that.
    open: HashMap<usize, watch::Sender<()>>,
}

impl FileBodies {
    pub(super) fn new(disk: Pool) -> Self {
        Self {
            disk,
            places: Arc::new(Semaphore::new(MAX_QUEUED)),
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
        let (open, closed) = watch::channel(());
        self.open.insert(key, open);
        Transmit {
            output,
            disk: self.disk.clone(),
            places: self.places.clone(),
            closed,
        }
    }
}

struct Transmit {
    /// A job that panics leaves it empty.
    output: Box<Output>,
    disk: Pool,
    places: Arc<Semaphore>,
    closed: watch::Receiver<()>,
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
        let place = tokio::select! {
            biased;
            _ = self.closed.changed() => return Err(io::ErrorKind::ConnectionAborted.into()),
            place = self.places.clone().acquire_owned() => place,
        };
        // Whichever comes first takes these: a thread of the pool, or the close.
        let unbegun = Arc::new(Mutex::new(Some((job, mem::take(&mut *self.output)))));
        let queued = unbegun.clone();
        let mut done = pin!(self.disk.insist_on(move || {
            drop(place);
            let (job, mut output) = lock(&queued).take()?;
            Some((job(&mut output), output))
        }));
        let done = tokio::select! {
            biased;
            done = &mut done => done,
            _ = self.closed.changed() => {
                if let Some((_, output)) = lock(&unbegun).take() {
                    *self.output = output;
                    return Err(io::ErrorKind::ConnectionAborted.into());
                }
                done.await
            }
        };
        let result;
        (result, *self.output) = (done.map_err(io::Error::other)?).expect("the close has left it");
        result
    }
}

const MAX_QUEUED: usize = 4096;
