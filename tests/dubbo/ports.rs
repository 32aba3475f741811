//! Dubbo beside RocketMQ on one port, and behind a gateway.

use std::sync::mpsc;

use ringwire::dubbo::{Client, Consumer, Dubbo, Request, Router};
use ringwire::tls::{ClientTls, Pem, TlsMode};
use ringwire::{ClientSettings, Route, Server, rocketmq};

use crate::support::{PATIENCE, echo, echo_router, on_each_backend, start};
use crate::wire::*;

#[test]
fn one_port_serves_both_protocols_with_and_without_tls() {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let mut trusting = ClientTls::default();
    trusting.ca = Some(Pem::Text(identity.cert.pem()));
    on_each_backend(|runtime| {
        let server = Server::builder().configure(|settings| {
            settings.tls.mode = Some(TlsMode::Permissive);
            settings.tls.cert = Some(Pem::Text(identity.cert.pem()));
            settings.tls.key = Some(Pem::Text(identity.signing_key.serialize_pem()));
        });
        let server = start(runtime, server.router(greeter()).router(echo_router()));
        for tls in [None, Some(&trusting)] {
            let configure = |settings: &mut ClientSettings| {
                (settings.calls.timeout, settings.connect_timeout) = (PATIENCE, PATIENCE);
                settings.tls = tls.cloned();
            };
            let dubbo = Client::builder().runtime(runtime).configure(configure);
            let url = format!(
                "dubbo://{}/a.Hi?ssl-enabled={}",
                server.local_addr(),
                tls.is_some()
            );
            let dubbo = Consumer::with_client(dubbo, &url).unwrap();
            let rocketmq = rocketmq::Client::builder()
                .runtime(runtime)
                .configure(configure);
            let rocketmq = rocketmq.endpoints([server.local_addr()]).build().unwrap();

            assert_eq!(greet(&dubbo).unwrap(), "hi Bo");
            assert_eq!(rocketmq.call(echo("ping")).wait().unwrap().body(), b"ping");
            for channel in [&dubbo.client().channels()[0], &rocketmq.channels()[0]] {
                assert_eq!(channel.peer_certificates().is_some(), tls.is_some());
            }
        }
    });
}

#[test]
fn a_gateway_passes_bodies_on_byte_for_byte_unless_it_changes_them() {
    let (upstream, mut provider) = Peer::behind_a_consumer("");
    let upstream = upstream.client().clone();
    let forward = Route::new(async move |request: Request| {
        let mut invocation = request.into_message();
        if invocation.attachments().get("stamp").is_some() {
            invocation = invocation.with_attachment("stamp", "gateway");
        }
        Ok(upstream.call(invocation).await?)
    });
    let gateway = serve(Router::new().fallback(forward));
    let mut caller = Peer::connect(&gateway);

    // Both bodies spell the number 1 in five bytes, which no writer of ours does.
    let request = bytes("05322e302e32 04612e4869 00 0166 0149 4900000001 485a");
    let reply = bytes("91 4900000001");
    caller.send(&frame(0xc2, 0, 77, &request));
    let (ticket, forwarded) = request_in(provider.frame());
    assert_eq!(forwarded.body().unwrap().1, &request);
    provider.send(&frame(2, 20, ticket.id(), &reply));
    assert_eq!(caller.frame(), frame(2, 20, 77, &reply));

    let stamped = hi("Bo")
        .with_attachment("stamp", "caller")
        .with_attachment("k", "v");
    caller.send(&request_frame(&Dubbo::new(), 78, &stamped));
    let (_, forwarded) = request_in(provider.frame());
    let attached = ["stamp", "k"].map(|key| forwarded.attachments().get(key));
    assert_eq!(attached, [Some("gateway"), Some("v")]);
}

#[test]
fn a_provider_can_call_its_consumer() {
    let (connected, channels) = mpsc::channel();
    let server = Server::builder().on_event(move |channel, _| _ = connected.send(channel.clone()));
    let server = server
        .router(Router::new())
        .bind("127.0.0.1:0")
        .unwrap()
        .start()
        .unwrap();
    let client = Consumer::client_builder().router(greeter());
    let _consumer =
        Consumer::with_client(client, &format!("dubbo://{}/a.Any", server.local_addr())).unwrap();
    let channel = channels.recv_timeout(PATIENCE).unwrap();
    let reply = channel
        .call(hi("provider"))
        .timeout(PATIENCE)
        .wait()
        .unwrap();
    assert_eq!(reply.decode::<String>().unwrap(), "hi provider");
}
