//! A box that outlives its value, for the next one.

use std::any::Any;
use std::mem;
use std::ops::{Deref, DerefMut};
use std::sync::Mutex;

use crate::panic;

/// It is empty only while it is a [`Spare`].
pub(crate) struct Reusable<T>(Option<T>);

/// An empty box, which fits one type of value. The mutex is never locked: it keeps whatever holds a
/// spare `Sync`, as a `Responder` must be.
pub(crate) struct Spare(Mutex<Box<dyn Any + Send>>);

impl<T: Send + 'static> Reusable<T> {
    /// An empty box: the `spare` if that fits, or else a new one. [`Self::fill`] must follow.
    #[inline(always)]
    pub(crate) fn obtain(spare: Option<Spare>) -> Box<Self> {
        let fitting = spare.and_then(|spare| spare.0.into_inner().ok()?.downcast().ok());
        fitting.unwrap_or_else(|| Box::new(Self(None)))
    }

    /// A step of its own, so that the value can be made in place.
    #[inline(always)]
    pub(crate) fn fill(mut self: Box<Self>, value: T) -> Box<Self> {
        mem::forget(self.0.replace(value));
        self
    }

    #[inline(always)]
    pub(crate) fn take(mut self: Box<Self>) -> (T, Spare) {
        (
            self.0.take().expect("it is no spare"),
            Spare(Mutex::new(self)),
        )
    }

    /// Drops the value, whose `Drop` may be a user's.
    #[inline(always)]
    pub(crate) fn empty(mut self: Box<Self>) -> Spare {
        panic::contain("a value's Drop", || self.0 = None);
        Spare(Mutex::new(self))
    }
}

impl<T> Deref for Reusable<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.0.as_ref().expect("it is no spare")
    }
}

impl<T> DerefMut for Reusable<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_mut().expect("it is no spare")
    }
}
