//! Keeping one connection to one address alive.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::dial::Dialer;
use super::{Backoff, Endpoint};
use crate::log::Escaped;
use crate::units::now;
use crate::{Channel, CloseReason};

/// What callers and the line's keeper tell each other.
#[derive(Default)]
pub(super) struct Line {
    pub(super) channel: Option<Channel>,
    /// Why the line is set aside, until it has a connection again.
    pub(super) failure: Option<String>,
    /// Attempts to connect that have ended. Every caller that waits shares the next one.
    pub(super) attempts: u64,
    pub(super) wanted: bool,
    /// Whether the address has left the client.
    pub(super) gone: bool,
}

impl Line {
    pub(super) fn usable(&self) -> Option<&Channel> {
        self.channel
            .as_ref()
            .filter(|channel| channel.takes_calls())
    }
}

pub(super) struct Keeper {
    pub(super) dialer: Arc<Dialer>,
    pub(super) endpoint: Endpoint,
    pub(super) line: watch::Sender<Line>,
    /// Of an address's lines, only one logs its outages.
    pub(super) reports: bool,
}

impl Keeper {
    pub(super) async fn run(self) {
        tokio::select! {
            biased;
            () = self.until(|line| line.gone) => {}
            () = self.keep() => {}
        }
    }

    async fn keep(&self) {
        let (mut known, mut failures, mut outage) = (Vec::new(), 0u32, None);
        loop {
            self.until(|line| line.wanted).await;
            let dialed = self.dialer.dial(&self.endpoint, &mut known).await;
            self.line.send_modify(|line| {
                line.channel = dialed.as_deref().ok().cloned();
                line.failure = dialed.as_ref().err().cloned();
                line.attempts += 1;
                line.wanted = false;
            });
            failures = match dialed {
                Ok(channel) => {
                    self.report_recovery(&mut outage);
                    match self.attend(&channel, failures).await {
                        Some(failures) => failures,
                        None => continue,
                    }
                }
                Err(failure) => {
                    self.report_outage(&mut outage, &failure);
                    failures.saturating_add(1)
                }
            };
            self.pause(failures).await;
        }
    }

    /// Waits until the connection takes no more calls. Returns the new count of failures in a row,
    /// or `None` if it merely fell idle and can wait for the next call.
    async fn attend(&self, channel: &Channel, failures: u32) -> Option<u32> {
        let since = now();
        let reason = channel.retired().await;
        let idle = matches!(reason, CloseReason::Idle(_));
        self.line.send_modify(|line| {
            line.channel = None;
            line.failure = (!idle).then(|| format!("the connection ended: {reason}"));
        });
        // An accept alone proves nothing: a dying server or a balancer in front of it does that too.
        let trial = match channel.has_heard() {
            true => self.dialer.settings.reconnect_min * 10,
            false => self.dialer.settings.reconnect_max,
        };
        match reason {
            CloseReason::Idle(_) => None,
            CloseReason::Unresponsive => Some(u32::MAX),
            _ if now() - since >= trial => Some(0),
            _ => Some(failures.saturating_add(1)),
        }
    }

    /// Backs off. A caller can cut that short, but not below the shortest pause.
    async fn pause(&self, failures: u32) {
        let settings = &self.dialer.settings;
        if failures > 0 {
            let full = Backoff::Exponential(settings.reconnect_min).pause(failures);
            let jitter = 0.5 + fastrand::f64() / 2.0;
            let full = full.min(settings.reconnect_max).mul_f64(jitter);
            let shortest = full.min(settings.reconnect_min);
            sleep(shortest).await;
            _ = timeout(full - shortest, self.until(|line| line.wanted)).await;
        }
        self.line.send_modify(|line| {
            if settings.reconnect {
                line.wanted = true;
            } else if settings.reconnect_on_call {
                line.failure = None;
            }
        });
    }

    async fn until(&self, condition: impl Fn(&Line) -> bool) {
        _ = self.line.subscribe().wait_for(condition).await;
    }

    /// Logs an outage at its start, at ever longer intervals, and once as an error.
    fn report_outage(&self, outage: &mut Option<Outage>, failure: &str) {
        if !self.reports {
            return;
        }
        let outage = outage.get_or_insert(Outage {
            since: now(),
            next_line: Duration::ZERO,
            alarmed: false,
        });
        let (endpoint, failure) = (&self.endpoint, Escaped(failure));
        let lasted = now() - outage.since;
        let seconds = lasted.as_secs();
        if !outage.alarmed && lasted >= self.dialer.settings.outage_alarm {
            outage.alarmed = true;
            tracing::error!(%endpoint, "unreachable for {seconds} s: {failure}");
        } else if outage.next_line.is_zero() {
            tracing::warn!(%endpoint, "cannot connect: {failure}");
        } else if lasted >= outage.next_line {
            tracing::warn!(%endpoint, "still cannot connect after {seconds} s: {failure}");
        } else {
            return;
        }
        outage.next_line = lasted + lasted.clamp(REMIND_MIN, REMIND_MAX);
    }

    fn report_recovery(&self, outage: &mut Option<Outage>) {
        if let Some(outage) = outage.take() {
            let seconds = (now() - outage.since).as_secs();
            tracing::info!(endpoint = %self.endpoint, "connected again after {seconds} s");
        }
    }
}

struct Outage {
    since: Instant,
    /// How far into the outage it is next logged.
    next_line: Duration,
    alarmed: bool,
}

const REMIND_MIN: Duration = Duration::from_secs(60);
const REMIND_MAX: Duration = Duration::from_secs(3600);
