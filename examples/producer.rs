//! Sends each line of its input as a message to any RocketMQ broker, and prints where it went.
//!
//! ```text
//! echo hello | cargo run --example producer -- orders
//! ```

mod common;

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Parser;
use ringwire::rocketmq::{AclSigner, Client, Command};
use ringwire::tls::{ClientTls, Pem};

use crate::common::flags::account;
use crate::common::wire::{MASTER, SendHeader, TopicRoute, WRITABLE, code};

/// Sends each line of standard input as a message.
#[derive(Parser)]
struct Flags {
    /// The topic to send to
    topic: String,
    /// The name servers, separated by commas
    #[arg(long, default_value = "127.0.0.1:9876")]
    namesrv: String,
    /// How long to wait for each reply
    #[arg(long, default_value = "3s", value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// Sign requests with this account
    #[arg(long, value_name = "KEY:SECRET")]
    acl: Option<String>,
    /// Use TLS, and trust the authorities in this PEM file
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
}

fn main() -> anyhow::Result<()> {
    let flags = Flags::parse();
    let client = connect(&flags)?;
    let queues = find_queues(&client, &flags.topic)
        .with_context(|| format!("no route to {}", flags.topic))?;

    for (line, (broker, queue_id)) in io::stdin().lines().zip(queues.iter().cycle()) {
        let header = SendHeader {
            group: "ringwire",
            topic: &flags.topic,
            template: TEMPLATE,
            template_queues: TEMPLATE_QUEUES,
            queue_id: *queue_id,
            born_at: common::now_millis(),
            ..SendHeader::default()
        };
        let send = Command::new(code::SEND_V2).with_ext_from(&header)?;
        let stored = broker.call(send.with_body(line?)).wait()?.success()?;
        let offset: u64 = stored.parse_ext("queueOffset")?;
        writeln!(io::stdout(), "queue {queue_id}, offset {offset}")?;
    }
    Ok(())
}

/// One client serves for the name servers, which are its endpoints, and for every broker.
fn connect(flags: &Flags) -> anyhow::Result<Client> {
    let mut client = Client::builder()
        .addresses(&flags.namesrv)
        .configure(|settings| settings.calls.timeout = flags.timeout);
    if let Some(acl) = &flags.acl {
        let (key, secret) = account(acl)?;
        client = client.hook(Arc::new(AclSigner::new(key, secret)));
    }
    if let Some(ca) = &flags.tls_ca {
        let mut tls = ClientTls::default();
        tls.ca = Some(Pem::from(ca));
        client = client.configure(|settings| settings.tls = Some(tls));
    }
    Ok(client.build()?)
}

/// Every queue of the topic that takes writes, as its broker and its id there.
fn find_queues(client: &Client, topic: &str) -> anyhow::Result<Vec<(Client, u16)>> {
    let ask = |topic| client.call(Command::new(code::GET_ROUTE).with_ext("topic", topic));
    let (reply, most) = match ask(topic).idempotent().wait()? {
        reply if reply.code() != code::TOPIC_NOT_EXIST => (reply, u16::MAX),
        _ => (ask(TEMPLATE).idempotent().wait()?, TEMPLATE_QUEUES),
    };
    let route: TopicRoute = reply.success()?.body_as()?;

    let mut queues = Vec::new();
    for data in &route.queue_datas {
        let mut brokers = route.broker_datas.iter();
        if let Some(broker) = brokers.find(|broker| broker.broker_name == data.broker_name)
            && let Some(master) = broker.broker_addrs.get(&MASTER)
            && data.queues.perm & WRITABLE != 0
        {
            let ids = 0..data.queues.write_queue_nums.min(most);
            queues.extend(ids.map(|id| (client.at(master), id)));
        }
    }
    ensure!(!queues.is_empty(), "no broker takes writes");
    Ok(queues)
}

/// Brokers that have this topic create others from it, on their first message.
const TEMPLATE: &str = "TBW102";
const TEMPLATE_QUEUES: u16 = 4;
