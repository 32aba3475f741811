//! Servers and clients with no sockets and a virtual clock. Needs the `testing` feature.
//!
//! Everything but worker pools runs on the calling thread, over pipes in memory. Time stands still
//! while there is work, and jumps to the next timer when there is none, so a test of a two-minute
//! timeout takes microseconds. It also stands still while a pool has a job, except while that waits in
//! [`Call::wait`](crate::Call::wait) or [`block_on`](crate::block_on). A queued job still holds it, so none must be behind one that waits,
//! for a thread or for its key. Jobs see the virtual clock, and with it tokio's context, which real ones lack.
//!
//! ```
//! use std::time::Duration;
//!
//! use ringwire::rocketmq::{Command, Router};
//! use ringwire::{CallErrorKind, testing};
//!
//! testing::simulate(1, async |world| {
//!     let client = world.serve(Router::new().route(1, async |request| {
//!         tokio::time::sleep(Duration::from_secs(request.parse_ext("seconds")?)).await;
//!         Ok(Command::new(0))
//!     }));
//!     let sleep = |seconds| client.call(Command::new(1).with_ext("seconds", seconds));
//!
//!     assert_eq!(sleep(1).await.unwrap().code(), 0);
//!     assert_eq!(sleep(60).await.unwrap_err().kind(), CallErrorKind::TimedOut);
//! });
//! ```

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::{fmt, io};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::LocalSet;

use crate::context::{self, Thread};
pub use crate::driver::memory::Faults;
use crate::driver::memory::Pipe;
use crate::runtime::Simulated;
use crate::{Client, Error, Pool, PoolSettings, Protocol, Router, Runtime, Server, lock};

/// Runs `test` in a simulated world. The seed decides the faults, jitter and balancing choices, and
/// a run with the same seed repeats exactly unless the test brings chance of its own: jobs, callbacks or
/// listeners on real threads, an unbiased `select!`, tokio's `watch`, or a hash map's order.
///
/// The test shares its thread with the core, so it awaits calls and never blocks. A panic in a handler, a
/// listener or a task is contained as it is in production, so record what those see and assert in the test.
pub fn simulate<T>(seed: u64, test: impl AsyncFnOnce(World) -> T) -> T {
    let executor = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .expect("a runtime without I/O needs nothing that can fail");
    fastrand::seed(seed);
    let run = async {
        let kernel = Simulated::new(seed);
        let world = World {
            runtime: Runtime::in_memory(kernel.clone(), 1, true),
            kernel,
            servers: Arc::default(),
        };
        test(world.clone()).await
    };
    // The tasks that are left end with the `LocalSet`, and what they drop may look for the executor.
    let _executor = executor.enter();
    context::run_as(Thread::Simulation, || {
        LocalSet::new().block_on(&executor, run)
    })
}

/// A simulated network and disk, and the runtime whose servers and clients live there.
#[derive(Clone)]
pub struct World {
    runtime: Runtime,
    kernel: Simulated,
    servers: Arc<Mutex<Vec<Server>>>,
}

impl World {
    /// The runtime to build servers and clients on. Any address can be bound, and none is real.
    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    /// Another runtime on the same network, with this many cores. Its workers and its event listeners
    /// are simulated as those of a [`pool`](Self::pool) are.
    ///
    /// # Panics
    ///
    /// If `cores` is zero.
    #[track_caller]
    pub fn new_runtime(&self, cores: usize) -> Runtime {
        assert!(cores > 0, "a runtime needs a core");
        Runtime::in_memory(self.kernel.for_another_machine(), cores, false)
    }

