//! What shows only in a process of its own: threads, descriptors, CPU and the log.

use std::fs::{self, File};
use std::io::Write;
use std::net::TcpStream;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use ringwire::dubbo::{Dubbo, Exception};
use ringwire::rocketmq::{AclVerifier, Command};
use ringwire::{Route, Server, otter};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

use crate::kit::{Record, WORK, assert_contains, closed_count, in_own_process};
use crate::pki::Authority;
use crate::support::{
    PATIENCE, Raw, echo, echo_router, eventually, on_each_backend, pattern, serve, skip, start,
    uninterrupted,
};

#[test]
fn five_thousand_connections_take_no_more_threads_than_ten() {
    in_own_process(|_| {
        if !limit_descriptors(11_000) {
            return skip("the limit on open files is below 11,000");
        }
        on_each_backend(|runtime| {
            let server = serve(runtime, echo_router());
            let mut peers = Vec::new();
            let [few, many] = [10, 5000].map(|count| {
                while peers.len() < count {
                    let mut batch = [(); 10].map(|()| Raw::connect(server.local_addr()));
                    batch.iter_mut().for_each(|peer| peer.request(1, &echo("")));
                    batch.iter_mut().for_each(|peer| _ = peer.reply());
                    peers.extend(batch);
                }
                fs::read_dir("/proc/self/task").unwrap().count()
            });
            assert!(many <= few, "{few} threads became {many}");
        });
    });
}

#[test]
fn an_idle_server_neither_wakes_nor_spins() {
    in_own_process(|_| {
        on_each_backend(|runtime| {
            let router = echo_router().with(WORK, Route::blocking(|_| Ok(Command::new(0))));
            let server = serve(runtime, router);
            let mut peers = [(); 50].map(|()| Raw::connect(server.local_addr()));
            peers
                .iter_mut()
                .for_each(|peer| _ = peer.call(&Command::new(WORK)));
            let cpu = Cpu::new();
            // Any quiet second will do, since the first may still hold the end of the work above.
            eventually("a second is quiet", || {
                let before = (context_switches(), cpu.ticks());
                sleep(Duration::from_secs(1));
                context_switches().abs_diff(before.0) <= 10 && cpu.ticks() - before.1 <= 1
            });
        });
    });
}

#[test]
fn out_of_descriptors_a_server_goes_on_serving_and_resumes_by_itself() {
    in_own_process(|log| {
        let cpu = Cpu::new();
        on_each_backend(|runtime| {
            assert!(limit_descriptors(1000));
            let bound = Server::builder().runtime(runtime).router(echo_router());
            let bound = bound.bind("127.0.0.1:0").unwrap();
            let mut peers = [(); 200].map(|()| Raw::connect(bound.local_addr()));
            assert!(limit_descriptors(
                fs::read_dir("/proc/self/fd").unwrap().count() as u64 + 64
            ));
            let server = bound.start().unwrap();
            eventually("it runs out", || server.metrics().connections_opened >= 64);

            // A slow machine is still taking the accepted connections over. Spinning would take 60.
            eventually("no core is spinning", || {
                let before = cpu.ticks();
                sleep(Duration::from_millis(600));
                cpu.ticks() - before <= 10
            });
            assert!(server.metrics().connections_opened < 100);
            assert_eq!(peers[0].call(&echo("")).code(), 0);
            let [others @ .., mut last] = peers;
            drop(others);
            assert_eq!(last.call(&echo("")).code(), 0);
            assert!(limit_descriptors(1000));
        });
        let lines = log.take();
        assert_contains(lines.concat(), &["cannot accept", "ulimit -n"]);
        assert!(lines.len() <= 30, "{lines:#?}");
    });
}

