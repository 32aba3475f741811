//! The steps of a drain and of a stop.

use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{fmt, thread};

use futures_util::future::{BoxFuture, join_all};
use tokio::sync::{oneshot, watch};

use crate::log::Escaped;
use crate::rpc::{Connections, STOP_WITHIN};
use crate::units::now;
use crate::{CutOff, Stage, panic};

/// A drain that goes on in the background holds this, and so does not count as a handle of its server.
pub(super) struct Stopping {
    pub(super) connections: Connections,
    pub(super) address: SocketAddr,
    pub(super) grace: Duration,
    /// Whether to accept. The receiver goes when the port is free.
    pub(super) open: watch::Sender<bool>,
    pub(super) has_drain_begun: AtomicBool,
    pub(super) cut_off: OnceLock<CutOff>,
}

impl Stopping {
    pub(super) async fn drain(self: Arc<Self>, steps: Vec<BoxFuture<'static, ()>>) {
        self.has_drain_begun.store(true, Relaxed);
        let set = &self.connections.set;
        tokio::select! {
            biased;
            () = set.reached(Stage::Closing) => self.note_stop(set.left()),
            () = self.finish_work(steps) => {}
        }
        set.stop().await;
    }

    pub(super) async fn stop(self: Arc<Self>) {
        self.close_port().await;
        self.note_drain_cut_short();
        self.connections.set.stop().await;
    }

    /// A stop that waits for nothing.
    pub(super) fn abort(&self) {
        self.open.send_replace(false);
        self.note_drain_cut_short();
        self.connections.set.advance(Stage::Stopped);
    }

    async fn finish_work(&self, steps: Vec<BoxFuture<'static, ()>>) {
        let (set, grace, start) = (&self.connections.set, self.grace, now());
        let steps = join_all(steps.into_iter().map(take_step));
        (self.connections.runtime().within(start + grace / 2, steps)).await;
        // Peers that are told to leave should find the port closed, but not wait for a core that is blocked.
        self.close_port_within((grace / 4).min(STOP_WITHIN)).await;
        tracing::info!(address = %self.address, connections = set.connections(), "draining");
        set.begin_drain(start + grace);
        self.close_port().await;
        let left = set.drained(start + grace).await;
        self.report(left, now() >= start + grace);
    }

    fn report(&self, left: Option<CutOff>, is_late: bool) {
        if let Some(left) = self.connections.set.left_at_shutdown() {
            return self.note_cut_off(left, "the runtime has shut down");
        }
        match left {
            Some(left) if is_late => {
                let grace = self.grace;
                self.note_cut_off(left, format_args!("the grace period of {grace:?} is over"));
            }
            Some(left) => self.note_cut_off(left, "a peer was given up"),
            None if self.cut_off.get().is_some() => {}
            None => tracing::info!(address = %self.address, "drained: all accepted work has ended"),
        }
    }

    /// Before the connections close, which takes their parked requests along.
    fn note_drain_cut_short(&self) {
        let set = &self.connections.set;
        if self.has_drain_begun.load(Relaxed) && set.stage() < Stage::Closing {
            self.note_stop(set.left());
        }
    }

    fn note_stop(&self, left: CutOff) {
        if self.cut_off.get().is_none() && left != CutOff::default() {
            self.note_cut_off(left, "stopped during a drain");
        }
    }

    fn note_cut_off(&self, left: CutOff, why: impl fmt::Display) {
        let (address, left) = (self.address, self.cut_off.get_or_init(|| left));
        let (requests, connections) = (left.requests, left.connections);
        tracing::warn!(%address, requests, connections, "{why}; cutting off the rest");
    }

    async fn close_port(&self) {
        if !self.close_port_within(STOP_WITHIN).await {
            tracing::warn!(address = %self.address, "the port stays open until its core is no longer blocked");
        }
    }

    async fn close_port_within(&self, limit: Duration) -> bool {
        self.open.send_replace(false);
        let (runtime, deadline) = (self.connections.runtime(), now() + limit);
        let closed = runtime.within(deadline, self.open.closed()).await;
        if closed.is_some() || deadline <= now() {
            return closed.is_some();
        }
        // The cores are ending. They have dropped the timers of that wait, and not yet the listener.
        let ((timer, expired), left) = (oneshot::channel(), deadline - now());
        _ = thread::Builder::new().spawn(move || {
            thread::sleep(left);
            timer.send(())
        });
        tokio::select! {
            biased;
            () = self.open.closed() => true,
            _ = expired => false,
        }
    }
}

async fn take_step(step: BoxFuture<'static, ()>) {
    if let Err(message) = panic::catch_async(step).await {
        tracing::error!("a step before the drain panicked: {}", Escaped(message));
    }
}
