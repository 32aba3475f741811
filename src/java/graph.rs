//! Where lists, maps and objects live, so that they can form cycles and still be freed.
//!
//! All the nodes of one value share a [`Graph`] and point at each other by index. A graph never
//! changes once built, so it can hold only older graphs, and the counted pointers form no cycle.
//! It is a few flat tables, so that a node costs 12 bytes, a child 8, and neither an allocation.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use smallvec::{SmallVec, smallvec};

use super::class::{Class, Kind};
use super::collection::{List, Map};
use super::cost::COPIED_BYTES_PER_ELEMENT;
use super::error::Result;
use super::known;
use super::memory::{Memory, Vector};
use super::object::Object;
use super::slot::{Slot, spell};
use super::text::Text;
use super::value::Value;
use crate::affinity::{can_leave_core, drop_off_core};

/// One list, map or object. Nodes are equal when Java's `==` would say so.
#[derive(Clone)]
pub(super) struct Node {
    graph: Arc<Graph>,
    index: usize,
}

impl Node {
    pub(super) fn new(shape: Shape, children: impl IntoIterator<Item = Value>) -> Self {
        let mut values = Vec::new();
        let slots = Vec::from_iter(children.into_iter().map(|child| {
            Slot::inline(&child).unwrap_or_else(|| {
                values.push(child);
                Slot::Stored(narrow(values.len() - 1))
            })
        }));
        let entry = Entry {
            shape: narrow(PLAIN_SHAPES.len()),
            start: 0,
            len: narrow(slots.len()),
        };
        let graph = Arc::new(Graph {
            nodes: SmallVec::from_buf([entry]),
            shapes: SmallVec::from_buf([shape]),
            slots,
            values,
            text: None,
        });
        Self { graph, index: 0 }
    }

    /// A node whose fields are followed by what a class's own code wrote to a stream.
    pub(super) fn with_written(
        shape: Shape,
        fields: impl Iterator<Item = Value>,
        written: impl IntoIterator<Item = Written>,
    ) -> Self {
        let mut node = Self::new(shape, fields);
        let graph = Arc::get_mut(&mut node.graph).expect("it is new");
        for item in written {
            graph.slots.push(item.slot(narrow(graph.values.len())));
            graph.values.push(item.value);
        }
        graph.nodes[0].len = narrow(graph.slots.len());
        node
    }

    /// The child at `index`, if it is a run of primitives.
    pub(super) fn block(&self, index: usize) -> Option<&Bytes> {
        let &Slot::Block(index) = self.slots().get(index)? else {
            return None;
        };
        match &self.graph.values[index as usize] {
            Value::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }

    #[inline]
    pub(super) fn shape(&self) -> &Shape {
        self.graph.shape(self.entry())
    }

    /// Items, fields, or keys and values in turn.
    pub(super) fn children(&self) -> impl ExactSizeIterator<Item = Cow<'_, Value>> {
        self.slots().iter().map(|&slot| self.resolve(slot))
    }

    /// Like [`Self::children`], but no value is made of a child that needs none.
    #[inline(always)]
    pub(super) fn try_for_each_child(
        &self,
        mut visit: impl FnMut(usize, Child<'_>) -> Result<()>,
    ) -> Result<()> {
        for (index, &slot) in self.slots().iter().enumerate() {
            match slot {
                Slot::Ascii(start, len) => {
                    visit(index, Child::Ascii(self.graph.ascii(start, len)))?
                }
                Slot::Stored(at) => visit(index, Child::Value(&self.graph.values[at as usize]))?,
                Slot::Null => visit(index, Child::Value(&Value::Null))?,
                Slot::Bool(bool) => visit(index, Child::Value(&Value::Bool(bool)))?,
                Slot::Int(number) => visit(index, Child::Value(&Value::Int(number)))?,
                _ => visit(index, Child::Value(&self.resolve(slot)))?,
            }
        }
        Ok(())
    }

    #[inline]
    pub(super) fn child(&self, index: usize) -> Option<Cow<'_, Value>> {
        self.slots().get(index).map(|&slot| self.resolve(slot))
    }