#[test]
fn a_drain_without_descriptors_tells_that_it_has_lost_its_backlog() {
    in_own_process(|_| {
        on_each_backend(|runtime| {
            let bound = Server::builder().runtime(runtime).router(echo_router());
            let bound = bound.bind("127.0.0.1:0").unwrap();
            let _waiting = Raw::connect(bound.local_addr());
            assert!(limit_descriptors(3));
            let server = bound.start().unwrap();
            ringwire::block_on(server.drain());
            assert!(limit_descriptors(1000));
            assert_eq!(server.cut_off().unwrap().connections, 1);
        });
    });
}

#[test]
fn a_thousand_clients_can_connect_before_the_first_is_accepted() {
    in_own_process(|_| {
        if !limit_descriptors(3000) {
            return skip("the limit on open files is below 3,000");
        }
        on_each_backend(|runtime| {
            let bound = Server::builder().runtime(runtime).router(echo_router());
            let bound = bound.bind("127.0.0.1:0").unwrap();
            let connect = |_| TcpStream::connect_timeout(&bound.local_addr(), PATIENCE).unwrap();
            let mut peers: Vec<Raw> = (0..1000).map(connect).map(Raw::over).collect();
            let _server = bound.start().unwrap();
            peers.iter_mut().for_each(|peer| peer.request(1, &echo("")));
            peers
                .iter_mut()
                .for_each(|peer| assert_eq!(peer.reply().0, 1));
        });
    });
}

#[test]
fn socket_buffers_are_the_kernels_to_tune_unless_they_are_set() {
    on_each_backend(|runtime| {
        // Whether the kernel takes all of a reply that the peer does not read.
        for (send_buffer, fits) in [(0, true), (4096, false)] {
            let (router, parked) = crate::kit::parking_router();
            let server = Server::builder().router(router);
            let server = start(
                runtime,
                server.configure(|it| it.connection.send_buffer = send_buffer),
            );
            let mut peer = Raw::connect(server.local_addr());
            peer.request(1, &Command::new(crate::kit::PARK));
            let responder = parked.take_at(1).remove(0);
            let written = responder.reply_confirmed(Command::new(0).with_body(pattern(1, 600_000)));
            let wait = if fits {
                PATIENCE
            } else {
                Duration::from_millis(100)
            };
            let written = runtime.spawn(0, async move || tokio::time::timeout(wait, written).await);
            assert_eq!(ringwire::block_on(written).unwrap().is_ok(), fits);
        }
    });
}

#[test]
fn a_flood_of_bad_peers_logs_a_few_lines_with_peer_and_reason() {
    in_own_process(|log| {
        let server = Server::builder().router(echo_router());
        let server = server.bind("127.0.0.1:0").unwrap().start().unwrap();
        let since = std::time::Instant::now();
        for _ in 0..200 {
            let mut peer = Raw::connect(server.local_addr());
            peer.0.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
            assert!(peer.sees_close());
        }
        eventually("all are counted", || {
            closed_count(&server, "bad_frame") == 200
        });
        let lines = about(&log, "connection closed");
        assert!(lines.len() as u64 <= 10 * (1 + since.elapsed().as_secs() / 5));
        assert_contains(
            &lines[0],
            &["WARN", "peer=127.0.0.1:", "seems to speak HTTP"],
        );
    });
}

#[test]
fn a_peers_text_cannot_forge_a_log_line() {
    const FORGERY: &str = "x\r\nERROR forged\x1b[2J";
    in_own_process(|log| {
        let failing =
            echo_router().route(WORK, async |request| Err(request.ext("AccessKey")?.into()));
        let guarded = echo_router().hook(Arc::new(AclVerifier::new(|_| Some("secret".into()))));
        for (router, code) in [(failing, WORK), (guarded, echo("").code())] {
            let server = Server::builder().router(router);
            let server = server.bind("127.0.0.1:0").unwrap().start().unwrap();
            let request = Command::new(code).with_ext("AccessKey", FORGERY);
            assert_ne!(Raw::connect(server.local_addr()).call(&request).code(), 0);
            let lines = about(&log, "forged");
            assert_contains(&lines[0], &[r"x\r\nERROR forged\u{1b}[2J"]);
            assert!(!lines[0].trim_end().contains(char::is_control));
        }
    });
}

