//! The larger examples, from their own sources.

#![allow(dead_code, reason = "the examples' `main` functions use the rest")]

#[path = "../../examples/common/mod.rs"]
mod common;
#[path = "../support/mod.rs"]
mod support;

#[path = "../../examples/broker/directory.rs"]
mod directory;
#[path = "../../examples/broker/entry.rs"]
mod entry;
#[path = "../../examples/broker/groups.rs"]
mod groups;
#[path = "../../examples/broker/handlers.rs"]
mod handlers;
#[path = "../../examples/broker/log.rs"]
mod log;
#[path = "../../examples/broker/message.rs"]
mod message;
#[path = "../../examples/broker/partition.rs"]
mod partition;
#[path = "../../examples/broker/queue.rs"]
mod queue;
#[path = "../../examples/broker/store.rs"]
mod store;

#[path = "../../examples/namesrv/registry.rs"]
mod registry;

#[path = "../../examples/proxy.rs"]
mod proxy;

#[path = "../../examples/resp/commands.rs"]
mod commands;
#[path = "../../examples/resp/protocol.rs"]
mod protocol;
#[path = "../../examples/resp/shard.rs"]
mod shard;
#[path = "../../examples/resp/value.rs"]
mod value;

mod durability;
mod limits;
mod proxying;
mod redis_server;
mod resp;
