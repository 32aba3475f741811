//! What people read and write: numbers, JSON, and peers' text made harmless.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::Context;
use serde::de::DeserializeOwned;

/// Reads JSON as people save it, which may be with a byte order mark.
pub fn read_json<T: DeserializeOwned>(json: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json))
}

/// Writes a result to stdout. A reader that has left early, such as `head`, is no error.
pub fn emit(output: impl AsRef<[u8]>) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    let written = stdout.write_all(output.as_ref());
    match written.and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other.context("cannot write to stdout"),
    }
}

/// Writes a line to stderr, or nothing if that is closed.
pub fn remark(line: impl AsRef<str>) {
    _ = writeln!(io::stderr(), "{}", line.as_ref());
}

/// One line that cannot steer a terminal.
pub fn line(text: &str) -> String {
    escape(text, &[])
}

/// Like [`line`], but no more than fits a message.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(200) {
        Some((end, _)) => line(&text[..end]) + "…",
        None => line(text),
    }
}

/// The first few of these, with commas, each as an [`excerpt`].
pub fn some_of(items: impl IntoIterator<Item: AsRef<str>>) -> String {
    let mut items = items.into_iter();
    let mut shown = Vec::from_iter(items.by_ref().take(30).map(|it| excerpt(it.as_ref())));
    shown.extend(items.next().map(|_| "…".into()));
    shown.join(", ")
}

/// Like [`line`], but keeps line breaks and tabs.
pub fn paragraph(text: &str) -> String {
    escape(text, &['\n', '\t'])
}

/// The same JSON with a line break at its end. JSON lets some characters that steer terminals pass.
pub fn json(json: impl ToString) -> String {
    let mut escaped = String::new();
    for c in json.to_string().chars() {
        match steers(c) && c != '\n' {
            true => _ = write!(escaped, "\\u{:04x}", u32::from(c)),
            false => escaped.push(c),
        }
    }
    escaped + "\n"
}

/// Such as `1,234,567`.
pub fn count(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

/// Such as `1 core` and `2 cores`.
pub fn counted(number: usize, noun: &str) -> String {
    let ending = if number == 1 { "" } else { "s" };
    format!("{} {noun}{ending}", count(number as u64))
}

/// Three digits, such as `12.3k`.
pub fn rate(per_second: f64) -> String {
    scaled(per_second, &["", "k", "M"])
}

/// Three digits, such as `12.3 µs`.
pub fn nanos(nanos: f64) -> String {
    scaled(nanos, &[" ns", " µs", " ms", " s"])
}

/// Three digits, such as `12.3 µs`.
pub fn time(time: Duration) -> String {
    nanos(time.as_secs_f64() * 1e9)
}

/// Such as `64 KiB`.
pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string().replace(".0 ", " ")
}

/// Lines of aligned cells: those of the first `labels` columns to the left, the rest to the right.
pub fn table(rows: &[Vec<String>], labels: usize) -> String {
    let width = |column: usize| {
        let cells = rows.iter().filter_map(|row| row.get(column));
        cells.map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let widths = Vec::from_iter((0..columns).map(width));
    let mut table = String::new();
    for row in rows {
        let cells = row.iter().enumerate().map(|(at, cell)| match at < labels {
            true => format!("  {cell:<0$}", widths[at]),
            false => format!("   {cell:>0$}", widths[at]),
        });
        table += cells.collect::<String>().trim_end();
        table.push('\n');
    }
    table
}

fn scaled(mut value: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / 1000.0, unit + 1);
    }
    let decimals = match value {
        _ if unit == 0 && value.fract() == 0.0 => 0,
        ..9.995 => 2,
        9.995..99.95 => 1,
        _ => 0,
    };
    format!("{value:.decimals$}{}", units[unit])
}

fn escape(text: &str, keep: &[char]) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        match steers(c) && !keep.contains(&c) {
            true => escaped.extend(c.escape_default()),
            false => escaped.push(c),
        }
    }
    escaped
}

/// Control characters, line separators, and the marks that change the direction of text.
fn steers(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
