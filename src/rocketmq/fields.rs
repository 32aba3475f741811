//! A command's remark and ext fields, once somebody has asked for them.

use std::fmt::{Display, Write};
use std::hash::{BuildHasher, RandomState};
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
    own: String,
    /// The length of `own` when it last held no replaced text.
    compacted: usize,
    /// Positions in `list`, once it is too long to search.
    table: Option<(HashTable<usize>, RandomState)>,
}

impl Fields {
    /// Takes text from the frame, in place unless it has invalid UTF-8 to replace.
    #[inline]
    pub(super) fn view(&mut self, frame: &[u8], range: Range<usize>) -> Text {
        let bytes = &frame[range.clone()];
        if bytes.is_ascii() || str::from_utf8(bytes).is_ok() {
            return Text::Frame(range.into());
        }
        self.write(|own| own.push_str(&String::from_utf8_lossy(bytes)))
    }

    /// Keeps whatever `write` appends.
    #[inline]
    pub(super) fn write(&mut self, write: impl FnOnce(&mut String)) -> Text {
        let start = self.own.len();
        if start == 0 {
            self.own.reserve(FIRST_CAPACITY);
        }
        write(&mut self.own);
        Text::Own((start..self.own.len()).into())
    }

    /// Adds a field or replaces its value.
    #[inline]
    pub(super) fn put(&mut self, frame: &[u8], key: Text, value: Text) {
        let name = key.bytes(frame, &self.own);
        if let Some(position) = self.position(frame, name) {
            self.list[position].value = value;
            return;
        }
        let tag = tag(name);
        self.list.push(Field { tag, key, value });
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
        self.remark = self.format(remark);
    }

    /// Returns whether the field was there.
    pub(super) fn remove(&mut self, frame: &[u8], key: &str) -> bool {
        self.position(frame, key.as_bytes())
            .is_some_and(|position| std::mem::take(&mut self.list[position].value) != Text::Null)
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
        copy.compacted = copy.own.len();
        copy
    }

    /// Roughly the bytes that this adds to the frame's.
    pub(super) fn weight(&self) -> usize {
        self.own.len() + self.list.len() * FIELD_OVERHEAD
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
        if self.own.len() > 2 * self.compacted + TOLERATED_WASTE {
            *self = self.copied(frame);
        }
    }

    #[inline]
    fn position(&self, frame: &[u8], key: &[u8]) -> Option<usize> {
        let tag = tag(key);
        let is_it = |field: &Field| field.tag == tag && field.key.bytes(frame, &self.own) == key;
        match &self.table {
            None => self.list.iter().position(is_it),
            Some((table, hasher)) => table
                .find(hasher.hash_one(key), |&at| is_it(&self.list[at]))
                .copied(),
        }
    }

    #[cold]
    fn extend_table(&mut self, frame: &[u8]) {
        let (table, hasher) = self.table.get_or_insert_default();
        let hash = |&at: &usize| hasher.hash_one(self.list[at].key.bytes(frame, &self.own));
        for at in table.len()..self.list.len() {
            table.insert_unique(hash(&at), at, hash);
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

    pub(super) fn iter(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let list = self.fields.list.iter();
        list.filter_map(move |field| self.text(field.key).zip(self.text(field.value)))
    }

    #[inline]
    fn text(self, text: Text) -> Option<&'a str> {
        match text {
            Text::Null => None,
            Text::Frame(span) => str::from_utf8(&self.frame[span.range()]).ok(),
            Text::Own(span) => Some(&self.fields.own[span.range()]),
        }
    }
}

/// Where a piece of valid UTF-8 is.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Text {
    /// Nowhere: a JSON `null`, or a value that was removed.
    #[default]
    Null,
    Frame(Span),
    Own(Span),
}

impl Text {
    #[inline]
    fn bytes<'a>(self, frame: &'a [u8], own: &'a str) -> &'a [u8] {
        match self {
            Self::Null => &[],
            Self::Frame(span) => &frame[span.range()],
            Self::Own(span) => &own.as_bytes()[span.range()],
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Span(u32, u32);

impl Span {
    #[inline]
    fn range(self) -> Range<usize> {
        self.0 as usize..self.1 as usize
    }
}

impl From<Range<usize>> for Span {
    #[inline]
    fn from(range: Range<usize>) -> Self {
        // Out of a peer's reach: a header on the wire has at most 16 MiB.
        let end = u32::try_from(range.end).expect("a header's text is under 4 GiB");
        Self(range.start as u32, end)
    }
}

#[derive(Clone, Copy)]
struct Field {
    tag: u32,
    key: Text,
    value: Text,
}

/// Tells most keys apart without comparing them.
#[inline]
fn tag(key: &[u8]) -> u32 {
    let byte = |byte: Option<&u8>| u32::from(byte.copied().unwrap_or(0));
    (key.len() as u32) << 16 | byte(key.first()) << 8 | byte(key.last())
}

/// Room for a producer's send header, which has up to 14 fields.
const INLINE: usize = 16;
const LONGEST_SEARCHED: usize = 32;
const FIRST_CAPACITY: usize = 256;
const TOLERATED_WASTE: usize = 4096;
/// Two lengths in a binary header; four quotes, a colon and a comma in JSON.
const FIELD_OVERHEAD: usize = 6;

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
        }
        assert!(fields.own.len() < 2 * TOLERATED_WASTE);
        let view = View::new(&[], &fields);
        assert_eq!(view.remark(), Some("99999"));
        assert!(view.iter().eq([("kept", "yes"), ("offset", "99999")]));
    }
}
