//! One connection to one address, as callers see it.

use std::sync::RwLockReadGuard;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::Channel;
use crate::watched::Watched;

/// Where callers and a [`Keeper`](super::keeper::Keeper) meet.
#[derive(Default)]
pub(super) struct Line {
    state: Watched<State>,
    /// Whether it has failed or is on probation, which spares balancing a lock for each endpoint.
    troubled: AtomicBool,
}

impl Line {
    pub(super) fn state(&self) -> RwLockReadGuard<'_, State> {
        self.state.get()
    }

    pub(super) fn update(&self, change: impl FnOnce(&mut State)) {
        self.state.update(|state| {
            change(state);
            let troubled = state.failure.is_some() || state.on_probation;
            self.troubled.store(troubled, Relaxed);
        });
    }

    pub(super) async fn until(&self, condition: impl FnMut(&State) -> bool) {
        self.state.until(condition).await;
    }

    /// Asks for a connection if there is none and, unless `insist`, the line has not failed.
    /// If so, returns what [`State::attempts`] will be once that has been tried.
    pub(super) fn want(&self, insist: bool) -> Option<u64> {
        let mut awaited = None;
        self.state.update_if(|state| {
            let needed = state.channel.is_none() && (insist || state.failure.is_none());
            awaited = needed.then_some(state.attempts + 1);
            needed && !std::mem::replace(&mut state.wanted, true)
        });
        awaited
    }

    /// Whether calls should go elsewhere if they can. A line on probation takes one at a time.
    pub(super) fn is_set_aside(&self, has_calls: impl Fn() -> bool) -> bool {
        self.troubled.load(Relaxed) && {
            let state = self.state();
            let proven = state.channel.as_ref().is_some_and(Channel::has_heard);
            state.failure.is_some() || (!proven && has_calls())
        }
    }
}

#[derive(Default)]
pub(super) struct State {
    pub(super) channel: Option<Channel>,
    /// Why the line is set aside, until it has a connection again.
    pub(super) failure: Option<String>,
    /// Whether the last connection was made and then proved useless, so that making another says
    /// nothing until the peer speaks on it.
    pub(super) on_probation: bool,
    /// Attempts to connect that have ended. Every caller that waits shares the next one.
    pub(super) attempts: u64,
    pub(super) wanted: bool,
    /// Whether the address has left the client.
    pub(super) gone: bool,
}

impl State {
    pub(super) fn usable(&self) -> Option<&Channel> {
        self.channel
            .as_ref()
            .filter(|channel| channel.takes_calls())
    }

    /// Whether its connection has ended and the keeper has yet to notice.
    pub(super) fn is_stale(&self) -> bool {
        self.channel.is_some() && self.usable().is_none()
    }
}
