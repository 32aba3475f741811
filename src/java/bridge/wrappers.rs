//! Java types that Rust has no counterpart for.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::java::{Text, Value};

/// A `java.util.Date`, in milliseconds since 1970. A `Calendar` and the `java.sql` dates can be
/// read as one too, to the millisecond.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename = "java.util.Date")]
pub struct Date(pub i64);

impl From<SystemTime> for Date {
    fn from(time: SystemTime) -> Self {
        let millis = |span: Duration| i64::try_from(span.as_millis()).unwrap_or(i64::MAX);
        Self(
            time.duration_since(UNIX_EPOCH)
                .map_or_else(|before| -millis(before.duration()), millis),
        )
    }
}

impl From<Date> for SystemTime {
    fn from(Date(millis): Date) -> Self {
        let span = Duration::from_millis(millis.unsigned_abs());
        if millis < 0 {
            UNIX_EPOCH - span
        } else {
            UNIX_EPOCH + span
        }
    }
}

/// A Java array, where a plain `Vec` would be an `ArrayList`. For `byte[]`, use `bytes::Bytes`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Array<T>(pub Vec<T>);

impl<T: Element + Serialize> Serialize for Array<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_newtype_struct(T::ARRAY, &self.0)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Array<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::deserialize(deserializer).map(Self)
    }
}

/// A type that an [`Array`] can hold.
pub trait Element {
    /// The array's name: `[` and the class of its elements, as in `[com.example.User`.
    const ARRAY: &'static str;
}

macro_rules! elements {
    ($($element:ty => $array:literal,)*) => {$(
        impl Element for $element {
            const ARRAY: &'static str = $array;
        }
    )*};
}

elements! {
    bool => "[boolean",
    i16 => "[short",
    i32 => "[int",
    i64 => "[long",
    f32 => "[float",
    f64 => "[double",
    &str => "[string",
    String => "[string",
    Option<String> => "[string",
    Text => "[string",
    Date => "[date",
    Value => "[object",
}

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self)
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::from)
    }
}
