use bytes::Bytes;
use ringwire::java::{ErrorKind, Format, List, Map, Object, Reader, Value, Writer};

use crate::support::{hessian, named, read_all, unhex, write_all};

const HESSIAN: Format = Format::Hessian2;
const LINES: [&str; 2] = ["hessian-3.2", "hessian-4.0"];

/// Java's bytes mean `values`, and we write the same ones.
fn assert_matches_java(name: &str, values: &[Value]) {
    for line in LINES {
        assert_eq!(read_all(HESSIAN, named(line, name)).unwrap(), values);
        assert_eq!(write_all(HESSIAN, values).unwrap(), named(line, name));
    }
}

#[test]
fn a_dubbo_request_is_strings_then_values() {
    let golden = unhex("05322e302e32 04612e4869 02426f 48 0470617468 04612e4869 5a 94");
    let mut body = b"head".to_vec();
    let mut writer = Writer::new(HESSIAN, &mut body);
    writer.write_string("2.0.2").unwrap();
    writer.write_string("a.Hi").unwrap();
    writer.write("Bo").unwrap();
    writer
        .write_value(&Map::new([("path", "a.Hi")]).into())
        .unwrap();
    writer.write_byte(4);
    assert_eq!(body[4..], golden);

    let mut reader = Reader::new(HESSIAN, golden);
    assert_eq!(reader.read_string().unwrap().unwrap(), "2.0.2");
    assert_eq!(reader.read_string().unwrap().unwrap(), "a.Hi");
    assert_eq!(reader.read::<String>().unwrap(), "Bo");
    assert_eq!(
        reader.read_value().unwrap().get("path"),
        Some("a.Hi".into())
    );
    assert_eq!(reader.read_byte().unwrap(), 4);
    assert!(reader.is_empty());
}

#[test]
fn an_emoji_is_two_surrogates_of_three_bytes() {
    assert_eq!(
        write_all(HESSIAN, &["中😀".into()]).unwrap(),
        unhex("03 e4b8ad eda0bd edb880")
    );
    assert_eq!(hessian("03 e4b8ad eda0bd edb880"), "中😀".into());
    let error = read_all(HESSIAN, unhex("02 f09f9880")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Malformed);
}

#[test]
fn an_emoji_survives_at_every_place_around_a_chunk_boundary() {
    for before in (32_764..32_772).chain(65_530..65_540) {
        let text = Value::from("中".repeat(before) + "😀😀文");
        let body = write_all(HESSIAN, std::slice::from_ref(&text)).unwrap();
        let splits_a_pair = before == 32_767 || before == 32_765;
        assert_eq!(
            body[..3],
            if splits_a_pair {
                *b"R\x7f\xff"
            } else {
                *b"R\x80\x00"
            },
            "{before}"
        );
        assert!(read_all(HESSIAN, body).unwrap() == [text], "{before}");
    }
}

#[test]
fn a_pair_that_a_peer_splits_between_chunks_is_joined() {
    assert_eq!(hessian("52 0001 eda0bd 01 edb880"), "😀".into());
}

#[test]
fn half_a_pair_becomes_the_replacement_character() {
    for line in LINES {
        assert_eq!(
            read_all(HESSIAN, named(line, "half-a-pair")).unwrap(),
            ["a\u{fffd}b".into()]
        );
    }
}

#[test]
fn empty_maps_take_a_reference_number_and_nulls_do_not() {
    for line in LINES {
        let values = read_all(HESSIAN, named(line, "self-reference")).unwrap();
        let link = &values[0];
        let items: Vec<_> = link
            .get("item")
            .unwrap()
            .as_list()
            .unwrap()
            .iter()
            .collect();
        assert!(link.get("next").unwrap().is_same(link) && items[6].is_same(link));
        assert!(items[5].is_same(&items[2]));
        assert!(!items[5].is_same(&items[0]) && !items[5].is_same(&items[4]));
        assert_eq!(
            write_all(HESSIAN, &values).unwrap(),
            named(line, "self-reference")
        );
    }
}

#[test]
fn a_later_argument_carries_what_it_refers_to_into_another_body() {
    // An empty list; a parent that holds a child that holds the parent; then that child again.
    let child = hessian("78 7a 91 79 5191 5192");
    assert_eq!(
        write_all(HESSIAN, &[child]).unwrap(),
        unhex("79 7a 91 5190")
    );
}

