//! The objects that travel in place of an `EnumSet` and of Guava's collections.

use std::borrow::Cow;

use super::ENUM_SET;
use super::table::{ENUM_SET_HANDLER, ENUM_SET_PROXY, IMMUTABLE_MAP_FORM, NATURAL_ORDER};
use crate::java::error::Result;
use crate::java::graph::Node;
use crate::java::{Error, Format, List, Object, Value};

pub(super) fn enum_set(set: &Node, format: Format) -> Result<Object> {
    let stated = class_of(set).strip_prefix(ENUM_SET).and_then(|rest| {
        let class = rest.strip_prefix('<')?.strip_suffix('>')?;
        Some(Object::enum_type(class.trim()))
    });
    let Some(class) = stated.or_else(|| Object::enum_type_of(&*set.child(0)?)) else {
        return Err(Error::unwritable(format_args!(
            "an EnumSet needs its enum, as in \"{ENUM_SET}<a.Colour>\""
        )));
    };
    let constants = |array| List::typed(array, set.children().map(Cow::into_owned)).into();
    Ok(match format {
        Format::Hessian2 => Object::new(
            ENUM_SET_HANDLER,
            [("type", class.into()), ("objects", constants("[object"))] as [(_, Value); 2],
        ),
        Format::ObjectStream => Object::new(
            format!("{ENUM_SET_PROXY}#362491234563181265"),
            [
                ("elementType", class.into()),
                ("elements", constants("[java.lang.Enum")),
            ],
        ),
    })
}

pub(super) fn guava_list(list: &Node, _: Format) -> Result<Object> {
    Ok(form(list, [("elements", array(list, 0, 1))]))
}

pub(super) fn guava_sorted_set(set: &Node, _: Format) -> Result<Object> {
    Ok(form(set, [natural_order(), ("elements", array(set, 0, 1))]))
}

pub(super) fn guava_map(map: &Node, _: Format) -> Result<Object> {
    let fields = [("keys", array(map, 0, 2)), ("values", array(map, 1, 2))];
    Ok(Object::new(format!("{IMMUTABLE_MAP_FORM}#0"), fields))
}

pub(super) fn guava_bi_map(map: &Node, format: Format) -> Result<Object> {
    Ok(form(map, []).extending(&guava_map(map, format)?))
}

pub(super) fn guava_sorted_map(map: &Node, format: Format) -> Result<Object> {
    Ok(form(map, [natural_order()]).extending(&guava_map(map, format)?))
}

/// Each of Guava's forms is nested in its collection's class, and has the UID zero.
fn form<const N: usize>(collection: &Node, fields: [(&str, Value); N]) -> Object {
    let class = class_of(collection).split('<').next().unwrap_or_default();
    Object::new(format!("{class}$SerializedForm#0"), fields)
}

fn natural_order() -> (&'static str, Value) {
    let no_fields: [(&str, Value); 0] = [];
    let order = Object::new(format!("{NATURAL_ORDER}#0"), no_fields);
    ("comparator", order.into())
}

fn array(node: &Node, first: usize, step: usize) -> Value {
    let items = node.children().skip(first).step_by(step);
    List::typed("[object", items.map(Cow::into_owned)).into()
}

fn class_of(collection: &Node) -> &str {
    collection.shape().class().map_or("", |class| class)
}
