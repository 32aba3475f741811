//! What was measured, and the forms that it is written in.

mod chart;
mod hdr;
mod html;
mod json;
mod terminal;

use std::fs::{self, OpenOptions};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;

use super::rate::Rate;
use super::run::Run;
use super::sweep;
use crate::flags::misuse;
use crate::text;

#[derive(Default)]
pub struct Report {
    pub subject: String,
    /// Whether the servers are our own, one for each back end.
    pub local: bool,
    /// The limit on p99, if each series is a sweep.
    pub sweep: Option<Duration>,
    pub sections: Vec<Section>,
    /// Why back ends were left out.
    pub skipped: Vec<String>,
}

impl Report {
    /// Adds to the last section, leaving neither empty.
    pub fn add(&mut self, series: Series) {
        if let Some(section) = self.sections.last_mut().filter(|_| !series.runs.is_empty()) {
            section.series.push(series);
        }
        self.sections.retain(|section| !section.series.is_empty());
    }

    pub fn series(&self) -> impl Iterator<Item = &Series> {
        self.sections.iter().flat_map(|section| &section.series)
    }

    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.series().flat_map(|series| &series.runs)
    }

    /// The run that stands for a series: the best step of a sweep, or else the last.
    fn headline<'a>(&self, series: &'a Series) -> &'a Run {
        let best = self
            .sweep
            .and_then(|limit| sweep::best(&series.runs, limit));
        best.unwrap_or(&series.runs[series.runs.len() - 1])
    }

    /// What the sweep of a series found.
    fn finding(&self, series: &Series) -> Option<String> {
        let limit = text::time(self.sweep?);
        let best = sweep::best(&series.runs, self.sweep?).and_then(|run| run.load.rate);
        let mut finding = match best {
            Some(rate) => format!("{rate} calls/s is the highest rate with p99 under {limit}"),
            None => format!("no rate kept p99 under {limit}"),
        };
        let above = series.runs.iter().filter(|run| run.load.rate > best);
        if above
            .min_by_key(|run| run.load.rate)
            .is_some_and(Run::generator_was_limit)
        {
            finding += "; above it the generator was a limit, so the server may do more";
        }
        Some(format!("{}: {finding}", series.name))
    }

    /// A heading, and a row for each run of a section.
    fn figures(&self, section: &Section) -> Vec<Vec<String>> {
        let mut heading = vec!["", "calls/s", "p50", "p99", "p99.9", "max", "not ok"];
        heading.extend(self.local.then_some("server CPU/call"));
        let mut rows = vec![heading.into_iter().map(String::from).collect()];
        for series in &section.series {
            let mut runs: Vec<_> = series.runs.iter().collect();
            runs.sort_by_key(|run| run.load.rate);
            rows.extend(runs.into_iter().map(|run| self.row(&series.name, run)));
        }
        rows
    }

    fn row(&self, name: &str, run: &Run) -> Vec<String> {
        let name = match self.sweep.and(run.load.rate) {
            Some(rate) if self.local => format!("{name} at {rate}/s"),
            Some(rate) => format!("at {rate}/s"),
            None => name.into(),
        };
        let mark = if run.generator_was_limit() { " *" } else { "" };
        let mut row = vec![name + mark, Rate::about(run.rate()).to_string()];
        row.extend(
            [0.5, 0.99, 0.999, 1.0].map(|quantile| match run.latency.is_empty() {
                true => "-".into(),
                false => text::nanos(run.latency.value_at_quantile(quantile) as f64),
            }),
        );
        row.push(text::count(run.scheduled - run.tally.ok));
        row.extend(
            self.local
                .then(|| run.server_cpu.map_or("-".into(), text::time)),
        );
        row
    }

    /// What goes under the last table.
    fn footnotes(&self) -> Vec<String> {
        let skipped = self
            .skipped
            .iter()
            .map(|why| format!("Skipped, because {why}."));
        let marked = "* The generator was a limit: out of CPU, or late. The server may do better.";
        let marked = self
            .runs()
            .any(Run::generator_was_limit)
            .then(|| marked.into());
        marked.into_iter().chain(skipped).collect()
    }
}

/// One workload.
pub struct Section {
    pub title: String,
    pub series: Vec<Series>,
}

/// One server under one workload: a single run, or the steps of a sweep.
pub struct Series {
    pub name: String,
    pub runs: Vec<Run>,
}

/// Where a report goes.
pub struct Outputs {
    json: bool,
    hdr: Option<PathBuf>,
    html: Option<PathBuf>,
}

impl Outputs {
    /// Finds out now, not after the run, whether the files can be written, and leaves them as is.
    pub fn check(json: bool, hdr: Option<PathBuf>, html: Option<PathBuf>) -> anyhow::Result<Self> {
        for path in hdr.iter().chain(&html) {
            let existed = path.symlink_metadata().is_ok();
            let opened = OpenOptions::new().append(true).create(true).open(path);
            opened.map_err(|error| misuse(format!("cannot write {}: {error}", path.display())))?;
            if !existed {
                fs::remove_file(path)?;
            }
        }
        Ok(Self { json, hdr, html })
    }

    pub fn write(&self, report: &Report) -> anyhow::Result<()> {
        text::emit(match self.json {
            true => text::json(json::render(report)),
            false => terminal::render(report),
        })?;
        let save = |path: &Path, content: Vec<u8>| {
            fs::write(path, content).with_context(|| format!("cannot write {}", path.display()))
        };
        if let Some(path) = &self.hdr {
            save(path, hdr::render(report)?)?;
        }
        if let Some(path) = &self.html {
            save(path, html::render(report)?.into())?;
        }
        Ok(())
    }
}

/// The percentiles that reports list, by their names in text and in JSON.
const PERCENTILES: [(&str, &str, f64); 8] = [
    ("min", "min", 0.0),
    ("p50", "p50", 0.5),
    ("p75", "p75", 0.75),
    ("p90", "p90", 0.9),
    ("p99", "p99", 0.99),
    ("p99.9", "p999", 0.999),
    ("p99.99", "p9999", 0.9999),
    ("max", "max", 1.0),
];
