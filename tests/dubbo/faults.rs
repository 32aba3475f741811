//! Bad, oversized and excess frames cost their own call and nothing else.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::{Mutex, mpsc};

use ringwire::dubbo::{Consumer, Dubbo, Error, Method, Reply, Router, Service, status};
use ringwire::protocol::{Protocol, Signal};
use ringwire::{CallErrorKind, Pool, PoolSettings};

use crate::support::{PATIENCE, on_each_backend, start, uninterrupted};
use crate::wire::*;

const MIB: usize = 1 << 20;

#[test]
fn an_oversized_request_or_result_is_not_written_and_the_connection_lives_on() {
    let server = serve(greeter());
    let consumer = consumer(server.local_addr(), "");
    let before = consumer.client().channels();

    let request = consumer.call::<String>("hi(String)", ("x".repeat(11 * MIB),));
    let error = call_error(request.wait());
    assert_eq!(
        (error.kind(), error.may_have_run()),
        (CallErrorKind::TooLarge, false)
    );
    let (status, message) = refusal(consumer.call::<String>("text(int)", (11 * MIB,)).wait());
    assert_eq!(status, status::BAD_RESPONSE);
    for text in [error.to_string(), message] {
        assert!(
            text.contains("frame of 1153") && text.contains("limit of 8388608"),
            "{text}"
        );
        assert!(!text.contains("xx"), "{text}");
    }

    assert_eq!(greet(&consumer).unwrap(), "hi Bo");
    assert_eq!(consumer.client().channels(), before);
    let routes = server.metrics().routes;
    assert!(
        routes
            .iter()
            .map(|route| route.bytes_received + route.bytes_sent)
            .sum::<u64>()
            < 1000
    );
}

#[test]
fn a_body_over_the_receivers_limit_is_skipped() {
    on_each_backend(|runtime| {
        let router = Router::from(greeter()).protocol(Dubbo::new().max_frame(10 * MIB));
        let server = start(runtime, ringwire::Server::builder().router(router));
        let connect = |query| {
            let url = format!("dubbo://{}/a.Hi?timeout=30000&{query}", server.local_addr());
            Consumer::with_client(Consumer::client_builder().runtime(runtime), &url).unwrap()
        };
        let (modest, roomy) = (connect(""), connect("payload=20000000"));

        let error = call_error(modest.call::<String>("text(int)", (9 * MIB,)).wait());
        assert_eq!(
            (error.kind(), error.may_have_run()),
            (CallErrorKind::TooLarge, true)
        );
        let request = roomy.call::<String>("hi(String)", ("x".repeat(11 * MIB),));
        let (status, message) = refusal(request.wait());
        assert_eq!(status, status::BAD_REQUEST);
        assert!(message.contains("over the limit of 10485760"), "{message}");

        for consumer in [&modest, &roomy] {
            assert_eq!(greet(consumer).unwrap(), "hi Bo");
        }
        assert_eq!(server.metrics().connections_opened, 2);
    });
}

#[test]
fn frames_inside_a_skipped_body_are_not_frames() {
    let server = serve(Router::from(greeter()).protocol(Dubbo::new().max_frame(200)));
    let mut peer = Peer::connect(&server);
    let inner = request_frame(&Dubbo::new(), 7, &hi("inside"));
    peer.send(&frame(0x82, 0, 1, &inner.repeat(100)));
    assert_eq!(peer.exchange(&frame(0xc2, 0, 2, &inner.repeat(100))).0, 2);
    assert_eq!(
        peer.exchange(&request_frame(&Dubbo::new(), 3, &hi("Bo"))).0,
        3
    );
}

#[test]
fn an_unusable_request_gets_an_error_that_names_the_cause() {
    let body = |invocation| request_frame(&Dubbo::new(), 0, &invocation).slice(16..);
    let sound = body(hi("Bo"));
    let no_descriptor = bytes("05322e302e32 04612e4869 00 026869 024c61 485a");
    let gson = body(hi("Bo").generic().with_attachment("generic", "gson"));
    let cases = [
        (0xc2, sound.slice(..30), 40, "the body ends too soon"),
        (0xc2, bytes(""), 40, "the body ends too soon"),
        (0xc2, no_descriptor, 40, "not a JVM descriptor"),
        (0xc3, sound.clone(), 40, "Fail to decode request due to: "),
        (
            0xd7,
            sound.clone(),
            40,
            "serialization 23 (fastjson2) is not supported",
        ),
        (0xc2, gson, 40, "only the generic modes"),
        (
            0xc2,
            body(hi("Bo").to("a.Bye")),
            70,
            "Not found exported service: a.Bye#hi",
        ),
    ];
    let server = serve(greeter());
    let mut peer = Peer::connect(&server);
    for (id, (flags, body, status, words)) in (u64::MAX - 99..).zip(cases) {
        // Sent one-way, it gets no reply at all.
        peer.send(&frame(flags & !0x40, 0, 0, &body));
        let (answered, reply) = peer.exchange(&frame(flags, 0, id, &body));
        let refusal = refusal(reply.value());
        assert_eq!((answered, refusal.0), (id, status), "{refusal:?}");
        assert!(refusal.1.contains(words), "{refusal:?}");
    }
    let (_, reply) = peer.exchange(&frame(0xc2, 0, 1, &sound));
    assert_eq!(reply.decode::<String>().unwrap(), "hi Bo");
}

