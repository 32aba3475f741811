//! Keeping one connection to one address alive.

use std::sync::Arc;

use tokio::time::{sleep, timeout};

use super::dial::Dialer;
use super::line::Line;
use super::outage::OutageLog;
use super::{Backoff, Endpoint};
use crate::units::now;
use crate::{Channel, CloseReason};

/// The task that connects a [`Line`], watches its connection, and backs off after failures.
pub(super) struct Keeper {
    dialer: Arc<Dialer>,
    endpoint: Endpoint,
    line: Arc<Line>,
    log: OutageLog,
    /// Failures since the last connection that lasted.
    failures: u32,
    doubt: Option<Doubt>,
}

impl Keeper {
    /// Of an address's lines, only one `reports` its outages.
    pub(super) fn spawn(dialer: &Arc<Dialer>, endpoint: &Endpoint, reports: bool) -> Arc<Line> {
        let line = Arc::<Line>::default();
        let keeper = Self {
            dialer: dialer.clone(),
            endpoint: endpoint.clone(),
            line: line.clone(),
            log: OutageLog::new(reports.then_some(endpoint), dialer.settings.outage_alarm),
            failures: 0,
            doubt: None,
        };
        dialer.host.runtime.detach(async {
            let line = keeper.line.clone();
            tokio::select! {
                biased;
                () = line.until(|state| state.gone) => {}
                () = keeper.keep() => {}
            }
        });
        line
    }

    async fn keep(mut self) {
        let mut known = Vec::new();
        loop {
            self.line.until(|state| state.wanted).await;
            let dialed = self.dialer.dial(&self.endpoint, &mut known).await;
            self.line.update(|state| {
                state.channel = dialed.as_deref().ok().filter(|_| !state.gone).cloned();
                state.failure = dialed.as_ref().err().cloned();
                state.attempts += 1;
                state.wanted = false;
            });
            match dialed {
                Ok(channel) => match self.attend(&channel).await {
                    CloseReason::Idle(_) => continue,
                    _ => drop(channel),
                },
                Err(failure) => {
                    self.failures = self.failures.saturating_add(1);
                    self.log.failed(&failure);
                }
            }
            self.pause().await;
        }
    }

    /// Waits until the connection takes no more calls, and judges the peer by how that came about.
    async fn attend(&mut self, channel: &Channel) -> CloseReason {
        let since = now();
        let settings = &self.dialer.settings;
        let (brief, trial) = (
            settings.reconnect_min.saturating_mul(10),
            settings.reconnect_max,
        );
        let reason = loop {
            let Some(doubt) = self.doubt else {
                self.log.recovered();
                break channel.retired().await;
            };
            match timeout(trial, channel.retired()).await {
                Ok(reason) => break reason,
                Err(_) if doubt == Doubt::Dropped || channel.has_heard() => {
                    self.doubt = None;
                    self.line.update(|state| state.on_probation = false);
                }
                Err(_) => {}
            }
        };

        // An accept alone proves nothing: a dying server or a balancer in front of it does that too.
        let (heard, lasted) = (channel.has_heard(), now() - since);
        (self.failures, self.doubt) = match reason {
            CloseReason::Idle(_) => (0, None),
            CloseReason::Unresponsive | CloseReason::WriteStalled(_) => {
                (u32::MAX, Some(Doubt::Silent))
            }
            _ if lasted >= trial || (heard && lasted >= brief) => (0, None),
            _ => (
                self.failures.saturating_add(1),
                (!heard).then_some(Doubt::Dropped),
            ),
        };
        let failure = format!("the connection ended: {reason}");
        match self.doubt {
            Some(_) => self.log.failed(&failure),
            None => self.log.recovered(),
        }
        self.line.update(|state| {
            state.channel = None;
            state.failure = (!matches!(reason, CloseReason::Idle(_))).then_some(failure);
            state.on_probation = self.doubt.is_some();
        });
        reason
    }

    /// Backs off. A caller can cut that short, but not below the shortest pause.
    async fn pause(&self) {
        let settings = &self.dialer.settings;
        if self.failures > 0 {
            let full = Backoff::Exponential(settings.reconnect_min).pause(self.failures);
            let half = full.min(settings.reconnect_max) / 2;
            let jittered = half + half.mul_f64(fastrand::f64());
            let shortest = jittered.min(settings.reconnect_min);
            sleep(shortest).await;
            _ = timeout(jittered - shortest, self.line.until(|state| state.wanted)).await;
        }
        self.line.update(|state| {
            if settings.reconnect {
                state.wanted = true;
            } else if settings.reconnect_on_call {
                // With no attempts in the background, the next call is the probe.
                state.failure = None;
            }
        });
    }
}

/// How a peer that accepted the last connection failed all the same.
#[derive(Clone, Copy, PartialEq)]
enum Doubt {
    /// It closed it without a word. Keeping the next one open is proof enough.
    Dropped,
    /// It stopped answering or reading. Only hearing from it is proof.
    Silent,
}
