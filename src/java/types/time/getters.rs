//! The classes of `java.time` as a generic call returns them: a map of what each getter gave.

use super::*;
use crate::java::known::Getters;

pub(super) trait FromGetters: Sized {
    fn gather(getters: &Getters) -> Option<Self>;
}

/// Says for each field which of the functions below finds it.
macro_rules! from_getters {
    ($($type:ident { $($field:ident: $how:ident $($name:literal)?),* })*) => {$(
        impl FromGetters for $type {
            fn gather(getters: &Getters) -> Option<Self> {
                Some(Self { $($field: $how(getters $(, $name)?)?),* })
            }
        }
    )*};
}

from_getters! {
    Duration { seconds: plain "seconds", nanos: plain "nano" }
    Instant { seconds: plain "epochSecond", nanos: plain "nano" }
    LocalDate { year: plain "year", month: plain "monthValue", day: plain "dayOfMonth" }
    LocalTime { hour: plain "hour", minute: plain "minute", second: plain "second", nano: plain "nano" }
    LocalDateTime { date: same, time: same }
    ZonedDateTime { date_time: same, offset: inner "offset", zone: zone "zone" }
    ZoneId { id: plain "id" }
    ZoneOffset { seconds: plain "totalSeconds" }
    OffsetTime { time: same, offset: inner "offset" }
    OffsetDateTime { date_time: same, offset: inner "offset" }
    Year { year: plain "value" }
    YearMonth { year: plain "year", month: plain "monthValue" }
    MonthDay { month: plain "monthValue", day: plain "dayOfMonth" }
    Period { years: plain "years", months: plain "months", days: plain "days" }
}

fn plain<T: Part>(getters: &Getters, name: &str) -> Option<T> {
    T::from_value(&getters.get(name)?)
}

fn same<T: FromGetters>(getters: &Getters) -> Option<T> {
    T::gather(getters)
}

fn inner<T: FromGetters>(getters: &Getters, name: &str) -> Option<T> {
    T::gather(&Getters::of(&getters.get(name)?)?)
}

fn zone(getters: &Getters, name: &str) -> Option<String> {
    inner(getters, name).map(|zone: ZoneId| zone.id)
}
