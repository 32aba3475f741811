//! The driver that owns a ring.
//!
//! The thread sleeps in tokio's epoll, which watches the ring's descriptor, so handlers can use
//! tokio's timers and sockets. That rules out `DEFER_TASKRUN`, under which such a wake-up comes
//! some 15 ms late.
//!
//! A receive between frames takes a whole buffer, and its frames are views of that. For a socket that
//! brings little at a time this is wasteful: a burst of thousands runs out of buffers, and each has
//! left the cache. So where the kernel can, such sockets share buffers byte by byte. Their bytes are
//! copied out at once, so that no kept view, partial frame or paused connection holds a shared buffer.

use std::collections::VecDeque;
use std::mem::{self, ManuallyDrop};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::task::{Context, Poll, Waker};
use std::{io, iter, ptr};

use io_uring::types::{Fd, FsyncFlags};
use io_uring::{IoUring, cqueue, opcode, squeue};
use slab::Slab;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::buffer_ring::{BufferRing, Group};
use super::file::{FileOperation, Step, Submitted};
use super::{
    Completion, Driver, MAX_SLICES, RECEIVE_SIZE, Received, RingSize, SMALL_RECEIVE_SIZE, Socket,
    Table, is_transient, receive_now, send_now,
};
use crate::buffer::{Buffer, Buffers, Output};
use crate::log::limited;
use crate::{context, shrink};

pub(super) struct Uring {
    watch: AsyncFd<RawFd>,
    ring: IoUring,
    buffers: Buffers,
    /// Memory that the kernel may be using. It is leaked if operations are outstanding on drop.
    lent: ManuallyDrop<Lent>,
    /// Receives and sends that the kernel has not finished.
    outstanding: usize,
    files: Slab<Submitted>,
    /// Entries that found the submission queue full, a few at most for each socket.
    backlog: VecDeque<squeue::Entry>,
    reaped: VecDeque<cqueue::Entry>,
    /// A send that needed no ring.
    sent: Option<Completion>,
}

impl Uring {
    pub(super) fn new(size: RingSize, buffers: &Buffers) -> io::Result<Self> {
        let ring = IoUring::builder()
            .setup_coop_taskrun()
            .setup_taskrun_flag()
            .setup_single_issuer()
            .setup_submit_all()
            .setup_cqsize(size.completions())
            .build(size.submissions())?;
        // SAFETY: `Drop` frees the buffer rings only if no operation is outstanding.
        let register = |group, len| unsafe { BufferRing::register(&ring, group, len, buffers) };
        let whole = register(Group::Whole, size.buffers)?;
        let shared = register(Group::Shared, size.shared_buffers())
            .inspect_err(|error| tracing::debug!(%error, "sockets cannot share receive buffers"))
            .ok();
        _ = (ring.submitter()).register_iowq_max_workers(&mut [FILE_WORKERS, SOCKET_WORKERS]);
        Ok(Self {
            // SAFETY: `ring` keeps the descriptor open, and is dropped after `watch`.
            watch: unsafe {
                AsyncFd::register_with_interest(ring.as_raw_fd(), Interest::READABLE)?
            },
            ring,
            buffers: buffers.clone(),
            lent: ManuallyDrop::new(Lent {
                whole,
                shared,
                sockets: Table(Vec::new()),
            }),
            outstanding: 0,
            files: Slab::new(),
            backlog: VecDeque::new(),
            reaped: VecDeque::new(),
            sent: None,
        })
    }

    /// # Safety
    ///
    /// The memory and descriptor that `entry` names must stay in `self.lent` or `self.files` until it completes.
    unsafe fn push(&mut self, entry: squeue::Entry, key: usize, operation: u64) {
        let entry = entry.user_data(user_data(key, operation));
        self.outstanding += usize::from(!matches!(operation, CANCEL | FILE));
        // SAFETY: the caller's promise.
        if !self.backlog.is_empty() || unsafe { self.ring.submission().push(&entry) }.is_err() {
            self.backlog.push_back(entry);
        }
    }

    /// Whether the kernel has anything to hear from us, or holds back completions until it does.
    fn must_enter(&mut self) -> bool {
        let queue = self.ring.submission();
        !queue.is_empty() || queue.taskrun() || queue.cq_overflow() || !self.backlog.is_empty()
    }

