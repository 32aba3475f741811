//! Giving untyped data, such as JSON, a declared Java type.

use std::fmt::Debug;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::bridge::{BigDecimal, Date, from_value, to_value};
use super::collection::{List, Map};
use super::error::{Error, Result};
use super::limits::Expansion;
use super::object::Object;
use super::value::Value;

impl Value {
    /// Converts untyped data, such as parsed JSON, to a type named as in Java source: `long`,
    /// `java.util.Date`, `int[]`, `java.util.List<java.lang.Long>`, `com.example.User`.
    ///
    /// For a class that is not one of the JDK's, a map gives the fields and a string names an enum
    /// constant. At any depth, a map with a `class` key becomes an object of that class.
    ///
    /// Unlike [`from_value`], it drops no fraction, and takes no boolean for another type or number
    /// for a boolean.
    ///
    /// ```
    /// # use ringwire::java::{Object, Value};
    /// let json: Value = serde_json::from_str(r#"{"name": "Bo"}"#).unwrap();
    /// assert_eq!(json.cast("a.User")?, Object::new("a.User", [("name", "Bo")]).into());
    /// # Ok::<(), ringwire::java::Error>(())
    /// ```
    pub fn cast(&self, java_type: &str) -> std::result::Result<Value, Error> {
        Cast {
            expansion: &Expansion::default(),
            depth: 0,
        }
        .value(self, java_type)
    }
}

#[derive(Clone, Copy)]
struct Cast<'a> {
    expansion: &'a Expansion,
    depth: usize,
}

impl Cast<'_> {
    fn value(self, value: &Value, java_type: &str) -> Result<Value> {
        let inside = Self {
            depth: self.expansion.visit(value, self.depth)?,
            ..self
        };
        let java_type = java_type.trim();
        let (class, first, second) = split_arguments(java_type);
        let mismatch = || {
            Error::mismatch(format_args!(
                "expected {java_type}, found {}",
                value.description()
            ))
        };
        let primitive = PRIMITIVES.contains(&java_type);

        let short_name = class.strip_prefix("java.lang.").unwrap_or(class);
        check_lossless(value, short_name)?;

        match (short_name, value) {
            (_, Value::Null) if primitive => Err(mismatch()),
            (_, Value::Null) => Ok(Value::Null),
            ("byte[]", _) => through::<Bytes>(value),
            ("char[]" | "String", _) => through::<String>(value),
            (_, _) if java_type.ends_with("[]") => {
                let items = inside.items(
                    value.as_list().ok_or_else(mismatch)?,
                    &java_type[..java_type.len() - 2],
                )?;
                Ok(List::typed(hessian_name(java_type), items).into())
            }
            ("boolean" | "Boolean", _) => through::<bool>(value),
            ("byte" | "Byte", _) => through::<i8>(value),
            ("short" | "Short", _) => through::<i16>(value),
            ("int" | "Integer", _) => through::<i32>(value),
            ("long" | "Long", _) => through::<i64>(value),
            ("float" | "Float", _) => through::<f32>(value),
            ("double" | "Double", _) => through::<f64>(value),
            ("char" | "Character", _) => through::<char>(value),
            ("java.util.Date", _) => through::<Date>(value),
            ("java.math.BigDecimal", _) => through::<BigDecimal>(value),
            ("java.util.UUID", Value::String(_)) => {
                Ok(Object::new(class, [("value", value.clone())]).into())
            }
            (
                "Object" | "java.util.List" | "java.util.Collection" | "java.util.ArrayList",
                Value::List(list),
            ) => Ok(List::new(inside.items(list, first)?).into()),
            ("java.util.Set", Value::List(list)) => {
                Ok(List::typed("java.util.HashSet", inside.items(list, first)?).into())
            }
            (_, Value::List(list))
                if is_jdk(class, &["List", "Set", "Queue", "Deque", "Vector"]) =>
            {
                Ok(List::typed(class, inside.items(list, first)?).into())
            }
            ("Object", Value::Map(map)) if map.get_str("class").is_some() => {
                inside.object(map, class)
            }
            ("Object" | "java.util.Map" | "java.util.HashMap", Value::Map(map)) => {
                Ok(Map::new(inside.entries(map, first, second)?).into())
            }
            (_, Value::Map(map)) if is_jdk(class, &["Map", "Hashtable", "Properties"]) => {
                Ok(Map::typed(class, inside.entries(map, first, second)?).into())
            }
            ("Object", _) | (_, Value::Object(_)) => Ok(value.clone()),
            (_, _) if is_jdk(class, &["List", "Set", "Collection", "Map"]) => Err(mismatch()),
            (_, Value::Map(map)) => inside.object(map, class),
            (_, Value::String(name)) if may_be_constant(class, name) => {
                Ok(Object::enum_constant(class, name.clone()).into())
            }
            _ => Err(mismatch()),
        }
    }

    fn items(self, list: &List, item_type: &str) -> Result<Vec<Value>> {
        let cast = |(index, item)| {
            self.value(&item, item_type)
                .map_err(|error| error.in_item(index))
        };
        list.iter().enumerate().map(cast).collect()
    }

    fn entries(self, map: &Map, key_type: &str, value_type: &str) -> Result<Vec<(Value, Value)>> {
        let cast = |(key, value): &(Value, Value)| {
            Ok((self.value(key, key_type)?, self.value(value, value_type)?))
        };
        let located = |entry: (Value, Value)| {
            cast(&entry).map_err(|error: Error| error.in_field(entry.0.as_str().unwrap_or("?")))
        };
        map.iter().map(located).collect()
    }

    fn object(self, map: &Map, declared: &str) -> Result<Value> {
        let entries = self.entries(map, "String", ANY)?;
        let fields = entries
            .iter()
            .filter_map(|(name, value)| Some((name.as_str()?, value.clone())));
        let class = map.get_str("class").unwrap_or(declared);
        Ok(Object::new(class, fields.filter(|(name, _)| *name != "class")).into())
    }
}

