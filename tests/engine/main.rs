//! The runtime, the drivers and calls in both directions, on every back end.

#[path = "../support/mod.rs"]
mod support;

mod fixtures;

mod auto;
mod calls;
mod deadlines;
mod frames;
mod handlers;
mod headers;
mod kernel;
mod lifecycle;
mod overload;
mod rings;
mod round_trips;
mod sleeping;
mod standing;
mod turns;
