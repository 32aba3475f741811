//! Nodes written by hand in a real ZooKeeper: very many, and bad ones.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use ringwire::dubbo::{Service, ServiceKey};
use ringwire::{Discovery, Endpoint, Server, block_on};
use serde::Serialize;
use serde_json::json;
use zookeeper_client as zk;

use super::inspect::{children, inspect, write};
use super::java::Java;
use super::{ours, settles};

const PORT: u16 = 20880;
/// That of [`metadata`], by Java's formula.
const REVISION: &str = "77e2073037b4ef7ce916058fb605a838";

static FETCHES: AtomicUsize = AtomicUsize::new(0);

#[test]
#[ignore = "run by ci/interop/zookeeper.sh"]
fn a_thousand_instances_cost_one_fetch_and_bad_nodes_spoil_none() {
    let zookeeper = Java::start();
    let server = metadata_server();
    let providers = || ours::registry("").providers(ServiceKey::new("a.Hi").with_version("1.0"));

    let count = || {
        let list = providers().list();
        block_on(server.runtime().spawn(0, async move || list.await.len())).unwrap()
    };

    println!("a thousand instances of one revision cost one fetch");
    let hosts = (0..1000).map(|i| format!("127.1.{}.{}", i / 250, i % 250 + 1));
    write(
        "/services/demo",
        hosts.map(|host| instance(&host, PORT, REVISION)),
    );
    write("/dubbo/mapping", [("a.Hi".into(), "demo".into())]);
    assert_eq!(count(), 1000);
    assert_eq!(FETCHES.swap(0, Relaxed), 1);

    let listed = Arc::new(Mutex::new(Vec::new()));
    let record = listed.clone();
    let watch = providers().watch(move |list| record.lock().unwrap().push(list.len()));
    let _watch = server.runtime().spawn(0, async move || watch.await);
    let last = || listed.lock().unwrap().last().copied();
    settles(last, Some(1000));
    // The first lists may have come before the metadata.
    *listed.lock().unwrap() = vec![1000];

    println!("bad nodes spoil no other, for a consumer that is watching or a new one");
    let garbage: [&[u8]; 5] = [
        b"",
        b"\xff\x00",
        b"{\"name\":",
        b"[]",
        b"{\"port\":-1,\"payload\":7}",
    ];
    let garbage = || {
        (0..)
            .zip(garbage)
            .map(|(i, data)| (format!("bad-{i}"), data.to_vec()))
    };
    write("/services/demo", garbage());
    write("/dubbo/a.Hi/providers", garbage());
    // One has a revision that it does not know, and the other has nobody at its port.
    write(
        "/services/demo",
        [
            instance("127.2.0.1", PORT, "unknown"),
            instance("127.2.0.2", 1, "dead"),
        ],
    );
    let mapping = b",..,a//b,/,\x00,\xff,absent, demo ,";
    write("/dubbo/mapping", [("a.Hi".into(), mapping.into())]);
    write("/services/demo", [instance("127.2.0.3", PORT, REVISION)]);
    settles(last, Some(1001));
    assert_eq!(listed.lock().unwrap().iter().min(), Some(&1000));
    assert_eq!(FETCHES.load(Relaxed), 1);
    assert_eq!(count(), 1001);

    println!("watches outlast a restart that the session survives");
    zookeeper.does("stop");
    zookeeper.does("start");
    write("/services/demo", [instance("127.2.0.4", PORT, REVISION)]);
    settles(last, Some(1002));
    write("/services/demo", [instance("127.2.0.1", PORT, REVISION)]);
    settles(last, Some(1003));
    assert_eq!(listed.lock().unwrap().iter().min(), Some(&1000));

    println!("a protected or oddly named node hides no other interface");
    write(
        "/dubbo",
        [("%2E".into(), vec![]), ("b.Locked".into(), vec![])],
    );
    let acl = [zk::Acl::new(
        zk::Permission::ALL,
        zk::AuthId::new("digest", "bo:x"),
    )];
    let locked = zk::CreateMode::Persistent.with_acls(zk::Acls::new(&acl));
    inspect(async |zk| zk.create("/dubbo/b.Locked/providers", b"", &locked).await);
    let registry = ours::registry("");
    assert!(block_on(registry.interfaces()).contains(&"a.Hi".to_owned()));

    println!("a provider registers in an open directory whose parent is read-only");
    write("/dubbo/c.Open/providers", []);
    inspect(async |zk| {
        zk.set_acl("/dubbo/c.Open", &zk::Acls::anyone_read(), None)
            .await
    });
    let service = Service::new("c.Open").method("hi", async || Ok(()));
    let open = ours::serve(service.clone(), 30880);
    let _registration = ours::register(&registry, &open, &service, &[("application", "open")]);
    assert_eq!(children("/dubbo/c.Open/providers").len(), 1);

    println!("a nested interface's definition is under its escaped name");
    write(
        "/dubbo/metadata/a.Main%24Inner/provider",
        [("demo".into(), "{}".into())],
    );
    let provider: Endpoint = "127.0.0.1:1".parse().unwrap();
    let provider = provider.with_metadata("interface", "a.Main$Inner");
    let definition = block_on(registry.definition(&provider.with_metadata("application", "demo")));
    assert_eq!(definition.as_deref(), Some("{}"));
}

/// A node's name and data, as Curator writes them.
fn instance(host: &str, port: u16, revision: &str) -> (String, Vec<u8>) {
    let id = format!("{host}:{port}");
    let payload = json!({
        "@class": "org.apache.dubbo.registry.zookeeper.ZookeeperInstance",
        "id": id,
        "name": "demo",
        "metadata": {"dubbo.metadata.revision": revision},
    });
    let node = json!({"name": "demo", "id": id, "address": host, "port": port, "payload": payload});
    (id, node.to_string().into())
}

/// Answers for every instance, since the namespace has only loopback addresses.
fn metadata_server() -> Server {
    let service = Service::new("org.apache.dubbo.metadata.MetadataService");
    let service = service.group("demo").version("1.0.0");
    let service = service.method("getMetadataInfo", async |revision: String| {
        Ok((revision == REVISION).then(|| {
            FETCHES.fetch_add(1, Relaxed);
            metadata()
        }))
    });
    let server = Server::builder().router(service);
    server.bind(("0.0.0.0", PORT)).unwrap().start().unwrap()
}

fn metadata() -> MetadataInfo {
    let service = ServiceInfo {
        name: "a.Hi",
        version: "1.0",
        protocol: "dubbo",
        port: PORT.into(),
        path: "a.Hi",
        params: [
            ("interface", "a.Hi"),
            ("side", "provider"),
            ("version", "1.0"),
        ]
        .into(),
    };
    MetadataInfo {
        app: "demo",
        revision: REVISION,
        services: [("a.Hi:1.0:dubbo", service)].into(),
    }
}

#[derive(Serialize)]
#[serde(rename = "org.apache.dubbo.metadata.MetadataInfo")]
struct MetadataInfo {
    app: &'static str,
    revision: &'static str,
    services: BTreeMap<&'static str, ServiceInfo>,
}

#[derive(Serialize)]
#[serde(rename = "org.apache.dubbo.metadata.MetadataInfo$ServiceInfo")]
struct ServiceInfo {
    name: &'static str,
    version: &'static str,
    protocol: &'static str,
    port: i32,
    path: &'static str,
    params: BTreeMap<&'static str, &'static str>,
}
