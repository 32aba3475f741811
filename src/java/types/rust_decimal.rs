//! rust_decimal's counterpart of `BigDecimal`.

use rust_decimal::Decimal;

use super::BigDecimal;
use super::converted::counterparts;

counterparts!(
    Decimal,
    BigDecimal,
    |number| Some(BigDecimal(number.to_string())),
    |number| {
        // Its own parsers round what does not fit.
        let parts = super::Decimal::parse(&number.0)?;
        let scale = parts.scale.clamp(0, Decimal::MAX_SCALE as i32);
        Decimal::try_from_i128_with_scale(parts.rescaled(scale)?, scale as u32).ok()
    },
);
