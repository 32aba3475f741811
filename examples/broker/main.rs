//! A small RocketMQ broker that stock producers and consumers can use.
//!
//! It is for learning from: the store is a temporary file that goes with the process, and there is
//! no replication, recovery or transactions. `docs/writing-a-broker.md` walks through it.
//!
//! ```text
//! cargo run --example broker -- --topic orders
//! ```

#[path = "../common/mod.rs"]
mod common;
mod groups;
mod handlers;
mod log;
mod name_servers;
mod queue;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use ringwire::config::Config;
use ringwire::rocketmq::AclVerifier;
use ringwire::tls::TlsMode;
use ringwire::{Event, Pool, PoolSettings, Server};

use crate::common::flags::{Certificate, account};
use crate::handlers::Broker;
use crate::name_servers::NameServers;

/// A RocketMQ broker for learning from. Its messages are gone when it exits.
#[derive(Parser)]
struct Flags {
    /// The address to listen on, which clients are told to dial
    #[arg(long, default_value = "127.0.0.1:10911")]
    listen: String,
    /// The name servers, separated by commas
    #[arg(long, default_value = "127.0.0.1:9876")]
    namesrv: String,
    /// The broker's name in routes
    #[arg(long, default_value = "ringwire")]
    name: String,
    /// A topic to serve; may be repeated
    #[arg(long = "topic", value_name = "NAME", default_value = "orders")]
    topics: Vec<String>,
    /// Take the server's settings from a broker.conf, tls.properties or TOML; may be repeated
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// Serve only requests signed with this account
    #[arg(long, value_name = "KEY:SECRET")]
    acl: Option<String>,
    #[command(flatten)]
    certificate: Certificate,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let flags = Flags::parse();
    common::start_logging();
    let config = Config::load_all(&flags.config)?;
    // It lives as long as the process, so handlers can share a plain reference.
    let broker: &Broker = Box::leak(Box::new(Broker::new(&flags.topics)?));

    let mut router = broker.router(&Pool::new("store", PoolSettings::fixed(2))?);
    if let Some(acl) = &flags.acl {
        let (key, secret) = account(acl)?;
        let secret_of = move |claimed: &str| (claimed == key).then(|| secret.clone());
        router = router.hook(Arc::new(AclVerifier::new(secret_of)));
    }
    let server = Server::builder()
        .router(router.protocol(config.rocketmq))
        .on_event(|channel, event| {
            if let Event::Closed(_) = event {
                broker.groups.disconnect(channel);
            }
        })
        // With `aclEnable=true` among them, `bind` fails unless the verifier was added above.
        .configure(|s| *s = config.server)
        .configure(|s| flags.certificate.apply(&mut s.tls, TlsMode::Enforcing))
        .bind(&flags.listen)?
        .start()?;
    tracing::info!("listening on {}", server.local_addr());

    let name_servers = NameServers::new(&flags.namesrv, &flags.name, &server, &flags.topics)?;
    let expire_polls = async {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            broker.queues().for_each(|queue| queue.expire_polls());
        }
    };
    tokio::select! {
        told = common::told_to_stop() => told?,
        _ = name_servers.stay_registered() => {}
        _ = expire_polls => {}
    }

    // Leave the routes, answer the polls that a drain would wait for, and finish the rest.
    name_servers.unregister().await;
    broker.queues().for_each(|queue| queue.close());
    server.drain().await;
    let stored: u64 = broker.queues().map(|queue| queue.end()).sum();
    tracing::info!("stopped after storing {stored} messages");
    Ok(())
}
