//! The connections of one server or client: who they are, and how they all stop.

use std::collections::BTreeSet;
use std::future::pending;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::channel::Channel;
use super::event::Event;
use super::mailbox::Message;
use super::owner::Owner;
use crate::units::{Instant, limit_after, now};
use crate::watched::{Counted, Watched};

/// How far a server is in stopping.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Stage {
    /// It accepts connections.
    Serving,
    /// The port is closed, unless its core is blocked. Peers are being sent elsewhere, and accepted
    /// requests are finishing. This is the time to answer parked requests.
    Draining,
    /// The remaining connections are being closed.
    Closing,
    /// Every connection is gone.
    Stopped,
}

/// What was left when a drain's grace period ended, or a stop cut it short.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CutOff {
    /// Requests that had been read, and were unanswered or still running. Callbacks of the server's own
    /// calls that had yet to return count too.
    pub requests: usize,
    /// Connections that were still open, still writing, or given up with data on its way. More requests
    /// may have been on their way on them.
    pub connections: usize,
}

pub(crate) struct ChannelSet {
    pub(crate) owner: Arc<Owner>,
    pub(super) listeners: Listeners,
    stage: Watched<Stage>,
    /// When a drain ends our side of connections whose peers still send.
    end_stream_at: OnceLock<Instant>,
    /// Each stays until its work has ended, which can be long after its socket has.
    channels: Watched<BTreeSet<Channel>>,
    /// How many of them are [`Resting`]. It changes under their lock.
    resting: AtomicUsize,
    /// Connections from their accept or connect until their socket is gone and their last event heard.
    /// One that leaves requests in a full budget counts for longer.
    connections: Arc<Watched<usize>>,
    /// A client's sockets that have taken a one-way request. That has then succeeded, and would still be
    /// lost if the socket were closed before the peer has it.
    delivering: Arc<Watched<usize>>,
    /// Connections that were given up during the drain with data on its way.
    cut_off: AtomicUsize,
    /// A runtime that shuts down drops its connections, which a drain must not take for the end of their work.
    left_at_shutdown: OnceLock<CutOff>,
}

impl ChannelSet {
    pub(super) fn new(owner: Owner, listeners: Listeners) -> Arc<Self> {
        Arc::new(Self {
            owner: Arc::new(owner),
            listeners,
            stage: Watched::new(Stage::Serving),
            end_stream_at: OnceLock::new(),
            channels: Watched::default(),
            resting: AtomicUsize::new(0),
            connections: Arc::default(),
            delivering: Arc::default(),
            cut_off: AtomicUsize::new(0),
            left_at_shutdown: OnceLock::new(),
        })
    }

    pub(super) fn count_connection(&self) -> Counted {
        Counted::new(&self.connections)
    }

    pub(super) fn count_delivering(&self) -> Counted {
        Counted::new(&self.delivering)
    }

    pub(super) fn count_cut_off(&self) {
        self.cut_off
            .fetch_add((self.stage() == Stage::Draining).into(), Relaxed);
    }

    /// Counts a connection that never reached a core, whether or not the drain has begun.
    pub(crate) fn count_dropped(&self) {
        self.cut_off.fetch_add(1, Relaxed);
    }

    /// What counts against `max_connections`.
    pub(crate) fn connections(&self) -> usize {
        *self.connections.get()
    }

    /// Oldest first, also those in their handshake and those that have closed with work left.
    pub(crate) fn all(&self) -> Vec<Channel> {
        self.channels.get().iter().cloned().collect()
    }

    pub(crate) fn connected(&self) -> Vec<Channel> {
        let mut channels = self.all();
        channels.retain(Channel::is_connected);
        channels
    }

    pub(crate) fn stage(&self) -> Stage {
        *self.stage.get()
    }

    pub(crate) async fn reached(&self, stage: Stage) {
        self.stage.until(|now| *now >= stage).await;
    }

    /// Moves on to `stage`, with every connection. Stages never go back.
    pub(crate) fn advance(&self, stage: Stage) {
        if self.stage() < stage {
            self.stage.update(|now| *now = stage.max(*now));
            self.all().iter().for_each(|it| self.tell_stage(it));
        }
    }

    pub(crate) fn begin_drain(&self, deadline: Instant) {
        let start = now();
        let halfway = start + (deadline - start) / 2;
        self.end_stream_at.get_or_init(|| halfway);
        self.advance(Stage::Draining);
    }

