//! The report as one page that loads nothing and runs nothing.

use std::fmt::Write;

use super::chart::{COLOURS, Chart, Curve, Style};
use super::{Report, Section};
use crate::bench::run::Run;
use crate::bench::tally::Histogram;
use crate::text;

pub fn render(report: &Report) -> anyhow::Result<String> {
    let subject = escape(&report.subject);
    let mut page = format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>ringwire bench: {subject}</title>\n<style>\n{}</style>\n<h1>{subject}</h1>\n",
        include_str!("page.css"),
    );
    if let Some(run) = report.runs().next() {
        let (version, date) = (
            env!("CARGO_PKG_VERSION"),
            humantime::format_rfc3339_seconds(run.started),
        );
        writeln!(
            page,
            "<p class=\"note\">{}. ringwire {version}, {date}.</p>",
            run.method()
        )?;
    }
    for section in &report.sections {
        writeln!(page, "<h2>{}</h2>", escape(&section.title))?;
        page += &table("figures", &report.figures(section));
        page += &remarks(report, section)?;
        page += &charts(report, section)?;
    }
    for note in report.footnotes() {
        writeln!(page, "<p class=\"note\">{}</p>", escape(&note))?;
    }
    Ok(page + "</html>\n")
}

fn remarks(report: &Report, section: &Section) -> anyhow::Result<String> {
    let mut html = String::new();
    for series in &section.series {
        if let Some(finding) = report.finding(series) {
            writeln!(html, "<p><strong>{}</strong></p>", escape(&finding))?;
        }
        let run = report.headline(series);
        for fault in run.faults() {
            writeln!(
                html,
                "<p class=\"warning\">{}: {}</p>",
                escape(&series.name),
                escape(&fault)
            )?;
        }
        if run.tally.ok < run.scheduled {
            let mut rows = vec![["outcome", "calls", ""].map(String::from).into()];
            let groups = run.tally.replies.values().chain(run.tally.errors.values());
            rows.extend(groups.map(|group| group.row()));
            html += &table("outcomes", &rows);
        }
    }
    Ok(html)
}

fn charts(report: &Report, section: &Section) -> anyhow::Result<String> {
    let chart = |x_title, x_label| Chart {
        x_title,
        x_label,
        curves: Vec::new(),
    };
    let mut by_percentile = chart("percentile", percentile_label as fn(f64) -> String);
    let mut by_throughput = chart("calls per second", text::rate);
    let mut by_time = chart("seconds", |seconds| {
        format!("{}", (seconds * 1e3).round() / 1e3)
    });
    let mut html = String::from("<p class=\"legend\">");
    let mut paced = false;
    for (colour, series) in section.series.iter().enumerate() {
        let plotters::style::RGBColor(red, green, blue) = COLOURS[colour % COLOURS.len()];
        let key = format!("<i class=\"key\" style=\"background: rgb({red} {green} {blue})\"></i>");
        write!(html, "<span>{key}{}</span>", escape(&series.name))?;

        let curve = |style, points| Curve {
            colour,
            style,
            points,
        };
        let run = report.headline(series);
        by_percentile
            .curves
            .push(curve(Style::Line, percentiles(&run.latency)));
        if run.load.rate.is_some() {
            paced = true;
            by_percentile
                .curves
                .push(curve(Style::FaintLine, percentiles(&run.tally.service)));
        }
        by_throughput.curves.push(match report.sweep {
            Some(_) => curve(Style::DottedLine, steps(&series.runs)),
            None => curve(Style::Dots, throughputs(run)),
        });
        by_time
            .curves
            .push(curve(Style::Line, over_time(run, 0.99)));
        by_time
            .curves
            .push(curve(Style::FaintLine, over_time(run, 0.5)));
    }
    html += "</p>\n<div class=\"charts\">\n";
    let each = if report.sweep.is_some() {
        "p99 of each step"
    } else {
        "p99 of each interval"
    };
    for (title, detail, chart) in [
        (
            "Latency by percentile",
            if paced { "service time is faint" } else { "" },
            by_percentile,
        ),
        ("Latency against throughput", each, by_throughput),
        ("Latency over time", "p99, and p50 faint", by_time),
    ] {
        let caption = format!("<figcaption>{title} <small>{detail}</small></figcaption>");
        writeln!(html, "<figure>{caption}\n{}</figure>", chart.svg()?)?;
    }
    Ok(html + "</div>\n")
}

/// The first axis counts nines, as far as there are samples for them.
fn percentiles(values: &Histogram) -> Vec<(f64, f64)> {
    let nines = (0..=120).map(|step| f64::from(step) / 20.0);
    let known = nines.take_while(|nines| 10f64.powf(*nines) <= values.len() as f64);
    let point = |nines: f64| {
        (
            nines,
            values.value_at_quantile(1.0 - 0.1f64.powf(nines)) as f64,
        )
    };
    known.map(point).collect()
}

fn percentile_label(nines: f64) -> String {
    match (nines - nines.round()).abs() < 1e-6 {
        true => format!(
            "{:.*}%",
            (nines.round() as usize).saturating_sub(2),
            100.0 - 100.0 * 0.1f64.powf(nines)
        ),
        false => String::new(),
    }
}

fn steps(runs: &[Run]) -> Vec<(f64, f64)> {
    let mut runs: Vec<_> = runs.iter().filter(|run| run.tally.ok > 0).collect();
    runs.sort_by_key(|run| run.load.rate);
    runs.iter()
        .map(|run| (run.rate(), run.p99().as_nanos() as f64))
        .collect()
}

/// Leaves out what came after the end, when nothing was being sent.
fn throughputs(run: &Run) -> Vec<(f64, f64)> {
    let whole = run
        .intervals()
        .filter(|(start, length, part)| *start + *length <= run.measured && part.ok > 0);
    let points = whole.map(|(_, length, part)| {
        (
            part.ok as f64 / length.as_secs_f64(),
            part.latency.value_at_quantile(0.99) as f64,
        )
    });
    points.collect()
}

fn over_time(run: &Run, quantile: f64) -> Vec<(f64, f64)> {
    let used = run.intervals().filter(|(_, length, part)| {
        // The moment after the end usually holds a handful of calls, which would say nothing.
        !part.latency.is_empty() && *length >= run.tally.interval / 2
    });
    let points = used.map(|(start, length, part)| {
        (
            (start + length / 2).as_secs_f64(),
            part.latency.value_at_quantile(quantile) as f64,
        )
    });
    points.collect()
}

/// The first row is the heading.
fn table(class: &str, rows: &[Vec<String>]) -> String {
    let rows = rows.iter().enumerate().map(|(index, row)| {
        let tag = if index == 0 { "th" } else { "td" };
        let cells = row
            .iter()
            .map(|cell| format!("<{tag}>{}</{tag}>", escape(cell)));
        format!("<tr>{}</tr>\n", cells.collect::<String>())
    });
    format!(
        "<table class=\"{class}\">\n{}</table>\n",
        rows.collect::<String>()
    )
}

/// For the content of an element. No text is ever put in an attribute.
fn escape(text: &str) -> String {
    text::line(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}
