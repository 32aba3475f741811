use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};

use ringwire::dubbo::{Exception, Reply, Request, Service};
use ringwire::java::{Object, Value};
use ringwire::rocketmq::{AclVerifier, Command, Header, Router};
use ringwire::{Route, Server};
use serde_json::json;
use tempfile::TempDir;

use crate::harness::*;
use crate::support::{PATIENCE, echo_router};

fn call(words: &str) -> Ended {
    run(&format!("call --timeout 30s {words}"))
}

#[test]
fn a_rocketmq_reply_is_shown_in_full() {
    let served = Served::with("");
    let request = format!(
        "rocketmq://{} --code 9001 --ext k=a=b --remark 订单 --body hi",
        served.address
    );
    let shown = call(&request).succeeds().stdout;
    assert_eq!(
        shown,
        "code: 0\nremark: 订单\next: k=a=b\nbody: 2 bytes\n\nhi\n"
    );
    assert_eq!(
        call(&format!("{request} --json")).succeeds().json(),
        json!({"code": 0, "remark": "订单", "ext": {"k": "a=b"}, "body": "hi"}),
    );
}

#[test]
fn a_binary_body_survives() {
    let (_server, url) = scripted(echo_router());
    let directory = TempDir::new().unwrap();
    let file = write(&directory, "body", b"\xff\x00\x1b");
    let request = format!("{url} --code 9000 --body @{file}");
    assert_eq!(
        call(&format!("{request} --json")).json()["body_base64"],
        "/wAb"
    );
    assert_eq!(call(&format!("{request} --raw")).bytes, b"\xff\x00\x1b");
    assert_has(&call(&request).stdout, &[r"\xff\x00\x1b"]);
}

#[test]
fn a_one_way_request_arrives_in_the_header_format_asked_for() {
    let (heard, hear) = mpsc::channel();
    let (_server, url) = scripted(Router::new().route(7, async move |request| {
        heard.send((request.is_oneway(), request.header()))?;
        Ok(Command::new(0))
    }));
    assert_eq!(
        call(&format!("{url} --code 7 --oneway --header binary"))
            .succeeds()
            .stdout,
        ""
    );
    assert_eq!(hear.recv_timeout(PATIENCE), Ok((true, Header::Binary)));
}

#[test]
fn a_failure_code_exits_with_1_and_a_peers_text_stays_text() {
    let (_server, url) = scripted(Router::new().route(1, async |_| {
        Ok(Command::new(17)
            .with_remark(HOSTILE)
            .with_ext(HOSTILE, HOSTILE)
            .with_body(HOSTILE))
    }));
    for format in ["", "--json"] {
        let ended = call(&format!("{url} --code 1 {format}")).fails(1, "code 17");
        assert_harmless(&(ended.stdout + &ended.stderr));
    }
    assert_eq!(
        call(&format!("{url} --code 1 --json")).json()["remark"],
        HOSTILE
    );
}

#[test]
fn a_refused_or_unanswered_call_exits_with_1_and_says_which() {
    let (_port, address) = closed_port();
    let ended =
        call(&format!("rocketmq://{address} --code 1 --json")).fails(1, "Connection refused");
    assert_eq!(ended.stderr.lines().count(), 1);
    assert_has(
        ended.json()["error"].as_str().unwrap(),
        &[&address.to_string()],
    );

    let silent = Route::new(async |_| std::future::pending().await);
    let (_server, url) = scripted(Router::new().with(1, silent));
    let ended = run(&format!("call {url} --code 1 --timeout 100ms")).fails(1, "error: ");
    assert!(ended.stderr.contains("timed out") || ended.stderr.contains("no connection after"));
}

#[test]
fn a_one_way_request_that_the_server_does_not_take_fails_in_time() {
    let (frozen, address) = closed_port();
    frozen.set_recv_buffer_size(1024).unwrap();
    frozen.listen(1).unwrap();
    let body = "x".repeat(10_000);
    run(&format!(
        "call rocketmq://{address} --code 1 --oneway --timeout 300ms --body {body}"
    ))
    .fails(1, "has not taken");
}

