//! Joins a connection on its core to its server or client.

use std::rc::Rc;
use std::sync::Arc;

use super::arrival::Arrivals;
use super::channel::State;
use super::dispatcher::Dispatcher;
use super::host::Stay;
use super::metrics::Meter;
use super::service::AnyService;
use super::{Channel, Event, Host, event};
use crate::CloseReason;
use crate::connection::{Connection, Load, diagnose};
use crate::log::limited;
use crate::protocol::{BadFrame, Signal};

pub(super) struct Session {
    channel: Channel,
    /// The channel's, here too so that a turn need not touch the channel's memory.
    host: Arc<Host>,
    stay: Arc<Stay>,
    /// None until the protocol is known.
    dispatcher: Option<Rc<dyn Dispatcher>>,
    arrivals: Option<Arrivals>,
    state: State,
    load: Load,
    announced_drain: bool,
}

impl Session {
    pub(super) fn new(channel: Channel, stay: Stay) -> Self {
        Self {
            host: channel.host().clone(),
            channel,
            stay: Arc::new(stay),
            dispatcher: None,
            arrivals: None,
            state: State::Opening,
            load: Load::default(),
            announced_drain: false,
        }
    }

    /// The service that the connection is for, once its first bytes tell.
    fn identify(&self, connection: &mut Connection) -> Option<Arc<dyn AnyService>> {
        let (services, head) = (&self.host.services, connection.peek());
        if let [only] = &services[..] {
            return Some(only.clone());
        }
        if head.is_empty() {
            return None;
        }
        let mut undecided = false;
        for service in services {
            match service.recognizes(head) {
                Some(true) => return Some(service.clone()),
                verdict => undecided |= verdict.is_none() && head.len() < MAX_SNIFF,
            }
        }
        if !undecided {
            let names: Vec<&str> = services.iter().map(|service| service.name()).collect();
            let cause = format!("its first bytes are not {}", names.join(" or "));
            connection.close(diagnose(head, BadFrame::Malformed(cause)));
        }
        None
    }

    fn connect(&mut self, connection: &Connection) {
        self.state = State::Open;
        self.channel.open(connection);
        tracing::debug!(id = self.channel.id(), peer = %self.channel.peer_addr(), "connected");
        event::emit(&self.channel, Event::Connected, &self.stay);
    }

    fn disconnect(&mut self, reason: &CloseReason) {
        let was_connected = std::mem::replace(&mut self.state, State::Closed) != State::Opening;
        let (id, peer) = (self.channel.id(), self.channel.peer_addr());
        // A health check connects and leaves without a word, often with a reset.
        let left = matches!(reason, CloseReason::Peer | CloseReason::Io(_));
        let probe = left && !self.load.gauges.heard && self.load.written == 0;
        if reason.is_fault() && !probe {
            limited!(warn, id, %peer, "connection closed: {reason}");
        } else if matches!(reason, CloseReason::Idle(_)) {
            limited!(info, id, %peer, "connection closed: {reason}");
        } else {
            tracing::debug!(id, %peer, "connection closed: {reason}");
        }
        self.host
            .count_close(if probe { "probe" } else { reason.label() });
        self.channel.finish(reason.clone());

        let cause = match reason {
            CloseReason::Idle(_) => Some(Event::Idle),
            _ if reason.is_fault() && !probe => Some(Event::Error(reason.clone())),
            _ => None,
        };
        if was_connected {
            for event in cause.into_iter().chain([Event::Closed(reason.clone())]) {
                event::emit(&self.channel, event, &self.stay);
            }
        }
    }
}

impl crate::runtime::Session for Session {
    fn serve(&mut self, connection: &mut Connection) {
        Meter::flush();
        if !connection.is_open() {
            return;
        }
        if self.dispatcher.is_none()
            && let Some(service) = self.identify(connection)
        {
            let host = self.host.clone();
            connection.start_heartbeats(host.heartbeat_interval(&*service));
            self.channel.speak(service.clone());
            self.dispatcher = Some(service.dispatcher(&host, self.channel.core().index));
        }
        if self.state == State::Opening {
            self.connect(connection);
        }
        let Some(dispatcher) = &self.dispatcher else {
            return;
        };
        if !self.announced_drain && connection.is_draining() {
            self.announced_drain = true;
            dispatcher.signal(connection, Signal::GoingAway);
        }
        if connection.poll_heartbeat() {
            dispatcher.signal(connection, Signal::Heartbeat);
        }
        if !connection.peek().is_empty() {
            let first = || Arrivals::new(self.channel.clone(), connection.now());
            let arrivals = self.arrivals.get_or_insert_with(first);
            dispatcher.serve(connection, arrivals);
        }
    }

    fn observe(&mut self, connection: &mut Connection) {
        let load = connection.load();
        let before = std::mem::replace(&mut self.load, load);
        if load.gauges != before.gauges {
            self.channel.publish(load.gauges);
        }
        self.host.account(&self.channel, &before, &load);

        match (self.state, connection.close_reason()) {
            (State::Closed, _) => {}
            (_, Some(reason)) => self.disconnect(reason),
            (State::Open, None) if let Some(reason) = connection.winding_down() => {
                self.state = State::WindingDown;
                self.channel.retire(reason.clone());
            }
            _ => {}
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.state != State::Closed {
            self.disconnect(&CloseReason::Stopped);
        }
        self.host.release(&self.channel, &self.load);
    }
}

/// How many bytes the protocols of a port get to recognise their own.
const MAX_SNIFF: usize = 64;
