//! An operation on a file, which a ring or a thread carries out step by step.

use std::io;
use std::mem::{self, MaybeUninit};
use std::os::unix::fs::FileExt;

use bytes::{Buf, Bytes};
use rustix::fs::{FallocateFlags, fallocate};

use super::signal::without_signal;
use crate::buffer::OpenFile;
use crate::panic;

/// It owns all that the kernel may touch, so it outlives a caller that has stopped waiting.
pub(crate) struct FileOperation {
    pub(super) file: OpenFile,
    pub(super) offset: u64,
    pub(super) action: Action,
    done: Option<Done>,
}

pub(crate) enum Action {
    /// Up to this many bytes, into a vector that has room for them.
    Read(usize, Vec<u8>),
    Write(Bytes),
    Sync,
    /// This many bytes.
    Allocate(u64),
    /// Ends the file at the offset. Few kernels have this on a ring.
    SetLen,
}

/// Gets what was read, or nothing for the other actions.
type Done = Box<dyn FnOnce(io::Result<Bytes>) + Send>;

/// The next system call of an operation, at its offset.
pub(super) enum Step<'a> {
    Read(&'a mut [MaybeUninit<u8>]),
    Write(&'a [u8]),
    Sync,
    Allocate(u64),
    SetLen,
}

impl FileOperation {
    pub(crate) fn new(file: OpenFile, offset: u64, action: Action, done: Done) -> Box<Self> {
        let done = Some(done);
        Box::new(Self {
            file,
            offset,
            action,
            done,
        })
    }

    /// Carries it out on this thread.
    pub(crate) fn run(mut self: Box<Self>) {
        loop {
            let (file, offset) = (self.file.clone(), self.offset);
            let result = match self.step() {
                Step::Read(room) => rustix::io::pread(&*file, room, offset)
                    .map(|(filled, _)| filled.len())
                    .map_err(Into::into),
                Step::Write(bytes) => growing(|| file.write_at(bytes, offset)),
                Step::Sync => file.sync_data().map(|()| 0),
                Step::Allocate(len) => {
                    growing(|| fallocate(&*file, FallocateFlags::empty(), offset, len))
                        .map(|()| 0)
                        .map_err(Into::into)
                }
                Step::SetLen => growing(|| file.set_len(offset)).map(|()| 0),
            };
            // A caller that has the outcome can close the file, and release its lock.
            drop(file);
            // SAFETY: that is the result of its step.
            match unsafe { self.advance(result) } {
                Some(unfinished) => self = unfinished,
                None => return,
            }
        }
    }

    pub(super) fn fits_a_ring(&self) -> bool {
        !matches!(self.action, Action::SetLen)
    }

    pub(super) fn is_read(&self) -> bool {
        matches!(self.action, Action::Read(..))
    }

    pub(super) fn step(&mut self) -> Step<'_> {
        match &mut self.action {
            Action::Read(len, into) => {
                let missing = *len - into.len();
                Step::Read(&mut into.spare_capacity_mut()[..missing.min(LONGEST_STEP)])
            }
            Action::Write(bytes) => Step::Write(&bytes[..bytes.len().min(LONGEST_STEP)]),
            Action::Sync => Step::Sync,
            Action::Allocate(len) => Step::Allocate(*len),
            Action::SetLen => Step::SetLen,
        }
    }

    /// Takes the result of a step, and returns the operation if it needs another.
    ///
    /// # Safety
    ///
    /// After a read, the kernel must have filled that many bytes of the step's room.
    pub(super) unsafe fn advance(
        mut self: Box<Self>,
        result: io::Result<usize>,
    ) -> Option<Box<Self>> {
        let outcome = match (result, &mut self.action) {
            (Err(error), _) if error.kind() == io::ErrorKind::Interrupted => return Some(self),
            (Err(error), _) => Err(error),
            (Ok(count), Action::Read(len, into)) => {
                // SAFETY: the caller's promise.
                unsafe { into.set_len(into.len() + count) };
                self.offset += count as u64;
                if count > 0 && into.len() < *len {
                    return Some(self);
                }
                Ok(mem::take(into).into())
            }
            (Ok(count), Action::Write(bytes)) if count < bytes.len() => {
                bytes.advance(count);
                self.offset += count as u64;
                if count > 0 {
                    return Some(self);
                }
                Err(io::ErrorKind::WriteZero.into())
            }
            (Ok(_), _) => Ok(Bytes::new()),
        };
        self.finish(outcome);
        None
    }

    pub(super) fn finish(mut self: Box<Self>, outcome: io::Result<Bytes>) {
        let done = self.done.take().expect("it has one outcome");
        // This runs inside a driver, and the owner behind a `Bytes` can be anybody's.
        panic::discard(self);
        panic::contain("a waker", || done(outcome));
    }
}

/// An operation that a ring has been given. If the ring goes first, its memory is left to the kernel,
/// and its caller hears that it has no outcome.
pub(super) struct Submitted(Option<Box<FileOperation>>);

impl Submitted {
    pub(super) fn new(operation: Box<FileOperation>) -> Self {
        Self(Some(operation))
    }

    /// Only once the kernel is done with it.
    pub(super) fn complete(mut self) -> Box<FileOperation> {
        self.0.take().expect("it is completed once")
    }
}

impl Drop for Submitted {
    fn drop(&mut self) {
        if let Some(mut operation) = self.0.take() {
            operation.done = None;
            mem::forget(operation);
        }
    }
}

/// For a call that may take a file past the process's limit on its size.
fn growing<T>(call: impl FnOnce() -> T) -> T {
    without_signal(libc::SIGXFSZ, call)
}

/// A ring's lengths and results have 32 bits.
const LONGEST_STEP: usize = 1 << 30;
