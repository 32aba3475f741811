use std::cell::RefCell;
use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use rustc_hash::FxBuildHasher;
use tokio::sync::oneshot;

use super::Runtime;
use super::core::{Core, Cores, Message};
use crate::context::{self, unique_id};
use crate::join::join_in_order;
use crate::owned::InLine;
use crate::panic;

/// A value for each core of a runtime, which needs no lock because only that core touches it.
///
/// Each value is built and dropped on its core, so it need not be `Send`. Code on a core reaches its own
/// with [`with`](Self::with). Code anywhere has a closure run on any of them with [`on`](Self::on).
/// A handle is cheap to clone, and the values go with the last one, or when the runtime shuts down.
///
/// ```
/// use std::collections::HashMap;
///
/// use ringwire::rocketmq::{Command, Router};
/// use ringwire::{PerCore, Runtime};
///
/// fn router(runtime: &Runtime) -> Router {
///     let counts = PerCore::new(runtime, |_core| HashMap::<String, u64>::new());
///     Router::new().route(1, async move |request| {
///         let topic = request.ext("topic")?.to_owned();
///         let count = counts.on(counts.core_of(&topic), |counts| {
///             *counts.entry(topic).and_modify(|count| *count += 1).or_insert(1)
///         });
///         Ok(Command::new(0).with_ext("count", count.await?))
///     })
/// }
/// ```
pub struct PerCore<T>(Arc<Shared<T>>);

impl<T: 'static> PerCore<T> {
    /// Has each core call `make` with its index. That may spawn local tasks, and must not block.
    pub fn new(runtime: &Runtime, make: impl Fn(usize) -> T + Send + Sync + 'static) -> Self {
        let this = Self(Arc::new(Shared {
            id: unique_id(),
            cores: runtime.0.cores.clone(),
            make: Box::new(make),
        }));
        for core in this.0.cores.iter() {
            let this = this.clone();
            let build = move || panic::contain("building a core's value", || this.with(|_| ()));
            core.post(Message::Run(Box::new(build)));
        }
        this
    }

    /// The number of cores, and so of values.
    pub fn cores(&self) -> usize {
        self.0.cores.len()
    }

    /// The core that owns a key. That depends on the number of cores and may change between releases,
    /// so do not store it.
    #[inline]
    pub fn core_of(&self, key: impl Hash) -> usize {
        // That hash leaves the entropy of some keys in a few low bits, which this carries to the top.
        let hash = FxBuildHasher
            .hash_one(key)
            .wrapping_mul(0x9e37_79b9_7f4a_7c15);
        ((u128::from(hash) * self.cores() as u128) >> 64) as usize
    }

    /// Runs `work` on the calling core's value.
    ///
    /// # Panics
    ///
    /// On a thread that is no core of this runtime, such as that of a blocking handler, and inside another
    /// closure that has the same value.
    #[inline]
    #[track_caller]
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        let core = self.0.cores.current();
        self.use_own(
            core.expect("PerCore::with must be called on a core of its runtime"),
            work,
        )
    }

    /// Runs `work` on the value of a core, counted modulo their number, and yields its result. On that
    /// core itself it runs in place. It holds up the core, so it must be quick.
    ///
    /// The closures that one thread gives to one core run in the order in which their futures were first
    /// polled. A core queues 16,384 of them, and further ones wait in line, in their futures. One that has
    /// been queued runs even if its future is dropped.
    ///
    /// # Panics
    ///
    /// If `work` does. The core and its value stay.
    #[inline]
    pub async fn on<R: Send + 'static>(
        &self,
        core: usize,
        work: impl FnOnce(&mut T) -> R + Send + 'static,
    ) -> Result<R, CoreStopped> {
        let core = self.0.cores.wrapping(core);
        match core.is_current() {
            true => Ok(self.use_own(core.index, work)),
            false => self.send(core, work).await,
        }
    }

    /// Runs `work` [`on`](Self::on) all cores at once, and yields the results in their order.
    pub async fn on_all<R: Send + 'static>(
        &self,
        work: impl FnOnce(&mut T) -> R + Clone + Send + 'static,
    ) -> Result<Vec<R>, CoreStopped> {
        let runs = Vec::from_iter((0..self.cores()).map(|core| self.on(core, work.clone())));
        join_in_order(runs).await.into_iter().collect()
    }

    async fn send<R: Send + 'static>(
        &self,
        core: &Arc<Core>,
        work: impl FnOnce(&mut T) -> R + Send + 'static,
    ) -> Result<R, CoreStopped> {
        let (this, index, (done, result)) = (self.clone(), core.index, oneshot::channel());
        let job = move || _ = done.send(panic::catch(|| this.use_own(index, work)));
        let waiting = core.queue_job(Box::new(job));
        let _waiting = waiting.and_then(|wait| InLine::join(&core.tokio, Box::pin(wait)));
        let result = result.await.map_err(|_| CoreStopped)?;
        Ok(result.unwrap_or_else(panic::resume))
    }

    /// The value is built here, since a core may ask for it before it has got to the order to do so.
    #[inline]
    fn use_own<R>(&self, core: usize, work: impl FnOnce(&mut T) -> R) -> R {
        let value = context::core_value(self.0.id, || RefCell::new((self.0.make)(core)));
        let borrowed = value.try_borrow_mut();
        work(&mut borrowed.expect("a closure that has a core's value has asked for it again"))
    }
}

impl<T> Clone for PerCore<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for PerCore<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PerCore({} cores)", self.0.cores.len())
    }
}

/// The error of a closure that never ran, because its core has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the core has stopped")]
pub struct CoreStopped;

struct Shared<T> {
    id: u64,
    cores: Cores,
    make: Box<dyn Fn(usize) -> T + Send + Sync>,
}

impl<T> Drop for Shared<T> {
    fn drop(&mut self) {
        let id = self.id;
        for core in self.cores.iter() {
            core.post(Message::Run(Box::new(move || context::drop_core_value(id))));
        }
    }
}
