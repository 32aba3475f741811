//! One session with no core under it. The test is its loop and its peer, and of tokio it takes only a
//! clock that stands still.

use std::mem;
use std::net::{Shutdown, SocketAddr};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use tokio::task::LocalSet;

use super::connection::Connection;
use super::{Connections, Dispatch, Event, Message, OwnerSettings, Parts, Route, Service};
use crate::buffer::Buffers;
use crate::driver::Received;
use crate::protocol::{BadFrame, Extent, Frame, Output, Protocol};
use crate::rocketmq::{Command, Responder, RocketMq, Router, Ticket};
use crate::runtime::Simulated;
use crate::runtime::{Connection as _, Next};
use crate::transport::{Opening, Preamble, Receive, Transmit};
use crate::units::{earliest, now};
use crate::{CallErrorKind, CallFuture, Channel, Runtime, ServerSettings};

#[tokio::test(start_paused = true)]
async fn it_opens_with_the_end_of_its_handshake() {
    let mut end = End::behind_proxy();
    end.receive(b"PROXY UNKNOWN");
    assert_eq!((end.state(), end.log()), ("opening", vec![]));
    end.receive(b"\r\n");
    end.request(1, NOW);
    assert_eq!(end.log(), ["connected", "reply 1"]);
    assert_eq!(end.state(), "open");
}

#[tokio::test(start_paused = true)]
async fn one_that_never_opens_has_no_events() {
    let mut end = End::behind_proxy();
    end.receive(b"PROXY");
    end.pass(10 * SECOND).await;
    assert_eq!(end.log(), ["end of stream"]);
    assert_eq!(end.state(), "finished");
}

#[tokio::test(start_paused = true)]
async fn a_drain_that_began_during_the_handshake_holds_after_it() {
    let mut end = End::behind_proxy();
    end.drain();
    end.receive(b"PROXY UNKNOWN\r\n");
    end.request(1, NOW);
    assert_eq!(end.log(), ["connected", "reply 1: please go away"]);
    assert_eq!(end.state(), "winding down");
}

#[tokio::test(start_paused = true)]
async fn the_first_request_waits_for_the_listener_but_only_for_a_second() {
    let [(mut heard, _stuck), (mut unheard, _stuck_too)] = [(); 2].map(|()| {
        let end = End::new(Preamble::default(), |it| it.dispatch = None);
        let (stuck, released) = mpsc::channel::<()>();
        let owner = &end.channel.0.owner;
        (owner.runtime.events()).insist_in_order(Some(owner.id()), move || _ = released.recv());
        (end, stuck)
    });
    heard.request(1, NOW);
    assert!(heard.log().is_empty());
    heard.channel.post(Message::Heard);
    assert_eq!(heard.log(), ["reply 1"]);

    unheard.request(1, NOW);
    let mut call = unheard.call(7);
    unheard.answer(7);
    assert_eq!(outcome(&mut call), Ok(7), "replies flow meanwhile");
    assert_eq!(unheard.log(), ["call 7"]);
    assert_eq!(unheard.after(SECOND).await, ["reply 1"]);
}

#[tokio::test(start_paused = true)]
async fn after_the_peers_end_of_stream_replies_are_written_for_five_seconds() {
    let mut end = End::open();
    let [early, _late] = [1, 2].map(|id| end.park(id));
    let mut call = end.call(7);
    end.end_stream();
    assert_eq!(end.log(), ["call 7", "closed: peer"]);
    assert_eq!(
        outcome(&mut call),
        Err((CallErrorKind::ConnectionClosed, true))
    );
    assert_eq!(end.state(), "closing");

    end.pass(4 * SECOND).await;
    early.reply(Command::new(0));
    assert_eq!(end.log(), ["reply 1"]);
    assert_eq!(end.after(SECOND).await, ["end of stream"]);
    assert_eq!(end.state(), "finished");
}

