//! The PROXY protocol.

use std::io::{Read, Write};
use std::time::Duration;

use ringwire::rocketmq::{Command, Router};
use ringwire::testing::simulate;
use ringwire::tls::TlsMode;
use ringwire::{Runtime, Server};
use tokio::time::sleep;

use crate::kit::simulated;
use crate::kit::{WORK, assert_contains, closed_count, closes_of};
use crate::pki::Authority;
use crate::support::{Raw, eventually, on_each_backend, request_frame, start, uninterrupted};

const V1: &[u8] = b"PROXY TCP4 192.0.2.7 192.0.2.1 4000 10911\r\n";
/// With a TLV of a type that nobody has defined.
const V2: &[u8] =
    b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x11\xc0\0\x02\x07\xc0\0\x02\x01\x0f\xa0\x2a\x9f\xe7\0\x02hi";
const LOCAL: &[u8] = b"\r\n\r\n\0\r\nQUIT\n\x20\0\0\0";

/// Headers, and the peer that each announces.
const HEADERS: [(&[u8], Option<&str>); 8] = [
    (V1, Some("192.0.2.7:4000")),
    (
        b"PROXY TCP6 2001:db8::7 2001:db8::1 4000 10911\r\n",
        Some("[2001:db8::7]:4000"),
    ),
    (
        b"PROXY TCP6 ::ffff:192.0.2.7 ::1 4000 10911\r\n",
        Some("192.0.2.7:4000"),
    ),
    (V2, Some("192.0.2.7:4000")),
    (b"PROXY UNKNOWN\r\n", None),
    (LOCAL, None),
    (b"\r\n\r\n\0\r\nQUIT\n\x20\x11\0\x04\xe7\0\x01a", None),
    (b"", None),
];

#[test]
fn a_trusted_header_names_the_peer_whether_it_comes_in_pieces_or_with_the_request() {
    on_each_backend(|runtime| {
        let server = builder(&["127.0.0.0/8"]).configure(|it| it.require_proxy_header = false);
        let server = start(runtime, server);
        for ((header, origin), piece) in HEADERS
            .into_iter()
            .flat_map(|case| [(case, 1), (case, 1000)])
        {
            let mut peer = Raw::connect(server.local_addr());
            for piece in [header, &request_frame(1, &Command::new(WORK))]
                .concat()
                .chunks(piece)
            {
                peer.0.write_all(piece).unwrap();
                std::thread::sleep(Duration::from_micros(200));
            }
            let own = peer.0.local_addr().unwrap().to_string();
            assert_eq!(peer.reply().1.remark(), origin.or(Some(&own)));
        }
    });
}

#[test]
fn tls_is_detected_after_a_header_in_the_same_packet() {
    let ca = Authority::new("ca");
    on_each_backend(|runtime| {
        let server = builder(&["127.0.0.1"]).configure(|settings| {
            settings.require_proxy_header = false;
            settings.tls = ca.server_tls();
            settings.tls.mode = Some(TlsMode::Enforcing);
        });
        let server = start(runtime, server);
        for (header, origin) in HEADERS {
            let (mut peer, mut packet) = (ca.connect(server.local_addr()), header.to_vec());
            peer.0.conn.write_tls(&mut packet).unwrap();
            peer.0.sock.write_all(&packet).unwrap();
            let own = peer.0.sock.local_addr().unwrap().to_string();
            assert_eq!(
                peer.call(&Command::new(WORK)).remark(),
                origin.or(Some(&own))
            );
        }
    });
}

#[test]
fn by_default_a_trusted_sender_needs_a_header_and_nobody_else_does() {
    on_each_backend(|runtime| {
        let (server, closes) = closes_of(builder(&["127.0.0.1"]));
        let server = start(runtime, server);
        let mut peer = Raw::connect(server.local_addr());
        peer.request(1, &Command::new(WORK));
        assert!(peer.sees_close());
        eventually("it is counted", || closed_count(&server, "handshake") == 1);
        assert!(closes.take().is_empty() && server.metrics().routes.is_empty());

        let mut peer = Raw::connect(server.local_addr());
        for byte in V1 {
            peer.0.write_all(&[*byte]).unwrap();
        }
        assert_eq!(peer.call(&Command::new(WORK)).remark(), HEADERS[0].1);

        let server = start(runtime, builder(&["127.0.9.0/24"]));
        assert_eq!(
            Raw::connect(server.local_addr())
                .call(&Command::new(WORK))
                .code(),
            0
        );
    });
}

