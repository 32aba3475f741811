use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use ringwire::dubbo::Consumer;
use ringwire::rocketmq::{Command, code};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::harness::*;
use crate::support::{Raw, echo, eventually, on_each_backend};

#[test]
fn one_port_answers_both_protocols_on_each_backend() {
    on_each_backend(|runtime| {
        let backend = runtime.backend();
        let served = Served::with(&format!("--backend {backend} --cores 2"));
        let address = served.address;
        assert_eq!(
            served.line,
            format!("listening on {address} (backend {backend}, 2 cores)\n")
        );
        assert_answers(address);
    });
}

#[test]
fn every_dispatch_mode_answers_with_and_without_a_delay() {
    for mode in ["direct", "all", "message", "execution", "connection"] {
        for delay in ["0s", "1ms"] {
            assert_answers(
                Served::with(&format!("--cores 1 --dispatch {mode} --delay {delay}")).address,
            );
        }
    }
}

#[test]
fn a_full_queue_answers_busy() {
    let served = Served::with("--dispatch all --workers 1 --queue 1 --delay 1h");
    let mut peer = Raw::connect(served.address);
    (1..=3).for_each(|id| peer.request(id, &echo("")));
    let (id, reply) = peer.reply();
    assert_eq!((id, reply.code()), (3, code::SYSTEM_BUSY));
}

#[test]
fn frames_over_the_limit_and_idle_connections_are_closed() {
    let served = Served::with("--max-frame 1KiB");
    let mut peer = Raw::connect(served.address);
    assert_eq!(peer.call(&echo(vec![0; 512])).code(), 0);
    peer.request(1, &echo(vec![0; 2048]));
    assert!(peer.sees_close());

    let served = Served::with("--idle-timeout 50ms");
    assert!(Raw::connect(served.address).sees_close());
}

#[test]
fn proxy_headers_are_taken_from_loopback_unless_other_networks_are_named() {
    let header = b"PROXY TCP4 127.0.0.2 127.0.0.3 1 2\r\n";
    let served = Served::with("--proxy-protocol");
    let mut peer = Raw::connect(served.address);
    peer.0.write_all(header).unwrap();
    assert_eq!(peer.call(&echo("a")).body(), b"a");

    let mut peer = Raw::connect(served.address);
    peer.request(1, &echo("a"));
    assert!(peer.sees_close());
    eventually("it says why", || {
        served.process.stderr().contains("sent no PROXY header")
    });

    let served = Served::with("--proxy-protocol --proxy-optional");
    assert_eq!(Raw::connect(served.address).call(&echo("a")).body(), b"a");

    let served = Served::with("--proxy-protocol 127.0.9.0/24,127.0.8.1");
    let mut peer = Raw::connect(served.address);
    peer.0.write_all(header).unwrap();
    assert!(peer.sees_close());
}

#[test]
fn a_signal_closes_the_port_and_lets_accepted_calls_finish() {
    for signal in [Signal::TERM, Signal::INT] {
        let served = Served::with("--delay 500ms");
        let mut peer = with_a_call_under_way(served.address);
        served.process.signal(signal);
        assert_eq!(peer.reply().1.body(), b"slow");
        eventually("the port is closed", || {
            TcpStream::connect(served.address).is_err()
        });
        drop(peer);
        assert_eq!(served.process.wait().succeeds().stdout, served.line);
    }
}

#[test]
fn a_drain_ends_at_the_grace_limit() {
    let served = Served::with("--dispatch all --delay 1h --grace 100ms");
    let mut peer = with_a_call_under_way(served.address);
    served.process.signal(Signal::TERM);
    assert_has(&served.process.wait().succeeds().stderr, &["grace period"]);
    assert!(peer.sees_close());
}

#[test]
fn a_second_signal_stops_at_once() {
    let served = Served::with("--dispatch all --delay 1h --grace 1h");
    let _peer = with_a_call_under_way(served.address);
    served.process.signal(Signal::TERM);
    eventually("it drains", || served.process.stderr().contains("draining"));
    served.process.signal(Signal::INT);
    served
        .process
        .wait()
        .fails(1, "before the drain had finished");
}

