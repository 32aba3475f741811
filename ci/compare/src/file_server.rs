//! A ringwire server whose replies are file ranges. A request's body says how many bytes it wants.
//!
//! Arguments: the port, the back end and the file.

use std::fs::File;
use std::sync::Arc;

use anyhow::{Result, bail};
use ringwire::rocketmq::{Command, Router};
use ringwire::{Body, Runtime, RuntimeSettings, Server, Stage, block_on};

const READ_FILE: i32 = 9002;

fn main() -> Result<()> {
    let [_, port, backend, path] = &Vec::from_iter(std::env::args())[..] else {
        bail!("expected PORT BACKEND FILE");
    };
    let file = Arc::new(File::open(path)?);
    let router = Router::new().route(READ_FILE, async move |request| {
        let mut body = Body::default();
        body.push_file(file.clone(), 0..request.body_as()?);
        Ok(Command::new(0).with_body(body))
    });

    let mut settings = RuntimeSettings::default();
    settings.backend = serde_json::from_value(backend.as_str().into())?;
    settings.cores = 1;
    let server = Server::builder()
        .runtime(&Runtime::new(settings)?)
        .router(router)
        .bind(format!("127.0.0.1:{port}"))?
        .start()?;
    println!("listening");
    block_on(server.reached(Stage::Stopped));
    Ok(())
}
