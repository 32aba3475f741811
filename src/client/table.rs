//! A client's addresses: the endpoint list, and all that it is connected to.

use std::collections::{BTreeMap, HashSet};
use std::mem;
use std::sync::Arc;
use std::time::Instant;

use slab::Slab;

use super::balance::Members;
use super::budget::Budget;
use super::peer::{Peer, Slot};
use super::reconnect::{Change, Wanted};
use super::routing::{self, ClientCall};
use super::{ClientSettings, Endpoint, Start};
use crate::rpc::Delivery;
use crate::{CallError, CallErrorKind, Protocol};

/// Plain data under one lock. Whatever moves calls from one queue to another moves all of them before
/// a new call can come, which is what keeps their order through connects and failovers.
pub(super) struct Table<P: Protocol> {
    pub(super) settings: Arc<ClientSettings>,
    new_slot: NewSlot,
    pub(super) peers: Slab<Peer<ClientCall<P>>>,
    keys: BTreeMap<Arc<str>, usize>,
    pub(super) members: Members,
    /// Whether an empty list may yet be filled.
    pub(super) discovers: bool,
    /// Whether the whole client was told to disconnect, which holds for new addresses too.
    disconnected: bool,
    /// Why it takes no new calls.
    pub(super) refusal: Option<&'static str>,
    /// Whether it has given up on the old ones too.
    pub(super) is_closed: bool,

    /// Calls that wait for an endpoint to be discovered.
    pub(super) unrouted: Vec<ClientCall<P>>,
    pub(super) backing_off: Vec<ClientCall<P>>,
    /// Calls that have their outcome, which is delivered once the lock is released.
    pub(super) ended: Vec<(ClientCall<P>, Delivery<P>)>,
    /// When the first of the waiting calls has waited long enough.
    pub(super) next_scan: Option<Instant>,
    pub(super) budget: Budget,
    last_number: u64,
}

/// Starts connecting to an endpoint when asked to. Only an address's first slot reports its outages.
pub(super) type NewSlot = Box<dyn Fn(&Endpoint, bool) -> Slot + Send>;

impl<P: Protocol> Table<P> {
    pub(super) fn new(settings: Arc<ClientSettings>, discovers: bool, new_slot: NewSlot) -> Self {
        Self {
            budget: Budget::new(settings.retry_budget),
            settings,
            new_slot,
            peers: Slab::new(),
            keys: BTreeMap::new(),
            members: Members::default(),
            discovers,
            disconnected: false,
            refusal: None,
            is_closed: false,
            unrouted: Vec::new(),
            backing_off: Vec::new(),
            ended: Vec::new(),
            next_scan: None,
            last_number: 0,
        }
    }

    /// Addresses that stay keep their connections. Those that leave get no new calls.
    pub(super) fn set_endpoints(&mut self, mut endpoints: Vec<Endpoint>) {
        let mut listed = HashSet::new();
        endpoints.retain(|endpoint| {
            let mut filter = self.settings.filter.iter();
            filter.all(|(key, value)| endpoint.metadata(key) == Some(value))
                && listed.insert(endpoint.address.clone())
        });
        let before = self.members.endpoints().into_iter();
        let left = before.filter(|old| !listed.contains(&old.address));
        let mut displaced = self.remove(left.map(|old| old.address));
        self.enlist(
            endpoints,
            self.settings.start != Start::Lazy && !self.disconnected,
        );
        displaced.append(&mut self.unrouted);
        self.route_again(displaced);
    }

    /// The key of the peer at an address, whether or not that is on the list.
    pub(super) fn peer_at(&mut self, endpoint: &Endpoint) -> Option<usize> {
        let key = (!self.is_closed).then(|| self.find_or_add(endpoint, false))?;
        self.peers[key].idle_sweeps = 0;
        Some(key)
    }

    pub(super) fn peer(&self, address: &str) -> Option<&Peer<ClientCall<P>>> {
        Some(&self.peers[*self.keys.get(address)?])
    }

    /// Undoes a disconnect: has one address connect, or all that are known.
    pub(super) fn connect(&mut self, only: Option<&Endpoint>) {
        match only {
            Some(only) => _ = self.peer_at(only).inspect(|key| self.peers[*key].connect()),
            None => {
                self.disconnected = false;
                self.peers.iter().for_each(|(_, peer)| peer.connect());
            }
        }
    }

    /// Puts fresh peers in the place of one or all. With `hold`, they wait to be told to connect.
    pub(super) fn renew(&mut self, only: Option<&Endpoint>, hold: bool) {
        let displaced = match only {
            Some(only) => self.remove([only.address.clone()]),
            None => self.remove(Vec::from_iter(self.keys.keys().cloned())),
        };
        match only {
            Some(only) if hold => _ = self.peer_at(only).inspect(|key| self.hold(*key)),
            Some(_) => {}
            None => self.disconnected = hold,
        }
        self.enlist(self.members.endpoints(), false);
        self.route_again(displaced);
    }

