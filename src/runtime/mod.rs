//! Cores, their inboxes and timers, and the state and files that users keep on them.

mod core;
mod engine;
mod file;
mod file_bodies;
pub(crate) mod net;
mod per_core;
mod settings;
mod task;
mod threads;

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::runtime::EnterGuard;
use tokio::sync::oneshot;

pub(crate) use self::core::{Connection, Next};
use self::core::{Core, Cores, Message, Open};
pub use self::file::File;
pub use self::per_core::{CoreStopped, PerCore};
pub use self::settings::RuntimeSettings;
pub(crate) use self::task::spawn_on_thread;
pub use self::task::{Task, block_on};
use crate::activity::{Activity, Signal};
use crate::buffer::BufferUse;
use crate::context::on_core;
use crate::driver::Socket;
use crate::driver::memory::Network;
use crate::driver::simulated_disk::SimulatedDisk;
use crate::log::limited;
use crate::owned::Owned;
use crate::simulation::Machine;
use crate::units::Instant;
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
        let workers = Pool::with_threads("public", &settings.workers, true)?;
        let disk = fixed_pool("disk", settings.disk_threads, true);
        let started = threads::start(&settings, &disk)?;
        Ok(Self::assemble(started, workers, disk, None, true))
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
    ///
    /// A core takes 262,144 such futures at a time. A further one does not run: that is logged as an
    /// error, and its task yields `None`.
    pub fn spawn<T: Send + 'static>(
        &self,
        core: usize,
        future: impl AsyncFnOnce() -> T + Send + 'static,
    ) -> Task<T> {
        let (core, (done, task)) = (self.0.cores.wrapping(core), oneshot::channel());
        let counted = core.tasks.clone();
        if Arc::strong_count(&counted) - 1 > MAX_TASKS {
            limited!(
                error,
                core = core.index,
                "refused a task: {MAX_TASKS} are running"
            );
            return Task(task);
        }
        core.post(Message::Run(Box::new(|| {
            tokio::task::spawn_local(async {
                let output = future().await;
                drop(counted);
                _ = done.send(output);
            });
        })));
        Task(task)
    }

    /// Closes every connection, fails the calls in flight, and joins the runtime's threads.
    ///
    /// Jobs on the public pool run to their end first, and so do those that wait for a disk. On a core, or on a
    /// thread of the runtime's pools, this only tells the cores to stop.
    pub fn shutdown(&self) {
        self.0.stop();
        let pools = [
            &self.0.workers,
            &self.0.events,
            &self.0.codecs,
            &self.0.disk,
        ];
        let on_core = on_core() || self.current_core().is_some();
        if on_core || pools.iter().any(|pool| pool.is_current()) {
            return;
        }
        // Under the lock, so that a second caller waits too.
        (lock(&self.0.threads).drain(..)).for_each(|thread| _ = thread.join());
        pools.into_iter().for_each(Pool::shutdown);
    }

    /// `given`, or else the runtime shared by all who name none.
    pub(crate) fn or_default(given: Option<Self>) -> Result<Self, Error> {
        static DEFAULT: Mutex<Option<Runtime>> = Mutex::new(None);
        if let Some(runtime) = given {
            return Ok(runtime);
        }
        match &mut *lock(&DEFAULT) {
            Some(runtime) if runtime.is_running() => Ok(runtime.clone()),
            slot => Ok(slot.insert(Self::new(RuntimeSettings::default())?).clone()),
        }
    }

    /// Cores on the calling thread, with pipes for sockets. Its pools have `real` threads or not.
    #[cfg(any(test, feature = "testing"))]
    pub(crate) fn in_memory(simulated: Simulated, cores: usize, real: bool) -> Self {
        let settings = RuntimeSettings::default();
        let disk = fixed_pool("disk", settings.disk_threads, false);
        let (machine, driver) = (&simulated.machine, crate::driver::Pipes::driver);
        let start = |index| threads::simulate(index, machine.clone(), disk.clone(), driver);
        let started = threads::Started {
            backend: Backend::Epoll,
            cores: (0..cores).map(start).collect(),
            threads: Vec::new(),
            watchdog: None,
        };
        let workers = fixed_pool("public", settings.workers.threads, real);
        Self::assemble(started, workers, disk, Some(simulated), real)
    }

    #[cfg(feature = "testing")]
    pub(crate) fn simulated(&self) -> Option<&Simulated> {
        self.0.simulated.as_ref()
    }

    /// The index of the calling core, if it is one of this runtime's.
    #[inline]
    pub(crate) fn current_core(&self) -> Option<usize> {
        self.0.cores.current()
    }

    /// The threads that deliver connection events.
    pub(crate) fn events(&self) -> &Pool {
        &self.0.events
    }

    /// Decodes, converts or encodes something that would hold up a core, and yields the result or the
    /// message of its panic. Each job stands for a connection or an accepted request, which bounds them.
    pub(crate) fn off_core<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
        &self,
        work: F,
    ) -> impl Future<Output = Result<T, String>> + use<T, F> {
        self.0.codecs.insist_on(work)
    }

    /// A simulation counts by itself, so that a seed gives the same ones whatever has run before.
    pub(crate) fn new_channel_id(&self) -> u64 {
        static LAST: AtomicU64 = AtomicU64::new(0);
        match &self.0.simulated {
            Some(simulated) => simulated.network.new_channel_id(),
            None => LAST.fetch_add(1, Relaxed) + 1,
        }
    }

    /// By core.
    pub(crate) fn buffer_use(&self) -> impl Iterator<Item = BufferUse> {
        self.0.cores.iter().map(|core| core.buffer_use())
    }

    pub(crate) fn activity(&self, core: usize) -> &Arc<Activity> {
        &self.0.cores[core].activity
    }

    /// Gives a socket to the `chosen` core, or else to the living one that has the fewest. With none, it
    /// is closed.
    pub(crate) fn adopt(&self, socket: Socket, chosen: Option<usize>, open: Open) {
        let chosen = chosen.map(|index| self.0.cores.wrapping(index));
        let living = self.0.cores.iter().filter(|core| !core.has_ended());
        let emptiest = || living.min_by_key(|core| Arc::strong_count(&core.sockets));
        let chosen = chosen.filter(|core| !core.has_ended());
        if let Some(core) = chosen.or_else(emptiest) {
            core.post(Message::Adopt(socket, open, core.sockets.clone()));
        }
    }

    /// Whether its cores have been told to stop.
    pub(crate) fn is_stopping(&self) -> bool {
        self.0.is_stopping.load(Relaxed)
    }

    pub(crate) fn is_running(&self) -> bool {
        let has_stopped = (self.0.simulated.as_ref()).is_some_and(|it| it.machine.has_stopped());
        !has_stopped && self.0.cores.iter().any(|core| !core.has_ended())
    }

    /// Lends the calling thread a core's timers.
    pub(crate) fn enter(&self) -> EnterGuard<'_> {
        self.next_core().tokio.enter()
    }

    /// Runs a background task, which ends when the result is dropped.
    pub(crate) fn own<T: Send + 'static>(
        &self,
        future: impl Future<Output = T> + Send + 'static,
    ) -> Owned<T> {
        Owned(self.next_core().spawn(future))
    }

    /// Runs a background task to its end.
    pub(crate) fn detach(&self, future: impl Future<Output = ()> + Send + 'static) {
        self.next_core().spawn(future);
    }

    /// The same for one that may block, which therefore gets a thread if it can.
    pub(crate) fn detach_on_thread(
        &self,
        name: &str,
        future: impl Future<Output = ()> + Clone + Send + 'static,
    ) {
        let copy = future.clone();
        if self.0.simulated.is_some() || spawn_on_thread(name, || Ok(copy)).is_err() {
            self.detach(future);
        }
    }

    /// The output of `future`, unless the deadline comes first or the runtime has shut down. The timers
    /// are the cores', so that the caller's executor needs none. Each has one, since some may be blocked.
    pub(crate) async fn within<F: Future>(
        &self,
        deadline: Instant,
        future: F,
    ) -> Option<F::Output> {
        let expiry = async {
            let sleep = || async move { tokio::time::sleep_until(deadline.into()).await };
            let timers = (self.0.cores.iter()).map(|core| Owned(core.spawn(sleep())));
            let mut timers = FuturesUnordered::from_iter(timers);
            while let Some(None) = timers.next().await {}
        };
        tokio::select! {
            biased;
            output = future => Some(output),
            () = expiry => None,
        }
    }

    /// The cores take background work in turn.
    fn next_core(&self) -> &Arc<Core> {
        &self.0.cores[self.0.turn.fetch_add(1, Relaxed) % self.cores()]
    }

    fn assemble(
        started: threads::Started,
        workers: Pool,
        disk: Pool,
        simulated: Option<Simulated>,
        real: bool,
    ) -> Self {
        // With more than one, a seed would not decide the order of events.
        let event_threads = if simulated.is_some() {
            1
        } else {
            EVENT_THREADS
        };
        Self(Arc::new(Shared {
            backend: started.backend,
            codecs: fixed_pool("codecs", started.cores.len().max(1), real),
            cores: Cores(started.cores.into()),
            turn: AtomicUsize::new(0),
            is_stopping: AtomicBool::new(false),
            threads: Mutex::new(started.threads),
            watchdog: started.watchdog,
            workers,
            events: fixed_pool("events", event_threads, real),
            disk,
            simulated,
        }))
    }
}

