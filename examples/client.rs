//! The four ways to make a call. Start the `echo_server` example first.
//!
//! `cargo run --example client [ADDRESS]`

use std::error::Error;
use std::sync::mpsc;
use std::time::Duration;

use ringwire::block_on;
use ringwire::rocketmq::{Client, Command};

const ECHO: i32 = 9000;

fn main() -> Result<(), Box<dyn Error>> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:10911".into());
    let client = Client::new(&address)?;
    let echo = |text: &'static str| Command::new(ECHO).with_body(text);
    let show = |reply: Command| println!("{}", reply.body().escape_ascii());

    // Blocking. An error tells whether it is safe to send the request again.
    match client
        .call(echo("blocking"))
        .timeout(Duration::from_secs(1))
        .wait()
    {
        Ok(reply) => show(reply),
        Err(error) if error.may_have_run() => return Err(error.to_string().into()),
        Err(error) => return Err(format!("is echo_server running? {error}").into()),
    }

    // Awaited, on tokio or any other executor.
    show(block_on(async { client.call(echo("awaited")).await })?);

    // With a callback, which runs on a worker thread.
    let (done, outcome) = mpsc::channel();
    client
        .call(echo("called back"))
        .then(move |reply| _ = done.send(reply))?;
    show(outcome.recv()??);

    // One-way, which is complete once the request is written.
    client.send(echo("one-way")).wait()?;
    println!("sent one-way");
    Ok(())
}
