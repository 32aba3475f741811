//! The Rust halves of ci/interop/dubbo.sh, which builds the Java halves and runs these.

#[cfg(feature = "cli")]
mod command;
mod java_consumer;
mod java_provider;
mod jvm;
mod shop;
#[path = "../support/mod.rs"]
mod support;
mod tap;
