//! A proxy in front of a RocketMQ broker or name server, for stock producers and consumers.
//!
//! `cargo run --example proxy -- 127.0.0.1:20911 127.0.0.1:10911`

use std::time::Duration;

use anyhow::Context;
use ringwire::rocketmq::{Client, Command, Request, Router};
use ringwire::{Channel, Event, HandlerError, Runtime, Server, block_on};

fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt::init();
    let mut addresses = std::env::args().skip(1);
    let (listen, upstream) = addresses
        .next()
        .zip(addresses.next())
        .context("expected LISTEN UPSTREAM")?;
    let runtime = Runtime::new(Default::default())?;
    let server = Server::builder()
        .runtime(&runtime)
        .router(router(&runtime, upstream));
    let _server = server.bind(&listen)?.start()?;
    block_on(std::future::pending())
}

/// A broker knows a client by its connection, so each caller gets one of its own to the upstream.
pub fn router(runtime: &Runtime, upstream: String) -> Router {
    let runtime = runtime.clone();
    Router::new().fallback_fn(async move |request: Request| {
        let caller = request.channel().clone();
        if caller.attribute::<Client>().is_none() {
            caller.set_attribute(client_for(&caller, &runtime, &upstream)?);
        }
        let client = caller.attribute::<Client>().context("it was just set")?;
        pass_on(request, &client, &caller).await
    })
}

async fn pass_on(
    request: Request,
    client: &Client,
    caller: &Channel,
) -> Result<Command, HandlerError> {
    if request.is_oneway() {
        return client.forward(request).await;
    }
    let is_old = request.version() < RELEASE_5;
    let reply = async {
        let error = match client.forward(request).await {
            Ok(reply) => return Ok(reply),
            Err(error) => error,
        };
        tracing::warn!(peer = %caller.peer_addr(), cause = ?error.source(), "hanging up");
        caller.close();
        // Release 5 tries another server if the connection closes with no reply. Release 4 would wait out
        // its timeout, so it gets code 1, after which a synchronous producer tries another.
        if !is_old {
            caller.closed().await;
        }
        Err("the upstream gave no reply".into())
    };
    // A long poll must not keep a consumer that has left in its group.
    tokio::select! {
        biased;
        reply = reply => reply,
        _ = caller.closed() => Err("the connection has closed".into()),
    }
}

/// It lives as long as the caller's connection, and ends that when its own ends.
fn client_for(
    caller: &Channel,
    runtime: &Runtime,
    upstream: &str,
) -> Result<Client, ringwire::Error> {
    let (to_ask, to_close) = (caller.clone(), caller.clone());
    // A broker has requests too: it checks transactions, and tells consumers to rebalance.
    let back = Router::new().fallback_fn(async move |request: Request| {
        if request.is_oneway() {
            to_ask.send(request.into_message()).await?;
            return Ok(Command::new(0));
        }
        Ok(to_ask.call(request.into_message()).await?)
    });
    Client::builder()
        .runtime(runtime)
        .addresses(upstream)
        .router(back)
        .configure(|settings| settings.calls.timeout = LONGEST_CALL)
        .on_event(move |_, event| {
            if let Event::Closed(_) = event {
                to_close.close();
            }
        })
        .build()
}

const RELEASE_5: i32 = 413;
/// A request does not say how long its caller waits. A stock consumer gives a long poll 30 s.
const LONGEST_CALL: Duration = Duration::from_secs(60);
