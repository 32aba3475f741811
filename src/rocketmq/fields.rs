//! A command's remark and ext fields, once somebody has asked for them.

use std::fmt::{Display, Write};
use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::ops::Range;

use hashbrown::HashTable;
use smallvec::SmallVec;

/// A remark and a flat list of fields with distinct keys.
///
/// Text stays in the frame it came in, which the methods are therefore given. Only what had to be
/// unescaped or repaired, and what was set afterwards, lives here.
#[derive(Clone, Default)]
pub(super) struct Fields {
    pub(super) remark: Text,
    list: SmallVec<[Field; INLINE]>,
    /// The [`mark`] of every key in `list`, which spares a new key the search.
    marks: u64,
    /// Where the frame's header is all ASCII from, if that is known.
    ascii_from: Option<usize>,
    own: String,
    /// The bytes of text that has been replaced or removed, and of the places that it took in `list`.
    waste: usize,
    /// The hash and position of each key in `list`, once that is too long to search. Keys can be
    /// long, so a growing table does not hash them again.
    table: Option<(HashTable<(u64, usize)>, RandomState)>,
}

impl Fields {
    /// Checks all of `frame` from `start` on at once, which is quicker than piece by piece.
    #[inline]
    pub(super) fn check_ascii(&mut self, frame: &[u8], start: usize) {
        self.ascii_from = frame[start..].is_ascii().then_some(start);
    }

    /// Takes text from the frame, in place unless it has invalid UTF-8 to replace.
    #[inline(always)]
    pub(super) fn view(&mut self, frame: &[u8], range: Range<usize>) -> Text {
        match self.ascii_from {
            Some(start) if start <= range.start => Text::in_frame(range),
            _ => self.checked_view(frame, range),
        }
    }

    fn checked_view(&mut self, frame: &[u8], range: Range<usize>) -> Text {
        let bytes = &frame[range.clone()];
        if bytes.is_ascii() || str::from_utf8(bytes).is_ok() {
            return Text::in_frame(range);
        }
        self.write(|own| push_repaired(bytes, own))
    }

    /// Keeps whatever `write` appends.
    #[inline]
    pub(super) fn write(&mut self, write: impl FnOnce(&mut String)) -> Text {
        let start = self.own.len();
        if start == 0 {
            self.own.reserve(FIRST_CAPACITY);
        }
        write(&mut self.own);
        Text::own(start..self.own.len())
    }

    /// Adds a field or replaces its value.
    #[inline(always)]
    pub(super) fn put(&mut self, frame: &[u8], key: Text, value: Text) {
        let name = key.bytes(frame, &self.own);
        if let Some(position) = self.position(frame, name) {
            let old = mem::replace(&mut self.list[position].value, value);
            self.waste += key.own_len() + old.own_len();
            return;
        }
        self.marks |= mark(name);
        self.list.push(Field { key, value });
        if self.list.len() > LONGEST_SEARCHED {
            self.extend_table(frame);
        }
    }

    pub(super) fn set(&mut self, frame: &[u8], key: &str, value: impl Display) {
        self.reclaim(frame);
        let (key, value) = (self.copy(key), self.format(value));
        self.put(frame, key, value);
    }

    pub(super) fn set_remark(&mut self, frame: &[u8], remark: impl Display) {
        self.reclaim(frame);
        self.waste += self.remark.own_len();
        self.remark = self.format(remark);
    }

    /// Returns whether the field was there.
    pub(super) fn remove(&mut self, frame: &[u8], key: &str) -> bool {
        let position = self.position(frame, key.as_bytes());
        let value = position.map_or(Text::NULL, |at| mem::take(&mut self.list[at].value));
        if value != Text::NULL {
            self.waste += key.len() + value.own_len() + size_of::<Field>();
        }
        value != Text::NULL
    }

