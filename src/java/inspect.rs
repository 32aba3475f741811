//! Comparing and printing values that may be cyclic or very deep.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::fmt::{self, Debug};
use std::mem;

use super::bridge::json::WRITTEN;
use super::collection::{List, Map};
use super::graph::{Node, Shape};
use super::known::literal_of;
use super::limits::{Expansion, Limits};
use super::object::Object;
use super::value::{Value, to_char};

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self.node(), other.node()) {
            (Some(left), Some(right)) => nodes_equal(left, right),
            _ => scalars_equal(self, other),
        }
    }
}

impl Eq for Value {}

impl Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limits = Limits::default().max_depth(32).max_expanded_bytes(1 << 20);
        let printer = Printer {
            expansion: Expansion::new(limits),
            seen: RefCell::default(),
        };
        printer.print(self, 0, f)
    }
}

macro_rules! like_value {
    ($($composite:ident),*) => {$(
        impl PartialEq for $composite {
            fn eq(&self, other: &Self) -> bool {
                nodes_equal(&self.0, &other.0)
            }
        }

        impl Eq for $composite {}

        impl Debug for $composite {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                Value::$composite(self.clone()).fmt(f)
            }
        }
    )*};
}

like_value!(List, Map, Object);

/// Assumes that two nodes are equal while comparing their children, so that cycles end.
fn nodes_equal(left: &Node, right: &Node) -> bool {
    let mut assumed = HashMap::new();
    let mut pending = vec![(left.clone(), right.clone())];
    while let Some((left, right)) = pending.pop() {
        let (left, right) = (
            representative(&mut assumed, left),
            representative(&mut assumed, right),
        );
        if left == right {
            continue;
        }
        if !shapes_equal(left.shape(), right.shape())
            || left.children().len() != right.children().len()
        {
            return false;
        }
        for (left, right) in left.children().zip(right.children()) {
            match (left.node(), right.node()) {
                (Some(left), Some(right)) => pending.push((left.clone(), right.clone())),
                _ if scalars_equal(&left, &right) => {}
                _ => return false,
            }
        }
        assumed.insert(left, right);
    }
    true
}

/// The "find" of union-find, which halves the path as it goes.
fn representative(assumed: &mut HashMap<Node, Node>, mut node: Node) -> Node {
    while let Some(next) = assumed.get(&node) {
        let further = assumed.get(next).unwrap_or(next).clone();
        assumed.insert(node, further.clone());
        node = further;
    }
    node
}

fn shapes_equal(left: &Shape, right: &Shape) -> bool {
    match (left, right) {
        (Shape::List(left), Shape::List(right)) | (Shape::Map(left), Shape::Map(right)) => {
            left == right
        }
        (Shape::Object(left), Shape::Object(right)) => {
            left.name == right.name
                && left
                    .fields()
                    .map(|f| &f.name)
                    .eq(right.fields().map(|f| &f.name))
        }
        _ => false,
    }
}

fn scalars_equal(left: &Value, right: &Value) -> bool {
    use Value::*;
    match (left, right) {
        (Null, Null) => true,
        (Bool(a), Bool(b)) => a == b,
        (Byte(a), Byte(b)) => a == b,
        (Short(a), Short(b)) => a == b,
        (Int(a), Int(b)) => a == b,
        (Long(a), Long(b)) | (Date(a), Date(b)) => a == b,
        (Float(a), Float(b)) => a == b || a.is_nan() && b.is_nan(),
        (Double(a), Double(b)) => a == b || a.is_nan() && b.is_nan(),
        (Char(a), Char(b)) => a == b,
        (String(a), String(b)) => a == b,
        (Bytes(a), Bytes(b)) => a == b,
        _ => false,
    }
}

/// Prints each instance once, and `..` for whatever is too deep or too much.
struct Printer {
    expansion: Expansion,
    seen: RefCell<HashSet<Node>>,
}

impl Printer {
    fn print(&self, value: &Value, depth: usize, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.expansion.spend(0).is_err() {
            return f.write_str("..");
        }
        let Ok(depth) = self.expansion.visit(value, depth) else {
            return f.write_str("..");
        };
        if let Some((literal, text)) = value.as_object().and_then(literal_of) {
            write!(f, "{} ", literal.class)?;
            return self.print(&literal.scalar(text), depth, f);
        }
        if let Some(node) = value.node() {
            if let Some(class) = node.shape().class() {
                write!(f, "{} ", class.escape_debug())?;
            }
            if !self.seen.borrow_mut().insert(node.clone()) {
                return f.write_str("<ref>");
            }
        }
        let child = |value: Value| fmt::from_fn(move |f| self.print(&value, depth, f));
        match value {
            Value::Null => f.write_str("null"),
            Value::Bool(bool) => write!(f, "{bool}"),
            Value::Byte(number) => write!(f, "(byte) {number}"),
            Value::Short(number) => write!(f, "(short) {number}"),
            Value::Int(number) => write!(f, "{number}"),
            Value::Long(number) => write!(f, "{number}L"),
            Value::Float(number) => write!(f, "{number:?}f"),
            Value::Double(number) => write!(f, "{number:?}"),
            Value::Char(unit) => write!(f, "{:?}", to_char(*unit)),
            Value::String(text) => write!(f, "{text:?}"),
            Value::Bytes(bytes) => write!(f, "{bytes:?}"),
            Value::Date(millis) => write!(f, "Date({millis})"),
            Value::List(list) => f
                .debug_list()
                .entries(self.some_of(list.iter()).map(child))
                .finish(),
            Value::Map(map) => f
                .debug_map()
                .entries(self.some_of(map.iter()).map(|(k, v)| (child(k), child(v))))
                .finish(),
            Value::Object(object) => f
                .debug_map()
                .entries(object.fields().map(|(name, v)| (name, child(v))))
                .entries(object.custom_data().map(|v| (WRITTEN, child(v))))
                .finish(),
        }
    }

    /// The items up to the first that is too much, which stands for the rest.
    fn some_of<T>(&self, items: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
        let mut is_cut = false;
        items.take_while(move |_| !mem::replace(&mut is_cut, self.expansion.spend(0).is_err()))
    }
}
