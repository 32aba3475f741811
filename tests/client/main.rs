//! The client layer: lifecycle, connections, clusters and retries.

#[path = "../support/mod.rs"]
mod support;

mod backpressure;
mod balancing;
mod connections;
mod discovery;
mod futures;
mod going_away;
mod heartbeats;
mod hooks;
mod lifecycle;
mod load;
mod order;
mod outages;
mod restarts;
mod retries;
mod silence;
mod sim;
mod slow_requests;
#[cfg(feature = "tower")]
mod tower;
mod wire;
#[cfg(feature = "zookeeper")]
mod zookeeper;
