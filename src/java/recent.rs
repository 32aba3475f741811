//! Remembering what a run of bytes meant, since each call repeats its method's and classes' names.

use std::cell::RefCell;
use std::hash::BuildHasher;

use bytes::Bytes;
use rustc_hash::FxBuildHasher;

/// One thread's latest values, each under the bytes that it was made from.
///
/// Peers choose those bytes, so the table never grows, and a look-up tries only a few entries.
pub(crate) struct Recent<T>(RefCell<Vec<Set<T>>>);

impl<T: Clone> Recent<T> {
    pub(crate) const fn new() -> Self {
        Self(RefCell::new(Vec::new()))
    }

    #[inline]
    pub(crate) fn get(&self, key: &[u8]) -> Option<T> {
        self.find(key, |known| known == key)
    }

    /// For a key whose end is not known: the value under one that begins with `start` and `fits`.
    #[inline(always)]
    pub(crate) fn find(&self, start: &[u8], fits: impl Fn(&[u8]) -> bool) -> Option<T> {
        let sets = self.0.borrow();
        let mut entries = sets.get(set_of(start))?.iter().flatten();
        let (_, value) = entries.find(|(key, _)| fits(key))?;
        Some(value.clone())
    }

    /// Takes the place of the oldest entry in its set. It will be looked for by the first `start`
    /// bytes of `key`. Neither key nor value may be a view of a body, whose buffer it would pin.
    pub(crate) fn insert(&self, key: Bytes, start: usize, value: T) {
        let mut sets = self.0.borrow_mut();
        sets.resize_with(SETS, Set::default);
        let set = &mut sets[set_of(&key[..start])];
        set.rotate_right(1);
        set[0] = Some((key, value));
    }
}

type Set<T> = [Option<(Bytes, T)>; 4];

#[inline]
fn set_of(start: &[u8]) -> usize {
    FxBuildHasher.hash_one(start) as usize % SETS
}

/// Whatever is longer is not worth its room.
pub(crate) const MAX_KEY_BYTES: usize = 2048;
const SETS: usize = 64;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_the_latest_and_never_confuses_keys() {
        let recent = Recent::new();
        for number in 0..10_000_u32 {
            let key = number.to_be_bytes();
            assert_eq!(recent.get(&key), None);
            recent.insert(key.to_vec().into(), key.len(), number);
            assert_eq!(recent.get(&key), Some(number));
        }
        let kept = (0..10_000_u32).filter_map(|number| recent.get(&number.to_be_bytes()));
        assert_eq!(kept.count(), 4 * SETS);
    }
}
