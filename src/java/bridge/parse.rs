//! Reading JSON as a value of a declared type, with its numbers as they were typed.

use std::fmt;

use serde::de::{self, Deserialize, Deserializer, Visitor};
use serde_json::value::RawValue;

use super::json::NUMBER;
use crate::java::cast::cast;
use crate::java::error::Result;
use crate::java::types::Decimal;
use crate::java::{Error, Limits, List, Map, Object, Value};

/// Reads JSON as a value of `java_type`, as [`Value::cast`] does. A number keeps its digits until
/// its type is known, so `1.50` is that `BigDecimal` and not `1.5`.
///
/// ```
/// use ringwire::java::{Object, from_json};
///
/// let price = from_json("java.math.BigDecimal", b"1.50")?.value;
/// assert_eq!(price, Object::new("java.math.BigDecimal", [("value", "1.50")]).into());
/// # Ok::<(), ringwire::java::Error>(())
/// ```
pub fn from_json(java_type: &str, json: &[u8]) -> std::result::Result<FromJson, Error> {
    // Some editors start a file with a byte order mark.
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    let data = untyped(serde_json::from_slice(json).map_err(not_json)?, 0)?;
    let (value, has_untyped_field) = cast(&data, java_type, false)?;
    let generic = has_untyped_field.then(|| cast(&data, java_type, true));
    let generic = generic.transpose()?.map(|(value, _)| value);
    Ok(FromJson { value, generic })
}

/// What [`from_json`] gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FromJson {
    /// The value. Fields whose Java type the JSON does not state have JSON's own types.
    pub value: Value,
    /// If there are such fields, the value for a generic call, in which the provider converts them.
    pub generic: Option<Value>,
}

/// serde_json gives a number's text only for a whole raw value, so each level is split in turn.
fn untyped(json: &RawValue, depth: usize) -> Result<Value> {
    let text = json.get();
    let child = |json| untyped(json, Limits::default().descend(depth)?);
    match text.as_bytes().first() {
        Some(b'[') => {
            let items: Vec<&RawValue> = serde_json::from_str(text).map_err(not_json)?;
            let items: Result<Vec<_>> = items.into_iter().map(child).collect();
            Ok(List::new(items?).into())
        }
        Some(b'{') => {
            let Entries(entries) = serde_json::from_str(text).map_err(not_json)?;
            let entry = |(key, value)| Ok((key, child(value)?));
            Ok(Map::new(entries.into_iter().map(entry).collect::<Result<Vec<_>>>()?).into())
        }
        Some(b'-' | b'0'..=b'9') => Ok(number(text)),
        _ => serde_json::from_str(text).map_err(not_json),
    }
}

/// An int, a long or a double if that has the very same digits, and else the text.
fn number(text: &str) -> Value {
    if let Some(whole) = text.parse::<i64>().ok().filter(|_| text != "-0") {
        return i32::try_from(whole).map_or(Value::Long(whole), Value::Int);
    }
    let is_same = |double: &f64| {
        let typed = Decimal::parse(text);
        typed.is_some() && typed == Decimal::parse(&format!("{double:?}"))
    };
    // Such a double stands for many longs, of which the text names one.
    let is_vague = |double: f64| (2_f64.powi(53)..=2_f64.powi(63)).contains(&double.abs());
    match text.parse().ok().filter(is_same) {
        Some(double) if text.contains(['.', 'e', 'E']) && !is_vague(double) => {
            Value::Double(double)
        }
        _ => Object::new(NUMBER, [("value", text)]).into(),
    }
}

fn not_json(error: serde_json::Error) -> Error {
    Error::new(
        crate::java::ErrorKind::Malformed,
        format_args!("the value is not JSON ({error})"),
    )
}

/// An object's entries in their order.
struct Entries<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Entries<'de> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> std::result::Result<Self, D::Error> {
        input.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Entries<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: de::MapAccess<'de>>(
        mut self,
        mut map: A,
    ) -> std::result::Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}
