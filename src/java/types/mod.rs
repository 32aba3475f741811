//! Rust types for Java's numbers, dates and locales. With serde each is its text.

#[cfg(feature = "chrono")]
mod chrono;
pub mod converted;
mod dates;
mod decimal;
#[cfg(feature = "jiff")]
mod jiff;
mod locale;
mod numbers;
#[cfg(feature = "rust_decimal")]
mod rust_decimal;
mod time;

use std::fmt;
use std::marker::PhantomData;

use serde::de::{self, Deserializer, Visitor};

pub use dates::{Calendar, SqlDate, SqlTime, Timestamp};
pub(super) use decimal::Decimal;
pub use locale::Locale;
pub use numbers::{BigDecimal, BigInteger, Uuid};
pub use time::{
    Duration, Instant, LocalDate, LocalDateTime, LocalTime, MonthDay, OffsetDateTime, OffsetTime,
    Period, Year, YearMonth, ZoneId, ZoneOffset, ZonedDateTime,
};

use super::known::Forms;
use super::{Element, Error};

/// Gives a type serde's traits by way of its text, and lets an `Array` hold it.
macro_rules! as_text {
    ($($type:ident $array:literal,)*) => {$(
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_newtype_struct(Self::CLASS, &self.to_string())
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_newtype_struct(Self::CLASS, FromText(PhantomData))
            }
        }

        impl Element for $type {
            const ARRAY: &'static str = $array;
        }
    )*};
}

as_text! {
    BigDecimal "[java.math.BigDecimal",
    BigInteger "[java.math.BigInteger",
    Uuid "[java.util.UUID",
    Locale "[java.util.Locale",
    Calendar "[java.util.Calendar",
    SqlDate "[java.sql.Date",
    SqlTime "[java.sql.Time",
    Timestamp "[java.sql.Timestamp",
    Duration "[java.time.Duration",
    Instant "[java.time.Instant",
    LocalDate "[java.time.LocalDate",
    LocalDateTime "[java.time.LocalDateTime",
    LocalTime "[java.time.LocalTime",
    MonthDay "[java.time.MonthDay",
    OffsetDateTime "[java.time.OffsetDateTime",
    OffsetTime "[java.time.OffsetTime",
    Period "[java.time.Period",
    Year "[java.time.Year",
    YearMonth "[java.time.YearMonth",
    ZoneId "[java.time.ZoneId",
    ZoneOffset "[java.time.ZoneOffset",
    ZonedDateTime "[java.time.ZonedDateTime",
}

struct FromText<T>(PhantomData<T>);

impl<'de, T: Forms> Visitor<'de> for FromText<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(T::CLASS)
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<T, D::Error> {
        inner.deserialize_str(self)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }
}

/// Leaves the text out, since it may be a peer's data.
fn misspelled(class: &str, example: &str) -> Error {
    Error::mismatch(format_args!("expected a {class}, such as {example:?}"))
}
