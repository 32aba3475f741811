//! What a production server needs, from dispatch and overload to TLS, draining and settings files.

#[path = "../support/mod.rs"]
mod support;

mod kit;
mod pki;
mod work;

mod blocking;
mod bodies;
mod channels;
mod closing;
#[cfg(feature = "config")]
mod config;
mod dispatch;
mod draining;
mod dubbo;
mod files;
mod flow;
mod gateway;
mod hooks;
mod large_replies;
mod memory;
mod metrics;
mod one_way;
mod ordered;
mod overload;
mod panics;
mod per_core;
mod pools;
mod process;
mod proxy;
mod pushes;
#[cfg(feature = "rustls-0_23")]
mod record_limit;
#[cfg(feature = "config")]
mod secrets;
#[cfg(feature = "tracing-opentelemetry-0_34")]
mod spans;
mod threads;
mod tls;
mod tls_client;
mod world;
#[cfg(feature = "zookeeper")]
mod zookeeper;
