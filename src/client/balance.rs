use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicUsize};

use smallvec::SmallVec;

use super::peer::Peer;
use super::{Balance, Endpoint};

/// The endpoint list, and what balancing over it remembers.
#[derive(Default)]
pub(super) struct Members {
    list: Vec<Member>,
    /// The index of the member that calls last moved to.
    sticky: AtomicUsize,
}

impl Members {
    pub(super) fn new(list: Vec<Member>, before: &Self) -> Self {
        let favourite = before.list.get(before.sticky.load(Relaxed));
        let is_favourite = |member: &Member| {
            favourite.is_some_and(|favourite| favourite.peer.address == member.peer.address)
        };
        let sticky = list.iter().position(is_favourite).unwrap_or(0).into();
        Self { list, sticky }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub(super) fn endpoints(&self) -> Vec<Endpoint> {
        self.list
            .iter()
            .map(|member| member.endpoint.clone())
            .collect()
    }

    pub(super) fn peers(&self) -> impl Iterator<Item = &Arc<Peer>> {
        self.list.iter().map(|member| &member.peer)
    }

    /// The peers that a call has not been to.
    pub(super) fn untried(&self, tried: &[Arc<Peer>]) -> impl Iterator<Item = &Peer> {
        let untried = self.list.iter().filter(|member| member.visits(tried) == 0);
        untried.map(|member| &*member.peer)
    }

    /// Chooses among the best members: those that the call has been to least, then those that are
    /// not failing, then those with a weight.
    pub(super) fn choose(&self, balance: Balance, tried: &[Arc<Peer>]) -> Option<Arc<Peer>> {
        if let [only] = &self.list[..] {
            return Some(only.peer.clone());
        }
        let rank = |member: &Member| {
            let unweighted = member.endpoint.weight() == 0;
            (member.visits(tried), member.peer.is_set_aside(), unweighted)
        };
        let (before, after) = self.list.split_at(self.sticky.load(Relaxed));
        let favourite = after.first()?;
        if balance == Balance::Sticky && rank(favourite) == (0, false, false) {
            return Some(favourite.peer.clone());
        }
        let mut best = least(after.iter().chain(before), rank);
        if balance == Balance::LeastActive {
            best = least(best, |member| member.peer.active.load(Relaxed));
        }
        let chosen = match balance {
            Balance::Sticky => best.first().copied(),
            Balance::Random | Balance::LeastActive => at_random(&best),
            Balance::RoundRobin => in_turn(&best),
        };
        let peer = &chosen?.peer;
        if balance == Balance::Sticky && tried.is_empty() {
            self.stick_to(peer);
        }
        Some(peer.clone())
    }

    pub(super) fn stick_to(&self, peer: &Arc<Peer>) {
        if let Some(index) = self.peers().position(|other| Arc::ptr_eq(other, peer)) {
            self.sticky.store(index, Relaxed);
        }
    }
}

pub(super) struct Member {
    endpoint: Endpoint,
    peer: Arc<Peer>,
    /// How far it is owed a turn.
    credit: AtomicI64,
}

impl Member {
    pub(super) fn new(endpoint: Endpoint, peer: Arc<Peer>) -> Self {
        Self {
            endpoint,
            peer,
            credit: AtomicI64::new(0),
        }
    }

    fn visits(&self, tried: &[Arc<Peer>]) -> usize {
        tried
            .iter()
            .filter(|peer| Arc::ptr_eq(peer, &self.peer))
            .count()
    }

    fn weight(&self) -> i64 {
        self.endpoint.weight().max(1).into()
    }
}

type Shortlist<'a> = SmallVec<[&'a Member; 16]>;

/// All members that share the lowest rank.
fn least<'a, R: Ord>(
    members: impl IntoIterator<Item = &'a Member>,
    rank: impl Fn(&Member) -> R,
) -> Shortlist<'a> {
    let (mut best, mut lowest) = (Shortlist::new(), None);
    for member in members {
        let rank = Some(rank(member));
        if lowest.is_none() || rank < lowest {
            best.clear();
            best.push(member);
            lowest = rank;
        } else if rank == lowest {
            best.push(member);
        }
    }
    best
}

fn at_random<'a>(members: &[&'a Member]) -> Option<&'a Member> {
    let total: i64 = members.iter().map(|member| member.weight()).sum();
    let mut left = fastrand::i64(0..total.max(1));
    members.iter().copied().find(|member| {
        left -= member.weight();
        left < 0
    })
}

/// Smooth weighted round robin: all earn their weight, and the richest pays for the round.
fn in_turn<'a>(members: &[&'a Member]) -> Option<&'a Member> {
    let total: i64 = members.iter().map(|member| member.weight()).sum();
    let earn =
        |member: &&Member| member.credit.fetch_add(member.weight(), Relaxed) + member.weight();
    let richest = members.iter().copied().max_by_key(earn)?;
    richest.credit.fetch_sub(total, Relaxed);
    Some(richest)
}
