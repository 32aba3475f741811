//! Requests that their protocol finds slow are encoded off the core.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures_util::future::join_all;
use ringwire::protocol::{BadFrame, Extent, Frame, Output, Protocol, Refusal};
use ringwire::rocketmq::{Command, RocketMq, Router, Ticket};
use ringwire::{CallErrorKind, Channel, Client, Hook, block_on, current_core};

use crate::support::{PATIENCE, on_each_backend, on_each_backend_with, serve};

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

/// RocketMQ, where each request says where it was encoded, and every third code is slow.
#[derive(Default)]
struct Noting(RocketMq);

impl Protocol for Noting {
    const NAME: &'static str = "noting";
    const MAX_ID: u64 = RocketMq::MAX_ID;

    type Request = Command;
    type Reply = Command;
    type Route = i32;
    type Ticket = Ticket;

    fn is_slow_to_encode_request(request: &Command) -> bool {
        request.code() % 3 == 0
    }

    fn encode_request(
        &self,
        id: u64,
        oneway: bool,
        request: &Command,
        output: &mut Output,
    ) -> Result<(), BadFrame> {
        assert_ne!(request.code(), FAULTY, "on purpose");
        let request = request
            .clone()
            .with_ext("on_core", current_core().is_some());
        self.0.encode_request(id, oneway, &request, output)
    }

    fn recognizes(head: &[u8]) -> Option<bool> {
        RocketMq::recognizes(head)
    }

    fn measure(&self, head: &[u8]) -> Result<Extent<Self>, BadFrame> {
        Ok(match self.0.measure(head)? {
            Extent::Known(len) => Extent::Known(len),
            _ => Extent::Unknown,
        })
    }

    fn decode(&self, frame: Bytes) -> Result<Frame<Self>, BadFrame> {
        Ok(match self.0.decode(frame)? {
            Frame::Reply { id, reply } => Frame::Reply { id, reply },
            _ => Frame::Ignored,
        })
    }

    fn encode_reply(
        &self,
        ticket: Ticket,
        reply: &Command,
        output: &mut Output,
    ) -> Result<(), BadFrame> {
        self.0.encode_reply(ticket, reply, output)
    }

    fn route(request: &Command) -> &i32 {
        RocketMq::route(request)
    }

    fn weight(request: &Command) -> usize {
        RocketMq::weight(request)
    }

    fn refusal(&self, refusal: Refusal, detail: &str) -> Command {
        self.0.refusal(refusal, detail)
    }
}

/// Its encoding panics.
const FAULTY: i32 = 99;
