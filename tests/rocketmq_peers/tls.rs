//! TLS between rustls and the JDK.

use std::net::SocketAddr;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use ringwire::rocketmq::{Client, Command};
use ringwire::tls::{ClientAuth, ClientTls, ServerTls, TlsMode};
use ringwire::{Runtime, Server};
use tempfile::TempDir;

use crate::calls::{assert_file_reaches, assert_mirrored};
use crate::java::{Java, Options};
use crate::ours::{self, Inbox};
use crate::report::Report;
use crate::support::{PATIENCE, on_each_backend, pattern, start};
use crate::{MIRROR, plain};

/// Each mode, its name in Java, and whether it takes plain and TLS connections.
const MODES: [(TlsMode, &str, [bool; 2]); 3] = [
    (TlsMode::Disabled, "disabled", [true, false]),
    (TlsMode::Permissive, "permissive", [true, true]),
    (TlsMode::Enforcing, "enforcing", [false, true]),
];

#[test]
#[ignore = "needs Java"]
fn each_of_our_modes_takes_the_java_clients_that_it_should() {
    let pki = Pki::new("ours");
    on_each_backend(|runtime| {
        for (mode, _, takes) in MODES {
            let (server, inbox) = pki.our_server(runtime, |tls| tls.mode = Some(mode));
            for (secure, taken) in [false, true].into_iter().zip(takes) {
                let options = [("useTLS", &*secure.to_string()), ("ca", &pki.ca)];
                let seen = java_knocks(&server, &inbox, &options);
                assert_eq!(seen, taken.then(|| secure.then(Vec::new)), "{mode:?}");
            }
        }
    });
}

#[test]
#[ignore = "needs Java"]
fn we_verify_the_certificates_of_java_clients() {
    let (pki, other) = (Pki::new("ours"), Pki::new("other"));
    let anonymous = [("useTLS", "true"), ("ca", &pki.ca)];
    let known = [&anonymous[..], &pki.identity()].concat();
    let stranger = [&anonymous[..], &other.identity()].concat();
    on_each_backend(|runtime| {
        for auth in [ClientAuth::Required, ClientAuth::Optional] {
            let (server, inbox) = pki.our_server(runtime, |tls| {
                (tls.client_ca, tls.client_auth) = (Some(pki.ca.as_str().into()), Some(auth));
            });
            let knock = |options: Options| java_knocks(&server, &inbox, options);
            assert_eq!(knock(&known), Some(Some(pki.der.clone())));
            // Java withholds a certificate that is not from an authority we name.
            let unnamed = (auth == ClientAuth::Optional).then_some(Some(Vec::new()));
            assert_eq!(knock(&anonymous), unnamed);
            assert_eq!(knock(&stranger), unnamed);
        }
    });
}

#[test]
#[ignore = "needs Java"]
fn large_and_file_backed_bodies_reach_a_java_client_in_its_test_mode() {
    let pki = Pki::new("ours");
    on_each_backend(|runtime| {
        let (server, inbox) = pki.our_server(runtime, |_| {});
        let java = Java::client(server.local_addr(), &[("useTLS", "true")]);
        assert_mirrored(java.call(&large()), &large());
        assert_file_reaches(&java, &inbox);

        let call = inbox.mirrored().channel().call(plain("back"));
        assert_eq!(call.timeout(PATIENCE).wait().unwrap().body(), b"back");
    });
}

#[test]
#[ignore = "needs Java"]
fn each_mode_of_java_takes_our_clients_as_ours_does() {
    let pki = Pki::new("theirs");
    for (_, mode, takes) in MODES {
        let (java, address) = Java::server(&[&[("tls", mode)], &pki.identity()[..]].concat());
        on_each_backend(|runtime| {
            for (secure, taken) in [false, true].into_iter().zip(takes) {
                let client = our_client(runtime, address, secure.then(|| pki.trust()));
                // 4.9 runs a request that it reads while closing, so keep those from the mirror.
                let code = if taken { MIRROR } else { 999 };
                let outcome = client.call(Command::new(code)).wait();
                assert_eq!(outcome.is_ok(), taken, "{mode}, TLS {secure}: {outcome:?}");
                if taken {
                    assert_eq!(java.received()["tls"], secure.to_string());
                }
            }
        });
    }
}

