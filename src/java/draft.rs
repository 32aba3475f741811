//! A value in the making. All its lists, maps and objects share one graph, and its short strings one block.

use super::bridge::json::VALUE;
use super::class::{Class, Field};
use super::error::Result;
use super::graph::{Builder, Shape};
use super::memory::Memory;
use super::slot::Slot;
use super::text::is_ascii;
use super::{Error, Limits, Object, Text, Value};

pub(super) struct Draft {
    nodes: Builder,
    /// The children so far of the nodes that are open.
    stack: Vec<Slot>,
    text: Vec<u8>,
    depth: usize,
    /// Where the thread's stack stood at the depth of [`CHECKED_FROM`].
    stack_mark: usize,
}

/// A node that has begun.
#[derive(Clone, Copy)]
pub(super) struct Open {
    number: usize,
    /// Where its children start on the stack.
    first: usize,
}

impl Draft {
    #[inline]
    pub(super) fn new() -> Self {
        Self {
            nodes: Builder::new(Memory::new(&Limits::default())),
            stack: Vec::new(),
            text: Vec::new(),
            depth: 0,
            stack_mark: 0,
        }
    }

    /// How many children have been pushed that are in no finished node.
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.stack.len()
    }

    #[inline]
    pub(super) fn begin(&mut self) -> Result<Open> {
        self.descend()?;
        let (number, first) = (self.nodes.begin()?, self.stack.len());
        Ok(Open { number, first })
    }

    /// Counts a level of nesting, which need not be a node.
    #[inline]
    pub(super) fn descend(&mut self) -> Result<()> {
        self.depth += 1;
        match self.depth < CHECKED_FROM {
            true => Ok(()),
            false => self.check_stack(),
        }
    }

    #[inline]
    pub(super) fn ascend(&mut self) {
        self.depth -= 1;
    }

    #[inline(always)]
    pub(super) fn push(&mut self, child: Value) -> Result<()> {
        let slot = self.nodes.keep(child)?;
        self.push_slot(slot)
    }

    pub(super) fn push_str(&mut self, child: &str) -> Result<()> {
        let slot = Slot::ascii(self.text.len(), child.len());
        let Some(slot) = slot.filter(|_| is_ascii(child.as_bytes())) else {
            return self.push(child.into());
        };
        if self.text.is_empty() {
            self.text.reserve(FIRST_TEXT_BYTES);
        }
        self.text.extend_from_slice(child.as_bytes());
        self.push_slot(slot)
    }

    /// Refers to a node that has begun, whether or not it has ended.
    pub(super) fn push_again(&mut self, child: Open) -> Result<()> {
        self.push_slot(Slot::Sibling(child.number as u32))
    }

    /// Puts the fields of a superclass ahead of the node's own, and what its code wrote behind them.
    pub(super) fn inherit(&mut self, node: Open, parent: &Object) -> Result<()> {
        let own = self.len() - node.first;
        (parent.fields()).try_for_each(|(_, value)| self.push(value))?;
        self.stack[node.first..].rotate_left(own);
        parent.written().try_for_each(|item| {
            let index = self.nodes.store(item.value.clone())?;
            self.push_slot(item.slot(index))
        })
    }

    /// Makes the node a child of the one that began before it, if there is one.
    pub(super) fn end(&mut self, node: Open, shape: Shape) -> Result<()> {
        let slot = (self.nodes).complete(node.number, shape, &mut self.stack, node.first)?;
        self.ascend();
        self.push_slot(slot)
    }

    /// The class of the child at `index`, if that is an object.
    pub(super) fn class_at(&self, index: usize) -> Option<&Text> {
        match self.nodes.describe(*self.stack.get(index)?)? {
            (Shape::Object(class), _) => Some(&class.name),
            _ => None,
        }
    }

    /// Gives the last child this class if it is a list or map, and otherwise wraps it in an object of it.
    pub(super) fn name_last(&mut self, class: Text) -> Result<()> {
        let first = self.len() - 1;
        if let slot @ Slot::Sibling(index) = self.stack[first]
            && let Some((shape @ (Shape::List(_) | Shape::Map(_)), _)) = self.nodes.describe(slot)
        {
            return (self.nodes).reshape(index, Shape::collection(shape.is_map(), Some(class)));
        }
        let class = Class::declared(&class, vec![Field::new(Text::from_static(VALUE))]);
        let node = self.begin()?;
        self.end(Open { first, ..node }, Shape::Object(class.into()))
    }

    /// The outermost node, or `otherwise` if none was needed after all.
    pub(super) fn seal(mut self, otherwise: Value) -> Result<Value> {
        let Some(root) = self.stack.pop() else {
            return Ok(otherwise);
        };
        if self.depth > 0 {
            return Err(Error::unwritable("its Serialize went on after an error"));
        }
        if !self.text.is_empty() {
            // A value's weight counts the text's length, and `Bytes` would keep the room behind it.
            self.text.shrink_to(FIRST_TEXT_BYTES);
            self.nodes.set_text(self.text.into());
        }
        self.nodes.seal(root, true)
    }

    /// A `Serialize` recurses as deep as its value goes, and no writer's `max_depth` is known yet. A level takes
    /// ten times the stack in a debug build, so a count would be too low for one build or too high for the other.
    #[cold]
    #[inline(never)]
    fn check_stack(&mut self) -> Result<()> {
        let local = 0u8;
        let position = (&raw const local).addr();
        if self.depth == CHECKED_FROM {
            self.stack_mark = position;
        }
        match position.abs_diff(self.stack_mark) < MAX_STACK_BYTES {
            true => Ok(()),
            false => Err(Error::unwritable(format_args!(
                "it nests over {} levels deep",
                self.depth
            ))),
        }
    }

    #[inline(always)]
    fn push_slot(&mut self, slot: Slot) -> Result<()> {
        self.nodes.memory.push(&mut self.stack, slot)
    }
}

const FIRST_TEXT_BYTES: usize = 128;
const CHECKED_FROM: usize = 128;
/// Half of a thread's usual stack.
const MAX_STACK_BYTES: usize = 1 << 20;
