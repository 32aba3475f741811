//! Bodies of files, many parts and mapped memory, in the clear and under TLS.

use std::fs::File;
use std::io::{Read, Write};
use std::sync::{Arc, Mutex, mpsc};

use bytes::Bytes;
use futures_util::future::join_all;
use ringwire::rocketmq::Command;
use ringwire::tls::TlsMode;
use ringwire::{Body, CallErrorKind, CloseReason, Runtime, Server, block_on};

use crate::kit::{PARK, Record, WORK, assert_contains, client_with, closes_of, parking_router};
use crate::pki::Authority;
use crate::support::{
    Raw, client_of, echo, echo_router, eventually, on_each_backend, on_each_backend_with, pattern,
    serve, skip, start,
};

/// With its header, just within the frame limit.
const LARGE: usize = (16 << 20) - 200;

#[test]
fn a_file_range_arrives_intact_from_one_byte_to_the_frame_limit() {
    let (content, file) = file(LARGE + 3);
    on_each_transport(|store, mut peer| {
        for len in [0, 1, 16_383, 16_385, 600_000, LARGE] {
            store.request(&mut peer, range(&file, 3, len));
            assert!(peer.reply().1.body() == &content[3..3 + len], "{len} bytes");
        }
    });
}

#[test]
fn thousands_of_mixed_parts_arrive_in_order_between_other_replies() {
    let (content, file) = file(1 << 20);
    let mut map = memmap2::MmapMut::map_anon(content.len()).unwrap();
    map.copy_from_slice(&content);
    let mapped = Bytes::from_owner(map.make_read_only().unwrap());
    on_each_transport(|store, mut peer| {
        let (mut body, mut expected) = (Body::new(), Vec::new());
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2500 {
            let (at, len) = (
                random.usize(..900_000),
                [0, 1, 90, 700, 9000][random.usize(..5)],
            );
            match random.u8(..3) {
                0 => body.push_file(file.clone(), at as u64..(at + len) as u64),
                1 => body.push(mapped.slice(at..at + len)),
                _ => body.push(content.slice(at..at + len)),
            }
            expected.extend_from_slice(&content[at..at + len]);
        }
        peer.request(1, &echo("before"));
        store.request(&mut peer, body);
        peer.request(3, &echo("after"));
        for expected in [&b"before"[..], &expected, b"after"] {
            assert!(peer.reply().1.body() == expected);
        }
    });
}

#[test]
fn a_guard_is_held_while_a_slow_reader_stalls_only_itself() {
    let (content, file) = file(LARGE);
    on_each_transport(|store, mut peer| {
        for mut body in [range(&file, 0, LARGE), Body::from(content.clone())] {
            let guard = Arc::new(());
            body.push_guard(guard.clone());
            store.request(&mut peer, body);
            for _ in 0..2 {
                assert_eq!(
                    Raw::connect(store.server.local_addr())
                        .call(&echo(""))
                        .code(),
                    0
                );
            }
            assert_eq!(Arc::strong_count(&guard), 2);
            assert!(peer.reply().1.body() == content);
            eventually("the guard is released", || Arc::strong_count(&guard) == 1);
        }
    });
}

#[test]
fn a_guard_and_its_file_are_released_when_the_reader_leaves() {
    let (_, file) = file(LARGE);
    on_each_transport(|store, mut peer| {
        let (guard, mut body) = (Arc::new(()), range(&file, 0, LARGE));
        body.push_guard(guard.clone());
        store.request(&mut peer, body);
        peer.0.read_exact(&mut [0; 1000]).unwrap();
        drop(peer);
        eventually("both are released", || {
            (Arc::strong_count(&guard), Arc::strong_count(&file)) == (1, 1)
        });
    });
}

#[test]
fn stopping_does_not_wait_for_a_reader_of_a_file() {
    let (_, file) = file(LARGE);
    on_each_transport(|store, mut peer| {
        store.request(&mut peer, range(&file, 0, LARGE));
        peer.0.read_exact(&mut [0; 1000]).unwrap();
        block_on(store.server.stop());
        eventually("the file is released", || Arc::strong_count(&file) == 1);
    });
}

#[test]
fn a_connection_that_waits_for_a_stuck_disk_is_gone_once_it_closes() {
    /// Holds up the thread that has sent its file.
    struct Stuck(Mutex<mpsc::Receiver<()>>);

    impl Drop for Stuck {
        fn drop(&mut self) {
            _ = self.0.get_mut().unwrap().recv();
        }
    }

    let (authority, (_, file)) = (Authority::new("ca"), file(1000));
    let test = |runtime: &Runtime| {
        let store = Store::new(runtime, &authority);
        let connect = || Raw(Box::new(Raw::connect(store.server.local_addr()).0) as _);
        let ((_release, stuck), mut body) = (mpsc::channel(), range(&file, 0, 1000));
        body.push_guard(Stuck(stuck.into()));
        let [mut first, mut second] = [(); 2].map(|()| connect());
        store.request(&mut first, body);
        first.reply();

        let (guard, mut body) = (Arc::new(()), range(&file, 0, 1000));
        body.push_guard(guard.clone());
        store.request(&mut second, body);
        drop(store);
        eventually("its body is released", || Arc::strong_count(&guard) == 1);
    };
    on_each_backend_with(|it| (it.cores, it.disk_threads) = (1, 1), test);
}

#[test]
fn a_file_that_turns_out_short_closes_the_connection_and_says_so() {
    let (_, file) = file(1000);
    on_each_transport(|store, mut peer| {
        store.request(&mut peer, range(&file, 0, 2000));
        assert!(peer.frame().is_err());
        let reason = store.closes.take_at(1).remove(0);
        assert!(
            reason.is_fault() && reason.to_string().contains("file"),
            "{reason}"
        );
    });
}

