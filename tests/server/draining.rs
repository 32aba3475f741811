//! Stopping without losing a call.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, thread};

use bytes::{Buf, Bytes};
use futures_util::FutureExt;
use futures_util::future::join_all;
use ringwire::protocol::{Output, Protocol};
use ringwire::rocketmq::{Client, Command, RocketMq, Router, code};
use ringwire::{
    CallErrorKind, CloseReason, Runtime, RuntimeSettings, Server, Stage, block_on, testing,
};
use tokio::time::{Instant, sleep, timeout};

use crate::kit::{
    Latch, PARK, Record, SECOND, WORK, client_with, closes_of, in_own_process, parking_router,
    simulated, unanswered,
};
use crate::support::{
    Raw, echo, echo_router, eventually, on_each_backend, pattern, request_frame, rounds, serve,
    start, uninterrupted,
};
use crate::work::{Kind, calls, for_each_kind, frames, numbered, one_way};

#[test]
fn a_drain_sends_new_requests_away_and_finishes_accepted_ones() {
    on_each_backend(|runtime| {
        let ((router, parked), latch) = (parking_router(), Latch::default());
        let server = serve(runtime, router.with(WORK, latch.route()));
        let mut peer = Raw::connect(server.local_addr());
        peer.request(1, &Command::new(WORK));
        peer.request(2, &Command::new(PARK));
        let responder = parked.take_at(1).remove(0);
        std::thread::scope(|scope| {
            scope.spawn(|| block_on(server.drain()));
            eventually("it says so", || {
                peer.call(&echo("")).code() == code::GO_AWAY
            });
            assert_eq!(server.stage(), Stage::Draining);

            let (mut output, old_release) = (Output::new(), RocketMq::new().version(401));
            old_release
                .encode_request(3, false, &echo("served"), &mut output)
                .unwrap();
            peer.0.write_all(&output.into_bytes().unwrap()).unwrap();
            assert_eq!(peer.reply().1.body(), b"served");

            latch.open();
            assert_eq!(peer.reply().0, 1);
            responder.reply(Command::new(0).with_body(pattern(1, 8 << 20)));
            assert_eq!(peer.reply().1.body_len(), 8 << 20);
            assert!(peer.sees_close());
            drop(peer);
        });
        assert_eq!(server.stage(), Stage::Stopped);
    });
}

#[test]
fn a_drain_waits_for_the_requests_of_a_connection_that_has_closed() {
    for_each_kind(Kind::ALL, |runtime, server, work| {
        let (server, closes) = closes_of(server);
        let server = start(runtime, server);
        let mut peer = Raw::connect(server.local_addr());
        peer.0.write_all(&one_way(0..100)).unwrap();
        drop(peer);
        closes.take_at(1);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                block_on(server.reached(Stage::Draining));
                // Time for a drain that does not wait to end.
                std::thread::sleep(Duration::from_millis(20));
                work.latch.open();
            });
            block_on(server.drain());
            assert_eq!((work.done.len(), server.cut_off()), (100, None));
        });
    });
}

#[test]
fn a_drain_that_ends_at_the_grace_limit_tells_what_it_cut_off() {
    for_each_kind(Kind::ALL, |runtime, server, _| {
        let (server, closes) = closes_of(server);
        let grace = Duration::from_millis(20);
        let server = start(runtime, server.configure(|it| it.grace = grace));
        let [mut leaves, mut stays] = [(); 2].map(|()| Raw::connect(server.local_addr()));
        leaves.0.write_all(&one_way(0..100)).unwrap();
        drop(leaves);
        closes.take_at(1);
        stays.0.write_all(&calls(0..3)).unwrap();
        eventually("all are read", || unanswered(&server) == 103);

        assert_eq!(server.cut_off(), None);
        block_on(server.drain());
        let left = server.cut_off().unwrap();
        assert_eq!((left.requests, left.connections), (103, 1));
    });
}

