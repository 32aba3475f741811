//! What holds for any command and for any bytes.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::*;

const TEXT: &str = r#"(?s)(.|[\x00-\x02"\\a-z]){0,40}"#;

fn command() -> impl Strategy<Value = Command> {
    let code = prop_oneof![any::<i32>(), any::<i16>().prop_map(i32::from)];
    let ext = prop::collection::vec(("(?s)[ab]|.{0,4}", TEXT), 0..6);
    (code, prop::option::of(TEXT), ext, any::<Vec<u8>>()).prop_map(|(code, remark, ext, body)| {
        let mut command = Command::new(code).with_body(body);
        remark
            .into_iter()
            .for_each(|remark| command.set_remark(remark));
        ext.into_iter()
            .for_each(|(key, value)| command.set_ext(key, value));
        command
    })
}

fn content(command: &Command) -> impl PartialEq + std::fmt::Debug {
    (
        command.code(),
        command.remark(),
        fields(command),
        command.body(),
    )
}

/// Whatever is accepted must be readable to its end, and survive another trip.
fn exercise(bytes: Bytes) {
    let codec = RocketMq::new();
    if let Ok(Extent::Known(size)) = codec.measure(&bytes) {
        assert!((8..=16 << 20).contains(&size));
        assert_eq!(RocketMq::recognizes(&bytes), Some(true));
    }
    _ = RocketMq::new().max_frame(0).measure(&bytes);
    if let Ok(Frame::Request { request: got, .. } | Frame::Reply { reply: got, .. }) =
        codec.decode(bytes)
    {
        assert_eq!(content(&carried(Header::Binary, &got)), content(&got));
    }
}

proptest! {
    #[test]
    fn requests_and_replies_survive_the_wire(
        sent in command(), format in select(&FORMATS[..]), id: u32, oneway: bool,
    ) {
        let codec = RocketMq::new().header(format).version(409);
        let (ticket, got_oneway, got) = request(encode(&codec, id.into(), oneway, &sent)?);
        let used = if i16::try_from(sent.code()).is_ok() { format } else { Header::Json };
        prop_assert_eq!(content(&got), content(&sent));
        prop_assert_eq!((got_oneway, got.version(), ticket.header()), (oneway, 409, used));

        let (got_id, echoed) = reply(reply_frame(ticket, &got));
        prop_assert_eq!(content(&echoed), content(&sent));
        prop_assert_eq!((got_id, echoed.version(), echoed.header()), (id.into(), 479, used));
    }

    #[test]
    fn any_part_of_a_stream_measures_the_same(sent in command(), format in select(&FORMATS[..])) {
        let frame = request_frame(format, &sent);
        let stream = frame.repeat(2);
        for len in 0..stream.len() {
            match RocketMq::new().measure(&stream[..len])? {
                Extent::Known(size) => prop_assert_eq!(size, frame.len()),
                _ => prop_assert!(len < 8),
            }
        }
    }

    #[test]
    fn arbitrary_bytes_cause_no_panic(bytes: Vec<u8>, format in select(&FORMATS[..])) {
        exercise(frame(format, &bytes, b""));
        exercise(bytes.into());
    }

    #[test]
    fn damaged_frames_cause_no_panic(
        sent in command(), format in select(&FORMATS[..]), damage: [(Index, u8); 16],
    ) {
        let frame = request_frame(format, &sent);
        for (place, byte) in damage {
            let (mut damaged, at) = (frame.to_vec(), place.index(frame.len()));
            damaged[at] = byte;
            exercise(damaged.into());
            exercise(frame.slice(..at));
        }
    }

    #[test]
    fn a_command_is_sent_as_it_stands_after_any_edits(
        start in prop_oneof![Just(Command::new(1)), command().prop_map(|it| carried(Header::Json, &it))],
        edits in prop::collection::vec((0..8, "[a-z]{0,2}", r#"[a\x01":,]{0,3}"#), 0..12),
        format in select(&FORMATS[..]),
    ) {
        let mut command = start;
        for (edit, key, value) in edits {
            match edit {
                0 => command.set_remark(value),
                1 => _ = command.remove_ext(&key),
                2 => command.set_body(value),
                _ => command.set_ext(key, value),
            }
            let got = carried(format, &command.clone());
            prop_assert_eq!(content(&got), content(&command));
        }
    }

    #[test]
    fn ext_fields_behave_as_a_map(
        start in command(),
        edits in prop::collection::vec(("[a-d]{0,3}", prop::option::weighted(0.8, "v{0,200}")), 0..150),
    ) {
        let mut command = carried(Header::Json, &start);
        let mut model: BTreeMap<&str, &str> = start.ext_fields().collect();
        for (key, value) in &edits {
            match value {
                Some(value) => {
                    command.set_ext(key, value);
                    model.insert(key, value);
                }
                None => prop_assert_eq!(command.remove_ext(key), model.remove(&**key).is_some()),
            }
            prop_assert_eq!(command.ext_opt(key), value.as_deref());
        }
        let mut got = fields(&command);
        got.sort_unstable();
        prop_assert_eq!(got, Vec::from_iter(model));
        prop_assert_eq!(command.remark(), start.remark());
    }
}
