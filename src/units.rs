//! Sizes and times, as settings spell them and as deadlines use them.

use std::num::NonZero;
use std::ops::{Add, AddAssign, Sub};
use std::sync::LazyLock;
use std::time::Duration;

/// The monotonic time, which is virtual inside a simulation.
#[inline]
pub(crate) fn now() -> Instant {
    tokio::time::Instant::now().into_std().into()
}

/// The time as real threads see it, also inside a simulation.
#[inline]
pub(crate) fn real_now() -> Instant {
    std::time::Instant::now().into()
}

/// A monotonic time in one word, also as an `Option`. The standard library's takes two, of which a
/// connection has a dozen, and its arithmetic is not inlined.
///
/// Sums saturate, so a wait that is too long to add stands for "never".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Instant(NonZero<u64>);

impl Instant {
    pub(crate) const NEVER: Self = Self(NonZero::<u64>::MAX);

    #[inline]
    pub(crate) fn checked_sub(self, span: Duration) -> Option<Self> {
        NonZero::new(self.0.get().saturating_sub(nanos(span))).map(Self)
    }

    /// Zero if the other is later.
    #[inline]
    pub(crate) fn nanos_since(self, earlier: Self) -> u64 {
        self.0.get().saturating_sub(earlier.0.get())
    }

    pub(crate) fn into_std(self) -> std::time::Instant {
        *EPOCH + Duration::from_nanos(self.0.get() - 1)
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    #[inline]
    fn add(self, wait: Duration) -> Self {
        Self(self.0.saturating_add(nanos(wait)))
    }
}

impl AddAssign<Duration> for Instant {
    fn add_assign(&mut self, wait: Duration) {
        *self = *self + wait;
    }
}

/// Zero if the other is later.
impl Sub for Instant {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.nanos_since(earlier))
    }
}

impl From<std::time::Instant> for Instant {
    #[inline]
    fn from(instant: std::time::Instant) -> Self {
        Self(NonZero::<u64>::MIN) + instant.saturating_duration_since(*EPOCH)
    }
}

impl From<Instant> for tokio::time::Instant {
    fn from(instant: Instant) -> Self {
        instant.into_std().into()
    }
}

/// Well before its first use, since a simulation's clock may have been paused earlier.
static EPOCH: LazyLock<std::time::Instant> =
    LazyLock::new(|| std::time::Instant::now() - Duration::from_secs(365 * 24 * 3600));

/// The deadline of a limit that zero turns off.
#[inline]
pub(crate) fn limit_after(start: Instant, limit: Duration) -> Option<Instant> {
    (!limit.is_zero()).then(|| start + limit)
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
    let whole = duration.as_secs().saturating_mul(1_000_000_000);
    whole.saturating_add(duration.subsec_nanos().into())
}

/// For counts of which many are kept. It saturates.
#[inline]
pub(crate) fn narrow(count: usize) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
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
