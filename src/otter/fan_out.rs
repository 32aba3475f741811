use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex};

use futures_util::future::join_all;

use super::{Carrier, Error};
use crate::context::on_core;
use crate::{Call, block_on, lock};

/// One event that is ready to go to several addresses.
///
/// Like a [`Call`], it can be awaited, waited for, or given a callback. It yields each address's
/// outcome in the order of the addresses; a failure names its address, and spoils no other.
#[must_use = "a call does nothing until it is awaited, or sent with wait or then"]
pub struct FanOut<C: Carrier, T>(pub(super) Vec<Addressed<C, T>>);

impl<C: Carrier, T: Send + 'static> FanOut<C, T> {
    /// Blocks this thread until all outcomes are known. On a core every call fails, as
    /// [`Call::wait`] does.
    pub fn wait(self) -> Vec<Result<T, Error>> {
        match on_core() {
            true => self.0.into_iter().map(|(_, call)| call.wait()).collect(),
            false => block_on(self),
        }
    }

    /// Sends the event and returns. `callback` then runs exactly once: where [`Call::then`] would run
    /// it, or on this thread if no call is left to wait for.
    pub fn then(self, callback: impl FnOnce(Vec<Result<T, Error>>) + Send + 'static) {
        let gathering = Arc::new(Mutex::new(Gathering {
            outcomes: Vec::new(),
            callback: Some(Box::new(callback)),
        }));
        for (index, (address, call)) in self.0.into_iter().enumerate() {
            let share = gathering.clone();
            let sent = call.then(move |outcome| lock(&share).outcomes.push((index, outcome)));
            if let Err(refusal) = sent {
                let (kind, address) = (refusal.into(), Some(address));
                let outcome = Err(Error { kind, address });
                lock(&gathering).outcomes.push((index, outcome));
            }
        }
    }
}

impl<C: Carrier, T: Send + 'static> IntoFuture for FanOut<C, T> {
    type Output = Vec<Result<T, Error>>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        let calls = self.0.into_iter().map(|(_, call)| call.into_future());
        Box::pin(join_all(calls))
    }
}

impl<C: Carrier, T> fmt::Debug for FanOut<C, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FanOut({} addresses)", self.0.len())
    }
}

type Addressed<C, T> = (Arc<str>, Call<C, Result<T, Error>>);

/// Runs the callback when the last call lets go of it.
struct Gathering<T> {
    outcomes: Vec<(usize, Result<T, Error>)>,
    callback: Option<Callback<T>>,
}

type Callback<T> = Box<dyn FnOnce(Vec<Result<T, Error>>) + Send>;

impl<T> Drop for Gathering<T> {
    fn drop(&mut self) {
        self.outcomes.sort_unstable_by_key(|(index, _)| *index);
        let outcomes = self.outcomes.drain(..).map(|(_, outcome)| outcome);
        if let Some(callback) = self.callback.take() {
            callback(outcomes.collect());
        }
    }
}
