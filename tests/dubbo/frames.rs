//! Exact bytes: frames derived from the format, and ones that real Dubbo sent.

use std::time::Duration;

use bytes::Bytes;
use ringwire::dubbo::{Attachments, Dubbo, Error, Invocation, Reply, descriptor, status};
use ringwire::java::{Format, Reader, Value, Writer};
use ringwire::protocol::{Declined, Extent, Frame, Protocol, Signal};

use crate::wire::*;

const HI: &str = "dabb c2 00 0000000000000003 00000036 05322e302e32 04612e4869 05302e302e30 026869
    124c6a6176612f6c616e672f537472696e673b 02426f 48 0470617468 04612e4869 5a";
const INVOKE: &str = "dabb c2 00 0000000000000004 0000008b 05322e302e32 04612e4869 05302e302e30
    0724696e766f6b65 30384c6a6176612f6c616e672f537472696e673b5b4c6a6176612f6c616e672f537472696e673b
    5b4c6a6176612f6c616e672f4f626a6563743b 026869 71 075b737472696e67
    106a6176612e6c616e672e537472696e67 71 075b6f626a656374 02426f 48 0767656e65726963 0474727565 5a";

#[test]
fn events_are_written_as_java_writes_them() {
    let signal = |format, signal| {
        written(|out| {
            Dubbo::new()
                .serialization(format)
                .encode_signal(1, signal, out)
        })
    };
    let cases = [
        (Format::Hessian2, Signal::Heartbeat, 0xe2, "4e"),
        (Format::Hessian2, Signal::GoingAway, 0xa2, "0152"),
        (
            Format::ObjectStream,
            Signal::Heartbeat,
            0xe3,
            "aced0005 770100",
        ),
        (
            Format::ObjectStream,
            Signal::GoingAway,
            0xa3,
            "aced0005 770101 74000152",
        ),
    ];
    for (format, event, flags, body) in cases {
        assert_eq!(signal(format, event), frame(flags, 0, 1, &bytes(body)));
    }
}

#[test]
fn a_heartbeat_is_answered_in_its_own_serialization_even_one_that_we_lack() {
    for (id, null) in [(2, "4e"), (3, "aced0005 770100"), (23, "00000001 af")] {
        let heartbeat = frame(0xe0 | id, 0, u64::MAX, &bytes(null));
        let Ok(Frame::Answered { ticket, reply }) = Dubbo::new().decode(heartbeat) else {
            panic!("serialization {id}");
        };
        let expected = frame(0x20 | id, 20, u64::MAX, &bytes(null));
        assert_eq!(reply_frame(ticket, &reply), expected);
        assert!(matches!(Dubbo::new().decode(expected), Ok(Frame::Ignored)));
    }
}

#[test]
fn only_the_read_only_event_sends_a_consumer_away() {
    let event = |flags, body| Dubbo::new().decode(frame(flags, 0, 2, &bytes(body)));
    assert!(matches!(event(0xa2, "0152"), Ok(Frame::GoingAway)));
    assert!(matches!(
        event(0xa3, "aced0005 770101 74000152"),
        Ok(Frame::GoingAway)
    ));
    assert!(matches!(event(0xb7, "00000002 4a52"), Ok(Frame::GoingAway)));
    assert!(matches!(event(0xa2, "0157"), Ok(Frame::Staying)));
    assert!(matches!(event(0xb7, "00000002 4a57"), Ok(Frame::Staying)));
    assert!(matches!(event(0xa2, "4e"), Ok(Frame::Ignored)));
}

#[test]
fn a_failure_s_text_is_read_in_every_form_of_fastjson2() {
    let letters = |head: &str, len| (format!("{head}{}", "78".repeat(len)), "x".repeat(len));
    let short = [
        ("57 6e6f2073756368206d6574686f64", "no such method"),
        ("af", ""),
        ("49", ""),
        ("4a e9", "é"),
        ("7a 03 e8aea2", "订"),
        ("7b 02 8ba2", "订"),
        ("7b 04 feff 8ba2", "订"),
        ("7b 04 fffe a28b", "订"),
        ("7c 06 a28b 3dd8 00de", "订😀"),
        ("7d 02 8ba2", "订"),
    ];
    let long = [
        letters("78", 47),
        letters("79 3830", 48),
        letters("79 3fff", 2047),
        letters("79 440800", 2048),
        letters("79 48 00040000", 262_144),
    ];
    let short = short.map(|(jsonb, text)| (jsonb.to_owned(), text.to_owned()));
    for (jsonb, text) in short.into_iter().chain(long) {
        let jsonb = bytes(&jsonb);
        let body = [&(jsonb.len() as u32).to_be_bytes(), &jsonb[..]].concat();
        let (_, reply) = reply_in(frame(23, 70, 3, &body));
        assert_eq!(refusal(reply.value()), (70, text));
    }
}

