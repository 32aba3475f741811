//! The report as an HdrHistogram interval log.

use std::time::SystemTime;

use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};

use super::Report;

/// The latency of a single run has no tag, which is what tools read by default. Several runs are
/// tagged by workload number, server and rate.
pub fn render(report: &Report) -> anyhow::Result<Vec<u8>> {
    let started = report.runs().map(|run| run.started).min();
    #[expect(clippy::disallowed_methods, reason = "a log gives its date")]
    let started = started.unwrap_or_else(SystemTime::now);
    let (mut log, mut serializer) = (Vec::new(), V2DeflateSerializer::new());
    let mut writer = IntervalLogWriterBuilder::new()
        .add_comment("[Histogram log format version 1.3]")
        .add_comment("[Latency in nanoseconds, from ringwire bench]")
        .with_start_time(started)
        .with_base_time(started)
        .with_max_value_divisor(1e6)
        .begin_log_with(&mut log, &mut serializer)?;
    let several = report.runs().nth(1).is_some();
    for (section, number) in report.sections.iter().zip(1..) {
        writer.write_comment(&format!("[Workload {number}: {}]", section.title))?;
        for series in &section.series {
            for run in &series.runs {
                let mut tag = format!("{number}/{}", series.name.replace(',', "+"));
                tag.extend(run.load.rate.map(|rate| format!("/{}", rate.number())));
                let tag = Tag::new(&tag).filter(|_| several);
                let offset = run.started.duration_since(started)?;
                for (start, length, interval) in run.intervals() {
                    writer.write_histogram(&interval.latency, offset + start, length, tag)?;
                }
            }
        }
    }
    Ok(log)
}
