use std::collections::BTreeSet;
use std::sync::mpsc;

use ringwire::dubbo::{Client, Consumer, Invocation, Method, Reply, Request, Service, status};
use ringwire::testing::simulate;
use ringwire::{CallErrorKind, block_on};

use crate::liveness::{consumer_in, serve_in};
use crate::support::PATIENCE;
use crate::wire::*;

#[test]
fn all_four_call_forms_reach_the_method() {
    let (seen, arrivals) = mpsc::channel();
    let note = move |request: Request, form: String| {
        seen.send((form, request.is_oneway()))?;
        Ok(7)
    };
    let service = Service::new("a.Hi").with("note", Method::blocking(note.clone()));
    let server = serve(service.with("post", Method::blocking(note)));
    let consumer = consumer(server.local_addr(), "post.return=false");
    let call = |form| consumer.call::<i32>("note(String)", (form,));
    let arrives = |form: &str, oneway| {
        assert_eq!(
            arrivals.recv_timeout(PATIENCE).unwrap(),
            (form.into(), oneway)
        );
    };

    assert_eq!(block_on(call("await")).unwrap(), 7);
    arrives("await", false);
    assert_eq!(call("wait").wait().unwrap(), 7);
    arrives("wait", false);
    let (done, outcome) = mpsc::channel();
    call("then").then(move |it| done.send(it).unwrap()).unwrap();
    assert_eq!(outcome.recv_timeout(PATIENCE).unwrap().unwrap(), 7);
    arrives("then", false);
    consumer
        .send(Invocation::new("note(String)", ("send",)))
        .wait()
        .unwrap();
    arrives("send", true);
    consumer
        .call::<()>("post(String)", ("url",))
        .wait()
        .unwrap();
    arrives("url", true);
}

#[test]
fn a_call_that_cannot_be_written_says_why_and_is_not_sent() {
    let server = serve(greeter());
    let consumer = consumer(server.local_addr(), "");
    let cases = [
        (
            Invocation::new("hi", ("Bo",)),
            "is not a method and its parameter types",
        ),
        (Invocation::new("hi(a b)", ("Bo",)), "is not a Java type"),
        (
            Invocation::new("hi(String)", (1, 2)),
            "does not take 2 argument(s)",
        ),
        (
            Invocation::new("hi(long)", (u64::MAX,)),
            "18446744073709551615",
        ),
    ];
    for (invocation, words) in cases {
        let error = consumer.invoke(invocation).wait().unwrap_err();
        assert_eq!(
            (error.kind(), error.may_have_run()),
            (CallErrorKind::NotSent, false)
        );
        assert!(error.to_string().contains(words), "{error}");
    }
    assert!(server.metrics().routes.is_empty());
}

#[test]
fn calls_are_spread_over_the_hosts_or_narrowed_to_one() {
    simulate(1, async |world| {
        let port = async |request: Request| Ok(request.channel().local_addr().port());
        let service = Service::new("a.Hi").method("port", port);
        let _servers = [1, 2, 3].map(|port| serve_in(&world, port, service.clone(), |_| {}));
        let ports = async |consumer: &Consumer| {
            let mut ports = BTreeSet::new();
            for _ in 0..40 {
                ports.insert(consumer.call::<u16>("port()", ()).await.unwrap());
            }
            Vec::from_iter(ports)
        };
        let two = consumer_in(&world, "127.0.0.1:1,127.0.0.1:2", "");
        assert_eq!(ports(&two).await, [1, 2]);
        assert_eq!(ports(&two.at("127.0.0.1:3")).await, [3]);

        let prepared = Client::builder().runtime(world.runtime());
        let prepared = Consumer::with_client(prepared.addresses("127.0.0.1:2"), "dubbo:///a.Hi");
        assert_eq!(ports(&prepared.unwrap()).await, [2]);
    });
}

#[test]
fn a_busy_provider_is_passed_over_unless_the_url_forbids_it() {
    let cases = [
        ("", 0),
        ("cluster=failfast", 5),
        ("retries=0", 5),
        ("hi.retries=0", 5),
        ("other.retries=0", 0),
        ("retries=0&hi.retries=1", 0),
        ("cluster=failfast&hi.retries=1", 5),
    ];
    for (query, expected) in cases {
        simulate(1, async |world| {
            let busy = async |_: String| Ok(Reply::failure(status::THREADPOOL_EXHAUSTED, "full"));
            let _busy = serve_in(&world, 1, Service::new("a.Hi").method("hi", busy), |_| {});
            let _idle = serve_in(&world, 2, greeter(), |_| {});
            let query = format!("loadbalance=roundrobin&{query}");
            let consumer = consumer_in(&world, "127.0.0.1:1,127.0.0.1:2", &query);
            let mut refused = 0;
            for _ in 0..10 {
                let reply = consumer.invoke(hi("Bo")).await.unwrap();
                refused += usize::from(reply.status() != status::OK);
            }
            assert_eq!(refused, expected, "{query}");
        });
    }
}

#[test]
fn only_an_idempotent_method_is_sent_again_after_it_may_have_run() {
    for (query, repeated) in [("retries=2", false), ("hi.idempotent=true", true)] {
        simulate(1, async |world| {
            let first = std::sync::atomic::AtomicBool::new(true);
            let flaky = async move |request: Request| {
                if first.swap(false, std::sync::atomic::Ordering::Relaxed) {
                    request.channel().close();
                    request.channel().closed().await;
                }
                Ok(())
            };
            let _server = serve_in(&world, 1, Service::new("a.Hi").method("hi", flaky), |_| {});
            let outcome = consumer_in(&world, "127.0.0.1:1", query)
                .invoke(hi("Bo"))
                .await;
            assert_eq!(outcome.is_ok(), repeated, "{outcome:?}");
        });
    }
}

#[test]
fn a_provider_that_is_down_fails_the_start_unless_the_url_says_otherwise() {
    let reserved =
        socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    let any_port: std::net::SocketAddr = "127.0.0.1:0".parse().unwrap();
    reserved.bind(&any_port.into()).unwrap();
    let address = reserved.local_addr().unwrap().as_socket().unwrap();
    let start = |query| Consumer::new(&format!("dubbo://{address}/a.Hi?timeout=30000&{query}"));

    assert!(matches!(start(""), Err(ringwire::Error::Connect(_))));
    for query in ["check=false", "lazy=true"] {
        let error = call_error(greet(&start(query).unwrap()));
        assert_eq!(error.kind(), CallErrorKind::CannotConnect);
    }
}
