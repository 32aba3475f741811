//! RocketMQ's two headers. An input is one header.

use std::collections::BTreeMap;

use ringwire::protocol::{BadFrame, Frame, Protocol};
use ringwire::rocketmq::{Command, Header, RocketMq};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::frames::{encoded, read_back};
use crate::memory::in_proportion;
use crate::strict::strict;

/// A binary header's fields can all be read, and survive being sent on.
pub fn binary(header: &[u8]) {
    _ = check(Header::Binary, header);
}

/// The same for a JSON header, which must also mean to us what it means to serde_json.
pub fn json(header: &[u8]) {
    let ours = check(Header::Json, header);
    let text = String::from_utf8_lossy(header);
    if ours.is_ok() {
        serde_json::from_str::<IgnoredAny>(&strict(&text)).expect("we accept what is not JSON");
    }
    // Serde would also fill a struct from an array, and it has no limit on nesting here.
    if text.trim_start().starts_with('{')
        && text.matches(['{', '[']).count() <= 32
        && let Some(theirs) = Reference::read(&text)
    {
        assert_eq!(ours, Ok(theirs));
    }
}

fn check(format: Header, header: &[u8]) -> Result<Meaning, BadFrame> {
    let lengths = [4 + header.len() + BODY.len(), header.len()];
    let [length, mut shape] = lengths.map(|len| (len as u32).to_be_bytes());
    shape[0] = u8::from(format == Header::Binary);
    let frame = [&length, &shape, header, BODY].concat();

    // A frame over the limit is read as far as it has arrived, to find the call that it answers.
    let arrived = &frame[..header.len() + 4];
    assert!(RocketMq::new().max_frame(8).measure(arrived).is_err());

    // So is a header over a limit, to find the call that it costs.
    let tight = RocketMq::new().max_header(header.len() / 2).max_fields(2);
    _ = tight.decode(frame.clone().into());

    let (meaning, command) = in_proportion(header, 128, || {
        RocketMq::new().decode(frame.into()).map(Meaning::of)
    })?;
    assert_eq!(command.body(), BODY);
    _ = command.ext_as::<Typed>();
    for format in [Header::Json, Header::Binary] {
        send_on(format, &command, &meaning);
    }
    edit(command, meaning.ext.clone());
    Ok(meaning)
}

fn send_on(format: Header, command: &Command, meaning: &Meaning) {
    let codec = RocketMq::new().header(format).version(meaning.version);
    let oneway = meaning.kind == Kind::Oneway;
    match encoded(|out| codec.encode_request(meaning.id.into(), oneway, command, out)) {
        Ok(frame) => {
            let (mut again, copy) = Meaning::of(read_back(frame));
            if (meaning.kind, again.kind) == (Kind::Reply, Kind::Request) {
                again.kind = Kind::Reply;
            }
            assert_eq!((&again, copy.body()), (meaning, BODY));
        }
        Err(cause) => {
            let reserved = ["@type", "$ref"].map(|key| meaning.ext.contains_key(key));
            assert!(reserved.contains(&true), "cannot be sent on: {cause}");
        }
    }
}

/// Fields that are views of the frame must mix with new ones, and outlive the frame.
fn edit(mut command: Command, mut expected: BTreeMap<String, String>) {
    if let Some((key, _)) = expected.pop_first() {
        assert!(command.remove_ext(&key));
    }
    command.set_ext("topic", "é");
    expected.insert("topic".into(), "é".into());
    assert_eq!(ext_of(&command), expected);
    command.set_body("other");
    assert_eq!(ext_of(&command), expected);
}

fn ext_of(command: &Command) -> BTreeMap<String, String> {
    let mut ext = BTreeMap::new();
    for (key, value) in command.ext_fields() {
        assert_eq!(command.ext_opt(key), Some(value));
        assert_eq!(ext.insert(key.into(), value.into()), None, "a key repeats");
    }
    ext
}

#[derive(Debug, PartialEq)]
struct Meaning {
    kind: Kind,
    id: u32,
    code: i32,
    version: i32,
    remark: Option<String>,
    ext: BTreeMap<String, String>,
}

impl Meaning {
    fn of(frame: Frame<RocketMq>) -> (Self, Command) {
        let (kind, id, command) = match frame {
            Frame::Reply { id, reply } => (Kind::Reply, id as u32, reply),
            Frame::Request {
                ticket,
                oneway,
                request,
            } => {
                let kind = if oneway { Kind::Oneway } else { Kind::Request };
                (kind, ticket.id() as u32, request)
            }
            _ => panic!("a frame is neither a request nor a reply"),
        };
        let meaning = Self {
            kind,
            id,
            code: command.code(),
            version: command.version(),
            remark: command.remark().map(String::from),
            ext: ext_of(&command),
        };
        (meaning, command)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Request,
    Oneway,
    Reply,
}

/// A JSON header as serde_json reads it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reference {
    code: Option<i32>,
    version: Option<i32>,
    opaque: Option<i32>,
    flag: Option<i32>,
    remark: Option<Box<RawValue>>,
    ext_fields: Option<BTreeMap<String, Option<Box<RawValue>>>>,
}

impl Reference {
    fn read(json: &str) -> Option<Meaning> {
        let header: Self = serde_json::from_str(json).ok()?;
        let text = |value: Box<RawValue>| match value.get().starts_with('"') {
            true => serde_json::from_str::<String>(value.get()).ok(),
            false => Some(value.get().into()),
        };
        let remark = header.remark.map_or(Some(String::new()), text)?;
        let ext = header.ext_fields.into_iter().flatten();
        let ext = ext.filter_map(|(key, value)| Some(text(value?).map(|text| (key, text))));
        Some(Meaning {
            kind: match header.flag.unwrap_or(0) & 3 {
                0 => Kind::Request,
                2 => Kind::Oneway,
                _ => Kind::Reply,
            },
            id: header.opaque.unwrap_or(0).cast_unsigned(),
            code: header.code.unwrap_or(0),
            version: header.version.unwrap_or(0),
            remark: Some(remark).filter(|remark| !remark.is_empty()),
            ext: ext.collect::<Option<_>>()?,
        })
    }
}

#[derive(Deserialize)]
#[expect(dead_code, reason = "only the conversion matters")]
struct Typed<'a> {
    topic: Option<&'a str>,
    a: Option<i64>,
    b: Option<bool>,
    c: Option<f64>,
    d: Option<char>,
    e: Option<Header>,
}

const BODY: &[u8] = b"\"body}";
