use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::Ticketer;
use rustls::server::{ServerSessionMemoryCache, WebPkiClientVerifier};
use serde::{Deserialize, Serialize};

use super::files::Files;
use super::pem::Content;
use super::{Password, Pem, VERIFY_EVERY};
use crate::affinity::spawn_blocking;
use crate::log::limited;
use crate::units::{Instant, now};
use crate::{Error, lock};

/// A server's TLS.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ServerTls {
    /// Who may connect. By default `Enforcing` if there is a certificate, and `Disabled` if not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<TlsMode>,
    /// The server's certificate chain, its own certificate first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cert: Option<Pem>,
    /// Its private key: PKCS#1, PKCS#8 or SEC1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<Pem>,
    /// The password, if the key is encrypted PKCS#8.
    #[serde(skip_serializing)]
    pub key_password: Option<Password>,
    /// The authorities that client certificates must come from. Without it none is asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_ca: Option<Pem>,
    /// Whether a client may do without a certificate. Needs `client_ca`; `Required` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_auth: Option<ClientAuth>,
    /// How often the files are checked for changes. New handshakes use what changed, and open
    /// connections go on. Files that do not fit together are logged and not used. 1 s by default;
    /// zero turns it off.
    #[serde(with = "humantime_serde")]
    pub reload: Duration,
    /// Replaces the certificate settings above.
    #[cfg(feature = "rustls-0_23")]
    #[serde(skip)]
    pub rustls: Option<Arc<ServerConfig>>,
}

impl ServerTls {
    pub(crate) fn check(&self) -> Result<(), Error> {
        Pem::check([
            ("cert", &self.cert),
            ("key", &self.key),
            ("client_ca", &self.client_ca),
        ])?;
        if self.mode() == TlsMode::Disabled || self.ready_made().is_some() {
            return Ok(());
        }
        Error::unless(self.cert.is_some() && self.key.is_some(), INCOMPLETE)?;
        Error::unless(
            self.client_auth.is_none() || self.client_ca.is_some(),
            "client_auth needs a client_ca to verify certificates against",
        )
    }

    fn mode(&self) -> TlsMode {
        let wanted = [&self.cert, &self.key, &self.client_ca] != [&None; 3]
            || self.client_auth.is_some()
            || self.ready_made().is_some();
        self.mode.unwrap_or(match wanted {
            true => TlsMode::Enforcing,
            false => TlsMode::Disabled,
        })
    }

    fn ready_made(&self) -> Option<Arc<ServerConfig>> {
        #[cfg(feature = "rustls-0_23")]
        return self.rustls.clone();
        #[cfg(not(feature = "rustls-0_23"))]
        None
    }
}

impl Default for ServerTls {
    fn default() -> Self {
        Self {
            mode: None,
            cert: None,
            key: None,
            key_password: None,
            client_ca: None,
            client_auth: None,
            reload: Duration::from_secs(1),
            #[cfg(feature = "rustls-0_23")]
            rustls: None,
        }
    }
}

/// Which connections a port takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum TlsMode {
    /// Plain ones.
    Disabled,
    /// Both kinds, told apart by their first byte.
    Permissive,
    /// TLS ones.
    Enforcing,
}

/// Whether a client must present a certificate. One that does is always verified.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ClientAuth {
    /// It may.
    Optional,
    /// It must.
    Required,
}

/// The configuration for new handshakes, kept up to date with the files.
pub(crate) struct Acceptor {
    settings: ServerTls,
    /// With the time when its ticket key was made.
    config: Mutex<Option<(Arc<ServerConfig>, Instant)>>,
    files: Files,
}

impl Acceptor {
    /// `None` if TLS is off.
    pub(crate) fn new(settings: &ServerTls) -> Result<Option<Arc<Self>>, Error> {
        settings.check()?;
        match settings.mode() {
            TlsMode::Disabled => return Ok(None),
            TlsMode::Permissive if settings.client_ca.is_some() => tracing::warn!(
                "the TLS mode is permissive, so plain connections get in without a client certificate"
            ),
            _ => {}
        }
        let mut acceptor = Self {
            settings: settings.clone(),
            config: Mutex::default(),
            files: Files::default(),
        };
        match settings.ready_made() {
            Some(_) => acceptor.settings.reload = Duration::ZERO,
            None => _ = acceptor.load()?,
        }
        Ok(Some(Arc::new(acceptor)))
    }

    pub(crate) fn config(&self) -> Arc<ServerConfig> {
        let mut current = lock(&self.config);
        let Some((config, since)) = current.as_mut() else {
            return (self.settings.ready_made()).expect("otherwise the files have been loaded");
        };
        if now() - *since >= VERIFY_EVERY
            && let Ok(ticketer) = Ticketer::new()
        {
            let config = Arc::make_mut(config);
            (config.ticketer, *since) = (ticketer, now());
            // For TLS 1.2 clients that know no tickets, such as older JDKs.
            config.session_storage = ServerSessionMemoryCache::new(256);
        }
        config.clone()
    }

    pub(crate) fn is_required(&self) -> bool {
        self.settings.mode() == TlsMode::Enforcing
    }

    /// Reloads the files for as long as it is polled.
    pub(crate) async fn watch(self: Arc<Self>) {
        while !self.settings.reload.is_zero() {
            tokio::time::sleep(self.settings.reload).await;
            let this = self.clone();
            match spawn_blocking(move || this.load()).await {
                Ok(Ok(true)) => tracing::info!("reloaded the TLS certificates"),
                Ok(Ok(false)) => {}
                Ok(Err(error)) => tracing::warn!("keeping the old TLS certificates: {error}"),
                Err(error) => limited!(warn, "cannot look at the TLS certificates: {error}"),
            }
        }
    }

    /// Reads the files and returns whether they changed.
    fn load(&self) -> Result<bool, Error> {
        let tls = &self.settings;
        let files = [&tls.cert, &tls.key, &tls.client_ca];
        self.files.reload(files, |files| self.configure(files))
    }

    fn configure(&self, files: [Option<Content<'_>>; 3]) -> Result<(), Error> {
        let [Some(cert), Some(key), client_ca] = files else {
            return Err(Error::Config(INCOMPLETE.into()));
        };
        let invalid = |error: &dyn std::error::Error| Error::Config(error.to_string());
        let verifier = match client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(ca) => {
                let mut verifier =
                    WebPkiClientVerifier::builder_with_provider(ca.roots()?, super::provider());
                if self.settings.client_auth == Some(ClientAuth::Optional) {
                    verifier = verifier.allow_unauthenticated();
                }
                verifier.build().map_err(|error| invalid(&error))?
            }
        };
        let mut config = ServerConfig::builder_with_provider(super::provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| invalid(&error))?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(cert.identity(&key, self.settings.key_password.as_ref())?);
        // Clients keep their own sessions, so any number can resume. The key is new with each change
        // of the files, so that a client whose authority was removed is verified again.
        config.ticketer = Ticketer::new().map_err(|error| invalid(&error))?;
        *lock(&self.config) = Some((Arc::new(config), now()));
        Ok(())
    }
}

const INCOMPLETE: &str = "TLS needs both a cert and its key";
