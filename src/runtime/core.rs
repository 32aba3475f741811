use std::io;
use std::ops::Deref;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Waker};

use crossbeam_queue::SegQueue;
use futures_util::task::ArcWake;
use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinHandle;

use crate::activity::Activity;
use crate::buffer::{BufferUse, Buffers};
use crate::context::Thread;
use crate::driver::Socket;
use crate::driver::file::FileOperation;
use crate::simulation::SharedTasks;
use crate::transport::Transport;
use crate::units::Instant;
use crate::waiters::Waiters;
use crate::wake::SleepFlag;
use crate::{CloseReason, Pool, context, panic};

/// The cores of a runtime. Holding these does not keep it running.
#[derive(Clone)]
pub(super) struct Cores(pub(super) Arc<[Arc<Core>]>);

impl Cores {
    #[inline]
    pub(super) fn wrapping(&self, index: usize) -> &Arc<Core> {
        self.get(index).unwrap_or_else(|| &self[index % self.len()])
    }

    /// The index of the one that runs the calling code.
    #[inline]
    pub(super) fn current(&self) -> Option<usize> {
        context::current_core().filter(|index| self.get(*index).is_some_and(|it| it.is_current()))
    }

    /// The calling core, or for another thread the first that lives.
    pub(super) fn for_files(&self) -> io::Result<&Arc<Core>> {
        let mut cores = self
            .current()
            .map(|it| &self[it])
            .into_iter()
            .chain(self.iter());
        cores
            .find(|core| !core.has_ended())
            .ok_or_else(Self::stopped)
    }

    pub(super) fn stopped() -> io::Error {
        io::Error::other("the runtime has shut down")
    }
}

impl Deref for Cores {
    type Target = [Arc<Core>];

    #[inline]
    fn deref(&self) -> &[Arc<Core>] {
        &self.0
    }
}

/// A core as other threads see it.
pub(super) struct Core {
    pub(super) id: u64,
    pub(super) index: usize,
    pub(super) tokio: tokio::runtime::Handle,
    /// Only in a simulation.
    pub(super) shared_tasks: Option<SharedTasks>,
    inbox: SegQueue<Message>,
    sleep: SleepFlag,
    waker: OnceLock<Waker>,
    /// Whether its loop has ended, on request or by a panic.
    ended: AtomicBool,
    pub(super) stop_requested: Notify,
    /// Each of its sockets holds a reference, from the moment the core is chosen for it.
    pub(super) sockets: Arc<()>,
    /// The same for the tasks of `Runtime::spawn`.
    pub(super) tasks: Arc<()>,
    /// How many [`Message::Job`]s the inbox has, and who waits to add one.
    jobs: AtomicUsize,
    job_line: Waiters,
    /// Room for file operations, and the runtime's pool for what a ring cannot do.
    pub(super) file_room: Arc<Semaphore>,
    pub(super) disk: Pool,
    pub(super) activity: Arc<Activity>,
    buffer_use: [AtomicUsize; 3],
}

/// All that a core can be told. The inbox needs no bound of its own: a connection has one `Wake` in it
/// at most, and connections, tasks, jobs and file operations have theirs.
pub(super) enum Message {
    /// Take over a socket. The last value counts it as this core's.
    Adopt(Socket, Open, Arc<()>),
    /// Give the connection under this key a turn. If the key has a new owner, that does no harm.
    Wake(usize),
    /// Start a user's task, or build or drop a value. Neither need be `Send`, so it is made on the core.
    Run(Job),
    /// Run a user's closure on such a value.
    Job(Job),
    File(Box<FileOperation>),
    Stop,
}

type Job = Box<dyn FnOnce() + Send>;

/// Makes a connection on its core, from the core's index, a waker that gives the connection a turn,
/// the core's buffers and the time.
pub(crate) type Open =
    Box<dyn FnOnce(usize, Waker, &Buffers, Instant) -> Box<dyn Connection> + Send>;

/// What a core runs for a socket: a transport, and whatever gives its bytes their meaning.
///
/// A turn is [`serve`](Self::serve), the I/O that the transport asks for, and [`observe`](Self::observe).
pub(crate) trait Connection {
    fn transport(&mut self) -> &mut Transport;

