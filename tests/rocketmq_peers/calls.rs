//! Calls that succeed. Each scenario runs from client to server and from server to client.

use std::collections::HashMap;
use std::io::Write;
use std::sync::{Arc, mpsc};

use futures_util::future::join_all;
use ringwire::rocketmq::{Command, Language};
use ringwire::{Body, block_on};

use crate::ours::{PARK, mirror};
use crate::pair::{Pair, on_each_pair};
use crate::report::{Report, java_name};
use crate::support::{PATIENCE, pattern};
use crate::{MIRROR, awkward, java, plain, send_message};

#[test]
#[ignore = "needs Java"]
fn java_calls_us_sync_async_and_one_way() {
    on_each_pair(|pair| {
        let request = plain("sync").with_ext("topic", "orders");
        assert_mirrored(pair.java.call(&request), &request);
        let seen = pair.inbox.mirrored();
        assert_eq!(
            (
                seen.header(),
                seen.language(),
                seen.version(),
                seen.is_oneway()
            ),
            (pair.header, Language::Java, java::version(), false)
        );

        pair.java.begin(&plain("async"));
        let reply = pair.java.outcome();
        assert_eq!(
            envelope(&reply),
            [java_name(pair.header), "RUST", "479", "1"]
        );
        assert_mirrored(reply, &plain("async"));
        assert_eq!(pair.inbox.mirrored().body(), b"async");

        pair.java.send(&plain("one-way"));
        let seen = pair.inbox.mirrored();
        assert_eq!((seen.body(), seen.is_oneway()), (&b"one-way"[..], true));
    });
}

#[test]
#[ignore = "needs Java"]
fn we_call_java_blocking_awaited_with_a_callback_and_one_way() {
    on_each_pair(|pair| {
        let check = |form: &str, reply: Command| {
            assert_mirrored(Report::of_content(&reply), &plain(form));
            assert_eq!(
                (reply.header(), reply.language(), reply.version()),
                (pair.header, Language::Java, java::version())
            );
            let seen = pair.java.received();
            assert_eq!(
                envelope(&seen),
                [java_name(pair.header), "RUST", "479", "0"]
            );
        };
        check("wait", pair.call(plain("wait")).wait().unwrap());
        check("await", block_on(pair.call(plain("await"))).unwrap());
        let (done, outcome) = mpsc::channel();
        let callback = move |reply| done.send(reply).unwrap();
        pair.call(plain("then")).then(callback).unwrap();
        check("then", outcome.recv_timeout(PATIENCE).unwrap().unwrap());

        pair.send(plain("one-way")).unwrap();
        let seen = pair.java.received();
        assert_eq!((&seen.body[..], &seen["flag"]), (&b"one-way"[..], "2"));
    });
}

#[test]
#[ignore = "needs Java"]
fn non_ascii_text_and_control_characters_arrive_unchanged() {
    on_each_pair(|pair| {
        assert_carried_both_ways(pair, &awkward());
        let long = "消息\u{1}é🚀\"".repeat(5_000);
        assert_carried_both_ways(pair, &plain("").with_remark(&long).with_ext("long", &long));
    });
}

#[test]
#[ignore = "needs Java"]
fn bodies_of_nothing_and_of_4_mib_arrive_unchanged() {
    on_each_pair(|pair| {
        for len in [0, 4 << 20] {
            assert_carried_both_ways(pair, &Command::new(MIRROR).with_body(pattern(1, len)));
        }
    });
}

#[test]
#[ignore = "needs Java"]
fn a_producers_typed_header_arrives_field_by_field() {
    on_each_pair(|pair| {
        pair.java.call_typed(&send_message());
        let seen = Report::of_content(&pair.inbox.mirrored());
        assert_eq!(seen, Report::of_content(&send_message()));
    });
}

#[test]
#[ignore = "needs Java"]
fn many_calls_in_flight_each_get_their_own_reply() {
    on_each_pair(|pair| {
        // A Java server allows itself 64. We answer them in reverse.
        let begin = |n: u32| (pair.java.begin(&plain(n).with_code(PARK)), n.to_string());
        let mut waiting: HashMap<_, _> = (0..60).map(begin).collect();
        let parked: Vec<_> = waiting.iter().map(|_| pair.inbox.parked()).collect();
        for (request, responder) in parked.into_iter().rev() {
            responder.reply(mirror(&request));
        }
        while !waiting.is_empty() {
            let reply = pair.java.outcome();
            assert_eq!(reply.body, waiting.remove(&reply["call"]).unwrap());
        }

        let calls = (0..300).map(|n| pair.call(plain(n)).into_future());
        for (n, reply) in block_on(join_all(calls)).into_iter().enumerate() {
            assert_eq!(reply.unwrap().body(), n.to_string().as_bytes());
        }
    });
}

#[test]
#[ignore = "needs Java"]
fn java_reads_a_file_backed_body() {
    on_each_pair(|pair| assert_file_reaches(&pair.java, &pair.inbox));
}

/// Answers a call from Java with memory and ranges of a file.
pub fn assert_file_reaches(java: &java::Java, inbox: &crate::ours::Inbox) {
    let stored = pattern(2, 2 << 20);
    let file = Arc::new(tempfile::tempfile().unwrap());
    (&*file).write_all(&stored).unwrap();
    let mut body = Body::from("head");
    body.push_file(file.clone(), 4097..1_500_000);
    body.push("middle");
    body.push_file(file, 0..91);

    java.begin(&Command::new(PARK));
    let reply = Command::new(0).with_ext("maxOffset", 7);
    inbox.parked().1.reply(reply.clone().with_body(body));
    let whole = [b"head", &stored[4097..1_500_000], b"middle", &stored[..91]].concat();
    assert_eq!(
        java.outcome().content(),
        Report::of_content(&reply.with_body(whole))
    );
}

#[track_caller]
pub fn assert_mirrored(reply: Report, request: &Command) {
    assert_eq!(reply.content(), Report::of_content(request).with("code", 0));
}

/// Looks at both ends of both calls, so that two mistakes cannot cancel out.
fn assert_carried_both_ways(pair: &Pair, request: &Command) {
    let content = Report::of_content(request);
    assert_mirrored(pair.java.call(request), request);
    assert_eq!(Report::of_content(&pair.inbox.mirrored()), content);

    let reply = pair.call(request.clone()).wait().unwrap();
    assert_eq!(pair.java.received().content(), content);
    assert_mirrored(Report::of_content(&reply), request);
}

fn envelope(report: &Report) -> [&str; 4] {
    ["header", "language", "version", "flag"].map(|key| &report[key])
}
