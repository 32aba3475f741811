//! A map for keys that mostly come and go in the order of a counter.

use std::mem;

use rustc_hash::FxHashMap;

/// An id's low bits are its index, so nothing is hashed unless an entry outlasts a whole round of them.
pub(super) struct IdMap<T> {
    /// Its length is zero or a power of two.
    recent: Vec<Option<(u64, T)>>,
    /// The entries whose places later ones have taken.
    displaced: FxHashMap<u64, T>,
    len: usize,
}

impl<T> IdMap<T> {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn contains(&self, id: u64) -> bool {
        matches!(self.recent.get(self.index(id)), Some(Some((known, _))) if *known == id)
            || (!self.displaced.is_empty() && self.displaced.contains_key(&id))
    }

    #[inline(always)]
    pub(super) fn insert(&mut self, id: u64, value: T) {
        debug_assert!(!self.contains(id));
        if self.len >= self.recent.len() / 2 {
            self.resize();
        }
        self.len += 1;
        self.place(id, value);
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, id: u64) -> Option<T> {
        let index = self.index(id);
        let value = match self.recent.get_mut(index)?.take_if(|it| it.0 == id) {
            Some((_, value)) => value,
            None => self.displaced.remove(&id)?,
        };
        self.len -= 1;
        Some(value)
    }

    /// Removes the entries that `leave`, and frees the room that the others do not need.
    pub(super) fn extract(&mut self, mut leaves: impl FnMut(&mut T) -> bool) -> Vec<(u64, T)> {
        let mut left = Vec::from_iter(self.displaced.extract_if(|_, value| leaves(value)));
        let recent = self.recent.iter_mut();
        left.extend(recent.filter_map(|entry| entry.take_if(|(_, value)| leaves(value))));
        self.len -= left.len();
        if self.len < self.recent.len() / 16 {
            self.resize();
        }
        left
    }

    #[inline(always)]
    fn place(&mut self, id: u64, value: T) {
        let index = self.index(id);
        if let Some((id, value)) = self.recent[index].take() {
            self.displaced.insert(id, value);
        }
        self.recent[index].get_or_insert((id, value));
    }

    #[cold]
    fn resize(&mut self) {
        let places = (2 * (self.len + 1)).next_power_of_two();
        let recent = mem::replace(&mut self.recent, (0..places).map(|_| None).collect());
        let displaced = mem::take(&mut self.displaced);
        for (id, value) in displaced.into_iter().chain(recent.into_iter().flatten()) {
            self.place(id, value);
        }
    }

    #[inline]
    fn index(&self, id: u64) -> usize {
        id as usize & self.recent.len().wrapping_sub(1)
    }
}

impl<T> Default for IdMap<T> {
    fn default() -> Self {
        Self {
            recent: Vec::new(),
            displaced: FxHashMap::default(),
            len: 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::IdMap;

    #[test]
    fn the_room_of_a_burst_is_given_back() {
        let mut map = IdMap::default();
        (0..10_000).for_each(|id| map.insert(id, id));
        assert_eq!(map.extract(|id| *id != 7).len(), 9999);
        assert!(map.recent.len() <= 4 && map.contains(7));
    }

    #[test]
    fn it_holds_what_a_plain_set_holds() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut map, mut model) = (IdMap::default(), BTreeSet::new());
        for counter in 0..50_000 {
            let id = counter % 1024;
            assert_eq!(map.contains(id), model.contains(&id));
            if model.insert(id) {
                map.insert(id, id);
            }
            for _ in 0..3 {
                let earlier = id.saturating_sub(random.u64(..20));
                assert_eq!(map.remove(earlier), model.take(&earlier));
            }
            if random.u32(..2000) == 0 {
                let left = map.extract(|id| *id % 32 != 0).into_iter().map(|it| it.0);
                let expected = model.extract_if(.., |id| id % 32 != 0);
                assert_eq!(BTreeSet::from_iter(left), BTreeSet::from_iter(expected));
            }
            assert_eq!(map.len(), model.len());
        }
    }
}
