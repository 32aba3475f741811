//! Headers at the edge of the format. `docs/compatibility.md` lists where the two readers part.

use bytes::Bytes;
use ringwire::protocol::Protocol;
use ringwire::rocketmq::{Header, RocketMq};

use crate::java;
use crate::report::Report;

#[test]
#[ignore = "needs Java"]
fn both_read_the_same_in_json_that_neither_writes() {
    for members in [
        r#""extFields":{"a":1,"b":true,"c":null,"d":1.50,"e":{"f":[1]}}"#,
        r#""extFields":{"":"","twice":"1","twice":"2"}"#,
        r#""extFields":null,"remark":null"#,
        r#""language":9,"unknown":[{}]"#,
        r#" "remark" : "\ud83d\uDE80\/" "#,
    ] {
        let frame = json(members.as_bytes());
        assert_eq!(java::decode(frame.clone()), Ok(Report::of_frame(frame)));
    }
}

#[test]
#[ignore = "needs Java"]
fn java_takes_the_ext_keys_that_we_never_send_for_orders() {
    let key = if java::is_5x() { "$ref" } else { "@type" };
    let frame = json(format!(r#""extFields":{{"{key}":"$"}}"#).as_bytes());
    assert_eq!(&Report::of_frame(frame.clone())[&format!("ext.{key}")], "$");
    assert_ne!(java::decode(frame.clone()), Ok(Report::of_frame(frame)));
}

#[test]
#[ignore = "needs Java"]
fn java_reads_what_we_refuse() {
    for (frame, key, value, body) in [
        (json(b"'remark':'r'"), "remark", "r", "body"),
        (json(br#""version":"7""#), "version", "7", "body"),
        (binary(b"\0\0\0\0pad"), "code", "1", "padb"),
    ] {
        let theirs = java::decode(frame.clone()).unwrap();
        assert_eq!((&theirs[key], &theirs.body[..]), (value, body.as_bytes()));
        assert!(RocketMq::new().decode(frame).is_err(), "{theirs:?}");
    }
}

#[test]
#[ignore = "needs Java"]
fn some_values_read_differently() {
    let empty_value = binary(b"\0\0\0\x07\0\x01k\0\0\0\0");
    for (frame, key, ours, theirs) in [
        (empty_value, "ext.k", Some(""), None),
        (json(br#""remark":"""#), "remark", None, Some("")),
        (
            json(br#""language":"COBOL""#),
            "language",
            Some("OTHER"),
            None,
        ),
        (
            json(br#""extFields":{"k":[1, 2]}"#),
            "ext.k",
            Some("[1, 2]"),
            Some("[1,2]"),
        ),
    ] {
        let reports = [
            Report::of_frame(frame.clone()),
            java::decode(frame).unwrap(),
        ];
        let values = reports
            .each_ref()
            .map(|report| report.fields.get(key).map(String::as_str));
        assert_eq!(values, [ours, theirs]);
    }

    let invalid = json(b"\"remark\":\"a\xffb\"");
    let ours = Report::of_frame(invalid.clone());
    assert_eq!(&ours["remark"], "a\u{fffd}b");
    assert_eq!(java::decode(invalid).ok(), (!java::is_5x()).then_some(ours));
}

fn json(members: &[u8]) -> Bytes {
    frame(
        Header::Json,
        &[br#"{"code":1,"opaque":1,"#, members, b"}"].concat(),
    )
}

/// A request with code 1 and no remark, whose header goes on with `ext`.
fn binary(ext: &[u8]) -> Bytes {
    frame(Header::Binary, &[&[0, 1], &[0; 15][..], ext].concat())
}

fn frame(format: Header, header: &[u8]) -> Bytes {
    let body = b"body";
    let shape = u32::from(format == Header::Binary) << 24 | header.len() as u32;
    let prefix = [(4 + header.len() + body.len()) as u32, shape].map(u32::to_be_bytes);
    [prefix.as_flattened(), header, body].concat().into()
}
