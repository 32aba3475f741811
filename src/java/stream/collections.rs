//! The stream forms of lists and maps. Java gives a field that a form leaves out its default.

use std::borrow::Cow;

use super::lower::{Extra, Form, count, jdk};
use crate::java::class::Kind;
use crate::java::error::Result;
use crate::java::graph::Node;
use crate::java::output::Output;
use crate::java::{Error, List, Object, Text, Value, known};

pub(super) fn form(node: &Node, out: &mut Output<'_>) -> Result<Form> {
    known::stream_form(node, out).unwrap_or_else(|| match node.shape().is_map() {
        true => nearest_map(node),
        false => nearest_list(node),
    })
}

/// Keeps the order and whether it is a set or a queue, but not the class.
fn nearest_list(list: &Node) -> Result<Form> {
    let class = list.shape().class().map_or("", Text::as_str);
    if class.ends_with("Queue") || class.ends_with("Deque") {
        return linked_list(list);
    }
    if class.ends_with("Set") {
        let class = "java.util.LinkedHashSet#-2851667679971038690";
        return Ok(subclass(class, [], hash_set(list)?));
    }
    let len = count(list.children().len())?;
    let fields = [("size", len.into())];
    let object = jdk(
        "java.util.ArrayList#8683452581122892189",
        Kind::Custom,
        fields,
    );
    holding(object, vec![ints([len])], list)
}

pub(in crate::java) fn linked_list(list: &Node) -> Result<Form> {
    let object = jdk("java.util.LinkedList#876323262645176354", Kind::Custom, []);
    holding(object, vec![ints([count(list.children().len())?])], list)
}

pub(in crate::java) fn array_deque(list: &Node) -> Result<Form> {
    let object = jdk("java.util.ArrayDeque#2340985798034038923", Kind::Custom, []);
    refuse_nulls(list)?;
    holding(object, vec![ints([count(list.children().len())?])], list)
}

pub(in crate::java) fn vector(list: &Node) -> Result<Form> {
    let fields = [
        ("elementCount", count(list.children().len())?.into()),
        ("elementData", copy_as("[object", list)),
    ];
    let class = "java.util.Vector#-2767605614048989439";
    Ok(Form::of(jdk(class, Kind::Custom, fields)))
}

pub(in crate::java) fn stack(list: &Node) -> Result<Form> {
    let class = "java.util.Stack#1224463164541339165";
    Ok(subclass(class, [], vector(list)?))
}

pub(in crate::java) fn copy_on_write_list(list: &Node) -> Result<Form> {
    let class = "java.util.concurrent.CopyOnWriteArrayList#8673264195747942595";
    let size = ints([count(list.children().len())?]);
    holding(jdk(class, Kind::Custom, []), vec![size], list)
}

pub(in crate::java) fn copy_on_write_set(set: &Node) -> Result<Form> {
    let class = "java.util.concurrent.CopyOnWriteArraySet#5457747651344034263";
    let list = copy_as("java.util.concurrent.CopyOnWriteArrayList", set);
    Ok(Form::of(jdk(class, Kind::Plain, [("al", list)])))
}

pub(in crate::java) fn concurrent_queue(list: &Node) -> Result<Form> {
    let class = "java.util.concurrent.ConcurrentLinkedQueue#196745693267521676";
    ending_in_nulls(class, list, [Extra::Null])
}

pub(in crate::java) fn hash_set(set: &Node) -> Result<Form> {
    let len = count(set.children().len())?;
    let table = ints([buckets(len), LOAD_FACTOR.to_bits().cast_signed(), len]);
    let object = jdk("java.util.HashSet#-5024744406713321676", Kind::Custom, []);
    holding(object, vec![table], set)
}

pub(in crate::java) fn tree_set(set: &Node) -> Result<Form> {
    let object = jdk("java.util.TreeSet#-2479143000061671589", Kind::Custom, []);
    let (comparator, size) = (Extra::Null, ints([count(set.children().len())?]));
    holding(object, vec![comparator, size], set)
}

