//! One memory budget for all connections, under which only a peer that makes no progress is closed.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use ringwire::protocol::{Output, Protocol};
use ringwire::rocketmq::{Command, Request, RocketMq, Router, code};
use ringwire::testing::simulate;
use ringwire::{Body, CloseReason, Handled, Hook, Route, Runtime, Server, block_on};

use crate::kit::{
    Latch, PARK, Record, WORK, assert_contains, client_with, closed_count, closes_of,
    parking_router, simulated, unanswered,
};
use crate::pki::Authority;
use crate::support::{
    Raw, echo, echo_router, eventually, on_each_backend, on_each_backend_with, pattern,
    request_frame, start,
};

#[test]
fn one_greedy_connection_is_answered_busy_and_leaves_room_for_others() {
    on_each_backend(|runtime| {
        let latch = Latch::default();
        let server = with_budget(runtime, 32 * MIB, echo_after(&latch));
        let mut greedy = Raw::connect(server.local_addr());
        let request = Command::new(WORK).with_body(pattern(1, MIB));
        (0..40).for_each(|id| greedy.request(id, &request));
        let mut codes = Vec::new();
        while codes.last().is_none_or(|(id, _)| *id < 39) {
            let (id, reply) = greedy.reply();
            codes.push((id, reply.code()));
        }
        assert!(codes.iter().all(|(_, it)| *it == code::SYSTEM_BUSY));
        assert!((16..=20).contains(&codes.len()), "{codes:?}");
        assert!(server.metrics().memory_bytes <= 32 * MIB);
        let other = Raw::connect(server.local_addr()).call(&echo(pattern(1, MIB)));
        assert_eq!(other.body_len(), MIB);

        latch.open();
        (codes.len()..40).for_each(|_| assert_eq!(greedy.reply().1.body_len(), MIB));
        eventually("nothing is charged", || server.metrics().memory_bytes == 0);
    });
}

#[test]
fn the_requests_of_senders_that_have_left_count_like_any_others() {
    on_each_backend(|runtime| {
        let latch = Latch::default();
        let server = with_budget(runtime, 8 * MIB, echo_after(&latch));
        let request = Command::new(WORK).with_body(pattern(1, MIB));
        for left in 1..=6 {
            Raw::connect(server.local_addr()).request(0, &request);
            eventually("it has left", || closed_count(&server, "peer") == left);
        }
        eventually("they count", || server.metrics().memory_bytes >= 6 * MIB);
        let reply = Raw::connect(server.local_addr()).call(&request);
        assert_eq!(reply.code(), code::SYSTEM_BUSY);
        assert_contains(reply.remark().unwrap(), &["memory budget"]);
        latch.open();
        eventually("nothing is charged", || server.metrics().memory_bytes == 0);
    });
}

#[test]
fn uploads_that_have_all_begun_are_all_served() {
    on_each_backend(|runtime| {
        let latch = Latch::default();
        let server = with_budget(runtime, 64 * MIB, echo_after(&latch));
        let frame = request_frame(0, &Command::new(WORK).with_body(pattern(1, MIB)));
        let mut peers = [(); 40].map(|()| Raw::connect(server.local_addr()));
        for peer in &mut peers {
            peer.0.write_all(&frame[..16 << 10]).unwrap();
        }
        thread::scope(|scope| {
            for peer in &mut peers {
                scope.spawn(|| {
                    peer.0.write_all(&frame[16 << 10..]).unwrap();
                    assert_eq!(peer.reply().1.body_len(), MIB);
                });
            }
            eventually("all are admitted", || unanswered(&server) == 40);
            latch.open();
        });
    });
}

#[test]
fn frames_larger_than_the_budget_finish_one_at_a_time() {
    on_each_backend(|runtime| {
        let discard = Router::new().route(WORK, async |_| Ok(Command::new(0)));
        let server = with_budget(runtime, MIB, discard);
        let request = Command::new(WORK).with_body(pattern(1, 3 * MIB));
        thread::scope(|scope| {
            let upload = || assert_eq!(Raw::connect(server.local_addr()).call(&request).code(), 0);
            let uploads = [(); 12].map(|()| scope.spawn(upload));
            eventually("all are served", || {
                // The budget, the buffers of one frame and of its successor, and one receive for each.
                assert!(server.metrics().memory_bytes <= MIB + 8 * MIB + 12 * (128 << 10));
                uploads.iter().all(|upload| upload.is_finished())
            });
        });
    });
}