fn fixed_pool(name: &str, threads: usize, real: bool) -> Pool {
    Pool::with_threads(name, &PoolSettings::fixed(threads), real).expect("the settings are valid")
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Runtime({}, {} cores)", self.backend(), self.cores())
    }
}

/// What a simulated runtime has in place of the kernel.
#[derive(Clone)]
pub(crate) struct Simulated {
    pub(crate) network: Network,
    pub(crate) disk: SimulatedDisk,
    pub(crate) machine: Arc<Machine>,
}

#[cfg(any(test, feature = "testing"))]
impl Simulated {
    pub(crate) fn new(seed: u64) -> Self {
        let machine = Arc::<Machine>::default();
        Self {
            network: Network::new(seed),
            disk: SimulatedDisk::new(seed, machine.clone()),
            machine,
        }
    }

    pub(crate) fn for_another_machine(&self) -> Self {
        let machine = Arc::<Machine>::default();
        Self {
            network: self.network.clone(),
            disk: self.disk.for_another(machine.clone()),
            machine,
        }
    }
}

struct Shared {
    backend: Backend,
    cores: Cores,
    turn: AtomicUsize,
    is_stopping: AtomicBool,
    threads: Mutex<Vec<JoinHandle<()>>>,
    watchdog: Option<Arc<Signal>>,
    workers: Pool,
    events: Pool,
    codecs: Pool,
    disk: Pool,
    simulated: Option<Simulated>,
}

impl Shared {
    fn stop(&self) {
        self.is_stopping.store(true, Relaxed);
        // Its cores cannot be waited for, so its ports and files are given up here.
        if let Some(simulated) = &self.simulated {
            simulated.machine.stop();
            simulated.disk.stop();
        }
        self.cores.iter().for_each(|core| core.stop());
        self.watchdog.iter().for_each(|watchdog| watchdog.stop());
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.stop();
    }
}

const EVENT_THREADS: usize = 4;
const MAX_TASKS: usize = 1 << 18;

#[cfg(test)]
mod tests;
