//! [`Metrics`] in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt;

use self::Kind::{Counter, Gauge, Untyped};
use super::{Latency, Metrics};
use crate::log::Escaped;

impl Metrics {
    /// The snapshot in Prometheus's text format, to be served as `text/plain; version=0.0.4`.
    ///
    /// Latency is given by route, for all cores together, because quantiles cannot be added up later.
    pub fn to_prometheus(&self) -> String {
        let mut page = Page::default();
        page.totals(self);
        page.cores(self);
        page.routes(self);
        page.latencies(self);
        page.pools(self);
        page.to_string()
    }
}

/// The samples, by metric name.
#[derive(Default)]
struct Page(BTreeMap<&'static str, Family>);

#[rustfmt::skip]
impl Page {
    fn totals(&mut self, all: &Metrics) {
        self.add(&[], &[
            (Counter, "connections_opened", "Connections accepted or made", all.connections_opened as f64),
            (Counter, "unmatched_replies", "Replies that matched no call", all.unmatched_replies as f64),
            (Gauge, "memory_bytes", "Bytes that count against the memory budget", all.memory_bytes as f64),
        ]);
        for (reason, &count) in &all.connections_closed {
            self.add(&[("reason", reason)], &[
                (Counter, "connections_closed", "Connections ended", count as f64),
            ]);
        }
    }

    fn cores(&mut self, all: &Metrics) {
        for (index, core) in all.cores.iter().enumerate() {
            self.add(&[("core", &index)], &[
                (Gauge, "connections", "Open connections", core.connections as f64),
                (Gauge, "pending_calls", "Our calls that await their outcome", core.pending_calls as f64),
                (Gauge, "unanswered_requests", "Requests that await their replies", core.unanswered_requests as f64),
            ]);
            for (state, bytes) in [
                ("receiving", core.receiving_buffer_bytes),
                ("pinned", core.pinned_buffer_bytes),
                ("idle", core.idle_buffer_bytes),
            ] {
                self.add(&[("core", &index), ("state", &state)], &[
                    (Gauge, "buffer_bytes", "Bytes of receive buffers", bytes as f64),
                ]);
            }
        }
    }

    fn routes(&mut self, all: &Metrics) {
        for route in &all.routes {
            self.add(&[("protocol", &route.protocol), ("route", &route.route), ("core", &route.core)], &[
                (Counter, "requests", "Requests answered, one-way ones included", route.requests as f64),
                (Counter, "requests_failed", "Requests with no route, or whose handler failed", route.failed as f64),
                (Counter, "requests_refused", "Requests answered busy or sent elsewhere", route.refused as f64),
                (Counter, "received_bytes", "Bytes of requests", route.bytes_received as f64),
                (Counter, "sent_bytes", "Bytes of replies", route.bytes_sent as f64),
            ]);
        }
    }

    /// The series of a summary, each as a metric of its own.
    fn latencies(&mut self, all: &Metrics) {
        let mut merged = BTreeMap::<_, Latency>::new();
        for route in &all.routes {
            merged.entry((route.protocol, &route.route)).or_default().merge(&route.latency);
        }
        for ((protocol, route), latency) in &merged {
            self.add(&[("protocol", protocol), ("route", route)], &[
                (Untyped, "request_duration_seconds_sum", "The time that all requests took", latency.total().as_secs_f64()),
                (Untyped, "request_duration_seconds_count", "Requests timed", latency.count() as f64),
            ]);
            for quantile in [0.5, 0.9, 0.99, 0.999, 1.0] {
                let seconds = latency.quantile(quantile).as_secs_f64();
                self.add(&[("protocol", protocol), ("route", route), ("quantile", &quantile)], &[
                    (Untyped, "request_duration_seconds", "From reading a request to queueing its reply", seconds),
                ]);
            }
        }
    }

    fn pools(&mut self, all: &Metrics) {
        for pool in &all.pools {
            self.add(&[("pool", &pool.name)], &[
                (Gauge, "pool_threads", "Threads alive", pool.threads as f64),
                (Gauge, "pool_active_jobs", "Jobs running", pool.active as f64),
                (Gauge, "pool_queued_jobs", "Jobs waiting", pool.queued as f64),
                (Counter, "pool_started_jobs", "Jobs taken from the queue", pool.started as f64),
                (Counter, "pool_rejected_jobs", "Jobs refused by a full pool", pool.rejected as f64),
                (Counter, "pool_expired_jobs", "Jobs refused for waiting too long", pool.expired as f64),
                (Counter, "pool_wait_seconds", "The time that started jobs spent in the queue", pool.waited.as_secs_f64()),
            ]);
        }
    }
}

impl Page {
    /// Samples with equal labels, as of two pools with one name, add up: a repeat would fail a scrape.
    fn add(&mut self, labels: &[(&'static str, &dyn fmt::Display)], samples: &[Sample]) {
        let labels: Labels = labels
            .iter()
            .map(|(key, value)| (*key, Escaped(value).to_string()))
            .collect();
        for &(kind, name, help, value) in samples {
            let family = self.0.entry(name).or_insert(Family {
                kind,
                help,
                series: BTreeMap::new(),
            });
            *family.series.entry(labels.clone()).or_default() += value;
        }
    }
}

impl fmt::Display for Page {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, family) in &self.0 {
            let (suffix, kind) = match family.kind {
                Counter => ("_total", "counter"),
                Gauge => ("", "gauge"),
                Untyped => ("", "untyped"),
            };
            let name = format!("ringwire_{name}{suffix}");
            writeln!(f, "# HELP {name} {}\n# TYPE {name} {kind}", family.help)?;
            for (labels, &value) in &family.series {
                let labels = match Vec::from_iter(labels.iter().map(label)).join(",") {
                    none if none.is_empty() => none,
                    list => format!("{{{list}}}"),
                };
                writeln!(f, "{name}{labels} {}", dtoa::Buffer::new().format(value))?;
            }
        }
        Ok(())
    }
}

/// The format also escapes line feeds, but [`Escaped`] has left none.
fn label((key, value): &(&str, String)) -> String {
    let value = value.replace('\\', r"\\").replace('"', r#"\""#);
    format!("{key}=\"{value}\"")
}

struct Family {
    kind: Kind,
    help: &'static str,
    series: BTreeMap<Labels, f64>,
}

#[derive(Clone, Copy)]
enum Kind {
    Counter,
    Gauge,
    Untyped,
}

type Labels = Vec<(&'static str, String)>;
/// A metric's type, name and help text, and a value.
type Sample = (Kind, &'static str, &'static str, f64);
