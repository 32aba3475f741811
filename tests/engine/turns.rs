//! Many pieces of work that fall due together, each of a millisecond, do not keep a core from its sockets.

use std::io::Write;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, mpsc};

use ringwire::rocketmq::Command;
use ringwire::{Client, Handled, Hook, Route, Router, Runtime, Server, block_on};
use tokio::sync::watch;

use crate::fixtures::{millis, one_core};
use crate::support::altered::{Alteration, Altered};
use crate::support::*;

#[test]
fn handlers_that_are_woken_together_give_way() {
    gives_way(|runtime, work| {
        let (go, goes) = watch::channel(false);
        let server = serve(
            runtime,
            Router::new().fallback_fn(async move |_| {
                goes.clone().wait_for(|go| *go).await?;
                work.run();
                Ok(Command::new(0))
            }),
        );
        let peer = ask_many(&server);
        eventually("all wait", || go.receiver_count() == 1 + PIECES);
        block_on(runtime.spawn(0, async move || go.send_replace(true)));
        (server, peer)
    });
}

#[test]
fn late_replies_give_way_and_keep_their_order() {
    gives_way(|runtime, work| {
        let (park, parked) = mpsc::channel();
        let park = Route::deferred(async move |_, responder| _ = park.send(responder));
        let server = start(
            runtime,
            Server::builder().router(slow_router(work).with(1, park)),
        );
        let mut peer = ask_many(&server);
        let parked = Vec::from_iter(parked.iter().take(PIECES));
        runtime.spawn(0, async move || {
            let channel = parked[0].channel().clone();
            parked.into_iter().for_each(|it| it.reply(large()));
            channel.close();
        });
        assert!((0..PIECES as u64).all(|id| peer.reply().0 == id));
        assert!(peer.sees_close());
    });
}

#[test]
fn replies_that_were_held_behind_another_give_way() {
    struct HoldsFirst(AtomicUsize, watch::Sender<bool>);

    impl Hook<Altered<Work>> for HoldsFirst {
        async fn before_reply(&self, _: &Handled<Altered<Work>>, _: &mut Command) {
            match self.0.fetch_add(1, SeqCst) {
                0 => _ = self.1.subscribe().wait_for(|go| *go).await,
                earlier => _ = self.1.send_replace(earlier == PIECES - 1),
            }
        }
    }

    gives_way(|runtime, work| {
        let hook = Arc::new(HoldsFirst(AtomicUsize::new(0), watch::Sender::new(false)));
        let router = slow_router(work).hook(hook).route(1, async |_| Ok(large()));
        let server = Server::builder().router(router);
        let server = server.configure(|it| it.connection.high_watermark = 16 << 20);
        let server = start(runtime, server);
        let mut peer = ask_many(&server);
        assert!((0..PIECES as u64).all(|id| peer.reply().0 == id));
    });
}

#[test]
fn no_call_is_refused_for_replies_that_only_wait_for_the_next_turn() {
    struct Idle;

    impl Hook<Altered<Work>> for Idle {}

    gives_way(|runtime, work| {
        let router = slow_router(work).hook(Arc::new(Idle));
        let server = Server::builder().router(router.route(1, async |_| Ok(large())));
        let server = server.configure(|it| it.connection.max_unanswered = 4);
        let server = start(runtime, server);
        let mut peer = ask_many(&server);
        assert!((0..PIECES).all(|_| peer.reply().1.code() == 0));
    });
}

#[test]
fn calls_give_way() {
    gives_way(|runtime, work| {
        let server = serve(runtime, echo_router());
        let client = Client::builder().runtime(runtime);
        let client = client.protocol(Altered(work, Default::default()));
        let client = client.configure(|it| it.calls.timeout = PATIENCE);
        let client = client.endpoints([server.local_addr()]).build().unwrap();
        block_on(client.connect()).unwrap();
        let sender = client.clone();
        runtime.spawn(0, async move || {
            (0..PIECES).for_each(|_| sender.send(large()).forget().unwrap());
        });
        (server, client)
    });
}

/// Neither the core's loop nor the task has worked for long when it hands over to the other.
#[test]
fn a_task_that_trades_wake_ups_with_its_core_gives_way() {
    gives_way(|runtime, work| {
        let router = ringwire::rocketmq::Router::new().fallback_fn(async move |request| {
            for _ in 0..PIECES {
                work.run();
                request.channel().send(Command::new(1)).await?;
            }
            Ok(Command::new(0))
        });
        let server = serve(runtime, router);
        let mut peer = Raw::connect(server.local_addr());
        peer.request(0, &Command::new(1));
        (server, peer)
    });
}

/// Has `cause` set off all the pieces. The first sends a request to another server on the same core.
fn gives_way<T>(cause: impl Fn(&Runtime, Work) -> T) {
    on_each_backend_with(one_core, |runtime| {
        let work = Work::default();
        let done = work.done.clone();
        let other = ringwire::rocketmq::Router::new();
        let other = other.fallback_fn(async move |_| Ok(Command::new(done.load(SeqCst) as i32)));
        let other = serve(runtime, other);
        let mut asker = Raw::connect(other.local_addr());
        asker.call(&Command::new(1));
        *work.asker.lock().unwrap() = Some(Raw(asker.0.try_clone().unwrap()));

        let _running = cause(runtime, work.clone());
        let ahead = asker.reply().1.code() as usize;
        assert!(ahead < PIECES * 3 / 10, "it waited for {ahead}");
        eventually("all are done", || work.done.load(SeqCst) == PIECES);
    });
}

#[derive(Clone, Default)]
struct Work {
    done: Arc<AtomicUsize>,
    asker: Arc<Mutex<Option<Raw>>>,
}

impl Work {
    fn run(&self) {
        if let Some(mut asker) = self.asker.lock().unwrap().take() {
            asker.request(1, &Command::new(1));
        }
        std::thread::sleep(millis(1));
        self.done.fetch_add(1, SeqCst);
    }
}

impl Alteration for Work {
    fn encodes_request(&self, request: Command) -> Command {
        self.run();
        request
    }

    fn encoded_reply(&self, _: &Command) {
        self.run();
    }
}

fn slow_router(work: Work) -> Router<Altered<Work>> {
    Router::new().protocol(Altered(work, Default::default()))
}

fn ask_many(server: &Server) -> Raw {
    let mut peer = Raw::connect(server.local_addr());
    let frames = (0..PIECES as u64).flat_map(|id| request_frame(id, &Command::new(1)));
    peer.0.write_all(&Vec::from_iter(frames)).unwrap();
    peer
}

fn large() -> Command {
    Command::new(0).with_body(vec![0; 8 << 10])
}

const PIECES: usize = 100;
