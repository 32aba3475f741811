//! Hostile input gives an error or a bounded value.

use std::sync::mpsc;
use std::{slice, thread};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use ringwire::java::{
    ErrorKind, Format, Limits, List, Map, Object, Reader, Value, Writer, from_value,
    from_value_with_limits,
};
use serde::Deserialize;

use crate::support::{FORMATS, hessian, java_bodies, read_all, unhex, write_all};

fn on_a_small_stack(test: impl FnOnce() + Send + 'static) {
    thread::Builder::new()
        .stack_size(2 << 20)
        .spawn(test)
        .unwrap()
        .join()
        .unwrap();
}

fn nested(levels: usize, wrap: fn(Value) -> Value) -> Value {
    (0..levels).fold(Value::Null, |inner, _| wrap(inner))
}

fn in_list(inner: Value) -> Value {
    List::new([inner]).into()
}

fn in_object(inner: Value) -> Value {
    Object::new("Link#1", [("next", inner)]).into()
}

/// Does everything that can be done with a value, caring only that it ends.
fn exercise(value: &Value) {
    let limits = Limits::default().max_expanded_bytes(1 << 16);
    let _ = format!("{value:?}");
    let _ = serde_json::to_string(value);
    let _ = from_value_with_limits::<serde_json::Value>(value, limits);
    for format in FORMATS {
        let _ = write_all(format, slice::from_ref(value));
    }
}

#[test]
fn the_deepest_allowed_value_fits_a_small_stack() {
    on_a_small_stack(|| {
        for format in FORMATS {
            for wrap in [in_list, in_object] {
                let value = nested(128, wrap);
                let read =
                    read_all(format, write_all(format, slice::from_ref(&value)).unwrap()).unwrap();
                assert_eq!(read[0], value);
                from_value::<serde_json::Value>(&read[0]).unwrap();
                serde_json::to_string(&read[0]).unwrap();
                read[0].cast("Object").unwrap();
            }
        }
    });
}

#[test]
fn one_level_deeper_is_refused_both_ways() {
    for format in FORMATS {
        let value = nested(129, in_list);
        assert_eq!(
            write_all(format, slice::from_ref(&value))
                .unwrap_err()
                .kind(),
            ErrorKind::Limit
        );
        let mut body = Vec::new();
        Writer::with_limits(format, &mut body, Limits::default().max_depth(129))
            .write_value(&value)
            .unwrap();
        let error = read_all(format, body).unwrap_err();
        assert_eq!(
            error.to_string(),
            "values nest deeper than the limit of 128 levels"
        );
    }
}

#[test]
fn a_chain_made_long_by_references_is_safe_to_hold() {
    on_a_small_stack(|| {
        // Each value is a list that holds the value before it.
        let mut body = vec![0x78];
        for number in 0..100_000_i32 {
            body.extend([0x79, b'Q', b'I']);
            body.extend(number.to_be_bytes());
        }
        let read_last = || {
            let limits = Limits::default().max_memory_ratio(1000);
            let mut reader = Reader::with_limits(Format::Hessian2, body.clone().into(), limits);
            (0..=100_000).fold(Value::Null, |_, _| reader.read_value().unwrap())
        };
        let last = read_last();
        assert_eq!(last, read_last());
        assert!(format!("{last:#?}").len() < 10_000);
        assert_eq!(
            write_all(Format::Hessian2, slice::from_ref(&last))
                .unwrap_err()
                .kind(),
            ErrorKind::Limit
        );
        exercise(&last);
        drop(nested(100_000, in_object));
    });
}

#[test]
fn elements_are_counted_across_the_body() {
    for format in FORMATS {
        let values = [(); 2].map(|()| List::new(vec![Value::Null; 60]).into());
        let body = write_all(format, &values).unwrap();
        let mut reader =
            Reader::with_limits(format, body.into(), Limits::default().max_elements(100));
        reader.read_value().unwrap();
        let error = reader.read_value().unwrap_err();
        assert_eq!(
            error.to_string(),
            "the body holds more than the limit of 100 elements"
        );
    }
}

#[test]
fn an_announced_length_reserves_nothing() {
    for body in [
        "58 497fffffff",
        "43 0141 497fffffff",
        "53 ffff",
        "42 ffff",
        &"58 497fffffff".repeat(100),
    ] {
        assert_eq!(
            read_all(Format::Hessian2, unhex(body)).unwrap_err().kind(),
            ErrorKind::Truncated
        );
    }
}

