//! The client's side of TLS: whom it trusts, what it presents, and how it gives up and closes.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use ringwire::rocketmq::{Client, Command};
use ringwire::tls::ClientTls;
use ringwire::{CallErrorKind, ClientSettings, Runtime, Server, block_on, testing};
use rustls::version::{TLS12, TLS13};
use rustls::{
    HandshakeKind, ServerConfig, ServerConnection, StreamOwned, SupportedProtocolVersion,
};

use crate::kit::{assert_contains, client_with, simulated};
use crate::pki::{Authority, Identity};
use crate::support::{
    PATIENCE, Raw, echo, echo_router, eventually, on_each_backend, uninterrupted,
};
use crate::tls::{call, handled, serve};

#[test]
fn by_default_a_chain_that_the_system_does_not_trust_is_refused() {
    let ca = Authority::new("ca");
    on_each_backend(|runtime| {
        let server = serve(runtime, ca.server_tls());
        let error = call(&server, Some(ClientTls::default())).unwrap_err();
        assert_contains(&error, &["UnknownIssuer", "add its issuer"]);
        assert!(!error.may_have_run() && handled(&server) == 0);
    });
}

#[test]
fn a_names_next_address_is_tried_after_a_failed_handshake() {
    let (ca, other) = (Authority::new("ca"), Authority::new("other"));
    testing::simulate(1, async |world| {
        let [untrusted, good] = [&other, &ca].map(|it| serve(world.runtime(), it.server_tls()));
        let plain = simulated(&world, Server::builder().router(echo_router()));
        for first in [&untrusted, &plain] {
            let addresses = vec![first.local_addr(), good.local_addr()];
            let client = Client::builder()
                .runtime(world.runtime())
                .addresses("localhost:1");
            let client = client.resolver(move |_| std::future::ready(Ok(addresses.clone())));
            let mut tls = ca.client_tls(None);
            tls.server_name = Some("127.0.0.1".into());
            let client = client.configure(|it| it.tls = Some(tls));
            client.build().unwrap().call(echo("")).await.unwrap();
        }
    });
}

#[test]
fn an_x509_v1_server_is_reached_only_without_verification() {
    let (ca, old) = (Authority::new("ca"), Identity::x509_v1());
    let mut careless = ClientTls::default();
    careless.dangerously_skip_verification = true;
    on_each_backend(|runtime| {
        for version in [&TLS12, &TLS13] {
            let (client, listener) = dialing(runtime, |it| it.tls = Some(careless.clone()));
            client.send(echo("hi")).forget().unwrap();
            secure(listener.accept().unwrap().0, &old, version)
                .frame()
                .unwrap();

            let (client, listener) = dialing(runtime, |it| it.tls = Some(ca.client_tls(None)));
            let error = failure(&client, &listener, |peer| {
                _ = secure(peer, &old, version).frame()
            });
            let peer = listener.local_addr().unwrap().to_string();
            assert_contains(error, &[&peer, "is X.509 v1", "again as v3"]);
        }
    });
}

#[test]
fn a_client_without_the_certificate_that_its_server_requires_is_told_to_set_one() {
    let ca = Authority::new("ca");
    testing::simulate(1, async |world| {
        let mut tls = ca.server_tls();
        tls.client_ca = Some(ca.pem());
        let server = serve(world.runtime(), tls);
        let client = client_with(&server, |it| it.tls = Some(ca.client_tls(None)));
        let error = client.call(echo("")).await.unwrap_err();
        assert!(!error.may_have_run());
        assert_contains(error, &["set this client's cert and key"]);
    });
}

#[test]
fn a_call_moves_on_from_a_server_that_refuses_the_clients_certificate() {
    let [ca, other, reissued] = ["ca", "other", "ca"].map(Authority::new);
    on_each_backend(|runtime| {
        let servers = [&other, &reissued, &ca].map(|trusted| {
            let mut tls = ca.server_tls();
            tls.client_ca = Some(trusted.pem());
            serve(runtime, tls)
        });
        let tls = ca.client_tls(Some(&ca.issue("producer")));
        let client = client_with(&servers[0], |it| it.tls = Some(tls));
        client.set_endpoints(servers.each_ref().map(|it| it.local_addr()));
        client.call(echo("")).wait().unwrap();
        assert_eq!((handled(&servers[0]), handled(&servers[1])), (0, 0));
    });
}

