//! One run: calls both ways under faults, then a calm in which everything must come back.

use std::sync::LazyLock;
use std::time::Duration;

use futures_util::future::join_all;
use ringwire::rocketmq::{Client, Command, Header, Request, Responder, RocketMq, Router};
use ringwire::testing::{Faults, World};
use ringwire::{Call, CallError, CallSettings, ConnectionSettings, Dispatch, Metrics};
use ringwire::{Channel, Event, Pool, PoolSettings, Route, Server};
use tokio::time::{Instant, sleep, timeout};

use crate::ledger::{Ledger, Outcome, Tally};
use crate::support::{ECHO, start};

const SLOW: i32 = 1;
const FORGOTTEN: i32 = 2;
const CROWDED: i32 = 3;

const MAX_CALLS: usize = 4;

pub struct Report {
    pub tally: Tally,
    /// What happened to calls and connections, in order, each with its time.
    pub history: Vec<String>,
}

pub async fn run(world: World) -> Report {
    let ledger = Ledger::new();
    let (server, clients) = build(&world, &ledger);

    world.set_faults(faults());
    let calls = (0..fastrand::usize(4..20)).map(async |_| {
        sleep(up_to(50)).await;
        let client = &clients[fastrand::usize(..clients.len())];
        make_call(&ledger, &server, client).await;
    });
    tokio::join!(join_all(calls), disturb(&world, &server));

    world.set_faults(Faults::default());
    sleep(Duration::from_secs(6)).await;
    let tally = ledger.audit();
    for client in &clients {
        assert_settled(&client.metrics());
        assert_all_permits_work(&ledger, client).await;
    }
    sleep(Duration::from_secs(1)).await;
    assert_settled(&server.metrics());

    server.stop().await;
    join_all(clients.iter().map(Client::close)).await;
    sleep(Duration::from_secs(3)).await;
    let core = &server.metrics().cores[0];
    let buffers = [
        core.receiving_buffer_bytes,
        core.pinned_buffer_bytes,
        core.idle_buffer_bytes,
    ];
    assert_eq!((core.connections, buffers), (0, [0; 3]));
    let history = ledger.history();
    Report { tally, history }
}

fn build(world: &World, ledger: &Ledger) -> (Server, Vec<Client>) {
    let (mut connection, mut calls) = (ConnectionSettings::default(), CallSettings::default());
    connection.high_watermark = pick([100, 10_000, 1 << 20]);
    connection.low_watermark = connection.high_watermark / 4;
    connection.max_unanswered = pick([MAX_CALLS, 1000]);
    (calls.max_calls, calls.max_oneway) = (MAX_CALLS, 2);

    let server = Server::builder()
        .router(router(ledger))
        .on_event(listener(ledger))
        .configure(|settings| {
            (settings.connection, settings.calls) = (connection.clone(), calls.clone());
            // A callback on a worker thread would race with the core, and the seed would not replay.
            settings.dispatch = Some(Dispatch::Direct);
        });
    let server = start(world.runtime(), server);
    let client = |_| {
        let client = Client::builder()
            .runtime(world.runtime())
            .on_event(listener(ledger))
            .router(router(ledger));
        let client = client.protocol(RocketMq::new().header(pick([Header::Json, Header::Binary])));
        let client = client
            .endpoints([server.local_addr()])
            .configure(|settings| {
                (settings.connection, settings.calls) = (connection.clone(), calls.clone());
                (settings.connections, settings.dispatch) = (pick([1, 2]), Some(Dispatch::Direct));
            });
        client.build().unwrap()
    };
    let clients = (0..pick([1, 2])).map(client).collect();
    (server, clients)
}

fn listener(ledger: &Ledger) -> impl Fn(&Channel, Event) + use<> {
    let ledger = ledger.clone();
    move |channel, event| {
        let (local, peer) = (channel.local_addr(), channel.peer_addr());
        ledger.note(format_args!("{local} to {peer}: {event:?}"));
    }
}

fn router(ledger: &Ledger) -> Router {
    let [at_once, slow, forgotten, crowded] = [(); 4].map(|()| ledger.clone());
    let forget = async move |request: Request, _: Responder| {
        forgotten.run(&request);
        sleep(up_to(20)).await;
    };
    Router::new()
        .route(ECHO, async move |request| Ok(at_once.run(&request)))
        .route(SLOW, async move |request| {
            let reply = slow.run(&request);
            sleep(up_to(60)).await;
            Ok(reply)
        })
        .with(FORGOTTEN, Route::deferred(forget))
        .with(
            CROWDED,
            Route::blocking(move |request: Request| Ok(crowded.run(&request))).on(&FULL_POOL),
        )
}