#[test]
#[ignore = "needs Java"]
fn java_verifies_our_client_certificate() {
    let (pki, other) = (Pki::new("theirs"), Pki::new("other"));
    let options = [
        &[("tls", "enforcing"), ("ca", &pki.ca)],
        &pki.identity()[..],
    ]
    .concat();
    let (java, address) = Java::server(&options);
    on_each_backend(|runtime| {
        let presenting = |owner: Option<&Pki>| {
            let mut tls = pki.trust();
            tls.cert = owner.map(|owner| owner.cert.as_str().into());
            tls.key = owner.map(|owner| owner.key.as_str().into());
            our_client(runtime, address, Some(tls))
        };
        presenting(None)
            .call(plain("anonymous"))
            .wait()
            .unwrap_err();
        presenting(Some(&other))
            .call(plain("stranger"))
            .wait()
            .unwrap_err();

        let reply = presenting(Some(&pki)).call(large()).wait().unwrap();
        assert_mirrored(Report::of_content(&reply), &large());
        assert_eq!(java.received().content(), Report::of_content(&large()));
    });
}

#[test]
#[ignore = "needs Java"]
fn we_reach_a_java_server_in_its_test_mode_only_without_verification() {
    let (java, address) = Java::server(&[("tls", "permissive")]);
    let pki = Pki::new("ours");
    on_each_backend(|runtime| {
        let mut tls = pki.trust();
        let careful = our_client(runtime, address, Some(tls.clone()));
        let error = careful.call(plain("verified")).wait().unwrap_err();
        assert!(error.to_string().contains("certificate"), "{error}");

        (tls.ca, tls.dangerously_skip_verification) = (None, true);
        let trusting = our_client(runtime, address, Some(tls));
        trusting.call(plain("unverified")).wait().unwrap();
        let seen = java.received();
        assert_eq!((&seen.body[..], &seen["tls"]), (&b"unverified"[..], "true"));
    });
}

/// `None` if a Java client is turned away. Otherwise `None` for a plain connection, or the
/// certificate that it presented, which is empty if it had none.
fn java_knocks(server: &Server, inbox: &Inbox, options: Options) -> Option<Option<Vec<u8>>> {
    let options = [options, &[("reportClose", "true")]].concat();
    if let Err(error) = Java::client(server.local_addr(), &options).try_call(&plain("knock")) {
        let ignored = error.contains("no callback ran") || error.contains("Timeout");
        assert!(!ignored, "neither served nor closed: {error}");
        assert!(inbox.is_empty());
        return None;
    }
    let request = inbox.mirrored();
    Some(request.channel().peer_certificates().map(<[_]>::concat))
}

fn our_client(runtime: &Runtime, address: SocketAddr, tls: Option<ClientTls>) -> Client {
    let client = ours::client(runtime, address).configure(|settings| settings.tls = tls);
    client.build().unwrap()
}

fn large() -> Command {
    Command::new(MIRROR).with_body(pattern(3, 4 << 20))
}

/// The PEM files of an authority and of a certificate for 127.0.0.1 that it issued.
struct Pki {
    ca: String,
    cert: String,
    key: String,
    der: Vec<u8>,
    _directory: TempDir,
}

impl Pki {
    fn new(name: &str) -> Self {
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, name);
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let cert = CertificateParams::new(["127.0.0.1".into()]).unwrap();
        let cert = cert.signed_by(&key, &authority).unwrap();

        let directory = TempDir::new().unwrap();
        let write = |file: &str, pem: String| {
            let path = directory.path().join(file);
            std::fs::write(&path, pem).unwrap();
            path.display().to_string()
        };
        Self {
            ca: write("ca.pem", authority.pem()),
            cert: write("cert.pem", cert.pem()),
            key: write("key.pem", key.serialize_pem()),
            der: cert.der().to_vec(),
            _directory: directory,
        }
    }

    fn identity(&self) -> [(&str, &str); 2] {
        [("cert", &self.cert), ("key", &self.key)]
    }

    fn trust(&self) -> ClientTls {
        let mut tls = ClientTls::default();
        tls.ca = Some(self.ca.as_str().into());
        tls
    }

    fn our_server(
        &self,
        runtime: &Runtime,
        change: impl FnOnce(&mut ServerTls),
    ) -> (Server, Inbox) {
        let (router, inbox) = ours::router();
        let server = Server::builder().router(router).configure(|settings| {
            settings.tls.cert = Some(self.cert.as_str().into());
            settings.tls.key = Some(self.key.as_str().into());
            change(&mut settings.tls);
        });
        (start(runtime, server), inbox)
    }
}
