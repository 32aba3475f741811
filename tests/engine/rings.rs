//! Full queues, scarce buffers, reused slots and busy cores.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::Poll;
use std::time::Duration;
use std::{fs, future, thread};

use futures_util::future::join_all;
use ringwire::rocketmq::{Command, Router};
use ringwire::{Backend, Runtime, Server, block_on};

use crate::fixtures::*;
use crate::support::process::*;
use crate::support::*;

#[test]
fn a_hundred_senders_share_two_ring_buffers_and_lose_nothing() {
    on_each_backend_with(
        |settings| (settings.cores, settings.ring_buffers) = (1, 2),
        |runtime| assert_bursts_are_answered(runtime, 100, 10_000),
    );
}

#[test]
fn an_eight_entry_ring_answers_three_thousand_connections_at_once() {
    alone(|| {
        if may_open(6000) {
            on_each_backend_with(
                |settings| (settings.cores, settings.ring_entries) = (1, 8),
                |runtime| assert_bursts_are_answered(runtime, 3000, 16),
            );
        }
    });
}

/// Kernels before 5.19 say EBUSY while completions overflow. strace says it to every other submission.
#[test]
fn submissions_that_are_refused_as_busy_are_made_again() {
    const STRACE: &str = "strace -f --seccomp-bpf -e trace=io_uring_enter \
        -e inject=io_uring_enter:error=EBUSY:when=2+2";
    if !can_run(&format!("{STRACE} true")) {
        return;
    }
    let script = format!(r#"exec {STRACE} -o "$SCRATCH/trace" "$@""#);
    alone_under(&script, |scratch| {
        let refusals = || {
            let trace = fs::read_to_string(scratch.join("trace")).unwrap();
            trace.matches("(INJECTED)").count()
        };
        on_each_backend_with(
            |settings| (settings.cores, settings.ring_entries) = (1, 8),
            |runtime| {
                let before = refusals();
                assert_bursts_are_answered(runtime, 100, 16);
                assert!(runtime.backend() == Backend::Epoll || refusals() >= before + 10);
            },
        );
    });
}

/// Their requests cross the ends of the shared buffers, use them up, and overflow a short queue.
#[test]
fn bursts_of_small_requests_each_reach_their_own_connection() {
    for (buffers, entries) in [(1, 512), (2, 512), (8, 2), (256, 2), (256, 512)] {
        on_each_backend_with(
            |it| (it.cores, it.ring_buffers, it.ring_entries) = (1, buffers, entries),
            |runtime| assert_bursts_are_answered(runtime, 200, 1001),
        );
    }
}

/// The allocator would keep the memory, long after the pool had let the buffers go.
#[test]
fn a_burst_that_overruns_the_ring_does_not_take_a_buffer_for_each_connection() {
    on_each_backend_with(
        |settings| (settings.cores, settings.ring_buffers) = (1, 2),
        |runtime| {
            let server = serve(runtime, echo_router());
            let mut peers = [(); 300].map(|()| Raw::connect(server.local_addr()));
            let request = echo(pattern(0, 1000));
            peers.iter_mut().for_each(|peer| _ = peer.call(&request));
            with_cores_held(runtime, || {
                peers.iter_mut().for_each(|peer| peer.request(0, &request));
            });
            peers.iter_mut().for_each(|peer| _ = peer.reply());
            // The core has published its pool's use by the second of these.
            (0..2).for_each(|_| _ = peers[0].call(&request));
            let idle = server.metrics().cores[0].idle_buffer_bytes;
            assert!(
                runtime.backend() != Backend::Uring || idle < 600 << 10,
                "{idle}"
            );
        },
    );
}

/// Kernels before 6.12 refuse a core's second buffer ring. strace does the same here.
#[test]
fn without_shared_buffers_each_receive_takes_a_whole_one() {
    const STRACE: &str = "strace -f --seccomp-bpf -e trace=io_uring_register \
        -e inject=io_uring_register:error=EINVAL:when=2";
    if !can_run(&format!("{STRACE} true")) {
        return;
    }
    let script = format!(r#"exec {STRACE} -o /dev/null "$@""#);
    alone_under(&script, |_| {
        on_each_backend_with(one_core, |runtime| {
            assert_bursts_are_answered(runtime, 200, 1001);
            if runtime.backend() == Backend::Uring {
                assert_eq!(pinned_by_a_small_body(runtime), 32 << 10);
            }
        });
    });
}

#[test]
fn a_kept_body_does_not_pin_a_shared_buffer() {
    on_each_backend_with(one_core, |runtime| {
        if has_shared_buffers(runtime) {
            assert_eq!(pinned_by_a_small_body(runtime), 4 << 10);
        }
    });
}

#[test]
fn shared_buffers_are_taken_back_after_a_burst_and_later_frames_arrive_whole() {
    on_each_backend_with(one_core, |runtime| {
        if !has_shared_buffers(runtime) {
            return;
        }
        let server = serve(runtime, echo_router());
        let on_offer = || server.metrics().cores[0].receiving_buffer_bytes;
        let connect = |id| (id, Raw::connect(server.local_addr()));
        let mut peers: Vec<_> = (0..200).map(connect).collect();
        // The second time begins in a buffer that the first has partly filled.
        for size in [3000, 2999] {
            for round in 0..4 {
                for (_, peer) in &mut peers {
                    (0..8).for_each(|_| _ = peer.call(&echo("calm")));
                }
                assert_burst_is_answered(runtime, &mut peers, round, size);
            }
            let after_burst = on_offer();
            eventually("they are back", || on_offer() + MIB / 4 < after_burst);
        }
    });
}

fn has_shared_buffers(runtime: &Runtime) -> bool {
    let system = rustix::system::uname();
    let numbers = system.release().to_str().unwrap().split(['.', '-']);
    let is_recent = numbers.map_while(|it| it.parse::<u32>().ok()).ge([6, 12]);
    runtime.backend() == Backend::Uring && is_recent
}

/// What a kept body of 100 bytes pins, on a connection that has made a few calls.
fn pinned_by_a_small_body(runtime: &Runtime) -> usize {
    let (router, parked) = router();
    let server = serve(runtime, router);
    let mut peer = Raw::connect(server.local_addr());
    (0..8).for_each(|_| _ = peer.call(&echo("calm")));
    let pinned = || server.metrics().cores[0].pinned_buffer_bytes;
    eventually("earlier views are gone", || pinned() == 0);
    peer.request(0, &park().with_body(pattern(0, 100)));
    let _kept = parked.next();
    eventually("the body pins its buffer", || pinned() > 0);
    pinned()
}

fn assert_bursts_are_answered(runtime: &Runtime, senders: u64, size: usize) {
    let server = serve(runtime, echo_router());
    let connect = |id| (id, Raw::connect(server.local_addr()));
    let mut peers: Vec<_> = (0..senders).map(connect).collect();
    (0..4).for_each(|round| assert_burst_is_answered(runtime, &mut peers, round, size));
}

fn assert_burst_is_answered(runtime: &Runtime, peers: &mut [(u64, Raw)], round: u64, size: usize) {
    let body = |id| pattern(id + round, size);
    with_cores_held(runtime, || {
        for (id, peer) in &mut *peers {
            peer.request(*id, &echo(body(*id)));
        }
    });
    for (id, peer) in peers {
        let (answered, reply) = peer.reply();
        assert!(answered == *id && reply.body() == body(*id));
    }
}

#[test]
fn a_late_reply_never_reaches_the_next_owner_of_a_slot() {
    on_each_backend_with(one_core, |runtime| {
        let (router, parked) = router();
        let server = serve(runtime, router);
        let mut late = None::<ringwire::rocketmq::Responder>;
        for round in rounds(200) {
            let mut peer = Raw::connect(server.local_addr());
            peer.request(0, &park());
            let (request, responder) = parked.next();
            if let Some(late) = late.replace(responder) {
                assert!(!block_on(late.reply_confirmed(Command::new(-1))));
            }
            assert_eq!(peer.call(&echo(round.to_string())).code(), 0);

            // The server has a receive pending, and the peer must see the end all the same.
            request.channel().close();
            assert!(peer.sees_close());
        }
    });
}

#[test]
fn payloads_stay_whole_under_timeouts_and_closes_in_mid_send() {
    on_each_backend(|runtime| {
        let bodies: Arc<Vec<_>> = Arc::new((0..16).map(|n| pattern(n, 1000 << (n / 2))).collect());
        let corrupt = Arc::new(AtomicUsize::new(0));
        let (known, count) = (bodies.clone(), corrupt.clone());
        let router = Router::new().route(ECHO, async move |request| {
            let expected = &known[request.ext("index")?.parse::<usize>()?];
            count.fetch_add((request.body() != expected).into(), Relaxed);
            if request.ext_opt("close").is_some() {
                request.channel().close();
            }
            Ok(Command::new(0).with_body(request.body_bytes()))
        });
        let server = Server::builder().router(router);
        let server = start(
            runtime,
            server.configure(|s| s.connection.send_buffer = 32 << 10),
        );

        let mut answered = 0;
        for round in 0..12 {
            let client = client_with(&server, |s| s.connection.send_buffer = 32 << 10);
            let calls = (0..32).map(|n| {
                let index = (n * 7 + round) % bodies.len();
                let mut request = echo(bodies[index].clone()).with_ext("index", index);
                if round % 4 == 1 && n == 20 {
                    request.set_ext("close", true);
                }
                let timeout = if n % 2 == 1 {
                    millis(n as u64 / 4)
                } else {
                    PATIENCE
                };
                let call = client.call(request).timeout(timeout);
                let client = &client;
                async move {
                    let outcome = call.await;
                    if round % 4 == 3 && n == 10 {
                        client.close().await;
                    }
                    (index, outcome)
                }
            });
            for (index, outcome) in block_on(join_all(calls)) {
                if let Ok(reply) = outcome {
                    assert!(reply.body() == bodies[index]);
                    answered += 1;
                }
            }
        }
        assert!((6 * 16..12 * 32).contains(&answered), "{answered}");
        assert_eq!(corrupt.load(Relaxed), 0);
        eventually("all is released", || {
            let metrics = server.metrics();
            connections(&metrics) == 0 && metrics.memory_bytes == 0
        });
    });
}

#[test]
fn small_replies_wait_behind_a_large_one_that_leaves_in_pieces() {
    let large = pattern(9, 4 * MIB);
    on_each_backend(|runtime| {
        let (router, parked) = router();
        let server = Server::builder().router(router);
        let server = start(
            runtime,
            server.configure(|s| s.connection.send_buffer = 4096),
        );
        let mut peer = Raw::connect(server.local_addr());
        socket2::SockRef::from(&peer.0)
            .set_recv_buffer_size(16 << 10)
            .unwrap();
        (0..=50).for_each(|id| peer.request(id, &park()));
        let mut responders = (0..=50)
            .map(|_| parked.next().1)
            .collect::<Vec<_>>()
            .into_iter();

        let reply = |body| Command::new(0).with_body(body);
        responders.next().unwrap().reply(reply(large.clone()));
        uninterrupted(|| peer.0.peek(&mut [0])).unwrap();
        for (responder, id) in responders.zip(1..) {
            responder.reply(reply(pattern(id, 100)));
        }
        assert!(peer.reply().1.body() == large);
        for id in 1..=50 {
            let (answered, reply) = peer.reply();
            assert!(answered == id && reply.body() == pattern(id, 100));
        }
    });
}

#[test]
fn kept_views_neither_starve_the_ring_nor_pin_without_bound() {
    const LIMIT: usize = 128 << 10;
    on_each_backend_with(
        |settings| {
            (
                settings.cores,
                settings.ring_buffers,
                settings.pinned_buffers,
            ) = (1, 2, LIMIT)
        },
        |runtime| {
            let (router, parked) = router();
            let server = serve(runtime, router);
            let mut peer = Raw::connect(server.local_addr());
            let keep = |id| {
                peer.request(id, &park().with_body(pattern(id, 200)));
                let (request, responder) = parked.next();
                responder.reply(Command::new(0));
                assert_eq!(peer.reply().0, id);
                request
            };
            let kept: Vec<_> = (0..100).map(keep).collect();
            for (request, id) in kept.iter().zip(0..) {
                assert!(request.body() == pattern(id, 200));
            }

            let pinned = || server.metrics().cores[0].pinned_buffer_bytes;
            assert!((LIMIT..2 * LIMIT).contains(&pinned()), "{}", pinned());
            drop(kept);
            eventually("the buffers are back", || pinned() == 0);
        },
    );
}

/// The core's timers fire before it looks at its completions.
#[test]
fn a_core_that_is_behind_closes_no_peer_that_did_its_part_meanwhile() {
    const LIMIT: Duration = Duration::from_secs(2);
    on_each_backend_with(one_core, |runtime| {
        let server = Server::builder().router(router().0).configure(|it| {
            (it.connection.stall_timeout, it.connection.idle_timeout) = (LIMIT, LIMIT);
            it.connection.send_buffer = 32 << 10;
        });
        let server = start(runtime, server);
        let mut reader = Raw::connect(server.local_addr());
        reader.request(0, &fetch(MIB));
        eventually("the reply has begun", || {
            rustix::io::ioctl_fionread(&reader.0).unwrap() > 0
        });
        let [mut idle, mut sender] = [(); 2].map(|()| Raw::connect(server.local_addr()));
        let frame = request_frame(1, &echo("in two parts"));
        let whole_and_part = [&request_frame(0, &echo(""))[..], &frame[..10]].concat();
        sender.0.write_all(&whole_and_part).unwrap();
        sender.reply();
        idle.call(&echo(""));

        thread::scope(|scope| {
            let reply = with_cores_held(runtime, || {
                idle.request(0, &echo("in time"));
                sender.0.write_all(&frame[10..]).unwrap();
                let reply = scope.spawn(|| reader.reply().1);
                thread::sleep(LIMIT * 5 / 4);
                reply
            });
            assert_eq!(idle.reply().1.body(), b"in time");
            assert_eq!(sender.reply().1.body(), b"in two parts");
            assert_eq!(reply.join().unwrap().body_len(), MIB);
        });
    });
}

#[test]
fn a_task_that_is_always_ready_does_not_starve_sockets_or_timers() {
    on_each_backend_with(one_core, |runtime| {
        let (router, _parked) = router();
        let server = serve(runtime, router);
        for yields in [false, true] {
            let stop = Arc::new(AtomicBool::new(false));
            let stopped = stop.clone();
            let spinner = runtime.spawn(0, async move || {
                while yields && !stopped.load(Relaxed) {
                    tokio::task::yield_now().await;
                }
                future::poll_fn(|cx| {
                    cx.waker().wake_by_ref();
                    match stopped.load(Relaxed) {
                        true => Poll::Ready(()),
                        false => Poll::Pending,
                    }
                })
                .await;
            });
            let mut peer = Raw::connect(server.local_addr());
            for _ in 0..5 {
                assert_eq!(peer.call(&delay(1).with_body("late")).body(), b"late");
                assert_eq!(peer.call(&fetch(200_000)).body_len(), 200_000);
            }
            stop.store(true, Relaxed);
            block_on(spinner).unwrap();
        }
    });
}

/// The wait is counted in requests served meanwhile, which a slow machine does not change.
#[test]
fn three_streams_at_full_speed_leave_room_for_a_newcomer() {
    const SIZE: usize = 1000;
    on_each_backend_with(one_core, |runtime| {
        let served = Arc::new(AtomicUsize::new(0));
        let count = served.clone();
        let router = Router::new().route(1, async move |_| {
            Ok(Command::new(0).with_remark(count.fetch_add(1, Relaxed)))
        });
        let server = serve(runtime, router);
        let streams = [(); 3].map(|()| Raw::connect(server.local_addr()).0);
        let batch = request_frame(0, &Command::new(1).with_body(vec![0; SIZE])).repeat(256);
        thread::scope(|scope| {
            for stream in &streams {
                scope.spawn(|| while { &*stream }.write_all(&batch).is_ok() {});
                scope.spawn(|| std::io::copy(&mut &*stream, &mut std::io::sink()));
            }
            let newcomer = scope.spawn(|| {
                eventually("the streams flow", || served.load(Relaxed) > 5000);
                let (mut newcomer, before) = with_cores_held(runtime, || {
                    let mut newcomer = Raw::connect(server.local_addr());
                    newcomer.request(0, &Command::new(1));
                    (newcomer, served.load(Relaxed))
                });
                newcomer
                    .reply()
                    .1
                    .remark()
                    .unwrap()
                    .parse::<usize>()
                    .unwrap()
                    - before
            });
            let overtook = newcomer.join();
            for stream in &streams {
                stream.shutdown(std::net::Shutdown::Both).unwrap();
            }
            let overtook = overtook.unwrap() * SIZE;
            assert!(overtook < 32 * MIB, "{overtook} bytes went first");
        });
    });
}
