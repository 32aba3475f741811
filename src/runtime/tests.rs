//! A core that dies, which only a fault in a driver or in the loop itself can bring about.

use std::cell::Cell;
use std::io;
use std::net::Shutdown;
use std::os::fd::BorrowedFd;
use std::rc::Rc;
use std::task::Context;
use std::time::Duration;

use tokio::time::sleep;

use super::*;
use crate::buffer::{Buffer, Output};
use crate::driver::{Completion, Driver, Pipes};
use crate::rocketmq::{Client, Command, Router};
use crate::{CallErrorKind, Server, testing};

#[test]
fn a_dead_core_gets_no_new_connections_and_its_calls_may_have_run() {
    testing::simulate(1, async |_| {
        let (kernel, broken) = (Simulated::new(1), Rc::new(Cell::new(false)));
        let router = Router::new()
            .route(ANSWER, async |_| Ok(Command::new(0)))
            .route(HANG, async |_| std::future::pending().await);
        let server = Server::builder().router(router);
        let server = server.runtime(&Runtime::in_memory(kernel.clone(), 1, false));
        let server = server.bind("127.0.0.1:9876").unwrap().start().unwrap();
        let runtime = two_cores(
            kernel.for_another_machine(),
            [broken.clone(), Rc::default()],
        );
        let new_client = || {
            let client = Client::builder().runtime(&runtime);
            client.endpoints([server.local_addr()]).build().unwrap()
        };

        let client = new_client();
        let (earlier, fatal) = tokio::join!(client.call(Command::new(HANG)), async {
            sleep(Duration::from_secs(1)).await;
            broken.set(true);
            client.call(Command::new(ANSWER)).await
        });
        for error in [earlier.unwrap_err(), fatal.unwrap_err()] {
            assert_eq!(error.kind(), CallErrorKind::ConnectionClosed);
            assert!(error.may_have_run());
        }

        // With no sockets left, the dead core would be the first choice for each of these.
        for client in &[client, new_client(), new_client()] {
            assert_eq!(client.call(Command::new(ANSWER)).await.unwrap().code(), 0);
            let cores = client.metrics().cores;
            assert_eq!([cores[0].connections, cores[1].connections], [0, 1]);
        }
        assert_eq!(server.channels().len(), 3, "the peer was told");
        assert_eq!(runtime.spawn(0, async || ()).await, None);
    });
}

fn two_cores(kernel: Simulated, broken: [Rc<Cell<bool>>; 2]) -> Runtime {
    let disk = fixed_pool("disk", 1, false);
    let start = |(index, broken)| {
        threads::simulate(index, kernel.machine.clone(), disk.clone(), |buffers| {
            Fragile(Pipes::driver(buffers), broken)
        })
    };
    let started = threads::Started {
        backend: Backend::Epoll,
        cores: broken.into_iter().enumerate().map(start).collect(),
        threads: Vec::new(),
        watchdog: None,
    };
    let workers = fixed_pool("public", 1, false);
    Runtime::assemble(started, workers, disk, Some(kernel), false)
}

/// Panics after a send, once the flag is set.
struct Fragile<D>(D, Rc<Cell<bool>>);

impl<D: Driver> Driver for Fragile<D> {
    fn send(&mut self, key: usize, output: Box<Output>) {
        self.0.send(key, output);
        assert!(!self.1.get(), "a faulty driver");
    }

    fn attach(&mut self, key: usize, socket: Socket) -> io::Result<()> {
        self.0.attach(key, socket)
    }

    fn receive(&mut self, key: usize, into: Option<Buffer>) {
        self.0.receive(key, into);
    }

    fn shutdown(&mut self, key: usize, how: Shutdown) {
        self.0.shutdown(key, how);
    }

    fn detach(&mut self, key: usize) {
        self.0.detach(key);
    }

    fn descriptor(&self, key: usize) -> Option<BorrowedFd<'_>> {
        self.0.descriptor(key)
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Option<Completion> {
        self.0.poll(cx)
    }
}

const ANSWER: i32 = 1;
const HANG: i32 = 2;