    /// The same content with no tie to the frame and no replaced text.
    pub(super) fn copied(&self, frame: &[u8]) -> Self {
        let (view, mut copy) = (View::new(frame, self), Self::default());
        if let Some(remark) = view.remark() {
            copy.remark = copy.copy(remark);
        }
        for (key, value) in view.iter() {
            let (key, value) = (copy.copy(key), copy.copy(value));
            copy.put(&[], key, value);
        }
        copy
    }

    /// The bytes that this has allocated.
    pub(super) fn weight(&self) -> usize {
        let list = match self.list.spilled() {
            true => self.list.capacity() * size_of::<Field>(),
            false => 0,
        };
        let table = self.table.as_ref();
        self.own.capacity() + list + table.map_or(0, |(table, _)| table.allocation_size())
    }

    fn copy(&mut self, text: &str) -> Text {
        self.write(|own| own.push_str(text))
    }

    fn format(&mut self, value: impl Display) -> Text {
        // Writing to a string cannot fail.
        self.write(|own| _ = write!(own, "{value}"))
    }

    /// Keeps a command that is edited over and over from growing.
    fn reclaim(&mut self, frame: &[u8]) {
        if self.waste > self.own.len() / 2 + TOLERATED_WASTE {
            *self = self.copied(frame);
        }
    }

    #[inline(always)]
    fn position(&self, frame: &[u8], key: &[u8]) -> Option<usize> {
        match self.marks & mark(key) {
            0 => None,
            _ => self.search(frame, key),
        }
    }

    fn search(&self, frame: &[u8], key: &[u8]) -> Option<usize> {
        let is_it = |field: &Field| {
            let name = field.key.bytes(frame, &self.own);
            name.last() == key.last() && name == key
        };
        match &self.table {
            None => self.list.iter().position(is_it),
            Some((table, hasher)) => table
                .find(hasher.hash_one(key), |&(_, at)| is_it(&self.list[at]))
                .map(|&(_, at)| at),
        }
    }

    #[cold]
    fn extend_table(&mut self, frame: &[u8]) {
        let (table, hasher) = self.table.get_or_insert_default();
        for at in table.len()..self.list.len() {
            let hash = hasher.hash_one(self.list[at].key.bytes(frame, &self.own));
            table.insert_unique(hash, (hash, at), |&(hash, _)| hash);
        }
    }
}

/// Fields together with the frame that they point into.
#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    frame: &'a [u8],
    fields: &'a Fields,
}

impl<'a> View<'a> {
    #[inline]
    pub(super) fn new(frame: &'a [u8], fields: &'a Fields) -> Self {
        Self { frame, fields }
    }

    /// An empty remark is none, since the binary header cannot tell the two apart.
    pub(super) fn remark(self) -> Option<&'a str> {
        self.text(self.fields.remark)
            .filter(|remark| !remark.is_empty())
    }

    #[inline]
    pub(super) fn get(self, key: &str) -> Option<&'a str> {
        let position = self.fields.position(self.frame, key.as_bytes())?;
        self.text(self.fields.list[position].value)
    }

    #[inline]
    pub(super) fn iter(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        // Turning bytes into `str` costs more per call than per byte, so it is done once.
        let start = self.fields.ascii_from.unwrap_or(self.frame.len());
        let ascii = str::from_utf8(&self.frame[start..]).unwrap_or_default();
        let list = self.fields.list.iter();
        list.filter_map(
            #[inline(always)]
            move |field| {
                let text = |text| self.text_within(ascii, text);
                text(field.key).zip(text(field.value))
            },
        )
    }

    /// The same as [`Self::iter`], for those who need no `str`.
    #[inline]
    pub(super) fn iter_bytes(self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let bytes = move |text: Text| text.bytes(self.frame, &self.fields.own);
        let list = self.fields.list.iter();
        list.filter(|field| field.value != Text::NULL)
            .map(move |field| (bytes(field.key), bytes(field.value)))
    }

    /// Takes the text out of `tail`, the end of the frame's header, if it is there.
    #[inline(always)]
    fn text_within(self, tail: &'a str, text: Text) -> Option<&'a str> {
        let (range, start) = (text.range(), self.frame.len() - tail.len());
        match text.is_own() || text == Text::NULL || range.start < start {
            true => self.text(text),
            false => tail.get(range.start - start..range.end - start),
        }
    }

    #[inline]
    fn text(self, text: Text) -> Option<&'a str> {
        match text {
            Text::NULL => None,
            _ if text.is_own() => self.fields.own.get(text.range()),
            _ => str::from_utf8(&self.frame[text.range()]).ok(),
        }
    }
}

