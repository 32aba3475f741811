//! Hessian 2 as hessian-lite writes it, which is not quite what the published text says.

mod ascii;
mod definition;
mod read;
mod write;

pub(crate) use ascii::AsciiMap;
pub(super) use definition::encode as encode_class;
pub(super) use read::Reader;
pub(super) use write::Writer;

/// The tags of a string's or a binary's chunks, which differ in nothing else.
struct Chunks {
    /// The tag of an empty chunk; lengths up to `max_tiny` are added to it.
    tiny: u8,
    max_tiny: u8,
    /// The first of four tags that hold the top bits of a ten-bit length.
    short: u8,
    /// A 16-bit length follows.
    last: u8,
    /// A 16-bit length follows, and another chunk after this one.
    more: u8,
}

const STRING: Chunks = Chunks {
    tiny: 0x00,
    max_tiny: 31,
    short: 0x30,
    last: b'S',
    more: b'R',
};
const BINARY: Chunks = Chunks {
    tiny: 0x20,
    max_tiny: 15,
    short: 0x34,
    last: b'B',
    more: b'A',
};

const END: u8 = b'Z';
const MILLIS_PER_MINUTE: i64 = 60_000;
