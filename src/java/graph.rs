//! Where lists, maps and objects live, so that they can form cycles and still be freed.
//!
//! All the nodes of one value share a [`Graph`] and point at each other by index. A graph never
//! changes once built, so it can hold only older graphs, and the counted pointers form no cycle.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::mem;
use std::sync::Arc;

use super::class::Class;
use super::collection::{List, Map};
use super::object::Object;
use super::text::Text;
use super::value::Value;

/// One list, map or object. Nodes are equal when Java's `==` would say so.
#[derive(Clone)]
pub(super) struct Node {
    graph: Arc<Graph>,
    index: usize,
}

impl Node {
    pub(super) fn new(shape: Shape, children: impl IntoIterator<Item = Value>) -> Self {
        let slots = children.into_iter().map(Slot::Value).collect();
        Self {
            graph: Arc::new(Graph(vec![Contents {
                shape,
                slots,
                complete: true,
            }])),
            index: 0,
        }
    }

    pub(super) fn shape(&self) -> &Shape {
        &self.graph.0[self.index].shape
    }

    /// Items, fields, or keys and values in turn.
    pub(super) fn children(&self) -> impl ExactSizeIterator<Item = Cow<'_, Value>> {
        self.slots().iter().map(|slot| self.resolve(slot))
    }

    pub(super) fn child(&self, index: usize) -> Option<Cow<'_, Value>> {
        self.slots().get(index).map(|slot| self.resolve(slot))
    }

    fn slots(&self) -> &[Slot] {
        &self.graph.0[self.index].slots
    }

    fn resolve<'a>(&self, slot: &'a Slot) -> Cow<'a, Value> {
        match *slot {
            Slot::Value(ref value) => Cow::Borrowed(value),
            Slot::Sibling(index) => Cow::Owned(
                Self {
                    graph: self.graph.clone(),
                    index,
                }
                .into_value(),
            ),
        }
    }

    pub(super) fn into_value(self) -> Value {
        match self.shape() {
            Shape::List(_) => Value::List(List(self)),
            Shape::Map(_) => Value::Map(Map(self)),
            Shape::Object(_) => Value::Object(Object(self)),
        }
    }
}

impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.graph, &other.graph) && self.index == other.index
    }
}

impl Eq for Node {}

impl Hash for Node {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(&self.graph.0[self.index], state);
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
    pub(super) fn class(&self) -> Option<&Text> {
        match self {
            Self::List(class) | Self::Map(class) => class.as_ref(),
            Self::Object(class) => Some(&class.name),
        }
    }

    /// The size of the names that each node of this shape implies, though a body has them once.
    pub(super) fn name_bytes(&self) -> usize {
        let Self::Object(class) = self else {
            return self.class().map_or(0, |name| name.len());
        };
        let own = |class: &Class| {
            let fields = class.own_fields.iter().map(|field| 1 + field.name.len());
            1 + class.name.len() + fields.sum::<usize>()
        };
        class.ancestry().map(own).sum()
    }
}

/// A child of a node.
#[derive(Clone)]
pub(super) enum Slot {
    Value(Value),
    /// A node of the same graph.
    Sibling(usize),
}

/// Builds a graph for each value of a body, and numbers the nodes across all of them.
#[derive(Default)]
pub(super) struct Builder {
    /// Earlier graphs, each with the number of its first node.
    sealed: Vec<(usize, Arc<Graph>)>,
    sealed_nodes: usize,
    open: Vec<Contents>,
}

impl Builder {
    /// Gives a node its number, by which its own children may refer to it.
    pub(super) fn begin(&mut self) -> usize {
        self.open.push(Contents {
            shape: Shape::List(None),
            slots: Vec::new(),
            complete: false,
        });
        self.sealed_nodes + self.open.len() - 1
    }

    pub(super) fn complete(&mut self, number: usize, shape: Shape, slots: Vec<Slot>) -> Slot {
        let index = number - self.sealed_nodes;
        self.open[index] = Contents {
            shape,
            slots,
            complete: true,
        };
        Slot::Sibling(index)
    }

    /// The node with this number, if it has begun.
    pub(super) fn find(&self, number: usize) -> Option<Slot> {
        if let Some(index) = number.checked_sub(self.sealed_nodes) {
            return (index < self.open.len()).then_some(Slot::Sibling(index));
        }
        let later = self.sealed.partition_point(|(first, _)| *first <= number);
        let (first, graph) = &self.sealed[later - 1];
        Some(Slot::Value(
            Node {
                graph: graph.clone(),
                index: number - first,
            }
            .into_value(),
        ))
    }

    /// A copy of what a node holds, once it is complete.
    pub(super) fn contents(&self, slot: &Slot) -> Option<(Shape, Vec<Slot>)> {
        match slot {
            Slot::Sibling(index) => {
                let contents = &self.open[*index];
                contents
                    .complete
                    .then(|| (contents.shape.clone(), contents.slots.clone()))
            }
            Slot::Value(value) => {
                let node = value.node()?;
                let slots = node.children().map(|child| Slot::Value(child.into_owned()));
                Some((node.shape().clone(), slots.collect()))
            }
        }
    }

    /// Ends the graph under construction. `last` says that nothing can refer to it any more.
    pub(super) fn seal(&mut self, root: Slot, last: bool) -> Value {
        if self.open.is_empty()
            && let Slot::Value(value) = root
        {
            return value;
        }
        let graph = Arc::new(Graph(mem::take(&mut self.open)));
        if !last {
            self.sealed.push((self.sealed_nodes, graph.clone()));
            self.sealed_nodes += graph.0.len();
        }
        match root {
            Slot::Value(value) => value,
            Slot::Sibling(index) => Node { graph, index }.into_value(),
        }
    }
}

struct Graph(Vec<Contents>);

impl Drop for Graph {
    /// Takes over the nodes of each graph that dies with this one, so that no drop nests.
    fn drop(&mut self) {
        while let Some(mut contents) = self.0.pop() {
            for slot in &mut contents.slots {
                if let Slot::Value(value) = slot
                    && value.node().is_some()
                    && let Value::List(List(node))
                    | Value::Map(Map(node))
                    | Value::Object(Object(node)) = mem::take(value)
                    && let Some(mut graph) = Arc::into_inner(node.graph)
                {
                    self.0.append(&mut graph.0);
                }
            }
        }
    }
}

struct Contents {
    shape: Shape,
    slots: Vec<Slot>,
    complete: bool,
}
