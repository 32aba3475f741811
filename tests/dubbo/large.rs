//! Large bodies are worked on off the cores, without changing what callers and handlers see.

use std::net::Shutdown;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use ringwire::dubbo::{Dubbo, Invocation, Service, ServiceKey, status};
use ringwire::java::{List, Value};
use ringwire::protocol::Protocol;
use ringwire::{CallErrorKind, Server, ServerSettings};
use serde::{Deserialize, Deserializer};
use tokio::sync::Semaphore;

use crate::support::{eventually, on_each_backend, start};
use crate::wire::{
    FORMATS, Peer, consumer, greeter, hi, refusal, reply_in, request_frame, request_in, serve,
};

#[test]
fn a_large_argument_is_converted_off_the_core_and_its_handler_keeps_its_turn() {
    on_each_backend(|runtime| {
        let started = Arc::new(Mutex::new(Vec::new()));
        let list = started.clone();
        let service = Service::new("a.Hi").method("count", async move |numbers: Numbers| {
            let moved = numbers.converted_on != thread::current().id();
            list.lock().unwrap().push((numbers.len, moved));
            Ok(numbers.len as i32)
        });
        let server = start(runtime, Server::builder().router(service));
        let mut peer = Peer::connect(&server);
        // The first is decoded off the core too, and the third only converted there.
        let lengths = [300_000, 1, 20_000, 2];
        let frames = lengths.map(|len| request_frame(&Dubbo::new(), len as u64, &count(len)));
        peer.send(&frames.concat());
        for len in lengths {
            let (id, reply) = reply_in(peer.frame());
            assert_eq!((id, reply.decode::<usize>().unwrap()), (len as u64, len));
        }
        let expected = [(300_000, true), (1, false), (20_000, true), (2, false)];
        assert_eq!(*started.lock().unwrap(), expected);
    });
}

#[test]
fn an_overload_s_large_argument_is_converted_off_the_core_too() {
    let moved = async |numbers: Numbers| Ok(numbers.converted_on != thread::current().id());
    let service = Service::new("a.Hi")
        .method("count(int)", async |_: i32| Ok(false))
        .method("count(java.util.List)", moved);
    let server = serve(service);
    let reply = consumer(server.local_addr(), "").invoke(count(20_000));
    assert!(reply.wait().unwrap().decode::<bool>().unwrap());
}

#[test]
fn a_list_that_fits_the_budget_once_read_is_served_and_comes_back_whole() {
    let server = Server::builder().router(greeter());
    let server = server.configure(|it| it.memory_budget = 64 << 20);
    let server = server.bind("127.0.0.1:0").unwrap().start().unwrap();
    // A debug build takes long over an object stream, where each number is an object.
    for ((_, query), len) in FORMATS.into_iter().zip([600_000, 30_000]) {
        let numbers = Vec::from_iter(0..len);
        let consumer = consumer(server.local_addr(), query);
        let back = consumer.call::<Vec<i32>>("same(java.util.List)", (&numbers,));
        assert!(back.wait().unwrap() == numbers);
    }
    eventually("nothing is charged", || server.metrics().memory_bytes == 0);
}

#[test]
fn a_large_reply_keeps_its_place_and_fails_alone_if_it_is_too_large() {
    let server = serve(greeter());
    let mut peer = Peer::connect(&server);
    let text = |len: i32| Invocation::new("text(int)", (len,)).to("a.Hi");
    let calls = [text(4 << 20), hi("Bo"), text(9 << 20), hi("Al")];
    let frames = (calls.iter().zip(0..)).map(|(call, id)| request_frame(&Dubbo::new(), id, call));
    peer.send(&Vec::from_iter(frames).concat());
    let replies = [(); 4].map(|()| reply_in(peer.frame()));
    assert_eq!(replies.each_ref().map(|(id, _)| *id), [0, 1, 2, 3]);
    assert_eq!(replies[0].1.decode::<String>().unwrap().len(), 4 << 20);
    assert_eq!(refusal(replies[2].1.value()).0, status::BAD_RESPONSE);
    assert_eq!(replies[3].1.value().unwrap(), &Value::from("hi Al"));
}

