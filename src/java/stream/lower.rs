//! The stream forms of numbers, dates and exceptions: objects of the JDK's classes.

use std::sync::{Arc, LazyLock};

use crate::java::class::{Class, Field, Kind};
use crate::java::error::Result;
use crate::java::graph::Node;
use crate::java::known::{self, Boxed, Literal};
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
}

pub(super) enum Extra {
    Null,
    Block(Vec<u8>),
    /// From this child on.
    ChildrenOf(Node, usize),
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
    let writers = object.layout().ancestry().filter(|it| it.has_code());
    if object.has_custom_data() && writers.count() != 1 {
        let cause = format_args!("{} has a stream form of its own", object.class());
        return Err(Error::unwritable(cause));
    }
    Ok(Form::of(object.clone()))
}

/// A `RuntimeException` in place of an exception that has only a name and a message, as Java sends for one that its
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
