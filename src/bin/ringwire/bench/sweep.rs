//! The search for the highest rate that keeps p99 under a limit.

use std::time::Duration;

use super::run::Run;

/// Doubles the rate until it fails, then halves the gap until that is within 5%.
pub struct Sweep {
    next: Option<u64>,
    highest_passed: Option<u64>,
    lowest_failed: Option<u64>,
    retried: bool,
}

impl Sweep {
    pub fn starting_at(rate: u64) -> Self {
        Self {
            next: Some(rate),
            highest_passed: None,
            lowest_failed: None,
            retried: false,
        }
    }

    /// The rate to try, until the search is over.
    pub fn rate(&self) -> Option<u64> {
        self.next
    }

    pub fn learn(&mut self, verdict: Verdict) {
        // One hiccup on either machine can spoil a p99, so a slow step gets a second chance.
        self.retried = verdict == Verdict::Slow && !self.retried;
        match verdict {
            Verdict::Passed => self.highest_passed = self.next,
            _ if self.retried => return,
            _ => self.lowest_failed = self.next,
        }
        self.next = match (self.highest_passed, self.lowest_failed) {
            (Some(low), Some(high)) => {
                (high - low > (low / 20).max(1)).then_some(low.midpoint(high))
            }
            (Some(low), None) => Some(low * 2),
            (None, high) => high
                .map(|high| high / 2)
                .filter(|&rate| rate >= LOWEST_RATE),
        };
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Passed,
    Slow,
    /// Calls did not succeed, or not at the rate asked for.
    Overloaded,
}

impl Verdict {
    pub fn of(run: &Run, limit: Duration) -> Self {
        if run.tally.ok < run.scheduled.max(1) || run.fell_short() {
            Self::Overloaded
        } else if run.p99() > limit {
            Self::Slow
        } else {
            Self::Passed
        }
    }
}

/// The fastest step that passed and ran to its end.
pub fn best(runs: &[Run], limit: Duration) -> Option<&Run> {
    let whole = runs.iter().filter(|run| run.measured == run.load.duration);
    let passed = whole.filter(|run| Verdict::of(run, limit) == Verdict::Passed);
    passed.max_by_key(|run| run.load.rate)
}

/// Below this a step has too few calls for a p99.
const LOWEST_RATE: u64 = 50;

#[cfg(test)]
mod tests {
    use super::*;

    fn search(start: u64, mut server: impl FnMut(u64) -> Verdict) -> (Option<u64>, usize) {
        let (mut sweep, mut steps) = (Sweep::starting_at(start), 0);
        while let Some(rate) = sweep.rate() {
            sweep.learn(server(rate));
            steps += 1;
        }
        (sweep.highest_passed, steps)
    }

    #[test]
    fn the_capacity_is_found_to_five_percent_from_above_and_below() {
        for capacity in [70, 999, 1000, 12_345, 3_000_000] {
            let server = |rate| {
                if rate <= capacity {
                    Verdict::Passed
                } else {
                    Verdict::Slow
                }
            };
            let (found, steps) = search(1000, server);
            assert!(
                (capacity * 95 / 100..=capacity).contains(&found.unwrap()),
                "{found:?}"
            );
            assert!(steps < 25, "{steps}");
        }
    }

    #[test]
    fn one_slow_step_does_not_end_the_climb() {
        let mut hiccup = Some(Verdict::Slow);
        let (found, _) = search(1000, |rate| match rate {
            2000 => hiccup.take().unwrap_or(Verdict::Passed),
            ..=8000 => Verdict::Passed,
            _ => Verdict::Overloaded,
        });
        assert_eq!(found, Some(8000));
    }

    #[test]
    fn a_limit_that_no_rate_meets_ends_the_search() {
        assert_eq!(search(1000, |_| Verdict::Overloaded), (None, 5));
    }
}
