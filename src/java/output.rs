//! The buffer and the tables that writers share.

use std::collections::HashMap;
use std::hash::Hash;
use std::iter;

use super::error::Result;
use super::graph::Node;
use super::limits::Limits;

/// The end of the caller's buffer, where one body is being written.
pub(super) struct Output<'a> {
    pub(super) bytes: &'a mut Vec<u8>,
    start: usize,
    examined: usize,
    limits: Limits,
}

impl<'a> Output<'a> {
    #[inline]
    pub(super) fn new(bytes: &'a mut Vec<u8>, limits: Limits) -> Self {
        Self {
            start: bytes.len(),
            examined: 0,
            bytes,
            limits,
        }
    }

    #[inline(always)]
    pub(super) fn byte(&mut self, byte: u8) {
        self.bytes.push(byte);
    }

    #[inline(always)]
    pub(super) fn put(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    #[inline(always)]
    pub(super) fn tagged(&mut self, tag: u8, bytes: &[u8]) {
        self.byte(tag);
        self.put(bytes);
    }

    /// Pays for a node at `depth`, whose names have to be looked up, and gives the depth inside.
    #[inline]
    pub(super) fn enter(&mut self, node: &Node, depth: usize) -> Result<usize> {
        self.examine(node.shape().name_bytes())?;
        self.limits.descend(depth)
    }

    /// Pays for text that is hashed or compared, since the body may have only a reference to it.
    #[inline]
    pub(super) fn examine(&mut self, bytes: usize) -> Result<()> {
        self.examined += bytes;
        self.limits.check_expanded(self.examined)
    }

    /// Strings that a value shares may be written in full each time, so a small value can be huge.
    #[inline]
    pub(super) fn check_size(&self) -> Result<()> {
        self.limits.check_expanded(self.bytes.len() - self.start)
    }
}

/// The numbers given to things already written. Most bodies have few, and those skip hashing.
pub(super) struct Table<K> {
    /// Many have just one, which takes no allocation.
    first: Option<(K, usize)>,
    next: Vec<(K, usize)>,
    rest: Option<HashMap<K, usize>>,
}

impl<K: Eq + Hash> Table<K> {
    #[inline]
    pub(super) const fn new() -> Self {
        Self {
            first: None,
            next: Vec::new(),
            rest: None,
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        usize::from(self.first.is_some())
            + self.next.len()
            + self.rest.as_ref().map_or(0, HashMap::len)
    }

    #[inline]
    pub(super) fn get(&self, key: &K) -> Option<usize> {
        let mut scanned = iter::once(self.first.as_ref()?).chain(&self.next);
        match scanned.find(|(known, _)| known == key) {
            Some(&(_, number)) => Some(number),
            None => self.rest.as_ref()?.get(key).copied(),
        }
    }

    #[inline(always)]
    pub(super) fn insert(&mut self, key: K, number: usize) {
        if self.first.is_none() {
            self.first = Some((key, number));
        } else if self.next.len() < SCANNED_ENTRIES {
            self.next.push((key, number));
        } else {
            self.rest.get_or_insert_default().insert(key, number);
        }
    }
}

const SCANNED_ENTRIES: usize = 8;
