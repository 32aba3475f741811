//! The cursor that readers share.

use std::fmt::Display;
use std::mem;

use bytes::{Buf, Bytes};

use super::error::{Error, ErrorKind, Result};
use super::limits::Limits;
use super::memory::Memory;
use super::text::Text;

/// A body, how far it has been read, and what that has cost.
pub(super) struct Input {
    body: Bytes,
    position: usize,
    elements: usize,
    pub(super) limits: Limits,
}

impl Input {
    #[inline(always)]
    pub(super) fn new(body: Bytes, limits: Limits) -> Self {
        Self {
            limits: limits.for_body(body.len()),
            body,
            position: 0,
            elements: 0,
        }
    }

    #[inline]
    pub(super) fn rest(&self) -> &[u8] {
        &self.body[self.position..]
    }

    #[inline]
    pub(super) fn peek(&self) -> Result<u8> {
        self.body
            .get(self.position)
            .copied()
            .ok_or_else(|| self.truncated())
    }

    #[inline]
    pub(super) fn byte(&mut self) -> Result<u8> {
        self.array().map(u8::from_be_bytes)
    }

    /// Consumes the next byte if it is `expected`.
    #[inline]
    pub(super) fn skip(&mut self, expected: u8) -> Result<bool> {
        let found = self.peek()? == expected;
        self.position += usize::from(found);
        Ok(found)
    }

    #[inline]
    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let array = *self.rest().first_chunk().ok_or_else(|| self.truncated())?;
        self.position += N;
        Ok(array)
    }

    pub(super) fn u16_length(&mut self) -> Result<usize> {
        Ok(u16::from_be_bytes(self.array()?).into())
    }

    pub(super) fn view(&mut self, len: usize) -> Result<Bytes> {
        if len > self.rest().len() {
            return Err(self.truncated());
        }
        self.position += len;
        Ok(self.body.slice(self.position - len..self.position))
    }

    #[inline]
    pub(super) fn body(&self) -> &Bytes {
        &self.body
    }

    #[inline]
    pub(super) fn position(&self) -> usize {
        self.position
    }

    /// Passes over bytes that have been seen in [`rest`](Self::rest).
    #[inline]
    pub(super) fn advance(&mut self, len: usize) {
        debug_assert!(len <= self.rest().len());
        self.position += len;
    }

    /// Gives away all that is left.
    #[inline(always)]
    pub(super) fn take_rest(&mut self) -> Bytes {
        let mut rest = mem::take(&mut self.body);
        rest.advance(mem::take(&mut self.position));
        rest
    }

    /// Decodes a string, and pays for it if that makes a copy.
    pub(super) fn decode(&self, encoded: &Bytes, memory: &mut Memory) -> Result<Text> {
        let text = Text::decode(encoded);
        let text = text.ok_or_else(|| self.malformed("a string is not valid UTF-8"))?;
        match self.holds(text.as_bytes()) {
            true => Ok(text),
            false => memory.keep_text(text),
        }
    }

    /// Whether `bytes` take no memory beside the body's.
    pub(super) fn holds(&self, bytes: &[u8]) -> bool {
        bytes.is_empty() || self.body.as_ptr_range().contains(&bytes.as_ptr())
    }

    /// Pays for values or definitions that are about to be kept.
    #[inline]
    pub(super) fn count(&mut self, elements: usize) -> Result<()> {
        self.elements = self.elements.saturating_add(elements);
        self.limits.check_elements(self.elements)
    }

    /// Passes on a result. After an error the position means nothing, so the rest is given up.
    #[inline]
    pub(super) fn or_abandon<T>(&mut self, result: Result<T>) -> Result<T> {
        if result.is_err() {
            self.position = self.body.len();
        }
        result
    }

    #[cold]
    pub(super) fn malformed(&self, what: impl Display) -> Error {
        Error::new(
            ErrorKind::Malformed,
            format_args!("{what} (before byte {})", self.position),
        )
    }

    #[cold]
    pub(super) fn truncated(&self) -> Error {
        let len = self.body.len();
        Error::new(
            ErrorKind::Truncated,
            format_args!("the body ends too soon, after {len} bytes"),
        )
    }
}