/// Refuses the conversions of [`from_value`] that would change what the data says.
fn check_lossless(value: &Value, class: &str) -> Result<()> {
    let is_whole = WHOLE_NUMBERS.contains(&class);
    let refuse = |shown: &dyn Debug| Err(Error::mismatch(format_args!("{shown:?} is no {class}")));
    match (class, value) {
        ("byte[]", Value::List(list)) => list.iter().enumerate().try_for_each(|(index, item)| {
            let checked = match item {
                Value::Null => Err(Error::mismatch("expected byte, found null")),
                item => check_lossless(&item, "byte"),
            };
            checked.map_err(|error| error.in_item(index))
        }),
        ("boolean" | "Boolean", Value::Bool(_) | Value::String(_) | Value::Null) => Ok(()),
        ("boolean" | "Boolean", _) => Err(Error::mismatch(format_args!(
            "expected {class}, found {}",
            value.description()
        ))),
        (_, Value::Bool(bool)) if class != "Object" => refuse(bool),
        (_, Value::Double(number)) if is_whole && number.fract() != 0.0 => refuse(number),
        (_, Value::Float(number)) if is_whole && number.fract() != 0.0 => refuse(number),
        ("java.math.BigDecimal", Value::String(text)) if !is_decimal(text) => refuse(text),
        _ => Ok(()),
    }
}

fn is_decimal(text: &str) -> bool {
    // The last test leaves out `inf` and `NaN`.
    text.parse::<f64>().is_ok() && text.contains(|char: char| char.is_ascii_digit())
}

/// Whether `class` could be an enum, and `name` one of its constants.
fn may_be_constant(class: &str, name: &str) -> bool {
    let is_letter = |char: char| char.is_alphabetic() || "_$".contains(char);
    let is_identifier = name.starts_with(is_letter)
        && name
            .chars()
            .all(|char| is_letter(char) || char.is_numeric());
    is_identifier && class != "java.math.BigInteger" && !class.starts_with("java.sql.")
}

fn through<T: Serialize + DeserializeOwned>(value: &Value) -> Result<Value> {
    to_value(&from_value::<T>(value)?)
}

fn is_jdk(class: &str, endings: &[&str]) -> bool {
    class.starts_with("java.util.") && endings.iter().any(|ending| class.ends_with(ending))
}

/// A class and its first two type arguments, each `Object` when not given.
fn split_arguments(java_type: &str) -> (&str, &str, &str) {
    let Some((class, arguments)) = java_type
        .strip_suffix('>')
        .and_then(|rest| rest.split_once('<'))
    else {
        return (java_type, ANY, ANY);
    };
    let mut open = 0;
    let top_level_comma = |char| {
        open += i32::from(char == '<') - i32::from(char == '>');
        char == ',' && open == 0
    };
    let (first, second) = arguments
        .split_once(top_level_comma)
        .unwrap_or((arguments, ANY));
    (class, first, second)
}

/// What Hessian calls an array type: `[[int` for `int[][]`.
fn hessian_name(array_type: &str) -> String {
    let element = array_type.trim_end_matches("[]");
    let dimensions = (array_type.len() - element.len()) / 2;
    let element = match split_arguments(element).0 {
        "String" | "java.lang.String" => "string",
        "Object" | "java.lang.Object" => "object",
        "java.util.Date" => "date",
        other => other,
    };
    "[".repeat(dimensions) + element
}

const ANY: &str = "java.lang.Object";
const WHOLE_NUMBERS: [&str; 9] = [
    "byte",
    "Byte",
    "short",
    "Short",
    "int",
    "Integer",
    "long",
    "Long",
    "java.util.Date",
];
const PRIMITIVES: [&str; 8] = [
    "boolean", "byte", "short", "int", "long", "float", "double", "char",
];
