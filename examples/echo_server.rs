//! A RocketMQ server that sends each body back, until it is killed.
//!
//! `cargo run --example echo_server [ADDRESS]`, and then the `client` example.

use std::error::Error;

use ringwire::rocketmq::{Command, Router, code};
use ringwire::{Server, Stage, block_on};

const ECHO: i32 = 9000;

fn main() -> Result<(), Box<dyn Error>> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:10911".into());

    // The body is a view of the receive buffer, so this copies nothing.
    let router = Router::new().route(ECHO, async |request| {
        Ok(Command::new(code::SUCCESS).with_body(request.into_message().into_body()))
    });
    let server = Server::builder().router(router).bind(address)?.start()?;

    println!(
        "listening on {} with {}",
        server.local_addr(),
        server.runtime().backend()
    );
    block_on(server.reached(Stage::Stopped));
    Ok(())
}