#[test]
fn a_reply_that_a_closed_connection_was_still_writing_counts_as_cut_off() {
    on_each_backend(|runtime| {
        let router = Router::new().route(WORK, async |request| {
            request.channel().close();
            Ok(Command::new(0).with_body(vec![0; 15 << 20]))
        });
        let (server, closes) = closes_of(Server::builder().router(router));
        let server = start(
            runtime,
            server.configure(|it| it.grace = Duration::from_millis(20)),
        );
        let mut peer = Raw::connect(server.local_addr());
        peer.request(1, &Command::new(WORK));
        closes.take_at(1);
        uninterrupted(|| peer.0.peek(&mut [0])).unwrap();
        block_on(server.drain());
        assert_eq!(server.cut_off().map(|it| it.connections), Some(1));
    });
}

#[test]
fn calls_behind_replies_that_the_peer_reads_late_are_answered() {
    testing::simulate(1, async |world| {
        let large = async |_| Ok(Command::new(0).with_body(vec![0; 100_000]));
        let server = simulated(
            &world,
            Server::builder().router(Router::new().route(WORK, large)),
        );
        let peer = world.connect(server.local_addr()).await.unwrap();
        peer.write_all(&calls(0..200)).await.unwrap();
        let read = async move {
            sleep(Duration::from_secs(20)).await;
            let (mut replies, mut piece) = (Vec::new(), vec![0; 1 << 16]);
            while let len @ 1.. = peer.read(&mut piece).await.unwrap() {
                replies.extend_from_slice(&piece[..len]);
            }
            Bytes::from(replies)
        };
        let drain = async {
            sleep(Duration::from_secs(1)).await;
            server.drain().await;
        };
        let (mut replies, mut count) = (tokio::join!(read, drain).0, 0);
        while !replies.is_empty() {
            let len = replies.get_u32();
            replies.advance(len as usize);
            count += 1;
        }
        assert_eq!((count, server.cut_off()), (200, None));
    });
}

#[test]
fn a_steady_sender_gets_the_end_of_the_stream_and_all_that_it_wrote_is_handled() {
    for_each_kind(&[Kind::Blocking], |runtime, server, work| {
        let grace = Duration::from_secs(1);
        let server = start(runtime, server.configure(|it| it.grace = grace));
        let mut peer = Raw::connect(server.local_addr());
        peer.call(&echo(""));
        work.latch.open();
        // Left unfinished, the drain cuts nothing off, however slow the machine is.
        block_on(async {
            tokio::select! {
                biased;
                () = server.reached(Stage::Draining) => {}
                () = server.drain() => unreachable!("a peer is connected"),
            }
        });

        let pace = Duration::from_millis(1);
        peer.0.set_read_timeout(Some(pace)).unwrap();
        let mut sent = 0;
        eventually("the sender is told", || {
            peer.0.write_all(&one_way(sent..sent + 10)).unwrap();
            sent += 10;
            matches!(peer.0.read(&mut [0]), Ok(0))
        });
        peer.0.write_all(&one_way(sent..sent + 100)).unwrap();
        drop(peer);
        work.assert_done(sent + 100);
    });
}

#[test]
fn a_steady_sender_is_told_at_half_of_the_grace_period_and_nothing_is_cut_off() {
    testing::simulate(1, async |world| {
        let handled = Record::new();
        let list = handled.clone();
        let router = Router::new().route(WORK, async move |request| {
            sleep(Duration::from_secs(2)).await;
            list.push(request.parse_ext::<usize>("n")?);
            Ok(Command::new(0))
        });
        let server = simulated(&world, Server::builder().router(router));
        let client = client_with(&server, |_| {});
        client.connect().await.unwrap();
        let (since, mut sent) = (Instant::now(), 0);
        let sender = async {
            while client.send(numbered(sent)).await.is_ok() {
                sent += 1;
                sleep(Duration::from_millis(70)).await;
            }
            since.elapsed().as_secs()
        };
        assert_eq!(tokio::join!(sender, server.drain()).0, 15);
        assert_eq!(handled.take(), Vec::from_iter(0..sent));
        assert_eq!((since.elapsed().as_secs(), server.cut_off()), (16, None));
    });
}

