//! What a server sends of its own accord, and the clients that serve it.

use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use ringwire::rocketmq::{Client, Command, Request, Router};
use ringwire::testing::{World, simulate};
use ringwire::{Channel, Route, Server, Stage, block_on};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep};

use crate::kit::{Latch, Record, SECOND, WORK, client_with, simulated};
use crate::support::{echo, echo_router, eventually, on_each_backend, rounds, serve};

#[test]
fn a_drain_keeps_a_subscriber_until_the_other_connections_work_has_ended() {
    simulate(1, async |world| {
        let router = echo_router();
        let server = simulated(&world, Server::builder().router(router.clone()));
        let (_subscriber, channel, seen) = subscribe(&world, &server, Duration::ZERO).await;
        channel.send(numbered(0)).await.unwrap();
        let publish = Route::new(async move |request: Request| {
            sleep(SECOND * 3 * request.parse_ext::<u32>("number")?).await;
            channel.send(request.into_message()).await?;
            Ok(Command::new(0))
        });
        router.insert(WORK, publish);
        let publisher = client_with(&server, |_| {});
        for number in 1..=3 {
            publisher.send(numbered(number)).await.unwrap();
        }
        publisher.close().await;
        let began = Instant::now();
        server.drain().await;
        assert_eq!((seen.take(), server.cut_off()), (vec![0, 1, 2, 3], None));
        assert_eq!(began.elapsed().as_secs(), 9);
    });
}

#[test]
fn a_subscriber_that_only_replies_is_not_ended_halfway_through_a_drain() {
    simulate(1, async |world| {
        let router = echo_router();
        let server = simulated(&world, Server::builder().router(router.clone()));
        let (_subscriber, channel, seen) = subscribe(&world, &server, Duration::ZERO).await;
        let report = Route::new(async move |_| {
            for number in 0..40 {
                channel.call(numbered(number)).await?;
                sleep(SECOND / 2).await;
            }
            Ok(Command::new(0))
        });
        router.insert(WORK, report);
        let publisher = client_with(&server, |_| {});
        publisher.send(numbered(0)).await.unwrap();
        publisher.close().await;
        server.drain().await;
        assert_eq!((seen.len(), server.cut_off()), (40, None));
    });
}

#[test]
fn a_drain_lets_a_task_go_on_whose_calls_a_subscriber_keeps_answering() {
    simulate(1, async |world| {
        let server = simulated(&world, Server::builder().router(echo_router()));
        let (_subscriber, channel, seen) = subscribe(&world, &server, SECOND / 100).await;
        tokio::join!(server.drain(), async {
            for number in 0..300 {
                channel.call(numbered(number)).await.unwrap();
            }
        });
        assert_eq!(seen.len(), 300);
    });
}

#[test]
fn a_drain_waits_for_the_callbacks_of_the_servers_calls() {
    on_each_backend(|runtime| {
        let (server, ended) = (serve(runtime, echo_router()), Record::new());
        let client = client_with(&server, |_| {});
        client.call(echo("")).wait().unwrap();
        let (latch, list) = (Latch::default(), ended.clone());
        let gate = latch.clone();
        let call = server.channels()[0].call(echo(""));
        call.then(move |_| {
            gate.wait();
            list.push("callback");
        })
        .unwrap();
        block_on(client.close());
        std::thread::scope(|scope| {
            scope.spawn(|| {
                block_on(server.drain());
                ended.push("drain");
            });
            eventually("it drains", || server.stage() > Stage::Serving);
            std::thread::sleep(Duration::from_millis(100));
            latch.open();
        });
        assert_eq!(ended.take(), ["callback", "drain"]);
    });
}

#[test]
fn forgetting_a_push_on_a_closed_channel_fails() {
    simulate(1, async |world| {
        let server = simulated(&world, Server::builder().router(echo_router()));
        let (subscriber, channel, _) = subscribe(&world, &server, Duration::ZERO).await;
        subscriber.close().await;
        channel.closed().await;
        let error = channel.send(numbered(0)).forget().unwrap_err();
        assert!(!error.may_have_run());
    });
}

#[test]
fn every_request_that_forget_accepts_arrives_although_another_thread_closes() {
    on_each_backend(|runtime| {
        let server = serve(runtime, echo_router());
        let handled = || -> u64 { server.metrics().routes.iter().map(|it| it.requests).sum() };
        for round in rounds(40) {
            let (client, before) = (client_with(&server, |_| {}), handled());
            block_on(client.connect()).unwrap();
            let (channel, on_channel) = (client.channels().remove(0), round % 2 == 0);
            let send = || match on_channel {
                true => channel.send(echo("")).forget().ok(),
                false => client.send(echo("")).forget().ok(),
            };
            let accepted = std::thread::scope(|scope| {
                let producer = scope.spawn(|| std::iter::from_fn(send).take(2000).count());
                std::thread::sleep(Duration::from_micros(20 * round));
                match on_channel {
                    true => channel.close(),
                    false => block_on(client.close()),
                }
                assert_eq!(send(), None);
                producer.join().unwrap() as u64
            });
            eventually("all have arrived", || handled() == before + accepted);
        }
    });
}

