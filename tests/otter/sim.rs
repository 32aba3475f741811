//! Servers and clients on the virtual clock.

use std::time::Duration;

use ringwire::Server;
use ringwire::otter::{Carrier, Client, Event, Handlers};
use ringwire::testing::World;
use serde::{Deserialize, Serialize};

pub const A: &str = "10.0.0.1:1099";
pub const B: &str = "10.0.0.2:1099";
pub const C: &str = "10.0.0.3:1099";

/// Asks an endpoint for its name.
#[derive(Serialize, Deserialize)]
#[serde(rename = "test.Who#1")]
pub struct Who<const IDEMPOTENT: bool>;

pub const WHO: Who<false> = Who;
pub const WHO_AGAIN: Who<true> = Who;

impl<const IDEMPOTENT: bool> Event for Who<IDEMPOTENT> {
    const NAME: &'static str = "who";
    const IDEMPOTENT: bool = IDEMPOTENT;
    type Reply = String;
}

pub fn named(name: &'static str) -> Handlers {
    Handlers::new().with(async move |_: Who<false>| Ok(name.into()))
}

pub fn serve<P: Carrier>(world: &World, address: &str, handlers: &Handlers) -> Server {
    let server = Server::builder().router(handlers.router::<P>());
    let server = server.runtime(world.runtime()).bind(address).unwrap();
    server.start().unwrap()
}

pub fn client<P: Carrier>(world: &World, target: &str) -> Client<P> {
    Client::with_client(
        Client::<P>::client_builder().runtime(world.runtime()),
        target,
    )
    .unwrap()
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}
