//! A registry and a ZooKeeper that misbehaves, which the tests play. ci/interop/zookeeper.sh has a real one.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use bytes::{Buf, BufMut};
use ringwire::block_on;
use ringwire::zookeeper::Registry;
use socket2::SockRef;

use crate::kit::{Record, assert_contains, in_own_process};
use crate::support::{PATIENCE, Raw, eventually, uninterrupted};

#[test]
fn a_session_outlives_its_connection_and_is_closed_with_the_registry() {
    in_own_process(|log| {
        let (listener, listing) = list_interfaces();
        let mut first = Peer::accept(&listener, MINUTE);
        assert_eq!(first.asked, (0, 0, vec![0; 16]));
        first.answer(CHILDREN, 0, &names(&[]));
        first.await_request(CHILDREN);
        SockRef::from(&first.stream)
            .set_linger(Some(Duration::ZERO))
            .unwrap();
        drop(first);

        let mut second = Peer::accept(&listener, MINUTE);
        assert_eq!(second.asked, (TRANSACTION, SESSION, PASSWORD.to_vec()));
        second.lists("b.Who");
        assert_eq!(listing(), ["b.Who"]);
        second.answer(CLOSE, 0, &[]);
        assert_eq!(uninterrupted(|| second.stream.read(&mut [0])).unwrap(), 0);
        let lines = log.take().concat();
        assert_contains(&lines, &["lost the connection to ZooKeeper", "reset"]);
        assert!(!lines.contains("refused"), "{lines}");
    });
}

#[test]
fn an_expired_session_is_followed_by_a_new_one() {
    let (listener, listing) = list_interfaces();
    Peer::accept(&listener, MINUTE).answer(CHILDREN, 0, &names(&[]));
    assert_eq!(Peer::accept(&listener, 0).asked.1, SESSION);
    let mut fresh = Peer::accept(&listener, MINUTE);
    assert_eq!(fresh.asked, (0, 0, vec![0; 16]));
    fresh.lists("a.Who");
    assert_eq!(listing(), ["a.Who"]);
}

#[test]
fn forged_replies_are_named_and_outlived() {
    in_own_process(|log| {
        let (listener, listing) = list_interfaces();
        let mut web_server = listener.accept().unwrap().0;
        web_server.write_all(b"HTTP/1.1 400\r\n\r\n").unwrap();
        awaits_line(&log, &["cannot reach", "is not ZooKeeper"]);

        let mut peer = Peer::accept(&listener, MINUTE);
        peer.answer(CHILDREN, 0, &i32::MAX.to_be_bytes());
        awaits_line(&log, &["refused", "/dubbo", "shorter than its contents"]);
        peer.answer(CHILDREN, NO_AUTH, &[]);
        awaits_line(&log, &["refused", "/dubbo", "ACL"]);
        let id = peer.await_request(CHILDREN);
        peer.reply(id + 1, 0, &names(&["not.Asked"]));
        awaits_line(&log, &["lost the connection", "out of order"]);

        // A list that is too large is passed over, and the connection lives on.
        let mut peer = Peer::accept(&listener, MINUTE);
        peer.answer(CHILDREN, 0, &names(&["a.Who"]));
        peer.answer(EXISTS, 0, &[0; 68]);
        peer.answer(CHILDREN, 0, &vec![0; 32 << 20]);
        awaits_line(&log, &["/dubbo/mapping", "33554448 bytes, over the limit"]);
        assert_eq!(listing(), ["a.Who"]);
        peer.answer(CLOSE, 0, &[]);
    });
}

#[test]
fn a_server_that_answers_only_pings_is_left() {
    in_own_process(|log| {
        let (listener, listing) = list_interfaces();
        let mut mute = Peer::accept(&listener, 6000);
        while let Some((id, operation)) = mute.next_request() {
            if operation == PING {
                mute.reply(id, 0, &[]);
            }
        }
        awaits_line(&log, &["lost the connection", "stopped answering"]);
        Peer::accept(&listener, MINUTE).lists("a.Who");
        assert_eq!(listing(), ["a.Who"]);
    });
}

