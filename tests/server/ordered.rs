//! Protocols without ids, whose replies are matched by their order.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::join_all;
use ringwire::protocol::{
    BadFrame, Extent, Frame, Order, Output, Protocol, Refusal, RequestOf, Signal,
};
use ringwire::testing::{Faults, RawStream, World, simulate};
use ringwire::{
    CallErrorKind, Client, CloseReason, Handled, Hook, Request, Route, Router, Server,
    ServerSettings,
};
use tokio::time::{Instant, sleep};

use crate::kit::{Record, assert_contains, closes_of, unanswered};
use crate::support::{PATIENCE, on_each_backend, start};

/// A request is a line: its route's letter, and any text. One with `!` in front is one-way. A reply is `=`,
/// the number of replies before it on that connection, and its text.
#[derive(Default)]
struct Lines<const SERIAL: bool> {
    replies: usize,
}

#[derive(Clone)]
struct Line<const SERIAL: bool>(char, String);

impl<const SERIAL: bool> RequestOf for Line<SERIAL> {
    type Protocol = Lines<SERIAL>;
}

impl<const SERIAL: bool> Protocol for Lines<SERIAL> {
    const NAME: &'static str = "lines";
    const MAX_ID: u64 = 0;
    const ORDER: Order = if SERIAL {
        Order::Serial
    } else {
        Order::Overlapping
    };
    const FOR_CONNECTION: Option<fn(&Self, bool) -> Self> = Some(|_, _| Self::default());

    type Request = Line<SERIAL>;
    type Reply = String;
    type Route = char;
    type Ticket = ();

    fn recognizes(_: &[u8]) -> Option<bool> {
        Some(true)
    }

    fn measure(&self, head: &[u8]) -> Result<Extent<Self>, BadFrame> {
        let end = head.iter().position(|byte| *byte == b'\n');
        Ok(end.map_or(Extent::Unknown, |end| Extent::Known(end + 1)))
    }

    fn decode(&self, frame: Bytes) -> Result<Frame<Self>, BadFrame> {
        let line = str::from_utf8(&frame).unwrap().trim_end();
        let (oneway, line) = line
            .strip_prefix('!')
            .map_or((false, line), |rest| (true, rest));
        Ok(match line.split_at(1) {
            ("=", text) => Frame::Reply {
                id: 0,
                reply: text.split_once(' ').unwrap().1.into(),
            },
            ("?", text) => Frame::Answered {
                ticket: (),
                reply: text.into(),
            },
            ("#", _) => return Err(BadFrame::Malformed("a comment".into())),
            (route, text) => {
                let request = Line(route.parse().unwrap(), text.into());
                Frame::Request {
                    ticket: (),
                    oneway,
                    request,
                }
            }
        })
    }

    fn encode_request(
        &self,
        _: u64,
        oneway: bool,
        line: &Line<SERIAL>,
        output: &mut Output,
    ) -> Result<(), BadFrame> {
        let mark = if oneway { "!" } else { "" };
        output
            .buffer()
            .extend(format!("{mark}{}{}\n", line.0, line.1).bytes());
        Ok(())
    }

    fn encode_reply(&self, (): (), reply: &String, output: &mut Output) -> Result<(), BadFrame> {
        if reply.contains('\n') {
            return Err(BadFrame::Malformed("two lines".into()));
        } else if reply == "quiet" {
            return Ok(());
        }
        output
            .buffer()
            .extend(format!("={} {reply}\n", self.replies).bytes());
        Ok(())
    }

    fn encode_reply_mut(
        &mut self,
        (): (),
        reply: &String,
        output: &mut Output,
    ) -> Result<(), BadFrame> {
        self.encode_reply((), reply, output)
            .map(|()| self.replies += 1)
    }

    fn encode_signal_mut(&mut self, _: u64, signal: Signal, output: &mut Output) {
        if signal == Signal::Heartbeat {
            output.buffer().extend(b"?heartbeat\n");
        }
    }

    fn heartbeat_interval(&self) -> Option<Duration> {
        Some(Duration::from_secs(20))
    }

    fn route(line: &Line<SERIAL>) -> &char {
        &line.0
    }

    fn weight(line: &Line<SERIAL>) -> usize {
        line.1.len()
    }

