//! What a server's echo and a client's call take from the heap, counted over the whole process.

mod support;

use std::alloc::System;
use std::io::{Read, Write};
use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use ringwire::protocol::{Output, Protocol};
use ringwire::rocketmq::{Client, Command, Header, RocketMq};
use ringwire::{Pool, PoolSettings, Route, block_on};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use tokio::task::JoinSet;

use crate::support::*;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// Held by the test that counts.
static ALONE: Mutex<()> = Mutex::new(());

/// Its peer allocates nothing, so all that is counted is the server's.
#[test]
fn an_echo_takes_next_to_no_allocation() {
    let _alone = ALONE.lock();
    on_each_backend(|runtime| {
        let server = serve(runtime, echo_router());
        for header in [Header::Binary, Header::Json] {
            for depth in [1, 64] {
                let mut round_trip = pipeline(Raw::connect(server.local_addr()), header, depth);
                (0..ROUNDS / 5).for_each(|_| round_trip());

                let region = Region::new(ALLOCATOR);
                (0..ROUNDS).for_each(|_| round_trip());
                let change = region.change();

                let (count, requests) = (change.allocations + change.reallocations, ROUNDS * depth);
                println!("{header:?}, depth {depth}: {count} allocations for {requests} requests");
                assert!(count <= requests / 2);
            }
        }
    });
}

/// Made on the connection's core and on another. What the server takes is counted too.
#[test]
fn a_call_from_a_core_takes_at_most_one_allocation() {
    let _alone = ALONE.lock();
    on_each_backend(|runtime| {
        let server = serve(runtime, echo_router());
        let client = client_of(&server);
        for core in 0..runtime.cores() {
            for depth in [1, 64] {
                let run = |rounds| {
                    let calls = call(client.clone(), depth, rounds);
                    block_on(runtime.spawn(core, async || calls.await)).unwrap();
                };
                run(ROUNDS / 5);

                let region = Region::new(ALLOCATOR);
                run(ROUNDS);
                let change = region.change();

                let (count, calls) = (change.allocations + change.reallocations, ROUNDS * depth);
                println!("core {core}, depth {depth}: {count} allocations for {calls} calls");
                assert!(count <= calls);
            }
        }
    });
}

/// Has `depth` tasks make `rounds` calls each.
async fn call(client: Client, depth: usize, rounds: usize) {
    let caller = |client: Client| async move {
        for _ in 0..rounds {
            let reply = client.call(echo(&[7; 128][..])).await.unwrap();
            assert_eq!(reply.body_len(), 128);
        }
    };
    let callers: JoinSet<()> = (0..depth).map(|_| caller(client.clone())).collect();
    callers.join_all().await;
}

/// A function that sends `depth` requests at once, and reads and checks their replies.
fn pipeline(mut peer: Raw, header: Header, depth: usize) -> impl FnMut() {
    let (codec, mut requests) = (RocketMq::new().header(header), Output::new());
    let body = pattern(0, 128);
    let request = echo(body.clone()).with_ext("topic", "orders");
    for id in 0..depth as u64 {
        codec
            .encode_request(id, false, &request, &mut requests)
            .unwrap();
    }
    let requests = requests.into_bytes().unwrap();
    let mut frame = [0; 1024];
    move || {
        peer.0.write_all(&requests).unwrap();
        for _ in 0..depth {
            let mut len = [0; 4];
            peer.0.read_exact(&mut len).unwrap();
            let frame = &mut frame[..u32::from_be_bytes(len) as usize];
            peer.0.read_exact(frame).unwrap();
            assert!(frame.ends_with(&body));
        }
    }
}

const ROUNDS: usize = 200;

#[test]
fn jobs_that_can_expire_leave_nothing_behind_one_that_waits_for_its_key() {
    let _alone = ALONE.lock();
    on_each_backend(|runtime| {
        let mut settings = PoolSettings::fixed(2);
        settings.max_wait = 3 * PATIENCE;
        let (pool, gate) = (
            Pool::new("work", settings).unwrap(),
            Arc::new(Mutex::new(())),
        );
        let (shut, waits) = (gate.lock(), gate.clone());
        let stuck = Route::blocking(move |_| Ok(Command::new(waits.lock().map_or(1, |_| 0))));
        let server = serve(
            runtime,
            echo_router().with(1, stuck.on(&pool).in_order_by(|_| 0)),
        );
        let mut peer = Raw::connect(server.local_addr());
        (0..2).for_each(|id| peer.request(id, &Command::new(1)));
        peer.call(&echo(""));

        let region = Region::new(ALLOCATOR);
        for _ in 0..100 {
            block_on(join_all((0..200).map(|_| pool.run(|| ()))));
        }
        eventually("the memory is back", || {
            let change = region.change();
            change.bytes_allocated < change.bytes_deallocated + (500 << 10)
        });
        drop(shut);
    });
}