    /// Empties the completion queue. Sends go first: their connections were served a moment ago and
    /// are still in the cache, and their buffers can be used again at once.
    fn reap(&mut self) {
        let mut of_files = Vec::new();
        for entry in self.ring.completion() {
            match operation(&entry) {
                SEND => self.reaped.push_front(entry),
                // Kept, these would pass for work, and `poll` would sleep without having submitted.
                CANCEL => {}
                FILE => of_files.push(entry),
                _ => {
                    self.lent.note_demand(&entry);
                    self.reaped.push_back(entry);
                }
            }
        }
        self.lent.refill();
        for entry in of_files {
            let operation = self.files.remove(key(&entry)).complete();
            // The kernel could not start a thread for it, and then nor could we.
            if entry.result() == -libc::ECANCELED {
                operation.run();
                continue;
            }
            // SAFETY: that is the kernel's result for its step.
            if let Some(unfinished) = unsafe { operation.advance(result(&entry)) } {
                self.start_file_step(unfinished);
            }
        }
    }

    fn start_file_step(&mut self, mut operation: Box<FileOperation>) {
        let (fd, offset) = (Fd(operation.file.as_raw_fd()), operation.offset);
        let entry = match operation.step() {
            Step::Read(room) => {
                let read = opcode::Read::new(fd, room.as_mut_ptr().cast(), room.len() as u32);
                read.offset(offset).build()
            }
            Step::Write(bytes) => {
                let write = opcode::Write::new(fd, bytes.as_ptr(), bytes.len() as u32);
                write.offset(offset).build()
            }
            Step::Sync => opcode::Fsync::new(fd).flags(FsyncFlags::DATASYNC).build(),
            Step::Allocate(len) => opcode::Fallocate::new(fd, len).offset(offset).build(),
            Step::SetLen => unreachable!("it does not fit a ring"),
        };
        // Tried on this thread first, a cold read would wait here for its file's metadata or a full device
        // queue, and a write could raise SIGXFSZ.
        let entry = entry.flags(squeue::Flags::ASYNC);
        let key = self.files.insert(Submitted::new(operation));
        // SAFETY: the operation keeps the file and the memory, which is on the heap, until `reap`.
        unsafe { self.push(entry, key, FILE) };
    }

    fn next_reaped(&mut self) -> Option<Completion> {
        loop {
            let mut entry = self.reaped.pop_front()?;
            let key = key(&entry);
            let later = self.reaped.get(1).filter(|it| operation(it) != SHARING);
            if let Some(id) = later.and_then(picked) {
                self.lent.whole.prefetch(id);
            }
            let completion = match operation(&entry) {
                SEND => self.finish_send(key, &entry),
                IN_TURN => self.receive_in_turn(key),
                SHARING => self.finish_sharing(key, &mut entry),
                _ => self.finish_receive(key, &entry),
            };
            self.outstanding -= usize::from(!cqueue::more(entry.flags()));
            if completion.is_some() {
                return completion;
            }
        }
    }

    fn finish_send(&mut self, key: usize, entry: &cqueue::Entry) -> Option<Completion> {
        let output = self.lent.sockets[key].sending.take()?;
        Some(Completion::sent(key, output, result(entry)))
    }

    fn finish_receive(&mut self, key: usize, entry: &cqueue::Entry) -> Option<Completion> {
        let lent = &mut *self.lent;
        let slot = &mut lent.sockets[key];
        let picked = picked(entry).and_then(|id| lent.whole.take(id));
        let Ok(len @ 1..) = result(entry) else {
            return self.finish_empty(key, entry);
        };
        let mut buffer = (picked.or_else(|| slot.take_buffer())).expect("bytes need a buffer");
        let filled = buffer.len() + len;
        // SAFETY: the kernel wrote `len` bytes into the room at the buffer's end.
        unsafe { buffer.set_len(filled) };
        if !cqueue::more(entry.flags()) {
            lent.sockets[key].group = match filled < SMALL_RECEIVE_SIZE {
                true => lent.group_for_little(),
                false => Group::Whole,
            };
        }
        Some(delivery(key, buffer, entry))
    }

