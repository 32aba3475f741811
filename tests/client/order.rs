//! What one thread sends leaves in that order, whatever it has to wait for.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;

use ringwire::protocol::Frame;
use ringwire::rocketmq::{Client, Command, RocketMq, Router};
use ringwire::{Channel, ClientBuilder, Hook, Server, block_on, dubbo};
use tokio::sync::OnceCell;

use crate::sim::{A, Record, ask, at_once, ms, settle, simulate, sleep};
use crate::support::{PATIENCE, Raw, echo, eventually, on_each_backend, pattern, serve};

const COUNT: usize = 3000;

#[test]
fn requests_that_a_new_client_forgets_arrive_in_order() {
    arrive_in_order(|client| {
        let client = client.build().unwrap();
        for n in 0..COUNT {
            match n % 5 {
                0 => client.call(numbered(n)).forget().unwrap(),
                _ => client.send(numbered(n)).forget().unwrap(),
            }
        }
    });
}

#[test]
fn requests_that_wait_for_room_arrive_in_order() {
    arrive_in_order(|client| {
        let client = client.configure(|it| (it.calls.max_calls, it.calls.max_oneway) = (20, 50));
        let (client, (done, outcomes)) = (client.build().unwrap(), mpsc::channel());
        for n in 0..COUNT {
            let call = match n % 5 {
                0 => client.call(numbered(n)).map(|reply| reply.map(drop)),
                _ => client.send(numbered(n)),
            };
            let done = done.clone();
            call.then(move |outcome| _ = done.send(outcome)).unwrap();
        }
        (0..COUNT).for_each(|_| outcomes.recv_timeout(PATIENCE).unwrap().unwrap());
    });
}

#[test]
fn closing_a_client_first_sends_what_came_before() {
    for connected in [false, true] {
        arrive_in_order(|client| {
            let client = client.build().unwrap();
            if connected {
                block_on(client.connect()).unwrap();
            }
            (0..COUNT).for_each(|n| client.send(numbered(n)).forget().unwrap());
            block_on(client.close());
        });
    }
}

#[test]
fn closing_a_client_waits_until_a_slow_peer_has_what_was_reported_as_sent() {
    on_each_backend(|runtime| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = Client::builder().runtime(runtime);
        let client = client.endpoints([listener.local_addr().unwrap()]);
        let client = client.build().unwrap();
        block_on(client.connect()).unwrap();
        let mut peer = Raw::over(listener.accept().unwrap().0);
        let send = || client.send(echo(vec![7; 10_000])).timeout(ms(1000));
        let sent = (0..).take_while(|_| send().wait().is_ok()).count();
        thread::scope(|scope| {
            scope.spawn(|| block_on(client.close()));
            // Past the time that writing gets. A closed socket would answer this frame with a reset.
            thread::sleep(ms(6000));
            peer.request(1, &echo(""));
            let received = std::iter::from_fn(|| peer.frame().ok()).count();
            assert!(received >= sent, "{received} of {sent}");
        });
    });
}

#[test]
fn a_peer_that_is_given_up_as_silent_still_gets_what_was_reported_as_sent() {
    on_each_backend(|runtime| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = dubbo::Client::builder().runtime(runtime);
        let client = client.configure(|it| it.connection.heartbeat_timeout = Some(ms(1000)));
        let client = client.endpoints([listener.local_addr().unwrap()]);
        let client = client.build().unwrap();
        block_on(client.connect()).unwrap();
        let (mut peer, channels) = (listener.accept().unwrap().0, client.channels());
        let call = || dubbo::Invocation::new("a(String)", ("x".repeat(10_000),)).to("a.B");
        let is_sent = |_: &usize| channels.iter().any(|it| it.send(call()).wait().is_ok());
        let sent = (0..).take_while(is_sent).count();
        eventually("it is given up", || {
            !channels.iter().any(Channel::is_connected)
        });
        // A closed socket would answer this with a reset.
        _ = peer.write_all(&[0xda]);
        let mut received = Vec::new();
        _ = peer.read_to_end(&mut received);
        assert!(
            received.len() >= sent * 10_000,
            "{} of {sent}",
            received.len()
        );
    });
}

#[test]
fn a_hook_can_call_through_the_client_whose_request_it_holds_up() {
    /// Calls with the number 0 before request 1, and with the number 2 after its reply.
    struct Bracket(OnceLock<Client>);

    impl Bracket {
        async fn call(&self, around: &Command, n: usize) {
            if around.ext_opt("n") == Some("1") {
                self.0.get().unwrap().call(numbered(n)).await.unwrap();
            }
        }
    }

    impl Hook<RocketMq> for Bracket {
        async fn before_send(&self, _: &Channel, request: &mut Command) -> Result<(), Command> {
            self.call(request, 0).await;
            Ok(())
        }

        async fn after_reply(&self, _: &Channel, request: &Command, _: &mut Command) {
            self.call(request, 2).await;
        }
    }

    on_each_backend(|runtime| {
        let (router, seen) = recorder();
        let (server, hook) = (serve(runtime, router), Arc::new(Bracket(OnceLock::new())));
        // The outer call must not hold the only room while its hook waits.
        let client = builder(&server).configure(|it| it.calls.max_calls = 1);
        let client = client.hook(hook.clone()).build().unwrap();
        hook.0.set(client.clone()).unwrap();
        client.call(numbered(1)).wait().unwrap();
        assert_eq!(seen.items(), [0, 1, 2]);
        block_on(client.close());
    });
}

