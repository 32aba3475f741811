use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU16, Ordering};
use std::{io, mem};

use io_uring::IoUring;
use io_uring::types::BufRingEntry;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

use super::{RECEIVE_SIZE, prefetch};
use crate::buffer::{Buffer, Buffers};

/// Buffers on offer to the kernel, which picks one when a socket has data. An idle socket
/// therefore holds none.
///
/// A buffer that the kernel is done with leaves for good and a fresh one takes its place, so views that
/// handlers keep cannot starve the ring. The kernel goes through the buffers in turn, so only as many
/// are offered as recent bursts needed: a light load then stays within a few warm ones.
pub(super) struct BufferRing {
    buffers: Buffers,
    entries: NonNull<BufRingEntry>,
    /// By buffer id. A buffer's length is what has been [read](Self::read) of it.
    offered: Vec<Option<Buffer>>,
    unused_ids: Vec<u16>,
    tail: u16,
    /// How many to keep on offer.
    wanted: usize,
    /// Buffers that completions have used up and that have not been taken.
    used: usize,
    /// Receives that have found no buffer since the last refill.
    missed: usize,
    largest_burst: usize,
    /// Refills after a burst since `largest_burst` was last forgotten.
    rounds: u32,
}

/// How the kernel uses a ring's buffers. The value is the ring's buffer group.
#[derive(Clone, Copy)]
pub(super) enum Group {
    /// Each receive takes a buffer for itself.
    Whole,
    /// Receives of many sockets lie one behind another in a buffer. Needs Linux 6.12.
    Shared,
}

impl BufferRing {
    /// # Safety
    ///
    /// The result must live until `ring` has no receive outstanding.
    pub(super) unsafe fn register(
        ring: &IoUring,
        group: Group,
        len: u16,
        buffers: &Buffers,
    ) -> io::Result<Self> {
        let len = 1 << len.checked_ilog2().ok_or(io::ErrorKind::InvalidInput)?;
        // SAFETY: a new anonymous mapping aliases nothing.
        let memory = unsafe {
            mmap_anonymous(
                ptr::null_mut(),
                usize::from(len) * size_of::<BufRingEntry>(),
                ProtFlags::READ | ProtFlags::WRITE,
                MapFlags::PRIVATE,
            )?
        };
        let mut this = Self {
            buffers: buffers.clone(),
            entries: NonNull::new(memory.cast()).ok_or(io::ErrorKind::OutOfMemory)?,
            offered: (0..len).map(|_| None).collect(),
            unused_ids: (0..len).collect(),
            tail: 0,
            wanted: FEWEST,
            used: 0,
            missed: 0,
            largest_burst: 0,
            rounds: 0,
        };
        let flags = match group {
            Group::Whole => 0,
            Group::Shared => INCREMENTAL,
        };
        // SAFETY: the mapping is page-aligned, holds `len` entries, and outlives its use by the
        // caller's promise.
        unsafe {
            ring.submitter().register_buf_ring_with_flags(
                memory as u64,
                len,
                group as u16,
                flags,
            )?;
        }
        this.refill();
        Ok(this)
    }

    /// Counts a buffer that a completion has used up, ahead of [`Self::take`].
    pub(super) fn note_used(&mut self) {
        self.used += 1;
    }

    /// Counts a receive that has found no buffer.
    pub(super) fn note_missed(&mut self) {
        self.missed += 1;
    }

    /// Takes a buffer that the kernel is done with.
    pub(super) fn take(&mut self, id: u16) -> Option<Buffer> {
        let picked = self.offered[usize::from(id)].take()?;
        self.unused_ids.push(id);
        self.used -= 1;
        Some(picked)
    }

    /// The next `len` bytes of a shared buffer, whose rest the kernel may go on filling.
    ///
    /// # Safety
    ///
    /// The oldest completion for this buffer that has not been read must report that many.
    pub(super) unsafe fn read(&mut self, id: u16, len: usize) -> &[u8] {
        let buffer = self.offered[usize::from(id)].as_mut();
        let buffer = buffer.expect("the kernel names a buffer that is on offer");
        assert!(len <= buffer.room(), "the kernel stays inside a buffer");
        let start = buffer.len();
        // SAFETY: the kernel fills the buffer from its start, in the order of its completions.
        unsafe { buffer.set_len(start + len) };
        &buffer[start..]
    }

    /// Readies the first bytes of a whole buffer that a completion has named.
    pub(super) fn prefetch(&mut self, id: u16) {
        if let Some(buffer) = &mut self.offered[usize::from(id)] {
            prefetch(&buffer.spare_capacity_mut()[..128]);
        }
    }

    /// Replaces the buffers that were taken. By now most are back in the pool, and still warm.
    pub(super) fn refill(&mut self) {
        let burst = self.used + mem::take(&mut self.missed);
        self.largest_burst = self.largest_burst.max(burst);
        let enough = FEWEST.max(2 * self.largest_burst);
        self.wanted = self.wanted.max(enough);
        self.rounds += u32::from(burst > 0);
        if self.rounds == ROUNDS_REMEMBERED {
            (self.wanted, self.largest_burst, self.rounds) = (enough, 0, 0);
        }
        // A standing receive takes all that is on offer before it can be stopped. With memory short, one
        // connection after another could come to hold a whole ring's worth.
        while let on_offer = self.offered.len() - self.unused_ids.len()
            && (on_offer < FEWEST || (on_offer < self.wanted && !self.buffers.is_rationed()))
            && let Some(id) = self.unused_ids.pop()
        {
            self.offer(id);
        }
    }

    fn offer(&mut self, id: u16) {
        let index = usize::from(self.tail) % self.offered.len();
        let buffer = self.buffers.take(RECEIVE_SIZE);
        let room = self.offered[usize::from(id)]
            .insert(buffer)
            .spare_capacity_mut();
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: `index` is inside the mapping. The ring has an entry for each buffer and this
        // buffer is not on offer, so the kernel is done with the entry at the tail. It writes only
        // to entries that are on offer, and the release store publishes this one before the tail that
        // covers it.
        unsafe {
            let entry = self.entries.add(index).as_mut();
            entry.set_addr(room.as_mut_ptr() as u64);
            entry.set_len(room.len() as u32);
            entry.set_bid(id);
            let tail = BufRingEntry::tail(self.entries.as_ptr()).cast_mut();
            AtomicU16::from_ptr(tail).store(self.tail, Ordering::Release);
        }
    }
}

impl Drop for BufferRing {
    fn drop(&mut self) {
        let len = self.offered.len() * size_of::<BufRingEntry>();
        // SAFETY: this is the mapping made in `register`, and no receive is left to use it.
        _ = unsafe { munmap(self.entries.as_ptr().cast(), len) };
    }
}

/// `IOU_PBUF_RING_INC`.
const INCREMENTAL: u16 = 2;
const FEWEST: usize = 2;
const ROUNDS_REMEMBERED: u32 = 512;
