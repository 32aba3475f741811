//! Cores, their inboxes and timers.

mod core;
mod engine;
pub(crate) mod net;
mod settings;
mod task;
mod threads;

use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Instant;
use std::{fmt, mem};

use tokio::sync::oneshot;

pub(crate) use self::core::{Adoption, Core, Link, Message, Seat, Session};
pub use self::settings::RuntimeSettings;
pub(crate) use self::task::Owned;
pub use self::task::{Task, block_on};
use crate::context::on_core;
use crate::driver::memory::Network;
use crate::{Backend, Error, Pool, PoolSettings, lock};

/// A set of cores, shared by any number of servers and clients.
///
/// A core is one thread with its own ring, buffers and tokio runtime. Servers and clients that are
/// given no runtime share a default one. The cores stop when the last handle, server and client is
/// gone, or on [`shutdown`](Self::shutdown).
///
/// ```
/// # fn main() -> Result<(), ringwire::Error> {
/// let mut settings = ringwire::RuntimeSettings::default();
/// settings.cores = 2;
/// let runtime = ringwire::Runtime::new(settings)?;
/// println!("running on {}", runtime.backend());
/// runtime.shutdown();
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Runtime(Arc<Shared>);

impl Runtime {
    /// Starts the cores: all of them, or none.
    pub fn new(settings: RuntimeSettings) -> Result<Self, Error> {
        settings.check()?;
        let workers = Pool::new("public", settings.workers.clone())?;
        Self::assemble(threads::start(&settings)?, workers, None)
    }

    /// The back end in use, which is never [`Backend::Auto`].
    pub fn backend(&self) -> Backend {
        self.0.backend
    }

    /// The number of cores.
    pub fn cores(&self) -> usize {
        self.0.cores.len()
    }

    /// The public pool, for blocking routes and callbacks that name none.
    pub fn workers(&self) -> &Pool {
        &self.0.workers
    }

    /// Runs a future on a core, counted modulo their number. It may use tokio, and need not be `Send`.
    pub fn spawn<T: Send + 'static>(
        &self,
        core: usize,
        future: impl AsyncFnOnce() -> T + Send + 'static,
    ) -> Task<T> {
        let (done, task) = oneshot::channel();
        self.0.cores[core % self.cores()].post(Message::Run(Box::new(|| {
            tokio::task::spawn_local(async { _ = done.send(future().await) });
        })));
        Task(task)
    }

    /// Closes every connection, fails the calls in flight, and joins the runtime's threads.
    ///
    /// Jobs on the public pool run to their end first. On one of the runtime's own threads this
    /// stops everything, but does not wait.
    pub fn shutdown(&self) {
        self.0.stop();
        let pools = [&self.0.workers, &self.0.events];
        if on_core() || pools.iter().any(|pool| pool.is_current()) {
            return;
        }
        let threads = mem::take(&mut *lock(&self.0.threads));
        threads.into_iter().for_each(|thread| _ = thread.join());
        pools.into_iter().for_each(Pool::shutdown);
    }

    /// `given`, or else the runtime shared by all who name none.
    pub(crate) fn or_default(given: Option<Self>) -> Result<Self, Error> {
        static DEFAULT: Mutex<Option<Runtime>> = Mutex::new(None);
        if let Some(runtime) = given {
            return Ok(runtime);
        }
        match &mut *lock(&DEFAULT) {
            Some(runtime) => Ok(runtime.clone()),
            none => Ok(none.insert(Self::new(RuntimeSettings::default())?).clone()),
        }
    }

    /// One core on the current `LocalSet`, with pipes for sockets.
    #[cfg(feature = "testing")]
    pub(crate) fn in_memory(network: Network) -> Result<Self, Error> {
        let settings = RuntimeSettings::default();
        let core = Core::new(0);
        let buffers = crate::buffer::Buffers::new(settings.buffer_pool, settings.pinned_buffers);
        let driver = crate::driver::Readiness::new(&buffers);
        let alarm = crate::driver::Alarm::Virtual(Box::pin(tokio::time::sleep(Default::default())));
        let engine = engine::Engine::new(core.clone(), driver, alarm, buffers);
        tokio::task::spawn_local(engine.run(settings.busy_poll));
        let started = threads::Started {
            backend: Backend::Epoll,
            cores: vec![core],
            threads: Vec::new(),
        };
        let workers = Pool::new("public", settings.workers)?;
        Self::assemble(started, workers, Some(network))
    }

    /// The one thread that delivers connection events in order.
    pub(crate) fn events(&self) -> &Pool {
        &self.0.events
    }

    pub(crate) fn all_cores(&self) -> &[Arc<Core>] {
        &self.0.cores
    }

    pub(crate) fn first_core(&self) -> &Arc<Core> {
        &self.0.cores[0]
    }

    /// A place on the core with the fewest connections.
    pub(crate) fn seat(&self) -> Seat {
        let cores = self.0.cores.iter();
        let least = cores.min_by_key(|core| core.connections());
        Seat::take(least.unwrap_or(self.first_core()))
    }

    /// Runs a background task, which ends when the result is dropped.
    pub(crate) fn own<T: Send + 'static>(
        &self,
        future: impl Future<Output = T> + Send + 'static,
    ) -> Owned<T> {
        Owned(self.first_core().tokio.spawn(future))
    }

    /// Runs a background task to its end.
    pub(crate) fn detach(&self, future: impl Future<Output = ()> + Send + 'static) {
        self.first_core().tokio.spawn(future);
    }

    /// Waits on a core's timer, so that the caller's executor needs none. A runtime that has shut
    /// down ends the wait at once.
    pub(crate) async fn sleep_until(&self, deadline: Instant) {
        self.own(async move { tokio::time::sleep_until(deadline.into()).await })
            .await;
    }

    /// The output of `future`, unless the deadline comes first. Sets no timer if it is ready at once.
    pub(crate) async fn within<F: Future>(
        &self,
        deadline: Instant,
        future: F,
    ) -> Option<F::Output> {
        tokio::select! {
            biased;
            output = future => Some(output),
            () = self.sleep_until(deadline) => None,
        }
    }

    fn assemble(
        started: threads::Started,
        workers: Pool,
        network: Option<Network>,
    ) -> Result<Self, Error> {
        Ok(Self(Arc::new(Shared {
            backend: started.backend,
            cores: started.cores,
            threads: Mutex::new(started.threads),
            workers,
            events: Pool::new("events", PoolSettings::fixed(1))?,
            network,
        })))
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Runtime({}, {} cores)", self.backend(), self.cores())
    }
}

struct Shared {
    backend: Backend,
    cores: Vec<Arc<Core>>,
    threads: Mutex<Vec<JoinHandle<()>>>,
    workers: Pool,
    events: Pool,
    network: Option<Network>,
}

impl Shared {
    fn stop(&self) {
        self.cores.iter().for_each(|core| core.post(Message::Stop));
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.stop();
    }
}
