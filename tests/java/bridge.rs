use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use ringwire::java::{
    Array, BigDecimal, Date, Format, List, Map, Object, Reader, Value, from_value, to_value,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::support::{FORMATS, hessian, named, write_all};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename = "peer.Generator$Colour", rename_all = "UPPERCASE")]
enum Colour {
    Red,
    Blue,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename = "peer.Generator$Named#1")]
struct Named {
    name: String,
    id: i64,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename = "peer.Generator$User#-2")]
pub struct User {
    #[serde(rename = "super")]
    named: Named,
    active: bool,
    level: u8,
    rank: i16,
    initial: char,
    age: i32,
    ratio: f32,
    score: f64,
    boss: Option<i64>,
    colour: Colour,
    born: Date,
    balance: BigDecimal,
    photo: Bytes,
    marks: Array<i32>,
    extra: Value,
}

/// The user that the Java peers write.
pub fn bo() -> User {
    User {
        named: Named {
            name: "Bo".into(),
            id: 7,
        },
        active: false,
        level: 255,
        rank: 0,
        initial: 'B',
        age: 0,
        ratio: 0.5,
        score: 0.0,
        boss: None,
        colour: Colour::Blue,
        born: Date(86_400_000),
        balance: BigDecimal("19.90".into()),
        photo: Bytes::from_static(&[1, 255]),
        marks: Array(vec![3, 4]),
        extra: Value::Null,
    }
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Thrown {
    pub detail_message: String,
    pub cause: Option<Box<Thrown>>,
    pub stack_trace: Vec<Frame>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Frame {
    method_name: String,
    line_number: i32,
}

/// The exception that the Java peers write.
pub fn thrown() -> Thrown {
    let inner = Thrown {
        detail_message: "inner".into(),
        cause: None,
        stack_trace: vec![],
    };
    let frame = Frame {
        method_name: "hi".into(),
        line_number: 12,
    };
    Thrown {
        detail_message: "outer".into(),
        cause: Some(Box::new(inner)),
        stack_trace: vec![frame],
    }
}

fn assert_maps<T: Debug + PartialEq + Serialize + DeserializeOwned>(
    rust: T,
    java: impl Into<Value>,
) {
    let java = java.into();
    assert_eq!(to_value(&rust).unwrap(), java);
    assert_eq!(from_value::<T>(&java).unwrap(), rust);
}

fn error_of<T: Debug + DeserializeOwned>(value: impl Into<Value>) -> String {
    from_value::<T>(&value.into()).unwrap_err().to_string()
}

#[test]
fn java_objects_fill_structs() {
    for line in ["hessian-3.2", "hessian-4.0"] {
        let reader = |name| Reader::new(Format::Hessian2, named(line, name));
        assert_eq!(reader("user").read::<User>().unwrap(), bo());
        assert_eq!(reader("exception").read::<Thrown>().unwrap(), thrown());

        let mut wrapped = reader("wrapped");
        assert_eq!(
            wrapped.read::<String>().unwrap(),
            "00000000-0000-0001-0000-000000000002"
        );
        assert_eq!(wrapped.read::<Date>().unwrap(), Date(1500));
        assert_eq!(wrapped.read::<BTreeMap<String, i32>>().unwrap()["day"], 29);
    }
}

#[test]
fn a_struct_survives_every_format() {
    for format in FORMATS {
        let body = write_all(format, &[to_value(&bo()).unwrap()]).unwrap();
        assert_eq!(
            Reader::new(format, body.into()).read::<User>().unwrap(),
            bo()
        );
    }
}

#[test]
fn rust_types_have_java_counterparts() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(rename = "java.util.TreeSet")]
    struct Sorted(BTreeSet<i32>);
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Id(u32);

    assert_maps((), Value::Null);
    assert_maps(Id(7), 7_i64);
    assert_maps(Date(5), Value::Date(5));
    assert_maps(
        Colour::Red,
        Object::enum_constant("peer.Generator$Colour", "RED"),
    );
    assert_maps(
        BigDecimal("1.50".into()),
        Object::new("java.math.BigDecimal", [("value", "1.50")]),
    );
    assert_maps((1, "a".to_owned()), List::new([Value::Int(1), "a".into()]));
    assert_maps(Array::<i64>(vec![]), List::typed("[long", [0_i64; 0]));
    assert_maps(Sorted([1].into()), List::typed("java.util.TreeSet", [1]));
    assert_maps(BTreeMap::from([(1, true)]), Map::new([(1, true)]));
}

