use proptest::collection::vec;
use proptest::prelude::*;
use ringwire::java::{Format, List, Reader, Value, Writer};

use crate::description::describe;
use crate::support::{FORMATS, any_value, read_all, write_all};

proptest! {
    #[test]
    fn values_and_their_sharing_survive(mut values in vec(any_value(), 1..4)) {
        values.push(values[0].clone());
        for format in FORMATS {
            let read = read_all(format, write_all(format, &values).unwrap()).unwrap();
            prop_assert_eq!(&read, &values);
            prop_assert_eq!(describe(&read), describe(&values));
        }
    }

    #[test]
    fn strings_bytes_and_values_mix(parts in vec((vec(any::<char>(), 0..300), any::<u8>(), any::<Option<i64>>()), 1..5)) {
        for format in FORMATS {
            let mut body = Vec::new();
            let mut writer = Writer::new(format, &mut body);
            for (text, byte, number) in &parts {
                writer.write_string(&String::from_iter(text)).unwrap();
                writer.write_byte(*byte);
                writer.write(number).unwrap();
            }
            let mut reader = Reader::new(format, body.into());
            for (text, byte, number) in &parts {
                prop_assert_eq!(reader.read_string().unwrap(), Some(String::from_iter(text).into()));
                prop_assert_eq!(reader.read_byte().unwrap(), *byte);
                prop_assert_eq!(reader.read_value().unwrap(), Value::from(*number));
            }
            prop_assert!(reader.is_empty());
        }
    }
}

#[test]
fn long_strings_and_binaries_survive() {
    for len in [1023, 1024, 32_767, 32_768, 32_769, 65_535, 65_536, 200_000] {
        let values = [
            "a".repeat(len).into(),
            "é".repeat(len).into(),
            bytes::Bytes::from(vec![9; len]).into(),
        ];
        for format in FORMATS {
            assert!(
                read_all(format, write_all(format, &values).unwrap()).unwrap() == values,
                "{len}"
            );
        }
    }
}

#[test]
fn a_part_that_is_written_before_its_whole_stays_shared() {
    for format in [Format::Hessian2, Format::ObjectStream] {
        let pass = |values: &[Value]| {
            let mut body = Vec::new();
            let mut writer = Writer::new(format, &mut body);
            (values.iter()).for_each(|value| writer.write_value(value).unwrap());
            drop(writer);
            let mut reader = Reader::new(format, body.into());
            Vec::from_iter(values.iter().map(|_| reader.read_value().unwrap()))
        };
        let part = |whole: &Value| whole.as_list().unwrap().get(7).unwrap();
        let whole = pass(&[List::new((0..20).map(|n| List::new([n]))).into()]).remove(0);
        let read = pass(&[part(&whole), whole.clone(), part(&whole)]);
        assert_eq!(read[1], whole);
        assert!(read[0].is_same(&part(&read[1])) && read[0].is_same(&read[2]));
    }
}
