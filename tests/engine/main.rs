//! The runtime, the drivers and calls in both directions, on every back end.

#[path = "../support/mod.rs"]
mod support;

mod round_trips;