#[test]
fn calls_that_always_overlap_are_refused_in_the_last_quarter_so_that_none_is_cut_off() {
    testing::simulate(1, async |world| {
        let handled = Record::new();
        let list = handled.clone();
        let router = Router::new().route(WORK, async move |_| {
            list.push(());
            sleep(SECOND).await;
            Ok(Command::new(0))
        });
        let server = simulated(&world, Server::builder().router(router));
        let too_old_for_go_away = Client::builder().protocol(RocketMq::new().version(401));
        let (parking, _parked) = parking_router();
        let client = too_old_for_go_away.router(parking).runtime(world.runtime());
        let client = client.endpoints([server.local_addr()]).build().unwrap();
        client.call(Command::new(WORK)).await.unwrap();
        handled.take();
        // A reply that is overdue is not awaited.
        let unanswered = server.channels()[0].call(Command::new(PARK));
        unanswered.timeout(SECOND).await.unwrap_err();
        let calls = join_all((0..100).map(async |n| {
            sleep(SECOND * 3 / 10 * n + SECOND / 10).await;
            client
                .call(Command::new(WORK))
                .await
                .map(|it| it.code())
                .ok()
        }));
        let (codes, ()) = tokio::join!(calls, server.drain());
        assert_eq!(codes[..75], [Some(0); 75]);
        assert_eq!(
            codes[75..79],
            [
                Some(code::SYSTEM_BUSY),
                Some(code::SYSTEM_BUSY),
                Some(code::SYSTEM_BUSY),
                None
            ]
        );
        assert_eq!((handled.len(), server.cut_off()), (75, None));
    });
}

#[test]
fn a_callback_can_call_back_in_the_last_quarter_of_a_drain() {
    testing::simulate(1, async |world| {
        let router = echo_router().route(WORK, async |request| {
            sleep(25 * SECOND).await;
            Ok(request.channel().call(Command::new(WORK)).await?)
        });
        let server = simulated(&world, Server::builder().router(router));
        let calls_back = Router::new().route(WORK, async |request| {
            Ok(request.channel().call(echo("inner")).await?)
        });
        let client = Client::builder().protocol(RocketMq::new().version(401));
        let client = client.router(calls_back).runtime(world.runtime());
        let client = client.endpoints([server.local_addr()]).build().unwrap();
        client.connect().await.unwrap();
        let call = client.call(Command::new(WORK)).timeout(60 * SECOND);
        assert_eq!(
            tokio::join!(call, server.drain()).0.unwrap().body(),
            b"inner"
        );
    });
}

#[test]
fn overlapping_calls_that_each_cause_a_callback_do_not_hold_a_drain_to_its_end() {
    testing::simulate(1, async |world| {
        let router = Router::new().route(WORK, async |request| {
            Ok(request.channel().call(Command::new(WORK)).await?)
        });
        let server = simulated(&world, Server::builder().router(router));
        let slow = Router::new().route(WORK, async |_| {
            sleep(SECOND).await;
            Ok(Command::new(0))
        });
        let client = Client::builder().protocol(RocketMq::new().version(401));
        let client = client.router(slow).runtime(world.runtime());
        let client = client.endpoints([server.local_addr()]).build().unwrap();
        client.connect().await.unwrap();
        let calls = join_all((0..110).map(async |n| {
            sleep(SECOND * 3 / 10 * n).await;
            let reply = client.call(Command::new(WORK)).await;
            reply.is_ok_and(|it| it.code() == 0)
        }));
        let (served, ()) = tokio::join!(calls, server.drain());
        // The last eighth begins at 26.25 s.
        assert_eq!(served.iter().position(|it| !it), Some(88));
        assert_eq!(server.cut_off(), None);
    });
}