    /// The child at `index`, if it is a string that is in no value yet.
    #[inline]
    pub(super) fn ascii(&self, index: usize) -> Option<&str> {
        let &Slot::Ascii(start, len) = self.slots().get(index)? else {
            return None;
        };
        str::from_utf8(self.graph.ascii(start, len)).ok()
    }

    /// The bytes of each child that is a string.
    #[inline]
    pub(super) fn texts(&self) -> impl Iterator<Item = Option<&[u8]>> {
        self.slots().iter().map(|&slot| self.graph.text(slot))
    }

    /// Of the children taken in pairs, the last pair that begins with this text.
    #[inline]
    pub(super) fn last_pair_with(&self, key: &str) -> Option<usize> {
        let (pairs, _) = self.slots().as_chunks();
        (pairs.iter()).rposition(|&[slot, _]| self.graph.text(slot) == Some(key.as_bytes()))
    }

    #[inline]
    pub(super) fn text(&self, index: usize) -> Option<&str> {
        match *self.slots().get(index)? {
            Slot::Stored(at) => self.graph.values[at as usize].as_str(),
            slot => str::from_utf8(self.graph.text(slot)?).ok(),
        }
    }

    /// Whether all that it keeps alive is a few short values, which is quicker to tell than their cost.
    #[inline]
    pub(super) fn is_tiny(&self) -> bool {
        let is_short = |value: &Value| match value {
            Value::String(text) => text.len() <= TINY_BYTES,
            Value::Bytes(bytes) => bytes.len() <= TINY_BYTES,
            other => other.node().is_none(),
        };
        // A class's own names are bounded by its fields, which have slots.
        let inherits_much = |shape: &Shape| match shape {
            Shape::Object(class) => class.parent().is_some() && class.name_bytes() > TINY_BYTES,
            _ => false,
        };
        let graph = &*self.graph;
        graph.nodes.len() + graph.child_count() <= TINY_ELEMENTS
            && graph.values.iter().all(is_short)
            && !graph.shapes.iter().any(inherits_much)
    }

    /// Whether it is [tiny](Self::is_tiny), and no walk from here can meet a node twice.
    #[inline]
    pub(super) fn is_tiny_tree(&self) -> bool {
        let meet = |met: u64, slot: &Slot| match *slot {
            Slot::Sibling(index) => (met & 1 << index == 0).then_some(met | 1 << index),
            _ => Some(met),
        };
        self.is_tiny()
            && self
                .graph
                .slots
                .iter()
                .try_fold(1 << self.index, meet)
                .is_some()
    }

    /// Takes the cost of all that this node keeps alive from `left`, or gives up when that runs
    /// out.
    ///
    /// A graph that is held in several places is counted for each, which needs no table of those
    /// seen. A run of its nodes in order, such as a copy of a list has, counts once.
    ///
    /// `to_write` adds what takes a writer time but holds no memory.
    pub(super) fn spend_work(&self, mut left: usize, to_write: bool) -> Option<usize> {
        let mut pending: SmallVec<[&Graph; 8]> = smallvec![&*self.graph];
        while let Some(graph) = pending.pop() {
            let nodes = graph.nodes.len() * ELEMENTS_PER_NODE;
            left = left.checked_sub(nodes + graph.child_count())?;
            for entry in &graph.nodes {
                let shape = graph.shape(entry);
                left = left.checked_sub(shape.name_bytes() / NAME_BYTES_PER_ELEMENT)?;
                if to_write {
                    left = left.checked_sub(known::extra_work(shape, entry.len as usize))?;
                }
            }
            for slot in &graph.slots {
                left = match *slot {
                    Slot::Ascii(_, len) => {
                        left.checked_sub(usize::from(len) / COPIED_BYTES_PER_ELEMENT)?
                    }
                    Slot::Stored(index) | Slot::Block(index) => {
                        graph.values[index as usize].spend_on_payload(left)?
                    }
                    // A generic call has a constant's name in place of each reference.
                    Slot::Sibling(index) if to_write => {
                        left.checked_sub(graph.constant_len(index) / NAME_BYTES_PER_ELEMENT)?
                    }
                    _ => left,
                };
            }
            let mut last: Option<&Self> = None;
            for node in graph.values.iter().filter_map(Value::node) {
                let before = last.replace(node);
                if !before.is_some_and(|it| it.shares_graph(node) && it.index < node.index) {
                    pending.push(&node.graph);
                }
            }
        }
        Some(left)
    }

