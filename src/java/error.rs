//! Why a value could not be read, written or converted.

use std::fmt::{self, Display, Write};

use crate::log::beginning;

pub(super) type Result<T> = std::result::Result<T, Error>;

/// A failure to read, write or convert a value.
///
/// Its text names the cause and where it lies. It is short and holds no control characters,
/// whatever the peer sent.
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

impl Error {
    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    #[cold]
    pub(super) fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self(Box::new(Details {
            kind,
            message: printable(&beginning(message, MAX_MESSAGE_BYTES), MAX_MESSAGE_CHARS),
            path: Vec::new(),
        }))
    }

    pub(super) fn mismatch(message: impl Display) -> Self {
        Self::new(ErrorKind::Mismatch, message)
    }

    pub(super) fn unwritable(message: impl Display) -> Self {
        Self::new(ErrorKind::Unwritable, message)
    }

    pub(super) fn into_unwritable(mut self) -> Self {
        self.0.kind = ErrorKind::Unwritable;
        self
    }

    /// Notes that the error lies under this field or key.
    pub(super) fn in_field(mut self, name: &str) -> Self {
        self.0
            .path
            .push(format!(".{}", printable(name, MAX_STEP_CHARS)));
        self
    }

    /// Notes that the error lies under this position.
    pub(super) fn in_item(mut self, index: usize) -> Self {
        self.0.path.push(format!("[{index}]"));
        self
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { message, path, .. } = &*self.0;
        f.write_str(message)?;
        if !path.is_empty() {
            f.write_str(" at $")?;
        }
        for step in path.iter().rev().take(MAX_STEPS) {
            f.write_str(step)?;
        }
        if path.len() > MAX_STEPS {
            f.write_char('…')?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {}

impl serde::ser::Error for Error {
    fn custom<T: Display>(message: T) -> Self {
        Self::unwritable(message)
    }
}

impl serde::de::Error for Error {
    fn custom<T: Display>(message: T) -> Self {
        Self::mismatch(message)
    }
}

/// The broad cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The body ends in the middle of a value.
    Truncated,
    /// The body breaks the format's rules.
    Malformed,
    /// One of the [`Limits`](super::Limits) was reached.
    Limit,
    /// The value does not fit the type that was asked for.
    Mismatch,
    /// Java, or the format, has no way to express the value.
    Unwritable,
}

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
    /// Innermost step first.
    path: Vec<String>,
}

fn printable(text: &str, max_chars: usize) -> String {
    let mut shown = String::new();
    for (index, char) in text.chars().enumerate() {
        if index == max_chars {
            shown.push('…');
            break;
        } else if char.is_control() {
            shown.extend(char.escape_default());
        } else {
            shown.push(char);
        }
    }
    shown
}

const MAX_MESSAGE_CHARS: usize = 400;
/// Room for one more of the longest characters, which shows that the message has been cut.
const MAX_MESSAGE_BYTES: usize = 4 * (MAX_MESSAGE_CHARS + 1);
const MAX_STEP_CHARS: usize = 60;
const MAX_STEPS: usize = 16;