    /// Stops a runtime as a power cut would. Of all that has not been synced to the [`File`](crate::File)s
    /// that it has opened, the seed decides which sectors are lost. The jobs that its cores have queued on any
    /// pool do not run, though its listeners and callbacks do. Its peers see their connections close; for silence, first make it
    /// [unreachable](Self::set_reachable).
    ///
    /// The files are real, so give them a temporary directory. A [new runtime](Self::new_runtime) can then
    /// open them, and show what a restart would find. [`Runtime::shutdown`] instead loses nothing yet, as
    /// when a process is killed.
    ///
    /// # Panics
    ///
    /// If the runtime is not a simulated one, or the real disk fails.
    #[track_caller]
    pub fn cut_power(&self, runtime: &Runtime) {
        let kernel = runtime.simulated().expect("the runtime is not simulated");
        kernel.machine.cut_power();
        kernel
            .disk
            .lose_unsynced()
            .expect("the real disk has failed");
        runtime.shutdown();
    }

    /// A pool without threads, with which a run repeats exactly. Each job starts up to 2 ms after a
    /// worker is free for it, and runs on the calling thread, so it must not block. `max_wait` still
    /// goes by the real clock.
    pub fn pool(&self, name: &str, settings: PoolSettings) -> Result<Pool, Error> {
        Pool::with_threads(name, &settings, false)
    }

    /// Serves `router` until the simulation ends, and returns a client of it. Both have the default
    /// settings; for others, build them on [`runtime`](Self::runtime).
    ///
    /// # Panics
    ///
    /// If the router's protocol settings are invalid.
    #[track_caller]
    pub fn serve<P: Protocol>(&self, router: impl Into<Router<P>>) -> Client<P> {
        let server = Server::builder().runtime(&self.runtime).router(router);
        let server = server.bind("127.0.0.1:0").and_then(|bound| bound.start());
        let server = server.expect("the server cannot start");
        let client = Client::builder().runtime(&self.runtime);
        let client = client.endpoints([server.local_addr()]).build();
        lock(&self.servers).push(server);
        client.expect("the client cannot start")
    }

    /// Connects to the server at `address` with no client in between, to play a peer that does what
    /// a client would not: close one side, stop reading, or leave a frame unfinished.
    pub async fn connect(&self, address: SocketAddr) -> io::Result<RawStream> {
        let (pipe, _) = self.kernel.network.connect(address).await?;
        Ok(RawStream(Mutex::new(pipe)))
    }

    /// Changes what the network and the disk do wrong from now on.
    pub fn set_faults(&self, faults: Faults) {
        self.kernel.network.set_faults(faults);
        self.kernel.disk.set_faults(faults);
    }

    /// Silently stops, or resumes, all traffic to and from the server at `address`. No write completes meanwhile,
    /// as if the buffers were full. To lose one-way requests that were reported as sent, stop their server.
    pub fn set_reachable(&self, address: SocketAddr, reachable: bool) {
        self.kernel.network.set_reachable(address, reachable);
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("World").finish_non_exhaustive()
    }
}

/// The bytes of a simulated connection, from [`World::connect`]. Dropping it closes the connection.
///
/// One read and one write may be under way at a time. Both meet the network's faults.
pub struct RawStream(Mutex<Pipe>);

impl RawStream {
    /// Waits for bytes and returns how many it has read, which is zero at the end of the stream.
    pub async fn read(&self, into: &mut [u8]) -> io::Result<usize> {
        let mut into = ReadBuf::new(into);
        poll_fn(|cx| Pin::new(&mut *lock(&self.0)).poll_read(cx, &mut into)).await?;
        Ok(into.filled().len())
    }

    /// Writes all of `bytes`. It waits while the server has 64 KiB left to read.
    pub async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let written = poll_fn(|cx| Pin::new(&mut *lock(&self.0)).poll_write(cx, bytes)).await?;
            bytes = &bytes[written..];
        }
        Ok(())
    }

    /// Ends the sending side. Reading goes on.
    pub async fn shutdown(&self) -> io::Result<()> {
        poll_fn(|cx| Pin::new(&mut *lock(&self.0)).poll_shutdown(cx)).await
    }
}

impl fmt::Debug for RawStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawStream").finish_non_exhaustive()
    }
}
