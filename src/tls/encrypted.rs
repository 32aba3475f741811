//! Private keys in PKCS#8 with a password.
//!
//! OpenSSL writes PBES2 (RFC 8018) by default. RocketMQ's manual asks for one of the older schemes of
//! PKCS#12 (RFC 7292). Their ciphers are weak, but they only guard a file that the user already has.

use std::fmt;
use std::num::NonZeroU32;

use aws_lc_rs::cipher::{self, DecryptionContext, PaddedBlockDecryptingKey, UnboundCipherKey};
use aws_lc_rs::{digest, pbkdf2};
use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockModeDecrypt, KeyIvInit};
use pkcs5::der::asn1::{AnyRef, OctetStringRef};
use pkcs5::der::{self, Decode};
use pkcs5::pbes2::{self, Kdf, Pbkdf2Prf};
use pkcs5::{AlgorithmIdentifierRef, ObjectIdentifier};
use rc4::{KeyInit, Rc4, StreamCipher};
use serde::{Deserialize, Deserializer, de};

/// The password of an encrypted key, made from a string with `into`. It is never serialized or printed.
#[derive(Clone)]
pub struct Password(String);

impl From<String> for Password {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl From<&str> for Password {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password(…)")
    }
}

impl<'de> Deserialize<'de> for Password {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Serde's own error would quote a password that is all digits and was left unquoted.
        String::deserialize(deserializer)
            .map(Self)
            .map_err(|_| de::Error::custom("expected the password as a string, in quotes"))
    }
}

/// Turns an `EncryptedPrivateKeyInfo` into a `PrivateKeyInfo`, both in DER.
pub(super) fn decrypt(encrypted: &[u8], Password(password): &Password) -> Result<Vec<u8>, Fault> {
    let (scheme, data): (AlgorithmIdentifierRef, &OctetStringRef) =
        pair(Some(AnyRef::from_der(encrypted)?))?;
    let mut data = data.as_bytes().to_vec();
    let pkcs12 = |purpose, len| {
        let (salt, rounds): (&OctetStringRef, u32) = pair(scheme.parameters)?;
        Ok::<_, Fault>(pkcs12_key(password, salt.as_bytes(), rounds, purpose, len))
    };
    let key = match scheme.oid {
        pbes2::PBES2_OID => decrypt_pbes2(scheme.parameters, password, &mut data)?,
        PKCS12_3DES => decrypt_3des(&pkcs12(KEY, 24)?, &pkcs12(IV, 8)?, &mut data)?,
        PKCS12_RC4_128 => {
            let mut rc4 = Rc4::new_from_slice(&pkcs12(KEY, 16)?).map_err(|_| Fault::Damaged)?;
            rc4.apply_keystream(&mut data);
            &data
        }
        _ => return Err(Fault::Unsupported),
    };
    // No scheme has a checksum. A wrong password gives noise, which is not one whole sequence.
    match AnyRef::from_der(key) {
        Ok(_) if key.starts_with(&[SEQUENCE]) => Ok(key.to_vec()),
        _ => Err(Fault::WrongPassword),
    }
}

/// Why a key cannot be decrypted.
pub(super) enum Fault {
    Damaged,
    Unsupported,
    WrongPassword,
}

impl From<der::Error> for Fault {
    fn from(error: der::Error) -> Self {
        match error.kind() {
            der::ErrorKind::OidUnknown { .. } => Self::Unsupported,
            _ => Self::Damaged,
        }
    }
}

