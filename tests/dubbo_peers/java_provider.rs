//! We call Java, whose providers ci/peers/dubbo/peer/Provider.java sets up.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use bytes::Bytes;
use ringwire::dubbo::{Arguments, Consumer, Error, Exception, Invocation, status};
use ringwire::java::{Array, BigDecimal, Date, Value};
use ringwire::{CallErrorKind, Channel, Server};
use serde::de::DeserializeOwned;

use crate::jvm::{self, Jvm};
use crate::shop::{self, Item, Size};
use crate::support::{PATIENCE, eventually};
use crate::tap::{self, Java, Tap};

#[test]
#[ignore = "needs Java peers: run ci/interop/dubbo.sh"]
fn a_java_provider_cannot_tell_our_consumer_from_its_own() {
    // Not 20880, since Dubbo 3.2 takes the first free port from there for its metadata service.
    let mut java = Jvm::start(&[
        "-Ddubbo.service.shutdown.wait=4000",
        "peer.Provider",
        "20860",
    ]);
    java.expect("ready");
    let [main, narrow, watchful, streams] =
        [20860, 20861, 20862, 20863].map(|port| SocketAddr::from(([127, 0, 0, 1], port)));
    let [calls, busy, beats] = [main, narrow, watchful].map(|to| Tap::before(to, Java::Listens));

    // That port drops a connection after three silent seconds. Only 2.6 sends heartbeats itself.
    let mut idle = vec![consumer(beats.address, "group=watchful&heartbeat=1000")];
    if jvm::line() == "2.6" {
        idle.push(consumer(beats.address, "group=watchful&heartbeat=0"));
    }
    let connections = || -> Vec<u16> { idle.iter().map(|to| call(to, "port()", ())).collect() };
    let (before, idle_until) = (connections(), Instant::now() + Duration::from_secs(6));

    let shop = consumer(calls.address, "");
    values(&shop);
    exceptions(&shop);
    generic(&shop);
    one_way(&consumer(main, "note.return=false"));
    routing(main);
    exhaustion(busy.address, &shop);
    oversize(main);
    if jvm::line().starts_with("2.") {
        let shop = consumer(streams, "group=streams&serialization=java");
        values(&shop);
        exceptions(&shop);
    }
    std::thread::sleep(idle_until.saturating_duration_since(Instant::now()));
    assert_eq!(connections(), before);
    drop(idle);
    shutdown(&mut java, main);

    let frames = [
        ("value", calls.find(0x00, "peer.Shop$Item")),
        ("exception", calls.find(0x00, "not that one")),
        ("busy", busy.find(0x00, "exhausted")),
        ("heartbeat-reply", beats.find(0x20, "")),
        ("read-only", calls.find(0xa0, "R")),
    ];
    // Failures and events come in the provider's own first choice, whatever the call used.
    let preferred = if jvm::line() == "3.2" {
        FASTJSON2
    } else {
        HESSIAN2
    };
    for (name, frame) in [&frames[2], &frames[4]] {
        assert_eq!(frame[2] & 0x1f, preferred, "{name}");
    }
    tap::record("provider", &frames);
}

fn values(shop: &Consumer) {
    let describe = "describe(boolean, byte, short, int, long, float, double, char)";
    let primitives = (true, -7i8, 300i16, -70_000, 1i64 << 40, 1.5f32, 0.009, '订');
    let described: String = call(shop, describe, primitives);
    assert_eq!(described, "true -7 300 -70000 1099511627776 1.5 0.009 订");
    let text = "a".repeat(32_767) + "😀订单";
    assert!(call::<String>(shop, JOIN, (&text, &text)) == text.repeat(2));
    let numbers = Array(vec![i32::MAX, i32::MAX, -1]);
    assert_eq!(call::<i64>(shop, "sum(int[])", (numbers,)), 4_294_967_293);
    let bytes = crate::support::pattern(1, 70_000);
    let reversed: Bytes = call(shop, "reverse(byte[])", (&bytes,));
    assert!(reversed.iter().eq(bytes.iter().rev()));

    let (mut tea, cup) = (item("tea"), item("cup"));
    tea.spare = Some(Box::new(cup.clone()));
    let mut dearer = tea.clone();
    dearer.price = BigDecimal("2.50".into());
    assert_eq!(call::<Item>(shop, MARK_UP, (&tea,)), dearer);
    let by_name = "byName(java.util.List<peer.Shop$Item>)";
    let groups: BTreeMap<String, Vec<Item>> = call(shop, by_name, (vec![&tea, &cup, &tea],));
    assert_eq!(
        Vec::from_iter(groups.into_values()),
        [vec![cup], vec![tea; 2]]
    );
    let map = BTreeMap::from([(1i64, "a"), (1 << 40, "b")]);
    let keys: BTreeSet<i64> = call(shop, "keys(java.util.Map<Long, String>)", (map,));
    assert_eq!(keys, [1, 1 << 40].into());

    assert_eq!(call::<Option<String>>(shop, JOIN, ("a", ())), None);
    assert_eq!(call::<Option<Item>>(shop, MARK_UP, ((),)), None);
    assert_eq!(call::<Option<i32>>(shop, "successor(Integer)", ((),)), None);
    assert_eq!(call::<i32>(shop, "successor(Integer)", (41,)), 42);
    assert_eq!(call::<String>(shop, "find(long)", (7i64,)), "by id 7");
    assert_eq!(call::<String>(shop, "$echo(Object)", ("ping",)), "ping");

    let traced = Invocation::new("trace()", ()).with_attachment("trace", "4bf92f");
    let reply = shop.invoke(traced).wait().unwrap();
    assert_eq!(reply.decode::<String>().unwrap(), "4bf92f");
    assert_eq!(reply.attachments().get("traced"), Some("4bf92f"));
}

