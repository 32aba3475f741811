//! Providers come and go, sessions expire, and ZooKeeper restarts.

use std::time::{Duration, Instant};

use ringwire::zookeeper::{Registration, Registry, RegistrySettings};
use ringwire::{Server, Stage, block_on};

use super::ZOOKEEPER;
use super::inspect::inspect;
use super::java::Java;
use super::ours::{self, STRICT, key};
use crate::support::eventually;

const DIRECTORY: &str = "/dubbo/peer.Who/providers";
const SESSION: Duration = Duration::from_secs(6);

/// Version 1 is ours to provide, and 2 is Java's.
#[test]
#[ignore = "run by ci/interop/zookeeper.sh"]
fn each_side_follows_the_providers_of_the_other() {
    crate::assert_isolated();
    let mut settings = RegistrySettings::default();
    settings.session_timeout = SESSION;
    let registry = Registry::with_settings(ZOOKEEPER, settings).unwrap();

    println!("our consumer starts before ZooKeeper, and finds a Java provider");
    let ours = ours::consumer(&registry, key("blue", "2"), STRICT);
    let java = Java::start();
    java.does("export 20881 group=blue version=2 weight=300");
    ours::reaches(&ours, "java-20881");
    let found = ours.client().endpoints().remove(0);
    assert_eq!((found.address(), found.weight()), ("peer.test:20881", 300));
    assert_eq!(found.metadata("application"), Some("provider-20881"));

    println!("a Java consumer finds our providers as they come");
    let (first, registration) = provider(&registry, 30881);
    java.does("consume blue group=blue version=1");
    java.reaches("blue", "rust-30881");
    let (second, _) = provider(&registry, 30882);
    java.reaches("blue", "rust-30881 rust-30882");

    println!("ours passes over other versions and disabled providers");
    java.does("export 20882 group=blue version=2 enabled=false");
    eventually("all four are listed", || nodes().len() == 4);
    ours::reaches(&ours, "java-20881");

    println!("both survive the expiry of our session");
    let old = owner(30881).unwrap();
    assert_eq!(java.answer("expire"), "1");
    await_new_session(old, &[30881, 30882]);
    java.does("export 20883 group=blue version=2 weight=300");
    ours::reaches(&ours, "java-20881 java-20883");
    java.reaches("blue", "rust-30881 rust-30882");

    println!("an entry that somebody deletes is made again");
    let (name, _) = node(30881).unwrap();
    inspect(async |zk| zk.delete(&format!("{DIRECTORY}/{name}"), None).await);
    eventually("it is back", || owner(30881).is_some());
    java.reaches("blue", "rust-30881 rust-30882");

    println!("each stops using a provider that leaves");
    java.does("unexport 20881");
    eventually("one is left", || ours.client().endpoints().len() == 1);
    ours::reaches(&ours, "java-20883");
    block_on(registration.leave());
    assert_eq!((owner(30881), first.stage()), (None, Stage::Serving));
    java.reaches("blue", "rust-30882");

    println!("a drain leaves first, and fails no call");
    let (third, _) = provider(&registry, 30883);
    java.reaches("blue", "rust-30882 rust-30883");
    std::thread::scope(|threads| {
        let drain = threads.spawn(|| block_on(second.drain()));
        while !drain.is_finished() {
            let draining = second.stage() > Stage::Serving;
            assert!(!draining || owner(30882).is_none());
            assert!(!java.answers("blue").contains("failed"));
        }
    });
    assert_eq!(owner(30882), None);
    assert_eq!(java.answers("blue"), "rust-30883");

    println!("both go on without ZooKeeper for longer than a session lasts, and follow it again");
    java.does("export 20884 group=blue version=2 weight=300 register-mode=instance");
    ours::reaches(&ours, "java-20883 java-20884");
    let old = owner(30883).unwrap();
    java.does("stop");
    let since = Instant::now();
    while since.elapsed() < 2 * SESSION {
        assert_eq!(ours::answers(&ours), "java-20883 java-20884");
        assert_eq!(java.answers("blue"), "rust-30883");
        std::thread::sleep(Duration::from_millis(500));
    }
    java.does("start");
    eventually("ours is registered again", || {
        assert_eq!(ours::answers(&ours), "java-20883 java-20884");
        owner(30883).is_some_and(|owner| owner != old)
    });
    let _fourth = provider(&registry, 30884);
    java.reaches("blue", "rust-30883 rust-30884");
    assert_eq!(ours::answers(&ours), "java-20883 java-20884");
    java.does("unexport 20883");
    java.does("shut-down 20884");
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

fn provider(registry: &Registry, port: u16) -> (Server, Registration) {
    let server = ours::serve(ours::who("blue", port), port);
    let registration = register(registry, &server, port);
    (server, registration)
}

fn register(registry: &Registry, server: &Server, port: u16) -> Registration {
    // With one start time, a successor's entry has its predecessor's name.
    let parameters = [("application", "rust"), ("timestamp", "1")];
    let service = ours::who("blue", port);
    let registration = ours::register(registry, server, &service, &parameters);
    assert!(owner(port).is_some());
    registration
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
