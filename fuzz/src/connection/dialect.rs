//! What the scenes need to know about each protocol.

use std::time::Duration;

use ringwire::dubbo::{self, Dubbo, Invocation, Method, Reply, Service};
use ringwire::java::Value;
use ringwire::protocol::Protocol;
use ringwire::rocketmq::{self, Command, RocketMq};
use ringwire::{Route, Router};
use tokio::time::sleep;

use super::script::Setup;
use crate::java;

pub(super) trait Dialect: Protocol {
    fn codec(setup: Setup) -> Self;

    /// Routes that answer at once, late, at length and not at all.
    fn router(setup: Setup) -> Router<Self>;

    /// A request that [`Self::router`] answers with an echo.
    fn hello() -> Self::Request;

    fn is_echo(reply: &Self::Reply) -> bool;

    fn id(ticket: Self::Ticket) -> u64;

    /// The id in the answer to a heartbeat, which the codec does not give away.
    fn heartbeat_id(_frame: &[u8]) -> Option<u64> {
        None
    }
}

impl Dialect for RocketMq {
    fn codec(setup: Setup) -> Self {
        Self::new().max_frame(frame_limit(setup))
    }

    fn router(setup: Setup) -> Router<Self> {
        let echo = |request: rocketmq::Request| Ok(request.into_message().with_code(0));
        Router::new()
            .protocol(Self::codec(setup))
            .route(1, async move |request| echo(request))
            .route(2, async move |request| {
                let request = request.detach();
                sleep(LATE).await;
                echo(request)
            })
            .route(3, async |request| {
                let len = request.parse_ext::<u16>("len")?;
                Ok(Command::new(0).with_body(vec![0; len.into()]))
            })
            .route(4, async |request| {
                Ok(request.channel().call(Self::hello()).timeout(LATE).await?)
            })
            .with(5, Route::blocking(echo))
            .with(6, Route::deferred(async |_, _| sleep(LATE).await))
    }

    fn hello() -> Command {
        Command::new(1).with_body("hello")
    }

    fn is_echo(reply: &Command) -> bool {
        (reply.code(), reply.body()) == (0, b"hello")
    }

    fn id(ticket: rocketmq::Ticket) -> u64 {
        ticket.id()
    }
}

impl Dialect for Dubbo {
    fn codec(setup: Setup) -> Self {
        Self::new()
            .max_frame(frame_limit(setup))
            .limits(java::limits())
    }

    fn router(setup: Setup) -> Router<Self> {
        let add = |a: i32, b: i32| Ok(a.checked_add(b).ok_or("overflow")?);
        let service = Service::new("peer.Shop")
            .method("markUp", async |item: Value| Ok(item))
            .method("note", async |text: String| {
                sleep(LATE).await;
                Ok(text)
            })
            .method("fill", async |len: u16| Ok("x".repeat(len.into())))
            .with("add", Method::blocking(add));
        Router::from(service).protocol(Self::codec(setup))
    }

    fn hello() -> Invocation {
        crate::dubbo::hello()
    }

    fn is_echo(reply: &Reply) -> bool {
        reply
            .value()
            .is_ok_and(|value| value.as_str() == Some("hello"))
    }

    fn id(ticket: dubbo::Ticket) -> u64 {
        ticket.id()
    }

    fn heartbeat_id(frame: &[u8]) -> Option<u64> {
        let is_event_reply = frame[2] & 0xa0 == 0x20;
        is_event_reply.then(|| u64::from_be_bytes(frame[4..12].try_into().unwrap()))
    }
}

fn frame_limit(setup: Setup) -> usize {
    if setup.has(Setup::TIGHT) {
        512
    } else {
        1 << 20
    }
}

const LATE: Duration = Duration::from_millis(100);
