//! What costs a core the most under the default limits.

use std::net::SocketAddr;

use anyhow::Result;
use ringwire::dubbo::{Dubbo, Invocation};
use ringwire::java::{Format, List, Map, Object, Value, Writer};
use ringwire::otter::{Carrier, Event};
use ringwire::protocol::{Output, Protocol};
use ringwire::rocketmq::RocketMq;

use crate::peers::Outcome::{Refused, Served};
use crate::peers::{self, Outcome};
use crate::server::{Count, MIRROR, SERVICE};
use crate::support::{echo, request_frame};

pub struct Case {
    pub name: &'static str,
    pub run: Box<dyn Fn(SocketAddr) -> Result<()> + Sync>,
}

pub fn all() -> Vec<Case> {
    let tables = [
        rocketmq(),
        hessian(),
        object_stream(),
        typed(),
        forwarded(),
        otter(),
    ];
    let sent = |(name, frame, count, expected): Row| {
        let frames = frame.repeat(count);
        let run = Box::new(move |server| peers::pipeline(server, &frames, count, expected));
        Case { name, run }
    };
    let mut cases: Vec<Case> = tables.into_iter().flatten().map(sent).collect();
    let large = largest_echo();
    cases.push(Case {
        name: "TLS: a body of 16 MiB",
        run: Box::new(move |server| peers::call_over_tls(server, &large)),
    });
    cases.push(Case {
        name: "TLS: 800 handshakes at once, RSA 2048",
        run: Box::new(|server| peers::shake_hands(server, 800)),
    });
    cases
}

