use std::io::{BufRead, IoSlice, Write};

use bytes::Bytes;
use rustls::SupportedCipherSuite;

use crate::CloseReason;
use crate::buffer::Output;

/// A TLS session, fed and drained through memory.
pub(super) struct Tls {
    session: rustls::Connection,
    /// How many records it has encrypted, and how many it may.
    records: u64,
    record_limit: u64,
}

impl Tls {
    pub(super) fn new(session: impl Into<rustls::Connection>) -> Box<Self> {
        Box::new(Self {
            session: session.into(),
            records: 0,
            record_limit: u64::MAX,
        })
    }

    pub(super) fn is_handshaking(&self) -> bool {
        self.session.is_handshaking()
    }

    /// Whether less than one of so many `parts` is left of the records that its keys may encrypt.
    #[inline]
    pub(super) fn nears_limit(&self, parts: u64) -> bool {
        self.records > self.record_limit - self.record_limit / parts
    }

    pub(super) fn peer_certificates(&self) -> Vec<Bytes> {
        let chain = self.session.peer_certificates().unwrap_or_default();
        chain.iter().map(|der| der.to_vec().into()).collect()
    }

    /// Decrypts all of `records`, handing over the plaintext as it appears, so that none of
    /// rustls's own buffers fills up. Returns whether the peer has said goodbye.
    pub(super) fn open(
        &mut self,
        mut records: &[u8],
        mut plaintext: impl FnMut(&[u8]),
    ) -> Result<bool, CloseReason> {
        while !records.is_empty() {
            self.session.read_tls(&mut records)?;
            let state = self.session.process_new_packets().map_err(explain)?;
            let mut reader = self.session.reader();
            while let Ok(chunk @ [_, ..]) = reader.fill_buf() {
                plaintext(chunk);
                let len = chunk.len();
                reader.consume(len);
            }
            if state.peer_has_closed() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Encrypts the start of `plain`, up to its first file range, and returns how much that was.
    pub(super) fn seal(&mut self, plain: &mut Output, records: &mut Vec<u8>) -> usize {
        let mut total = 0;
        while total < SEAL_AT_ONCE && !self.session.is_handshaking() {
            let mut slices = [IoSlice::new(&[]); 16];
            let slices = plain.gather(&mut slices);
            let Ok(taken @ 1..) = self.session.writer().write_vectored(slices) else {
                break;
            };
            plain.advance(taken);
            total += taken;
            self.records += taken.div_ceil(MAX_RECORD) as u64;
            self.flush(records);
        }
        // TLS 1.3 changes its keys in time. TLS 1.2 cannot, and with AES-GCM has 2^24 records.
        if let Some(SupportedCipherSuite::Tls12(suite)) = self.session.negotiated_cipher_suite() {
            self.record_limit = suite.common.confidentiality_limit;
        }
        total
    }

    /// Moves out the records that rustls holds.
    pub(super) fn flush(&mut self, records: &mut Vec<u8>) {
        while self.session.wants_write() && matches!(self.session.write_tls(records), Ok(1..)) {}
    }

    pub(super) fn say_goodbye(&mut self) {
        self.session.send_close_notify();
    }
}

/// Puts the fix beside the causes that operators meet.
fn explain(error: rustls::Error) -> CloseReason {
    use rustls::AlertDescription::{CertificateRequired, ProtocolVersion};
    use rustls::CertificateError::{
        BadEncoding, NotValidForName, NotValidForNameContext, Other, UnknownIssuer,
    };
    use rustls::Error::{
        AlertReceived, InvalidCertificate, InvalidMessage, NoCertificatesPresented,
        PeerIncompatible,
    };

    let fix = match &error {
        InvalidCertificate(UnknownIssuer) => "; add its issuer to the trusted CA file",
        InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => {
            "; the name must be among the certificate's subject alternative names, not only its CN"
        }
        // rustls passes this one on in a type that it does not export.
        InvalidCertificate(Other(cause)) if cause.to_string() == "UnsupportedCertVersion" => {
            "; the peer's certificate is X.509 v1, so issue it again as v3, with a subjectAltName"
        }
        InvalidCertificate(Other(_) | BadEncoding) => {
            "; the peer needs an X.509 v3 certificate that is not itself a CA"
        }
        NoCertificatesPresented => "; this server requires a client certificate",
        AlertReceived(CertificateRequired) => {
            "; the server requires a client certificate, so set this client's cert and key"
        }
        PeerIncompatible(_) | AlertReceived(ProtocolVersion) => {
            "; the peer needs TLS 1.3, or TLS 1.2 with ECDHE and AES-GCM or ChaCha20"
        }
        InvalidMessage(_) => "; the peer may not be speaking TLS",
        _ => "",
    };
    CloseReason::Handshake(format!("TLS failed: {error}{fix}"))
}

/// Bounds the ciphertext that waits for the socket, and the time one connection takes of a turn.
const SEAL_AT_ONCE: usize = 256 << 10;
pub(super) const MAX_RECORD: usize = 16 << 10;
