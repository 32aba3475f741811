//! An application that keeps sending to a frozen server.

use futures_util::future::join_all;
use ringwire::rocketmq::{Client, Command};
use ringwire::{CallErrorKind, ClientSettings};

use crate::sim::*;

async fn frozen(sim: &Sim, change: impl FnOnce(&mut ClientSettings)) -> (Node, Client) {
    let (a, client) = (sim.node(A), sim.client(&[A], change));
    who(&client).await;
    sim.cut(A);
    (a, client)
}

/// How many of these requests are taken before one is refused.
async fn room_for(client: &Client, oneway: bool, request: Command) -> usize {
    for taken in 0..100_000 {
        let sent = match oneway {
            true => client.send(request.clone()).forget(),
            false => client.call(request.clone()).forget(),
        };
        if let Err(error) = sent {
            assert_eq!(error.kind(), CallErrorKind::TooManyRequests);
            assert!(!error.may_have_run());
            return taken;
        }
        if taken % 1000 == 0 {
            settle().await;
        }
    }
    panic!("the queue has no bound");
}

#[test]
fn by_default_the_queue_is_bounded_in_bytes() {
    for oneway in [true, false] {
        simulate(async |sim| {
            let (_a, client) = frozen(&sim, |_| {}).await;
            let large = ask().with_body(bytes::Bytes::from(vec![0; 1 << 20]));
            assert!((63..=64).contains(&room_for(&client, oneway, large).await));
        });
    }
}

#[test]
fn by_default_the_queue_is_bounded_in_count() {
    simulate(async |sim| {
        let (_a, client) = frozen(&sim, |_| {}).await;
        assert_eq!(room_for(&client, true, ask()).await, 65_535);
    });
}

#[test]
fn callers_wait_for_room_only_within_their_deadlines() {
    simulate(async |sim| {
        let (_a, client) = frozen(&sim, |s| (s.calls.max_calls, s.calls.max_oneway) = (5, 5)).await;
        assert_eq!(room_for(&client, true, ask()).await, 5);
        assert_eq!(room_for(&client, false, ask()).await, 5);
        let send = taking(ms(500), client.send(ask()).timeout(ms(500))).await;
        let call = taking(ms(500), client.call(ask()).timeout(ms(500))).await;
        for error in [send.unwrap_err(), call.unwrap_err()] {
            assert_eq!(error.kind(), CallErrorKind::TooManyRequests);
        }

        let waiting = (0..50).map(|_| client.call(ask()).into_future());
        let waiting = launch(join_all(waiting)).await;
        sim.mend(A);
        assert!(at_once(waiting).await.into_iter().all(|call| by(call) == A));
    });
}

#[test]
fn a_frozen_address_takes_no_room_from_the_others() {
    for oneway in [true, false] {
        simulate(async |sim| {
            let (_a, _b, client) = (sim.node(A), sim.node(B), sim.client(&[B], |_| {}));
            who(&client.at(A)).await;
            sim.cut(A);
            let large = ask().with_body(bytes::Bytes::from(vec![0; 1 << 20]));
            assert!((63..=64).contains(&room_for(&client.at(A), oneway, large.clone()).await));
            assert_eq!(room_for(&client.at(A), oneway, large.clone()).await, 0);

            for other in [client.at(B), client] {
                other.send(large.clone()).forget().unwrap();
                other.call(large.clone()).forget().unwrap();
                assert_eq!(by(at_once(other.call(large.clone())).await), B);
            }
        });
    }
}