#[test]
fn a_client_whose_versions_the_server_refuses_is_told_which_it_needs() {
    const PROTOCOL_VERSION_ALERT: [u8; 7] = [0x15, 3, 1, 0, 2, 2, 70];
    let ca = Authority::new("ca");
    on_each_backend(|runtime| {
        let (client, listener) = dialing(runtime, |it| it.tls = Some(ca.client_tls(None)));
        let error = failure(&client, &listener, |mut peer| {
            peer.read_exact(&mut [0]).unwrap();
            peer.write_all(&PROTOCOL_VERSION_ALERT).unwrap();
            peer.read_to_end(&mut Vec::new()).unwrap();
        });
        assert_contains(error, &["needs TLS 1.3, or TLS 1.2"]);
    });
}

#[test]
fn new_connections_present_the_rotated_certificate_once_its_key_fits() {
    let ca = Authority::new("ca");
    let [first, second] = [(); 2].map(|()| ca.issue("producer"));
    testing::simulate(1, async |world| {
        let folder = tempfile::tempdir().unwrap();
        let [cert, key] = ["cert", "key"].map(|name| folder.path().join(name));
        fs::write(&cert, &first.cert).unwrap();
        fs::write(&key, &first.key).unwrap();
        let router = echo_router().route(1, async |request| {
            let chain = request.channel().peer_certificates().unwrap();
            Ok(Command::new(0).with_body(chain[0].clone()))
        });
        let server = Server::builder().router(router).configure(|it| {
            it.tls = ca.server_tls();
            it.tls.client_ca = Some(ca.pem());
        });
        let server = simulated(&world, server);
        let mut tls = ca.client_tls(None);
        (tls.cert, tls.key) = (Some((&cert).into()), Some((&key).into()));
        let client = client_with(&server, |it| it.tls = Some(tls));
        let presents = async |identity: &Identity| {
            client.call(Command::new(1)).await.unwrap().body() == identity.der
        };
        assert!(presents(&first).await);

        fs::write(&cert, &second.cert).unwrap();
        client.reconnect().await.unwrap();
        assert!(presents(&first).await);
        fs::remove_file(&key).unwrap();
        client.reconnect().await.unwrap();
        assert!(presents(&first).await);

        fs::write(&key, &second.key).unwrap();
        assert!(presents(&first).await);
        client.reconnect().await.unwrap();
        assert!(presents(&second).await);
    });
}

#[test]
fn a_stalled_handshake_ends_at_the_earlier_of_its_two_limits() {
    let ca = Authority::new("ca");
    testing::simulate(1, async |world| {
        let server = Server::builder().runtime(world.runtime());
        let _never_started = server.router(echo_router()).bind("127.0.0.1:9876").unwrap();
        for (connect, handshake, cause) in [
            (2, 5, "no TLS handshake within 2s"),
            (5, 2, "took longer than 2s"),
        ] {
            let client = Client::builder().runtime(world.runtime()).configure(|it| {
                (it.tls, it.calls.timeout) = (Some(ca.client_tls(None)), PATIENCE);
                it.connect_timeout = Duration::from_secs(connect);
                it.connection.handshake_timeout = Duration::from_secs(handshake);
            });
            let client = client.addresses("127.0.0.1:9876").build().unwrap();
            let since = tokio::time::Instant::now();
            assert_contains(client.connect().await.unwrap_err(), &[cause]);
            assert_eq!(since.elapsed().as_secs(), 2);
        }
    });
}

#[test]
fn a_stalled_handshake_closes_the_socket() {
    let ca = Authority::new("ca");
    on_each_backend(|runtime| {
        let (client, listener) = dialing(runtime, |it| {
            it.tls = Some(ca.client_tls(None));
            it.connection.handshake_timeout = Duration::from_millis(50);
        });
        let error = failure(&client, &listener, |mut peer| {
            peer.read_to_end(&mut Vec::new()).unwrap();
        });
        assert_contains(error, &["took longer than 50ms"]);
    });
}

