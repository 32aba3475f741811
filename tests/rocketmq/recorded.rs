//! Frames that passed between ringwire and RocketMQ, with what RocketMQ read in each.
//! `ci/interop/rocketmq.sh --fixtures` records them.

use bytes::Bytes;
use ringwire::protocol::Frame;
use ringwire::rocketmq::RocketMq;

use crate::report::Report;
use crate::{decode, encode, unhex};

#[test]
fn recorded_frames_decode_to_what_java_reported() {
    for (frame, report) in recorded("JAVA").chain(recorded("RUST")) {
        assert_eq!(Report::of_frame(frame.clone()), report, "{frame:?}");
    }
}

#[test]
fn we_still_write_the_bytes_that_java_accepted() {
    for (frame, report) in recorded("RUST") {
        let (id, oneway) = (report["opaque"].parse().unwrap(), &report["flag"] == "2");
        let (Frame::Request {
            request: command, ..
        }
        | Frame::Reply { reply: command, .. }) = decode(frame.clone()).unwrap()
        else {
            panic!("neither a request nor a reply");
        };
        let codec = RocketMq::new().header(command.header());
        let mut written = encode(&codec, id, oneway, &command).unwrap();
        if &report["flag"] == "1" {
            written = crate::reply_frame(crate::request(written).0, &command);
        }
        assert_eq!(written, frame, "{report:?}");
    }
}

/// The frames that one side wrote. A line holds a frame, Java's fields for it, and Java's body.
fn recorded(writer: &str) -> impl Iterator<Item = (Bytes, Report)> {
    let files = [
        include_str!("../fixtures/rocketmq-4.9.txt"),
        include_str!("../fixtures/rocketmq-5.x.txt"),
    ];
    files.into_iter().flat_map(move |file| {
        let lines = file.lines().filter(|line| !line.starts_with('#'));
        let frames = lines.map(|line| {
            let mut columns = line.split(' ');
            let (frame, fields) = (columns.next().unwrap(), columns.next().unwrap());
            let body = unhex(columns.next().unwrap_or_default());
            (unhex(frame), Report::parse(fields, body))
        });
        let frames: Vec<_> = frames
            .filter(|(_, report)| &report["language"] == writer)
            .collect();
        assert!(frames.len() >= 20, "too few frames by {writer}");
        frames
    })
}