    /// Its place among the [`graph_len`](Self::graph_len) nodes that it shares a graph with.
    #[inline]
    pub(super) fn index(&self) -> usize {
        self.index
    }

    #[inline]
    pub(super) fn graph_len(&self) -> usize {
        self.graph.nodes.len()
    }

    #[inline]
    pub(super) fn shares_graph(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.graph, &other.graph)
    }

    #[inline]
    fn entry(&self) -> &Entry {
        &self.graph.nodes[self.index]
    }

    #[inline]
    fn slots(&self) -> &[Slot] {
        self.graph.children(self.entry())
    }

    #[inline(always)]
    fn resolve(&self, slot: Slot) -> Cow<'_, Value> {
        match slot {
            Slot::Sibling(index) => {
                let (graph, index) = (self.graph.clone(), index as usize);
                Cow::Owned(Self { graph, index }.into_value())
            }
            _ => self.graph.value(slot).unwrap_or_default(),
        }
    }

    #[inline]
    pub(super) fn into_value(self) -> Value {
        match self.shape() {
            Shape::List(_) => Value::List(List(self)),
            Shape::Map(_) => Value::Map(Map(self)),
            Shape::Object(_) => Value::Object(Object(self)),
        }
    }
}

impl PartialEq for Node {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.shares_graph(other) && self.index == other.index
    }
}

impl Eq for Node {}

impl Hash for Node {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self.entry(), state);
    }
}

