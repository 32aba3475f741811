//! Typed events between nodes, compatible with Alibaba Otter.
//!
//! An [`Event`] is a serde type with a name and a reply type. An [`Endpoint`] holds the handlers, and
//! a [`Client`] calls them over a [`Carrier`]: Dubbo as Otter speaks it, or RocketMQ remoting.
//!
//! ```
//! use ringwire::Server;
//! use ringwire::dubbo::Dubbo;
//! use ringwire::otter::{Client, Endpoint, Event};
//! use serde::{Deserialize, Serialize};
//!
//! #[derive(Serialize, Deserialize)]
//! #[serde(rename = "com.example.GreetEvent#1")] // the Java class and its serialVersionUID
//! struct Greet {
//!     name: String,
//! }
//!
//! impl Event for Greet {
//!     const NAME: &str = "com.example.ChatEventType.greet";
//!     type Reply = String;
//! }
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let endpoint = Endpoint::new().with(async |event: Greet| Ok(format!("Hello, {}", event.name)));
//! let server = Server::builder().router(endpoint.router::<Dubbo>());
//! let server = server.bind("127.0.0.1:0")?.start()?;
//!
//! let client = Client::<Dubbo>::new(server.advertised_addr())?;
//! assert_eq!(client.call(&Greet { name: "Bo".into() }).wait()?, "Hello, Bo");
//! # Ok(()) }
//! ```

mod carrier;
mod client;
mod endpoint;
mod error;
mod event;
mod fan_out;

pub use carrier::Carrier;
pub use client::Client;
pub use endpoint::Endpoint;
pub use error::{Error, ErrorKind};
pub use event::{Event, Heart};
pub use fan_out::FanOut;
