//! Known bytes, limits and the transport's own replies.

use ringwire::protocol::{Declined, Refusal};
use ringwire::rocketmq::Language;

use super::*;

#[test]
fn binary_requests_match_known_bytes() {
    let cases = [
        (
            "00000019 01000015 006a 00 01df 00000001 00000000 00000000 00000000",
            (106, 1, false, vec![]),
        ),
        (
            "00000025 01000021 0069 00 01df 00000002 00000000 00000000 0000000c \
             0005 746f706963 00000001 54",
            (105, 2, false, vec![("topic", "T")]),
        ),
        (
            "0000002d 01000029 0028 00 01df ffffffff 00000002 00000000 00000014 \
             000d 636f6e73756d657247726f7570 00000001 67",
            (40, u32::MAX.into(), true, vec![("consumerGroup", "g")]),
        ),
    ];
    for (hex, expected) in cases {
        let (ticket, oneway, command) = request(unhex(hex));
        assert_eq!(
            (command.code(), ticket.id(), oneway, fields(&command)),
            expected
        );
        assert_eq!(
            (command.language(), command.version()),
            (Language::Java, 479)
        );

        let codec = RocketMq::new().header(Header::Binary);
        let id = ticket.id();
        assert_eq!(encode(&codec, id, oneway, &command).unwrap(), unhex(hex));
    }
}

#[test]
fn a_binary_reply_matches_known_bytes() {
    let known =
        unhex("0000001d 01000017 0001 0c 01df 00000007 00000001 00000002 c3a9 00000000 6869");
    let (id, command) = reply(known.clone());
    assert_eq!((id, command.code(), command.remark()), (7, 1, Some("é")));
    assert_eq!(
        (command.language(), command.body()),
        (Language::Rust, &b"hi"[..])
    );

    let codec = RocketMq::new().header(Header::Binary);
    let ticket = request(encode(&codec, 7, false, &Command::new(0)).unwrap()).0;
    let built = Command::new(1).with_remark("é").with_body("hi");
    assert_eq!(reply_frame(ticket, &built), known);
}

#[test]
fn json_from_java_and_go_is_read() {
    let known = |prefix, rest: &str| Bytes::from([&unhex(prefix), rest.as_bytes()].concat());

    let (ticket, oneway, command) = request(known(
        "0000007f 0000007b",
        r#"{"code":105,"extFields":{"topic":"T"},"flag":0,"language":"JAVA","opaque":2,"serializeTypeCurrentRPC":"JSON","version":479}"#,
    ));
    assert_eq!((ticket.id(), ticket.version(), oneway), (2, 479, false));
    assert_eq!(
        (command.code(), fields(&command)),
        (105, vec![("topic", "T")])
    );

    let (id, command) = reply(known(
        "00000065 0000005f",
        r#"{"code":0,"flag":1,"language":"JAVA","opaque":2,"serializeTypeCurrentRPC":"JSON","version":479}{}"#,
    ));
    assert_eq!((id, command.code(), command.body()), (2, 0, &b"{}"[..]));

    let (ticket, _, command) = request(known(
        "0000005d 00000059",
        r#"{"code":106,"language":"GO","version":317,"opaque":1,"flag":0,"remark":"","extFields":{}}"#,
    ));
    assert_eq!(
        (command.code(), ticket.id(), command.version()),
        (106, 1, 317)
    );
    assert_eq!((command.language(), command.remark()), (Language::Go, None));
    assert_eq!(fields(&command), []);
}

#[test]
fn what_the_binary_header_cannot_hold_goes_out_in_json() {
    let ticket = request(request_frame(Header::Binary, &Command::new(0))).0;
    for (code, key_len, expected) in [
        (32_767, 32_767, Header::Binary),
        (-32_768, 1, Header::Binary),
        (32_768, 1, Header::Json),
        (-32_769, 1, Header::Json),
        (200_050, 1, Header::Json),
        (1, 32_768, Header::Json),
    ] {
        let sent = Command::new(code).with_ext("k".repeat(key_len), "v");
        for got in [
            carried(Header::Binary, &sent),
            reply(reply_frame(ticket, &sent)).1,
        ] {
            assert_eq!((got.code(), got.header()), (code, expected));
            assert_eq!(fields(&got), fields(&sent));
        }
    }
    let codec = RocketMq::new().header(Header::Binary).version(70_000);
    let got = request(encode(&codec, 1, false, &Command::new(0)).unwrap()).2;
    assert_eq!((got.version(), got.header()), (70_000, Header::Json));
}

#[test]
fn a_bad_prefix_is_refused_at_the_byte_that_shows_it() {
    let codec = RocketMq::new();
    for (hex, cause) in [
        ("ffffffff", "the length -1"),
        ("00000003", "the length 3"),
        ("00fffffd", "16777217 bytes is over the limit of 16777216"),
        ("00000020 02", "header format 2"),
        ("00000020 0000001d", "29 bytes does not fit"),
    ] {
        let head = unhex(hex);
        let error = codec.measure(&head).err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
        assert!(matches!(
            codec.measure(&head[..head.len() - 1]),
            Ok(Extent::Unknown)
        ));
    }
}