#[test]
fn a_message_whose_file_fails_does_not_count_as_written() {
    let (_, file) = file(1000);
    let message = || echo("").with_body(range(&file, 0, 2000));
    on_each_backend(|runtime| {
        let (router, parked) = parking_router();
        let server = serve(runtime, router);
        let mut peer = Raw::connect(server.local_addr());
        peer.request(0, &Command::new(PARK));
        let responder = parked.take_at(1).remove(0);
        assert!(!block_on(responder.reply_confirmed(message())));

        let error = client_of(&server).send(message()).wait().unwrap_err();
        assert_eq!(error.kind(), CallErrorKind::NotSent);
    });
}

#[test]
fn a_request_whose_file_cannot_be_read_fails_alone_and_costs_one_connection() {
    let (ca, (_, good)) = (Authority::new("ca"), file(10));
    let named = tempfile::NamedTempFile::new().unwrap();
    let write_only = Arc::new(File::create(&named).unwrap());
    on_each_backend(|runtime| {
        let server = Server::builder().router(echo_router());
        let server = start(
            runtime,
            server.configure(|it| {
                it.tls = ca.server_tls();
                it.tls.mode = Some(TlsMode::Permissive);
            }),
        );
        for (bad, cause) in [(&good, "ends before"), (&write_only, "could not be read")] {
            for tls in [None, Some(ca.client_tls(None))] {
                let client = client_with(&server, |it| it.tls = tls);
                let send = |(file, len)| {
                    client
                        .send(echo("").with_body(range(file, 0, len)))
                        .into_future()
                };
                let bodies = [(&good, 10), (&good, 10), (bad, 11), (&good, 10)];
                let mut outcomes = block_on(join_all(bodies.map(send)));
                let error = outcomes.remove(2).unwrap_err();
                assert_eq!(error.kind(), CallErrorKind::NotSent);
                assert_contains(error, &[cause]);
                assert!(outcomes.iter().all(Result::is_ok), "{outcomes:?}");
                client.call(echo("")).wait().unwrap();
                assert_eq!(client.metrics().connections_opened, 2);
            }
        }
    });
}

#[test]
fn a_request_can_carry_a_file_too() {
    let (content, file) = file(3 << 20);
    on_each_backend(|runtime| {
        let server = serve(runtime, echo_router());
        let request = echo("").with_body(range(&file, 0, content.len()));
        assert!(client_of(&server).call(request).wait().unwrap().body() == content);
    });
}

#[test]
fn no_core_reads_from_a_file() {
    /// What the calling thread has taken through `read`, `sendfile` and their kin.
    fn bytes_read() -> Option<usize> {
        let counts = std::fs::read_to_string("/proc/thread-self/io").ok()?;
        counts.split_whitespace().nth(1)?.parse().ok()
    }

    if bytes_read().is_none() {
        return skip("this kernel does not count each thread's reads");
    }
    let (_, file) = file(1 << 20);
    on_each_transport(|store, mut peer| {
        let on_core = || {
            block_on(store.server.runtime().spawn(0, async || bytes_read()))
                .unwrap()
                .unwrap()
        };
        let before = on_core();
        store.request(&mut peer, range(&file, 0, 1 << 20));
        assert_eq!(peer.reply().1.body_len(), 1 << 20);
        assert!(on_core() - before < 4096);
    });
}

/// A server that answers `WORK` with a body that the test has made.
struct Store {
    server: Server,
    bodies: Record<Body>,
    closes: Record<CloseReason>,
}

impl Store {
    fn new(runtime: &Runtime, authority: &Authority) -> Self {
        let bodies = Record::<Body>::new();
        let list = bodies.clone();
        let router = echo_router().route(WORK, async move |_| {
            Ok(Command::new(0).with_body(list.take().remove(0)))
        });
        let (server, closes) = closes_of(Server::builder().router(router));
        let server = server.configure(|settings| {
            settings.connection.send_buffer = 256 << 10;
            settings.tls = authority.server_tls();
            settings.tls.mode = Some(TlsMode::Permissive);
        });
        Self {
            server: start(runtime, server),
            bodies,
            closes,
        }
    }

    /// Returns once the handler has taken the body.
    fn request(&self, peer: &mut Peer, body: Body) {
        self.bodies.push(body);
        peer.request(2, &Command::new(WORK));
        eventually("the handler has run", || self.bodies.len() == 0);
    }
}

trait Stream: Read + Write {}
impl<S: Read + Write> Stream for S {}
type Peer = Raw<Box<dyn Stream>>;

/// On one core, so that a connection that stalled it would stall all.
fn on_each_transport(test: impl Fn(&Store, Peer)) {
    let authority = Authority::new("ca");
    let connect = |store: &Store| {
        let socket = Raw::connect(store.server.local_addr()).0;
        // Autotuning could grow this until it swallowed a whole reply.
        socket2::SockRef::from(&socket)
            .set_recv_buffer_size(256 << 10)
            .unwrap();
        socket
    };
    on_each_backend_with(
        |it| it.cores = 1,
        |runtime| {
            let store = Store::new(runtime, &authority);
            test(&store, Raw(Box::new(connect(&store))));
            println!("under TLS");
            let store = Store::new(runtime, &authority);
            let stream = rustls::StreamOwned::new(authority.session(), connect(&store));
            test(&store, Raw(Box::new(stream)));
        },
    );
}

fn file(len: usize) -> (Bytes, Arc<File>) {
    let (content, mut file) = (pattern(7, len), tempfile::tempfile().unwrap());
    file.write_all(&content).unwrap();
    (content, file.into())
}

fn range(file: &Arc<File>, start: u64, len: usize) -> Body {
    let mut body = Body::new();
    body.push_file(file.clone(), start..start + len as u64);
    body
}