    /// Acts on whatever has happened.
    fn serve(&mut self, cx: &mut Context<'_>);

    /// Tells the outside what has changed.
    fn observe(&mut self) -> Next;

    /// Its deadline may have come. A turn follows, as it does for the next two.
    fn handle_timeout(&mut self);

    /// The runtime is stopping.
    fn stop(&mut self);

    fn abort(&mut self, reason: CloseReason);

    /// Starts loading what its turn will need beside its own memory.
    fn prefetch(&self);
}

pub(crate) enum Next {
    /// Until something happens, or this deadline. An earlier one that it has given stays in force.
    Wait(Option<Instant>),
    /// Its transport is finished, and so is its work.
    Finish,
}

impl Core {
    /// The core that runs on the calling thread's tokio runtime.
    pub(super) fn new(id: u64, index: usize, disk: Pool, activity: Arc<Activity>) -> Arc<Self> {
        Arc::new(Self {
            id,
            index,
            tokio: tokio::runtime::Handle::current(),
            shared_tasks: (context::thread() == Thread::Simulation).then(SharedTasks::new),
            inbox: SegQueue::new(),
            sleep: SleepFlag::default(),
            waker: OnceLock::new(),
            ended: AtomicBool::new(false),
            stop_requested: Notify::new(),
            sockets: Arc::default(),
            tasks: Arc::default(),
            jobs: AtomicUsize::new(0),
            job_line: Waiters::default(),
            file_room: Arc::new(Semaphore::new(MAX_FILE_OPERATIONS)),
            disk,
            activity,
            buffer_use: Default::default(),
        })
    }

    /// Runs a background task, until this core has stopped at most.
    pub(super) fn spawn<T: Send + 'static>(
        &self,
        future: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        let task = self.tokio.spawn(future);
        (self.shared_tasks.as_ref()).inspect(|tasks| tasks.add(task.abort_handle()));
        task
    }

    /// Hands over a message. A core whose loop has ended drops it.
    pub(super) fn post(&self, message: Message) {
        self.inbox.push(message);
        if self.sleep.must_wake() {
            self.waker.get().inspect(|waker| waker.wake_by_ref());
        }
        // The flag's fence pairs with the one in `end`, so one of the two sees this message.
        if self.has_ended() {
            self.empty_inbox();
        }
    }

    /// If there is no room, or others wait for some, returns the future that queues it in its turn.
    pub(super) fn queue_job(
        self: &Arc<Self>,
        job: Job,
    ) -> Option<impl Future<Output = ()> + use<>> {
        let mut job = Some(job);
        if self.job_line.is_empty() && self.try_queue(&mut job).is_some() {
            return None;
        }
        let this = self.clone();
        // The job is posted before its place in line is given up, so that the next cannot overtake it.
        Some(async move { this.job_line.wait(|| this.try_queue(&mut job)).await })
    }

    fn try_queue(&self, job: &mut Option<Job>) -> Option<()> {
        let one_more = |jobs| (jobs < MAX_JOBS).then_some(jobs + 1);
        self.jobs.fetch_update(SeqCst, SeqCst, one_more).ok()?;
        job.take().map(|job| self.post(Message::Job(job)))
    }

    #[inline]
    pub(super) fn is_current(&self) -> bool {
        context::core_id() == Some(self.id)
    }

    pub(super) fn stop(&self) {
        self.post(Message::Stop);
        self.stop_requested.notify_one();
    }

    pub(super) fn has_ended(&self) -> bool {
        self.ended.load(Relaxed)
    }

    pub(super) fn buffer_use(&self) -> BufferUse {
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
        // Most turns find none, and a pop takes much longer to say so.
        let message = (!self.inbox.is_empty()).then(|| self.inbox.pop())??;
        if let Message::Job(_) = message {
            self.jobs.fetch_sub(1, SeqCst);
            self.job_line.notify();
        }
        Some(message)
    }

    pub(super) fn wake_up(&self) {
        self.sleep.disarm();
    }

    /// Whether the core may sleep. If so, the next message wakes `waker`, which never changes.
    pub(super) fn try_sleep(&self, waker: &Waker) -> bool {
        self.waker.get_or_init(|| waker.clone());
        self.sleep.arm();
        self.inbox.is_empty()
    }

    pub(super) fn end(&self) {
        self.ended.store(true, Relaxed);
        self.sleep.arm();
        self.empty_inbox();
    }

    fn empty_inbox(&self) {
        std::iter::from_fn(|| self.next_message()).for_each(panic::discard);
    }
}

/// Gives a connection a turn, from any thread.
pub(super) struct ConnectionWaker {
    core: Arc<Core>,
    key: usize,
    in_inbox: AtomicBool,
}

impl ConnectionWaker {
    pub(super) fn new(core: Arc<Core>, key: usize) -> Arc<Self> {
        let in_inbox = AtomicBool::new(false);
        Arc::new(Self {
            core,
            key,
            in_inbox,
        })
    }

    /// Must come before the turn. Both sides swap, so that the turn sees all that was done by a thread
    /// which found the flag set.
    pub(super) fn rearm(&self) {
        self.in_inbox.swap(false, AcqRel);
    }
}

/// Unlike `Wake`, this gives a waker that is only borrowed.
impl ArcWake for ConnectionWaker {
    fn wake_by_ref(this: &Arc<Self>) {
        if !this.in_inbox.swap(true, AcqRel) {
            this.core.post(Message::Wake(this.key));
        }
    }
}

const MAX_JOBS: usize = 1 << 14;
const MAX_FILE_OPERATIONS: usize = 128;
