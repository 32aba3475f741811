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
mod encrypted;
mod files;
mod pem;
mod server;

use std::sync::Arc;
use std::time::Duration;

pub use client::ClientTls;
pub(crate) use client::{Connector, Tickets};
pub use encrypted::Password;
pub use pem::Pem;
pub(crate) use server::Acceptor;
pub use server::{ClientAuth, ServerTls, TlsMode};

/// Named outright, so that a program's other users of rustls cannot change it or make it ambiguous.
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

/// A resumed handshake verifies no certificate and gives new tickets, so one that has expired could
/// be honoured for ever. Each side therefore voids its tickets this often.
const VERIFY_EVERY: Duration = Duration::from_secs(12 * 3600);

#[cfg(test)]
mod tests;
