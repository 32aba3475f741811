//! Memory on its way in and out: pools, reassembly, bodies and the send queue.

mod body;
mod output;

pub use body::Body;
pub use output::Output;