#[test]
fn a_header_from_anyone_else_closes_the_connection() {
    on_each_backend(|runtime| {
        for (trusted, header) in [(&[][..], V1), (&["10.0.0.0/8"], V2)] {
            let (server, closes) = closes_of(builder(trusted));
            let server = start(runtime, server);
            let mut peer = Raw::connect(server.local_addr());
            peer.0.write_all(header).unwrap();
            assert!(peer.sees_close());
            assert_contains(&closes.take_at(1)[0], &["PROXY", "not trusted"]);
        }
    });
}

#[test]
fn a_malformed_or_endless_header_closes_the_connection() {
    on_each_backend(|runtime| {
        let server = patient(runtime);
        let endless = [&b"PROXY UNKNOWN "[..], &[b'x'; 500]].concat();
        for header in [
            &b"PROXY TCP4 a b 1 2\r\n"[..],
            b"\r\n\r\n\0\r\nQUIT\n\x99\x11\0\0",
            &endless,
        ] {
            let mut peer = Raw::connect(server.local_addr());
            peer.0.write_all(header).unwrap();
            assert!(peer.sees_close(), "{}", header.escape_ascii());
        }
        eventually("all are counted", || {
            closed_count(&server, "handshake") == 3
        });
    });
}

#[test]
fn a_balancers_health_check_counts_as_a_probe() {
    let ca = Authority::new("ca");
    on_each_backend(|runtime| {
        let secure = builder(&["127.0.0.1"]).configure(|it| it.tls = ca.server_tls());
        for server in [patient(runtime), start(runtime, secure)] {
            let mut check = Raw::connect(server.local_addr()).0;
            check.write_all(LOCAL).unwrap();
            check.shutdown(std::net::Shutdown::Write).unwrap();
            assert_eq!(uninterrupted(|| check.read(&mut [0])).unwrap(), 0);
            let closed = || server.metrics().connections_closed;
            eventually("it is counted", || !closed().is_empty());
            assert_eq!(closed(), [("probe", 1)].into());
        }
    });
}

#[test]
fn a_proxy_may_be_trusted_under_its_mapped_address() {
    on_each_backend(|runtime| {
        for trusted in ["::ffff:127.0.0.1", "::ffff:127.0.0.0/104"] {
            let server = start(runtime, builder(&[trusted]));
            let mut peer = Raw::connect(server.local_addr());
            peer.0.write_all(V1).unwrap();
            let reply = peer.call(&Command::new(WORK));
            assert_eq!(reply.remark(), Some("192.0.2.7:4000"));
        }
    });
}

#[test]
fn a_failed_call_names_the_peer_behind_the_proxy() {
    on_each_backend(|runtime| {
        let server = start(runtime, builder(&["127.0.0.1"]));
        let mut peer = Raw::connect(server.local_addr());
        peer.0.write_all(V1).unwrap();
        peer.call(&Command::new(WORK));
        let channel = server.channels().remove(0);
        let call = || channel.call(Command::new(WORK));
        let timed_out = call().timeout(Duration::from_millis(1)).wait();
        drop(peer);
        eventually("it has closed", || server.channels().is_empty());
        for outcome in [timed_out, call().wait()] {
            assert_eq!(outcome.unwrap_err().peer(), Some("192.0.2.7:4000"));
        }
    });
}

#[test]
fn a_peer_that_is_quiet_after_its_header_has_begun_no_handshake() {
    let ca = Authority::new("ca");
    simulate(1, async |world| {
        let server = builder(&["0.0.0.0/0"]).configure(|it| {
            it.tls = ca.server_tls();
            it.tls.mode = Some(TlsMode::Permissive);
        });
        let server = simulated(&world, server);
        let peer = world.connect(server.local_addr()).await.unwrap();
        peer.write_all(V1).await.unwrap();
        sleep(Duration::from_secs(119)).await;
        assert_eq!(server.metrics().connections_closed, [].into());
        sleep(Duration::from_secs(3)).await;
        assert_eq!(server.metrics().connections_closed, [("idle", 1)].into());
    });
}

/// A server whose handshake deadline cannot be what closes a connection.
fn patient(runtime: &Runtime) -> Server {
    let server = builder(&["127.0.0.1"]);
    start(
        runtime,
        server.configure(|it| it.connection.handshake_timeout = Default::default()),
    )
}

fn builder(trusted: &[&str]) -> ringwire::ServerBuilder {
    let router = Router::new().route(WORK, async |request| {
        Ok(Command::new(0).with_remark(request.channel().peer_addr()))
    });
    let trusted = trusted.iter().map(|&network| network.into()).collect();
    Server::builder()
        .router(router)
        .configure(|it| it.trusted_proxies = trusted)
}