#[test]
fn a_drain_warns_as_it_ends_the_stream_of_a_sender_that_it_holds_back() {
    in_own_process(|log| {
        for (grace, is_paused) in [(SECOND, false), (30 * SECOND, true)] {
            testing::simulate(1, async |world| {
                let server = Server::builder().router(echo_router());
                let server = simulated(&world, server.configure(|it| it.grace = grace));
                let client = client_with(&server, |_| {});
                client.call(echo("")).await.unwrap();
                if is_paused {
                    server.channels()[0].pause_reading();
                }
                client.send(echo("")).await.unwrap();
                server.drain().await;
            });
            assert_eq!(log.take().concat().contains("held back"), is_paused);
        }
    });
}

#[test]
fn a_sender_that_is_paused_during_a_drain_loses_nothing_or_counts_as_cut_off() {
    for (pause, handled, cut_off) in [(20, 10, None), (40, 1, Some(1))] {
        testing::simulate(1, async |world| {
            let record = Record::new();
            let list = record.clone();
            let router = Router::new().route(WORK, async move |_| {
                list.push(());
                Ok(Command::new(0))
            });
            let server = simulated(&world, Server::builder().router(router));
            let peer = world.connect(server.local_addr()).await.unwrap();
            peer.write_all(&one_way(0..1)).await.unwrap();
            let sender = async {
                sleep(SECOND * pause).await;
                _ = peer.write_all(&one_way(1..10)).await;
                _ = peer.shutdown().await;
            };
            tokio::join!(sender, server.drain());
            let left = server.cut_off().map(|it| it.connections);
            assert_eq!((record.len(), left), (handled, cut_off));
        });
    }
}

#[test]
fn replies_that_are_given_up_during_a_drain_count_as_cut_off() {
    on_each_backend(|runtime| {
        // The kernel takes all of the first, and only a part of the second.
        for len in [1 << 20, 15 << 20] {
            let (router, parked) = parking_router();
            let server = Server::builder().router(router);
            let stall = Duration::from_millis(200);
            let server = server.configure(|it| it.connection.stall_timeout = stall);
            let server = start(runtime, server);
            let mut peer = Raw::connect(server.local_addr());
            peer.request(1, &Command::new(PARK));
            let responder = parked.take_at(1).remove(0);
            block_on(futures_util::future::join(server.drain(), async {
                server.reached(Stage::Draining).await;
                responder.reply(Command::new(0).with_body(vec![0; len]));
            }));
            assert_eq!(server.cut_off().map(|it| it.connections), Some(1), "{len}");
        }
    });
}

#[test]
fn requests_that_wait_in_the_backlog_are_answered() {
    on_each_backend(|runtime| {
        let bound = Server::builder().runtime(runtime).router(echo_router());
        let bound = bound.bind("127.0.0.1:0").unwrap();
        let peers = [(); 20].map(|()| {
            let mut peer = Raw::connect(bound.local_addr());
            peer.request(1, &echo(""));
            peer
        });
        let server = bound.start().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| block_on(server.drain()));
            for mut peer in peers {
                assert!(matches!(peer.reply().1.code(), 0 | code::GO_AWAY));
            }
        });
    });
}

#[test]
fn a_peer_that_connects_just_as_the_port_closes_loses_no_request() {
    on_each_backend(|runtime| {
        // The reactors look at their sockets only now and then.
        for core in 0..runtime.cores() {
            drop(runtime.spawn(core, async || {
                loop {
                    std::thread::sleep(Duration::from_millis(1));
                    tokio::task::yield_now().await;
                }
            }));
        }
        let frame = frames(true, [echo("")]);
        for round in rounds(30) {
            let server = serve(runtime, echo_router());
            let address = server.local_addr();
            let send = || {
                let mut peer = TcpStream::connect_timeout(&address, SECOND / 50).ok()?;
                // TCP lets a socket that dials a free local port connect to itself.
                (peer.local_addr().ok()? != address).then_some(())?;
                peer.write_all(&frame).ok()
            };
            let sent = std::thread::scope(|scope| {
                let producer = scope.spawn(|| std::iter::from_fn(send).take(500).count());
                std::thread::sleep(Duration::from_micros(100 * round));
                block_on(server.drain());
                producer.join().unwrap()
            });
            let handled: u64 = server.metrics().routes.iter().map(|it| it.requests).sum();
            assert_eq!((handled, server.cut_off()), (sent as u64, None));
        }
    });
}

