//! Limits on a received header, which bound the time that reading it takes on a core.

use memchr::memmem;

use super::header::{Header, PREFIX};
use super::json::next_special;

/// The limit that a header is over.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum Excess {
    #[error("a header of {size} bytes is over the limit of {limit} bytes (max_header)")]
    Bytes { size: usize, limit: usize },
    #[error("a header of {count} ext fields is over the limit of {limit} (max_fields)")]
    Fields { count: usize, limit: usize },
}

/// Checks the length of the header of `head`, which is a frame without its body.
#[inline]
pub(super) fn check_bytes(format: Header, head: &[u8], limit: usize) -> Result<(), Excess> {
    let size = head.len() - PREFIX;
    match size <= limit || size - limit <= message_ids_len(format, &head[PREFIX..], limit) {
        true => Ok(()),
        false => Err(Excess::Bytes { size, limit }),
    }
}

#[inline]
pub(super) fn check_fields(count: usize, limit: usize) -> Result<(), Excess> {
    match count <= limit {
        true => Ok(()),
        false => Err(Excess::Fields { count, limit }),
    }
}

/// The length of the `msgId` value, as far as it is plain ASCII and within its own limit.
///
/// The reply to a batch lists an id for each message, close to 2 MiB for the largest batch that a
/// stock broker takes. A limit that high for any text would let escapes and broken UTF-8, which
/// take many times as long to read, hold a core.
#[cold]
fn message_ids_len(format: Header, header: &[u8], limit: usize) -> usize {
    let (key, gap): (&[u8], _) = match format {
        Header::Json => (br#""msgId":""#, 0),
        Header::Binary => (b"\0\x05msgId", size_of::<u32>()),
    };
    let found = memmem::find(&header[..limit], key);
    let Some(rest) = found.and_then(|at| header.get(at + key.len() + gap..)) else {
        return 0;
    };
    let rest = &rest[..rest.len().min(limit.saturating_mul(IDS_PER_HEADER_BYTE))];
    let ids = &rest[..next_special(rest, 0)];
    if ids.is_ascii() { ids.len() } else { 0 }
}

/// How many bytes of message ids are allowed for each byte of `max_header`.
const IDS_PER_HEADER_BYTE: usize = 8;
