//! Retries, failover, fan-out and the check of connections, with Otter's defaults.

use std::sync::{Arc, Mutex};

use ringwire::dubbo::Dubbo;
use ringwire::otter::{Carrier, Client, Error, ErrorKind, Handlers};
use ringwire::testing::{World, simulate};
use ringwire::{CallErrorKind, PoolError};
use tokio::time::{Instant, sleep};

use crate::sim::{A, B, C, WHO, WHO_AGAIN, Who, client, named, secs, serve};

on_each_carrier!(
    a_busy_server_gets_three_attempts_with_linear_pauses,
    a_server_that_starts_during_the_pauses_is_reached,
    a_burst_during_a_restart_gets_all_its_attempts,
    only_an_idempotent_event_is_repeated_when_it_may_have_run,
    a_changed_timeout_is_that_of_each_attempt,
    a_handler_that_failed_is_not_run_again,
    calls_stay_with_the_manager_that_answered,
    a_fan_out_is_concurrent_and_keeps_the_order_of_addresses,
    connections_are_kept_and_checked_with_heart_events,
    a_silent_connection_is_replaced_before_a_call_needs_it,
);

async fn a_busy_server_gets_three_attempts_with_linear_pauses<P: Carrier>(world: World) {
    let (handlers, arrivals) = recording(Mood::Busy);
    let _server = serve::<P>(&world, A, &handlers);
    let error = client::<P>(&world, A).call(&WHO).await.unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::Refused(_)), "{error}");
    assert_eq!(arrivals(), [0, 1, 3]);
}

async fn a_server_that_starts_during_the_pauses_is_reached<P: Carrier>(world: World) {
    let (client, started) = (client::<P>(&world, A), Instant::now());
    let late = async {
        sleep(secs(2)).await;
        serve::<P>(&world, A, &named(A))
    };
    let (reply, _server) = tokio::join!(client.call(&WHO).into_future(), late);
    assert_eq!(reply.unwrap(), A);
    assert_eq!(started.elapsed().as_secs(), 3);
}

async fn a_burst_during_a_restart_gets_all_its_attempts<P: Carrier>(world: World) {
    let client = client::<P>(&world, "");
    let late = async {
        sleep(secs(2)).await;
        serve::<P>(&world, A, &named(A))
    };
    let (replies, _server) = tokio::join!(client.call_all([A; 300], &WHO).into_future(), late);
    assert_eq!(replies.into_iter().flatten().count(), 300);
}

#[test]
fn a_url_sets_the_retries_of_accept_event() {
    simulate(1, async |world| {
        let (handlers, arrivals) = recording(Mood::Busy);
        let _server = serve::<Dubbo>(&world, A, &handlers);
        let url = format!("dubbo://{A}/endpoint?acceptEvent.retries=1");
        client::<Dubbo>(&world, &url).call(&WHO).await.unwrap_err();
        assert_eq!(arrivals(), [0, 1]);
    });
}

async fn only_an_idempotent_event_is_repeated_when_it_may_have_run<P: Carrier>(world: World) {
    let client = client::<P>(&world, "");
    let (handlers, arrivals) = recording(Mood::Stuck);
    let _server = serve::<P>(&world, A, &handlers);
    let error = client.at(A).call(&WHO).await.unwrap_err();
    assert_eq!(silence(&error), CallErrorKind::TimedOut);
    assert_eq!(arrivals(), [0]);

    let ((handlers, arrivals), started) = (recording(Mood::Stuck), Instant::now());
    let _server = serve::<P>(&world, B, &handlers);
    let error = client.at(B).call(&WHO_AGAIN).await.unwrap_err();
    assert_eq!(silence(&error), CallErrorKind::TimedOut);
    assert_eq!(arrivals(), [0, 51, 103]);
    assert_eq!(started.elapsed().as_secs(), 153);
}

async fn a_changed_timeout_is_that_of_each_attempt<P: Carrier>(world: World) {
    let ((handlers, arrivals), started) = (recording(Mood::Stuck), Instant::now());
    let (_server, client) = (serve::<P>(&world, A, &handlers), client::<P>(&world, A));
    client.client().set_timeout(secs(100));
    client.call(&WHO_AGAIN).await.unwrap_err();
    assert_eq!(arrivals(), [0, 101, 203]);
    assert_eq!(started.elapsed().as_secs(), 303);
}

async fn a_handler_that_failed_is_not_run_again<P: Carrier>(world: World) {
    let (handlers, arrivals) = recording(Mood::Failing);
    let _server = serve::<P>(&world, A, &handlers);
    let error = client::<P>(&world, A).call(&WHO_AGAIN).await.unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::Failed(_)), "{error}");
    assert_eq!(arrivals(), [0]);
}

