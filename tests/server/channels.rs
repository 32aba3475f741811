//! Channels, their events, idleness, and several listeners.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use ringwire::rocketmq::{Command, Router, code};
use ringwire::{Channel, CloseReason, Dispatch, Error, Event, Server, block_on, testing};
use tokio::time::{Instant, sleep};

use crate::kit::{Latch, Record, WORK, assert_contains, client_with, name_of, simulated};
use crate::support::{Raw, echo, echo_router, eventually, on_each_backend, serve, start};
use crate::work::{Kind, for_each_kind, one_way};

#[test]
fn a_channel_knows_its_ends_keeps_attributes_and_can_be_closed() {
    struct Group(String);

    on_each_backend(|runtime| {
        let router = echo_router().route(WORK, async |request| {
            request
                .channel()
                .set_attribute(Group(request.ext("group")?.into()));
            Ok(Command::new(0))
        });
        let server = serve(runtime, router);
        let mut peers = ["a", "b"].map(|group| {
            let mut peer = Raw::connect(server.local_addr());
            peer.call(&Command::new(WORK).with_ext("group", "replaced"));
            peer.call(&Command::new(WORK).with_ext("group", group));
            peer
        });
        let channels = server.channels();
        assert_eq!(channels.len(), 2);
        for ((channel, peer), group) in channels.iter().zip(&peers).zip(["a", "b"]) {
            assert_eq!(channel.peer_addr(), peer.0.local_addr().unwrap());
            assert_eq!(channel.local_addr(), server.local_addr());
            assert_eq!(channel.attribute::<Group>().unwrap().0, group);
            assert_eq!(channel.attribute::<u32>(), None);
            assert_eq!(channel.remove_attribute::<Group>().unwrap().0, group);
            assert!(channel.attribute::<Group>().is_none());
            assert!(channel.remove_attribute::<Group>().is_none());
            assert_eq!(channel.protocol(), Some("rocketmq"));
            assert!(channel.is_connected() && channel.peer_certificates().is_none());
        }
        channels[0].close();
        assert!(matches!(block_on(channels[0].closed()), CloseReason::Local));
        assert!(peers[0].sees_close() && !channels[0].is_connected());
        assert_eq!(server.channels(), channels[1..]);
        assert_eq!(peers[1].call(&echo("")).code(), 0);
    });
}

#[test]
fn the_first_request_sees_an_attribute_that_is_set_on_connected() {
    on_each_backend(|runtime| {
        let router = Router::new().route(WORK, async |request| {
            let code = request.channel().attribute().ok_or("no attribute")?;
            Ok(Command::new(*code))
        });
        let server = Server::builder().router(router).on_event(|channel, event| {
            if let Event::Connected = event {
                std::thread::sleep(Duration::from_millis(20));
                channel.set_attribute(7);
            }
        });
        let server = start(runtime, server);
        let reply = Raw::connect(server.local_addr()).call(&Command::new(WORK));
        assert_eq!(reply.code(), 7);
    });
}

#[test]
fn an_attribute_that_holds_its_channel_goes_after_the_close_and_the_last_handler() {
    for_each_kind(Kind::ALL, |runtime, server, work| {
        let (token, closes) = (Arc::new(()), Record::new());
        let (weak, list) = (Arc::downgrade(&token), closes.clone());
        let server = server.on_event(move |channel, event| match event {
            Event::Connected => channel.set_attribute((channel.clone(), weak.upgrade())),
            _ => list.push(weak.strong_count()),
        });
        let server = start(runtime, server);
        let mut peer = Raw::connect(server.local_addr());
        peer.0.write_all(&one_way(0..1)).unwrap();
        drop(peer);

        assert_eq!(closes.take_at(1), [2]);
        assert_eq!(Arc::strong_count(&token), 2);
        work.latch.open();
        eventually("it is dropped", || Arc::strong_count(&token) == 1);
    });
}

#[test]
fn an_attribute_that_holds_its_client_goes_after_the_close() {
    on_each_backend(|runtime| {
        let (server, token) = (serve(runtime, echo_router()), Arc::new(()));
        let client = client_with(&server, |_| {});
        client.call(echo("")).wait().unwrap();
        let channel = client.channels().remove(0);
        channel.set_attribute((client, token.clone()));
        server.channels()[0].close();
        eventually("it is dropped", || Arc::strong_count(&token) == 1);

        channel.set_attribute((channel.clone(), token.clone()));
        assert_eq!(Arc::strong_count(&token), 1, "a late one is not kept");
        channel.set_attribute(UsesChannelOnDrop(channel.clone()));
    });
}

struct UsesChannelOnDrop(Channel);

