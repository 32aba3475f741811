//! What a gateway passes on means what it meant.

use std::time::Duration;

use bytes::Bytes;
use ringwire::dubbo::{Dubbo, Invocation, Reply, Request, Router, status};
use ringwire::java::{Format, List, Object, Value};

use crate::wire::*;

#[test]
fn a_changed_attachment_leaves_arguments_and_results_as_they_came() {
    for format in [Format::Hessian2, Format::ObjectStream] {
        for call in [hi(WHOLE), hi(WHOLE).generic()] {
            let sent = request_frame(&Dubbo::new().serialization(format), 1, &call);
            let (ticket, request) = request_in(with_half_a_pair(&sent));
            let passed = request_frame(&Dubbo::new(), 2, &request.with_attachment("k", "v"));
            assert!(has_half_a_pair(&passed), "{format:?} {call:?}");
            assert_eq!(request_in(passed).1.attachments().get("k"), Some("v"));

            let (_, reply) = reply_in(with_half_a_pair(&reply_frame(ticket, &Reply::new(WHOLE))));
            assert!(has_half_a_pair(&reply_frame(ticket, &reply)));
            let passed = reply_frame(ticket, &reply.with_attachment("k", "v"));
            assert!(has_half_a_pair(&passed), "{format:?} {call:?}");
            assert_eq!(reply_in(passed).1.attachments().get("k"), Some("v"));
        }
    }
}

#[test]
fn the_reply_to_a_plain_call_is_still_generalized_for_a_generic_caller() {
    let ticket = |call: &Invocation| request_in(request_frame(&Dubbo::new(), 1, call)).0;
    let passed_on = |value: Value| {
        let (_, plain) = reply_in(reply_frame(ticket(&hi("Bo")), &Reply::new(value)));
        let (_, generic) = reply_in(reply_frame(ticket(&hi("Bo").generic()), &plain));
        generic.value().unwrap().clone()
    };
    assert!(
        passed_on(Object::new("a.User", [("age", 7)]).into())
            .as_map()
            .is_some()
    );
    let users = passed_on(List::typed("[a.User", [Value::Null]).into());
    assert_eq!(users.as_list().unwrap().class(), Some("[object"));
}

/// A consumer would take an exception for the method's own, and try no other provider.
#[test]
fn a_call_that_the_upstream_loses_is_a_failure_and_no_exception() {
    let upstream = serve(Router::new().fallback_fn(async |request: Request| {
        request.channel().close();
        request.channel().closed().await;
        Ok(Reply::new("too late"))
    }));
    let upstream = consumer(upstream.local_addr(), "").client().clone();
    let gateway = serve(Router::new().fallback_fn(async move |it| upstream.forward(it).await));
    let (code, message) = refusal(greet(&consumer(gateway.local_addr(), "retries=0")));
    assert_eq!(code, status::BAD_RESPONSE);
    assert!(
        message.contains("forwarding failed: 127.0.0.1"),
        "{message}"
    );
}

#[test]
fn a_call_that_times_out_at_the_upstream_is_a_timeout() {
    let upstream = serve(Router::new().fallback_fn(async |_| std::future::pending().await));
    let upstream = consumer(upstream.local_addr(), "").client().clone();
    let forward = async move |it| {
        upstream
            .forward(it)
            .timeout(Duration::from_millis(50))
            .await
    };
    let gateway = serve(Router::new().fallback_fn(forward));
    let (code, _) = refusal(greet(&consumer(gateway.local_addr(), "retries=0")));
    assert_eq!(code, status::SERVER_TIMEOUT);
}

/// Turns [`WHOLE`] into half of a surrogate pair, which Java can hold and a `Value` cannot.
fn with_half_a_pair(frame: &[u8]) -> Bytes {
    let mut frame = frame.to_vec();
    let at = memchr::memmem::find(&frame, WHOLE.as_bytes()).unwrap();
    frame[at..at + 3].copy_from_slice(HALF);
    frame.into()
}

fn has_half_a_pair(frame: &[u8]) -> bool {
    memchr::memmem::find(frame, HALF).is_some()
}

const WHOLE: &str = "\u{d7ff}";
const HALF: &[u8] = b"\xed\xa0\x80";