#[test]
fn a_large_call_is_encoded_in_its_place_and_fails_alone_if_it_is_too_large() {
    let (consumer, mut provider) = Peer::behind_a_consumer("");
    let [large, too_large] = [300_000, 9 << 20].map(|len| hi(&"é".repeat(len / 2)));
    for call in [large.clone(), hi("Bo"), large, hi("Al")] {
        consumer.send(call).forget().unwrap();
    }
    let lengths = [(); 4].map(|()| {
        request_in(provider.frame())
            .1
            .argument::<String>(0)
            .unwrap()
            .len()
    });
    assert_eq!(lengths, [300_000, 2, 300_000, 2]);
    let error = consumer.invoke(too_large).wait().unwrap_err();
    assert_eq!(
        (error.kind(), error.may_have_run()),
        (CallErrorKind::TooLarge, false)
    );
}

#[test]
fn a_large_call_that_is_passed_on_is_slow_only_once_it_has_been_readdressed() {
    let (_, call) = request_in(request_frame(&Dubbo::new(), 1, &count(100_000)));
    assert!(!Dubbo::is_slow_to_encode_request(&call));
    let call = call.with_attachment("timeout", "1");
    assert!(!Dubbo::is_slow_to_encode_request(&call));
    assert!(Dubbo::is_slow_to_encode_request(&call.to("a.Other")));
    assert!(!Dubbo::is_slow_to_encode_request(&count(100)));
}

#[test]
fn a_large_one_way_request_is_handled_although_its_sender_has_left() {
    let handled = Arc::new(Mutex::new(0));
    let sum = handled.clone();
    let server = serve(
        Service::new("a.Hi").method("count", async move |numbers: Numbers| {
            *sum.lock().unwrap() += numbers.len;
            Ok(())
        }),
    );
    let mut frame = request_frame(&Dubbo::new(), 1, &count(300_000)).to_vec();
    frame[2] &= !TWO_WAY;
    // A socket that is closed whole would answer the drain's notice with a reset, and drop what it holds.
    let mut peer = Peer::connect(&server);
    peer.send(&frame);
    peer.0.shutdown(Shutdown::Write).unwrap();
    ringwire::block_on(server.drain());
    assert_eq!(*handled.lock().unwrap(), 300_000);
}

#[test]
fn what_a_waiting_method_s_shared_lists_have_become_counts_against_the_budget() {
    let wait = async |_: Vec<Vec<i32>>| std::future::pending::<Result<(), _>>().await;
    let server = serve(Service::new("a.Hi").method("wait", wait));
    let square = List::new(vec![Value::from(List::new([0; 200])); 200]);
    let call = Invocation::new("wait(java.util.List)", vec![square.into()]).to("a.Hi");
    let mut peer = Peer::connect(&server);
    peer.send(&request_frame(&Dubbo::new(), 1, &call));
    eventually("it is charged", || server.metrics().memory_bytes > 1 << 20);
}

#[test]
fn a_pipeline_that_grows_as_it_is_converted_stays_within_its_connection_s_limit() {
    const COUNT: usize = 12;
    for two_way in [TWO_WAY, 0] {
        let (server, release, started) =
            serve_waits(|it| it.connection.max_unanswered_bytes = 4 << 20);
        let mut peer = Peer::connect(&server);
        peer.send(&growing_request(two_way).repeat(COUNT));

        if two_way == TWO_WAY {
            for _ in 2..COUNT {
                let status = reply_in(peer.frame()).1.status();
                assert_eq!(status, status::THREADPOOL_EXHAUSTED);
            }
            assert_eq!(*started.lock().unwrap(), 2);
            continue;
        }
        for expected in 2..=COUNT {
            eventually("the next starts", || *started.lock().unwrap() >= expected);
            assert_eq!(*started.lock().unwrap(), expected);
            release.add_permits(1);
        }
    }
}

#[test]
fn a_one_way_request_is_converted_once_another_connection_has_freed_the_budget() {
    let (server, release, started) = serve_waits(|it| it.memory_budget = 6 << 20);
    let [mut other, mut peer] = [(); 2].map(|()| Peer::connect(&server));
    other.send(&growing_request(0));
    eventually("it waits", || *started.lock().unwrap() == 1);
    eventually("it counts", || server.metrics().memory_bytes > 2 << 20);
    peer.send(&growing_request(0).repeat(2));
    eventually("another waits", || *started.lock().unwrap() >= 2);
    eventually("it is full", || server.metrics().memory_bytes > 5 << 20);
    assert_eq!(*started.lock().unwrap(), 2);
    release.add_permits(1);
    eventually("the last starts", || *started.lock().unwrap() == 3);
}

