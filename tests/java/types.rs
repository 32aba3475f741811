//! The ready types, and their counterparts in other crates.

use std::fmt::Debug;
use std::time::UNIX_EPOCH;

use ringwire::java::converted::Counterpart;
use ringwire::java::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::support::{FORMATS, write_all};

fn through<T: DeserializeOwned>(format: Format, value: &impl Serialize) -> Result<T, Error> {
    Reader::new(format, write_all(format, &[to_value(value)?])?.into()).read()
}

/// `rust` travels as the value that Java prints as `text`, and comes back the same.
#[track_caller]
fn assert_counterpart<T: Counterpart<Java: ToString> + Debug + PartialEq>(rust: T, text: &str) {
    let java = rust.to_java().unwrap();
    assert_eq!(java.to_string(), text);
    for format in FORMATS {
        assert_eq!(T::from_java(through(format, &java).unwrap()).unwrap(), rust);
    }
}

#[test]
fn a_struct_holds_each_in_one_line() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(rename = "a.Bill#1")]
    struct Bill {
        due: LocalDateTime,
        paid: Option<Instant>,
        sum: BigDecimal,
        serial: BigInteger,
        id: Uuid,
        locale: Locale,
        stamp: Timestamp,
        days: Array<LocalDate>,
    }

    let json = r#"{"due":"2024-02-29T13:05","paid":null,"sum":"19.90","serial":"-5","id":"00000000-0000-0000-0000-00000000002a","locale":"zh_CN_#Hans","stamp":"-1500","days":["2024-02-29"]}"#;
    let bill: Bill = serde_json::from_str(json).unwrap();
    assert_eq!((bill.due.date.day, bill.id), (29, Uuid(42)));
    assert_eq!(serde_json::to_string(&bill).unwrap(), json);
    for format in FORMATS {
        assert_eq!(through::<Bill>(format, &bill).unwrap(), bill);
    }
}

#[test]
fn a_struct_that_spells_out_hessians_handle_still_fits() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(rename = "com.alibaba.com.caucho.hessian.io.java8.YearHandle")]
    struct Handle {
        year: i32,
    }

    let (handle, year) = (Handle { year: 2024 }, Year { year: 2024 });
    assert_eq!(through::<Handle>(Format::Hessian2, &year).unwrap(), handle);
    assert_eq!(through::<Year>(Format::Hessian2, &handle).unwrap(), year);
}

#[test]
fn dates_of_every_class_convert_to_each_other() {
    let fine = Timestamp {
        millis: -2,
        nanos: 500_000,
    };
    assert_eq!(fine.to_string(), "-1.5");
    assert_eq!(
        through::<Timestamp>(Format::ObjectStream, &fine).unwrap(),
        fine
    );
    assert_eq!(
        through::<Date>(Format::ObjectStream, &fine).unwrap(),
        Date(-2)
    );
    assert!(through::<i64>(Format::ObjectStream, &fine).is_err());
    for format in FORMATS {
        assert_eq!(through::<Date>(format, &Calendar(7)).unwrap(), Date(7));
        assert_eq!(through::<SqlDate>(format, &Date(7)).unwrap(), SqlDate(7));
        assert_eq!(through::<i64>(format, &SqlTime(7)).unwrap(), 7);
        let large = BigInteger(u64::MAX.to_string());
        assert_eq!(through::<u64>(format, &large).unwrap(), u64::MAX);
    }
}

#[test]
fn a_value_that_java_lacks_is_refused_with_its_place() {
    let date = LocalDate {
        year: 2023,
        month: 2,
        day: 29,
    };
    assert_eq!(
        to_value(&[date]).unwrap_err().to_string(),
        r#"expected a java.time.LocalDate, such as "2024-02-29" at $[0]"#
    );
    assert!(
        to_value(&LocalTime {
            nano: 1_000_000_000,
            ..LocalTime::default()
        })
        .is_err()
    );
    assert!(
        to_value(&Instant {
            seconds: i64::MAX,
            nanos: 0
        })
        .is_err()
    );
    for text in [
        "",
        "P",
        "PT",
        "P1DT",
        "PT1.5M",
        "PT1S1M",
        "1S",
        "PT9999999999999999999H",
    ] {
        assert!(text.parse::<Duration>().is_err(), "{text}");
    }
    assert!(
        "2024-02-29T13:05+08:00[+09:00]"
            .parse::<ZonedDateTime>()
            .is_err()
    );
}