/// Keeps the order, but not the class.
fn nearest_map(map: &Node) -> Result<Form> {
    let plain = hash_map(map)?;
    if map.shape().class().is_none() {
        return Ok(plain);
    }
    let fields = [("accessOrder", false.into())];
    let class = "java.util.LinkedHashMap#3801124242820219131";
    Ok(subclass(class, fields, plain))
}

pub(in crate::java) fn hash_map(map: &Node) -> Result<Form> {
    hashed("java.util.HashMap#362498820763181265", map)
}

pub(in crate::java) fn hashtable(map: &Node) -> Result<Form> {
    refuse_nulls(map)?;
    hashed("java.util.Hashtable#1421746759512286392", map)
}

pub(in crate::java) fn properties(map: &Node) -> Result<Form> {
    let class = "java.util.Properties#4112578634029874840";
    Ok(subclass(class, [], hashtable(map)?))
}

pub(in crate::java) fn concurrent_map(map: &Node) -> Result<Form> {
    let class = "java.util.concurrent.ConcurrentHashMap#7249069246763182397";
    ending_in_nulls(class, map, [Extra::Null, Extra::Null])
}

pub(in crate::java) fn identity_map(map: &Node) -> Result<Form> {
    let class = "java.util.IdentityHashMap#8188218128353913216";
    let len = count(map.children().len() / 2)?;
    let object = jdk(class, Kind::Custom, [("size", len.into())]);
    holding(object, vec![ints([len])], map)
}

fn hashed(class: &'static str, map: &Node) -> Result<Form> {
    let len = count(map.children().len() / 2)?;
    let fields = [
        ("loadFactor", LOAD_FACTOR.into()),
        ("threshold", (buckets(len) / 4 * 3).into()),
    ];
    let object = jdk(class, Kind::Custom, fields);
    holding(object, vec![ints([buckets(len), len])], map)
}

pub(in crate::java) fn tree_map(map: &Node) -> Result<Form> {
    let fields = [("comparator", Value::Null)];
    let object = jdk("java.util.TreeMap#919286545866124006", Kind::Custom, fields);
    holding(object, vec![ints([count(map.children().len() / 2)?])], map)
}

/// Its first key says which enum it is for, so an empty one cannot keep its class.
pub(in crate::java) fn enum_map(map: &Node) -> Result<Form> {
    let Some(class) = map.child(0).and_then(|key| Object::enum_type_of(&key)) else {
        return nearest_map(map);
    };
    let fields = [("keyType", class.into())];
    let object = jdk("java.util.EnumMap#458661240069192865", Kind::Custom, fields);
    holding(object, vec![ints([count(map.children().len() / 2)?])], map)
}

fn holding(object: Object, mut extras: Vec<Extra>, node: &Node) -> Result<Form> {
    extras.push(Extra::ChildrenOf(node.clone(), 0));
    Ok(Form { object, extras })
}

fn ending_in_nulls<const N: usize>(
    class: &'static str,
    node: &Node,
    end: [Extra; N],
) -> Result<Form> {
    refuse_nulls(node)?;
    let mut form = holding(jdk(class, Kind::Custom, []), Vec::new(), node)?;
    form.extras.extend(end);
    Ok(form)
}

fn subclass<const N: usize>(
    class: &'static str,
    fields: [(&'static str, Value); N],
    base: Form,
) -> Form {
    let object = jdk(class, Kind::Plain, fields).extending(&base.object);
    Form { object, ..base }
}

fn copy_as(class: &'static str, list: &Node) -> Value {
    let items = list.children().map(Cow::into_owned);
    List::typed(Text::from_static(class), items).into()
}

/// Java would fail on a null, or take it for the end marker.
fn refuse_nulls(node: &Node) -> Result<()> {
    match node.shape().class() {
        Some(class) if node.children().any(|it| it.is_null()) => Err(Error::unwritable(
            format_args!("{class} cannot hold a null"),
        )),
        _ => Ok(()),
    }
}

fn ints<const N: usize>(numbers: [i32; N]) -> Extra {
    Extra::Block(numbers.map(i32::to_be_bytes).concat())
}

/// Readers size their tables themselves, so this only has to be plausible.
fn buckets(len: i32) -> i32 {
    len.saturating_mul(2).max(16)
}

const LOAD_FACTOR: f32 = 0.75;
