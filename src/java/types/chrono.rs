//! chrono's counterparts of `java.time`. A leap second has none.

use chrono::{
    DateTime, Datelike, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Timelike, Utc,
};

use super::converted::counterparts;
use super::{Duration, Instant, LocalDate, LocalDateTime, LocalTime, OffsetDateTime, ZoneOffset};

counterparts!(
    NaiveDate,
    LocalDate,
    |date| Some(LocalDate {
        year: date.year(),
        month: date.month() as u8,
        day: date.day() as u8,
    }),
    |date| NaiveDate::from_ymd_opt(date.year, date.month.into(), date.day.into()),
);

counterparts!(
    NaiveTime,
    LocalTime,
    |time| Some(LocalTime {
        hour: time.hour() as u8,
        minute: time.minute() as u8,
        second: time.second() as u8,
        nano: time.nanosecond(),
    }),
    |time| {
        let [hour, minute, second] = [time.hour, time.minute, time.second].map(u32::from);
        NaiveTime::from_hms_nano_opt(hour, minute, second, time.nano)
    },
);

counterparts!(
    NaiveDateTime,
    LocalDateTime,
    |at| Some(LocalDateTime {
        date: at.date().try_into().ok()?,
        time: at.time().try_into().ok()?,
    }),
    |at| Some(NaiveDateTime::new(
        at.date.try_into().ok()?,
        at.time.try_into().ok()?
    )),
);

counterparts!(
    DateTime<Utc>,
    Instant,
    |at| Some(Instant {
        seconds: at.timestamp(),
        nanos: at.timestamp_subsec_nanos(),
    }),
    |at| DateTime::from_timestamp(at.seconds, at.nanos),
);

counterparts!(
    FixedOffset,
    ZoneOffset,
    |offset| Some(ZoneOffset {
        seconds: offset.local_minus_utc()
    }),
    |offset| FixedOffset::east_opt(offset.seconds),
);

counterparts!(
    DateTime<FixedOffset>,
    OffsetDateTime,
    |at| Some(OffsetDateTime {
        date_time: (at.naive_utc().checked_add_offset(*at.offset())?.try_into()).ok()?,
        offset: (*at.offset()).try_into().ok()?,
    }),
    |at| {
        let local = NaiveDateTime::try_from(at.date_time).ok()?;
        let offset = FixedOffset::try_from(at.offset).ok()?;
        local.and_local_timezone(offset).single()
    },
);

counterparts!(
    TimeDelta,
    Duration,
    |span| {
        let whole = i128::from(span.num_seconds()) * 1_000_000_000;
        Duration::from_nanos(whole + i128::from(span.subsec_nanos()))
    },
    |span| TimeDelta::new(span.seconds, span.nanos),
);
