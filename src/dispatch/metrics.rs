use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hdrhistogram::Histogram;

use super::Host;
use crate::protocol::Refusal;
use crate::units::nanos;
use crate::{PoolMetrics, lock};

/// A snapshot of a server or client. Counts are totals since it started.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Metrics {
    /// By core.
    pub cores: Vec<CoreMetrics>,
    /// For each route and core that has answered a request.
    pub routes: Vec<RouteMetrics>,
    /// The workers, and the pools that routes name.
    pub pools: Vec<PoolMetrics>,
    /// Connections accepted or made.
    pub connections_opened: u64,
    /// Connections ended, by a fixed word for the reason. `probe` is a peer that left without a
    /// word, and `cap` one that the connection cap turned away.
    pub connections_closed: BTreeMap<&'static str, u64>,
    /// Replies that matched no call, usually because it had timed out.
    pub unmatched_replies: u64,
    /// Bytes that count against the memory budget: partial frames, unanswered requests and unsent
    /// output.
    pub memory_bytes: usize,
}

/// One core's part of [`Metrics`]. Buffers are the core's own, whoever uses them.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CoreMetrics {
    /// Open connections.
    pub connections: usize,
    /// Our calls that await their outcome.
    pub pending_calls: usize,
    /// The peers' requests that await their replies.
    pub unanswered_requests: usize,
    /// Bytes of buffers that are offered to the kernel or hold partial frames.
    pub receiving_buffer_bytes: usize,
    /// Bytes of buffers that views kept by handlers and callers keep alive.
    pub pinned_buffer_bytes: usize,
    /// Bytes of buffers that are ready for reuse.
    pub idle_buffer_bytes: usize,
}

/// The answered requests of one route on one core.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RouteMetrics {
    /// The protocol's name.
    pub protocol: &'static str,
    /// The route's key. Requests that match none are under `(fallback)` or `(unsupported)`, so
    /// peers cannot add names.
    pub route: String,
    /// The core.
    pub core: usize,
    /// All requests, one-way ones included.
    pub requests: u64,
    /// Those with no route, a handler that failed or a reply that could not be sent.
    pub failed: u64,
    /// Those turned away as busy, or sent elsewhere during a drain.
    pub refused: u64,
    /// The bytes of the requests.
    pub bytes_received: u64,
    /// The bytes of the replies.
    pub bytes_sent: u64,
    /// From reading a request to queueing its reply. Requests that are answered at once are timed
    /// together with the others of the same read, since their replies leave together.
    pub latency: Latency,
}

/// An HDR histogram of durations, exact to 1%.
#[derive(Clone, Debug)]
pub struct Latency {
    nanos: Histogram<u64>,
    total: Duration,
}

impl Latency {
    /// The duration that this fraction of the samples, such as `0.99`, does not exceed.
    pub fn quantile(&self, fraction: f64) -> Duration {
        Duration::from_nanos(self.nanos.value_at_quantile(fraction))
    }

    /// The number of samples.
    pub fn count(&self) -> u64 {
        self.nanos.len()
    }

    /// Their sum.
    pub fn total(&self) -> Duration {
        self.total
    }

    /// Adds the samples of another, such as the same route's on another core.
    pub fn merge(&mut self, other: &Self) {
        // Only a histogram that may not grow can refuse.
        _ = self.nanos.add(&other.nanos);
        self.total = self.total.saturating_add(other.total);
    }
}

impl Default for Latency {
    fn default() -> Self {
        Self {
            nanos: Histogram::new(2).expect("two digits are within the allowed precision"),
            total: Duration::ZERO,
        }
    }
}

