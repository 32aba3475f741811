//! The stream forms of lists and maps. Java gives a field that a form leaves out its default.

use std::array;
use std::borrow::Cow;

use super::lower::{Extra, Form, count, jdk};
use crate::java::class::Kind;
use crate::java::error::Result;
use crate::java::graph::Node;
use crate::java::output::Output;
use crate::java::{Error, List, Map, Object, Text, Value, known};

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
    ending_in_nulls(class, [], list, 1)
}

pub(in crate::java) fn concurrent_deque(list: &Node) -> Result<Form> {
    let class = "java.util.concurrent.ConcurrentLinkedDeque#876323262645176354";
    ending_in_nulls(class, [], list, 1)
}

pub(in crate::java) fn transfer_queue(list: &Node) -> Result<Form> {
    let class = "java.util.concurrent.LinkedTransferQueue#-3223113410248163686";
    ending_in_nulls(class, [], list, 1)
}

pub(in crate::java) fn blocking_queue(list: &Node) -> Result<Form> {
    let class = "java.util.concurrent.LinkedBlockingQueue#-6903933977591709194";
    let counter = "java.util.concurrent.atomic.AtomicInteger#6214790243416807050";
    let ((put_lock, [not_full]), (take_lock, [not_empty])) = (lock(), lock());
    let fields = [
        ("capacity", i32::MAX.into()),
        ("count", jdk(counter, Kind::Plain, []).into()),
        ("notEmpty", not_empty),
        ("notFull", not_full),
        ("putLock", put_lock),
        ("takeLock", take_lock),
    ];
    ending_in_nulls(class, fields, list, 1)
}

pub(in crate::java) fn blocking_deque(list: &Node) -> Result<Form> {
    let class = "java.util.concurrent.LinkedBlockingDeque#-387911632671998426";
    let (lock, [not_empty, not_full]) = lock();
    let fields = [
        ("capacity", i32::MAX.into()),
        ("lock", lock),
        ("notEmpty", not_empty),
        ("notFull", not_full),
    ];
    ending_in_nulls(class, fields, list, 1)
}

/// Java makes a heap of the elements, in whatever order they come.
pub(in crate::java) fn priority_queue(list: &Node) -> Result<Form> {
    refuse_nulls(list)?;
    let len = count(list.children().len())?;
    let class = "java.util.PriorityQueue#-7720805057305804111";
    let fields = [("size", len.into()), ("comparator", Value::Null)];
    holding(jdk(class, Kind::Custom, fields), vec![ints([len])], list)
}

pub(in crate::java) fn priority_blocking_queue(list: &Node) -> Result<Form> {
    let class = "java.util.concurrent.PriorityBlockingQueue#5595510919245408276";
    let (lock, [not_empty]) = lock();
    let heap = copy_as("java.util.PriorityQueue", list);
    let fields = [("lock", lock), ("notEmpty", not_empty), ("q", heap)];
    Ok(Form::of(jdk(class, Kind::Custom, fields)))
}

pub(in crate::java) fn skip_list_set(set: &Node) -> Result<Form> {
    let class = "java.util.concurrent.ConcurrentSkipListSet#-2479143111061671589";
    let entries = set.children().map(|key| (key.into_owned(), true));
    let map = Map::typed("java.util.concurrent.ConcurrentSkipListMap", entries);
    Ok(Form::of(jdk(class, Kind::Plain, [("m", map.into())])))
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
    ending_in_nulls(class, [], map, 2)
}

pub(in crate::java) fn skip_list_map(map: &Node) -> Result<Form> {
    let class = "java.util.concurrent.ConcurrentSkipListMap#-8627078645895051609";
    ending_in_nulls(class, [("comparator", Value::Null)], map, 1)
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
    fields: [(&'static str, Value); N],
    node: &Node,
    nulls: usize,
) -> Result<Form> {
    refuse_nulls(node)?;
    let mut form = holding(jdk(class, Kind::Custom, fields), Vec::new(), node)?;
    form.extras.extend((0..nulls).map(|_| Extra::Null));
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

/// A free `ReentrantLock`, and some conditions of it.
fn lock<const N: usize>() -> (Value, [Value; N]) {
    const LOCK: &str = "java.util.concurrent.locks.ReentrantLock#7373984872572414699";
    const SYNC: &str = "java.util.concurrent.locks.ReentrantLock$NonfairSync#7316153563782823691";
    const CONDITION: &str =
        "java.util.concurrent.locks.AbstractQueuedSynchronizer$ConditionObject#1173984872572414699";
    let sync = Value::from(jdk(SYNC, Kind::Plain, []));
    let holder = |class, field| jdk(class, Kind::Plain, [(field, sync.clone())]).into();
    (
        holder(LOCK, "sync"),
        array::from_fn(|_| holder(CONDITION, "this$0")),
    )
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
