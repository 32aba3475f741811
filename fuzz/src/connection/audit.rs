//! Judges what the end under test wrote, given what the peer wrote.

use bytes::Bytes;
use ringwire::protocol::{Extent, Frame};

use super::dialect::Dialect;
use super::script::Setup;

/// It wrote sound frames, and no reply without a request. If the connection is still `open`, its
/// last frame is whole and every request has been answered.
pub(super) fn audit<P: Dialect>(setup: Setup, input: &[u8], output: &[u8], open: bool) {
    let mut unanswered = requests(&P::codec(setup), input);
    let (codec, mut output) = (P::default(), Bytes::copy_from_slice(output));
    while !output.is_empty() {
        let frame = match codec.measure(&output).expect("the output is not frames") {
            Extent::Known(len) if len <= output.len() => output.split_to(len),
            _ => return assert!(!open, "the output ends within a frame"),
        };
        let id = match codec.decode(frame.clone()).expect("a frame is unreadable") {
            Frame::Reply { id, .. } => Some(id),
            Frame::BadReply { cause, .. } => panic!("a reply is unreadable: {cause}"),
            _ => P::heartbeat_id(&frame),
        };
        if let Some(id) = id {
            let asked = unanswered.iter().position(|&asked| asked == id);
            unanswered.swap_remove(asked.expect("a reply answers no request, or one twice"));
        }
    }
    assert!(!open || unanswered.is_empty(), "no reply to {unanswered:?}");
}

/// What follows a PROXY header, if there is one.
pub(super) fn after_proxy_header(input: &[u8]) -> &[u8] {
    let len = if input.starts_with(b"PROXY ") {
        memchr::memmem::find(input, b"\r\n").map(|at| at + 2)
    } else if let Some(rest) = input.strip_prefix(b"\r\n\r\n\0\r\nQUIT\n") {
        let fixed = rest.first_chunk();
        fixed.map(|&[_, _, high, low]| 16 + usize::from(u16::from_be_bytes([high, low])))
    } else {
        Some(0)
    };
    len.and_then(|len| input.get(len..)).unwrap_or_default()
}

/// The ids of the requests that call for a reply, up to the first broken frame.
fn requests<P: Dialect>(codec: &P, mut input: &[u8]) -> Vec<u64> {
    let mut ids = Vec::new();
    loop {
        let (len, frame) = match codec.measure(input) {
            Ok(Extent::Known(len)) if len <= input.len() => {
                (len, codec.decode(Bytes::copy_from_slice(&input[..len])))
            }
            Ok(Extent::Skip(len, frame)) => (len.min(input.len()), Ok(frame)),
            _ => return ids,
        };
        match frame {
            Ok(Frame::Request { oneway: true, .. }) => {}
            Ok(Frame::Request { ticket, .. } | Frame::Answered { ticket, .. }) => {
                ids.push(P::id(ticket));
            }
            Ok(_) => {}
            Err(_) => return ids,
        }
        input = &input[len..];
    }
}
