//! What a [`Command`](super::Command) holds, behind a recycled box.
//!
//! A command is moved a dozen times between the decoder, a handler's future and the encoder. Moving
//! one word costs far less than moving ten, even after the box has been fetched and given back.

use std::cell::Cell;
use std::mem;
use std::num::NonZeroUsize;
use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;

use bytes::Bytes;

use super::fields::Fields;
use super::header::{Header, Language, Layout};
use crate::Body;

#[derive(Clone)]
pub(super) struct State {
    pub(super) content: Content,
    /// Empty for as long as nobody reads or sets any text.
    pub(super) extra: OnceLock<Box<Extra>>,
    /// Where the text is in `content`, if that is a frame.
    pub(super) layout: Layout,
    pub(super) code: i32,
    /// `None` for a command made here. A peer's zero is a version like any other.
    pub(super) version: Option<i32>,
    pub(super) language: Language,
    pub(super) header: Header,
    /// While it is spare, the next spare one and how many of those there are.
    next: Option<Box<State>>,
    behind: u16,
}

#[derive(Clone)]
pub(super) enum Content {
    Empty,
    /// A whole frame, as it was received.
    Frame {
        frame: Bytes,
        body_at: NonZeroUsize,
    },
    Body(Body),
}

impl Content {
    /// The frame up to its body: all that [`Fields`] may point into.
    #[inline]
    pub(super) fn head(&self) -> &[u8] {
        match self {
            Self::Frame { frame, body_at } => &frame[..body_at.get()],
            _ => &[],
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Extra {
    pub(super) fields: Fields,
    /// A body of several parts, in one piece.
    pub(super) joined: OnceLock<Bytes>,
}

/// A boxed [`State`], which is `None` only while it is dropped.
#[derive(Clone)]
pub(super) struct Boxed(Option<Box<State>>);

impl Boxed {
    /// A state with no content and no text.
    #[inline]
    pub(super) fn new(code: i32, version: Option<i32>, language: Language, header: Header) -> Self {
        let spare = SPARE.try_with(|spare| {
            let mut first = spare.take()?;
            put(spare, first.next.take());
            Some(first)
        });
        let mut state = spare.ok().flatten().unwrap_or_else(allocate);
        state.layout = Layout::EMPTY;
        (state.code, state.version) = (code, version);
        (state.language, state.header) = (language, header);
        Self(Some(state))
    }
}

impl Deref for Boxed {
    type Target = State;

    #[inline]
    fn deref(&self) -> &State {
        self.0.as_ref().expect("not dropped")
    }
}

impl DerefMut for Boxed {
    #[inline]
    fn deref_mut(&mut self) -> &mut State {
        self.0.as_mut().expect("not dropped")
    }
}

impl Drop for Boxed {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(mut state) = self.0.take() {
            state.content = Content::Empty;
            state.extra.take();
            _ = SPARE.try_with(|spare| {
                let rest = spare.take();
                state.behind = rest.as_ref().map_or(0, |rest| rest.behind + 1);
                if state.behind == MAX_SPARE {
                    return put(spare, rest);
                }
                mem::forget(mem::replace(&mut state.next, rest));
                put(spare, Some(state));
            });
        }
    }
}

/// Fills a cell that has just been emptied, without the code for dropping what it held.
#[inline(always)]
fn put(spare: &Cell<Option<Box<State>>>, first: Option<Box<State>>) {
    mem::forget(spare.replace(first));
}

#[cold]
fn allocate() -> Box<State> {
    Box::new(State {
        content: Content::Empty,
        extra: OnceLock::new(),
        layout: Layout::EMPTY,
        code: 0,
        version: None,
        language: Language::Rust,
        header: Header::Json,
        next: None,
        behind: 0,
    })
}

thread_local! {
    static SPARE: Cell<Option<Box<State>>> = const { Cell::new(None) };
}

/// About 50 KiB for each thread that handles commands.
const MAX_SPARE: u16 = 512;