#[test]
fn a_hung_server_is_passed_over_and_the_one_that_failed_is_tried_last() {
    let hung = TcpListener::bind("127.0.0.1:0").unwrap();
    let (listener, listing) = list_interfaces_with(&format!(",{}", hung.local_addr().unwrap()));
    let mut first = Peer::accept(&listener, MINUTE);
    first.await_request(CHILDREN);
    hung.set_nonblocking(true).unwrap();
    while hung.accept().is_ok() {}
    drop(first);

    Peer::accept(&listener, MINUTE).lists("a.Who");
    assert!(hung.accept().is_ok());
    assert_eq!(listing(), ["a.Who"]);
}

/// Starts a registry, which is dropped once it has listed the interfaces.
fn list_interfaces() -> (TcpListener, impl FnOnce() -> Vec<String>) {
    list_interfaces_with("")
}

fn list_interfaces_with(others: &str) -> (TcpListener, impl FnOnce() -> Vec<String> + use<>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let registry = Registry::new(&format!("{}{others}", listener.local_addr().unwrap())).unwrap();
    SockRef::from(&listener)
        .set_read_timeout(Some(PATIENCE))
        .unwrap();
    let (done, listed) = mpsc::channel();
    thread::spawn(move || done.send(block_on(registry.interfaces())));
    (listener, move || listed.recv_timeout(PATIENCE).unwrap())
}

fn awaits_line(log: &Record<String>, words: &[&str]) {
    let has_all = |line: &String| words.iter().all(|word| line.contains(word));
    eventually(&words.join(", "), || log.take().iter().any(has_all));
}

struct Peer {
    stream: TcpStream,
    /// The last transaction that the client has seen, its session and its password.
    asked: (i64, i64, Vec<u8>),
}

impl Peer {
    fn accept(listener: &TcpListener, timeout_ms: i32) -> Self {
        let stream = Raw::over(listener.accept().unwrap().0).0;
        let asked = Default::default();
        let mut peer = Self { stream, asked };
        let hello = peer.read().unwrap();
        let (seen, session) = ((&hello[4..]).get_i64(), (&hello[16..]).get_i64());
        peer.asked = (seen, session, hello[28..44].to_vec());

        let mut grant = Vec::new();
        grant.put_i32(0); // protocol version
        grant.put_i32(timeout_ms);
        grant.put_i64(SESSION);
        grant.put_i32(16);
        grant.put_slice(PASSWORD);
        peer.write(&grant);
        peer
    }

    /// Has no interface but this one, which is in the mappings.
    fn lists(&mut self, interface: &str) {
        self.answer(CHILDREN, 0, &names(&[]));
        self.answer(CHILDREN, 0, &names(&[interface]));
    }

    fn answer(&mut self, operation: i32, error: i32, body: &[u8]) {
        let id = self.await_request(operation);
        self.reply(id, error, body);
    }

    /// Returns its id.
    fn await_request(&mut self, expected: i32) -> i32 {
        let (id, operation) = self.next_request().unwrap();
        assert_eq!(operation, expected);
        id
    }

    fn next_request(&mut self) -> Option<(i32, i32)> {
        let mut request = &self.read()?[..];
        Some((request.get_i32(), request.get_i32()))
    }

    fn reply(&mut self, id: i32, error: i32, body: &[u8]) {
        let mut reply = Vec::new();
        reply.put_i32(id);
        reply.put_i64(TRANSACTION);
        reply.put_i32(error);
        reply.put_slice(body);
        self.write(&reply);
    }

    fn read(&mut self) -> Option<Vec<u8>> {
        let mut len = [0; 4];
        self.stream.read_exact(&mut len).ok()?;
        let mut frame = vec![0; u32::from_be_bytes(len) as usize];
        self.stream.read_exact(&mut frame).unwrap();
        Some(frame)
    }

    /// The client may have hung up.
    fn write(&mut self, frame: &[u8]) {
        let len = (frame.len() as u32).to_be_bytes();
        _ = self.stream.write_all(&[&len, frame].concat());
    }
}

fn names(names: &[&str]) -> Vec<u8> {
    let mut list = Vec::new();
    list.put_i32(names.len() as i32);
    for name in names {
        list.put_i32(name.len() as i32);
        list.put_slice(name.as_bytes());
    }
    list
}

const MINUTE: i32 = 60_000;
const SESSION: i64 = 7;
const PASSWORD: &[u8; 16] = b"sixteen letters!";
const TRANSACTION: i64 = 42;

const EXISTS: i32 = 3;
const CHILDREN: i32 = 8;
const PING: i32 = 11;
const CLOSE: i32 = -11;
const NO_AUTH: i32 = -102;
