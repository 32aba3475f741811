//! The corners of Hessian, through a whole call.

use ringwire::dubbo::{Dubbo, Exception, Invocation, Service, status};
use ringwire::java::{Format, Limits, List, Map, Object, Value, from_json};
use ringwire::protocol::{Frame, Output, Protocol};

use crate::wire::*;

#[test]
fn an_emoji_survives_every_place_around_a_chunk_boundary() {
    let server = serve(greeter());
    for (_, query) in FORMATS {
        let consumer = consumer(server.local_addr(), query);
        for before in 32_764..=32_769 {
            let text = "订".repeat(before) + "😀单";
            let same = consumer.call::<String>("same(String)", (&text,));
            assert!(same.wait().unwrap() == text, "{query}, after {before}");
        }
    }
    let frame = request_frame(&Dubbo::new(), 1, &hi("😀"));
    assert!(hex::encode(frame).contains("02eda0bdedb880"));
}

#[test]
fn references_keep_their_numbers_through_a_provider() {
    // An object whose fields are an empty map, null, another empty map, itself and that second map.
    let knot = "43 014b 95 0161 0162 0163 0164 0165 60 485a 4e 485a 5190 5192";
    let server = serve(greeter());
    let mut peer = Peer::connect(&server);
    peer.send(&same(knot));
    assert_eq!(peer.frame()[16..], bytes(&format!("91 {knot}")));

    let (_, reply) = peer.exchange(&same("79 5195"));
    let (status, message) = refusal(reply.value());
    assert_eq!(status, status::BAD_REQUEST);
    assert!(message.contains("reference 5 is not defined"), "{message}");
}

#[test]
fn a_cycle_reaches_a_generic_caller_as_a_cycle_of_maps() {
    let (_, request) = request_in(same("43 014b 91 0161 60 5190"));
    let knot = request.arguments()[0].clone();
    let server = serve(Service::new("a.Hi").method("knot", async move || Ok(knot.clone())));
    let consumer = consumer(server.local_addr(), "");
    let map: Value = consumer
        .invoke(Invocation::new("knot()", ()).generic())
        .wait()
        .unwrap()
        .decode()
        .unwrap();
    assert_eq!(map.as_map().unwrap().get("class"), Some("K".into()));
    assert!(map.get("a").unwrap().is_same(&map));
}

/// The texts are those of Java's `PojoUtils.generalize`.
#[test]
fn a_generic_result_has_local_dates_and_classes_as_text_but_an_argument_does_not() {
    let cases = [
        ("java.time.LocalDate", "2024-02-29"),
        ("java.time.LocalTime", "13:05"),
        ("java.time.LocalDateTime", "2024-02-29T13:05:09.120"),
        ("java.lang.Class", "java.lang.String"),
    ];
    let wrap = async |it: Value| {
        let was_object = it.as_object().is_some();
        Ok((was_object, Value::from(Object::new("a.A", [("it", it)]))))
    };
    let server = serve(Service::new("a.Hi").method("wrap", wrap));
    for (format, query) in FORMATS {
        let consumer = consumer(server.local_addr(), query);
        let wrapped = |class, text: &str| {
            let argument = from_json(class, format!("{text:?}").as_bytes())
                .unwrap()
                .value;
            let call = Invocation::new("wrap(Object)", vec![argument]).generic();
            let reply = consumer.invoke(call).wait().unwrap();
            let (was_object, result): (bool, Value) = reply.decode().unwrap();
            assert!(was_object, "{class}");
            result.get("it").unwrap()
        };
        // A stream could not name the class without its UID.
        for (class, text) in &cases[..if format == Format::Hessian2 { 4 } else { 3 }] {
            assert_eq!(wrapped(class, text), Value::from(*text));
        }
        assert!(wrapped("java.time.Year", "2024").as_object().is_some());
    }
}

#[test]
fn numbers_and_binaries_are_read_as_java_writes_them() {
    let cases = [
        ("5f 00000009", Value::Double(0.001 * 9.0)),
        ("80", Value::Int(-16)),
        ("c0 00", Value::Int(-2048)),
        ("38 0000", Value::Long(-262_144)),
        ("41 0002 0102 21 03", Value::Bytes(bytes("010203"))),
    ];
    for (encoded, expected) in cases {
        assert_eq!(request_in(same(encoded)).1.arguments(), [expected]);
    }
}

#[test]
fn the_limits_on_values_apply_to_each_body() {
    let shallow = Dubbo::new().limits(Limits::default().max_depth(2));
    let server = serve(ringwire::dubbo::Router::from(greeter()).protocol(shallow));
    let consumer = consumer(server.local_addr(), "");
    let nested = |depth| {
        let value = (0..depth).fold(Value::Null, |inner, _| List::new([inner]).into());
        let invocation = Invocation::new("same(Object)", vec![value]);
        consumer.invoke(invocation).wait().unwrap()
    };
    assert!(refusal(nested(3).value()).1.contains("limit of 2 levels"));
    assert_eq!(nested(2).status(), status::OK);
}

#[test]
fn values_may_expand_as_far_as_the_payload() {
    let tight = Dubbo::new().limits(Limits::default().max_expanded_bytes(1000));
    let name = "x".repeat(5000);
    for payload in [usize::MAX, 10_000] {
        let codec = tight.clone().max_frame(payload);
        let Ok(Frame::Request { request, .. }) = codec.decode(request_frame(&codec, 1, &hi(&name)))
        else {
            panic!("payload {payload}");
        };
        assert_eq!(request.argument::<String>(0).unwrap(), name);
    }
    let refused = tight
        .max_frame(2000)
        .encode_request(1, false, &hi(&name), &mut Output::new());
    assert!(refused.unwrap_err().to_string().contains("2000"));
}

#[test]
fn a_generic_call_has_at_most_255_arguments_and_short_type_names() {
    let fault = |count, name_len| {
        let types = List::new(vec![format!("{:name_len$}", "int"); count]);
        let arguments: Vec<Value> =
            vec!["f".into(), types.into(), List::new(vec![1; count]).into()];
        let call = Invocation::new("$invoke(String, String[], Object[])", arguments).to("a.Hi");
        match Dubbo::new()
            .decode(request_frame(&Dubbo::new(), 1, &call))
            .unwrap()
        {
            Frame::Answered { reply, .. } => Some(refusal(reply.value()).1),
            _ => None,
        }
    };
    assert_eq!(fault(255, 1024), None);
    assert!(fault(256, 3).unwrap().contains("more arguments"));
    assert!(fault(1, 1025).unwrap().contains("over 1024 bytes"));
}

#[test]
fn a_stack_leaves_out_what_is_too_wide_to_be_a_frame() {
    let frame = |fields| Map::new(vec![("methodName", "f"); fields]);
    let thrown = Object::new("a.E", [("stackTrace", List::new([frame(33), frame(32)]))]);
    assert_eq!(Exception::from(thrown).stack(), ["?.f(?)"]);
}

/// A call of `same` with this Hessian as its argument, from a caller that takes no attachments.
fn same(argument: &str) -> bytes::Bytes {
    let object = hex::encode("Ljava/lang/Object;");
    let body = format!("05322e302e30 04612e4869 00 0473616d65 12{object} {argument} 485a");
    frame(0xc2, 0, 1, &bytes(&body))
}