    fn reply_weight(reply: &String) -> usize {
        reply.len()
    }

    fn refusal(&self, refusal: Refusal, _: &str) -> String {
        format!("{refusal:?}")
    }

    fn last_reply(&self, cause: &BadFrame) -> Option<((), String)> {
        Some(((), cause.to_string()))
    }
}

/// The texts of the requests in the order in which they started, and the most that ran at once.
#[derive(Clone)]
struct Trace {
    started: Record<String>,
    running: Arc<[AtomicUsize; 2]>,
}

impl Trace {
    fn begin(&self, text: &str) {
        self.started.push(text.into());
        self.running[1].fetch_max(self.running[0].fetch_add(1, SeqCst) + 1, SeqCst);
    }

    fn end(&self, text: &str) -> String {
        self.running[0].fetch_sub(1, SeqCst);
        text.into()
    }
}

struct SlowHook;

impl<const SERIAL: bool> Hook<Lines<SERIAL>> for SlowHook {
    async fn before_handle(&self, _: &mut Request<Lines<SERIAL>>) -> Result<(), String> {
        sleep(Duration::from_millis(fastrand::u64(..3))).await;
        Ok(())
    }

    async fn before_reply(&self, _: &Handled<Lines<SERIAL>>, _: &mut String) {
        sleep(Duration::from_millis(fastrand::u64(..3))).await;
    }
}

fn router<const SERIAL: bool>() -> (Router<Lines<SERIAL>>, &'static Trace) {
    let trace = Trace {
        started: Record::new(),
        running: Arc::default(),
    };
    let trace: &Trace = Box::leak(Box::new(trace));
    let now = |request: Request<Lines<SERIAL>>| {
        trace.begin(&request.1);
        Ok(trace.end(&request.1))
    };
    let wait = async |request: Request<Lines<SERIAL>>| {
        trace.begin(&request.1);
        sleep(Duration::from_millis(fastrand::u64(..5))).await;
        Ok(trace.end(&request.1))
    };
    let router = Router::new()
        .route('n', async move |request| now(request))
        .route('w', wait)
        .with('b', Route::blocking(now))
        .with(
            'd',
            Route::deferred(async move |request, to| to.reply(wait(request).await.unwrap())),
        )
        .with('r', Route::new(wait).reject_if(|_| true))
        .route('f', async |_| Err("on purpose".into()))
        .route('2', async |_| Ok("two\nlines".into()))
        .route('s', async |request| {
            sleep(Duration::from_secs(request.1.parse()?)).await;
            Ok(request.1.clone())
        })
        .route('c', async |request| {
            Ok(request.channel().closed().await.to_string())
        })
        .route('e', async |_| Ok(String::new()))
        .with('p', Route::deferred(async |_, to| std::mem::forget(to)));
    drop(router.clone().hook(Arc::new(SlowHook)).route('h', wait));
    (router, trace)
}

fn serve<const SERIAL: bool>(
    world: &World,
    change: impl FnOnce(&mut ServerSettings),
) -> (Server, &'static Trace, Record<CloseReason>) {
    let (router, trace) = router::<SERIAL>();
    let (server, closes) = closes_of(Server::builder().router(router).configure(change));
    (start(&world.new_runtime(2), server), trace, closes)
}

async fn read_all(stream: &RawStream) -> Vec<String> {
    let (mut all, mut buffer) = (Vec::new(), [0; 4096]);
    while let Ok(len @ 1..) = stream.read(&mut buffer).await {
        all.extend(&buffer[..len]);
    }
    String::from_utf8(all)
        .unwrap()
        .lines()
        .map(Into::into)
        .collect()
}

