//! Functions that share a name, and are told apart by their signatures.

use std::thread;

use bytes::Bytes;
use ringwire::dubbo::{Invocation, Method, Provider, Request, Service, status};
use ringwire::java::{List, Value};
use ringwire::{Pool, PoolSettings};

use crate::wire::*;

fn finder() -> Service {
    let by_name = Method::blocking(|name: String| Ok(format!("name {name}")));
    Service::new("a.Hi")
        .method("find()", async || Ok("all"))
        .method("find(int)", async |n: i32| Ok(format!("int {n}")))
        .method("find(long)", async |n: i64| Ok(format!("long {n}")))
        .with("find(java.lang.String)", by_name)
        .method("find(int[], boolean)", async |ids: Vec<i32>, _: bool| {
            Ok(format!("ids {ids:?}"))
        })
}

#[test]
fn each_signature_reaches_its_own_function_in_plain_and_generic_calls() {
    let server = serve(finder());
    for query in ["", "serialization=java", "generic=true"] {
        let consumer = consumer(server.local_addr(), query);
        for (invocation, expected) in [
            (Invocation::new("find()", ()), "all"),
            (Invocation::new("find(int)", (1,)), "int 1"),
            (Invocation::new("find(long)", (1,)), "long 1"),
            (Invocation::new("find(String)", ("Bo",)), "name Bo"),
            (
                Invocation::new("find(int[], boolean)", (vec![7], true)),
                "ids [7]",
            ),
        ] {
            let reply = consumer.invoke(invocation).wait().unwrap();
            assert_eq!(reply.decode::<String>().unwrap(), expected, "{query}");
        }
    }
    assert_eq!(Vec::from_iter(finder().methods()), ["find"]);
}

#[test]
fn another_signature_goes_to_the_bare_name_or_is_told_what_there_is() {
    let provider = Provider::new().with(finder());
    let server = serve(provider.clone());
    let consumer = consumer(server.local_addr(), "");
    let find = |signature| consumer.call::<String>(signature, (1,)).wait();
    let expected = "Not found exported service: a.Hi#find(java.lang.Integer); it takes () or (int) \
        or (long) or (java.lang.String) or (int[], boolean)";
    let refused = refusal(find("find(Integer)"));
    assert_eq!(refused, (status::SERVICE_ERROR, expected.into()));

    let any = async |request: Request| Ok(request.descriptor().to_owned());
    provider.insert(finder().method("find", any));
    assert_eq!(find("find(short)").unwrap(), "S");
    assert_eq!(find("find(int)").unwrap(), "int 1");
}

#[test]
fn a_generic_call_without_types_needs_one_overload_of_its_length() {
    let server = serve(finder());
    let mut peer = Peer::connect(&server);
    let mut find = |arguments: Vec<Value>| peer.exchange(&untyped("find", arguments)).1;
    assert_eq!(find(vec![]).decode::<String>().unwrap(), "all");
    let two = find(vec![List::new([7]).into(), true.into()]);
    assert_eq!(two.decode::<String>().unwrap(), "ids [7]");
    let (_, message) = refusal(find(vec![1.into()]).value());
    assert!(
        message.contains("find with 1 untyped argument"),
        "{message}"
    );
}

#[test]
fn each_overload_runs_where_it_would_alone_and_behind_the_token() {
    let pool = Pool::new("own", PoolSettings::fixed(1)).unwrap();
    let here = || Ok(format!("{:?}", thread::current().id()));
    let service = Service::new("a.Hi")
        .token("sesame")
        .method("core", async move || here())
        .with("pool", Method::blocking(here).on(&pool))
        .method("f(int)", async move |_: i32| here())
        .with("f(long)", Method::blocking(move |_: i64| here()))
        .with("f(short)", Method::blocking(move |_: i16| here()).on(&pool));
    let server = serve(service);
    let trusted = consumer(server.local_addr(), "token=sesame");
    let [core, own] = ["core()", "pool()"].map(|it| trusted.call::<String>(it, ()).wait().unwrap());
    let [int, long, short] = ["f(int)", "f(long)", "f(short)"]
        .map(|it| trusted.call::<String>(it, (1,)).wait().unwrap());
    assert_eq!([&int, &short], [&core, &own]);
    assert!(long != core && long != own);

    let stranger = consumer(server.local_addr(), "");
    for signature in ["f(int)", "f(long)", "f(byte)"] {
        let (_, message) = refusal(stranger.call::<String>(signature, (1,)).wait());
        assert!(message.starts_with("Invalid token"), "{message}");
    }
}

#[test]
fn an_overload_s_pool_is_among_the_server_s() {
    let pool = Pool::new("own", PoolSettings::fixed(1)).unwrap();
    let method = Method::blocking(|| Ok(())).on(&pool);
    let server = serve(Service::new("a.Hi").with("f()", method));
    assert!(server.metrics().pools.iter().any(|it| it.name == "own"));
}

#[test]
#[should_panic = "a.Hi#find(String) is added twice"]
fn one_signature_in_two_spellings_is_a_mistake() {
    _ = finder().method("find(String)", async |_: String| Ok(()));
}

#[test]
#[should_panic = "\"find(int\" is not a method and its parameter types"]
fn a_malformed_signature_is_a_mistake() {
    _ = finder().method("find(int", async || Ok(()));
}

/// `$invoke` with null for the types, as Java allows.
fn untyped(method: &str, arguments: Vec<Value>) -> Bytes {
    let parts = vec![method.into(), Value::Null, List::new(arguments).into()];
    let invoke = Invocation::new("$invoke(String, String[], Object[])", parts);
    request_frame(&Default::default(), 1, &invoke.to("a.Hi"))
}
