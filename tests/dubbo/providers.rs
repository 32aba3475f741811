use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ringwire::dubbo::{
    Error, Exception, Invocation, Method, Provider, Reply, Request, Router, Service, status,
};
use ringwire::java::{Object, Value};
use ringwire::{HandlerError, block_on};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use crate::support::eventually;
use crate::wire::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename = "a.User#1")]
struct User {
    name: String,
    role: Role,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename = "a.Role", rename_all = "UPPERCASE")]
enum Role {
    Guest,
    Admin,
}

#[test]
fn typed_methods_serve_plain_and_generic_calls_in_both_serializations() {
    let promote = |user: User, title: Option<String>| {
        let name = title.unwrap_or_default() + &user.name;
        Ok(vec![User {
            name,
            role: Role::Admin,
        }])
    };
    let server = serve(greeter().with("promote", Method::blocking(promote)));
    for (_, query) in FORMATS {
        let consumer = consumer(server.local_addr(), query);
        let bo = User {
            name: "Bo".into(),
            role: Role::Guest,
        };
        let expected = [User {
            name: "Dr Bo".into(),
            role: Role::Admin,
        }];
        let promotion = Invocation::new("promote(a.User, String)", (bo, "Dr "));

        let plain = consumer.invoke(promotion.clone()).wait().unwrap();
        assert_eq!(plain.decode::<Vec<User>>().unwrap(), expected);
        assert_eq!(first(&plain).as_object().unwrap().class(), "a.User");

        let generic = consumer.invoke(promotion.clone().generic()).wait().unwrap();
        assert_eq!(generic.decode::<Vec<User>>().unwrap(), expected);
        let json = serde_json::json!({"class": "a.User", "name": "Dr Bo", "role": "ADMIN"});
        assert!(first(&generic).as_map().is_some());
        assert_eq!(serde_json::to_value(first(&generic)).unwrap(), json);

        let raw = promotion.generic().with_attachment("generic", "raw.return");
        assert_eq!(first(&consumer.invoke(raw).wait().unwrap()), first(&plain));
        assert_eq!(
            consumer.call::<i32>("$echo(Object)", (7,)).wait().unwrap(),
            7
        );
    }
}

