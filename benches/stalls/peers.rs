//! The peer that sends a case. It checks each reply, so that a refusal never passes for quick work.

use std::io::{self, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::thread;

use anyhow::{Result, ensure};
use rustls::client::Resumption;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use rustls_pki_types::CertificateDer;
use rustls_pki_types::pem::PemObject;

use crate::server::CERT;
use crate::support::Raw;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Served,
    Refused,
}

/// Sends `count` frames without waiting for their replies.
pub fn pipeline(server: SocketAddr, frames: &[u8], count: usize, expected: Outcome) -> Result<()> {
    let stream = Raw::connect(server).0;
    thread::scope(|scope| {
        scope.spawn(|| (&stream).write_all(frames));
        let mut replies = BufReader::with_capacity(256 << 10, &stream);
        (0..count).try_for_each(|_| check_reply(&mut replies, expected))
    })
}

pub fn call_over_tls(server: SocketAddr, frame: &[u8]) -> Result<()> {
    let mut stream = StreamOwned::new(session(&tls_config()?)?, Raw::connect(server).0);
    stream.write_all(frame)?;
    check_reply(&mut stream, Outcome::Served)
}

/// Every hello is sent before any answer is read.
pub fn shake_hands(server: SocketAddr, count: usize) -> Result<()> {
    let config = tls_config()?;
    let sessions: Vec<_> = (0..count)
        .map(|_| session(&config))
        .collect::<Result<_>>()?;
    let connect = |session| (session, Raw::connect(server).0);
    let mut peers: Vec<(ClientConnection, TcpStream)> = sessions.into_iter().map(connect).collect();
    for (session, stream) in &mut peers {
        session.write_tls(stream)?;
    }
    for (session, stream) in &mut peers {
        session.complete_io(stream)?;
        ensure!(!session.is_handshaking(), "a handshake did not end");
    }
    Ok(())
}

/// Reads a reply of either protocol, and only as far into it as its status.
fn check_reply(stream: &mut impl Read, expected: Outcome) -> Result<()> {
    let mut head = [0; 18];
    stream.read_exact(&mut head[..16])?;
    let number = |at: usize| u32::from_be_bytes(head[at..at + 4].try_into().unwrap());
    let (rest, is_served) = match head {
        [0xda, 0xbb, _, status, ..] => {
            let rest = number(12);
            // A reply that carries an exception begins with 0 or 3, in an object stream after six bytes.
            let mut start = vec![0; if head[2] & 0x1f == 2 { 1 } else { 7 }];
            stream.read_exact(&mut start)?;
            let has_thrown = matches!(start[..], [0x90 | 0x93] | [_, .., 0 | 3]);
            (rest - start.len() as u32, status == 20 && !has_thrown)
        }
        [_, _, _, _, 1, ..] => (number(0) - 12, head[8..10] == [0, 0]),
        _ => {
            let rest = number(0) - 14;
            stream.read_exact(&mut head[16..])?;
            (rest, &head[8..] == br#"{"code":0,"#)
        }
    };
    let mut rest = stream.take(rest.into());
    if is_served != (expected == Outcome::Served) {
        let mut text = Vec::new();
        rest.by_ref().take(400).read_to_end(&mut text)?;
        anyhow::bail!("it was not {expected:?}: {}", text.escape_ascii());
    }
    io::copy(&mut rest, &mut io::sink())?;
    ensure!(rest.limit() == 0, "the reply was cut off");
    Ok(())
}

fn session(config: &Arc<ClientConfig>) -> Result<ClientConnection> {
    Ok(ClientConnection::new(
        config.clone(),
        "127.0.0.1".try_into()?,
    )?)
}

fn tls_config() -> Result<Arc<ClientConfig>> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(CERT.as_bytes())?)?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.resumption = Resumption::disabled();
    Ok(config.into())
}