/// Returns the most handlers that ran at once.
fn pipeline_is_answered_in_order<const SERIAL: bool>(seed: u64) -> usize {
    simulate(seed, async |world| {
        let limit = [1, 7, 1000][fastrand::usize(..3)];
        let (server, trace, _) = serve::<SERIAL>(&world, |it| it.connection.max_unanswered = limit);
        let mut faults = Faults::default();
        (faults.short_write, faults.delay, faults.max_delay) = (0.5, 0.2, Duration::from_millis(3));
        world.set_faults(faults);

        let (mut requests, mut replies, mut started) = (String::new(), Vec::new(), Vec::new());
        for number in 0..200 {
            let route = char::from(fastrand::choice(*b"nnwwbdhrf2?x").unwrap());
            let oneway = route != '?' && fastrand::u8(..5) == 0;
            requests += &format!("{}{route}{number}\n", if oneway { "!" } else { "" });
            let reply = match route {
                'r' => "Rejected".into(),
                'f' => "Failed".into(),
                '2' => "BadReply".into(),
                'x' => "Unsupported".into(),
                _ => number.to_string(),
            };
            replies.extend((!oneway).then(|| format!("={} {reply}", replies.len())));
            started.extend("nwbdh".contains(route).then(|| number.to_string()));
        }
        replies.push(format!("={} a comment", replies.len()));
        let stream = world.connect(server.local_addr()).await.unwrap();
        let requests = requests + "#\nnever read\n";
        let (_, got) = tokio::join!(stream.write_all(requests.as_bytes()), read_all(&stream));
        assert_eq!(got, replies, "seed {seed}");

        server.drain().await;
        assert_eq!(server.cut_off(), None, "seed {seed}");
        let mut ran = trace.started.take();
        if !SERIAL {
            ran.sort_by_key(|text| text.parse::<u32>().unwrap());
        }
        assert_eq!(ran, started, "seed {seed}");
        trace.running[1].load(SeqCst)
    })
}

#[test]
fn serial_handlers_run_one_at_a_time_and_every_kind_of_answer_keeps_its_place() {
    assert_eq!(
        (0..40).map(pipeline_is_answered_in_order::<true>).max(),
        Some(1)
    );
}

#[test]
fn overlapping_handlers_run_side_by_side_and_every_kind_of_answer_keeps_its_place() {
    assert!((0..40).map(pipeline_is_answered_in_order::<false>).max() > Some(10));
}

#[test]
fn pipelined_calls_each_get_their_own_reply() {
    fn check<const SERIAL: bool>(runtime: &ringwire::Runtime) {
        let server = start(runtime, Server::builder().router(router::<SERIAL>().0));
        let client = Client::<Lines<SERIAL>>::builder().runtime(runtime);
        let client = client.endpoints([server.local_addr()]).build().unwrap();
        let routes = "nwbd?".chars().cycle().zip(0..100);
        let calls = routes.map(|(route, n)| {
            client
                .call(Line(route, n.to_string()))
                .timeout(PATIENCE)
                .into_future()
        });
        let replies = ringwire::block_on(join_all(calls));
        assert!(
            replies
                .into_iter()
                .map(Result::unwrap)
                .eq((0..100).map(|n| n.to_string()))
        );
    }
    on_each_backend(|runtime| {
        check::<true>(runtime);
        check::<false>(runtime);
    });
}

#[test]
fn a_late_reply_goes_to_nobody() {
    simulate(1, async |world| {
        let client = world.serve(router::<true>().0);
        let error = client.call(Line('s', "5".into())).await.unwrap_err();
        assert_eq!(error.kind(), CallErrorKind::TimedOut);
        let dropped = tokio::time::timeout(
            Duration::from_millis(9),
            client.call(Line('n', "dropped".into())),
        );
        assert!(dropped.await.is_err());
        assert_eq!(client.call(Line('n', "mine".into())).await.unwrap(), "mine");
        let metrics = client.metrics();
        assert_eq!(
            (metrics.unmatched_replies, metrics.connections_opened),
            (2, 1)
        );
    });
}

#[test]
fn a_heartbeat_waits_its_turn_among_the_replies_for_as_long_as_a_call_does() {
    simulate(1, async |world| {
        let client = world.serve(router::<false>().0);
        let slow = client
            .call(Line('s', "90".into()))
            .timeout(Duration::from_secs(99));
        let behind_heartbeat = async {
            sleep(Duration::from_secs(89)).await;
            client.call(Line('n', "mine".into())).await
        };
        let (slow, mine) = tokio::join!(slow, behind_heartbeat);
        assert_eq!([slow.unwrap(), mine.unwrap()], ["90", "mine"]);
        assert_eq!(client.metrics().unmatched_replies, 0);
    });
}