fn exceptions(shop: &Consumer) {
    let fail = |how| thrown(shop.call("fail(String)", (how,)).wait());
    assert_eq!(
        fail("declared").to_string(),
        "peer.Shop$SoldOut: no more tea"
    );
    assert!(fail("declared").cause().is_none());

    let illegal = fail("illegal");
    assert_eq!(illegal.class(), "java.lang.IllegalArgumentException");
    assert_eq!(illegal.message().unwrap(), "not that one");
    let stack = illegal.stack();
    assert!(
        stack[0].starts_with("peer.JavaShop.fail(JavaShop.java:"),
        "{stack:?}"
    );
    let cause = illegal.cause().unwrap().to_string();
    assert_eq!(cause, "java.lang.IllegalStateException: closed");
    let cause = fail("wrapped").cause().unwrap().to_string();
    assert_eq!(cause, "java.lang.IllegalStateException: sold out");
}

fn generic(shop: &Consumer) {
    let call = |invocation: Invocation| shop.invoke(invocation.generic()).wait().unwrap();
    let sum = call(Invocation::new("sum(int[])", (vec![1, 2],)));
    assert_eq!(sum.decode::<i64>().unwrap(), 3);
    let tea = serde_json::json!({"name": "tea", "id": 7, "size": "SMALL", "price": "1.25"});
    let dearer: Value = call(Invocation::new(MARK_UP, (tea,))).decode().unwrap();
    let fields = dearer.as_map().unwrap();
    assert_eq!(fields.get("class"), Some("peer.Shop$Item".into()));
    assert_eq!(fields.get("size"), Some("SMALL".into()));

    let typed: Item = call(Invocation::new(MARK_UP, (item("tea"),)))
        .decode()
        .unwrap();
    assert_eq!((typed.size, &*typed.price.0), (Size::Large, "2.50"));
    let failure = thrown(call(Invocation::new("fail(String)", ("declared",))).decode());
    assert_eq!(failure.to_string(), "peer.Shop$SoldOut: no more tea");
}

fn one_way(shop: &Consumer) {
    call::<()>(shop, "note(String)", ("postcard",));
    await_note(shop, "postcard");
    assert_eq!(shop.client().metrics().unmatched_replies, 0);
}

fn routing(address: SocketAddr) {
    let name = |query| consumer(address, query).call::<String>("name()", ()).wait();
    assert_eq!(
        name("group=staff&version=2.1&token=sesame").unwrap(),
        "java"
    );
    let (_, message) = refused(name("group=staff&version=2.1&token=barley"));
    assert!(message.contains("Invalid token"), "{message}");
    let (status, _) = refused(name("group=staff&version=9"));
    assert!(matches!(
        status,
        status::BAD_REQUEST | status::SERVICE_ERROR
    ));
}

fn exhaustion(address: SocketAddr, observer: &Consumer) {
    let narrow = consumer(address, "group=narrow");
    let held = hold(&narrow, observer);
    let (status, message) = refused(narrow.call::<String>("name()", ()).wait());
    assert_eq!(status, status::THREADPOOL_EXHAUSTED);
    assert!(message.contains("EXHAUSTED"), "{message}");

    let (_ours, both) = beside_ours(address, "narrow", "");
    for _ in 0..20 {
        assert_eq!(call::<String>(&both, "name()", ()), "rust");
    }
    call::<()>(observer, "release()", ());
    assert_eq!(held.recv_timeout(PATIENCE).unwrap().unwrap(), "java");
}

