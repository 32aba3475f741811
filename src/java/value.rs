//! The dynamic value.

use std::fmt;

use bytes::Bytes;

use super::bridge::json::NUMBER;
use super::collection::{List, Map};
use super::graph::Node;
use super::known::literal_of;
use super::object::Object;
use super::text::Text;

/// Any Java value, as plain data.
///
/// Lists, maps and objects are immutable and behave like Java references: a clone is the same
/// instance, several places may hold it, and cycles are allowed. Each keeps alive the rest of the
/// value it was read with, and strings and bytes may keep the body's buffer alive.
///
/// Values are equal when they hold the same data in the same order, however it is shared. As in
/// Java's `equals`, NaN equals itself and an `Int` never equals a `Long`.
///
/// With serde a value takes a JSON-like form: an object is a map with a `class` key, and a
/// second mention of an instance is `{"$ref": path}`. [`Value::cast`] leads back from there.
#[derive(Clone, Default)]
// A whole word for the tag keeps every payload aligned, which makes moves much cheaper.
#[repr(u64)]
#[non_exhaustive]
pub enum Value {
    /// `null`.
    #[default]
    Null,
    /// `boolean`.
    Bool(bool),
    /// `byte`. Hessian carries it as an `int`.
    Byte(i8),
    /// `short`. Hessian carries it as an `int`.
    Short(i16),
    /// `int`.
    Int(i32),
    /// `long`.
    Long(i64),
    /// `float`. Hessian carries it as a `double`.
    Float(f32),
    /// `double`.
    Double(f64),
    /// `char`, one UTF-16 unit. Hessian carries it as a string.
    Char(u16),
    /// `String`, and `char[]` when read.
    String(Text),
    /// `byte[]`.
    Bytes(Bytes),
    /// `java.util.Date`, in milliseconds since 1970.
    Date(i64),
    /// A collection or an array.
    List(List),
    /// A map.
    Map(Map),
    /// Anything else, enum constants included.
    Object(Object),
}

impl Value {
    /// Whether this is `null`.
    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// The text of a string.
    #[inline]
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::String(text) => Some(text),
            _ => None,
        }
    }

    /// The number in a `byte`, `short`, `int` or `long`.
    #[inline]
    pub fn as_i64(&self) -> Option<i64> {
        match *self {
            Self::Byte(number) => Some(number.into()),
            Self::Short(number) => Some(number.into()),
            Self::Int(number) => Some(number.into()),
            Self::Long(number) => Some(number),
            _ => None,
        }
    }

    /// The list, if this is one.
    pub fn as_list(&self) -> Option<&List> {
        match self {
            Self::List(list) => Some(list),
            _ => None,
        }
    }

    /// The map, if this is one.
    pub fn as_map(&self) -> Option<&Map> {
        match self {
            Self::Map(map) => Some(map),
            _ => None,
        }
    }

    /// The object, if this is one.
    #[inline]
    pub fn as_object(&self) -> Option<&Object> {
        match self {
            Self::Object(object) => Some(object),
            _ => None,
        }
    }

    /// An object's field, or a map's entry under a string key.
    pub fn get(&self, name: &str) -> Option<Value> {
        match self {
            Self::Object(object) => object.get(name),
            Self::Map(map) => map.get(name),
            _ => None,
        }
    }

    /// How many fields or keys [`get`](Self::get) has to search.
    #[inline]
    pub(crate) fn field_count(&self) -> usize {
        match self {
            Self::Object(object) => object.layout().field_count(),
            Self::Map(map) => map.len(),
            _ => 0,
        }
    }

    /// Whether both are the very same list, map or object, like Java's `==`.
    pub fn is_same(&self, other: &Value) -> bool {
        self.node().is_some() && self.node() == other.node()
    }

    #[inline]
    pub(super) fn node(&self) -> Option<&Node> {
        match self {
            Self::List(List(node)) | Self::Map(Map(node)) | Self::Object(Object(node)) => {
                Some(node)
            }
            _ => None,
        }
    }

    /// The JVM's letter for this value's type, if that can be primitive.
    #[inline]
    pub(super) fn primitive(&self) -> Option<u8> {
        Some(match self {
            Self::Bool(_) => b'Z',
            Self::Byte(_) => b'B',
            Self::Short(_) => b'S',
            Self::Int(_) => b'I',
            Self::Long(_) => b'J',
            Self::Float(_) => b'F',
            Self::Double(_) => b'D',
            Self::Char(_) => b'C',
            _ => return None,
        })
    }

    /// What to call this value in an error, without giving away its data.
    pub(super) fn description(&self) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            f.write_str(match self {
                Self::Null => "null",
                Self::Bool(_) => "a boolean",
                Self::Byte(_) => "a byte",
                Self::Short(_) => "a short",
                Self::Int(_) => "an int",
                Self::Long(_) => "a long",
                Self::Float(_) => "a float",
                Self::Double(_) => "a double",
                Self::Char(_) => "a char",
                Self::String(_) => "a string",
                Self::Bytes(_) => "a byte array",
                Self::Date(_) => "a date",
                Self::List(_) => "a list",
                Self::Map(_) => "a map",
                Self::Object(object) if object.class() == NUMBER => "a number",
                Self::Object(object) => {
                    let class = literal_of(object).map_or(object.class(), |(of, _)| of.class);
                    return write!(f, "an object of {class}");
                }
            })
        })
    }
}

macro_rules! from {
    ($($source:ty => $variant:ident,)*) => {$(
        impl From<$source> for Value {
            #[inline]
            fn from(source: $source) -> Self {
                Self::$variant(source.into())
            }
        }
    )*};
}

from! {
    bool => Bool,
    i8 => Byte,
    i16 => Short,
    i32 => Int,
    i64 => Long,
    f32 => Float,
    f64 => Double,
    &str => String,
    String => String,
    Text => String,
    Bytes => Bytes,
    List => List,
    Map => Map,
    Object => Object,
}

impl<T: Into<Value>> From<Option<T>> for Value {
    #[inline]
    fn from(option: Option<T>) -> Self {
        option.map_or(Self::Null, Into::into)
    }
}

/// A Java `char` as a Rust one; half a surrogate pair becomes U+FFFD.
pub(super) fn to_char(unit: u16) -> char {
    char::from_u32(unit.into()).unwrap_or(char::REPLACEMENT_CHARACTER)
}
