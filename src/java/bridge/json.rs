//! A value as a serde type, which gives it a form in JSON and its like.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::fmt::{self, Write};
use std::iter;
use std::rc::Rc;

use bytes::Bytes;
use serde::de::{self, Deserialize, Deserializer, Visitor};
use serde::ser::{Error as _, Serialize, SerializeMap, Serializer};

use super::{HANDOFF, Handoff, WHOLE_VALUE};
use crate::java::graph::Node;
use crate::java::known::{Literal, literal_in};
use crate::java::limits::Expansion;
use crate::java::value::to_char;
use crate::java::{List, Map, Object, Text, Value};
use crate::log::Escaped;

impl Serialize for Value {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_newtype_struct(WHOLE_VALUE, &Root(self))
    }
}

struct Root<'a>(&'a Value);

impl Serialize for Root<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let Handoff::Wanted = HANDOFF.take() {
            HANDOFF.set(Handoff::Given(self.0.clone()));
            return serializer.serialize_unit();
        }
        let walk = Walk::default();
        Located {
            walk: &walk,
            value: self.0.clone(),
            path: None,
            depth: 0,
        }
        .serialize(serializer)
    }
}

#[derive(Default)]
struct Walk {
    expansion: Expansion,
    /// Where each instance first appeared.
    seen: RefCell<HashMap<Node, Path>>,
}

type Path = Option<Rc<Step>>;

struct Step {
    parent: Path,
    /// A name or an index.
    key: Value,
}

struct Located<'a> {
    walk: &'a Walk,
    value: Value,
    path: Path,
    depth: usize,
}

impl Located<'_> {
    /// Where this instance first appeared, if not here. One that holds no other instance, such
    /// as an enum constant, reads better repeated.
    fn earlier(&self) -> Option<String> {
        let node = self.value.node()?;
        let mut seen = self.walk.seen.borrow_mut();
        if let Some(path) = seen.get(node) {
            return Some(spell(path));
        }
        if node.children().any(|child| child.node().is_some()) {
            seen.insert(node.clone(), self.path.clone());
        }
        None
    }

    fn child(&self, key: Value, value: Value) -> Self {
        let path = value.node().map(|_| {
            Rc::new(Step {
                parent: self.path.clone(),
                key,
            })
        });
        Self {
            walk: self.walk,
            value,
            path,
            depth: self.depth + 1,
        }
    }

    fn item(&self, index: usize, value: Value) -> Self {
        self.child(Value::Long(index as i64), value)
    }

    fn map<S: Serializer>(&self, map: &Map, serializer: S) -> Result<S::Ok, S::Error> {
        // Telling keys apart reads them all, so they are paid for first.
        let key_bytes = map.0.texts().step_by(2).flatten().map(<[u8]>::len).sum();
        self.walk
            .expansion
            .spend(key_bytes)
            .map_err(S::Error::custom)?;
        if has_json_keys(map) && reference_in(map).is_none() {
            let entry = |(key, value): (Value, Value)| {
                let name = key
                    .as_i64()
                    .map_or_else(|| key.clone(), |number| number.to_string().into());
                (self.child(Value::Null, key), self.child(name, value))
            };
            return serializer.collect_map(map.iter().map(entry));
        }
        // Other keys cannot be JSON's or would be misread, so the entries become pairs.
        let pair = |(index, (key, value))| {
            let step = Step {
                parent: self.path.clone(),
                key: Value::Long(index as i64),
            };
            let pair = Self {
                value: Value::Null,
                path: Some(Rc::new(step)),
                ..*self
            };
            [pair.item(0, key), pair.item(1, value)]
        };
        let pairs: Vec<_> = map.iter().enumerate().map(pair).collect();
        // Only at the top does a declared type tell them from a list.
        match self.depth {
            0 => pairs.serialize(serializer),
            _ => typed("java.util.Map", &pairs, serializer),
        }
    }

    fn list<S: Serializer>(&self, list: &List, serializer: S) -> Result<S::Ok, S::Error> {
        // Hessian sends the floats of an array as doubles.
        let holds_floats = list.class() == Some("[float");
        serializer.collect_seq(list.iter().enumerate().map(|(index, item)| match item {
            Value::Double(number) if holds_floats && f64::from(number as f32) == number => {
                self.item(index, (number as f32).into())
            }
            _ => self.item(index, item),
        }))
    }

    fn object<S: Serializer>(&self, object: &Object, serializer: S) -> Result<S::Ok, S::Error> {
        Literal::check_whole(object).map_err(|error| self.fail::<S>(error))?;
        // From the last, since of two fields with one name that is the subclass's.
        let (mut entries, mut hidden) = (Vec::new(), HashMap::new());
        for (index, field) in object.layout().fields().enumerate().rev() {
            let value = object.0.child(index).unwrap_or_default().into_owned();
            let times = *hidden
                .entry(&field.name)
                .and_modify(|n| *n += 1)
                .or_insert(0);
            if times == 0 {
                entries.push((field.name.clone(), value));
            } else if !value.is_null() {
                let paid = self.walk.expansion.spend(times * SHADOWED.len());
                paid.map_err(S::Error::custom)?;
                entries.push(((SHADOWED.repeat(times) + &field.name).into(), value));
            }
        }
        entries.reverse();
        if object.has_custom_data() {
            entries.push((WRITTEN.into(), List::new(object.custom_data()).into()));
        }
        let mut map = serializer.serialize_map(Some(1 + entries.len()))?;
        map.serialize_entry(CLASS, object.class())?;
        for (name, value) in entries {
            map.serialize_entry(&name, &self.child(name.clone().into(), value))?;
        }
        map.end()
    }

    fn fail<S: Serializer>(&self, cause: impl fmt::Display) -> S::Error {
        let place = spell(&self.path);
        let place = &place[..place.floor_char_boundary(MAX_PLACE_BYTES)];
        S::Error::custom(format_args!("{cause} at {}", Escaped(place)))
    }
}

