//! The tables, with a row for each workload and a column for each peer.

use super::{entrants, figure, workloads};
use crate::peer::{BASELINE, Peer};
use crate::results::{Results, Series};

pub fn all(results: &Results) -> String {
    let cpu = |peer: &Peer, series: &Series| match peer.name == BASELINE.name {
        true => Some(format!("**{} µs**", figure(series.cpu_us()?))),
        false => Some(format!("{}×", figure(series.ratio()?))),
    };
    let memory = |_: &Peer, series: &Series| series.resident_mib.map(figure);
    let tables = [
        table(results, "CPU per RocketMQ request", ROCKETMQ, cpu),
        table(results, "CPU per Dubbo request", DUBBO, cpu),
        table(
            results,
            "Resident MiB",
            &["4x64", "10000x1", "dubbo"],
            memory,
        ),
    ];
    tables.map(|table| format!("\n{table}\n")).concat()
}

fn table(
    results: &Results,
    title: &str,
    names: &[&str],
    cell: fn(&Peer, &Series) -> Option<String>,
) -> String {
    let workloads = workloads(names);
    let peers = Vec::from_iter(entrants(results, &workloads));
    let row = |first: &str, cell: &dyn Fn(&Peer) -> String| {
        let cells = Vec::from_iter(peers.iter().copied().map(cell));
        format!("| {first} | {} |", cells.join(" | "))
    };
    let mut rows = vec![
        row(title, &|peer| peer.title.into()),
        row("---", &|_| "--:".into()),
    ];
    rows.extend(workloads.iter().map(|workload| {
        let title = format!("{}, {}", workload.title, workload.shape());
        row(&title, &|peer| match results.get(workload, peer) {
            Some(series) if series.error.is_some() => "failed".into(),
            series => series.and_then(|it| cell(peer, it)).unwrap_or_default(),
        })
    }));
    rows.join("\n")
}

#[rustfmt::skip]
const ROCKETMQ: &[&str] = &[
    "fields", "wait", "pool", "json",
    "4x64", "1x1", "64x1", "1000x1", "10000x1",
    "tls", "4k", "64k", "4m", "file-64k", "file-1m",
];
const DUBBO: &[&str] = &["dubbo", "dubbo-64x1", "dubbo-wait", "dubbo-pool"];
