//! The buffer and the tables that writers share.

use std::collections::HashMap;
use std::hash::Hash;

use smallvec::SmallVec;

use super::error::Result;
use super::graph::Node;
use super::limits::Limits;

/// The end of the caller's buffer, where one body is being written.
pub(super) struct Output<'a> {
    pub(super) bytes: &'a mut Vec<u8>,
    start: usize,
    name_bytes: usize,
    limits: Limits,
}

impl<'a> Output<'a> {
    #[inline]
    pub(super) fn new(bytes: &'a mut Vec<u8>, limits: Limits) -> Self {
        Self {
            start: bytes.len(),
            name_bytes: 0,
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
        self.name_bytes += node.shape().name_bytes();
        self.limits.check_expanded(self.name_bytes)?;
        self.limits.descend(depth)
    }

    /// Strings that a value shares may be written in full each time, so a small value can be huge.
    #[inline]
    pub(super) fn check_size(&self) -> Result<()> {
        self.limits.check_expanded(self.bytes.len() - self.start)
    }
}

/// The numbers given to things already written. Most bodies have few, and those skip hashing.
pub(super) struct Table<K> {
    first: SmallVec<[(K, usize); 2]>,
    rest: Option<HashMap<K, usize>>,
}

impl<K: Eq + Hash> Table<K> {
    #[inline]
    pub(super) fn new() -> Self {
        Self {
            first: SmallVec::new(),
            rest: None,
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.first.len() + self.rest.as_ref().map_or(0, HashMap::len)
    }

    #[inline]
    pub(super) fn get(&self, key: &K) -> Option<usize> {
        match self.first.iter().find(|(known, _)| known == key) {
            Some(&(_, number)) => Some(number),
            None => self.rest.as_ref()?.get(key).copied(),
        }
    }

    #[inline]
    pub(super) fn insert(&mut self, key: K, number: usize) {
        if self.first.len() < SCANNED_ENTRIES {
            self.first.push((key, number));
        } else {
            self.rest.get_or_insert_default().insert(key, number);
        }
    }
}

const SCANNED_ENTRIES: usize = 8;