    /// Copies a receive out of the shared buffers. If it ran over the end of one, the next completion
    /// has the rest, and takes the place of `entry`. Apart, they would look like a partial frame.
    fn finish_sharing(&mut self, key: usize, entry: &mut cqueue::Entry) -> Option<Completion> {
        let shared = self.lent.shared.as_mut()?;
        let Ok(len @ 1..) = result(entry) else {
            used_up(entry).and_then(|id| shared.take(id));
            return self.finish_empty(key, entry);
        };
        let continues = |next: &mut cqueue::Entry| {
            used_up(entry).is_some()
                && next.user_data() == entry.user_data()
                && result(next).is_ok_and(|rest| rest > 0 && len + rest <= RECEIVE_SIZE)
        };
        let rest = self.reaped.pop_front_if(continues);
        let total = len + rest.as_ref().map_or(0, |rest| rest.result() as usize);
        let mut buffer = self.buffers.take(total);
        for piece in iter::once(&*entry).chain(&rest) {
            let id = picked(piece).expect("bytes need a buffer");
            // SAFETY: only standing receives use these buffers. The kernel posts their completions as
            // it receives, and `reaped` keeps that order. A single receive would not do: its completion
            // can be overtaken, and on a kernel worker it uses up more bytes than it reports.
            buffer.extend_from_slice(unsafe { shared.read(id, piece.result() as usize) });
            used_up(piece).and_then(|id| shared.take(id));
        }
        if let Some(rest) = rest {
            *entry = rest;
        }
        // From this size on a copy costs more than a buffer of its own.
        if total >= SMALL_RECEIVE_SIZE {
            match cqueue::more(entry.flags()) {
                true => self.stop_receiving(key),
                false => self.lent.sockets[key].group = Group::Whole,
            }
        }
        Some(delivery(key, buffer, entry))
    }

    /// For a receive that has ended without bytes.
    fn finish_empty(&mut self, key: usize, entry: &cqueue::Entry) -> Option<Completion> {
        let into = self.lent.sockets[key].take_buffer();
        // A burst took every buffer on offer, so bytes are most likely waiting. Left to the ring, thousands
        // of such receives would hold a buffer each at once, and the allocator would keep that memory.
        if entry.result() == -libc::ENOBUFS {
            let mut buffer = self.buffers.take(SMALL_RECEIVE_SIZE);
            match receive_now(&self.lent.sockets[key].socket, &mut buffer) {
                Err(error) if is_transient(&error) && operation(entry) == SHARING => {
                    self.lent.sockets[key].group = self.lent.group_for_little();
                    return Some(Completion::Received(key, Received::Interrupted));
                }
                Err(error) if is_transient(&error) => {}
                result => return Some(Completion::received(key, buffer, result)),
            }
        }
        let received = match result(entry) {
            Ok(_) => Received::End,
            Err(error) if !is_interruption(&error) => Received::Failed(error),
            Err(_) if matches!(operation(entry), STANDING | SHARING) => Received::Stopped,
            Err(_) => {
                self.receive(key, into);
                return None;
            }
        };
        Some(Completion::Received(key, received))
    }

    fn start_receive(&mut self, key: usize, into: Option<Buffer>, operation: u64) {
        let slot = &mut self.lent.sockets[key];
        let fd = Fd(slot.socket.as_raw_fd());
        // Replacing a buffer that the kernel has would free it under the kernel's feet.
        debug_assert!(slot.receiving.is_none(), "one receive at a time");
        slot.receiving = into.map(Box::new);
        let entry = match &mut slot.receiving {
            _ if operation == IN_TURN => opcode::Nop::new().build(),
            Some(buffer) => {
                let room = buffer.spare_capacity_mut();
                let len = room.len().min(i32::MAX as usize) as u32;
                opcode::Recv::new(fd, room.as_mut_ptr().cast(), len).build()
            }
            None => receive_into_offered(fd, Group::Whole, POLL_FIRST),
        };
        // SAFETY: the slot keeps the socket and the buffer until `finish_receive`.
        unsafe { self.push(entry, key, operation) };
    }

    /// Makes a large receive whose turn has come, or leaves it to the ring if nothing has arrived.
    fn receive_in_turn(&mut self, key: usize) -> Option<Completion> {
        let slot = &mut self.lent.sockets[key];
        let mut buffer = slot.take_buffer()?;
        match receive_now(&slot.socket, &mut buffer) {
            Err(error) if is_transient(&error) => {
                self.start_receive(key, Some(buffer), RECEIVE);
                None
            }
            result => Some(Completion::received(key, buffer, result)),
        }
    }

