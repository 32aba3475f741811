//! What the engine needs to know about a wire format.
//!
//! Implement [`Protocol`], and routers, pools, deadlines, TLS, draining, metrics and the client's
//! failover work for your format as they do for RocketMQ and Dubbo. The same methods serve as a
//! codec without any connection, for gateways and traffic tools:
//!
//! ```
//! use ringwire::dubbo::{Dubbo, Invocation};
//! use ringwire::protocol::{Extent, Frame, Output, Protocol};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let (codec, mut output) = (Dubbo::new(), Output::new());
//! let greet = Invocation::new("greet(String)", ("Bo",)).to("com.example.Greeter");
//! codec.encode_request(7, false, &greet, &mut output)?;
//! let mut stream = output.into_bytes()?;
//!
//! let Extent::Known(len) = codec.measure(&stream)? else { panic!("too few bytes") };
//! let Frame::Request { ticket, request, .. } = codec.decode(stream.split_to(len))? else {
//!     panic!("not a request")
//! };
//! assert_eq!((ticket.id(), request.method()), (7, "greet"));
//! # Ok(()) }
//! ```
//!
//! `examples/custom_protocol.rs` implements a whole protocol.

use std::fmt::Display;
use std::hash::Hash;
use std::time::Duration;

use bytes::Bytes;

pub use crate::buffer::Output;

/// A framed request-and-reply wire format, together with its settings.
///
/// The methods run on a core, except for what the protocol [finds slow](Self::decode_if_quick). They
/// must be quick, and must not panic on any input. Any that a later release adds will have a default.
pub trait Protocol: Default + Send + Sync + 'static {
    /// The scheme of the protocol's URLs, and its label in logs and metrics.
    const NAME: &'static str;

    /// The highest call id that fits the wire, of the form 2ⁿ − 1. Ids wrap after it.
    const MAX_ID: u64;

    /// What a caller sends and a handler receives.
    type Request: Clone + Send + Sync + 'static;

    /// What a handler returns and a caller receives.
    type Reply: Send + Sync + 'static;

    /// What a router tells requests apart by.
    type Route: Clone + Eq + Hash + Display + Send + Sync + 'static;

    /// What a reply must know of its request: the id, and any choice of format to mirror.
    type Ticket: Copy + Send + Sync + 'static;

    /// Says what is wrong with the settings, if anything. A server or client then does not start.
    fn check(&self) -> Result<(), String> {
        Ok(())
    }

    /// Whether a connection that starts with these bytes speaks this protocol, or `None` if it is
    /// too early to tell. Asked only on a port that serves several protocols.
    fn recognizes(head: &[u8]) -> Option<bool>;

    /// Finds the end of the frame at the start of `head`, which may hold only part of it.
    ///
    /// This is where the size limit is enforced, before any memory is set aside for the frame.
    fn measure(&self, head: &[u8]) -> Result<Extent<Self>, BadFrame>;

    /// Decodes one whole frame, as delimited by [`Self::measure`]. An error closes the connection.
    fn decode(&self, frame: Bytes) -> Result<Frame<Self>, BadFrame>;

    /// Decodes a large frame, unless that could take more than a millisecond or two. After `None`,
    /// [`Self::decode`] gets the frame on another thread, while its connection waits.
    fn decode_if_quick(&self, frame: &Bytes) -> Option<Frame<Self>> {
        self.decode(frame.clone()).ok()
    }

    /// Whether encoding a reply could take that long. It is then encoded and dropped on that thread.
    fn is_slow_to_encode(_reply: &Self::Reply) -> bool {
        false
    }

    /// Appends a request. Whatever was appended before an error is discarded.
    fn encode_request(
        &self,
        id: u64,
        oneway: bool,
        request: &Self::Request,
        output: &mut Output,
    ) -> Result<(), BadFrame>;

    /// Appends a reply. Whatever was appended before an error is discarded.
    fn encode_reply(
        &self,
        ticket: Self::Ticket,
        reply: &Self::Reply,
        output: &mut Output,
    ) -> Result<(), BadFrame>;

    /// Appends a transport-level notice, if the protocol has a frame for it.
    fn encode_signal(&self, _id: u64, _signal: Signal, _output: &mut Output) {}

    /// How long a client stays silent before it sends [`Signal::Heartbeat`], unless its settings
    /// say otherwise. `None` means that the protocol has no heartbeat.
    fn heartbeat_interval(&self) -> Option<Duration> {
        None
    }

    /// The route that a request asks for.
    fn route(request: &Self::Request) -> &Self::Route;

    /// Roughly a request's bytes on the wire or in memory, whichever is more, for limits on what is
    /// in flight or unanswered. It is asked of every request, so it must be cheap.
    fn weight(request: &Self::Request) -> usize;

    /// Roughly the memory behind a reply. It counts for this much while it waits to be encoded.
    fn reply_weight(_reply: &Self::Reply) -> usize {
        0
    }

    /// Replaces the request's views of a receive buffer by copies of their own.
    fn detach(_request: &mut Self::Request) {}

    /// How long the caller will wait, if the request says so.
    fn timeout(_request: &Self::Request) -> Option<Duration> {
        None
    }

    /// The stock reply to a request that gets none from a handler. `detail` is text for people.
    fn refusal(&self, refusal: Refusal, detail: &str) -> Self::Reply;

    /// The reply that sends this caller elsewhere during a drain. With `None` it is served as usual.
    fn going_away(&self, _ticket: Self::Ticket) -> Option<Self::Reply> {
        None
    }

    /// Whether a reply says that the request was not run and may be sent elsewhere.
    fn declined(_reply: &Self::Reply) -> Option<Declined> {
        None
    }

    /// The refusal or failure that a reply amounts to, if any. The metrics count its request as that,
    /// also where a handler or [`Self::decode`] has made the reply.
    fn counts_as(reply: &Self::Reply) -> Option<Refusal> {
        Self::declined(reply).map(|_| Refusal::Overloaded)
    }
}

