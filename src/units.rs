//! Sizes and times, as settings spell them and as deadlines use them.

use std::time::{Duration, Instant};

/// The monotonic time, which is virtual inside a simulation.
pub(crate) fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

/// `start + wait`, with waits too long to add standing for "never".
#[inline]
pub(crate) fn after(start: Instant, wait: Duration) -> Instant {
    start + wait.min(Duration::from_secs(u32::MAX.into()))
}

/// The deadline of a limit that zero turns off.
#[inline]
pub(crate) fn limit_after(start: Instant, limit: Duration) -> Option<Instant> {
    (!limit.is_zero()).then(|| after(start, limit))
}

/// The sooner of two deadlines, where `None` is never.
#[inline]
pub(crate) fn earliest(one: Option<Instant>, other: Option<Instant>) -> Option<Instant> {
    match (one, other) {
        (Some(one), Some(other)) => Some(one.min(other)),
        _ => one.or(other),
    }
}

/// Whole nanoseconds, for keeping a duration in an atomic or a histogram. It saturates at 584 years.
#[inline]
pub(crate) fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// Serde for a byte count: a number, or text such as `"64KiB"`.
pub(crate) mod size {
    use bytesize::ByteSize;
    use serde::{Deserialize, Deserializer, Serializer};

    pub(crate) fn serialize<S: Serializer>(size: &usize, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_u64(*size as u64)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<usize, D::Error> {
        let size = ByteSize::deserialize(from)?;
        size.as_u64().try_into().map_err(serde::de::Error::custom)
    }
}
