use std::ops::AddAssign;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::{Latency, RouteMetrics};
use crate::lock;
use crate::protocol::Refusal;
use crate::units::{Instant, now};

/// One route's counts on one core. Only a snapshot ever contends for the lock, and for one copy.
#[derive(Default)]
pub(crate) struct Meter(Mutex<Counts>);

#[derive(Clone, Default)]
struct Counts {
    tally: Tally,
    /// The times of requests that did not wait, which therefore cost one sample and not three.
    at_once: Option<Latency>,
    /// For the others: in all, waiting and handling.
    delayed: Option<Box<[Latency; 3]>>,
}

impl Meter {
    /// Each request is taken to have waited for the tally's mean.
    pub(crate) fn record(&self, tally: Tally, latency: Duration) {
        let (counts, requests) = (&mut *lock(&self.0), tally.requests);
        counts.tally += tally;
        if tally.waited_us == 0 {
            return counts
                .at_once
                .get_or_insert_default()
                .record(latency, requests);
        }
        let waited = Duration::from_micros(tally.waited_us / requests).min(latency);
        let parts = counts.delayed.get_or_insert_default().iter_mut();
        for (samples, time) in parts.zip([latency, waited, latency - waited]) {
            samples.record(time, requests);
        }
    }

    pub(crate) fn snapshot(
        &self,
        protocol: &'static str,
        route: String,
        core: usize,
    ) -> RouteMetrics {
        let Counts {
            tally,
            at_once,
            delayed,
        } = lock(&self.0).clone();
        let [mut latency, mut waiting, mut handling] = *delayed.unwrap_or_default();
        if let Some(at_once) = at_once {
            latency.merge(&at_once);
            waiting.record(Duration::ZERO, at_once.count());
            handling.merge(&at_once);
        }
        RouteMetrics {
            protocol,
            route,
            core,
            requests: tally.requests,
            failed: tally.failed,
            refused: tally.refused,
            bytes_received: tally.bytes_received,
            bytes_sent: tally.bytes_sent,
            latency,
            waiting,
            handling,
        }
    }
}

/// Records replies in a row together, if their requests came to one route in one read. They leave
/// together too, so one look at the clock and one lock will do for all.
#[derive(Default)]
pub(crate) struct Recorder(Option<(Arc<Meter>, Instant, Tally)>);

impl Recorder {
    /// Where to count a reply. [`Self::flush`] must follow before it is sent.
    #[inline(always)]
    pub(crate) fn tally(&mut self, meter: &Arc<Meter>, arrived: Instant) -> &mut Tally {
        if (self.0.as_ref()).is_some_and(|run| !Arc::ptr_eq(&run.0, meter) || run.1 != arrived) {
            self.flush();
        }
        let first = || (meter.clone(), arrived, Tally::default());
        &mut self.0.get_or_insert_with(first).2
    }

    /// Returns the time, if it had to be read.
    pub(crate) fn flush(&mut self) -> Option<Instant> {
        let ((meter, arrived, tally), now) = (self.0.take()?, now());
        meter.record(tally, now - arrived);
        Some(now)
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    requests: u64,
    failed: u64,
    refused: u64,
    bytes_received: u64,
    bytes_sent: u64,
    /// Together, before their handlers began.
    waited_us: u64,
}

impl Tally {
    #[inline(always)]
    pub(crate) fn add_wait(&mut self, micros: u64) -> &mut Self {
        self.waited_us += micros;
        self
    }

    /// Adds one request.
    #[inline(always)]
    pub(crate) fn count(&mut self, received: usize, sent: usize, refusal: Option<Refusal>) {
        self.requests += 1;
        self.bytes_received += received as u64;
        self.bytes_sent += sent as u64;
        match refusal {
            None => {}
            Some(refusal) if refusal.is_failure() => self.failed += 1,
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
