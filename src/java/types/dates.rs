//! `Calendar` and the dates of `java.sql`, which all count milliseconds since 1970.

use std::fmt;
use std::str::FromStr;

use super::{Decimal, misspelled};
use crate::java::class::Kind;
use crate::java::error::Result;
use crate::java::known::{Forms, Getters, field};
use crate::java::stream::lower::{self, jdk};
use crate::java::{Error, Object, Value};

macro_rules! milliseconds {
    ($($(#[$doc:meta])* $type:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $type(pub i64);

        impl FromStr for $type {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                text.parse().map(Self).map_err(|_| no_millis(Self::CLASS))
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

milliseconds! {
    /// A `java.sql.Date`, in milliseconds since 1970.
    SqlDate,
    /// A `java.sql.Time`, in milliseconds since 1970.
    SqlTime,
    /// A Gregorian `java.util.Calendar`, in milliseconds since 1970.
    ///
    /// It has no time zone. Java reads it in its default zone from Hessian, and in UTC from an
    /// object stream.
    Calendar,
}

macro_rules! sql_forms {
    ($($type:ident $class:literal $uid:literal,)*) => {$(
        impl Forms for $type {
            const CLASS: &str = $class;
            const IS_MILLIS: bool = true;

            fn from_hessian(object: &Object) -> Option<Self> {
                date_in(object, "value").map(Self)
            }

            fn to_hessian(&self) -> Result<Object> {
                Ok(jdk($class, Kind::Plain, [("value", Value::Date(self.0))]))
            }

            fn from_stream(object: &Object) -> Option<Self> {
                written_millis(object).map(Self)
            }

            fn to_stream(&self) -> Result<Object> {
                Ok(jdk(concat!($class, $uid), Kind::Plain, []).extending(&lower::date(self.0)))
            }
        }
    )*};
}

sql_forms! {
    SqlDate "java.sql.Date" "#1511598038487230103",
    SqlTime "java.sql.Time" "#8397324403548013681",
}

/// A `java.sql.Timestamp`. Its text is in milliseconds, with any fraction: `1709211909123.456`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp {
    /// Milliseconds since 1970.
    pub millis: i64,
    /// Nanoseconds after that. Hessian has no room for them, so there any but zero is an error.
    pub nanos: u32,
}

impl Timestamp {
    fn from_nanos(nanos: i128) -> Option<Self> {
        Some(Self {
            millis: nanos.div_euclid(NANOS_PER_MILLI).try_into().ok()?,
            nanos: nanos.rem_euclid(NANOS_PER_MILLI) as u32,
        })
    }
}

impl FromStr for Timestamp {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let nanos = Decimal::parse(text).and_then(|millis| millis.rescaled(6));
        let valid = nanos.and_then(Self::from_nanos);
        valid.ok_or_else(|| no_millis(Self::CLASS))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nanos = i128::from(self.millis) * NANOS_PER_MILLI + i128::from(self.nanos);
        let (sign, size) = (if nanos < 0 { "-" } else { "" }, nanos.abs());
        let fraction = format!(".{:06}", size % NANOS_PER_MILLI);
        let fraction = fraction.trim_end_matches(['0', '.']);
        write!(f, "{sign}{}{fraction}", size / NANOS_PER_MILLI)
    }
}

impl Forms for Timestamp {
    const CLASS: &str = "java.sql.Timestamp";
    const IS_MILLIS: bool = true;

    fn from_hessian(object: &Object) -> Option<Self> {
        date_in(object, "value").map(|millis| Self { millis, nanos: 0 })
    }

    fn to_hessian(&self) -> Result<Object> {
        if self.nanos != 0 {
            let cause = "Hessian carries a java.sql.Timestamp only to the millisecond";
            return Err(Error::unwritable(cause));
        }
        Ok(jdk(
            Self::CLASS,
            Kind::Plain,
            [("value", Value::Date(self.millis))],
        ))
    }

    /// The date holds the whole seconds, and the field the rest.
    fn from_stream(object: &Object) -> Option<Self> {
        let whole = i128::from(written_millis(object)?) * NANOS_PER_MILLI;
        Self::from_nanos(whole + i128::from(field(object, "nanos")?.as_i64()?))
    }

    fn to_stream(&self) -> Result<Object> {
        let millis = self.millis.rem_euclid(1000);
        let nanos = millis as i32 * NANOS_PER_MILLI as i32 + self.nanos as i32;
        let whole = self.millis.checked_sub(millis);
        let date = lower::date(whole.ok_or_else(|| no_millis(Self::CLASS))?);
        let fields = [("nanos", nanos.into())];
        Ok(jdk(
            "java.sql.Timestamp#2745179027874758501",
            Kind::Plain,
            fields,
        )
        .extending(&date))
    }
}

impl Forms for Calendar {
    const CLASS: &str = "java.util.Calendar";
    const HESSIAN: &str = "com.alibaba.com.caucho.hessian.io.CalendarHandle";
    const STREAM: &str = "java.util.GregorianCalendar";
    const IS_MILLIS: bool = true;

    /// A calendar of another kind names its class in `type`.
    fn from_hessian(object: &Object) -> Option<Self> {
        let is_gregorian = field(object, "type")?.is_null();
        date_in(object, "date").filter(|_| is_gregorian).map(Self)
    }

    fn to_hessian(&self) -> Result<Object> {
        let fields = [("type", Value::Null), ("date", Value::Date(self.0))];
        Ok(jdk(Self::HESSIAN, Kind::Plain, fields))
    }

    fn from_getters(getters: &Getters) -> Option<Self> {
        getters.get("timeInMillis")?.as_i64().map(Self)
    }

    fn from_stream(object: &Object) -> Option<Self> {
        field(object, "time")?.as_i64().map(Self)
    }

    fn to_stream(&self) -> Result<Object> {
        let id = [("ID", "UTC".into())];
        let zone = jdk("java.util.TimeZone#3581463369166924961", Kind::Plain, id);
        let offset = [("rawOffset", 0.into())];
        let zone = jdk(
            "java.util.SimpleTimeZone#-403250971215465050",
            Kind::Plain,
            offset,
        )
        .extending(&zone);
        let fields = [
            ("time", self.0.into()),
            ("zone", zone.into()),
            ("lenient", true.into()),
            ("firstDayOfWeek", 1.into()),
            ("minimalDaysInFirstWeek", 1.into()),
            ("nextStamp", 2.into()),
            // From this version on, the JDK works out the other fields from the time.
            ("serialVersionOnStream", 2.into()),
        ];
        let calendar = jdk(
            "java.util.Calendar#-1807547505821590642",
            Kind::Custom,
            fields,
        );
        let cutover = [("gregorianCutover", (-12_219_292_800_000_i64).into())];
        let class = "java.util.GregorianCalendar#-8125100834729963327";
        Ok(jdk(class, Kind::Plain, cutover).extending(&calendar))
    }
}

fn date_in(object: &Object, name: &str) -> Option<i64> {
    match field(object, name)? {
        Value::Date(millis) => Some(millis),
        _ => None,
    }
}

/// What `java.util.Date` wrote for an object of a subclass.
fn written_millis(object: &Object) -> Option<i64> {
    Some(i64::from_be_bytes(*object.first_block()?.first_chunk()?))
}

fn no_millis(class: &str) -> Error {
    misspelled(
        &format!("{class} in milliseconds since 1970"),
        "1709211909000",
    )
}

const NANOS_PER_MILLI: i128 = 1_000_000;