impl Host {
    pub(crate) fn metrics(&self) -> Metrics {
        let cores = self.runtime.all_cores().iter().map(|core| {
            let buffers = core.buffer_use();
            CoreMetrics {
                receiving_buffer_bytes: buffers.receiving,
                pinned_buffer_bytes: buffers.pinned,
                idle_buffer_bytes: buffers.idle,
                ..CoreMetrics::default()
            }
        });
        let mut cores: Vec<CoreMetrics> = cores.collect();
        for channel in self.all_channels() {
            let core = &mut cores[channel.core().index];
            core.connections += usize::from(channel.close_reason().is_none());
            core.pending_calls += channel.0.pending_calls.load(Relaxed);
            core.unanswered_requests += channel.0.unanswered.load(Relaxed);
        }
        let mut pools = vec![self.workers.clone()];
        for pool in self.services.iter().flat_map(|service| service.pools()) {
            if !pools.iter().any(|known| known.is_same(&pool)) {
                pools.push(pool);
            }
        }
        Metrics {
            cores,
            routes: self
                .services
                .iter()
                .flat_map(|s| s.route_metrics())
                .collect(),
            pools: pools.iter().map(|pool| pool.metrics()).collect(),
            connections_opened: self.opened.load(Relaxed),
            connections_closed: lock(&self.closed).clone(),
            unmatched_replies: self.unmatched_replies.load(Relaxed),
            memory_bytes: self.memory_held(),
        }
    }
}

/// One route's counts on one core. Only a snapshot ever contends for the lock, and for one copy.
#[derive(Default)]
pub(super) struct Meter(Mutex<(Tally, Option<Latency>)>);

impl Meter {
    pub(super) fn record(&self, tally: Tally, latency: Duration) {
        let (total, samples) = &mut *lock(&self.0);
        let samples = samples.get_or_insert_default();
        *total += tally;
        _ = samples.nanos.record_n(nanos(latency), tally.requests);
        let spent = latency.saturating_mul(tally.requests as u32);
        samples.total = samples.total.saturating_add(spent);
    }

    /// Records a deferred reply together with its like: those of one read that come back in one turn.
    /// [`Self::flush`] must follow before the replies are sent.
    pub(super) fn record_soon(self: &Arc<Self>, tally: Tally, latency: Duration) {
        HELD.with_borrow_mut(|held| match held {
            Some((meter, total, same)) if Arc::ptr_eq(meter, self) && *same == latency => {
                *total += tally;
            }
            _ => Self::record_held(held.replace((self.clone(), tally, latency))),
        });
    }

    #[inline]
    pub(super) fn flush() {
        Self::record_held(HELD.take());
    }

    #[inline]
    fn record_held(held: Option<Held>) {
        if let Some((meter, tally, latency)) = held {
            meter.record(tally, latency);
        }
    }

    pub(super) fn snapshot(
        &self,
        protocol: &'static str,
        route: String,
        core: usize,
    ) -> RouteMetrics {
        let (tally, latency) = lock(&self.0).clone();
        RouteMetrics {
            protocol,
            route,
            core,
            requests: tally.requests,
            failed: tally.failed,
            refused: tally.refused,
            bytes_received: tally.bytes_received,
            bytes_sent: tally.bytes_sent,
            latency: latency.unwrap_or_default(),
        }
    }
}

type Held = (Arc<Meter>, Tally, Duration);

thread_local! {
    static HELD: RefCell<Option<Held>> = const { RefCell::new(None) };
}

#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    requests: u64,
    pub(super) failed: u64,
    refused: u64,
    bytes_received: u64,
    pub(super) bytes_sent: u64,
}

impl Tally {
    /// Adds one request.
    #[inline]
    pub(super) fn count(&mut self, received: usize, sent: usize, refusal: Option<Refusal>) {
        self.requests += 1;
        self.bytes_received += received as u64;
        self.bytes_sent += sent as u64;
        match refusal {
            None => {}
            Some(Refusal::Unsupported | Refusal::Failed | Refusal::BadReply) => self.failed += 1,
            Some(_) => self.refused += 1,
        }
    }
}

impl AddAssign for Tally {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.failed += other.failed;
        self.refused += other.refused;
        self.bytes_received += other.bytes_received;
        self.bytes_sent += other.bytes_sent;
    }
}