#[test]
fn an_enum_with_data_is_chosen_by_class() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Shape {
        #[serde(rename = "a.Circle#9")]
        Circle { radius: i32 },
        #[serde(rename = "peer.Generator$Named")]
        Named(Named),
    }

    assert_maps(
        Shape::Circle { radius: 2 },
        Object::new("a.Circle", [("radius", 2)]),
    );
    let named = Object::new(
        "peer.Generator$Named",
        [("name", Value::from("Bo")), ("id", 7_i64.into())],
    );
    assert_maps(Shape::Named(bo().named), named);
    assert!(
        error_of::<Shape>(Object::new("a.Square", [("side", 2)]))
            .contains("unknown variant `a.Square`")
    );
}

#[test]
fn a_variant_never_arrives_as_another() {
    #[derive(Debug, Serialize, Deserialize)]
    struct Person {
        name: String,
    }

    #[derive(Debug, Serialize, Deserialize)]
    enum Who {
        Person(Person),
        Admin(Person),
        #[serde(rename = "a.Other")]
        Other(Named),
    }

    let person = |name: &str| Person { name: name.into() };
    for misnamed in [Who::Admin(person("Bo")), Who::Other(bo().named)] {
        assert!(
            to_value(&misnamed)
                .unwrap_err()
                .to_string()
                .contains("named for that class")
        );
    }
    assert!(matches!(
        from_value(&to_value(&Who::Person(person("Admin"))).unwrap()),
        Ok(Who::Person(_))
    ));
    assert!(error_of::<Who>(Object::new("a.B", [("name", "Admin")])).contains("a variant's class"));
    assert!(error_of::<Result<String, String>>("Err").contains("a variant's class"));
}

#[test]
fn a_field_that_a_subclass_hides_keeps_its_own_value() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(rename = "a.Sub#1")]
    struct Sub {
        #[serde(rename = "super")]
        named: Named,
        id: i64,
    }

    let (named, id) = (bo().named, 99);
    let sub = Sub { named, id };
    for format in FORMATS {
        let body = write_all(format, &[to_value(&sub).unwrap()]).unwrap();
        assert_eq!(Reader::new(format, body.into()).read::<Sub>().unwrap(), sub);
    }
}

#[test]
fn an_exception_that_names_itself_has_no_cause_also_beside_a_hidden_field() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Base {
        cause: Option<Box<Base>>,
        id: i64,
    }

    #[derive(Deserialize)]
    struct Sub {
        #[serde(rename = "super")]
        base: Base,
        id: i64,
    }

    // The fields are id = 1, id = 2, and a cause that refers to the object.
    let thrown = hessian("43 05612e537562 93 026964 026964 056361757365 60 91 92 5190");
    let Sub { base, id } = from_value(&thrown).unwrap();
    assert_eq!((base.cause, base.id + id), (None, 3));
}

#[test]
fn a_value_inside_a_serde_type_crosses_whole() {
    let cyclic = hessian("71 075b6f626a656374 5190");
    let list = to_value(&vec![cyclic.clone(), Value::Null]).unwrap();
    let back: Vec<Value> = from_value(&list).unwrap();
    assert!(back[0].is_same(&cyclic) && back[1].is_null());
}

#[test]
fn reading_converts_what_it_can_keep() {
    assert_eq!(from_value::<i64>(&5.into()).unwrap(), 5);
    assert_eq!(from_value::<i32>(&(-2.0).into()).unwrap(), -2);
    assert_eq!(from_value::<i32>(&true.into()).unwrap(), 1);
    assert_eq!(from_value::<f64>(&5_i64.into()).unwrap(), 5.0);
    assert!(from_value::<bool>(&1.into()).unwrap());
    assert_eq!(from_value::<String>(&2.0.into()).unwrap(), "2.0");
    assert_eq!(from_value::<Colour>(&"RED".into()).unwrap(), Colour::Red);
    assert_eq!(
        from_value::<Vec<u8>>(&Bytes::from_static(&[200]).into()).unwrap(),
        [200]
    );
    let generic = Map::new([("class", "x"), ("id", "7"), ("name", "Bo")]);
    assert_eq!(from_value::<Named>(&generic.into()).unwrap(), bo().named);
}

#[test]
fn what_would_change_a_value_is_an_error() {
    let named = Object::new("N", [("name", "Bo".into()), ("id", Value::Null)]);
    assert_eq!(error_of::<Named>(named), "expected i64, found null at $.id");
    assert_eq!(
        error_of::<bool>(Value::Null),
        "expected a boolean, found null"
    );
    assert_eq!(error_of::<f64>(Value::Null), "expected f64, found null");
    assert_eq!(error_of::<bool>(2), "expected a boolean, found an int");
    assert_eq!(error_of::<i32>(-2.9), "expected i32, found a double");
    assert_eq!(
        error_of::<f32>(16_777_217),
        "16777217 is too precise for f32"
    );
}

