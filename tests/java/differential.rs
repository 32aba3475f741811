//! Compares with Java: on recorded samples, and live under the scripts in `ci/interop/`.

use std::path::PathBuf;
use std::{env, fs};

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use ringwire::java::{Format, List, Map, Object, Value, Writer, from_json, to_value};

use crate::description::describe;
use crate::support::{FORMATS, any_value, fixture, read_all, unhex, write_all};

#[test]
fn recorded_hessian_is_read_and_rewritten_byte_for_byte() {
    for source in ["hessian-3.2-sample", "hessian-4.0-sample"] {
        let mut exchange = Exchange::new(Format::Hessian2);
        exchange.answer(&fixture(source));
        assert_eq!(exchange.identical_bodies, 120);
    }
}

#[test]
fn recorded_classes_of_the_jdk_and_guava_are_read_as_they_were_meant() {
    for (format, source) in [
        (Format::Hessian2, "hessian-3.2-typed"),
        (Format::Hessian2, "hessian-4.0-typed"),
        (Format::ObjectStream, "object-stream-typed"),
    ] {
        let mut exchange = Exchange::new(format);
        exchange.answer_typed(&fixture(source));
        assert_eq!(exchange.values_read, 120);
    }
}

#[test]
#[ignore = "run by ci/interop/hessian.sh"]
fn hessian_lite_agrees() {
    exchange_with_java(Format::Hessian2, |_| {});
}

#[test]
fn recorded_object_streams_are_read_as_they_were_meant() {
    let mut exchange = Exchange::new(Format::ObjectStream);
    exchange.answer(&fixture("object-stream-sample"));
    assert!(exchange.values_read >= 60);
}

#[test]
#[ignore = "run by ci/interop/object-stream.sh"]
fn the_jdk_agrees() {
    exchange_with_java(Format::ObjectStream, |exchange| {
        let cause = Object::runtime_exception("inner", None);
        let refusal = Object::new("peer.StreamPeer$Refusal#4", [("code", 7)])
            .with_primitives(&["code"])
            .extending(&Object::runtime_exception("outer", Some(cause)));
        exchange.send(&[
            refusal.into(),
            to_value(&crate::object_stream::find_node()).unwrap(),
        ]);
        exchange.send(&crate::object_stream::boxed());
        for collection in crate::object_stream::collections_that_keep_their_class() {
            exchange.send(&[collection]);
        }
        exchange
            .send(&[Object::new("java.util.UUID", [("value", crate::object_stream::UUID)]).into()]);

        let long = [
            Value::from("x".repeat(64)),
            bytes::Bytes::from(vec![7; 64]).into(),
        ];
        exchange.send(&[List::new(long.iter().cycle().take(6).cloned()).into()]);

        let text = "\0😀".repeat(200);
        let mut body = Vec::new();
        let mut writer = Writer::new(Format::ObjectStream, &mut body);
        writer.write_byte(2);
        writer.write_string(&text).unwrap();
        writer.write_value(&Map::new([("k", "v")]).into()).unwrap();
        exchange.expect(&[text.into(), Map::new([("k", "v")]).into()], &body);
    });
}

