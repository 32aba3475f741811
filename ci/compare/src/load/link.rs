//! One connection of the generator.

use std::collections::VecDeque;
use std::io::{self, ErrorKind::WouldBlock, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::{ClientConfig, ClientConnection};

use super::frames::{FIRST_ID, Frames, Reply};
use super::{PATIENCE, Tally};

pub struct Link {
    pub socket: TcpStream,
    tls: Option<Box<ClientConnection>>,
    next_id: u32,
    /// Calls that are due and not yet encoded.
    pub due: usize,
    awaited: VecDeque<u32>,
    output: Vec<u8>,
    written: usize,
    /// The start of a reply whose head is incomplete.
    stub: Vec<u8>,
    /// A reply whose body is arriving, with the size that is still to come.
    arriving: Option<Reply>,
}

impl Link {
    pub fn connect(port: u16, tls: Option<&Arc<ClientConfig>>) -> Result<Self> {
        let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        let handshake = |config: &Arc<ClientConfig>| -> Result<_> {
            let mut tls = ClientConnection::new(config.clone(), Ipv4Addr::LOCALHOST.into())?;
            tls.set_buffer_limit(None);
            tls.complete_io(&mut socket)?;
            Ok(Box::new(tls))
        };
        let tls = tls.map(handshake).transpose()?;
        socket.set_nonblocking(true)?;
        Ok(Self {
            socket,
            tls,
            next_id: FIRST_ID,
            due: 0,
            awaited: VecDeque::new(),
            output: Vec::new(),
            written: 0,
            stub: Vec::new(),
            arriving: None,
        })
    }

    /// Whether the socket has refused bytes that are still to be sent.
    pub fn is_blocked(&self) -> bool {
        self.written < self.output.len()
    }

    /// Sends the calls that are due, as far as the socket takes them.
    pub fn send(&mut self, frames: &Frames) -> Result<()> {
        while self.is_blocked() || self.due > 0 {
            if !self.is_blocked() {
                self.encode(frames)?;
            }
            match self.socket.write(&self.output[self.written..]) {
                Err(error) if error.kind() == WouldBlock => break,
                written => self.written += written?,
            }
        }
        Ok(())
    }

    fn encode(&mut self, frames: &Frames) -> io::Result<()> {
        self.output.clear();
        self.written = 0;
        while self.due > 0 && self.output.len() < BATCH {
            frames.append_request(self.next_id, &mut self.output);
            self.awaited.push_back(self.next_id);
            self.next_id += 1;
            self.due -= 1;
        }
        if let Some(tls) = &mut self.tls {
            tls.writer().write_all(&self.output)?;
            self.output.clear();
            while tls.wants_write() {
                tls.write_tls(&mut self.output)?;
            }
        }
        Ok(())
    }

    /// Reads once, and counts the replies that this completes.
    pub fn receive(&mut self, frames: &Frames, scratch: &mut [u8]) -> Result<Tally> {
        let (plain, sealed) = scratch.split_at_mut(scratch.len() / 3 * 2);
        let mut filled = self.stub.len();
        plain[..filled].copy_from_slice(&self.stub);
        let space = match self.tls {
            Some(_) => &mut *sealed,
            None => &mut plain[filled..],
        };
        let received = match self.socket.read(space) {
            Err(error) if error.kind() == WouldBlock => return Ok(Tally::default()),
            received => received?,
        };
        ensure!(received > 0, "the server closed a connection");

        let Some(tls) = &mut self.tls else {
            return self.count(frames, &plain[..filled + received]);
        };
        let mut sealed = &sealed[..received];
        while !sealed.is_empty() {
            ensure!(tls.read_tls(&mut sealed)? > 0, "the server ended TLS");
            let opened = tls.process_new_packets()?.plaintext_bytes_to_read();
            tls.reader().read_exact(&mut plain[filled..][..opened])?;
            filled += opened;
        }
        self.count(frames, &plain[..filled])
    }

    fn count(&mut self, frames: &Frames, mut bytes: &[u8]) -> Result<Tally> {
        let mut tally = Tally::default();
        while let Some(mut reply) = match self.arriving.take() {
            None => frames.reply(bytes)?,
            arriving => arriving,
        } {
            if reply.size > bytes.len() {
                reply.size -= std::mem::take(&mut bytes).len();
                self.arriving = Some(reply);
                break;
            }
            bytes = &bytes[reply.size..];
            // A server with a pool answers out of order.
            let place = self.awaited.iter().position(|&id| id == reply.id);
            let place = place.context("a reply matches no call in flight")?;
            self.awaited.swap(0, place);
            self.awaited.pop_front();
            tally.answered += u64::from(reply.success);
            tally.refused += u64::from(!reply.success);
        }
        self.stub.clear();
        self.stub.extend_from_slice(bytes);
        Ok(tally)
    }
}

/// The most that is encoded ahead of the socket, give or take a request.
const BATCH: usize = 1 << 20;
