//! What a request asks of the application. Its sender decides that, so the checks know what to expect.

use std::time::Duration;

use crate::dice::{one_in, pick, up_to};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spec {
    pub code: Code,
    pub oneway: bool,
    pub size: usize,
    /// How long an async handler waits, or a responder stays parked.
    pub delay: Duration,
    pub mishap: Option<Mishap>,
}

impl Spec {
    pub fn call(code: Code) -> Self {
        Self {
            code,
            oneway: false,
            size: 20,
            delay: Duration::ZERO,
            mishap: None,
        }
    }

    pub fn oneway(code: Code) -> Self {
        let oneway = true;
        Self {
            oneway,
            ..Self::call(code)
        }
    }

    /// A small request for any of the usual routes, which now and then meets a mishap.
    pub fn any(oneway: bool) -> Self {
        use Code::*;

        let code = pick([
            Async, Async, Async, Parked, Forgotten, Crowded, Offloaded, Resumed, Guarded, Rejected,
        ]);
        let mishap = match code {
            Guarded if one_in(2) => Some(Mishap::Forbidden),
            _ => one_in(5).then(|| pick(Mishap::COST_A_REQUEST)),
        };
        Self {
            code: if oneway && one_in(3) { Store } else { code },
            oneway,
            size: fastrand::usize(..50),
            delay: up_to(pick([0, 60])),
            mishap,
        }
    }

    pub fn size(self, size: usize) -> Self {
        Self { size, ..self }
    }

    pub fn delay(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    pub fn mishap(self, mishap: Mishap) -> Self {
        let mishap = Some(mishap);
        Self { mishap, ..self }
    }
}

/// The routes. All of them echo the request, unless said otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Code {
    /// Answers at once if there is no delay.
    Async,
    /// Ends at once, and leaves its responder to answer after the delay.
    Parked,
    /// Drops its responder.
    Forgotten,
    /// Blocking and in order, on a pool that has room for one job.
    Crowded,
    /// Begins on the core, and then needs that pool.
    Offloaded,
    /// Moves to that pool before it begins.
    Resumed,
    /// Blocking and in order, on a pool with several workers. Only the bystander makes calls to it.
    Store,
    /// Added by a clone of the router, behind a hook that the served router does not have.
    Guarded,
    /// Turned away by `reject_if`.
    Rejected,
    /// Sends a request, replies, sends another and closes the connection.
    Farewell,
}

impl Code {
    pub fn begins_on_a_pool(self) -> bool {
        matches!(self, Self::Crowded | Self::Resumed | Self::Store)
    }
}

/// What the application does wrong. One that needs a hook does nothing in a run without hooks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    Forbidden,
    HandlerSaysBusy,
    HandlerPanics,
    BodyGuardPanics,
    BeforeSendPanics,
    BeforeHandlePanics,
    BeforeReplyPanics,
    BodyOwnerPanics,
    ExtensionPanics,
}

impl Mishap {
    pub const COST_A_REQUEST: [Self; 7] = [
        Self::Forbidden,
        Self::HandlerSaysBusy,
        Self::HandlerPanics,
        Self::BodyGuardPanics,
        Self::BeforeSendPanics,
        Self::BeforeHandlePanics,
        Self::BeforeReplyPanics,
    ];
    /// The engine drops these values in the midst of a connection's turn.
    pub const COST_A_CONNECTION: [Self; 2] = [Self::BodyOwnerPanics, Self::ExtensionPanics];
}