/// `{"class": class, "value": value}`
fn typed<S: Serializer>(class: &str, value: &impl Serialize, out: S) -> Result<S::Ok, S::Error> {
    let mut map = out.serialize_map(Some(2))?;
    map.serialize_entry(CLASS, class)?;
    map.serialize_entry(VALUE, value)?;
    map.end()
}

/// Whether the keys are strings or integers that JSON would keep apart.
fn has_json_keys(map: &Map) -> bool {
    let mut seen = HashSet::new();
    map.iter().all(|(key, _)| match key {
        Value::String(text) => seen.insert(text),
        _ => key
            .as_i64()
            .is_some_and(|key| seen.insert(key.to_string().into())),
    })
}

/// The path of `{"$ref": "$.path"}`.
pub(in crate::java) fn reference_in(map: &Map) -> Option<&str> {
    let path = (map.len() == 1).then(|| map.get_str(REF))?;
    path.filter(|path| path.starts_with('$'))
}

/// The digits of a number that JSON had and no `long` or `double` spells.
pub(in crate::java) fn number_text(value: &Value) -> Option<Text> {
    match value
        .as_object()
        .filter(|it| it.class() == NUMBER)?
        .get(VALUE)?
    {
        Value::String(text) => Some(text),
        _ => None,
    }
}

/// What Java prints for a number that JSON lacks.
fn non_finite(number: f64) -> Option<&'static str> {
    match number {
        f64::INFINITY => Some("Infinity"),
        f64::NEG_INFINITY => Some("-Infinity"),
        _ => number.is_nan().then_some("NaN"),
    }
}