#[test]
fn every_way_of_closing_writes_close_notify_without_waiting_for_an_answer() {
    let ca = Authority::new("ca");
    let identity = ca.issue("127.0.0.1");
    on_each_backend(|runtime| {
        let ends: [fn(&mut Option<Client>); 4] = [
            |client| {
                client
                    .iter()
                    .flat_map(Client::channels)
                    .for_each(|it| it.close())
            },
            |client| client.iter().for_each(Client::disconnect),
            |client| client.iter().for_each(|it| block_on(it.close())),
            |client| *client = None,
        ];
        for end in ends {
            let (client, listener) = dialing(runtime, |it| it.tls = Some(ca.client_tls(None)));
            let mut peer = thread::scope(|scope| {
                scope.spawn(|| client.send(echo("hi")).wait().unwrap());
                let mut peer = secure(listener.accept().unwrap().0, &identity, &TLS13);
                peer.frame().unwrap();
                peer
            });
            let mut client = Some(client);
            end(&mut client);
            // Without close_notify, rustls reports an unexpected end.
            assert_eq!(uninterrupted(|| peer.0.read(&mut [0])).unwrap(), 0);
            assert_eq!(uninterrupted(|| peer.0.sock.read(&mut [0])).unwrap(), 0);
        }
    });
}

#[test]
fn a_connection_that_replaces_another_resumes_its_session() {
    let ca = Authority::new("ca");
    let identity = ca.issue("127.0.0.1");
    on_each_backend(|runtime| {
        for version in [&TLS12, &TLS13] {
            let config = server_config(&identity, version);
            let (client, listener) = dialing(runtime, |it| it.tls = Some(ca.client_tls(None)));
            for kind in [
                HandshakeKind::Full,
                HandshakeKind::Resumed,
                HandshakeKind::Resumed,
            ] {
                client.send(echo("hi")).forget().unwrap();
                let session = ServerConnection::new(config.clone()).unwrap();
                let stream = Raw::over(listener.accept().unwrap().0).0;
                let mut peer = Raw(StreamOwned::new(session, stream));
                peer.frame().unwrap();
                assert_eq!(peer.0.conn.handshake_kind(), Some(kind));
                // An answer shows that the client has read the tickets, which come before it.
                peer.call(&echo(""));
                drop(peer);
                eventually("it is closed", || client.channels().is_empty());
            }
        }
    });
}

/// A client that connects only when called, and the listener that it dials.
fn dialing(runtime: &Runtime, change: impl FnOnce(&mut ClientSettings)) -> (Client, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = Client::builder().runtime(runtime).configure(|it| {
        (it.calls.timeout, it.connect_timeout) = (PATIENCE, PATIENCE);
        (it.reconnect, it.retries) = (false, 0);
        change(it);
    });
    let client = client.endpoints([listener.local_addr().unwrap()]);
    (client.build().unwrap(), listener)
}

/// Why a call cannot connect while `server` plays the other end. A call may dial more than once.
fn failure(client: &Client, listener: &TcpListener, server: impl Fn(TcpStream)) -> String {
    listener.set_nonblocking(true).unwrap();
    thread::scope(|scope| {
        let call = scope.spawn(|| client.call(echo("")).wait().unwrap_err());
        let mut dialed = false;
        eventually("the call fails", || {
            if let Ok((stream, _)) = listener.accept() {
                dialed = true;
                server(Raw::over(stream).0);
            }
            dialed && call.is_finished()
        });
        let error = call.join().unwrap();
        assert_eq!(error.kind(), CallErrorKind::CannotConnect, "{error}");
        error.to_string()
    })
}

fn secure(
    stream: TcpStream,
    identity: &Identity,
    version: &'static SupportedProtocolVersion,
) -> Raw<StreamOwned<ServerConnection, TcpStream>> {
    let session = ServerConnection::new(server_config(identity, version)).unwrap();
    Raw(StreamOwned::new(session, Raw::over(stream).0))
}

fn server_config(
    identity: &Identity,
    version: &'static SupportedProtocolVersion,
) -> Arc<ServerConfig> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[version])
        .unwrap()
        .with_no_client_auth()
        .with_cert_resolver(identity.unchecked());
    config.into()
}
