//! What became of the calls. Each core keeps its own tally, and they are merged at the end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ringwire::{CallError, CallErrorKind};

use crate::request::Reply;
use crate::text;

/// Nanoseconds, to three digits.
pub type Histogram = hdrhistogram::Histogram<u64>;

/// The measured part of a run, which all cores share.
#[derive(Clone, Copy)]
pub struct Window {
    pub start: Instant,
    pub end: Instant,
}

pub struct Tally {
    pub ok: u64,
    pub failed: u64,
    pub timed_out: u64,
    pub unsent: u64,
    /// By code.
    pub replies: BTreeMap<i32, Group>,
    /// By cause.
    pub errors: BTreeMap<String, Group>,
    /// By the time of the outcome. The last one takes all that ended after the window.
    pub intervals: Vec<Interval>,
    pub interval: Duration,
    /// From sending to the outcome.
    pub service: Histogram,
    /// How late the generator was with calls that it had room for.
    pub lag: Histogram,
    /// When the first and the last success came.
    pub successes: Option<(Instant, Instant)>,
}

impl Tally {
    /// Allocates now, so that recording does not have to.
    pub fn new(duration: Duration) -> Self {
        let interval = (duration / 100).max(Duration::from_millis(100));
        let intervals = duration.as_nanos().div_ceil(interval.as_nanos()) as usize + 1;
        let latency = histogram();
        Self {
            ok: 0,
            failed: 0,
            timed_out: 0,
            unsent: 0,
            replies: BTreeMap::new(),
            errors: BTreeMap::new(),
            intervals: vec![Interval { ok: 0, latency }; intervals],
            interval,
            service: histogram(),
            lag: histogram(),
            successes: None,
        }
    }

    /// From the scheduled time to the outcome, for the whole run.
    pub fn latency(&self) -> Histogram {
        let mut all = histogram();
        self.intervals.iter().for_each(|part| all += &part.latency);
        all
    }

    pub fn merge(&mut self, other: Self) {
        self.ok += other.ok;
        self.failed += other.failed;
        self.timed_out += other.timed_out;
        self.unsent += other.unsent;
        merge_groups(&mut self.replies, other.replies);
        merge_groups(&mut self.errors, other.errors);
        for (ours, theirs) in self.intervals.iter_mut().zip(other.intervals) {
            ours.ok += theirs.ok;
            ours.latency += theirs.latency;
        }
        self.service += other.service;
        self.lag += other.lag;
        let spans = self.successes.into_iter().chain(other.successes);
        self.successes = spans.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    }
}

/// Outcomes of one kind.
pub struct Group {
    pub label: String,
    pub expected: bool,
    pub count: u64,
    /// The text of the first, escaped.
    pub example: String,
}

impl Group {
    pub fn row(&self) -> Vec<String> {
        vec![
            self.label.clone(),
            text::count(self.count),
            self.example.clone(),
        ]
    }
}

#[derive(Clone)]
pub struct Interval {
    pub ok: u64,
    pub latency: Histogram,
}

/// What one core shows of itself while it runs, warm-up included.
#[derive(Default)]
pub struct Gauges {
    pub ok: AtomicU64,
    pub not_ok: AtomicU64,
    /// Of the last interval, in nanoseconds.
    pub p99: AtomicU64,
}

/// Fills one core's tally.
pub struct Recorder {
    tally: Tally,
    window: Window,
    expected: Vec<i32>,
    gauges: Arc<Gauges>,
    current: usize,
    current_end: Instant,
}

impl Recorder {
    pub fn new(tally: Tally, window: Window, expected: Vec<i32>, gauges: Arc<Gauges>) -> Self {
        Self {
            current: 0,
            current_end: window.start + tally.interval,
            tally,
            window,
            expected,
            gauges,
        }
    }

