//! When a session is resumed, between our two ends and without sockets.

use rcgen::generate_simple_self_signed;
use rustls::HandshakeKind::{self, Full, Resumed};
use rustls::{Connection, ServerConnection};

use super::*;
use crate::testing::simulate;

#[test]
fn every_connection_of_a_crowd_resumes() {
    simulate(1, async |_| {
        let (server, client) = settings();
        let (server, client) = (acceptor(&server), Connector::new(&client).unwrap());
        let mut crowd: Vec<Tickets> = (0..300).map(|_| Tickets::default()).collect();
        for kind in [Full, Resumed] {
            for tickets in &mut crowd {
                assert_eq!(shake(&server, &client, tickets).await, Ok(kind));
            }
        }
    });
}

#[test]
fn either_side_has_certificates_verified_again_after_12_hours() {
    simulate(1, async |_| {
        let (server, client) = settings();
        let (server, client) = (acceptor(&server), Connector::new(&client).unwrap());
        let tickets = &mut Tickets::default();
        // The server's ticket key dates from hour 0, and the client's tickets from hour 5.
        for (hours, kind) in [(5, Full), (6, Resumed), (1, Full), (4, Resumed), (1, Full)] {
            tokio::time::sleep(Duration::from_secs(hours * 3600)).await;
            assert_eq!(shake(&server, &client, tickets).await, Ok(kind));
        }
    });
}

#[test]
fn an_address_is_verified_without_its_zone() {
    simulate(1, async |_| {
        let (server, client) = settings();
        let (server, client) = (acceptor(&server), Connector::new(&client).unwrap());
        let shaken = shake_at("fe80::1%2", &server, &client, &mut Tickets::default()).await;
        assert_eq!(shaken, Ok(Full));
        let other = shake_at("fe80::2%2", &server, &client, &mut Tickets::default()).await;
        assert!(matches!(other, Err(rustls::Error::InvalidCertificate(_))));
    });
}

#[test]
fn a_ticket_does_not_outlive_the_trust_of_either_side() {
    simulate(1, async |world| {
        for distrusts_client in [false, true] {
            let (mut server, mut client) = settings();
            let ca = match distrusts_client {
                true => &mut server.client_ca,
                false => &mut client.ca,
            };
            let file = tempfile::NamedTempFile::new().unwrap();
            let write = |pem: Option<Pem>| {
                std::fs::write(&file, &pem.unwrap().read().unwrap().text).unwrap();
            };
            write(ca.replace(file.path().into()));
            let (server, client) = (acceptor(&server), Connector::new(&client).unwrap());
            let _reloading = world.runtime().own(server.clone().watch());
            let tickets = &mut Tickets::default();
            for kind in [Full, Resumed] {
                assert_eq!(shake(&server, &client, tickets).await, Ok(kind));
            }

            write(settings().0.cert);
            tokio::time::sleep(Duration::from_secs(2)).await;
            let error = shake(&server, &client, tickets).await.unwrap_err();
            assert!(
                matches!(error, rustls::Error::InvalidCertificate(_)),
                "{error}"
            );
        }
    });
}

/// Both ends have the same certificate, and trust only that.
fn settings() -> (ServerTls, ClientTls) {
    let made = generate_simple_self_signed(["peer.test".into(), "fe80::1".into()]).unwrap();
    let cert = Some(Pem::Text(made.cert.pem()));
    let key = Some(Pem::Text(made.signing_key.serialize_pem()));
    let (mut server, mut client) = (ServerTls::default(), ClientTls::default());
    (server.cert, server.key, server.client_ca) = (cert.clone(), key.clone(), cert.clone());
    (client.cert, client.key, client.ca) = (cert.clone(), key, cert);
    (server, client)
}

fn acceptor(settings: &ServerTls) -> Arc<Acceptor> {
    Acceptor::new(settings).unwrap().unwrap()
}

async fn shake(
    server: &Acceptor,
    client: &Arc<Connector>,
    tickets: &mut Tickets,
) -> Result<HandshakeKind, rustls::Error> {
    shake_at("peer.test", server, client, tickets).await
}

async fn shake_at(
    host: &str,
    server: &Acceptor,
    client: &Arc<Connector>,
    tickets: &mut Tickets,
) -> Result<HandshakeKind, rustls::Error> {
    let mut client = Connection::from(*client.session(host, tickets).await.unwrap());
    let mut server = Connection::from(ServerConnection::new(server.config())?);
    while client.wants_write() {
        carry(&mut client, &mut server)?;
        carry(&mut server, &mut client)?;
    }
    assert!(server.peer_certificates().is_some() && client.peer_certificates().is_some());
    Ok(server.handshake_kind().unwrap())
}

fn carry(from: &mut Connection, to: &mut Connection) -> Result<(), rustls::Error> {
    let mut records = Vec::new();
    while from.wants_write() {
        from.write_tls(&mut records).unwrap();
    }
    let mut records = &records[..];
    while !records.is_empty() {
        to.read_tls(&mut records).unwrap();
        to.process_new_packets()?;
    }
    Ok(())
}
