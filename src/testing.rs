//! Servers and clients with no sockets and a virtual clock.
//!
//! Everything but worker pools runs on the calling thread, over pipes in memory. Time stands still
//! while there is work, and jumps to the next timer when there is none, so a test of a two-minute
//! timeout takes microseconds. It also stands still while a pool has a job.
//!
//! ```
//! use std::time::Duration;
//!
//! use ringwire::rocketmq::{Client, Command, Router};
//! use ringwire::{CallErrorKind, Server, testing};
//!
//! testing::simulate(1, async |world| {
//!     let router = Router::new().route(1, async |_| {
//!         tokio::time::sleep(Duration::from_secs(60)).await;
//!         Ok(Command::new(0))
//!     });
//!     let server = Server::builder().runtime(world.runtime()).router(router);
//!     let _server = server.bind("127.0.0.1:9876").unwrap().start().unwrap();
//!     let client = Client::builder().runtime(world.runtime()).addresses("127.0.0.1:9876");
//!
//!     let outcome = client.build().unwrap().call(Command::new(1)).await;
//!     assert_eq!(outcome.unwrap_err().kind(), CallErrorKind::TimedOut);
//! });
//! ```

use std::cell::Cell;
use std::net::SocketAddr;
use std::sync::mpsc;

use tokio::task::LocalSet;

use crate::Runtime;
pub use crate::driver::memory::Faults;
use crate::driver::memory::Network;
use crate::runtime::pool::Job;

/// Runs `test` in a simulated world. The seed decides the faults, jitter and balancing choices.
/// Worker threads and the order in which tokio wakes tasks are beyond it, so runs can still differ.
///
/// The test shares its thread with the core, so it awaits calls and never blocks.
pub fn simulate<T>(seed: u64, test: impl AsyncFnOnce(World) -> T) -> T {
    let executor = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .expect("a runtime without I/O needs nothing that can fail");
    fastrand::seed(seed);
    let _simulating = Simulating::begin();
    LocalSet::new().block_on(&executor, async {
        let network = Network::new(seed);
        let runtime = Runtime::in_memory(network.clone()).expect("the default settings are valid");
        test(World { runtime, network }).await
    })
}

/// A simulated network, and the runtime whose servers and clients live on it.
#[derive(Clone)]
pub struct World {
    runtime: Runtime,
    network: Network,
}

impl World {
    /// The runtime to build servers and clients on. Any address can be bound, and none is real.
    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    /// Changes what the network does wrong from now on.
    pub fn set_faults(&self, faults: Faults) {
        self.network.set_faults(faults);
    }

    /// Silently stops, or resumes, all traffic to and from the server at `address`.
    pub fn set_reachable(&self, address: SocketAddr, reachable: bool) {
        self.network.set_reachable(address, reachable);
    }
}

/// Keeps a simulation's clock still until the job has run, as tokio does for a blocking task.
pub(crate) fn hold_clock(job: Job) -> Job {
    if !SIMULATING.get() {
        return job;
    }
    let (running, ended) = mpsc::channel::<()>();
    tokio::task::spawn_blocking(move || ended.recv());
    Box::new(move |admitted| {
        let _running = running;
        job(admitted);
    })
}

struct Simulating;

impl Simulating {
    fn begin() -> Self {
        SIMULATING.set(true);
        Self
    }
}

impl Drop for Simulating {
    fn drop(&mut self) {
        SIMULATING.set(false);
    }
}

thread_local! {
    static SIMULATING: Cell<bool> = const { Cell::new(false) };
}
