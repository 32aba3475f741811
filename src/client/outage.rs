use std::time::Duration;

use super::Endpoint;
use crate::log::Escaped;
use crate::units::{Instant, now};

/// Logs an address's outage at its start, at ever longer intervals, once as an error, and at its end.
pub(super) struct OutageLog {
    /// With none, nothing is logged.
    endpoint: Option<Endpoint>,
    alarm_after: Duration,
    current: Option<Outage>,
}

impl OutageLog {
    pub(super) fn new(endpoint: Option<&Endpoint>, alarm_after: Duration) -> Self {
        Self {
            endpoint: endpoint.cloned(),
            alarm_after,
            current: None,
        }
    }

    pub(super) fn failed(&mut self, failure: &str) {
        let Some(endpoint) = &self.endpoint else {
            return;
        };
        let outage = self.current.get_or_insert(Outage {
            since: now(),
            next_line: Duration::ZERO,
            alarmed: false,
        });
        let (failure, lasted) = (Escaped(failure), now() - outage.since);
        let seconds = lasted.as_secs();
        if !outage.alarmed && lasted >= self.alarm_after {
            outage.alarmed = true;
            tracing::error!(%endpoint, "unreachable for {seconds} s: {failure}");
        } else if outage.next_line.is_zero() {
            tracing::warn!(%endpoint, "unreachable: {failure}");
        } else if lasted >= outage.next_line {
            tracing::warn!(%endpoint, "still unreachable after {seconds} s: {failure}");
        } else {
            return;
        }
        outage.next_line = lasted + lasted.clamp(REMIND_MIN, REMIND_MAX);
    }

    pub(super) fn recovered(&mut self) {
        if let (Some(endpoint), Some(outage)) = (&self.endpoint, self.current.take()) {
            let seconds = (now() - outage.since).as_secs();
            tracing::info!(%endpoint, "reachable again after {seconds} s");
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
