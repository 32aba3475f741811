//! `BigDecimal`, `BigInteger` and `UUID`.

use std::fmt;
use std::str::FromStr;

use bytes::Bytes;

use super::{Decimal, misspelled};
use crate::java::class::Kind;
use crate::java::error::Result;
use crate::java::known::{Forms, Getters, field};
use crate::java::stream::lower::{jdk, number};
use crate::java::{Error, List, Object, Value};

/// A `java.math.BigDecimal`, as its text: `"19.90"`. Digits and scale are kept.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BigDecimal(pub String);

impl FromStr for BigDecimal {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let valid = Decimal::is_valid(text).then(|| Self(text.into()));
        valid.ok_or_else(|| misspelled(Self::CLASS, "19.90"))
    }
}

impl fmt::Display for BigDecimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Forms for BigDecimal {
    const CLASS: &str = "java.math.BigDecimal";
    const IS_TEXT_IN_HESSIAN: bool = true;

    // Readers give every decimal that has a text the neutral form.
    fn from_hessian(_: &Object) -> Option<Self> {
        None
    }

    fn to_hessian(&self) -> Result<Object> {
        Ok(jdk(
            Self::CLASS,
            Kind::Plain,
            [("value", self.0.as_str().into())],
        ))
    }

    fn from_stream(_: &Object) -> Option<Self> {
        None
    }

    fn to_stream(&self) -> Result<Object> {
        let decimal = parts(&self.0)?;
        let scale = ("scale", decimal.scale.into());
        let fields = [scale, ("intVal", stream_integer(decimal).into())];
        let object = jdk(
            "java.math.BigDecimal#6108874887143696463",
            Kind::Custom,
            fields,
        );
        Ok(object.extending(&number()))
    }
}

/// A `java.math.BigInteger`, as its decimal digits.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BigInteger(pub String);

impl FromStr for BigInteger {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_whole = !text.contains(['.', 'e', 'E']) && Decimal::is_valid(text);
        let valid = is_whole.then(|| Self(text.into()));
        valid.ok_or_else(|| misspelled(Self::CLASS, "18446744073709551617"))
    }
}

impl fmt::Display for BigInteger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Forms for BigInteger {
    const CLASS: &str = "java.math.BigInteger";

    fn from_hessian(object: &Object) -> Option<Self> {
        let words = field(object, "mag")?;
        let words = words
            .as_list()
            .filter(|list| list.len() <= Decimal::MAX_BYTES / 4)?;
        let mut magnitude = Vec::new();
        for word in words.iter() {
            magnitude.extend(i32::try_from(word.as_i64()?).ok()?.to_be_bytes());
        }
        let decimal = Decimal::from_fields(&field(object, "signum")?, magnitude, 0)?;
        Some(Self(decimal.text()))
    }

    fn to_hessian(&self) -> Result<Object> {
        let decimal = parts(&self.0)?;
        let word = |bytes: &[u8]| {
            bytes
                .iter()
                .fold(0, |word, &byte| word << 8 | i32::from(byte))
        };
        let words = List::typed("[int", decimal.magnitude.rchunks(4).rev().map(word));
        let fields = [("signum", decimal.signum().into()), ("mag", words.into())];
        Ok(jdk(Self::CLASS, Kind::Plain, fields))
    }

    fn from_stream(object: &Object) -> Option<Self> {
        Some(Self(
            Decimal::from_stream(|name| field(object, name), 0)?.text(),
        ))
    }

    fn to_stream(&self) -> Result<Object> {
        parts(&self.0).map(stream_integer)
    }
}

/// A `java.util.UUID`, as its 128 bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Uuid(pub u128);

impl Uuid {
    pub(in crate::java) fn from_halves(field: impl Fn(&str) -> Option<i64>) -> Option<Self> {
        let half = |name| field(name).map(|half| u128::from(half.cast_unsigned()));
        Some(Self(half("mostSigBits")? << 64 | half("leastSigBits")?))
    }
}

impl FromStr for Uuid {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bits = u128::from_str_radix(&text.replace('-', ""), 16).map(Self);
        let valid = bits
            .ok()
            .filter(|uuid| uuid.to_string().eq_ignore_ascii_case(text));
        valid.ok_or_else(|| misspelled(Self::CLASS, "123e4567-e89b-12d3-a456-426614174000"))
    }
}

impl fmt::Display for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = format!("{:032x}", self.0);
        for place in [20, 16, 12, 8] {
            text.insert(place, '-');
        }
        text.fmt(f)
    }
}

impl Forms for Uuid {
    const CLASS: &str = "java.util.UUID";
    const IS_TEXT_IN_HESSIAN: bool = true;

    /// Older releases of Hessian send its fields.
    fn from_hessian(object: &Object) -> Option<Self> {
        Self::from_stream(object)
    }

    fn to_hessian(&self) -> Result<Object> {
        Ok(jdk(
            Self::CLASS,
            Kind::Plain,
            [("value", self.to_string().into())],
        ))
    }

    fn from_getters(getters: &Getters) -> Option<Self> {
        Self::from_halves(|name| getters.get(&name.replace("Sig", "Significant"))?.as_i64())
    }

    fn from_stream(object: &Object) -> Option<Self> {
        Self::from_halves(|name| field(object, name)?.as_i64())
    }

    fn to_stream(&self) -> Result<Object> {
        let fields = [
            ("leastSigBits", (self.0 as i64).into()),
            ("mostSigBits", ((self.0 >> 64) as i64).into()),
        ];
        Ok(jdk(
            "java.util.UUID#-4856846361193249489",
            Kind::Plain,
            fields,
        ))
    }
}

fn parts(text: &str) -> Result<Decimal> {
    Decimal::parse(text).ok_or_else(|| {
        let limit = Decimal::MAX_DIGITS;
        Error::unwritable(format_args!("a number has more than {limit} digits"))
    })
}

fn stream_integer(decimal: Decimal) -> Object {
    let signum = ("signum", Value::from(decimal.signum()));
    let fields = [signum, ("magnitude", Bytes::from(decimal.magnitude).into())];
    jdk(
        "java.math.BigInteger#-8287574255936472291",
        Kind::Custom,
        fields,
    )
    .extending(&number())
}