impl Drop for UsesChannelOnDrop {
    fn drop(&mut self) {
        self.0.set_attribute(());
    }
}

#[test]
fn a_stuck_listener_stops_no_request_and_loses_no_event() {
    on_each_backend(|runtime| {
        for mode in [None, Some(Dispatch::All), Some(Dispatch::Connection)] {
            let (latch, events) = (Latch::default(), Record::new());
            let (gate, list) = (latch.clone(), events.clone());
            let server = Server::builder()
                .router(echo_router())
                .on_event(move |channel, event| {
                    gate.wait();
                    list.push((channel.id(), name_of(&event)));
                });
            let server = start(runtime, server.configure(|it| it.dispatch = mode));
            for mut peer in [(); 40].map(|()| Raw::connect(server.local_addr())) {
                assert_eq!(peer.call(&echo("")).code(), 0);
                peer.0.write_all(&[0xff; 8]).unwrap();
                assert!(peer.sees_close());
            }
            latch.open();
            eventually("all are delivered", || events.len() >= 120);
            block_on(server.stop());
            let mut events = events.take();
            assert_eq!(events.len(), 120);
            events.sort_by_key(|(id, _)| *id);
            for one in events.chunks(3) {
                assert_eq!(
                    one,
                    ["connected", "error", "closed"].map(|name| (one[0].0, name))
                );
            }
        }
    });
}

#[test]
fn closing_from_all_sides_at_once_is_one_close_even_if_the_listener_panics() {
    on_each_backend(|runtime| {
        let events = Record::new();
        let list = events.clone();
        let server = Server::builder()
            .router(echo_router())
            .on_event(move |_, event| {
                list.push(name_of(&event));
                std::panic::resume_unwind(Box::new("a faulty listener"));
            });
        let server = start(runtime, server);
        let mut peer = Raw::connect(server.local_addr());
        peer.call(&echo(""));
        let channel = server.channels().remove(0);
        channel.close();
        drop(peer);
        channel.close();
        block_on(server.stop());
        assert_eq!(events.take(), ["connected", "closed"]);
    });
}

#[test]
fn a_quiet_connection_is_closed_at_the_idle_limit_and_the_next_call_does_not_notice() {
    testing::simulate(1, async |world| {
        let events = Record::new();
        let list = events.clone();
        let server = Server::builder().router(echo_router());
        let server = simulated(
            &world,
            server.on_event(move |_, event| list.push(name_of(&event))),
        );
        let client = client_with(&server, |it| {
            (it.connection.idle_timeout, it.reconnect) = (Duration::ZERO, false)
        });
        for _ in 0..3 {
            sleep(Duration::from_secs(119)).await;
            client.call(echo("")).await.unwrap();
        }
        let since = Instant::now();
        let reason = server.channels()[0].closed().await;
        assert_eq!(reason.to_string(), "it was idle for 120s");
        assert_eq!(since.elapsed().as_secs(), 120);
        sleep(Duration::from_secs(1)).await;
        assert_eq!(events.take(), ["connected", "idle", "closed"]);
        assert_eq!(client.call(echo("again")).await.unwrap().body(), b"again");
    });
}

#[test]
fn the_idle_limit_can_be_turned_off() {
    testing::simulate(1, async |world| {
        let server = Server::builder().router(echo_router());
        let server = simulated(
            &world,
            server.configure(|it| it.connection.idle_timeout = Duration::ZERO),
        );
        let client = client_with(&server, |it| it.connection.idle_timeout = Duration::ZERO);
        client.call(echo("")).await.unwrap();
        let channel = server.channels().remove(0);
        sleep(Duration::from_secs(86_400)).await;
        assert!(channel.is_connected());
    });
}

#[test]
fn listeners_on_one_runtime_have_their_own_routes_and_lives() {
    on_each_backend(|runtime| {
        let other = Router::new().route(WORK, async |_| Ok(Command::new(11)));
        let servers = [serve(runtime, echo_router()), serve(runtime, other)];
        let mut peers = servers
            .each_ref()
            .map(|server| Raw::connect(server.local_addr()));
        let codes = peers
            .each_mut()
            .map(|peer| peer.call(&Command::new(WORK)).code());
        assert_eq!(codes, [code::REQUEST_CODE_NOT_SUPPORTED, 11]);

        let taken = servers[0].local_addr();
        let again = Server::builder()
            .runtime(runtime)
            .router(echo_router())
            .bind(taken);
        let Err(error @ Error::Bind { .. }) = again else {
            panic!("the port is taken");
        };
        assert_contains(error, &[&taken.to_string(), "in use"]);

        block_on(servers[0].stop());
        assert!(peers[0].sees_close());
        assert_eq!(peers[1].call(&Command::new(WORK)).code(), 11);
    });
}