#[test]
fn errors_name_the_place_and_the_cause() {
    let named = Object::new("N", [("id", Value::from(List::new([1])))]);
    let teams = Map::new([("a\nb", List::new([named]))]);
    assert_eq!(
        error_of::<BTreeMap<String, Vec<Named>>>(teams),
        r"expected i64, found a list at $.a\nb[0].id"
    );
    assert_eq!(
        error_of::<Named>(Object::new("N", [("id", 1)])),
        "missing field `name`"
    );
    assert_eq!(
        error_of::<i32>(1_i64 << 40),
        "invalid value: integer `1099511627776`, expected i32"
    );
    assert_eq!(error_of::<i64>(f64::NAN), "expected i64, found a double");
    assert_eq!(
        error_of::<Date>(Value::Null),
        "expected java.util.Date, found null"
    );
    assert!(error_of::<(i32,)>(List::new([1, 2])).starts_with("invalid length 2"));
    assert!(error_of::<Colour>("\u{1b}".repeat(10_000)).len() < 3000);
    assert_eq!(
        to_value(&[u64::MAX]).unwrap_err().to_string(),
        "18446744073709551615 does not fit a Java long at $[0]"
    );
}

#[test]
fn dates_convert_to_system_time_on_both_sides_of_1970() {
    let span = Duration::from_millis(1500);
    for (date, time) in [
        (Date(1500), UNIX_EPOCH + span),
        (Date(-1500), UNIX_EPOCH - span),
    ] {
        assert_eq!((Date::from(time), SystemTime::from(date)), (date, time));
    }
    assert!(SystemTime::from(Date(i64::MIN)) < SystemTime::from(Date(i64::MAX)));
}

#[test]
fn what_does_not_fit_an_array_or_a_float_is_not_cut_down() {
    let array = |len| from_value::<[u8; 16]>(&Bytes::from(vec![7; len]).into());
    assert_eq!(array(16).unwrap(), [7; 16]);
    assert!(array(20).unwrap_err().to_string().contains("length 20"));

    let float = |number: f64| from_value::<f32>(&number.into());
    assert!(float(-1e300).is_err());
    assert_eq!(float(0.1).unwrap(), 0.1);
    assert_eq!(float(f64::INFINITY).unwrap(), f32::INFINITY);
}

#[test]
fn a_string_converts_alike_whether_it_was_read_or_made() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Wrapper(String);
    type Row = (
        u8,
        f64,
        bool,
        char,
        Colour,
        Option<String>,
        Wrapper,
        Bytes,
        Value,
    );

    let texts = [
        "200", "1.5", "true", "c", "RED", "some", "inner", "bytes", "any",
    ];
    for wrong in 0..=texts.len() {
        let spoil = |(index, text)| if index == wrong { "wrong" } else { text };
        let made = [List::new(texts.into_iter().enumerate().map(spoil)).into()];
        let body = write_all(Format::Hessian2, &made).unwrap();
        let read = Reader::new(Format::Hessian2, body.into()).read::<Row>();
        assert_eq!(read.is_ok(), wrong > 4);
        let [read, made] = [read, from_value(&made[0])].map(|it| it.map_err(|it| it.to_string()));
        assert_eq!(read, made);
    }
}

#[test]
fn a_serialize_that_goes_on_after_an_error_inside_an_item_fails() {
    struct Careless;
    impl Serialize for Careless {
        fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
            let mut list = to.serialize_seq(None)?;
            _ = serde::ser::SerializeSeq::serialize_element(&mut list, &[1, u64::MAX]);
            serde::ser::SerializeSeq::end(list)
        }
    }
    let error = to_value(&Careless).unwrap_err();
    assert!(error.to_string().contains("after an error"), "{error}");
}

#[test]
fn a_struct_can_deny_unknown_fields() {
    #[derive(Debug, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Strict {
        #[serde(alias = "key")]
        id: Option<i32>,
    }

    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Child {
        #[serde(rename = "super")]
        parent: Strict,
        age: i32,
    }

    let object = |fields: &[&'static str]| {
        Value::from(Object::new("a.A", fields.iter().map(|&name| (name, 1))))
    };
    let map = |keys: &[&'static str]| Value::from(Map::new(keys.iter().map(|&key| (key, 1))));
    for value in [object(&["id"]), object(&["key"]), map(&["class", "id"])] {
        assert_eq!(from_value::<Strict>(&value).unwrap().id, Some(1));
    }
    for value in [object(&["age"]), map(&["class", "id", "age"])] {
        let error = from_value::<Vec<Strict>>(&List::new([value]).into()).unwrap_err();
        let error = error.to_string();
        assert!(
            error.contains("unknown field `age`") && error.ends_with("at $[0]"),
            "{error}"
        );
    }
    let child: Child = from_value(&object(&["id", "age"])).unwrap();
    assert_eq!((child.parent.id, child.age), (Some(1), 1));
}
