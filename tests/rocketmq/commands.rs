//! Reading and editing commands.

use ringwire::Body;
use ringwire::rocketmq::Language;

use super::*;

#[test]
fn a_received_command_is_a_view_until_it_is_detached() {
    let sent = Command::new(1)
        .with_remark("é")
        .with_ext("topic", "订单")
        .with_body("payload");
    for format in FORMATS {
        let frame = request_frame(format, &sent);
        let in_frame = |command: &Command| {
            let (remark, topic) = (command.remark().unwrap(), command.ext("topic").unwrap());
            assert_eq!((remark, topic, command.body()), ("é", "订单", sent.body()));
            [
                remark.as_ptr(),
                topic.as_ptr(),
                command.body().as_ptr(),
                command.body_bytes().as_ptr(),
                command.clone().into_body().as_bytes().unwrap().as_ptr(),
            ]
            .map(|pointer| frame.as_ptr_range().contains(&pointer))
        };
        let mut command = request(frame.clone()).2;
        assert_eq!(in_frame(&command), [true; 5]);
        RocketMq::detach(&mut command);
        assert_eq!(in_frame(&command), [false; 5]);
        assert!(frame.is_unique());
    }
}

#[test]
fn a_received_command_can_be_edited_and_sent_on() {
    let sent = Command::new(1)
        .with_ext("a", 1)
        .with_ext("b", "\u{1}")
        .with_ext("c", true);
    for format in FORMATS {
        let mut command = carried(format, &sent.clone().with_remark("why").with_body("old"));
        command.set_ext("a", -2.5);
        assert!(command.remove_ext("c"));
        assert!(!command.remove_ext("c"));
        assert_eq!(carried(format, &command).body(), b"old");

        let got = carried(
            format,
            &command.with_body("new").with_code(2).with_ext("d", ""),
        );
        assert_eq!(fields(&got), [("a", "-2.5"), ("b", "\u{1}"), ("d", "")]);
        assert_eq!(
            (got.code(), got.remark(), got.body()),
            (2, Some("why"), &b"new"[..])
        );
    }
}

#[test]
fn a_body_of_several_parts_is_read_and_sent_as_one() {
    let parts = |first: &'static str| {
        let mut body = Body::from(first);
        body.push("cd");
        body
    };
    let mut command = Command::new(1).with_body(parts("ab"));
    assert_eq!((command.body_len(), command.body()), (4, &b"abcd"[..]));
    command.set_body(parts("xy"));
    assert_eq!(command.body(), b"xycd");
    assert_eq!(carried(Header::Json, &command).body(), b"xycd");
}

#[test]
fn the_last_of_repeated_keys_wins() {
    let keys: Vec<String> = (0..100).chain([7]).map(|n| n.to_string()).collect();
    let mut many: Vec<_> = keys
        .iter()
        .map(|key| (key.as_bytes(), &b"old"[..]))
        .collect();
    many[100].1 = b"new";
    let command = request(binary_request(b"", &many)).2;
    assert_eq!((command.ext("7"), fields(&command).len()), (Ok("new"), 100));

    let command = request(binary_request(
        b"",
        &[(b"a", b"1"), (b"b", b""), (b"a", b"2")],
    ))
    .2;
    assert_eq!(command.ext("a"), Ok("2"));
    assert_eq!(fields(&command), [("a", "2"), ("b", "")]);
}

#[test]
fn keys_that_differ_only_in_the_middle_stay_apart() {
    let keys = Vec::from_iter((100..170).map(|n| format!("k{n}k")));
    let twice = keys.iter().chain(&keys).enumerate();
    let sent = twice.fold(Command::new(1), |command, (n, key)| {
        command.with_ext(key, n)
    });
    for command in [&sent, &carried(Header::Json, &sent)] {
        assert_eq!(
            (fields(command).len(), command.ext_opt("k999k")),
            (70, None)
        );
        for (n, key) in keys.iter().enumerate() {
            assert_eq!(command.parse_ext(key), Ok(70 + n));
        }
    }
}

#[test]
fn a_command_shows_nothing_of_one_that_was_dropped_before_it() {
    let fresh = || Command::new(2).with_ext("b", 2);
    let weight = RocketMq::weight(&fresh());
    for len in [1, 100, 10_000] {
        let old = Command::new(1).with_remark("old").with_body("old");
        let old = old.with_ext("a", "x".repeat(len));
        assert_eq!(fields(&carried(Header::Json, &old)), fields(&old));
        drop(old);
        for command in [fresh(), fresh()] {
            assert_eq!((command.remark(), command.ext_opt("a")), (None, None));
            assert_eq!(
                (fields(&command), command.body_len()),
                (vec![("b", "2")], 0)
            );
            assert_eq!(RocketMq::weight(&command), weight);
        }
    }
}

#[test]
fn invalid_utf8_in_a_binary_header_is_replaced() {
    let command = request(binary_request(b"\xffr", &[(b"k\xc3", b"\xa9v")])).2;
    assert_eq!(command.remark(), Some("\u{fffd}r"));
    assert_eq!(fields(&command), [("k\u{fffd}", "\u{fffd}v")]);
}

#[test]
fn debug_output_leaves_out_secrets_and_escapes_the_rest() {
    let sent = Command::new(5)
        .with_ext("k", "\x1b[2J")
        .with_ext("SecurityToken", "secret")
        .with_body("secret");
    assert_eq!(
        format!("{:?}", carried(Header::Binary, &sent)),
        r#"Command { code: 5, remark: None, ext: {"k": "\u{1b}[2J", "SecurityToken": "…"}, body_len: 6, .. }"#,
    );
}

#[test]
fn weight_is_close_to_the_size_of_the_text_and_the_body() {
    let sent = Command::new(1)
        .with_ext("k", "v".repeat(3000))
        .with_body(vec![0; 5000]);
    for command in [&sent, &carried(Header::Json, &sent)] {
        assert!((8000..8800).contains(&RocketMq::weight(command)));
    }
}

#[test]
fn a_command_stays_small_enough_to_move_cheaply() {
    assert_eq!(size_of::<Command>(), size_of::<usize>());
}

#[test]
fn a_request_that_is_passed_on_keeps_its_callers_language_and_version() {
    let callers = [
        (
            r#"{"code":1,"language":"GO","version":401}"#,
            Language::Go,
            401,
        ),
        (r#"{"code":1,"language":"RUST"}"#, Language::Rust, 0),
    ];
    for (header, language, version) in callers {
        let (ticket, _, received) = request(frame(Header::Json, header.as_bytes(), b"body"));
        let edited = received.with_ext("via", "gateway").with_body("other");
        for format in FORMATS {
            let (upstream, _, passed_on) = request(request_frame(format, &edited));
            assert_eq!(
                (passed_on.language(), passed_on.version()),
                (language, version)
            );
            assert!(RocketMq::new().going_away(upstream).is_none());
        }

        let mut output = Output::new();
        RocketMq::new()
            .encode_reply(ticket, &edited, &mut output)
            .unwrap();
        let (_, as_reply) = reply(output.into_bytes().unwrap());
        assert_eq!(
            (as_reply.language(), as_reply.version()),
            (Language::Rust, 479)
        );
    }
}

#[test]
fn extending_adds_and_replaces_fields() {
    let source = Command::new(1).with_ext("a", "new").with_ext("b", "\"2\"");
    let mut command = Command::new(0).with_ext("a", "old").with_ext("c", 3);
    command.extend(source.ext_fields());
    let expected = [("a", "new"), ("c", "3"), ("b", "\"2\"")];
    assert_eq!(Vec::from_iter(command.ext_fields()), expected);
}
