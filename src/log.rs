//! Logging that a peer can neither flood nor forge.

use std::fmt::{self, Display, Write};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::lock;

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

pub(crate) struct Limit(Mutex<Option<Window>>);

impl Limit {
    pub(crate) const fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// How many lines were suppressed before this one, or `None` if this one is too.
    pub(crate) fn admit(&self) -> Option<u64> {
        let now = Instant::now();
        let mut window = lock(&self.0);
        let expired = window.take_if(|window| now >= window.end);
        let window = window.get_or_insert(Window {
            end: now + WINDOW,
            lines: 0,
        });
        window.lines += 1;
        let suppressed = expired.map_or(0, |old| old.lines.saturating_sub(LINES_PER_WINDOW));
        (window.lines <= LINES_PER_WINDOW).then_some(suppressed)
    }
}

struct Window {
    end: Instant,
    lines: u64,
}

/// Displays text with the characters that steer terminals and split log lines escaped.
pub(crate) struct Escaped<T>(pub(crate) T);

impl<T: Display> Display for Escaped<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.to_string().chars().try_for_each(|c| match c {
            '"' | '\'' | '\\' => f.write_char(c),
            _ => write!(f, "{}", c.escape_debug()),
        })
    }
}

const WINDOW: Duration = Duration::from_secs(5);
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
    fn a_flood_is_cut_off_and_counted() {
        let limit = Limit::new();
        assert_eq!((0..100).filter_map(|_| limit.admit()).count(), 10);
        lock(&limit.0).as_mut().unwrap().end = Instant::now();
        assert_eq!(limit.admit(), Some(90));
    }
}
