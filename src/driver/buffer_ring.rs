use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU16, Ordering};
use std::{io, mem, slice};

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
    group: Group,
    is_registered: bool,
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
    /// Whether no buffer has been used up since [`Self::close_if_quiet`] last looked.
    is_quiet: bool,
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
            group,
            is_registered: false,
            entries: NonNull::new(memory.cast()).ok_or(io::ErrorKind::OutOfMemory)?,
            offered: (0..len).map(|_| None).collect(),
            unused_ids: (0..len).collect(),
            tail: 0,
            wanted: FEWEST,
            used: 0,
            missed: 0,
            largest_burst: 0,
            rounds: 0,
            is_quiet: false,
        };
        this.refill();
        // SAFETY: the caller's promise.
        unsafe { this.open(ring) }?;
        Ok(this)
    }

    /// Whether receives can name this ring's group.
    pub(super) fn is_registered(&self) -> bool {
        self.is_registered
    }

    pub(super) fn awaits_trim(&self) -> bool {
        self.on_offer() > FEWEST || !self.is_registered
    }

    /// Takes the ring from the kernel if it offers more than a few buffers, and none has been used up since
    /// the last call. There is no other way to take a buffer back. Returns whether [`Self::reopen`] is due.
    pub(super) fn close_if_quiet(&mut self, ring: &IoUring) -> bool {
        if mem::replace(&mut self.is_quiet, true) && self.is_registered && self.awaits_trim() {
            self.is_registered = (ring.submitter().unregister_buf_ring(self.group as u16)).is_err();
        }
        !self.is_registered
    }

    /// Gives the kernel the ring again, with only the buffers that it would have used next.
    ///
    /// # Safety
    ///
    /// As for [`Self::register`]. Besides, every buffer that the kernel picked before the ring was closed must be
    /// in a completion, and those that it used up must have been [noted](Self::note_used).
    pub(super) unsafe fn reopen(&mut self, ring: &IoUring) -> io::Result<()> {
        let (len, unused) = (self.offered.len(), self.on_offer() - self.used);
        // SAFETY: the mapping holds `len` entries, and the kernel has let go of it.
        let entries = unsafe { slice::from_raw_parts_mut(self.entries.as_ptr(), len) };
        // The kernel will start at the first entry. It has written into each how much of its buffer is left.
        entries.rotate_left(usize::from(self.tail.wrapping_sub(unused as u16)) % len);
        let kept = unused.min(FEWEST);
        for entry in &entries[kept..unused] {
            self.offered[usize::from(entry.bid())] = None;
            self.unused_ids.push(entry.bid());
        }
        (self.tail, self.wanted, self.largest_burst) = (kept as u16, FEWEST, 0);
        self.publish_tail();
        // SAFETY: the caller's promise.
        unsafe { self.open(ring) }
    }

    /// Counts a buffer that a completion has used up, ahead of [`Self::take`].
    pub(super) fn note_used(&mut self) {
        self.used += 1;
        self.is_quiet = false;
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
        while let on_offer = self.on_offer()
            && (on_offer < FEWEST || (on_offer < self.wanted && !self.buffers.is_rationed()))
            && let Some(id) = self.unused_ids.pop()
        {
            self.offer(id);
        }
    }

    /// # Safety
    ///
    /// As for [`Self::register`].
    unsafe fn open(&mut self, ring: &IoUring) -> io::Result<()> {
        let (memory, len) = (self.entries.as_ptr() as u64, self.offered.len() as u16);
        let flags = match self.group {
            Group::Whole => 0,
            Group::Shared => INCREMENTAL,
        };
        // SAFETY: the mapping is page-aligned, holds `len` entries, and outlives its use by the
        // caller's promise.
        unsafe {
            (ring.submitter()).register_buf_ring_with_flags(memory, len, self.group as u16, flags)
        }?;
        self.is_registered = true;
        Ok(())
    }

    /// That includes those which are used up and have not been taken.
    fn on_offer(&self) -> usize {
        self.offered.len() - self.unused_ids.len()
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
        // to entries that are on offer.
        let entry = unsafe { self.entries.add(index).as_mut() };
        entry.set_addr(room.as_mut_ptr() as u64);
        entry.set_len(room.len() as u32);
        entry.set_bid(id);
        self.publish_tail();
    }

    /// The release store publishes the entries before the tail that covers them.
    fn publish_tail(&mut self) {
        // SAFETY: the tail is inside the mapping, and the kernel only reads it.
        unsafe {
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
