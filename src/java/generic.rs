//! Walks over a whole value that visit each list, map and object once, however they are shared.

use std::collections::{HashMap, HashSet};

use super::class::Kind;
use super::error::Result;
use super::graph::{Builder, Node, Shape, Slot};
use super::limits::{Expansion, Limits};
use super::text::Text;
use super::value::Value;

impl Value {
    /// The form that Dubbo's generic calls give a value, for a peer that has none of its classes:
    /// an object is a map with a `class` key, and an enum constant is its name.
    pub(crate) fn generalize(&self, limits: Limits) -> Result<Value> {
        let mut walk = Generalizer {
            expansion: Expansion::new(limits),
            nodes: Builder::default(),
            numbers: HashMap::new(),
        };
        let root = walk.value(self, 0)?;
        Ok(walk.nodes.seal(root, true))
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
        let (mut weight, mut pending, mut seen) = (0, vec![root.clone()], HashSet::new());
        while let Some(node) = pending.pop() {
            for child in node.children() {
                weight += own(&child);
                let unseen = child.node().filter(|&node| seen.insert(node.clone()));
                pending.extend(unseen.cloned());
            }
        }
        weight
    }
}

struct Generalizer {
    expansion: Expansion,
    nodes: Builder,
    numbers: HashMap<Node, usize>,
}

impl Generalizer {
    fn value(&mut self, value: &Value, depth: usize) -> Result<Slot> {
        let Some(node) = value.node() else {
            return Ok(Slot::Value(value.clone()));
        };
        if let Some(&number) = self.numbers.get(node) {
            return Ok(Slot::Sibling(number));
        }
        let depth = self.expansion.visit(value, depth)?;
        let shape = match node.shape() {
            Shape::Object(class) if class.kind == Kind::Enum => {
                return Ok(Slot::Value(value.get("name").unwrap_or_default()));
            }
            Shape::Object(class) if is_builtin(&class.name) => {
                return Ok(Slot::Value(value.clone()));
            }
            Shape::Object(_) => Shape::Map(None),
            Shape::List(Some(class)) if is_array_of_objects(class) => {
                Shape::List(Some(Text::from_static("[object")))
            }
            collection => collection.clone(),
        };
        let number = self.nodes.begin();
        self.numbers.insert(node.clone(), number);
        let mut slots = Vec::new();
        if let Value::Object(object) = value {
            slots.extend(["class", object.class()].map(|text| Slot::Value(text.into())));
            for (name, field) in object.fields() {
                slots.extend([Slot::Value(name.into()), self.value(&field, depth)?]);
            }
        } else {
            for child in node.children() {
                slots.push(self.value(&child, depth)?);
            }
        }
        Ok(self.nodes.complete(number, shape, slots))
    }
}

/// Every peer has the JDK's classes, and Hessian's stand-ins for those of `java.time`.
fn is_builtin(class: &str) -> bool {
    class.starts_with("java.") || class.starts_with("com.alibaba.com.caucho.hessian.")
}

fn is_array_of_objects(class: &str) -> bool {
    class.starts_with('[') && class.contains('.')
}
