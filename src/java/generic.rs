//! The form that Dubbo's generic calls give a value.

use std::collections::HashMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::class::Kind;
use super::draft::{Draft, Open};
use super::error::{Error, Result};
use super::graph::{Node, Shape};
use super::known::{self, Forms, Known, Role, field, literal_of};
use super::limits::{Expansion, Limits};
use super::object::Object;
use super::text::Text;
use super::types::{LocalDate, LocalDateTime, LocalTime};
use super::value::Value;

impl Value {
    /// The form that Dubbo's generic calls give a value, for a peer that has none of its classes:
    /// an object is a map with a `class` key, and an enum constant is its name.
    pub(crate) fn generalize(&self, limits: Limits) -> Result<Value> {
        self.generalize_with(limits, |_| None)
    }

    /// The same for a result, in which Java has some of the JDK's classes as text. An argument keeps
    /// those, since text turns back only where their class is declared.
    pub(crate) fn generalize_result(&self, limits: Limits) -> Result<Value> {
        self.generalize_with(limits, text_in_result)
    }

    fn generalize_with(
        &self,
        limits: Limits,
        text_of: fn(&Value) -> Option<Value>,
    ) -> Result<Value> {
        let mut walk = Generalizer {
            text_of,
            expansion: Expansion::new(limits),
            draft: Draft::new(),
            copies: FxHashMap::default(),
        };
        walk.push(self, 0)?;
        walk.draft.seal(Value::Null)
    }

    /// Whether [`Self::generalize_result`] would change nothing.
    pub(crate) fn is_generalized(&self) -> bool {
        let (mut pending, mut seen) = (Vec::from_iter(self.node().cloned()), FxHashSet::default());
        while let Some(node) = pending.pop() {
            match node.shape() {
                Shape::Object(_) if text_in_result(&node.clone().into_value()).is_some() => {
                    return false;
                }
                Shape::Object(class) if class.kind != Kind::Enum && is_builtin(&class.name) => {}
                Shape::Object(_) => return false,
                _ if generic_collection(&node).is_some() => return false,
                _ => {
                    let children = node.children().filter_map(|it| it.node().cloned());
                    pending.extend(children.filter(|it| seen.insert(it.clone())));
                }
            }
        }
        true
    }
}

struct Generalizer {
    text_of: fn(&Value) -> Option<Value>,
    /// This is what bounds the copy.
    expansion: Expansion,
    draft: Draft,
    copies: FxHashMap<Node, Open>,
}

impl Generalizer {
    fn push(&mut self, value: &Value, depth: usize) -> Result<()> {
        let Some(node) = value.node() else {
            return self.draft.push(value.clone());
        };
        if let Some(&copy) = self.copies.get(node) {
            return self.draft.push_again(copy);
        }
        let depth = self.expansion.visit(value, depth)?;
        let shape = match node.shape() {
            Shape::Object(class) if class.kind == Kind::Enum => {
                return self.draft.push(value.get("name").unwrap_or_default());
            }
            Shape::Object(class) if is_builtin(&class.name) => {
                return (self.draft).push((self.text_of)(value).unwrap_or_else(|| value.clone()));
            }
            Shape::Object(class) if node.children().len() > class.field_count() => {
                let cause = format_args!("{} has a stream form of its own", class.name);
                return Err(Error::unwritable(cause));
            }
            Shape::Object(_) => Shape::Map(None),
            collection => generic_collection(node).unwrap_or_else(|| collection.clone()),
        };
        let copy = self.draft.begin()?;
        // Java makes an enum's constant only of a map's first mention.
        if !value.as_object().is_some_and(may_be_constant) {
            self.copies.insert(node.clone(), copy);
        }
        if let Shape::Object(class) = node.shape() {
            self.draft.push(Text::from_static("class").into())?;
            self.draft.push(class.name.clone().into())?;
            // Inherited fields come first, so the last of a name is the one that a map's key can set.
            let names = class.fields().map(|field| field.name.as_str());
            let visible: HashMap<&str, usize> = names.zip(0..).collect();
            for (index, (field, value)) in class.fields().zip(node.children()).enumerate() {
                if visible[field.name.as_str()] != index {
                    let lost = || Error::unwritable("a generic call cannot set a hidden field");
                    match value.is_null() {
                        true => continue,
                        false => return Err(lost().in_field(&field.name)),
                    }
                }
                self.draft.push(field.name.clone().into())?;
                self.push(&value, depth)?;
            }
        } else {
            for child in node.children() {
                self.push(&child, depth)?;
            }
        }
        self.draft.end(copy, shape)
    }
}

/// Every peer has the JDK's classes, and Hessian's stand-ins for those of `java.time`.
fn is_builtin(class: &str) -> bool {
    class.starts_with("java.") || class.starts_with("com.alibaba.com.caucho.hessian.")
}

/// What `PojoUtils.generalize` makes text of: local dates and times, classes and the JDK's enums.
fn text_in_result(value: &Value) -> Option<Value> {
    let object = value.as_object()?;
    let is_local =
        |class| [LocalDate::CLASS, LocalTime::CLASS, LocalDateTime::CLASS].contains(&class);
    match known::sent_as(object.class()) {
        [
            Known {
                role: Role::Named, ..
            },
        ] => field(object, "name").filter(|it| it.as_str().is_some()),
        // An object stream has one class for all of `java.time`.
        rows if rows.iter().any(|it| is_local(it.name)) => {
            let (literal, text) = literal_of(object)?;
            is_local(literal.class).then(|| text.into())
        }
        _ => None,
    }
}