#[test]
fn arguments_that_do_not_fit_are_a_bad_request() {
    let server = serve(greeter());
    let consumer = consumer(server.local_addr(), "");
    let cases = [
        (
            Invocation::new("hi()", ()),
            "a.Hi#hi takes 1 argument(s), not 0",
        ),
        (
            Invocation::new("hi(int, int)", (1, 2)),
            "takes 1 argument(s), not 2",
        ),
        (
            Invocation::new("text(int)", (-1,)),
            "argument 1 of a.Hi#text: ",
        ),
    ];
    for (invocation, words) in cases {
        let (status, message) = refusal(consumer.invoke(invocation).wait().unwrap().value());
        assert_eq!(status, status::BAD_REQUEST);
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn a_method_that_takes_the_request_sees_attachments_and_overloads() {
    let describe = async |request: Request, first: i32| {
        let trace = request.attachments().get("trace").ok_or("no trace")?;
        let reply = Reply::new(format!("{first} of {}", request.descriptor()));
        Ok(reply.with_attachment("traced", trace))
    };
    let server = serve(Service::new("a.Hi").method("f", describe));
    for (_, query) in FORMATS {
        let consumer = consumer(server.local_addr(), query);
        let one = (Invocation::new("f(int)", (1,)), "1 of I");
        let two = (Invocation::new("f(int, long)", (2, 3i64)), "2 of IJ");
        for (invocation, expected) in [one, two] {
            let call = consumer.invoke(invocation.with_attachment("trace", "订单"));
            let reply = call.wait().unwrap();
            assert_eq!(reply.decode::<String>().unwrap(), expected);
            assert_eq!(reply.attachments().get("traced"), Some("订单"));
        }
    }
}

#[test]
fn errors_and_panics_are_thrown_so_that_java_does_not_retry() {
    let fail = async |how: String| -> Result<(), HandlerError> {
        match &*how {
            "exception" => Err(Exception::new("a.Refused#1", "not\ntoday"))?,
            "panic" => std::panic::resume_unwind(Box::new("as asked")),
            _ => Err("it broke")?,
        }
    };
    let server = serve(Service::new("a.Hi").method("fail", fail));
    let cases = [
        ("exception", r"a.Refused: not\ntoday"),
        ("error", "java.lang.RuntimeException: it broke"),
        (
            "panic",
            "java.lang.RuntimeException: the handler panicked: as asked",
        ),
    ];
    for query in [
        "",
        "serialization=java",
        "generic=true",
        "serialization=java&generic=true",
    ] {
        let consumer = consumer(server.local_addr(), query);
        for (how, expected) in cases {
            let Err(Error::Thrown(thrown)) = consumer.call::<()>("fail(String)", (how,)).wait()
            else {
                panic!("{how} with {query}");
            };
            assert_eq!(thrown.to_string(), expected);
            let wrapped = thrown.object().class().ends_with("GenericException");
            assert_eq!(wrapped, query.contains("generic"));
        }
    }
}

#[test]
fn a_result_that_java_cannot_express_is_a_bad_response() {
    let server = serve(Service::new("a.Hi").method("huge", async || Ok(u64::MAX)));
    let outcome = consumer(server.local_addr(), "").call::<u64>("huge()", ());
    assert_eq!(refusal(outcome.wait()).0, status::BAD_RESPONSE);
}

#[test]
fn services_are_told_apart_by_version_and_group_and_change_while_running() {
    let saying =
        |text: &'static str| Service::new("a.Hi").method("hi", async move |_: String| Ok(text));
    let provider = Provider::new()
        .with(saying("plain").method("old", async || Ok(())))
        .with(saying("versioned").version("2"))
        .with(saying("grouped").version("2").group("g"));
    let server = serve(provider.clone());
    let [plain, versioned, grouped, other] =
        ["version=0.0.0", "version=2", "version=2&group=g", "group=g"]
            .map(|query| consumer(server.local_addr(), query));
    let heard = [&plain, &versioned, &grouped].map(|to| greet(to).unwrap());
    assert_eq!(heard, ["plain", "versioned", "grouped"]);
    let missing = (70, "Not found exported service: g/a.Hi#hi".to_owned());
    assert_eq!(refusal(greet(&other)), missing);

    assert!(!provider.insert(saying("late").group("g")));
    assert_eq!(greet(&other).unwrap(), "late");
    plain.call::<()>("old()", ()).wait().unwrap();
    assert!(provider.insert(saying("replaced")));
    assert_eq!(greet(&plain).unwrap(), "replaced");
    assert_eq!(refusal(plain.call::<()>("old()", ()).wait()).0, 70);

    assert!(provider.remove(other.service()) && !provider.remove(other.service()));
    assert_eq!(refusal(greet(&other)), missing);
    assert_eq!(
        refusal(other.call::<i32>("$echo(Object)", (1,)).wait()).0,
        70
    );
    let listed = |it: &Service| format!("{} {}", it.key(), Vec::from_iter(it.methods()).join(","));
    let listed: Vec<_> = provider.services().iter().map(listed).collect();
    assert_eq!(listed, ["a.Hi hi", "a.Hi:2 hi", "g/a.Hi:2 hi"]);
}

#[test]
fn a_token_guards_plain_and_generic_calls() {
    let server = serve(greeter().token("sesame"));
    let with = |query| greet(&consumer(server.local_addr(), query));
    assert_eq!(with("token=sesame").unwrap(), "hi Bo");
    for query in ["", "token=sesam", "token=barley&generic=true"] {
        let (status, message) = refusal(with(query));
        assert_eq!(status, status::SERVICE_ERROR);
        assert!(message.starts_with("Invalid token") && !message.contains("sesam"));
    }
}

#[test]
fn no_argument_is_converted_without_the_token() {
    static CONVERTED: AtomicBool = AtomicBool::new(false);
    struct Noted;
    impl<'de> Deserialize<'de> for Noted {
        fn deserialize<D: serde::Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
            CONVERTED.store(true, Relaxed);
            Ok(Self)
        }
    }
    let server = serve(greeter().token("a").method("take", async |_: Noted| Ok(())));
    for (query, converts) in [("", false), ("token=a", true)] {
        let large = (vec!["text"; 20_000],);
        let call = consumer(server.local_addr(), query).call::<()>("take(java.util.List)", large);
        assert_eq!(call.wait().is_ok(), converts);
        assert_eq!(CONVERTED.load(Relaxed), converts);
    }
}

#[test]
#[should_panic = "is empty"]
fn an_empty_token_is_refused() {
    _ = greeter().token("");
}

#[test]
fn a_generic_caller_gets_an_exceptions_message_as_it_is() {
    let fail = async |message: Option<String>| {
        let thrown = Object::new("a.Odd", [("detailMessage", message)]);
        Err::<(), _>(Exception::from(thrown).into())
    };
    let server = serve(greeter().method("throw", fail));
    let consumer = consumer(server.local_addr(), "generic=true");
    for (message, detail) in [(None, "a.Odd"), (Some("a\nb"), "a.Odd: a\nb")] {
        let outcome = consumer.call::<()>("throw(String)", (message,)).wait();
        let Err(Error::Thrown(thrown)) = outcome else {
            panic!("{outcome:?}");
        };
        assert_eq!(thrown.message().as_deref(), message);
        assert_eq!(thrown.object().get("detailMessage"), Some(detail.into()));
    }
}

#[test]
fn an_exception_with_no_serial_version_uid_reaches_the_caller_of_an_object_stream() {
    let fail = async |class: String| Err::<(), _>(Exception::new(class, "odd").into());
    let server = serve(greeter().method("throw", fail));
    let consumer = consumer(server.local_addr(), "serialization=java");
    for (class, seen) in [
        (
            "java.lang.SecurityException",
            "java.lang.SecurityException: odd",
        ),
        ("a.Own#1", "a.Own: odd"),
        ("a.Own", "java.lang.RuntimeException: a.Own: odd"),
    ] {
        let outcome = consumer.call::<()>("throw(String)", (class,)).wait();
        assert!(
            matches!(&outcome, Err(Error::Thrown(it)) if it.to_string() == seen),
            "{outcome:?}"
        );
    }
}

#[test]
fn a_changed_call_is_passed_on_in_the_serialization_that_it_came_in() {
    let format = async |request: Request| Ok(format!("{:?}", request.body().unwrap().0));
    let upstream = serve(greeter().method("format", format));
    let upstream = consumer(upstream.local_addr(), "").client().clone();
    let gateway = serve(Router::new().fallback_fn(async move |mut request| {
        request.attachments_mut().insert("via", "gateway");
        upstream.forward(request).await
    }));
    for (format, query) in FORMATS {
        let seen = consumer(gateway.local_addr(), query).call::<String>("format()", ());
        assert_eq!(seen.wait().unwrap(), format!("{format:?}"));
    }
}

#[test]
fn executes_limits_each_method_and_frees_its_place_afterwards() {
    let (entered, released) = (Arc::new(Semaphore::new(0)), Arc::new(Semaphore::new(0)));
    let gates = (entered.clone(), released.clone());
    let hold = Method::new(async move || {
        gates.0.add_permits(1);
        gates.1.acquire().await?.forget();
        Ok(())
    });
    let service = greeter().executes(1).with("one", hold.clone());
    let service = service.with("two", hold.executes(2));
    let provider = Provider::new().with(service.clone());
    let server = serve(provider.clone());
    let consumer = consumer(server.local_addr(), "");
    for (method, limit) in [("one()", 1), ("two()", 2), ("one()", 1)] {
        std::thread::scope(|scope| {
            for _ in 0..limit {
                scope.spawn(|| consumer.call::<()>(method, ()).wait().unwrap());
            }
            eventually("the calls are held", || {
                entered.available_permits() == limit
            });
            provider.insert(service.clone());
            provider.remove(service.key());
            provider.insert(service.clone());
            let (status, message) = refusal(consumer.call::<()>(method, ()).wait());
            assert_eq!(status, status::SERVICE_ERROR);
            assert!(message.ends_with(&format!("executes={limit}")), "{message}");
            assert_eq!(greet(&consumer).unwrap(), "hi Bo");
            block_on(entered.acquire_many(limit as u32))
                .unwrap()
                .forget();
            released.add_permits(limit);
        });
    }
}

fn first(reply: &Reply) -> Value {
    reply.value().unwrap().as_list().unwrap().get(0).unwrap()
}

#[test]
fn what_a_service_has_captured_may_use_its_provider_as_it_is_dropped() {
    struct Tenant(Provider);

    impl Drop for Tenant {
        fn drop(&mut self) {
            self.0.remove(&"a.Admin".into());
        }
    }

    for is_replaced in [false, true] {
        let provider = Provider::new().with(Service::new("a.Admin"));
        let tenant = Tenant(provider.clone());
        let count = async move || Ok(tenant.0.services().len());
        provider.insert(Service::new("a.Shop").method("count", count));
        match is_replaced {
            true => provider.insert(Service::new("a.Shop")),
            false => provider.remove(&"a.Shop".into()),
        };
        assert_eq!(provider.services().len(), usize::from(is_replaced));
    }
}
