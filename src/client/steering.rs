//! Where a protocol's own rules decide which endpoints suit a call, and what it says to each.

use std::time::Duration;

use smallvec::SmallVec;

use super::Endpoint;
use crate::Protocol;

/// It runs under the client's lock. An index is a place in the list that it was last given.
pub(crate) trait Steering<P: Protocol>: Send {
    fn enlist(&mut self, endpoints: &[Endpoint]);

    /// How well each endpoint suits a request, or why none does.
    fn rank(&mut self, request: &P::Request) -> Result<Ranks, &'static str>;

    /// `timeout` is what the call has left, and `is_own` tells whether that is settled. An address that is
    /// not on the list has no index.
    fn adapt(
        &self,
        request: &P::Request,
        index: Option<usize>,
        timeout: Duration,
        is_own: bool,
    ) -> Adapted<P>;
}

/// One for each endpoint, and `None` for those that must not get the call. Empty if all suit alike.
pub(crate) type Ranks = SmallVec<[Option<Rank>; 8]>;

/// Lower is better in both.
#[derive(Clone, Copy, Default)]
pub(crate) struct Rank {
    /// A call stays within the best tier that has a working endpoint, even when it is tried again.
    pub(crate) tier: u8,
    /// Decides in place of the balancing, among endpoints that are otherwise equal.
    pub(crate) distance: u32,
}

/// What differs for one endpoint.
pub(crate) struct Adapted<P: Protocol> {
    pub(crate) request: Option<P::Request>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) retries: Option<u32>,
    /// Whether the request tells how much time is left.
    pub(crate) counts_down: bool,
}

pub(super) fn rank_at(ranks: &[Option<Rank>], index: usize) -> Option<Rank> {
    ranks.get(index).copied().unwrap_or(Some(Rank::default()))
}