#[test]
fn peers_with_wide_windows_cannot_each_push_a_ring_s_worth_past_the_budget() {
    const PEERS: usize = 40;
    on_each_backend_with(
        |it| (it.cores, it.ring_buffers) = (1, 32),
        |runtime| {
            let discard = Router::new().route(WORK, async |_| Ok(Command::new(0)));
            let server = with_budget(runtime, MIB, discard);
            let large = Command::new(WORK).with_body(vec![0; 2 * MIB]);
            let mut peers = [(); PEERS].map(|()| Raw::connect(server.local_addr()));
            for peer in &mut peers {
                // The large one widens the window, and after the small ones the receive stands again.
                peer.call(&large);
                (0..8).for_each(|_| _ = peer.call(&Command::new(WORK)));
            }
            let frame = request_frame(0, &large);
            for peer in &mut peers {
                peer.0.set_nonblocking(true).unwrap();
                assert!(peer.0.write(&frame[..frame.len() - 1]).unwrap() > 0);
                Raw::connect(server.local_addr()).call(&Command::new(WORK));
            }
            // The budget, the frame that finishes, and what was on offer when memory ran short.
            let (held, most) = (server.metrics().memory_bytes, MIB + 4 * MIB + 4 * MIB);
            assert!(held <= most + PEERS * (128 << 10), "{held}");
        },
    );
}

#[test]
fn one_way_uploads_wait_for_the_budget_and_none_is_lost() {
    on_each_backend(|runtime| {
        let (latch, handled) = (Latch::default(), Record::new());
        let (gate, list) = (latch.clone(), handled.clone());
        let router = Router::new().route(WORK, async move |request: Request| {
            gate.opened().await;
            list.push(request.body_len());
            Ok(Command::new(0))
        });
        let server = with_budget(runtime, 4 * MIB, router);
        let clients = [(); 4].map(|()| client_with(&server, |_| {}));
        let request = Command::new(WORK).with_body(pattern(1, MIB / 2));
        for client in clients.iter().cycle().take(48) {
            client.send(request.clone()).forget().unwrap();
        }
        eventually("it fills", || server.metrics().memory_bytes >= 3 * MIB);
        thread::sleep(Duration::from_millis(100));
        assert!(server.metrics().memory_bytes <= 7 * MIB);
        latch.open();
        assert_eq!(handled.take_at(48), [MIB / 2; 48]);
    });
}

#[test]
fn one_peer_s_large_one_way_requests_leave_room_for_others_calls() {
    simulate(1, async |world| {
        let latch = Latch::default();
        let server = Server::builder().router(echo_after(&latch));
        let server = simulated(&world, server.configure(|it| it.memory_budget = 8 * MIB));
        let (greedy, other) = (client_with(&server, |_| {}), client_with(&server, |_| {}));
        let request = Command::new(WORK).with_body(pattern(1, MIB));
        (0..10).for_each(|_| greedy.send(request.clone()).forget().unwrap());
        tokio::time::sleep(Duration::from_secs(1)).await;
        let reply = other.call(echo(pattern(1, 64 << 10))).await.unwrap();
        assert_eq!(reply.body_len(), 64 << 10);
        latch.open();
    });
}

#[test]
fn a_trickler_keeps_its_memory_only_until_another_needs_it() {
    on_each_backend(|runtime| {
        let (server, closes) = closes_of(Server::builder().router(echo_router()));
        let server = server.configure(|it| {
            (it.memory_budget, it.connection.stall_timeout) = (MIB, Duration::from_secs(1));
        });
        let server = start(runtime, server);
        let request = echo(pattern(1, MIB));
        let (frame, done) = (request_frame(0, &request), AtomicBool::new(false));
        let mut trickler = Raw::connect(server.local_addr());
        trickler.0.write_all(&frame[..MIB / 2]).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(Relaxed) && trickler.0.write_all(&[0]).is_ok() {
                    thread::sleep(Duration::from_millis(20));
                }
            });
            thread::sleep(Duration::from_millis(1300));
            let (alone, mut other) = (closes.len(), Raw::connect(server.local_addr()));
            let served = [other.call(&echo("small")), other.call(&request)];
            done.store(true, Relaxed);
            assert_eq!(alone, 0, "nobody needed its memory yet");
            assert_eq!(served.map(|reply| reply.body_len()), [5, MIB]);
        });
        let closes = closes.take_at(2);
        let is_trickler = |it: &_| matches!(it, CloseReason::OverBudget(MIB..));
        assert!(closes.iter().any(is_trickler), "{closes:?}");
    });
}