#[test]
fn the_first_requests_of_many_connections_do_not_all_grow_past_the_budget() {
    const PEERS: usize = 100;
    // With the shorter padding, it is converted on the core.
    for (two_way, padding) in [(0, 20_000), (TWO_WAY, 20_000), (0, 4_000)] {
        let (server, release, started) = serve_waits(|it| it.memory_budget = 16 << 20);
        let mut peers = [(); PEERS].map(|()| Peer::connect(&server));
        let frame = padded_square(two_way, padding);
        peers.iter_mut().for_each(|peer| peer.send(&frame));
        eventually("it is full", || server.metrics().memory_bytes > 14 << 20);
        let mut most = 0;
        eventually("no more start", || {
            most = most.max(*started.lock().unwrap());
            thread::sleep(Duration::from_millis(500));
            most == *started.lock().unwrap()
        });
        assert!(most < PEERS / 2, "{most} with {padding}");
        release.add_permits(PEERS);
        for peer in peers.iter_mut().filter(|_| two_way == TWO_WAY) {
            let status = reply_in(peer.frame()).1.status();
            assert!([status::OK, status::THREADPOOL_EXHAUSTED].contains(&status));
        }
        eventually("none is lost", || {
            two_way == TWO_WAY || *started.lock().unwrap() == PEERS
        });
    }
}

#[test]
fn a_dense_call_that_must_wait_does_so_undecoded_while_the_budget_is_full() {
    let (server, release, started) = serve_waits(|it| it.memory_budget = 5 << 20);
    let mut peer = Peer::connect(&server);
    eventually("it is open", || server.channels().len() == 1);
    let paused = server.channels().remove(0);
    paused.pause_reading();
    let mut other = Peer::connect(&server);
    other.send(&growing_request(0).repeat(2));
    eventually("they wait", || *started.lock().unwrap() == 2);
    let held = || server.metrics().memory_bytes;
    eventually("it is full", || held() > 5 << 20);

    let full = held();
    let arguments = vec![List::new([List::new([0; 15_000])]).into(), Value::from("")];
    let call = Invocation::new("wait(java.util.List, String)", arguments).to("a.Hi");
    peer.send(&request_frame(&Dubbo::new(), 1, &call));
    eventually("it is read", || held() > full + 10_000);
    // It is decoded on another thread, to learn its weight.
    thread::sleep(Duration::from_millis(200));
    assert!(held() < full + 100_000);
    paused.resume_reading();
    assert_eq!(
        reply_in(peer.frame()).1.status(),
        status::THREADPOOL_EXHAUSTED
    );

    paused.pause_reading();
    peer.send(&request_frame(&Dubbo::new(), 1, &call));
    eventually("it is read again", || held() > full + 10_000);
    release.add_permits(3);
    eventually("there is room", || held() < 2 << 20);
    paused.resume_reading();
    assert_eq!(reply_in(peer.frame()).1.status(), status::OK);
}

/// A server whose method waits for a permit, the permits, and how often it has started.
fn serve_waits(
    configure: impl FnOnce(&mut ServerSettings),
) -> (Server, Arc<Semaphore>, Arc<Mutex<usize>>) {
    let (release, started) = (Arc::new(Semaphore::new(0)), Arc::new(Mutex::new(0)));
    let (permits, count) = (release.clone(), started.clone());
    let wait = async move |_: Vec<Vec<i32>>, _: String| {
        *count.lock().unwrap() += 1;
        permits.acquire().await?.forget();
        Ok(())
    };
    let server = Server::builder().router(Service::new("a.Hi").method("wait", wait));
    let server = server.configure(configure).bind("127.0.0.1:0").unwrap();
    (server.start().unwrap(), release, started)
}

/// A frame of 20 KB for that method, which comes to nearly 3 MiB.
fn growing_request(two_way: u8) -> Vec<u8> {
    padded_square(two_way, 20_000)
}

fn padded_square(two_way: u8, padding: usize) -> Vec<u8> {
    let square = List::new(vec![Value::from(List::new([0; 300])); 300]);
    let arguments = vec![square.into(), Value::from("x".repeat(padding))];
    let call = Invocation::new("wait(java.util.List, String)", arguments).to("a.Hi");
    let mut frame = request_frame(&Dubbo::new(), 1, &call).to_vec();
    frame[2] = frame[2] & !TWO_WAY | two_way;
    frame
}

