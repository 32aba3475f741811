//! Typed events between nodes, compatible with Alibaba Otter.
//!
//! An [`Event`] is a serde type with a name and a reply type. [`Handlers`] serve events, and
//! a [`Client`] calls them over a [`Carrier`]: Dubbo as Otter speaks it, or RocketMQ remoting.
//!
//! ```
//! use ringwire::Server;
//! use ringwire::dubbo::Dubbo;
//! use ringwire::otter::{Client, Event, Handlers};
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
//! let handlers = Handlers::new().with(async |event: Greet| Ok(format!("Hello, {}", event.name)));
//! let server = Server::builder().router(handlers.router::<Dubbo>());
//! let server = server.bind("127.0.0.1:0")?.start()?;
//!
//! let client = Client::<Dubbo>::new(server.advertised_addr())?;
//! assert_eq!(client.call(&Greet { name: "Bo".into() }).wait()?, "Hello, Bo");
//! # Ok(()) }
//! ```

mod carrier;
mod client;
mod error;
mod event;
mod fan_out;
mod handlers;

pub use carrier::Carrier;
pub use client::Client;
pub use error::{Error, ErrorKind};
pub use event::{Event, Heart};
pub use fan_out::FanOut;
pub use handlers::Handlers;
