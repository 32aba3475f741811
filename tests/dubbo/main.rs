//! Dubbo: frames, providers and consumers. Real peers are in tests/dubbo_peers.

mod consumers;
mod counting;
mod faults;
mod frames;
mod large;
mod liveness;
mod ports;
mod properties;
mod providers;
mod read_only;
#[path = "../support/mod.rs"]
mod support;
mod values;
mod wire;