#[test]
fn the_application_leaves_its_registry_first_and_then_answers_parked_requests() {
    testing::simulate(1, async |world| {
        let (router, parked) = parking_router();
        let server = simulated(&world, Server::builder().router(router));
        let client = client_with(&server, |_| {});
        server.before_drain(async { sleep(Duration::from_secs(5)).await });
        let since = Instant::now();
        let application = async {
            sleep(Duration::from_secs(4)).await;
            assert_eq!(client.call(echo("")).await.unwrap().code(), 0);
            server.reached(Stage::Draining).await;
            assert_eq!(since.elapsed().as_secs(), 5);
            let latecomer = client_with(&server, |_| {}).connect().await;
            assert_eq!(latecomer.unwrap_err().kind(), CallErrorKind::CannotConnect);
            parked.take().remove(0).reply(Command::new(19));
        };
        let poll = client.call(Command::new(PARK)).into_future();
        let (reply, (), ()) = tokio::join!(poll, server.drain(), application);
        assert_eq!(reply.unwrap().code(), 19);
        assert_eq!(
            (since.elapsed().as_secs(), server.stage()),
            (6, Stage::Stopped)
        );
    });
}

#[test]
fn a_drain_ends_at_the_grace_limit_whatever_is_left() {
    testing::simulate(1, async |world| {
        let (router, _parked) = parking_router();
        let (server, closes) = closes_of(Server::builder().router(router));
        let server = simulated(
            &world,
            server.configure(|it| it.grace = Duration::from_secs(20)),
        );
        server.before_drain(std::future::pending());
        let (client, since) = (client_with(&server, |_| {}), Instant::now());
        let poll = client.call(Command::new(PARK)).into_future();
        let (reply, ()) = tokio::join!(poll, server.drain());
        assert_eq!(reply.unwrap_err().kind(), CallErrorKind::ConnectionClosed);
        assert_eq!(since.elapsed().as_secs(), 20);
        assert!(matches!(closes.take()[..], [CloseReason::Stopped]));
    });
}

#[test]
fn a_second_drain_does_not_cut_the_first_ones_farewells_short() {
    testing::simulate(1, async |world| {
        let server = simulated(&world, Server::builder().router(echo_router()));
        server.before_drain(async { sleep(Duration::from_secs(5)).await });
        let since = Instant::now();
        let closed = async {
            server.reached(Stage::Draining).await;
            since.elapsed().as_secs()
        };
        assert_eq!(tokio::join!(server.drain(), server.drain(), closed).2, 5);
    });
}

#[test]
fn a_drains_steps_survive_one_that_panics_and_drains_that_are_dropped_or_not_polled() {
    testing::simulate(1, async |world| {
        let (server, done) = (
            simulated(&world, Server::builder().router(echo_router())),
            Record::new(),
        );
        let list = done.clone();
        server.before_drain(async { panic!("on purpose") });
        server.before_drain(async move {
            sleep(Duration::from_secs(5)).await;
            list.push(());
        });
        let mut kept = Box::pin(server.drain());
        assert!(
            server
                .drain()
                .now_or_never()
                .or((&mut kept).now_or_never())
                .is_none()
        );
        server.drain().await;
        assert_eq!((done.len(), server.stage()), (1, Stage::Stopped));
    });
}

#[test]
fn a_drain_that_a_stop_cuts_short_tells_what_was_left() {
    testing::simulate(1, async |world| {
        let (router, _parked) = parking_router();
        let server = simulated(&world, Server::builder().router(router));
        let client = client_with(&server, |_| {});
        client.call(Command::new(PARK)).forget().unwrap();
        client.call(echo("")).await.unwrap();
        tokio::join!(server.drain(), async {
            sleep(Duration::from_secs(1)).await;
            server.stop().await;
        });
        let left = server.cut_off().unwrap();
        assert_eq!((left.requests, left.connections), (1, 1));
    });
}

