//! The cursor that readers share.

use std::fmt::Display;

use bytes::Bytes;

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
    pub(super) fn new(body: Bytes, limits: Limits) -> Self {
        Self {
            limits: limits.for_body(body.len()),
            body,
            position: 0,
            elements: 0,
        }
    }

    pub(super) fn rest(&self) -> &[u8] {
        &self.body[self.position..]
    }

    pub(super) fn peek(&self) -> Result<u8> {
        self.body
            .get(self.position)
            .copied()
            .ok_or_else(|| self.truncated())
    }

    pub(super) fn byte(&mut self) -> Result<u8> {
        self.array().map(u8::from_be_bytes)
    }

    /// Consumes the next byte if it is `expected`.
    pub(super) fn skip(&mut self, expected: u8) -> Result<bool> {
        let found = self.peek()? == expected;
        self.position += usize::from(found);
        Ok(found)
    }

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

    /// Takes `header` bytes and the `len` after them, if those are there and are ASCII.
    #[inline(always)]
    pub(super) fn ascii(&mut self, header: usize, len: usize) -> Option<Text> {
        let range = self.position + header..self.position + header + len;
        let bytes = self.body.get(range.clone())?;
        if let Some(text) = Text::well_known(bytes) {
            self.position = range.end;
            return Some(text);
        }
        if !bytes.is_ascii() {
            return None;
        }
        self.position = range.end;
        Text::from_utf8(self.body.slice(range))
    }

    /// Decodes a string, and pays for it if that makes a copy.
    pub(super) fn decode(&self, encoded: &Bytes, memory: &mut Memory) -> Result<Text> {
        let text = Text::decode(encoded);
        let text = text.ok_or_else(|| self.malformed("a string is not valid UTF-8"))?;
        self.pay_if_copied(text.as_bytes(), memory)?;
        Ok(text)
    }

    /// Pays for `bytes`, unless they are a view of the body.
    pub(super) fn pay_if_copied(&self, bytes: &[u8], memory: &mut Memory) -> Result<()> {
        match bytes.is_empty() || self.body.as_ptr_range().contains(&bytes.as_ptr()) {
            true => Ok(()),
            false => memory.allocate_copy(bytes.len()),
        }
    }

    /// Pays for values or definitions that are about to be kept.
    pub(super) fn count(&mut self, elements: usize) -> Result<()> {
        self.elements = self.elements.saturating_add(elements);
        self.limits.check_elements(self.elements)
    }

    /// Passes on a result. After an error the position means nothing, so the rest is given up.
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
