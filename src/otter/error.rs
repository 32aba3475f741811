//! Why an event has no reply, and the exceptions in which an endpoint says so.

use std::fmt;
use std::sync::Arc;

use crate::CallError;
use crate::dubbo::Exception;
use crate::java::{self, Object, Value};
use crate::log::Escaped;

/// Why an event has no reply, and where it was sent.
#[derive(Clone, Debug)]
pub struct Error {
    pub(super) kind: ErrorKind,
    pub(super) address: Option<Arc<str>>,
}

impl Error {
    /// What went wrong.
    pub fn kind(&self) -> &ErrorKind {
        &self.kind
    }

    /// The address that the caller chose, or else the one that failed to answer.
    pub fn peer(&self) -> Option<&str> {
        self.address.as_deref().or(self.silent_peer())
    }

    fn silent_peer(&self) -> Option<&str> {
        match &self.kind {
            ErrorKind::Call(error) => error.peer(),
            _ => None,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let (Some(address), None) = (&self.address, self.silent_peer()) {
            write!(f, "{}: ", Escaped(address))?;
        }
        self.kind.fmt(f)
    }
}

impl std::error::Error for Error {}

/// The kinds of [`Error`].
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The endpoint has no handler for the event of this name, given without its enum.
    #[error("no handler for the event {}", Escaped(.0))]
    NoHandler(String),
    /// The event does not fit its handler, as the endpoint explains here.
    #[error("the event does not fit its handler: {}", Escaped(.0))]
    Mismatch(String),
    /// The handler failed, for this cause. A Rust handler's error is a `RuntimeException`.
    #[error("the handler failed: {0}")]
    Failed(Exception),
    /// The server is busy, has no endpoint, or could not read the event or send the reply.
    #[error("the server refused: {}", Escaped(.0))]
    Refused(String),
    /// Nothing came back.
    #[error(transparent)]
    Call(#[from] CallError),
    /// Java has no way to express the event, or the reply does not fit its type.
    #[error(transparent)]
    Value(#[from] java::Error),
}

/// Tells Otter's exceptions apart, which only their messages do.
impl From<Exception> for ErrorKind {
    fn from(thrown: Exception) -> Self {
        let message = thrown.message().unwrap_or_default();
        if let Some(name) = message.strip_prefix(NO_HANDLER) {
            return Self::NoHandler(name.into());
        }
        if message.starts_with(MISMATCH) {
            return Self::Mismatch(message.to_string());
        }
        let Some(cause) = thrown.cause().filter(|_| message.starts_with(FAILED)) else {
            return Self::Failed(thrown);
        };
        // Otter calls its handlers by reflection, which wraps what they throw once more.
        Self::Failed(match cause.object().get("target") {
            Some(Value::Object(target)) if cause.class() == REFLECTION => target.into(),
            _ => cause,
        })
    }
}

pub(super) fn no_handler(name: &str) -> Exception {
    thrown(format!("{NO_HANDLER}{}", constant(name)), None)
}

pub(super) fn mismatch(name: &str, why: impl fmt::Display) -> Exception {
    thrown(format!("{MISMATCH}{}]: {why}", constant(name)), None)
}

pub(super) fn failed(name: &str, cause: &Exception) -> Exception {
    thrown(format!("{FAILED}{}", constant(name)), Some(cause.object()))
}

/// Otter's `CommunicationException`.
fn thrown(message: String, cause: Option<&Object>) -> Exception {
    let base = Object::runtime_exception(message, None);
    let with = |delegate: Option<Object>| {
        let nestable = [("cause", cause.cloned()), ("delegate", delegate)];
        let nestable = Object::new(NESTABLE, nestable).extending(&base);
        let unset = [("errorCode", Value::Null), ("errorDesc", Value::Null)];
        Object::new(EXCEPTION, unset).extending(&nestable)
    };
    // Java prints it through a delegate that points back at it. A twin does as well as that cycle.
    with(Some(Object::new(DELEGATE, [("nestable", with(None))]))).into()
}

fn constant(name: &str) -> &str {
    name.rsplit_once('.').map_or(name, |(_, constant)| constant)
}

const NO_HANDLER: &str = "eventType_no_action:";
const MISMATCH: &str = "no_method_error for[";
const FAILED: &str = "method_invoke_error:";

const EXCEPTION: &str = "com.alibaba.otter.shared.communication.core.exception.CommunicationException#-7288830284122672209";
const NESTABLE: &str = "org.apache.commons.lang.exception.NestableRuntimeException#1";
const DELEGATE: &str = "org.apache.commons.lang.exception.NestableDelegate#1";
const REFLECTION: &str = "java.lang.reflect.InvocationTargetException";
