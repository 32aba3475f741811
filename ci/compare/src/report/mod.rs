//! Turns the results into the tables and the chart of docs/performance.md.

mod chart;
mod table;

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result, ensure};

use crate::peer::{self, Peer};
use crate::results::{Results, Series};
use crate::workload::{self, Workload};

/// Writes under target/compare, and also under docs once every peer has a series for every workload.
pub fn write(results: &Results) -> Result<()> {
    let mut settings = BTreeSet::new();
    let mut notes = String::new();
    let (mut missing, mut failed) = (0, 0);
    for workload in workload::ALL {
        for peer in peer::ALL.iter().filter(|peer| peer.serves(workload)) {
            let Some(series) = results.get(workload, peer) else {
                missing += 1;
                continue;
            };
            settings.insert(series.setting.as_str());
            failed += usize::from(series.error.is_some());
            for caveat in caveats(series) {
                notes += &format!("- {} in `{}`: {caveat}.\n", peer.title, workload.name);
            }
        }
    }
    let mut section = Vec::from_iter(settings).join("\n\n") + "\n" + &table::all(results);
    if !notes.is_empty() {
        section += &format!("\nCaveats of this run:\n\n{notes}");
    }

    let chart = chart::headline(results);
    fs::write("target/compare/cpu.svg", &chart)?;
    fs::write("target/compare/report.md", &section)?;
    ensure!(
        failed == 0,
        "{failed} series failed; see the caveats in target/compare/report.md"
    );
    if missing > 0 {
        eprintln!("Wrote target/compare/report.md. The docs wait for {missing} more series.");
    } else {
        let page = fs::read_to_string(PAGE)?;
        let (before, rest) = page
            .split_once(BEGIN)
            .context("the page has no opening mark")?;
        let (_, after) = rest
            .split_once(END)
            .context("the page has no closing mark")?;
        fs::write(PAGE, format!("{before}{BEGIN}\n\n{section}\n{END}{after}"))?;
        fs::write("docs/cpu.svg", chart)?;
        eprintln!("Wrote {PAGE} and its chart.");
    }
    Ok(())
}

/// One line for the terminal.
pub fn summary(series: &Series) -> String {
    let figures = [
        (series.cpu_us(), " µs"),
        (series.ratio(), "×"),
        (series.resident_mib, " MiB"),
    ];
    let figures = figures
        .into_iter()
        .filter_map(|(value, unit)| Some(figure(value?) + unit));
    Vec::from_iter(figures.chain(caveats(series))).join("; ")
}

fn caveats(series: &Series) -> impl Iterator<Item = String> {
    let refused: u64 = series.rounds.iter().map(|round| round.tally.refused).sum();
    let plain = |error: &String| error.replace(|c: char| c.is_control() || c == '`', " ");
    let all = [
        (series.error.as_ref()).map(|error| format!("failed with `{}`", plain(error))),
        (series.unsettled).then(|| "the JVM had not settled when its warm-up ended".into()),
        (refused > 0).then(|| format!("it refused {refused} calls, which do not count")),
    ];
    all.into_iter().flatten()
}

fn workloads(names: &[&str]) -> Vec<Workload> {
    let find = |name: &&str| Workload::named(name).expect("the report names known workloads");
    names.iter().map(find).collect()
}

/// Those that have a series for any of the workloads.
fn entrants<'a>(
    results: &'a Results,
    workloads: &'a [Workload],
) -> impl Iterator<Item = &'static Peer> {
    let has_run = |peer: &&Peer| {
        workloads
            .iter()
            .any(|workload| results.get(workload, peer).is_some())
    };
    peer::ALL.iter().filter(has_run)
}

/// Three significant digits.
fn figure(value: f64) -> String {
    let magnitude = value.max(0.1).log10().floor() as i32;
    if magnitude < 3 {
        return format!("{value:.*}", (2 - magnitude) as usize);
    }
    let step = 10f64.powi(magnitude - 2);
    let mut digits = ((value / step).round() * step).to_string();
    for at in (1..digits.len() - 2).rev().step_by(3) {
        digits.insert(at, ',');
    }
    digits
}

const PAGE: &str = "docs/performance.md";
const BEGIN: &str = "<!-- ci/compare.sh writes from here -->";
const END: &str = "<!-- to here -->";