#[test]
fn a_port_in_use_is_a_failure() {
    let served = Served::with("");
    let taken = served.address;
    run(&format!("serve --listen {taken}")).fails(1, &format!("cannot listen on {taken}"));
    run(&format!("serve --listen 127.0.0.1:0 --metrics {taken}")).fails(1, "cannot serve metrics");
}

#[test]
fn flags_override_the_file_and_leave_the_rest_of_it() {
    let directory = TempDir::new().unwrap();
    let toml = "listen = \"127.0.0.1:0\"\n[runtime]\nbackend = \"epoll\"\ncores = 3\n";
    let file = write(&directory, "a.toml", toml);
    let line = |flags| Served::of(&mut ringwire(&format!("serve --config {file} {flags}"))).line;
    assert_has(&line(""), &["backend epoll, 3 cores"]);
    assert_has(&line("--cores 1"), &["backend epoll, 1 core)"]);
}

#[test]
fn the_files_dubbo_settings_apply() {
    let directory = TempDir::new().unwrap();
    let file = write(&directory, "a.toml", "[dubbo]\nmax_frame = 400\n");
    let served = Served::with(&format!("--config {file}"));
    let (address, text) = (served.address, "x".repeat(500));
    let call = format!("call dubbo://{address}/ringwire.Echo --method echo");
    run(&format!("{call} --arg java.lang.String:\"{text}\"")).fails(1, "400");
}

#[test]
fn rocketmq_files_are_read() {
    let directory = TempDir::new().unwrap();
    let conf = "brokerName=a\nserverChannelMaxIdleTimeSeconds=1\n";
    let served = Served::with(&format!(
        "--config {}",
        write(&directory, "broker.conf", conf)
    ));
    assert!(Raw::connect(served.address).sees_close());
}

#[test]
fn a_file_that_turns_on_acl_is_served_only_if_that_is_overridden() {
    let directory = TempDir::new().unwrap();
    let file = write(&directory, "broker.conf", "aclEnable=true\n");
    run(&format!("serve --listen 127.0.0.1:0 --config {file}")).fails(2, "--ignore-acl");
    assert_answers(Served::with(&format!("--config {file} --ignore-acl")).address);
}

#[test]
fn the_flag_for_client_certificates_requires_them_whatever_the_file_says() {
    let directory = TempDir::new().unwrap();
    let (cert, key) = identity(&directory, "server");
    let tls =
        format!("cert = '{cert}', key = '{key}', client_ca = '{cert}', client_auth = 'optional'");
    let file = write(&directory, "a.toml", format!("server.tls = {{ {tls} }}"));
    let call = |flags: &str| {
        let served = Served::with(&format!("--config {file} {flags}"));
        run(&format!(
            "call rocketmq://{} --code 9000 --tls-insecure --timeout 30s",
            served.address
        ))
    };
    call("").succeeds();
    assert_ne!(call(&format!("--tls-client-ca {cert}")).status, Some(0));
}

#[test]
fn a_keys_password_comes_from_the_environment() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/tls");
    let with_key = |words: &str| {
        let mut command = ringwire(&format!(
            "{words} --tls-cert ec.pem --tls-key ec-encrypted.key"
        ));
        command
            .current_dir(folder)
            .env("RINGWIRE_KEY_PASSWORD", "test");
        command
    };
    let served = Served::of(&mut with_key(
        "serve --listen 127.0.0.1:0 --tls-client-ca ec.pem",
    ));
    let call = format!(
        "call rocketmq://{} --code 9000 --tls-ca ec.pem --timeout 30s",
        served.address
    );
    Running::start(&mut with_key(&call)).wait().succeeds();
}

