use bytes::Bytes;
use ringwire::java::{
    BigDecimal, Date, ErrorKind, Format, Limits, List, LocalDate, Map, Object, Reader, Value,
    Writer, from_value, to_value,
};
use serde::{Deserialize, Serialize};

use crate::bridge::{Thrown, User, bo, thrown};
use crate::description::describe;
use crate::support::{named, read_all, unhex, write_all};

const STREAM: Format = Format::ObjectStream;
pub const UUID: &str = "00000000-0000-0001-ffff-fffffffffffe";

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename = "peer.StreamPeer$ConfigEventType", rename_all = "camelCase")]
enum ConfigEventType {
    FindNode,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename = "peer.StreamPeer$Event#208038167977229245")]
struct Event<T> {
    r#type: T,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename = "peer.StreamPeer$FindNodeEvent#476657754177940448")]
pub struct FindNodeEvent {
    #[serde(rename = "super")]
    event: Event<ConfigEventType>,
    nid: Option<i64>,
    heart: Option<i8>,
}

pub fn find_node() -> FindNodeEvent {
    FindNodeEvent {
        event: Event {
            r#type: ConfigEventType::FindNode,
        },
        nid: Some(3),
        heart: Some(1),
    }
}

pub fn boxed() -> [Value; 8] {
    use Value::*;
    [
        Bool(true),
        Byte(-1),
        Short(2),
        Char(99),
        Int(3),
        Long(4),
        Float(0.5),
        Double(0.25),
    ]
}

fn from_jdk(name: &str) -> Vec<Value> {
    read_all(STREAM, named("object-stream", name)).unwrap()
}

/// A body of one object.
fn stream(object: &str) -> Bytes {
    unhex(&format!("aced0005 770101 {object}"))
}

/// A descriptor up to its class annotation.
fn descriptor(name: &str, flags_and_fields: &str) -> String {
    format!(
        "72 {:04x} {} 0000000000000001 {flags_and_fields}",
        name.len(),
        hex::encode(name)
    )
}

#[test]
fn heartbeats_and_empty_replies_are_dubbos_bytes() {
    assert_eq!(
        write_all(STREAM, &[Value::Null]).unwrap(),
        unhex("aced0005 770100")
    );
    assert_eq!(
        write_all(STREAM, &["R".into()]).unwrap(),
        unhex("aced0005 770101 74000152")
    );
    let mut body = Vec::new();
    let mut writer = Writer::new(STREAM, &mut body);
    writer.write_string("2.0.2").unwrap();
    writer.write_byte(2);
    assert_eq!(body, unhex("aced0005 770c 00000005 0005 322e302e32 02"));
}

#[test]
fn a_string_may_straddle_blocks() {
    let mut reader = Reader::new(STREAM, named("object-stream", "request"));
    assert_eq!(reader.read_string().unwrap().unwrap(), "2.0.2");
    assert_eq!(*reader.read_string().unwrap().unwrap(), "\0😀".repeat(130));
    assert_eq!(reader.read_string().unwrap(), None);
    assert_eq!(reader.read_byte().unwrap(), 4);
    assert_eq!(
        reader.read_value().unwrap(),
        Map::new([("path", "endpoint")]).into()
    );
    assert!(reader.is_empty());
}

#[test]
fn the_jdks_objects_fill_structs() {
    assert_eq!(from_value::<User>(&from_jdk("user")[0]).unwrap(), bo());
    assert_eq!(
        from_value::<FindNodeEvent>(&from_jdk("event")[0]).unwrap(),
        find_node()
    );
    assert_eq!(
        from_value::<Thrown>(&from_jdk("exception")[0]).unwrap(),
        thrown()
    );
}

#[test]
fn boxed_numbers_keep_their_types_and_are_written_as_the_jdk_does() {
    assert_eq!(from_jdk("boxed"), boxed());
    assert_eq!(
        write_all(STREAM, &boxed()).unwrap(),
        named("object-stream", "boxed")
    );
}

#[test]
fn value_classes_read_as_they_do_from_hessian() {
    let expected = [
        Object::new("java.util.UUID", [("value", UUID)]).into(),
        "hi".into(),
        Object::new("java.lang.Class", [("name", "java.lang.String")]).into(),
    ];
    let mut read = from_jdk("wrapped");
    assert_eq!(from_value::<Date>(&read.remove(1)).unwrap(), Date(1500));
    assert_eq!(read, expected);
}

#[test]
fn decimals_keep_their_digits_and_scale() {
    let rewritten = |text: &str| {
        let body = write_all(STREAM, &[to_value(&BigDecimal(text.into()))?])?;
        Reader::new(STREAM, body.into()).read::<String>()
    };
    for text in [
        "0",
        "0.00",
        "-19.90",
        "0.000001",
        "1E-7",
        "-1.2E+5",
        "0E+3",
        "1E-2147483647",
    ] {
        assert_eq!(rewritten(text).unwrap(), text);
    }
    assert_eq!(rewritten("+.5e1").unwrap(), "5");
    for text in [
        "",
        "-",
        "1_0",
        "1.2.3",
        "1e",
        "1e-2147483648",
        &"9".repeat(3000),
    ] {
        assert_eq!(
            rewritten(text).unwrap_err().kind(),
            ErrorKind::Unwritable,
            "{text}"
        );
    }
    assert_eq!(from_jdk("huge-decimal")[0].get("scale"), Some(0.into()));
}

#[test]
fn the_jdks_collections_become_lists_and_maps() {
    let (lists, maps) = (from_jdk("lists-of-1-2"), from_jdk("maps-of-k-1"));
    assert_eq!((lists.len(), maps.len()), (17, 10));
    for list in &lists {
        assert_eq!(from_value::<Vec<i32>>(list).unwrap(), [1, 2], "{list:?}");
    }
    for map in &maps {
        assert!(
            map.as_map()
                .is_some_and(|map| map.iter().eq([("k".into(), 1.into())])),
            "{map:?}"
        );
    }

    let red = Value::from(Object::enum_constant("peer.Generator$Colour", "RED"));
    let set = |items: &[Value]| Value::from(List::typed("java.util.LinkedHashSet", items.to_vec()));
    let expected = [
        List::new([0; 0]).into(),
        set(&[]),
        Map::new([(0, 0); 0]).into(),
        List::new([1]).into(),
        set(&[1.into()]),
        set(&[1.into()]),
        List::typed("java.util.EnumSet<peer.Generator$Colour>", [red.clone()]).into(),
        Map::typed("java.util.EnumMap", [(red, 1)]).into(),
    ];
    assert_eq!(from_jdk("small-collections"), expected);
}

#[test]
fn cycles_are_the_same_as_in_hessian() {
    let link = from_jdk("self-reference").remove(0);
    assert!(link.get("next").unwrap().is_same(&link));
    let hessian = read_all(Format::Hessian2, named("hessian-4.0", "self-reference")).unwrap();
    assert_eq!(
        crate::description::describe(&[link]),
        crate::description::describe(&hessian)
    );
}

#[test]
fn a_proxy_is_its_interfaces_and_its_handler() {
    let handler = Object::new("peer.StreamPeer$Handler", [("label", "h")]);
    assert_eq!(
        from_jdk("proxy"),
        [Object::new("$Proxy java.lang.Runnable", [("h", handler)]).into()]
    );
}

#[test]
fn what_a_class_wrote_itself_is_kept_and_only_a_stream_takes_it_back() {
    let values = from_jdk("external");
    let data: Vec<_> = values[0].as_object().unwrap().custom_data().collect();
    assert_eq!(data, [Bytes::from(vec![0; 1030]).into(), "after".into()]);
    assert_eq!(
        read_all(STREAM, write_all(STREAM, &values).unwrap()).unwrap(),
        values
    );
    assert_eq!(
        write_all(Format::Hessian2, &values).unwrap_err().kind(),
        ErrorKind::Unwritable
    );
}

#[test]
fn class_annotations_take_handles_and_a_reset_clears_them() {
    let values = from_jdk("annotated-and-reset");
    assert_eq!(
        from_value::<FindNodeEvent>(&values[3]).unwrap(),
        find_node()
    );
    assert!(values[0].is_same(&values[1]) && values[2].is_same(&values[3]));
    assert!(!values[1].is_same(&values[2]));
}

#[test]
fn what_cannot_be_written_says_why() {
    let holder = Object::new("a.Holder#1", [("user", Object::new("a.User", [("id", 1)]))]);
    let error = write_all(STREAM, &[holder.into()]).unwrap_err();
    assert_eq!(
        error.to_string(),
        r#"a.User needs its serialVersionUID, as in "a.User#1" at $.user"#
    );
    let error = Writer::new(STREAM, &mut Vec::new())
        .write_string(&"x".repeat(65_536))
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unwritable);
}

