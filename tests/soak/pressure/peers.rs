//! The ways to make a server hold memory. A peer that makes progress must never lose its connection.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use ringwire::java::{Format, Writer};
use ringwire::protocol::{Frame, Output, Protocol};
use ringwire::rocketmq::{Command, RocketMq, code};
use rustls::StreamOwned;
use socket2::SockRef;

use super::Scene;
use super::server::{DUBBO_FRAME, KEEP, MAX_FRAME, SERVICE, WORK};
use crate::job::MIB;
use crate::support::Raw;

pub struct Kind {
    pub name: &'static str,
    /// How many there are when they have the server to themselves.
    pub peers: usize,
    pub run: fn(&Scene) -> Result<()>,
}

pub const KINDS: &[Kind] = &[
    kind("large slow calls", 16, |scene| {
        call(scene, connect(scene), 16, || work(LARGE, 500, 0))
    }),
    kind("small kept calls", 32, |scene| {
        call(scene, connect(scene), 400, || work(100..40_000, 1000, 0))
    }),
    // Each arrives by itself, so each could pin a buffer.
    kind("small kept bodies", 32, |scene| {
        let keep = || Command::new(KEEP).with_body(vec![7; 100]);
        call(scene, connect(scene), 1, keep)
    }),
    kind("large late replies", 32, |scene| {
        let fetch = || work(0..1, 200, fastrand::usize(LARGE));
        call(scene, connect(scene), 16, fetch)
    }),
    kind("uploads", 100, |scene| {
        call(scene, connect(scene), 1, || work(LARGE, 0, 0))
    }),
    kind("uploads over TLS", 100, |scene| {
        let stream = StreamOwned::new(scene.authority.session(), connect(scene));
        call(scene, stream, 1, || work(LARGE, 0, 0))
    }),
    kind("one-way floods", 32, |scene| {
        flood(scene, || frame(&work(100..MIB, 200, 0), true))
    }),
    kind("senders that leave", 16, leave),
    kind("tricklers", 100, trickle),
    kind("peers that never read", 100, |scene| read_slowly(scene, 0)),
    kind("slow readers", 100, |scene| read_slowly(scene, 16 << 10)),
    kind("Hessian calls", 32, call_with_hessian),
    kind("one-way Hessian", 64, |scene| {
        flood(scene, || hessian(true))
    }),
];

const fn kind(name: &'static str, peers: usize, run: fn(&Scene) -> Result<()>) -> Kind {
    Kind { name, peers, run }
}

/// Sends `depth` calls, reads their replies, and starts again.
fn call(
    scene: &Scene,
    stream: impl Read + Write,
    depth: usize,
    request: impl Fn() -> Command,
) -> Result<()> {
    let mut peer = Raw(stream);
    while scene.goes_on() {
        for _ in 0..depth {
            peer.0.write_all(&frame(&request(), false))?;
        }
        for _ in 0..depth {
            let Frame::Reply { reply, .. } = peer.frame()? else {
                bail!("the server sent something other than a reply");
            };
            let lacks_memory = reply
                .remark()
                .is_some_and(|it| it.contains("memory budget"));
            let is_fine = matches!(reply.code(), 0 | code::SYSTEM_BUSY) || lacks_memory;
            ensure!(is_fine, "a call got {reply:?}");
        }
    }
    Ok(())
}

fn call_with_hessian(scene: &Scene) -> Result<()> {
    let (mut stream, mut header) = (connect(scene), [0; 16]);
    while scene.goes_on() {
        stream.write_all(&hessian(false))?;
        stream.read_exact(&mut header)?;
        let mut body = vec![0; u32::from_be_bytes(header[12..].try_into()?) as usize];
        stream.read_exact(&mut body)?;
        let text = || String::from_utf8_lossy(&body);
        let is_fine = header[3] == 20 || text().contains("memory budget");
        ensure!(is_fine, "a call got status {}: {}", header[3], text());
    }
    Ok(())
}

fn flood(scene: &Scene, request: impl Fn() -> Vec<u8>) -> Result<()> {
    let mut stream = connect(scene);
    while scene.goes_on() {
        stream.write_all(&request())?;
        scene.oneway_sent.fetch_add(1, Relaxed);
    }
    stream.shutdown(Shutdown::Write)?;
    io::copy(&mut stream, &mut io::sink())?;
    Ok(())
}

