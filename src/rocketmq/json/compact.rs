//! Reads an object of strings without whitespace, `{"a":"1","b":"2"}`, which is how stock peers spell
//! ext fields. Anything else, and any fault, is left to the [`Scanner`](super::scan::Scanner).

use std::iter;
use std::ops::Range;

use super::scan::{escape, quotes_and_backslashes};

/// Where the strings of such an object end. That is all it takes to list them later.
#[derive(Clone, Default)]
pub(in crate::rocketmq) struct Compact {
    /// A bit for each byte from the inside of the first key on, which is set for a closing quote.
    ends: [u64; MAX_WINDOWS],
    /// The number of members, or zero if the object was not of this kind.
    pub(super) count: usize,
}

impl Compact {
    /// Checks the object at `start`, and returns where it ends.
    #[inline(never)]
    pub(super) fn read(&mut self, bytes: &[u8], start: usize) -> Option<usize> {
        self.count = 0;
        let text = bytes.get(start..)?.strip_prefix(b"{\"")?;
        let (mut strings, mut expected) = (0, AFTER_KEY);
        // The bytes at a window's start that belong to marks or an escape in the previous one.
        let mut taken = 0;
        for (window, found) in self.ends.iter_mut().enumerate() {
            let rest = text.get(64 * window..)?;
            let mut specials = !taken
                & match rest.first_chunk() {
                    Some(window) => quotes_and_backslashes(window),
                    // The last window reaches back over bytes that are not to be searched.
                    None => quotes_and_backslashes(bytes.last_chunk()?)
                        .checked_shr(64 - rest.len() as u32)?,
                };
            let mut ends = 0;
            taken = 0;
            while specials != 0 {
                let at = specials.trailing_zeros() as usize;
                specials &= specials - 1;
                let next = rest.get(at..at + 4).and_then(<[u8]>::first_chunk);
                if next.is_some_and(|&next| u32::from_le_bytes(next) & 0xff_ffff == expected) {
                    (ends, strings) = (ends | 1 << at, strings + 1);
                    expected ^= AFTER_KEY ^ AFTER_VALUE;
                    specials &= specials.wrapping_sub(1);
                } else if escape(&rest[at..]).is_some() {
                    taken = u64::from(at == 63);
                    specials &= !(0b10 << at);
                } else if expected == AFTER_VALUE && rest[at..].starts_with(b"\"}") {
                    (*found, self.count) = (ends | 1 << at, strings / 2 + 1);
                    return Some(bytes.len() - rest.len() + at + 2);
                } else {
                    return None;
                }
            }
            *found = ends;
            taken |= ends >> 62;
        }
        None
    }

    /// The keys and values of the object that was read at `start`, without their quotes.
    #[inline(always)]
    pub(super) fn members(&self, start: usize) -> impl Iterator<Item = [Range<usize>; 2]> {
        let (mut ends, mut later) = (self.ends[0], self.ends[1..].iter());
        let (mut window_at, mut at) = (start + 2, start + 2);
        let mut string = move || {
            while ends == 0 {
                (ends, window_at) = (*later.next()?, window_at + 64);
            }
            let string = at..window_at + ends.trailing_zeros() as usize;
            (ends, at) = (ends & (ends - 1), string.end + 3);
            Some(string)
        };
        iter::from_fn(move || Some([string()?, string()?])).take(self.count)
    }
}

const AFTER_KEY: u32 = u32::from_le_bytes(*b"\":\"\0");
const AFTER_VALUE: u32 = u32::from_le_bytes(*b"\",\"\0");
/// 1 KiB, which is above a producer's usual header.
const MAX_WINDOWS: usize = 16;
