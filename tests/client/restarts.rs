//! Three servers under steady load, over real sockets, that are restarted or killed.

use std::io::{BufRead, BufReader, Read};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};

use ringwire::dubbo::Dubbo;
use ringwire::protocol::Protocol;
use ringwire::rocketmq::RocketMq;
use ringwire::{Balance, CallErrorKind, Client, Runtime, Server, block_on};

use crate::load::{CALLERS, Load, start};
use crate::support::{PATIENCE, eventually, on_each_backend};
use crate::wire::Wire;

#[test]
fn a_rolling_restart_fails_no_rocketmq_call() {
    on_each_backend(rolling_restart::<RocketMq>);
}

#[test]
fn a_killed_rocketmq_server_fails_only_its_own_unrepeatable_calls() {
    on_each_backend(kill::<RocketMq>);
}

#[test]
fn a_rolling_restart_fails_no_dubbo_call() {
    on_each_backend(rolling_restart::<Dubbo>);
}

#[test]
fn a_killed_dubbo_server_fails_only_its_own_unrepeatable_calls() {
    on_each_backend(kill::<Dubbo>);
}

fn rolling_restart<P: Wire>(runtime: &Runtime) {
    // An address of its own, so that no other socket takes a port while its server is down.
    let [_, _, high, low] = std::process::id().to_be_bytes();
    let anywhere = SocketAddr::from(([127, high | 1, low, P::NAME.len() as u8], 0));
    let mut servers = [0, 1, 2].map(|number| start::<P>(Some(runtime), number, anywhere));
    let client = client::<P>(runtime, servers.iter().map(Server::local_addr));
    let load = Load::start(&client, false);
    for (number, server) in servers.iter_mut().enumerate() {
        load.await_calls_to(0..3);
        block_on(server.drain());
        load.await_calls_to([(number + 1) % 3]);
        *server = start::<P>(Some(runtime), number, server.local_addr());
    }
    load.await_calls_to(0..3);
    let failures = load.finish();
    assert!(failures.is_empty(), "{failures:#?}");
}

fn kill<P: Wire>(runtime: &Runtime) {
    let (mut victim, address) = Victim::start::<P>();
    let others = [1, 2].map(|number| start::<P>(Some(runtime), number, ([127, 0, 0, 1], 0).into()));
    let client = client::<P>(
        runtime,
        [address, others[0].local_addr(), others[1].local_addr()],
    );
    let loads = [true, false].map(|idempotent| Load::start(&client, idempotent));
    loads.iter().for_each(|load| load.await_calls_to(0..3));

    // Stopped first, so that every caller has a call on it when it dies.
    victim.stop();
    eventually("all callers wait for the victim", || {
        let channels = client.metrics().cores;
        let pending: usize = channels.iter().map(|core| core.pending_calls).sum();
        let elsewhere = others.iter().flat_map(|server| server.metrics().cores);
        pending == 2 * CALLERS
            && elsewhere
                .map(|core| core.unanswered_requests)
                .sum::<usize>()
                == 0
    });
    victim.0.kill().unwrap();
    loads.iter().for_each(|load| load.await_calls_to(1..3));

    let [idempotent, others] = loads.map(Load::finish);
    assert!(idempotent.is_empty(), "{idempotent:#?}");
    assert!((1..=2 * CALLERS).contains(&others.len()), "{others:#?}");
    for error in others {
        assert_eq!(error.kind(), CallErrorKind::ConnectionClosed, "{error}");
        assert_eq!(error.peer(), Some(&*address.to_string()));
        assert!(error.may_have_run());
    }
}

fn client<P: Wire>(runtime: &Runtime, list: impl IntoIterator<Item = SocketAddr>) -> Client<P> {
    let client = Client::builder().runtime(runtime).configure(|s| {
        (s.balance, s.connections) = (Balance::RoundRobin, 2);
        (s.calls.timeout, s.connect_timeout) = (PATIENCE, PATIENCE);
        s.reconnect_max = s.reconnect_min * 2;
    });
    client.endpoints(list).build().unwrap()
}

/// Server 0, in a process of its own.
struct Victim(Child);

impl Victim {
    fn start<P: Protocol>() -> (Self, SocketAddr) {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", "restarts::victim", "--ignored", "--nocapture"]);
        command.env("VICTIM", P::NAME);
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut victim = Self(child.unwrap());
        let mut lines = BufReader::new(victim.0.stdout.as_mut().unwrap()).lines();
        let address = lines.find_map(|line| line.ok()?.rsplit(' ').next()?.parse().ok());
        (victim, address.unwrap())
    }

    fn stop(&self) {
        use rustix::process::{Pid, Signal, kill_process};
        kill_process(Pid::from_child(&self.0), Signal::STOP).unwrap();
    }
}

impl Drop for Victim {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[test]
#[ignore = "the process that the kill tests start"]
fn victim() {
    let address = ([127, 0, 0, 1], 0).into();
    let server = match std::env::var("VICTIM").as_deref() {
        Ok(RocketMq::NAME) => start::<RocketMq>(None, 0, address),
        Ok(Dubbo::NAME) => start::<Dubbo>(None, 0, address),
        _ => return,
    };
    println!("listening on {}", server.local_addr());
    _ = std::io::stdin().read(&mut [0]);
}
