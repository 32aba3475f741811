//! Hessian and Java's object stream. An input is a body of any number of values.

use std::collections::BTreeMap;

use bytes::Bytes;
use ringwire::java::{self, Error, ErrorKind, Format, Limits, Reader, Value, Writer};
use serde::Deserialize;

use crate::memory::in_proportion;

/// What can be read can be printed, converted, and written so that it reads back the same.
pub fn check(format: Format, body: &[u8]) {
    let (values, error) = in_proportion(body, BYTES_PER_BYTE, || {
        read(format, body.to_vec(), Limits::default())
    });
    error.inspect(check_error);
    for value in values.iter().take(4) {
        convert(value);
    }
    for target in [Format::Hessian2, Format::ObjectStream] {
        // A first trip may change a value into the nearest that the writer has. A second may not.
        let Some(once) = rewritten(target, &values) else {
            continue;
        };
        if (format, target) == (Format::Hessian2, Format::Hessian2) && !is_respelled(body) {
            assert_eq!(once, values, "Hessian changed its own values");
        } else if let Some(twice) = rewritten(target, &once) {
            assert_eq!(twice, once, "a second trip through {target:?} differs");
        }
    }
}

/// Whether the body may name a class that Hessian writes in another form: one of the JDK's, one of
/// Guava's, or `char[]`.
fn is_respelled(body: &[u8]) -> bool {
    let names = |name: &str| body.windows(name.len()).any(|part| part == name.as_bytes());
    [
        "java.time.",
        "java.sql.",
        "java.math.",
        "java.util.UUID",
        "java.util.Locale",
        "java.util.Calendar",
        "EnumSet",
        "google",
        "[char",
    ]
    .into_iter()
    .any(names)
}

/// Does with a value what a handler or a log might.
pub(crate) fn convert(value: &Value) {
    _ = format!("{value:?}");
    if let Ok(json) = serde_json::to_vec(value) {
        java::from_json("Object", &json).err().inspect(check_error);
    }
    let errors = [
        java::from_value_with_limits::<Item>(value, limits()).err(),
        java::from_value_with_limits::<Vec<Option<Item>>>(value, limits()).err(),
        java::from_value_with_limits::<BTreeMap<String, i64>>(value, limits()).err(),
        java::from_value_with_limits::<(bool, f32, char, u8)>(value, limits()).err(),
        java::from_value_with_limits::<serde_json::Value>(value, limits()).err(),
    ];
    errors.iter().flatten().for_each(check_error);
}

/// Keeps an input that is all references quick.
pub(crate) fn limits() -> Limits {
    Limits::default().max_expanded_bytes(256 << 10)
}

fn read(format: Format, body: Vec<u8>, limits: Limits) -> (Vec<Value>, Option<Error>) {
    let mut reader = Reader::with_limits(format, body.into(), limits);
    let mut values = Vec::new();
    while !reader.is_empty() {
        match reader.read_value() {
            Ok(value) => values.push(value),
            Err(error) => return (values, Some(error)),
        }
    }
    (values, None)
}

fn rewritten(format: Format, values: &[Value]) -> Option<Vec<Value>> {
    let mut body = Vec::new();
    let mut writer = Writer::with_limits(format, &mut body, limits());
    let written = values
        .iter()
        .try_for_each(|value| writer.write_value(value));
    drop(writer);
    if let Err(error) = written {
        check_error(&error);
        // Hessian lets an `int[]` hold anything, which an object stream cannot.
        let expected = match error.kind() {
            ErrorKind::Mismatch => format == Format::ObjectStream,
            kind => matches!(kind, ErrorKind::Limit | ErrorKind::Unwritable),
        };
        assert!(expected, "writing {format:?} failed: {error}");
        return None;
    }
    // A body may shrink as it is rewritten, while its values take as much memory as before.
    let (again, error) = read(format, body, Limits::default().max_memory_ratio(u32::MAX));
    if let Some(error) = error.filter(|_| !values.is_empty()) {
        panic!("our own {format:?} is unreadable: {error}");
    }
    assert_eq!(again.len(), values.len());
    Some(again)
}

fn check_error(error: &Error) {
    let text = error.to_string();
    let fit_for_a_log = text.len() < 16 << 10 && !text.contains(char::is_control);
    assert!(fit_for_a_log, "{text:?}");
}

/// Has the field names of the recorded objects, and a field of each kind.
#[derive(Deserialize)]
#[expect(dead_code, reason = "only the conversion matters")]
struct Item {
    id: Option<i64>,
    name: Option<String>,
    score: Option<f64>,
    colour: Option<Colour>,
    born: Option<java::Date>,
    balance: Option<java::BigDecimal>,
    at: Option<java::LocalDateTime>,
    took: Option<java::Duration>,
    count: Option<java::BigInteger>,
    stamp: Option<java::Timestamp>,
    photo: Option<Bytes>,
    marks: Option<java::Array<i32>>,
    item: Option<Value>,
    next: Option<Box<Item>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Colour {
    Red,
    Green,
    Blue,
}

/// Counts what is freed again too, so it is above `max_memory_ratio`.
pub(crate) const BYTES_PER_BYTE: usize = 512;
