//! Blocking calls, callbacks and the command, over real sockets.

use std::sync::mpsc;

use ringwire::dubbo::Dubbo;
use ringwire::otter::{Carrier, Client, Error, Event, Handlers};
use ringwire::rocketmq::RocketMq;
use ringwire::{Runtime, Server, block_on};
use serde::{Deserialize, Serialize};

use crate::sim::{WHO, named};
use crate::support::{PATIENCE, on_each_backend, start};

#[test]
fn calls_block_or_call_back_over_either_carrier_of_one_port() {
    on_each_backend(|runtime| {
        let servers = [named("a"), Handlers::new()].map(|handlers| serve(runtime, &handlers));
        let addresses = servers.each_ref().map(Server::advertised_addr);
        block_and_call_back::<Dubbo>(runtime, addresses);
        block_and_call_back::<RocketMq>(runtime, addresses);
    });
}

fn block_and_call_back<C: Carrier>(runtime: &Runtime, addresses: [&str; 2]) {
    let client = Client::with_client(Client::<C>::client_builder().runtime(runtime), "").unwrap();
    let text = |outcome: Result<String, Error>| outcome.unwrap_or_else(|error| error.to_string());
    let texts = move |outcomes: Vec<_>| Vec::from_iter(outcomes.into_iter().map(text));
    let failure = format!("{}: no handler for the event who", addresses[1]);
    let expected = ["a", &failure];

    for (address, expected) in addresses.into_iter().zip(expected) {
        let call = || client.at(address).call(&WHO);
        assert_eq!(text(call().wait()), expected);
        let (done, outcome) = mpsc::channel();
        call().then(move |reply| done.send(reply).unwrap()).unwrap();
        assert_eq!(text(outcome.recv_timeout(PATIENCE).unwrap()), expected);
    }
    for count in [0, 2] {
        let fan_out = || client.call_all(&addresses[..count], &WHO);
        assert_eq!(texts(fan_out().wait()), expected[..count]);
        let (done, outcomes) = mpsc::channel();
        fan_out().then(move |it| done.send(it).unwrap()).unwrap();
        let outcomes = outcomes.recv_timeout(PATIENCE).unwrap();
        assert_eq!(texts(outcomes), expected[..count]);
    }

    let fan_out = client.call_all(addresses, &WHO);
    let on_core = block_on(runtime.spawn(0, async || fan_out.wait())).unwrap();
    let stalls = |text: &&String| text.contains("would stall the core");
    assert_eq!(texts(on_core).iter().filter(stalls).count(), 2);
}

#[test]
fn a_reply_that_panics_as_it_is_converted_keeps_its_place_in_a_fan_out() {
    #[derive(Serialize, Deserialize)]
    #[serde(rename = "test.Who#1")]
    struct WhoStrictly;

    impl Event for WhoStrictly {
        const NAME: &'static str = "who";
        type Reply = OnlyB;
    }

    #[derive(Debug, Serialize, Deserialize)]
    #[serde(from = "String")]
    struct OnlyB;

    impl From<String> for OnlyB {
        fn from(name: String) -> Self {
            assert_eq!(name, "b", "on purpose");
            Self
        }
    }

    on_each_backend(|runtime| {
        let servers = ["a", "b"].map(|name| serve(runtime, &named(name)));
        let addresses = servers.each_ref().map(Server::advertised_addr);
        let builder = Client::<Dubbo>::client_builder().runtime(runtime);
        let client = Client::with_client(builder, "").unwrap();
        let (done, outcomes) = mpsc::channel();
        let fan_out = client.call_all(addresses, &WhoStrictly);
        fan_out.then(move |it| done.send(it).unwrap()).unwrap();
        let outcomes = outcomes.recv_timeout(PATIENCE).unwrap();
        let [Err(error), Ok(OnlyB)] = &outcomes[..] else {
            panic!("{outcomes:?}");
        };
        assert_eq!(error.peer(), Some(addresses[0]));
    });
}

#[test]
fn a_fan_out_after_a_shutdown_is_refused_instead_of_calling_back() {
    let runtime = Runtime::new(Default::default()).unwrap();
    let server = serve(&runtime, &named("a"));
    let builder = Client::<Dubbo>::client_builder().runtime(&runtime);
    let client = Client::with_client(builder, "").unwrap();
    runtime.shutdown();
    let (done, outcomes) = mpsc::channel();
    let fan_out = client.call_all([server.advertised_addr(); 2], &WHO);
    let refusal = fan_out.then(move |it| done.send(it).unwrap()).unwrap_err();
    assert_eq!(refusal.kind(), ringwire::CallErrorKind::NotSent);
    assert!(outcomes.recv().is_err());
}

#[test]
#[cfg(feature = "cli")]
fn the_command_sends_a_heart_event() {
    let runtime = Runtime::new(Default::default()).unwrap();
    let server = serve(&runtime, &Handlers::new());
    for scheme in ["dubbo", "rocketmq"] {
        let (succeeded, output) = heart(&format!("{scheme}://{}", server.local_addr()));
        assert!(succeeded && output.contains("echoed_in_ms"), "{output}");
    }
    let broker = crate::support::serve(&runtime, crate::support::echo_router());
    let (succeeded, output) = heart(&format!("rocketmq://{}", broker.local_addr()));
    assert!(!succeeded && output.contains("not supported"), "{output}");
}

/// Whether `ringwire call --heart` succeeds, and its JSON.
#[cfg(feature = "cli")]
pub fn heart(url: &str) -> (bool, String) {
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_ringwire"));
    command.args(["call", url, "--heart", "--json", "--timeout", "30s"]);
    let output = command.output().unwrap();
    let json = String::from_utf8(output.stdout).unwrap();
    (output.status.success(), json)
}

fn serve(runtime: &Runtime, handlers: &Handlers) -> Server {
    let server = Server::builder().router(handlers.router::<Dubbo>());
    start(runtime, server.router(handlers.router::<RocketMq>()))
}
