//! What a server's echo path takes from the heap, counted over the whole process.

mod support;

use std::alloc::System;
use std::io::{Read, Write};

use ringwire::protocol::{Output, Protocol};
use ringwire::rocketmq::{Header, RocketMq};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

use crate::support::*;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// The only test in this binary, and its peer allocates nothing, so all that is counted is the server's.
#[test]
fn an_echo_takes_at_most_one_allocation() {
    const ROUNDS: usize = 200;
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
                assert!(count <= requests);
            }
        }
    });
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
