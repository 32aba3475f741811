//! A port with both protocols, optional TLS and the PROXY protocol.

use ringwire::dubbo::Dubbo;
use ringwire::protocol::Protocol;
use ringwire::rocketmq::RocketMq;
use ringwire::testing::{Faults, World, simulate};
use ringwire::{Server, Stage};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::audit::{after_proxy_header, audit};
use super::dialect::Dialect;
use super::peer::{Peer, Transcript};
use super::script::{self, Setup, Step};
use super::{assert_released, launch, new_client, new_server, settle, start};

/// Whatever a peer sends, the server answers soundly, serves others, and keeps nothing afterwards.
pub fn server(input: &[u8]) {
    if let Some((setup, steps)) = script::parse(input) {
        simulate(1, async |world| play(&world, setup, steps).await);
    }
}

async fn play(world: &World, setup: Setup, steps: Vec<Step>) {
    let server = new_server(world, true).configure(|settings| {
        settings.trusted_proxies = vec!["127.0.0.1".into()];
        settings.require_proxy_header = false;
        setup.apply(&mut settings.connection);
        // A handshake would not fit.
        if setup.has(Setup::TIGHT) && !setup.has(Setup::TLS) {
            settings.memory_budget = 4096;
        }
    });
    let server = server.router(RocketMq::router(setup));
    let server = start(server.router(Dubbo::router(setup)));

    let peer = Peer::default();
    let dialer = new_client(world, setup.has(Setup::TLS)).router(peer.router());
    let dialer = dialer.configure(|settings| {
        (settings.connection, settings.reconnect) = (Peer::settings(), false);
    });
    let dialer = dialer.build().unwrap();
    dialer.connect().await.unwrap();
    let channel = dialer.channels().remove(0);

    world.set_faults(setup.faults());
    let mut tasks = JoinSet::new();
    for step in steps {
        match step {
            Step::Write(bytes) => peer.write(&channel, bytes).await,
            Step::Wait(time) => sleep(time).await,
            Step::Call => call_back(&server, &mut tasks),
            Step::Leave => {
                let server = server.clone();
                tasks.spawn_local(async move { server.drain().await });
            }
            Step::HangUp => channel.close(),
        }
    }
    settle().await;
    peer.transcripts().for_each(|it| judge(setup, &it));

    if server.stage() == Stage::Serving {
        // The buffer for a frame that arrives in pieces can exceed the tight budget by itself.
        world.set_faults(Faults::default());
        match setup.has(Setup::DUBBO) {
            true => visit::<Dubbo>(world).await,
            false => visit::<RocketMq>(world).await,
        }
    }
    dialer.close().await;
    tasks.join_all().await;
    settle().await;
    assert_released(&server.metrics());
    server.stop().await;
    peer.forget();
}

fn call_back(server: &Server, tasks: &mut JoinSet<()>) {
    for channel in server.channels() {
        match channel.protocol() {
            Some(Dubbo::NAME) => launch(tasks, channel.call(Dubbo::hello())),
            _ => launch(tasks, channel.call(RocketMq::hello())),
        }
    }
}

fn judge(setup: Setup, transcript: &Transcript) {
    let (output, open) = (&transcript.read, transcript.channel.is_connected());
    let input = match setup.has(Setup::TLS) {
        true => &transcript.written,
        false => after_proxy_header(&transcript.written),
    };
    match input.first() {
        Some(0x16) if !setup.has(Setup::TLS) => {
            let is_tls = matches!(output[..], [] | [0x15 | 0x16, 3, ..]);
            assert!(is_tls, "a TLS handshake was answered in the clear");
        }
        Some(0xda) => audit::<Dubbo>(setup, input, output, open),
        _ => audit::<RocketMq>(setup, input, output, open),
    }
}

async fn visit<P: Dialect>(world: &World) {
    let client = new_client::<P>(world, false).build().unwrap();
    let reply = client.call(P::hello()).await;
    assert!(P::is_echo(&reply.expect("a healthy peer is not served")));
    client.close().await;
}