/// Java's limit is 1 MiB.
fn oversize(address: SocketAddr) {
    let (roomy, tight) = (consumer(address, ""), consumer(address, "payload=65536"));
    let connections = || [&roomy, &tight].map(|shop| call::<u16>(shop, "port()", ()));
    let before = connections();

    let (_, message) = refused(roomy.call::<String>("text(int)", (2 << 20,)).wait());
    assert!(message.contains("Data length too large"), "{message}");
    let request = tight.call::<String>(JOIN, ("x".repeat(100_000), ""));
    for (call, sent) in [
        (request, false),
        (tight.call("text(int)", (100_000,)), true),
    ] {
        let Err(Error::Call(error)) = call.wait() else {
            panic!("the limit was not applied");
        };
        assert_eq!(error.kind(), CallErrorKind::TooLarge);
        assert_eq!(error.may_have_run(), sent);
    }
    assert_eq!(connections(), before);
}

/// Java sends the read-only event, serves on for a while, and closes. No call may be lost meanwhile.
fn shutdown(java: &mut Jvm, address: SocketAddr) {
    let (_ours, both) = beside_ours(address, "", "retries=0&connections=2");
    let name = || call::<String>(&both, "name()", ());
    eventually("Java has a call", || name() == "java");
    eventually("all are connected", || both.client().channels().len() == 4);
    let mut channels = both.client().channels();
    channels.retain(|channel| channel.peer_addr() == address);

    java.dismiss();
    // Dubbo 2.7 shuts its pool down before it sends the event, and refuses a call that arrives at that instant.
    let is_ours = |_| match both.call::<String>("name()", ()).wait() {
        Err(Error::Status { message, .. }) if message.contains("isShutdown:true") => false,
        outcome => outcome.unwrap() == "rust",
    };
    // Round robin alternates, so this many in a row show that Java is being avoided.
    eventually("Java is avoided", || (0..10).all(is_ours));
    assert!(channels.iter().all(Channel::is_connected));
    let alone = both.at(&address.to_string());
    assert_eq!(call::<String>(&alone, "name()", ()), "java");
    eventually("Java has ended", || {
        name();
        java.has_ended()
    });
}

/// A provider of ours, and a consumer that calls it and Java's in turn.
fn beside_ours(java: SocketAddr, group: &'static str, query: &str) -> (Server, Consumer) {
    let service = shop::service("rust", &Arc::default()).group(group);
    let server = Server::builder().router(service).bind("127.0.0.1:0");
    let server = server.unwrap().start().unwrap();
    let hosts = format!("{java},{}", server.local_addr());
    let query = format!("loadbalance=roundrobin&group={group}&{query}");
    (server, consumer(hosts, &query))
}

fn hold(shop: &Consumer, observer: &Consumer) -> mpsc::Receiver<Result<String, Error>> {
    let (done, held) = mpsc::channel();
    let call = shop.call("hold()", ());
    call.then(move |name| _ = done.send(name)).unwrap();
    await_note(observer, "held");
    held
}

fn await_note(shop: &Consumer, note: &str) {
    let notes = || call::<Vec<String>>(shop, "notes()", ());
    eventually("Java has the note", || notes().iter().any(|it| it == note));
}

fn consumer(hosts: impl Display, query: &str) -> Consumer {
    Consumer::new(&format!("dubbo://{hosts}/peer.Shop?timeout=30000&{query}")).unwrap()
}

#[track_caller]
fn call<T: DeserializeOwned + Send + 'static>(
    shop: &Consumer,
    signature: &str,
    arguments: impl Arguments,
) -> T {
    shop.call(signature, arguments).wait().unwrap()
}

#[track_caller]
fn thrown(outcome: Result<(), Error>) -> Exception {
    match outcome {
        Err(Error::Thrown(exception)) => exception,
        other => panic!("expected an exception, got {other:?}"),
    }
}

#[track_caller]
fn refused(outcome: Result<String, Error>) -> (u8, String) {
    match outcome {
        Err(Error::Status {
            status, message, ..
        }) => (status, message),
        Err(Error::Thrown(exception)) => (status::OK, exception.to_string()),
        other => panic!("expected a refusal, got {other:?}"),
    }
}

fn item(name: &str) -> Item {
    Item {
        name: name.into(),
        id: 7,
        price: BigDecimal("1.25".into()),
        added: Some(Date(1_700_000_000_123)),
        size: Size::Large,
        tags: Some(vec!["hot".into(), "绿".into()]),
        spare: None,
    }
}

const HESSIAN2: u8 = 2;
const FASTJSON2: u8 = 23;
const JOIN: &str = "join(String, String)";
const MARK_UP: &str = "markUp(peer.Shop$Item)";
