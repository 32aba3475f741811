//! What RocketMQ's codec costs per request, with 128-byte bodies and no I/O.

use std::hint::black_box;

use bytes::Bytes;
use criterion::{Criterion, criterion_group, criterion_main};
use ringwire::protocol::{Extent, Frame, Output, Protocol};
use ringwire::rocketmq::{Command, Header, RocketMq};
use serde::{Deserialize, Serialize};

/// From a request's bytes to its reply's, with handlers that do more and more.
fn serve(criterion: &mut Criterion) {
    let frames = [
        ("binary", encoded(Header::Binary, &plain())),
        (
            "binary_13_fields",
            encoded(Header::Binary, &send(PROPERTIES)),
        ),
        ("json", as_java_sends(&plain())),
        (
            "json_13_fields",
            as_java_sends(&send(&PROPERTIES.replace(['\u{1}', '\u{2}'], " "))),
        ),
        ("json_13_fields_escaped", as_java_sends(&send(PROPERTIES))),
    ];
    for (name, frame) in &frames {
        exchange(criterion, &format!("echo/{name}"), frame, |request| {
            Command::new(0).with_body(request.into_body())
        });
    }
    for (name, frame) in [&frames[1], &frames[4]] {
        exchange(criterion, &format!("read_one/{name}"), frame, |request| {
            Command::new(request.ext("b").unwrap().len() as i32)
        });
        exchange(criterion, &format!("read_all/{name}"), frame, |request| {
            Command::new(
                request
                    .ext_fields()
                    .map(|(_, value)| value.len() as i32)
                    .sum(),
            )
        });
        exchange(
            criterion,
            &format!("read_struct/{name}"),
            frame,
            |request| Command::new(black_box(request.ext_as::<SendHeader>().unwrap()).e),
        );
    }
}

fn build(criterion: &mut Criterion) {
    criterion.bench_function("build/3_fields", |bencher| {
        bencher.iter(|| {
            Command::new(0)
                .with_ext("msgId", black_box("7F00000100002A9F00000000000A1B2C"))
                .with_ext("queueId", black_box(3))
                .with_ext("queueOffset", black_box(1_234_567))
        });
    });
    let command = send(PROPERTIES);
    let header: SendHeader = command.ext_as().unwrap();
    criterion.bench_function("build/struct", |bencher| {
        bencher.iter(|| Command::new(310).with_ext_from(black_box(&header)));
    });
    for (name, format) in [("binary", Header::Binary), ("json", Header::Json)] {
        let (codec, mut output) = (RocketMq::new().header(format), Output::new());
        criterion.bench_function(&format!("encode/{name}_13_fields"), |bencher| {
            bencher.iter(|| {
                output.buffer().clear();
                codec.encode_request(black_box(ID), false, black_box(&command), &mut output)
            });
        });
    }
}

fn exchange(
    criterion: &mut Criterion,
    name: &str,
    frame: &Bytes,
    handler: impl Fn(Command) -> Command,
) {
    let (codec, mut output) = (black_box(RocketMq::new()), Output::new());
    criterion.bench_function(name, |bencher| {
        bencher.iter(|| {
            let input = black_box(frame);
            let Ok(Extent::Known(size)) = codec.measure(input) else {
                panic!("not a frame");
            };
            let Ok(Frame::Request {
                ticket, request, ..
            }) = codec.decode(input.slice(..size))
            else {
                panic!("not a request");
            };
            black_box(*RocketMq::route(&request));
            output.buffer().clear();
            codec
                .encode_reply(ticket, &handler(request), &mut output)
                .unwrap();
            black_box(&mut output);
        });
    });
}

fn plain() -> Command {
    Command::new(310).with_body(vec![7; 128])
}

fn send(properties: &str) -> Command {
    let header = SendHeader {
        a: "order_producer_group",
        b: "OrderCreated",
        c: "TBW102",
        d: 4,
        e: 3,
        f: 0,
        g: 1_798_213_388_123,
        h: 0,
        i: properties,
        j: 0,
        k: false,
        m: false,
        n: "broker-a",
    };
    plain().with_ext_from(&header).unwrap()
}

fn encoded(format: Header, command: &Command) -> Bytes {
    let (codec, mut output) = (RocketMq::new().header(format), Output::new());
    codec
        .encode_request(ID, false, command, &mut output)
        .unwrap();
    output.into_bytes().unwrap()
}

/// Java's JSON header has a key that ours does without.
fn as_java_sends(command: &Command) -> Bytes {
    let ours = encoded(Header::Json, command);
    let header = String::from_utf8_lossy(&ours[8..ours.len() - command.body_len()])
        .replace("RUST", "JAVA")
        .replace(
            r#""version""#,
            r#""serializeTypeCurrentRPC":"JSON","version""#,
        );
    let prefix =
        [4 + header.len() + command.body_len(), header.len()].map(|len| (len as u32).to_be_bytes());
    [prefix.as_flattened(), header.as_bytes(), command.body()]
        .concat()
        .into()
}

/// The header of a producer's send request, whose keys really are single letters.
#[derive(Serialize, Deserialize)]
struct SendHeader<'a> {
    a: &'a str,
    b: &'a str,
    c: &'a str,
    d: i32,
    e: i32,
    f: i32,
    g: i64,
    h: i32,
    i: &'a str,
    j: i32,
    k: bool,
    m: bool,
    n: &'a str,
}

const ID: u64 = 1 << 30;
const PROPERTIES: &str =
    "UNIQ_KEY\u{1}7F00000100002A9F00000000000A1B2C\u{2}WAIT\u{1}true\u{2}TAGS\u{1}paid";

criterion_group!(benches, serve, build);
criterion_main!(benches);
