//! Ext fields as numbers and structs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::*;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Pull<'a> {
    topic: &'a str,
    queue_offset: Offset,
    suspend: bool,
    expression_type: Expression,
    max_msg_bytes: Option<u32>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Offset(i64);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Expression {
    Tag,
    Sql92,
}

const PULL: Pull<'static> = Pull {
    topic: "订单\u{1}\"",
    queue_offset: Offset(i64::MIN),
    suspend: true,
    expression_type: Expression::Sql92,
    max_msg_bytes: None,
};

fn pull() -> Command {
    Command::new(11).with_ext_from(&PULL).unwrap()
}

#[test]
fn a_struct_is_written_as_the_text_that_java_expects() {
    let command = Command::new(11)
        .with_ext("maxMsgBytes", 1)
        .with_ext_from(&PULL)
        .unwrap();
    assert_eq!(
        fields(&command),
        [
            ("topic", PULL.topic),
            ("queueOffset", "-9223372036854775808"),
            ("suspend", "true"),
            ("expressionType", "SQL92"),
        ],
    );
}

#[test]
fn floats_cross_exactly() {
    let floats = BTreeMap::from([(1, 110.00000000000001), (2, 916.9871587083969)]);
    let command = Command::new(1).with_body_from(&floats).unwrap();
    assert_eq!(command.body_as::<BTreeMap<i32, f64>>().unwrap(), floats);
    let floats = BTreeMap::from([(1, f64::NAN), (2, f64::NEG_INFINITY)]);
    let read: BTreeMap<String, f64> = command.with_ext_from(&floats).unwrap().ext_as().unwrap();
    assert!(read["1"].is_nan() && read["2"] == f64::NEG_INFINITY);
}

#[test]
fn scalars_are_spelled_as_in_json() {
    #[derive(Serialize)]
    struct Scalars {
        whole: f64,
        tenth: f32,
        infinite: f64,
        letter: char,
        large: u128,
        nothing: (),
        #[serde(flatten)]
        numbered: BTreeMap<i8, bool>,
    }
    let scalars = Scalars {
        whole: 1.0,
        tenth: 0.1,
        infinite: f64::INFINITY,
        letter: 'é',
        large: 1 << 64,
        nothing: (),
        numbered: [(-1, false), (2, true)].into(),
    };
    assert_eq!(
        fields(&Command::new(1).with_ext_from(&Some(scalars)).unwrap()),
        [
            ("whole", "1.0"),
            ("tenth", "0.1"),
            ("infinite", "Infinity"),
            ("letter", "é"),
            ("large", "18446744073709551616"),
            ("-1", "false"),
            ("2", "true")
        ],
    );
}

#[test]
fn several_types_are_read_from_one_command() {
    #[derive(Deserialize)]
    struct Route {
        bname: String,
        weight: Option<f64>,
    }
    for format in FORMATS {
        let command = carried(format, &pull().with_ext("bname", 7).with_ext("weight", 0.5));
        assert_eq!(command.ext_as(), Ok(PULL));
        let route: Route = command.ext_as().unwrap();
        assert_eq!((&*route.bname, route.weight), ("7", Some(0.5)));
        assert_eq!(command.ext_as::<BTreeMap<&str, &str>>().unwrap().len(), 6);
        assert_eq!(command.parse_ext("queueOffset"), Ok(i64::MIN));
    }
}

#[test]
fn a_missing_field_is_named() {
    let command = Command::new(11);
    for error in [
        command.ext("topic").unwrap_err(),
        command.parse_ext::<u8>("topic").unwrap_err(),
        command.ext_as::<Pull>().unwrap_err(),
    ] {
        assert_eq!(error.to_string(), "ext field `topic` is missing");
    }
}

#[test]
fn a_bad_value_is_named_and_quoted() {
    let command = pull().with_ext("maxMsgBytes", "1\n");
    for error in [
        command.parse_ext::<u32>("maxMsgBytes").unwrap_err(),
        command.ext_as::<Pull>().unwrap_err(),
    ] {
        assert_eq!(
            error.to_string(),
            r#"ext field `maxMsgBytes` cannot be "1\n": invalid digit found in string"#,
        );
    }
    let command = pull().with_ext("expressionType", "tag");
    assert_eq!(
        command.ext_as::<Pull>().unwrap_err().to_string(),
        r#"ext field `expressionType` cannot be "tag": expected one of TAG, SQL92"#,
    );
}

#[test]
fn errors_hold_little_of_what_a_peer_sent() {
    #[derive(Debug, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Strict {}

    let long = format!("\x1b\n{}", "é".repeat(10_000));
    let only = Command::new(1).with_ext(&long, &long);
    for error in [
        pull()
            .with_ext("expressionType", &long)
            .ext_as::<Pull>()
            .unwrap_err(),
        pull()
            .with_ext("suspend", &long)
            .ext_as::<Pull>()
            .unwrap_err(),
        only.ext_as::<Strict>().unwrap_err(),
        only.ext_as::<BTreeMap<String, char>>().unwrap_err(),
        only.ext_as::<BTreeMap<String, Vec<u8>>>().unwrap_err(),
    ] {
        let text = error.to_string();
        assert!(
            text.chars().count() < 200 && text.contains(r"\u{1b}\néé"),
            "{text}"
        );
    }
}

#[test]
fn only_flat_structs_and_maps_can_be_written() {
    let error = Command::new(1)
        .with_ext_from(&BTreeMap::from([("ids", [1, 2])]))
        .unwrap_err();
    assert_eq!(error.to_string(), "ext field `ids` is not a single value");
    let mut command = Command::new(1);
    let nested = serde_json::json!({"a": 1, "b": {"c": 2}, "d": 3});
    assert!(command.set_ext_from(&nested).is_err());
    assert_eq!(fields(&command), [("a", "1"), ("d", "3")]);
    let error = Command::new(1).with_ext_from(&5).unwrap_err();
    assert!(error.to_string().contains("a struct or a map"), "{error}");
}

#[test]
fn raw_json_is_written_as_what_it_holds() {
    let raw = |json: &str| serde_json::value::RawValue::from_string(json.into()).unwrap();
    let whole = Command::new(1).with_ext_from(&raw(r#"{"topic": "t", "id": 3}"#));
    assert_eq!(whole.unwrap().ext("id").unwrap(), "3");
    let members = BTreeMap::from([("a", raw("1.50")), ("b", raw(r#""x""#)), ("c", raw("null"))]);
    let command = Command::new(1).with_ext_from(&members).unwrap();
    assert_eq!(fields(&command), [("a", "1.50"), ("b", "x")]);
    let nested = BTreeMap::from([("a", raw("[1]"))]);
    let error = Command::new(1).with_ext_from(&nested).unwrap_err();
    assert_eq!(error.to_string(), "ext field `a` is not a single value");
}

#[test]
fn a_body_of_the_wrong_type_is_not_quoted() {
    let command = Command::new(0).with_body(r#"["{\"password\":\"a\", expected sesame\"}"]"#);
    let error = command.body_as::<Vec<u8>>().unwrap_err().to_string();
    assert!(
        error.contains("invalid type: a string, expected u8 at line 1"),
        "{error}"
    );
}
