//! The command-line flags for TLS and ACL.

use std::path::PathBuf;

use anyhow::Context;
use ringwire::tls::{Pem, ServerTls, TlsMode};

#[derive(clap::Args)]
pub struct Certificate {
    /// Serve TLS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl Certificate {
    /// Turns TLS on, if the flags were given.
    pub fn apply(self, tls: &mut ServerTls, mode: TlsMode) {
        if let Some((cert, key)) = self.tls_cert.zip(self.tls_key) {
            (tls.cert, tls.key) = (Some(Pem::File(cert)), Some(Pem::File(key)));
            tls.mode = Some(mode);
        }
    }
}

/// Splits `KEY:SECRET`. As a parser for clap, it would have a mistyped secret printed.
pub fn account(text: &str) -> anyhow::Result<(String, String)> {
    let (key, secret) = text.split_once(':').context("--acl takes KEY:SECRET")?;
    Ok((key.into(), secret.into()))
}