#[test]
fn broken_streams_name_their_fault() {
    let plain = descriptor("A", "02 0000");
    for (body, fault) in [
        (unhex("4e4e4e4e"), "not a Java object stream"),
        (unhex("aced0005 77020101"), "found block data"),
        (stream("71 007e0000"), "handle 0x7e0000 is not defined"),
        (stream("73 70"), "has no class"),
        (stream("7b"), "the peer failed"),
        (
            stream(&format!("73 {plain} 78 71007e0000")),
            "does not name a class",
        ),
        (
            stream(&format!("73 {}70", format!("{plain} 78").repeat(65))),
            "too many superclasses",
        ),
        (
            stream(&format!("75 {plain} 7870")),
            "A is written as an array",
        ),
        (
            stream(&format!("75 {} 7870 ffffffff", descriptor("[I", "02 0000"))),
            "a length is -1",
        ),
        (
            stream(&format!("73 {} 7870", descriptor("A", "04 0000"))),
            "no stated end",
        ),
        (
            stream(&format!(
                "73 {} 7870 00",
                descriptor("A", "02 0001 3f 0001 78")
            )),
            "not a type code",
        ),
    ] {
        let error = read_all(STREAM, body).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Malformed, "{error}");
        assert!(error.to_string().contains(fault), "{error}");
    }
}

