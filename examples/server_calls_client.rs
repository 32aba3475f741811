//! A server that calls its client over the client's own connection, as a broker does to ask a
//! producer about a transaction.
//!
//! `cargo run --example server_calls_client`

use std::error::Error;

use ringwire::Server;
use ringwire::rocketmq::{Client, Command, Router, code};

const SEND_MESSAGE: i32 = 10;
const CHECK_TRANSACTION: i32 = 39;

fn main() -> Result<(), Box<dyn Error>> {
    let router = Router::new().route(SEND_MESSAGE, async |request| {
        let check = Command::new(CHECK_TRANSACTION).with_ext("id", request.ext("id")?);
        let verdict = request.channel().call(check).await?;
        Ok(Command::new(code::SUCCESS).with_ext("state", verdict.ext("state")?))
    });
    let server = Server::builder()
        .router(router)
        .bind("127.0.0.1:0")?
        .start()?;

    // A client has routes too.
    let answers = Router::new().route(CHECK_TRANSACTION, async |request| {
        println!("the server asks about {:?}", request.ext("id")?);
        Ok(Command::new(code::SUCCESS).with_ext("state", "committed"))
    });
    let client = Client::builder()
        .endpoints([server.local_addr()])
        .router(answers)
        .build()?;

    let reply = client
        .call(Command::new(SEND_MESSAGE).with_ext("id", "tx-1"))
        .wait()?;
    println!("the server reports {:?}", reply.ext("state")?);

    // A channel is a handle that works outside handlers as well, from any thread.
    for channel in server.channels() {
        let check = Command::new(CHECK_TRANSACTION).with_ext("id", "tx-2");
        let verdict = channel.call(check).wait()?;
        println!("{} says {:?}", channel.peer_addr(), verdict.ext("state")?);
    }
    Ok(())
}
