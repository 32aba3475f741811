//! The signature of RocketMQ's access control, which is the same in ACL 1.0 and 2.0.
//!
//! It is an HMAC-SHA1 over the ext values, in the order of their keys, and the body. It covers
//! neither the code nor the keys, and has no nonce, so only TLS keeps a request from being replayed.

use std::io;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ring::hmac;

use super::Command;

/// Adds the credentials and the signature, in place of any that the command has.
///
/// Empty ext fields are removed: in a binary header Java would verify each as the text `null`.
/// Fails only if the body has a file that cannot be read.
pub(crate) fn sign(
    command: &mut Command,
    access_key: &str,
    secret: &str,
    token: Option<&str>,
) -> io::Result<()> {
    command.set_ext(ACCESS_KEY, access_key);
    command.set_ext(SECURITY_TOKEN, token.unwrap_or_default());
    let empty: Vec<String> = command
        .ext_fields()
        .filter(|(_, value)| value.is_empty())
        .map(|(key, _)| key.to_owned())
        .collect();
    for key in empty {
        command.remove_ext(&key);
    }
    let signature = hmac::sign(&key(secret), &content(command, None)?);
    command.set_ext(SIGNATURE, BASE64.encode(signature));
    Ok(())
}

/// Whether the command was signed with this secret. The comparison takes constant time.
pub(crate) fn verify(command: &Command, secret: &str) -> bool {
    let Some(Ok(signature)) = command.ext_opt(SIGNATURE).map(|text| BASE64.decode(text)) else {
        return false;
    };
    let unsigned = (1..=LAST_WITH_UNSIGNED_QUERY)
        .contains(&command.version())
        .then_some(UNIQUE_KEY_QUERY);
    content(command, unsigned)
        .is_ok_and(|content| hmac::verify(&key(secret), &content, &signature).is_ok())
}

fn key(secret: &str) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, secret.as_bytes())
}

fn content(command: &Command, unsigned: Option<&str>) -> io::Result<Vec<u8>> {
    let mut fields: Vec<(&str, &str)> = command
        .ext_fields()
        .filter(|&(key, _)| key != SIGNATURE && Some(key) != unsigned)
        .collect();
    // Java's order, which differs from that of the bytes above U+FFFF.
    fields.sort_unstable_by(|a, b| a.0.encode_utf16().cmp(b.0.encode_utf16()));
    let body = command.clone().into_body().to_bytes()?;
    let mut pieces: Vec<&[u8]> = fields.iter().map(|(_, value)| value.as_bytes()).collect();
    pieces.push(&body);
    Ok(pieces.concat())
}

/// The ext field that says whose secret to verify with.
pub(crate) const ACCESS_KEY: &str = "AccessKey";
pub(crate) const SECURITY_TOKEN: &str = "SecurityToken";
pub(crate) const SIGNATURE: &str = "Signature";

/// Clients up to 4.9.3 add this field after they have signed.
const UNIQUE_KEY_QUERY: &str = "_UNIQUE_KEY_QUERY";
const LAST_WITH_UNSIGNED_QUERY: i32 = 399;
