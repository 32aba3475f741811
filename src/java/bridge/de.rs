//! From a value to a serde type.

use std::borrow::Cow;
use std::fmt::Display;
use std::ops::Range;
use std::str::FromStr;
use std::{iter, mem, slice};

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer as _, Visitor};

use super::json::VALUE;
use super::{DATE, HANDOFF, Handoff, SUPER, WHOLE_VALUE};
use crate::java::class::split_declaration;
use crate::java::graph::Node;
use crate::java::known::{Literal, literal_in, literal_of};
use crate::java::limits::Expansion;
use crate::java::types::{Decimal, Timestamp};
use crate::java::value::to_char;
use crate::java::{Error, Limits, List, Object, Text, Value};

/// Converts a Java value to a serde type, the reverse of [`to_value`](super::to_value).
///
/// Class names are not compared, and unknown fields are dropped unless the type denies them. A map can
/// fill a struct and a string an enum, and numbers, booleans and their text convert to each other.
/// What would change a value is an error: a number out of range, a fraction for a whole number, null
/// for anything but an `Option`, a `Value` or `()`.
///
/// What the value shares is copied, within the default [`Limits`]. A cycle is an error if the
/// type follows it.
pub fn from_value<T: DeserializeOwned>(value: &Value) -> Result<T, Error> {
    from_value_with_limits(value, Limits::default())
}

/// Like [`from_value`], within `limits`.
#[inline]
pub fn from_value_with_limits<T: DeserializeOwned>(
    value: &Value,
    limits: Limits,
) -> Result<T, Error> {
    from_value_counting(value, limits, &mut 0)
}

/// The same, and adds to `copied` about as many bytes as the result holds.
#[inline]
pub(crate) fn from_value_counting<T: DeserializeOwned>(
    value: &Value,
    limits: Limits,
    copied: &mut usize,
) -> Result<T, Error> {
    let expansion = Expansion::new(limits);
    let walk = Walk {
        expansion: &expansion,
        depth: 0,
    };
    let converted = T::deserialize(walk.enter(value)?);
    *copied += expansion.spent();
    converted
}

#[derive(Clone, Copy)]
struct Walk<'a> {
    expansion: &'a Expansion,
    depth: usize,
}

impl<'a> Walk<'a> {
    #[inline]
    fn enter(self, value: &'a Value) -> Result<Deserializer<'a>, Error> {
        let depth = self.expansion.visit(value, self.depth)?;
        value.as_object().map_or(Ok(()), Literal::check_whole)?;
        Ok(Deserializer::new(value, Walk { depth, ..self }))
    }

    #[inline]
    fn enter_text(self, text: &'a str) -> Result<TextDeserializer<'a>, Error> {
        self.expansion.visit_text(text)?;
        Ok(TextDeserializer { text, inside: self })
    }

    /// Converts one child of `node`.
    #[inline]
    fn child<'de, S: DeserializeSeed<'de>>(
        self,
        node: &Node,
        index: usize,
        seed: S,
    ) -> Result<S::Value, Error> {
        match node.ascii(index) {
            Some(text) => seed.deserialize(self.enter_text(text)?),
            None => seed.deserialize(self.enter(&node.child(index).unwrap_or_default())?),
        }
    }
}

#[derive(Clone, Copy)]
struct Deserializer<'a> {
    value: &'a Value,
    inside: Walk<'a>,
    /// Whether it fills a `"super"` field, so that some of the value's fields are another struct's.
    is_superclass: bool,
}

impl<'a> Deserializer<'a> {
    #[inline]
    fn new(value: &'a Value, inside: Walk<'a>) -> Self {
        Self {
            value,
            inside,
            is_superclass: false,
        }
    }

    /// The value, or its text or number if it is an object like `BigDecimal` or `java.sql.Date`.
    #[inline]
    fn scalar(self) -> Result<Cow<'a, Value>, Error> {
        match self.value.node() {
            Some(_) => self.unwrapped().map(Cow::Owned),
            None => Ok(Cow::Borrowed(self.value)),
        }
    }