#[tokio::test(start_paused = true)]
async fn it_outlives_its_socket_while_a_one_way_request_is_unfinished() {
    let mut end = End::open();
    end.send(PARK);
    end.end_stream();
    assert_eq!(end.log(), ["closed: peer", "end of stream"]);
    assert_eq!(end.state(), "closed");
    end.parked.try_recv().unwrap().reply(Command::new(0));
    assert_eq!(end.state(), "finished");
}

#[tokio::test(start_paused = true)]
async fn a_one_way_request_looks_at_the_budget_less_often_the_longer_it_waits() {
    let mut end = End::with(|it| it.memory_budget = 64 << 10);
    while !end.connection.transport().is_paused() {
        end.send(NEVER);
    }
    let (until, mut gaps) = (now() + 30 * SECOND, Vec::new());
    while let Next::Wait(Some(at)) = end.next
        && at < until
    {
        end.pass(*gaps.push_mut(at - now())).await;
    }
    assert!(gaps.is_sorted() && gaps.len() < 100);
    assert_eq!([gaps[0], gaps[gaps.len() - 1]], [SECOND / 100, SECOND]);
}

#[tokio::test(start_paused = true)]
async fn a_bad_frame_ends_the_input_and_not_the_replies_that_are_owed() {
    let mut end = End::open();
    let parked = end.park(1);
    end.receive(&[0xff; 8]);
    assert_eq!(end.log(), ["error", "closed: bad_frame"]);
    parked.reply(Command::new(0));
    assert_eq!(end.log(), ["reply 1", "end of stream"]);
}

#[tokio::test(start_paused = true)]
async fn idleness_counts_only_once_every_request_is_answered() {
    let mut end = End::open();
    let parked = end.park(1);
    end.pass(1000 * SECOND).await;
    assert!(end.connection.transport().poll_keep_alive().is_some());
    parked.reply(Command::new(0));
    assert_eq!(end.log(), ["reply 1"]);
    assert_eq!(end.after(120 * SECOND).await, ["end of stream"]);
    assert_eq!(end.state(), "lingering");
    end.end_stream();
    assert_eq!(end.log(), ["idle", "closed: idle"]);
}

#[tokio::test(start_paused = true)]
async fn a_retired_connection_ends_with_its_last_call() {
    let mut end = End::open();
    let mut call = end.call(7);
    end.channel.post(Message::Retire);
    end.pass(2 * SECOND).await;
    assert_eq!(end.state(), "winding down");
    end.answer(7);
    assert_eq!(outcome(&mut call), Ok(7));
    assert_eq!(end.log(), ["call 7", "end of stream"]);
}

#[tokio::test(start_paused = true)]
async fn a_drain_ends_our_side_after_a_second_of_quiet() {
    let mut end = End::open();
    end.drain();
    end.pass(SECOND / 2).await;
    end.request(1, NOW);
    assert_eq!(end.log(), ["reply 1: please go away"]);
    assert_eq!(end.after(SECOND).await, ["end of stream"]);
    assert_eq!(end.after(SECOND).await, ["closed: stopped"]);
    assert_eq!(end.state(), "finished");
}

