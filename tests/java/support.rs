use bytes::Bytes;
use proptest::collection::vec;
use proptest::prelude::*;
use ringwire::java::{Error, Format, List, Map, Object, Reader, Value, Writer};

pub const FORMATS: [Format; 2] = [Format::Hessian2, Format::ObjectStream];

pub fn unhex(text: &str) -> Bytes {
    hex::decode(text.replace(' ', "")).unwrap().into()
}

pub fn read_all(format: Format, body: impl Into<Bytes>) -> Result<Vec<Value>, Error> {
    let mut reader = Reader::new(format, body.into());
    let mut values = Vec::new();
    while !reader.is_empty() {
        values.push(reader.read_value()?);
    }
    Ok(values)
}

pub fn write_all(format: Format, values: &[Value]) -> Result<Vec<u8>, Error> {
    let mut body = Vec::new();
    let mut writer = Writer::new(format, &mut body);
    values
        .iter()
        .try_for_each(|value| writer.write_value(value))?;
    Ok(body)
}

pub fn hessian(hex: &str) -> Value {
    read_all(Format::Hessian2, unhex(hex))
        .unwrap()
        .pop()
        .unwrap()
}

pub fn fixture(file: &str) -> String {
    std::fs::read_to_string(format!(
        "{}/tests/fixtures/{file}.txt",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap()
}

/// One of the bodies that Java wrote under a name.
pub fn named(source: &str, name: &str) -> Bytes {
    let lines = fixture(&format!("{source}-named"));
    unhex(
        lines
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix('\t'))
            .expect(name),
    )
}

/// Every body that Java wrote.
pub fn java_bodies() -> Vec<(Format, Bytes)> {
    let sources = [
        (Format::Hessian2, "hessian-3.2"),
        (Format::Hessian2, "hessian-4.0"),
        (Format::ObjectStream, "object-stream"),
    ];
    let mut bodies = Vec::new();
    for (format, source) in sources {
        let lines = fixture(&format!("{source}-named")) + &fixture(&format!("{source}-sample"));
        let typed = fixture(&format!("{source}-typed"));
        let last = |line: &str| (format, unhex(line.rsplit('\t').next().unwrap()));
        bodies.extend(typed.lines().map(last));
        bodies.extend(
            lines
                .lines()
                .map(|line| (format, unhex(line.split('\t').nth(1).unwrap()))),
        );
    }
    bodies
}

/// Values that every format keeps exactly, of classes that the Java peer has.
pub fn any_value() -> impl Strategy<Value = Value> {
    let integer = || (any::<i64>(), 0..64).prop_map(|(number, shift)| number >> shift);
    let text = || vec(any::<char>(), 0..40).prop_map(String::from_iter);
    let leaf = prop_oneof![
        any::<Option<bool>>().prop_map(Value::from),
        integer().prop_map(|number| Value::Int(number as i32)),
        integer().prop_map(Value::Long),
        integer().prop_map(|number| Value::Double(number as f64 / 1000.0)),
        any::<f64>().prop_map(Value::Double),
        integer().prop_map(Value::Date),
        any::<i32>().prop_map(|minutes| Value::Date(i64::from(minutes) * 60_000)),
        text().prop_map(Value::from),
        vec(any::<u8>(), 0..40).prop_map(|bytes| Bytes::from(bytes).into()),
        (1..1_000_000, 0..100).prop_map(|(whole, cents)| {
            Object::new(
                "java.math.BigDecimal",
                [("value", format!("{whole}.{cents:02}"))],
            )
            .into()
        }),
        vec(any::<i32>(), 0..10).prop_map(|items| List::typed("[int", items).into()),
        Just(Object::enum_constant("peer.Generator$Colour", "BLUE").into()),
    ];
    leaf.prop_recursive(4, 40, 9, move |inner| {
        let items = || vec(inner.clone(), 0..10);
        prop_oneof![
            items().prop_map(|items| List::new(items).into()),
            items().prop_map(|items| List::typed("[object", items).into()),
            items().prop_map(|items| List::typed("java.util.LinkedList", items).into()),
            inner
                .clone()
                .prop_map(|shared| List::new([shared.clone(), shared]).into()),
            (text(), inner.clone()).prop_map(|entry| Map::new([entry]).into()),
            items()
                .prop_map(|items| Map::typed("java.util.LinkedHashMap", (0..).zip(items)).into()),
            inner.clone().prop_map(|item| {
                Object::new(
                    "peer.Generator$Link#3",
                    [("item", item), ("next", Value::Null)],
                )
                .into()
            }),
        ]
    })
}