    fn unwrapped(self) -> Result<Value, Error> {
        let inner = match (literal_in(self.value), self.value) {
            (Some((literal, text)), _) => Some(literal.scalar(text)),
            (_, Value::Object(object)) if object.layout().field_count() == 1 => object.get(VALUE),
            _ => None,
        };
        match inner {
            Some(inner) => self.inside.enter(&inner).map(drop).map(|()| inner),
            None => Ok(self.value.clone()),
        }
    }

    #[inline]
    fn integer(self, expected: &dyn de::Expected) -> Result<i128, Error> {
        match self.value.as_i64() {
            Some(number) => Ok(number.into()),
            None => self.converted_integer(expected),
        }
    }

    fn converted_integer(self, expected: &dyn de::Expected) -> Result<i128, Error> {
        // Beyond this, a double stands for many whole numbers.
        let whole = |number: f64| {
            (number.fract() == 0.0 && number.abs() <= 2_f64.powi(53)).then_some(number as i128)
        };
        let number = match *self.scalar()? {
            Value::Bool(bool) => Some(bool.into()),
            Value::Float(number) => whole(number.into()),
            Value::Double(number) => whole(number),
            Value::Char(unit) => Some(unit.into()),
            Value::String(ref text) if text.len() <= MAX_NUMBER_BYTES => {
                (text.parse().ok()).or_else(|| Decimal::parse(text)?.rescaled(0))
            }
            Value::Date(millis) => Some(millis.into()),
            ref other => other.as_i64().map(i128::from),
        };
        number.ok_or_else(|| self.mismatch(expected))
    }

    /// The nearest `F` to a fraction, and a whole number only if `F` holds it.
    fn float<F>(self, narrow: fn(f64) -> F, expected: &dyn de::Expected) -> Result<F, Error>
    where
        F: Copy + FromStr + Into<f64>,
    {
        let unfit = |why, number: &dyn Display| {
            Err(Error::mismatch(format_args!(
                "{number} is {why} for {expected}"
            )))
        };
        let number = match *self.scalar()? {
            Value::Float(number) => number.into(),
            Value::Double(number) => number,
            Value::String(ref text) => {
                let number: F = text.parse().map_err(|_| self.mismatch(expected))?;
                let has_digits = text.contains(|char: char| char.is_ascii_digit());
                return if has_digits && number.into().is_infinite() {
                    unfit("out of range", &text)
                } else if is_rounded_whole(text, number.into()) {
                    unfit("too precise", &text)
                } else {
                    Ok(number)
                };
            }
            _ => {
                let whole = self.integer(expected)?;
                if narrow(whole as f64).into() as i128 != whole {
                    return unfit("too precise", &whole);
                }
                whole as f64
            }
        };
        match number.is_finite() && narrow(number).into().is_infinite() {
            true => unfit("out of range", &format_args!("{number:e}")),
            false => Ok(narrow(number)),
        }
    }

    fn items(self, list: &'a List) -> Items<'a> {
        Items {
            list,
            left: 0..list.len(),
            walk: self.inside,
        }
    }

    fn entries(
        self,
        entries: impl Iterator<Item = (Value, Value)>,
    ) -> impl for<'de> de::MapAccess<'de, Error = Error> {
        Entries {
            entries: entries.enumerate(),
            current: Default::default(),
            walk: self.inside,
        }
    }

    #[inline]
    fn field(self, name: &str) -> Option<Field<'a>> {
        let (node, index) = match self.value {
            _ if name == SUPER => return Some(Field::Value(self.value)),
            Value::Object(object) => (&object.0, object.layout().position(name)?),
            Value::Map(map) => (&map.0, map.position(name)?),
            _ => return None,
        };
        match is_no_cause(self.value, name, || node.child(index)) {
            true => Some(Field::Value(&Value::Null)),
            false => Some(Field::Child(node, index)),
        }
    }

