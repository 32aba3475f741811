//! Single faults that pressure brings out, each with the exact figures that show it.

use std::io::Write;
use std::net::TcpStream;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use ringwire::Server;
use ringwire::dubbo::Service;
use ringwire::java::Value;
use ringwire::rocketmq::{Command, Router};
use tokio::sync::Semaphore;

use super::peers::hessian_list;
use super::server::{SERVICE, WORK};
use crate::job::MIB;
use crate::support::{
    Raw, echo, echo_router, eventually, on_each_backend, on_each_backend_with, pattern,
    request_frame, serve, start, uninterrupted,
};

#[test]
fn large_replies_leave_room_for_small_calls() {
    on_each_backend(|runtime| {
        let large = Command::new(0).with_body(pattern(1, MIB));
        let router = echo_router().route(WORK, async move |_| Ok(large.clone()));
        let server = Server::builder().router(router).configure(|it| {
            (it.memory_budget, it.connection.send_buffer) = (16 * MIB, 16 << 10);
        });
        let server = start(runtime, server);
        let _deaf = [(); 20].map(|()| {
            let mut peer = Raw::connect(server.local_addr());
            peer.request(0, &Command::new(WORK));
            uninterrupted(|| peer.0.peek(&mut [0])).unwrap();
            peer
        });
        assert_eq!(Raw::connect(server.local_addr()).call(&echo("")).code(), 0);
    });
}

#[test]
fn one_way_requests_that_grow_when_decoded_wait_as_bytes() {
    on_each_backend(|runtime| {
        // Over a megabyte once decoded, on the core and off it.
        for lists in [60_000, 70_000] {
            let (gate, handled) = (Arc::new(Semaphore::new(0)), Arc::new(AtomicUsize::new(0)));
            let shared = (gate.clone(), handled.clone());
            let service = Service::new(SERVICE).method("echo", async move |_: Value| {
                drop(shared.0.acquire().await);
                shared.1.fetch_add(1, SeqCst);
                Ok(())
            });
            let server = Server::builder().router(service);
            let server = start(runtime, server.configure(|it| it.memory_budget = 8 * MIB));
            let _senders = [(); 16].map(|()| {
                let mut peer = Raw::connect(server.local_addr());
                (peer.0.write_all(&hessian_list(b"\x78", lists, true))).unwrap();
                peer
            });
            eventually("it fills", || server.metrics().memory_bytes >= 4 * MIB);
            for _ in 0..25 {
                thread::sleep(Duration::from_millis(20));
                assert!(server.metrics().memory_bytes <= 11 * MIB);
            }
            gate.close();
            eventually("all are handled", || handled.load(SeqCst) == 16);
            eventually("nothing is charged", || server.metrics().memory_bytes == 0);
        }
    });
}

#[test]
fn a_pipeline_of_slow_requests_lets_another_connection_in() {
    const PING: i32 = 2;
    on_each_backend_with(
        |settings| settings.cores = 1,
        |runtime| {
            let shared = Arc::new((AtomicUsize::new(0), OnceLock::<TcpStream>::new()));
            let (for_work, for_ping) = (shared.clone(), shared.clone());
            // A handler sends the ping, so that its place among the requests is known.
            let work = async move |_| {
                if for_work.0.fetch_add(1, SeqCst) == 20 {
                    let mut pinger = for_work.1.get().unwrap();
                    pinger.write_all(&request_frame(0, &Command::new(PING)))?;
                }
                thread::sleep(Duration::from_millis(3));
                Ok(Command::new(0))
            };
            let ping = async move |_| Ok(Command::new(for_ping.0.load(SeqCst) as i32));
            let server = serve(runtime, Router::new().route(WORK, work).route(PING, ping));
            let [mut pinger, mut sender] = [(); 2].map(|()| Raw::connect(server.local_addr()));
            pinger.call(&Command::new(PING));
            shared.1.set(pinger.0.try_clone().unwrap()).unwrap();
            let request = request_frame(0, &Command::new(WORK).with_body(pattern(1, 33 << 10)));
            sender.0.write_all(&request.repeat(80)).unwrap();
            let handled = pinger.reply().1.code();
            assert!(
                handled <= 32,
                "the ping waited until {handled} were handled"
            );
        },
    );
}
