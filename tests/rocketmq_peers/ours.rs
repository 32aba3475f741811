//! Our side, which serves what `End.java` serves.

use std::net::SocketAddr;
use std::sync::mpsc::{self, Receiver};

use ringwire::rocketmq::{Client, Command, Request, Responder, RocketMq, Router};
use ringwire::{ClientBuilder, Route, Runtime};

use crate::support::PATIENCE;
use crate::{FAIL, MIRROR, REJECT};

/// Is left for the scenario to answer.
pub const PARK: i32 = 9004;
/// Makes the handler panic.
pub const PANIC: i32 = 9005;

/// What the routes have been asked.
pub struct Inbox {
    mirrored: Receiver<Request>,
    parked: Receiver<(Request, Responder)>,
}

impl Inbox {
    #[track_caller]
    pub fn mirrored(&self) -> Request {
        self.mirrored.recv_timeout(PATIENCE).unwrap()
    }

    #[track_caller]
    pub fn parked(&self) -> (Request, Responder) {
        self.parked.recv_timeout(PATIENCE).unwrap()
    }

    pub fn is_empty(&self) -> bool {
        self.mirrored.try_recv().is_err()
    }
}

pub fn router() -> (Router, Inbox) {
    let (note, mirrored) = mpsc::channel();
    let (park, parked) = mpsc::channel();
    let router = Router::new()
        .route(MIRROR, async move |request| {
            let reply = mirror(&request);
            _ = note.send(request);
            Ok(reply)
        })
        .route(FAIL, async |request| {
            Err(request.remark().unwrap_or_default().into())
        })
        .route(PANIC, async |_| panic!("a handler's panic"))
        .with(
            REJECT,
            Route::new(async |_| Ok(Command::new(0))).reject_if(|_| true),
        )
        .with(
            PARK,
            Route::deferred(async move |request, responder| _ = park.send((request, responder))),
        );
    (router, Inbox { mirrored, parked })
}

pub fn mirror(request: &Command) -> Command {
    request.clone().with_code(0)
}

pub fn client(runtime: &Runtime, address: SocketAddr) -> ClientBuilder<RocketMq> {
    let client = Client::builder().runtime(runtime).endpoints([address]);
    client.configure(|settings| {
        (settings.calls.timeout, settings.connect_timeout) = (PATIENCE, PATIENCE);
    })
}
