//! ringwire and stock Dubbo finding each other. The Java half is ci/peers/zookeeper/.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use ringwire::dubbo::{Consumer, Service, ServiceKey};
use ringwire::zookeeper::{Registration, Registry, RegistrySettings};
use ringwire::{Server, Stage, block_on};
use zookeeper_client as zk;

use crate::support::{PATIENCE, eventually};

const ZOOKEEPER: &str = "127.0.0.1:2181";
const DIRECTORY: &str = "/dubbo/peer.Who/providers";
const SESSION: Duration = Duration::from_secs(6);

/// One story, because a JVM is slow to start. Version 1 is ours to provide, and 2 is Java's.
#[test]
#[ignore = "run by ci/interop/zookeeper.sh"]
fn each_side_follows_the_providers_of_the_other() {
    crate::assert_isolated();
    let mut settings = RegistrySettings::default();
    settings.session_timeout = SESSION;
    let registry = Registry::with_settings(ZOOKEEPER, settings).unwrap();

    println!("our consumer starts before ZooKeeper, and finds a Java provider");
    let ours = consumer(&registry);
    let mut java = Peer::start();
    java.does("start");
    java.does("export 20881 2 weight=300");
    ours_reaches(&ours, "java-20881");
    let found = ours.client().endpoints().remove(0);
    assert_eq!((found.address(), found.weight()), ("peer.test:20881", 300));
    assert_eq!(found.metadata("application"), Some("provider-20881"));

    println!("a Java consumer finds our providers as they come");
    let (first, registration) = provider(&registry, 30881);
    java.does("consume 1");
    java.reaches("rust-30881");
    let (second, _) = provider(&registry, 30882);
    java.reaches("rust-30881 rust-30882");

    println!("ours passes over other versions and disabled providers");
    java.does("export 20882 2 enabled=false");
    eventually("all four are listed", || nodes().len() == 4);
    ours_reaches(&ours, "java-20881");

    println!("both survive the expiry of our session");
    let old = owner(30881).unwrap();
    assert_eq!(java.answer("expire"), "1");
    await_new_session(old, &[30881, 30882]);
    java.does("export 20883 2 weight=300");
    ours_reaches(&ours, "java-20881 java-20883");
    java.reaches("rust-30881 rust-30882");

    println!("an entry that somebody deletes is made again");
    let (name, _) = node(30881).unwrap();
    inspect(async |zk| zk.delete(&format!("{DIRECTORY}/{name}"), None).await);
    eventually("it is back", || owner(30881).is_some());
    java.reaches("rust-30881 rust-30882");

    println!("each stops using a provider that leaves");
    java.does("unexport 20881");
    eventually("one is left", || ours.client().endpoints().len() == 1);
    ours_reaches(&ours, "java-20883");
    block_on(registration.leave());
    assert_eq!((owner(30881), first.stage()), (None, Stage::Serving));
    java.reaches("rust-30882");

    println!("a drain leaves first, and fails no call");
    let (third, _) = provider(&registry, 30883);
    java.reaches("rust-30882 rust-30883");
    std::thread::scope(|threads| {
        let drain = threads.spawn(|| block_on(second.drain()));
        while !drain.is_finished() {
            let draining = second.stage() > Stage::Serving;
            assert!(!draining || owner(30882).is_none());
            assert!(!java.answer("call 20").contains("failed"));
        }
    });
    assert_eq!(owner(30882), None);
    assert_eq!(java.answer("call 20"), "rust-30883");

    println!("both go on without ZooKeeper for longer than a session lasts, and follow it again");
    let old = owner(30883).unwrap();
    java.does("stop");
    let since = Instant::now();
    while since.elapsed() < 2 * SESSION {
        assert_eq!(answers(&ours), "java-20883");
        assert_eq!(java.answer("call 20"), "rust-30883");
        std::thread::sleep(Duration::from_millis(500));
    }
    java.does("start");
    await_new_session(old, &[30883]);
    let _fourth = provider(&registry, 30884);
    java.reaches("rust-30883 rust-30884");
    java.does("unexport 20883");
    eventually("none is left", || ours.client().endpoints().is_empty());

    println!("one that leaves spares the entry that its successor has taken over");
    let (server, predecessor) = provider(&registry, 30885);
    let old = owner(30885).unwrap();
    // Nothing listens on port 1 in this namespace, so only the backup can answer.
    let with_backup = format!("zookeeper://127.0.0.1:1?backup={ZOOKEEPER}");
    let successor = register(&Registry::new(&with_backup).unwrap(), &server, 30885);
    // The successor would make a deleted entry again, so it is told by when it was made.
    let made = || {
        let (name, _) = node(30885)?;
        let stat = inspect(async |zk| zk.check_stat(&format!("{DIRECTORY}/{name}")).await);
        stat.map(|stat| stat.czxid)
    };
    let taken_over = made().unwrap();
    assert_ne!(owner(30885), Some(old));
    java.answer("expire");
    await_new_session(old, &[30883, 30884]);
    block_on(predecessor.leave());
    assert_eq!(made(), Some(taken_over));
    block_on(successor.leave());
    assert_eq!(made(), None);

    println!("a server that stops leaves too");
    block_on(third.stop());
    eventually("it is gone", || owner(30883).is_none());
}

