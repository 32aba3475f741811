//! A child of a list, map or object, in eight bytes.

use bytes::Bytes;

use super::text::Text;
use super::value::Value;

/// A value, or its place in the graph. Whatever a body can say in a byte or two needs no place.
#[derive(Clone, Copy)]
pub(super) enum Slot {
    Null,
    Bool(bool),
    Byte(i8),
    Short(i16),
    Int(i32),
    Long(i32),
    Float(f32),
    /// A double that a float holds exactly.
    Double(f32),
    Char(u16),
    /// A string of one ASCII character, or of none.
    Letter(Option<u8>),
    NoBytes,
    /// A short ASCII string, by its start and length in the graph's text.
    Ascii(u32, u16),
    /// One of the graph's stored values.
    Stored(u32),
    /// A stored run of primitives that a class's own code wrote to an object stream.
    Block(u32),
    /// A node of the same graph.
    Sibling(u32),
}

impl Slot {
    /// The slot that holds all of `value`, if there is one.
    #[inline(always)]
    pub(super) fn inline(value: &Value) -> Option<Self> {
        Some(match *value {
            Value::Null => Self::Null,
            Value::Bool(bool) => Self::Bool(bool),
            Value::Byte(number) => Self::Byte(number),
            Value::Short(number) => Self::Short(number),
            Value::Int(number) => Self::Int(number),
            Value::Long(number) => Self::Long(number.try_into().ok()?),
            Value::Float(number) => Self::Float(number),
            Value::Double(number) if f64::from(number as f32) == number => {
                Self::Double(number as f32)
            }
            Value::Char(unit) => Self::Char(unit),
            Value::String(ref text) if text.len() <= 1 => Self::Letter(text.bytes().next()),
            Value::Bytes(ref bytes) if bytes.is_empty() => Self::NoBytes,
            _ => return None,
        })
    }

    /// The slot for the `len` ASCII characters at `start`, if they are few enough for one.
    #[inline(always)]
    pub(super) fn ascii(start: usize, len: usize) -> Option<Self> {
        let start = u32::try_from(start).ok().filter(|_| len <= MAX_ASCII)?;
        Some(Self::Ascii(start, len as u16))
    }

    /// The reverse of [`inline`](Self::inline).
    #[inline]
    pub(super) fn value(self) -> Option<Value> {
        Some(match self {
            Self::Null => Value::Null,
            Self::Bool(bool) => Value::Bool(bool),
            Self::Byte(number) => Value::Byte(number),
            Self::Short(number) => Value::Short(number),
            Self::Int(number) => Value::Int(number),
            Self::Long(number) => Value::Long(number.into()),
            Self::Float(number) => Value::Float(number),
            Self::Double(number) => Value::Double(number.into()),
            Self::Char(unit) => Value::Char(unit),
            Self::Letter(letter) => Value::String(Text::from_static(spell(letter))),
            Self::NoBytes => Value::Bytes(Bytes::new()),
            Self::Ascii(..) | Self::Stored(_) | Self::Block(_) | Self::Sibling(_) => return None,
        })
    }
}

/// The text of a [`Slot::Letter`].
pub(super) fn spell(letter: Option<u8>) -> &'static str {
    letter.map_or("", |letter| &ASCII[letter.into()..=letter.into()])
}

/// As long as the longest string that Hessian has a short form for.
const MAX_ASCII: usize = 1023;

const ASCII: &str = {
    const BYTES: [u8; 128] = {
        let (mut bytes, mut byte) = ([0; 128], 0);
        while byte < 128 {
            bytes[byte as usize] = byte;
            byte += 1;
        }
        bytes
    };
    match str::from_utf8(&BYTES) {
        Ok(text) => text,
        Err(_) => unreachable!(),
    }
};

const _: () = assert!(size_of::<Slot>() == 8);
