//! The bytes themselves, read by both codecs.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::{self, Sender};
use std::thread;

use bytes::Bytes;
use ringwire::rocketmq::{Command, Header};
use ringwire::{Runtime, RuntimeSettings};

use crate::acl::{ACCOUNT, guarded_server};
use crate::java::{self, Java};
use crate::pair::{Pair, Role};
use crate::report::Report;
use crate::{FAIL, FORMATS, MIRROR, REJECT, awkward, plain, send_message};

/// With `FIXTURE` set, this also writes the frames to that file.
#[test]
#[ignore = "needs Java"]
fn both_codecs_read_the_same_in_every_frame_of_a_conversation() {
    let runtime = Runtime::new(RuntimeSettings::default()).unwrap();
    let (record, frames) = mpsc::channel();
    for header in FORMATS {
        converse(&runtime, header, &record);
    }

    let mut fixture = format!(
        "# Recorded against RocketMQ {} by `ci/interop/rocketmq.sh --fixtures`.\n\
         # A line holds a frame in hex, the fields that Java read in it, and the body that Java read.\n",
        java::release()
    );
    let mut kinds = BTreeSet::new();
    for frame in frames.try_iter() {
        let report = java::decode(frame.clone()).unwrap();
        assert_eq!(Report::of_frame(frame.clone()), report, "{frame:?}");
        kinds.insert(["language", "header", "flag"].map(|key| report[key].to_owned()));
        let columns = [hex::encode(frame), report.line(), hex::encode(&report.body)];
        fixture.extend([columns.join(" ").trim_end(), "\n"]);
    }
    // Two writers, two formats, and requests, replies and one-way requests.
    assert_eq!(kinds.len(), 2 * 2 * 3, "{kinds:?}");
    if let Some(path) = std::env::var_os("FIXTURE").filter(|path| !path.is_empty()) {
        std::fs::write(path, fixture).unwrap();
    }
}

fn converse(runtime: &Runtime, header: Header, record: &Sender<Bytes>) {
    let pair = Pair::new(runtime, Role::Server, header, |to| tap(to, record));
    let failure = Command::new(FAIL).with_remark("磁盘 is full");
    let bare = [MIRROR, REJECT, -7].map(Command::new);
    pair.java.send(&plain("one-way"));
    pair.send(plain("one-way")).unwrap();
    for request in [awkward(), failure].into_iter().chain(bare) {
        pair.java.call(&request);
        pair.call(request).wait().unwrap();
    }
    pair.java.call_typed(&send_message());

    let (server, _inbox) = guarded_server(runtime);
    let signing = Java::client(tap(server.local_addr(), record), &ACCOUNT).writing(header);
    signing.call_typed(&send_message());
}

/// An address that relays one connection to `to`, and records each frame before passing it on.
fn tap(to: SocketAddr, record: &Sender<Bytes>) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, record) = (listener.local_addr().unwrap(), record.clone());
    thread::spawn(move || {
        let (client, server) = (
            listener.accept().unwrap().0,
            TcpStream::connect(to).unwrap(),
        );
        thread::scope(|scope| {
            for (from, to) in [(&client, &server), (&server, &client)] {
                let record = &record;
                scope.spawn(move || {
                    while relay_frame(from, to, record).is_ok() {}
                    _ = to.shutdown(Shutdown::Both);
                });
            }
        });
    });
    address
}

fn relay_frame(mut from: &TcpStream, mut to: &TcpStream, record: &Sender<Bytes>) -> io::Result<()> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let mut frame = length.to_vec();
    frame.resize(4 + u32::from_be_bytes(length) as usize, 0);
    from.read_exact(&mut frame[4..])?;
    _ = record.send(frame.clone().into());
    to.write_all(&frame)
}
