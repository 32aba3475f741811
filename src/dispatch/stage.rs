use std::time::Duration;

use super::Channel;
use crate::CloseReason;

/// How far a server is in stopping.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Stage {
    /// It accepts connections.
    Serving,
    /// The port is closed, peers are being sent elsewhere, and accepted requests are finishing.
    /// This is the time to answer parked requests.
    Draining,
    /// The remaining connections are being closed.
    Closing,
    /// Every connection is gone.
    Stopped,
}

impl Stage {
    pub(super) fn impose(self, channel: &Channel) {
        let reason = match channel.host().dials {
            true => CloseReason::Local,
            false => CloseReason::Stopped,
        };
        match self {
            Self::Serving => {}
            Self::Draining => channel.with_connection(|c| c.wind_down(reason, QUIET)),
            Self::Closing => channel.with_connection(|c| c.stop(reason)),
            Self::Stopped => channel.with_connection(|c| c.abort(reason)),
        }
    }
}

/// How long a draining connection must be silent before no request can still be in transit.
const QUIET: Duration = Duration::from_secs(1);
