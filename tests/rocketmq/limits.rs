//! Limits on a header's bytes and fields, and what the worst headers below them cost.

use super::*;

const MAX_HEADER: usize = 256 << 10;
const MAX_FIELDS: usize = 1024;

#[test]
fn a_header_at_a_limit_is_read_and_one_beyond_it_is_answered() {
    for format in FORMATS {
        let padded = |len| Command::new(1).with_ext("k", "v".repeat(len));
        let room = MAX_HEADER + 8 - request_frame(format, &padded(0)).len();
        assert_eq!(carried(format, &padded(room)).ext("k").unwrap().len(), room);
        assert_eq!(
            refusal(request_frame(format, &padded(room + 1))),
            "a header of 262145 bytes is over the limit of 262144 bytes (max_header)"
        );

        let at_limit = carried(format, &with_fields(MAX_FIELDS));
        assert_eq!(at_limit.ext_fields().count(), MAX_FIELDS);
        assert_eq!(
            refusal(request_frame(format, &with_fields(MAX_FIELDS + 1))),
            "a header of 1025 ext fields is over the limit of 1024 (max_fields)"
        );
    }
}

#[test]
fn a_repeated_key_counts_each_time() {
    let repeated = r#""a":null,"#.repeat(MAX_FIELDS);
    let json = format!(r#"{{"extFields":{{{repeated}"a":1}},"opaque":1}}"#);
    assert!(refusal(frame(Header::Json, json.as_bytes(), b"")).contains("1025 ext fields"));

    let binary = binary_request(b"", &[(&b"a"[..], &b""[..]); MAX_FIELDS + 1]);
    assert!(matches!(decode(binary), Ok(Frame::Answered { .. })));
}

#[test]
fn a_reply_over_a_limit_fails_its_call_and_a_one_way_request_gets_no_answer() {
    let long = "x".repeat(MAX_HEADER);
    let commands = [
        with_fields(MAX_FIELDS + 1),
        Command::new(1).with_remark(&long),
        Command::new(1).with_ext("flag", 2).with_ext("opaque", long),
    ];
    for (command, format) in commands
        .iter()
        .flat_map(|it| FORMATS.map(|format| (it, format)))
    {
        let ticket = request(request_frame(format, &Command::new(0))).0;
        let Ok(Frame::BadReply { id: 1, cause }) = decode(reply_frame(ticket, command)) else {
            panic!("the call does not fail");
        };
        assert!(cause.to_string().contains("over the limit"), "{cause}");

        let oneway = encode(&RocketMq::new().header(format), 1, true, command).unwrap();
        assert!(matches!(decode(oneway), Ok(Frame::Unreadable)));
    }
}

/// The middle is no JSON, so reading it would give another error.
#[test]
fn a_long_json_header_is_refused_by_its_ends_alone() {
    let middle = "?".repeat(15 << 20);
    let header = |front, back| {
        let header = format!(r#"{{"code":1,{front}"extFields":{{{middle}}}{back}}}"#);
        frame(Header::Json, header.as_bytes(), b"")
    };
    for (front, back) in [
        (r#""opaque":1,"flag":0,"#, ""),
        ("", r#","flag":0,"language":"JAVA","opaque":1"#),
        (r#""flag": 0 ,"#, r#","opaque": 1 "#),
    ] {
        assert!(refusal(header(front, back)).contains("max_header"));
    }
    // Where the call is in doubt, the connection pays.
    for (front, back) in [("", ""), (r#""opaque":1,"flag":0,"#, r#","flag":1"#)] {
        let error = decode(header(front, back)).err().unwrap();
        assert!(error.to_string().contains("max_header"), "{error}");
    }
}

#[test]
fn the_largest_headers_of_stock_peers_are_read() {
    let properties = "\u{1}\u{2}".repeat(16_384);
    let send = with_fields(20).with_ext("i", properties);
    // A batch of 4 MiB in messages of 75 bytes, which is one with an id and a body of one byte.
    let ids = ["7F00000100002A9F0000000000000000"; 56_000].join(",");
    let stored = Command::new(0)
        .with_ext("queueId", 0)
        .with_ext("msgId", ids);
    for format in FORMATS {
        for command in [&send, &stored.clone().with_ext("queueOffset", 0)] {
            assert!(fields(&carried(format, command)) == fields(command));
        }
    }
}

#[test]
fn only_plain_message_ids_may_be_that_long() {
    for format in FORMATS {
        for (key, value) in [
            ("msgId", "A".repeat(8 * MAX_HEADER)),
            ("msgId", "é".repeat(MAX_HEADER)),
            ("msgId", "A\n".repeat(MAX_HEADER)),
            ("other", "A".repeat(MAX_HEADER)),
        ] {
            let command = Command::new(1).with_ext(key, value);
            assert!(refusal(request_frame(format, &command)).contains("max_header"));
        }
        let ids = Command::new(1).with_ext("msgId", "A".repeat(MAX_HEADER));
        let with_more = ids.with_ext("other", "x".repeat(5000));
        assert!(refusal(request_frame(format, &with_more)).contains("max_header"));
    }
}

#[test]
fn the_limits_are_settings() {
    let read = serde_json::from_str::<RocketMq>(r#"{"max_header": "1 KiB", "max_fields": 2}"#);
    let codec = read.unwrap();
    assert_eq!(codec, RocketMq::new().max_header(1024).max_fields(2));
    for command in [
        with_fields(3),
        Command::new(1).with_remark("x".repeat(1024)),
    ] {
        let decoded = codec.decode(request_frame(Header::Json, &command));
        assert!(matches!(decoded, Ok(Frame::Answered { .. })));
    }
    let zero = [codec.clone().max_header(0), codec.max_fields(0)];
    assert_eq!(
        zero.map(|codec| codec.check().unwrap_err()),
        [
            "max_header must be above zero",
            "max_fields must be above zero"
        ]
    );
}

#[test]
fn weight_counts_what_reading_a_header_will_take() {
    let keys: Vec<_> = (0..MAX_FIELDS).map(|n| n.to_string()).collect();
    let tiny: Vec<_> = keys.iter().map(|key| (key.as_bytes(), &b""[..])).collect();
    let escaped = Command::new(1).with_remark("x".repeat(100_000) + "\n");
    for (frame, beside_frame) in [
        (binary_request(b"", &tiny), MAX_FIELDS * 32),
        (binary_request(b"", &tiny[..100]), 100 * 32),
        (binary_request(&[0xff; 100_000], &[]), 300_000),
        (request_frame(Header::Json, &escaped), 100_000),
    ] {
        let command = request(frame.clone()).2;
        let weight = RocketMq::weight(&command);
        let expected = beside_frame..2 * beside_frame + 1024;
        assert!(expected.contains(&(weight - frame.len())), "{weight}");

        _ = (command.remark(), fields(&command));
        assert_eq!(RocketMq::weight(&command), weight);
    }
}

/// With the limits lifted, anything quadratic here would run for minutes.
#[test]
fn the_worst_headers_are_read_and_mirrored_in_linear_time() {
    const COUNT: usize = 50_000;
    let list = |item: &dyn Fn(usize) -> String| (0..COUNT).map(item).collect::<Vec<_>>().join(",");
    let json = |ext: String| {
        let header = format!(r#"{{"extFields":{{{ext}}}}}"#);
        frame(Header::Json, header.as_bytes(), b"")
    };
    let keys: Vec<_> = (0..COUNT).map(|n| format!("k{n:06}k")).collect();
    let distinct: Vec<_> = keys
        .iter()
        .map(|key| (key.as_bytes(), &b"\xff"[..]))
        .collect();
    let codec = RocketMq::new()
        .max_header(usize::MAX)
        .max_fields(usize::MAX);
    for (frame, field_count) in [
        (binary_request(b"", &distinct), COUNT),
        (binary_request(b"", &distinct[..50].repeat(COUNT / 50)), 50),
        (json(list(&|n| format!(r#""\n{n}":"\t""#))), COUNT),
        (json(list(&|n| format!(r#""\u0061":"\n{n}""#))), 1),
        (
            json(format!(r#""a":"{}""#, list(&|_| "\\ud83d\u{1}".into()))),
            1,
        ),
        (json(format!(r#""a":[{}]"#, list(&|_| "[[0]]".into()))), 1),
    ] {
        let Ok(Frame::Request {
            ticket, request, ..
        }) = codec.decode(frame)
        else {
            panic!("not a request");
        };
        let mut mirror = Command::new(0);
        for (key, _) in request.ext_fields() {
            mirror.set_ext(key, request.ext(key).unwrap());
        }
        let Ok(Frame::Reply { reply, .. }) = codec.decode(reply_frame(ticket, &mirror)) else {
            panic!("not a reply");
        };
        assert_eq!(reply.ext_fields().count(), field_count);
        assert!(reply.ext_fields().eq(request.ext_fields()));
    }
}

fn with_fields(count: usize) -> Command {
    (0..count).fold(Command::new(1), |command, n| {
        command.with_ext(n.to_string(), n)
    })
}

/// The remark with which the codec itself answers this request, whose id is 1.
fn refusal(frame: Bytes) -> String {
    let Ok(Frame::Answered { ticket, reply }) = decode(frame) else {
        panic!("not answered");
    };
    assert_eq!((ticket.id(), reply.code()), (1, 1));
    reply.remark().unwrap().into()
}