#[test]
fn a_status_counts_even_if_its_message_is_unreadable() {
    let cases = [
        (8, "0462757379", "serialization 8 (kryo)"),
        (2, "0462", "ends too soon"),
        (23, "", "no fastjson2 string"),
        (23, "00000005 4d6275", "no fastjson2 string"),
        (23, "00000006 79 48 ffffffff", "no fastjson2 string"),
        (23, "00000002 79 f0", "no fastjson2 string"),
    ];
    for (serialization, body, cause) in cases {
        let (_, reply) = reply_in(frame(serialization, 100, 3, &bytes(body)));
        assert_eq!(Dubbo::declined(&reply), Some(Declined::Busy));
        let (_, message) = refusal(reply.value());
        assert!(message.contains(cause), "{message}");
    }
    let oversized = frame(2, 100, 3, &bytes("0462757379"));
    let Ok(Extent::Skip(_, Frame::Reply { reply, .. })) =
        Dubbo::new().max_frame(4).measure(&oversized)
    else {
        panic!("the status was lost");
    };
    assert_eq!(reply.status(), 100);
}

#[test]
fn a_call_and_its_generic_form_are_read_alike() {
    for (golden, generic) in [(HI, false), (INVOKE, true)] {
        let (_, request) = request_in(bytes(golden));
        assert_eq!(Dubbo::route(&request).to_string(), "a.Hi#hi");
        assert_eq!(request.descriptor(), "Ljava/lang/String;");
        assert_eq!(request.arguments(), [Value::from("Bo")]);
        assert_eq!(request.is_generic(), generic);
    }
}

#[test]
fn requests_are_written_as_java_writes_them_up_to_the_attachments() {
    for (golden, invocation, tail) in [(HI, hi("Bo"), 12), (INVOKE, hi("Bo").generic(), 15)] {
        let (golden, ours) = (bytes(golden), request_frame(&Dubbo::new(), 3, &invocation));
        assert_eq!(ours[..4], golden[..4]);
        assert!(ours[16..].starts_with(&golden[16..golden.len() - tail]));
        let (_, read) = request_in(ours);
        assert_eq!(read.attachments().get("path"), Some("a.Hi"));
        let generic = invocation.is_generic().then_some("true");
        assert_eq!(read.attachments().get("generic"), generic);
    }
}

#[test]
fn replies_are_written_as_java_writes_them() {
    let (ticket, _) = request_in(bytes(HI));
    let ok = bytes("94 026f6b 48 05647562626f 05322e302e32 5a");
    assert_eq!(reply_frame(ticket, &Reply::new("ok")), frame(2, 20, 3, &ok));
    let busy = reply_frame(ticket, &Reply::failure(100, "busy"));
    assert_eq!(busy, frame(2, 100, 3, &bytes("0462757379")));
    assert_eq!(Dubbo::declined(&reply_in(busy).1), Some(Declined::Busy));

    let (old, _) = request_in(announcing("2.5.3"));
    let boom = Reply::thrown(ringwire::dubbo::Exception::runtime("boom"));
    assert_eq!(
        reply_frame(old, &boom),
        frame(2, 20, 3, &bytes(&format!("90 {BOOM}")))
    );
}

#[test]
fn attachments_go_only_to_callers_that_can_read_them() {
    let reply = Reply::new("ok").with_attachment("k", "v");
    let kind = |version| reply_frame(request_in(announcing(version)).0, &reply)[16] - 0x90;
    for version in ["2.0.2", "2.0.10", "2.0.99"] {
        assert_eq!(kind(version), 4, "{version}");
    }
    for version in ["2.0.1", "2.0.100", "2.5.3", "2.8.4", "", "2.0.x"] {
        assert_eq!(kind(version), 1, "{version}");
    }
}

#[test]
fn all_six_kinds_of_result_are_read() {
    for (kind, result) in [BOOM, "026f6b", ""].repeat(2).into_iter().enumerate() {
        let attachments = if kind < 3 { "" } else { "48 016b 0176 5a" };
        let body = bytes(&format!("9{kind} {result} {attachments}"));
        let (_, reply) = reply_in(frame(2, 20, 3, &body));
        assert_eq!(reply.attachments().get("k"), (kind >= 3).then_some("v"));
        match (kind % 3, reply.value()) {
            (0, Err(error)) => assert_eq!(error.to_string(), "java.lang.RuntimeException: boom"),
            (1, Ok(value)) => assert_eq!(value.as_str(), Some("ok")),
            (2, Ok(Value::Null)) => {}
            other => panic!("kind {kind}: {other:?}"),
        }
    }
}

