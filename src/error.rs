//! The errors that all layers share.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use crate::log::{Escaped, MAX_DETAIL, beginning};
use crate::panic;
use crate::protocol::{BadFrame, Refusal};

/// What a handler fails with. The caller gets its text in the protocol's failure reply.
///
/// `?` and `into` make one from any error and from text. It dereferences to that error. It is not
/// itself a [`std::error::Error`]; where one is needed, take it with [`into_inner`](Self::into_inner).
// One word, so that a handler's result travels in registers.
pub struct HandlerError(Box<AnyError>);

type AnyError = Box<dyn std::error::Error + Send + Sync>;

impl HandlerError {
    /// The error that it was made from.
    pub fn into_inner(self) -> Box<dyn std::error::Error + Send + Sync> {
        *self.0
    }
}

impl<E: Into<AnyError>> From<E> for HandlerError {
    #[cold]
    fn from(error: E) -> Self {
        Self(Box::new(error.into()))
    }
}

impl Deref for HandlerError {
    type Target = dyn std::error::Error + Send + Sync;

    fn deref(&self) -> &Self::Target {
        &**self.0
    }
}

impl fmt::Display for HandlerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for HandlerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The error by which a handler says that it has done nothing, and that the caller should try
/// elsewhere or later. The caller gets the protocol's busy reply, and may send the request again.
///
/// ```
/// use ringwire::rocketmq::{Command, Router};
/// use ringwire::{Busy, Pool, PoolError};
///
/// fn router(disk: Pool) -> Router {
///     Router::new().route(1, async move |_| match disk.run(|| std::fs::read("a")).await {
///         Err(PoolError::Full(_)) => Err(Busy.into()),
///         read => Ok(Command::new(0).with_body(read??)),
///     })
/// }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, thiserror::Error)]
#[error("the handler is busy")]
pub struct Busy;

/// What the handler of a one-way request ends with when it has succeeded and has no reply to show.
#[derive(Debug, thiserror::Error)]
#[error("the one-way request was forwarded, and has no reply")]
pub(crate) struct Forwarded;

/// What a handler ends with when the call that it has forwarded got no reply.
#[derive(Debug, thiserror::Error)]
#[error("forwarding failed")]
pub(crate) struct NotForwarded(pub(crate) Refusal, #[source] pub(crate) CallError);

/// A failure for which the handler has a reply of its own. It is counted as any other.
pub(crate) struct FailedWith<R>(pub(crate) R);

impl<R> fmt::Debug for FailedWith<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the handler failed")
    }
}

impl<R> fmt::Display for FailedWith<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl<R> std::error::Error for FailedWith<R> {}

/// Why a runtime, server or client cannot start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting, address or file is unusable. The text names it.
    #[error("{0}")]
    Config(String),
    /// The back end does not work on this machine. The text gives the cause and the fix.
    #[error("{0}")]
    Backend(String),
    /// The address cannot be listened on.
    #[error("cannot listen on {address}: {cause}")]
    #[non_exhaustive]
    Bind {
        /// The address as it was given.
        address: String,
        /// What the system said.
        cause: io::Error,
    },
    /// A client that had to connect at its start could not.
    #[error(transparent)]
    Connect(CallError),
}

impl Error {
    pub(crate) fn bind(address: impl fmt::Debug, cause: io::Error) -> Self {
        let address = format!("{address:?}").replace('"', "");
        Self::Bind { address, cause }
    }

    pub(crate) fn unless(valid: bool, rule: &str) -> Result<(), Self> {
        valid.then_some(()).ok_or_else(|| Self::Config(rule.into()))
    }
}

/// Why a call has no reply. A reply with an error code is a reply, not one of these.
// Boxed, so that the outcome of a call is two words wherever it is passed on.
#[derive(Clone, Debug)]
pub struct CallError(Box<Failure>);

#[derive(Clone, Debug)]
struct Failure {
    kind: CallErrorKind,
    may_have_run: bool,
    stale: bool,
    peer: Option<Arc<str>>,
    detail: String,
}

impl CallError {
    /// What went wrong.
    pub fn kind(&self) -> CallErrorKind {
        self.0.kind
    }

    /// Whether the peer may have received the request. If not, sending it again is always safe.
    pub fn may_have_run(&self) -> bool {
        self.0.may_have_run
    }

    /// The address that the call went to, if one had been chosen.
    pub fn peer(&self) -> Option<&str> {
        self.0.peer.as_deref()
    }

    /// An error for a request that never left.
    pub(crate) fn new(kind: CallErrorKind, detail: impl fmt::Display) -> Self {
        Self(Box::new(Failure {
            kind,
            may_have_run: false,
            stale: false,
            peer: None,
            detail: detail.to_string(),
        }))
    }

    /// An error for a request that found its connection closed.
    pub(crate) fn stale(reason: Option<&CloseReason>) -> Self {
        let reason = reason.map_or(String::new(), |reason| format!(": {reason}"));
        let detail = format_args!("the connection is closed{reason}");
        let mut error = Self::new(CallErrorKind::NotSent, detail);
        error.0.stale = true;
        error
    }

    /// An error for a call that was dropped without an outcome, so that nothing is known of it.
    pub(crate) fn lost() -> Self {
        let detail = "its core has stopped, or code on it panicked";
        Self::new(CallErrorKind::ConnectionClosed, detail).sent(true)
    }

    pub(crate) fn is_stale(&self) -> bool {
        self.0.stale
    }

    pub(crate) fn bad_frame(cause: &BadFrame, otherwise: CallErrorKind) -> Self {
        match cause {
            BadFrame::TooLarge { .. } => Self::new(CallErrorKind::TooLarge, cause),
            BadFrame::Malformed(_) => Self::new(otherwise, cause),
        }
    }

