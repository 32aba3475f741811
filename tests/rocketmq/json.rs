//! The JSON header's corners, and agreement with `serde_json`.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use ringwire::rocketmq::Language;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::*;
use crate::strict::strict;

fn read(header: impl AsRef<[u8]>) -> Command {
    request(frame(Header::Json, header.as_ref(), b"")).2
}

fn fault(header: &str) -> String {
    let decoded = decode(frame(Header::Json, header.as_bytes(), br#""}}"#));
    decoded.err().expect(header).to_string()
}

#[test]
fn missing_and_null_keys_take_defaults() {
    for header in ["{}", r#"{"code":null,"remark":null,"extFields":null}"#] {
        let command = read(header);
        assert_eq!(
            (command.code(), command.version(), command.remark()),
            (0, 0, None)
        );
        assert_eq!(
            (command.language(), fields(&command)),
            (Language::Java, vec![])
        );
    }
}

#[test]
fn a_language_is_a_name_or_a_number_and_never_an_error() {
    for (value, expected) in [
        (r#""NODE_JS""#, Language::NodeJs),
        (r#""G\u004f""#, Language::Go),
        ("12", Language::Rust),
        (r#""COBOL""#, Language::Other),
        ("99", Language::Other),
        ("-1", Language::Other),
        ("null", Language::Other),
    ] {
        assert_eq!(
            read(format!(r#"{{"language":{value}}}"#)).language(),
            expected
        );
    }
}

#[test]
fn ext_values_that_are_not_strings_read_as_spelled() {
    let command = read(r#"{"extFields":{"n":-1.5e3,"b":true,"x":"1","x":null,"o":{"a":["\n"]}}}"#);
    assert_eq!(
        fields(&command),
        [("n", "-1.5e3"), ("b", "true"), ("o", r#"{"a":["\n"]}"#)]
    );
    assert_eq!(command.ext_opt("x"), None);
}

#[test]
fn broken_text_is_replaced() {
    for (raw, expected) in [
        (&br"\ud83d\ude80"[..], "🚀"),
        (br"\ud83d", "\u{fffd}"),
        (br"\ude80\ud83dx", "\u{fffd}\u{fffd}x"),
        (br"\ud83d\n", "\u{fffd}\n"),
        (br"\ud83d\ud83d\ude80", "\u{fffd}🚀"),
        (b"a\xff", "a\u{fffd}"),
        (b"\xe8\\u0001\xc3", "\u{fffd}\u{1}\u{fffd}"),
    ] {
        let command = read([br#"{"remark":""#, raw, br#""}"#].concat());
        assert_eq!(command.remark(), Some(expected));
    }
}

/// Both of Java's parsers, fastjson 1.2.83 and fastjson2 2.0.59, keep all 32 of them.
#[test]
fn raw_control_characters_in_a_string_are_kept() {
    let command = read(b"{\"extFields\":{\"i\":\"TAGS\x01a\x02\"}}");
    assert_eq!(command.ext("i"), Ok("TAGS\u{1}a\u{2}"));

    for control in '\0'..' ' {
        let (raw, text) = (
            format!("{control}a\\n{control}b"),
            format!("{control}a\n{control}b"),
        );
        let command = read(format!(
            r#"{{"remark":"{raw}","extFields":{{"{control}":"{raw}"}}}}"#
        ));
        for command in [&command, &carried(Header::Json, &command)] {
            assert_eq!(command.remark(), Some(&*text));
            assert_eq!(fields(command), [(&*control.to_string(), &*text)]);
        }
    }
}

#[test]
fn a_bad_header_names_its_fault_and_place() {
    for (header, cause) in [
        ("", "expected an object at byte 0"),
        ("{code:1}", "expected a key in double quotes at byte 1"),
        (r#"{"code" 1}"#, "expected a colon at byte 8"),
        (
            r#"{"code":1"#,
            "expected a comma or a closing bracket at byte 9",
        ),
        (
            r#"{"opaque":2147483648}"#,
            "expected a 32-bit integer at byte 20",
        ),
        (
            r#"{"code":18446744073709551617}"#,
            "expected a 32-bit integer at byte 28",
        ),
        (r#"{"code":1.5}"#, "expected a 32-bit integer at byte 9"),
        (r#"{"extFields":[]}"#, "expected an object at byte 13"),
        (r#"{"extFields":{"a":"\q"}}"#, "a bad escape at byte 19"),
        (
            r#"{"extFields":{"a":"b"#,
            "a string without an end at byte 20",
        ),
        ("{\"code\":\u{1}1}", "expected a 32-bit integer at byte 8"),
        (r#"{"x":nope}"#, "expected a value at byte 5"),
        ("{}{}", "text after the closing brace at byte 2"),
    ] {
        assert_eq!(fault(header), format!("bad JSON header: {cause}"));
    }
}

#[test]
fn an_escape_is_found_at_any_offset_of_a_header_of_any_length() {
    for (before, after) in (0..140).flat_map(|before| (0..70).map(move |after| (before, after))) {
        let (before, after) = ("a".repeat(before), "b".repeat(after));
        let command = read(format!(r#"{{"extFields":{{"k":"{before}\"{after}"}}}}"#));
        assert_eq!(command.ext("k"), Ok(&*format!("{before}\"{after}")));
    }
}

#[test]
fn marks_and_escapes_are_found_at_any_offset_of_ext_fields() {
    for pad in (0..1100).map(|len| "a".repeat(len)) {
        let header = |rest: &str| format!(r#"{{"code":1,"extFields":{{"k":"{pad}{rest}}}"#);
        let command = read(header(r#"\\","":"\",\"",",":":"}"#));
        let first = format!("{pad}\\");
        assert_eq!(
            fields(&command),
            [("k", &*first), ("", "\",\""), (",", ":")]
        );
        for (rest, cause) in [
            (r#"":"b"}"#, "expected a comma"),
            (r#"","b"}"#, "expected a colon"),
            (r#"","b","c"}"#, "expected a colon"),
            (r#"\u00g0"}"#, "a bad escape"),
            (r#"\"}"#, "a string without an end"),
        ] {
            assert!(fault(&header(rest)).contains(cause), "{rest}");
        }
    }
}

#[test]
fn numbers_of_every_length_are_written() {
    let near_powers = (0..10).flat_map(|power| [-1, 0, 1].map(|step| 10i32.pow(power) + step));
    // Each half of eight digits is worked out on its own.
    let halves = (0..10_000).map(|half| half * 10_000 + 9999 - half);
    for code in near_powers
        .chain(halves)
        .chain([i32::MAX])
        .flat_map(|it| [it, !it])
    {
        let frame = request_frame(Header::Json, &Command::new(code));
        assert!(
            frame[8..].starts_with(format!(r#"{{"code":{code},"#).as_bytes()),
            "{code}"
        );
    }
}

#[test]
fn nesting_is_bounded() {
    let nested = |depth| {
        format!(
            r#"{{"x":{}{},"code":7}}"#,
            "[".repeat(depth),
            "]".repeat(depth)
        )
    };
    assert_eq!(read(nested(32)).code(), 7);
    for depth in [33, 100_000] {
        assert!(fault(&nested(depth)).contains("nested more than 32 deep"));
    }
}

#[test]
fn keys_that_java_reads_as_orders_are_never_sent_in_json() {
    for (spelling, key) in [(r"\u0040type", "@type"), ("$ref", "$ref")] {
        let command = read(format!(r#"{{"extFields":{{"{spelling}":"x"}}}}"#));
        assert_eq!(carried(Header::Binary, &command).ext(key), Ok("x"));
        let error = encode(&RocketMq::new(), 1, false, &command).unwrap_err();
        assert!(error.to_string().contains(&format!("`{key}`")), "{error}");
    }
}

const SPACE: &str = "( |\n|\r\t|){0,1}";
const STRING: &str =
    r#""([a-c]|[ !#-\[]{1,20}|é|🚀|\\["\\/bfnrt]|\\u00[0-9a-fA-F]{2}|\\ud83d\\uDE80){0,4}""#;
const SCALAR: &str = r"true|false|null|-?(0|[1-9][0-9]{0,3})(\.[0-9]{1,2})?([eE][+-]?[0-9])?";

fn member(
    key: impl Strategy<Value = String>,
    value: impl Strategy<Value = String>,
) -> impl Strategy<Value = String> {
    (key, value, [SPACE; 4])
        .prop_map(|(key, value, [a, b, c, d])| format!("{a}{key}{b}:{c}{value}{d}"))
}

fn object(member: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    prop::collection::vec(member, 0..7).prop_map(|members| format!("{{{}}}", members.join(",")))
}

fn value() -> impl Strategy<Value = String> {
    prop_oneof![STRING, SCALAR].prop_recursive(2, 6, 3, |inner| {
        prop_oneof![
            object(member(STRING, inner.clone())),
            prop::collection::vec(inner, 0..3).prop_map(|items| format!("[{}]", items.join(","))),
        ]
    })
}

fn header() -> impl Strategy<Value = String> {
    let int = prop_oneof![any::<i32>(), -2..12].prop_map(|int| int.to_string());
    object(prop_oneof![
        3 => member(r#""(code|flag|opaque|version|\\u0063ode)""#, int),
        1 => member(r#""(remark|language|codes|serializeTypeCurrentRPC|)""#, value()),
        1 => member(r#""extFields""#, object(member(STRING, value()))),
        2 => stock_ext_fields(),
    ])
}

/// Strings alone and no whitespace, as stock peers write them, some of them made of JSON's marks.
fn stock_ext_fields() -> impl Strategy<Value = String> {
    let string = || prop_oneof![4 => STRING, 1 => r#""([:,}]|\\["\\]){0,3}""#];
    prop::collection::vec((string(), string()), 1..20).prop_map(|fields| {
        let fields = Vec::from_iter(fields.iter().map(|(key, value)| format!("{key}:{value}")));
        format!(r#""extFields":{{{}}}"#, fields.join(","))
    })
}

/// Holds a decoded frame against `serde_json`'s reading of its header.
fn assert_same(decoded: Frame<RocketMq>, expected: &Value) {
    // `serde_json` takes `-0` for a float.
    let int = |key: &str| expected[key].as_f64().unwrap_or(0.0) as i32;
    let (opaque, flag, command) = match decoded {
        Frame::Reply { id, reply } => (id as i32, 1 | int("flag") & 2, reply),
        Frame::Request {
            ticket,
            oneway,
            request,
        } => (ticket.id() as i32, 2 * i32::from(oneway), request),
        _ => panic!("neither a request nor a reply"),
    };
    assert_eq!((opaque, flag), (int("opaque"), int("flag") & 3));
    assert_eq!(
        (command.code(), command.version()),
        (int("code"), int("version"))
    );

    let as_value = |text: &str, like: &Value| match like {
        Value::String(_) => Value::from(text),
        _ => serde_json::from_str(&strict(text)).unwrap(),
    };
    let remark = Some(&expected["remark"]).filter(|remark| !remark.is_null() && *remark != "");
    assert_eq!(
        command
            .remark()
            .map(|text| as_value(text, &expected["remark"]))
            .as_ref(),
        remark
    );

    let ext = &expected["extFields"];
    let ours: BTreeMap<&str, Value> = command
        .ext_fields()
        .map(|(key, text)| (key, as_value(text, &ext[key])))
        .collect();
    let theirs = ext
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, value)| !value.is_null());
    assert_eq!(
        ours,
        theirs.map(|(key, value)| (&**key, value.clone())).collect()
    );
}

proptest! {
    #[test]
    fn generated_headers_read_as_in_serde_json(header in header()) {
        let decoded = decode(frame(Header::Json, header.as_bytes(), b"")).unwrap();
        assert_same(decoded, &serde_json::from_str(&header).unwrap());
    }

    #[test]
    fn damaged_headers_are_judged_as_in_serde_json(
        header in header(),
        edits in prop::collection::vec(
            (any::<Index>(), 0..2usize, prop::option::of(select(&b"\"\\{}[],:-+.0189eEunt \x00\x1f\x7f\xff"[..]))),
            30,
        ),
    ) {
        for (place, removed, inserted) in edits {
            let mut header = header.clone().into_bytes();
            let at = place.index(header.len());
            header.splice(at..at + removed, inserted);

            let text = strict(&String::from_utf8_lossy(&header));
            let well_formed = serde_json::from_str::<IgnoredAny>(&text).is_ok();
            match decode(frame(Header::Json, &header, br#""}"#)) {
                Ok(decoded) => {
                    prop_assert!(well_formed, "accepted {text}");
                    // `Value` has no room for lone surrogates or enormous exponents.
                    if let Ok(expected) = serde_json::from_str(&text) {
                        assert_same(decoded, &expected);
                    }
                }
                Err(error) => {
                    let error = error.to_string();
                    let wrong_type = error.contains("32-bit integer")
                        || error.contains("expected an object");
                    prop_assert!(!well_formed || wrong_type, "{error} in {text}");
                }
            }
        }
    }

    #[test]
    fn serde_json_reads_what_we_write(code: i32, remark in "(?s).{1,40}", key in "(?s).{0,4}", value in "(?s).{0,40}") {
        let command = Command::new(code).with_remark(&remark).with_ext(&key, &value);
        let written: Value = serde_json::from_slice(&request_frame(Header::Json, &command)[8..])?;
        prop_assert_eq!(written, serde_json::json!({
            "code": code, "extFields": { key: value }, "flag": 0, "language": "RUST",
            "serializeTypeCurrentRPC": "JSON",
            "opaque": 1, "remark": remark, "version": 479,
        }));
    }
}