    /// A call belongs to the warm-up or to the run by the time it was `due`.
    ///
    /// Calls that ran out of time stay in the latency. Other failures do not, or a server could
    /// improve its figures by refusing quickly.
    pub fn record(&mut self, [due, sent, now]: [Instant; 3], outcome: &Result<Reply, CallError>) {
        let ok = outcome
            .as_ref()
            .is_ok_and(|reply| self.expected.contains(&reply.code()));
        let gauge = if ok {
            &self.gauges.ok
        } else {
            &self.gauges.not_ok
        };
        gauge.store(gauge.load(Relaxed) + 1, Relaxed);
        if due < self.window.start {
            return;
        }
        match outcome {
            Ok(reply) => self.count_reply(reply, ok),
            Err(error) => self.count_error(error.kind().to_string(), 1, || error.to_string()),
        }
        let tally = &mut self.tally;
        match outcome.as_ref().map_err(CallError::kind) {
            Ok(_) if ok => {
                tally.ok += 1;
                tally.successes.get_or_insert((now, now)).1 = now;
            }
            Err(CallErrorKind::TimedOut) => tally.timed_out += 1,
            Err(CallErrorKind::TooManyRequests) => tally.unsent += 1,
            _ => return tally.failed += 1,
        }
        sample(&mut tally.service, now - sent, 1);
        let interval = self.interval(now);
        interval.ok += u64::from(ok);
        sample(&mut interval.latency, now - due, 1);
    }

    /// Calls that were still waiting for their turn when their timeout was over.
    pub fn expire(&mut self, calls: u64, timeout: Duration, now: Instant) {
        if calls > 0 {
            self.skip(
                calls,
                "no turn in time",
                "it was still waiting when its timeout was over",
            );
            sample(&mut self.interval(now).latency, timeout, calls);
        }
    }

    pub fn skip(&mut self, calls: u64, cause: &str, explanation: &str) {
        if calls > 0 {
            self.tally.unsent += calls;
            self.gauges.not_ok.fetch_add(calls, Relaxed);
            self.count_error(cause.into(), calls, || explanation.into());
        }
    }

    pub fn lagged(&mut self, lag: Duration, calls: u64) {
        sample(&mut self.tally.lag, lag, calls);
    }

    pub fn take(&mut self) -> Tally {
        std::mem::replace(&mut self.tally, Tally::new(Duration::ZERO))
    }

    fn count_reply(&mut self, reply: &Reply, expected: bool) {
        let (replies, code) = (&mut self.tally.replies, reply.code());
        if replies.len() >= MAX_CODES && !expected && !replies.contains_key(&code) {
            return self.count_error("other codes".into(), 1, || reply.label());
        }
        let group = replies.entry(code).or_insert_with(|| Group {
            label: reply.label(),
            expected,
            count: 0,
            example: text::excerpt(&reply.complaint().unwrap_or_default()),
        });
        group.count += 1;
    }

    fn count_error(&mut self, cause: String, calls: u64, example: impl FnOnce() -> String) {
        let group = self
            .tally
            .errors
            .entry(cause)
            .or_insert_with_key(|cause| Group {
                label: cause.clone(),
                expected: false,
                count: 0,
                example: text::excerpt(&example()),
            });
        group.count += calls;
    }

    fn interval(&mut self, now: Instant) -> &mut Interval {
        let intervals = &mut self.tally.intervals;
        while now >= self.current_end && self.current + 1 < intervals.len() {
            let p99 = intervals[self.current].latency.value_at_quantile(0.99);
            self.gauges.p99.store(p99, Relaxed);
            self.current += 1;
            self.current_end += self.tally.interval;
        }
        &mut intervals[self.current]
    }
}

/// Has room for a tenth of a second, and grows for anything longer.
fn histogram() -> Histogram {
    let mut histogram =
        Histogram::new_with_bounds(8, 100_000_000, 3).expect("the bounds are valid");
    histogram.auto(true);
    histogram
}

fn sample(histogram: &mut Histogram, time: Duration, count: u64) {
    let nanos = time.as_nanos().min(1 << 60) as u64;
    let recorded = histogram.record_n(nanos, count);
    recorded.expect("a histogram that grows takes any value");
}

fn merge_groups<K: Ord>(ours: &mut BTreeMap<K, Group>, theirs: BTreeMap<K, Group>) {
    for (key, group) in theirs {
        let count = group.count;
        let entry = ours.entry(key);
        entry
            .and_modify(|ours| ours.count += count)
            .or_insert(group);
    }
}

/// A server cannot grow the table of codes beyond this.
const MAX_CODES: usize = 32;