#[test]
fn a_drain_has_one_deadline_and_goes_on_when_it_is_dropped() {
    for calls in [1, 5] {
        testing::simulate(1, async |world| {
            let (server, since) = (with_endless_work(&world).await, Instant::now());
            for _ in 0..calls {
                timeout(5 * SECOND, server.drain()).await.unwrap_err();
            }
            timeout(60 * SECOND, server.reached(Stage::Stopped))
                .await
                .unwrap();
            server.drain().await;
            assert_eq!(since.elapsed().as_secs(), 30);
            assert_eq!(server.cut_off().unwrap().requests, 1);
        });
    }
}

#[test]
fn a_stop_ends_a_drain_at_once_even_if_it_is_dropped() {
    testing::simulate(1, async |world| {
        let (server, since) = (with_endless_work(&world).await, Instant::now());
        let stop = sleep(SECOND).map(|()| server.stop().now_or_never());
        tokio::join!(server.drain(), stop);
        assert_eq!(since.elapsed().as_secs(), 1);
        assert_eq!(server.cut_off().unwrap().requests, 1);
    });
}

#[test]
fn a_drain_tells_what_a_stop_has_left_before_it_or_during_its_steps() {
    for drain_begins in [0, 2] {
        testing::simulate(1, async |world| {
            let (server, since) = (with_endless_work(&world).await, Instant::now());
            server.before_drain(std::future::pending());
            tokio::join!(
                sleep(drain_begins * SECOND).then(|()| server.drain()),
                sleep(SECOND).then(|()| server.stop()),
            );
            assert!(since.elapsed() < 3 * SECOND);
            assert_eq!(server.cut_off().unwrap().requests, 1);
        });
    }
}

#[test]
fn the_steps_of_a_dropped_drain_go_on_off_the_cores() {
    on_each_backend(|runtime| {
        let (server, latch) = (serve(runtime, echo_router()), Latch::default());
        let (gate, cores) = (latch.clone(), Record::new());
        let list = cores.clone();
        server.before_drain(async move {
            gate.opened().await;
            list.push(ringwire::current_core());
        });
        assert!(server.drain().now_or_never().is_none());
        latch.open();
        eventually("it has stopped", || server.stage() == Stage::Stopped);
        assert_eq!(cores.take(), [None]);
    });
}

#[test]
fn a_drain_that_goes_on_in_the_background_is_no_handle() {
    testing::simulate(1, async |world| {
        let server = with_endless_work(&world).await;
        timeout(SECOND, server.drain()).await.unwrap_err();
        let stopped = server.reached(Stage::Stopped);
        drop(server);
        assert!(stopped.now_or_never().is_some());
    });
}

async fn with_endless_work(world: &testing::World) -> Server {
    let router = echo_router().route(WORK, async |_| std::future::pending().await);
    let server = simulated(world, Server::builder().router(router));
    let client = client_with(&server, |_| {});
    client.send(Command::new(WORK)).await.unwrap();
    client.call(echo("")).await.unwrap();
    server
}

#[test]
fn a_drain_whose_runtime_shuts_down_tells_what_was_left() {
    for drain_begins in [0, 2] {
        testing::simulate(1, async |world| {
            let (router, _parked) = parking_router();
            let router = router.route(WORK, async |_| std::future::pending().await);
            let server = simulated(&world, Server::builder().router(router));
            let client = client_with(&server, |_| {});
            client.call(Command::new(PARK)).forget().unwrap();
            client.send(Command::new(WORK)).forget().unwrap();
            client.call(echo("")).await.unwrap();
            let after = |secs| sleep(Duration::from_secs(secs));
            tokio::join!(
                after(drain_begins).then(|()| server.drain()),
                after(1).map(|()| world.runtime().shutdown()),
            );
            let left = server.cut_off().unwrap();
            assert_eq!((left.requests, left.connections), (2, 1));
        });
    }
}

