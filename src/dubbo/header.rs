//! The sixteen bytes before every body.
//!
//! ```text
//! da bb | flags and serialization id u8 | status u8 | request id i64 | body length i32
//! ```

use crate::java::Format;
use crate::protocol::BadFrame;

#[derive(Clone, Copy)]
pub(super) struct Header {
    pub(super) flags: u8,
    pub(super) status: u8,
    pub(super) id: u64,
    pub(super) body_len: usize,
}

impl Header {
    /// `None` if `head` is a sound start of a header, and no more.
    #[inline]
    pub(super) fn parse(head: &[u8]) -> Result<Option<Self>, BadFrame> {
        if starts_with_magic(head) == Some(false) {
            let cause = "a frame does not start with Dubbo's magic number";
            return Err(BadFrame::Malformed(cause.into()));
        }
        let Some(&[_, _, flags, status, id @ .., a, b, c, d]) = head.first_chunk::<LEN>() else {
            return Ok(None);
        };
        let body_len = i32::from_be_bytes([a, b, c, d]);
        let negative = |_| BadFrame::Malformed(format!("a body's length is {body_len}"));
        Ok(Some(Self {
            flags,
            status,
            id: u64::from_be_bytes(id),
            body_len: body_len.try_into().map_err(negative)?,
        }))
    }

    #[inline]
    pub(super) fn to_bytes(self) -> [u8; LEN] {
        let mut bytes = [0; LEN];
        bytes[..4].copy_from_slice(&[MAGIC[0], MAGIC[1], self.flags, self.status]);
        bytes[4..12].copy_from_slice(&self.id.to_be_bytes());
        bytes[12..].copy_from_slice(&(self.body_len as u32).to_be_bytes());
        bytes
    }

    #[inline]
    pub(super) fn has(self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    #[inline]
    pub(super) fn serialization(self) -> u8 {
        self.flags & SERIALIZATION
    }

    #[inline]
    pub(super) fn format(self) -> Result<Format, String> {
        format_of(self.serialization()).ok_or_else(|| unsupported(self.serialization()))
    }
}

#[inline]
pub(super) fn starts_with_magic(head: &[u8]) -> Option<bool> {
    match head.first_chunk() {
        Some(start) => Some(*start == MAGIC),
        None => (!MAGIC.starts_with(head)).then_some(false),
    }
}

#[inline]
pub(super) fn id_of(format: Format) -> u8 {
    match format {
        Format::Hessian2 => 2,
        Format::ObjectStream => 3,
    }
}

#[inline]
pub(super) fn format_of(id: u8) -> Option<Format> {
    [Format::Hessian2, Format::ObjectStream]
        .into_iter()
        .find(|&format| id_of(format) == id)
}

#[cold]
fn unsupported(id: u8) -> String {
    let name = match id {
        4 => "compactedjava",
        6 => "fastjson",
        7 => "nativejava",
        8 | 25 => "kryo",
        9 => "fst",
        11 => "avro",
        12 => "protostuff",
        16 => "gson",
        21 | 22 => "protobuf",
        23 => "fastjson2",
        _ => "unknown",
    };
    format!("serialization {id} ({name}) is not supported; use hessian2 or java")
}

pub(super) const LEN: usize = 16;
pub(super) const REQUEST: u8 = 0x80;
pub(super) const TWO_WAY: u8 = 0x40;
pub(super) const EVENT: u8 = 0x20;
const SERIALIZATION: u8 = 0x1f;
const MAGIC: [u8; 2] = [0xda, 0xbb];
