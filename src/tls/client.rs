use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use rustls_pki_types::{CertificateDer, ServerName, UnixTime};
use serde::{Deserialize, Serialize};

use super::Pem;
use crate::driver::thread::spawn_blocking;
use crate::log::limited;
use crate::{Error, lock};

/// A client's TLS. The server's certificate and name are verified unless that is turned off.
///
/// The files are read again for each new connection, so rotating them needs no restart.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ClientTls {
    /// The authorities to trust. By default the system's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca: Option<Pem>,
    /// Our certificate chain, for servers that ask for one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cert: Option<Pem>,
    /// Its private key: unencrypted PKCS#1, PKCS#8 or SEC1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<Pem>,
    /// The name that the server's certificate must have. By default the host being dialled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server_name: Option<String>,
    /// Accepts any server, so anyone on the path can read and change the traffic. RocketMQ's test
    /// mode, with its made-up certificate, needs this.
    pub dangerously_skip_verification: bool,
    /// Replaces the certificate settings above.
    #[cfg(feature = "rustls-0_23")]
    #[serde(skip)]
    pub rustls: Option<Arc<ClientConfig>>,
}

impl ClientTls {
    pub(crate) fn check(&self) -> Result<(), Error> {
        Error::unless(
            self.cert.is_some() == self.key.is_some(),
            "a TLS client's cert needs its key, and a key its cert",
        )?;
        let name = self.server_name.as_deref();
        name.map_or(Ok(()), |name| parse_name(name).map(drop))
    }
}

pub(crate) struct Connector {
    settings: ClientTls,
    system_roots: Arc<RootCertStore>,
    /// The last configuration that loaded.
    config: Mutex<Arc<ClientConfig>>,
}

impl Connector {
    pub(crate) fn new(settings: &ClientTls) -> Result<Arc<Self>, Error> {
        settings.check()?;
        let mut system_roots = RootCertStore::empty();
        if settings.ca.is_none() && !settings.dangerously_skip_verification {
            system_roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        let system_roots = Arc::new(system_roots);
        Ok(Arc::new(Self {
            config: Mutex::new(load(settings, &system_roots)?),
            settings: settings.clone(),
            system_roots,
        }))
    }

    /// A session for a new connection to `host`. Must run on a core.
    pub(crate) async fn session(
        self: &Arc<Self>,
        host: &str,
    ) -> Result<Box<rustls::ClientConnection>, Error> {
        let this = self.clone();
        let loading = spawn_blocking(move || load(&this.settings, &this.system_roots));
        match tokio::time::timeout(LOAD_WITHIN, loading).await {
            Ok(Ok(Ok(config))) => *lock(&self.config) = config,
            Ok(Ok(Err(error))) => limited!(warn, "keeping the old TLS certificates: {error}"),
            _ => limited!(
                warn,
                "keeping the old TLS certificates: their files do not answer"
            ),
        }
        let name = parse_name(self.settings.server_name.as_deref().unwrap_or(host))?;
        let session = rustls::ClientConnection::new(lock(&self.config).clone(), name);
        session
            .map(Box::new)
            .map_err(|error| Error::Config(error.to_string()))
    }
}

fn load(settings: &ClientTls, system: &Arc<RootCertStore>) -> Result<Arc<ClientConfig>, Error> {
    #[cfg(feature = "rustls-0_23")]
    if let Some(config) = &settings.rustls {
        return Ok(config.clone());
    }
    let builder = ClientConfig::builder_with_provider(super::provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::Config(error.to_string()))?;
    let builder = match &settings.ca {
        _ if settings.dangerously_skip_verification => {
            let anyone = TrustAnyone(super::provider().signature_verification_algorithms);
            builder
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(anyone))
        }
        Some(ca) => builder.with_root_certificates(ca.read()?.roots()?),
        None => builder.with_root_certificates(system.clone()),
    };
    Ok(Arc::new(match (&settings.cert, &settings.key) {
        (Some(cert), Some(key)) => {
            builder.with_client_cert_resolver(cert.read()?.identity(&key.read()?)?)
        }
        _ => builder.with_no_client_auth(),
    }))
}

fn parse_name(name: &str) -> Result<ServerName<'static>, Error> {
    ServerName::try_from(name.to_owned())
        .map_err(|_| Error::Config(format!("{name:?} is not a valid TLS server_name")))
}

/// Checks no signature either. One by an unknown key proves nothing, and finding that key would mean
/// parsing the certificate, which fails for X.509 v1.
#[derive(Debug)]
struct TrustAnyone(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for TrustAnyone {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}

const LOAD_WITHIN: Duration = Duration::from_secs(1);
