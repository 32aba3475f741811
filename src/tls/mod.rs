//! TLS settings for servers and clients, read from PEM.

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
