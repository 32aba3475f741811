//! What follows a run of small calls, after which a ring keeps a receive standing.

use std::io::Write;
use std::net::Shutdown;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use ringwire::Server;
use ringwire::rocketmq::{Command, Router};

use crate::fixtures::*;
use crate::support::*;

fn calm_peer(server: &Server) -> Raw {
    let mut peer = Raw::connect(server.local_addr());
    calm_down(&mut peer);
    peer
}

fn calm_down(peer: &mut Raw) {
    for n in 0..8 {
        assert_eq!(peer.call(&echo(n.to_string())).body(), [b'0' + n]);
    }
}

#[test]
fn frames_of_any_size_arrive_whole_and_in_order() {
    for ring_buffers in [2, 256] {
        on_each_backend_with(
            |settings| (settings.cores, settings.ring_buffers) = (1, ring_buffers),
            |runtime| {
                let server = serve(runtime, echo_router());
                let mut peer = Raw::connect(server.local_addr());
                for size in [1, 5000, 32 << 10, 70_000, MIB] {
                    calm_down(&mut peer);
                    let frames = (0..8).map(|id| request_frame(id, &echo(pattern(id, size))));
                    let (frames, stream) = (frames.collect::<Vec<_>>(), peer.0.try_clone());
                    let writer = thread::spawn(move || stream?.write_all(&frames.concat()));
                    for id in 0..8 {
                        let (answered, reply) = peer.reply();
                        assert!(answered == id && reply.body() == pattern(id, size));
                    }
                    writer.join().unwrap().unwrap();
                }
            },
        );
    }
}

#[test]
fn a_flood_that_is_not_read_stops_being_received() {
    on_each_backend_with(one_core, |runtime| {
        let server = serve(runtime, echo_router());
        let mut peer = calm_peer(&server);
        peer.0.set_write_timeout(Some(millis(300))).unwrap();
        let frame = request_frame(0, &echo(pattern(0, 1000)));
        let mut frames = std::iter::repeat_n(frame, 200_000);
        assert!(frames.any(|frame| peer.0.write_all(&frame).is_err()));
        assert!(server.metrics().memory_bytes < 16 * MIB);
        calm_peer(&server);
    });
}

#[test]
fn requests_that_wait_behind_a_pause_outlive_the_end_of_the_stream() {
    on_each_backend_with(one_core, |runtime| {
        let (large, served) = (pattern(1, MIB), Arc::new(AtomicU64::new(0)));
        let count = served.clone();
        let router: Router = echo_router().route(1, async move |_| {
            count.fetch_add(1, Relaxed);
            Ok(Command::new(0).with_body(large.clone()))
        });
        let server = serve(runtime, router);
        let mut peer = calm_peer(&server);
        with_cores_held(runtime, || {
            let frames = (0..40).map(|id| request_frame(id, &Command::new(1)));
            let frames = frames.collect::<Vec<_>>().concat();
            peer.0.write_all(&frames).unwrap();
            peer.0.shutdown(Shutdown::Write).unwrap();
        });
        (0..40).for_each(|id| assert_eq!(peer.reply().0, id));
        assert!(peer.sees_close());
        assert_eq!(served.load(Relaxed), 40);
    });
}

#[test]
fn a_connection_closes_from_either_end() {
    on_each_backend_with(one_core, |runtime| {
        let server = serve(runtime, echo_router());
        let (leaves, mut stays) = (calm_peer(&server), calm_peer(&server));
        drop(leaves);
        eventually("one is left", || connections(&server.metrics()) == 1);
        server.channels().iter().for_each(|channel| channel.close());
        assert!(stays.sees_close());
        eventually("none is left", || connections(&server.metrics()) == 0);
    });
}