#[tokio::test(start_paused = true)]
async fn a_drain_tells_a_steady_sender_halfway_and_then_runs_only_one_way_requests() {
    let mut end = End::open();
    end.drain();
    for _ in 1..30 {
        end.pass(HALF_OF_GRACE / 30).await;
        end.send(NOW);
    }
    assert_eq!(end.after(HALF_OF_GRACE / 30).await, ["end of stream"]);
    assert_eq!(end.state(), "lingering");

    end.request(1, PARK);
    assert_eq!(end.parked.try_iter().count(), 0);
    end.send(PARK);
    assert_eq!(end.parked.try_iter().count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_drain_never_ends_our_side_while_a_reply_is_owed() {
    let mut end = End::open();
    let parked = end.park(1);
    end.drain();
    for _ in 0..40 {
        end.pass(HALF_OF_GRACE / 30).await;
        end.send(NOW);
    }
    assert_eq!(end.state(), "winding down");
    parked.reply(Command::new(0));
    assert_eq!(end.log(), ["reply 1", "end of stream"]);
}

#[tokio::test(start_paused = true)]
async fn calls_replies_and_a_close_keep_their_order_behind_the_watermark() {
    let mut end =
        End::with(|it| (it.connection.high_watermark, it.connection.low_watermark) = (1, 0));
    let [first, second] = [1, 2].map(|id| end.park(id));
    let channel = end.channel.clone();
    let send = |code| channel.send(Command::new(code)).forget().unwrap();
    end.peer_reads = false;
    send(10);
    send(11);
    second.reply(Command::new(0));
    send(12);
    first.reply(Command::new(0));
    channel.close();
    let mut late = end.call(13);
    assert_eq!(outcome(&mut late), Err((CallErrorKind::NotSent, false)));
    assert_eq!(end.log(), ["closed: local"]);

    end.peer_reads = true;
    let sent = ["send 10", "send 11", "reply 2", "send 12", "reply 1"];
    assert_eq!(end.log(), [&sent[..], &["end of stream"]].concat());
}

#[tokio::test(start_paused = true)]
async fn a_reply_overtakes_a_call_that_waits_for_the_peers_replies() {
    let mut end = End::with(|it| it.calls.max_calls = 1);
    let _calls = [7, 8].map(|code| end.call(code));
    end.channel.send(Command::new(9)).forget().unwrap();
    end.request(1, NOW);
    assert_eq!(end.log(), ["call 7", "reply 1"]);
    end.answer(7);
    assert_eq!(end.log(), ["call 8", "send 9"]);
}

#[tokio::test(start_paused = true)]
async fn an_overdue_reply_is_expected_until_it_comes_or_the_stall_timeout_has_passed() {
    for comes in [true, false] {
        let mut end = End::open();
        let mut call = end.call(7);
        end.pass(3 * SECOND).await;
        assert_eq!(outcome(&mut call), Err((CallErrorKind::TimedOut, true)));
        end.pass(59 * SECOND).await;
        assert!(end.connection.session.expects_replies());
        match comes {
            true => end.answer(7),
            false => end.pass(SECOND).await,
        }
        assert!(!end.connection.session.expects_replies());
    }
}

#[tokio::test(start_paused = true)]
async fn an_abort_tells_the_calls_that_left_from_those_that_did_not() {
    let mut end = End::open();
    let mut left = end.call(7);
    end.peer_reads = false;
    let mut queued = end.call(8);
    end.channel.post(Message::Abort);
    assert_eq!(end.state(), "finished");
    assert_eq!(
        outcome(&mut left),
        Err((CallErrorKind::ConnectionClosed, true))
    );
    assert_eq!(outcome(&mut queued), Err((CallErrorKind::NotSent, false)));
}

/// A server's end of a connection.
struct End {
    connection: Connection,
    channel: Channel,
    parked: mpsc::Receiver<Responder>,
    peer_reads: bool,
    /// The peer's tickets for our calls, each with the call's code.
    tickets: Vec<(i32, Ticket)>,
    log: (mpsc::Sender<String>, mpsc::Receiver<String>),
    buffers: Buffers,
    woken: Arc<Woken>,
    receive: Option<Receive>,
    has_shut_down: bool,
    next: Next,
    /// They never run.
    tasks: LocalSet,
}

impl End {
    fn open() -> Self {
        Self::with(|_| {})
    }

    fn with(change: impl FnOnce(&mut ServerSettings)) -> Self {
        let mut end = Self::new(Preamble::default(), change);
        end.log();
        end
    }

    fn behind_proxy() -> Self {
        let preamble = Preamble {
            proxy: true,
            ..Preamble::default()
        };
        Self::new(preamble, |_| {})
    }

    fn new(preamble: Preamble, change: impl FnOnce(&mut ServerSettings)) -> Self {
        let mut settings = ServerSettings {
            dispatch: Some(Dispatch::Direct),
            ..ServerSettings::default()
        };
        change(&mut settings);
        let ((park, parked), log) = (mpsc::channel(), mpsc::channel());
        let park = Route::deferred(async move |_, responder| _ = park.send(responder));
        let router = Router::new().route(NOW, async |_| Ok(Command::new(0)));
        let router = router.route(NEVER, async |_| std::future::pending().await);
        let mut parts = Parts {
            runtime: Some(stopped_runtime()),
            services: vec![Service::new(router.with(PARK, park))],
            ..Parts::default()
        };
        let events = log.0.clone();
        parts.listeners.on_event = Some(Box::new(move |_, event| _ = events.send(name(&event))));
        let settings = OwnerSettings {
            connection: &settings.connection,
            calls: &settings.calls,
            dispatch: settings.dispatch,
            memory_budget: settings.memory_budget,
            dials: false,
        };

        let addresses = [1, 2].map(|port| SocketAddr::from(([127, 0, 0, 1], port)));
        let connections = Connections::new(parts, settings).unwrap();
        let open = connections.opener(addresses, Opening::Accepted(preamble));
        let (woken, buffers) = (Arc::<Woken>::default(), Buffers::new(0, 0));
        let connection = open(0, woken.clone().into(), &buffers, now());
        Self {
            channel: connection.session.channel.clone(),
            connection,
            parked,
            peer_reads: true,
            tickets: Vec::new(),
            log,
            buffers,
            woken,
            receive: None,
            has_shut_down: false,
            next: Next::Wait(None),
            tasks: LocalSet::new(),
        }
    }

    /// The session's state, as far as it shows.
    fn state(&mut self) -> &'static str {
        self.run();
        let (channel, transport) = (&self.channel, &self.connection.session.transport);
        match self.next {
            Next::Finish => "finished",
            _ if channel.takes_calls() => "open",
            _ if channel.is_connected() => "winding down",
            _ if channel.is_closed() && transport.is_open() => "closing",
            _ if channel.is_closed() => "closed",
            _ if transport.close_reason().is_some() => "lingering",
            _ => "opening",
        }
    }

    /// What the listener has heard and the peer has read since the last look.
    fn log(&mut self) -> Vec<String> {
        self.run();
        self.log.1.try_iter().collect()
    }

    /// What happens exactly when `time` has passed. Nothing may until then.
    async fn after(&mut self, time: Duration) -> Vec<String> {
        let instant = Duration::from_nanos(1);
        self.pass(time - instant).await;
        assert_eq!(self.log(), [""; 0], "too early");
        self.pass(instant).await;
        self.log()
    }

    /// Lets time pass, with a turn at each deadline that the session names and at no other time.
    async fn pass(&mut self, time: Duration) {
        let until = now() + time;
        self.run();
        while let Next::Wait(Some(deadline)) = self.next
            && deadline <= until
        {
            tokio::time::advance(deadline - now()).await;
            let transport = self.connection.transport();
            transport.set_time(now());
            transport.handle_timeout(|| None);
            self.connection.handle_timeout();
            self.next = Next::Wait(None);
            self.run();
        }
        tokio::time::advance(until - now()).await;
        self.connection.transport().set_time(now());
    }

    fn drain(&mut self) {
        self.channel.post(Message::Drain(now() + HALF_OF_GRACE));
        self.run();
    }

    fn call(&mut self, code: i32) -> Pending {
        let mut call = self.channel.call(Command::new(code)).into_future();
        assert!((&mut call).now_or_never().is_none());
        self.run();
        call
    }

    /// Takes turns, as a core would, until there is nothing to do.
    fn run(&mut self) {
        let (waker, _tasks) = (Waker::from(self.woken.clone()), self.tasks.enter());
        while !matches!(self.next, Next::Finish) {
            self.connection.serve(&mut Context::from_waker(&waker));
            if self.peer_reads
                && let Some(Transmit::Send(output)) = self.connection.transport().poll_transmit()
            {
                self.read(output.into_bytes().unwrap());
                (self.connection.transport()).handle_sent(Box::default(), Ok(()));
                waker.wake_by_ref();
            }
            let transport = self.connection.transport();
            self.receive = transport.poll_receive().or(self.receive.take());
            if let Some(how) = transport.poll_shutdown() {
                if !mem::replace(&mut self.has_shut_down, true) {
                    self.log.0.send("end of stream".into()).unwrap();
                }
                if how == Shutdown::Both && self.receive.take().is_some() {
                    transport.handle_received(Received::End);
                    waker.wake_by_ref();
                }
            }
            self.next = match (&self.next, self.connection.observe()) {
                (Next::Wait(timer), Next::Wait(deadline)) => Next::Wait(earliest(*timer, deadline)),
                (_, next) => next,
            };
            if !self.woken.0.swap(false, Relaxed) {
                break;
            }
        }
    }
}

/// What the peer does.
impl End {
    fn request(&mut self, id: u64, code: i32) {
        self.write(|codec, output| codec.encode_request(id, false, &Command::new(code), output));
    }

    fn park(&mut self, id: u64) -> Responder {
        self.request(id, PARK);
        self.parked.try_recv().unwrap()
    }

    fn send(&mut self, code: i32) {
        self.write(|codec, output| codec.encode_request(0, true, &Command::new(code), output));
    }

    /// Answers our call of this code, with the same code.
    fn answer(&mut self, code: i32) {
        let (_, ticket) = *self.tickets.iter().find(|it| it.0 == code).unwrap();
        self.write(|codec, output| codec.encode_reply(ticket, &Command::new(code), output));
    }

    fn write(&mut self, encode: impl FnOnce(&RocketMq, &mut Output) -> Result<(), BadFrame>) {
        let mut output = Output::new();
        encode(&RocketMq::new(), &mut output).unwrap();
        self.receive(&output.into_bytes().unwrap());
    }

    fn receive(&mut self, bytes: &[u8]) {
        self.run();
        let mut buffer = match self.receive.take().expect("it is not reading") {
            Receive::Once(Some(lent)) => lent,
            _ => self.buffers.take(4096),
        };
        buffer.extend_from_slice(bytes);
        (self.connection.transport()).handle_received(Received::Bytes(buffer));
        self.run();
    }

    fn end_stream(&mut self) {
        self.receive.take().expect("it is not reading");
        self.connection.transport().handle_received(Received::End);
        self.run();
    }

    fn read(&mut self, mut bytes: Bytes) {
        let codec = RocketMq::new();
        while let Ok(Extent::Known(len)) = codec.measure(&bytes) {
            let line = match codec.decode(bytes.split_to(len)).unwrap() {
                Frame::Reply { id, reply } if reply.code() == 0 => format!("reply {id}"),
                Frame::Reply { id, reply } => format!("reply {id}: {}", reply.remark().unwrap()),
                Frame::Request {
                    oneway: true,
                    request,
                    ..
                } => format!("send {}", request.code()),
                Frame::Request {
                    ticket, request, ..
                } => {
                    self.tickets.push((request.code(), ticket));
                    format!("call {}", request.code())
                }
                _ => unreachable!("RocketMQ has no other frames"),
            };
            self.log.0.send(line).unwrap();
        }
    }
}

type Pending = CallFuture<RocketMq>;

/// The reply's code, or the error's kind and whether the request may have run.
fn outcome(call: &mut Pending) -> Result<i32, (CallErrorKind, bool)> {
    match call.now_or_never().expect("it has no outcome yet") {
        Ok(reply) => Ok(reply.code()),
        Err(error) => Err((error.kind(), error.may_have_run())),
    }
}

fn name(event: &Event) -> String {
    match event {
        Event::Connected => "connected".into(),
        Event::Idle => "idle".into(),
        Event::Error(_) => "error".into(),
        Event::Closed(reason) => format!("closed: {}", reason.label()),
    }
}

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

/// Answered at once.
const NOW: i32 = 1;
/// Its responder goes to the test.
const PARK: i32 = 2;
/// Its handler never ends.
const NEVER: i32 = 3;
const SECOND: Duration = Duration::from_secs(1);
const HALF_OF_GRACE: Duration = Duration::from_secs(15);

/// The tests drive the connection themselves.
fn stopped_runtime() -> Runtime {
    let tasks = LocalSet::new();
    let _entered = tasks.enter();
    Runtime::in_memory(Simulated::new(0), 1, true)
}
