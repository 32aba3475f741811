use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use tokio::sync::watch;

use super::Endpoint;
use super::dial::Dialer;
use super::line::{Keeper, Line};
use crate::{CallError, CallErrorKind, Channel};

/// A client's connections to one address.
pub(super) struct Peer {
    pub(super) address: Arc<str>,
    lines: Vec<watch::Sender<Line>>,
    turn: AtomicUsize,
    /// Calls in flight.
    pub(super) active: AtomicUsize,
    /// Sweeps of the table since the last call.
    pub(super) idle_sweeps: AtomicU32,
}

impl Peer {
    pub(super) fn new(dialer: &Arc<Dialer>, endpoint: &Endpoint, connect: bool) -> Arc<Self> {
        let lines = (0..dialer.settings.connections).map(|index| {
            let line = watch::Sender::new(Line {
                wanted: connect,
                ..Line::default()
            });
            let keeper = Keeper {
                dialer: dialer.clone(),
                endpoint: endpoint.clone(),
                line: line.clone(),
                reports: index == 0,
            };
            dialer.host.runtime.detach(keeper.run());
            line
        });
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
        self.lines
            .iter()
            .all(|line| line.borrow().failure.is_some())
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
            let channel = line.borrow().usable().cloned();
            if channel.is_none() {
                line.send_if_modified(|line| {
                    line.failure.is_none() && !std::mem::replace(&mut line.wanted, true)
                });
            }
            channel
        })
    }

    /// Waits for the outcome of the next attempt to connect, which all callers share. Unless
    /// `insist`, an address that is set aside fails at once.
    pub(super) async fn connect(&self, insist: bool) -> Result<Channel, CallError> {
        let healthy = self
            .lines
            .iter()
            .find(|line| line.borrow().failure.is_none());
        let line = healthy.unwrap_or(&self.lines[0]);
        let mut awaited = 0;
        line.send_if_modified(|line| {
            let needed = line.usable().is_none() && (insist || line.failure.is_none());
            awaited = line.attempts + u64::from(needed);
            needed && !std::mem::replace(&mut line.wanted, true)
        });
        let mut changes = line.subscribe();
        _ = changes
            .wait_for(|line| line.attempts >= awaited || line.gone)
            .await;
        let line = line.borrow();
        let why = match (&line.failure, line.usable()) {
            _ if line.gone => "the client no longer uses this address",
            (_, Some(channel)) => return Ok(channel.clone()),
            (Some(failure), None) => failure,
            (None, None) => "the connection ended at once",
        };
        Err(self.unreachable(why))
    }

    pub(super) fn unreachable(&self, why: &str) -> CallError {
        CallError::new(CallErrorKind::CannotConnect, why).at(&self.address)
    }

    /// Sets it aside without connecting.
    pub(super) fn hold(&self, why: &str) {
        for line in &self.lines {
            line.send_modify(|line| line.failure = Some(why.into()));
        }
    }

    /// Stops connecting. Its connections close once their calls have ended.
    pub(super) fn retire(&self) {
        for line in &self.lines {
            line.send_modify(|line| (line.gone, line.channel) = (true, None));
        }
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.retire();
    }
}
