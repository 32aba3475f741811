//! A client of either protocol, which reconnects, retries and takes calls from its server.

use ringwire::dubbo::Dubbo;
use ringwire::rocketmq::RocketMq;
use ringwire::testing::{World, simulate};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::audit::audit;
use super::dialect::Dialect;
use super::peer::{Peer, Transcript};
use super::script::{self, Setup, Step};
use super::{LATENESS, assert_released, launch, new_client, new_server, settle, start};

/// Whatever a server sends, calls end on time, and the client works once a sound server takes over.
pub fn client(input: &[u8]) {
    if let Some((setup, steps)) = script::parse(input) {
        simulate(1, async |world| match setup.has(Setup::DUBBO) {
            true => play::<Dubbo>(&world, setup, steps).await,
            false => play::<RocketMq>(&world, setup, steps).await,
        });
    }
}

async fn play<P: Dialect>(world: &World, setup: Setup, steps: Vec<Step>) {
    let (peer, tls) = (Peer::default(), setup.has(Setup::TLS));
    let listener = new_server(world, tls).router(peer.router());
    let listener = start(listener.configure(|settings| settings.connection = Peer::settings()));

    let client = new_client(world, tls).router(P::router(setup));
    let client = client.configure(|settings| setup.apply(&mut settings.connection));
    let client = client.build().unwrap();
    client.connect().await.unwrap();
    sleep(LATENESS).await;

    world.set_faults(setup.faults());
    let mut tasks = JoinSet::new();
    for step in steps {
        match (step, listener.channels().last()) {
            (Step::Write(bytes), Some(channel)) => peer.write(channel, bytes).await,
            (Step::HangUp, Some(channel)) => channel.close(),
            (Step::Write(_) | Step::HangUp, None) => {}
            (Step::Wait(time), _) => sleep(time).await,
            (Step::Call, _) => launch(&mut tasks, client.call(P::hello()).idempotent()),
            (Step::Leave, _) => client.disconnect(),
        }
    }
    tasks.join_all().await;
    settle().await;
    for Transcript {
        channel,
        written,
        read,
    } in peer.transcripts()
    {
        audit::<P>(setup, &written, &read, channel.is_connected());
    }

    listener.stop().await;
    let server = start(new_server(world, tls).router(P::router(setup)));
    settle().await;
    let reply = client.call(P::hello()).await;
    assert!(P::is_echo(&reply.expect("the client has not recovered")));

    client.close().await;
    server.stop().await;
    settle().await;
    assert_released(&client.metrics());
    peer.forget();
}