/// Its one thread is stuck for good. The job comes from outside, or it would hold a run's clock.
static FULL_POOL: LazyLock<Pool> = LazyLock::new(|| {
    let fill = || {
        let pool = Pool::new("full", PoolSettings::limited(1)).unwrap();
        drop(pool.run(|| {
            loop {
                std::thread::park()
            }
        }));
        pool
    };
    std::thread::spawn(fill).join().unwrap()
});

fn faults() -> Faults {
    let mut faults = Faults::default();
    faults.short_write = pick([0.0, 0.5, 0.9]);
    (faults.delay, faults.max_delay) = (pick([0.0, 0.1, 0.5]), up_to(20));
    faults.reset = pick([0.0, 0.0, 0.005, 0.05]);
    faults
}

/// Cuts the network for a while, or closes the server's connections, or neither.
async fn disturb(world: &World, server: &Server) {
    sleep(up_to(50)).await;
    match fastrand::u8(..4) {
        0 => {
            world.set_reachable(server.local_addr(), false);
            sleep(up_to(100)).await;
            world.set_reachable(server.local_addr(), true);
        }
        1 => server.channels().iter().for_each(|channel| channel.close()),
        _ => {}
    }
}

async fn make_call(ledger: &Ledger, server: &Server, client: &Client) {
    let code = pick([ECHO, ECHO, ECHO, SLOW, SLOW, SLOW, FORGOTTEN, CROWDED]);
    let (number, request) = ledger.open(code, fastrand::usize(..pick([50, 50, 50, 5000, 100_000])));
    let backwards = fastrand::choice(server.channels()).filter(|_| fastrand::u8(..3) == 0);
    let replied =
        |outcome: Result<Command, CallError>| outcome.map_or_else(Outcome::Error, Outcome::Reply);
    let written =
        |outcome: Result<(), CallError>| outcome.map_or_else(Outcome::Error, |()| Outcome::Written);
    let call: Call<RocketMq, Outcome> = match (backwards, code != CROWDED && fastrand::u8(..5) == 0)
    {
        (None, false) => client.call(request).map(replied),
        (None, true) => client.send(request).map(written),
        (Some(channel), false) => channel.call(request).map(replied),
        (Some(channel), true) => channel.send(request).map(written),
    };

    let limit = up_to(pick([30, 300]));
    let (call, latest) = (call.timeout(limit), limit + LATENESS);
    let outcome = match fastrand::u8(..4) {
        0 => timeout(up_to(20), call).await.unwrap_or(Outcome::Dropped),
        1 => {
            let (ledger, start) = (ledger.clone(), Instant::now());
            // One that comes too late leaves its call without an outcome.
            let record = move |outcome| {
                _ = (start.elapsed() <= latest).then(|| ledger.close(number, outcome))
            };
            match call.then(record) {
                Ok(()) => return,
                Err(error) => Outcome::Error(error),
            }
        }
        _ => timeout(latest, call)
            .await
            .expect("a call outlived its deadline"),
    };
    ledger.close(number, outcome);
}

/// As many calls as the limit allows are admitted at once, and all of them succeed.
async fn assert_all_permits_work(ledger: &Ledger, client: &Client) {
    let admit = |_: &usize| client.call(ledger.open(ECHO, 100).1).forget().is_ok();
    assert_eq!((0..=MAX_CALLS).take_while(admit).count(), MAX_CALLS);
    let calls = (0..MAX_CALLS).map(|_| client.call(ledger.open(ECHO, 100).1).into_future());
    for outcome in join_all(calls).await {
        assert_eq!(outcome.expect("a call failed in the calm").code(), 0);
    }
}

#[track_caller]
fn assert_settled(metrics: &Metrics) {
    let core = &metrics.cores[0];
    let held = [
        core.pending_calls,
        core.unanswered_requests,
        metrics.memory_bytes,
    ];
    assert_eq!(held, [0; 3], "pending calls, unanswered requests and bytes");
}

fn pick<T, const N: usize>(choices: [T; N]) -> T {
    fastrand::choice(choices).unwrap()
}

fn up_to(millis: u64) -> Duration {
    Duration::from_millis(fastrand::u64(..=millis))
}

/// How long after its deadline a call may end.
const LATENESS: Duration = Duration::from_millis(10);
