//! The transport's own replies, which clients and alerts match by their wording.

use std::sync::mpsc;
use std::time::Duration;

use ringwire::rocketmq::{Command, Router};
use ringwire::{Pool, PoolSettings, Route};

use crate::calls::assert_mirrored;
use crate::java::Java;
use crate::ours::PANIC;
use crate::pair::on_each_pair;
use crate::report::Report;
use crate::support::{PATIENCE, on_each_backend, serve};
use crate::{FAIL, FORMATS, REJECT, plain};

#[test]
#[ignore = "needs Java"]
fn an_unknown_code_gets_the_same_reply_from_both() {
    on_each_pair(|pair| {
        let ours = pair.java.call(&Command::new(999));
        let theirs = pair.call(Command::new(999)).wait().unwrap();
        assert_eq!(ours.content(), Report::of_content(&theirs));
        assert_eq!(theirs.code(), 3);
    });
}

#[test]
#[ignore = "needs Java"]
fn a_code_too_large_for_a_binary_header_reaches_java_whole() {
    on_each_pair(|pair| {
        let reply = pair.call(Command::new(200_050)).wait().unwrap();
        assert_eq!(reply.remark(), Some(" request type 200050 not supported"));
    });
}

#[test]
#[ignore = "needs Java"]
fn a_failing_handler_gives_code_1_and_spares_the_connection() {
    on_each_pair(|pair| {
        let request = Command::new(FAIL).with_remark("磁盘 is full");
        let ours = pair.java.call(&request);
        assert_eq!((&ours["code"], &ours["remark"]), ("1", "磁盘 is full"));
        assert_eq!(&pair.java.call(&Command::new(PANIC))["code"], "1");

        let theirs = pair.call(request).wait().unwrap();
        assert_eq!(theirs.code(), 1);
        assert!(
            theirs.remark().unwrap().contains("磁盘 is full"),
            "{theirs:?}"
        );

        // A server cannot dial, so this is still the first connection.
        assert_mirrored(pair.java.call(&plain("next")), &plain("next"));
        assert_eq!(pair.call(plain("next")).wait().unwrap().body(), b"next");
    });
}

#[test]
#[ignore = "needs Java"]
fn a_rejected_request_gets_the_same_busy_reply_from_both() {
    on_each_pair(|pair| {
        let ours = pair.java.call(&Command::new(REJECT));
        let theirs = pair.call(Command::new(REJECT)).wait().unwrap();
        assert_eq!(theirs.code(), 2);
        assert_busy(&ours, theirs.remark().unwrap());
    });
}

#[test]
#[ignore = "needs Java"]
fn java_sees_busy_replies_while_our_only_worker_is_stuck() {
    let full = PoolSettings::limited(1);
    let mut slow = PoolSettings::fixed(1);
    slow.max_wait = Duration::from_millis(20);

    on_each_backend(|runtime| {
        for (settings, tag) in [(&full, "[OVERLOAD]"), (&slow, "[TIMEOUT_CLEAN_QUEUE]")] {
            let pool = Pool::new("store", PoolSettings::fixed(1)).unwrap();
            let (started, is_stuck) = mpsc::channel();
            let (release, released) = mpsc::channel::<()>();
            let _stuck = pool.run(move || (started.send(()), released.recv()));
            is_stuck.recv_timeout(PATIENCE).unwrap();
            pool.resize(settings.clone()).unwrap();

            let route = Route::blocking(|_| Ok(Command::new(0))).on(&pool);
            let server = serve(runtime, Router::new().with(10, route));
            for header in FORMATS {
                let java = Java::client(server.local_addr(), &[]).writing(header);
                assert_busy(&java.call(&Command::new(10)), tag);
            }
            drop(release);
        }
    });
}

#[track_caller]
fn assert_busy(reply: &Report, start: &str) {
    assert!(
        &reply["code"] == "2" && reply["remark"].starts_with(start),
        "{reply:?}"
    );
}
