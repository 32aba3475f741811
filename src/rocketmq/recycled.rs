//! Boxes that their thread uses again, which is several times quicker than the allocator.

use std::cell::Cell;
use std::mem::{self, ManuallyDrop};
use std::ops::{Deref, DerefMut};
use std::thread::LocalKey;

use crate::context::on_core;
use crate::driver::prefetch;

/// A value that can be kept in a [`Recycled`] box.
pub(super) trait Recycle: Default + 'static {
    const SPARES: &'static LocalKey<Spares<Self>>;
    /// The most that a thread keeps, unless it is a core.
    const MAX_SPARES: usize;

    /// Lets go of all that the next user must not find, and of any large allocation.
    fn clear(&mut self);
}

/// A box that goes to the spares of the thread that drops it. It is `None` only from that moment on,
/// so there is nothing left to drop.
pub(super) struct Recycled<T: Recycle>(ManuallyDrop<Option<Box<Node<T>>>>);

/// A cleared value, or a new one if the thread has none to spare.
impl<T: Recycle> Default for Recycled<T> {
    #[inline(always)]
    fn default() -> Self {
        let spare = T::SPARES.try_with(|spares| {
            let mut first = spares.0.take()?;
            // After a burst, most spares have left the cache.
            first.next.as_ref().inspect(|next| prefetch(&next.behind));
            spares.refill(first.next.take());
            Some(first)
        });
        let node = spare.ok().flatten().unwrap_or_else(Node::allocate);
        Self(ManuallyDrop::new(Some(node)))
    }
}

impl<T: Recycle + Clone> Clone for Recycled<T> {
    fn clone(&self) -> Self {
        let mut copy = Self::default();
        T::clone_from(&mut copy, self);
        copy
    }
}

impl<T: Recycle> Deref for Recycled<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0.as_ref().expect("not dropped").value
    }
}

impl<T: Recycle> DerefMut for Recycled<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0.as_mut().expect("not dropped").value
    }
}

impl<T: Recycle> Drop for Recycled<T> {
    #[inline(always)]
    fn drop(&mut self) {
        let Some(mut node) = self.0.take() else {
            return;
        };
        node.value.clear();
        _ = T::SPARES.try_with(|spares| {
            let rest = spares.0.take();
            node.behind = rest.as_ref().map_or(0, |rest| rest.behind + 1);
            if has_enough::<T>(node.behind) {
                return spares.refill(rest);
            }
            mem::forget(mem::replace(&mut node.next, rest));
            spares.refill(Some(node));
        });
    }
}

/// A core's requests end in bursts, so it keeps several times as many spares as another thread.
#[inline(always)]
fn has_enough<T: Recycle>(spares: usize) -> bool {
    spares >= T::MAX_SPARES && (spares >= 8 * T::MAX_SPARES || !on_core())
}

/// A thread's unused boxes, the last one dropped first.
pub(super) struct Spares<T>(Cell<Option<Box<Node<T>>>>);

impl<T> Spares<T> {
    pub(super) const fn new() -> Self {
        Self(Cell::new(None))
    }

    /// Follows a `take`, so it can do without the code for dropping what the cell held.
    #[inline(always)]
    fn refill(&self, first: Option<Box<Node<T>>>) {
        mem::forget(self.0.replace(first));
    }
}

/// One at a time, or a long list would overflow the stack.
impl<T> Drop for Spares<T> {
    fn drop(&mut self) {
        while let Some(first) = self.0.take() {
            self.refill(first.next);
        }
    }
}

#[derive(Default)]
#[repr(C)]
struct Node<T> {
    /// While it is spare, the next spare one and how many of those there are.
    next: Option<Box<Self>>,
    behind: usize,
    value: T,
}

impl<T: Default> Node<T> {
    #[cold]
    fn allocate() -> Box<Self> {
        Box::default()
    }
}