#[test]
fn the_next_host_is_tried() {
    let ((_port, dead), served) = (closed_port(), Served::with(""));
    let live = served.address;
    for hosts in [format!("{dead},{live}"), format!("{live},{dead}")] {
        call(&format!("rocketmq://{hosts} --code 9000")).succeeds();
        call(&format!(
            "dubbo://{hosts}/ringwire.Echo --method echo --arg int:1"
        ))
        .succeeds();
    }
}

#[test]
fn credentials_from_the_environment_sign_calls_and_load() {
    let verifier = AclVerifier::new(|key| (key == "bo").then(|| "right".into()));
    let (_server, url) = scripted(echo_router().hook(Arc::new(verifier)));
    for words in [
        "call --code 9000",
        "bench --rate 100 --duration 50ms --warmup 0s",
    ] {
        let with = |secret| {
            let mut command = ringwire(&format!("{words} {url} --timeout 30s"));
            let keys = [
                ("RINGWIRE_ACCESS_KEY", "bo"),
                ("RINGWIRE_SECRET_KEY", secret),
            ];
            Running::start(command.envs(keys)).wait()
        };
        with("right").succeeds();
        with("wrong").fails(1, "code 16");
    }
}

#[test]
fn tls_verifies_both_ends() {
    let directory = TempDir::new().unwrap();
    let [(cert, key), (our_cert, our_key)] =
        ["server", "client"].map(|name| identity(&directory, name));
    let served = Served::with(&format!(
        "--tls-cert {cert} --tls-key {key} --tls-client-ca {our_cert}"
    ));
    let request = format!("rocketmq://{} --code 9000", served.address);
    let ours = format!("--tls-cert {our_cert} --tls-key {our_key}");
    let trust = format!("--tls-ca {cert} --tls-server-name localhost");

    call(&format!("{request} {ours} {trust}")).succeeds();
    call(&format!("{request} {ours} --tls-insecure")).succeeds();
    run(&format!(
        "bench {request} {ours} {trust} -r 100 -d 50ms --warmup 0s --timeout 30s"
    ))
    .succeeds();
    call(&format!("{request} {ours} --tls-ca {cert}")).fails(1, "certificate");
    call(&format!(
        "{request} {ours} --tls-ca {our_cert} --tls-server-name localhost"
    ))
    .fails(1, "certificate");
    call(&format!("{request} {trust}")).fails(1, "error: ");
    call(&request).fails(1, "error: ");
}

