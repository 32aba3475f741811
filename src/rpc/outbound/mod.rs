//! Our own calls, from their caller to the wire and back. Each file uses only those above it.

mod finish;
mod id_map;

mod outcome;

mod attempt;

mod call;

mod table;

mod queue;

pub(crate) use self::attempt::{Attempt, BoxedAttempt, Delivery, Retry};
pub use self::call::{Call, CallFuture};
pub(crate) use self::call::{NewCall, Target};
pub(super) use self::queue::{Calls, Place};