fn exchange_with_java(format: Format, extra: fn(&mut Exchange)) {
    let dir = PathBuf::from(env::var("PEER_DIR").unwrap());
    let mut exchange = Exchange::new(format);
    exchange.answer(&fs::read_to_string(dir.join("from-java.txt")).unwrap());
    exchange.answer_typed(&fs::read_to_string(dir.join("typed.txt")).unwrap());
    let Exchange {
        values_read,
        identical_bodies,
        ..
    } = exchange;
    println!(
        "ringwire read {values_read} values, and rewrote {identical_bodies} bodies byte for byte"
    );

    let rng_seed = RngSeed::Fixed(env::var("SEED").unwrap().parse().unwrap());
    let mut runner = TestRunner::new(Config {
        rng_seed,
        ..Config::default()
    });
    let strategy = any_value();
    for _ in 0..OUR_VALUES {
        exchange.send(&[strategy.new_tree(&mut runner).unwrap().current()]);
    }
    let cause = Object::runtime_exception("inner", None);
    exchange.send(&[Object::runtime_exception("outer", Some(cause)).into()]);
    exchange.send(&[to_value(&crate::bridge::bo()).unwrap()]);
    let others = [
        "at", "took", "count", "calendar", "locale", "colours", "items",
    ];
    let stamp = (
        "stamp",
        from_json("java.sql.Timestamp", b"-1").unwrap().value,
    );
    let fields = others
        .map(|name| (name, Value::Null))
        .into_iter()
        .chain([stamp]);
    exchange.send(&[Object::new("peer.Typed$Holder#6", fields).into()]);
    extra(&mut exchange);
    fs::write(dir.join("from-rust.txt"), exchange.for_java).unwrap();
}

struct Exchange {
    format: Format,
    /// Lines of a description and a body, for Java to check.
    for_java: String,
    values_read: usize,
    identical_bodies: usize,
}

impl Exchange {
    fn new(format: Format) -> Self {
        Self {
            format,
            for_java: String::new(),
            values_read: 0,
            identical_bodies: 0,
        }
    }

    /// Reads each of Java's bodies and writes it again, both whole and its last value alone.
    fn answer(&mut self, lines: &str) {
        for (number, line) in (1..).zip(lines.lines()) {
            let columns: Vec<_> = line.split('\t').collect();
            let values = read_all(self.format, unhex(columns[1]))
                .unwrap_or_else(|e| panic!("line {number}: {e}"));
            self.values_read += values.len();
            for (values, java) in [
                (&values[..], &columns[..2]),
                (&values[values.len() - 1..], &columns[2..]),
            ] {
                assert_eq!(describe(values), java[0], "line {number}");
                let ours = hex::encode(self.send(values));
                if self.format == Format::Hessian2 && !has_long_binary(java[0]) {
                    assert_eq!(ours, java[1], "line {number}");
                }
                self.identical_bodies += usize::from(ours == java[1]);
            }
        }
    }

    /// Sends each of Java's values back three ways: as it came, by way of the other format, and by
    /// way of its JSON and its declared type.
    fn answer_typed(&mut self, lines: &str) {
        for line in lines.lines() {
            let [java_type, meant, body] = line.split('\t').collect::<Vec<_>>()[..] else {
                panic!("{line}");
            };
            let read = read_all(self.format, unhex(body)).unwrap();
            let mut ways = vec![read.clone()];
            // An object of the peer's own class cannot do without its UID.
            if java_type != "-" {
                let json = serde_json::to_vec(&read[0]).unwrap();
                ways.push(vec![from_json(java_type, &json).unwrap().value]);
                let other = FORMATS[usize::from(self.format == FORMATS[0])];
                match write_all(other, &read) {
                    Ok(body) => ways.push(read_all(other, body).unwrap()),
                    Err(error) => {
                        assert!(error.to_string().contains("to the millisecond"), "{error}")
                    }
                }
            }
            for values in ways {
                assert_eq!(describe(&values), meant, "{java_type}");
                self.send(&values);
            }
            self.values_read += 1;
        }
    }

    fn send(&mut self, values: &[Value]) -> Vec<u8> {
        let body = write_all(self.format, values).unwrap();
        self.expect(values, &body);
        body
    }

    fn expect(&mut self, values: &[Value], body: &[u8]) {
        self.for_java += &format!("{}\t{}\n", describe(values), hex::encode(body));
    }
}

/// Java cuts a long binary wherever its buffer happens to end.
fn has_long_binary(description: &str) -> bool {
    let length = |word: &str| {
        word.strip_prefix('b')?
            .split_once(':')?
            .0
            .parse::<usize>()
            .ok()
    };
    description
        .split([',', '(', '='])
        .filter_map(length)
        .any(|len| len > 1024)
}

const OUR_VALUES: usize = 10_000;