    /// A field that is not among `known`. The `class` of a generic call's map is no field.
    fn unknown_field(self, known: &[&str]) -> Option<&'a str> {
        let is_unknown = |name: &&str| !known.contains(name);
        match self.value {
            _ if self.is_superclass || known.contains(&SUPER) => None,
            Value::Object(object) => (object.layout().fields())
                .map(|field| field.name.as_str())
                .find(is_unknown),
            Value::Map(map) => (0..map.len())
                .filter_map(|index| map.0.text(2 * index))
                .find(|name| *name != "class" && is_unknown(name)),
            _ => None,
        }
    }

    fn mismatch(self, expected: &dyn de::Expected) -> Error {
        Error::mismatch(format_args!(
            "expected {expected}, found {}",
            self.value.description()
        ))
    }
}

macro_rules! like {
    ($target:ident: $($method:ident),*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.$target(visitor)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for Deserializer<'_> {
    type Error = Error;

    like!(deserialize_i64: deserialize_i8, deserialize_i16, deserialize_i32);
    like!(deserialize_i64: deserialize_u16, deserialize_u32, deserialize_u64);
    like!(deserialize_str: deserialize_char, deserialize_string, deserialize_identifier);
    like!(deserialize_any: deserialize_bytes, deserialize_byte_buf);
    like!(deserialize_i64: deserialize_i128, deserialize_u128);
    like!(deserialize_ignored_any: deserialize_unit);

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match *self.value {
            Value::Null => visitor.visit_unit(),
            Value::Bool(bool) => visitor.visit_bool(bool),
            Value::Byte(number) => visitor.visit_i8(number),
            Value::Short(number) => visitor.visit_i16(number),
            Value::Int(number) => visitor.visit_i32(number),
            Value::Long(number) | Value::Date(number) => visitor.visit_i64(number),
            Value::Float(number) => visitor.visit_f32(number),
            Value::Double(number) => visitor.visit_f64(number),
            Value::Char(unit) => visitor.visit_char(to_char(unit)),
            Value::String(ref text) => visitor.visit_str(text),
            Value::Bytes(ref bytes) => visitor.visit_bytes(bytes),
            Value::List(ref list) => visitor.visit_seq(self.items(list)),
            Value::Map(ref map) => visitor.visit_map(self.entries(map.iter())),
            Value::Object(ref object) => match literal_of(object) {
                Some((literal, text)) => {
                    let entry = (Text::from_static(VALUE).into(), literal.scalar(text));
                    visitor.visit_map(self.entries(iter::once(entry)))
                }
                None => self.deserialize_map(visitor),
            },
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let Value::Object(object) = self.value else {
            return self.deserialize_any(visitor);
        };
        let names = object
            .layout()
            .fields()
            .map(|field| field.name.clone().into());
        visitor.visit_map(self.entries(names.zip(object.fields().map(|(_, value)| value))))
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let bool = match self.value {
            Value::Bool(bool) => Some(*bool),
            Value::String(text) => text.parse().ok(),
            _ => self
                .integer(&visitor)
                .map(|number| (0..=1).contains(&number).then_some(number == 1))?,
        };
        let bool = bool.ok_or_else(|| self.mismatch(&visitor))?;
        visitor.visit_bool(bool)
    }

    fn deserialize_i64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let number = self.integer(&visitor)?;
        match (i64::try_from(number), u64::try_from(number)) {
            (Ok(number), _) => visitor.visit_i64(number),
            (_, Ok(number)) => visitor.visit_u64(number),
            _ => visitor.visit_i128(number),
        }
    }

    /// Java's bytes are signed.
    #[inline]
    fn deserialize_u8<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.integer(&visitor)? {
            number @ -128..=255 => visitor.visit_u8(number as u8),
            _ => self.deserialize_i64(visitor),
        }
    }

    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let number = self.float(|number| number as f32, &visitor)?;
        visitor.visit_f32(number)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let number = self.float(|number| number, &visitor)?;
        visitor.visit_f64(number)
    }

    #[inline]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match *self.scalar()? {
            Value::String(ref text) => visitor.visit_str(text),
            Value::Char(unit) => visitor.visit_char(to_char(unit)),
            Value::Bool(bool) => visitor.visit_string(bool.to_string()),
            Value::Float(number) => visitor.visit_string(format!("{number:?}")),
            Value::Double(number) => visitor.visit_string(format!("{number:?}")),
            ref other => match other.as_i64() {
                Some(number) => visitor.visit_string(number.to_string()),
                None => Err(self.mismatch(&visitor)),
            },
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.value.is_null() {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        if name == WHOLE_VALUE {
            HANDOFF.set(Handoff::Given(self.value.clone()));
            let result = visitor.visit_unit();
            HANDOFF.take();
            return result;
        }
        if self.value.is_null() && name.contains('.') {
            return Err(self.mismatch(&name));
        }
        let millis = match self.value {
            Value::Date(millis)
                if name != DATE && Literal::named(name).is_some_and(|of| of.is_millis) =>
            {
                Some(*millis)
            }
            // What `getTime` gives, which for a `Timestamp` is less than it holds.
            Value::Object(object) if name == DATE => literal_of(object)
                .filter(|(of, _)| of.is_millis)
                .and_then(|(_, text)| text.parse().ok())
                .map(|timestamp: Timestamp| timestamp.millis),
            _ => None,
        };
        match millis.map(Value::Long) {
            Some(value) => visitor.visit_newtype_struct(self.inside.enter(&value)?),
            None => visitor.visit_newtype_struct(self),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::List(list) => visitor.visit_seq(self.items(list)),
            Value::Bytes(bytes) => visitor.visit_seq(ByteItems {
                left: bytes.iter(),
                inside: self.inside,
            }),
            _ => Err(self.mismatch(&visitor)),
        }
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::List(list) if list.len() != len => {
                Err(de::Error::invalid_length(list.len(), &visitor))
            }
            Value::Bytes(bytes) if bytes.len() != len => {
                Err(de::Error::invalid_length(bytes.len(), &visitor))
            }
            _ => self.deserialize_seq(visitor),
        }
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        len: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_tuple(len, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        if !matches!(self.value, Value::Object(_) | Value::Map(_)) {
            return Err(self.mismatch(&visitor));
        }
        self.inside.expansion.search(self.value, fields.len())?;
        visitor.visit_map(Fields {
            of: self,
            names: fields,
            unread: fields.iter(),
            unclaimed: self.value.field_count(),
            current: ("", Field::Value(&Value::Null)),
        })
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let class_key = self.value.as_map().and_then(|map| map.get_str("class"));
        let class = self
            .value
            .as_object()
            .map(|object| object.class())
            .or(class_key);
        let by_class = variants
            .iter()
            .find(|variant| Some(split_declaration(variant).0) == class);
        let constant = self.value.get("name").unwrap_or_else(|| self.value.clone());
        self.inside
            .expansion
            .spend(constant.as_str().map_or(0, str::len))?;
        let Some(name) = by_class.copied().or(constant.as_str()).or(class) else {
            return Err(self.mismatch(&visitor));
        };
        visitor.visit_enum(Variant {
            name,
            is_constant: by_class.is_none() && constant.as_str().is_some(),
            contents: self,
        })
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }
}