/// A child, as a writer wants it.
pub(super) enum Child<'a> {
    /// A string that is known to be short and ASCII.
    Ascii(&'a [u8]),
    Value(&'a Value),
}

/// One item of an object's custom data.
pub(super) struct Written {
    pub(super) value: Value,
    /// Whether its bytes are a run of primitives, and no `byte[]`.
    pub(super) is_block: bool,
}

impl Written {
    /// Its slot, once its value is stored at `index`.
    pub(super) fn slot(&self, index: u32) -> Slot {
        match self.is_block {
            true => Slot::Block(index),
            false => Slot::Stored(index),
        }
    }
}

/// What kind of node it is, and of which class.
#[derive(Clone)]
pub(super) enum Shape {
    List(Option<Text>),
    Map(Option<Text>),
    Object(Arc<Class>),
}

impl Shape {
    pub(super) fn collection(is_map: bool, class: Option<Text>) -> Self {
        if is_map {
            Self::Map(class)
        } else {
            Self::List(class)
        }
    }

    pub(super) fn is_map(&self) -> bool {
        matches!(self, Self::Map(_))
    }

    pub(super) fn class(&self) -> Option<&Text> {
        match self {
            Self::List(class) | Self::Map(class) => class.as_ref(),
            Self::Object(class) => Some(&class.name),
        }
    }

    /// The size of the names that each node of this shape implies, though a body has them once.
    #[inline]
    pub(super) fn name_bytes(&self) -> usize {
        match self {
            Self::Object(class) => class.name_bytes(),
            _ => self.class().map_or(0, |name| name.len()),
        }
    }

    /// Whether one is a clone of the other, which is quicker to tell than whether they are equal.
    fn is_clone_of(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::List(Some(a)), Self::List(Some(b)))
            | (Self::Map(Some(a)), Self::Map(Some(b))) => std::ptr::eq(a.as_str(), b.as_str()),
            (Self::Object(a), Self::Object(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }
}

/// Builds a graph for each value of a body, and numbers the nodes across all of them.
pub(super) struct Builder {
    pub(super) memory: Memory,
    /// Earlier graphs, each with the number of its first node.
    sealed: SmallVec<[(usize, Arc<Graph>); 2]>,
    sealed_nodes: usize,
    open: Graph,
}

impl Builder {
    #[inline]
    pub(super) fn new(memory: Memory) -> Self {
        Self {
            memory,
            sealed: SmallVec::new(),
            sealed_nodes: 0,
            open: Graph::default(),
        }
    }

    /// The memory that outlives the builder.
    #[inline]
    pub(super) fn memory_kept(&self) -> usize {
        self.memory.used() - self.sealed.footprint() - self.open.values.footprint()
    }

    /// A slot for `value`, good until the graph is sealed.
    #[inline(always)]
    pub(super) fn keep(&mut self, value: Value) -> Result<Slot> {
        match Slot::inline(&value) {
            Some(slot) => Ok(slot),
            None => self.store(value).map(Slot::Stored),
        }
    }

    #[inline(always)]
    pub(super) fn store(&mut self, value: Value) -> Result<u32> {
        self.memory.push(&mut self.open.values, value)?;
        Ok((self.open.values.len() - 1) as u32)
    }

    /// Makes `body` the text that the open graph's [`Slot::Ascii`]s point into.
    #[inline(always)]
    pub(super) fn share(&mut self, body: &Bytes) {
        self.open.text.get_or_insert_with(|| body.clone());
    }

    /// The same for text that is no body.
    #[inline]
    pub(super) fn set_text(&mut self, text: Bytes) {
        self.open.text = Some(text);
    }

    /// Gives a node its number, by which its own children may refer to it.
    #[inline(always)]
    pub(super) fn begin(&mut self) -> Result<usize> {
        let entry = Entry {
            shape: UNFINISHED,
            start: 0,
            len: 0,
        };
        self.memory.push(&mut self.open.nodes, entry)?;
        Ok(self.begun() - 1)
    }

    #[inline(always)]
    pub(super) fn begun(&self) -> usize {
        self.sealed_nodes + self.open.nodes.len()
    }

    /// Moves the top of `stack`, from `first` on, into the node. `memory` has paid for the stack.
    #[inline(always)]
    pub(super) fn complete(
        &mut self,
        number: usize,
        shape: Shape,
        stack: &mut Vec<Slot>,
        first: usize,
    ) -> Result<Slot> {
        let (start, len) = (self.open.slots.len(), stack.len() - first);
        if start == 0 && first == 0 && len > 0 {
            // Most graphs are one node, whose children need no copy.
            mem::swap(&mut self.open.slots, stack);
        } else {
            self.memory.reserve(&mut self.open.slots, len)?;
            self.open.slots.extend(stack.drain(first..));
        }
        let index = number - self.sealed_nodes;
        self.open.nodes[index] = Entry {
            shape: self.number_shape(shape)?,
            start: start as u32,
            len: len as u32,
        };
        Ok(Slot::Sibling(index as u32))
    }

    /// Gives a complete node of the open graph another shape.
    pub(super) fn reshape(&mut self, index: u32, shape: Shape) -> Result<()> {
        self.open.nodes[index as usize].shape = self.number_shape(shape)?;
        Ok(())
    }

    /// Like [`complete`](Self::complete), with children in a vector of their own.
    pub(super) fn complete_with(
        &mut self,
        number: usize,
        shape: Shape,
        mut slots: Vec<Slot>,
    ) -> Result<Slot> {
        let slot = self.complete(number, shape, &mut slots, 0)?;
        self.memory.free(slots);
        Ok(slot)
    }

    /// The node with this number, if it has begun.
    pub(super) fn find(&mut self, number: usize) -> Result<Option<Slot>> {
        if let Some(index) = number.checked_sub(self.sealed_nodes) {
            return Ok((index < self.open.nodes.len()).then_some(Slot::Sibling(index as u32)));
        }
        let later = self.sealed.partition_point(|(first, _)| *first <= number);
        let (first, graph) = &self.sealed[later - 1];
        let (graph, index) = (graph.clone(), number - first);
        self.keep(Node { graph, index }.into_value()).map(Some)
    }

    /// What a slot holds, unless that is a node of the open graph.
    pub(super) fn value(&self, slot: Slot) -> Option<Cow<'_, Value>> {
        self.open.value(slot)
    }

    /// A node's shape and number of children, once it is complete.
    pub(super) fn describe(&self, slot: Slot) -> Option<(&Shape, usize)> {
        match slot {
            Slot::Sibling(index) => {
                let entry = &self.open.nodes[index as usize];
                (entry.shape != UNFINISHED).then(|| (self.open.shape(entry), entry.len as usize))
            }
            Slot::Stored(index) => {
                let node = self.open.values[index as usize].node()?;
                Some((node.shape(), node.slots().len()))
            }
            _ => None,
        }
    }

    /// A field of a complete object that has few, unless the field is a node of the open graph.
    pub(super) fn field(&self, object: Slot, name: &str) -> Option<Cow<'_, Value>> {
        let (Shape::Object(class), ..=MAX_FIELDS_SEARCHED) = self.describe(object)? else {
            return None;
        };
        let position = class.position(name)?;
        match object {
            Slot::Sibling(index) => {
                self.value(self.open.children(&self.open.nodes[index as usize])[position])
            }
            Slot::Stored(index) => self.open.values[index as usize].node()?.child(position),
            _ => None,
        }
    }

    /// Appends a node's children to `out`, for which `memory` has paid.
    pub(super) fn copy_children(&mut self, slot: Slot, out: &mut Vec<Slot>) -> Result<()> {
        if let Slot::Sibling(index) = slot {
            let children = self.open.children(&self.open.nodes[index as usize]);
            self.memory.reserve(out, children.len())?;
            out.extend_from_slice(children);
        } else if let Some(node) = self.value(slot).and_then(|value| value.node().cloned()) {
            for child in node.children() {
                let slot = self.keep(child.into_owned())?;
                self.memory.push(out, slot)?;
            }
        }
        Ok(())
    }

    /// Ends the graph under construction. `last` says that nothing can refer to it any more.
    #[inline]
    pub(super) fn seal(&mut self, root: Slot, last: bool) -> Result<Value> {
        let Slot::Sibling(index) = root else {
            return self.seal_leaf(root, last);
        };
        let (graph, index) = (self.seal_graph(last)?, index as usize);
        Ok(Node { graph, index }.into_value())
    }

    fn seal_leaf(&mut self, root: Slot, last: bool) -> Result<Value> {
        let leaf = self.open.value(root).map(Cow::into_owned);
        match self.open.nodes.is_empty() {
            true => self.open.values.clear(),
            false => drop(self.seal_graph(last)?),
        }
        Ok(leaf.unwrap_or_default())
    }

    #[inline(always)]
    fn seal_graph(&mut self, last: bool) -> Result<Arc<Graph>> {
        self.memory.allocate_shared::<Graph>()?;
        let graph = Arc::new(mem::take(&mut self.open));
        if !last {
            let sealed = (self.sealed_nodes, graph.clone());
            self.memory.push(&mut self.sealed, sealed)?;
            self.sealed_nodes += graph.nodes.len();
        }
        Ok(graph)
    }

    #[inline(always)]
    fn number_shape(&mut self, shape: Shape) -> Result<u32> {
        let shapes = &mut self.open.shapes;
        let index = match shape {
            Shape::List(None) => return Ok(PLAIN_LIST),
            Shape::Map(None) => return Ok(PLAIN_MAP),
            // A body repeats a few classes, and looking no further back keeps this linear.
            _ => (0..shapes.len())
                .rev()
                .take(RECENT_SHAPES)
                .find(|&index| shapes[index].is_clone_of(&shape)),
        };
        if index.is_none() {
            self.memory.push(shapes, shape)?;
        }
        Ok((PLAIN_SHAPES.len() + index.unwrap_or(shapes.len() - 1)) as u32)
    }
}

