//! The command-line flags for TLS and ACL.

use std::path::PathBuf;
use std::str::FromStr;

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
        tls.mode = self.tls_cert.is_some().then_some(mode);
        tls.cert = self.tls_cert.map(Pem::File);
        tls.key = self.tls_key.map(Pem::File);
    }
}

/// `KEY:SECRET`
#[derive(Clone)]
pub struct Account {
    pub key: String,
    pub secret: String,
}

impl FromStr for Account {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (key, secret) = text.split_once(':').ok_or("expected KEY:SECRET")?;
        let (key, secret) = (key.to_owned(), secret.to_owned());
        Ok(Self { key, secret })
    }
}
