//! What servers and clients share: requests and calls over a transport.
//!
//! Each file uses only those above it. The blank lines keep rustfmt from sorting them.

mod budget;
mod codec_state;
mod eager;
mod encoding_time;
mod extensions;
mod limits;
mod liveness;
mod load;
mod owner;
mod share;

mod mailbox;
mod senders;

mod channel;

mod event;

mod channel_set;

mod presence;
mod wind_down;

mod arrival;

mod request;

mod hook;

mod outbound;

mod session;

mod inbound;

mod connection;

mod connections;

pub use self::channel::Channel;
pub(crate) use self::channel_set::STOP_WITHIN;
pub use self::channel_set::{CutOff, Stage};
pub(crate) use self::connections::{Connections, Parts};
pub use self::event::Event;
pub use self::extensions::Extensions;
pub use self::hook::{Handled, Hook};
pub(crate) use self::inbound::Service;
pub use self::inbound::{Responder, Route, Router};
pub use self::limits::CallSettings;
pub(crate) use self::limits::Limits;
pub(crate) use self::mailbox::Message;
pub(crate) use self::outbound::{Attempt, BoxedAttempt, Delivery, NewCall, Retry, Target};
pub use self::outbound::{Call, CallFuture};
pub use self::owner::Dispatch;
pub(crate) use self::owner::{Owner, OwnerSettings};
pub(crate) use self::request::Copies;
pub use self::request::Request;

#[cfg(test)]
mod tests;
