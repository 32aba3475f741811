//! The classes of `java.time`.
//!
//! `iso` has their text, which also decides what is valid. `external` has their bytes in an object
//! stream, and `getters` their form in a generic reply. Hessian sends a handle with the fields
//! listed here.

mod external;
mod getters;
mod iso;

use std::str::FromStr;

use self::external::External;
use self::getters::FromGetters;
use self::iso::Iso;
use super::converted::is_valid;
use super::misspelled;
use crate::java::class::Kind;
use crate::java::error::Result;
use crate::java::known::{Forms, Getters, field};
use crate::java::stream::lower::jdk;
use crate::java::{Error, Object, Value};

/// Declares a class: its name, its number in an object stream and an example of its text, and then
/// each field with its name in Hessian's handle.
macro_rules! classes {
    ($(
        $(#[$attribute:meta])*
        $type:ident = $tag:literal, $example:literal {
            $($(#[$doc:meta])* $field:ident: $field_type:ty = $name:literal,)*
        }
    )*) => {$(
        #[doc = concat!("A `java.time.", stringify!($type), "`, such as `", $example, "`.")]
        ///
        /// It prints and parses as in Java.
        $(#[$attribute])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        pub struct $type {
            $($(#[$doc])* pub $field: $field_type,)*
        }

        impl FromStr for $type {
            type Err = Error;

            fn from_str(mut text: &str) -> Result<Self> {
                let whole = Self::scan(&mut text).filter(|_| text.is_empty());
                whole.ok_or_else(|| misspelled(Self::CLASS, $example))
            }
        }

        impl Part for $type {
            fn from_value(value: &Value) -> Option<Self> {
                Self::from_handle(value.as_object().filter(|it| it.class() == Self::HESSIAN)?)
            }

            fn to_value(&self) -> Value {
                self.handle().into()
            }
        }

        impl $type {
            fn from_handle(handle: &Object) -> Option<Self> {
                Some(Self {
                    $($field: Part::from_value(&field(handle, $name)?)?,)*
                })
            }

            fn handle(&self) -> Object {
                jdk(Self::HESSIAN, Kind::Plain, [$(($name, self.$field.to_value()),)*])
            }
        }

        impl Forms for $type {
            const CLASS: &str = concat!("java.time.", stringify!($type));
            const HESSIAN: &str =
                concat!("com.alibaba.com.caucho.hessian.io.java8.", stringify!($type), "Handle");
            const STREAM: &str = "java.time.Ser";

            fn from_hessian(object: &Object) -> Option<Self> {
                Self::from_handle(object).filter(is_valid)
            }

            fn to_hessian(&self) -> Result<Object> {
                Ok(self.handle())
            }

            fn from_stream(object: &Object) -> Option<Self> {
                let block = object.first_block()?;
                let mut bytes = block.strip_prefix(&[$tag])?;
                Self::read(&mut bytes).filter(|read| bytes.is_empty() && is_valid(read))
            }

            fn from_getters(getters: &Getters) -> Option<Self> {
                Self::gather(getters).filter(is_valid)
            }

            fn to_stream(&self) -> Result<Object> {
                let mut block = vec![$tag];
                self.write(&mut block);
                let object = jdk("java.time.Ser#-7683839454370182990", Kind::External, []);
                Ok(object.with_block(block.into()))
            }
        }
    )*};
}

classes! {
    #[derive(Copy, Default, PartialOrd, Ord)]
    Duration = 1, "PT1M30S" {
        /// Whole seconds, rounded down.
        seconds: i64 = "seconds",
        /// Nanoseconds to add, below a second.
        nanos: u32 = "nanos",
    }

    #[derive(Copy, Default, PartialOrd, Ord)]
    Instant = 2, "2024-02-29T13:05:09Z" {
        /// Whole seconds since 1970, rounded down.
        seconds: i64 = "seconds",
        /// Nanoseconds to add, below a second.
        nanos: u32 = "nanos",
    }

    #[derive(Copy, PartialOrd, Ord)]
    LocalDate = 3, "2024-02-29" {
        /// The year.
        year: i32 = "year",
        /// From 1 to 12.
        month: u8 = "month",
        /// From 1 to 31.
        day: u8 = "day",
    }

    #[derive(Copy, Default, PartialOrd, Ord)]
    LocalTime = 4, "13:05:09" {
        /// From 0 to 23.
        hour: u8 = "hour",
        /// From 0 to 59.
        minute: u8 = "minute",
        /// From 0 to 59.
        second: u8 = "second",
        /// Nanoseconds, below a second.
        nano: u32 = "nano",
    }

    #[derive(Copy, PartialOrd, Ord)]
    LocalDateTime = 5, "2024-02-29T13:05:09" {
        /// The date.
        date: LocalDate = "date",
        /// The time of day.
        time: LocalTime = "time",
    }

    ZonedDateTime = 6, "2024-02-29T13:05:09+08:00[Asia/Shanghai]" {
        /// What a clock in the zone shows.
        date_time: LocalDateTime = "dateTime",
        /// The zone's offset at that time.
        offset: ZoneOffset = "offset",
        /// The zone's name, or else the offset's text.
        zone: String = "zoneId",
    }

    ZoneId = 7, "Asia/Shanghai" {
        /// The zone's name, or an offset's text.
        id: String = "zoneId",
    }

    #[derive(Copy, Default)]
    ZoneOffset = 8, "+08:00" {
        /// Seconds east of Greenwich, up to 18 hours either way.
        seconds: i32 = "seconds",
    }

    #[derive(Copy)]
    OffsetTime = 9, "13:05:09+08:00" {
        /// The time of day.
        time: LocalTime = "localTime",
        /// Its offset.
        offset: ZoneOffset = "zoneOffset",
    }

    #[derive(Copy)]
    OffsetDateTime = 10, "2024-02-29T13:05:09+08:00" {
        /// What a clock at the offset shows.
        date_time: LocalDateTime = "dateTime",
        /// The offset.
        offset: ZoneOffset = "offset",
    }

    #[derive(Copy, PartialOrd, Ord)]
    Year = 11, "2024" {
        /// The year.
        year: i32 = "year",
    }

    #[derive(Copy, PartialOrd, Ord)]
    YearMonth = 12, "2024-02" {
        /// The year.
        year: i32 = "year",
        /// From 1 to 12.
        month: u8 = "month",
    }

    #[derive(Copy, PartialOrd, Ord)]
    MonthDay = 13, "--02-29" {
        /// From 1 to 12.
        month: u8 = "month",
        /// From 1 to 31.
        day: u8 = "day",
    }

    #[derive(Copy, Default)]
    Period = 14, "P1Y2M3D" {
        /// Years.
        years: i32 = "years",
        /// Months.
        months: i32 = "months",
        /// Days.
        days: i32 = "days",
    }
}

impl Duration {
    pub(super) fn from_nanos(nanos: i128) -> Option<Self> {
        Some(Self {
            seconds: nanos.div_euclid(NANOS_PER_SECOND).try_into().ok()?,
            nanos: nanos.rem_euclid(NANOS_PER_SECOND) as u32,
        })
    }

    pub(super) fn as_nanos(self) -> i128 {
        i128::from(self.seconds) * NANOS_PER_SECOND + i128::from(self.nanos)
    }
}

impl Instant {
    pub(super) fn from_nanos(nanos: i128) -> Option<Self> {
        Duration::from_nanos(nanos).map(|Duration { seconds, nanos }| Self { seconds, nanos })
    }
}

/// What a field of a handle holds.
trait Part: Sized {
    fn from_value(value: &Value) -> Option<Self>;
    fn to_value(&self) -> Value;
}

macro_rules! numbers {
    ($($type:ty as $java:ty),*) => {$(
        impl Part for $type {
            fn from_value(value: &Value) -> Option<Self> {
                value.as_i64()?.try_into().ok()
            }

            fn to_value(&self) -> Value {
                (*self as $java).into()
            }
        }
    )*};
}

numbers!(u8 as i32, u32 as i32, i32 as i32, i64 as i64);

impl Part for String {
    fn from_value(value: &Value) -> Option<Self> {
        let zone = value.as_str().filter(|zone| zone.len() <= MAX_ZONE_BYTES);
        zone.map(Self::from)
    }

    fn to_value(&self) -> Value {
        self.as_str().into()
    }
}

const NANOS_PER_SECOND: i128 = 1_000_000_000;
const MAX_ZONE_BYTES: usize = 128;
