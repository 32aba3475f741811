//! A long poll: a pull waits on the server until a message is published, or its time is up.
//!
//! `cargo run --example long_poll`

use std::error::Error;
use std::time::Duration;

use bytes::Bytes;
use ringwire::rocketmq::{Client, Command, Request, Responder, Router, code};
use ringwire::{Route, Server};
use tokio::sync::watch;

const PULL_MESSAGE: i32 = 11;
const PULL_NOT_FOUND: i32 = 19;
const HOLD: Duration = Duration::from_secs(1);

fn main() -> Result<(), Box<dyn Error>> {
    let (publisher, latest) = watch::channel(Bytes::new());

    let pull = Route::deferred(async move |request: Request, responder: Responder| {
        // A responder holds none of the request's bytes, so a parked pull pins no buffer.
        drop(request);
        let mut latest = latest.clone();
        let reply = tokio::select! {
            Ok(message) = latest.wait_for(|message| !message.is_empty()) => {
                Command::new(code::SUCCESS).with_body(message.clone())
            }
            () = ringwire::sleep(HOLD) => Command::new(PULL_NOT_FOUND),
            _ = responder.channel().closed() => return,
        };
        responder.reply(reply);
    });
    let router = Router::new().with(PULL_MESSAGE, pull);
    let server = Server::builder()
        .router(router)
        .bind("127.0.0.1:0")?
        .start()?;

    std::thread::spawn(move || {
        std::thread::sleep(HOLD * 3 / 2);
        publisher.send_replace("order 42 has shipped".into());
    });

    let client = Client::new(server.advertised_addr())?;
    loop {
        let reply = client
            .call(Command::new(PULL_MESSAGE))
            .timeout(3 * HOLD)
            .wait()?;
        if reply.code() != PULL_NOT_FOUND {
            println!("pulled: {}", reply.body().escape_ascii());
            return Ok(());
        }
        println!("nothing within {HOLD:?}; pulling again");
    }
}
