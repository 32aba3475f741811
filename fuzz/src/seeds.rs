//! First inputs: what real peers sent, as kept in the tests' fixtures, and scenes made of that.

use std::path::Path;
use std::{env, fs};

use ringwire::dubbo::{Dubbo, Invocation};
use ringwire::java::Format;
use ringwire::protocol::{Protocol, Signal};
use ringwire::rocketmq::{Command, Header, RocketMq};

use crate::connection::script::{BYTES, CALL, FRAMES, HANG_UP, LEAVE, Setup, WAIT, compose};
use crate::frames::{encoded, mended};

/// Inputs for one target.
pub type Seeds = Vec<Vec<u8>>;

/// Writes the seeds into the directory that `FUZZ_SEEDS` names, if it is set.
pub fn plant(seeds: impl FnOnce() -> Seeds) {
    let Some(directory) = env::var_os("FUZZ_SEEDS") else {
        return;
    };
    for (number, seed) in seeds().iter().enumerate() {
        fs::write(Path::new(&directory).join(format!("seed-{number}")), seed).unwrap();
    }
}

/// RocketMQ headers of one format.
pub fn headers(format: Header) -> Seeds {
    let crowded = (0..40).fold(Command::new(1), |it, key| it.with_ext(key.to_string(), key));
    let mut frames = recorded("rocketmq-");
    frames.push(request(&RocketMq::new().header(format), &crowded));
    let header = |frame: Vec<u8>| {
        let len = u32::from_be_bytes([0, frame[5], frame[6], frame[7]]) as usize;
        (frame[4] == u8::from(format == Header::Binary)).then(|| frame[8..8 + len].to_vec())
    };
    frames.retain(|frame| frame.len() > 8 && mended(frame) == *frame);
    frames.into_iter().filter_map(header).collect()
}

/// Bodies of one serialization.
pub fn bodies(format: Format) -> Seeds {
    match format {
        Format::Hessian2 => recorded("hessian-"),
        _ => recorded("object-stream-"),
    }
}

/// Dubbo frames in both serializations.
pub fn dubbo_frames() -> Seeds {
    let mut frames = recorded("dubbo-");
    let calls = [
        crate::dubbo::hello(),
        crate::dubbo::hello().generic(),
        Invocation::new("note(String)", ("late",)).with_attachment("timeout", "50"),
        Invocation::new("fill(int)", (40_000,)),
        Invocation::new("add(int, int)", (1, 2)),
    ];
    for format in [Format::Hessian2, Format::ObjectStream] {
        let codec = Dubbo::new().serialization(format);
        frames.extend(calls.clone().map(|it| request(&codec, &it.to("peer.Shop"))));
        for signal in [Signal::Heartbeat, Signal::GoingAway] {
            let event = encoded(|output| {
                codec.encode_signal(1, signal, output);
                Ok(())
            });
            frames.push(event.unwrap().into());
        }
    }
    // A null with no attachments, in reply to the first call.
    frames.push(mended(b"\xda\xbb\x02\x14\0\0\0\0\0\0\0\0\0\0\0\0\x92"));
    frames
}

/// Scripts for a server or a client.
pub fn scenes() -> Seeds {
    let rocketmq = rocketmq_frames().into_iter().map(|frame| (0, frame));
    let dubbo = dubbo_frames().into_iter().map(|it| (Setup::DUBBO, it));
    let frames = rocketmq.chain(dubbo).filter(|(_, frame)| frame.len() < 500);
    let (moment, minutes) = ((WAIT | 3 << 3, &[][..]), (WAIT | 17 << 3, &[][..]));
    let mut scenes = Vec::new();
    for (number, (protocol, frame)) in frames.enumerate() {
        let (once, flood) = ((FRAMES, &frame[..]), (FRAMES | 7 << 3, &frame[..]));
        let (head, tail) = frame.split_at(frame.len() / 2);
        let (head, tail) = ((BYTES, head), (BYTES, tail));
        let preamble = (BYTES, PREAMBLES[number % PREAMBLES.len()]);
        let setup = protocol | (number % 16) as u8;
        scenes.extend([
            compose(protocol, &[once, moment, (CALL, &[]), moment, once]),
            compose(setup, &[preamble, head, moment, tail, head, minutes]),
            compose(setup, &[flood, (LEAVE, &[]), moment, once, (HANG_UP, &[])]),
            compose(setup | Setup::TLS, &[once]),
        ]);
    }
    scenes
}

fn rocketmq_frames() -> Seeds {
    let mut frames = Vec::new();
    for format in [Header::Json, Header::Binary] {
        let commands = (1..8).map(|code| Command::new(code).with_ext("len", 40_000));
        frames.extend(commands.map(|it| request(&RocketMq::new().header(format), &it)));
    }
    // A success, "busy" and "go away", in reply to the first call.
    for code in [0, 2, 1500] {
        let reply = format!("\0\0\0\0\0\0\x7f\0{{\"code\":{code},\"flag\":1,\"opaque\":0}}");
        frames.push(mended(reply.as_bytes()));
    }
    frames
}

fn request<P: Protocol>(codec: &P, request: &P::Request) -> Vec<u8> {
    let frame = encoded(|output| codec.encode_request(1, false, request, output));
    frame.unwrap().into()
}

/// Every word of hex in the fixtures whose names start with `prefix`.
fn recorded(prefix: &str) -> Seeds {
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures");
    let mut seeds = Vec::new();
    for file in fs::read_dir(fixtures).unwrap().map(Result::unwrap) {
        if file.file_name().to_string_lossy().starts_with(prefix) {
            let text = fs::read_to_string(file.path()).unwrap();
            seeds.extend(text.split_whitespace().flat_map(hex::decode));
        }
    }
    assert!(!seeds.is_empty(), "no fixture starts with {prefix}");
    seeds.sort();
    seeds
}

const PREAMBLES: [&[u8]; 5] = [
    b"",
    b"PROXY TCP4 192.0.2.1 192.0.2.2 1 2\r\n",
    b"PROXY TCP6 ::1 ::2 1 2\r\n",
    b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xc0\0\x02\x01\xc0\0\x02\x02\0\x01\0\x02",
    b"\x16\x03\x01\0\x2d\x01\0\0\x29\x03\x03thirty-two bytes of randomness..\0\0\x02\x13\x01\x01\0",
];