#[test]
fn the_log_takes_only_the_beginning_of_an_otter_handler_s_exception() {
    #[derive(Serialize, Deserialize)]
    #[serde(rename = "a.Fail#1")]
    struct Fail;

    impl otter::Event for Fail {
        const NAME: &str = "fail";
        type Reply = ();
    }

    in_own_process(|log| {
        let fail = async |_: Fail| Err(Exception::runtime("x".repeat(100_000)).into());
        let router = otter::Handlers::new().with(fail).router::<Dubbo>();
        let server = Server::builder().router(router);
        let server = server.bind("127.0.0.1:0").unwrap().start().unwrap();
        let client = otter::Client::<Dubbo>::new(server.advertised_addr()).unwrap();
        client.call(&Fail).wait().unwrap_err();
        let lines = about(&log, "the handler of fail failed");
        assert!((2000..3000).contains(&lines[0].len()));
    });
}

#[test]
fn the_default_runtime_is_replaced_once_it_has_been_shut_down() {
    in_own_process(|_| {
        for _ in 0..2 {
            let server = Server::builder().router(echo_router());
            let server = server.bind("127.0.0.1:0").unwrap().start().unwrap();
            assert_eq!(Raw::connect(server.local_addr()).call(&echo("")).code(), 0);
            server.runtime().shutdown();
        }
    });
}

#[test]
fn health_checks_are_counted_and_not_logged() {
    in_own_process(|log| {
        let ca = Authority::new("ca");
        on_each_backend(|runtime| {
            let server = Server::builder().router(echo_router());
            let server = start(runtime, server.configure(|it| it.tls = ca.server_tls()));
            log.take();
            for (n, linger) in (1..).zip([None, Some(Duration::ZERO)].repeat(5)) {
                let mut check = ca.connect(server.local_addr()).0;
                (socket2::SockRef::from(&check.sock).set_linger(linger)).unwrap();
                if n > 5 {
                    uninterrupted(|| check.conn.complete_io(&mut check.sock)).unwrap();
                }
                eventually("it is accepted", || {
                    server.metrics().connections_opened == n
                });
            }
            eventually("all are counted", || closed_count(&server, "probe") == 10);
            assert_eq!(log.take(), [""; 0]);
        });
    });
}

fn about(log: &Record<String>, text: &str) -> Vec<String> {
    let lines = log.take().into_iter();
    lines.filter(|line| line.contains(text)).collect()
}

fn limit_descriptors(count: u64) -> bool {
    let limit = Rlimit {
        current: Some(count),
        ..getrlimit(Resource::Nofile)
    };
    setrlimit(Resource::Nofile, limit).is_ok()
}

/// How often the threads of this process have gone to sleep.
fn context_switches() -> u64 {
    let of_thread = |thread: std::io::Result<fs::DirEntry>| {
        let status = fs::read_to_string(thread.ok()?.path().join("status")).ok()?;
        let (_, rest) = status.split_once("\nvoluntary_ctxt_switches:")?;
        rest.split_whitespace().next()?.parse::<u64>().ok()
    };
    let total = fs::read_dir("/proc/self/task")
        .unwrap()
        .filter_map(of_thread)
        .sum();
    assert_ne!(total, 0);
    total
}

/// The CPU time of this process, from a file that stays open for when no other can be opened.
struct Cpu(File);

impl Cpu {
    fn new() -> Self {
        Self(File::open("/proc/self/stat").unwrap())
    }

    /// In hundredths of a second.
    fn ticks(&self) -> u64 {
        let mut stat = [0; 1024];
        let len = self.0.read_at(&mut stat, 0).unwrap();
        let (_, fields) = str::from_utf8(&stat[..len])
            .unwrap()
            .rsplit_once(") ")
            .unwrap();
        let user_and_system = fields.split(' ').skip(11).take(2);
        user_and_system
            .map(|ticks| ticks.parse::<u64>().unwrap())
            .sum()
    }
}
