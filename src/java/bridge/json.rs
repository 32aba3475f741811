//! A value as a serde type, which gives it a form in JSON and its like.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt::{self, Write};
use std::iter;
use std::rc::Rc;

use bytes::Bytes;
use serde::de::{self, Deserialize, Deserializer, Visitor};
use serde::ser::{Error as _, Serialize, SerializeMap, Serializer};

use super::{HANDOFF, Handoff, WHOLE_VALUE};
use crate::java::graph::Node;
use crate::java::limits::Expansion;
use crate::java::value::to_char;
use crate::java::{List, Map, Object, Text, Value};

impl Serialize for Value {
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
        if map
            .iter()
            .all(|(key, _)| key.as_str().is_some() || key.as_i64().is_some())
        {
            let entry = |(key, value): (Value, Value)| {
                let name = key
                    .as_i64()
                    .map_or_else(|| key.clone(), |number| number.to_string().into());
                (self.child(Value::Null, key), self.child(name, value))
            };
            return serializer.collect_map(map.iter().map(entry));
        }
        // Other keys cannot be JSON's, so the entries become pairs.
        serializer.collect_seq(map.iter().enumerate().map(|(index, (key, value))| {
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
        }))
    }

    fn object<S: Serializer>(&self, object: &Object, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(1 + object.fields().len()))?;
        map.serialize_entry("class", object.class())?;
        for (field, (name, value)) in object.layout().fields().zip(object.fields()) {
            map.serialize_entry(name, &self.child(field.name.clone().into(), value))?;
        }
        map.end()
    }
}

impl Serialize for Located<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let Some(path) = self.earlier() {
            self.walk
                .expansion
                .spend(path.len())
                .map_err(S::Error::custom)?;
            return serializer.collect_map([("$ref", path)]);
        }
        self.walk
            .expansion
            .visit(&self.value, self.depth)
            .map_err(S::Error::custom)?;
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
            Value::List(ref list) => serializer.collect_seq(
                list.iter()
                    .enumerate()
                    .map(|(index, item)| self.item(index, item)),
            ),
            Value::Map(ref map) => self.map(map, serializer),
            Value::Object(ref object) => self.object(object, serializer),
        }
    }
}

fn spell(path: &Path) -> String {
    let steps: Vec<_> = iter::successors(path.as_deref(), |step| step.parent.as_deref()).collect();
    let mut spelled = String::from("$");
    for step in steps.iter().rev() {
        // Writing to a string cannot fail.
        let _ = match &step.key {
            Value::String(name) => write!(spelled, ".{name}"),
            index => write!(spelled, "[{}]", index.as_i64().unwrap_or_default()),
        };
    }
    spelled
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
