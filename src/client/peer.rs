use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use super::Endpoint;
use super::dial::Dialer;
use super::keeper::Keeper;
use super::line::{Line, State};
use crate::{CallError, CallErrorKind, Channel, CloseReason};

/// A client's connections to one address.
pub(super) struct Peer {
    pub(super) address: Arc<str>,
    lines: Vec<Arc<Line>>,
    turn: AtomicUsize,
    /// Calls in flight.
    pub(super) active: AtomicUsize,
    /// Sweeps of the table since the last call.
    pub(super) idle_sweeps: AtomicU32,
}

impl Peer {
    /// It connects when first asked to.
    pub(super) fn new(dialer: &Arc<Dialer>, endpoint: &Endpoint) -> Arc<Self> {
        let lines = 0..dialer.settings.connections;
        let lines = lines.map(|index| Keeper::spawn(dialer, endpoint, index == 0));
        Arc::new(Self {
            address: endpoint.address.clone(),
            lines: lines.collect(),
            turn: AtomicUsize::new(0),
            active: AtomicUsize::new(0),
            idle_sweeps: AtomicU32::new(0),
        })
    }

    /// Whether all of its lines have failed and none has recovered.
    pub(super) fn is_set_aside(&self) -> bool {
        let has_calls = || self.active.load(Relaxed) > 0;
        self.lines.iter().all(|line| line.is_set_aside(has_calls))
    }

    /// The next usable connection in turn, without waiting. Lines that have not been needed yet are
    /// asked to connect on the way.
    pub(super) fn channel(&self) -> Option<Channel> {
        let first = match self.lines.len() {
            1 => 0,
            len => self.turn.fetch_add(1, Relaxed) % len,
        };
        let (before, after) = self.lines.split_at(first);
        after.iter().chain(before).find_map(|line| {
            let channel = line.state().usable().cloned();
            if channel.is_none() {
                line.want(false);
            }
            channel
        })
    }

    /// Has every line connect, failed or not.
    pub(super) fn wake(&self) {
        self.lines.iter().for_each(|line| _ = line.want(true));
    }

    /// Waits for the outcome of the next attempt to connect, which all callers share. Unless
    /// `insist`, an address that is set aside fails at once.
    ///
    /// A [stale](CallError::is_stale) error means that things have changed, and asks for a new choice.
    pub(super) async fn connect(&self, insist: bool) -> Result<Channel, CallError> {
        let mut lines = self.lines.iter();
        let healthy = lines.find(|line| line.state().failure.is_none());
        let line = healthy.unwrap_or(&self.lines[0]);
        let awaited = line.want(insist);
        let tried = |state: &State| awaited.is_none_or(|awaited| state.attempts >= awaited);
        line.until(|state| state.gone || (tried(state) && !state.is_stale()))
            .await;
        let state = line.state();
        match (state.usable(), &state.failure) {
            (Some(channel), _) => Ok(channel.clone()),
            _ if state.gone => Err(CallError::stale(Some(&CloseReason::Local)).at(&self.address)),
            (None, Some(failure)) if awaited.is_some() || !insist => Err(self.unreachable(failure)),
            _ => Err(CallError::stale(None).at(&self.address)),
        }
    }

    pub(super) fn unreachable(&self, why: &str) -> CallError {
        CallError::new(CallErrorKind::CannotConnect, why).at(&self.address)
    }

    /// Sets it aside without connecting.
    pub(super) fn hold(&self, why: &str) {
        for line in &self.lines {
            line.update(|state| state.failure = Some(why.into()));
        }
    }

    /// Stops connecting. Its connections close once their calls have ended.
    pub(super) fn retire(&self) {
        for line in &self.lines {
            line.update(|state| (state.gone, state.channel) = (true, None));
        }
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.retire();
    }
}
