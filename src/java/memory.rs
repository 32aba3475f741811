//! Accounting for what a reader allocates.

use smallvec::SmallVec;

use super::error::Result;
use super::limits::Limits;

/// The bytes taken from the allocator so far. Growth is paid for before it happens.
pub(super) struct Memory {
    used: usize,
    allowed: usize,
    ratio: u32,
}

impl Memory {
    /// For reading the body that `limits` were [fitted to](Limits::for_body).
    #[inline]
    pub(super) fn new(limits: &Limits) -> Self {
        let (allowed, ratio) = limits.memory();
        Self {
            used: 0,
            allowed: allowed.min(MAX_BYTES),
            ratio,
        }
    }

    pub(super) fn used(&self) -> usize {
        self.used
    }

    /// Pays for one allocation of `bytes`.
    pub(super) fn allocate(&mut self, bytes: usize) -> Result<()> {
        self.used = self.used.saturating_add(block(bytes));
        match self.used <= self.allowed {
            true => Ok(()),
            false => Err(Limits::out_of_memory(self.ratio)),
        }
    }

    /// Pays for a `T` in an `Arc`.
    pub(super) fn allocate_shared<T>(&mut self) -> Result<()> {
        self.allocate(size_of::<T>() + 2 * size_of::<usize>())
    }

    /// Pays for text or bytes that are no view of the body, and for the count of their clones.
    pub(super) fn allocate_copy(&mut self, len: usize) -> Result<()> {
        self.allocate(len)?;
        self.allocate_shared::<usize>()
    }

    #[inline(always)]
    pub(super) fn push<T>(&mut self, items: &mut Vec<T>, item: T) -> Result<()> {
        self.reserve(items, 1)?;
        items.push(item);
        Ok(())
    }

    /// Makes room for `more` items. All of the vector's room must have come from here.
    #[inline(always)]
    pub(super) fn reserve(&mut self, items: &mut impl Vector, more: usize) -> Result<()> {
        match items.capacity() - items.len() >= more {
            true => Ok(()),
            false => self.grow(items, more),
        }
    }

    /// Frees a vector whose room came from [`reserve`](Self::reserve).
    pub(super) fn free(&mut self, items: impl Vector) {
        self.used -= items.footprint();
    }

    /// Grows by a quarter, where `Vec` would double, because spare room counts against the limit.
    #[inline]
    fn grow<V: Vector>(&mut self, items: &mut V, more: usize) -> Result<()> {
        let step = (items.capacity() / 4).max(MIN_GROWTH);
        let capacity = (items.capacity() + step).max(items.len().saturating_add(more));
        self.used -= items.footprint();
        self.allocate(capacity.saturating_mul(V::ITEM_BYTES))?;
        items.reserve_exact(capacity - items.len());
        Ok(())
    }
}

/// What `Vec` and `SmallVec` have in common.
pub(super) trait Vector {
    const ITEM_BYTES: usize;
    const INLINE_ITEMS: usize;

    fn len(&self) -> usize;
    fn capacity(&self) -> usize;
    fn reserve_exact(&mut self, more: usize);

    /// What it takes from the allocator.
    fn footprint(&self) -> usize {
        match self.capacity() > Self::INLINE_ITEMS {
            true => block(self.capacity() * Self::ITEM_BYTES),
            false => 0,
        }
    }
}

macro_rules! vector {
    ([$($parameters:tt)*] $vector:ty, $inline:expr) => {
        impl<$($parameters)*> Vector for $vector {
            const ITEM_BYTES: usize = size_of::<T>();
            const INLINE_ITEMS: usize = $inline;

            fn len(&self) -> usize {
                <$vector>::len(self)
            }

            fn capacity(&self) -> usize {
                <$vector>::capacity(self)
            }

            fn reserve_exact(&mut self, more: usize) {
                match <$vector>::capacity(self) {
                    0 => *self = <$vector>::with_capacity(more),
                    _ => <$vector>::reserve_exact(self, more),
                }
            }
        }
    };
}

vector!([T] Vec<T>, 0);
vector!([T] SmallVec<[T; 1]>, 1);

/// What glibc's allocator takes for `bytes`: a word more, in steps of 16 from 32.
fn block(bytes: usize) -> usize {
    match bytes {
        0 => 0,
        _ => (bytes.saturating_add(8 + 15) & !15).max(32),
    }
}

/// Enough for the attachments of most calls.
const MIN_GROWTH: usize = 16;
/// Keeps every index of a graph within 32 bits, whatever the limits are.
const MAX_BYTES: usize = (u32::MAX as usize).saturating_mul(4);