    /// Takes note of what has become of a slot's connection, and moves the calls that wait for it.
    pub(super) fn apply(&mut self, address: &str, wanted: &Arc<Wanted>, change: Change) {
        let (number, key) = (self.next_number(), self.keys.get(address));
        let Some(peer) = key.map(|key| &mut self.peers[*key]) else {
            return;
        };
        // A slot that has been replaced may get a last word in before its task ends.
        let is_it = |slot: &&mut Slot| Arc::ptr_eq(&slot.wanted, wanted);
        let Some(slot) = peer.slots.iter_mut().find(is_it) else {
            return;
        };
        slot.apply(&change);
        if let Change::Dialed(_) = change {
            peer.last_attempt = number;
        }
        let is_connecting = |slot: &Slot| slot.failure.is_none() && slot.is_wanted();
        let error = match change {
            Change::Dialed(Ok(_)) => {
                while let Some(call) = peer.waiting.pop_front() {
                    // The connection has ended already. The call moves on when its slot says so.
                    if let Some(call) = routing::send(peer, call) {
                        return peer.waiting.push_front(call);
                    }
                }
                return;
            }
            Change::Dialed(Err(why)) if !peer.slots.iter().any(is_connecting) => {
                peer.unreachable(&why)
            }
            Change::Ended { reason, .. } => CallError::stale(Some(&reason)),
            _ => return,
        };
        for call in mem::take(&mut peer.waiting) {
            self.retry(call, Err(error.clone()));
        }
    }

    /// Forgets addresses outside the list that have had no call for this many sweeps.
    pub(super) fn sweep(&mut self, sweeps: u32) {
        let listed: HashSet<usize> = self.members.untried(&[]).collect();
        let unused = self.keys.iter().filter(|(_, key)| {
            let peer = &mut self.peers[**key];
            peer.idle_sweeps += u32::from(!listed.contains(key) && peer.calls_in_flight() == 0);
            peer.idle_sweeps > sweeps && !listed.contains(key)
        });
        let unused: Vec<Arc<str>> = unused.map(|(address, _)| address.clone()).collect();
        let displaced = self.remove(unused);
        self.route_again(displaced);
    }

    /// Takes no new calls. Those that wait for a connection still may get one.
    pub(super) fn refuse_calls(&mut self, why: &'static str) {
        self.refusal.get_or_insert(why);
        let unrouted = mem::take(&mut self.unrouted);
        self.route_again(unrouted);
    }

    /// Fails the calls that are not on a connection, and stops connecting.
    pub(super) fn close(&mut self, why: &'static str) {
        (self.is_closed, self.members) = (true, Members::default());
        self.refuse_calls(why);
        let mut displaced = self.remove(Vec::from_iter(self.keys.keys().cloned()));
        displaced.append(&mut self.backing_off);
        self.route_again(displaced);
    }

    pub(super) fn no_endpoint(&self) -> CallError {
        match self.refusal {
            Some(why) => CallError::new(CallErrorKind::NotSent, why),
            None => CallError::new(CallErrorKind::CannotConnect, "the client has no endpoint"),
        }
    }

    /// Numbers calls and attempts to connect, in the order in which they happen.
    pub(super) fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// Removes peers, whose connections then close once their calls have ended. Returns the calls that
    /// waited for them. Their keys may be reused, so the list must be made anew if they were on it.
    fn remove(&mut self, addresses: impl IntoIterator<Item = Arc<str>>) -> Vec<ClientCall<P>> {
        let keys = addresses.into_iter().filter_map(|it| self.keys.remove(&it));
        keys.flat_map(|key| self.peers.remove(key).waiting)
            .collect()
    }

    fn route_again(&mut self, mut calls: Vec<ClientCall<P>>) {
        calls.sort_unstable_by_key(|call| call.retry.tries.number);
        for mut call in calls {
            call.retry.tries.peer = None;
            self.route(call);
        }
    }

    fn enlist(&mut self, mut endpoints: Vec<Endpoint>, connect: bool) {
        endpoints.retain(|_| !self.is_closed);
        let list = endpoints
            .into_iter()
            .map(|it| (self.find_or_add(&it, connect), it));
        let list: Vec<_> = list.collect();
        self.members.replace(list);
    }

    fn find_or_add(&mut self, endpoint: &Endpoint, connect: bool) -> usize {
        if let Some(key) = self.keys.get(&endpoint.address) {
            return *key;
        }
        let slots = (0..self.settings.connections).map(|at| (self.new_slot)(endpoint, at == 0));
        let key = (self.peers).insert(Peer::new(&endpoint.address, slots.collect()));
        self.keys.insert(endpoint.address.clone(), key);
        if connect {
            self.peers[key].connect();
        } else if self.disconnected {
            self.hold(key);
        }
        key
    }

    /// Where calls may connect, a peer that has not been asked to is as good as disconnected.
    fn hold(&mut self, key: usize) {
        for slot in (self.peers[key].slots.iter_mut()).filter(|_| !self.settings.reconnect_on_call)
        {
            slot.failure = Some("the client was told to disconnect".into());
        }
    }
}
