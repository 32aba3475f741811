//! The stream forms of numbers, dates, lists and maps: objects of the JDK's classes.

use std::sync::{Arc, LazyLock};

use crate::java::class::{Class, Field, Kind};
use crate::java::error::Result;
use crate::java::graph::Node;
use crate::java::known::{self, Boxed, Literal};
use crate::java::output::Output;
use crate::java::{Error, Format, Object, Text, Value};

/// An object as the stream will have it.
pub(in crate::java) struct Form {
    pub(super) object: Object,
    /// What its `writeObject` would add.
    pub(super) extras: Vec<Extra>,
}

impl Form {
    pub(in crate::java) fn of(object: Object) -> Self {
        let written = Extra::ChildrenOf(object.0.clone(), object.layout().field_count());
        let extras = Vec::from_iter(object.has_custom_data().then_some(written));
        Self { object, extras }
    }

    fn holding(object: Object, mut extras: Vec<Extra>, node: &Node) -> Result<Self> {
        extras.push(Extra::ChildrenOf(node.clone(), 0));
        Ok(Self { object, extras })
    }
}

pub(super) enum Extra {
    Null,
    Block(Vec<u8>),
    /// From this child on.
    ChildrenOf(Node, usize),
}

pub(super) fn collection(node: &Node, out: &mut Output<'_>) -> Result<Form> {
    known::stream_form(node, out).unwrap_or_else(|| match node.shape().is_map() {
        true => nearest_map(node),
        false => nearest_list(node),
    })
}

/// The class that boxes the primitive with this letter. Each is built once, since a list can hold thousands.
pub(super) fn box_class(letter: u8) -> &'static Arc<Class> {
    static CLASSES: LazyLock<Vec<(u8, Arc<Class>)>> = LazyLock::new(|| {
        let class = |(name, boxed): (_, &Boxed)| {
            let field = Field {
                primitive: Some(boxed.letter),
                ..Field::new(Text::from_static("value"))
            };
            let mut class = Class::new(Text::from_static(name), vec![field]);
            class.uid = Some(boxed.uid);
            let parent = (!b"ZC".contains(&boxed.letter)).then(|| number().layout().clone());
            (boxed.letter, Arc::new(class.extending(parent)))
        };
        known::boxes().map(class).collect()
    });
    let found = CLASSES.iter().find(|(of, _)| *of == letter);
    &found.expect("every primitive has a box").1
}

pub(super) static DATE_CLASS: LazyLock<Arc<Class>> = LazyLock::new(|| date(0).layout().clone());

pub(in crate::java) fn date(millis: i64) -> Object {
    let object = jdk("java.util.Date#7523967970034938905", Kind::Custom, []);
    object.with_block(millis.to_be_bytes().to_vec().into())
}

pub(super) fn object(object: &Object) -> Result<Form> {
    if let Some(converted) = Literal::convert(object, Format::ObjectStream)? {
        return Ok(Form::of(converted));
    }
    if let Some(wrapped) = as_runtime_exception(object) {
        return Ok(Form::of(wrapped));
    }
    // A value does not record which of its classes wrote what.
    let has_code = |class: &&Class| matches!(class.kind, Kind::Custom | Kind::External);
    if object.has_custom_data() && object.layout().ancestry().filter(has_code).count() != 1 {
        let cause = format_args!("{} has a stream form of its own", object.class());
        return Err(Error::unwritable(cause));
    }
    Ok(Form::of(object.clone()))
}

/// What stands for an exception that has only a name and a message. Java does the same for one that its
/// caller may not know. An error would have that caller try again, although the method has run.
fn as_runtime_exception(object: &Object) -> Option<Object> {
    let class = object.layout();
    let is_bare = class.uid.is_none() && class.own_fields.is_empty();
    let parent = class.parent().filter(|_| is_bare)?;
    (parent.name == "java.lang.RuntimeException").then_some(())?;
    let text = format!("{}: {}", class.name, object.get("detailMessage")?.as_str()?);
    let cause = object.get("cause").and_then(|it| it.as_object().cloned());
    Some(Object::runtime_exception(text, cause))
}

/// Keeps the order and whether it is a set, but not the class.
fn nearest_list(list: &Node) -> Result<Form> {
    if list
        .shape()
        .class()
        .is_some_and(|class| class.ends_with("Set"))
    {
        let set = hash_set(list)?;
        let linked = jdk(
            "java.util.LinkedHashSet#-2851667679971038690",
            Kind::Plain,
            [],
        );
        let object = linked.extending(&set.object);
        return Ok(Form { object, ..set });
    }
    let len = count(list.children().len())?;
    let fields = [("size", len.into())];
    let object = jdk(
        "java.util.ArrayList#8683452581122892189",
        Kind::Custom,
        fields,
    );
    Form::holding(object, vec![ints([len])], list)
}

