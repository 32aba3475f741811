//! The network layer for message brokers and RPC services.

mod buffer;
pub mod java;
pub mod protocol;
pub mod rocketmq;

pub use buffer::Body;
pub use protocol::Protocol;
