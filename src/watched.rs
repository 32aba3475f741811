//! A value that tasks can wait on.

use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use tokio::sync::Notify;
use tokio::task::coop::cooperative;

/// Stands in for tokio's `watch`, which wakes its waiters in a random order. This one wakes them in
/// the order in which they came, so that a simulation replays.
#[derive(Default)]
pub(crate) struct Watched<T> {
    value: RwLock<T>,
    changed: Notify,
}

impl<T> Watched<T> {
    pub(crate) fn new(value: T) -> Self {
        Self {
            value: RwLock::new(value),
            changed: Notify::new(),
        }
    }

    #[inline]
    pub(crate) fn get(&self) -> RwLockReadGuard<'_, T> {
        self.value.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the value, and has every waiter look at it again.
    pub(crate) fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let result = change(&mut self.value.write().unwrap_or_else(PoisonError::into_inner));
        self.changed.notify_waiters();
        result
    }

    /// Like [`update`](Self::update), but wakes nobody unless `change` returns true.
    pub(crate) fn update_if(&self, change: impl FnOnce(&mut T) -> bool) {
        if change(&mut self.value.write().unwrap_or_else(PoisonError::into_inner)) {
            self.changed.notify_waiters();
        }
    }

    /// Waits until the value meets `condition`. A loop around this still lets other tasks run.
    pub(crate) async fn until(&self, mut condition: impl FnMut(&T) -> bool) {
        cooperative(async {
            loop {
                // Made before the look, so that it hears of any change after it.
                let changed = self.changed.notified();
                if condition(&self.get()) {
                    return;
                }
                changed.await;
            }
        })
        .await;
    }
}

/// Adds one to a count for as long as it lives.
pub(crate) struct Counted(Arc<Watched<usize>>);

impl Counted {
    pub(crate) fn new(count: &Arc<Watched<usize>>) -> Self {
        count.update(|count| *count += 1);
        Self(count.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.update(|count| *count -= 1);
    }
}