#[test]
fn late_replies_beyond_the_budget_fail_and_their_connection_lives() {
    on_each_backend(|runtime| {
        let (router, parked) = parking_router();
        let server = with_budget(runtime, 8 * MIB, router);
        let mut peer = Raw::connect(server.local_addr());
        (0..64).for_each(|id| peer.request(id, &Command::new(PARK)));
        let body = pattern(1, MIB);
        for responder in parked.take_at(64) {
            responder.reply(Command::new(0).with_body(body.clone()));
        }
        eventually("all are answered", || unanswered(&server) == 0);
        assert!(server.metrics().memory_bytes <= 9 * MIB);
        let replies = (0..64).map(|_| peer.reply().1);
        let (whole, failed): (Vec<_>, Vec<_>) = replies.partition(|reply| reply.code() == 0);
        assert!((5..32).contains(&whole.len()), "{}", whole.len());
        assert_contains(failed[0].remark().unwrap(), &["not sent", "memory budget"]);
        assert_eq!(peer.call(&echo(body)).body_len(), MIB);
    });
}

#[test]
fn a_peer_that_reads_nothing_is_closed_early_when_others_need_its_memory() {
    on_each_backend(|runtime| {
        let large = Command::new(0).with_body(pattern(1, 15 * MIB));
        let router = echo_router().route(WORK, async move |_| Ok(large.clone()));
        let server = with_budget(runtime, 8 * MIB, router);
        let mut deaf = Raw::connect(server.local_addr());
        deaf.request(0, &Command::new(WORK));
        eventually("it is closed", || closed_count(&server, "over_budget") == 1);
        eventually("nothing is charged", || server.metrics().memory_bytes == 0);
        assert_eq!(Raw::connect(server.local_addr()).call(&echo("")).code(), 0);
    });
}

#[test]
fn a_file_that_waits_to_be_sent_is_not_memory() {
    on_each_backend(|runtime| {
        let file = tempfile::tempfile().unwrap();
        file.set_len(15 * MIB as u64).unwrap();
        let mut body = Body::new();
        body.push_file(file.into(), 0..15 * MIB as u64);
        let large = Command::new(0).with_body(body);
        let router = echo_router().route(WORK, async move |_| Ok(large.clone()));
        let server = with_budget(runtime, 8 * MIB, router);
        let mut slow = Raw::connect(server.local_addr());
        slow.request(0, &Command::new(WORK));
        slow.0.read_exact(&mut [0]).unwrap();
        let reply = Raw::connect(server.local_addr()).call(&echo(pattern(1, MIB)));
        assert_eq!(reply.body_len(), MIB);
    });
}

#[test]
fn a_slow_reader_makes_progress_although_the_kernel_takes_nothing_more() {
    on_each_backend(|runtime| {
        let server = Server::builder().router(echo_router()).configure(|it| {
            it.connection.stall_timeout = Duration::from_secs(1);
            it.connection.send_buffer = 4 * MIB;
        });
        let server = start(runtime, server);
        let mut peer = Raw::connect(server.local_addr());
        socket2::SockRef::from(&peer.0)
            .set_recv_buffer_size(32 << 10)
            .unwrap();
        peer.request(0, &echo(pattern(1, 12 * MIB)));
        let mut piece = vec![0; 10_000];
        for _ in 0..100 {
            peer.0.read_exact(&mut piece).unwrap();
            thread::sleep(Duration::from_millis(25));
        }
        assert_eq!(closed_count(&server, "stalled"), 0);
        eventually("it is closed", || closed_count(&server, "stalled") == 1);
    });
}

#[test]
fn responders_left_by_closed_connections_hold_no_memory() {
    on_each_backend(|runtime| {
        let (router, parked) = parking_router();
        let server = Server::builder().router(router);
        let server = start(runtime, server.configure(|it| it.memory_budget = 8 << 20));
        let mut held = Vec::new();
        for _ in 0..12 {
            let mut peer = Raw::connect(server.local_addr());
            (0..16).for_each(|id| {
                peer.request(id, &Command::new(PARK).with_body(pattern(1, 64 << 10)))
            });
            held.extend(parked.take_at(16));
        }
        eventually("they have left", || server.channels().is_empty());
        assert_eq!(Raw::connect(server.local_addr()).call(&echo("")).code(), 0);
        eventually("nothing is charged", || server.metrics().memory_bytes == 0);
    });
}

