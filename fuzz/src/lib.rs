//! What the fuzz targets check, and the inputs they start from. `ci/fuzz.sh` runs them.
//!
//! Every check panics when it fails. libfuzzer-sys aborts from the panic hook, before anything
//! unwinds, so a panic that ringwire would catch and survive is a crash here too.

pub mod connection;
pub mod dubbo;
pub mod java;
pub mod memory;
pub mod rocketmq;
pub mod seeds;

mod frames;
#[path = "../../tests/rocketmq/strict.rs"]
mod strict;
