//! The tables, with a row for each peer and a column for each workload.

use super::{BODIES, CONNECTIONS, entrants, figure, workloads};
use crate::results::{Results, Series};
use crate::workload::Workload;

pub fn all(results: &Results) -> String {
    const STANDARD: &[&str] = &["1x1", "64x1", "1000x1", "4x64", "json", "64k"];
    const OTHERS: &[&str] = &["tls", "file-64k", "file-1m", "dubbo-64x1", "dubbo-4x64"];
    const CORES: &[&str] = &["64x1", "two-64x1", "4x64", "two-4x64"];

    let title = |workload: &Workload| workload.title.to_owned();
    let with_rate = |workload: &Workload| {
        let rate = figure(workload.rate.unwrap_or_default().into());
        format!("{} at {rate}/s", workload.title)
    };
    let plain = |names, cell| table(results, names, title, cell);
    let parts = [
        "### CPU per request",
        "Microseconds of server CPU, and in brackets the multiple of the floor's.",
        "![CPU per request of each server in four workloads](cpu.svg)",
        &plain(STANDARD, cost),
        "The floor serves none of the following, so the multiples are of ringwire on `uring`.",
        &plain(OTHERS, cost),
        "### Requests a second",
        &plain(STANDARD, throughput),
        &plain(OTHERS, throughput),
        "### Latency at equal load",
        "p50 / p99 / p99.9 in microseconds, counted from each call's scheduled time.",
        &table(results, STANDARD, with_rate, latency),
        &table(
            results,
            &["tls", "file-64k", "dubbo-4x64"],
            with_rate,
            latency,
        ),
        "### Resident memory",
        "MiB at the end of the workload's last round.",
        &plain(
            &["4x64", "1000x1", "10000x1", "64k", "tls", "dubbo-4x64"],
            memory,
        ),
        "### More connections, larger bodies",
        "Microseconds of server CPU per request, and the multiple of the floor's. Bodies run at 4×2.",
        "![CPU per request as connections and bodies grow](growth.svg)",
        &plain(CONNECTIONS, cost),
        &plain(BODIES, cost),
        "### From one core to two",
        "Requests a second, and in brackets microseconds of server CPU per request. A server with two \
         cores\nshares them with the generator.",
        &plain(CORES, throughput_and_cost),
    ];
    parts.map(|part| format!("\n{part}\n")).concat()
}

type Cell = fn(&Series) -> Option<String>;

fn table(
    results: &Results,
    names: &[&str],
    heading: fn(&Workload) -> String,
    cell: Cell,
) -> String {
    let columns = workloads(names);
    let row = |first: &str, cell: &dyn Fn(&Workload) -> String| {
        let cells = Vec::from_iter(columns.iter().map(cell));
        format!("| {first} | {} |", cells.join(" | "))
    };
    let mut rows = vec![row("Server", &heading), row("---", &|_| "--:".into())];
    rows.extend(entrants(results, &columns).map(|peer| {
        row(peer.title, &|workload| match results.get(workload, peer) {
            Some(series) if series.error.is_some() => "failed".into(),
            series => series.and_then(cell).unwrap_or_default(),
        })
    }));
    rows.join("\n")
}

pub fn cost(series: &Series) -> Option<String> {
    let (cpu_us, ratio) = (series.cpu_us()?, series.ratio()?);
    Some(format!("{} ({}×)", figure(cpu_us), figure(ratio)))
}

pub fn throughput(series: &Series) -> Option<String> {
    series.per_second().map(figure)
}

pub fn latency(series: &Series) -> Option<String> {
    let percentiles = [
        series.latency(|latency| latency.p50_us)?,
        series.latency(|latency| latency.p99_us)?,
        series.latency(|latency| latency.p999_us)?,
    ];
    Some(percentiles.map(figure).join(" / "))
}

pub fn memory(series: &Series) -> Option<String> {
    (!series.rounds.is_empty()).then(|| figure(series.resident_mib))
}

fn throughput_and_cost(series: &Series) -> Option<String> {
    Some(format!(
        "{} ({})",
        throughput(series)?,
        figure(series.cpu_us()?)
    ))
}