#[test]
fn a_reply_behind_a_slow_one_is_waiting_and_one_without_bytes_is_no_failure() {
    simulate(1, async |world| {
        let (server, ..) = serve::<false>(&world, |_| {});
        let stream = world.connect(server.local_addr()).await.unwrap();
        stream.write_all(b"s5\nnquiet\n").await.unwrap();
        sleep(Duration::from_secs(9)).await;
        let quick = server
            .metrics()
            .routes
            .into_iter()
            .find(|it| it.route == "n")
            .unwrap();
        assert_eq!((quick.requests, quick.failed), (1, 0));
        assert_eq!(
            [quick.waiting, quick.handling].map(|it| it.total().as_secs()),
            [5, 0]
        );
    });
}

#[test]
fn a_reply_that_nobody_asked_for_closes_the_connection() {
    simulate(1, async |world| {
        let (server, _, closes) = serve::<true>(&world, |_| {});
        let stream = world.connect(server.local_addr()).await.unwrap();
        stream.write_all(b"=0 unasked\n").await.unwrap();
        assert!(read_all(&stream).await.is_empty());
        server.drain().await;
        assert_contains(&closes.take()[0], &["no request had asked for"]);
    });
}

#[test]
fn a_handler_hears_of_the_close_while_requests_wait_behind_it() {
    simulate(1, async |world| {
        let (server, ..) = serve::<true>(&world, |_| {});
        let stream = world.connect(server.local_addr()).await.unwrap();
        stream.write_all(b"c\nnnext\n").await.unwrap();
        sleep(Duration::from_secs(500)).await;
        stream.shutdown().await.unwrap();
        assert_eq!(
            read_all(&stream).await,
            ["=0 the peer closed it", "=1 next"]
        );
    });
}

#[test]
fn no_reply_takes_the_place_of_one_that_never_comes() {
    fn check<const SERIAL: bool>() {
        simulate(1, async |world| {
            let (server, trace, _) = serve::<SERIAL>(&world, |_| {});
            let stream = world.connect(server.local_addr()).await.unwrap();
            stream
                .write_all(b"nfirst\np\nnthird\n?fourth\n")
                .await
                .unwrap();
            stream.shutdown().await.unwrap();
            assert_eq!(read_all(&stream).await, ["=0 first"]);
            server.drain().await;
            assert_eq!((server.cut_off(), unanswered(&server)), (None, 0));
            assert_eq!(trace.started.len(), if SERIAL { 1 } else { 2 });
        });
    }
    check::<true>();
    check::<false>();
}

#[test]
fn a_full_pipeline_behind_a_parked_request_is_paused_and_then_closed() {
    fn check<const SERIAL: bool>(line: &str) {
        simulate(1, async |world| {
            let (server, _, closes) =
                serve::<SERIAL>(&world, |it| it.connection.max_unanswered = 100);
            let (stream, start) = (
                world.connect(server.local_addr()).await.unwrap(),
                Instant::now(),
            );
            let flood = "p\n".to_owned() + &line.repeat(100_000);
            let watch = async {
                sleep(Duration::from_secs(59)).await;
                let held = unanswered(&server);
                assert!((100..=102).contains(&held), "{held} of {line}");
                read_all(&stream).await
            };
            assert!(
                tokio::join!(stream.write_all(flood.as_bytes()), watch)
                    .1
                    .is_empty()
            );
            assert!((60..63).contains(&start.elapsed().as_secs()));
            server.drain().await;
            assert_eq!(server.cut_off(), None);
            assert!(matches!(
                closes.take()[..],
                [CloseReason::PipelineStalled(_)]
            ));
        });
    }
    for line in ["nrequest\n", "?heartbeat\n", "xunsupported\n"] {
        check::<true>(line);
        check::<false>(line);
    }
}

