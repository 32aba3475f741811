//! Three numbered servers on real sockets, and steady load on them.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ringwire::{CallError, Client, Runtime, Server, Task, block_on};

use crate::support::{PATIENCE, eventually};
use crate::wire::Wire;

pub const CALLERS: usize = 16;

pub fn start<P: Wire>(runtime: Option<&Runtime>, number: usize, address: SocketAddr) -> Server {
    let mut server = Server::builder().router(P::router(number, Duration::from_millis(2)));
    if let Some(runtime) = runtime {
        server = server.runtime(runtime);
    }
    let server = server.configure(|settings| settings.grace = PATIENCE);
    server.bind(address).unwrap().start().unwrap()
}

/// Callers that each make one call after another.
pub struct Load {
    tally: Arc<Tally>,
    callers: Vec<Task<()>>,
}

#[derive(Default)]
struct Tally {
    served: [AtomicUsize; 3],
    failures: Mutex<Vec<CallError>>,
    finished: AtomicBool,
}

impl Load {
    pub fn start<P: Wire>(client: &Client<P>, idempotent: bool) -> Self {
        let tally = Arc::<Tally>::default();
        let callers = (0..CALLERS).map(|core| {
            let (caller, tally) = (client.clone(), tally.clone());
            client.runtime().spawn(core, async move || {
                while !tally.finished.load(Relaxed) {
                    let call = caller.call(P::request());
                    match if idempotent { call.idempotent() } else { call }.await {
                        Ok(reply) => _ = tally.served[P::served_by(reply)].fetch_add(1, Relaxed),
                        Err(error) => tally.failures.lock().unwrap().push(error),
                    }
                }
            })
        });
        let callers = callers.collect();
        Self { tally, callers }
    }

    pub fn served(&self, server: usize) -> usize {
        self.tally.served[server].load(Relaxed)
    }

    pub fn await_calls_to(&self, servers: impl IntoIterator<Item = usize>) {
        for server in servers {
            let goal = self.served(server) + 50;
            eventually("a server gets calls", || self.served(server) >= goal);
        }
    }

    pub fn finish(self) -> Vec<CallError> {
        self.tally.finished.store(true, Relaxed);
        for caller in self.callers {
            block_on(caller).expect("a reply was not a server's answer");
        }
        std::mem::take(&mut self.tally.failures.lock().unwrap())
    }
}
