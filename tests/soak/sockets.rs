//! Peers on plain sockets and rustls, which can do what the library's client would not.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ringwire::protocol::Frame;
use rustls::StreamOwned;
use socket2::SockRef;

use crate::job::{Job, MIB};
use crate::load::{Deed, Load, up_to};
use crate::pki::{Authority, TlsStream};
use crate::support::{Raw, request_frame, uninterrupted};

/// Keeps a number of connections, and visits them in turn.
pub fn run(load: &Load, authority: &Authority) -> Result<()> {
    let (plan, count) = (load.plan, load.plan.sockets_per_thread);
    let connect = || Peer::connect(load, authority);
    let mut peers = (0..count).map(|_| connect()).collect::<Result<Vec<_>>>()?;
    for turn in (0..count).cycle().take_while(|_| !load.is_over()) {
        thread::sleep(up_to(plan.pause / count as u32));
        // The first is the slow reader, so that few of them hold megabytes at a time.
        if turn == 0 {
            peers[turn].read_slowly(load)?;
        }
        peers[turn].pipeline(load)?;
        if up_to(plan.life) < plan.pause {
            let old = std::mem::replace(&mut peers[turn], connect()?);
            match fastrand::bool() {
                true => old.close(load)?,
                false => old.reset(load)?,
            }
        }
    }
    peers.into_iter().try_for_each(|peer| peer.close(load))
}

/// Leaves a connection with replies unread, a frame unfinished, or both.
pub fn leave_hanging(stream: &mut impl Write) -> io::Result<()> {
    let kind = fastrand::u8(..3);
    if kind != 0 {
        for id in 0..3 {
            let job = Job::fetch(fastrand::usize(..MIB / 2));
            stream.write_all(&request_frame(id, &job.request()))?;
        }
    }
    if kind != 1 {
        // Small enough for the socket's buffers, since the server may have stopped reading.
        let frame = request_frame(3, &Job::echo(100_000).request());
        stream.write_all(&frame[..fastrand::usize(1..40_000)])?;
    }
    stream.flush()
}

struct Peer {
    transport: Transport,
    next_id: u64,
    /// The pause before each read.
    delay: Duration,
}

enum Transport {
    Plain(TcpStream),
    Tls(Box<TlsStream>),
}

impl Peer {
    fn connect(load: &Load, authority: &Authority) -> Result<Self> {
        let socket = Raw::over(TcpStream::connect(load.server)?).0;
        // Autotuning would let the kernel do a slow reader's reading for it.
        SockRef::from(&socket).set_recv_buffer_size(128 << 10)?;
        let transport = match load.draw_tls() {
            true => Transport::Tls(StreamOwned::new(authority.session(), socket).into()),
            false => Transport::Plain(socket),
        };
        let mut peer = Self {
            transport,
            next_id: 0,
            delay: Duration::ZERO,
        };
        peer.exchange(load, [Job::echo(16)])?;
        Ok(peer)
    }

    /// Only the last request may be large, because nothing is read until all are written.
    fn pipeline(&mut self, load: &Load) -> Result<()> {
        let small = (0..fastrand::u8(..6)).map(|_| Job::echo(fastrand::usize(..2000)));
        self.exchange(load, small.chain([Job::random()]))
    }

    /// Asks for more than the kernel's buffers and the high watermark hold together.
    fn read_slowly(&mut self, load: &Load) -> Result<()> {
        self.delay = load.plan.pause / 1000;
        self.exchange(load, (0..6).map(|_| Job::fetch(MIB)))?;
        self.delay = Duration::ZERO;
        load.count(Deed::SlowRead);
        Ok(())
    }

    /// Writes the requests, cut at a random place, and expects one reply to each in any order.
    fn exchange(&mut self, load: &Load, jobs: impl IntoIterator<Item = Job>) -> Result<()> {
        let mut awaited: HashMap<u64, Job> = (self.next_id..).zip(jobs).collect();
        let mut bytes = Vec::new();
        for _ in 0..awaited.len() {
            let request = awaited[&self.next_id].request();
            bytes.extend_from_slice(&request_frame(self.next_id, &request));
            self.next_id += 1;
        }
        let (head, tail) = bytes.split_at(fastrand::usize(..bytes.len()));
        let sent = self.write_all(head).and_then(|()| self.write_all(tail));
        sent.and_then(|()| self.flush())
            .with_context(|| format!("cannot send {awaited:?}"))?;

        while !awaited.is_empty() {
            let frame = Raw(&mut *self).frame();
            let frame = frame.with_context(|| format!("no reply to {awaited:?}"))?;
            let Frame::Reply { id, reply } = frame else {
                bail!("the server sent something other than a reply");
            };
            let job = awaited.remove(&id);
            job.context("a reply came twice, or unasked")?
                .check(&reply)?;
            load.count(Deed::SocketCall);
        }
        Ok(())
    }

    fn close(mut self, load: &Load) -> Result<()> {
        match &mut self.transport {
            Transport::Plain(socket) => socket.shutdown(std::net::Shutdown::Write)?,
            Transport::Tls(stream) => stream.conn.send_close_notify(),
        }
        self.flush()?;
        let len = uninterrupted(|| self.read(&mut [0])).context("a close was not returned")?;
        ensure!(len == 0, "bytes came after the last reply");
        load.count(Deed::Close);
        Ok(())
    }

    fn reset(mut self, load: &Load) -> Result<()> {
        leave_hanging(&mut self)?;
        thread::sleep(up_to(Duration::from_millis(5)));
        let socket = match &self.transport {
            Transport::Plain(socket) => socket,
            Transport::Tls(stream) => &stream.sock,
        };
        SockRef::from(socket).set_linger(Some(Duration::ZERO))?;
        load.count(Deed::Reset);
        Ok(())
    }

    fn writer(&mut self) -> &mut dyn Write {
        match &mut self.transport {
            Transport::Plain(socket) => socket,
            Transport::Tls(stream) => stream,
        }
    }
}

impl Read for Peer {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        thread::sleep(self.delay);
        let len = buffer.len().min(64 << 10);
        match &mut self.transport {
            Transport::Plain(socket) => socket.read(&mut buffer[..len]),
            Transport::Tls(stream) => stream.read(&mut buffer[..len]),
        }
    }
}

impl Write for Peer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer().flush()
    }
}