/// A name, a frame, how many of them are sent in a row, and what becomes of each.
type Row = (&'static str, Vec<u8>, usize, Outcome);

#[rustfmt::skip]
fn rocketmq() -> Vec<Row> {
    let escapes = r"\ud83d\n".repeat(30);
    let ids = "A".repeat(2 * MIB - 4096);
    vec![
        ("RocketMQ JSON: a million ext fields", json(1_000_000, "0"), 1, Refused),
        ("RocketMQ JSON: 20 headers of 256 KiB, all escapes", json(1024, &format!("\"{escapes}\"")), 20, Served),
        ("RocketMQ JSON: 20 headers of 256 KiB, all arrays", json(1, &format!("[{}0]", "[[]],".repeat(52_000))), 20, Served),
        ("RocketMQ JSON: 200 headers of 1024 fields", json(1024, "0"), 200, Served),
        ("RocketMQ JSON: 5 headers with 2 MiB of message ids", json_with(&format!(r#""msgId":"{ids}""#)), 5, Served),
        ("RocketMQ binary: a million ext fields", binary(1_000_000, b""), 1, Refused),
        ("RocketMQ binary: 20 headers of 256 KiB, no UTF-8", binary(1024, &[0xff; 240]), 20, Served),
        ("RocketMQ binary: 200 headers of 1024 fields", binary(1024, b""), 200, Served),
        ("RocketMQ binary: 200,000 empty requests", binary(0, b""), 200_000, Served),
        ("RocketMQ: a body of 16 MiB", largest_echo(), 1, Served),
        ("RocketMQ: 6 bodies of 16 MiB", largest_echo(), 6, Served),
        ("RocketMQ: 16 bodies of 7 MiB", request_frame(0, &echo(vec![7; 7 * MIB])).into(), 16, Served),
    ]
}

#[rustfmt::skip]
fn hessian() -> Vec<Row> {
    let list = |item: &[u8], count| hessian_call("echo", &[b"W", &item.repeat(count)[..], b"Z"].concat(), 1);
    let short_texts = [b"W", &b"\x01\xc3\xa9".repeat(131_000)[..], b"Z"].concat();
    let value = |value: Value| call(Format::Hessian2, "echo", value);
    let generic = |value: Value| encode(&Dubbo::new(), &invocation("echo", value).generic());
    vec![
        ("Hessian: 1 MB of empty lists", list(b"\x78", 1_000_000), 1, Served),
        ("Hessian: 2 million strings in 8 MB", list(b"\x03abc", 2_000_000), 1, Served),
        ("Hessian: a million strings that need a copy", list(b"\x02\xc0\x80a", 1_000_000), 3, Served),
        ("Hessian: 2 million references", list(b"Q\x90", 2_000_000), 1, Served),
        ("Hessian: 8 MB of lists, over the limit", list(b"\x78", 8_000_000), 1, Refused),
        ("Hessian: 8 MB of text", value("é".repeat(4_000_000).into()), 1, Served),
        ("Hessian: 400,000 classes", hessian_call("echo", &classes(400_000), 1), 1, Served),
        ("Hessian: 15 arguments of 131,000 strings", hessian_call("echo", &short_texts, 15), 1, Refused),
        ("Hessian: 50 times 64 KiB of empty lists", list(b"\x78", 65_000), 50, Served),
        ("Hessian: 50 times 64 KiB of typed lists", list(b"\x70\x01A", 21_000), 50, Served),
        ("Hessian: 50 times 64 KiB of classes", list(b"C\0\x91\0\x60N", 10_800), 50, Refused),
        ("Hessian: 200 times 16 KiB of empty lists", list(b"\x78", 16_000), 200, Served),
        ("Hessian: 500 times 4,000 empty lists", list(b"\x78", 4000), 500, Served),
        ("Hessian: 200 references to one text of 32 KiB", value(repeated("é".repeat(16_000).into(), 200)), 1, Served),
        ("Hessian: 200 generic calls of shared lists", generic(shared_rows(240)), 200, Served),
    ]
}

#[rustfmt::skip]
fn object_stream() -> Vec<Row> {
    let value = |value: Value| call(Format::ObjectStream, "echo", value);
    let objects = |count| value(List::new((0..count).map(|_| Object::new("a.A#1", [("a", 0); 0]))).into());
    vec![
        ("Object stream: 500,000 objects", objects(500_000), 1, Served),
        ("Object stream: 1 million references", value(repeated(List::new([0]).into(), 1_000_000)), 1, Served),
        ("Object stream: 20 times 16,000 boxed numbers", value(repeated(7.into(), 16_000)), 20, Served),
        ("Object stream: 1,000 lines of 64 classes", value(List::new((0..1000).map(heir)).into()), 1, Served),
        ("Object stream: 50 times 64 KiB of objects", objects(10_000), 50, Served),
        ("Object stream: 50 times 64 KiB of nulls", value(repeated(Value::Null, 65_000)), 50, Served),
        ("Object stream: 200 times 16 KiB of empty lists", value(empty_rows(900)), 200, Served),
    ]
}

#[rustfmt::skip]
fn typed() -> Vec<Row> {
    let rows = |rows| call(Format::Hessian2, "rows", rows);
    let index = call(Format::Hessian2, "index", Map::new((0..500_000).map(|n| (n, 0))).into());
    vec![
        ("Typed: a million empty lists", rows(empty_rows(1_000_000)), 1, Served),
        ("Typed: a map of 500,000 numbers", index, 1, Served),
        ("Typed: 1,300 references to 1,300 numbers", rows(shared_rows(1300)), 1, Refused),
        ("Typed: 200 times 240 references to 240 numbers", rows(shared_rows(240)), 200, Served),
        ("Typed: 2,000 times 500 empty lists", rows(empty_rows(500)), 2000, Served),
    ]
}

/// The server changes an attachment and passes these on.
#[rustfmt::skip]
fn forwarded() -> Vec<Row> {
    let passed_on = |format, value| encode(&Dubbo::new().serialization(format), &invocation("keep", value).to("a.Gateway"));
    vec![
        ("Forwarded: a million empty lists", passed_on(Format::Hessian2, empty_rows(1_000_000)), 1, Served),
        ("Forwarded: 200 times 1,500 empty lists", passed_on(Format::Hessian2, empty_rows(1500)), 200, Served),
        ("Forwarded: 2,000 references to one text of 32 KiB", passed_on(Format::ObjectStream, repeated("é".repeat(16_000).into(), 2000)), 1, Served),
    ]
}

#[rustfmt::skip]
fn otter() -> Vec<Row> {
    vec![
        ("Otter on Dubbo: 400,000 empty lists", event::<Dubbo>(empty_rows(400_000)), 1, Served),
        ("Otter on Dubbo: 200 events of shared lists", event::<Dubbo>(shared_rows(240)), 200, Served),
        ("Otter on RocketMQ: 1,300 references to 1,300 numbers", event::<RocketMq>(shared_rows(1300)), 1, Refused),
        ("Otter on RocketMQ: a million numbers", event::<RocketMq>(List::new((0..100_000).map(|_| List::new([0; 10]))).into()), 1, Served),
        ("Otter on RocketMQ: 200 times 16 KB of empty lists", event::<RocketMq>(empty_rows(15_500)), 200, Served),
        ("Otter on RocketMQ: 200 events of shared lists", event::<RocketMq>(shared_rows(240)), 200, Served),
    ]
}

fn largest_echo() -> Vec<u8> {
    request_frame(0, &echo(vec![7; 16 * MIB - 1024])).into()
}

fn json(fields: usize, value: &str) -> Vec<u8> {
    let fields = Vec::from_iter((0..fields).map(|key| format!(r#""{key}":{value}"#)));
    json_with(&fields.join(","))
}

fn json_with(fields: &str) -> Vec<u8> {
    let header = format!(r#"{{"code":{MIRROR},"flag":0,"opaque":1,"extFields":{{{fields}}}}}"#);
    rocketmq_frame(0, header.as_bytes())
}

fn binary(fields: usize, value: &[u8]) -> Vec<u8> {
    let field = |key: usize| {
        let key = key.to_string();
        let key_len = (key.len() as u16).to_be_bytes();
        [&key_len[..], key.as_bytes(), &length(value.len()), value].concat()
    };
    let fields = Vec::from_iter((0..fields).flat_map(field));
    // The language, version, opaque, flag and the remark's length are zero.
    let code = (MIRROR as u16).to_be_bytes();
    rocketmq_frame(
        1,
        &[&code[..], &[0; 15], &length(fields.len()), &fields].concat(),
    )
}

fn rocketmq_frame(format: usize, header: &[u8]) -> Vec<u8> {
    let prefix = [
        length(4 + header.len()),
        length(format << 24 | header.len()),
    ];
    [prefix.as_flattened(), header].concat()
}

/// A list of objects that each have a class of their own.
fn classes(count: usize) -> Vec<u8> {
    let object = |n| [format!("C\x06{n:06}").as_bytes(), b"\x90OI", &length(n)].concat();
    [
        &b"W"[..],
        &Vec::from_iter((0..count).flat_map(object)),
        b"Z",
    ]
    .concat()
}

/// A call with `count` copies of an argument that is given as bytes, in a shape that our own writer would
/// not choose.
fn hessian_call(method: &str, argument: &[u8], count: usize) -> Vec<u8> {
    let mut body = Vec::new();
    let mut writer = Writer::new(Format::Hessian2, &mut body);
    let descriptor = "Ljava/lang/Object;".repeat(count);
    for text in ["2.0.2", SERVICE, "0.0.0", method, &descriptor] {
        writer.write_string(text).unwrap();
    }
    drop(writer);
    body.extend([&argument.repeat(count)[..], b"N"].concat());
    [
        &[0xda, 0xbb, 0xc2, 0][..],
        &[0; 8],
        &length(body.len()),
        &body,
    ]
    .concat()
}

fn call(format: Format, method: &str, argument: Value) -> Vec<u8> {
    encode(
        &Dubbo::new().serialization(format),
        &invocation(method, argument),
    )
}

fn invocation(method: &str, argument: Value) -> Invocation {
    Invocation::new(&format!("{method}(java.lang.Object)"), vec![argument]).to(SERVICE)
}

fn event<C: Carrier>(rows: Value) -> Vec<u8> {
    let kind = Object::enum_constant("ringwire.EventType", Count::NAME);
    let event = Object::new("a.Count#1", [("type", kind.into()), ("rows", rows)]);
    encode(&C::for_events(), &C::pack_event(event.into()).unwrap())
}

fn encode<P: Protocol>(protocol: &P, request: &P::Request) -> Vec<u8> {
    let mut frame = Output::new();
    (protocol.encode_request(0, false, request, &mut frame)).unwrap();
    frame.into_bytes().unwrap().into()
}

/// An object with 63 superclasses that no other has.
fn heir(number: usize) -> Object {
    let of = |class: String| Object::new(class, [("a", 0); 0]);
    (1..64).fold(of(format!("a.A{number}#1")), |parent, _| {
        of("a.B#1".into()).extending(&parent)
    })
}

fn empty_rows(count: usize) -> Value {
    List::new((0..count).map(|_| List::new([0; 0]))).into()
}

/// A square of numbers whose rows are all one list, so that it is small until it is converted.
fn shared_rows(side: usize) -> Value {
    repeated(List::new(vec![0; side]).into(), side)
}

fn repeated(value: Value, count: usize) -> Value {
    List::new(vec![value; count]).into()
}

fn length(len: usize) -> [u8; 4] {
    (len as u32).to_be_bytes()
}

const MIB: usize = 1 << 20;
