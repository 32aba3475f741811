//! TLS settings for servers and clients, read from PEM.
//!
//! ```
//! use ringwire::Server;
//! use ringwire::rocketmq::{Client, Command, Router};
//! use ringwire::tls::Pem;
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
//! # let (cert, key) = (made.cert.pem(), made.signing_key.serialize_pem());
//! let (cert, key) = (Pem::Text(cert), Pem::Text(key)); // or `Pem::from("server.pem")`
//! let server = Server::builder()
//!     .router(Router::new().route(1, async |_| Ok(Command::new(0))))
//!     .configure(|settings| (settings.tls.cert, settings.tls.key) = (Some(cert.clone()), Some(key)))
//!     .bind("127.0.0.1:0")?
//!     .start()?;
//!
//! let client = Client::builder()
//!     .addresses(server.advertised_addr())
//!     .configure(|settings| settings.tls.get_or_insert_default().ca = Some(cert))
//!     .build()?;
//! assert_eq!(client.call(Command::new(1)).wait()?.code(), 0);
//! # Ok(()) }
//! ```

mod client;
mod pem;
mod server;

use std::sync::Arc;

pub use client::ClientTls;
pub(crate) use client::Connector;
pub use pem::Pem;
pub(crate) use server::Acceptor;
pub use server::{ClientAuth, ServerTls, TlsMode};

/// Named outright, so that a program's other users of rustls cannot change it or make it ambiguous.
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}