async fn calls_stay_with_the_manager_that_answered<P: Carrier>(world: World) {
    let [a, b, c] = [A, B, C].map(|address| serve::<P>(&world, address, &named(address)));
    let client = client::<P>(&world, &format!("{A};{B},{C}"));
    let ask = async || {
        sleep(secs(30)).await;
        client.call(&WHO).await
    };
    assert_eq!(ask().await.unwrap(), A);
    a.stop().await;
    assert_eq!(ask().await.unwrap(), B);
    let a = serve::<P>(&world, A, &named(A));
    assert_eq!(ask().await.unwrap(), B);
    b.stop().await;
    assert_eq!(ask().await.unwrap(), C);
    c.stop().await;
    assert_eq!(ask().await.unwrap(), A);
    a.stop().await;
    assert_eq!(
        silence(&ask().await.unwrap_err()),
        CallErrorKind::CannotConnect
    );
}

async fn a_fan_out_is_concurrent_and_keeps_the_order_of_addresses<P: Carrier>(world: World) {
    let slow = Handlers::new().with(async |_: Who<false>| {
        sleep(secs(5)).await;
        Ok("slow".into())
    });
    let _slow = serve::<P>(&world, A, &slow);
    let _empty = serve::<P>(&world, B, &Handlers::new());
    let (client, started) = (client::<P>(&world, ""), Instant::now());

    let outcomes = client.call_all([A, B, C, "nowhere", A], &WHO).await;
    assert_eq!(started.elapsed().as_secs(), 5);
    let [Ok(first), Err(empty), Err(down), Err(malformed), Ok(last)] = &outcomes[..] else {
        panic!("{outcomes:?}");
    };
    assert_eq!([first, last], ["slow"; 2]);
    for (error, address) in [(empty, B), (down, C), (malformed, "nowhere")] {
        assert_eq!(error.peer(), Some(address));
        assert!(error.to_string().starts_with(address), "{error}");
    }
    assert!(matches!(empty.kind(), ErrorKind::NoHandler(_)), "{empty}");
    assert_eq!(
        [down, malformed].map(silence),
        [CallErrorKind::CannotConnect; 2]
    );
}

async fn connections_are_kept_and_checked_with_heart_events<P: Carrier>(world: World) {
    let server = serve::<P>(&world, A, &named(A));
    let requests = || -> u64 { server.metrics().routes.iter().map(|r| r.requests).sum() };
    let client = client::<P>(&world, "");
    client.at(A).call(&WHO).await.unwrap();
    sleep(secs(205)).await;
    client.at(A).call(&WHO).await.unwrap();
    assert_eq!(requests(), 2 + 20);
    assert_eq!(server.metrics().connections_opened, 1);

    drop(client);
    sleep(secs(60)).await;
    assert_eq!((requests(), server.channels().len()), (22, 0));
}

async fn a_silent_connection_is_replaced_before_a_call_needs_it<P: Carrier>(world: World) {
    let _servers = [A, B].map(|address| serve::<P>(&world, address, &named(address)));
    let client = client::<P>(&world, &format!("{A},{B}"));
    assert_eq!(client.call(&WHO).await.unwrap(), A);
    let connection = client.client().channels().remove(0);

    world.set_reachable(A.parse().unwrap(), false);
    sleep(secs(30)).await;
    assert!(connection.is_connected());
    sleep(secs(10)).await;
    assert!(!connection.is_connected());
    assert_eq!(client.call(&WHO).await.unwrap(), B);
}

#[test]
fn a_url_sets_the_time_of_each_attempt() {
    simulate(1, async |world| {
        let (handlers, arrivals) = recording(Mood::Stuck);
        let _server = serve::<Dubbo>(&world, A, &handlers);
        let url = format!("dubbo://{A}/endpoint?client=netty&lazy=true&acceptEvent.timeout=7000");
        let outcome = client::<Dubbo>(&world, &url).call(&WHO_AGAIN).await;
        assert_eq!(silence(&outcome.unwrap_err()), CallErrorKind::TimedOut);
        assert_eq!(arrivals(), [0, 8, 17]);
    });
}

#[test]
fn a_url_of_another_service_is_refused() {
    let error = Client::<Dubbo>::new("dubbo://127.0.0.1:1099/a.Greeter").unwrap_err();
    assert!(error.to_string().contains("/endpoint"), "{error}");
}

#[derive(Clone, Copy)]
enum Mood {
    Busy,
    Failing,
    Stuck,
}

/// Handlers, and a way to see how many seconds from now each event arrived.
fn recording(mood: Mood) -> (Handlers, impl Fn() -> Vec<u64>) {
    let (arrivals, started) = (Arc::new(Mutex::new(Vec::new())), Instant::now());
    let record = arrivals.clone();
    let handlers = Handlers::new().with(async move |_: Who<true>| {
        record.lock().unwrap().push(started.elapsed().as_secs());
        match mood {
            Mood::Busy => Err(PoolError::Stopped.into()),
            Mood::Failing => Err("no".into()),
            Mood::Stuck => std::future::pending().await,
        }
    });
    (handlers, move || arrivals.lock().unwrap().clone())
}

#[track_caller]
fn silence(error: &Error) -> CallErrorKind {
    match error.kind() {
        ErrorKind::Call(error) => error.kind(),
        _ => panic!("{error}"),
    }
}
