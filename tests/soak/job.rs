//! One call: what is asked, and the only answer that is right.

use anyhow::{Result, ensure};
use bytes::Bytes;
use ringwire::HandlerError;
use ringwire::rocketmq::Command;

use crate::support::pattern;

pub const INLINE: i32 = 1;
pub const POOLED: i32 = 2;
pub const DEFERRED: i32 = 3;

pub const MIB: usize = 1 << 20;

/// Both bodies follow from the random id, so bytes of any other call show.
#[derive(Clone, Copy, Debug)]
pub struct Job {
    id: u64,
    route: i32,
    size: usize,
    /// The size of a reply that the server makes up. Without it, the request's body comes back.
    fetch: Option<usize>,
}

impl Job {
    pub fn random() -> Self {
        match fastrand::u8(..4) {
            0 => Self::fetch(random_size()),
            _ => Self::echo(random_size()),
        }
    }

    pub fn echo(size: usize) -> Self {
        Self {
            id: fastrand::u64(..),
            route: fastrand::i32(INLINE..=DEFERRED),
            size,
            fetch: None,
        }
    }

    pub fn fetch(size: usize) -> Self {
        Self {
            fetch: Some(size),
            ..Self::echo(fastrand::usize(..64))
        }
    }

    pub fn request(&self) -> Command {
        let body = pattern(self.id, self.size);
        let mut request = Command::new(self.route)
            .with_ext("id", self.id)
            .with_ext("crc", checksum(self.id, &body));
        if let Some(size) = self.fetch {
            request.set_ext("fetch", size);
        }
        request.with_body(body)
    }

    pub fn check(&self, reply: &Command) -> Result<()> {
        let expected = match self.fetch {
            Some(size) => pattern(!self.id, size),
            None => pattern(self.id, self.size),
        };
        ensure!(reply.code() == 0, "{self:?} failed: {reply:?}");
        let id: u64 = reply.ext("id")?.parse()?;
        ensure!(id == self.id, "{self:?} got the reply to {id}");
        let body = reply.body();
        ensure!(
            body == expected,
            "{self:?} got {} bytes, which go wrong at offset {}",
            body.len(),
            body.iter()
                .zip(&expected)
                .take_while(|(a, b)| a == b)
                .count(),
        );
        Ok(())
    }
}

/// The server's side. A damaged request panics, because its sender may be dead by now.
pub fn answer(request: &Command) -> Result<Command, HandlerError> {
    let number = |key| {
        request
            .ext_opt(key)
            .map(|text| text.parse::<u64>().unwrap())
    };
    let id = number("id").expect("a request has lost its id");
    let crc = checksum(id, request.body());
    assert_eq!(number("crc"), Some(crc.into()), "request {id} is damaged");
    let body: Bytes = match number("fetch") {
        Some(size) => pattern(!id, size as usize),
        None => request.body_bytes(),
    };
    Ok(Command::new(0).with_ext("id", id).with_body(body))
}

fn checksum(id: u64, body: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&id.to_be_bytes());
    hasher.update(body);
    hasher.finalize()
}

fn random_size() -> usize {
    let limit = match fastrand::u32(..1000) {
        0 => 4 * MIB,
        1..10 => 512 << 10,
        10..100 => 64 << 10,
        _ => 1 << 10,
    };
    fastrand::usize(..=limit)
}
