//! The thread of each cell of the dispatch table.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::TcpListener;

use ringwire::protocol::{Frame, Output, Protocol};
use ringwire::rocketmq::{Client, Command, RocketMq, Router};
use ringwire::{Channel, Dispatch, Event, Pool, PoolSettings, Route, Runtime, Server};

use crate::kit::{Record, WORK, name_of};
use crate::support::{PATIENCE, Raw, on_each_backend, start};

/// The mode, and the threads of connects and closes, requests, callbacks and errors.
const TABLE: [(Option<Dispatch>, [&str; 4]); 6] = [
    (None, ["events", "worker", "worker", "events"]),
    (Some(Dispatch::All), ["worker"; 4]),
    (Some(Dispatch::Direct), ["core"; 4]),
    (
        Some(Dispatch::Message),
        ["core", "worker", "worker", "core"],
    ),
    (
        Some(Dispatch::Execution),
        ["core", "worker", "core", "core"],
    ),
    (
        Some(Dispatch::Connection),
        ["events", "worker", "worker", "worker"],
    ),
];
const ASYNC: i32 = 7;
const PLACED: i32 = 8;

#[test]
fn a_server_runs_each_kind_of_code_where_its_mode_says() {
    for_each_mode(|runtime, mode, probe| {
        let server = Server::builder()
            .router(probe.routes(Router::new()))
            .configure(|settings| settings.dispatch = mode)
            .on_event(probe.on_event())
            .on_sent(probe.on_sent());
        let server = start(runtime, server);
        probe.exercise(Raw::connect(server.local_addr()), || server.channels());
    });
}

#[test]
fn a_client_runs_each_kind_of_code_where_its_mode_says() {
    for_each_mode(|runtime, mode, probe| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = Client::builder()
            .runtime(runtime)
            .endpoints([listener.local_addr().unwrap()])
            .router(probe.routes(Router::new()))
            .configure(|settings| (settings.dispatch, settings.reconnect) = (mode, false))
            .on_event(probe.on_event())
            .on_sent(probe.on_sent())
            .build()
            .unwrap();
        ringwire::block_on(client.connect()).unwrap();
        probe.exercise(Raw::over(listener.accept().unwrap().0), || {
            client.channels()
        });
    });
}

fn for_each_mode(test: impl Fn(&Runtime, Option<Dispatch>, &Probe)) {
    on_each_backend(|runtime| {
        for (mode, [lifecycle, request, callback, error]) in TABLE {
            let probe = Probe(Record::new(), Record::new());
            test(runtime, mode, &probe);
            let seen: BTreeMap<_, _> = probe.0.take().into_iter().collect();
            let expected = [
                ("connected", lifecycle),
                ("closed", lifecycle),
                ("request", request),
                ("callback", callback),
                ("error", error),
                ("sent", "core"),
                ("async", "core"),
                ("placed", "own"),
            ];
            assert_eq!(seen, expected.into(), "{mode:?}");
        }
    });
}

/// What ran on which thread, and what the test waits for.
#[derive(Clone)]
struct Probe(Record<(&'static str, &'static str)>, Record<()>);

impl Probe {
    fn note(&self, what: &'static str) -> Command {
        let thread = std::thread::current();
        let name = thread.name().unwrap();
        let mut kinds = ["own", "core", "events", "worker"].into_iter();
        let kind = kinds.find(|kind| name.contains(kind));
        self.0.push((what, kind.unwrap_or("another")));
        if matches!(what, "callback" | "closed") {
            self.1.push(());
        }
        Command::new(0)
    }

    fn routes(&self, router: Router) -> Router {
        let [a, b, c] = [self.clone(), self.clone(), self.clone()];
        let own = Pool::new("own", PoolSettings::fixed(1)).unwrap();
        router
            .with(WORK, Route::blocking(move |_| Ok(a.note("request"))))
            .with(
                PLACED,
                Route::blocking(move |_| Ok(b.note("placed"))).on(&own),
            )
            .route(ASYNC, async move |_| Ok(c.note("async")))
    }

    fn on_event(&self) -> impl Fn(&Channel, Event) + use<> {
        let probe = self.clone();
        move |_, event| _ = probe.note(name_of(&event))
    }

    fn on_sent(&self) -> impl Fn(&Channel, usize) + use<> {
        let probe = self.clone();
        move |_, _| _ = probe.note("sent")
    }

    /// Has `peer` send requests, answer a call, and end with something that is no frame.
    fn exercise(&self, mut peer: Raw, channels: impl Fn() -> Vec<Channel>) {
        for code in [WORK, ASYNC, PLACED] {
            assert_eq!(peer.call(&Command::new(code)).code(), 0);
        }
        let probe = self.clone();
        let call = channels()[0].call(Command::new(WORK)).timeout(PATIENCE);
        call.then(move |reply| _ = reply.map(|_| probe.note("callback")))
            .unwrap();
        let Ok(Frame::Request { ticket, .. }) = peer.frame() else {
            panic!("expected a request");
        };
        let mut output = Output::new();
        RocketMq::new()
            .encode_reply(ticket, &Command::new(0), &mut output)
            .unwrap();
        peer.0.write_all(&output.into_bytes().unwrap()).unwrap();
        self.1.take_at(1);
        peer.0.write_all(&[0xff; 8]).unwrap();
        self.1.take_at(1);
    }
}