pub(crate) fn check_max_frame(bytes: usize) -> Result<(), String> {
    match bytes {
        0 => Err("max_frame must be above zero".into()),
        _ => Ok(()),
    }
}

/// Ties a request type to its protocol, so that [`Channel::call`](crate::Channel::call) needs no
/// type argument.
pub trait RequestOf: Sized {
    /// The protocol whose request this is.
    type Protocol: Protocol<Request = Self>;
}

/// How far a frame reaches.
#[non_exhaustive]
pub enum Extent<P: Protocol> {
    /// More bytes are needed to tell. A protocol must decide within a small, fixed number of bytes.
    Unknown,
    /// The frame is this long, everything included. Never zero.
    Known(usize),
    /// The frame is this long and is to be discarded unread; the given frame stands in for it.
    Skip(usize, Frame<P>),
}

/// What a frame means to the engine.
#[non_exhaustive]
pub enum Frame<P: Protocol> {
    /// A request for the router.
    Request {
        /// What the reply will need.
        ticket: P::Ticket,
        /// Whether the caller expects no reply.
        oneway: bool,
        /// The request itself.
        request: P::Request,
    },
    /// The reply to one of our calls.
    Reply {
        /// The call's id.
        id: u64,
        /// The reply itself.
        reply: P::Reply,
    },
    /// A reply that cannot be used. Its call fails, and the connection lives on.
    BadReply {
        /// The call's id.
        id: u64,
        /// What is wrong with the reply.
        cause: BadFrame,
    },
    /// A request that the protocol answers itself, ahead of every queue: a heartbeat, or one whose
    /// body cannot be read.
    Answered {
        /// What the reply needs.
        ticket: P::Ticket,
        /// The reply to send.
        reply: P::Reply,
    },
    /// The peer is about to stop. A client keeps the connection, and calls that peer only when it
    /// has no other.
    GoingAway,
    /// Nothing but a sign of life.
    Ignored,
    /// The peer takes back its [`GoingAway`](Self::GoingAway).
    Staying,
    /// A one-way request that cannot be read. It is counted as failed, and the connection lives on.
    Unreadable,
}

/// A notice from one transport to the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Signal {
    /// Asks for a sign of life.
    Heartbeat,
    /// Announces a drain.
    GoingAway,
}

/// Why the engine answers a request itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    /// No route matches. The detail is the route that was asked for.
    Unsupported,
    /// Busy: the route's own check turned the request down.
    Rejected,
    /// Busy: a pool is full, the connection or the server holds too much, or the handler said so.
    Overloaded,
    /// Busy: the request waited in a queue for too long.
    Expired,
    /// The handler returned an error, panicked or dropped its responder.
    Failed,
    /// The handler's reply is too large or cannot be encoded.
    BadReply,
}

/// How a peer turned a request down without running it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Declined {
    /// It is overloaded.
    Busy,
    /// It is draining, so the connection should be replaced.
    GoingAway,
}

/// Why a frame cannot be read or written. The text never holds the payload.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BadFrame {
    /// The frame is over the size limit.
    #[error("a frame of {size} bytes is over the limit of {limit} bytes")]
    TooLarge {
        /// The frame's size, counted as the limit is.
        size: usize,
        /// The limit.
        limit: usize,
        /// The id of the call that the frame answers, if it is a reply and that much is known.
        answers: Option<u64>,
    },
    /// The frame breaks the format in the way described.
    #[error("{0}")]
    Malformed(String),
}
