//! Reads ext fields as numbers, booleans and structs.

use std::fmt::Display;
use std::str::FromStr;

use serde::de::value::BorrowedStrDeserializer;
use serde::de::{self, DeserializeSeed, Deserializer, Expected, Unexpected, Visitor};
use serde::{Deserialize, forward_to_deserialize_any};

use super::Command;
use super::signature::redact;

impl Command {
    /// An ext field that must be there, parsed.
    pub fn parse_ext<T: FromStr<Err: Display>>(&self, key: &str) -> Result<T, ExtError> {
        let value = self.ext(key)?;
        parse(value).map_err(|error| error.in_field(key, value))
    }

    /// Reads ext fields into a struct or a map.
    ///
    /// Members may be strings, borrowed or owned, numbers, booleans, enums without data, and
    /// options and newtypes of these. Other fields are ignored, so several structs can be read from
    /// one command. Do that instead of `#[serde(flatten)]`, which sees every value as a string.
    ///
    /// ```
    /// # use ringwire::rocketmq::Command;
    /// #[derive(serde::Serialize, serde::Deserialize, Debug, PartialEq)]
    /// #[serde(rename_all = "camelCase")]
    /// struct Pull<'a> {
    ///     topic: &'a str,
    ///     queue_id: u32,
    ///     max_msg_bytes: Option<u64>,
    /// }
    ///
    /// # fn main() -> Result<(), ringwire::rocketmq::ExtError> {
    /// let pull = Pull { topic: "orders", queue_id: 3, max_msg_bytes: None };
    /// let command = Command::new(11).with_ext_from(&pull)?;
    /// assert_eq!(command.ext("queueId")?, "3");
    /// assert_eq!(command.ext_as::<Pull>()?, pull);
    /// # Ok(()) }
    /// ```
    pub fn ext_as<'a, T: Deserialize<'a>>(&'a self) -> Result<T, ExtError> {
        T::deserialize(de::value::MapAccessDeserializer::new(Members {
            rest: self.ext_fields(),
            current: ("", ""),
        }))
    }
}

/// Why ext fields cannot be read or written.
///
/// All text in it is short and has its control characters escaped, so it is safe to log.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ExtError {
    /// A field that must be there is not.
    #[error("ext field `{field}` is missing")]
    #[non_exhaustive]
    Missing {
        /// The field's key.
        field: String,
    },
    /// A value is not of the type that was asked for.
    #[error("ext field `{field}` cannot be \"{value}\": {cause}")]
    #[non_exhaustive]
    Invalid {
        /// The field's key.
        field: String,
        /// The start of its value.
        value: String,
        /// What is wrong with the value.
        cause: String,
    },
    /// The fields as a whole do not fit the type.
    #[error("{0}")]
    Other(String),
}

impl ExtError {
    #[cold]
    pub(super) fn missing(key: &str) -> Self {
        Self::Missing {
            field: excerpt(key),
        }
    }

    #[cold]
    fn in_field(self, key: &str, value: &str) -> Self {
        Self::Invalid {
            field: excerpt(key),
            value: excerpt(redact(key, value)),
            cause: self.to_string(),
        }
    }
}

// Serde's own messages quote the whole value.
impl de::Error for ExtError {
    fn custom<T: Display>(message: T) -> Self {
        Self::Other(shortened(&message.to_string(), LONGEST_CAUSE))
    }

    fn invalid_type(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::custom(format_args!("expected {expected}"))
    }

    fn invalid_value(unexpected: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::invalid_type(unexpected, expected)
    }

    fn unknown_variant(_: &str, expected: &'static [&'static str]) -> Self {
        Self::Other(format!("expected one of {}", expected.join(", ")))
    }

    fn unknown_field(field: &str, _: &'static [&'static str]) -> Self {
        Self::Other(format!("ext field `{}` is not expected", excerpt(field)))
    }

    fn missing_field(field: &'static str) -> Self {
        Self::missing(field)
    }
}

struct Members<'a, I> {
    rest: I,
    current: (&'a str, &'a str),
}

impl<'a, I: Iterator<Item = (&'a str, &'a str)>> de::MapAccess<'a> for Members<'a, I> {
    type Error = ExtError;

    fn next_key_seed<K: DeserializeSeed<'a>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, ExtError> {
        let Some(field) = self.rest.next() else {
            return Ok(None);
        };
        self.current = field;
        seed.deserialize(Value(field.0)).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'a>>(&mut self, seed: V) -> Result<V::Value, ExtError> {
        let (key, value) = self.current;
        seed.deserialize(Value(value))
            .map_err(|error| error.in_field(key, value))
    }
}

/// Text that turns into whatever scalar it is asked for.
struct Value<'a>(&'a str);

macro_rules! parsed {
    ($($method:ident => $visit:ident,)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ExtError> {
            visitor.$visit(parse(self.0)?)
        }
    )*};
}

impl<'de> Deserializer<'de> for Value<'de> {
    type Error = ExtError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ExtError> {
        visitor.visit_borrowed_str(self.0)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ExtError> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        visitor: V,
    ) -> Result<V::Value, ExtError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &'static str,
        _variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ExtError> {
        visitor.visit_enum(BorrowedStrDeserializer::new(self.0))
    }

    parsed! {
        deserialize_bool => visit_bool,
        deserialize_i8 => visit_i8,
        deserialize_i16 => visit_i16,
        deserialize_i32 => visit_i32,
        deserialize_i64 => visit_i64,
        deserialize_i128 => visit_i128,
        deserialize_u8 => visit_u8,
        deserialize_u16 => visit_u16,
        deserialize_u32 => visit_u32,
        deserialize_u64 => visit_u64,
        deserialize_u128 => visit_u128,
        deserialize_f32 => visit_f32,
        deserialize_f64 => visit_f64,
    }

    forward_to_deserialize_any! {
        char str string bytes byte_buf unit unit_struct seq tuple tuple_struct map struct
        identifier ignored_any
    }
}

fn parse<T: FromStr<Err: Display>>(text: &str) -> Result<T, ExtError> {
    text.parse().map_err(de::Error::custom)
}

pub(super) fn excerpt(text: &str) -> String {
    shortened(text, LONGEST_EXCERPT)
}

/// The first `limit` characters, with anything unprintable escaped.
fn shortened(text: &str, limit: usize) -> String {
    let end = text.char_indices().nth(limit).map(|(at, _)| at);
    let shown = text[..end.unwrap_or(text.len())].escape_debug();
    format!("{shown}{}", if end.is_some() { "…" } else { "" })
}

const LONGEST_EXCERPT: usize = 40;
const LONGEST_CAUSE: usize = 120;