    pub(crate) fn sent(mut self, sent: bool) -> Self {
        self.0.may_have_run |= sent;
        self
    }

    pub(crate) fn at(mut self, peer: impl fmt::Display) -> Self {
        // A client may have no endpoint to name.
        self.0.peer = Some(peer.to_string().into()).filter(|it: &Arc<str>| !it.is_empty());
        self
    }
}

impl fmt::Display for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(peer) = &self.0.peer {
            write!(f, "{}: ", Escaped(peer))?;
        }
        let fate = match self.0.may_have_run {
            true => "may have run",
            false => "was not sent",
        };
        let detail = Escaped(&self.0.detail);
        write!(f, "{}: {detail} (the request {fate})", self.0.kind)
    }
}

impl std::error::Error for CallError {}

/// The kinds of [`CallError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum CallErrorKind {
    /// No connection could be made in time.
    #[error("cannot connect")]
    CannotConnect,
    /// The request did not leave, for a reason other than the kinds here.
    #[error("not sent")]
    NotSent,
    /// The deadline passed.
    #[error("timed out")]
    TimedOut,
    /// The limit on calls in flight left no room in time.
    #[error("too many requests")]
    TooManyRequests,
    /// The connection closed after the request had left.
    #[error("connection closed")]
    ConnectionClosed,
    /// The request or its reply is over the size limit.
    #[error("too large")]
    TooLarge,
    /// The reply cannot be decoded, or a hook has panicked over it.
    #[error("bad reply")]
    BadReply,
}

impl CallErrorKind {
    /// A fixed name for metrics and spans.
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::CannotConnect => "cannot_connect",
            Self::NotSent => "not_sent",
            Self::TimedOut => "timed_out",
            Self::TooManyRequests => "too_many_requests",
            Self::ConnectionClosed => "connection_closed",
            Self::TooLarge => "too_large",
            Self::BadReply => "bad_reply",
        }
    }
}

/// Why a connection ended.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CloseReason {
    /// The peer closed it.
    #[error("the peer closed it")]
    Peer,
    /// The application closed it, or the client that owned it.
    #[error("it was closed on this side")]
    Local,
    /// Its server or runtime stopped.
    #[error("this side is stopping")]
    Stopped,
    /// The peer announced that it is stopping, and the calls in flight have ended.
    #[error("the peer is going away")]
    GoingAway,
    /// Nothing was read or written for this long.
    #[error("it was idle for {0:?}")]
    Idle(Duration),
    /// Heartbeats, or several calls in a row, got no answer.
    #[error("the peer stopped answering")]
    Unresponsive,
    /// The peer took none of our bytes for this long.
    #[error("the peer read nothing for {0:?}")]
    WriteStalled(Duration),
    /// The peer began a frame, and then sent nothing for this long.
    #[error("the peer left a frame unfinished for {0:?}")]
    ReadStalled(Duration),
    /// Replies leave in order, the peer had filled all room behind one of its requests, and that stayed
    /// unanswered for this long.
    #[error("the peer's requests filled all room behind one that was unanswered for {0:?}")]
    PipelineStalled(Duration),
    /// The peer sent something that is not a frame, or one that is too large.
    #[error("{}", Escaped(.0))]
    BadFrame(BadFrame),
    /// The PROXY header or TLS failed.
    #[error("{}", Escaped(.0))]
    Handshake(String),
    /// Others needed the server's memory budget, and the peer was slow to finish a frame or to take
    /// its replies. The connection held this many bytes.
    #[error("the peer sat on {0} bytes while others needed the server's memory budget")]
    OverBudget(usize),
    /// The socket, or a file being sent, failed.
    #[error("{0}")]
    Io(Arc<io::Error>),
    /// Its keys have encrypted nearly as many records as is safe, and TLS 1.2 cannot change them.
    #[error("its TLS 1.2 keys are used up; TLS 1.3 has no such limit")]
    RecordLimit,
}

impl CloseReason {
    /// Whether something went wrong, as opposed to one side choosing to end.
    pub fn is_fault(&self) -> bool {
        !matches!(
            self,
            Self::Peer
                | Self::Local
                | Self::Stopped
                | Self::GoingAway
                | Self::Idle(_)
                | Self::RecordLimit
        )
    }

    pub(crate) fn panicked(message: &str) -> Self {
        io::Error::other(format!(
            "code that served it panicked: {}",
            Escaped(message)
        ))
        .into()
    }

    /// A fixed name for metrics.
    pub(crate) fn label(&self) -> &'static str {
        match self {
            Self::Peer => "peer",
            Self::Local => "local",
            Self::Stopped => "stopped",
            Self::GoingAway => "going_away",
            Self::Idle(_) => "idle",
            Self::Unresponsive => "unresponsive",
            Self::WriteStalled(_) | Self::ReadStalled(_) | Self::PipelineStalled(_) => "stalled",
            Self::BadFrame(_) => "bad_frame",
            Self::Handshake(_) => "handshake",
            Self::OverBudget(_) => "over_budget",
            Self::Io(_) => "io",
            Self::RecordLimit => "record_limit",
        }
    }
}

impl From<io::Error> for CloseReason {
    fn from(error: io::Error) -> Self {
        Self::Io(Arc::new(error))
    }
}

/// An error and its causes, as far as a caller is told.
pub(crate) fn detail(error: &dyn std::error::Error) -> String {
    let causes = fmt::from_fn(|f| {
        write!(f, "{error}")?;
        std::iter::successors(error.source(), |cause| (*cause).source())
            .try_for_each(|cause| write!(f, ": {cause}"))
    });
    panic::catch(|| beginning(causes, MAX_DETAIL))
        .unwrap_or_else(|message| format!("showing its error panicked: {message}"))
}
