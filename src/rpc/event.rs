use crate::CloseReason;

/// What a listener hears about a connection.
///
/// Each connection's events come in order and none is dropped: `Connected`, perhaps `Idle` or
/// `Error`, and `Closed` exactly once. A connection that never completes its PROXY header or TLS
/// handshake has no events; it is logged and counted.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// The connection is ready for calls. Unless a [`Dispatch`](crate::Dispatch) mode is set, its
    /// first request waits until the listener has returned, for a second at most.
    Connected,
    /// It reached the idle limit, and is being closed.
    Idle,
    /// It failed, and is being closed.
    Error(CloseReason),
    /// It is closed. Its handlers may still be running.
    Closed(CloseReason),
}
