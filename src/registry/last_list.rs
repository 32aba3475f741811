//! Keeping a list through a registry's outage.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

/// By name. `None` could not be read.
pub(crate) type Named<T> = BTreeMap<String, Option<Arc<T>>>;

/// What ended our session has probably ended those of others, who are about to register again. So
/// whatever has vanished since the last session still counts for a while.
pub(crate) struct LastList<T> {
    return_within: Duration,
    session: Option<u64>,
    found: Named<T>,
    /// Each with the time until which it counts.
    missing: BTreeMap<String, (Option<Arc<T>>, Instant)>,
}

impl<T> LastList<T> {
    pub(crate) fn new(return_within: Duration) -> Self {
        let (session, found, missing) = Default::default();
        Self {
            return_within,
            session,
            found,
            missing,
        }
    }

    /// What to tell, now that this has been `found` in this session.
    pub(crate) fn renew(&mut self, session: u64, found: &Named<T>) -> Vec<Arc<T>> {
        let (before, now) = (
            std::mem::replace(&mut self.found, found.clone()),
            Instant::now(),
        );
        if self.session.replace(session) != Some(session) {
            let keep = |(name, entry)| (name, (entry, now + self.return_within));
            self.missing.extend(before.into_iter().map(keep));
        }
        (self.missing).retain(|name, (_, until)| !found.contains_key(name) && now < *until);
        let missing = self.missing.values().map(|it| &it.0);
        found.values().chain(missing).flatten().cloned().collect()
    }

    pub(crate) fn has_told(&self) -> bool {
        self.session.is_some()
    }

    /// When it must be renewed, even if nothing changes.
    pub(crate) fn expiry(&self) -> Option<Instant> {
        self.missing.values().map(|it| it.1).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_what_vanishes_with_a_session_is_kept_and_only_for_a_while() {
        let mut list = LastList::new(Duration::from_secs(30));
        let mut renew = |session, names: &str| {
            let found = names.chars().map(|it| (it.into(), Some(Arc::new(it))));
            String::from_iter(list.renew(session, &found.collect()).iter().map(|it| **it))
        };
        assert_eq!(
            [renew(1, "abc"), renew(1, "ab"), renew(2, "a")],
            ["abc", "ab", "ab"]
        );
        for (session, expected) in [(3, "ab"), (4, "a")] {
            tokio::time::advance(Duration::from_secs(20)).await;
            assert_eq!(renew(session, "a"), expected);
        }
    }
}
