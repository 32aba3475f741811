//! How large the rings of a runtime are, given that they share the limit on locked memory.
//!
//! Registered buffers always count against that limit. Rings do up to Linux 5.11, and again on some
//! later kernels. The account is the user's, so other runtimes and processes draw on it too.

use std::io;
use std::num::NonZero;

use io_uring::IoUring;
use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};

use super::{Backend, tokio_uring};

/// What one core asks the kernel for.
#[derive(Clone, Copy)]
pub(crate) struct RingSize {
    backend: Backend,
    entries: u32,
    completions: u32,
    /// The most receive buffers to offer or register.
    pub(super) buffers: u16,
    /// The locked memory that registered buffers may take.
    pub(super) registered_bytes: usize,
}

impl RingSize {
    /// The size for each of `cores` rings. It is settled before the first is built, which would
    /// otherwise take what the last one needs.
    pub(crate) fn shared(
        backend: Backend,
        cores: NonZero<usize>,
        entries: u32,
        buffers: u16,
    ) -> io::Result<Self> {
        let limit = getrlimit(Resource::Memlock).current;
        let limit = limit.map_or(usize::MAX, |bytes| bytes.try_into().unwrap_or(usize::MAX));
        let share = limit / cores;
        // A standing receive ends if its completion finds the queue full, so `uring` makes room for a
        // burst from thousands of sockets. It can do without, so this takes little of the limit.
        let spare = match backend {
            Backend::Uring => (share / 8 / COMPLETION).clamp(1, MOST_SPARE_COMPLETIONS),
            _ => 1,
        };
        let mut size = Self {
            backend,
            entries,
            completions: (entries * 4).max((entries * 64).min(1 << spare.ilog2())),
            buffers,
            registered_bytes: share / 2,
        };
        if backend != Backend::Epoll && size.locked_bytes() > share / 2 {
            let counted = rings_are_counted(limit);
            if counted != Some(false) {
                size = size.shrunk_to(share / 2);
                let (entries, locked) = (size.entries, size.locked_bytes());
                // Failing now leaves the memory to the next back end. A kernel may take its time
                // to give back that of a closed ring.
                if locked > share && counted == Some(true) {
                    return Err(io::Error::from_raw_os_error(libc::ENOMEM));
                }
                // The other half is for the user's next runtime, whose rings matter more than these.
                size.registered_bytes = size.registered_bytes.saturating_sub(locked);
                tracing::debug!(%backend, entries, "rings shrink to fit in RLIMIT_MEMLOCK");
            }
        }
        if backend == Backend::TokioUring {
            tokio_uring::check_fast_poll()?;
        }
        Ok(size)
    }

    pub(super) fn submissions(self) -> u32 {
        match self.backend {
            // A busy thread submits only when this queue is full, so it is kept short.
            Backend::TokioUring => self.entries.min(64),
            _ => self.entries,
        }
    }

    pub(super) fn completions(self) -> u32 {
        self.completions
    }

    /// The most buffers that sockets share, beside the whole ones.
    pub(super) fn shared_buffers(self) -> u16 {
        self.buffers / 2
    }

    /// Tries ever smaller rings for as long as locked memory is what fails: others may hold some.
    pub(super) fn shrinking<T>(mut self, build: impl Fn(Self) -> io::Result<T>) -> io::Result<T> {
        loop {
            match build(self) {
                Err(error) if is_out_of_memory(&error) && self.entries > 8 => self = self.halved(),
                other => return other,
            }
        }
    }

    /// The largest size that takes at most `bytes`, or else the largest of those that take least.
    fn shrunk_to(mut self, bytes: usize) -> Self {
        while self.locked_bytes() > bytes && self.halved().locked_bytes() < self.locked_bytes() {
            self = self.halved();
        }
        self
    }

    fn halved(self) -> Self {
        // The spare completions go first.
        let entries = match self.completions > self.entries * 4 {
            true => self.entries,
            false => self.entries / 2,
        };
        Self {
            entries,
            completions: entries * 4,
            ..self
        }
    }

    /// What Linux 5.11 charges, which rounds each mapping up to a power of two. Later kernels charge
    /// no more.
    fn locked_bytes(self) -> usize {
        let mapping = |bytes: usize| bytes.next_power_of_two().max(page_size());
        let [submissions, completions] =
            [self.submissions(), self.completions()].map(|len| len.next_power_of_two() as usize);
        let queues = QUEUE_HEADS + completions * COMPLETION + submissions * size_of::<u32>();
        let buffer_ring = |len: u16| mapping(usize::from(len) * BUFFER_ENTRY);
        let buffer_rings = match self.backend {
            Backend::Uring => buffer_ring(self.buffers) + buffer_ring(self.shared_buffers()),
            _ => 0,
        };
        mapping(queues) + mapping(submissions * SUBMISSION) + buffer_rings
    }
}

/// Whether rings count against `limit` for this process, found by asking for one that is larger.
/// `None` if no ring is that large, or if none can be made at all.
fn rings_are_counted(limit: usize) -> Option<bool> {
    match IoUring::new((limit / SUBMISSION + 1).try_into().ok()?) {
        Ok(_) => Some(false),
        Err(error) => is_out_of_memory(&error).then_some(true),
    }
}

fn is_out_of_memory(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::ENOMEM)
}

const MOST_SPARE_COMPLETIONS: usize = 32_768;

// The sizes of the kernel's structures, in bytes.
const SUBMISSION: usize = size_of::<io_uring::squeue::Entry>();
const COMPLETION: usize = size_of::<io_uring::cqueue::Entry>();
const BUFFER_ENTRY: usize = size_of::<io_uring::types::BufRingEntry>();
/// The heads, tails and flags of both queues, which take five cache lines of up to 128 bytes.
const QUEUE_HEADS: usize = 640;
