//! A relay that keeps the frames that Java sends through it.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread::spawn;

use crate::jvm;

pub struct Tap {
    pub address: SocketAddr,
    frames: Frames,
}

/// Which end of a tap is Java's.
#[derive(Clone, Copy, PartialEq)]
pub enum Java {
    Dials,
    Listens,
}

type Frames = Arc<Mutex<Vec<Vec<u8>>>>;

impl Tap {
    pub fn before(target: SocketAddr, java: Java) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, frames) = (listener.local_addr().unwrap(), Frames::default());
        let kept = frames.clone();
        spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect(target) else {
                    continue;
                };
                for (from, to, side) in [(&near, &far, Java::Dials), (&far, &near, Java::Listens)] {
                    let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    let kept = (side == java).then(|| kept.clone());
                    spawn(move || {
                        _ = relay(&from, &to, kept);
                        _ = to.shutdown(Shutdown::Write);
                    });
                }
            }
        });
        Self { address, frames }
    }

    /// The first frame whose top three flags are these, and whose body holds `words`.
    #[track_caller]
    pub fn find(&self, flags: u8, words: &str) -> Vec<u8> {
        let frames = self.frames.lock().unwrap();
        let fits = |frame: &&Vec<u8>| {
            frame[2] & 0xe0 == flags && String::from_utf8_lossy(&frame[16..]).contains(words)
        };
        let found = frames.iter().find(fits).cloned();
        found.unwrap_or_else(|| panic!("Java sent no frame {flags:#x} with {words:?}"))
    }
}

/// Writes fixtures for tests/dubbo, if the script was asked to.
pub fn record(role: &str, frames: &[(&str, Vec<u8>)]) {
    if std::env::var_os("RECORD").is_some() {
        let line = |(name, frame): &(&str, _)| format!("{name} {}\n", hex::encode(frame));
        let path = format!("tests/fixtures/dubbo-{}-{role}.txt", jvm::line());
        std::fs::write(path, frames.iter().map(line).collect::<String>()).unwrap();
    }
}

fn relay(mut from: &TcpStream, mut to: &TcpStream, kept: Option<Frames>) -> io::Result<()> {
    to.set_nodelay(true)?;
    loop {
        let mut frame = vec![0; 16];
        from.read_exact(&mut frame)?;
        let body_len = u32::from_be_bytes(frame[12..].try_into().unwrap());
        frame.resize(16 + body_len as usize, 0);
        from.read_exact(&mut frame[16..])?;
        if let Some(kept) = &kept {
            kept.lock().unwrap().push(frame.clone());
        }
        to.write_all(&frame)?;
    }
}
