//! Our own calls, from their caller to the wire and back. Each file uses only those above it.

mod attempt;

mod call;

mod table;

mod queue;

pub(crate) use self::attempt::{Attempt, Delivery, Outgoing, Retry};
pub use self::call::Call;
pub(crate) use self::call::Target;
pub(super) use self::queue::{Calls, Place};