/// The shape that a list or map must take for a generic peer, because its elements change class. An
/// application's own collection keeps its name, as in Java: nothing else tells a set from a list, and
/// Dubbo 2.7 does not make a map of the declared class.
fn generic_collection(node: &Node) -> Option<Shape> {
    let class = |name| Some(Text::from_static(name));
    // Java could not compare the maps that an application's objects become.
    let is_own_object = |key: &Value| key.as_object().is_some_and(|it| !is_builtin(it.class()));
    let compares_maps = |own: &Text| {
        COMPARING.contains(&own.as_str()) && node.child(0).is_some_and(|it| is_own_object(&it))
    };
    match node.shape() {
        Shape::List(Some(own)) if is_array_of_objects(own, node) => {
            Some(Shape::List(class("[object")))
        }
        Shape::List(Some(own)) if known::is_carried(own) || compares_maps(own) => {
            Some(Shape::List(None))
        }
        Shape::Map(Some(own))
            if known::is_carried(own) || compares_maps(own) || *own == ENUM_MAP =>
        {
            Some(Shape::Map(class("java.util.LinkedHashMap")))
        }
        _ => None,
    }
}

/// Hessian does not mark an enum's constants. A long name is not taken for one, since each mention would copy it.
fn may_be_constant(object: &Object) -> bool {
    let is_short = |name: Value| name.as_str().is_some_and(|it| it.len() <= 128);
    object.layout().field_count() == 1
        && object.get("name").is_some_and(is_short)
        && object.is_constant()
}

/// False for an array such as `Integer[]`, whose class and elements can stay as they are.
fn is_array_of_objects(class: &str, array: &Node) -> bool {
    let holds_scalars =
        || is_builtin(&class[1..]) && array.children().all(|it| it.node().is_none());
    class.starts_with('[') && class.contains('.') && !holds_scalars()
}

const ENUM_MAP: &str = "java.util.EnumMap";
/// The collections that compare their elements or keys.
const COMPARING: [&str; 6] = [
    "java.util.TreeSet",
    "java.util.TreeMap",
    "java.util.PriorityQueue",
    "java.util.concurrent.PriorityBlockingQueue",
    "java.util.concurrent.ConcurrentSkipListSet",
    "java.util.concurrent.ConcurrentSkipListMap",
];

#[cfg(test)]
mod tests {
    use super::*;
    use crate::java::{List, Map};

    #[test]
    fn a_hidden_field_is_left_out_if_null_and_otherwise_refused() {
        let generalize = |hidden: Value| {
            let child = Object::new("a.Child", [("id", "kid")]);
            let child = child.descending_from(&Object::new("a.Base", [("id", hidden)]));
            Value::from(child).generalize(Limits::default())
        };
        let map = generalize(Value::Null).unwrap();
        assert_eq!(
            (map.as_map().unwrap().len(), map.get("id")),
            (2, Some("kid".into()))
        );
        let error = generalize(1.into()).unwrap_err().to_string();
        assert!(
            error.contains("hidden field") && error.contains("id"),
            "{error}"
        );
    }

    #[test]
    fn what_may_be_a_constant_is_not_shared() {
        for (name, is_shared) in [
            ("RED".into(), false),
            ("no constant".into(), true),
            ("A".repeat(129), true),
        ] {
            let object = Value::from(Object::new("a.Color", [("name", name)]));
            let list = Value::from(List::new([object.clone(), object]));
            let copy = list.generalize(Limits::default()).unwrap();
            assert!(copy.is_generalized() && !list.is_generalized());
            let [first, second] = [0, 1].map(|it| copy.as_list().unwrap().get(it).unwrap());
            assert_eq!(first.is_same(&second), is_shared);
        }
    }

    #[test]
    fn a_received_result_with_a_local_date_is_not_passed_on_as_it_is() {
        let date = Object::new(LocalDate::CLASS, [("value", "2024-02-29")]);
        assert!(!Value::from(List::new([date])).is_generalized());
    }

    #[test]
    fn a_sorted_collection_keeps_its_class_only_if_java_can_still_compare_its_keys() {
        let class_of = |value: Value| {
            let copy = value.generalize(Limits::default()).unwrap();
            copy.node()
                .unwrap()
                .shape()
                .class()
                .map(|it| it.to_string())
        };
        let job = || Value::from(Object::new("a.Job", [("id", 1)]));
        let set = |key: Value| class_of(List::typed("java.util.TreeSet", [key]).into());
        let map = |key: Value| class_of(Map::typed("java.util.TreeMap", [(key, job())]).into());
        assert_eq!(set(1.into()).as_deref(), Some("java.util.TreeSet"));
        assert_eq!(set(job()), None);
        assert_eq!(map(1.into()).as_deref(), Some("java.util.TreeMap"));
        assert_eq!(map(job()).as_deref(), Some("java.util.LinkedHashMap"));
    }

    #[test]
    fn a_list_keeps_its_class_unless_its_elements_change_theirs() {
        for (class, expected) in [
            ("[java.lang.Integer", Some("[java.lang.Integer")),
            ("java.util.HashSet", Some("java.util.HashSet")),
            ("[a.User", Some("[object")),
            ("a.Tags", Some("a.Tags")),
            ("java.util.EnumSet<a.Color>", None),
        ] {
            let list = Value::from(List::typed(class, [Value::Null]));
            let copy = list.generalize(Limits::default()).unwrap();
            assert_eq!(copy.as_list().unwrap().class(), expected);
            assert_eq!(list.is_generalized(), expected == Some(class));
        }
    }
}
