//! RocketMQ's TLS keys. Where its meaning is not on offer, the result is stricter and is reported.

use std::collections::BTreeSet;
use std::path::Path;

use super::Config;
use super::properties::{Entry, Properties};
use crate::Error;
use crate::tls::{ClientAuth, ClientTls, Password, Pem, ServerTls, TlsMode};

/// Reads the file that `tls.config.file` names, which may have any key, even that one again.
pub(super) fn read_named_files(file: &mut Properties) -> Result<(), Error> {
    let mut seen = BTreeSet::new();
    while let Some(entry) = file.take("tls.config.file")
        && seen.insert(entry.text()?.to_owned())
    {
        let read = file.read(Path::new(entry.text()?));
        read.map_err(|error| entry.refuse(error))?;
    }
    Ok(())
}

pub(super) fn apply(file: &mut Properties, config: &mut Config) -> Result<(), Error> {
    if let Some(entry) = file.take("tls.test.mode.enable")
        && entry.flag()?
    {
        let effect = "has no effect: no certificate is made up, peers are verified, \
                      and the other TLS keys apply";
        file.warn(&entry, effect);
    }
    let enforcing = server(file, &mut config.server.tls)?;
    client(file, &mut config.client.tls, enforcing)?;
    file.warn_of_rest(
        |key| key.starts_with("tls."),
        "has no effect: there is no such TLS key",
    );
    Ok(())
}

/// Returns whether the file itself asks for the enforcing mode.
fn server(file: &mut Properties, tls: &mut ServerTls) -> Result<bool, Error> {
    let identity = identity(file, "tls.server", &mut tls.cert, &mut tls.key)?;
    password(file, "tls.server.keyPassword", &mut tls.key_password);
    let client_auth = client_auth(file, tls)?;
    let mode = file.take("tls.server.mode");
    if let Some(entry) = &mode {
        tls.mode = Some(entry.choice(&[
            ("disabled", TlsMode::Disabled),
            ("permissive", TlsMode::Permissive),
            ("enforcing", TlsMode::Enforcing),
        ])?);
    }
    // A key that is left may be the certificate's, misspelt.
    let unknown = file.first_of_rest("tls.server.");
    if let Some(entry) = mode.as_ref().or(client_auth.as_ref()).or(unknown)
        && tls.cert.is_none()
        && tls.mode != Some(TlsMode::Disabled)
    {
        return Err(entry.refuse("needs tls.server.certPath and tls.server.keyPath"));
    }
    match (tls.mode, identity) {
        (None, Some(entry)) => file.warn(
            &entry,
            "plain connections will be refused; tls.server.mode=permissive allows them",
        ),
        (Some(TlsMode::Disabled), Some(entry)) => {
            file.warn(&entry, "has no effect: the TLS mode is disabled");
        }
        _ => {}
    }
    Ok(mode.is_some() && tls.mode == Some(TlsMode::Enforcing))
}

/// Returns the entry that asks for client certificates, if one does.
fn client_auth(file: &mut Properties, tls: &mut ServerTls) -> Result<Option<Entry>, Error> {
    let need = file.take("tls.server.need.client.auth");
    let trust = file.take("tls.server.trustCertPath");
    let verify = file.take("tls.server.authClient");
    let verifies = verify.as_ref().map_or(Ok(false), Entry::flag)?;
    let level = need.as_ref().map_or(Ok(None), |entry| {
        entry.choice(&[
            ("none", None),
            ("optional", Some(ClientAuth::Optional)),
            ("require", Some(ClientAuth::Required)),
        ])
    })?;
    let (Some(need), Some(level)) = (need, level) else {
        for entry in trust.iter().chain(verify.iter().filter(|_| verifies)) {
            let why = "has no effect unless tls.server.need.client.auth is optional or require";
            file.warn(entry, why);
        }
        return Ok(None);
    };
    let Some(trust) = trust else {
        let why = "needs tls.server.trustCertPath, as client certificates are always verified";
        return Err(need.refuse(why));
    };
    (tls.client_ca, tls.client_auth) = (Some(trust.text()?.into()), Some(level));
    if !verifies {
        let effect = "client certificates are verified against tls.server.trustCertPath, \
                      although tls.server.authClient is not true";
        file.warn(verify.as_ref().unwrap_or(&need), effect);
    }
    Ok(Some(need))
}

fn client(
    file: &mut Properties,
    settings: &mut Option<ClientTls>,
    enforcing: bool,
) -> Result<(), Error> {
    let mut tls = settings.clone().unwrap_or_default();
    let identity = identity(file, "tls.client", &mut tls.cert, &mut tls.key)?;
    password(file, "tls.client.keyPassword", &mut tls.key_password);
    let trust = file.take("tls.client.trustCertPath");
    if let Some(entry) = &trust {
        tls.ca = Some(entry.text()?.into());
    }
    let verify = file.take("tls.client.authServer");
    let verifies = verify.as_ref().map_or(Ok(false), Entry::flag)?;
    tls.dangerously_skip_verification &= !verifies;

    let switch = file.take("useTLS").or(file.take("tls.enable"));
    let hint = identity.or(trust);
    let hint = hint.as_ref().or(verify.as_ref().filter(|_| verifies));
    let expected = enforcing || settings.is_some();
    let on = match &switch {
        Some(entry) => entry.flag()?,
        None => expected || hint.is_some(),
    };
    match (&switch, hint) {
        (Some(entry), _) if !on && (expected || hint.is_some()) => {
            file.warn(entry, "clients connect without TLS, despite the other keys");
        }
        (None, Some(entry)) if !expected => {
            file.warn(entry, "clients will use TLS; tls.enable=false turns it off");
        }
        _ => {}
    }
    if let Some(entry) = verify.as_ref().or(switch.as_ref()).or(hint)
        && on
        && !verifies
        && !tls.dangerously_skip_verification
    {
        let effect = "the server's certificate and name are verified, although \
                      tls.client.authServer is not true; only \
                      client.tls.dangerously_skip_verification in TOML turns that off";
        file.warn(entry, effect);
    }
    *settings = on.then_some(tls);
    Ok(())
}

/// Sets a side's certificate and key, and returns the certificate's entry.
fn identity(
    file: &mut Properties,
    side: &str,
    cert: &mut Option<Pem>,
    key: &mut Option<Pem>,
) -> Result<Option<Entry>, Error> {
    match ["certPath", "keyPath"].map(|name| file.take(&format!("{side}.{name}"))) {
        [Some(cert_path), Some(key_path)] => {
            *cert = Some(cert_path.text()?.into());
            *key = Some(key_path.text()?.into());
            Ok(Some(cert_path))
        }
        [Some(entry), None] => Err(entry.refuse(format_args!("needs {side}.keyPath"))),
        [None, Some(entry)] => Err(entry.refuse(format_args!("needs {side}.certPath"))),
        [None, None] => Ok(None),
    }
}

fn password(file: &mut Properties, key: &str, password: &mut Option<Password>) {
    if let Some(entry) = file.take(key) {
        *password = Some(entry.into_password());
    }
}

/// Every key that is taken here.
pub(super) const KEYS: [&str; 16] = [
    "useTLS",
    "tls.enable",
    "tls.config.file",
    "tls.test.mode.enable",
    "tls.server.mode",
    "tls.server.certPath",
    "tls.server.keyPath",
    "tls.server.keyPassword",
    "tls.server.need.client.auth",
    "tls.server.trustCertPath",
    "tls.server.authClient",
    "tls.client.certPath",
    "tls.client.keyPath",
    "tls.client.keyPassword",
    "tls.client.trustCertPath",
    "tls.client.authServer",
];
