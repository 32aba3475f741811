//! How long a connection counts in its set, and the way of its events to the listener.

use std::collections::VecDeque;
use std::mem;
use std::sync::{Arc, Mutex};

use super::channel::Channel;
use super::channel_set::{ChannelSet, Membership};
use super::event::Event;
use super::mailbox::Message;
use crate::watched::Counted;
use crate::{Pool, lock, panic};

/// A session's two claims on its set. Each lasts until the session gives it up and its events have been
/// heard, which is what bounds the backlog of a slow listener.
pub(super) struct Presence {
    membership: Option<Membership>,
    counted: Option<Counted>,
    /// `None` if nobody listens.
    events: Option<Arc<Events>>,
}

impl Presence {
    pub(super) fn new(set: &Arc<ChannelSet>, channel: &Channel, counted: Counted) -> Self {
        let events = || Events {
            set: set.clone(),
            channel: channel.clone(),
            unheard: Mutex::default(),
        };
        Self {
            membership: Some(Membership::new(set.clone(), channel.clone())),
            counted: Some(counted),
            events: set.listeners.on_event.is_some().then(events).map(Arc::new),
        }
    }

    pub(super) fn emit(&self, event: Event) {
        debug_assert!(self.counted.is_some(), "events end before the socket does");
        let Some(events) = &self.events else {
            return;
        };
        let mut unheard = lock(&events.unheard);
        unheard.events.push_back(event.clone());
        if unheard.events.len() == 1 {
            drop(unheard);
            events.deliver(event);
        }
    }

    /// For when the socket is gone.
    pub(super) fn stop_counting(&mut self) {
        if let Some(counted) = self.counted.take() {
            self.give_up(counted);
        }
    }

    fn give_up(&self, claim: impl Send + 'static) {
        let unheard = self.events.as_ref().map(|events| lock(&events.unheard));
        if let Some(mut unheard) = unheard.filter(|it| !it.events.is_empty()) {
            unheard.claims.push(Box::new(claim));
        }
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        // The count last, since a stop returns when that goes.
        let claims = (self.membership.take(), self.counted.take());
        self.give_up(claims);
    }
}

struct Events {
    set: Arc<ChannelSet>,
    channel: Channel,
    unheard: Mutex<Unheard>,
}

#[derive(Default)]
struct Unheard {
    /// The first is on its way.
    events: VecDeque<Event>,
    /// To be dropped after the last.
    claims: Vec<Box<dyn Send>>,
}

impl Events {
    fn deliver(self: &Arc<Self>, event: Event) {
        let this = self.clone();
        match self.pool_for(&event) {
            Some(pool) => {
                // A listener hears one event at a time, and another server's or client's does not wait for it.
                let owner = &self.set.owner;
                let order = (pool.is_same(owner.runtime.events())).then(|| owner.id());
                pool.insist_in_order(order, move || this.hear(event));
            }
            None => this.hear(event),
        }
    }

    fn hear(self: &Arc<Self>, event: Event) {
        let (pool, connected) = (self.pool_for(&event), matches!(event, Event::Connected));
        if let Some(listener) = &self.set.listeners.on_event {
            panic::contain("the event listener", || listener(&self.channel, event));
        }
        if connected {
            self.channel.post(Message::Heard);
        }
        let mut unheard = lock(&self.unheard);
        unheard.events.pop_front();
        let Some(next) = unheard.events.front().cloned() else {
            // Outside the lock, since the attributes go with the membership.
            let _done = mem::take(&mut *unheard);
            return drop(unheard);
        };
        drop(unheard);
        // In the same job if it can be, since a simulation's clock waits only for the jobs it has queued.
        let pools = pool.zip(self.pool_for(&next));
        match pools.is_some_and(|(one, other)| one.is_same(other)) {
            true => self.hear(next),
            false => self.deliver(next),
        }
    }

    fn pool_for(&self, event: &Event) -> Option<&Pool> {
        self.set.owner.event_pool(matches!(event, Event::Error(_)))
    }
}
