//! Class definitions that a thread has met before. Each body defines its classes anew.

use std::sync::Arc;

use bytes::Bytes;

use super::{Reader, Writer, ascii};
use crate::java::class::Class;
use crate::java::input::Input;
use crate::java::limits::Limits;
use crate::java::output::Output;
use crate::java::recent::{MAX_KEY_BYTES, Recent};

/// A class, as a reader has it.
#[derive(Clone)]
pub(super) struct Definition {
    pub(super) class: Arc<Class>,
    /// The memory that it takes. Every body pays that, since it may come to be the only holder.
    pub(super) memory: u32,
    /// Whether its objects stand for collections.
    pub(super) is_carrier: bool,
}

impl Definition {
    /// The known definition that `bytes` start with.
    #[inline]
    pub(super) fn recall(bytes: &[u8]) -> Option<Self> {
        let name = ascii::leading(bytes, 1)?;
        let find = |recent: &Recent<_>| recent.find(name, |known| bytes.starts_with(known));
        RECENT.try_with(find).ok()?
    }

    /// Keeps a copy, if this was read from the very `bytes` that we would write for it.
    #[cold]
    pub(super) fn remember(&self, bytes: &[u8]) -> Option<()> {
        let name = ascii::leading(bytes, 1)?;
        let copy = encode(&self.class).filter(|copy| copy == bytes)?;
        let mut reader = Reader::new(Input::new(copy.clone(), Limits::default()));
        let definition = Self {
            class: Arc::new(reader.class().ok()?.encoded_as(Some(copy.clone()))),
            ..*self
        };
        (RECENT.try_with(|recent| recent.insert(copy, name.len(), definition))).ok()
    }
}

/// What follows the tag in the definition of `class`, unless it is too large to keep.
pub(in crate::java) fn encode(class: &Class) -> Option<Bytes> {
    if class.field_count() > MAX_FIELDS {
        return None;
    }
    let (mut bytes, limits) = (Vec::new(), Limits::default());
    let out = Output::new(&mut bytes, limits.max_expanded_bytes(MAX_KEY_BYTES));
    Writer::new(out).class(class).ok()?;
    Some(bytes.into_boxed_slice().into())
}

thread_local! {
    static RECENT: Recent<Definition> = const { Recent::new() };
}

const MAX_FIELDS: usize = 128;
