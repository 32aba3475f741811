//! What only the level of applications has: revisions, their metadata, and mappings.

use std::collections::BTreeSet;
use std::sync::Barrier;

use ringwire::dubbo::{Provider, Router};
use ringwire::{Server, block_on};

use super::inspect::{children, instance_metadata, read};
use super::java::Java;
use super::load::Load;
use super::ours::{self, STRICT, key};
use super::settles;

const BY_INSTANCE: &str = "register-mode=instance";
const BY_APPLICATION: &str = "version=1 migration.step=FORCE_APPLICATION";

#[test]
#[ignore = "run by ci/interop/zookeeper.sh"]
fn each_side_reads_the_metadata_of_the_other() {
    let java = Java::start();
    applications_share_a_mapping(&java);
    remote_metadata_is_read_both_ways(&java);
    a_second_service_changes_the_revision(&java);
    a_live_replica_is_asked_although_others_have_crashed();
    both_levels_have_our_start_time();
}

fn a_live_replica_is_asked_although_others_have_crashed() {
    println!("a live replica is asked although others have crashed");
    let (registry, service) = (ours::registry(BY_INSTANCE), ours::who("replicas", 30020));
    // Only the first listens where it says. With one port they share a revision.
    let _replicas = [(1, 30020), (2, 0), (3, 0)].map(|(host, port)| {
        let server = Server::builder().router(Router::from(service.clone()));
        let server = server.configure(|it| it.advertise = Some(format!("127.0.0.{host}:30020")));
        let server = server.bind(("127.0.0.1", port)).unwrap().start().unwrap();
        let registration =
            ours::register(&registry, &server, &service, &[("application", "replicas")]);
        (server, registration)
    });
    for _ in 0..20 {
        let providers = registry
            .providers(key("replicas", "1"))
            .provided_by("replicas");
        assert_eq!(block_on(providers.list()).len(), 3);
    }
}

fn both_levels_have_our_start_time() {
    println!("both levels have our start time");
    let _provider = ours::provider(&ours::registry(""), "new", 30021, &[("application", "new")]);
    let started = format!(
        "timestamp%3D{}",
        instance_metadata("new", 30021, "timestamp")
    );
    let urls = children("/dubbo/peer.Who/providers");
    assert!(
        urls.iter()
            .any(|it| it.contains("30021") && it.contains(&started)),
        "{urls:?}"
    );
}

fn applications_share_a_mapping(java: &Java) {
    println!("applications that start at once are all mapped");
    java.does("export 20000 group=crowd version=1");
    let mapped = || Vec::from_iter(read("/dubbo/mapping/peer.Who").split(',').map(String::from));
    settles(|| children("/dubbo/mapping"), ["peer.Who"]);
    // Each name is part of the next, and all are part of Java's.
    let names = Vec::from_iter((1..=12).map(|length| &"provider-20000"[..length]));
    let together = Barrier::new(names.len());
    std::thread::scope(|threads| {
        for (&name, port) in names.iter().zip(30100..) {
            let together = &together;
            threads.spawn(move || {
                let (registry, service) = (ours::registry(BY_INSTANCE), ours::who("crowd", port));
                let server = ours::serve(service.clone(), port);
                together.wait();
                ours::register(&registry, &server, &service, &[("application", name)]);
                block_on(server.drain());
            });
        }
        java.does("export 20001 group=crowd version=1");
    });
    settles(|| mapped().len(), names.len() + 2);
    let expected = names
        .into_iter()
        .chain(["provider-20000", "provider-20001"]);
    assert_eq!(
        BTreeSet::from_iter(mapped()),
        expected.map(String::from).collect()
    );
}

fn remote_metadata_is_read_both_ways(java: &Java) {
    println!("remote metadata is read both ways");
    java.does(&format!(
        "export 20010 group=far version=1 {BY_INSTANCE} metadata-type=remote"
    ));
    let registry = ours::registry(BY_INSTANCE);
    let parameters = [("application", "far"), ("metadata-type", "remote")];
    let _provider = ours::provider(&registry, "far", 30010, &parameters);

    java.does(&format!("consume far group=far {BY_APPLICATION}"));
    java.reaches("far", "java-20010 rust-30010");
    let consumer = ours::consumer(&ours::registry(""), key("far", "1"), STRICT);
    ours::reaches(&consumer, "java-20010 rust-30010");
    for (application, port) in [("provider-20010", 20010), ("far", 30010)] {
        let storage = instance_metadata(application, port, "dubbo.metadata.storage-type");
        assert_eq!(storage, "remote");
    }
}

fn a_second_service_changes_the_revision(java: &Java) {
    let revision = || instance_metadata("pair", 30020, "dubbo.metadata.revision");
    let assert_java_agrees = |revision: &str| {
        assert_eq!(
            java.answer(&format!("recompute 30020 pair {revision}")),
            revision
        );
    };

    println!("our revision is the one that Java computes");
    let (first, second) = (ours::who("first", 30020), ours::who("second", 30020));
    let services = Provider::new().with(first.clone());
    let (registry, server) = (
        ours::registry(BY_INSTANCE),
        ours::serve(services.clone(), 30020),
    );
    // Java sorts by UTF-16, which has the last two the other way round from UTF-8.
    let parameters = [
        ("application", "pair"),
        ("zone", "杭州"),
        ("ｚ", "1"),
        ("😀", "2"),
    ];
    ours::register(&registry, &server, &first, &parameters);
    let of_one = revision();
    assert_java_agrees(&of_one);

    println!("a second service comes and goes, and fails no call to the first");
    java.does(&format!("consume first group=first {BY_APPLICATION}"));
    java.reaches("first", "rust-30020");
    let consumer = |group| ours::consumer(&ours::registry(""), key(group, "1"), STRICT);
    let (of_first, of_second) = (consumer("first"), consumer("second"));
    ours::reaches(&of_first, "rust-30020");
    let load = Load::start(java, vec!["first".into()], &of_first);

    services.insert(second.clone());
    let registration = ours::register(&registry, &server, &second, &parameters);
    assert_eq!(children("/services/pair"), ["peer.test:30020"]);
    assert_ne!(revision(), of_one);
    assert_java_agrees(&revision());
    java.does(&format!("consume second group=second {BY_APPLICATION}"));
    java.reaches("second", "rust-30020");
    ours::reaches(&of_second, "rust-30020");

    block_on(registration.leave());
    assert_eq!(revision(), of_one);
    settles(|| of_second.client().endpoints().len(), 0);
    load.await_calls_to("rust-30020");
    load.finish_with_no_failure();
}
