//! The Rust half of ci/interop/otter.sh, which runs it in a network namespace of its own.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use ringwire::dubbo::{Consumer, Dubbo};
use ringwire::otter::Client;
use ringwire::{Server, block_on};

use crate::events::{call_everything, manager};

const OTTER_URL: &str = "dubbo://127.0.0.1:1099/endpoint?client=netty&codec=dubbo&serialization=java\
    &lazy=true&iothreads=4&threads=50&connections=30&acceptEvent.timeout=50000&payload=8388608";

#[test]
#[ignore = "needs Otter's jars; run ci/interop/otter.sh"]
fn otter_and_we_serve_each_other_before_and_after_idleness() {
    // With Otter's interval, a client that cannot answer our heartbeats is dropped after 15 s.
    let server = Server::builder().router(manager().router::<Dubbo>());
    let server = server.configure(|all| all.connection.heartbeat = Some(Duration::from_secs(5)));
    let server = server.bind("127.0.0.1:2088").unwrap().start().unwrap();

    let arguments = std::env::var("JAVA_ARGUMENTS").unwrap();
    let mut java = Command::new("java")
        .arg(format!("@{arguments}"))
        .args(["peer.Otter", "1099", "127.0.0.1:2088"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(java.stdout.take().unwrap()).lines();
    let mut says = |word: &str| lines.any(|line| line.unwrap() == word);
    assert!(says("serving"), "Otter did not start");

    let client = Client::<Dubbo>::new(OTTER_URL).unwrap();
    let call = || {
        block_on(call_everything(
            &client,
            "java.lang.IllegalArgumentException",
        ))
    };
    call();
    // This one sends no heart events, so only its answers to Otter's heartbeats keep it connected.
    let mute = "dubbo://127.0.0.1:1099/endpoint?serialization=java&connect.timeout=30000";
    let mute = Consumer::new(mute).unwrap();
    std::thread::sleep(Duration::from_secs(20));
    call();
    assert!(says("passed"), "Otter's client was not satisfied");

    let ends = [
        ("our client", client.client().metrics()),
        ("the mute client", mute.client().metrics()),
        ("our server", server.metrics()),
    ];
    for (end, metrics) in ends {
        let closed: u64 = metrics.connections_closed.values().sum();
        assert!(metrics.connections_opened > 0, "{end}");
        assert_eq!(closed, 0, "{end}: {:?}", metrics.connections_closed);
    }
    #[cfg(feature = "cli")]
    for url in ["dubbo://127.0.0.1:1099", OTTER_URL] {
        let (succeeded, output) = crate::sockets::heart(url);
        assert!(succeeded, "{output}");
    }
    drop(java.stdin.take());
    assert!(java.wait().unwrap().success());
}