#[test]
fn announced_lengths_reserve_nothing() {
    let array = |name| format!("75 {} 7870 7fffffff", descriptor(name, "02 0000"));
    for object in [
        array("[B"),
        array("[C"),
        array("[J"),
        array("[[I"),
        "7c 7fffffffffffffff".into(),
        "73 7d 7fffffff".into(),
    ] {
        assert_eq!(
            read_all(STREAM, stream(&object)).unwrap_err().kind(),
            ErrorKind::Truncated
        );
    }
}

#[test]
fn nesting_through_class_annotations_is_bounded() {
    let body = stream(&format!("73 {}", descriptor("A", "02 0000")).repeat(10_000));
    let read = move || read_all(STREAM, body).unwrap_err().kind();
    let kind = std::thread::Builder::new()
        .stack_size(2 << 20)
        .spawn(read)
        .unwrap()
        .join()
        .unwrap();
    assert_eq!(kind, ErrorKind::Limit);
}

#[test]
fn many_wrappers_of_one_array_pay_for_their_copies() {
    let array = Value::from(List::typed("[object", vec![Value::Null; 1000]));
    let wrapper = || Object::new("java.util.Arrays$ArrayList#1", [("a", array.clone())]);
    let body = write_all(STREAM, &[List::new((0..1000).map(|_| wrapper())).into()]).unwrap();
    let mut reader =
        Reader::with_limits(STREAM, body.into(), Limits::default().max_elements(50_000));
    assert_eq!(reader.read_value().unwrap_err().kind(), ErrorKind::Limit);
}