#[test]
fn senders_that_await_writability_take_turns_also_beside_those_that_await_their_sends() {
    simulate(1, async |world| {
        let server = simulated(&world, Server::builder().router(echo_router()));
        let (_subscriber, channel, seen) = subscribe(&world, &server, Duration::ZERO).await;
        let senders = (0..108).map(|number| {
            let channel = channel.clone();
            spawn_local(async move {
                for _ in 0..4 {
                    let send = channel.send(numbered(number).with_body(vec![0; 1 << 20]));
                    if number < 8 {
                        send.await.unwrap();
                    } else {
                        channel.writable().await.unwrap();
                        send.forget().unwrap();
                    }
                }
            })
        });
        join_all(senders).await;
        sleep(SECOND).await;
        let seen = seen.take();
        assert_eq!(seen.len(), 108 * 4);
        let last_of = |number| seen.iter().rposition(|it| *it == number).unwrap();
        let first_of = |number| seen.iter().position(|it| *it == number).unwrap();
        assert!(first_of(8) < last_of(0), "{seen:?}");
        assert!(
            (8..108).map(first_of).max() < (8..108).map(last_of).min(),
            "{seen:?}"
        );
    });
}

#[test]
fn senders_of_small_requests_share_a_channel_evenly_whatever_an_unpolled_one_does() {
    simulate(1, async |world| {
        let server = simulated(&world, Server::builder().router(echo_router()));
        let (_subscriber, channel, seen) = subscribe(&world, &server, Duration::ZERO).await;
        channel
            .send(numbered(9).with_body(vec![0; 2 << 20]))
            .forget()
            .unwrap();
        let mut unpolled = pin!(channel.writable());
        for _ in 0..2 {
            assert!(unpolled.as_mut().now_or_never().is_none());
        }
        let senders = (0..4).map(|number| {
            let channel = channel.clone();
            spawn_local(async move {
                for _ in 0..2000 {
                    channel.writable().await.unwrap();
                    channel
                        .send(numbered(number).with_body(vec![0; 4000]))
                        .forget()
                        .unwrap();
                }
            })
        });
        join_all(senders).await;
        let first_half = &seen.take()[..4000];
        for number in 0..4 {
            let share = first_half.iter().filter(|it| **it == number).count();
            assert!((700..1300).contains(&share), "{share}");
        }
    });
}

#[test]
fn a_client_with_a_router_replaces_a_connection_that_it_closed_as_idle() {
    simulate(1, async |world| {
        let server = Server::builder().router(echo_router());
        let server = server.configure(|it| it.connection.idle_timeout = Duration::ZERO);
        let server = simulated(&world, server);
        let (_subscriber, first, _) = subscribe(&world, &server, Duration::ZERO).await;
        sleep(SECOND * 130).await;
        assert!(!first.is_connected());
        assert_eq!(server.channels().len(), 1);
    });
}

#[test]
fn a_subscriber_that_is_never_without_work_can_disconnect_and_loses_nothing() {
    simulate(1, async |world| {
        let server = simulated(&world, Server::builder().router(echo_router()));
        let (subscriber, channel, seen) = subscribe(&world, &server, SECOND).await;
        let mut sent = 0;
        while sent < 1000 && channel.send(numbered(sent)).await.is_ok() {
            sleep(SECOND / 10).await;
            sent += 1;
            if sent == 10 {
                subscriber.disconnect();
            }
        }
        sleep(SECOND * 5).await;
        assert!((55..65).contains(&sent), "{sent}");
        assert!(seen.take().into_iter().eq(0..sent));
    });
}

/// A client that takes `time` for each push, its channel on the server, and the numbers that it has handled.
async fn subscribe(world: &World, to: &Server, time: Duration) -> (Client, Channel, Record<u32>) {
    let seen = Record::new();
    let list = seen.clone();
    let router = Router::new().route(WORK, async move |request| {
        let number = request.parse_ext("number")?;
        drop(request);
        sleep(time).await;
        list.push(number);
        Ok(Command::new(0))
    });
    let client = Client::builder().runtime(world.runtime()).router(router);
    let client = client.endpoints([to.local_addr()]).build().unwrap();
    client.call(echo("")).await.unwrap();
    (client, to.channels().remove(0), seen)
}

fn numbered(number: u32) -> Command {
    Command::new(WORK).with_ext("number", number)
}
