//! Peers that send more than they read, or promise more than they send.

use std::io::Write;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use ringwire::rocketmq::{Command, code};
use ringwire::testing::simulate;
use ringwire::{
    CallErrorKind, Channel, CloseReason, ConnectionSettings, RuntimeSettings, Server, block_on,
};
use tokio::time::sleep;

use crate::fixtures::*;
use crate::support::process::*;
use crate::support::*;

#[test]
fn a_peer_that_does_not_read_is_not_served_until_it_does() {
    const REPLY: usize = 256 << 10;
    on_each_backend_with(one_core, |runtime| {
        let served = Arc::new(AtomicUsize::new(0));
        let (count, body) = (served.clone(), Bytes::from(vec![7; REPLY]));
        let router = echo_router().route(1, async move |_| {
            count.fetch_add(1, Relaxed);
            Ok(Command::new(0).with_body(body.clone()))
        });
        let server = Server::builder().router(router);
        let server = start(
            runtime,
            server.configure(|s| s.connection.send_buffer = 128 << 10),
        );
        let mut greedy = Raw::connect(server.local_addr());
        let requests = (0..64).flat_map(|id| request_frame(id, &Command::new(1)));
        greedy.0.write_all(&requests.collect::<Vec<u8>>()).unwrap();
        eventually("it is paused", || server.metrics().memory_bytes >= MIB / 2);

        let mut other = Raw::connect(server.local_addr());
        for _ in 0..20 {
            assert_eq!(other.call(&echo("unaffected")).body(), b"unaffected");
        }
        assert!(served.load(Relaxed) * REPLY <= 4 * MIB, "{served:?}");
        assert!(server.metrics().memory_bytes <= 2 * MIB);

        for id in 0..64 {
            let (answered, reply) = greedy.reply();
            assert_eq!((answered, reply.body_len()), (id, REPLY));
        }
        eventually("nothing is held", || server.metrics().memory_bytes == 0);
    });
}

#[test]
fn serving_stops_above_the_high_watermark_and_resumes_only_at_the_low_one() {
    const HIGH: usize = MIB;
    const LOW: usize = 256 << 10;
    const REPLY: usize = 16 << 10;
    const REQUESTS: u64 = 300;
    on_each_backend_with(one_core, |runtime| {
        // The total written after each write, and how many writes came before each request.
        let history = Arc::new(Mutex::new((Vec::new(), Vec::new())));
        let (for_requests, for_writes) = (history.clone(), history.clone());
        let router = echo_router().route(1, async move |_| {
            let (totals, requests) = &mut *for_requests.lock().unwrap();
            requests.push(totals.len());
            Ok(Command::new(0).with_body(vec![7; REPLY]))
        });
        let server = Server::builder().router(router).configure(|s| {
            (s.connection.high_watermark, s.connection.low_watermark) = (HIGH, LOW);
            s.connection.send_buffer = 32 << 10;
        });
        let server = server.on_sent(move |_, len| {
            let totals: &mut Vec<usize> = &mut for_writes.lock().unwrap().0;
            totals.push(totals.last().unwrap_or(&0) + len);
        });
        let server = start(runtime, server);
        let mut peer = Raw::connect(server.local_addr());
        socket2::SockRef::from(&peer.0)
            .set_recv_buffer_size(64 << 10)
            .unwrap();
        // With one id, all replies are equally long.
        let requests = request_frame(0, &Command::new(1)).repeat(REQUESTS as usize);
        peer.0.write_all(&requests).unwrap();
        let mut prefix = [0; 4];
        while uninterrupted(|| peer.0.peek(&mut prefix)).unwrap() < 4 {}
        let frame = 4 + u32::from_be_bytes(prefix) as usize;
        (0..REQUESTS).for_each(|_| assert_eq!(peer.reply().1.body_len(), REPLY));
        with_cores_held(runtime, || {});

        // A write is reported after the requests that it lets through.
        let (totals, requests) = &*history.lock().unwrap();
        let unsent = requests.iter().enumerate();
        let unsent =
            unsent.map(|(served, &writes)| (served * frame).saturating_sub(totals[writes]));
        let unsent: Vec<usize> = unsent.collect();
        let pauses = unsent.windows(2).filter(|pair| pair[0] + frame > HIGH);
        let resumed_at: Vec<usize> = pauses.map(|pair| pair[1]).collect();
        assert!(!resumed_at.is_empty(), "{unsent:?}");
        assert!(resumed_at.iter().all(|at| *at <= LOW), "{resumed_at:?}");
    });
}