impl Serialize for Located<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let Some((literal, text)) = literal_in(&self.value) {
            let value = Self {
                value: literal.scalar(text),
                path: None,
                ..*self
            };
            return typed(literal.class, &value, serializer);
        }
        if let Some(path) = self.earlier() {
            self.walk
                .expansion
                .spend(path.len())
                .map_err(S::Error::custom)?;
            return serializer.collect_map([(REF, path)]);
        }
        self.walk
            .expansion
            .visit(&self.value, self.depth)
            .map_err(S::Error::custom)?;
        let number = match self.value {
            Value::Float(number) => number.into(),
            Value::Double(number) => number,
            _ => 0.0,
        };
        if let Some(text) = non_finite(number).filter(|_| serializer.is_human_readable()) {
            return serializer.serialize_str(text);
        }
        match self.value {
            Value::Null => serializer.serialize_unit(),
            Value::Bool(bool) => serializer.serialize_bool(bool),
            Value::Byte(number) => serializer.serialize_i8(number),
            Value::Short(number) => serializer.serialize_i16(number),
            Value::Int(number) => serializer.serialize_i32(number),
            Value::Long(number) | Value::Date(number) => serializer.serialize_i64(number),
            Value::Float(number) => serializer.serialize_f32(number),
            Value::Double(number) => serializer.serialize_f64(number),
            Value::Char(unit) => serializer.serialize_char(to_char(unit)),
            Value::String(ref text) => serializer.serialize_str(text),
            Value::Bytes(ref bytes) => serializer.serialize_bytes(bytes),
            Value::List(ref list) => self.list(list, serializer),
            Value::Map(ref map) => self.map(map, serializer),
            Value::Object(ref object) => self.object(object, serializer),
        }
    }
}

fn spell(path: &Path) -> String {
    let steps: Vec<_> = iter::successors(path.as_deref(), |step| step.parent.as_deref()).collect();
    let mut spelled = String::from("$");
    for step in steps.iter().rev() {
        spell_step(&step.key, &mut spelled);
    }
    spelled
}

/// Adds a name or an index to a path. A name that could be taken for two steps is quoted.
pub(in crate::java) fn spell_step(key: &Value, path: &mut String) {
    // Writing to a string cannot fail.
    let _ = match key {
        Value::String(name) if name.contains(['.', '[']) => write!(path, "[{name:?}]"),
        Value::String(name) => write!(path, ".{name}"),
        index => write!(path, "[{}]", index.as_i64().unwrap_or_default()),
    };
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct(WHOLE_VALUE, AnyValue)
    }
}

struct AnyValue;

impl<'de> Visitor<'de> for AnyValue {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that Java can hold")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        match HANDOFF.take() {
            Handoff::Given(value) => Ok(value),
            _ => Ok(Value::Null),
        }
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(
        self,
        deserializer: D,
    ) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }

    fn visit_bool<E>(self, bool: bool) -> Result<Value, E> {
        Ok(bool.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(i32::try_from(number).map_or(Value::Long(number), Value::Int))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Value, E> {
        match i64::try_from(number) {
            Ok(number) => self.visit_i64(number),
            Err(_) => Err(E::invalid_value(de::Unexpected::Unsigned(number), &self)),
        }
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(Text::from(text).into())
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Value, E> {
        Ok(Bytes::copy_from_slice(bytes).into())
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let items = iter::from_fn(|| access.next_element::<Value>().transpose());
        Ok(List::new(items.collect::<Result<Vec<_>, _>>()?).into())
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let entries = iter::from_fn(|| access.next_entry::<Value, Value>().transpose());
        Ok(Map::new(entries.collect::<Result<Vec<_>, _>>()?).into())
    }
}

pub(in crate::java) const CLASS: &str = "class";
pub(in crate::java) const VALUE: &str = "value";
const REF: &str = "$ref";
/// The key of what a class's own code wrote to an object stream.
pub(in crate::java) const WRITTEN: &str = "$written";
/// Comes before the name of a field that a subclass's field hides.
pub(in crate::java) const SHADOWED: &str = "super.";
/// The class under which a number waits for its type. Java cannot have one of this name.
pub(in crate::java) const NUMBER: &str = "JSON number";
const MAX_PLACE_BYTES: usize = 400;
