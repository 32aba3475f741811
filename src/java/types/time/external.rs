//! What each class of `java.time` writes to an object stream, after its number.

use super::*;

pub(super) trait External: Sized {
    fn read(bytes: &mut &[u8]) -> Option<Self>;
    fn write(&self, out: &mut Vec<u8>);
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl External for $type {
            fn read(bytes: &mut &[u8]) -> Option<Self> {
                let (number, rest) = bytes.split_first_chunk()?;
                *bytes = rest;
                Some(Self::from_be_bytes(*number))
            }

            fn write(&self, out: &mut Vec<u8>) {
                out.extend(self.to_be_bytes());
            }
        }
    )*};
}

numbers!(u8, i8, u16, u32, i32, i64);

macro_rules! in_order {
    ($($type:ident { $($field:ident),* })*) => {$(
        impl External for $type {
            fn read(bytes: &mut &[u8]) -> Option<Self> {
                Some(Self { $($field: External::read(bytes)?),* })
            }

            fn write(&self, out: &mut Vec<u8>) {
                $(self.$field.write(out);)*
            }
        }
    )*};
}

in_order! {
    Duration { seconds, nanos }
    Instant { seconds, nanos }
    LocalDate { year, month, day }
    LocalDateTime { date, time }
    ZoneId { id }
    OffsetTime { time, offset }
    OffsetDateTime { date_time, offset }
    Year { year }
    YearMonth { year, month }
    MonthDay { month, day }
    Period { years, months, days }
}

/// Zeros at the end are left out, and the last part is then written with its bits inverted.
impl External for LocalTime {
    fn read(bytes: &mut &[u8]) -> Option<Self> {
        let (mut parts, mut is_last) = ([0; 3], false);
        for part in &mut parts {
            let byte = i8::read(bytes)?;
            is_last = byte < 0;
            *part = if is_last { !byte } else { byte }.cast_unsigned();
            if is_last {
                break;
            }
        }
        let [hour, minute, second] = parts;
        Some(Self {
            hour,
            minute,
            second,
            nano: if is_last { 0 } else { u32::read(bytes)? },
        })
    }

    fn write(&self, out: &mut Vec<u8>) {
        match (self.minute, self.second, self.nano) {
            (0, 0, 0) => out.push(!self.hour),
            (minute, 0, 0) => out.extend([self.hour, !minute]),
            (minute, second, 0) => out.extend([self.hour, minute, !second]),
            (minute, second, nano) => {
                out.extend([self.hour, minute, second]);
                nano.write(out);
            }
        }
    }
}

/// In quarters of an hour, where that is exact.
impl External for ZoneOffset {
    fn read(bytes: &mut &[u8]) -> Option<Self> {
        let seconds = match i8::read(bytes)? {
            IN_SECONDS => i32::read(bytes)?,
            quarters => i32::from(quarters) * QUARTER,
        };
        Some(Self { seconds })
    }

    fn write(&self, out: &mut Vec<u8>) {
        if self.seconds % QUARTER == 0 {
            return ((self.seconds / QUARTER) as i8).write(out);
        }
        IN_SECONDS.write(out);
        self.seconds.write(out);
    }
}

/// The zone comes with the number of its class.
impl External for ZonedDateTime {
    fn read(bytes: &mut &[u8]) -> Option<Self> {
        Some(Self {
            date_time: External::read(bytes)?,
            offset: External::read(bytes)?,
            zone: match u8::read(bytes)? {
                REGION => String::read(bytes)?,
                OFFSET => ZoneOffset::read(bytes)?.to_string(),
                _ => return None,
            },
        })
    }

    fn write(&self, out: &mut Vec<u8>) {
        self.date_time.write(out);
        self.offset.write(out);
        match self.zone.parse::<ZoneOffset>() {
            Ok(offset) => {
                out.push(OFFSET);
                offset.write(out);
            }
            Err(_) => {
                out.push(REGION);
                self.zone.write(out);
            }
        }
    }
}

/// A zone's name, which is short and ASCII.
impl External for String {
    fn read(bytes: &mut &[u8]) -> Option<Self> {
        let len = Some(usize::from(u16::read(bytes)?)).filter(|&len| len <= MAX_ZONE_BYTES)?;
        str::from_utf8(bytes.split_off(..len)?).ok().map(Self::from)
    }

    fn write(&self, out: &mut Vec<u8>) {
        (self.len() as u16).write(out);
        out.extend(self.bytes());
    }
}

const IN_SECONDS: i8 = 127;
const QUARTER: i32 = 15 * 60;
const REGION: u8 = 7;
const OFFSET: u8 = 8;
