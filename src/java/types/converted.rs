//! Lets a field of another crate's type travel as its Java counterpart.
//!
//! The features `chrono`, `jiff` and `rust_decimal` each add their crate's types. A value that the
//! other side cannot hold exactly is an error.
//!
//! ```
//! #[derive(serde::Serialize, serde::Deserialize)]
//! #[serde(rename = "shop.Lease")]
//! struct Lease {
//!     #[serde(with = "ringwire::java::converted")] // a java.time.Instant
//!     granted: std::time::SystemTime,
//!     #[serde(default, with = "ringwire::java::converted")] // a java.time.Duration, or null
//!     length: Option<std::time::Duration>,
//! }
//! ```

use std::time::{self, SystemTime, UNIX_EPOCH};

use serde::de::{self, Deserialize, DeserializeOwned, Deserializer};
use serde::ser::{self, Serialize, Serializer};

use super::{Duration, Instant};
use crate::java::Error;

/// A type that stands for one of Java's.
pub trait Counterpart: Sized {
    /// The type that travels.
    type Java: Serialize + DeserializeOwned;

    /// Converts it, exactly or not at all.
    fn to_java(&self) -> Result<Self::Java, Error>;

    /// Converts back, exactly or not at all.
    fn from_java(java: Self::Java) -> Result<Self, Error>;
}

/// Serde calls this for a field with the attribute `with`.
pub fn serialize<T: Counterpart, S: Serializer>(value: &T, out: S) -> Result<S::Ok, S::Error> {
    value.to_java().map_err(ser::Error::custom)?.serialize(out)
}

/// Serde calls this for a field with the attribute `with`.
pub fn deserialize<'de, T: Counterpart, D: Deserializer<'de>>(input: D) -> Result<T, D::Error> {
    T::from_java(T::Java::deserialize(input)?).map_err(de::Error::custom)
}

impl<T: Counterpart> Counterpart for Option<T> {
    type Java = Option<T::Java>;

    fn to_java(&self) -> Result<Self::Java, Error> {
        self.as_ref().map(T::to_java).transpose()
    }

    fn from_java(java: Self::Java) -> Result<Self, Error> {
        java.map(T::from_java).transpose()
    }
}

impl<T: Counterpart> Counterpart for Vec<T> {
    type Java = Vec<T::Java>;

    fn to_java(&self) -> Result<Self::Java, Error> {
        self.iter().map(T::to_java).collect()
    }

    fn from_java(java: Self::Java) -> Result<Self, Error> {
        java.into_iter().map(T::from_java).collect()
    }
}

/// Makes two types counterparts, with `TryFrom` both ways. Each closure gives `None` for a value
/// that does not fit.
macro_rules! counterparts {
    ($rust:ty, $java:ty, $to_java:expr, $from_java:expr $(,)?) => {
        impl $crate::java::converted::Counterpart for $rust {
            type Java = $java;

            fn to_java(&self) -> Result<$java, $crate::java::Error> {
                let convert: fn(&$rust) -> Option<$java> = $to_java;
                let class = <$java as $crate::java::known::Forms>::CLASS;
                let converted = convert(self).filter($crate::java::types::converted::is_valid);
                converted.ok_or_else(|| $crate::java::types::converted::no_room(class))
            }

            fn from_java(java: $java) -> Result<Self, $crate::java::Error> {
                let convert: fn($java) -> Option<$rust> = $from_java;
                let valid = Some(java).filter($crate::java::types::converted::is_valid);
                let converted = valid.and_then(convert);
                converted.ok_or_else(|| $crate::java::types::converted::no_room(stringify!($rust)))
            }
        }

        impl TryFrom<$rust> for $java {
            type Error = $crate::java::Error;

            fn try_from(rust: $rust) -> Result<Self, Self::Error> {
                $crate::java::converted::Counterpart::to_java(&rust)
            }
        }

        impl TryFrom<$java> for $rust {
            type Error = $crate::java::Error;

            fn try_from(java: $java) -> Result<Self, Self::Error> {
                $crate::java::converted::Counterpart::from_java(java)
            }
        }
    };
}
#[cfg(any(feature = "chrono", feature = "jiff", feature = "rust_decimal"))]
pub(super) use counterparts;

counterparts!(
    time::Duration,
    Duration,
    |span| Duration::from_nanos(span.as_nanos().try_into().ok()?),
    |span| Some(time::Duration::new(
        span.seconds.try_into().ok()?,
        span.nanos
    )),
);

counterparts!(
    SystemTime,
    Instant,
    |time| Instant::from_nanos(match time.duration_since(UNIX_EPOCH) {
        Ok(after) => after.as_nanos().try_into().ok()?,
        Err(before) => -i128::try_from(before.duration().as_nanos()).ok()?,
    }),
    |instant| {
        let seconds = time::Duration::from_secs(instant.seconds.unsigned_abs());
        let whole = match instant.seconds < 0 {
            true => UNIX_EPOCH.checked_sub(seconds),
            false => UNIX_EPOCH.checked_add(seconds),
        };
        whole?.checked_add(time::Duration::new(0, instant.nanos))
    },
);

/// Whether Java has such a value. Fields are public, so they may say February 30.
pub(super) fn is_valid<T: ToString + std::str::FromStr + PartialEq>(value: &T) -> bool {
    value
        .to_string()
        .parse()
        .is_ok_and(|read: T| read == *value)
}

pub(super) fn no_room(target: &str) -> Error {
    Error::mismatch(format_args!("{target} cannot hold the value exactly"))
}
