//! The text of each class of `java.time`: ISO 8601, as Java prints it.

use std::fmt::{self, Display, Formatter};
use std::ops::RangeInclusive;

use super::*;

pub(super) trait Iso: Sized {
    /// Takes a valid value from the front of `text`.
    fn scan(text: &mut &str) -> Option<Self>;
}

impl Iso for Year {
    fn scan(text: &mut &str) -> Option<Self> {
        let year = sign(text) * digits(text, 1..=9)? as i32;
        Some(Self { year })
    }
}

impl Display for Year {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.year)
    }
}

impl Iso for YearMonth {
    fn scan(text: &mut &str) -> Option<Self> {
        let year = sign(text) * digits(text, 4..=9)? as i32;
        let month = part(text, "-", 1..=12)?;
        Some(Self { year, month })
    }
}

impl Display for YearMonth {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let sign = if self.year < 0 { "-" } else { "" };
        write!(f, "{sign}{:04}-{:02}", self.year.unsigned_abs(), self.month)
    }
}

impl Iso for MonthDay {
    fn scan(text: &mut &str) -> Option<Self> {
        let month = part(text, "--", 1..=12)?;
        let day = part(text, "-", 1..=days_in(2000, month))?;
        Some(Self { month, day })
    }
}

impl Display for MonthDay {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "--{:02}-{:02}", self.month, self.day)
    }
}

impl Iso for LocalDate {
    fn scan(text: &mut &str) -> Option<Self> {
        let (year, month, day) = scan_date(text, 9)?;
        let year = year as i32;
        Some(Self { year, month, day })
    }
}

impl Display for LocalDate {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write_date(f, (self.year.into(), self.month, self.day))
    }
}

impl Iso for LocalTime {
    fn scan(text: &mut &str) -> Option<Self> {
        let (hour, minute) = (part(text, "", 0..=23)?, part(text, ":", 0..=59)?);
        let (second, nano) = match text.starts_with(':') {
            true => (part(text, ":", 0..=59)?, fraction(text)?),
            false => (0, 0),
        };
        Some(Self {
            hour,
            minute,
            second,
            nano,
        })
    }
}

impl Display for LocalTime {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{:02}:{:02}", self.hour, self.minute)?;
        match (self.second, self.nano) {
            (0, 0) => Ok(()),
            (second, nano) => write_seconds(f, second, nano),
        }
    }
}

impl Iso for LocalDateTime {
    fn scan(text: &mut &str) -> Option<Self> {
        let date = LocalDate::scan(text)?;
        let time = skip(text, "T").then(|| LocalTime::scan(text))??;
        Some(Self { date, time })
    }
}

impl Display for LocalDateTime {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}T{}", self.date, self.time)
    }
}

impl Iso for ZoneOffset {
    fn scan(text: &mut &str) -> Option<Self> {
        if skip(text, "Z") {
            return Some(Self { seconds: 0 });
        }
        let sign = text.starts_with(['+', '-']).then(|| sign(text))?;
        let mut seconds = i32::from(part(text, "", 0..=18)?) * 3600;
        for unit in [60, 1] {
            if text.starts_with(':') {
                seconds += i32::from(part(text, ":", 0..=59)?) * unit;
            }
        }
        (seconds <= 18 * 3600).then_some(Self {
            seconds: sign * seconds,
        })
    }
}

impl Display for ZoneOffset {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (sign, size) = match self.seconds {
            0 => return f.write_str("Z"),
            seconds => (if seconds < 0 { '-' } else { '+' }, seconds.unsigned_abs()),
        };
        write!(f, "{sign}{:02}:{:02}", size / 3600, size / 60 % 60)?;
        match size % 60 {
            0 => Ok(()),
            seconds => write!(f, ":{seconds:02}"),
        }
    }
}

impl Iso for ZoneId {
    /// Only Java's own tables can tell whether a name is known.
    fn scan(text: &mut &str) -> Option<Self> {
        let is_allowed = |char: char| char.is_ascii_alphanumeric() || "~/._+-:".contains(char);
        let (id, rest) = text.split_at(text.find(|char| !is_allowed(char)).unwrap_or(text.len()));
        *text = rest;
        if let Ok(offset) = id.parse::<ZoneOffset>() {
            let id = offset.to_string();
            return Some(Self { id });
        }
        let is_name = id.starts_with(|char: char| char.is_ascii_alphabetic());
        (is_name && (2..=MAX_ZONE_BYTES).contains(&id.len())).then(|| Self { id: id.into() })
    }
}

impl Display for ZoneId {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.id)
    }
}

