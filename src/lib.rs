//! The network layer for message brokers and RPC services.