#[test]
fn endless_definitions_and_names_are_refused() {
    let long_name = format!("43 530401 {} 90 60", "41".repeat(1025));
    for body in [unhex(&long_name), b"C\x00\x90".repeat(2000).into()] {
        let mut reader =
            Reader::with_limits(Format::Hessian2, body, Limits::default().max_elements(1000));
        assert_eq!(reader.read_value().unwrap_err().kind(), ErrorKind::Limit);
    }
}

#[test]
fn a_doubling_bomb_stays_small_until_copied_and_then_is_refused() {
    #[derive(Debug, Deserialize)]
    struct Tree(#[expect(dead_code)] Vec<Option<Tree>>);

    let bomb = nested(100, |inner| List::new([inner.clone(), inner]).into());
    for format in FORMATS {
        let body = write_all(format, slice::from_ref(&bomb)).unwrap();
        assert!(body.len() < 3000);
        let read = read_all(format, body.clone()).unwrap().remove(0);
        assert_eq!(read, bomb);
        assert!(format!("{read:?}").len() < 1000);
        assert!(serde_json::to_string(&read).unwrap().len() < 30_000);

        let limits = Limits::default().max_expanded_bytes(1 << 20);
        let error = Reader::with_limits(format, body.into(), limits)
            .read::<Tree>()
            .unwrap_err();
        assert!(
            error
                .to_string()
                .starts_with("the value expands past the limit of 1048576 bytes")
        );
    }
    assert_eq!(
        from_value::<Tree>(&hessian("79 5190")).unwrap_err().kind(),
        ErrorKind::Limit
    );
}

#[test]
fn a_body_expands_only_in_proportion_to_its_size() {
    let row = Value::from(List::new(0..1000));
    let body = write_all(Format::Hessian2, &[List::new(vec![row; 1000]).into()]).unwrap();
    let read = |limits| {
        Reader::with_limits(Format::Hessian2, body.clone().into(), limits).read::<Vec<Vec<i32>>>()
    };
    let error = read(Limits::default()).unwrap_err().to_string();
    assert!(error.contains("256 times its body's size (max_expansion_ratio)"));
    let rows = read(Limits::default().max_expansion_ratio(10_000)).unwrap();
    assert_eq!(rows[999][999], 999);
}

#[test]
fn a_string_shared_many_times_cannot_fill_memory() {
    let value = Value::from(List::new(vec![Value::from("x".repeat(1 << 20)); 100_000]));
    assert_eq!(
        from_value::<Vec<String>>(&value).unwrap_err().kind(),
        ErrorKind::Limit
    );
    assert!(format!("{value:?}").len() < 2 << 20);
    let limits = Limits::default().max_expanded_bytes(2 << 20);
    let write = |format| Writer::with_limits(format, &mut Vec::new(), limits).write_value(&value);
    assert_eq!(
        write(Format::Hessian2).unwrap_err().kind(),
        ErrorKind::Limit
    );
    write(Format::ObjectStream).unwrap();
}

#[test]
fn a_stream_holds_each_long_string_and_byte_array_once() {
    let bytes = bytes::Bytes::from(vec![7; 1000]);
    let blobs = [
        Value::from("x".repeat(1000)),
        bytes.slice(..999).into(),
        bytes.into(),
    ];
    let values = [List::new(blobs.iter().cycle().take(300).cloned()).into()];
    let body = write_all(Format::ObjectStream, &values).unwrap();
    assert!(body.len() < 5000, "{}", body.len());
    assert_eq!(read_all(Format::ObjectStream, body).unwrap(), values);
}

#[test]
fn keys_that_a_struct_passes_over_are_paid_for() {
    #[derive(Debug, Deserialize)]
    struct Row {
        _id: Option<i32>,
    }

    let map = Map::new(vec![(Value::Null, Value::Null); 500]);
    let object = Object::new("A", vec![("", Value::Null); 500]);
    for wide in [Value::from(map), object.into()] {
        let limits = Limits::default().max_expanded_bytes(1 << 20);
        let rows = |n| {
            from_value_with_limits::<Vec<Row>>(&List::new(vec![wide.clone(); n]).into(), limits)
        };
        assert_eq!(rows(50).unwrap().len(), 50);
        assert_eq!(rows(500).unwrap_err().kind(), ErrorKind::Limit);
    }
}

#[test]
fn padded_text_is_not_parsed_again_for_each_mention() {
    let zeros = "0".repeat(10_000);
    let date = Object::new("java.sql.Date", [("value", format!("{zeros}5"))]);
    let dates = Value::from(List::new(vec![date; 100]));
    assert!(from_value::<Vec<i64>>(&dates).is_err());
    assert!(from_value::<Vec<ringwire::java::Date>>(&dates).is_err());

    // In a stream they share the string, and so they do when they are sent on.
    let text = Value::from(format!("5e{zeros}"));
    let decimal = |_| Object::new("java.math.BigDecimal#1", [("value", text.clone())]);
    let decimals = [List::new((0..100).map(decimal)).into()];
    let body = write_all(Format::ObjectStream, &decimals).unwrap();
    assert!(body.len() < 2 * zeros.len());
    assert!(read_all(Format::ObjectStream, body).unwrap() == decimals);
}

#[test]
fn long_names_that_many_values_imply_are_paid_for() {
    let lists = (0..2000).map(|_| List::typed("[".repeat(1000), [0; 0]));
    let value = Value::from(List::new(lists));
    for format in FORMATS {
        let limits = Limits::default().max_expanded_bytes(1 << 20);
        let error = Writer::with_limits(format, &mut Vec::new(), limits)
            .write_value(&value)
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Limit);
    }
}

