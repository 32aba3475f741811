//! TLS 1.2 cannot change its keys, so a connection ends in good order before they are used up.

use std::io::{ErrorKind, Write};
use std::sync::Arc;

use ringwire::tls::ServerTls;
use ringwire::{CloseReason, Server};
use rustls::crypto::aws_lc_rs::{cipher_suite, default_provider};
use rustls::crypto::{CipherSuiteCommon, CryptoProvider};
use rustls::{ServerConfig, SupportedCipherSuite, Tls12CipherSuite};

use crate::kit::{client_with, closes_of};
use crate::pki::Authority;
use crate::support::{echo, echo_router, on_each_backend, request_frame, start};

#[test]
fn a_client_moves_to_new_connections_and_no_call_fails() {
    on_each_backend(|runtime| {
        let authority = Authority::new("ca");
        let server = Server::builder().router(echo_router());
        let server = start(
            runtime,
            server.configure(|it| it.tls = short_lived(&authority)),
        );
        let client = client_with(&server, |it| it.tls = Some(authority.client_tls(None)));
        for _ in 0..3 * RECORDS {
            assert_eq!(client.call(echo("hi")).wait().unwrap().body(), b"hi");
        }
        assert_eq!(server.metrics().connections_opened, 4);
    });
}

#[test]
fn a_peer_that_stays_gets_whole_replies_and_then_the_end_of_the_stream() {
    on_each_backend(|runtime| {
        let authority = Authority::new("ca");
        let (server, closes) = closes_of(Server::builder().router(echo_router()));
        let server = start(
            runtime,
            server.configure(|it| it.tls = short_lived(&authority)),
        );
        let (mut peer, mut replies) = (authority.connect(server.local_addr()), 0);
        let end = loop {
            peer.0.write_all(&request_frame(0, &echo("hi"))).unwrap();
            match peer.frame() {
                Ok(_) => replies += 1,
                Err(error) => break error,
            }
        };
        assert_eq!(end.kind(), ErrorKind::UnexpectedEof);
        assert!((RECORDS * 7 / 8..RECORDS).contains(&replies), "{replies}");
        assert!(matches!(closes.take_at(1)[..], [CloseReason::RecordLimit]));
    });
}

/// TLS 1.2 with AES-GCM, and a limit that is soon reached.
fn short_lived(authority: &Authority) -> ServerTls {
    let SupportedCipherSuite::Tls12(usual) = cipher_suite::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256
    else {
        unreachable!()
    };
    let common = CipherSuiteCommon {
        confidentiality_limit: RECORDS,
        ..usual.common
    };
    let suite = Box::leak(Box::new(Tls12CipherSuite { common, ..*usual }));
    let provider = CryptoProvider {
        cipher_suites: vec![SupportedCipherSuite::Tls12(suite)],
        ..default_provider()
    };
    let config = ServerConfig::builder_with_provider(Arc::new(provider))
        .with_protocol_versions(&[&rustls::version::TLS12])
        .unwrap()
        .with_no_client_auth()
        .with_cert_resolver(authority.issue("127.0.0.1").unchecked());
    let mut tls = ServerTls::default();
    tls.rustls = Some(config.into());
    tls
}

const RECORDS: u64 = 512;
