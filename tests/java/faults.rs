//! Values that are easy to get wrong, each with the bytes or the text that Java has for it.

use ringwire::java::{Format, List, Map, Object, Value, from_json, from_value};

use crate::support::{FORMATS, hessian, named, read_all, unhex, write_all};

fn argument(java_type: &str, json: &str) -> Value {
    from_json(java_type, json.as_bytes()).unwrap().value
}

fn refusal(java_type: &str, json: &str) -> String {
    from_json(java_type, json.as_bytes())
        .unwrap_err()
        .to_string()
}

/// What a peer reads in `format`.
fn sent(format: Format, value: Value) -> Value {
    read_all(format, write_all(format, &[value]).unwrap())
        .unwrap()
        .remove(0)
}

fn stream(object: &str) -> Value {
    let body = unhex(&format!("aced0005 770101 {object}"));
    read_all(Format::ObjectStream, body).unwrap().remove(0)
}

fn printed(value: &Value) -> String {
    serde_json::to_string(value).unwrap()
}

#[test]
fn numbers_are_sent_as_they_were_typed() {
    for (java_type, json, bytes) in [
        ("double", "449.49106478873813", "44 407c17db66c07d8f"),
        ("double", "-0.0", "44 8000000000000000"),
        ("double", r#""-Infinity""#, "44 fff0000000000000"),
        ("float", "99.8", "5f 000185d8"),
        ("java.util.List<Float>", "[99.80]", "79 5f 000185d8"),
        ("long", "9007199254740993.0", "4c 0020000000000001"),
        ("long", "1e18", "4c 0de0b6b3a7640000"),
        ("long", "-1.234567890123457e18", "4c eeddef0b82167e18"),
        ("java.util.Date", "1e18", "4a 0de0b6b3a7640000"),
        ("double", "1e18", "44 43abc16d674ec800"),
        ("Object", "1e18", "44 43abc16d674ec800"),
        ("int", "1e1", "9a"),
        ("Object", "1.50", "5f 000005dc"),
        ("char[]", r#""ab""#, "02 6162"),
    ] {
        let body = write_all(Format::Hessian2, &[argument(java_type, json)]).unwrap();
        assert_eq!(body, unhex(bytes), "{java_type}:{json}");
    }
    for format in FORMATS {
        for digits in ["12345678901234567890.12", "1.50", "5", "1E+3"] {
            let decimal = sent(format, argument("java.math.BigDecimal", digits));
            assert_eq!(decimal.get("value"), Some(digits.into()));
        }
    }
    let nearest = argument("float", "7.038531e-26");
    assert_eq!(nearest, Value::Float(7.038531e-26));
    let read = from_value::<f32>(&sent(Format::Hessian2, nearest));
    assert_eq!(read.unwrap(), 7.038531e-26);
}

#[test]
fn numbers_print_as_java_prints_them() {
    for (bytes, json) in [
        ("71 06 5b666c6f6174 44 4058f33340000000", "[99.8]"),
        ("44 7ff8000000000000", r#""NaN""#),
        ("79 44 7ff0000000000000", r#"["Infinity"]"#),
    ] {
        assert_eq!(printed(&hessian(bytes)), json);
    }
}

#[test]
fn the_jdks_classes_print_as_their_text() {
    let date = stream(
        "7372 000d 6a6176612e74696d652e536572 955d84ba1b2248b2 0c0000 7870 7707 03000007e8021d 78",
    );
    assert_eq!(
        printed(&date),
        r#"{"class":"java.time.LocalDate","value":"2024-02-29"}"#
    );
    assert_eq!(format!("{date:?}"), r#"java.time.LocalDate "2024-02-29""#);

    for (class, json) in [
        ("java.time.LocalDateTime", r#""2024-02-29T13:05:09""#),
        ("java.time.Instant", r#""2024-02-29T13:05:09Z""#),
        ("java.time.Duration", r#""PT1M30S""#),
        ("java.util.Calendar", "1709211909000"),
        ("java.sql.Timestamp", "1709211909000"),
        ("java.util.Locale", r#""en_US""#),
        ("java.math.BigInteger", r#""18446744073709551617""#),
    ] {
        for format in FORMATS {
            let read = sent(format, argument(class, json));
            assert_eq!(
                printed(&read),
                format!(r#"{{"class":"{class}","value":{json}}}"#)
            );
        }
    }
}

#[test]
fn a_generic_replys_map_of_getters_is_the_value_that_it_came_from() {
    let getters = [
        ("class", Value::from("java.time.Instant")),
        ("epochSecond", 1.into()),
        ("nano", 0.into()),
    ];
    let instant = Value::from(Map::new(getters));
    assert_eq!(
        from_value::<String>(&instant).unwrap(),
        "1970-01-01T00:00:01Z"
    );
    assert_eq!(
        printed(&instant),
        r#"{"class":"java.time.Instant","value":"1970-01-01T00:00:01Z"}"#
    );
}

#[test]
fn hessian_gets_the_objects_that_it_expects() {
    let object = |class: &str, fields: &[(&str, Value)]| {
        let class = class.replace('~', "com.alibaba.com.caucho.hessian.io");
        Value::from(Object::new(class, fields.to_vec()))
    };
    let date = [
        ("year", 2024.into()),
        ("month", 2.into()),
        ("day", 29.into()),
    ];
    let duration = [("seconds", 90_i64.into()), ("nanos", 0.into())];
    let integer = [
        ("signum", 1.into()),
        ("mag", List::typed("[int", [1, 0, 1]).into()),
    ];
    for (java_type, json, expected) in [
        (
            "java.time.LocalDate",
            r#""2024-02-29""#,
            object("~.java8.LocalDateHandle", &date),
        ),
        (
            "java.time.Duration",
            r#""PT90S""#,
            object("~.java8.DurationHandle", &duration),
        ),
        (
            "java.util.Locale",
            r#""en_US""#,
            object("~.LocaleHandle", &[("value", "en_US".into())]),
        ),
        (
            "java.sql.Timestamp",
            "5",
            object("java.sql.Timestamp", &[("value", Value::Date(5))]),
        ),
        (
            "java.math.BigInteger",
            "18446744073709551617",
            object("java.math.BigInteger", &integer),
        ),
    ] {
        assert_eq!(sent(Format::Hessian2, argument(java_type, json)), expected);
    }
}

#[test]
fn arrays_and_collections_keep_their_classes() {
    for (format, java_type, json, name) in [
        (
            Format::ObjectStream,
            "Integer[]",
            "[1,2]",
            "[Ljava.lang.Integer;",
        ),
        (Format::ObjectStream, "char[]", r#""ab""#, "\x02[C"),
        (
            Format::Hessian2,
            "java.util.List<Integer[]>",
            "[[1]]",
            "[java.lang.Integer",
        ),
        (
            Format::Hessian2,
            "java.util.EnumSet<a.Color>",
            r#"["RED"]"#,
            "EnumSetHandler",
        ),
        (
            Format::ObjectStream,
            "java.util.SortedSet",
            "[]",
            "java.util.TreeSet",
        ),
    ] {
        let body = write_all(format, &[argument(java_type, json)]).unwrap();
        assert!(String::from_utf8_lossy(&body).contains(name), "{java_type}");
    }
    for (java_type, json) in [
        (
            "java.util.EnumSet<a.Color>",
            r#"[{"class":"a.Color","name":"RED"}]"#,
        ),
        ("java.util.EnumSet<a.Color>", "[]"),
        ("com.google.common.collect.ImmutableList", r#"["x","y"]"#),
        ("com.google.common.collect.ImmutableMap", r#"{"k":1,"l":2}"#),
    ] {
        for format in FORMATS {
            let value = argument(java_type, json);
            assert_eq!(sent(format, value.clone()), value);
            assert_eq!(printed(&value), json);
        }
    }
}

#[test]
fn a_field_can_state_its_type() {
    let fields = r#"{
        "at": {"class": "java.util.Date", "value": 1709211909000},
        "raw": {"class": "byte[]", "value": [1, 2]},
        "names": {"class": "java.util.Map<Long,String>", "value": {"7": "x"}},
        "paid": true, "note": null}"#;
    let read = from_json("a.Bill", fields.as_bytes()).unwrap();
    let expected = [
        ("at", Value::Date(1_709_211_909_000)),
        ("raw", unhex("0102").into()),
        ("names", Map::new([(7_i64, "x")]).into()),
        ("paid", true.into()),
        ("note", Value::Null),
    ];
    assert_eq!(read.value, Object::new("a.Bill", expected).into());
    assert!(read.generic.is_none());
    assert_eq!(
        argument("Object", r#"{"class": "a.Box", "value": 5}"#),
        Object::new("a.Box", [("value", 5)]).into()
    );
}

#[test]
fn a_stated_type_narrows_the_declared_one_and_cannot_contradict_it() {
    let stated = |class, value| format!(r#"{{"class":"{class}","value":{value}}}"#);
    for (declared, class, value, same_as) in [
        (
            "java.util.Date",
            "java.sql.Timestamp",
            "5",
            "java.sql.Timestamp",
        ),
        (
            "java.time.ZoneId",
            "java.time.ZoneOffset",
            r#""Z""#,
            "java.time.ZoneOffset",
        ),
        ("long", "Long", "5", "long"),
        (
            "java.util.Set<Long>",
            "java.util.TreeSet",
            "[1]",
            "java.util.TreeSet<Long>",
        ),
        (
            "java.util.Map<Boolean,Long>",
            "java.util.Map",
            "[[true,1]]",
            "java.util.Map<Boolean,Long>",
        ),
    ] {
        assert_eq!(
            argument(declared, &stated(class, value)),
            argument(same_as, value)
        );
    }
    for (declared, class, value) in [
        ("java.time.LocalDate", "java.time.Duration", r#""PT1S""#),
        ("java.sql.Timestamp", "java.util.Date", "5"),
        ("long", "String", r#""x""#),
        ("long", "long[]", "[1]"),
        ("java.util.Set<Long>", "Long", "1"),
    ] {
        assert_eq!(
            refusal(
                &format!("{declared}[]"),
                &format!("[{}]", stated(class, value))
            ),
            format!("expected {declared}, found the class {class} at $[0]")
        );
    }
    assert_eq!(
        refusal("int", &stated("Integer", "null")),
        "expected int, found null"
    );
}

#[test]
fn a_map_that_looks_like_a_reference_is_taken_back_as_a_map() {
    let map = Value::from(Map::new([("$ref", "$")]));
    assert_eq!(argument("java.util.Map", &printed(&map)), map);
    let list = Value::from(List::new([map]));
    assert_eq!(argument("Object", &printed(&list)), list);
}

#[test]
fn a_whole_number_is_not_rounded_however_it_is_spelled() {
    let big = |digits| from_value::<f64>(&argument("java.math.BigInteger", digits));
    assert_eq!(big("-18446744073709551616").unwrap(), -(2_f64.powi(64)));
    assert_eq!(big("0").unwrap(), 0.0);
    let error = big("18446744073709551617").unwrap_err().to_string();
    assert_eq!(error, "18446744073709551617 is too precise for f64");
    assert!(refusal("float", r#""16777217""#).contains("too precise"));
    assert_eq!(
        printed(&List::typed("[float", [1e300]).into()),
        printed(&List::new([1e300]).into())
    );
}

#[test]
fn a_big_integer_that_java_could_not_make_is_no_number() {
    for (signum, words) in [(0, vec![5]), (-1, vec![]), (1, vec![0, 5]), (2, vec![5])] {
        let mag = Value::from(List::typed("[int", words));
        let fields = [("signum", signum.into()), ("mag", mag)];
        let integer = Value::from(Object::new("java.math.BigInteger", fields));
        assert!(from_value::<i64>(&integer).is_err(), "{integer:?}");
    }
}

#[test]
fn a_field_that_does_not_calls_for_a_generic_call() {
    let generic = |java_type, json: &str| from_json(java_type, json.as_bytes()).unwrap().generic;
    for field in [
        "1",
        r#""x""#,
        "[]",
        "{}",
        r#"{"class":"java.util.List","value":[1]}"#,
    ] {
        assert!(
            generic("a.Bill[]", &format!(r#"[{{"f":{field}}}]"#)).is_some(),
            "{field}"
        );
    }
    assert!(generic("java.util.Map", r#"{"f":[1.50]}"#).is_none());
    let sum = generic("a.Bill", r#"{"sum":1.50}"#).unwrap().get("sum");
    assert_eq!(sum, Some(argument("java.math.BigDecimal", "1.50")));
}

#[test]
fn what_would_arrive_as_something_else_is_refused() {
    for (java_type, json, message) in [
        (
            "java.net.URI",
            r#""home""#,
            "expected java.net.URI, found a string",
        ),
        ("java.util.Locale", r#""en-US""#, r#"such as "en_US""#),
        (
            "java.time.LocalDate[]",
            r#"["2023-02-29"]"#,
            r#"such as "2024-02-29" at $[0]"#,
        ),
        (
            "java.time.Duration",
            r#"{"seconds":90}"#,
            "expected java.time.Duration, found a map",
        ),
        (
            "Object",
            r#"{"class":"java.time.Duration","s":9}"#,
            "is not made of fields",
        ),
        (
            "java.math.BigInteger",
            "1.5",
            "expected a java.math.BigInteger",
        ),
        ("java.util.Date", r#""2024-02-29""#, "in milliseconds"),
        ("double", "1e999", "out of range"),
        ("double", "9007199254740993", "too precise"),
        ("long", "1e19", "expected i64"),
        ("int", "1e18", "expected i32"),
        ("int", "1.50", "expected i32, found a number"),
        (
            "Object",
            r#"[{"$ref":"$[1]"},[]]"#,
            "nothing came before at $[1] at $[0]",
        ),
        ("Object", &"[".repeat(200), "not JSON"),
        (
            "Object",
            &("[".repeat(200) + &"]".repeat(200)),
            "128 levels",
        ),
    ] {
        let refusal = refusal(java_type, json);
        assert!(refusal.contains(message), "{refusal}");
    }
    let stamp = argument(
        "a.Log",
        r#"{"at":{"class":"java.sql.Timestamp","value":1.5}}"#,
    );
    assert_eq!(
        write_all(Format::Hessian2, &[stamp])
            .unwrap_err()
            .to_string(),
        "Hessian carries a java.sql.Timestamp only to the millisecond at $.at"
    );
}

#[test]
fn a_number_too_long_for_text_stays_in_its_own_format() {
    let huge = read_all(Format::ObjectStream, named("object-stream", "huge-decimal")).unwrap();
    let integer = huge[0].get("intVal").unwrap();
    assert_eq!(sent(Format::ObjectStream, integer.clone()), integer);
    let error = write_all(Format::Hessian2, &[integer]).unwrap_err();
    assert!(error.to_string().contains("too long"), "{error}");

    let endless = format!(r#"{{"class":"int{}","value":[]}}"#, "[]".repeat(100_000));
    assert!(refusal("Object", &endless).contains("1024 bytes"));
}

#[test]
fn a_list_that_hessian_3_emptied_is_an_error() {
    let emptied = Object::new("java.util.CollSer", [("tag", 1)]);
    let page = sent(Format::Hessian2, Map::new([("rows", emptied)]).into());
    let converted = from_value::<serde_json::Value>(&page).unwrap_err();
    for error in [
        converted.to_string(),
        serde_json::to_string(&page).unwrap_err().to_string(),
    ] {
        assert!(error.ends_with("without its elements at $.rows"), "{error}");
    }
}

#[test]
fn a_class_may_write_no_fields() {
    let own = |field, data| {
        format!("7372 0005 612e4f776e 0000000000000001 030001 {field} 7870 {data} 78")
    };
    let (int, object) = ("49 0001 6e", "4c 0001 6e 74 0003 4c413b");
    for (field, data, json) in [
        (int, "74 0002 6869", r#""$written":["hi"]"#),
        (int, "7704 00000007", r#""$written":[[0,0,0,7]]"#),
        (
            int,
            "74000000 74 0002 6869",
            r#""n":1946157056,"$written":["hi"]"#,
        ),
        (object, "7701 07 70", r#""$written":[[7],null]"#),
        (object, "74 0002 6869", r#""n":"hi""#),
    ] {
        let read = stream(&own(field, data));
        assert_eq!(printed(&read), format!(r#"{{"class":"a.Own",{json}}}"#));
        assert_eq!(sent(Format::ObjectStream, read.clone()), read);
    }
}

#[test]
fn no_key_prints_twice() {
    let child = |parents| {
        hessian(&format!(
            "43 07 612e4368696c64 92 026964 026964 60 {parents} 03 6b6964"
        ))
    };
    assert_eq!(printed(&child("4e")), r#"{"class":"a.Child","id":"kid"}"#);
    let both = printed(&child("91"));
    assert_eq!(both, r#"{"class":"a.Child","super.id":1,"id":"kid"}"#);
    assert_eq!(argument("Object", &both), child("91"));

    let alike = Map::new([(Value::Int(1), 2), ("1".into(), 3)]);
    assert_eq!(printed(&alike.into()), r#"[[1,2],["1",3]]"#);
}

#[test]
fn shared_instances_and_cycles_are_taken_back() {
    let cyclic = hessian("48 03612e62 7a 4e 79 5192 016b 5191 5a");
    let json = printed(&cyclic);
    let expected = r#"{"a.b":[null,[{"$ref":"$[\"a.b\"][1]"}]],"k":{"$ref":"$[\"a.b\"]"}}"#;
    assert_eq!(json, expected);
    let back = argument("java.util.Map", &json);
    assert!(back == cyclic && back.get("k").unwrap().is_same(&back.get("a.b").unwrap()));
}
