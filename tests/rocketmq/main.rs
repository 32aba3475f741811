//! RocketMQ's wire format, through the public codec.

mod commands;
mod frames;
mod json;
mod limits;
mod properties;
mod recorded;
#[allow(dead_code, reason = "tests/rocketmq_peers uses the rest")]
mod report;
mod strict;
mod typed;

use bytes::Bytes;
use ringwire::protocol::{BadFrame, Extent, Frame, Output, Protocol};
use ringwire::rocketmq::{Command, Header, RocketMq, Ticket};

const FORMATS: [Header; 2] = [Header::Json, Header::Binary];

fn unhex(text: &str) -> Bytes {
    hex::decode(text.replace(' ', "")).unwrap().into()
}

fn frame(format: Header, header: &[u8], body: &[u8]) -> Bytes {
    let length = (4 + header.len() + body.len()) as u32;
    let shape = u32::from(format == Header::Binary) << 24 | header.len() as u32;
    let prefix = [length.to_be_bytes(), shape.to_be_bytes()];
    [prefix.as_flattened(), header, body].concat().into()
}

/// Measures and decodes one whole frame, as a connection would.
fn decode(frame: Bytes) -> Result<Frame<RocketMq>, BadFrame> {
    let codec = RocketMq::new();
    assert!(matches!(codec.measure(&frame)?, Extent::Known(size) if size == frame.len()));
    codec.decode(frame)
}

fn request(frame: Bytes) -> (Ticket, bool, Command) {
    match decode(frame).unwrap() {
        Frame::Request {
            ticket,
            oneway,
            request,
        } => (ticket, oneway, request),
        _ => panic!("not a request"),
    }
}

fn reply(frame: Bytes) -> (u64, Command) {
    match decode(frame).unwrap() {
        Frame::Reply { id, reply } => (id, reply),
        _ => panic!("not a reply"),
    }
}

fn encode(codec: &RocketMq, id: u64, oneway: bool, command: &Command) -> Result<Bytes, BadFrame> {
    let mut output = Output::new();
    codec.encode_request(id, oneway, command, &mut output)?;
    Ok(output.into_bytes().unwrap())
}

fn request_frame(format: Header, command: &Command) -> Bytes {
    encode(&RocketMq::new().header(format), 1, false, command).unwrap()
}

fn reply_frame(ticket: Ticket, command: &Command) -> Bytes {
    let mut output = Output::new();
    RocketMq::new()
        .encode_reply(ticket, command, &mut output)
        .unwrap();
    output.into_bytes().unwrap()
}

/// The command as its receiver sees it.
fn carried(format: Header, command: &Command) -> Command {
    request(request_frame(format, command)).2
}

fn fields(command: &Command) -> Vec<(&str, &str)> {
    command.ext_fields().collect()
}

/// A binary request with exactly these bytes as its remark and ext fields.
fn binary_request(remark: &[u8], ext: &[(&[u8], &[u8])]) -> Bytes {
    let mut list = Vec::new();
    for &(key, value) in ext {
        list.extend((key.len() as u16).to_be_bytes());
        list.extend(key);
        list.extend((value.len() as u32).to_be_bytes());
        list.extend(value);
    }
    let mut header = vec![0; 13];
    for part in [remark, &list] {
        header.extend((part.len() as u32).to_be_bytes());
        header.extend(part);
    }
    frame(Header::Binary, &header, b"")
}