#[test]
fn requests_beyond_the_cap_on_unanswered_ones_are_busy() {
    on_each_backend(|runtime| {
        let (router, parked) = router();
        let server = Server::builder().router(router);
        let server = start(
            runtime,
            server.configure(|s| s.connection.max_unanswered = 3),
        );
        let mut peer = Raw::connect(server.local_addr());
        (0..5).for_each(|id| peer.request(id, &park()));
        for id in 3..5 {
            let (answered, reply) = peer.reply();
            assert_eq!((answered, reply.code()), (id, code::SYSTEM_BUSY));
        }
        parked.next().1.reply(Command::new(0));
        assert_eq!(peer.reply().0, 0);
        assert_eq!(peer.call(&echo("room")).body(), b"room");
    });
}

#[test]
fn a_frozen_server_makes_senders_wait_or_fail_instead_of_queueing() {
    const SIZE: usize = 256 << 10;
    on_each_backend(|runtime| {
        let puppet = Puppet::listen();
        let client = client(runtime, puppet.address());
        let client = client
            .configure(|s| s.connection.send_buffer = 64 << 10)
            .build()
            .unwrap();
        client.send(echo("")).wait().unwrap();
        let _frozen = puppet.accept();

        let request = echo(vec![0; SIZE]);
        let sends = (0..1000)
            .filter(|_| client.send(request.clone()).forget().is_ok())
            .count();
        let calls = (0..1000)
            .filter(|_| client.call(request.clone()).forget().is_ok())
            .count();
        for admitted in [sends, calls] {
            assert!(
                (60 * MIB..70 * MIB).contains(&(admitted * SIZE)),
                "{admitted}"
            );
        }
        let error = client.call(request).timeout(millis(10)).wait().unwrap_err();
        assert_eq!(fate(&error), (CallErrorKind::TooManyRequests, false));
        eventually("it pushes back", || !client.channels()[0].is_writable());
        assert!(client.metrics().memory_bytes <= 2 * MIB);
    });
}

#[test]
fn a_peer_that_takes_nothing_is_closed_after_the_stall_timeout() {
    simulate(1, async |world| {
        let (server, client, _parked) = pair(&world, |_| {}).await;
        let channel = client.channels().remove(0);
        world.set_reachable(server.local_addr(), false);
        let start = tokio::time::Instant::now();
        let error = channel
            .send(echo(""))
            .timeout(Duration::MAX)
            .await
            .unwrap_err();
        assert_eq!(error.kind(), CallErrorKind::ConnectionClosed);
        assert!(matches!(
            channel.closed().await,
            CloseReason::WriteStalled(_)
        ));
        assert_eq!(start.elapsed().as_secs(), 60);
    });
}

#[test]
fn a_thousand_announced_frames_cost_only_the_bytes_that_came() {
    alone(|| {
        if !may_open(2000) {
            return;
        }
        let start = request_frame(0, &echo(vec![0; 8 * MIB])).slice(..1000);
        on_each_backend(|runtime| {
            let server = serve(runtime, echo_router());
            let baseline = resident_bytes();
            let mut peers = [(); 1000].map(|()| Raw::connect(server.local_addr()));
            for peer in &mut peers {
                peer.0.write_all(&start).unwrap();
            }
            eventually("all have begun", || {
                server.metrics().memory_bytes >= 1000 * 4096
            });
            let cores = server.metrics().cores;
            let offered: usize = cores.iter().map(|core| core.receiving_buffer_bytes).sum();
            assert!(offered < 32 * MIB, "{offered}");
            assert!(resident_bytes() < baseline + 48 * MIB);
        });
    });
}