    /// Whether an operation started now would have the next system call to itself.
    fn is_idle(&mut self) -> bool {
        let served = self.reaped.is_empty() && self.ring.completion().is_empty();
        served && !self.must_enter()
    }
}

impl Driver for Uring {
    fn attach(&mut self, key: usize, socket: Socket) -> io::Result<()> {
        let slot = Slot {
            socket: socket.into_kernel()?,
            group: self.lent.group_for_little(),
            receiving: None,
            sending: None,
            message: None,
        };
        self.lent.sockets.insert(key, slot);
        Ok(())
    }

    fn receive(&mut self, key: usize, into: Option<Buffer>) {
        let is_large = into.as_ref().is_some_and(|it| it.room() >= LARGE_RECEIVE);
        self.start_receive(key, into, if is_large { IN_TURN } else { RECEIVE });
    }

    fn keep_receiving(&mut self, key: usize) {
        let Slot { socket, group, .. } = &self.lent.sockets[key];
        // Not `POLL_FIRST`: bytes and a reset that both wait already would be one event, and the reset missed.
        let entry = receive_into_offered(Fd(socket.as_raw_fd()), *group, MULTISHOT);
        // SAFETY: the slot keeps the socket until the last completion, and the buffers are on offer.
        unsafe { self.push(entry, key, standing(*group)) };
    }

    fn stop_receiving(&mut self, key: usize) {
        let receive = user_data(key, standing(self.lent.sockets[key].group));
        let entry = opcode::AsyncCancel::new(receive).build();
        // SAFETY: a cancellation names no memory and no descriptor.
        unsafe { self.push(entry, key, CANCEL) };
    }

    fn send(&mut self, key: usize, output: Box<Output>) {
        // With nothing to batch it with, a plain send is the cheaper system call. A large one gains
        // more from leaving while its bytes are in the cache than it could from a batch.
        if self.sent.is_none()
            && (output.len() >= SEND_AT_ONCE || self.is_idle())
            && let Ok(len) = send_now(&self.lent.sockets[key].socket, &output)
        {
            self.sent = Some(Completion::sent(key, output, Ok(len)));
            return;
        }
        let slot = &mut self.lent.sockets[key];
        let fd = Fd(slot.socket.as_raw_fd());
        debug_assert!(slot.sending.is_none(), "one send at a time");
        let output = slot.sending.insert(output);
        let entry = match output.as_slice() {
            Some(slice) => {
                let len = slice.len().min(i32::MAX as usize) as u32;
                let send = opcode::Send::new(fd, slice.as_ptr(), len);
                send.flags(libc::MSG_NOSIGNAL).build()
            }
            None => {
                let message = slot.message.get_or_insert_with(Message::new);
                let send = opcode::SendMsg::new(fd, message.describe(output));
                send.flags(libc::MSG_NOSIGNAL as u32).build()
            }
        };
        // SAFETY: the slot keeps the socket, the output and the message, both on the heap and
        // unchanged, until `finish_send`.
        unsafe { self.push(entry, key, SEND) };
    }

    fn shutdown(&mut self, key: usize, how: Shutdown) {
        _ = self.lent.sockets[key].socket.shutdown(how);
    }

    fn detach(&mut self, key: usize) {
        self.lent.sockets.remove(key);
    }

