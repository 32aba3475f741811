//! Java calls us. What it checks is in ci/peers/dubbo/peer/{Consumer,Load}.java.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ringwire::dubbo::{Dubbo, Provider, Router};
use ringwire::{Server, ServerBuilder, block_on};

use crate::jvm::Jvm;
use crate::shop::{self, Ledger};
use crate::support::eventually;
use crate::tap::{self, Java, Tap};

#[test]
#[ignore = "needs Java peers: run ci/interop/dubbo.sh"]
fn a_java_consumer_cannot_tell_our_provider_from_its_own() {
    let ledger = Arc::<Ledger>::default();
    let staff = shop::service("staff", &ledger).group("staff");
    let provider = Provider::from_router(Router::new().protocol(Dubbo::new().max_frame(1 << 20)))
        .with(shop::service("main", &ledger))
        .with(staff.version("2.1").token("sesame"));
    let main = start(Server::builder().router(provider));
    let watchful = Server::builder().configure(|settings| {
        settings.connection.heartbeat = Some(Duration::from_secs(4));
        settings.connection.heartbeat_timeout = Some(Duration::from_secs(60));
    });
    let watchful = start(watchful.router(shop::service("watchful", &ledger)));
    let leaving = start(Server::builder().router(shop::service("leaving", &ledger)));

    let [calls, idle] = [&main, &watchful].map(|to| Tap::before(to.local_addr(), Java::Dials));
    let ports = [calls.address, idle.address, leaving.local_addr()].map(port);
    let java = Jvm::start(&["peer.Consumer", &ports[0], &ports[1], &ports[2]]);
    std::thread::spawn(move || {
        let held = "held by leaving".to_owned();
        while !ledger.notes.lock().unwrap().contains(&held) {
            std::thread::sleep(Duration::from_millis(10));
        }
        block_on(leaving.drain());
    });
    java.expect("passed");

    let frames = [
        ("call", calls.find(0xc0, "markUp")),
        ("generic", calls.find(0xc0, "SMALL")),
        ("oneway", calls.find(0x80, "postcard")),
        ("heartbeat", idle.find(0xe0, "")),
        ("heartbeat-reply", idle.find(0x20, "")),
    ];
    tap::record("consumer", &frames);
}

#[test]
#[ignore = "needs Java peers: run ci/interop/dubbo.sh"]
fn a_rolling_restart_fails_no_call_of_a_java_consumer() {
    let provider = |address: SocketAddr| {
        let server = Server::builder().router(shop::service("any", &Arc::default()));
        server.bind(address).unwrap().start().unwrap()
    };
    let await_load = |server: &Server| {
        eventually("the provider has its share of the calls", || {
            let routes = server.metrics().routes;
            routes.iter().map(|route| route.requests).sum::<u64>() >= 200
        });
    };
    // Below the ephemeral range, so that no connection takes a port during its restart.
    let mut servers = [20870, 20871, 20872].map(|port| provider(([127, 0, 0, 1], port).into()));
    let ports = servers.each_ref().map(|server| port(server.local_addr()));
    let mut java = Jvm::start(&["peer.Load", &ports.join(",")]);
    java.expect("calling");

    servers.iter().for_each(await_load);
    for server in &mut servers {
        block_on(server.drain());
        *server = provider(server.local_addr());
        await_load(server);
    }
    java.dismiss();
    let report = java.expect("ok ");
    assert!(report.ends_with(" failed 0"), "{report}");
}

fn start(server: ServerBuilder) -> Server {
    server.bind("127.0.0.1:0").unwrap().start().unwrap()
}

fn port(address: SocketAddr) -> String {
    address.port().to_string()
}
