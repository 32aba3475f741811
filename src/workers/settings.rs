use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Error;

/// The size and growth of a [`Pool`](super::Pool). Dubbo's four kinds are the four constructors.
///
/// Threads start when there is work for them. A pool holds at most `threads + queue` jobs, and
/// refuses further ones at once. One-way requests are not refused: they wait, and slow their sender.
/// While calls keep the pool full, those are let in now and then as one job more.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct PoolSettings {
    /// The most threads. 4 by default.
    pub threads: usize,
    /// Beyond this many, threads start only when the queue is full and end after `keep_alive`. By
    /// default all of `threads`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub core_threads: Option<usize>,
    /// Starts threads beyond `core_threads` before queueing rather than after.
    pub eager: bool,
    /// How long a thread beyond `core_threads` may idle. Zero, the default, keeps it.
    #[serde(with = "humantime_serde")]
    pub keep_alive: Duration,
    /// How many jobs may wait for a thread. 10,000 by default; zero is direct hand-off.
    pub queue: usize,
    /// A job that has waited this long is refused and never run, even while every thread is stuck.
    /// Zero, the default, lets it wait.
    #[serde(with = "humantime_serde")]
    pub max_wait: Duration,
}

impl PoolSettings {
    /// Up to `threads` threads that stay, and a queue.
    pub fn fixed(threads: usize) -> Self {
        Self {
            threads,
            core_threads: None,
            eager: false,
            keep_alive: Duration::ZERO,
            queue: 10_000,
            max_wait: Duration::ZERO,
        }
    }

    /// No queue, and up to `threads` threads that end after a minute without work.
    pub fn cached(threads: usize) -> Self {
        Self {
            keep_alive: Duration::from_secs(60),
            ..Self::limited(threads)
        }
    }

    /// No queue, and up to `threads` threads that stay once started.
    pub fn limited(threads: usize) -> Self {
        Self {
            core_threads: Some(0),
            queue: 0,
            ..Self::fixed(threads)
        }
    }

    /// Up to `threads` threads before anything is queued; they end after a minute without work.
    pub fn eager(threads: usize) -> Self {
        Self {
            eager: true,
            queue: Self::default().queue,
            ..Self::cached(threads)
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        Error::unless(self.threads > 0, "a pool's threads must be above zero")?;
        Error::unless(
            self.core_threads.is_none_or(|core| core <= self.threads),
            "a pool's core_threads must not exceed its threads",
        )
    }
}

impl Default for PoolSettings {
    fn default() -> Self {
        Self::fixed(4)
    }
}
