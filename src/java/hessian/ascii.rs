//! ASCII strings of up to 1,023 characters. Most strings are such, and can be used where they lie.

use std::iter;

use bytes::Bytes;

use super::END;
use crate::java::Text;
use crate::java::text::is_ascii;

/// Splits a short string's characters from what follows it. They may yet prove not to be ASCII.
#[inline(always)]
pub(super) fn split_short(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    match *bytes {
        [len @ 0x00..=0x1f, ref rest @ ..] => rest.split_at_checked(len.into()),
        [high @ 0x30..=0x33, low, ref rest @ ..] => {
            rest.split_at_checked(u16::from_be_bytes([high - 0x30, low]).into())
        }
        _ => None,
    }
}

/// The first `count` values of `bytes`, supposing that they are short ASCII strings.
#[inline]
pub(super) fn leading(bytes: &[u8], count: usize) -> Option<&[u8]> {
    let rest = (0..count).try_fold(bytes, |rest, _| Some(split_short(rest)?.1))?;
    Some(&bytes[..bytes.len() - rest.len()])
}

/// A plain map of nothing but such strings, which has been checked and is left as it was sent.
#[derive(Clone)]
pub(crate) struct AsciiMap(pub(super) Bytes);

impl AsciiMap {
    /// The number of entries, if `bytes` start with such a map.
    #[inline]
    pub(super) fn check(bytes: &[u8]) -> Option<usize> {
        let (mut rest, mut len) = (bytes.strip_prefix(b"H")?, 0);
        while *rest.first()? != END {
            (rest, len) = (split_short(split_short(rest)?.1)?.1, len + 1);
        }
        // Tags and most lengths are ASCII too, so one pass does for all.
        is_ascii(&bytes[..bytes.len() - rest.len()]).then_some(len)
    }

    #[inline]
    pub(crate) fn entries(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut rest = &self.0[1..];
        iter::from_fn(move || {
            let (key, value);
            (key, rest) = split_short(rest)?;
            (value, rest) = split_short(rest)?;
            Some((key, value))
        })
    }

    /// Its length as it was sent, with whatever followed it.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.0.len()
    }

    /// As in Java, a repeated key's last wins.
    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        let found = self.entries().filter(|(name, _)| *name == key.as_bytes());
        str::from_utf8(found.last()?.1).ok()
    }

    /// A view of a key or a value that was borrowed from this map.
    pub(crate) fn view(&self, part: &[u8]) -> Text {
        Text::from_utf8(self.0.slice_ref(part))
    }
}
