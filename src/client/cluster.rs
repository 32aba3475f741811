//! A client's addresses: the endpoint list, and the table of all that it is connected to.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::watch;

use super::balance::{Member, Members};
use super::dial::Dialer;
use super::peer::Peer;
use super::{Endpoint, Start};
use crate::lock;

pub(super) struct Cluster {
    pub(super) dialer: Arc<Dialer>,
    pub(super) members: watch::Sender<Members>,
    /// `None` once the client is closed.
    table: Mutex<Option<Table>>,
}

type Table = HashMap<Arc<str>, Arc<Peer>>;

impl Cluster {
    pub(super) fn new(dialer: Dialer) -> Arc<Self> {
        Arc::new(Self {
            dialer: Arc::new(dialer),
            members: watch::Sender::default(),
            table: Mutex::new(Some(Table::new())),
        })
    }

    pub(super) fn endpoints(&self) -> Vec<Endpoint> {
        self.members.borrow().endpoints()
    }

    /// Addresses that stay keep their connections. Those that leave get no new calls.
    pub(super) fn set_endpoints(&self, mut endpoints: Vec<Endpoint>) {
        let settings = &self.dialer.settings;
        endpoints.retain(|endpoint| {
            let mut filter = settings.filter.iter();
            filter.all(|(key, value)| endpoint.metadata(key) == Some(value))
        });
        if let Some(table) = &mut *lock(&self.table) {
            self.enlist(table, endpoints, settings.start != Start::Lazy);
        }
    }

    /// The peer at an address, whether or not that is on the list.
    pub(super) fn peer(&self, endpoint: &Endpoint) -> Option<Arc<Peer>> {
        let peer = self.peer_in(lock(&self.table).as_mut()?, endpoint, false);
        peer.idle_sweeps.store(0, Relaxed);
        Some(peer)
    }

    /// Lets go of every connection, and starts afresh with the endpoint list.
    pub(super) fn reset(&self, connect: bool) {
        if let Some(table) = &mut *lock(&self.table) {
            table.drain().for_each(|(_, peer)| peer.retire());
            self.enlist(table, self.endpoints(), connect);
            if !connect {
                table
                    .values()
                    .for_each(|peer| peer.hold("the client was told to disconnect"));
            }
        }
    }

    pub(super) fn close(&self) {
        let peers = lock(&self.table).take().unwrap_or_default();
        peers.values().for_each(|peer| peer.retire());
        self.members.send_replace(Members::default());
    }

    pub(super) fn is_closed(&self) -> bool {
        self.dialer.host.stage() > crate::Stage::Serving
    }

    /// Forgets addresses outside the list once they have gone unused.
    pub(super) async fn evict_idle(cluster: Weak<Self>) {
        let period = |cluster: Arc<Self>| cluster.dialer.settings.evict_after / SWEEPS;
        while let Some(period) = cluster.upgrade().map(period) {
            tokio::time::sleep(period).await;
            if let Some(cluster) = cluster.upgrade()
                && let Some(table) = &mut *lock(&cluster.table)
            {
                // The list and each call in flight hold a reference.
                table.retain(|_, peer| {
                    Arc::strong_count(peer) > 1 || peer.idle_sweeps.fetch_add(1, Relaxed) < SWEEPS
                });
            }
        }
    }

    fn enlist(&self, table: &mut Table, endpoints: Vec<Endpoint>, connect: bool) {
        let mut listed = Table::new();
        let members = endpoints.into_iter().filter_map(|endpoint| {
            let peer = self.peer_in(table, &endpoint, connect);
            let repeated = listed.insert(peer.address.clone(), peer.clone()).is_some();
            (!repeated).then(|| Member::new(endpoint, peer))
        });
        let members = Members::new(members.collect(), &self.members.borrow());
        for endpoint in self.members.send_replace(members).endpoints() {
            if !listed.contains_key(&endpoint.address) {
                table
                    .remove(&endpoint.address)
                    .inspect(|peer| peer.retire());
            }
        }
    }

    fn peer_in(&self, table: &mut Table, endpoint: &Endpoint, connect: bool) -> Arc<Peer> {
        let entry = table.entry(endpoint.address.clone());
        entry
            .or_insert_with(|| Peer::new(&self.dialer, endpoint, connect))
            .clone()
    }
}

const SWEEPS: u32 = 4;
