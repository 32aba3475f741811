use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::units::size;
use crate::{CallError, CallErrorKind, Error};

/// The timeout and limits of outgoing calls: for a whole client, or for each channel of a server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct CallSettings {
    /// Covers waiting for room, connecting, writing, retries and the reply. 3 s by default.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    /// The most two-way calls in flight, counting those whose callbacks have not run. 65,535 by
    /// default.
    pub max_calls: usize,
    /// The most one-way requests not yet written. 65,535 by default.
    pub max_oneway: usize,
    /// The most request bytes in flight, for each of the two kinds. A larger request goes alone.
    /// 64 MiB by default.
    #[serde(with = "size")]
    pub max_bytes: usize,
}

impl CallSettings {
    pub(crate) fn check(&self) -> Result<(), Error> {
        let limits = [self.max_calls, self.max_oneway, self.max_bytes];
        Error::unless(!self.timeout.is_zero(), "timeout must be above zero")?;
        Error::unless(
            limits
                .iter()
                .all(|limit| (1..=u32::MAX as usize).contains(limit)),
            "max_calls, max_oneway and max_bytes must be from 1 to 4294967295",
        )
    }
}

impl Default for CallSettings {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(3),
            max_calls: 65_535,
            max_oneway: 65_535,
            max_bytes: 64 << 20,
        }
    }
}

/// Admits calls, first come first served.
pub(crate) struct Gate {
    /// Calls and bytes, for two-way and for one-way calls.
    limits: [[Semaphore; 2]; 2],
    max_bytes: usize,
    /// Room, in bytes, for calls with callbacks that wait. An awaited call waits in its caller's
    /// memory, but these would wait in ours.
    lobby: Arc<Semaphore>,
}

impl Gate {
    pub(crate) fn new(settings: &CallSettings) -> Arc<Self> {
        let limits = |calls| [calls, settings.max_bytes].map(Semaphore::new);
        Arc::new(Self {
            limits: [settings.max_calls, settings.max_oneway].map(limits),
            max_bytes: settings.max_bytes,
            lobby: Arc::new(Semaphore::new(settings.max_bytes)),
        })
    }

    pub(super) fn try_enter(self: &Arc<Self>, oneway: bool, weight: usize) -> Option<Permit> {
        let [calls, bytes] = &self.limits[usize::from(oneway)];
        let weight = self.clamp(weight);
        let held = [
            calls.try_acquire().ok()?,
            bytes.try_acquire_many(weight).ok()?,
        ];
        held.into_iter().for_each(|permit| permit.forget());
        Some(Permit(self.clone(), oneway, weight))
    }

    /// Dropping this future gives back whatever it has won.
    pub(super) async fn enter(self: &Arc<Self>, oneway: bool, weight: usize) -> Option<Permit> {
        let [calls, bytes] = &self.limits[usize::from(oneway)];
        let weight = self.clamp(weight);
        let held = [
            calls.acquire().await.ok()?,
            bytes.acquire_many(weight).await.ok()?,
        ];
        held.into_iter().for_each(|permit| permit.forget());
        Some(Permit(self.clone(), oneway, weight))
    }

    pub(super) fn enter_lobby(&self, weight: usize) -> Option<OwnedSemaphorePermit> {
        let weight = self.clamp(weight.saturating_add(TASK_SIZE));
        self.lobby.clone().try_acquire_many_owned(weight).ok()
    }

    pub(super) fn refusal(oneway: bool) -> CallError {
        let detail = match oneway {
            true => "one-way requests in flight are at max_oneway or max_bytes",
            false => "calls in flight are at max_calls or max_bytes",
        };
        CallError::new(CallErrorKind::TooManyRequests, detail)
    }

    fn clamp(&self, weight: usize) -> u32 {
        weight.min(self.max_bytes) as u32
    }
}

/// A call's place in flight: its gate, whether it is one-way, and its bytes.
pub(super) struct Permit(Arc<Gate>, bool, u32);

impl Drop for Permit {
    fn drop(&mut self) {
        let [calls, bytes] = &self.0.limits[usize::from(self.1)];
        bytes.add_permits(self.2 as usize);
        calls.add_permits(1);
    }
}

/// Roughly what a waiting call costs beside its request.
const TASK_SIZE: usize = 1024;