#[test]
fn secrets_in_arguments_and_mirrored_fields_are_not_printed() {
    let served = Served::with("");
    let address = served.address;
    let key = "-----BEGIN PRIVATE KEY-----\nsesame\n-----END PRIVATE KEY-----";
    for (words, last, complaint) in [
        ("serve --tls-key", key.into(), "unexpected argument"),
        ("serve", format!("--tls-key={key}"), "not its content"),
        (
            "",
            format!("dubbo://{address}/a.B?token=sesame"),
            "subcommand",
        ),
        (
            "call",
            format!("tri://{address}/a.B?token=sesame"),
            "dubbo://HOST",
        ),
        (
            "bench",
            format!("dubbo://me:sesame@{address}"),
            "without a user",
        ),
        ("call --attachment", "token:sesame".into(), "KEY=VALUE"),
        ("call --attachment", "sesame".into(), "KEY=VALUE"),
        ("bench --ext", "sesame".into(), "KEY=VALUE"),
        ("call --arg", "sesame".into(), "TYPE:JSON"),
        ("call --attachment token=", "sesame".into(), "<URL>"),
    ] {
        let ended = Running::start(ringwire(words).arg(last)).wait();
        assert!(
            !ended.fails(2, complaint).stderr.contains("sesame"),
            "{words}"
        );
    }
    for form in ["", "--json"] {
        let mut call = ringwire(&format!(
            "call rocketmq://{address} --code 9001 --timeout 30s {form}"
        ));
        for name in ["SECRET_KEY", "SECURITY_TOKEN"] {
            call.env(format!("RINGWIRE_{name}"), "sesame");
        }
        let ended = Running::start(call.env("RINGWIRE_ACCESS_KEY", "ops")).wait();
        let stdout = &ended.succeeds().stdout;
        assert!(
            stdout.contains("SecurityToken") && !stdout.contains("sesame"),
            "{stdout}"
        );
    }
}

#[test]
fn metrics_are_served_whatever_other_clients_do() {
    let served = Served::with("--cores 1 --metrics 127.0.0.1:0");
    let stderr = served.process.stderr();
    let address = stderr
        .split("http://")
        .nth(1)
        .unwrap()
        .split('/')
        .next()
        .unwrap();
    let http = |request: &[u8]| {
        let mut stream = Raw::connect(address.parse().unwrap()).0;
        let mut response = String::new();
        _ = stream
            .write_all(request)
            .and_then(|()| stream.read_to_string(&mut response));
        response
    };
    let silent = (0..100).map(|_| Raw::connect(address.parse().unwrap()));
    let mut silent: Vec<_> = silent.collect();
    Raw::connect(served.address).call(&echo("a"));

    eventually("the call is counted", || {
        let page = http(b"GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n");
        let counts = |line: &str| {
            line.contains("requests_total") && line.contains("9000") && line.ends_with(" 1.0")
        };
        page.starts_with("HTTP/1.1 200 OK\r\n") && page.lines().any(counts)
    });
    assert!(http(b"HEAD /metrics HTTP/1.1\r\n\r\n").ends_with("close\r\n\r\n"));
    assert_has(&http(b"GET /other HTTP/1.1\r\n\r\n"), &["404"]);
    assert_has(&http(b"POST /metrics HTTP/1.1\r\n\r\n"), &["405"]);
    assert_eq!(http(&[b'a'; 1 << 20]), "");
    assert!(silent[0].sees_close());
}

fn assert_answers(address: SocketAddr) {
    let mut peer = Raw::connect(address);
    let request = |code| {
        Command::new(code)
            .with_remark("订单")
            .with_ext("a", "\"b\"")
            .with_body("c")
    };
    let reply = peer.call(&request(9000));
    assert_eq!(
        (reply.code(), reply.remark(), reply.ext_fields().count()),
        (0, None, 0)
    );
    assert_eq!(reply.body(), b"c");
    let reply = peer.call(&request(9001));
    assert_eq!(
        (reply.code(), reply.remark(), reply.ext_opt("a")),
        (0, Some("订单"), Some("\"b\""))
    );
    assert_eq!(reply.body(), b"c");
    assert_eq!(
        peer.call(&request(105)).code(),
        code::REQUEST_CODE_NOT_SUPPORTED
    );

    let consumer =
        Consumer::new(&format!("dubbo://{address}/ringwire.Echo?timeout=30000")).unwrap();
    let echoed = consumer.call::<Vec<i32>>("echo(java.util.List)", (vec![1, 2],));
    assert_eq!(echoed.wait().unwrap(), [1, 2]);
}

/// The refusal of a later request shows that the first has been accepted.
fn with_a_call_under_way(address: SocketAddr) -> Raw {
    let mut peer = Raw::connect(address);
    let both = [(1, echo("slow")), (2, Command::new(1))];
    let both = both.map(|(id, command)| crate::support::request_frame(id, &command));
    peer.0.write_all(&both.concat()).unwrap();
    assert_eq!(peer.reply().0, 2);
    peer
}