fn key(version: &'static str) -> ServiceKey {
    let key = ServiceKey::new("peer.Who").with_group("blue");
    key.with_version(version)
}

fn who(port: u16) -> Service {
    let who = Service::new(key("1")).token("open sesame");
    who.method("who", async move || Ok(format!("rust-{port}")))
}

fn provider(registry: &Registry, port: u16) -> (Server, Registration) {
    let server = Server::builder().router(who(port)).configure(|s| {
        (s.advertise, s.grace) = (Some(format!("peer.test:{port}")), PATIENCE);
    });
    let server = server.bind(("127.0.0.1", port)).unwrap().start().unwrap();
    let registration = register(registry, &server, port);
    (server, registration)
}

fn register(registry: &Registry, server: &Server, port: u16) -> Registration {
    let registration = registry.register(server, &who(port), &[("application", "rust")]);
    let registration = registration.unwrap();
    block_on(registration.listed());
    assert!(owner(port).is_some());
    registration
}

fn consumer(registry: &Registry) -> Consumer {
    let client = Consumer::client_builder().discovery(registry.providers(key("2")));
    let client = client.resolver(async |name| {
        let address = name.replace("peer.test", "127.0.0.1");
        Ok(vec![address.parse().unwrap()])
    });
    let query = "group=blue&version=2&check=false&loadbalance=roundrobin&retries=0&timeout=30000";
    Consumer::with_client(client, &format!("dubbo:///peer.Who?{query}")).unwrap()
}

/// The distinct answers to some calls, none of which may fail.
fn answers(consumer: &Consumer) -> String {
    let answers = (0..20).map(|_| consumer.call("who()", ()).wait().unwrap());
    Vec::from_iter(answers.collect::<BTreeSet<String>>()).join(" ")
}

#[track_caller]
fn ours_reaches(consumer: &Consumer, expected: &str) {
    eventually(expected, || answers(consumer) == expected);
}

/// Until these entries belong to another session than `old`.
#[track_caller]
fn await_new_session(old: i64, ports: &[u16]) {
    let renewed = |port: &u16| owner(*port).is_some_and(|owner| owner != old);
    eventually("they are registered again", || ports.iter().all(renewed));
}

fn owner(port: u16) -> Option<i64> {
    node(port).map(|(_, owner)| owner)
}

fn node(port: u16) -> Option<(String, i64)> {
    let mut nodes = nodes().into_iter();
    nodes.find(|(name, _)| name.contains(&format!("%3A{port}%2F")))
}

/// The providers' nodes, and the sessions that own them.
fn nodes() -> Vec<(String, i64)> {
    inspect(async |zk| {
        let mut nodes = Vec::new();
        for name in zk.list_children(DIRECTORY).await? {
            let stat = zk.check_stat(&format!("{DIRECTORY}/{name}")).await?;
            nodes.extend(stat.map(|stat| (name, stat.ephemeral_owner)));
        }
        Ok(nodes)
    })
}

/// Looks at ZooKeeper in a session that is as long as Dubbo's, so that `expire` spares it.
fn inspect<T>(look: impl AsyncFnOnce(&zk::Client) -> Result<T, zk::Error>) -> T {
    let executor = tokio::runtime::Builder::new_current_thread().build();
    executor.unwrap().block_on(async {
        let connector = zk::Client::connector().with_session_timeout(Duration::from_secs(60));
        let session = connector.connect(ZOOKEEPER).await.unwrap();
        look(&session).await.unwrap()
    })
}

struct Peer(Child, BufReader<ChildStdout>);

impl Peer {
    fn start() -> Self {
        let directory = PathBuf::from(std::env::var_os("PEER_DIR").unwrap());
        let mut java = Command::new("java");
        java.arg(format!("@{}", directory.join("arguments").display()));
        java.stderr(File::create(directory.join("peer.log")).unwrap());
        let child = java.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = child.unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        Self(child, answers)
    }

    fn answer(&mut self, command: &str) -> String {
        writeln!(self.0.stdin.as_mut().unwrap(), "{command}").unwrap();
        let answer = (&mut self.1).lines().next();
        answer.expect("the peer has ended").unwrap()
    }

    #[track_caller]
    fn does(&mut self, command: &str) {
        assert_eq!(self.answer(command), "ok");
    }

    /// Until its consumer's calls go to exactly these providers, and none fails.
    #[track_caller]
    fn reaches(&mut self, expected: &str) {
        eventually(expected, || self.answer("call 20") == expected);
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
