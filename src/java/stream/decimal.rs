//! Between a `BigDecimal`'s text and the sign, magnitude and scale that a stream holds.

use num_bigint::BigUint;

pub(super) struct Decimal {
    pub(super) negative: bool,
    /// Big-endian, and empty for zero.
    pub(super) magnitude: Vec<u8>,
    pub(super) scale: i32,
}

impl Decimal {
    /// Changing base takes quadratic time, so longer numbers are left as they are.
    pub(super) const MAX_BYTES: usize = 256;

    pub(super) fn parse(text: &str) -> Option<Self> {
        let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let unsigned = number.strip_prefix(['+', '-']).unwrap_or(number);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let digits = [whole, fraction].concat();
        if digits.len() > 3 * Self::MAX_BYTES || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let mut magnitude = digits.parse::<BigUint>().ok()?.to_bytes_be();
        if magnitude == [0] {
            magnitude.clear();
        }
        let scale = (fraction.len() as i64).checked_sub(exponent.parse().ok()?)?;
        Some(Self {
            negative: number.starts_with('-'),
            magnitude,
            scale: scale.try_into().ok()?,
        })
    }

    /// What Java's `toString` gives.
    pub(super) fn text(&self) -> String {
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
