//! As much of fastjson2 as it takes to read a failure's text.
//!
//! A provider writes failures in its own first preference, whatever the call used, and Dubbo 3.2
//! prefers this format.
//!
//! ```text
//! length u32 | one JSONB string: tag | length in bytes, unless the tag holds it | text
//! ```

use bytes::Buf;

/// The string that is the whole of `body`. Null is the empty string.
pub(super) fn read_string(mut body: &[u8]) -> Option<String> {
    body.try_get_u32().ok()?;
    let tag = body.try_get_u8().ok()?;
    let len = match tag {
        NULL => return Some(String::new()),
        SHORT_LATIN1..LATIN1 => usize::from(tag - SHORT_LATIN1),
        LATIN1..=UTF16_BE => read_length(&mut body)?,
        _ => return None,
    };
    Some(match (tag, body.get(..len)?) {
        (UTF8, text) => String::from_utf8_lossy(text).into_owned(),
        (UTF16, [0xff, 0xfe, text @ ..]) | (UTF16_LE, text) => utf16(text, u16::from_le_bytes),
        (UTF16, [0xfe, 0xff, text @ ..]) | (UTF16 | UTF16_BE, text) => {
            utf16(text, u16::from_be_bytes)
        }
        (_, latin1) => latin1.iter().copied().map(char::from).collect(),
    })
}

/// An int in one of the forms that can be zero or more.
fn read_length(body: &mut &[u8]) -> Option<usize> {
    let (high, more_bytes) = match body.try_get_u8().ok()? {
        tag @ 0x00..=0x2f => (tag, 0),
        tag @ 0x38..=0x3f => (tag - 0x38, 1),
        tag @ 0x44..=0x47 => (tag - 0x44, 2),
        0x48 => (0, 4),
        _ => return None,
    };
    let low = body.split_off(..more_bytes)?.iter();
    Some(low.fold(high.into(), |len, &byte| len << 8 | usize::from(byte)))
}

fn utf16(text: &[u8], unit: fn([u8; 2]) -> u16) -> String {
    let units = text.as_chunks().0.iter().copied().map(unit);
    String::from_utf16_lossy(&Vec::from_iter(units))
}

/// The serialization id in a header.
pub(super) const ID: u8 = 23;

/// The tags from this one up to [`LATIN1`] stand for 0 to 47 bytes.
const SHORT_LATIN1: u8 = 0x49;
const LATIN1: u8 = 0x79;
const UTF8: u8 = 0x7a;
/// Big-endian, unless a byte-order mark says otherwise.
const UTF16: u8 = 0x7b;
const UTF16_LE: u8 = 0x7c;
const UTF16_BE: u8 = 0x7d;
const NULL: u8 = 0xaf;
