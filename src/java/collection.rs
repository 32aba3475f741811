//! Lists and maps.

use std::borrow::Cow;
use std::iter;

use super::graph::{Node, Shape};
use super::text::Text;
use super::value::Value;

/// A collection, or an array other than `byte[]`.
#[derive(Clone)]
pub struct List(pub(super) Node);

impl List {
    /// A list of no stated class, which Java reads as an `ArrayList`.
    pub fn new(items: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        Self(Node::new(
            Shape::List(None),
            items.into_iter().map(Into::into),
        ))
    }

    /// A list of a class such as `java.util.HashSet`, or an array as Hessian names it: `[int`,
    /// `[string`, `[object`, `[date`, `[com.example.User`, `[[long`.
    pub fn typed(
        class: impl Into<Text>,
        items: impl IntoIterator<Item = impl Into<Value>>,
    ) -> Self {
        Self(Node::new(
            Shape::List(Some(class.into())),
            items.into_iter().map(Into::into),
        ))
    }

    /// The class, if one was stated.
    pub fn class(&self) -> Option<&str> {
        self.0.shape().class().map(Text::as_str)
    }

    /// The number of items.
    pub fn len(&self) -> usize {
        self.0.children().len()
    }

    /// Whether there are no items.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The item at `index`.
    pub fn get(&self, index: usize) -> Option<Value> {
        self.0.child(index).map(Cow::into_owned)
    }

    /// The items in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Value> {
        self.0.children().map(Cow::into_owned)
    }
}

/// A map, as the sequence of entries that travels on the wire.
#[derive(Clone)]
pub struct Map(pub(super) Node);

impl Map {
    /// A map of no stated class, which Java reads as a `HashMap`.
    pub fn new(entries: impl IntoIterator<Item = (impl Into<Value>, impl Into<Value>)>) -> Self {
        Self(Node::new(Shape::Map(None), interleave(entries)))
    }

    /// A map of a class such as `java.util.TreeMap`.
    pub fn typed(
        class: impl Into<Text>,
        entries: impl IntoIterator<Item = (impl Into<Value>, impl Into<Value>)>,
    ) -> Self {
        Self(Node::new(
            Shape::Map(Some(class.into())),
            interleave(entries),
        ))
    }

    /// The class, if one was stated.
    pub fn class(&self) -> Option<&str> {
        self.0.shape().class().map(Text::as_str)
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.0.children().len() / 2
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The value under a string key, found by scanning. As in Java, a repeated key's last wins.
    pub fn get(&self, key: &str) -> Option<Value> {
        self.0.child(self.position(key)?).map(Cow::into_owned)
    }

    /// The text under a string key, if that holds a string.
    pub(crate) fn get_str(&self, key: &str) -> Option<&str> {
        self.0.text(self.position(key)?)
    }

    /// The bytes of each key and value that is a string.
    #[inline]
    pub(crate) fn texts(&self) -> impl Iterator<Item = (Option<&[u8]>, Option<&[u8]>)> {
        let mut texts = self.0.texts();
        iter::from_fn(move || texts.next().zip(texts.next()))
    }

    /// The entries in order.
    pub fn iter(&self) -> impl Iterator<Item = (Value, Value)> {
        let mut children = self.0.children().map(Cow::into_owned);
        iter::from_fn(move || children.next().zip(children.next()))
    }

    /// Which child is the value under a string key.
    pub(super) fn position(&self, key: &str) -> Option<usize> {
        Some(2 * self.0.last_pair_with(key)? + 1)
    }
}

fn interleave(
    entries: impl IntoIterator<Item = (impl Into<Value>, impl Into<Value>)>,
) -> impl Iterator<Item = Value> {
    entries
        .into_iter()
        .flat_map(|(key, value)| [key.into(), value.into()])
}
