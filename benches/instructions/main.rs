//! Instructions for 1,000 requests, as Valgrind counts them. Unlike time, they repeat on a busy
//! machine. A benchmark fails if it takes 2% more than in its last run, or in a named baseline.

#![allow(missing_docs, reason = "the harness generates public modules")]

mod samples;

use std::hint::black_box;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use gungraun::{
    Callgrind, EventKind, LibraryBenchmarkConfig, library_benchmark, library_benchmark_group, main,
};
use ringwire::dubbo::{Dubbo, Reply};
use ringwire::java::from_value;
use ringwire::protocol::{Extent, Frame, Output, Protocol};
use ringwire::rocketmq::{Client, Command, Header, Request, RocketMq, Router};
use ringwire::{HandlerError, Route, Server, testing};

use self::samples::{Order, SendHeader, binary, json, object, objects, plain, send, string};

#[library_benchmark]
#[bench::binary(binary(&plain()))]
#[bench::binary_13_fields(binary(&send()))]
#[bench::json(json(&plain()))]
#[bench::json_13_fields(json(&send()))]
fn echo(frame: Bytes) {
    exchange(RocketMq::new(), &frame, |request| {
        Command::new(0).with_body(request.into_body())
    });
}

#[library_benchmark]
#[bench::binary(binary(&send()))]
#[bench::json(json(&send()))]
fn copy_13_fields_through_a_struct(frame: Bytes) {
    exchange(RocketMq::new(), &frame, |request| {
        let header: SendHeader<'_> = request.ext_as().unwrap();
        Command::new(0).with_ext_from(&header).unwrap()
    });
}

#[library_benchmark]
#[bench::binary(binary(&send()))]
#[bench::json(json(&send()))]
fn read_and_set_13_fields(frame: Bytes) {
    exchange(RocketMq::new(), &frame, |request| {
        let mut reply = Command::new(0).with_body(request.body_bytes());
        for (key, value) in request.ext_fields() {
            reply.set_ext(key, value);
        }
        reply
    });
}

#[library_benchmark]
#[bench::string(string())]
#[bench::object(object())]
#[bench::twenty_objects(objects())]
fn dubbo_echo(frame: Bytes) {
    exchange(Dubbo::new(), &frame, |invocation| {
        Reply::new(invocation.arguments()[0].clone())
    });
}

#[library_benchmark]
#[bench::twenty_objects(objects())]
fn dubbo_through_structs(frame: Bytes) {
    exchange(Dubbo::new(), &frame, |invocation| {
        let orders: Vec<Order> = from_value(&invocation.arguments()[0]).unwrap();
        Reply::of(&orders).unwrap()
    });
}

// Whole calls, through a client, two connections in memory and a router.
#[library_benchmark]
#[bench::one_at_a_time(Route::new(at_once), 1)]
#[bench::fifty_at_a_time(Route::new(at_once), 50)]
#[bench::handler_that_waits(Route::new(after_waiting), 50)]
#[bench::worker_pool(Route::blocking(mirror_body), 50)]
fn call(route: Route<RocketMq>, depth: usize) {
    testing::simulate(1, async |world| {
        const ADDRESS: &str = "127.0.0.1:10911";
        let router = Router::new().with(plain().code(), route);
        // Its workers have no threads, so their count repeats too.
        let runtime = world.new_runtime(1);
        let server = Server::builder().runtime(&runtime).router(router);
        let _server = server.bind(ADDRESS).unwrap().start().unwrap();
        let client = Client::builder().runtime(world.runtime());
        let client = client.protocol(RocketMq::new().header(Header::Binary));
        let (client, request) = (client.addresses(ADDRESS).build().unwrap(), plain());
        for _ in 0..REQUESTS / depth {
            let calls = (0..depth).map(|_| client.call(request.clone()).into_future());
            for reply in join_all(calls).await {
                assert_eq!(reply.unwrap().body_len(), request.body_len());
            }
        }
    });
}

/// From a request's bytes to its reply's, with no connection.
fn exchange<P: Protocol>(codec: P, frame: &Bytes, handler: impl Fn(P::Request) -> P::Reply) {
    let (codec, mut output) = (black_box(codec), Output::new());
    for _ in 0..REQUESTS {
        let Ok(Extent::Known(size)) = codec.measure(black_box(frame)) else {
            panic!("not a frame");
        };
        let Ok(Frame::Request {
            ticket, request, ..
        }) = codec.decode(frame.slice(..size))
        else {
            panic!("not a request");
        };
        output.buffer().clear();
        codec
            .encode_reply(ticket, &handler(request), &mut output)
            .unwrap();
        black_box(&mut output);
    }
}

fn mirror_body(request: Request) -> Result<Command, HandlerError> {
    Ok(Command::new(0).with_body(request.into_message().into_body()))
}

async fn at_once(request: Request) -> Result<Command, HandlerError> {
    mirror_body(request)
}

async fn after_waiting(request: Request) -> Result<Command, HandlerError> {
    tokio::time::sleep(Duration::from_millis(1)).await;
    mirror_body(request)
}

const REQUESTS: usize = 1000;

library_benchmark_group!(
    name = codec,
    benchmarks = [
        echo,
        read_and_set_13_fields,
        copy_13_fields_through_a_struct,
        dubbo_echo,
        dubbo_through_structs
    ]
);
library_benchmark_group!(name = dispatch, benchmarks = [call]);
main!(
    config = LibraryBenchmarkConfig::default()
        .tool(Callgrind::with_args(["--cache-sim=no"]).soft_limits([(EventKind::Ir, 2.0)])),
    library_benchmark_groups = [codec, dispatch]
);