/// Where a piece of valid UTF-8 is: a start and an end, in the frame unless `OWN` is set.
///
/// One word, so that it travels in a register.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Text(u64);

impl Text {
    /// Nowhere: a JSON `null`, or a value that was removed. No text of a frame is at its start.
    pub(super) const NULL: Self = Self(0);
    const OWN: u64 = 1 << 63;

    #[inline]
    fn in_frame(range: Range<usize>) -> Self {
        Self((range.end as u64) << 32 | range.start as u64)
    }

    #[inline]
    fn own(range: Range<usize>) -> Self {
        // Out of a peer's reach: a header on the wire has at most 16 MiB.
        assert!(range.end < 1 << 31, "a header with 2 GiB of text");
        Self(Self::in_frame(range).0 | Self::OWN)
    }

    #[inline]
    fn is_own(self) -> bool {
        self.0 & Self::OWN != 0
    }

    fn own_len(self) -> usize {
        if self.is_own() { self.range().len() } else { 0 }
    }

    #[inline]
    fn range(self) -> Range<usize> {
        self.0 as u32 as usize..((self.0 & !Self::OWN) >> 32) as usize
    }

    #[inline]
    fn bytes<'a>(self, frame: &'a [u8], own: &'a str) -> &'a [u8] {
        &(if self.is_own() { own.as_bytes() } else { frame })[self.range()]
    }
}

#[derive(Clone, Copy)]
struct Field {
    key: Text,
    value: Text,
}

/// Appends `bytes`, with U+FFFD for each piece of invalid UTF-8.
fn push_repaired(bytes: &[u8], out: &mut String) {
    for chunk in bytes.utf8_chunks() {
        if !chunk.valid().is_empty() {
            out.push_str(chunk.valid());
        }
        if !chunk.invalid().is_empty() {
            out.push(char::REPLACEMENT_CHARACTER);
        }
    }
}

/// One of 64 bits, by which most keys differ. Keys of one letter all do.
#[inline]
fn mark(key: &[u8]) -> u64 {
    let byte = |byte: Option<&u8>| usize::from(byte.copied().unwrap_or(0));
    1 << ((key.len() * 7 + byte(key.first()) * 2 + byte(key.last())) % 64)
}

/// Room for a producer's send header, which has up to 14 fields.
pub(super) const INLINE: usize = 16;
const LONGEST_SEARCHED: usize = 32;
const FIRST_CAPACITY: usize = 256;
const TOLERATED_WASTE: usize = 4096;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replaced_text_does_not_pile_up() {
        let mut fields = Fields::default();
        fields.set(&[], "kept", "yes");
        for round in 0..100_000 {
            fields.set(&[], "offset", round);
            fields.set_remark(&[], round);
            fields.set(&[], &round.to_string(), "");
            assert!(fields.remove(&[], &round.to_string()));
            assert!(fields.weight() < 8 * TOLERATED_WASTE);
        }
        let view = View::new(&[], &fields);
        assert_eq!(view.remark(), Some("99999"));
        assert!(view.iter().eq([("kept", "yes"), ("offset", "99999")]));
    }

    #[test]
    fn text_that_is_only_added_is_never_compacted() {
        let (frame, mut fields) = (b"-remark", Fields::default());
        fields.remark = fields.view(frame, 1..7);
        (0..10_000).for_each(|key| fields.set(frame, &key.to_string(), "value"));
        // Compacting would have copied it out of the frame.
        assert!(!fields.remark.is_own());
    }
}