impl Iso for OffsetTime {
    fn scan(text: &mut &str) -> Option<Self> {
        let (time, offset) = (Iso::scan(text)?, Iso::scan(text)?);
        Some(Self { time, offset })
    }
}

impl Display for OffsetTime {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.time, self.offset)
    }
}

impl Iso for OffsetDateTime {
    fn scan(text: &mut &str) -> Option<Self> {
        let (date_time, offset) = (Iso::scan(text)?, Iso::scan(text)?);
        Some(Self { date_time, offset })
    }
}

impl Display for OffsetDateTime {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.date_time, self.offset)
    }
}

impl Iso for ZonedDateTime {
    fn scan(text: &mut &str) -> Option<Self> {
        let OffsetDateTime { date_time, offset } = Iso::scan(text)?;
        let zone = match skip(text, "[") {
            true => ZoneId::scan(text).filter(|_| skip(text, "]"))?.id,
            false => offset.to_string(),
        };
        let agrees = zone
            .parse()
            .ok()
            .is_none_or(|fixed: ZoneOffset| fixed == offset);
        agrees.then_some(Self {
            date_time,
            offset,
            zone,
        })
    }
}

impl Display for ZonedDateTime {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let offset = self.offset.to_string();
        match self.zone == offset {
            true => write!(f, "{}{offset}", self.date_time),
            false => write!(f, "{}{offset}[{}]", self.date_time, self.zone),
        }
    }
}

impl Iso for Instant {
    /// An instant reaches one year further than a date does.
    fn scan(text: &mut &str) -> Option<Self> {
        let date = scan_date(text, 10).filter(|(year, ..)| year.abs() <= 1_000_000_000)?;
        let OffsetTime { time, offset } = skip(text, "T").then(|| Iso::scan(text))??;
        let [hour, minute, second] = [time.hour, time.minute, time.second].map(i64::from);
        let local = days_since_1970(date) * DAY + hour * 3600 + minute * 60 + second;
        Some(Self {
            seconds: local - i64::from(offset.seconds),
            nanos: time.nano,
        })
    }
}

impl Display for Instant {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write_date(f, date_of(self.seconds.div_euclid(DAY)))?;
        let of_day = self.seconds.rem_euclid(DAY);
        write!(f, "T{:02}:{:02}", of_day / 3600, of_day / 60 % 60)?;
        write_seconds(f, (of_day % 60) as u8, self.nanos)?;
        f.write_str("Z")
    }
}

impl Iso for Duration {
    fn scan(text: &mut &str) -> Option<Self> {
        let sign = i128::from(sign(text));
        skip(text, "P").then_some(())?;
        let mut amounts = vec![(amount(text, "D"), 86_400)];
        if skip(text, "T") {
            let clock = [("H", 3600), ("M", 60), ("S", 1)];
            amounts.extend(clock.map(|(unit, seconds)| (amount(text, unit), seconds)));
            amounts[1..].iter().find_map(|(amount, _)| *amount)?;
        }
        let given = amounts
            .iter()
            .filter_map(|(nanos, seconds)| Some((*nanos)? * seconds));
        Self::from_nanos(sign * given.reduce(|sum, nanos| sum + nanos)?)
    }
}

impl Display for Duration {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let nanos = self.as_nanos();
        let (sign, size) = (if nanos < 0 { "-" } else { "" }, nanos.abs());
        let (seconds, fraction) = (size / NANOS_PER_SECOND, size % NANOS_PER_SECOND);
        f.write_str("PT")?;
        for (amount, unit) in [(seconds / 3600, 'H'), (seconds / 60 % 60, 'M')] {
            if amount != 0 {
                write!(f, "{sign}{amount}{unit}")?;
            }
        }
        if (seconds % 60, fraction) == (0, 0) && size != 0 {
            return Ok(());
        }
        let fraction = format!(".{fraction:09}");
        let fraction = fraction.trim_end_matches(['0', '.']);
        write!(f, "{sign}{}{fraction}S", seconds % 60)
    }
}

impl Iso for Period {
    fn scan(text: &mut &str) -> Option<Self> {
        let sign = i128::from(sign(text));
        skip(text, "P").then_some(())?;
        let amounts = ["Y", "M", "W", "D"].map(|unit| amount(text, unit));
        amounts.iter().flatten().next()?;
        let [years, months, weeks, days] =
            amounts.map(|amount| sign * amount.unwrap_or(0) / NANOS_PER_SECOND);
        Some(Self {
            years: years.try_into().ok()?,
            months: months.try_into().ok()?,
            days: (7 * weeks + days).try_into().ok()?,
        })
    }
}

