//! Strings, and Java's way of encoding them one UTF-16 unit at a time.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;

use bytes::Bytes;
use bytestring::ByteString;

/// An immutable string that is cheap to clone, and often a view of the body it was read from.
///
/// Half a surrogate pair, which Java allows and `str` does not, is read as U+FFFD.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Text(ByteString);

impl Text {
    /// Wraps a literal without copying it.
    #[inline]
    pub const fn from_static(text: &'static str) -> Self {
        Self(ByteString::from_static(text))
    }

    /// The string.
    #[inline]
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Decodes units of one to three bytes each. Most text is UTF-8 already, and is not copied.
    pub(super) fn decode(encoded: &Bytes) -> Option<Self> {
        match ByteString::try_from(encoded.clone()) {
            Ok(text) => Some(Self(text)),
            Err(_) => Some(Self::from_units(&decode_units(encoded)?)),
        }
    }

    pub(super) fn from_units(units: &[u16]) -> Self {
        Self::exact(String::from_utf16_lossy(units))
    }

    /// Keeps no spare room, so that its length says what it takes.
    pub(super) fn exact(text: String) -> Self {
        Self(text.into_boxed_str().into())
    }

    /// For bytes that are known to be text.
    #[inline]
    pub(super) fn from_utf8(bytes: Bytes) -> Self {
        Self(ByteString::try_from(bytes).expect("the caller has checked it"))
    }

    /// A view of `part`, which must be borrowed from this text.
    pub(super) fn view(&self, part: &str) -> Self {
        Self(self.0.slice_ref(part))
    }
}

impl Deref for Text {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        &self.0
    }
}

impl AsRef<str> for Text {
    #[inline]
    fn as_ref(&self) -> &str {
        self
    }
}

impl Borrow<str> for Text {
    fn borrow(&self) -> &str {
        self
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl PartialEq<&str> for Text {
    #[inline]
    fn eq(&self, other: &&str) -> bool {
        self.as_str() == *other
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), f)
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.as_str(), f)
    }
}

/// Like `<[u8]>::is_ascii`, which goes through short text a byte at a time.
#[inline(always)]
pub(super) fn is_ascii(bytes: &[u8]) -> bool {
    let is_low = |word: &[u8; 8]| u64::from_ne_bytes(*word) & 0x8080_8080_8080_8080 == 0;
    if let Some(last) = bytes.last_chunk() {
        return is_low(last) && bytes.as_chunks().0.iter().all(is_low);
    }
    match (bytes.first_chunk(), bytes.last_chunk()) {
        (Some(&first), Some(&last)) => {
            (u32::from_ne_bytes(first) | u32::from_ne_bytes(last)) & 0x8080_8080 == 0
        }
        _ => bytes.iter().all(u8::is_ascii),
    }
}

/// Appends one UTF-16 unit as if it were a whole character.
pub(super) fn encode_unit(unit: u16, out: &mut Vec<u8>) {
    let tail = |shift: u16| 0x80 | (unit >> shift & 0x3f) as u8;
    match unit {
        0..0x80 => out.push(unit as u8),
        0x80..0x800 => out.extend_from_slice(&[0xc0 | (unit >> 6) as u8, tail(0)]),
        _ => out.extend_from_slice(&[0xe0 | (unit >> 12) as u8, tail(6), tail(0)]),
    }
}

fn decode_units(mut encoded: &[u8]) -> Option<Vec<u16>> {
    let tail = |byte: u8| u16::from(byte & 0x3f);
    let mut units = Vec::with_capacity(encoded.len());
    loop {
        let (unit, len) = match *encoded {
            [] => return Some(units),
            [a @ 0..0x80, ..] => (u16::from(a), 1),
            [a @ 0xc0..0xe0, b @ 0x80..0xc0, ..] => (u16::from(a & 0x1f) << 6 | tail(b), 2),
            [a @ 0xe0..0xf0, b @ 0x80..0xc0, c @ 0x80..0xc0, ..] => {
                (u16::from(a & 0x0f) << 12 | tail(b) << 6 | tail(c), 3)
            }
            _ => return None,
        };
        units.push(unit);
        encoded = &encoded[len..];
    }
}
