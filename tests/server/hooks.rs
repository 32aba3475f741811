//! Hooks on both sides, and ACL.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use ringwire::rocketmq::{
    AclSigner, AclUser, AclVerifier, Client, Command, Request, RocketMq, Router, code,
};
use ringwire::testing::simulate;
use ringwire::{CallErrorKind, Channel, Handled, Hook, Route, Server, block_on};

use crate::kit::{PARK, Record, WORK, parking_router};
use crate::support::{PATIENCE, Raw, client_of, echo, echo_router, on_each_backend, serve};
use crate::work::{calls, one_way};

/// Waits, records that it ran, and then refuses or panics if an ext field tells it to.
struct Tracer(&'static str, Record<String>);

impl Tracer {
    async fn visit(&self, stage: &str, request: Option<&Command>) -> Result<(), Command> {
        tokio::time::sleep(Duration::from_millis(1)).await;
        let step = format!("{} {stage}", self.0);
        self.1.push(step.clone());
        match request.and_then(|request| request.ext_opt(&step)) {
            Some("refuse") => Err(Command::new(77)),
            Some(_) => panic!("a faulty hook"),
            None => Ok(()),
        }
    }
}

impl Hook<RocketMq> for Tracer {
    async fn before_handle(&self, request: &mut Request) -> Result<(), Command> {
        request.extensions_mut().insert(self.0);
        self.visit("handle", Some(request)).await
    }

    async fn before_reply(&self, handled: &Handled<RocketMq>, reply: &mut Command) {
        _ = self.visit("reply", Some(reply)).await;
        let last = handled.extensions.get::<&str>().unwrap();
        reply.set_ext(self.0, format_args!("{} after {last}", handled.route));
    }

    async fn before_send(&self, _: &Channel, request: &mut Command) -> Result<(), Command> {
        self.visit("send", Some(request)).await
    }

    async fn after_reply(&self, _: &Channel, request: &Command, reply: &mut Command) {
        _ = self.visit("return", Some(request)).await;
        reply.set_remark(self.0);
    }
}

fn tracers() -> ([Arc<Tracer>; 2], Record<String>) {
    let steps = Record::new();
    (
        ["a", "b"].map(|name| Arc::new(Tracer(name, steps.clone()))),
        steps,
    )
}

#[test]
fn server_hooks_run_once_each_in_order_around_every_kind_of_route() {
    on_each_backend(|runtime| {
        let (([a, b], steps), (router, parked)) = (tracers(), parking_router());
        let router = router.with(WORK, Route::blocking(|_| Ok(Command::new(0))));
        let server = serve(runtime, router.hook(a.clone()).hook(b).hook(a));
        let mut peer = Raw::connect(server.local_addr());
        for request in [echo(""), Command::new(WORK), Command::new(PARK)] {
            peer.request(1, &request);
            if request.code() == PARK {
                parked.take_at(1).remove(0).reply(Command::new(0));
            }
            let (_, reply) = peer.reply();
            assert_eq!(
                reply.ext("a").unwrap(),
                format!("{} after b", request.code())
            );
            assert_eq!(steps.take(), ["a handle", "b handle", "a reply", "b reply"]);
        }
    });
}

#[test]
fn a_hook_that_refuses_or_panics_skips_the_rest_and_the_caller_is_answered() {
    on_each_backend(|runtime| {
        let ([a, b], steps) = tracers();
        let list = steps.clone();
        let router = Router::new()
            .hook(a)
            .hook(b)
            .route(WORK, async move |request| {
                list.push("handler".into());
                Ok(request.into_message())
            });
        let server = serve(runtime, router);
        let mut peer = Raw::connect(server.local_addr());
        let mut call = |step, act| peer.call(&Command::new(WORK).with_ext(step, act));
        assert_eq!(call("a handle", "refuse").code(), 77);
        assert_eq!(steps.take(), ["a handle", "a reply", "b reply"]);
        assert_eq!(call("a handle", "panic").code(), code::SYSTEM_ERROR);
        assert_eq!(steps.take(), ["a handle"]);
        assert!(call("a reply", "panic").remark().is_some());
        assert_eq!(steps.take(), ["a handle", "b handle", "handler", "a reply"]);
    });
}

#[test]
fn a_call_whose_hook_panics_says_whether_it_had_left() {
    on_each_backend(|runtime| {
        let (server, ([hook, _], _)) = (serve(runtime, echo_router()), tracers());
        let client = Client::builder().runtime(runtime).hook(hook);
        let client = client.endpoints([server.local_addr()]).build().unwrap();
        for (step, expected) in [
            ("a send", (CallErrorKind::NotSent, false)),
            ("a return", (CallErrorKind::BadReply, true)),
        ] {
            let call = client
                .call(echo("").with_ext(step, "panic"))
                .timeout(PATIENCE);
            let error = call.wait().unwrap_err();
            assert_eq!((error.kind(), error.may_have_run()), expected);
        }
    });
}

#[test]
fn a_route_that_a_clone_adds_is_never_served_without_that_clones_hook() {
    const ADMIN: i32 = 3;

    on_each_backend(|runtime| {
        for hook_first in [true, false] {
            let ([log, acl], steps) = tracers();
            let route = Route::new(async |_| Ok(Command::new(0)));
            let public = echo_router().hook(log);
            let admin = match hook_first {
                true => public.clone().hook(acl).with(ADMIN, route),
                false => public.clone().with(ADMIN, route).hook(acl),
            };
            let both = ["a handle", "b handle", "a reply", "b reply"];
            for (router, echo_passes) in [(public, &["a handle", "a reply"][..]), (admin, &both)] {
                let server = serve(runtime, router);
                let mut peer = Raw::connect(server.local_addr());
                let stranger = Command::new(ADMIN).with_ext("b handle", "refuse");
                for (request, code, passes) in [
                    (stranger, 77, &both[..]),
                    (Command::new(ADMIN), 0, &both),
                    (echo(""), 0, echo_passes),
                ] {
                    assert_eq!(peer.call(&request).code(), code);
                    assert_eq!(steps.take(), passes);
                }
            }
        }
    });
}

#[test]
fn a_hook_that_sometimes_waits_keeps_requests_in_order() {
    struct Fitful;

    impl Hook<RocketMq> for Fitful {
        async fn before_handle(&self, request: &mut Request) -> Result<(), Command> {
            if request.parse_ext::<usize>("n").unwrap().is_multiple_of(3) {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            Ok(())
        }
    }

    on_each_backend(|runtime| {
        let ran = Record::<usize>::new();
        let list = ran.clone();
        let note = move |request: Request| {
            list.push(request.parse_ext("n")?);
            Ok(Command::new(0))
        };
        let routes = [
            Route::blocking(note.clone()).in_order_by(|request| request.channel().id()),
            Route::new(async move |request| note(request)),
        ];
        for route in routes {
            let router = Router::new().hook(Arc::new(Fitful)).with(WORK, route);
            let server = serve(runtime, router);
            let mut peer = Raw::connect(server.local_addr());
            let requests = [calls(0..100), one_way(100..200), calls(200..300)];
            peer.0.write_all(&requests.concat()).unwrap();
            assert_eq!(ran.take_at(300), Vec::from_iter(0..300));
        }
    });
}

#[test]
fn a_hook_can_call_the_peer_on_the_connection_that_it_holds_up() {
    /// Has the peer echo the name of each stage that a `WORK` request passes.
    struct Asker(Record<String>);

    impl Asker {
        async fn ask(&self, channel: &Channel, code: i32, stage: &'static str) {
            if code == WORK {
                let reply = channel.call(echo(stage)).timeout(PATIENCE).await.unwrap();
                self.0.push(String::from_utf8_lossy(reply.body()).into());
            }
        }
    }

    impl Hook<RocketMq> for Asker {
        async fn before_send(&self, to: &Channel, request: &mut Command) -> Result<(), Command> {
            self.ask(to, request.code(), "send").await;
            Ok(())
        }

        async fn before_handle(&self, request: &mut Request) -> Result<(), Command> {
            self.ask(request.channel(), request.code(), "handle").await;
            Ok(())
        }

        async fn before_reply(&self, handled: &Handled<RocketMq>, _: &mut Command) {
            self.ask(&handled.channel, handled.route, "reply").await;
        }

        async fn after_reply(&self, from: &Channel, request: &Command, _: &mut Command) {
            self.ask(from, request.code(), "return").await;
        }
    }

    on_each_backend(|runtime| {
        let stages = Record::new();
        let router = echo_router().route(WORK, async |_| Ok(Command::new(7)));
        let router = router.hook(Arc::new(Asker(stages.clone())));
        let server = serve(runtime, router.clone());
        let client = builder(&server).router(router).build().unwrap();
        let call = || client.call(Command::new(WORK)).into_future();
        assert_eq!(block_on(call()).unwrap().code(), 7);
        assert_eq!(stages.take(), ["send", "handle", "reply", "return"]);

        for reply in block_on(join_all((0..20).map(|_| call()))) {
            assert_eq!(reply.unwrap().code(), 7);
        }
        assert_eq!(stages.len(), 80);
    });
}

#[test]
fn after_reply_can_log_in_while_before_send_waits_for_the_token() {
    struct Login(tokio::sync::RwLock<()>);

    impl Hook<RocketMq> for Login {
        async fn before_send(&self, _: &Channel, request: &mut Command) -> Result<(), Command> {
            if request.code() == WORK {
                drop(self.0.read().await);
            }
            Ok(())
        }

        async fn after_reply(&self, from: &Channel, request: &Command, _: &mut Command) {
            if request.code() == WORK {
                let _token = self.0.write().await;
                tokio::time::sleep(Duration::from_millis(20)).await;
                from.call(echo("login")).await.unwrap();
            }
        }
    }

    simulate(1, async |world| {
        let router = echo_router().route(WORK, async |_| Ok(Command::new(7)));
        let server = crate::kit::simulated(&world, Server::builder().router(router));
        let client = builder(&server).hook(Arc::new(Login(Default::default())));
        let client = client.build().unwrap();
        let call_after = async |wait| {
            tokio::time::sleep(Duration::from_millis(wait)).await;
            client.call(Command::new(WORK)).await.unwrap().code()
        };
        assert_eq!(join_all([0, 10].map(call_after)).await, [7, 7]);
    });
}

#[test]
fn client_hooks_run_once_each_in_order_and_can_keep_a_request_from_leaving() {
    on_each_backend(|runtime| {
        let ([a, b], steps) = tracers();
        let server = serve(runtime, echo_router());
        let client = builder(&server)
            .hook(a.clone())
            .hook(b)
            .hook(a)
            .build()
            .unwrap();
        let refused = client.call(echo("").with_ext("a send", "refuse")).wait();
        assert_eq!(
            (refused.unwrap().code(), steps.take()),
            (77, vec!["a send".into()])
        );
        assert!(
            client
                .call(echo("").with_ext("a send", "panic"))
                .wait()
                .is_err()
        );
        steps.take();

        assert_eq!(client.call(echo("")).wait().unwrap().remark(), Some("b"));
        assert_eq!(steps.take(), ["a send", "b send", "a return", "b return"]);
        let routes = server.metrics().routes;
        assert_eq!(routes.iter().map(|route| route.requests).sum::<u64>(), 1);
        client.send(echo("")).wait().unwrap();
        assert_eq!(steps.take(), ["a send", "b send"]);
    });
}

#[test]
fn a_clients_router_adds_its_hooks_and_yields_to_the_clients_protocol_settings() {
    simulate(0, async |world| {
        let ([a, b], steps) = tracers();
        let server = world.serve(echo_router()).endpoints();
        let tight = Router::new().hook(b).hook(a.clone());
        let tight = tight.protocol(RocketMq::new().max_frame(10));
        let builder = || {
            Client::builder()
                .runtime(world.runtime())
                .endpoints(server.clone())
        };

        let client = builder()
            .protocol(RocketMq::new())
            .hook(a)
            .router(tight.clone());
        client.build().unwrap().call(echo("")).await.unwrap();
        assert_eq!(steps.take()[..2], ["a send", "b send"]);

        let outcome = builder()
            .router(tight)
            .build()
            .unwrap()
            .call(echo(""))
            .await;
        assert_eq!(outcome.unwrap_err().kind(), CallErrorKind::TooLarge);
    });
}

#[test]
fn acl_lets_in_only_what_a_known_user_has_signed() {
    on_each_backend(|runtime| {
        let verifier = AclVerifier::new(|key| (key == "ak").then(|| "secret".into()));
        let router = Router::new()
            .hook(Arc::new(verifier))
            .route(WORK, async |request| {
                let user = request.extensions().get::<AclUser>().ok_or("no user")?;
                Ok(Command::new(0).with_remark(user.access_key()))
            });
        let server = serve(runtime, router);
        let request = || Command::new(WORK).with_ext("topic", "T").with_body("hi");
        let call = |signer: AclSigner| {
            let client = builder(&server).hook(Arc::new(signer)).build().unwrap();
            client.call(request()).wait().unwrap()
        };
        assert_eq!(call(AclSigner::new("ak", "secret")).remark(), Some("ak"));
        assert_eq!(
            call(AclSigner::new("ak", "secret").with_token("t")).code(),
            0
        );
        for (key, secret) in [("ak", "guess"), ("nobody", "secret"), ("nobody", "")] {
            assert_eq!(
                call(AclSigner::new(key, secret)).code(),
                code::NO_PERMISSION
            );
        }

        let code_of = |request| client_of(&server).call(request).wait().unwrap().code();
        let signed = || {
            request()
                .with_ext("AccessKey", "ak")
                .with_ext("Signature", "n1CW65WRNwRyw+mohHthuPSJUbE=")
        };
        assert_eq!(code_of(signed()), 0);
        for altered in [
            request(),
            signed().with_body("ho"),
            signed().with_ext("topic", "U"),
        ] {
            assert_eq!(code_of(altered), code::NO_PERMISSION);
        }
    });
}

fn builder(server: &Server) -> ringwire::ClientBuilder<RocketMq> {
    let client = Client::builder().runtime(server.runtime());
    client
        .endpoints([server.local_addr()])
        .configure(|it| it.calls.timeout = PATIENCE)
}

#[test]
fn acl_checks_a_large_request_like_a_small_one() {
    on_each_backend(|runtime| {
        let verifier = AclVerifier::new(|_| Some("secret".into()));
        let server = serve(runtime, echo_router().hook(Arc::new(verifier)));
        for (secret, code) in [("secret", 0), ("wrong", 16)] {
            let signer = Arc::new(AclSigner::new("ops", secret));
            let client = builder(&server).hook(signer).build().unwrap();
            let reply = client.call(echo(vec![7; 4 << 20])).wait().unwrap();
            assert_eq!(reply.code(), code);
        }
    });
}

#[test]
fn a_signer_reads_a_file_piece_by_piece_and_tells_if_it_is_short() {
    let content = crate::support::pattern(1, 600_000);
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&content).unwrap();
    let file = Arc::new(file);
    on_each_backend(|runtime| {
        let verifier = AclVerifier::new(|_| Some("secret".into()));
        let server = serve(runtime, echo_router().hook(Arc::new(verifier)));
        let signer = Arc::new(AclSigner::new("ops", "secret"));
        let client = builder(&server).hook(signer).build().unwrap();
        let [whole, short] = [600_000, 1 << 46].map(|end| {
            let mut body = ringwire::Body::new();
            body.push_file(file.clone(), 7..end);
            client.call(echo("").with_body(body)).wait().unwrap()
        });
        assert!(whole.body() == &content[7..]);
        crate::kit::assert_contains(short.remark().unwrap(), &["cannot sign", "ends before"]);
    });
}
