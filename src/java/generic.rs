//! Walks over a whole value that visit each list, map and object once, however they are shared.

use std::collections::HashMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::class::Kind;
use super::draft::{Draft, Open};
use super::error::{Error, Result};
use super::graph::{Child, Node, Shape};
use super::known;
use super::limits::{Expansion, Limits};
use super::object::Object;
use super::text::Text;
use super::value::Value;

impl Value {
    /// The form that Dubbo's generic calls give a value, for a peer that has none of its classes:
    /// an object is a map with a `class` key, and an enum constant is its name.
    pub(crate) fn generalize(&self, limits: Limits) -> Result<Value> {
        let mut walk = Generalizer {
            expansion: Expansion::new(limits),
            draft: Draft::new(),
            copies: FxHashMap::default(),
        };
        walk.push(self, 0)?;
        walk.draft.seal(Value::Null)
    }

    /// Whether [`Self::generalize`] would change nothing.
    pub(crate) fn is_generalized(&self) -> bool {
        let (mut pending, mut seen) = (Vec::from_iter(self.node().cloned()), FxHashSet::default());
        while let Some(node) = pending.pop() {
            match node.shape() {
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

    /// Whether writing, generalizing or dropping this could take a millisecond. Telling is much
    /// quicker.
    ///
    /// All that the value keeps alive counts, so a small part of a large body is large.
    #[inline]
    pub(crate) fn is_slow_to_write(&self) -> bool {
        !self.node().is_some_and(Node::is_tiny)
            && Self::are_slow_to_write(std::slice::from_ref(self))
    }

    /// The same for several together.
    pub(crate) fn are_slow_to_write(values: &[Self]) -> bool {
        let left = (values.iter()).try_fold(16 << 10, |left, value| value.spend_work(left, true));
        left.is_none()
    }

    /// Whether converting this could take a millisecond. Text converts at the speed of a copy. But bytes may
    /// go one by one, and references are followed, so that even a small list, map or object may be slow.
    #[inline]
    pub(crate) fn is_slow_to_convert(&self) -> bool {
        match (self, self.node()) {
            (_, Some(node)) => !node.is_tiny_tree(),
            (Value::Bytes(bytes), _) => bytes.len() > 128 << 10,
            _ => self.is_slow_to_write(),
        }
    }

    /// About the memory that this keeps alive, or more. The count stops at 8 MiB, to stay quick.
    pub(crate) fn memory(&self) -> usize {
        let most = (8 << 20) / COPIED_BYTES_PER_ELEMENT;
        match self {
            Value::String(text) => text.len(),
            _ => (most - self.spend_work(most, false).unwrap_or(0)) * COPIED_BYTES_PER_ELEMENT,
        }
    }

    /// What is left of `elements` after this value, where a number is one element of work.
    fn spend_work(&self, elements: usize, to_write: bool) -> Option<usize> {
        match self.node() {
            Some(node) => node.spend_work(elements, to_write),
            None => self.spend_on_payload(elements.checked_sub(1)?),
        }
    }

    pub(super) fn spend_on_payload(&self, elements: usize) -> Option<usize> {
        match self {
            Value::Bytes(bytes) => elements.checked_sub(bytes.len() / COPIED_BYTES_PER_ELEMENT),
            Value::String(text) => {
                // Asking this first bounds the scan.
                let left = elements.checked_sub(text.len() / COPIED_BYTES_PER_ELEMENT)?;
                match text.len() < ENCODED_BYTES_PER_ELEMENT || text.is_ascii() {
                    true => Some(left),
                    false => left.checked_sub(text.len() / ENCODED_BYTES_PER_ELEMENT),
                }
            }
            _ => Some(elements),
        }
    }

    /// Roughly how many bytes it takes to write.
    pub(crate) fn weight(&self) -> usize {
        let own = |value: &Value| match value {
            Value::String(text) => text.len() + 2,
            Value::Bytes(bytes) => bytes.len() + 2,
            _ => 4,
        };
        let Some(root) = self.node() else {
            return own(self);
        };
        let (mut weight, mut pending, mut seen) = (0, Vec::new(), FxHashSet::default());
        let mut next = Some(root.clone());
        while let Some(node) = next {
            _ = node.try_for_each_child(|_, child| {
                match child {
                    Child::Ascii(text) => weight += text.len() + 2,
                    Child::Value(child) => {
                        weight += own(child);
                        let unseen = child.node().filter(|&node| seen.insert(node.clone()));
                        pending.extend(unseen.cloned());
                    }
                }
                Ok(())
            });
            next = pending.pop();
        }
        weight
    }
}

struct Generalizer {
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
                return self.draft.push(value.clone());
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

/// The shape that a list or map must take for a generic peer, because its elements change class. An
/// application's own collection keeps its name, as in Java: nothing else tells a set from a list, and
/// Dubbo 2.7 does not make a map of the declared class.
fn generic_collection(node: &Node) -> Option<Shape> {
    let class = |name| Some(Text::from_static(name));
    match node.shape() {
        Shape::List(Some(own)) if is_array_of_objects(own, node) => {
            Some(Shape::List(class("[object")))
        }
        Shape::List(Some(own)) if known::is_carried(own) => Some(Shape::List(None)),
        Shape::Map(Some(own)) if known::is_carried(own) || *own == ENUM_MAP => {
            Some(Shape::Map(class("java.util.LinkedHashMap")))
        }
        _ => None,
    }
}

/// Hessian does not mark an enum's constants. A long name is none, since each mention pays for it.
fn may_be_constant(object: &Object) -> bool {
    let is_short = |name: Value| name.as_str().is_some_and(|it| it.len() <= 128);
    object.layout().field_count() == 1
        && object.get("name").is_some_and(is_short)
        && object.is_constant()
}

/// An `Integer[]` is none, since its class and its elements can stay as they are.
fn is_array_of_objects(class: &str, array: &Node) -> bool {
    let holds_scalars =
        || is_builtin(&class[1..]) && array.children().all(|it| it.node().is_none());
    class.starts_with('[') && class.contains('.') && !holds_scalars()
}

const ENUM_MAP: &str = "java.util.EnumMap";
pub(super) const COPIED_BYTES_PER_ELEMENT: usize = 64;
/// Text beyond ASCII is written one UTF-16 unit at a time.
const ENCODED_BYTES_PER_ELEMENT: usize = 8;

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;
    use crate::java::{Format, List, Reader};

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

    #[test]
    fn work_is_counted_in_elements() {
        let list = |item: Value, len| Value::from(List::new(vec![item; len]));
        let named = Object::new("x".repeat(1000), [("a", 1)]);
        for (small, large) in [
            (list(1.into(), 900), list(1.into(), 1100)),
            ("x".repeat(60_000).into(), "x".repeat(70_000).into()),
            ("é".repeat(3000).into(), "é".repeat(5000).into()),
            (
                Bytes::from(vec![0; 60_000]).into(),
                list(Bytes::from(vec![0; 60_000]).into(), 2),
            ),
            (list(named.clone().into(), 10), list(named.into(), 20)),
        ] {
            assert!(
                small.spend_work(1000, true).is_some() && large.spend_work(1000, true).is_none()
            );
        }
        let doubled = (0..100).fold(Value::Null, |inner, _| list(inner, 2));
        assert!(doubled.spend_work(1000, true).is_none());
    }

    #[test]
    fn a_copy_of_a_list_counts_its_items_graph_once() {
        let whole = crate::java::to_value(&vec![[1, 2]; 200]).unwrap();
        let copy = Value::from(List::new(whole.as_list().unwrap().iter()));
        assert!(copy.memory() < 2 * whole.memory());
    }

    #[test]
    fn a_cycle_is_little_work_and_a_part_counts_for_its_whole() {
        let read = |body: Vec<u8>| Reader::new(Format::Hessian2, body.into()).read_value();
        assert!(
            read(b"\x79Q\x90".into())
                .unwrap()
                .spend_work(10, true)
                .is_some()
        );
        let whole = read([&b"W\x78"[..], &[b'N'; 100], b"Z"].concat()).unwrap();
        assert!(
            whole
                .as_list()
                .unwrap()
                .get(0)
                .unwrap()
                .spend_work(100, true)
                .is_none()
        );
    }
}
