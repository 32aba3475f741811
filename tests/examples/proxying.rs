//! The example proxy.

use std::time::Duration;

use ringwire::rocketmq::{Client, Command, Request, RocketMq, Router};
use ringwire::testing::{World, simulate};
use ringwire::{CallErrorKind, Server};
use tokio::time::sleep;

use crate::proxy;
use crate::support::start;

#[test]
fn each_caller_has_its_own_connection_and_gets_the_brokers_requests() {
    simulate(1, async |world| {
        let (broker, proxy) = broker_and_proxy(&world);
        let callers = ["a", "b"].map(|name| caller(&world, &proxy, name));
        for (caller, name) in callers.iter().zip(["a", "b"]) {
            let reply = caller.call(Command::new(ASK_BACK)).await.unwrap();
            assert_eq!(reply.body(), name.as_bytes());
        }
        assert_eq!(broker.channels().len(), 2);
    });
}

#[test]
fn a_long_poll_is_answered_and_ends_with_its_caller() {
    simulate(1, async |world| {
        let (broker, proxy) = broker_and_proxy(&world);
        let caller = caller(&world, &proxy, "a");
        let poll = |seconds| {
            caller
                .call(Command::new(POLL))
                .timeout(Duration::from_secs(seconds))
        };
        assert_eq!(poll(30).await.unwrap().code(), 0);
        poll(1).await.unwrap_err();
        caller.close().await;
        sleep(Duration::from_secs(2)).await;
        assert_eq!(broker.channels().len(), 0);
    });
}

#[test]
fn a_broker_that_stops_ends_connections_and_gives_no_reply() {
    simulate(1, async |world| {
        let (broker, proxy) = broker_and_proxy(&world);
        let caller = caller(&world, &proxy, "a");
        caller.call(Command::new(ASK_BACK)).await.unwrap();
        let first = caller.channels().remove(0);
        broker.stop().await;
        first.closed().await;
        let error = caller.call(Command::new(ASK_BACK)).await.unwrap_err();
        assert_eq!(error.kind(), CallErrorKind::ConnectionClosed);
    });
}

#[test]
fn a_broker_that_drains_still_answers_the_calls_that_it_has() {
    simulate(1, async |world| {
        let (broker, proxy) = broker_and_proxy(&world);
        let caller = caller(&world, &proxy, "a");
        let poll = caller
            .call(Command::new(POLL))
            .timeout(Duration::from_secs(30));
        let (poll, (), late) = tokio::join!(
            poll,
            async {
                sleep(Duration::from_secs(15)).await;
                broker.drain().await;
            },
            async {
                sleep(Duration::from_secs(16)).await;
                caller.call(Command::new(ASK_BACK)).await
            }
        );
        assert_eq!([poll, late].map(|it| it.unwrap().code()), [0, 2]);
    });
}

#[test]
fn a_caller_of_release_4_is_told_that_the_broker_gave_no_reply() {
    simulate(1, async |world| {
        let (broker, proxy) = broker_and_proxy(&world);
        broker.stop().await;
        let caller = Client::builder().protocol(RocketMq::new().version(401));
        let caller = caller
            .runtime(world.runtime())
            .endpoints([proxy.local_addr()]);
        let call = caller.build().unwrap().call(Command::new(ASK_BACK));
        let reply = call.await.unwrap();
        assert_eq!(reply.code(), 1);
        assert!(reply.remark().unwrap().contains("gave no reply"));
    });
}

fn broker_and_proxy(world: &World) -> (Server, Server) {
    let router = Router::new()
        .route(ASK_BACK, async |request: Request| {
            Ok(request.channel().call(Command::new(NAME)).await?)
        })
        .route(POLL, async |_| {
            sleep(Duration::from_secs(20)).await;
            Ok(Command::new(0))
        });
    let broker = start(world.runtime(), Server::builder().router(router));
    let router = proxy::router(world.runtime(), broker.local_addr().to_string());
    (
        broker,
        start(world.runtime(), Server::builder().router(router)),
    )
}

fn caller(world: &World, proxy: &Server, name: &'static str) -> Client {
    let router = Router::new().route(NAME, async move |_| Ok(Command::new(0).with_body(name)));
    let client = Client::builder().runtime(world.runtime()).router(router);
    client.endpoints([proxy.local_addr()]).build().unwrap()
}

const ASK_BACK: i32 = 1;
const NAME: i32 = 2;
const POLL: i32 = 3;
