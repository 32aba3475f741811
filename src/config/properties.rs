//! Java properties files, with each value's origin kept for messages.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;
use std::str::FromStr;

use java_properties::{LineContent, PropertiesIter};

use super::{read_text, refuse};
use crate::Error;

/// The keys of some files that nobody has taken yet, in lower case.
#[derive(Default)]
pub(super) struct Properties {
    entries: BTreeMap<String, Vec<Entry>>,
    warnings: Vec<String>,
}

impl Properties {
    pub(super) fn read(&mut self, path: &Path) -> Result<(), Error> {
        // The parser would unescape comments, and stumble over a Windows path in one.
        let text = read_text(path)?;
        let is_comment = |line: &str| line.trim_start().starts_with('#') && !line.contains('\r');
        let lines = text.lines();
        let text: String = lines
            .flat_map(|line| [if is_comment(line) { "" } else { line }, "\n"])
            .collect();
        for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
            let line = line.map_err(|error| refuse(path.display(), error))?;
            let place = format!("{}:{}", path.display(), line.line_number());
            let LineContent::KVPair(key, value) = line.consume_content() else {
                continue;
            };
            // Spaces of any kind, and the mark that joining two files leaves, cannot hide a key.
            let blank = |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}');
            let (key, value) = (key.trim_matches(blank), value.trim_matches(blank));
            if key.starts_with('[') {
                return Err(refuse(
                    place,
                    "this looks like TOML, so name the file *.toml",
                ));
            }
            if let Some((key, _)) = key.split_once(['＝', '：']) {
                return Err(refuse(
                    place,
                    format_args!("{key} needs a plain = after it"),
                ));
            }
            // As among the JVM's options, which is where RocketMQ wants some of its keys.
            let key = key.strip_prefix("-D").unwrap_or(key);
            let same_key = self.entries.entry(key.to_ascii_lowercase()).or_default();
            same_key.push(Entry {
                place: format!("{place}: {key}"),
                value: value.into(),
            });
        }
        Ok(())
    }

    /// The last entry for `key`, unless its value is empty.
    pub(super) fn take(&mut self, key: &str) -> Option<Entry> {
        let mut earlier = self.entries.remove(&key.to_ascii_lowercase())?;
        let last = earlier.pop()?;
        for entry in earlier.iter().filter(|entry| entry.value != last.value) {
            self.warn(entry, format_args!("overridden by {}", last.place));
        }
        (!last.value.is_empty()).then_some(last)
    }

    /// Reports the keys with this prefix that are left.
    pub(super) fn warn_of_rest(&mut self, prefix: &str, text: &str) {
        let rest = self
            .entries
            .extract_if(.., |key, _| key.starts_with(prefix));
        for entry in rest.flat_map(|(_, all)| all).collect::<Vec<_>>() {
            self.warn(&entry, text);
        }
    }

    pub(super) fn warn(&mut self, entry: &Entry, text: impl Display) {
        self.warnings.push(entry.refuse(text).to_string());
    }

    pub(super) fn into_warnings(self) -> Vec<String> {
        self.warnings
    }
}

/// One line. Its value may be a password, so only the methods that parse it ever quote it.
pub(super) struct Entry {
    /// File, line and key.
    place: String,
    value: String,
}

impl Entry {
    pub(super) fn text(&self) -> Result<&str, Error> {
        let value = &self.value;
        if value.contains(|c: char| c == '\u{fffd}' || c.is_control()) {
            return Err(self.expected("UTF-8 text, with each backslash doubled"));
        }
        if value.starts_with(['"', '\'']) || value.contains(" #") {
            return Err(self.expected("a value without quotes or remarks"));
        }
        Ok(value)
    }

    pub(super) fn parse<T: FromStr>(&self, what: &str) -> Result<T, Error> {
        self.value.parse().map_err(|_| self.expected(what))
    }

    pub(super) fn number(&self) -> Result<u32, Error> {
        self.parse("a whole number from 0 to 4294967295")
    }

    pub(super) fn flag(&self) -> Result<bool, Error> {
        self.choice(&[("true", true), ("false", false)])
    }

    pub(super) fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, Error> {
        let mut all = choices.iter();
        let chosen = all.find(|(word, _)| word.eq_ignore_ascii_case(&self.value));
        chosen.map(|&(_, meaning)| meaning).ok_or_else(|| {
            let words: Vec<&str> = choices.iter().map(|&(word, _)| word).collect();
            self.expected(&words.join(" or "))
        })
    }

    pub(super) fn expected(&self, what: &str) -> Error {
        let hint = match self.value.contains('#') {
            true => "; a comment needs a line of its own",
            false => "",
        };
        self.refuse(format_args!("expected {what}, not {:?}{hint}", self.value))
    }

    pub(super) fn refuse(&self, reason: impl Display) -> Error {
        refuse(&self.place, reason)
    }
}