#[test]
fn a_bad_binary_header_names_its_fault() {
    for (tail, cause) in [
        ("", "too short"),
        ("00 ffffffff 00000000", "the remark runs past"),
        ("00 00000000 00000001", "the ext fields run past"),
        ("00 00000000 00000000 00", "goes on after"),
        (
            "00 00000000 00000007 0001 6b 00000001",
            "an ext field runs past",
        ),
    ] {
        let header = unhex(&format!("0001 00 0001 00000001 000000 {tail}"));
        let error = decode(frame(Header::Binary, &header, b"body"))
            .err()
            .unwrap();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn the_limit_counts_the_whole_frame_in_both_directions() {
    let command = Command::new(1).with_body(vec![0; 71]);
    let exact = RocketMq::new().header(Header::Binary).max_frame(100);
    let frame = encode(&exact, 1, false, &command).unwrap();
    assert!(matches!(exact.measure(&frame), Ok(Extent::Known(100))));

    let tight = exact.max_frame(99);
    let expected = Some(BadFrame::TooLarge {
        size: 100,
        limit: 99,
        answers: None,
    });
    assert_eq!(tight.measure(&frame).err(), expected);
    assert_eq!(encode(&tight, 1, false, &command).err(), expected);
}

#[test]
fn a_header_too_long_for_its_length_field_is_not_sent() {
    let codec = RocketMq::new().header(Header::Binary).max_frame(64 << 20);
    let command = Command::new(1).with_remark("x".repeat(1 << 24));
    let error = encode(&codec, 1, false, &command).unwrap_err();
    assert!(error.to_string().contains("over the 16777215"), "{error}");
}

#[test]
fn an_oversized_reply_names_its_call_once_the_header_is_there() {
    for format in FORMATS {
        let ticket = request(request_frame(format, &Command::new(0))).0;
        let frame = reply_frame(ticket, &Command::new(0).with_body(vec![0; 1000]));
        let answers = |len: usize| match RocketMq::new().max_frame(500).measure(&frame[..len]) {
            Err(BadFrame::TooLarge { answers, .. }) => answers,
            _ => panic!("not refused"),
        };
        assert_eq!((answers(12), answers(frame.len() - 1000)), (None, Some(1)));
    }
}

#[test]
fn other_protocols_are_not_recognized() {
    for other in [
        &b"\xda\xbb"[..],
        b"GET /",
        b"PRI *",
        b"\0\0\0\0",
        b"\0\0\0\x08\0\0\0\x05",
    ] {
        assert_eq!(RocketMq::recognizes(other), Some(false), "{other:?}");
    }
    for format in FORMATS {
        let frame = request_frame(format, &Command::new(1));
        assert!((0..8).all(|len| RocketMq::recognizes(&frame[..len]).is_none()));
        assert_eq!(RocketMq::recognizes(&frame[..8]), Some(true));
    }
}

#[test]
fn refusals_have_the_codes_and_remarks_of_java() {
    let busy = "system busy, start flow control for a while";
    for (refusal, detail, code, remark) in [
        (
            Refusal::Unsupported,
            "999",
            3,
            " request type 999 not supported".to_owned(),
        ),
        (Refusal::Rejected, "", 2, format!("[REJECTREQUEST]{busy}")),
        (
            Refusal::Overloaded,
            "full",
            2,
            format!("[OVERLOAD]{busy}: full"),
        ),
        (
            Refusal::Expired,
            "late",
            2,
            format!("[TIMEOUT_CLEAN_QUEUE]{busy}: late"),
        ),
        (Refusal::Failed, "oops", 1, "oops".to_owned()),
        (Refusal::BadReply, "too large", 1, "too large".to_owned()),
    ] {
        let reply = RocketMq::new().refusal(refusal, detail);
        assert_eq!((reply.code(), reply.remark()), (code, Some(&*remark)));
        assert_eq!(
            RocketMq::declined(&reply),
            (code == 2).then_some(Declined::Busy)
        );
    }
}

#[test]
fn only_recent_callers_are_told_to_go_away() {
    let answer = |version| {
        let frame = encode(
            &RocketMq::new().version(version),
            1,
            false,
            &Command::new(1),
        );
        RocketMq::new().going_away(request(frame.unwrap()).0)
    };
    assert!(answer(475).is_none());
    let reply = answer(477).unwrap();
    assert_eq!(
        (reply.code(), reply.remark()),
        (1500, Some("please go away"))
    );
    assert_eq!(RocketMq::declined(&reply), Some(Declined::GoingAway));
}

#[test]
fn settings_are_read_and_written_through_serde() {
    let read = |text: &str| serde_json::from_str::<RocketMq>(text);
    assert_eq!(
        read(r#"{"max_frame": "4 MiB", "header": "binary"}"#).unwrap(),
        RocketMq::new().max_frame(4 << 20).header(Header::Binary),
    );
    assert!(
        read(r#"{"max_fram": 1}"#)
            .unwrap_err()
            .to_string()
            .contains("max_fram")
    );
    for size in [16 << 20, 1_234_567] {
        let settings = RocketMq::new().max_frame(size).version(409);
        assert_eq!(
            read(&serde_json::to_string(&settings).unwrap()).unwrap(),
            settings
        );
    }
}
