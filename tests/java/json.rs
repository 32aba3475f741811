use bytes::Bytes;
use ringwire::java::{Error, List, Map, Object, Value};

use crate::support::hessian;

fn cast(java_type: &str, json: &str) -> Result<Value, Error> {
    serde_json::from_str::<Value>(json).unwrap().cast(java_type)
}

fn printed(value: impl Into<Value>) -> String {
    serde_json::to_string(&value.into()).unwrap()
}

#[test]
fn json_takes_its_declared_type() {
    let cases: [(&str, &str, Value); 15] = [
        ("long", "1", 1_i64.into()),
        ("java.lang.Short", "1", 1_i16.into()),
        ("double", "1", 1.0.into()),
        ("char", r#""a""#, Value::Char(97)),
        ("java.lang.String", "null", Value::Null),
        (
            "java.lang.Object",
            "[1, 5000000000]",
            List::new([Value::Int(1), Value::Long(5_000_000_000)]).into(),
        ),
        ("java.util.Date", "60000", Value::Date(60_000)),
        (
            "java.math.BigDecimal",
            r#""1.10""#,
            Object::new("java.math.BigDecimal", [("value", "1.10")]).into(),
        ),
        (
            "byte[]",
            "[1, 255, -1]",
            Bytes::from_static(&[1, 255, 255]).into(),
        ),
        (
            "long[][]",
            "[[1]]",
            List::typed("[[long", [List::typed("[long", [1_i64])]).into(),
        ),
        (
            "java.lang.String[]",
            r#"["a"]"#,
            List::typed("[string", ["a"]).into(),
        ),
        (
            "java.util.Set<java.lang.Long>",
            "[1]",
            List::typed("java.util.HashSet", [1_i64]).into(),
        ),
        (
            "java.util.Map<Long, java.util.List<Long>>",
            r#"{"1": [2]}"#,
            Map::new([(1_i64, List::new([2_i64]))]).into(),
        ),
        (
            "a.Colour",
            r#""RED""#,
            Object::enum_constant("a.Colour", "RED").into(),
        ),
        (
            "a.User",
            r#"{"pet": {"class": "a.Cat", "age": 3}}"#,
            Object::new("a.User", [("pet", Object::new("a.Cat", [("age", 3)]))]).into(),
        ),
    ];
    for (java_type, json, expected) in cases {
        assert_eq!(cast(java_type, json).unwrap(), expected, "{java_type}");
    }
}

#[test]
fn json_that_does_not_fit_its_type_is_refused() {
    for (java_type, json, message) in [
        ("int", "null", "expected int, found null"),
        (
            "int[]",
            r#"[1, "x"]"#,
            "expected i32, found a string at $[1]",
        ),
        (
            "java.util.List",
            "{}",
            "expected java.util.List, found a map",
        ),
        ("a.User", "1", "expected a.User, found an int"),
        ("int", "1.5", "1.5 is no int"),
        ("int", "true", "true is no int"),
        ("int[]", "[2.0, 1.5]", "1.5 is no int at $[1]"),
        ("byte[]", "[1.5]", "1.5 is no byte at $[0]"),
        ("byte[]", "[null]", "expected byte, found null at $[0]"),
        ("String", "true", "true is no String"),
        ("boolean", "2", "expected boolean, found an int"),
        ("float", "1e300", "1e300 is out of range for f32"),
        (
            "java.math.BigDecimal",
            "true",
            "true is no java.math.BigDecimal",
        ),
        (
            "java.math.BigDecimal",
            r#""NaN""#,
            r#"expected a java.math.BigDecimal, such as "19.90""#,
        ),
        (
            "java.sql.Date",
            r#""today""#,
            r#"expected a java.sql.Date in milliseconds since 1970, such as "1709211909000""#,
        ),
        ("a.Day", r#""2020-01-01""#, "expected a.Day, found a string"),
    ] {
        assert_eq!(cast(java_type, json).unwrap_err().to_string(), message);
    }
}

#[test]
fn objects_print_with_their_class_and_parse_back() {
    let user = Object::new(
        "a.User",
        [
            ("name", Value::from("Bo")),
            ("tags", List::new([true]).into()),
        ],
    );
    let json = printed(user.clone());
    assert_eq!(json, r#"{"class":"a.User","name":"Bo","tags":[true]}"#);
    assert_eq!(cast("java.lang.Object", &json).unwrap(), user.into());
}

#[test]
fn keys_that_json_lacks_print_as_pairs() {
    assert_eq!(printed(Map::new([(1, Value::Date(5))])), r#"{"1":5}"#);
    assert_eq!(printed(Map::new([(List::new([1]), 2)])), "[[[1],2]]");
}

#[test]
fn a_cycle_prints_as_the_path_of_its_first_mention() {
    assert_eq!(printed(hessian("79 5190")), r#"[{"$ref":"$"}]"#);
    assert_eq!(
        printed(hessian("48 016b 7a 4e 79 5192 5a")),
        r#"{"k":[null,[{"$ref":"$.k[1]"}]]}"#
    );
    assert_eq!(printed(hessian("7a 7991 5191")), "[[1],[1]]");
}
