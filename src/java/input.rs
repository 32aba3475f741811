//! The cursor that readers share.

use std::fmt::Display;

use bytes::Bytes;

use super::error::{Error, ErrorKind, Result};
use super::limits::Limits;
use super::text::Text;

/// A body, how far it has been read, and what that has cost.
pub(super) struct Input {
    body: Bytes,
    position: usize,
    pub(super) elements: usize,
    pub(super) limits: Limits,
}

impl Input {
    pub(super) fn new(body: Bytes, limits: Limits) -> Self {
        Self {
            body,
            position: 0,
            elements: 0,
            limits,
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

/// Room for the first of the items that a peer announced; the rest is added as they arrive.
pub(super) fn room_for<T>(announced: usize) -> Vec<T> {
    Vec::with_capacity(announced.min(16))
}
