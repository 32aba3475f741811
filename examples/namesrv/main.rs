//! A RocketMQ name server: brokers tell it their topics, and clients ask it where a topic lives.
//!
//! ```text
//! cargo run --example namesrv
//! ```

#[path = "../common/mod.rs"]
mod common;
mod registry;

use std::time::Duration;

use clap::Parser;
use ringwire::rocketmq::Router;
use ringwire::tls::TlsMode;
use ringwire::{Event, Server};

use crate::common::flags::Certificate;
use crate::common::wire::code;
use crate::registry::Registry;

/// A RocketMQ name server. With a certificate it takes TLS and plain connections on one port.
#[derive(Parser)]
struct Flags {
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1:9876")]
    listen: String,
    /// Forget a broker that has not registered for this long
    #[arg(long, default_value = "120s", value_parser = humantime::parse_duration)]
    silence: Duration,
    #[command(flatten)]
    certificate: Certificate,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let flags = Flags::parse();
    common::start_logging();
    // It lives as long as the process, so handlers can share a plain reference.
    let registry: &Registry = Box::leak(Box::default());

    let router = Router::new()
        .route(code::REGISTER_BROKER, async |r| registry.register(&r))
        .route(code::UNREGISTER_BROKER, async |r| registry.unregister(&r))
        .route(code::GET_ROUTE, async |r| registry.route(r.ext("topic")?))
        .route(code::GET_CLUSTER_INFO, async |_| registry.clusters())
        .route(code::GET_TOPIC_LIST, async |_| registry.topics());
    let server = Server::builder()
        .router(router)
        .on_event(|channel, event| {
            if let Event::Closed(_) = event {
                registry.forget("its connection closed", |broker| broker.channel == *channel);
            }
        })
        .configure(|s| flags.certificate.apply(&mut s.tls, TlsMode::Permissive))
        .bind(&flags.listen)?
        .start()?;
    tracing::info!("listening on {}", server.local_addr());

    let forget_the_silent = async {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            registry.forget("it fell silent", |b| b.seen.elapsed() > flags.silence);
        }
    };
    tokio::select! {
        told = common::told_to_stop() => told?,
        _ = forget_the_silent => {}
    }
    server.drain().await;
    Ok(())
}
