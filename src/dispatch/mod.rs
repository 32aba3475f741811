//! What servers and clients share: routers, requests, responders, channels, calls, hooks and events.

mod arrival;
mod call;
mod channel;
mod dispatcher;
mod event;
mod exchange;
mod extensions;
mod gate;
mod handler;
mod hook;
mod host;
mod metrics;
mod prometheus;
mod request;
mod responder;
mod router;
mod service;
mod session;
mod stage;

pub use call::Call;
pub(crate) use call::{Delivery, Order, Target};
pub use channel::Channel;
pub use event::{Dispatch, Event};
pub use extensions::Extensions;
pub use gate::CallSettings;
pub(crate) use gate::Gate;
pub use hook::{Handled, Hook};
pub(crate) use host::{Host, HostParts, HostSettings};
pub use metrics::{CoreMetrics, Latency, Metrics, RouteMetrics};
pub use request::Request;
pub use responder::Responder;
pub use router::{Route, Router};
pub(crate) use service::Service;
pub use stage::Stage;
