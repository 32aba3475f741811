use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::RootCertStore;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{CertificateDer, PrivateKeyDer};
use serde::{Deserialize, Serialize};

use crate::Error;

/// Certificates or a key in PEM. In a settings file it is a path.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "the path of a PEM file")]
#[non_exhaustive]
pub enum Pem {
    /// A file.
    File(PathBuf),
    /// The text itself, which is never serialized or printed.
    #[serde(skip)]
    Text(String),
}

impl Pem {
    /// The content as it is now.
    pub(super) fn read(&self) -> Result<Content<'_>, Error> {
        let bytes = match self {
            Self::File(path) => std::fs::read(path).map_err(|error| self.error(error))?,
            Self::Text(text) => text.clone().into(),
        };
        // A byte order mark would hide the section after it, also in the middle of joined files.
        let text = String::from_utf8_lossy(&bytes).replace('\u{feff}', "");
        let bytes = text.into_bytes();
        Ok(Content { pem: self, bytes })
    }

    fn error(&self, cause: impl fmt::Display) -> Error {
        Error::Config(format!("{self:?}: {cause}"))
    }
}

impl<P: AsRef<Path>> From<P> for Pem {
    fn from(path: P) -> Self {
        Self::File(path.as_ref().into())
    }
}

impl fmt::Debug for Pem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.fmt(f),
            Self::Text(_) => f.write_str("inline PEM"),
        }
    }
}

pub(super) struct Content<'a> {
    pem: &'a Pem,
    pub(super) bytes: Vec<u8>,
}

impl Content<'_> {
    pub(super) fn roots(&self) -> Result<Arc<RootCertStore>, Error> {
        let mut roots = RootCertStore::empty();
        for certificate in self.certificates()? {
            roots
                .add(certificate)
                .map_err(|error| self.pem.error(error))?;
        }
        Ok(roots.into())
    }

    /// This chain with its key.
    pub(super) fn identity(&self, key: &Self) -> Result<Arc<SingleCertAndKey>, Error> {
        let der = PrivateKeyDer::from_pem_slice(&key.bytes).map_err(|error| {
            key.pem.error(format_args!(
                "no unencrypted PKCS#1, PKCS#8 or SEC1 key ({error}); \
                 `openssl pkcs8 -topk8 -nocrypt` converts or decrypts one"
            ))
        })?;
        let identity = CertifiedKey::from_der(self.certificates()?, der, &super::provider());
        let identity = identity.map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => {
                self.pem.error(format_args!("its first certificate is not for the key {:?}", key.pem))
            }
            rustls::Error::InvalidCertificate(_) => self.pem.error(format_args!(
                "{error}; it must be an X.509 v3 certificate, so issue it again with a subjectAltName"
            )),
            _ => key.pem.error(format_args!(
                "{error}; use RSA of at least 2048 bits, ECDSA on a NIST curve, or Ed25519"
            )),
        })?;
        Ok(Arc::new(identity.into()))
    }

    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, Error> {
        match CertificateDer::pem_slice_iter(&self.bytes).collect::<Result<Vec<_>, _>>() {
            Ok(found) if found.is_empty() => Err(self.pem.error("it holds no PEM certificate")),
            parsed => parsed.map_err(|error| self.pem.error(error)),
        }
    }
}