#[test]
fn a_tree_is_written_in_javas_order() {
    let written = |value: Value| {
        let body = write_all(STREAM, &[value]).unwrap();
        read_all(STREAM, body).unwrap().remove(0)
    };
    let date = |text: &str| to_value(&text.parse::<LocalDate>().unwrap()).unwrap();
    let ascending: [Vec<Value>; 4] = [
        [i64::MIN, -1, 2].map(Value::from).into(),
        [-2.5, -1.0, -0.0, 0.0, f64::INFINITY, -f64::NAN]
            .map(Value::from)
            .into(),
        ["", "B", "a", "é", "😀", "\u{e000}", "！"]
            .map(Value::from)
            .into(),
        ["-0001-01-01", "2024-02-29", "+10000-01-01"]
            .map(date)
            .into(),
    ];
    for keys in ascending {
        let set = |keys: Vec<Value>| written(List::typed("java.util.TreeSet", keys).into());
        let shuffled = Vec::from_iter(keys.iter().rev().chain(&keys).cloned());
        let [sorted, kept] = [
            set(shuffled),
            written(List::typed("java.util.LinkedList", keys).into()),
        ];
        let items = |it: &Value| format!("{:?}", Vec::from_iter(it.as_list().unwrap().iter()));
        assert_eq!(items(&sorted), items(&kept));
    }
    let map = |entries: &[(i32, &str)]| Map::typed("java.util.TreeMap", entries.to_vec()).into();
    assert_eq!(
        written(map(&[(2, "first"), (1, "one"), (2, "last")])),
        map(&[(1, "one"), (2, "last")])
    );
}

#[test]
fn a_tree_in_another_order_keeps_that_and_not_its_class() {
    let tree = descriptor("java.util.TreeSet", "03 0000");
    for (comparator, class) in [
        ("a.ByLength", "java.util.LinkedHashSet"),
        (
            "java.util.Comparators$NaturalOrderComparator",
            "java.util.TreeSet",
        ),
    ] {
        let comparator = descriptor(comparator, "02 0000");
        let body = format!("73 {tree} 7870 73 {comparator} 7870 770400000002 74000161 74000162 78");
        let set = List::typed(class, ["a", "b"]);
        assert_eq!(read_all(STREAM, stream(&body)).unwrap(), [set.into()]);
    }
    let owner = descriptor("a.Ranking", "02 0001 4c 0001 73 74 0001 4c");
    let body = format!("73 {owner} 7870 73 {tree} 7870 71 007e0002 770400000000 78");
    let set = read_all(STREAM, stream(&body)).unwrap()[0]
        .get("s")
        .unwrap();
    assert_eq!(
        set.as_list().unwrap().class(),
        Some("java.util.LinkedHashSet")
    );
}

#[test]
fn trees_that_share_a_long_key_pay_for_each_comparison() {
    let key = Value::from("k".repeat(1 << 20));
    let trees = (0..100).map(|_| List::typed("java.util.TreeSet", [key.clone()]));
    let error = write_all(STREAM, &[List::new(trees).into()]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Limit);
}

#[test]
fn a_long_line_of_superclasses_is_written_back_whole() {
    let ancestors =
        String::from_iter((0..20).map(|n| descriptor(&format!("A{n}"), "02 0000") + "78"));
    let (array, sibling) = (
        descriptor("[Ljava.lang.Object;", "02 0000"),
        descriptor("B", "02 0000"),
    );
    let objects = format!("73 {ancestors} 70  73 {sibling} 78 71 007e0003  73 71 007e0002");
    let read = read_all(
        STREAM,
        stream(&format!("75 {array} 7870 00000003 {objects}")),
    )
    .unwrap();
    let body = write_all(STREAM, &read).unwrap();
    let again = read_all(STREAM, body.clone()).unwrap();
    assert_eq!(again, read);
    assert_eq!(write_all(STREAM, &again).unwrap(), body);
}

