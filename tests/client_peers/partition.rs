//! A server whose packets vanish: no FIN, no reset, and our writes still succeed.

use std::net::SocketAddr;
use std::process::Command;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use ringwire::dubbo::Dubbo;
use ringwire::rocketmq::{self, RocketMq};
use ringwire::{Balance, Client, ClientSettings, CloseReason, Event, Runtime, Server};

use crate::load::{Load, start};
use crate::support::{PATIENCE, on_each_backend};
use crate::wire::Wire;

const SECOND: Duration = Duration::from_secs(1);
/// For a busy machine. The exact times are tested on the virtual clock.
const SLACK: Duration = Duration::from_secs(2);

#[test]
#[ignore = "run by ci/interop/partition.sh"]
fn dubbo_notices_by_its_heartbeats() {
    on_each_backend(|runtime| {
        partition::<Dubbo>(runtime, 3 * SECOND, |s| {
            s.connection.heartbeat = Some(SECOND)
        });
    });
}

#[test]
#[ignore = "run by ci/interop/partition.sh"]
fn rocketmq_notices_by_repeated_timeouts() {
    // Three in a row, with up to three seconds between them in which it is passed over.
    // Then the calls still in flight have their time.
    on_each_backend(|runtime| {
        partition::<RocketMq>(runtime, 7 * SECOND, |s| s.attempt_timeout = SECOND);
    });
}

/// As when our own link is down, the kernel sends nothing and so retransmits nothing.
#[test]
#[ignore = "run by ci/interop/partition.sh"]
fn one_way_requests_that_cannot_leave_this_machine_come_to_fail() {
    crate::assert_isolated();
    let server = start::<RocketMq>(None, 0, ([127, 0, 0, 1], 0).into());
    let client = Client::<RocketMq>::builder().endpoints([server.local_addr()]);
    let client = client.configure(|s| s.connection.idle_timeout = 3 * SECOND);
    let client = client.build().unwrap();
    let request = || rocketmq::Command::new(0);
    client.call(request()).wait().unwrap();

    let (_cut, since) = (Cut::new(server.local_addr(), "output"), Instant::now());
    while client.send(request()).wait().is_ok() {
        assert!(since.elapsed() < PATIENCE, "they are still taken");
        std::thread::sleep(SECOND / 10);
    }
}

fn partition<P: Wire>(runtime: &Runtime, limit: Duration, detect: fn(&mut ClientSettings)) {
    crate::assert_isolated();
    let servers = [0, 1, 2].map(|n| start::<P>(Some(runtime), n, ([127, 0, 0, 1], 0).into()));
    let victim = servers[0].local_addr();
    let (closed, closes) = mpsc::channel();
    let client = Client::<P>::builder().runtime(runtime).configure(|s| {
        (s.balance, s.calls.timeout) = (Balance::RoundRobin, PATIENCE);
        (s.connect_timeout, s.reconnect_max) = (SECOND, SECOND);
    });
    let client = client.configure(detect).on_event(move |channel, event| {
        if let (Event::Closed(reason), true) = (event, channel.peer_addr() == victim) {
            _ = closed.send((Instant::now(), reason));
        }
    });
    let client = client.endpoints(servers.iter().map(Server::local_addr));
    let load = Load::start(&client.build().unwrap(), true);
    load.await_calls_to(0..3);

    let cut = Cut::new(victim, "input");
    let since = Instant::now();
    let (at, reason) = closes.recv_timeout(PATIENCE).unwrap();
    println!("{}: declared dead after {:.2?}", P::NAME, at - since);
    assert!(matches!(reason, CloseReason::Unresponsive), "{reason}");
    assert!(at - since < limit + SLACK);

    // Long enough for attempts to connect to fail as well.
    let served = load.served(0);
    while at.elapsed() < 3 * SECOND {
        load.await_calls_to(1..3);
    }
    assert_eq!(load.served(0), served);

    drop(cut);
    let since = Instant::now();
    load.await_calls_to(0..3);
    println!("{}: calls were back after {:.2?}", P::NAME, since.elapsed());
    let failures = load.finish();
    assert!(failures.is_empty(), "{failures:#?}");
}

/// Drops a port's packets. At the hook `input` their sender learns nothing, and at `output` its kernel does.
struct Cut(String);

impl Cut {
    fn new(server: SocketAddr, hook: &str) -> Self {
        let port = server.port();
        let table = format!("inet cut{port}");
        nft(&format!(
            "add table {table}; \
             add chain {table} {hook} {{ type filter hook {hook} priority 0; }}; \
             add rule {table} {hook} tcp dport {port} drop; \
             add rule {table} {hook} tcp sport {port} drop"
        ));
        Self(table)
    }
}

impl Drop for Cut {
    fn drop(&mut self) {
        nft(&format!("delete table {}", self.0));
    }
}

fn nft(commands: &str) {
    let status = Command::new("nft").arg(commands).status();
    assert!(status.expect("nft is not installed").success());
}
