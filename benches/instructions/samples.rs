//! Requests as peers send them, with 128-byte bodies.

use bytes::Bytes;
use ringwire::dubbo::{Dubbo, Invocation};
use ringwire::java::Date;
use ringwire::protocol::{Output, Protocol};
use ringwire::rocketmq::{Command, Header, RocketMq};
use serde::{Deserialize, Serialize};

pub fn plain() -> Command {
    Command::new(310).with_body(vec![7; 128])
}

/// A producer's send request, with 13 ext fields.
pub fn send() -> Command {
    let header = SendHeader {
        a: "order_producer_group",
        b: "OrderCreated",
        c: "TBW102",
        d: 4,
        e: 3,
        f: 0,
        g: 1_798_213_388_123,
        h: 0,
        i: PROPERTIES,
        j: 0,
        k: false,
        m: false,
        n: "broker-a",
    };
    plain().with_ext_from(&header).unwrap()
}

pub fn binary(command: &Command) -> Bytes {
    encoded(RocketMq::new().header(Header::Binary), command)
}

/// Java's JSON header has a key that ours does without.
pub fn json(command: &Command) -> Bytes {
    let ours = encoded(RocketMq::new().header(Header::Json), command);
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

pub fn string() -> Bytes {
    let invocation = Invocation::new("echo(String)", ("x".repeat(128),));
    encoded(Dubbo::new(), &invocation.to("ringwire.Echo"))
}

/// A Dubbo call with an object of eight fields.
pub fn object() -> Bytes {
    let invocation = Invocation::new("echo(ringwire.Order)", (order(),));
    encoded(Dubbo::new(), &invocation.to("ringwire.Echo"))
}

/// The same with a list of twenty.
pub fn objects() -> Bytes {
    let invocation = Invocation::new("echo(java.util.List)", (vec![order(); 20],));
    encoded(Dubbo::new(), &invocation.to("ringwire.Echo"))
}

fn order() -> Order {
    Order {
        id: 91_167_349_777,
        quantity: 2,
        paid: true,
        created: Date(1_767_225_600_123),
        customer: "member-000731942".into(),
        status: "SENT".into(),
        address: "18 Orchard Lane, Flat 402".into(),
        note: "ring twice, then try No. 5".into(),
    }
}

fn encoded<P: Protocol>(codec: P, request: &P::Request) -> Bytes {
    let mut output = Output::new();
    codec
        .encode_request(1 << 30, false, request, &mut output)
        .unwrap();
    output.into_bytes().unwrap()
}

/// The header of a producer's send request, whose keys really are single letters.
#[derive(Serialize, Deserialize)]
pub struct SendHeader<'a> {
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

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename = "ringwire.Order")]
pub struct Order {
    id: i64,
    quantity: i32,
    paid: bool,
    created: Date,
    customer: String,
    status: String,
    address: String,
    note: String,
}

const PROPERTIES: &str =
    "UNIQ_KEY\u{1}7F00000100002A9F00000000000A1B2C\u{2}WAIT\u{1}true\u{2}TAGS\u{1}paid";
