//! A small RocketMQ broker that stock producers and consumers can use.
//!
//! It stores messages durably, and has no replication or transactions. `docs/writing-a-broker.md` walks
//! through it.
//!
//! ```text
//! cargo run --release --example broker -- --topic orders --data data
//! ```

#[path = "../common/mod.rs"]
mod common;
mod directory;
mod entry;
mod groups;
mod handlers;
mod log;
mod message;
mod name_servers;
mod partition;
mod queue;
mod store;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, bail};
use clap::Parser;
use ringwire::config::Config;
use ringwire::rocketmq::AclVerifier;
use ringwire::tls::TlsMode;
use ringwire::{Event, Server};

use crate::common::flags::{Certificate, Cores, account};
use crate::handlers::Broker;
use crate::log::Limits;
use crate::name_servers::NameServers;
use crate::store::{Flush, Options, Store};

/// A RocketMQ broker for learning from.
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
    /// Where to keep messages and consumer offsets [default: a directory that goes on exit]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// When a message counts as stored [default: sync with --data, and otherwise async]
    #[arg(long, ignore_case = true)]
    flush: Option<Flush>,
    /// Take the server's settings from a broker.conf, tls.properties or TOML; may be repeated
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// Serve only requests signed with this account
    #[arg(long, value_name = "KEY:SECRET")]
    acl: Option<String>,
    #[command(flatten)]
    certificate: Certificate,
    #[command(flatten)]
    cores: Cores,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let flags = Flags::parse();
    common::start_logging();
    let config = Config::load_all(&flags.config)?;
    let runtime = flags.cores.start(config.runtime)?;
    let (directory, usual_flush, _temporary) = match flags.data {
        Some(directory) => (directory, Flush::Sync, None),
        None => tempfile::tempdir().map(|it| (it.path().into(), Flush::Async, Some(it)))?,
    };
    let options = Options {
        directory: directory.clone(),
        topics: flags.topics.clone(),
        flush: flags.flush.unwrap_or(usual_flush),
        limits: Limits {
            segment: 64 << 20,
            capacity: 16 << 30,
        },
    };
    let store = Store::open(&runtime, options).await;
    let broker = Broker::new(store.with_context(|| format!("cannot open {directory:?}"))?);

    let mut router = broker.router();
    if let Some(acl) = &flags.acl {
        let (key, secret) = account(acl)?;
        let secret_of = move |claimed: &str| (claimed == key).then(|| secret.clone());
        router = router.hook(Arc::new(AclVerifier::new(secret_of)));
    }
    let server = Server::builder()
        .runtime(&runtime)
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
    println!("listening on {}", server.local_addr());

    let name_servers = NameServers::new(&flags.namesrv, &flags.name, &server, &flags.topics)?;
    tokio::select! {
        told = common::told_to_stop() => told?,
        _ = name_servers.stay_registered() => {}
        _ = broker.groups.maintain() => {}
    }

    // Leave the routes, answer the polls that a drain would wait for, and finish the rest.
    let finish = async {
        name_servers.unregister().await;
        handlers::await_one_way_producers(&server).await;
        broker.store.close().await?;
        server.drain().await;
        broker.store.flush().await
    };
    tokio::select! {
        stored = finish => tracing::info!("stopped with {} messages stored", stored?),
        // A disk may never answer.
        _ = common::told_to_stop() => bail!("told to stop again, before the store was synced"),
    }
    Ok(())
}