#[test]
fn text_may_be_spelled_in_any_way_that_java_parses() {
    assert_eq!(
        "-p1dt-2h0.5s".parse::<Duration>().unwrap().to_string(),
        "PT-22H-0.5S"
    );
    assert_eq!("P2W".parse::<Period>().unwrap().to_string(), "P14D");
    let instant: Instant = "1970-01-01T08:00:00.1+08:00".parse().unwrap();
    assert_eq!(instant.to_string(), "1970-01-01T00:00:00.100Z");
}

#[test]
fn std_has_counterparts() {
    let span = std::time::Duration::from_millis(1500);
    assert_counterpart(span, "PT1.5S");
    assert_counterpart(UNIX_EPOCH - span, "1969-12-31T23:59:58.500Z");
    assert!(
        std::time::Duration::try_from(Duration {
            seconds: -1,
            nanos: 0
        })
        .is_err()
    );
}

#[cfg(feature = "chrono")]
#[test]
fn chrono_has_counterparts() {
    use chrono::{DateTime, NaiveDate, NaiveTime, TimeDelta};

    let text = "2024-02-29T13:05:09.120+08:00";
    let at: DateTime<chrono::FixedOffset> = text.parse().unwrap();
    assert_counterpart(at, text);
    assert_counterpart(at.naive_local(), "2024-02-29T13:05:09.120");
    assert_counterpart(at.to_utc(), "2024-02-29T05:05:09.120Z");
    assert_counterpart(TimeDelta::milliseconds(-1500), "PT-1.5S");
    let leap_second = NaiveTime::from_hms_milli_opt(23, 59, 59, 1500).unwrap();
    assert!(LocalTime::try_from(leap_second).is_err());
    assert!(
        NaiveDate::try_from(LocalDate {
            year: 999_999,
            month: 1,
            day: 1
        })
        .is_err()
    );
}

#[cfg(feature = "jiff")]
#[test]
fn jiff_has_counterparts() {
    let at: jiff::ZonedDateTime = "1969-12-31T23:59:58.5+08:00[+08:00]".parse().unwrap();
    assert_counterpart(at.datetime(), "1969-12-31T23:59:58.500");
    assert_counterpart(at.timestamp(), "1969-12-31T15:59:58.500Z");
    let utc = jiff::ZonedDateTime::new(at.timestamp(), jiff::tz::TimeZone::UTC);
    assert_counterpart(utc, "1969-12-31T15:59:58.500Z[UTC]");
    assert_counterpart(at, "1969-12-31T23:59:58.500+08:00");
    assert_counterpart(jiff::SignedDuration::from_millis(-1500), "PT-1.5S");
    let nowhere: ZonedDateTime = "2024-02-29T13:05Z[No/Where]".parse().unwrap();
    assert!(jiff::ZonedDateTime::try_from(nowhere).is_err());
}

#[cfg(feature = "rust_decimal")]
#[test]
fn rust_decimal_has_a_counterpart() {
    use rust_decimal::Decimal;

    assert_counterpart(Decimal::new(-1990, 2), "-19.90");
    assert_counterpart(Decimal::MAX, "79228162514264337593543950335");
    let read = |text: &str| Decimal::try_from(BigDecimal(text.into())).map(|it| it.to_string());
    assert_eq!(read("1.2E+3").unwrap(), "1200");
    for unfit in ["1E-29", "79228162514264337593543950336", "1E+2000000000"] {
        assert!(read(unfit).is_err(), "{unfit}");
    }
}
