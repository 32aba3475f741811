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
    match size <= limit || is_list_of_ids(format, &head[PREFIX..], limit) {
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

/// Whether a header is little else than a `msgId` of plain ASCII, for which the limit is higher.
///
/// The reply to a batch lists an id for each message, close to 2 MiB for the largest batch that a
/// stock broker takes. A limit that high for any text would let escapes and broken UTF-8, which
/// take many times as long to read, hold a core.
#[cold]
fn is_list_of_ids(format: Header, header: &[u8], limit: usize) -> bool {
    if header.len() > limit.saturating_mul(LIMIT_FACTOR_FOR_IDS) {
        return false;
    }
    let (key, gap): (&[u8], _) = match format {
        Header::Json => (br#""msgId":""#, 0),
        Header::Binary => (b"\0\x05msgId", size_of::<u32>()),
    };
    let beside_ids = limit.min(MOST_BESIDE_IDS);
    let found = memmem::find(&header[..beside_ids], key);
    let rest = found.and_then(|at| header.get(at + key.len() + gap..));
    let ids = rest.map_or(&[][..], |rest| &rest[..next_special(rest)]);
    header.len() - ids.len() <= beside_ids && ids.is_ascii()
}

const LIMIT_FACTOR_FOR_IDS: usize = 8;
/// The rest of such a reply is a few hundred bytes.
const MOST_BESIDE_IDS: usize = 4 << 10;
