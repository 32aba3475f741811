//! Dubbo's frames. An input is one frame, whose length is corrected.

use bytes::Bytes;
use ringwire::dubbo::{Dubbo, Error, Invocation, Reply, Ticket};
use ringwire::java::{Format, Value};
use ringwire::protocol::{Extent, Frame, Protocol};

use crate::frames::{encoded, mended, read_back};
use crate::java;
use crate::memory::in_proportion;

/// No body closes the connection, and a gateway can pass on whatever is read, changed or not.
pub fn check(input: &[u8]) {
    _ = codec().measure(input);
    let frame = Bytes::from(mended(input));
    let Ok(Extent::Known(len)) = codec().measure(&frame) else {
        assert!(codec().decode(frame).is_err());
        return;
    };
    assert_eq!(len, frame.len());
    let decoded = in_proportion(input, java::BYTES_PER_BYTE, || {
        codec().decode(frame.clone())
    });
    match decoded.expect("a body closed the connection") {
        Frame::Request {
            ticket, request, ..
        } => {
            let echo = Reply::new(request.arguments().first().cloned());
            answer(ticket, &echo);
            forward(request, &frame[16..]);
        }
        Frame::Reply { reply, .. } => {
            inspect(&reply);
            let format = reply.body().map_or(Format::Hessian2, |it| it.0);
            let callers = [
                (Format::Hessian2, hello()),
                (format, hello()),
                (format, hello().generic()),
            ];
            for (format, caller) in callers {
                let (ticket, _) = sent(format, &caller).unwrap();
                answer(ticket, &reply);
                answer(ticket, &reply.clone().with_attachment("via", "gateway"));
            }
        }
        Frame::Answered { ticket, reply } => {
            let answer = encoded(|out| codec().encode_reply(ticket, &reply, out)).unwrap();
            assert_eq!(answer[4..12], frame[4..12], "the id differs");
            read_back::<Dubbo>(answer);
        }
        _ => {}
    }
}

fn forward(mut request: Invocation, body: &[u8]) {
    _ = (format!("{request:?}"), Dubbo::timeout(&request));
    request.arguments().iter().take(2).for_each(java::convert);
    let arguments = request.arguments().to_vec();
    Dubbo::detach(&mut request);
    assert_eq!(request.arguments(), arguments);

    let unchanged = encoded(|out| codec().encode_request(1, false, &request, out)).unwrap();
    assert_eq!(&unchanged[16..], body);

    let changed = request.with_attachment("via", "gateway");
    for format in [Format::Hessian2, Format::ObjectStream] {
        if let Some((_, again)) = sent(format, &changed) {
            assert_eq!(Dubbo::route(&again), Dubbo::route(&changed));
            assert_eq!(again.descriptor(), changed.descriptor());
            assert_eq!(again.arguments(), arguments);
            assert_eq!(again.attachments().get("via"), Some("gateway"));
        }
    }
}

/// What the provider reads, unless the invocation cannot be written.
fn sent(format: Format, request: &Invocation) -> Option<(Ticket, Invocation)> {
    let codec = codec().serialization(format);
    match read_back::<Dubbo>(encoded(|out| codec.encode_request(1, false, request, out)).ok()?) {
        Frame::Request {
            ticket, request, ..
        } => Some((ticket, request)),
        Frame::Answered { reply, .. } => panic!("our own request is refused: {reply:?}"),
        _ => panic!("our own request is not one"),
    }
}

fn answer(ticket: Ticket, reply: &Reply) {
    let Ok(frame) = encoded(|out| codec().encode_reply(ticket, reply, out)) else {
        return;
    };
    match read_back::<Dubbo>(frame) {
        Frame::Reply { id, reply: again } => {
            let outcome = |reply: &Reply| (reply.status(), reply.value().map(Value::is_null).ok());
            assert_eq!((id, outcome(&again)), (ticket.id(), outcome(reply)));
        }
        Frame::BadReply { cause, .. } => panic!("our own reply is unreadable: {cause}"),
        _ => panic!("our own reply is not one"),
    }
}

fn inspect(reply: &Reply) {
    _ = format!("{reply:?}");
    match reply.value() {
        Ok(value) => java::convert(value),
        Err(error) => {
            _ = format!("{error:#}");
            let text = error.to_string();
            assert!(!text.contains(char::is_control), "{text:?}");
            if let Error::Thrown(exception) = error {
                _ = (exception.stack(), exception.cause());
            }
        }
    }
}

pub(crate) fn hello() -> Invocation {
    Invocation::new("markUp(String)", ("hello",)).to("peer.Shop")
}

fn codec() -> Dubbo {
    Dubbo::new().max_frame(256 << 10).limits(java::limits())
}
