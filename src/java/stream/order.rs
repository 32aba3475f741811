//! Java's natural order. A `TreeSet` or `TreeMap` takes a stream's order on trust, and then cannot find
//! a key that is out of place.

use std::mem::discriminant;

use crate::java::error::Result;
use crate::java::graph::Node;
use crate::java::known::{Forms, literal_in};
use crate::java::output::Output;
use crate::java::{Instant, LocalDate, LocalDateTime, LocalTime, Value};

/// A set or map with its keys in order, and the last of any that are equal. It is the same one if only
/// Java can compare the keys.
pub(in crate::java) fn sorted(node: &Node, out: &mut Output<'_>) -> Result<Node> {
    let step = if node.shape().is_map() { 2 } else { 1 };
    let mut keys = Vec::new();
    let kind = node.child(0).map(|first| discriminant(&*first));
    for (index, child) in node.children().enumerate().step_by(step) {
        out.examine(child.as_str().map_or(0, str::len))?;
        let Some(key) = Key::of(&child).filter(|_| Some(discriminant(&*child)) == kind) else {
            return Ok(node.clone());
        };
        keys.push((key, index));
    }
    if keys.is_sorted_by(|a, b| a.0 < b.0) {
        return Ok(node.clone());
    }
    keys.sort_unstable();
    let last_of_equals = keys.chunk_by(|a, b| a.0 == b.0).filter_map(<[_]>::last);
    let children = last_of_equals.flat_map(|&(_, index)| index..index + step);
    let children = children.filter_map(|index| Some(node.child(index)?.into_owned()));
    Ok(Node::new(node.shape().clone(), children))
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Number(i64),
    Text(Box<[u8]>),
    Date(LocalDate),
    Time(LocalTime),
    DateTime(LocalDateTime),
    Instant(Instant),
}

impl Key {
    fn of(value: &Value) -> Option<Self> {
        Some(match *value {
            Value::Bool(flag) => Self::Number(flag.into()),
            Value::Char(unit) => Self::Number(unit.into()),
            Value::Date(millis) => Self::Number(millis),
            Value::Float(number) => Self::of_float(number.into()),
            Value::Double(number) => Self::of_float(number),
            // Java compares UTF-16, where the characters that begin with these two bytes come after all others.
            Value::String(ref text) => {
                let rank = |byte| byte | if matches!(byte, 0xee | 0xef) { 0x10 } else { 0 };
                Self::Text(text.bytes().map(rank).collect())
            }
            // Just to spell one of these can take tens of microseconds.
            Value::Object(ref object) if object.class().starts_with("java.math.") => return None,
            Value::Object(_) => Self::of_literal(value)?,
            _ => Self::Number(value.as_i64()?),
        })
    }

    /// As in `Double.compare`: minus zero is below zero, and every NaN is above infinity.
    fn of_float(number: f64) -> Self {
        let bits = number.to_bits().cast_signed();
        Self::Number(match number.is_nan() {
            true => i64::MAX,
            false if bits < 0 => bits ^ i64::MAX,
            false => bits,
        })
    }

    fn of_literal(value: &Value) -> Option<Self> {
        let (literal, text) = literal_in(value)?;
        match literal.class {
            LocalDate::CLASS => text.parse().ok().map(Self::Date),
            LocalTime::CLASS => text.parse().ok().map(Self::Time),
            LocalDateTime::CLASS => text.parse().ok().map(Self::DateTime),
            Instant::CLASS => text.parse().ok().map(Self::Instant),
            _ => None,
        }
    }
}