#[derive(Default)]
struct Graph {
    nodes: SmallVec<[Entry; 1]>,
    shapes: SmallVec<[Shape; 1]>,
    /// The children of each node lie together.
    slots: Vec<Slot>,
    /// What does not fit in a slot, the nodes of older graphs included.
    values: Vec<Value>,
    /// Where its short ASCII strings are: the body that it was read from, or a copy of each.
    text: Option<Bytes>,
}

impl Graph {
    /// The larger of the two, since an object stream can store values that no slot points to.
    #[inline]
    fn child_count(&self) -> usize {
        self.slots.len().max(self.values.len())
    }

    #[inline]
    fn shape(&self, entry: &Entry) -> &Shape {
        let number = entry.shape as usize;
        (PLAIN_SHAPES.get(number)).unwrap_or_else(|| &self.shapes[number - PLAIN_SHAPES.len()])
    }

    #[inline]
    fn children(&self, entry: &Entry) -> &[Slot] {
        &self.slots[entry.start as usize..][..entry.len as usize]
    }

    /// The length of a node's name if it is an enum constant, or else zero.
    fn constant_len(&self, index: u32) -> usize {
        let entry = &self.nodes[index as usize];
        match (self.shape(entry), self.children(entry)) {
            (Shape::Object(class), &[name]) if class.kind == Kind::Enum => {
                self.text(name).map_or(0, <[u8]>::len)
            }
            _ => 0,
        }
    }