#[test]
fn a_body_cut_anywhere_gives_whole_values_or_says_that_it_is_truncated() {
    for (format, body) in java_bodies() {
        let Ok(whole) = read_all(format, body.clone()) else {
            continue;
        };
        for len in 0..body.len().min(2000) {
            match read_all(format, body.slice(..len)) {
                Ok(values) => assert!(values.len() < whole.len() && whole.starts_with(&values)),
                Err(error) => assert_eq!(error.kind(), ErrorKind::Truncated, "{error}"),
            }
        }
    }
}

#[test]
fn altered_bodies_give_an_error_or_a_usable_value() {
    let bodies = java_bodies();
    proptest!(ProptestConfig::with_cases(5000), |(pick: Index, edits in vec(any::<(Index, u8)>(), 1..4))| {
        let (format, body) = pick.get(&bodies);
        let mut body = body.to_vec();
        for (place, byte) in edits {
            *place.get_mut(&mut body) = byte;
        }
        match read_all(*format, body) {
            Ok(values) => values.iter().for_each(exercise),
            Err(error) => prop_assert!(!error.to_string().contains(char::is_control)),
        }
    });
}

#[test]
fn bytes_that_are_read_as_wider_items_are_signed_and_paid_for() {
    let bytes = Value::Bytes(vec![200; 1000].into());
    assert_eq!(from_value::<Vec<i32>>(&bytes).unwrap(), [-56; 1000]);
    let limits = Limits::default().max_expanded_bytes(2000);
    assert_eq!(
        from_value_with_limits::<Vec<u8>>(&bytes, limits).unwrap(),
        [200; 1000]
    );
    let error = from_value_with_limits::<Vec<i32>>(&bytes, limits).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Limit);
}

#[test]
fn a_large_value_is_freed_off_the_core_also_when_a_small_one_holds_it_last() {
    let (witness, core) = witness(ringwire::current_core);
    let holder = List::new([List::new(vec![witness; 200_000])]);
    let runtime = ringwire::Runtime::new(Default::default()).unwrap();
    ringwire::block_on(runtime.spawn(0, async move || drop(holder)));
    assert_eq!(
        core.recv_timeout(std::time::Duration::from_secs(30)),
        Ok(None)
    );
}

/// The stack is measured, since how long a chain would overflow it depends on the optimizer.
#[test]
fn a_longer_chain_of_large_values_takes_no_more_stack_to_free() {
    let link = |inner| List::new(std::iter::once(inner).chain(vec![Value::Null; 140_000])).into();
    let stack_address = || {
        let local = 0;
        std::hint::black_box(&raw const local).addr()
    };
    let at_the_end = |len| {
        let (witness, address) = witness(stack_address);
        drop((0..len).fold(witness, |inner, _| link(inner)));
        address.try_recv().unwrap()
    };
    // Inlined twice, it could have two different frames.
    let at_the_end: &dyn Fn(usize) -> usize = std::hint::black_box(&at_the_end);
    assert_eq!(at_the_end(2), at_the_end(8));
}

/// A value that sends what `observe` returns as it is freed.
fn witness<T: Send + 'static>(observe: fn() -> T) -> (Value, mpsc::Receiver<T>) {
    struct Witness<T>(fn() -> T, mpsc::Sender<T>);

    impl<T> AsRef<[u8]> for Witness<T> {
        fn as_ref(&self) -> &[u8] {
            b"x"
        }
    }

    impl<T> Drop for Witness<T> {
        fn drop(&mut self) {
            _ = self.1.send(self.0());
        }
    }

    let (freed, observed) = mpsc::channel();
    (
        bytes::Bytes::from_owner(Witness(observe, freed)).into(),
        observed,
    )
}