#[test]
fn decimals_that_share_long_digits_pay_for_each_conversion() {
    let parts = [
        ("signum", 1.into()),
        ("magnitude", Value::from(Bytes::from(vec![1; 1024]))),
    ];
    let digits = Value::from(Object::new("java.math.BigInteger#1", parts));
    let decimal = |_| {
        Object::new(
            "java.math.BigDecimaX#1",
            [("scale", 0.into()), ("intVal", digits.clone())],
        )
    };
    let read = |count| {
        let mut body = write_all(STREAM, &[List::new((0..count).map(decimal)).into()]).unwrap();
        let name_end = body.windows(7).position(|it| it == b"DecimaX").unwrap() + 6;
        body[name_end] = b'l';
        read_all(STREAM, body)
    };
    assert!(read(10).is_ok());
    let error = read(100).unwrap_err().to_string();
    assert!(error.contains("max_expansion_ratio"), "{error}");
}

#[test]
fn an_array_of_primitives_takes_no_object_and_no_long_text() {
    let digits = "1".repeat(100);
    for item in [to_value(&BigDecimal("1".into())).unwrap(), digits.into()] {
        let error = write_all(STREAM, &[List::typed("[double", [item]).into()]).unwrap_err();
        assert!(
            error.to_string().contains("expected a primitive"),
            "{error}"
        );
    }
}

#[test]
fn leading_zeros_do_not_count_as_a_decimals_digits() {
    let fraction = BigDecimal(format!("0.00{}", "1".repeat(2466)));
    let body = write_all(STREAM, &[to_value(&fraction).unwrap()]).unwrap();
    let read: BigDecimal = Reader::new(STREAM, body.into()).read().unwrap();
    assert_eq!(read, fraction);
}

#[test]
fn a_char_array_is_read_as_text_and_written_back_as_an_array() {
    // An object of `class A { char[] c = {'h', 'i'}; }`.
    let array = "7572 00025b43 0000000000000000 02 0000 7870 00000002 00680069";
    let object = "aced0005 770101 7372 000141 0000000000000001 02 0001 5b 000163 7400025b43 7870";
    let read = read_all(STREAM, unhex(&format!("{object} {array}"))).unwrap();
    assert_eq!(read[0].get("c"), Some("hi".into()));
    for value in [read[0].clone(), List::typed("[[char", ["hi"]).into()] {
        assert!(
            write_all(STREAM, &[value])
                .unwrap()
                .ends_with(&unhex(array))
        );
    }
}

#[test]
fn the_jdk_s_collections_keep_their_class() {
    let sent = collections_that_keep_their_class();
    let body = write_all(STREAM, &sent).unwrap();
    let read = read_all(STREAM, body).unwrap();
    assert_eq!(describe(&read), describe(&sent));
}

#[test]
fn a_null_is_refused_where_java_would_take_it_for_the_end() {
    let map = Map::typed(
        "java.util.concurrent.ConcurrentHashMap",
        [("k", Value::Null)],
    );
    let queue = List::typed("java.util.concurrent.ConcurrentLinkedQueue", [Value::Null]);
    for value in [map.into(), queue.into()] {
        let error = write_all(STREAM, &[value]).unwrap_err();
        assert!(error.to_string().contains("cannot hold a null"), "{error}");
    }
}

/// Each empty, and with something in it.
pub fn collections_that_keep_their_class() -> Vec<Value> {
    let lists = [
        "HashSet",
        "ArrayDeque",
        "Vector",
        "Stack",
        "concurrent.CopyOnWriteArrayList",
        "concurrent.CopyOnWriteArraySet",
        "concurrent.ConcurrentLinkedQueue",
    ];
    let maps = [
        "Hashtable",
        "Properties",
        "IdentityHashMap",
        "concurrent.ConcurrentHashMap",
    ];
    let of_length = |len: i32| {
        let list = move |class| List::typed(format!("java.util.{class}"), 0..2 * len).into();
        let map = move |class| {
            Map::typed(format!("java.util.{class}"), (0..len).map(|it| ("k", it))).into()
        };
        lists.map(list).into_iter().chain(maps.map(map))
    };
    (0..2).flat_map(of_length).collect()
}
