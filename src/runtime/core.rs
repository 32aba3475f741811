use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use crossbeam_queue::SegQueue;

use crate::buffer::BufferUse;
use crate::connection::{Call, Connection, ConnectionSettings, Opening};
use crate::driver::Socket;
use crate::wake::Bell;

/// A core as other threads see it.
///
/// The inbox has no bound of its own, since every message stands for something that does: a permit,
/// an unanswered request or a connection.
pub(crate) struct Core {
    pub(crate) index: usize,
    pub(crate) tokio: tokio::runtime::Handle,
    inbox: SegQueue<Message>,
    bell: Bell,
    waker: OnceLock<Waker>,
    stopped: AtomicBool,
    connections: AtomicUsize,
    buffer_use: [AtomicUsize; 3],
}

impl Core {
    /// The core that runs on the calling thread's tokio runtime.
    pub(super) fn new(index: usize) -> Arc<Self> {
        Arc::new(Self {
            index,
            tokio: tokio::runtime::Handle::current(),
            inbox: SegQueue::new(),
            bell: Bell::default(),
            waker: OnceLock::new(),
            stopped: AtomicBool::new(false),
            connections: AtomicUsize::new(0),
            buffer_use: Default::default(),
        })
    }

    /// Hands over a message. A core that has stopped drops it.
    pub(crate) fn post(&self, message: Message) {
        self.inbox.push(message);
        if self.bell.ring() {
            self.waker.get().inspect(|waker| waker.wake_by_ref());
        }
        if self.stopped.load(Relaxed) {
            self.empty_inbox();
        }
    }

    /// Runs `visit` on the core, with the connection if it still exists.
    pub(crate) fn visit(
        &self,
        link: Link,
        visit: impl FnOnce(Option<&mut Connection>) + Send + 'static,
    ) {
        self.post(Message::Visit(link, Box::new(visit)));
    }

    pub(crate) fn connections(&self) -> usize {
        self.connections.load(Relaxed)
    }

    pub(crate) fn buffer_use(&self) -> BufferUse {
        let [receiving, pinned, idle] = self.buffer_use.each_ref().map(|n| n.load(Relaxed));
        BufferUse {
            receiving,
            pinned,
            idle,
        }
    }

    pub(super) fn publish(&self, usage: BufferUse) {
        let values = [usage.receiving, usage.pinned, usage.idle];
        for (gauge, value) in self.buffer_use.iter().zip(values) {
            gauge.store(value, Relaxed);
        }
    }

    pub(super) fn next_message(&self) -> Option<Message> {
        self.inbox.pop()
    }

    pub(super) fn wake_up(&self) {
        self.bell.disarm();
    }

    /// Whether the core may sleep. If so, the next message wakes `waker`, which never changes.
    pub(super) fn try_sleep(&self, waker: &Waker) -> bool {
        self.waker.get_or_init(|| waker.clone());
        self.bell.arm();
        self.inbox.is_empty()
    }

    pub(super) fn close(&self) {
        self.stopped.store(true, Relaxed);
        self.bell.arm();
        self.empty_inbox();
    }

    fn empty_inbox(&self) {
        while self.inbox.pop().is_some() {}
    }
}

pub(crate) enum Message {
    Adopt(Box<Adoption>),
    Call(Link, Call),
    Visit(Link, Visit),
    /// Runs on the core's thread, where it can spawn local tasks.
    Run(Box<dyn FnOnce() + Send>),
    Stop,
}

type Visit = Box<dyn FnOnce(Option<&mut Connection>) + Send>;

/// Names a connection on its core. The key is reused; the id never is.
#[derive(Clone, Copy)]
pub(crate) struct Link {
    pub(super) key: usize,
    pub(crate) id: u64,
}

/// An established socket on its way to a core. Dropping it closes the socket.
pub(crate) struct Adoption {
    pub(crate) socket: Socket,
    pub(crate) opening: Opening,
    pub(crate) settings: Arc<ConnectionSettings>,
    pub(crate) seat: Seat,
    pub(crate) session: Box<dyn FnOnce(Link) -> Box<dyn Session> + Send>,
}

/// What gives a connection's frames their meaning.
pub(crate) trait Session {
    /// Handles the requests that have arrived.
    fn serve(&mut self, connection: &mut Connection);

    /// Tells the outside what has changed. The last call finds the connection finished.
    fn observe(&mut self, connection: &mut Connection);
}

/// A connection's share of a core's load, from the moment the core is chosen.
pub(crate) struct Seat(Arc<Core>);

impl Seat {
    pub(super) fn take(core: &Arc<Core>) -> Self {
        core.connections.fetch_add(1, Relaxed);
        Self(core.clone())
    }

    pub(crate) fn core(&self) -> &Arc<Core> {
        &self.0
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.connections.fetch_sub(1, Relaxed);
    }
}
