//! How pools keep in step with a virtual clock.

use std::cell::Cell;
use std::sync::mpsc;

use super::Job;

/// Keeps a simulation's clock still until the job has run, as tokio does for a blocking task.
pub(super) fn hold_clock(job: Job) -> Job {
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

/// Marks this thread as a simulation's, until it is dropped.
pub(crate) struct Simulating;

impl Simulating {
    pub(crate) fn begin() -> Self {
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