#[test]
fn a_full_pipeline_stays_open_while_one_way_requests_get_through_their_hooks() {
    struct Slow;
    impl Hook<Lines<true>> for Slow {
        async fn before_handle(&self, _: &mut Request<Lines<true>>) -> Result<(), String> {
            sleep(Duration::from_secs(1)).await;
            Ok(())
        }
    }
    simulate(1, async |world| {
        let router = router::<true>().0;
        let hooked = router.clone().hook(Arc::new(Slow));
        drop(hooked.route('k', async |_| Ok(String::new())));
        let server = Server::builder().router(router);
        let server = server.configure(|it| it.connection.max_unanswered = 100);
        let server = start(world.runtime(), server);
        let stream = world.connect(server.local_addr()).await.unwrap();
        let lines = "!k\n".repeat(90) + &"ncall\n".repeat(200);
        stream.write_all(lines.as_bytes()).await.unwrap();
        sleep(Duration::from_secs(100)).await;
        stream.shutdown().await.unwrap();
        assert_eq!(read_all(&stream).await.len(), 200);
    });
}

#[test]
fn calls_wait_for_the_room_of_handlers_that_work_on_after_their_replies() {
    fn check<const SERIAL: bool>(limit: fn(&mut ServerSettings)) {
        simulate(1, async |world| {
            let early = Route::deferred(async |request, to| {
                to.reply("done".to_owned());
                sleep(Duration::from_millis(200)).await;
                drop(request);
            });
            let router = router::<SERIAL>().0.with('a', early);
            let server = Server::builder().router(router).configure(limit);
            let server = start(world.runtime(), server);
            let stream = world.connect(server.local_addr()).await.unwrap();
            let lines = format!("a{}\n", "x".repeat(40_000)).repeat(10);
            stream.write_all(lines.as_bytes()).await.unwrap();
            stream.shutdown().await.unwrap();
            let replies = Vec::from_iter((0..10).map(|it| format!("={it} done")));
            assert_eq!(read_all(&stream).await, replies);
        });
    }
    let limits: [fn(&mut ServerSettings); _] = [
        |it| it.connection.max_unanswered = 4,
        |it| it.connection.max_unanswered_bytes = 100_000,
    ];
    for limit in limits {
        check::<true>(limit);
        check::<false>(limit);
    }
}

#[test]
fn such_a_call_is_refused_before_its_connection_would_stall() {
    simulate(1, async |world| {
        let early = Route::deferred(async |_, to| {
            to.reply("done".to_owned());
            sleep(Duration::from_secs(1000)).await;
        });
        let (router, trace) = router::<true>();
        let server = Server::builder().router(router.with('a', early));
        let server = server.configure(|it| it.connection.max_unanswered = 1);
        let server = start(world.runtime(), server);
        let stream = world.connect(server.local_addr()).await.unwrap();
        stream.write_all(b"a\nncall\n!nafter\n").await.unwrap();
        sleep(Duration::from_secs(61)).await;
        stream.shutdown().await.unwrap();
        assert_eq!(read_all(&stream).await, ["=0 done", "=1 Overloaded"]);
        assert_eq!(trace.started.take(), ["after"]);
    });
}

#[test]
fn few_replies_of_unknown_weight_wait_for_their_turn() {
    simulate(1, async |world| {
        let (server, ..) = serve::<false>(&world, |_| {});
        let stream = world.connect(server.local_addr()).await.unwrap();
        stream
            .write_all(("p\n".to_owned() + &"e\n".repeat(5000)).as_bytes())
            .await
            .unwrap();
        sleep(Duration::from_secs(1)).await;
        assert_eq!(unanswered(&server), 34);
    });
}

#[test]
fn heartbeats_that_wait_behind_a_long_poll_stall_nothing() {
    simulate(1, async |world| {
        let (server, trace, _) = serve::<false>(&world, |_| {});
        let stream = world.connect(server.local_addr()).await.unwrap();
        let lines = "p\n".to_owned() + &"?\n".repeat(500) + "!nafter\n";
        stream.write_all(lines.as_bytes()).await.unwrap();
        sleep(Duration::from_secs(1)).await;
        assert_eq!(trace.started.take(), ["after"]);
    });
}

