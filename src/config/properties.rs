//! Java properties files, with each value's origin kept for messages.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;
use std::str::FromStr;

use java_properties::{LineContent, PropertiesIter};

use super::{Config, read_text, refuse};
use crate::Error;
use crate::log::{Redacted, is_key_material};
use crate::tls::Password;

/// The keys of some files that nobody has taken yet, in lower case.
pub(super) struct Properties {
    /// The keys that mean something to us.
    known: Vec<&'static str>,
    entries: BTreeMap<String, Vec<Entry>>,
    warnings: Vec<String>,
}

impl Properties {
    pub(super) fn new(known: impl Iterator<Item = &'static str>) -> Self {
        Self {
            known: known.collect(),
            entries: BTreeMap::new(),
            warnings: Vec::new(),
        }
    }

    pub(super) fn read(&mut self, path: &Path) -> Result<(), Error> {
        let text = read_text(path)?.replace("\r\n", "\n");
        // The parser would take an unusual space for a key. It would also unescape comments, and stumble
        // over a Windows path in one.
        let lines: Vec<&str> = (text.split(['\r', '\n']))
            .map(|line| line.trim_start_matches(blank))
            .map(|line| {
                if line.starts_with(['#', '!']) {
                    ""
                } else {
                    line
                }
            })
            .collect();
        self.refuse_hidden_keys(path, &lines)?;
        let text = lines.join("\n") + "\n";
        for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
            let line = line.map_err(|error| refuse(path.display(), error))?;
            let place = format!("{}:{}", path.display(), line.line_number());
            let LineContent::KVPair(key, value) = line.consume_content() else {
                continue;
            };
            let (key, value) = (key.trim_matches(blank), value.trim_matches(blank));
            if key.starts_with('[') || is_our_security_setting(&format!("{key}={value}")) {
                return Err(refuse(
                    place,
                    "this looks like TOML, so name the file *.toml",
                ));
            }
            if key.starts_with("-----BEGIN") {
                return Err(refuse(place, "this is PEM, which needs a file of its own"));
            }
            // As among the JVM's options, which is where RocketMQ wants some of its keys.
            let key = key.strip_prefix("-D").unwrap_or(key);
            let name = name_in(key);
            if name != key
                && let Some(name) = self.known(name)
            {
                let why = format!("{name} needs a plain = after it, and no quotes or dashes");
                return Err(refuse(place, why));
            }
            let same_key = self.entries.entry(key.to_ascii_lowercase()).or_default();
            // Without its `=`, a password is part of the key.
            let password = name.to_ascii_lowercase().find("password");
            let name = &name[..password.map_or(name.len(), |at| at + "password".len())];
            same_key.push(Entry {
                place: format!("{place}: {name}"),
                value: value.into(),
            });
        }
        Ok(())
    }

    /// The last entry for `key`, unless its value is empty.
    pub(super) fn take(&mut self, key: &str) -> Option<Entry> {
        debug_assert!(self.known.contains(&key), "{key} is not listed");
        let mut earlier = self.entries.remove(&key.to_ascii_lowercase())?;
        let last = earlier.pop()?;
        for entry in earlier.iter().filter(|entry| entry.value != last.value) {
            self.warn(entry, format_args!("overridden by {}", last.place));
        }
        (!last.value.is_empty()).then_some(last)
    }

    /// An entry that is left, has a value, and whose key has this prefix.
    pub(super) fn first_of_rest(&self, prefix: &str) -> Option<&Entry> {
        let rest = (self.entries.iter()).filter(|(key, _)| key.starts_with(prefix));
        rest.flat_map(|(_, all)| all)
            .find(|entry| !entry.value.is_empty())
    }

    /// Reports the keys that are left and that `picks` takes. It is given them in lower case.
    pub(super) fn warn_of_rest(&mut self, picks: impl Fn(&str) -> bool, text: &str) {
        let rest = self.entries.extract_if(.., |key, _| picks(key));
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

    fn known(&self, name: &str) -> Option<&'static str> {
        (self.known.iter().copied()).find(|key| key.eq_ignore_ascii_case(name))
    }

    /// Java would read such a key as part of another's value. If it was the one that turns on TLS
    /// or ACL, the server would start without.
    fn refuse_hidden_keys(&self, path: &Path, lines: &[&str]) -> Result<(), Error> {
        let place = |number| format!("{}:{number}", path.display());
        let (mut is_continued, mut is_ours) = (false, false);
        for (number, line) in (1..).zip(lines) {
            let legible = line.trim_start_matches(|c| blank(c) || c == char::REPLACEMENT_CHARACTER);
            let (is_garbled, line) = (legible.len() < line.len(), legible.to_ascii_lowercase());
            let line = line.strip_prefix("-d").unwrap_or(&line);
            let (first, rest) =
                (line.split_once(|c| blank(c) || "=:＝：".contains(c))).unwrap_or((line, ""));
            if is_garbled && let Some(key) = self.known(first) {
                let why = format!("what comes before {key} is not UTF-8; remove it");
                return Err(refuse(place(number), why));
            }
            if is_continued && let Some(key) = self.known(first) {
                let why = format!(
                    "the backslash at its end makes line {number}, which sets {key}, part of this \
                     value; double the backslash or remove it"
                );
                return Err(refuse(place(number - 1), why));
            }
            // Errors quote our values, and the line that joins one may hold anybody's secret.
            if is_continued && is_ours && line.contains('=') {
                let why = format!(
                    "the backslash at its end makes line {number} part of this value; double the \
                     backslash or remove it"
                );
                return Err(refuse(place(number - 1), why));
            }
            if !is_continued {
                is_ours = self.known(first).is_some();
            }
            // Files that were joined without a line end, or the JVM's options on one line.
            let value = rest.split(" #").next().unwrap_or_default();
            for (at, _) in value.match_indices('=') {
                let before = value[..at].trim_end_matches(blank).as_bytes();
                let precedes = |key: &&&str| {
                    before[before.len().saturating_sub(key.len())..]
                        .eq_ignore_ascii_case(key.as_bytes())
                };
                if let Some(key) = self.known.iter().find(precedes) {
                    let why =
                        format!("{key} is part of another key's value; give it a line of its own");
                    return Err(refuse(place(number), why));
                }
            }
            is_continued = line.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1;
        }
        Ok(())
    }
}