    /// Waits until all accepted work has ended, or returns what is left of it at the deadline or was lost before.
    pub(crate) async fn drained(&self, deadline: Instant) -> Option<CutOff> {
        let ended = async {
            self.until_all_rest().await;
            self.all().iter().for_each(|it| it.post(Message::AllAtRest));
            // In this order, because a connection is counted before it has a channel, and a callback before that goes.
            self.connections.until(|count| *count == 0).await;
            self.channels.until(BTreeSet::is_empty).await;
            self.owner.callbacks_ended().await;
        };
        let ended = self.owner.runtime.within(deadline, ended).await;
        (ended.is_none() || self.cut_off.load(Relaxed) > 0).then(|| self.left())
    }

    async fn until_all_rest(&self) {
        let all_rest = |all: &BTreeSet<_>| all.len() == self.resting.load(Relaxed);
        loop {
            self.channels.until(all_rest).await;
            self.owner.callbacks_ended().await;
            // A callback may have made a call, which its session has yet to see.
            let has_calls = self.all().iter().any(|it| it.0.call_memory() > 0);
            if !has_calls && all_rest(&self.channels.get()) && *self.owner.callbacks.get() == 0 {
                return;
            }
            (self.owner.runtime)
                .within(now() + LOOK_AGAIN, pending::<()>())
                .await;
        }
    }

    /// Each core calls this before it stops a connection.
    pub(super) fn note_shutdown(&self) {
        if self.stage() < Stage::Closing {
            self.left_at_shutdown.get_or_init(|| self.left());
        }
    }

    pub(crate) fn left_at_shutdown(&self) -> Option<CutOff> {
        let left = self.left_at_shutdown.get().copied();
        left.filter(|it| *it != CutOff::default())
    }

    pub(crate) fn left(&self) -> CutOff {
        let channels = self.all();
        let unfinished = channels.iter().map(|it| it.gauges().unfinished as usize);
        let is_in_use = |it: &&Channel| !it.is_closed() || it.gauges().flushing;
        CutOff {
            requests: unfinished.sum::<usize>() + *self.owner.callbacks.get(),
            connections: channels.iter().filter(is_in_use).count() + self.cut_off.load(Relaxed),
        }
    }

    /// Closes every connection, and waits until their sockets are gone and their events heard.
    pub(crate) async fn stop(&self) {
        self.advance(Stage::Closing);
        let gone = self.connections.until(|count| *count == 0);
        let deadline = now() + STOP_WITHIN;
        self.owner.runtime.within(deadline, gone).await;
        self.advance(Stage::Stopped);
        let delivered = self.delivering.until(|count| *count == 0);
        let limit = self.owner.connection.stall_timeout;
        let deadline = limit_after(now(), limit).unwrap_or(Instant::NEVER);
        self.owner.runtime.within(deadline, delivered).await;
    }

    fn tell_stage(&self, channel: &Channel) {
        match (self.stage(), self.end_stream_at.get()) {
            (Stage::Draining, Some(at)) => channel.post(Message::Drain(*at)),
            (Stage::Serving | Stage::Draining, _) => {}
            (Stage::Closing, _) => channel.post(Message::Stop),
            (Stage::Stopped, _) => channel.post(Message::Abort),
        }
    }
}

#[derive(Default)]
pub(crate) struct Listeners {
    pub(crate) on_event: Option<Listener<Event>>,
    pub(crate) on_sent: Option<Listener<usize>>,
}

type Listener<T> = Box<dyn Fn(&Channel, T) + Send + Sync>;

/// A draining connection that stays only because others' requests may yet have it pushed to.
pub(super) struct Resting(Arc<ChannelSet>);

impl Resting {
    pub(super) fn new(set: Arc<ChannelSet>) -> Self {
        set.channels.update(|_| set.resting.fetch_add(1, Relaxed));
        Self(set)
    }
}

impl Drop for Resting {
    fn drop(&mut self) {
        (self.0.channels).update(|_| self.0.resting.fetch_sub(1, Relaxed));
    }
}

/// A channel's place in its set. Its attributes go with it.
pub(super) struct Membership {
    set: Arc<ChannelSet>,
    channel: Channel,
}

impl Membership {
    pub(super) fn new(set: Arc<ChannelSet>, channel: Channel) -> Self {
        // Listed first, so that either this or `advance` tells it of a new stage.
        (set.channels).update(|all| all.insert(channel.clone()));
        set.tell_stage(&channel);
        Self { set, channel }
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.channel.drop_attributes();
        (self.set.channels).update(|all| all.remove(&self.channel));
    }
}

const LOOK_AGAIN: Duration = Duration::from_millis(10);
/// How long a stop waits for a slow listener or disk.
pub(crate) const STOP_WITHIN: Duration = Duration::from_secs(5);