#[test]
fn a_socket_that_no_core_took_before_a_shutdown_counts_as_cut_off() {
    on_each_backend(|runtime| {
        let own = runtime.clone();
        // On a core this only tells the cores to stop, and the socket comes behind that.
        let server = Server::builder()
            .router(echo_router())
            .choose_core(move |_| {
                own.shutdown();
                0
            });
        let server = start(runtime, server);
        assert!(Raw::connect(server.local_addr()).sees_close());
        block_on(server.drain());
        assert_eq!(server.cut_off().map(|it| it.connections), Some(1));
    });
}

#[test]
fn a_stop_during_a_shutdown_returns_with_the_port_free() {
    stop_during_shutdown(
        || thread::sleep(Duration::from_millis(20)),
        |server| {
            let listening = format!(":{:04X} 00000000:0000 0A", server.local_addr().port());
            assert!(
                !fs::read_to_string("/proc/net/tcp")
                    .unwrap()
                    .contains(&listening)
            );
        },
    );
}

#[test]
fn a_stop_during_a_shutdown_does_not_wait_for_a_core_that_stays_blocked() {
    let (latch, is_over) = (Latch::default(), Record::new());
    let (gate, ended) = (latch.clone(), is_over.clone());
    let wait = move || {
        gate.wait();
        ended.push(());
    };
    stop_during_shutdown(wait, |_| {
        assert_eq!(is_over.len(), 0);
        latch.open();
    });
}

/// Stops a server while its ending core drops tasks, each of which runs `on_drop`, ahead of the one that listens.
fn stop_during_shutdown(on_drop: impl Fn() + Clone + Send + 'static, check: impl FnOnce(&Server)) {
    struct OnDrop<F: Fn()>(mpsc::Sender<()>, F);

    impl<F: Fn()> Drop for OnDrop<F> {
        fn drop(&mut self) {
            _ = self.0.send(());
            self.1();
        }
    }

    let mut settings = RuntimeSettings::default();
    settings.cores = 1;
    let (runtime, (drops, dropping)) = (Runtime::new(settings).unwrap(), mpsc::channel());
    block_on(runtime.spawn(0, async move || {
        for held in [(); 16].map(|()| OnDrop(drops.clone(), on_drop.clone())) {
            tokio::spawn(std::future::pending::<()>().map(|()| drop(held)));
        }
    }));
    let server = serve(&runtime, echo_router());
    thread::scope(|scope| {
        scope.spawn(|| runtime.shutdown());
        dropping.recv().unwrap();
        block_on(server.stop());
        check(&server);
    });
}

#[test]
fn dropping_the_last_handle_stops_the_server() {
    on_each_backend(|runtime| {
        let server = start(runtime, Server::builder().router(echo_router()));
        let mut peer = Raw::connect(server.local_addr());
        let last = server.clone();
        drop(server);
        assert_eq!(peer.call(&echo("")).code(), 0);
        drop(last);
        assert!(peer.sees_close());
    });
}

#[test]
fn our_own_pause_is_not_taken_for_the_peers_silence() {
    on_each_backend(|runtime| {
        let large = Command::new(0).with_body(vec![0; 2 << 20]);
        let router = echo_router().route(WORK, async move |_| Ok(large.clone()));
        let server = serve(runtime, router);
        let mut peer = Raw::connect(server.local_addr());
        let burst = (0..10).flat_map(|id| request_frame(id, &Command::new(WORK)));
        peer.0.write_all(&Vec::from_iter(burst)).unwrap();
        eventually("replies pile up", || {
            server.metrics().memory_bytes > 1 << 20
        });
        (10..15).for_each(|id| peer.request(id, &echo("unread")));
        std::thread::scope(|scope| {
            scope.spawn(|| block_on(server.drain()));
            std::thread::sleep(Duration::from_millis(1200));
            (0..15).for_each(|id| assert_eq!(peer.reply().0, id));
            drop(peer);
        });
    });
}