/// Leaves a slow call behind, and waits only until the server has read it.
fn leave(scene: &Scene) -> Result<()> {
    while scene.rest(Duration::from_millis(20)) {
        let mut peer = Raw(connect(scene));
        peer.0.write_all(&frame(&work(LARGE, 2000, 0), false))?;
        peer.0.write_all(&frame(&work(0..1, 0, 0), false))?;
        peer.frame()?;
    }
    Ok(())
}

/// Sends most of a large frame, and then a byte now and again. It may be closed, and then returns.
fn trickle(scene: &Scene) -> Result<()> {
    while scene.goes_on() {
        let (mut stream, frame) = (connect(scene), frame(&work(LARGE, 0, 0), false));
        stream.set_write_timeout(Some(TICK))?;
        let (mut sent, quick) = (0, frame.len() - 10_000);
        while sent < frame.len() && scene.rest(TICK) {
            match stream.write(&frame[sent..quick.max(sent + 1)]) {
                Ok(len) => sent += len,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(_) => break,
            }
        }
    }
    Ok(())
}

/// Asks for large replies and takes so many bytes at each tick. It too may be closed.
fn read_slowly(scene: &Scene, bytes: usize) -> Result<()> {
    let mut piece = vec![0; bytes];
    while scene.goes_on() {
        let mut stream = connect(scene);
        stream.set_nonblocking(true)?;
        let is_open = |result: io::Result<usize>| {
            result.map_or_else(|error| error.kind() == io::ErrorKind::WouldBlock, |_| true)
        };
        let fetch = frame(&work(0..1, 0, fastrand::usize(LARGE)), false);
        while scene.rest(TICK) && is_open(stream.write(&fetch)) && is_open(stream.read(&mut piece))
        {
        }
    }
    Ok(())
}

/// The kernel's buffers are small, so that little is left in them to work off at the end.
fn connect(scene: &Scene) -> TcpStream {
    let stream = Raw::connect(scene.server).0;
    SockRef::from(&stream)
        .set_send_buffer_size(64 << 10)
        .unwrap();
    // Tricklers ahead in the line have `stall_timeout` each.
    stream.set_write_timeout(Some(LONG_WAIT)).unwrap();
    stream.set_read_timeout(Some(LONG_WAIT)).unwrap();
    stream
}

fn work(size: Range<usize>, ms: u64, fetch: usize) -> Command {
    let request = Command::new(WORK)
        .with_ext("ms", ms)
        .with_ext("fetch", fetch);
    request.with_body(vec![7; fastrand::usize(size)])
}

fn frame(request: &Command, oneway: bool) -> Vec<u8> {
    let mut output = Output::new();
    (RocketMq::new().encode_request(0, oneway, request, &mut output)).unwrap();
    output.into_bytes().unwrap().into()
}

/// A list that takes the most memory for its bytes, of a size that is decoded on the core or off it.
fn hessian(oneway: bool) -> Vec<u8> {
    // Empty lists, lists of one list, empty maps and short strings.
    let item = fastrand::choice([&b"\x78"[..], b"\x79\x78", b"HZ", b"\x02ab"]).unwrap();
    let size = fastrand::choice([15_000, 60_000, DUBBO_FRAME - 1000]).unwrap();
    hessian_list(item, size / item.len(), oneway)
}

pub fn hessian_list(item: &[u8], count: usize, oneway: bool) -> Vec<u8> {
    let mut body = Vec::new();
    let mut writer = Writer::new(Format::Hessian2, &mut body);
    for text in ["2.0.2", SERVICE, "0.0.0", "echo", "Ljava/lang/Object;"] {
        writer.write_string(text).unwrap();
    }
    drop(writer);
    body.extend([b"W", &item.repeat(count)[..], b"ZN"].concat());
    let flags = if oneway { 0x82 } else { 0xc2 };
    let len = (body.len() as u32).to_be_bytes();
    [&[0xda, 0xbb, flags, 0][..], &[0; 8], &len, &body].concat()
}

const LARGE: Range<usize> = MIB / 4..MAX_FRAME - 1000;
const TICK: Duration = Duration::from_millis(100);
const LONG_WAIT: Duration = Duration::from_secs(120);