impl Display for Period {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::default() { "P0D" } else { "P" })?;
        let amounts = [(self.years, 'Y'), (self.months, 'M'), (self.days, 'D')];
        let mut given = amounts.into_iter().filter(|(amount, _)| *amount != 0);
        given.try_for_each(|(amount, unit)| write!(f, "{amount}{unit}"))
    }
}

/// A year, a month and a day.
type Civil = (i64, u8, u8);

fn scan_date(text: &mut &str, year_digits: usize) -> Option<Civil> {
    let year = i64::from(sign(text)) * digits(text, 4..=year_digits)? as i64;
    let month = part(text, "-", 1..=12)?;
    Some((year, month, part(text, "-", 1..=days_in(year, month))?))
}

fn write_date(f: &mut Formatter<'_>, (year, month, day): Civil) -> fmt::Result {
    let sign = match year {
        ..0 => "-",
        0..10_000 => "",
        _ => "+",
    };
    write!(f, "{sign}{:04}-{month:02}-{day:02}", year.abs())
}

/// A fraction has three, six or nine digits.
fn write_seconds(f: &mut Formatter<'_>, second: u8, nano: u32) -> fmt::Result {
    write!(f, ":{second:02}")?;
    match nano {
        0 => Ok(()),
        _ if nano.is_multiple_of(1_000_000) && nano < 1_000_000_000 => {
            write!(f, ".{:03}", nano / 1_000_000)
        }
        _ if nano.is_multiple_of(1000) && nano < 1_000_000_000 => write!(f, ".{:06}", nano / 1000),
        _ => write!(f, ".{nano:09}"),
    }
}

fn days_in(year: i64, month: u8) -> u8 {
    match month {
        2 => 28 + u8::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)),
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}

fn days_since_1970((year, month, day): Civil) -> i64 {
    let leap_days_before = |year: i64| {
        let [fourth, hundredth, four_hundredth] = [4, 100, 400].map(|n| (year - 1).div_euclid(n));
        fourth - hundredth + four_hundredth
    };
    let of_year: i64 = (1..month)
        .map(|month| i64::from(days_in(year, month)))
        .sum();
    let leap_days = leap_days_before(year) - leap_days_before(1970);
    (year - 1970) * 365 + leap_days + of_year + i64::from(day) - 1
}

fn date_of(days: i64) -> Civil {
    // Four hundred years have 146,097 days, so the estimate is off by a year at most.
    let mut year = 1970 + (days * 400).div_euclid(146_097) + 1;
    while days_since_1970((year, 1, 1)) > days {
        year -= 1;
    }
    let (mut month, mut left) = (1, days - days_since_1970((year, 1, 1)));
    while left >= days_in(year, month).into() {
        left -= i64::from(days_in(year, month));
        month += 1;
    }
    (year, month, left as u8 + 1)
}

/// Takes `expected` in either case, if it is there.
fn skip(text: &mut &str, expected: &str) -> bool {
    match text.split_at_checked(expected.len()) {
        Some((first, rest)) if first.eq_ignore_ascii_case(expected) => *text = rest,
        _ => return false,
    }
    true
}

fn sign(text: &mut &str) -> i32 {
    if !skip(text, "+") && skip(text, "-") {
        -1
    } else {
        1
    }
}

fn digits(text: &mut &str, count: RangeInclusive<usize>) -> Option<u64> {
    let (digits, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    *text = rest;
    digits
        .parse()
        .ok()
        .filter(|_| count.contains(&digits.len()))
}

/// Two digits after a separator.
fn part(text: &mut &str, separator: &str, range: RangeInclusive<u8>) -> Option<u8> {
    let number = skip(text, separator).then(|| digits(text, 2..=2))?? as u8;
    range.contains(&number).then_some(number)
}

/// The nanoseconds after a point, if there is one.
fn fraction(text: &mut &str) -> Option<u32> {
    if !skip(text, ".") {
        return Some(0);
    }
    let before = text.len();
    let number = digits(text, 1..=9)? as u32;
    Some(number * 10_u32.pow(9 - (before - text.len()) as u32))
}

/// A number of `unit`, in billionths. Only seconds may have a fraction. It takes all or nothing.
fn amount(text: &mut &str, unit: &str) -> Option<i128> {
    let mut rest = *text;
    let (sign, whole) = (sign(&mut rest), digits(&mut rest, 1..=19)?);
    let fraction = if unit == "S" { fraction(&mut rest)? } else { 0 };
    skip(&mut rest, unit).then(|| *text = rest)?;
    Some(i128::from(sign) * (i128::from(whole) * NANOS_PER_SECOND + i128::from(fraction)))
}

const DAY: i64 = 86_400;