/// A string that is in no [`Value`], and is made one only for a type that wants more than its text.
struct TextDeserializer<'a> {
    text: &'a str,
    inside: Walk<'a>,
}

macro_rules! as_value {
    ($($method:ident $(($($name:ident: $type:ty),*))?),*) => {$(
        fn $method<V: Visitor<'de>>(self, $($($name: $type,)*)? visitor: V) -> Result<V::Value, Error> {
            Deserializer::new(&self.text.into(), self.inside).$method($($($name,)*)? visitor)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for TextDeserializer<'_> {
    type Error = Error;

    like!(deserialize_any: deserialize_str, deserialize_string, deserialize_char);
    like!(deserialize_any: deserialize_identifier, deserialize_bytes, deserialize_byte_buf);

    as_value! {
        deserialize_bool, deserialize_f32, deserialize_f64,
        deserialize_i8, deserialize_i16, deserialize_i32, deserialize_i64, deserialize_i128,
        deserialize_u8, deserialize_u16, deserialize_u32, deserialize_u64, deserialize_u128,
        deserialize_unit, deserialize_seq, deserialize_map,
        deserialize_unit_struct(name: &'static str),
        deserialize_newtype_struct(name: &'static str),
        deserialize_tuple(len: usize),
        deserialize_tuple_struct(name: &'static str, len: usize),
        deserialize_struct(name: &'static str, fields: &'static [&'static str]),
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str(self.text)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }
}

struct Items<'a> {
    list: &'a List,
    left: Range<usize>,
    walk: Walk<'a>,
}

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        let Some(index) = self.left.next() else {
            return Ok(None);
        };
        let item = self.walk.child(&self.list.0, index, seed);
        item.map(Some).map_err(|error| error.in_item(index))
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.left.len())
    }
}

struct ByteItems<'a> {
    left: slice::Iter<'a, u8>,
    inside: Walk<'a>,
}

impl<'de> de::SeqAccess<'de> for ByteItems<'_> {
    type Error = Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        let Some(byte) = self.left.next() else {
            return Ok(None);
        };
        // Visiting the array has already charged one byte for each item.
        if size_of::<S::Value>() > 1 {
            self.inside.expansion.spend(size_of::<S::Value>() - 1)?;
        }
        let value = Value::Byte(byte.cast_signed());
        (seed.deserialize(Deserializer::new(&value, self.inside))).map(Some)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.left.len())
    }
}

