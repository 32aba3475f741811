//! Requests that their protocol finds slow are encoded off the core.

use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use futures_util::future::join_all;
use ringwire::rocketmq::{AclSigner, Command, Router};
use ringwire::{CallErrorKind, Channel, Client, Hook, Server, block_on, current_core};

use crate::support::altered::{Alteration, Altered};
use crate::support::*;

#[test]
fn only_a_slow_request_leaves_the_core_and_each_keeps_its_reply() {
    on_each_backend(|runtime| {
        let router = Router::new().fallback_fn(async |request| Ok(request.into_message()));
        let server = serve(runtime, router);
        let client = Client::<Noting>::builder().runtime(runtime);
        let client = client.endpoints([server.local_addr()]).build().unwrap();
        let call = |code| client.call(Command::new(code)).timeout(PATIENCE);

        let error = call(FAULTY).wait().unwrap_err();
        assert_eq!(error.kind(), CallErrorKind::NotSent, "{error}");
        let replies = block_on(join_all((100..300).map(|code| call(code).into_future())));
        for (code, reply) in (100..).zip(replies.into_iter().map(Result::unwrap)) {
            let seen = (reply.code(), reply.parse_ext("on_core").unwrap());
            assert_eq!(seen, (code, code % 3 != 0));
        }
    });
}

#[test]
fn a_hooks_call_gets_the_room_of_a_request_that_is_being_encoded() {
    struct Asks(OnceLock<Client<Noting>>);

    impl Hook<Noting> for Asks {
        async fn before_send(&self, _: &Channel, request: &mut Command) -> Result<(), Command> {
            if request.code() == 101 {
                self.0.get().unwrap().call(Command::new(100)).await.unwrap();
            }
            Ok(())
        }
    }

    on_each_backend_with(
        |it| it.cores = 1,
        |runtime| {
            let server = serve(
                runtime,
                Router::new().fallback_fn(async |_| Ok(Command::new(0))),
            );
            let hook = Arc::new(Asks(OnceLock::new()));
            let client = Client::builder().runtime(runtime).hook(hook.clone());
            let client =
                client.configure(|it| (it.calls.max_calls, it.calls.timeout) = (1, PATIENCE));
            let client = client.endpoints([server.local_addr()]).build().unwrap();
            hook.0.set(client.clone()).unwrap();
            client.call(Command::new(100)).wait().unwrap();
            let calls = [102, 101].map(|code| client.call(Command::new(code)).into_future());
            let outcomes = block_on(runtime.spawn(0, async || join_all(calls).await)).unwrap();
            assert!(outcomes.iter().all(Result::is_ok), "{outcomes:?}");
            block_on(client.close());
        },
    );
}

#[test]
fn only_a_large_request_is_signed_off_the_core() {
    let server = Server::builder().router(echo_router());
    let server = server.bind("127.0.0.1:0").unwrap().start().unwrap();
    let client = ringwire::rocketmq::Client::new(server.advertised_addr()).unwrap();
    block_on(client.connect()).unwrap();
    let (signer, channel) = (AclSigner::new("ops", "secret"), client.channels().remove(0));
    let is_signed_at_once = |len| {
        let mut request = Command::new(1).with_body(vec![7; len]);
        let signing = signer.before_send(&channel, &mut request);
        signing.now_or_never().is_some()
    };
    assert!(is_signed_at_once(1 << 10));
    // The other thread can be done before this one looks.
    eventually("it waits", || !is_signed_at_once(8 << 20));
}

/// RocketMQ, where each request says where it was encoded, and every third code is slow.
type Noting = Altered<Notes>;

#[derive(Default)]
struct Notes;

impl Alteration for Notes {
    fn is_slow_to_encode(request: &Command) -> bool {
        request.code() % 3 == 0
    }

    fn encodes_request(&self, request: Command) -> Command {
        assert_ne!(request.code(), FAULTY, "on purpose");
        request.with_ext("on_core", current_core().is_some())
    }
}

/// Its encoding panics.
const FAULTY: i32 = 99;
