//! Between a `BigDecimal`'s text and the sign, magnitude and scale that a stream holds.

use num_bigint::BigUint;

use crate::java::Value;

#[derive(PartialEq)]
pub(in crate::java) struct Decimal {
    pub(super) negative: bool,
    /// Big-endian, and empty for zero.
    pub(super) magnitude: Vec<u8>,
    pub(super) scale: i32,
}

impl Decimal {
    /// Changing base takes quadratic time, so longer numbers are left as they are.
    pub(super) const MAX_BYTES: usize = 1024;
    /// The most that so many bytes can spell.
    pub(super) const MAX_DIGITS: usize = 2467;

    /// Whether Java reads `text` as a `BigDecimal`, however long it is.
    pub(super) fn is_valid(text: &str) -> bool {
        split(text).is_some()
    }

    pub(in crate::java) fn parse(text: &str) -> Option<Self> {
        let (whole, fraction, scale) = split(text)?;
        let digits = whole.bytes().chain(fraction.bytes()).map(|it| it - b'0');
        let digits = Vec::from_iter(digits.skip_while(|&it| it == 0).take(Self::MAX_DIGITS + 1));
        let magnitude = match digits.len() {
            0 => Vec::new(),
            1..=Self::MAX_DIGITS => BigUint::from_radix_be(&digits, 10)?.to_bytes_be(),
            _ => return None,
        };
        Some(Self {
            negative: text.starts_with('-'),
            magnitude,
            scale,
        })
    }

    /// From the fields that a `BigInteger` has in an object stream.
    pub(in crate::java) fn from_stream(
        field: impl Fn(&str) -> Option<Value>,
        scale: i32,
    ) -> Option<Self> {
        let magnitude = match field("magnitude")? {
            Value::Bytes(bytes) if bytes.len() <= Self::MAX_BYTES => bytes.to_vec(),
            _ => return None,
        };
        Self::from_fields(&field("signum")?, magnitude, scale)
    }

    /// Only what the JDK makes: its sign agrees with its digits, and it starts with no zero word.
    pub(super) fn from_fields(signum: &Value, magnitude: Vec<u8>, scale: i32) -> Option<Self> {
        let signum = signum.as_i64()?;
        let is_padded = !magnitude.is_empty() && magnitude.iter().take(4).all(|&byte| byte == 0);
        let decimal = Self {
            negative: signum < 0,
            magnitude,
            scale,
        };
        (!is_padded && signum == i64::from(decimal.signum())).then_some(decimal)
    }

    pub(super) fn signum(&self) -> i32 {
        i32::from(!self.magnitude.is_empty()) * if self.negative { -1 } else { 1 }
    }

    /// The number in units of ten to the power of minus `scale`, if that is whole and fits.
    pub(in crate::java) fn rescaled(&self, scale: i32) -> Option<i128> {
        if self.magnitude.is_empty() {
            return Some(0);
        }
        let shift = i64::from(scale) - i64::from(self.scale);
        let places = u32::try_from(shift.abs()).ok();
        // Ten to a higher power than this neither divides the digits nor fits.
        let places = places.filter(|&places| places as usize <= 3 * self.magnitude.len() + 38)?;
        let digits = BigUint::from_bytes_be(&self.magnitude);
        let factor = BigUint::from(10_u8).pow(places);
        let size = match shift < 0 {
            true => (&digits % &factor == BigUint::ZERO).then(|| digits / factor)?,
            false => digits * factor,
        };
        Some(i128::try_from(size).ok()? * i128::from(self.signum()))
    }

    /// What Java's `toString` gives.
    pub(in crate::java) fn text(&self) -> String {
        let sign = if self.negative { "-" } else { "" };
        let digits = BigUint::from_bytes_be(&self.magnitude).to_string();
        let exponent = digits.len() as i64 - 1 - i64::from(self.scale);
        match usize::try_from(self.scale) {
            Ok(0) => format!("{sign}{digits}"),
            Ok(scale) if exponent >= -6 => {
                let padded = format!("{digits:0>width$}", width = scale + 1);
                let (whole, fraction) = padded.split_at(padded.len() - scale);
                format!("{sign}{whole}.{fraction}")
            }
            _ => {
                let (first, rest) = digits.split_at(1);
                let point = if rest.is_empty() { "" } else { "." };
                format!("{sign}{first}{point}{rest}E{exponent:+}")
            }
        }
    }
}

/// The digits before and after the point, and the scale.
fn split(text: &str) -> Option<(&str, &str, i32)> {
    let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let unsigned = number.strip_prefix(['+', '-']).unwrap_or(number);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let mut digits = whole.bytes().chain(fraction.bytes()).peekable();
    if digits.peek().is_none() || !digits.all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let scale = (fraction.len() as i64).checked_sub(exponent.parse().ok()?)?;
    Some((whole, fraction, scale.try_into().ok()?))
}