struct Entries<'a, I> {
    entries: I,
    current: (usize, (Value, Value)),
    walk: Walk<'a>,
}

impl<'de, I: Iterator<Item = (usize, (Value, Value))>> de::MapAccess<'de> for Entries<'_, I> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        let Some(entry) = self.entries.next() else {
            return Ok(None);
        };
        self.current = entry;
        let (index, (key, _)) = &self.current;
        let key = self.walk.enter(key).and_then(|key| seed.deserialize(key));
        key.map(Some).map_err(|error| error.in_item(*index))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        let (index, (key, value)) = &self.current;
        let value = self
            .walk
            .enter(value)
            .and_then(|value| seed.deserialize(value));
        value.map_err(|error| match key.as_str() {
            Some(name) => error.in_field(name),
            None => error.in_item(*index),
        })
    }
}

/// The fields that a struct asks for and a value has, and then one that it does not ask for.
struct Fields<'a> {
    of: Deserializer<'a>,
    names: &'static [&'static str],
    unread: slice::Iter<'static, &'static str>,
    /// How many more of the value's fields could be unknown.
    unclaimed: usize,
    current: (&'a str, Field<'a>),
}

impl<'a> Fields<'a> {
    /// Lets `deny_unknown_fields` object. A struct that ignores one name ignores all, and their values.
    #[inline]
    fn unknown(&mut self) -> Option<(&'a str, Field<'a>)> {
        let name =
            (mem::take(&mut self.unclaimed) > 0).then(|| self.of.unknown_field(self.names))??;
        Some((name, Field::Value(&Value::Null)))
    }
}

