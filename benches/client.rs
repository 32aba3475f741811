//! Our programs for the scripts in `ci/bench`.
//!
//! `client core|tokio ADDRESS` reads numbers of seconds from standard input. For each, it calls an
//! echo server for that long and prints how many calls it made. The calls are made on a core, or
//! from a tokio runtime on another thread.
//!
//! `client forward ADDRESS` passes the requests that it gets on to that server, on one core. It prints
//! its own address.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ringwire::rocketmq::{Client, Command, Header, RocketMq, Router};
use ringwire::{Runtime, RuntimeSettings, Server, block_on};
use tokio::task::JoinSet;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let [from @ ("core" | "tokio" | "forward"), address] = arguments[..] else {
        eprintln!("skipped: this benchmark is run by the scripts in ci/bench");
        return Ok(());
    };

    let mut settings = RuntimeSettings::default();
    settings.cores = 1;
    let runtime = Runtime::new(settings)?;
    let client = Client::builder().runtime(&runtime).addresses(address);
    if from == "forward" {
        let binary = RocketMq::new().header(Header::Binary);
        return forward(client.protocol(binary).build()?);
    }

    let application = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()?;
    let client = client.build()?;
    for seconds in std::io::stdin().lines() {
        let round = round(client.clone(), Duration::from_secs(seconds?.parse()?));
        let calls = match from {
            "core" => block_on(runtime.spawn(0, async || round.await)).ok_or("the core failed")?,
            _ => application.block_on(round),
        };
        println!("{calls}");
    }
    Ok(())
}

fn forward(client: Client) -> Result<(), Box<dyn Error>> {
    let server = Server::builder().runtime(client.runtime());
    let router = Router::new().route(ECHO, async move |request| {
        Ok(client.call(request.into_message()).await?)
    });
    let server = server.router(router).bind("127.0.0.1:0")?.start()?;
    println!("{}", server.local_addr());
    loop {
        std::thread::park();
    }
}

/// Runs a task for each call in flight, as an application would.
async fn round(client: Client, duration: Duration) -> u64 {
    let over = Arc::new(AtomicBool::new(false));
    let callers: JoinSet<u64> = (0..IN_FLIGHT)
        .map(|_| call_until(client.clone(), over.clone()))
        .collect();
    tokio::time::sleep(duration).await;
    over.store(true, Relaxed);
    callers.join_all().await.into_iter().sum()
}

async fn call_until(client: Client, over: Arc<AtomicBool>) -> u64 {
    let mut calls = 0;
    while !over.load(Relaxed) {
        let request = Command::new(ECHO).with_body(BODY);
        let reply = client.call(request).await.expect("a reply");
        assert_eq!((reply.code(), reply.body_len()), (0, BODY.len()));
        calls += 1;
    }
    calls
}

const IN_FLIGHT: usize = 256;
const ECHO: i32 = 9000;
const BODY: &[u8] = &[0; 128];