#[test]
fn requests_that_the_application_keeps_count_against_the_budget_until_they_are_answered() {
    on_each_backend(|runtime| {
        let kept = Record::new();
        let list = kept.clone();
        let keep = Route::deferred(async move |request: Request, responder| {
            list.push((request.into_message(), responder));
        });
        let server = Server::builder().router(echo_router().with(PARK, keep));
        let server = start(runtime, server.configure(|it| it.memory_budget = 1 << 20));
        eventually("the server is busy", || {
            let mut peer = Raw::connect(server.local_addr());
            peer.request(1, &Command::new(PARK).with_body(pattern(1, 100_000)));
            peer.call(&echo("")).code() == code::SYSTEM_BUSY
        });
        assert!((8..=12).contains(&kept.len()), "{}", kept.len());
        assert_eq!(closed_count(&server, "over_budget"), 0);

        let answer = |(message, responder): (_, ringwire::rocketmq::Responder)| {
            responder.reply(Command::new(0));
            message
        };
        let _still_kept: Vec<Command> = kept.take().into_iter().map(answer).collect();
        eventually("nothing is charged", || server.metrics().memory_bytes == 0);
        assert_eq!(Raw::connect(server.local_addr()).call(&echo("")).code(), 0);
    });
}

#[test]
fn replies_that_wait_for_a_hook_pause_their_connection() {
    struct Slow(Latch);

    impl Hook<RocketMq> for Slow {
        async fn before_reply(&self, _: &Handled<RocketMq>, _: &mut Command) {
            self.0.opened().await;
        }
    }

    on_each_backend(|runtime| {
        let (latch, made) = (Latch::default(), Record::new());
        let list = made.clone();
        let router = Router::new().route(WORK, async move |_| {
            list.push(());
            Ok(Command::new(0).with_body(vec![0; MIB / 2]))
        });
        let server = with_budget(
            runtime,
            64 * MIB,
            router.hook(Arc::new(Slow(latch.clone()))),
        );
        let mut peer = Raw::connect(server.local_addr());
        let burst = (0..200).flat_map(|id| request_frame(id, &Command::new(WORK)));
        peer.0.write_all(&Vec::from_iter(burst)).unwrap();
        eventually("they count", || server.metrics().memory_bytes >= MIB);
        assert_eq!(made.len(), 3);
        latch.open();
        (0..200).for_each(|_| assert_eq!(peer.reply().1.body_len(), MIB / 2));
    });
}

#[test]
fn a_modest_frame_passes_a_line_of_uploads_whose_peers_have_fallen_silent() {
    on_each_backend(|runtime| {
        let server = with_budget(runtime, 32 * MIB, echo_router());
        let frame = request_frame(0, &echo(pattern(1, 4 * MIB)));
        let _silent = [(); 100].map(|()| {
            let mut peer = Raw::connect(server.local_addr());
            peer.0.set_nonblocking(true).unwrap();
            _ = peer.0.write_all(&frame[..600_000]);
            peer
        });
        eventually("it fills", || server.metrics().memory_bytes >= 15 * MIB);
        let reply = Raw::connect(server.local_addr()).call(&echo(pattern(1, 40_000)));
        assert_eq!(reply.body_len(), 40_000);
        assert!(closed_count(&server, "over_budget") < 50);
    });
}

#[test]
fn small_partial_frames_that_overrun_the_budget_are_closed_when_they_fall_silent() {
    on_each_backend(|runtime| {
        let server = with_budget(runtime, MIB, echo_router());
        let frame = request_frame(0, &echo(pattern(1, 31_000)));
        let _silent = [(); 100].map(|()| {
            let mut peer = Raw::connect(server.local_addr());
            peer.0.write_all(&frame[..30_000]).unwrap();
            peer
        });
        eventually("the rest fit", || {
            closed_count(&server, "over_budget") > 0 && server.metrics().memory_bytes <= MIB
        });
    });
}

