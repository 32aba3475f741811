//! What a Dubbo request weighs, against what the allocator gave out for it.
//!
//! The allocator counts for the whole process, so this is one test in a binary of its own.

use std::alloc::System;

use bytes::Bytes;
use ringwire::dubbo::Dubbo;
use ringwire::java::{Format, Limits, List, Map, Object, Reader, Value, Writer};
use ringwire::protocol::{Frame, Protocol};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

#[test]
fn bodies_weigh_what_they_take_and_take_little() {
    // A thread's table of methods is no request's.
    _ = Dubbo::new().decode(frame(
        Format::Hessian2,
        &body(Format::Hessian2, &Value::Null),
    ));
    for format in [Format::Hessian2, Format::ObjectStream] {
        for (name, value) in ordinary() {
            check(name, format, body(format, &value)).unwrap();
        }
    }
    let ints = List::new([List::new([0]), List::new((0..600_000).map(|n| n % 10))]);
    let ints = body(Format::Hessian2, &ints.into());
    assert!(check("600,000 ints", Format::Hessian2, ints).unwrap() < 7 << 20);

    let mut refused = Vec::new();
    for (name, format, body) in costly() {
        if let Err(error) = check(name, format, body) {
            assert!(error.contains("32 times its size (max_memory_ratio)"));
            refused.push(name);
        }
    }
    assert!(refused.contains(&"classes") && refused.contains(&"wrappers"));
}

/// Gives the body's weight, or why it is refused.
fn check(name: &str, format: Format, body: Vec<u8>) -> Result<usize, String> {
    let (len, frame) = (body.len(), frame(format, &body));

    // While a reader lives it holds its tables too, also after an error.
    let region = Region::new(ALLOCATOR);
    let mut reader = Reader::with_limits(format, frame.slice(16..), Limits::default());
    (0..5).for_each(|_| drop(reader.read_string()));
    let read = reader.read_value();
    let (bytes, blocks) = held(&region);
    assert!(bytes + 8 * blocks <= 32 * len + (256 << 10), "{name}");
    drop((reader, read.map_err(|error| error.to_string())?));

    let region = Region::new(ALLOCATOR);
    let Ok(Frame::Request { request, .. }) = Dubbo::new().decode(frame.clone()) else {
        panic!("{name} is no request");
    };
    let (bytes, blocks) = held(&region);
    let weight = Dubbo::weight(&request) - len;
    println!("{name}, {format:?}: {len} bytes hold {bytes} in {blocks} blocks, and weigh {weight}");
    // Short copies share blocks, since glibc would merge a million small ones on a core.
    assert!(!matches!(name, "emoji" | "half pairs" | "joined bytes") || blocks < 2000);
    // A block has 8 bytes of overhead or more. A copied string is also charged for its first clone.
    assert!(weight + 64 >= bytes + 8 * blocks, "{name}");
    assert!(weight <= bytes + 64 * blocks + bytes / 10 + 4096, "{name}");
    Ok(len + weight)
}

/// The bytes and the blocks that were allocated in the region and are not yet freed.
fn held(region: &Region<'_, System>) -> (usize, usize) {
    let change = region.change();
    let bytes = change.bytes_allocated - change.bytes_deallocated;
    (bytes, change.allocations - change.deallocations)
}

/// What services send, at its most compact.
fn ordinary() -> Vec<(&'static str, Value)> {
    fn many<T: Into<Value>>(item: impl Fn(i32) -> T) -> Value {
        let items = Value::from(List::new((0..10_000).map(item)));
        Object::new(
            "a.Page#1",
            [("tags", List::new([1]).into()), ("items", items)],
        )
        .into()
    }
    let sparse = |n| {
        let nulls = ["a", "b", "c", "d", "e", "f", "g"].map(|name| (name, Value::Null));
        let set = [("id", Value::Int(n)), ("tags", List::new([0; 0]).into())];
        Object::new("a.Row#1", nulls.into_iter().chain(set))
    };
    let text = |class, text: String| Object::new(class, [("value", text)]);
    let constant = Object::enum_constant("a.Colour", "RED");
    vec![
        ("nulls", many(|_| Value::Null)),
        ("longs", many(|n| i64::from(n % 8))),
        ("doubles", many(|n| f64::from(n) / 100.0)),
        ("dates", many(|n| Value::Date(i64::from(n) * 60_000))),
        ("letters", many(|_| "Y")),
        ("codes", many(|_| "CN")),
        ("emoji", many(|_| "😀")),
        ("constants", many(|_| constant.clone())),
        ("sparse rows", many(sparse)),
        ("one field", many(|_| Object::new("a.Id#1", [("id", 1)]))),
        ("pairs", many(|_| List::typed("[int", [1, 2]))),
        ("empty maps", many(|_| Map::new([(0, 0); 0]))),
        (
            "decimals",
            many(|n| text("java.math.BigDecimal", format!("{n}.5"))),
        ),
        (
            "UUIDs",
            many(|n| text("java.util.UUID", format!("{n:08}-0000-0000-0000-{n:012}"))),
        ),
        (
            "times",
            many(|n| text("java.time.LocalDateTime", format!("{n:04}-01-01T00:00"))),
        ),
        (
            "integers",
            many(|n| text("java.math.BigInteger", n.to_string())),
        ),
        (
            "enum sets",
            many(|_| List::typed("java.util.EnumSet<a.Colour>", [constant.clone()])),
        ),
        (
            "Guava's maps",
            many(|_| Map::typed("com.google.common.collect.ImmutableMap", [(1, 2)])),
        ),
        ("long text", "é".repeat(200_000).into()),
        ("long bytes", Bytes::from(vec![7; 300_000]).into()),
    ]
}

