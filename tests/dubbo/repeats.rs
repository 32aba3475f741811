//! A thread remembers the methods and classes that it has met. That must never show.

use bytes::Bytes;
use ringwire::dubbo::{Dubbo, Invocation, Reply};
use ringwire::java::{Format, Limits, List, Map, Object, Value, Writer, to_value};
use ringwire::protocol::{Frame, Protocol};
use serde::Serialize;

use crate::wire::*;

/// A call of `path#f(Object)`.
fn call(path: &str, argument: impl Into<Value>, attachments: impl Into<Value>) -> Bytes {
    let mut body = Vec::new();
    let mut writer = Writer::new(Format::Hessian2, &mut body);
    for text in ["2.0.2", path, "1", "f", "Ljava/lang/Object;"] {
        writer.write_string(text).unwrap();
    }
    writer.write_value(&argument.into()).unwrap();
    writer.write_value(&attachments.into()).unwrap();
    drop(writer);
    frame(0xc2, 0, 1, &body)
}

/// All that can be seen of a request, or why it is refused.
fn outcome(limits: Limits, frame: &Bytes) -> Result<String, String> {
    match Dubbo::new().limits(limits).decode(frame.clone()).unwrap() {
        Frame::Request { request, .. } => {
            let (arguments, weight) = (request.arguments(), Dubbo::weight(&request));
            Ok(format!("{request:?} {arguments:?} {weight}"))
        }
        Frame::Answered { reply, .. } => Err(refusal(reply.value()).1),
        _ => panic!("expected a request"),
    }
}

fn on_a_new_thread<T: Send>(run: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(run).join().unwrap())
}

fn user() -> Object {
    Object::new("a.User", [("name", "Bo"), ("city", "Oslo")])
}

#[test]
fn any_request_has_the_same_outcome_after_one_that_is_like_it() {
    let first = call("a.Hi", user(), Map::new([("path", "a.Hi"), ("k", "v")]));
    let usual = Limits::default();
    let cut = (16..first.len()).map(|len| (usual, frame(0xc2, 0, 1, &first[16..len])));
    let altered = (16..first.len()).flat_map(|at| {
        [0x01, 0x20, 0x80].map(|bit| {
            let mut altered = first.to_vec();
            altered[at] ^= bit;
            (usual, Bytes::from(altered))
        })
    });
    let limited = (0..=11).map(|count| (usual.max_elements(count), first.clone()));
    for (limits, frame) in cut.chain(altered).chain(limited) {
        let fresh = on_a_new_thread(|| outcome(limits, &frame));
        outcome(usual, &first).unwrap();
        assert_eq!(outcome(limits, &frame), fresh, "{frame:?}");
    }
    // The class has three names, the object two fields, and the map four strings.
    assert!(outcome(usual.max_elements(11), &first).is_ok());
    assert!(outcome(usual.max_elements(10), &first).is_err());
}

#[test]
fn what_is_remembered_keeps_no_buffer_alive() {
    let buffer = call("a.Once", user(), Map::new([("group", "blue")]));
    for _ in 0..2 {
        drop(request_in(buffer.clone()));
        assert!(buffer.is_unique());
    }
}

#[test]
fn attachments_readdress_only_their_own_call() {
    for (attached, route) in [
        (vec![], "a.Hi:1#f"),
        (vec![("path", "a.Hi"), ("version", "1")], "a.Hi:1#f"),
        (vec![("group", "blue")], "blue/a.Hi:1#f"),
        (vec![("group", "")], "a.Hi:1#f"),
        (vec![("version", "0.0.0")], "a.Hi#f"),
        (vec![("path", "a.Hi"), ("path", "b.Ho")], "b.Ho:1#f"),
        (vec![("path", "订单"), ("version", "2")], "订单:2#f"),
        (vec![], "a.Hi:1#f"),
    ] {
        let (_, request) = request_in(call("a.Hi", 1, Map::new(attached)));
        assert_eq!(Dubbo::route(&request).to_string(), route);
    }
    let [here, there] = ["a.Hi", "b.Ho"].map(|path| Invocation::new("f()", ()).to(path));
    assert_eq!(
        [here.service().path(), there.service().path()],
        ["a.Hi", "b.Ho"]
    );
    assert_eq!(Invocation::new("f()", ()).service().path(), "");
}

#[test]
fn attachments_of_any_length_and_type_are_read_alike() {
    let texts = [0, 1, 31, 32, 128, 256, 1023, 1024].map(|len| Value::from("x".repeat(len)));
    for other in texts.into_iter().chain(["é".into(), 7.into(), Value::Null]) {
        let sent = [
            ("k", "old".into()),
            ("other", other.clone()),
            ("k", "new".into()),
        ];
        let (_, request) = request_in(call("a.Hi", 1, Map::new(sent.clone())));
        let attachments = request.attachments();
        assert_eq!(attachments.get("k"), Some("new"));
        assert_eq!(attachments.get("other"), other.as_str());
        assert_eq!(attachments.get("old"), None);
        let pairs = sent.map(|(key, value)| (key.into(), value));
        assert!(attachments.iter().eq(pairs.into_iter().skip(1)));
    }
}

#[test]
fn a_class_is_written_in_its_shortest_form_however_it_was_sent() {
    let head = "05322e302e32 0141 00 0166 034c413b";
    for _ in 0..2 {
        for definition in ["0141 91 0178", "0141 4900000001 53000178"] {
            let body = bytes(&format!("{head} 43 {definition} 60 4e 4e"));
            let (ticket, request) = request_in(frame(0xc2, 0, 1, &body));
            let made = Object::new("A", [("x", Value::Null)]).into();
            let both = Reply::new(List::new([request.arguments()[0].clone(), made]));
            let expected = bytes("94 7a 43 0141 91 0178 60 4e 60 4e 48");
            assert!(reply_frame(ticket, &both)[16..].starts_with(&expected));
        }
    }
}

#[test]
fn each_instance_of_a_struct_has_the_fields_that_it_gave() {
    #[derive(Serialize)]
    #[serde(rename = "a.Sparse#1")]
    struct Sparse {
        #[serde(skip_serializing_if = "Option::is_none")]
        a: Option<&'static str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        b: Option<&'static str>,
    }
    #[derive(Serialize)]
    #[serde(rename = "a.Holder#1")]
    struct Holder<T> {
        number: T,
    }
    let sparse = |a, b| to_value(&Sparse { a, b }).unwrap();
    let makers: [&(dyn Fn() -> Value + Sync); 6] = [
        &|| sparse(None, None),
        &|| sparse(Some("aa"), None),
        &|| sparse(None, Some("bé")),
        &|| sparse(Some("aa"), Some("bb")),
        &|| to_value(&Holder { number: 1 }).unwrap(),
        &|| to_value(&Holder { number: Some(1) }).unwrap(),
    ];
    let sent = |value: Value| {
        let call = Invocation::new("f(Object)", vec![value]);
        FORMATS.map(|(format, _)| request_frame(&Dubbo::new().serialization(format), 1, &call))
    };
    for earlier in makers {
        for later in makers {
            let second = on_a_new_thread(|| [earlier(), later()].map(sent)[1].clone());
            assert_eq!(second, on_a_new_thread(|| sent(later())));
        }
    }
}