    #[inline(always)]
    fn value(&self, slot: Slot) -> Option<Cow<'_, Value>> {
        match slot {
            Slot::Stored(index) | Slot::Block(index) => {
                Some(Cow::Borrowed(&self.values[index as usize]))
            }
            Slot::Ascii(start, len) => Some(Cow::Owned(self.view(start, len).into())),
            _ => slot.value().map(Cow::Owned),
        }
    }

    #[inline]
    fn text(&self, slot: Slot) -> Option<&[u8]> {
        match slot {
            Slot::Ascii(start, len) => Some(self.ascii(start, len)),
            Slot::Stored(index) => self.values[index as usize].as_str().map(str::as_bytes),
            Slot::Letter(letter) => Some(spell(letter).as_bytes()),
            _ => None,
        }
    }

    #[inline(always)]
    fn ascii(&self, start: u32, len: u16) -> &[u8] {
        &self.text.as_deref().unwrap_or_default()[start as usize..][..len.into()]
    }

    #[inline]
    fn must_drop_elsewhere(&self) -> bool {
        self.child_count() + self.shapes.len() * CHILDREN_PER_SHAPE > MAX_QUICK_DROP
            && can_leave_core()
    }

    #[inline]
    fn view(&self, start: u32, len: u16) -> Text {
        let range = start as usize..start as usize + usize::from(len);
        (self.text.as_ref()).map_or_else(Text::default, |text| Text::from_utf8(text.slice(range)))
    }
}

