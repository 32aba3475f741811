//! The report as JSON.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::{PERCENTILES, Report, Series};
use crate::bench::rate::Rate;
use crate::bench::run::Run;
use crate::bench::sweep;
use crate::bench::tally::{Group, Histogram};

/// One result for a URL, and a list of them for our own servers.
pub fn render(report: &Report) -> Value {
    let mut results = report.sections.iter().flat_map(|section| {
        section.series.iter().map(|series| {
            let mut result = result(report, series);
            result["workload"] = json!(section.title);
            result[if report.local { "backend" } else { "target" }] = json!(series.name);
            result
        })
    });
    match report.local {
        true => json!({ "results": Vec::from_iter(results), "skipped": report.skipped }),
        false => results.next().unwrap_or_default(),
    }
}

fn result(report: &Report, series: &Series) -> Value {
    let mut result = figures(report.headline(series));
    if let Some(limit) = report.sweep {
        result["sweep"] = json!({
            "p99_limit_us": limit.as_nanos() as f64 / 1e3,
            "highest_rate": sweep::best(&series.runs, limit).and_then(|run| run.load.rate).map(Rate::number),
            "steps": Vec::from_iter(series.runs.iter().map(figures)),
        });
    }
    result
}

fn figures(run: &Run) -> Value {
    json!({
        "connections": run.load.connections,
        "depth": run.load.depth,
        "rate": run.load.rate.map(Rate::number),
        "duration_s": run.measured.as_secs_f64(),
        "scheduled": run.scheduled,
        "ok": run.tally.ok,
        "failed": run.tally.failed,
        "timed_out": run.tally.timed_out,
        "unsent": run.tally.unsent,
        "rps": run.rate(),
        "latency_us": percentiles(&run.latency),
        "service_us": percentiles(&run.tally.service),
        "replies": groups(&run.tally.replies),
        "errors": groups(&run.tally.errors),
        "warnings": run.warnings(),
        "server_cpu_us": run.server_cpu.map(|cpu| cpu.as_nanos() as f64 / 1e3),
        "generator": {
            "backend": run.backend,
            "cores": run.cores,
            "busy": run.busy,
            "lag_us": run.load.rate.map(|_| percentiles(&run.tally.lag)),
            "was_limit": run.generator_was_limit(),
        },
    })
}

fn percentiles(values: &Histogram) -> Value {
    let micros = |quantile| match values.is_empty() {
        true => 0.0,
        false => values.value_at_quantile(quantile) as f64 / 1e3,
    };
    let mut all = json!({ "count": values.len(), "mean": values.mean().round() / 1e3 });
    for (_, key, quantile) in PERCENTILES {
        all[key] = micros(quantile).into();
    }
    all
}

fn groups<K>(groups: &BTreeMap<K, Group>) -> Map<String, Value> {
    let entry = |group: &Group| json!({ "count": group.count, "example": group.example });
    groups
        .values()
        .map(|group| (group.label.clone(), entry(group)))
        .collect()
}
