//! Methods that call other services, and users' code that fails while values and errors are converted.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::{error, fmt};

use ringwire::dubbo::{Consumer, Error, Exception, Invocation, Request, Router, Service, status};
use ringwire::testing::{World, simulate};
use ringwire::{Busy, CallErrorKind, Dispatch, Server, Start};
use serde::{Deserialize, Deserializer, Serialize};

#[test]
fn a_method_that_returns_another_providers_busy_reply_has_failed_and_runs_once() {
    simulate(1, async |world| {
        let busy = Service::new("a.Bank").method("pay", async || Err::<(), _>(Busy.into()));
        let _bank = serve(&world, 1, busy);
        let (bank, runs) = (
            consumer(&world, "127.0.0.1:1/a.Bank"),
            Arc::new(AtomicU32::new(0)),
        );
        let _shops = [2, 3].map(|port| {
            let (bank, runs) = (bank.clone(), runs.clone());
            let buy = async move || {
                runs.fetch_add(1, Relaxed);
                Ok(bank.invoke(Invocation::new("pay()", ())).await?)
            };
            serve(&world, port, Service::new("a.Shop").method("buy", buy))
        });
        let shop = consumer(&world, "127.0.0.1:2,127.0.0.1:3/a.Shop");
        let error = shop.call::<()>("buy()", ()).await.unwrap_err();
        assert!(
            matches!(&error, Error::Thrown(it) if it.to_string().contains("status 100")),
            "{error}"
        );
        assert_eq!(runs.load(Relaxed), 1);
    });
}

#[test]
fn a_relayed_call_has_the_next_services_token_and_never_ours() {
    for (query, service, expected) in [
        ("?token=theirs", "a.Relay", "theirs"),
        ("", "a.Relay", ""),
        ("", "a.Next", ""),
    ] {
        simulate(1, async |world| {
            let token =
                async |request: Request| Ok(request.attachments().get("token").map(String::from));
            let _next = serve(&world, 1, Service::new("a.Next").method("token", token));
            let next = consumer(&world, &format!("127.0.0.1:1/a.Next{query}"));
            let relay = async move |request: Request| {
                Ok(next.invoke(request.into_message().to(service)).await?)
            };
            let _relay = serve(&world, 2, Service::new("a.Relay").method("token", relay));
            let relay = consumer(&world, "127.0.0.1:2/a.Relay?token=ours");
            assert_eq!(relay.call::<String>("token()", ()).await.unwrap(), expected);
        });
    }
}

#[test]
fn a_call_that_is_relayed_to_its_own_service_keeps_its_token() {
    simulate(1, async |world| {
        let guarded = Service::new("a.S")
            .token("secret")
            .method("one", async || Ok(1));
        let _provider = serve(&world, 1, guarded);
        let next = consumer(&world, "127.0.0.1:1/a.S");
        let relay =
            async move |request: Request| Ok(next.invoke(request.into_message().generic()).await?);
        let _relay = serve(&world, 2, Service::new("a.S").method("one", relay));
        let relay = consumer(&world, "127.0.0.1:2/a.S?token=secret");
        assert_eq!(relay.call::<i32>("one()", ()).await.unwrap(), 1);
    });
}

#[derive(Debug)]
struct Unreadable;

impl<'de> Deserialize<'de> for Unreadable {
    fn deserialize<D: Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
        panic!("as asked")
    }
}

#[test]
fn a_panic_in_converting_a_large_argument_is_named_as_that() {
    simulate(1, async |world| {
        let service = Service::new("a.S").method("take", async |_: Unreadable| Ok(()));
        let _server = serve(&world, 1, service);
        let consumer = consumer(&world, "127.0.0.1:1/a.S");
        let call = consumer.call::<()>("take(java.util.List)", (vec![1; 100_000],));
        let error = call.await.unwrap_err().to_string();
        assert!(
            error.contains("converting it panicked: as asked"),
            "{error}"
        );
    });
}

#[test]
fn a_callback_runs_although_converting_its_reply_panics() {
    simulate(1, async |world| {
        let _server = serve(&world, 1, Service::new("a.S").method("one", async || Ok(1)));
        let (done, outcome) = tokio::sync::oneshot::channel();
        let call = consumer(&world, "127.0.0.1:1/a.S").call::<Unreadable>("one()", ());
        call.then(|it| _ = done.send(it)).unwrap();
        let Err(Error::Call(error)) = outcome.await.unwrap() else {
            panic!("it is no call's error");
        };
        assert_eq!(
            (error.kind(), error.may_have_run()),
            (CallErrorKind::BadReply, true)
        );
    });
}

#[test]
fn a_result_too_deep_for_the_stack_and_an_error_that_cannot_be_shown_cost_one_call() {
    #[derive(Serialize)]
    struct Link(Vec<Link>);

    #[derive(Serialize)]
    struct Wrapped(Option<&'static Wrapped>);

    impl Drop for Link {
        fn drop(&mut self) {
            while let Some(mut next) = self.0.pop() {
                self.0.append(&mut next.0);
            }
        }
    }

    #[derive(Debug)]
    struct Unshowable;

    impl error::Error for Unshowable {}

    impl fmt::Display for Unshowable {
        fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
            panic!("as asked")
        }
    }

    simulate(1, async |world| {
        let service = Service::new("a.S")
            .method("deep", async || {
                Ok((0..100_000).fold(Link(vec![]), |it, _| Link(vec![it])))
            })
            .method("wrapped", async || {
                Ok((0..100_000).fold(Wrapped(None), |it, _| Wrapped(Some(Box::leak(it.into())))))
            })
            .method("fail", async || Err::<(), _>(Unshowable.into()));
        let server = serve(&world, 1, service);
        let consumer = consumer(&world, "127.0.0.1:1/a.S");
        for method in ["deep()", "wrapped()"] {
            let reply = consumer.invoke(Invocation::new(method, ())).await.unwrap();
            assert_eq!(reply.status(), status::BAD_RESPONSE);
        }
        let error = consumer.call::<()>("fail()", ()).await.unwrap_err();
        assert!(error.to_string().contains("its error panicked"), "{error}");
        assert_eq!(server.metrics().connections_opened, 1);
    });
}

#[test]
fn an_exception_that_nobody_hears_of_counts_as_a_failure() {
    simulate(1, async |world| {
        let throw = async || Err::<(), _>(Exception::runtime("no").into());
        let server = serve(&world, 1, Service::new("a.S").method("throw", throw));
        let consumer = consumer(&world, "127.0.0.1:1/a.S");
        consumer.send(Invocation::new("throw()", ())).await.unwrap();
        consumer.call::<()>("throw()", ()).await.unwrap_err();
        let route = &server.metrics().routes[0];
        assert_eq!((route.requests, route.failed), (2, 1));
    });
}

fn serve(world: &World, port: u16, service: Service) -> Server {
    let server = Server::builder()
        .runtime(world.runtime())
        .router(Router::from(service));
    server.bind(("127.0.0.1", port)).unwrap().start().unwrap()
}

fn consumer(world: &World, place: &str) -> Consumer {
    let client = Consumer::client_builder().runtime(world.runtime());
    let client =
        client.configure(|it| (it.dispatch, it.start) = (Some(Dispatch::Direct), Start::Lazy));
    Consumer::with_client(client, &format!("dubbo://{place}")).unwrap()
}
