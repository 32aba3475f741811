//! Two managers and two nodes exchange typed events, and carry on when a manager is lost.
//!
//! Run it with `cargo run --example otter_cluster`.

use ringwire::dubbo::Dubbo;
use ringwire::otter::{Client, Event, Handlers};
use ringwire::{HandlerError, Server, block_on};
use serde::{Deserialize, Serialize};

/// A node asks any manager for its task. Asking twice does no harm.
#[derive(Serialize, Deserialize)]
#[serde(rename = "example.FindTask#1")]
struct FindTask {
    node: i64,
}

impl Event for FindTask {
    const NAME: &str = "findTask";
    const IDEMPOTENT: bool = true;
    type Reply = String;
}

/// The console tells every node to start a channel.
#[derive(Serialize, Deserialize)]
#[serde(rename = "example.StartChannel#1")]
struct StartChannel {
    channel: String,
}

impl Event for StartChannel {
    const NAME: &str = "startChannel";
    type Reply = String;
}

fn main() -> Result<(), HandlerError> {
    let managers = [manager("A")?, manager("B")?];
    let list = managers.each_ref().map(Server::advertised_addr).join(";");
    let nodes = [node(1, &list)?, node(2, &list)?];

    let console = Client::<Dubbo>::new("")?;
    let start = |channel: &str| -> Result<(), HandlerError> {
        let (addresses, channel) = (nodes.iter().map(Server::advertised_addr), channel.into());
        for report in console
            .call_all(addresses, &StartChannel { channel })
            .wait()
        {
            println!("{}", report?);
        }
        Ok(())
    };

    start("orders")?;
    block_on(managers[0].stop());
    println!("manager A is gone");
    start("payments")
}

fn manager(name: &'static str) -> Result<Server, ringwire::Error> {
    serve(
        Handlers::new().with(async move |event: FindTask| {
            Ok(format!("shard {} from manager {name}", event.node))
        }),
    )
}

fn node(id: i64, managers: &str) -> Result<Server, ringwire::Error> {
    let managers = Client::<Dubbo>::new(managers)?;
    serve(Handlers::new().with(async move |event: StartChannel| {
        let task = managers.call(&FindTask { node: id }).await?;
        Ok(format!("node {id} runs {}: {task}", event.channel))
    }))
}

fn serve(handlers: Handlers) -> Result<Server, ringwire::Error> {
    let server = Server::builder().router(handlers.router::<Dubbo>());
    server.bind("127.0.0.1:0")?.start()
}
