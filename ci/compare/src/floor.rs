//! The least that a server can do: one receive and one send for each wake-up. It reads nothing of a
//! request but its length, and takes binary headers only.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};

use anyhow::Result;
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};

pub fn serve(port: u16) -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
    let epoll = Epoll::new(EpollCreateFlags::empty())?;
    epoll.add(&listener, EpollEvent::new(EpollFlags::EPOLLIN, LISTENER))?;
    println!("listening");

    let mut clients: Vec<Option<Client>> = Vec::new();
    let mut events = [EpollEvent::empty(); 256];
    loop {
        let ready = match epoll.wait(&mut events, EpollTimeout::NONE) {
            Err(Errno::EINTR) => continue,
            ready => ready?,
        };
        for token in events[..ready].iter().map(EpollEvent::data) {
            if token == LISTENER {
                let (socket, _) = listener.accept()?;
                socket.set_nodelay(true)?;
                let interest = EpollEvent::new(EpollFlags::EPOLLIN, clients.len() as u64);
                epoll.add(&socket, interest)?;
                clients.push(Some(Client {
                    socket,
                    buffer: vec![0; 4096],
                    filled: 0,
                }));
            } else {
                clients[token as usize].take_if(|client| client.answer().is_err());
            }
        }
    }
}

struct Client {
    socket: TcpStream,
    /// Doubles whenever a receive fills it.
    buffer: Vec<u8>,
    filled: usize,
}

impl Client {
    fn answer(&mut self) -> io::Result<()> {
        match self.socket.read(&mut self.buffer[self.filled..])? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            received => self.filled += received,
        }
        if self.filled == self.buffer.len() {
            self.buffer.resize(2 * self.filled, 0);
        }

        let mut rest = &mut self.buffer[..self.filled];
        while let Some(&length) = rest.first_chunk()
            && let size = 4 + u32::from_be_bytes(length) as usize
            && size <= rest.len()
        {
            let frame;
            (frame, rest) = rest.split_at_mut(size);
            let head: &mut [u8; 21] = frame.first_chunk_mut().ok_or(io::ErrorKind::InvalidData)?;
            // The code becomes success, and the flag's last byte marks a reply.
            [head[8], head[9], head[20]] = [0, 0, 1];
        }

        let whole = self.filled - rest.len();
        if whole > 0 {
            self.socket.write_all(&self.buffer[..whole])?;
            self.buffer.copy_within(whole..self.filled, 0);
            self.filled -= whole;
        }
        Ok(())
    }
}

const LISTENER: u64 = u64::MAX;