#[test]
fn a_large_reply_is_converted_off_its_caller_s_core_and_then_comes_back_to_it() {
    let server = serve(greeter());
    let consumer = consumer(server.local_addr(), "");
    let on_a_core = server.runtime().spawn(0, async move || {
        let (core, mut moved) = (thread::current().id(), Vec::new());
        for len in [100, 20_000] {
            let call = consumer.call::<Numbers>("same(java.util.List)", (vec![7; len],));
            let (numbers, mapped_on) = call.map(|it| (it.unwrap(), thread::current().id())).await;
            assert_eq!((numbers.len, mapped_on), (len, core));
            moved.push(numbers.converted_on != core);
        }
        moved
    });
    assert_eq!(ringwire::block_on(on_a_core).unwrap(), [false, true]);
}

#[test]
fn a_descriptor_or_a_name_of_absurd_length_is_refused() {
    let (server, long) = (serve(greeter()), "a".repeat(5000));
    for call in [
        Invocation::new(&format!("hi({}b)", "a.".repeat(40_000)), (1,)).to("a.Hi"),
        Invocation::new(&format!("{long}()"), ()).to("a.Hi"),
        hi("Bo").to(ServiceKey::new("a.Hi").with_group(&*long)),
    ] {
        let (_, reply) = Peer::connect(&server).exchange(&request_frame(&Dubbo::new(), 1, &call));
        assert_eq!(refusal(reply.value()).0, status::BAD_REQUEST);
    }
}

#[test]
fn the_key_that_hooks_keep_holds_nothing_of_its_frame() {
    let call = hi(&"x".repeat(100_000)).to(ServiceKey::new("a.Hi").with_group("blue"));
    let frame = Bytes::from(request_frame(&Dubbo::new(), 1, &call).to_vec());
    let key = Dubbo::route(&request_in(frame.clone()).1).clone();
    assert!(frame.is_unique());
    assert_eq!(key.service().group(), Some("blue"));
}

#[test]
fn thousands_of_attachments_are_refused() {
    let server = serve(greeter());
    let call = (0..5000).fold(hi("Bo"), |call, key| {
        call.with_attachment(key.to_string(), "")
    });
    let (_, reply) = Peer::connect(&server).exchange(&request_frame(&Dubbo::new(), 1, &call));
    let (status, message) = refusal(reply.value());
    assert_eq!(status, status::BAD_REQUEST);
    assert!(message.contains("more than 4096 attachments"), "{message}");
}

#[test]
fn a_call_does_not_count_against_itself_while_it_is_decoded() {
    let service = Service::new("a.Hi").method("hi", async |name: String| Ok(name.len() as i32));
    let server = Server::builder().router(service);
    let server = server.configure(|it| it.memory_budget = 16 << 20);
    let server = server.bind("127.0.0.1:0").unwrap().start().unwrap();
    let frame = request_frame(&Dubbo::new(), 1, &hi(&"x".repeat(6_000_000)));
    let (_, reply) = Peer::connect(&server).exchange(&frame);
    assert_eq!(reply.decode::<i32>().unwrap(), 6_000_000);
}

#[test]
fn replies_that_wait_to_be_encoded_pause_their_connection() {
    let made = Arc::new(Mutex::new(0));
    let count = made.clone();
    let server = serve(Service::new("a.Hi").method("hi", async move |_: String| {
        *count.lock().unwrap() += 1;
        Ok("x".repeat(2 << 20))
    }));
    let mut peer = Peer::connect(&server);
    peer.send(&request_frame(&Dubbo::new(), 1, &hi("")).repeat(100));
    peer.frame();
    assert!(*made.lock().unwrap() < 30);
}

fn count(len: usize) -> Invocation {
    Invocation::new("count(java.util.List)", (vec![7; len],)).to("a.Hi")
}

struct Numbers {
    len: usize,
    converted_on: thread::ThreadId,
}

impl<'de> Deserialize<'de> for Numbers {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Ok(Self {
            len: Vec::<i32>::deserialize(from)?.len(),
            converted_on: thread::current().id(),
        })
    }
}

const TWO_WAY: u8 = 0x40;
