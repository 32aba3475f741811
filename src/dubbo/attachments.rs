use std::collections::HashSet;
use std::fmt;

use crate::context::unique_id;
use crate::java::{self, AsciiMap, Map, Reader, Text, Value, Writer};
use crate::protocol::BadFrame;

/// The key-value pairs that travel beside an invocation or a reply.
///
/// We send only text, which every Dubbo release understands. Peers may send any value.
#[derive(Clone, Default)]
pub struct Attachments {
    received: Option<Received>,
    /// These win over the received ones.
    added: Vec<(Text, Text)>,
    stamp: Stamp,
}

impl Attachments {
    pub(super) const NONE: Self = Self {
        received: None,
        added: Vec::new(),
        stamp: Stamp::NONE,
    };

    /// The text under `key`, if that holds text.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.added(key).or_else(|| match self.received.as_ref()? {
            Received::Ascii(map) => map.get(key),
            Received::Any(map) => map.get_str(key),
        })
    }

    /// Sets `key`, in place of any earlier value.
    pub fn insert(&mut self, key: impl Into<Text>, value: impl Into<Text>) {
        let key = key.into();
        self.added.retain(|(name, _)| *name != key);
        self.added.push((key, value.into()));
    }

    /// All the pairs, whatever their values' types. Of a key that a peer has repeated, the last counts, as in Java.
    pub fn iter(&self) -> impl Iterator<Item = (Text, Value)> {
        let (mut pairs, mut seen) = (Vec::from_iter(self.pairs()), HashSet::new());
        pairs.reverse();
        pairs.retain(|(key, _)| seen.insert(key.clone()));
        pairs.into_iter().rev()
    }

    fn pairs(&self) -> impl Iterator<Item = (Text, Value)> {
        let kept = |(key, value)| match key {
            Value::String(key) if self.added.iter().all(|(name, _)| *name != key) => {
                Some((key, value))
            }
            _ => None,
        };
        let received = self
            .received
            .iter()
            .flat_map(Received::entries)
            .filter_map(kept);
        let added = self.added.iter().cloned();
        received.chain(added.map(|(key, value)| (key, value.into())))
    }

    #[inline(always)]
    pub(super) fn read(reader: &mut Reader) -> Result<Self, BadFrame> {
        let received = match reader.end_with_ascii_map(MAX_RECEIVED)? {
            Some(map) => Some(Received::Ascii(map)),
            None => Received::read(reader)?,
        };
        Ok(Self {
            received,
            ..Self::NONE
        })
    }

    /// Writes them, with the protocol's `own` in place of any of those keys.
    #[inline(always)]
    pub(super) fn write<const N: usize>(
        &self,
        own: &[(&str, Option<&str>); N],
        writer: &mut Writer<'_>,
    ) -> Result<(), java::Error> {
        let is_free = |key: &str| own.iter().all(|(taken, _)| *taken != key);
        let own = own.iter().filter_map(|&(key, value)| Some((key, value?)));
        if self.received.is_none() {
            let added = self.added.iter().map(|(key, value)| (&**key, &**value));
            return writer.write_string_map(added.filter(|(key, _)| is_free(key)).chain(own));
        }
        let own = own.map(|(key, value)| (key.into(), value.into()));
        let all = self.pairs().filter(|(key, _)| is_free(key)).chain(own);
        writer.write_value(&Map::new(all).into())
    }

    #[inline]
    pub(super) fn added(&self, key: &str) -> Option<&str> {
        let found = self.added.iter().find(|(name, _)| *name == key);
        found.map(|(_, value)| &**value)
    }

    #[inline]
    pub(super) fn received(&self, key: &str) -> Option<Value> {
        match self.received.as_ref()? {
            Received::Ascii(map) => Some(map.view(map.get(key)?.as_bytes()).into()),
            Received::Any(map) => map.get(key),
        }
    }

    /// The bytes of the received text under each of several keys, found in one pass.
    #[inline(always)]
    pub(super) fn received_texts<const N: usize>(&self, keys: [&str; N]) -> [Option<&[u8]>; N] {
        let mut found = [None; N];
        let mut note = |key: Option<&[u8]>, value| {
            for (wanted, found) in keys.iter().zip(&mut found) {
                if key == Some(wanted.as_bytes()) {
                    *found = value;
                }
            }
        };
        match &self.received {
            Some(Received::Ascii(map)) => map
                .entries()
                .for_each(|(key, value)| note(Some(key), Some(value))),
            Some(Received::Any(map)) => map.texts().for_each(|(key, value)| note(key, value)),
            None => {}
        }
        found
    }

    /// Must come before users get to change the attachments of a received message, whose stamp is `own`.
    pub(super) fn stamp(&mut self, own: &mut Stamp) {
        if *own == Stamp::NONE {
            *own = Stamp(unique_id() + 1);
            self.stamp = *own;
        }
    }

    #[inline]
    pub(super) fn is_as_received(&self, own: Stamp) -> bool {
        self.stamp == own && self.added.is_empty()
    }

    #[inline]
    pub(super) fn is_slow_to_write(&self) -> bool {
        self.received
            .as_ref()
            .is_some_and(|received| match received {
                Received::Ascii(map) => map.size() > MAX_QUICK_BYTES,
                Received::Any(map) => Value::from(map.clone()).is_slow_to_write(),
            })
    }

    /// What they hold beside the body that they came in.
    pub(super) fn memory(&self) -> usize {
        match &self.received {
            Some(Received::Any(map)) => self.added_bytes() + Value::from(map.clone()).memory(),
            _ => self.added_bytes(),
        }
    }

    #[inline]
    pub(super) fn added_bytes(&self) -> usize {
        let sizes = self.added.iter().map(|(key, text)| key.len() + text.len());
        sizes.sum()
    }

    /// Takes what was received from a `copy` of the message, unless these have replaced its own.
    pub(super) fn detach(&mut self, own: Stamp, copy: Self) {
        if self.stamp == own {
            self.received = copy.received;
        }
    }
}

/// Whoever may change attachments may also put others in their place. So a received message and its own
/// attachments get the same stamp, and any others show by theirs.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Stamp(u64);

impl Stamp {
    pub(super) const NONE: Self = Self(0);
}

/// Shows the keys only, so that tokens stay out of logs.
impl fmt::Debug for Attachments {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set()
            .entries(self.iter().map(|(key, _)| key))
            .finish()
    }
}

#[derive(Clone)]
enum Received {
    /// What most peers send. Few of them are ever looked at.
    Ascii(AsciiMap),
    Any(Map),
}

impl Received {
    #[inline(always)]
    fn read(reader: &mut Reader) -> Result<Option<Self>, BadFrame> {
        match reader.read_value()? {
            Value::Map(map) if map.len() > MAX_RECEIVED => {
                let cause = format!("there are more than {MAX_RECEIVED} attachments");
                Err(BadFrame::Malformed(cause))
            }
            Value::Map(map) => Ok(Some(Self::Any(map))),
            Value::Null => Ok(None),
            _ => Err(BadFrame::Malformed("the attachments are not a map".into())),
        }
    }

    fn entries(&self) -> Vec<(Value, Value)> {
        match self {
            Self::Ascii(map) => {
                let view = |(key, value)| (map.view(key).into(), map.view(value).into());
                map.entries().map(view).collect()
            }
            Self::Any(map) => map.iter().collect(),
        }
    }
}

/// Each look-up goes through them all, on a core. Real peers send a few dozen at most.
const MAX_RECEIVED: usize = 4096;
/// So many bytes can hold thousands of them.
const MAX_QUICK_BYTES: usize = 16 << 10;