impl Drop for Graph {
    /// Takes over the values of each graph that dies with this one on this thread, so that no drop nests.
    fn drop(&mut self) {
        if self.must_drop_elsewhere() {
            let nodes = (mem::take(&mut self.nodes), mem::take(&mut self.shapes));
            let children = (mem::take(&mut self.slots), mem::take(&mut self.values));
            return drop_off_core((nodes, children));
        }
        let is_node = |it: &_| matches!(it, Value::List(_) | Value::Map(_) | Value::Object(_));
        if !self.values.iter().any(is_node) {
            return;
        }
        while let Some(value) = self.values.pop() {
            if let Value::List(List(node)) | Value::Map(Map(node)) | Value::Object(Object(node)) =
                value
                && let Some(mut graph) = Arc::into_inner(node.graph)
                && !graph.must_drop_elsewhere()
            {
                self.values.append(&mut graph.values);
            }
        }
    }
}

/// A tiny graph has a bit for each node in a `u64`.
const TINY_ELEMENTS: usize = 64;
const TINY_BYTES: usize = 1024;
/// A graph with more children takes about a millisecond to free.
const MAX_QUICK_DROP: usize = 1 << 17;
/// A class takes as long to free as this many children.
const CHILDREN_PER_SHAPE: usize = 4;

/// A node's shape, counted from the plain ones on, and where its children are.
#[derive(Clone, Copy)]
struct Entry {
    shape: u32,
    start: u32,
    len: u32,
}

#[inline]
fn narrow(index: usize) -> u32 {
    u32::try_from(index).expect("Java cannot hold that many elements")
}

static PLAIN_SHAPES: [Shape; 3] = [Shape::List(None), Shape::List(None), Shape::Map(None)];
const UNFINISHED: u32 = 0;
const PLAIN_LIST: u32 = 1;
const PLAIN_MAP: u32 = 2;
/// Many objects may refer to one, and nothing pays for each search of it.
const MAX_FIELDS_SEARCHED: usize = 32;
const RECENT_SHAPES: usize = 16;
/// A writer enters each node in a hash table.
const ELEMENTS_PER_NODE: usize = 4;
/// A writer hashes the names of each node, and writes them out for a generic call.
const NAME_BYTES_PER_ELEMENT: usize = 16;

#[cfg(test)]
mod tests {
    use crate::java::{Format, List, Object, Reader, Value, Writer};

    #[test]
    fn only_small_values_without_references_are_quick_to_convert() {
        let is_slow = |body: &[u8]| {
            let mut reader = Reader::new(Format::Hessian2, body.to_vec().into());
            reader.read_value().unwrap().is_slow_to_convert()
        };
        assert!(!is_slow(b"\x7a\x79\x02ab\x78"));
        assert!(is_slow(b"\x7a\x78Q\x91"), "one list twice");
        assert!(is_slow(b"\x79Q\x90"), "a list in itself");
        assert!(is_slow(&[&b"W"[..], &[b'N'; 64], b"Z"].concat()));
    }

    #[test]
    fn what_a_writer_converts_sorts_or_copies_counts_for_more() {
        let is_slow = |count, item: &dyn Fn() -> Value| {
            Value::from(List::new((0..count).map(|_| item()))).is_slow_to_write()
        };
        let object = |class: &'static str| move || Object::new(class, [("value", "1")]).into();
        assert!(!is_slow(1000, &object("a.Year")));
        assert!(is_slow(1000, &object("java.time.Year")));
        assert!(is_slow(100, &object("java.math.BigInteger")));
        let number = Value::from(List::new([object("java.math.BigInteger")()]));
        assert!(number.memory() < 2000, "that is time, not memory");
        let list = |class: &'static str| move || List::typed(class, 0..4000).into();
        assert!(!is_slow(1, &list("java.util.HashSet")));
        assert!(is_slow(1, &list("java.util.TreeSet")));

        let constant = Value::from(Object::enum_constant("a.A", "A".repeat(4000)));
        let mut body = Vec::new();
        let shared = List::new(vec![constant; 100]).into();
        (Writer::new(Format::ObjectStream, &mut body).write_value(&shared)).unwrap();
        let read = Reader::new(Format::ObjectStream, body.into()).read_value();
        assert!(read.unwrap().is_slow_to_write());
    }
}
