use std::fmt;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;

use super::OpenFile;
use crate::panic;

/// The payload of a message: bytes, several parts, or ranges of files.
///
/// A body that came from a peer is always one piece of memory, a view of the receive buffer.
/// Cloning a body copies no payload.
///
/// ```
/// # use std::sync::Arc;
/// # fn main() -> std::io::Result<()> {
/// let segment = Arc::new(std::fs::File::open("Cargo.toml")?);
/// let mut body = ringwire::Body::from("starts with: ");
/// body.push_file(segment.clone(), 0..9);
/// body.push_guard(segment);
/// assert_eq!(body.to_bytes()?, "starts with: [package]");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Body(Repr);

impl Body {
    /// An empty body.
    pub const fn new() -> Self {
        Self(Repr::Whole(Bytes::new()))
    }

    /// Appends memory. A memory-mapped slice becomes `Bytes` with [`Bytes::from_owner`].
    pub fn push(&mut self, bytes: impl Into<Bytes>) {
        self.push_part(Part::Memory(bytes.into()));
    }

    /// Appends a range of a file, which is read off the cores while it is being sent.
    ///
    /// The range must exist and stay unchanged until the peer has it. The frame's length is on the
    /// wire by then, so a file that turns out shorter closes the connection.
    pub fn push_file(&mut self, file: Arc<File>, range: Range<u64>) {
        self.push_part(Part::File(FileRange {
            file: file.into(),
            offset: range.start,
            len: range.end.saturating_sub(range.start) as usize,
        }));
    }

    /// Keeps `guard` until the kernel has taken all parts pushed so far, or they are discarded.
    ///
    /// A store learns from the guard's `Drop` that a segment may be deleted. That `Drop` may run on
    /// a core, so it must be quick, or inside the call that fails to send it, so hold no lock there that it takes.
    /// If it panics, that is logged and the body is sent all the same.
    pub fn push_guard(&mut self, guard: impl Send + Sync + 'static) {
        self.push_part(Part::Guard(Arc::new(guard)));
    }

    /// The length in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        match &self.0 {
            Repr::Whole(bytes) => bytes.len(),
            Repr::Parts(parts) => parts.0.iter().map(Part::len).fold(0, usize::saturating_add),
        }
    }

    /// Whether the length is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The content, if it is one piece of memory, as every received body is.
    #[inline]
    pub fn as_bytes(&self) -> Option<&Bytes> {
        match &self.0 {
            Repr::Whole(bytes) => Some(bytes),
            Repr::Parts(_) => None,
        }
    }

    /// The content in one piece: free for a received body, otherwise a copy that reads any files
    /// on this thread.
    pub fn to_bytes(&self) -> io::Result<Bytes> {
        if let Some(bytes) = self.as_bytes() {
            return Ok(bytes.clone());
        }
        let mut whole = Vec::new();
        self.read(|piece| whole.extend_from_slice(piece))?;
        Ok(whole.into())
    }

    /// Gives the content to `take` piece by piece. A range may be far longer than its file, or than memory. Blocks.
    pub(crate) fn read(&self, mut take: impl FnMut(&[u8])) -> io::Result<()> {
        self.as_bytes().inspect(|bytes| take(bytes));
        for part in self.parts() {
            match part {
                Part::Memory(bytes) => take(bytes),
                Part::File(range) => {
                    let mut rest = range.clone();
                    while rest.len > 0 {
                        let piece = rest.read(PIECE)?;
                        take(&piece);
                        rest.advance(piece.len());
                    }
                }
                Part::Guard(_) => {}
            }
        }
        Ok(())
    }

    /// The same as [`Self::as_bytes`], by value.
    #[inline]
    pub(crate) fn try_into_bytes(self) -> Result<Bytes, Self> {
        match self.0 {
            Repr::Whole(bytes) => Ok(bytes),
            parts => Err(Self(parts)),
        }
    }

    /// The parts of a body for which [`Self::as_bytes`] has no answer.
    pub(super) fn parts(&self) -> &[Part] {
        match &self.0 {
            Repr::Whole(_) => &[],
            Repr::Parts(parts) => &parts.0,
        }
    }

    #[inline]
    pub(crate) fn file_len(&self) -> usize {
        self.parts()
            .iter()
            .map(Part::file_len)
            .fold(0, usize::saturating_add)
    }

    fn push_part(&mut self, part: Part) {
        match (&mut self.0, part) {
            (Repr::Parts(parts), part) => parts.0.push(part),
            (Repr::Whole(whole), Part::Memory(bytes)) if whole.is_empty() => *whole = bytes,
            (Repr::Whole(whole), part) => {
                self.0 = Repr::Parts(Parts(vec![Part::Memory(std::mem::take(whole)), part]));
            }
        }
    }
}

impl Default for Body {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: Into<Bytes>> From<T> for Body {
    #[inline]
    fn from(bytes: T) -> Self {
        Self(Repr::Whole(bytes.into()))
    }
}

/// Shows the length only, so that payloads stay out of logs.
impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Body({} bytes)", self.len())
    }
}

#[derive(Clone)]
enum Repr {
    Whole(Bytes),
    Parts(Parts),
}

/// Drops its parts one by one, because a guard or the owner behind a `Bytes` may panic. A second panic
/// in the same body would otherwise meet the first one's unwinding, which aborts the process.
#[derive(Clone)]
struct Parts(Vec<Part>);

impl Drop for Parts {
    fn drop(&mut self) {
        self.0.drain(..).for_each(panic::discard);
    }
}

#[derive(Clone)]
pub(super) enum Part {
    Memory(Bytes),
    File(FileRange),
    Guard(#[expect(dead_code, reason = "held for its Drop")] Arc<dyn Send + Sync>),
}

impl Part {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Memory(bytes) => bytes.len(),
            Self::File(range) => range.len,
            Self::Guard(_) => 0,
        }
    }

    pub(super) fn file_len(&self) -> usize {
        match self {
            Self::File(range) => range.len,
            _ => 0,
        }
    }
}

#[derive(Clone)]
pub(crate) struct FileRange {
    pub(crate) file: OpenFile,
    pub(crate) offset: u64,
    pub(crate) len: usize,
}

impl FileRange {
    pub(super) fn advance(&mut self, count: usize) {
        self.offset += count as u64;
        self.len -= count;
    }

    /// Reads up to `limit` bytes from the start of the range. Blocks.
    pub(super) fn read(&self, limit: usize) -> io::Result<Bytes> {
        let mut bytes = vec![0; self.len.min(limit)];
        match self.file.read_exact_at(&mut bytes, self.offset) {
            Ok(()) => Ok(bytes.into()),
            Err(error) => Err(io::Error::other(match error.kind() {
                io::ErrorKind::UnexpectedEof => UnreadableFile::Short,
                _ => UnreadableFile::Failed(error),
            })),
        }
    }
}

/// Inside an [`io::Error`], it tells a file's failure from the socket's.
#[derive(Debug, thiserror::Error)]
pub(crate) enum UnreadableFile {
    #[error("a file ends before the range that a body takes from it")]
    Short,
    #[error("a body's file could not be read: {0}")]
    Failed(io::Error),
}

const PIECE: usize = 256 << 10;
