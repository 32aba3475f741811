use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::str::FromStr;
use std::sync::Arc;

use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};

use super::host::Stay;
use super::{Channel, Host};
use crate::{CloseReason, Error, Pool, lock};

/// What a listener hears about a connection.
///
/// Each connection's events come in order and none is dropped: `Connected`, perhaps `Idle` or
/// `Error`, and `Closed` exactly once. A connection that never completes its PROXY header or TLS
/// handshake has no events; it is logged and counted.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// The connection is ready for calls.
    Connected,
    /// It reached the idle limit, and is being closed.
    Idle,
    /// It failed, and is being closed.
    Error(CloseReason),
    /// It is closed.
    Closed(CloseReason),
}

/// Dubbo's dispatch modes: where synchronous code runs that names no place of its own.
///
/// | Mode | Connected, idle, closed | Blocking handlers | Callbacks | Errors |
/// |---|---|---|---|---|
/// | none set | event thread | workers | workers | event thread |
/// | `All` | workers | workers | workers | workers |
/// | `Direct` | core | core | core | core |
/// | `Message` | core | workers | workers | core |
/// | `Execution` | core | workers | core | core |
/// | `Connection` | event thread | workers | workers | workers |
///
/// Async handlers, heartbeats and the `on_sent` listener always run on a core.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Dispatch {
    /// Everything on the workers.
    All,
    /// Everything on the core, so none of it may block.
    Direct,
    /// Handlers and callbacks on the workers.
    Message,
    /// Only handlers on the workers.
    Execution,
    /// Like `All`, with connects and closes on one thread of their own.
    Connection,
}

impl FromStr for Dispatch {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::deserialize(name.to_ascii_lowercase().into_deserializer())
            .map_err(|error: serde::de::value::Error| Error::Config(error.to_string()))
    }
}

/// The table above. `None` is the core.
impl Host {
    pub(super) fn handler_pool(&self) -> Option<&Pool> {
        (self.dispatch != Some(Dispatch::Direct)).then_some(&self.workers)
    }

    pub(super) fn callback_pool(&self) -> Option<&Pool> {
        let on_core = matches!(self.dispatch, Some(Dispatch::Direct | Dispatch::Execution));
        (!on_core).then_some(&self.workers)
    }

    fn event_pool(&self, event: &Event) -> Option<&Pool> {
        match (self.dispatch, event) {
            (Some(Dispatch::All), _) | (Some(Dispatch::Connection), Event::Error(_)) => {
                Some(&self.workers)
            }
            (None | Some(Dispatch::Connection), _) => Some(self.runtime.events()),
            _ => None,
        }
    }
}

/// A connection's events that are not delivered yet. The first is on its way.
///
/// Each keeps the connection's place under the connection cap, which is what bounds the backlog of
/// a slow listener.
pub(super) type Backlog = VecDeque<(Event, Arc<Stay>)>;

pub(super) fn emit(channel: &Channel, event: Event, stay: &Arc<Stay>) {
    if channel.host().on_event.is_none() {
        return;
    }
    let mut backlog = lock(channel.events());
    backlog.push_back((event.clone(), stay.clone()));
    if backlog.len() == 1 {
        drop(backlog);
        deliver(channel.clone(), event);
    }
}

fn deliver(channel: Channel, event: Event) {
    let host = channel.host().clone();
    let pool = host.event_pool(&event);
    let job = move || {
        if let Some(listener) = &channel.host().on_event {
            _ = catch_unwind(AssertUnwindSafe(|| listener(&channel, event)));
        }
        let mut backlog = lock(channel.events());
        backlog.pop_front();
        let next = backlog.front().map(|(event, _)| event.clone());
        drop(backlog);
        if let Some(next) = next {
            deliver(channel, next);
        }
    };
    match pool {
        Some(pool) => pool.insist(job),
        None => job(),
    }
}