#[test]
fn dubbo_arguments_and_results_are_json() {
    let served = Served::with("");
    let echo = format!("dubbo://{}/ringwire.Echo --method echo", served.address);
    for (argument, value) in [
        (r#"java.lang.String:"订单""#, json!("订单")),
        ("long:9007199254740993", json!(9007199254740993i64)),
        ("int[]:[1,2]", json!([1, 2])),
        (r#"java.util.Map<String,Long>:{"a":1}"#, json!({"a": 1})),
        (
            r#"a.User:{"name":"Bo"}"#,
            json!({"class": "a.User", "name": "Bo"}),
        ),
        ("Object:null", json!(null)),
    ] {
        let ended = call(&format!("{echo} --arg {argument} --json")).succeeds();
        assert_eq!(ended.json(), json!({ "value": value }));
    }
    assert_eq!(call(&format!("{echo} --arg int:7")).stdout, "7\n");
}

#[test]
fn stray_spaces_and_a_methods_name_change_no_parameter() {
    let service = Service::new("a.B").method("heartbeat", async |request: Request| {
        Ok(request.attachments().get("token").map(String::from))
    });
    let server = in_process(Server::builder().router(service));
    for query in ["token=t\r", " token = t &retries=0"] {
        let mut command = ringwire("call --method heartbeat --timeout 5s");
        command.arg(format!("dubbo://{}/a.B?{query}", server.local_addr()));
        let ended = Running::start(&mut command).wait().succeeds();
        assert_eq!(ended.stdout, "\"t\"\n");
    }
}

#[test]
fn dubbo_attachments_exceptions_and_statuses_are_shown() {
    let service = Service::new("a.B")
        .method("trace", async |request: Request, _: i32, _: String| {
            let trace = request.attachments().get("trace").unwrap_or_default();
            Ok(Reply::new(request.descriptor()).with_attachment("seen", trace))
        })
        .method("fail", async || {
            Err::<(), _>(Exception::new("a.Broken", HOSTILE).into())
        });
    let server = in_process(Server::builder().router(service));
    let url = format!("dubbo://{}/a.B", server.local_addr());

    let ended = call(&format!(
        r#"{url}?colour=red --method trace --arg int:1 --arg String:"" --attachment trace=t"#
    ));
    assert_eq!(
        ended.stdout,
        "attachment: seen=\"t\"\n\"ILjava/lang/String;\"\n"
    );
    assert_has(&ended.stderr, &["no effect: colour"]);

    let ended = call(&format!("{url} --method fail")).fails(1, "a.Broken");
    assert_harmless(&(ended.stdout + &ended.stderr));
    let error = call(&format!("{url} --method fail --json"))
        .fails(1, "exception")
        .json();
    assert_has(error["error"].as_str().unwrap(), &["a.Broken"]);
    call(&format!("{url} --method other")).fails(1, "status 70");
}

#[test]
fn a_call_is_generic_when_only_the_provider_knows_a_fields_type() {
    let kind = async |request: Request, _: Value| Ok(request.is_generic());
    let server = in_process(Server::builder().router(Service::new("a.B").method("kind", kind)));
    let (untyped, typed) = (
        r#"a.Bill:{"sum":1}"#,
        r#"a.Bill:{"sum":{"class":"int","value":1}}"#,
    );
    for (query, argument, is_generic) in [
        ("", untyped, true),
        ("generic=false", untyped, false),
        ("", typed, false),
        ("generic=true", typed, true),
        ("", r#"java.util.Map:{"sum":1}"#, false),
    ] {
        let url = format!("dubbo://{}/a.B?{query}", server.local_addr());
        let ended = call(&format!("{url} --method kind --arg {argument}")).succeeds();
        assert_eq!(ended.json(), is_generic, "{query} {argument}");
    }
}

#[test]
fn an_exception_shows_its_own_fields_and_its_causes() {
    let calls = Arc::new(AtomicUsize::new(0));
    let counted = calls.clone();
    let service = Service::new("a.B")
        .method("refund", async move |_: Value| {
            counted.fetch_add(1, Ordering::Relaxed);
            let base =
                Object::runtime_exception("no", Some(Object::runtime_exception("shut", None)));
            let fields = [("code", Value::from(402)), ("why", HOSTILE.into())];
            Ok(Reply::thrown(
                Object::new("a.Refusal", fields).extending(&base),
            ))
        })
        .method("unread", async || Ok(Reply::failure(40, "Fail to decode")));
    let server = in_process(Server::builder().router(service));
    let url = format!("dubbo://{}/a.B", server.local_addr());
    let refund = r#"--method refund --arg a.Bill:{"sum":1}"#;

    call(&format!("{url} {refund}")).fails(1, "generic=false in the URL shows them");
    assert_eq!(calls.load(Ordering::Relaxed), 1);

    let ended = call(&format!("{url}?generic=false {refund}")).fails(1, "a.Refusal");
    let cause = "\nCaused by: java.lang.RuntimeException: shut\n";
    assert_has(
        &ended.stdout,
        &["a.Refusal: no\n    fields: {\"code\":402,", cause],
    );
    assert!(!ended.stderr.contains("note:"));
    assert_harmless(&ended.stdout);

    let ended = call(&format!("{url}?generic=false {refund} --json")).fails(1, "a.Refusal");
    assert_eq!(
        ended.json()["exceptions"],
        json!([
            {"class": "a.Refusal", "message": "no", "fields": {"code": 402, "why": HOSTILE}},
            {"class": "java.lang.RuntimeException", "message": "shut", "fields": {}},
        ])
    );
    call(&format!("{url} --method unread")).fails(1, "status 40 when it cannot read");
}