#[derive(Clone, Copy)]
enum Field<'a> {
    Child(&'a Node, usize),
    Value(&'a Value),
}

impl<'de> de::MapAccess<'de> for Fields<'_> {
    type Error = Error;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        let known = (self.unread).find_map(|&name| Some((name, self.of.field(name)?)));
        let Some(next) = known.or_else(|| self.unknown()) else {
            return Ok(None);
        };
        (self.current, self.unclaimed) = (next, self.unclaimed.saturating_sub(1));
        (seed.deserialize(self.of.inside.enter_text(next.0)?)).map(Some)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        let ((name, field), walk) = (self.current, self.of.inside);
        let value = match field {
            Field::Child(node, index) => walk.child(node, index, seed),
            Field::Value(value) => {
                let superclass = value.as_object().and_then(|it| uncover(it, self.names));
                let value = walk.enter(superclass.as_ref().unwrap_or(value));
                let is_superclass = name == SUPER;
                value.and_then(|it| {
                    seed.deserialize(Deserializer {
                        is_superclass,
                        ..it
                    })
                })
            }
        };
        value.map_err(|error| error.in_field(name))
    }
}

struct Variant<'a> {
    name: &'a str,
    /// Whether the name is the value's text, and not its class. That can choose only a unit variant.
    is_constant: bool,
    contents: Deserializer<'a>,
}

impl<'a> Variant<'a> {
    fn contents(self) -> Result<Deserializer<'a>, Error> {
        match self.is_constant {
            true => Err(self.contents.mismatch(&"an object of a variant's class")),
            false => Ok(self.contents),
        }
    }
}

impl<'de> de::EnumAccess<'de> for Variant<'_> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(
        self,
        seed: S,
    ) -> Result<(S::Value, Self::Variant), Error> {
        Ok((
            seed.deserialize(StrDeserializer::<Error>::new(self.name))?,
            self,
        ))
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        // A variant that holds its own enum would otherwise be entered for ever.
        let contents = self.contents()?;
        let Walk { expansion, depth } = contents.inside;
        let inside = Walk {
            expansion,
            depth: expansion.descend(depth)?,
        };
        seed.deserialize(Deserializer { inside, ..contents })
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Error> {
        self.contents()?.deserialize_tuple(len, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.contents()?.deserialize_struct("", fields, visitor)
    }
}

/// The object as its superclass sees it, if one of the subclass's `own` fields hides an inherited one.
fn uncover(object: &Object, own: &[&str]) -> Option<Value> {
    let class = object.layout();
    let declared = || class.ancestry().flat_map(|it| &it.own_fields);
    let repeated =
        (own.iter()).filter(|name| declared().filter(|it| it.name == **name).count() > 1);
    let hiding = Vec::from_iter(repeated.filter_map(|name| class.position(name)));
    if hiding.is_empty() {
        return None;
    }
    let fields = (0..).zip(class.fields().zip(object.fields()));
    let others = fields.filter(|(index, _)| !hiding.contains(index));
    // A `cause` that names the original would not match the copy, so it is made null here.
    let whole = Value::from(object.clone());
    let others = others.map(|(_, (field, (_, value)))| {
        match is_no_cause(&whole, &field.name, || Some(Cow::Borrowed(&value))) {
            true => (field.name.clone(), Value::Null),
            false => (field.name.clone(), value),
        }
    });
    Some(Object::new(class.name.clone(), others).into())
}

/// A `Throwable` that has no cause names itself.
#[inline]
fn is_no_cause<'a>(
    owner: &Value,
    field: &str,
    value: impl FnOnce() -> Option<Cow<'a, Value>>,
) -> bool {
    field == "cause" && value().is_some_and(|it| it.is_same(owner))
}

/// Whether `text` spells a whole number in digits alone, and `parsed` is another one.
fn is_rounded_whole(text: &str, parsed: f64) -> bool {
    let digits = text.trim_start_matches(['+', '-', '0']);
    let is_whole = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    is_whole && format!("{:.0}", parsed.abs()) != digits
}

/// Longer text is no whole number that fits, short of padding, and would be slow to parse.
const MAX_NUMBER_BYTES: usize = 128;
