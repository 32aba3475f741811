use std::sync::Arc;

use bytes::Bytes;
use ringwire::java::{Format, List, Map, Object, Value, to_value};

use crate::support::{hessian, read_all, unhex, write_all};

#[test]
fn a_cyclic_value_lives_as_long_as_any_part_and_no_longer() {
    // A list that holds a byte array and a list that holds the first list.
    let buffer: Arc<[u8]> = unhex("7a 2107 79 5190").to_vec().into();
    let outer = read_all(Format::Hessian2, Bytes::from_owner(buffer.clone()))
        .unwrap()
        .remove(0);
    let inner = outer.as_list().unwrap().get(1).unwrap();
    drop(outer);

    let outer = inner.as_list().unwrap().get(0).unwrap();
    assert_eq!(
        outer.as_list().unwrap().get(0),
        Some(Bytes::from_static(&[7]).into())
    );
    assert_eq!(Arc::strong_count(&buffer), 2);
    std::thread::spawn(move || drop((outer, inner)))
        .join()
        .unwrap();
    assert_eq!(Arc::strong_count(&buffer), 1);
}

#[test]
fn cycles_compare_by_the_data_they_unfold_to() {
    let ones = hessian("7a 91 5190");
    assert_eq!(ones, hessian("7a 91 7a 91 5190"));
    assert_ne!(ones, hessian("7a 91 7a 92 5190"));
}

#[test]
fn classes_field_names_and_number_types_count_for_equality() {
    let object = Object::new("A", [("x", 1)]);
    assert_eq!(object, Object::new("A#5", [("x", 1)]));
    assert_ne!(object, Object::new("B", [("x", 1)]));
    assert_ne!(object, Object::new("A", [("y", 1)]));
    assert_ne!(object, Object::new("A", [("x", 1_i64)]));
    assert_ne!(List::new([1]), List::typed("[int", [1]));
    assert_ne!(List::new([1]), List::new([1, 1]));
    assert_ne!(Value::from(List::new([1, 2])), Map::new([(1, 2)]).into());
    assert_eq!(Value::Double(f64::NAN), Value::Double(f64::NAN));
}

#[test]
fn debug_shows_each_instance_once_and_escapes_names() {
    let value = Object::new("a\n", [("ones", hessian("7a e1 5190"))]);
    assert_eq!(format!("{value:?}"), r#"a\n {"ones": [1L, <ref>]}"#);
}

#[test]
fn a_subclass_field_shadows_the_inherited_one() {
    let object = Object::new("B", [("x", 2)]).extending(&Object::new("A", [("x", 1), ("y", 3)]));
    assert_eq!(object.get("x"), Some(2.into()));
    assert_eq!(object.get("y"), Some(3.into()));
    assert_eq!(object.fields().len(), 3);
}

#[test]
fn a_field_is_found_in_any_layer_of_a_deep_class() {
    let layer = |n: i32| Object::new(format!("C{n}"), [(format!("own{n}"), n), ("all".into(), n)]);
    let object = (1..64).fold(layer(0), |parent, n| layer(n).extending(&parent));
    for n in 0..64 {
        assert_eq!(object.get(&format!("own{n}")), Some(n.into()));
    }
    assert_eq!(object.get("all"), Some(63.into()));
    assert_eq!(object.get("none"), None);
}

#[test]
fn custom_data_stays_with_a_copy_and_passes_to_a_subclass() {
    #[derive(serde::Serialize)]
    #[serde(rename = "a.Child#1")]
    struct Child<'a> {
        #[serde(rename = "super")]
        parent: &'a Value,
        n: Option<i32>,
    }

    let stream = |value: Value| write_all(Format::ObjectStream, &[value]).unwrap();
    let read = |body| read_all(Format::ObjectStream, body).unwrap().remove(0);
    // The `writeObject` of `class A { Integer n; }` has added a byte, a `byte[]` and a byte.
    let class = "aced0005 770101 7372 000141 0000000000000001 03 0001 4c 00016e 7400014c 7870";
    let written = "770101 7572 00025b42 0000000000000000 02 0000 7870 00000001 02 770103 78";
    let value = read(unhex(&format!("{class} 70 {written}")));
    let object = value.as_object().unwrap();
    let plain = Object::new("a.Child#1", [("n", 1)]);
    let (parent, n) = (&value, Some(1));
    for copy in [
        object.with_primitives(&[]).into(),
        object.extending(&plain).into(),
        plain.extending(object).into(),
        to_value(&Child { parent, n }).unwrap(),
    ] {
        let body = hex::encode(stream(copy));
        assert!(body.contains(&hex::encode(unhex(written))), "{body}");
    }
    let moved = plain.extending(object).extending(&plain);
    assert_eq!(moved.custom_data().count(), 0, "it left with its class");
    let mixed = object.extending(object).extending(&plain);
    assert_eq!(mixed.custom_data().count(), 0, "whose it was is not known");
}
