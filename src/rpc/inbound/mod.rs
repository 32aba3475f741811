//! The peer's requests, from their frames to their replies. Each file uses only those above it.

mod answer;
mod tasks;

mod responder;

mod handler;

mod router;

mod service;

mod admission;
mod reply;
mod starting;

mod frames;
mod pipeline;

mod unadmitted;

mod dispatcher;

mod erased;

pub(super) use self::erased::{AnyDispatchers, AnyService};
pub use self::responder::Responder;
pub use self::router::{Route, Router};
pub(crate) use self::service::Service;
