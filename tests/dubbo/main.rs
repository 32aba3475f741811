//! Dubbo: frames, providers and consumers. Real peers are in tests/dubbo_peers.

mod chains;
mod consumers;
mod counting;
mod exceptions;
mod faults;
mod frames;
mod gateway;
mod large;
mod liveness;
mod overloads;
mod ports;
mod properties;
mod providers;
mod read_only;
mod repeats;
mod steering;
#[path = "../support/mod.rs"]
mod support;
mod values;
mod wire;