#[test]
fn a_handler_gets_its_clients_reply_while_many_replies_wait_behind_its_own() {
    simulate(1, async |world| {
        let asking = router::<false>().0.route('a', async |request| {
            sleep(Duration::from_millis(100)).await;
            Ok(request
                .channel()
                .call(Line::<false>('n', "yes".into()))
                .await?)
        });
        let server = start(world.runtime(), Server::builder().router(asking));
        let client = Client::builder().runtime(world.runtime());
        let client = client.router(router::<false>().0);
        let client = client.endpoints([server.local_addr()]).build().unwrap();
        let routes = ['a'].into_iter().chain(['n'; 30]);
        let calls = routes.map(|route| client.call(Line(route, "x".repeat(64 << 10))));
        let replies = join_all(calls.map(IntoFuture::into_future)).await;
        let lengths = Vec::from_iter(replies.into_iter().map(|reply| reply.unwrap().len()));
        assert_eq!((lengths[0], &lengths[1..]), (3, &[64 << 10; 30][..]));
    });
}

#[test]
fn a_client_leaves_a_connection_that_a_dropped_poll_blocks() {
    simulate(1, async |world| {
        let client = world.serve(router::<false>().0);
        let briefly = async |route| {
            let call = client.call(Line(route, "mine".into()));
            tokio::time::timeout(Duration::from_secs(2), call).await
        };
        briefly('p').await.unwrap_err();
        let since = Instant::now();
        while briefly('n').await.is_err() {
            assert!(since.elapsed() < Duration::from_secs(20));
        }
        assert_eq!(briefly('n').await.unwrap().unwrap(), "mine");
    });
}

#[test]
fn a_parked_one_way_request_holds_up_no_overlapping_reply() {
    simulate(1, async |world| {
        let client = world.serve(router::<false>().0);
        client.send(Line('p', String::new())).await.unwrap();
        assert_eq!(client.call(Line('n', "mine".into())).await.unwrap(), "mine");
    });
}

#[test]
fn one_way_requests_behind_a_parked_call_run_once_its_connection_is_gone() {
    simulate(1, async |world| {
        let (server, trace, _) = serve::<true>(&world, |_| {});
        let stream = world.connect(server.local_addr()).await.unwrap();
        stream.write_all(b"p\n!w1\nnrefused\n!w2\n").await.unwrap();
        drop(stream);
        server.drain().await;
        assert_eq!((server.cut_off(), trace.running[1].load(SeqCst)), (None, 1));
        assert_eq!(trace.started.take(), ["1", "2"]);
    });
}

#[test]
fn serial_one_way_requests_wait_for_a_kept_responder_also_once_their_sender_has_left() {
    simulate(1, async |world| {
        let (started, since) = (Record::new(), Instant::now());
        let list = started.clone();
        let keep = Route::<Lines<true>>::deferred(async move |request: Request<_>, to| {
            list.push(since.elapsed().as_secs());
            let kept = sleep(Duration::from_secs(request.1.parse().unwrap()));
            tokio::spawn(async { to.reply(kept.map(|()| String::new()).await) });
        });
        let server = start(
            world.runtime(),
            Server::builder().router(Router::new().with('k', keep)),
        );
        let stream = world.connect(server.local_addr()).await.unwrap();
        stream
            .write_all(b"!k20\n!k10\n!k9999\n!k0\n")
            .await
            .unwrap();
        stream.shutdown().await.unwrap();
        sleep(Duration::from_secs(200)).await;
        assert_eq!(started.take(), [0, 20, 30, 90]);
    });
}

#[test]
fn a_serial_pipeline_is_not_stalled_while_the_one_way_requests_ahead_of_its_call_move() {
    simulate(1, async |world| {
        let server = Server::builder().router(router::<true>().0);
        let server = start(
            world.runtime(),
            server.configure(|it| it.connection.max_unanswered = 100),
        );
        let stream = world.connect(server.local_addr()).await.unwrap();
        let lines = "!s1\n".repeat(90) + "nasked\n" + &"!s1\n".repeat(200);
        stream.write_all(lines.as_bytes()).await.unwrap();
        assert_eq!(read_all(&stream).await, ["=0 asked"]);
        assert_eq!(
            server
                .metrics()
                .routes
                .iter()
                .map(|it| it.requests - it.refused)
                .sum::<u64>(),
            291
        );
    });
}