/// The most memory for the fewest bytes.
fn costly() -> Vec<(&'static str, Format, Vec<u8>)> {
    let hessian = |name, first: &[u8], item: &[u8]| {
        let mut body = head(Format::Hessian2);
        body.extend([b"W", first, &item.repeat(300_000 / item.len()), b"ZN"].concat());
        (name, Format::Hessian2, body)
    };
    let stream = |name, first: &str, item: &str| {
        let [first, item] = [first, item].map(|text| hex::decode(text.replace(' ', "")).unwrap());
        let mut body = head(Format::ObjectStream);
        // An object of the class `A`, whose own code wrote the rest. It takes two handles.
        body.extend(b"\x77\x01\x01\x73\x72\0\x01A\0\0\0\0\0\0\0\x01\x03\0\0\x78\x70");
        body.extend(
            [
                &first[..],
                &item.repeat(300_000 / item.len()),
                b"\x78\x77\x01\0",
            ]
            .concat(),
        );
        (name, Format::ObjectStream, body)
    };
    let array = Value::from(List::typed("[object", vec![Value::Null; 400]));
    let wrapper = |_| Object::new("java.util.Arrays$ArrayList#1", [("a", array.clone())]);
    let wrappers = body(
        Format::ObjectStream,
        &List::new((0..1000).map(wrapper)).into(),
    );
    vec![
        hessian("empty lists", b"", b"\x78"),
        hessian("nested lists", b"", &[&[0x79; 100][..], b"N"].concat()),
        hessian("empty objects", b"C\x01A\x90", b"\x60"),
        hessian("typed lists", b"", b"\x70\x01A"),
        hessian("classes", b"", b"C\0\x91\0\x60N"),
        hessian("joined bytes", b"", b"A\0\x01x\x20"),
        hessian("half pairs", b"", b"\x01\xed\xa0\x80"),
        stream("nulls", "", "70"),
        stream("empty strings", "", "74 0000"),
        stream("blocks", "", "7700 70"),
        stream("joined blocks", "", "770100 770100 70"),
        stream("class objects", "", "71 007e0000"),
        stream("empty objects", "", "73 71 007e0000 78"),
        ("wrappers", Format::ObjectStream, wrappers),
    ]
}

fn start<'a>(format: Format, body: &'a mut Vec<u8>) -> Writer<'a> {
    let mut writer = Writer::new(format, body);
    for text in ["2.0.2", "a.Service", "0.0.0", "f", "Ljava/lang/Object;"] {
        writer.write_string(text).unwrap();
    }
    writer
}

fn head(format: Format) -> Vec<u8> {
    let mut body = Vec::new();
    start(format, &mut body);
    body
}

fn body(format: Format, argument: &Value) -> Vec<u8> {
    let mut body = Vec::new();
    let mut writer = start(format, &mut body);
    writer.write_value(argument).unwrap();
    writer.write_value(&Value::Null).unwrap();
    drop(writer);
    body
}

fn frame(format: Format, body: &[u8]) -> Bytes {
    let flags = if format == Format::Hessian2 {
        0xc2
    } else {
        0xc3
    };
    let len = (body.len() as u32).to_be_bytes();
    let frame = Bytes::from([&[0xda, 0xbb, flags, 0][..], &[0; 8], &len, body].concat());
    // The first clone allocates.
    frame.clone()
}