#[test]
fn a_value_dropped_after_writing_is_not_mistaken_for_the_next() {
    let mut body = Vec::new();
    let mut writer = Writer::new(HESSIAN, &mut body);
    (0..3).for_each(|item| writer.write(&[item]).unwrap());
    assert_eq!(body, unhex("7990 7991 7992"));
}

#[test]
fn many_classes_and_types_are_each_defined_once() {
    let pair = |n| {
        [
            Object::new(format!("C{n}"), [("f", n)]).into(),
            List::typed(format!("L{n}"), [n]).into(),
        ]
    };
    let values: Vec<Value> = (0..40).chain(0..40).flat_map(pair).collect();
    let body = write_all(HESSIAN, &values).unwrap();
    assert!(body.ends_with(&unhex("4f b7 b7 71 b7 b7")));
    assert_eq!(read_all(HESSIAN, body).unwrap(), values);
}

#[test]
fn broken_bodies_name_their_fault() {
    for (body, fault) in [
        ("79 5191", "reference 1 is not defined"),
        ("51 8f", "a count or index is -1"),
        ("61", "class 1 is not defined"),
        ("71 90 90", "type 0 is not defined"),
        ("48 91 5a", "between a key and its value"),
        ("40", "found Hessian tag 0x40"),
        ("52 0001 61 21 00", "expected a string"),
        ("01 c328", "not valid UTF-8"),
    ] {
        let error = read_all(HESSIAN, unhex(body)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Malformed);
        assert!(error.to_string().contains(fault), "{error}");
    }
}

#[test]
fn a_reader_gives_nothing_more_after_a_fault() {
    let mut reader = Reader::new(HESSIAN, unhex("7a 40 91 5190"));
    assert!(reader.read_value().is_err());
    assert!(reader.read_value().is_err());
}

#[test]
fn tag_5f_counts_thousandths() {
    assert_matches_java(
        "thousandths",
        &[0.001 * 9.0, 12.25, -0.5, 0.009].map(Value::Double),
    );
}

#[test]
fn negative_compact_numbers_keep_their_sign() {
    let ints = [-1, -16, -17, -2048, -2049, -262_144].map(Value::Int);
    let longs = [-8, -9, -2049, -262_145].map(Value::Long);
    assert_matches_java("negatives", &[&ints[..], &longs[..]].concat());
}

#[test]
fn tag_41_starts_a_binary_chunk_with_more_to_come() {
    for line in LINES {
        let body = named(line, "chunked-binary");
        assert_eq!(body[0], 0x41);
        assert_eq!(
            read_all(HESSIAN, body).unwrap(),
            [Bytes::from(vec![7; 8200]).into()]
        );
    }
}

#[test]
fn lists_may_run_to_an_end_tag() {
    assert_eq!(hessian("57 91 92 5a"), List::new([1, 2]).into());
    assert_eq!(
        hessian("55 045b696e74 91 5a"),
        List::typed("[int", [1]).into()
    );
    assert_eq!(hessian("4d 00 91 92 5a"), Map::new([(1, 2)]).into());
}

#[test]
fn bytes_and_text_in_one_piece_are_views_of_the_body() {
    let values = [
        Bytes::from(vec![1; 65_535]).into(),
        "ascii".into(),
        "中文".into(),
    ];
    let body = Bytes::from(write_all(HESSIAN, &values).unwrap());
    for value in read_all(HESSIAN, body.clone()).unwrap() {
        let start = match &value {
            Value::Bytes(bytes) => bytes.as_ptr(),
            text => text.as_str().unwrap().as_ptr(),
        };
        assert!(body.as_ptr_range().contains(&start));
    }
}

#[test]
fn a_plain_exception_has_only_its_message() {
    let golden = "43 1a6a6176612e6c616e672e52756e74696d65457863657074696f6e 91 0d64657461696c4d657373616765 60 04626f6f6d";
    assert_eq!(
        write_all(HESSIAN, &[Object::runtime_exception("boom", None).into()]).unwrap(),
        unhex(golden)
    );
}