/// Whether a line is TOML of ours that must not be passed over, or the server would start unguarded.
fn is_our_security_setting(line: &str) -> bool {
    (line.contains("tls") || line.contains("require_")) && toml::from_str::<Config>(line).is_ok()
}

/// The name that the writer of a key meant. Java takes quotes and dashes for part of the key, and
/// also the value, perhaps a password, unless ASCII separates it.
fn name_in(key: &str) -> &str {
    let key = key.trim_start_matches(['"', '\'', '{']);
    let key = key
        .strip_prefix("-D")
        .unwrap_or(key)
        .trim_start_matches('-');
    let end = key.find(|c: char| !c.is_ascii() || "\"'".contains(c));
    &key[..end.unwrap_or(key.len())]
}

/// Spaces of any kind, and the mark that joining two files leaves, cannot hide a key.
fn blank(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}')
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
        if is_key_material(value.trim_matches(['"', '\''])) {
            return Err(self.refuse("expected the path of a PEM file, not its content"));
        }
        if value.contains(|c: char| c == '\u{fffd}' || c.is_control()) {
            return Err(self.expected("UTF-8 text, with each backslash doubled"));
        }
        if value.starts_with(['"', '\'']) || value.contains(" #") {
            return Err(self.expected("a value without quotes or remarks"));
        }
        Ok(value)
    }

    pub(super) fn into_password(self) -> Password {
        self.value.into()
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
        let value = Redacted(&self.value);
        self.refuse(format_args!("expected {what}, not {value}{hint}"))
    }

    pub(super) fn refuse(&self, reason: impl Display) -> Error {
        refuse(&self.place, reason)
    }
}
