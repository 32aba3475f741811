//! What only a protocol with heartbeats and signals shows.

use std::io::{Read, Write};
use std::time::Duration;

use ringwire::dubbo::{Client, Dubbo, Invocation, Reply, Router};
use ringwire::protocol::{Output, Protocol};
use ringwire::{Dispatch, Pool, PoolSettings, Route, Server, block_on, testing};
use tokio::time::{Instant, sleep};

use crate::kit::{Latch, Record, simulated};
use crate::support::{Raw, echo, echo_router, on_each_backend, start};

/// A two-way event with the id 99 and a null body.
const HEARTBEAT: &[u8] = b"\xda\xbb\xe2\0\0\0\0\0\0\0\0\x63\0\0\0\x01N";

#[test]
fn a_full_pool_answers_status_100_and_heartbeats_pass_it_by_in_every_mode() {
    use Dispatch::{All, Connection, Execution, Message};
    on_each_backend(|runtime| {
        for mode in [
            None,
            Some(All),
            Some(Message),
            Some(Execution),
            Some(Connection),
        ] {
            let latch = Latch::default();
            let gate = latch.clone();
            let stuck = Route::blocking(move |_| {
                gate.wait();
                Ok(Reply::new(1))
            });
            let server = Server::builder()
                .router(Router::new().fallback(stuck))
                .workers(&Pool::new("dubbo", PoolSettings::limited(1)).unwrap())
                .configure(|settings| settings.dispatch = mode);
            let server = start(runtime, server);
            let mut peer = Raw::connect(server.local_addr());
            let mut burst = Output::new();
            for id in 0..50 {
                let invocation = Invocation::new("run()", ()).to("Job");
                Dubbo::new()
                    .encode_request(id, false, &invocation, &mut burst)
                    .unwrap();
            }
            peer.0.write_all(&burst.into_bytes().unwrap()).unwrap();
            (1..50).for_each(|id| assert_eq!(frame(&mut peer).0, (0x02, 100, id)));
            peer.0.write_all(HEARTBEAT).unwrap();
            assert_eq!(frame(&mut peer).0, (0x22, 20, 99));
            latch.open();
            assert_eq!(frame(&mut peer).0, (0x02, 20, 0));
        }
    });
}

#[test]
fn heartbeats_counted_from_the_connect_keep_a_quiet_connection_open() {
    testing::simulate(1, async |world| {
        let server = simulated(&world, Server::builder().router(Router::new()));
        let (beats, since) = (Record::new(), Instant::now());
        let list = beats.clone();
        let client = Client::builder()
            .runtime(world.runtime())
            .endpoints([server.local_addr()]);
        let client = client.on_sent(move |_, _| list.push(since.elapsed().as_secs()));
        let client = client.build().unwrap();
        client.connect().await.unwrap();
        sleep(Duration::from_secs(330)).await;
        assert_eq!(beats.take(), [60, 120, 180, 240, 300]);
        let metrics = server.metrics();
        assert_eq!(
            (metrics.connections_opened, metrics.connections_closed.len()),
            (1, 0)
        );
    });
}

#[test]
fn one_port_serves_both_protocols_and_a_drain_tells_dubbo_peers_unasked() {
    on_each_backend(|runtime| {
        let server = Server::builder()
            .router(Router::new())
            .router(echo_router());
        let server = start(runtime, server);
        assert_eq!(
            Raw::connect(server.local_addr()).call(&echo("hi")).body(),
            b"hi"
        );
        let mut peer = Raw::connect(server.local_addr());
        peer.0.write_all(HEARTBEAT).unwrap();
        frame(&mut peer);
        std::thread::scope(|scope| {
            scope.spawn(|| block_on(server.drain()));
            let ((flags, ..), body) = frame(&mut peer);
            assert_eq!((flags, &body[..]), (0xa2, &b"\x01R"[..]));
            drop(peer);
        });
    });
}

/// A frame's flags, status and id, and its body.
fn frame(peer: &mut Raw) -> ((u8, u8, u64), Vec<u8>) {
    let mut head = [0; 16];
    peer.0.read_exact(&mut head).unwrap();
    let mut body = vec![0; u32::from_be_bytes(head[12..].try_into().unwrap()) as usize];
    peer.0.read_exact(&mut body).unwrap();
    let id = u64::from_be_bytes(head[4..12].try_into().unwrap());
    ((head[2], head[3], id), body)
}