fn decrypt_pbes2<'a>(
    parameters: Option<AnyRef<'_>>,
    password: &str,
    data: &'a mut [u8],
) -> Result<&'a [u8], Fault> {
    let (kdf, cipher): (AlgorithmIdentifierRef, AlgorithmIdentifierRef) = pair(parameters)?;
    let (aes, len) = match cipher.oid {
        pbes2::AES_128_CBC_OID => (Some(&cipher::AES_128), 16),
        pbes2::AES_192_CBC_OID => (Some(&cipher::AES_192), 24),
        pbes2::AES_256_CBC_OID => (Some(&cipher::AES_256), 32),
        DES_EDE3_CBC => (None, 24),
        _ => return Err(Fault::Unsupported),
    };
    let Ok(Kdf::Pbkdf2(kdf)) = Kdf::try_from(kdf) else {
        return Err(Fault::Unsupported);
    };
    let hash = match kdf.prf {
        Pbkdf2Prf::HmacWithSha1 => pbkdf2::PBKDF2_HMAC_SHA1,
        Pbkdf2Prf::HmacWithSha256 => pbkdf2::PBKDF2_HMAC_SHA256,
        Pbkdf2Prf::HmacWithSha384 => pbkdf2::PBKDF2_HMAC_SHA384,
        Pbkdf2Prf::HmacWithSha512 => pbkdf2::PBKDF2_HMAC_SHA512,
        _ => return Err(Fault::Unsupported),
    };
    let rounds = NonZeroU32::new(kdf.iteration_count).ok_or(Fault::Damaged)?;
    let (mut key, salt) = (vec![0; len], kdf.salt.as_ref());
    pbkdf2::derive(hash, rounds, salt, password.as_bytes(), &mut key);

    let iv = cipher.parameters.ok_or(Fault::Damaged)?.value();
    let Some(aes) = aes else {
        return decrypt_3des(&key, iv, data);
    };
    let iv = DecryptionContext::Iv128(iv.try_into().map_err(|_| Fault::Damaged)?);
    let plain = UnboundCipherKey::new(aes, &key)
        .and_then(PaddedBlockDecryptingKey::cbc_pkcs7)
        .and_then(|key| key.decrypt(data, iv));
    Ok(plain.map_err(|_| Fault::WrongPassword)?)
}

fn decrypt_3des<'a>(key: &[u8], iv: &[u8], data: &'a mut [u8]) -> Result<&'a [u8], Fault> {
    cbc::Decryptor::<des::TdesEde3>::new_from_slices(key, iv)
        .map_err(|_| Fault::Damaged)?
        .decrypt_padded::<Pkcs7>(data)
        .map_err(|_| Fault::WrongPassword)
}

/// The key derivation of RFC 7292, appendix B.2, with SHA-1. The `pkcs12` crate has it too, but
/// brings CMS and X.509 along.
fn pkcs12_key(password: &str, salt: &[u8], rounds: u32, purpose: u8, len: usize) -> Vec<u8> {
    const BLOCK: usize = 64;
    let sha1 = |bytes: &[u8]| digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, bytes);
    let whole_blocks = |bytes: &[u8]| -> Vec<u8> {
        let repeated = bytes.iter().copied().cycle();
        repeated.take(bytes.len().next_multiple_of(BLOCK)).collect()
    };
    let password = password.encode_utf16().chain([0]);
    let password: Vec<u8> = password.flat_map(u16::to_be_bytes).collect();
    let mut input = [
        vec![purpose; BLOCK],
        whole_blocks(salt),
        whole_blocks(&password),
    ]
    .concat();
    let mut key = Vec::new();
    while key.len() < len {
        let hash = (1..rounds).fold(sha1(&input), |hash, _| sha1(hash.as_ref()));
        key.extend_from_slice(hash.as_ref());
        // Each block of salt and password, as a big-endian number, grows by the hash plus one.
        let addend = whole_blocks(hash.as_ref());
        for block in input[BLOCK..].chunks_mut(BLOCK) {
            let mut carry = 1;
            for (byte, add) in block.iter_mut().zip(&addend).rev() {
                carry += u16::from(*byte) + u16::from(*add);
                (*byte, carry) = (carry as u8, carry >> 8);
            }
        }
    }
    key.truncate(len);
    key
}

/// The two members of a sequence.
fn pair<'a, A, B>(sequence: Option<AnyRef<'a>>) -> Result<(A, B), Fault>
where
    A: Decode<'a, Error = der::Error>,
    B: Decode<'a, Error = der::Error>,
{
    let sequence = sequence.ok_or(Fault::Damaged)?;
    sequence.sequence(|members| Ok((A::decode(members)?, B::decode(members)?)))
}

const PKCS12_RC4_128: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.12.1.1");
const PKCS12_3DES: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.12.1.3");
const DES_EDE3_CBC: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.3.7");

/// What PKCS#12 derives bytes for.
const KEY: u8 = 1;
const IV: u8 = 2;

const SEQUENCE: u8 = 0x30;