#[test]
fn a_forwarded_reply_loses_its_attachments_for_a_caller_that_cannot_read_them() {
    let (_, reply) = reply_in(frame(2, 20, 9, &bytes("94 026f6b 48 016b 0176 5a")));
    let (old, _) = request_in(announcing("2.5.3"));
    assert_eq!(
        reply_frame(old, &reply),
        frame(2, 20, 3, &bytes("91 026f6b"))
    );
}

#[test]
fn a_detached_request_shares_nothing_with_its_buffer() {
    let buffer = request_frame(&Dubbo::new(), 1, &hi("Bo").with_attachment("k", "v"));
    let (_, request) = request_in(buffer.clone());
    let deadline = std::time::Instant::now() + Duration::from_secs(1);
    let mut request = (request.with_attachment("added", "later")).with_deadline(deadline);
    assert!(!buffer.is_unique());
    Dubbo::detach(&mut request);
    assert!(buffer.is_unique());
    assert_eq!(request.arguments(), [Value::from("Bo")]);
    let attached = ["k", "added"].map(|key| request.attachments().get(key));
    assert_eq!(attached, [Some("v"), Some("later")]);
    assert_eq!(Dubbo::deadline(&request), Some(deadline));
}

#[test]
fn attachments_that_a_hook_has_replaced_are_not_sent_and_a_mere_look_changes_nothing() {
    let codec = Dubbo::new();
    let sent = |request: &Invocation| request_in(request_frame(&codec, 3, request));
    let with_token = |token| sent(&hi("Bo").with_attachment("token", token));
    let (_, other) = with_token("other");
    for (replacement, expected) in [
        (Attachments::default(), None),
        (other.attachments().clone(), Some("other")),
    ] {
        let (ticket, mut request) = with_token("secret");
        *request.attachments_mut() = replacement.clone();
        assert_eq!(sent(&request).1.attachments().get("token"), expected);
        Dubbo::detach(&mut request);
        assert_eq!(sent(&request).1.attachments().get("token"), expected);

        let (_, mut reply) = reply_in(frame(2, 20, 3, b"\x95H\x05token\x06secretZ"));
        *reply.attachments_mut() = replacement;
        let (_, reply) = reply_in(reply_frame(ticket, &reply));
        assert_eq!(reply.attachments().get("token"), expected);
    }
    let (_, mut request) = request_in(bytes(HI));
    request.attachments_mut();
    Dubbo::detach(&mut request);
    assert_eq!(request_frame(&codec, 3, &request), bytes(HI));
}

#[test]
fn a_readdressed_call_names_its_new_interface() {
    let received = |request: Invocation| request_in(request_frame(&Dubbo::new(), 1, &request)).1;
    let aliased = || hi("Bo").to("alias").with_attachment("interface", "a.Hi");
    for (request, path, interface) in [
        (hi("Bo"), "a.New", "a.New"),
        (hi("Bo"), "com.a.Hi", "com.a.Hi"),
        (hi("Bo"), "context/a.Hi", "a.Hi"),
        (aliased(), "another", "a.Hi"),
    ] {
        let request = received(received(request).to(path));
        let (format, body) = request.body().unwrap();
        let mut reader = Reader::new(format, body.clone());
        let [_, named] = [(); 2].map(|()| reader.read_string().unwrap().unwrap());
        assert_eq!((request.service().path(), &*named), (path, interface));
        assert_eq!(request.attachments().get("interface"), Some(interface));
    }
    let (consumer, mut provider) = Peer::behind_a_consumer("interface=a.New");
    consumer.invoke(received(aliased())).forget().unwrap();
    let (_, request) = request_in(provider.frame());
    assert_eq!(request.attachments().get("interface"), Some("a.New"));
}

#[test]
fn a_reply_s_attachments_count_for_its_weight_and_its_time() {
    let body = [&b"\x95H\x01kW"[..], &[b'N'; 100_000], b"ZZ"].concat();
    let (_, reply) = reply_in(frame(2, 20, 3, &body));
    assert!(Dubbo::reply_weight(&reply) > 8 * 100_000 && Dubbo::is_slow_to_encode(&reply));
}

#[test]
fn a_request_weighs_about_what_it_takes_on_the_wire() {
    let nested = Invocation::new("f(java.util.List)", (vec![vec!["x".repeat(1000); 10]; 10],));
    let (weight, size) = (
        Dubbo::weight(&nested),
        request_frame(&Dubbo::new(), 1, &nested).len(),
    );
    assert!(weight.abs_diff(size) < size / 10, "{weight} for {size}");
}