    fn descriptor(&self, key: usize) -> Option<BorrowedFd<'_>> {
        Some(self.lent.sockets[key].socket.as_fd())
    }

    fn start_file(&mut self, operation: Box<FileOperation>) -> Option<Box<FileOperation>> {
        // Slow syncs may hold all the kernel's threads, and a read of cached pages should not wait for those.
        let is_busy = self.files.len() >= FILE_WORKERS as usize;
        if !operation.fits_a_ring() || (is_busy && operation.is_read()) {
            return Some(operation);
        }
        self.start_file_step(operation);
        None
    }

    fn has_file_operations(&self) -> bool {
        !self.files.is_empty()
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Option<Completion> {
        if self.sent.is_some() {
            return self.sent.take();
        }
        if self.reaped.is_empty() {
            self.reap();
        }
        if self.reaped.is_empty() || self.ring.submission().len() >= SUBMIT_AT {
            self.submit();
            self.reap();
        }
        if let Some(completion) = self.next_reaped() {
            return Some(completion);
        }
        // The reactor runs on this thread, so no event can slip in between these lines.
        while let Poll::Ready(Ok(mut ready)) = self.watch.poll_read_ready(cx) {
            ready.clear_ready();
        }
        // A completion first interrupts `epoll_wait`, and shows on the descriptor only in the next
        // one. So this task is woken whenever the thread has slept, which saves that system call.
        context::set_sleeper(cx.waker());
        if self.must_enter() {
            cx.waker().wake_by_ref();
        }
        None
    }

    fn upcoming(&self) -> [Option<usize>; 2] {
        [0, 1].map(|index| self.reaped.get(index).map(key))
    }

    fn awaits_trim(&self) -> bool {
        (self.lent.shared.as_ref()).is_some_and(BufferRing::awaits_trim)
    }

    /// Whole buffers stay on offer, since a single receive could be holding one on a kernel worker.
    fn trim(&mut self) {
        shrink(&mut self.backlog);
        shrink(&mut self.reaped);
        let is_closed = |shared: &mut BufferRing| shared.close_if_quiet(&self.ring);
        // Standing receives that begin before a later call succeeds take whole buffers.
        if !self.lent.shared.as_mut().is_some_and(is_closed) || self.ring.submission().cq_overflow()
        {
            return;
        }
        self.reap();
        let shared = self.lent.shared.as_mut().expect("it has just been closed");
        // SAFETY: only standing receives use these buffers, and they post a completion as they pick one. With no
        // overflow, `reap` has seen them all. `Drop` keeps the promise of `register`.
        if let Err(error) = unsafe { shared.reopen(&self.ring) } {
            limited!(warn, %error, "cannot offer shared receive buffers again");
        }
    }

    fn submit(&mut self) {
        while self.must_enter() {
            self.lent.refill();
            let mut queue = self.ring.submission();
            // SAFETY: what `push` was promised holds until the entry completes.
            let mut fits = |entry: &mut squeue::Entry| unsafe { queue.push(entry) }.is_ok();
            while self.backlog.pop_front_if(&mut fits).is_some() {}
            drop(queue);
            match self.ring.submit() {
                Ok(1..) if !self.backlog.is_empty() => {}
                Ok(_) => return,
                // The completion queue is full. Entries stay queued until it has been reaped.
                Err(error) if error.raw_os_error() == Some(libc::EBUSY) => return,
                Err(error) if is_transient(&error) => return,
                Err(error) => return limited!(error, %error, "the ring refuses submissions"),
            }
        }
    }
}

impl Drop for Uring {
    fn drop(&mut self) {
        context::set_sleeper(Waker::noop());
        if self.outstanding == 0 {
            // SAFETY: dropped once, here, and the kernel holds none of it.
            unsafe { ManuallyDrop::drop(&mut self.lent) };
        }
    }
}

fn receive_into_offered(fd: Fd, group: Group, flags: u16) -> squeue::Entry {
    opcode::Recv::new(fd, ptr::null_mut(), 0)
        .buf_group(group as u16)
        .ioprio(flags)
        .build()
        .flags(squeue::Flags::BUFFER_SELECT)
}

fn standing(group: Group) -> u64 {
    match group {
        Group::Whole => STANDING,
        Group::Shared => SHARING,
    }
}

#[inline]
fn delivery(key: usize, buffer: Buffer, entry: &cqueue::Entry) -> Completion {
    let received = match cqueue::more(entry.flags()) {
        true => Received::More(buffer),
        false => Received::Bytes(buffer),
    };
    Completion::Received(key, received)
}

fn user_data(key: usize, operation: u64) -> u64 {
    (key as u64) << OPERATION_BITS | operation
}

fn key(entry: &cqueue::Entry) -> usize {
    (entry.user_data() >> OPERATION_BITS) as usize
}

fn picked(entry: &cqueue::Entry) -> Option<u16> {
    cqueue::buffer_select(entry.flags())
}

