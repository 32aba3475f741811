//! Logging that a peer can neither flood nor forge, and that holds no secrets.

use std::fmt::{self, Display, Write};
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

/// Logs like `tracing`'s macro of that name, but a few times a second at most for each call site.
macro_rules! limited {
    ($level:ident, $($arguments:tt)+) => {{
        static LIMIT: $crate::log::Limit = $crate::log::Limit::new();
        if let Some(suppressed) = LIMIT.admit() {
            let suppressed = (suppressed > 0).then_some(suppressed);
            tracing::$level!(suppressed, $($arguments)+);
        }
    }};
}
pub(crate) use limited;

/// Takes no lock, because every core passes here for each request that it refuses.
pub(crate) struct Limit {
    /// When the window ends, in milliseconds from the first line of the process.
    end: AtomicU64,
    lines: AtomicU64,
}

impl Limit {
    pub(crate) const fn new() -> Self {
        Self {
            end: AtomicU64::new(0),
            lines: AtomicU64::new(0),
        }
    }

    /// How many lines were suppressed before this one, or `None` if this one is too.
    pub(crate) fn admit(&self) -> Option<u64> {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        let now = START.elapsed().as_millis() as u64;
        let reopen = |end| (now >= end).then_some(now + WINDOW_MILLIS);
        match self.end.fetch_update(Relaxed, Relaxed, reopen) {
            Ok(_) => Some(self.lines.swap(1, Relaxed).saturating_sub(LINES_PER_WINDOW)),
            Err(_) => (self.lines.fetch_add(1, Relaxed) < LINES_PER_WINDOW).then_some(0),
        }
    }
}

/// Displays text with the characters that steer terminals and split log lines escaped.
pub(crate) struct Escaped<T>(pub(crate) T);

impl<T: Display> Display for Escaped<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(Escaping(f), "{}", self.0)
    }
}

struct Escaping<W>(W);

impl<W: Write> Write for Escaping<W> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.chars().try_for_each(|c| match c {
            '"' | '\'' | '\\' => self.0.write_char(c),
            _ => write!(self.0, "{}", c.escape_debug()),
        })
    }
}

/// An error's text may quote the request, so only this much of it goes into replies and logs.
pub(crate) const MAX_DETAIL: usize = 2048;

/// The first `max_bytes` of a text. The rest is not formatted, since a peer can make it megabytes long.
pub(crate) fn beginning(text: impl Display, max_bytes: usize) -> String {
    struct Bounded(String, usize);

    impl Write for Bounded {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            let fits = text.floor_char_boundary(self.1 - self.0.len());
            self.0.push_str(&text[..fits]);
            (fits == text.len()).then_some(()).ok_or(fmt::Error)
        }
    }

    let mut bounded = Bounded(String::new(), max_bytes);
    _ = write!(bounded, "{text}");
    bounded.0
}

/// Displays a user's address, URL or setting in quotes, without the parts that may be secret.
pub(crate) struct Redacted<'a>(pub(crate) &'a str);

impl Display for Redacted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = self.0;
        // A URL that was copied from a registry has its marks percent-encoded.
        let parameters = text.find(['?', '=', '%']).map_or(text.len(), |at| at + 1);
        let host = text.rfind('@').unwrap_or(0);
        // With an `@` among the parameters, any part could be a password or a token.
        if host >= parameters && host > 0 || is_key_material(text) {
            return f.write_str("\"…\"");
        }
        let cut = |is_cut| if is_cut { "…" } else { "" };
        let (before, after) = (cut(host > 0), cut(parameters < text.len()));
        let shown = text[host..parameters].escape_debug();
        write!(f, "\"{before}{shown}{after}\"")
    }
}

/// Whether text holds PEM or a long stretch of base64, such as the inside of a PEM file, or a whole
/// one as a Kubernetes secret has it.
pub(crate) fn is_key_material(text: &str) -> bool {
    let is_base64 = |c: char| c.is_ascii_alphanumeric() || c.is_whitespace() || "+/=\\".contains(c);
    // The shortest key, Ed25519, takes 64 characters. A path has the same alphabet, but in base64 each
    // letter case makes up some two fifths.
    let is_encoded = |run: &str| {
        let count = |is_of_case: fn(&u8) -> bool| run.bytes().filter(is_of_case).count();
        run.len() >= 64
            && count(u8::is_ascii_uppercase) >= run.len() / 4
            && count(u8::is_ascii_lowercase) >= run.len() / 10
    };
    text.contains("--BEGIN ")
        || text.contains("--END ")
        || text.split(|c| !is_base64(c)).any(is_encoded)
}

const WINDOW_MILLIS: u64 = 5000;
const LINES_PER_WINDOW: u64 = 10;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped_and_other_text_is_kept() {
        assert_eq!(
            Escaped("订单 \"a\"\r\n\x1b[2J\u{202e}").to_string(),
            r#"订单 "a"\r\n\u{1b}[2J\u{202e}"#
        );
    }

    #[test]
    fn no_more_of_a_long_text_is_formatted_than_is_kept() {
        let endless = fmt::from_fn(|f| {
            loop {
                f.write_str("é\n")?
            }
        });
        assert_eq!(beginning(Escaped(endless), 9), r"é\né\n");
    }

    #[test]
    fn passwords_parameters_and_keys_are_redacted() {
        let key = "MC4CAQAwBQYDK2VwBCIEIHt0k/3vQm9xJw2LrZ8cYp5NfUe1aGd7oXsB4iTqW6hK";
        for (text, shown) in [
            ("", ""),
            ("订单:1\n", r"订单:1\n"),
            ("zookeeper://me:p@ss@zk:2181?password=x", "…@zk:2181?…"),
            ("a:1&token=x", "a:1&token=…"),
            ("a:1?token=x@y", "…"),
            ("me:x?y@a:1", "…"),
            ("-----BEGIN PRIVATE KEY----- x", "…"),
            (key, "…"),
        ] {
            assert_eq!(Redacted(text).to_string(), format!("\"{shown}\""));
        }
    }

    #[test]
    fn a_flood_is_cut_off_and_counted() {
        let limit = Limit::new();
        assert_eq!((0..100).filter_map(|_| limit.admit()).count(), 10);
        limit.end.store(0, Relaxed);
        assert_eq!(limit.admit(), Some(90));
    }
}