#[test]
fn an_unusable_reply_fails_only_its_own_call() {
    let (consumer, mut provider) = Peer::behind_a_consumer("");
    let mut answered_with = |flags, status, body: &str| {
        let (done, outcome) = mpsc::channel();
        let call = consumer.call::<String>("hi(String)", ("Bo",));
        call.then(move |result| done.send(result).unwrap()).unwrap();
        let id = request_in(provider.frame()).0.id();
        provider.send(&frame(flags, status, id, &bytes(body)));
        outcome.recv_timeout(PATIENCE).unwrap()
    };
    let cases = [
        (2, "91 05 6f", "ends too soon"),
        (2, "96", "6 is no kind of result"),
        (2, "90 026f6b", "the exception is no object"),
        (2, "94 026f6b 91", "the attachments are not a map"),
        (8, "91 026f6b", "serialization 8 (kryo) is not supported"),
    ];
    for (flags, body, words) in cases {
        let error = call_error(answered_with(flags, 20, body));
        assert_eq!(error.kind(), CallErrorKind::BadReply);
        assert!(error.to_string().contains(words), "{error}");
    }
    for status in [25, 30, 31, 35, 40, 50, 60, 70, 80, 90, 100] {
        assert_eq!(
            refusal(answered_with(2, status, "026e6f")),
            (status, "no".into())
        );
    }
    let escape = answered_with(2, 70, "021b0a").unwrap_err().to_string();
    assert_eq!(escape, r"the provider answered with status 70: \u{1b}\n");
    assert!(matches!(
        answered_with(2, 20, "91 78"),
        Err(Error::Value(_))
    ));
    assert_eq!(answered_with(2, 20, "91 026f6b").unwrap(), "ok");
}

#[test]
fn bytes_that_are_no_frame_close_the_connection() {
    let server = serve(greeter());
    for junk in ["6c730d0a", "dabb c2 00 0000000000000001 ffffffff"] {
        let mut peer = Peer::connect(&server);
        peer.send(&bytes(junk));
        assert_eq!(uninterrupted(|| peer.0.read(&mut [0])).unwrap(), 0);
    }
}

#[test]
fn a_consumer_that_dials_an_http_port_is_told_so() {
    let (consumer, mut web) = Peer::behind_a_consumer("retries=0");
    let error = std::thread::scope(|scope| {
        let call = scope.spawn(|| call_error(greet(&consumer)));
        web.frame();
        web.send(b"HTTP/1.1 400 Bad Request\r\n\r\n");
        call.join().unwrap()
    });
    assert_eq!(error.kind(), CallErrorKind::ConnectionClosed);
    assert!(error.to_string().contains("speak HTTP"), "{error}");
    assert_eq!(uninterrupted(|| web.0.read(&mut [0])).unwrap(), 0);
}

#[test]
fn a_full_pool_answers_each_excess_request_at_once_and_heartbeats_too() {
    let mut settings = PoolSettings::fixed(1);
    settings.queue = 4;
    let pool = Pool::new("narrow", settings).unwrap();
    let (release, released) = mpsc::channel::<()>();
    let released = Mutex::new(released);
    let held = Method::blocking(move |name: String| {
        _ = released.lock().unwrap().recv();
        Ok(name)
    });
    let server = serve(Service::new("a.Hi").with("hi", held.on(&pool)));
    let mut peer = Peer::connect(&server);

    let request = |id: u64| request_frame(&Dubbo::new(), id, &hi(&id.to_string()));
    let mut burst: Vec<u8> = (0..50).flat_map(request).collect();
    burst.extend(written(|out| {
        Dubbo::new().encode_signal(50, Signal::Heartbeat, out)
    }));
    peer.send(&burst);
    let (events, busy): (Vec<_>, Vec<_>) = (0..46)
        .map(|_| peer.frame())
        .partition(|frame| frame[2] == 0x22);
    assert_eq!(events, [frame(0x22, 20, 50, &[0x4e])]);
    let busy: BTreeMap<u64, Reply> = busy.into_iter().map(reply_in).collect();
    assert!(busy.keys().copied().eq(5..50));
    assert!(
        busy.values()
            .all(|reply| reply.status() == status::THREADPOOL_EXHAUSTED)
    );

    drop(release);
    for id in 0..5 {
        let (answered, reply) = reply_in(peer.frame());
        assert_eq!((answered, reply.decode::<u64>().unwrap()), (id, id));
    }
}