#[test]
fn type_names_become_descriptors() {
    let types = [
        "long",
        "byte[][]",
        "a.B$C",
        "Integer...",
        "java.util.Map<a.K, a.L<a.V>>[]",
    ];
    let expected = "J[[BLa/B$C;[Ljava/lang/Integer;[Ljava/util/Map;";
    assert_eq!(descriptor(types).unwrap(), expected);
    for bad in ["", "a..B", "a/B", "int[", "a.B;", "List<"] {
        let error = descriptor([bad]).unwrap_err().to_string();
        assert_eq!(error, format!("{bad:?} is not a Java type"));
    }
}

#[test]
fn settings_are_read_from_a_file() {
    let text = r#"{"max_frame": "1MiB", "serialization": "java", "limits": {"max_depth": 9}}"#;
    let limits = ringwire::java::Limits::default().max_depth(9);
    let expected = Dubbo::new().max_frame(1 << 20).limits(limits);
    let expected = expected.serialization(Format::ObjectStream);
    assert_eq!(serde_json::from_str::<Dubbo>(text).unwrap(), expected);
}

#[test]
fn what_real_consumers_sent_is_understood() {
    for line in LINES {
        let sent = |name| recorded(line, "consumer", name);
        let (_, call) = request_in(sent("call"));
        assert_eq!(Dubbo::route(&call).to_string(), "peer.Shop#markUp");
        assert_eq!(call.descriptor(), "Lpeer/Shop$Item;");
        assert_eq!(call.arguments()[0].get("id"), Some(Value::Long(7)));
        // 2.7 does not pass its timeout on.
        let timeout = (line != "2.7").then_some(Duration::from_secs(30));
        assert_eq!(Dubbo::timeout(&call), timeout);

        let (_, generic) = request_in(sent("generic"));
        assert!(generic.is_generic());
        assert_eq!(Dubbo::route(&generic), Dubbo::route(&call));
        assert_eq!(generic.arguments()[0].get("size"), Some("SMALL".into()));

        let meaning = |name| Dubbo::new().decode(sent(name)).unwrap();
        assert!(matches!(
            meaning("oneway"),
            Frame::Request { oneway: true, .. }
        ));
        assert!(matches!(meaning("heartbeat"), Frame::Answered { .. }));
        assert!(matches!(meaning("heartbeat-reply"), Frame::Ignored));
    }
}

#[test]
fn what_real_providers_sent_is_understood() {
    for line in LINES {
        let sent = |name| recorded(line, "provider", name);
        let item = reply_in(sent("value")).1.decode::<Value>().unwrap();
        assert_eq!(item.get("name"), Some("tea".into()));

        let Err(Error::Thrown(exception)) = reply_in(sent("exception")).1.value() else {
            panic!("{line}");
        };
        let trace = format!("{exception:#}");
        let start = "java.lang.IllegalArgumentException: not that one\n    at peer.JavaShop.fail(";
        assert!(trace.starts_with(start), "{trace}");
        assert!(trace.contains("\nCaused by: java.lang.IllegalStateException: closed\n"));

        let (status, message) = refusal(reply_in(sent("busy")).1.value());
        assert_eq!(status, status::THREADPOOL_EXHAUSTED);
        assert!(message.starts_with("Server side("), "{message}");
        let meaning = |name| Dubbo::new().decode(sent(name)).unwrap();
        assert!(matches!(meaning("heartbeat-reply"), Frame::Ignored));
        assert!(matches!(meaning("read-only"), Frame::GoingAway));
    }
}

/// The frame [`HI`] from a caller of this protocol version.
fn announcing(version: &str) -> Bytes {
    let mut body = Vec::new();
    let mut writer = Writer::new(Format::Hessian2, &mut body);
    writer.write_string(version).unwrap();
    body.extend(&bytes(HI)[22..]);
    frame(0xc2, 0, 3, &body)
}

/// `RECORD=1 ci/interop/dubbo.sh` writes these.
fn recorded(line: &str, role: &str, name: &str) -> Bytes {
    let text = std::fs::read_to_string(format!("tests/fixtures/dubbo-{line}-{role}.txt")).unwrap();
    let mut frames = text.lines().filter_map(|line| line.split_once(' '));
    bytes(frames.find(|(known, _)| *known == name).unwrap().1)
}

const LINES: [&str; 4] = ["2.6", "2.7", "3.2", "3.3"];
const BOOM: &str = "43 1a6a6176612e6c616e672e52756e74696d65457863657074696f6e 91
    0d64657461696c4d657373616765 60 04626f6f6d";