pub(in crate::java) fn linked_list(list: &Node) -> Result<Form> {
    let object = jdk("java.util.LinkedList#876323262645176354", Kind::Custom, []);
    Form::holding(object, vec![ints([count(list.children().len())?])], list)
}

pub(in crate::java) fn hash_set(set: &Node) -> Result<Form> {
    let len = count(set.children().len())?;
    let table = ints([buckets(len), LOAD_FACTOR.to_bits().cast_signed(), len]);
    let object = jdk("java.util.HashSet#-5024744406713321676", Kind::Custom, []);
    Form::holding(object, vec![table], set)
}

pub(in crate::java) fn tree_set(set: &Node) -> Result<Form> {
    let object = jdk("java.util.TreeSet#-2479143000061671589", Kind::Custom, []);
    let (comparator, size) = (Extra::Null, ints([count(set.children().len())?]));
    Form::holding(object, vec![comparator, size], set)
}

/// Keeps the order, but not the class.
fn nearest_map(map: &Node) -> Result<Form> {
    let plain = hash_map(map)?;
    if map.shape().class().is_none() {
        return Ok(plain);
    }
    let fields = [("accessOrder", false.into())];
    let linked = jdk(
        "java.util.LinkedHashMap#3801124242820219131",
        Kind::Plain,
        fields,
    );
    let object = linked.extending(&plain.object);
    Ok(Form { object, ..plain })
}

pub(in crate::java) fn hash_map(map: &Node) -> Result<Form> {
    let len = count(map.children().len() / 2)?;
    let fields = [
        ("loadFactor", LOAD_FACTOR.into()),
        ("threshold", (buckets(len) / 4 * 3).into()),
    ];
    let object = jdk("java.util.HashMap#362498820763181265", Kind::Custom, fields);
    Form::holding(object, vec![ints([buckets(len), len])], map)
}

pub(in crate::java) fn tree_map(map: &Node) -> Result<Form> {
    let fields = [("comparator", Value::Null)];
    let object = jdk("java.util.TreeMap#919286545866124006", Kind::Custom, fields);
    Form::holding(object, vec![ints([count(map.children().len() / 2)?])], map)
}

/// Its first key says which enum it is for, so an empty one cannot keep its class.
pub(in crate::java) fn enum_map(map: &Node) -> Result<Form> {
    let Some(class) = map.child(0).and_then(|key| Object::enum_type_of(&key)) else {
        return nearest_map(map);
    };
    let fields = [("keyType", class.into())];
    let object = jdk("java.util.EnumMap#458661240069192865", Kind::Custom, fields);
    Form::holding(object, vec![ints([count(map.children().len() / 2)?])], map)
}

fn ints<const N: usize>(numbers: [i32; N]) -> Extra {
    Extra::Block(numbers.map(i32::to_be_bytes).concat())
}

pub(super) fn enum_class(name: &Text) -> Arc<Class> {
    let class = |name| {
        let mut class = Class::new(name, Vec::new());
        (class.uid, class.kind) = (Some(0), Kind::Enum);
        class
    };
    let base = class(Text::from_static("java.lang.Enum"));
    Arc::new(class(name.clone()).extending(Some(Arc::new(base))))
}

pub(super) fn count(len: usize) -> Result<i32> {
    i32::try_from(len).map_err(|_| Error::unwritable(format_args!("Java cannot count to {len}")))
}

pub(in crate::java) fn number() -> Object {
    jdk("java.lang.Number#-8742448824652078965", Kind::Plain, [])
}

/// An object in which every field that can be primitive is.
pub(in crate::java) fn jdk<const N: usize>(
    declaration: &'static str,
    kind: Kind,
    fields: [(&'static str, Value); N],
) -> Object {
    let field = |(name, value): &(&'static str, Value)| Field {
        primitive: value.primitive(),
        ..Field::new(Text::from_static(name))
    };
    let mut class = Class::declared(
        &Text::from_static(declaration),
        fields.iter().map(field).collect(),
    );
    class.kind = kind;
    Object::of(class, fields.map(|(_, value)| value))
}

/// Readers size their tables themselves, so this only has to be plausible.
fn buckets(len: i32) -> i32 {
    len.saturating_mul(2).max(16)
}

const LOAD_FACTOR: f32 = 0.75;
