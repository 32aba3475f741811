//! How an input is read as a scene: a setup byte, then steps with [`SEPARATOR`] between them.
//!
//! Separators survive insertions and deletions, which lengths would not.

use std::time::Duration;

use ringwire::ConnectionSettings;
use ringwire::testing::Faults;

use crate::frames::mended;

/// Flags that choose the settings and the network.
#[derive(Clone, Copy)]
pub(crate) struct Setup(u8);

impl Setup {
    /// Limits so low that a short input reaches them.
    pub(crate) const TIGHT: u8 = 1;
    pub(crate) const SHORT_WRITES: u8 = 2;
    pub(crate) const DELAYS: u8 = 4;
    pub(crate) const HEARTBEATS: u8 = 8;
    /// The protocol of the client, or of the server's healthy visitor.
    pub(crate) const DUBBO: u8 = 16;
    /// The peer's bytes travel inside TLS. Three bits, since handshakes are slow and should be rare.
    pub(crate) const TLS: u8 = 0xe0;

    pub(super) fn has(self, flags: u8) -> bool {
        self.0 & flags == flags
    }

    pub(super) fn faults(self) -> Faults {
        let mut faults = Faults::default();
        if self.has(Self::SHORT_WRITES) {
            faults.short_write = 0.8;
        }
        if self.has(Self::DELAYS) {
            (faults.delay, faults.max_delay) = (0.5, Duration::from_millis(2));
        }
        faults
    }

    pub(super) fn apply(self, settings: &mut ConnectionSettings) {
        if self.has(Self::TIGHT) {
            (settings.low_watermark, settings.high_watermark) = (64, 256);
            (settings.max_unanswered, settings.max_unanswered_bytes) = (4, 4096);
        }
        if self.has(Self::HEARTBEATS) {
            settings.heartbeat = Some(Duration::from_secs(7));
        }
    }
}

/// The first byte of a step holds its kind in the low three bits, and a number in the others.
pub(super) enum Step {
    /// The peer writes these bytes.
    Write(Vec<u8>),
    /// Time passes. Without it, what follows may arrive in the same read.
    Wait(Duration),
    /// The end under test calls the peer.
    Call,
    /// The end under test drains, if it is a server, or else disconnects.
    Leave,
    /// The peer closes the connection.
    HangUp,
}

impl Step {
    pub(super) fn parse(step: &[u8]) -> Option<Self> {
        let (&first, bytes) = step.split_first()?;
        let number = first >> 3;
        Some(match first & 7 {
            WAIT => Self::Wait(Duration::from_millis(1 << (number % 18))),
            CALL => Self::Call,
            LEAVE => Self::Leave,
            HANG_UP => Self::HangUp,
            BYTES => Self::Write(bytes.to_vec()),
            _ => Self::Write(mended(bytes).repeat(usize::from(number % 8) + 1)),
        })
    }
}

pub(super) fn parse(input: &[u8]) -> Option<(Setup, Vec<Step>)> {
    let (&setup, steps) = input.split_first()?;
    let mut start = 0;
    let ends = memchr::memmem::find_iter(steps, SEPARATOR).chain([steps.len()]);
    let steps = ends.filter_map(|end| {
        let step = &steps[start..end];
        start = end + SEPARATOR.len();
        Step::parse(step)
    });
    Some((Setup(setup), steps.take(MAX_STEPS).collect()))
}

pub(crate) fn compose(setup: u8, steps: &[(u8, &[u8])]) -> Vec<u8> {
    let steps = steps.iter();
    let steps = steps.flat_map(|&(kind, bytes)| [&[kind], bytes, SEPARATOR].concat());
    [setup].into_iter().chain(steps).collect()
}

pub(crate) const BYTES: u8 = 0;
pub(crate) const WAIT: u8 = 1;
pub(crate) const CALL: u8 = 2;
pub(crate) const LEAVE: u8 = 3;
pub(crate) const HANG_UP: u8 = 4;
/// Up to eight copies of a frame whose lengths are corrected. So are the kinds above this one.
pub(crate) const FRAMES: u8 = 5;

const SEPARATOR: &[u8] = b"~|";
const MAX_STEPS: usize = 32;