#[test]
fn a_frame_that_others_wait_for_is_finished_although_its_peer_reads_no_replies() {
    on_each_backend(|runtime| {
        let (router, parked) = parking_router();
        let server = with_budget(runtime, 24 * MIB, router);
        let frame = request_frame(1, &Command::new(PARK).with_body(pattern(1, 15 * MIB)));
        let mut peer = Raw::connect(server.local_addr());
        peer.request(0, &Command::new(PARK));
        peer.0.write_all(&frame[..3 * MIB]).unwrap();
        eventually("it has room", || server.metrics().memory_bytes >= 15 * MIB);
        let large = Command::new(0).with_body(vec![0; 12 * MIB]);
        parked.take_at(1).remove(0).reply(large);
        peer.0.write_all(&frame[3 * MIB..]).unwrap();
        assert_eq!([peer.reply().0, peer.reply().0], [0, 1]);
    });
}

#[test]
fn under_tls_the_start_of_a_next_frame_keeps_none_of_the_last_one_s_memory() {
    let ca = Authority::new("ca");
    on_each_backend(|runtime| {
        let discard = Router::new().route(WORK, async |_| Ok(Command::new(0)));
        let server = Server::builder().router(discard);
        let server = server.configure(|it| (it.memory_budget, it.tls) = (MIB, ca.server_tls()));
        let server = start(runtime, server);
        let frame = request_frame(0, &Command::new(WORK).with_body(vec![0; 3 * MIB]));
        let mut peer = ca.connect(server.local_addr());
        peer.0
            .write_all(&[&frame[..], &request_frame(1, &echo(""))[..10]].concat())
            .unwrap();
        peer.reply();
        eventually("it is given up", || server.metrics().memory_bytes < MIB);
        assert_eq!(closed_count(&server, "over_budget"), 0);
    });
}

#[test]
fn senders_that_leave_requests_in_a_full_budget_still_count_as_connections() {
    on_each_backend(|runtime| {
        let latch = Latch::default();
        let server = Server::builder().router(echo_after(&latch));
        let server = server.configure(|it| (it.memory_budget, it.max_connections) = (MIB, 4));
        let server = start(runtime, server);
        let request = Command::new(WORK).with_body(pattern(1, 30_000));
        let mut frame = Output::new();
        RocketMq::new()
            .encode_request(0, true, &request, &mut frame)
            .unwrap();
        let frame = frame.into_bytes().unwrap();
        eventually("one is turned away", || {
            let mut peer = Raw::connect(server.local_addr());
            _ = peer.0.write_all(&frame);
            _ = peer.0.shutdown(Shutdown::Write);
            peer.sees_close();
            assert!(server.metrics().memory_bytes < 2 * MIB);
            server.metrics().memory_bytes > 7 * MIB / 8 && closed_count(&server, "cap") > 0
        });
        let since = Instant::now();
        block_on(server.stop());
        assert!(
            since.elapsed() < Duration::from_secs(5),
            "it waited for its limit"
        );
        latch.open();
    });
}

#[test]
fn busy_replies_do_not_pile_up_beyond_a_full_budget() {
    on_each_backend(|runtime| {
        let latch = Latch::default();
        let server = Server::builder().router(echo_after(&latch));
        let server = server.configure(|it| {
            (it.memory_budget, it.connection.high_watermark) = (MIB, 16 * MIB);
            it.connection.send_buffer = 16 << 10;
        });
        let server = start(runtime, server);
        let mut holder = Raw::connect(server.local_addr());
        holder.request(0, &Command::new(WORK).with_body(pattern(1, MIB)));
        eventually("it is full", || unanswered(&server) == 1);

        let mut deaf = Raw::connect(server.local_addr());
        deaf.0
            .set_write_timeout(Some(Duration::from_millis(100)))
            .unwrap();
        _ = deaf
            .0
            .write_all(&request_frame(1, &echo("")).repeat(400_000));
        let held = server.metrics().memory_bytes;
        assert!(held < 3 * MIB, "{held}");
        drop(deaf);
        eventually("its close is seen", || server.channels().len() == 1);
        latch.open();
    });
}

fn with_budget(runtime: &Runtime, budget: usize, router: Router) -> Server {
    let server = Server::builder().router(router);
    start(runtime, server.configure(|it| it.memory_budget = budget))
}

/// Echoes, and for `WORK` only once the latch is open.
fn echo_after(latch: &Latch) -> Router {
    let latch = latch.clone();
    echo_router().route(WORK, async move |request: Request| {
        latch.opened().await;
        Ok(Command::new(0).with_body(request.into_message().into_body()))
    })
}

const MIB: usize = 1 << 20;