#[test]
fn hooks_may_wait_for_each_others_calls_also_while_the_client_closes() {
    /// Each request is announced, and all but the login wait for that.
    #[derive(Default)]
    struct Login(OnceLock<Client>, OnceCell<()>);

    impl Hook<RocketMq> for Login {
        async fn before_send(&self, _: &Channel, request: &mut Command) -> Result<(), Command> {
            let (client, n) = (
                self.0.get().unwrap(),
                request.parse_ext::<usize>("n").unwrap(),
            );
            if n >= 10 {
                client.send(numbered(n / 10)).forget().unwrap();
            }
            if n > 0 {
                let login = async || _ = client.call(numbered(0)).await.unwrap();
                self.1.get_or_init(login).await;
            }
            Ok(())
        }
    }

    simulate(async |sim| {
        let (node, hook) = (sim.node(A), Arc::new(Login::default()));
        let client = sim
            .builder(&[A], |_| {})
            .hook(hook.clone())
            .build()
            .unwrap();
        hook.0.set(client.clone()).unwrap();
        for n in [10, 20, 30] {
            client.send(numbered(n)).forget().unwrap();
        }
        at_once(client.close()).await;
        settle().await;
        let seen = node
            .seen
            .items()
            .into_iter()
            .map(|it| it.parse_ext("n").unwrap());
        assert_eq!(Vec::<usize>::from_iter(seen), [0, 1, 2, 3, 10, 20, 30]);
    });
}

#[test]
fn without_retries_a_request_that_comes_back_late_does_not_follow_later_ones() {
    on_each_backend(|runtime| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = Client::builder().runtime(runtime);
        let client = client.configure(|it| (it.retries, it.calls.timeout) = (0, PATIENCE));
        let client = client
            .endpoints([listener.local_addr().unwrap()])
            .build()
            .unwrap();
        let (ended, body) = (Record::new(), pattern(1, 8 << 10));
        for n in 0..COUNT {
            let (ended, request) = (ended.clone(), numbered(n).with_body(body.clone()));
            // The odd ones may go again, and must not clear the way for the others.
            let send = client.send(request).retries(n as u32 % 2);
            send.then(move |_| ended.push(())).unwrap();
        }
        let (deaf, _) = listener.accept().unwrap();
        eventually("it is full", || {
            client.channels().iter().any(|it| !it.is_writable())
        });
        deaf.shutdown(Shutdown::Write).unwrap();

        let mut next = Raw::over(listener.accept().unwrap().0);
        let mut read = || match next.frame().unwrap() {
            Frame::Request { request, .. } => request.parse_ext::<usize>("n").unwrap(),
            _ => panic!("expected a request"),
        };
        let mut seen = vec![read()];
        drop(deaf);
        thread::scope(|scope| {
            scope.spawn(|| while *seen.push_mut(read()) < COUNT {});
            eventually("each has its outcome", || ended.len() == COUNT);
            client.send(numbered(COUNT)).wait().unwrap();
        });
        seen.retain(|n| n % 2 == 0);
        assert!(seen.is_sorted(), "{seen:?}");
    });
}

/// Has `send` make a client and send [`COUNT`] numbered requests, without and with a hook that waits.
fn arrive_in_order(send: impl Fn(ClientBuilder<RocketMq>)) {
    struct Fitful;

    impl Hook<RocketMq> for Fitful {
        async fn before_send(&self, _: &Channel, request: &mut Command) -> Result<(), Command> {
            if request.parse_ext::<usize>("n").unwrap().is_multiple_of(7) {
                sleep(ms(1)).await;
            }
            Ok(())
        }
    }

    on_each_backend(|runtime| {
        for hooked in [false, true] {
            let (router, seen) = recorder();
            let server = serve(runtime, router);
            send(match hooked {
                true => builder(&server).hook(Arc::new(Fitful)),
                false => builder(&server),
            });
            eventually("all have arrived", || seen.len() >= COUNT);
            assert_eq!(seen.items(), Vec::from_iter(0..COUNT), "hooked: {hooked}");
        }
    });
}

/// Notes each request's number.
fn recorder() -> (Router, Record<usize>) {
    let seen = Record::new();
    let record = seen.clone();
    let router = Router::new().route(ask().code(), async move |request| {
        record.push(request.parse_ext("n")?);
        Ok(Command::new(0))
    });
    (router, seen)
}

fn builder(server: &Server) -> ClientBuilder<RocketMq> {
    let client = Client::builder().runtime(server.runtime());
    let client =
        client.configure(|it| (it.calls.timeout, it.connect_timeout) = (PATIENCE, PATIENCE));
    client.endpoints([server.local_addr()])
}

fn numbered(n: usize) -> Command {
    ask().with_ext("n", n)
}