/// The buffer that the kernel is done with.
fn used_up(entry: &cqueue::Entry) -> Option<u16> {
    picked(entry).filter(|_| !cqueue::buffer_more(entry.flags()))
}

fn operation(entry: &cqueue::Entry) -> u64 {
    entry.user_data() & ((1 << OPERATION_BITS) - 1)
}

fn result(entry: &cqueue::Entry) -> io::Result<usize> {
    usize::try_from(entry.result()).map_err(|_| io::Error::from_raw_os_error(-entry.result()))
}

/// Whether a receive ended for a reason that says nothing about its socket.
fn is_interruption(error: &io::Error) -> bool {
    is_transient(error) || matches!(error.raw_os_error(), Some(libc::ENOBUFS | libc::ECANCELED))
}

struct Lent {
    whole: BufferRing,
    shared: Option<BufferRing>,
    sockets: Table<Slot>,
}

impl Lent {
    /// The buffers for a socket that brings little at a time.
    fn group_for_little(&self) -> Group {
        match &self.shared {
            Some(shared) if shared.is_registered() => Group::Shared,
            _ => Group::Whole,
        }
    }

    fn refill(&mut self) {
        self.whole.refill();
        self.shared.iter_mut().for_each(BufferRing::refill);
    }

    /// Tells the buffer rings what a receive has asked of them.
    fn note_demand(&mut self, entry: &cqueue::Entry) {
        match (operation(entry), &mut self.shared) {
            // A miss says little here, since hundreds of receives fit in one buffer.
            (SHARING, Some(shared)) => used_up(entry).into_iter().for_each(|_| shared.note_used()),
            _ if picked(entry).is_some() => self.whole.note_used(),
            _ if entry.result() == -libc::ENOBUFS => self.whole.note_missed(),
            _ => {}
        }
    }
}

struct Slot {
    socket: socket2::Socket,
    /// The buffers for its standing receive. That changes only while it has none.
    group: Group,
    receiving: Option<Box<Buffer>>,
    sending: Option<Box<Output>>,
    message: Option<Box<Message>>,
}

impl Slot {
    fn take_buffer(&mut self) -> Option<Buffer> {
        self.receiving.take().map(|buffer| *buffer)
    }
}

/// The arguments of a vectored send.
struct Message {
    header: libc::msghdr,
    slices: Vec<libc::iovec>,
}

impl Message {
    fn new() -> Box<Self> {
        Box::new(Self {
            // SAFETY: all zeroes is a valid, empty `msghdr`.
            header: unsafe { mem::zeroed() },
            slices: Vec::new(),
        })
    }

    fn describe(&mut self, output: &Output) -> *const libc::msghdr {
        let slices = output.slices().take(MAX_SLICES).map(|slice| libc::iovec {
            iov_base: slice.as_ptr().cast_mut().cast(),
            iov_len: slice.len(),
        });
        self.slices.clear();
        self.slices.extend(slices);
        self.header.msg_iov = self.slices.as_mut_ptr();
        self.header.msg_iovlen = self.slices.len() as _;
        &self.header
    }
}

/// Enough entries to pay for a system call, and few enough that early replies do not wait long.
const SUBMIT_AT: usize = 32;
const SEND_AT_ONCE: usize = 32 << 10;
const LARGE_RECEIVE: usize = 64 << 10;
const OPERATION_BITS: u32 = 3;
const RECEIVE: u64 = 0;
/// A standing receive into whole buffers, and one into shared ones.
const STANDING: u64 = 1;
const SHARING: u64 = 2;
const SEND: u64 = 3;
const CANCEL: u64 = 4;
const FILE: u64 = 5;
/// Only keeps a large receive's place among the completions. Left to the ring, the buffers of several
/// would be filled together, and each would have left the cache by its turn.
const IN_TURN: u64 = 6;
/// The kernel's threads for one ring's operations on files.
const FILE_WORKERS: u32 = 8;
/// Sockets are polled, so these should never start. If one does it blocks on its socket, so a tight cap
/// would make other sockets wait for that one.
const SOCKET_WORKERS: u32 = 64;
/// `IORING_RECVSEND_POLL_FIRST`: between frames a socket is usually empty, so skip the first try.
const POLL_FIRST: u16 = 1;
/// `IORING_RECV_MULTISHOT`.
const MULTISHOT: u16 = 2;
