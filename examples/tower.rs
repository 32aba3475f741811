//! ringwire inside an ordinary multi-threaded tokio application, with tower's middleware around a
//! route and around a client.
//!
//! ```sh
//! cargo run --example tower --features tower
//! ```

use std::time::Duration;

use ringwire::rocketmq::{Client, Command, Request, Router, code};
use ringwire::{Route, Server};
use tokio::task::JoinSet;
use tower::{BoxError, ServiceBuilder, ServiceExt};

const GREET: i32 = 9000;

#[tokio::main(flavor = "multi_thread")]
async fn main() -> Result<(), BoxError> {
    // The route runs on ringwire's own cores, where tokio's timers work as they do here.
    let greeter = ServiceBuilder::new()
        .timeout(Duration::from_millis(500))
        .service_fn(greet);
    let router = Router::new().with(GREET, Route::service(greeter));
    let server = Server::builder().router(router);
    let server = server.bind("127.0.0.1:0")?.start()?;

    let greetings = ServiceBuilder::new()
        .concurrency_limit(2)
        .map_request(|name: &str| Command::new(GREET).with_ext("name", name))
        .service(Client::new(server.advertised_addr())?);

    let mut calls = JoinSet::new();
    for name in ["Ada", "Grace", "Rip van Winkle"] {
        calls.spawn(greetings.clone().oneshot(name));
    }
    for reply in calls.join_all().await {
        let reply = reply?;
        match reply.code() {
            code::SUCCESS => println!("{}", reply.body().escape_ascii()),
            code => println!("code {code}: {:?}", reply.remark().unwrap_or_default()),
        }
    }

    drop(greetings);
    server.drain().await;
    Ok(())
}

async fn greet(request: Request) -> Result<Command, BoxError> {
    let name = request.ext("name")?;
    if name.starts_with("Rip") {
        tokio::time::sleep(Duration::from_secs(3600)).await;
    }
    Ok(Command::new(code::SUCCESS).with_body(format!("Hello, {name}")))
}
