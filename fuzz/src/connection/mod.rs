//! A whole server or client, in memory and on the virtual clock, against a scripted peer.

mod audit;
mod client;
mod dialect;
mod peer;
pub(crate) mod script;
mod server;

use std::time::Duration;

use ringwire::protocol::Protocol;
use ringwire::testing::World;
use ringwire::tls::{ClientTls, Pem, TlsMode};
use ringwire::{Call, Client, ClientBuilder, Dispatch, Metrics, Server, ServerBuilder};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

pub use self::client::client;
pub use self::server::server;

/// No thread but the core's takes part, so that an input replays.
fn new_server(world: &World, tls: bool) -> ServerBuilder {
    let server = Server::builder().runtime(world.runtime());
    server.configure(|settings| {
        settings.dispatch = Some(Dispatch::Direct);
        if tls {
            settings.tls.mode = Some(TlsMode::Permissive);
            settings.tls.cert = Some(Pem::Text(CERTIFICATE.into()));
            settings.tls.key = Some(Pem::Text(KEY.into()));
        }
    })
}

fn new_client<P: Protocol>(world: &World, tls: bool) -> ClientBuilder<P> {
    let client = Client::builder().runtime(world.runtime());
    client.addresses(ADDRESS).configure(|settings| {
        settings.dispatch = Some(Dispatch::Direct);
        if tls {
            let tls: &mut ClientTls = settings.tls.insert(ClientTls::default());
            tls.ca = Some(Pem::Text(CERTIFICATE.into()));
        }
    })
}

fn start(server: ServerBuilder) -> Server {
    server.bind(ADDRESS).unwrap().start().unwrap()
}

/// Makes a call in the background. It may fail, but it must end on time.
fn launch<P: Protocol>(tasks: &mut JoinSet<()>, call: Call<P>) {
    let outcome = timeout(CALL_TIMEOUT + LATENESS, call.timeout(CALL_TIMEOUT));
    tasks.spawn_local(async { _ = outcome.await.expect("a call outlived its deadline") });
}

/// Waits until every call and every handler has had its time.
async fn settle() {
    sleep(Duration::from_secs(5)).await;
}

#[track_caller]
fn assert_released(metrics: &Metrics) {
    let core = &metrics.cores[0];
    let held = [
        ("connections", core.connections),
        ("pending calls", core.pending_calls),
        ("unanswered requests", core.unanswered_requests),
        ("budgeted bytes", metrics.memory_bytes),
        ("receiving bytes", core.receiving_buffer_bytes),
        ("pinned bytes", core.pinned_buffer_bytes),
    ];
    assert!(held.iter().all(|(_, count)| *count == 0), "{held:?}");
}

/// An address on the simulated network. No socket is opened.
const ADDRESS: &str = "127.0.0.1:1";
const CERTIFICATE: &str = include_str!("../../../tests/fixtures/tls/ec.pem");
const KEY: &str = include_str!("../../../tests/fixtures/tls/ec-sec1.key");
const CALL_TIMEOUT: Duration = Duration::from_secs(1);
const LATENESS: Duration = Duration::from_millis(10);