#[test]
fn memory_returns_after_large_frames_while_their_connections_stay() {
    alone(|| {
        let frame = request_frame(0, &Command::new(1).with_body(vec![1; 4 * MIB]));
        // A burst can leave all of them on offer, which by default is 8 MiB for each core.
        let few_buffers = |it: &mut RuntimeSettings| it.ring_buffers = 32;
        on_each_backend_with(few_buffers, |runtime| {
            let (router, parked) = router();
            let server = serve(runtime, router);
            let mut peers = [(); 16].map(|()| Raw::connect(server.local_addr()));
            let baseline = resident_bytes();
            let hold = |peer: &mut Raw| {
                peer.0.write_all(&frame).unwrap();
                parked.next()
            };
            let held = peers.each_mut().map(hold);
            assert!(resident_bytes() > baseline + 48 * MIB);

            drop(held);
            eventually("memory is back", || resident_bytes() < baseline + 12 * MIB);
            assert_eq!(connections(&server.metrics()), 16);
        });
    });
}

#[test]
fn two_ends_flooding_each_other_over_tiny_buffers_both_finish() {
    let tiny = |settings: &mut ConnectionSettings| {
        (settings.send_buffer, settings.receive_buffer) = (4096, 4096);
        (settings.high_watermark, settings.low_watermark) = (16 << 10, 4096);
    };
    on_each_backend(|runtime| {
        let (router, _parked) = router();
        let server = Server::builder().router(router.clone());
        let server = start(runtime, server.configure(|s| tiny(&mut s.connection)));
        let client = client(runtime, server.local_addr()).router(router);
        let client = client
            .configure(|s| tiny(&mut s.connection))
            .build()
            .unwrap();
        client.call(echo("")).wait().unwrap();

        let flood = |channel: Channel| {
            join_all((0..600).map(move |n| {
                let (request, expected) = match n % 20 {
                    0 => (fetch(50_000), Bytes::from(vec![b'x'; 50_000])),
                    _ => (echo(pattern(n, n as usize)), pattern(n, n as usize)),
                };
                let call = channel.call(request).timeout(PATIENCE);
                async move { assert!(call.await.unwrap().body() == expected) }
            }))
        };
        let ends = [server.channels().remove(0), client.channels().remove(0)];
        block_on(join_all(ends.map(flood)));
    });
}

#[test]
fn two_ends_that_gave_up_on_a_flood_do_not_wait_for_each_other() {
    simulate(1, async |world| {
        let (router, parked) = router();
        let server = serve(world.runtime(), router.clone());
        let client = client(world.runtime(), server.local_addr()).router(router);
        let client = client.build().unwrap();
        client.call(echo("")).await.unwrap();
        let ends = [server.channels().remove(0), client.channels().remove(0)];
        let calls = ends.iter().cycle().take(16);
        join_all(calls.map(|end| end.call(park()).timeout(millis(10)).into_future())).await;

        for (_, responder) in parked.0.try_iter() {
            responder.reply(echo(vec![0; MIB]));
        }
        sleep(Duration::from_secs(70)).await;
        assert!(ends.iter().all(Channel::is_writable));
        assert_eq!(
            [server.metrics(), client.metrics()].map(|m| m.unmatched_replies),
            [8, 8]
        );
    });
}

#[test]
fn a_core_refuses_tasks_beyond_its_bound_until_some_have_ended() {
    on_each_backend_with(one_core, |runtime| {
        let spawn = || runtime.spawn(0, async || 7);
        let (last, excess) = with_cores_held(runtime, || {
            // The first of them is the one that holds the core.
            (2..262_144).for_each(|_| drop(spawn()));
            (spawn(), spawn())
        });
        assert_eq!((block_on(last), block_on(excess)), (Some(7), None));
        assert_eq!(block_on(spawn()), Some(7));
    });
}