#[test]
fn a_serial_request_meets_the_check_and_the_pause_that_the_one_before_has_left() {
    simulate(1, async |world| {
        let guarded = Route::<Lines<true>>::new(async |_| Ok("ran".to_owned()));
        let router = Router::<Lines<true>>::new()
            .route('l', async |request| {
                sleep(Duration::from_secs(1)).await;
                request.channel().set_attribute("locked");
                request.channel().pause_reading();
                Ok("locked".into())
            })
            .with(
                'g',
                guarded.reject_if(|it| it.channel().attribute::<&str>().is_some()),
            );
        let server = start(world.runtime(), Server::builder().router(router));
        let stream = world.connect(server.local_addr()).await.unwrap();
        stream.write_all(b"g\nl\ng\n").await.unwrap();
        sleep(Duration::from_secs(9)).await;
        assert_eq!(unanswered(&server), 1);
        server.channels()[0].resume_reading();
        stream.shutdown().await.unwrap();
        assert_eq!(
            read_all(&stream).await,
            ["=0 ran", "=1 locked", "=2 Rejected"]
        );
    });
}

#[test]
fn no_serial_request_runs_behind_a_handler_or_hook_that_has_closed_the_channel() {
    struct Closes;
    impl Hook<Lines<true>> for Closes {
        async fn before_reply(&self, handled: &Handled<Lines<true>>, _: &mut String) {
            handled.channel.close();
        }
    }
    for first in ['l', 'k'] {
        simulate(1, async |world| {
            let (router, trace) = router::<true>();
            let hooked = router.clone().hook(Arc::new(Closes));
            drop(hooked.route('k', async |_| Ok("denied".into())));
            let router = router.route('l', async |request| {
                sleep(Duration::from_millis(5)).await;
                request.channel().close();
                Ok("denied".into())
            });
            let server = start(world.runtime(), Server::builder().router(router));
            let stream = world.connect(server.local_addr()).await.unwrap();
            let lines = format!("{first}\n!n1\nn2\n!n3\n");
            stream.write_all(lines.as_bytes()).await.unwrap();
            assert_eq!(read_all(&stream).await[0], "=0 denied");
            server.drain().await;
            assert_eq!(trace.started.len(), 0);
        });
    }
}

/// A core that did not sleep would keep the virtual clock from moving.
#[test]
fn a_core_sleeps_while_a_serial_handler_outlives_its_connection() {
    simulate(1, async |world| {
        let (server, ..) = serve::<true>(&world, |_| {});
        let stream = world.connect(server.local_addr()).await.unwrap();
        stream.write_all(b"s20\nn\n").await.unwrap();
        sleep(Duration::from_secs(1)).await;
        server.channels()[0].close();
        server.drain().await;
        assert_eq!(server.cut_off(), None);
    });
}

#[test]
fn a_serial_one_way_request_waits_for_a_deferred_call_whose_peer_has_gone() {
    simulate(1, async |world| {
        let (router, trace) = router::<true>();
        let apply_later = Route::deferred(async |_, to| {
            tokio::spawn(async {
                sleep(Duration::from_millis(50)).await;
                trace.started.push("set".into());
                to.reply(String::new());
            });
        });
        let server = Server::builder().router(router.with('k', apply_later));
        let server = start(world.runtime(), server);
        let stream = world.connect(server.local_addr()).await.unwrap();
        stream.write_all(b"?\nk\n!ndelete\n").await.unwrap();
        drop(stream);
        sleep(Duration::from_millis(100)).await;
        assert_eq!(trace.started.take(), ["set", "delete"]);
    });
}

#[test]
fn a_serial_request_waits_for_the_reply_hooks_of_the_one_before() {
    struct Late(&'static Trace);
    impl Hook<Lines<true>> for Late {
        async fn before_reply(&self, _: &Handled<Lines<true>>, _: &mut String) {
            sleep(Duration::from_millis(100)).await;
            self.0.started.push("hook".into());
        }
    }
    simulate(1, async |world| {
        let (router, trace) = router::<true>();
        let server = Server::builder().router(router.hook(Arc::new(Late(trace))));
        let server = start(world.runtime(), server);
        let stream = world.connect(server.local_addr()).await.unwrap();
        stream.write_all(b"n1\n!n2\nn3\n").await.unwrap();
        sleep(Duration::from_secs(1)).await;
        let order = trace.started.take();
        assert_eq!(order, ["1", "hook", "2", "hook", "3", "hook"]);
    });
}
