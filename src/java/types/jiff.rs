//! jiff's counterparts of `java.time`.

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{Offset, TimeZone};

use super::converted::counterparts;
use super::{Duration, Instant, LocalDate, LocalDateTime, LocalTime, ZoneOffset, ZonedDateTime};

counterparts!(
    Date,
    LocalDate,
    |date| Some(LocalDate {
        year: date.year().into(),
        month: date.month() as u8,
        day: date.day() as u8,
    }),
    |date| Date::new(date.year.try_into().ok()?, date.month as i8, date.day as i8).ok(),
);

counterparts!(
    Time,
    LocalTime,
    |time| Some(LocalTime {
        hour: time.hour() as u8,
        minute: time.minute() as u8,
        second: time.second() as u8,
        nano: time.subsec_nanosecond() as u32,
    }),
    |time| {
        let [hour, minute, second] = [time.hour, time.minute, time.second].map(u8::cast_signed);
        Time::new(hour, minute, second, time.nano as i32).ok()
    },
);

counterparts!(
    DateTime,
    LocalDateTime,
    |at| Some(LocalDateTime {
        date: at.date().try_into().ok()?,
        time: at.time().try_into().ok()?,
    }),
    |at| Some(DateTime::from_parts(
        at.date.try_into().ok()?,
        at.time.try_into().ok()?
    )),
);

counterparts!(
    jiff::Timestamp,
    Instant,
    |at| Instant::from_nanos(at.as_nanosecond()),
    |at| jiff::Timestamp::new(at.seconds, at.nanos as i32).ok(),
);

counterparts!(
    SignedDuration,
    Duration,
    |span| Duration::from_nanos(span.as_nanos()),
    |span| SignedDuration::try_from_nanos_i128(span.as_nanos()),
);

counterparts!(
    Offset,
    ZoneOffset,
    |offset| Some(ZoneOffset {
        seconds: offset.seconds()
    }),
    |offset| Offset::from_seconds(offset.seconds).ok(),
);

counterparts!(
    jiff::ZonedDateTime,
    ZonedDateTime,
    |at| {
        let offset = ZoneOffset::try_from(at.offset()).ok()?;
        let fixed = || {
            at.time_zone()
                .to_fixed_offset()
                .ok()
                .map(|_| offset.to_string())
        };
        Some(ZonedDateTime {
            date_time: at.datetime().try_into().ok()?,
            offset,
            zone: at
                .time_zone()
                .iana_name()
                .map(String::from)
                .or_else(fixed)?,
        })
    },
    |at| {
        let zone = match at.zone.parse::<ZoneOffset>() {
            Ok(fixed) => TimeZone::fixed(fixed.try_into().ok()?),
            // jiff may be built with no database of zones.
            Err(_) if at.zone == "UTC" => TimeZone::UTC,
            Err(_) => TimeZone::get(&at.zone).ok()?,
        };
        let offset = Offset::try_from(at.offset).ok()?;
        let instant = offset.to_timestamp(at.date_time.try_into().ok()?).ok()?;
        // The two sides may have different rules for the zone.
        Some(jiff::ZonedDateTime::new(instant, zone)).filter(|zoned| zoned.offset() == offset)
    },
);
