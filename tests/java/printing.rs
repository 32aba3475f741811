//! Whatever prints as JSON is taken back as the same value.

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::strategy::Union;
use ringwire::java::{self, List, Map, Object, Value, from_json, to_value};

use crate::support::{FORMATS, any_value, read_all, write_all};

proptest! {
    #[test]
    fn a_value_of_a_declared_type_comes_back_exactly((java_type, value) in declared()) {
        let received = FORMATS.map(|format| {
            read_all(format, write_all(format, std::slice::from_ref(&value)).unwrap()).unwrap()
        });
        for value_read in received.iter().flatten() {
            let json = serde_json::to_string(value_read).unwrap();
            let back = from_json(&java_type, json.as_bytes());
            prop_assert_eq!(&back.unwrap().value, &value, "{}:{}", java_type, json);
        }
    }

    /// Where no type is declared JSON cannot tell a long from an int, but the data is the same.
    #[test]
    fn any_value_comes_back_with_the_same_data(value in any_value()) {
        let json = serde_json::to_string(&value).unwrap();
        let back = from_json("Object", json.as_bytes()).unwrap().value;
        prop_assert_eq!(serde_json::to_string(&back).unwrap(), json);
    }
}

/// A type as a method declares it, and a value of that type.
fn declared() -> impl Strategy<Value = (String, Value)> {
    let leaves = Union::new((0..leaves().len()).map(|index| Just(leaves().remove(index))));
    let types = leaves.prop_recursive(3, 8, 2, |inner| {
        prop_oneof![
            inner.clone().prop_map(|(item, items)| {
                let lists = vec(items, 0..4).prop_map(|items| List::new(items).into());
                (format!("java.util.List<{item}>"), lists.boxed())
            }),
            (inner.clone(), inner.clone()).prop_map(|((key, keys), (value, values))| {
                let maps = vec((keys, values), 0..3).prop_map(|entries| Map::new(entries).into());
                (format!("java.util.Map<{key}, {value}>"), maps.boxed())
            }),
            inner.prop_map(|(value, values)| {
                let maps =
                    btree_map("[a-z.$]{0,3}", values, 0..3).prop_map(|map| Map::new(map).into());
                (format!("java.util.Map<String, {value}>"), maps.boxed())
            }),
        ]
    });
    types.prop_flat_map(|(java_type, values)| (Just(java_type), values))
}

fn leaves() -> Vec<(String, BoxedStrategy<Value>)> {
    fn leaf<T: serde::Serialize>(
        name: &str,
        of: impl Strategy<Value = T> + 'static,
    ) -> (String, BoxedStrategy<Value>) {
        (
            name.into(),
            of.prop_map(|it| to_value(&it).unwrap()).boxed(),
        )
    }
    let instant = || {
        let seconds = -(1_i64 << 54)..1 << 54;
        (seconds, 0..1_000_000_000_u32)
            .prop_map(|(seconds, nanos)| java::Instant { seconds, nanos })
    };
    let local = move || {
        instant().prop_map(|at| {
            at.to_string()
                .replace('Z', "")
                .parse::<java::LocalDateTime>()
                .unwrap()
        })
    };
    let duration = (any::<i64>(), 0..1_000_000_000_u32)
        .prop_map(|(seconds, nanos)| java::Duration { seconds, nanos });
    let bill = (local(), any::<String>()).prop_map(|(due, note)| {
        let fields = [("due", to_value(&due).unwrap()), ("note", note.into())];
        Value::from(Object::new("a.Bill#1", fields))
    });
    vec![
        leaf("Boolean", any::<Option<bool>>()),
        leaf("Byte", any::<i8>()),
        leaf("Short", any::<i16>()),
        leaf("Long", any::<i64>()),
        leaf("Float", prop::num::f32::ANY),
        leaf("Double", prop::num::f64::ANY),
        leaf("Character", prop::char::range('\0', '\u{d7ff}')),
        leaf("String", any::<String>()),
        leaf("byte[]", any::<Vec<u8>>().prop_map(bytes::Bytes::from)),
        leaf(
            "float[]",
            vec(prop::num::f32::ANY, 0..3).prop_map(java::Array),
        ),
        leaf("java.util.Date", any::<i64>().prop_map(java::Date)),
        leaf("java.util.Calendar", any::<i64>().prop_map(java::Calendar)),
        leaf("java.util.UUID", any::<u128>().prop_map(java::Uuid)),
        leaf(
            "java.math.BigInteger",
            "-?[1-9][0-9]{0,40}".prop_map(java::BigInteger),
        ),
        leaf(
            "java.math.BigDecimal",
            "-?[1-9][0-9]{0,20}\\.[0-9]{1,20}".prop_map(java::BigDecimal),
        ),
        leaf("java.time.Instant", instant()),
        leaf("java.time.LocalDateTime", local()),
        leaf("java.time.Duration", duration),
        leaf(
            "a.Colour",
            "[A-Z]{1,3}".prop_map(|name| Value::from(Object::enum_constant("a.Colour", name))),
        ),
        leaf("a.Bill", bill),
    ]
}
