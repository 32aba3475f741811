//! Traffic between the server and ringwire's own clients, in both directions.

use std::cell::Cell;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{join, join_all};
use ringwire::rocketmq::{Client, RocketMq};
use ringwire::{Call, CallError, CallErrorKind, Channel};
use tokio::time::{Instant, sleep, timeout};

use crate::application::{self, sometimes_panic};
use crate::dice::{one_in, pick, up_to};
use crate::ledger::{self, Conditions, End, Outcome, saw};
use crate::spec::{Code, Spec};
use crate::system::{MAX_CALLS, PATIENCE, System};

/// What requests are made on.
pub enum Handle<'a> {
    Client(&'a Client),
    /// The server's end of a client's connection.
    Channel(Channel),
}

impl<'a> Handle<'a> {
    pub fn any(system: &'a System) -> Self {
        let client = system.any_client();
        let backwards = fastrand::choice(system.channels_to(client)).filter(|_| one_in(3));
        backwards.map_or(Self::Client(client), Self::Channel)
    }

    fn prepare(&self, spec: Spec) -> (usize, Call<RocketMq, Outcome>) {
        let (number, mut request) = ledger::open(spec);
        request.set_body(application::body(number));
        if let Self::Channel(channel) = self {
            ledger::set_end(number, End::of(channel).opposite());
        }
        let replied = move |reply: Result<_, CallError>| {
            reply.map_or_else(Outcome::of_error, |it| Outcome::of_reply(number, &it))
        };
        let written = |sent: Result<(), CallError>| {
            sent.map_or_else(Outcome::of_error, |()| Outcome::Written)
        };
        let call = match (self, spec.oneway) {
            (Self::Client(client), false) => client.call(request).map(replied),
            (Self::Client(client), true) => client.send(request).map(written),
            (Self::Channel(channel), false) => channel.call(request).map(replied),
            (Self::Channel(channel), true) => channel.send(request).map(written),
        };
        (number, call)
    }

    async fn call(&self, spec: Spec) -> Outcome {
        let (number, call) = self.prepare(spec);
        let outcome = call.await;
        ledger::close(number, outcome);
        outcome
    }

    fn forget(&self, spec: Spec) -> bool {
        let (number, call) = self.prepare(spec);
        let outcome = call.forget().map_or(Outcome::NoRoom, |()| Outcome::Queued);
        ledger::close(number, outcome);
        outcome == Outcome::Queued
    }
}

/// Makes one request of any kind and size, in any way, and often with too little time.
pub async fn make_request(handle: Handle<'_>) {
    let size = fastrand::usize(..pick([50, 50, 50, 5000, 100_000]));
    let (number, call) = handle.prepare(Spec::any(one_in(5)).size(size));
    let (start, limit) = (Instant::now(), pick([up_to(30), up_to(300), PATIENCE]));
    let call = call.timeout(limit).map(move |outcome| {
        assert!(
            start.elapsed() <= limit + LATENESS,
            "{number} outlived its deadline"
        );
        match outcome {
            Outcome::Failed { kind, may_have_run }
                if start.elapsed() >= limit && limit < PATIENCE =>
            {
                saw("a call timed out", kind == CallErrorKind::TimedOut);
                saw(
                    "a call found no room in time",
                    kind == CallErrorKind::TooManyRequests,
                );
                Outcome::Expired { may_have_run }
            }
            other => other,
        }
    });
    match fastrand::u8(..4) {
        0 => {
            let outcome = timeout(up_to(20), call).await;
            ledger::close(number, outcome.unwrap_or(Outcome::Abandoned));
        }
        1 => call_back(number, call),
        _ => ledger::close(number, call.await),
    }
}

/// Makes one-way requests in bursts without waiting for any, with a few calls among them.
pub async fn flood(handle: Handle<'_>) {
    let size = pick([50, 3000]);
    for _ in 0..fastrand::usize(20..100) {
        let spec = Spec::any(!one_in(10)).size(size);
        if one_in(2) {
            handle.forget(spec);
        } else {
            let (number, call) = handle.prepare(spec);
            call_back(number, call);
        }
        if one_in(20) {
            sleep(up_to(10)).await;
        }
    }
}

/// Both ends of one connection flood each other, so that each may pause while the other has.
pub async fn flood_both_ways(system: &System) {
    let client = system.any_client();
    _ = client.connect().await;
    sleep(up_to(5)).await;
    let channels = system.channels_to(client);
    saw("both ends flooded", !channels.is_empty());
    let handles = channels.into_iter().map(Handle::Channel);
    join_all(handles.chain([Handle::Client(client)]).map(flood)).await;
}

/// A new client makes its requests before it has a connection, and closes at once.
pub async fn send_and_close(system: &System) {
    let client = system.new_client();
    for _ in 0..fastrand::usize(1..40) {
        Handle::Client(&client).forget(Spec::any(true));
    }
    client.close().await;
}

/// Has a client with the default settings make one modest call after another, until `others` end.
pub async fn stand_by(system: &System, others: impl Future<Output = ()>) {
    let client = Client::builder().runtime(system.server.runtime());
    let client = client
        .endpoints([system.server.local_addr()])
        .build()
        .unwrap();
    let call = async || {
        let spec = Spec::call(pick([Code::Async, Code::Store]));
        let outcome = Handle::Client(&client).call(spec).await;
        assert!(
            outcome == Outcome::Echoed || ledger::conditions() == Conditions::Lossy,
            "promise 6: the bystander's call ended as {outcome:?}"
        );
    };
    let have_ended = Cell::new(false);
    let calls = async {
        while !have_ended.get() {
            call().await;
            sleep(up_to(200)).await;
        }
    };
    join(calls, others.map(|()| have_ended.set(true))).await;
    // What the others have left behind is still there.
    call().await;
    client.close().await;
}

/// As many calls as the limit allows are admitted at once, and all of them succeed.
pub async fn assert_all_permits_work(client: &Client) {
    let (handle, spec) = (Handle::Client(client), Spec::call(Code::Async));
    let admitted = (0..=MAX_CALLS).take_while(|_| handle.forget(spec));
    assert_eq!(admitted.count(), MAX_CALLS);
    let outcomes = join_all((0..MAX_CALLS).map(|_| handle.call(spec))).await;
    assert_eq!(outcomes, [Outcome::Echoed; MAX_CALLS]);
}

fn call_back(number: usize, call: Call<RocketMq, Outcome>) {
    let accepted = call.then(move |outcome| {
        ledger::close(number, outcome);
        sometimes_panic("a callback panicked");
    });
    if accepted.is_err() {
        ledger::close(number, Outcome::NoRoom);
    }
}

/// How long after its deadline a call may end. A callback may have to queue for a worker.
const LATENESS: Duration = Duration::from_millis(30);
