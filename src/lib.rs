//! The network layer for message brokers and RPC services.

mod buffer;
pub mod protocol;

pub use buffer::Body;
pub use protocol::Protocol;
