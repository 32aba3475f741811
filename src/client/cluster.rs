//! A client's addresses: the endpoint list, and the table of all that it is connected to.

use std::collections::{BTreeMap, HashSet};
use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use super::balance::{Member, Members};
use super::dial::Dialer;
use super::peer::Peer;
use super::{Endpoint, Start};
use crate::watched::Watched;
use crate::{Stage, lock};

pub(super) struct Cluster {
    pub(super) dialer: Arc<Dialer>,
    pub(super) members: Watched<Members>,
    /// `None` once the client is closed.
    table: Mutex<Option<Table>>,
}

#[derive(Default)]
struct Table {
    peers: BTreeMap<Arc<str>, Arc<Peer>>,
    /// Whether the whole client was told to disconnect, which holds for new addresses too.
    disconnected: bool,
}

impl Cluster {
    pub(super) fn new(dialer: Dialer) -> Arc<Self> {
        Arc::new(Self {
            dialer: Arc::new(dialer),
            members: Watched::default(),
            table: Mutex::new(Some(Table::default())),
        })
    }

    pub(super) fn endpoints(&self) -> Vec<Endpoint> {
        self.members.get().endpoints()
    }

    /// Addresses that stay keep their connections. Those that leave get no new calls.
    pub(super) fn set_endpoints(&self, mut endpoints: Vec<Endpoint>) {
        let settings = &self.dialer.settings;
        let mut listed = HashSet::new();
        endpoints.retain(|endpoint| {
            let mut filter = settings.filter.iter();
            filter.all(|(key, value)| endpoint.metadata(key) == Some(value))
                && listed.insert(endpoint.address.clone())
        });
        let Some(table) = &mut *lock(&self.table) else {
            return;
        };
        let connect = settings.start != Start::Lazy && !table.disconnected;
        let before = self.enlist(table, endpoints, connect);
        for left in before.peers().filter(|old| !listed.contains(&old.address)) {
            table.peers.remove(&left.address);
            left.retire();
        }
    }

    /// The peer at an address, whether or not that is on the list.
    pub(super) fn peer(&self, endpoint: &Endpoint) -> Option<Arc<Peer>> {
        let peer = self.peer_in(lock(&self.table).as_mut()?, endpoint, false);
        peer.idle_sweeps.store(0, Relaxed);
        Some(peer)
    }

    /// Undoes a disconnect: has every known address connect, and returns the listed ones.
    pub(super) fn connect(&self) -> Vec<Arc<Peer>> {
        if let Some(table) = &mut *lock(&self.table) {
            table.disconnected = false;
            table.peers.values().for_each(|peer| peer.wake());
        }
        self.members.get().peers().cloned().collect()
    }

    /// Puts fresh peers in the place of one or all. With `hold`, they wait to be told to connect.
    pub(super) fn renew(&self, only: Option<&Endpoint>, hold: bool) {
        let Some(table) = &mut *lock(&self.table) else {
            return;
        };
        let chosen = |address: &Arc<str>| only.is_none_or(|only| only.address == *address);
        let old = table.peers.extract_if(.., |address, _| chosen(address));
        let old: Vec<_> = old.map(|(_, peer)| peer).collect();
        match only {
            Some(only) if hold => self.hold(&self.peer_in(table, only, false)),
            Some(_) => {}
            None => table.disconnected = hold,
        }
        self.enlist(table, self.endpoints(), false);
        // Last, so that the calls which this turns away find the new peers.
        old.iter().for_each(|peer| peer.retire());
    }

    pub(super) fn close(&self) {
        let table = lock(&self.table).take().unwrap_or_default();
        self.members.update(mem::take);
        table.peers.values().for_each(|peer| peer.retire());
    }

    pub(super) fn is_closed(&self) -> bool {
        self.dialer.host.stage() > Stage::Serving
    }

    /// Forgets addresses outside the list once they have gone unused.
    pub(super) async fn evict_idle(self: Arc<Self>) {
        loop {
            tokio::time::sleep(self.dialer.settings.evict_after / SWEEPS).await;
            if let Some(table) = &mut *lock(&self.table) {
                // The list and each call in flight hold a reference.
                table.peers.retain(|_, peer| {
                    Arc::strong_count(peer) > 1 || peer.idle_sweeps.fetch_add(1, Relaxed) < SWEEPS
                });
            }
        }
    }

    /// Replaces the list, and returns the old one.
    fn enlist(&self, table: &mut Table, endpoints: Vec<Endpoint>, connect: bool) -> Members {
        let members = endpoints.into_iter().map(|endpoint| {
            let peer = self.peer_in(table, &endpoint, connect);
            Member::new(endpoint, peer)
        });
        let members = Members::new(members.collect(), &self.members.get());
        self.members.update(|old| mem::replace(old, members))
    }

    fn peer_in(&self, table: &mut Table, endpoint: &Endpoint, connect: bool) -> Arc<Peer> {
        if let Some(peer) = table.peers.get(&endpoint.address) {
            return peer.clone();
        }
        let peer = Peer::new(&self.dialer, endpoint);
        if connect {
            peer.wake();
        } else if table.disconnected {
            self.hold(&peer);
        }
        table.peers.insert(peer.address.clone(), peer.clone());
        peer
    }

    /// Where calls may connect, a peer that has not been asked to is as good as disconnected.
    fn hold(&self, peer: &Peer) {
        if !self.dialer.settings.reconnect_on_call {
            peer.hold("the client was told to disconnect");
        }
    }
}

const SWEEPS: u32 = 4;
