//! Bytes on their way in: which receive to ask for, and what to do with its result.

use std::{io, mem};

use super::preamble::Next;
use super::{Connection, Phase};
use crate::CloseReason;
use crate::buffer::Buffer;

/// What the connection wants of the driver's receiving side.
pub(crate) enum Receive {
    /// One receive, into this buffer or into one of the driver's choice.
    Once(Option<Buffer>),
    /// A receive that may go on delivering, which saves starting one for each request.
    Standing,
    /// An end to the standing receive. Whatever it has read by then still arrives.
    Stop,
}

/// What a receive has brought. Anything but [`Self::More`] ends it.
pub(crate) enum Received {
    Bytes(Buffer),
    /// Bytes from a standing receive that goes on.
    More(Buffer),
    /// A standing receive has ended with nothing more.
    Stopped,
    End,
    Failed(io::Error),
}

#[derive(Default)]
pub(super) struct Receiving {
    /// Whether the driver has a receive of ours.
    pub(super) outstanding: bool,
    /// Whether that is a standing one, and has not been told to stop since it last delivered.
    standing: bool,
    /// Reads in a row that emptied the socket and ended between frames.
    calm: u8,
}

impl Connection {
    pub(crate) fn handle_received(&mut self, received: Received) {
        let goes_on = matches!(received, Received::More(_));
        (self.receiving.outstanding, self.receiving.standing) = (goes_on, goes_on);
        match received {
            Received::Bytes(buffer) | Received::More(buffer) => self.absorb(buffer),
            Received::Stopped => self.receiving.calm = 0,
            Received::End => {
                self.peer_finished = true;
                // Requests that a pause has kept waiting are served first.
                if self.peek().is_empty() {
                    self.close(CloseReason::Peer);
                }
            }
            Received::Failed(error) => self.abort(error.into()),
        }
    }

    /// A standing receive is for a peer whose frames come whole. It cannot receive a large frame in
    /// place and it reads on through a pause, so either one stops it.
    pub(crate) fn poll_receive(&mut self) -> Option<Receive> {
        if self.peer_finished && self.phase == Phase::Lingering {
            self.abort(CloseReason::Peer);
        }
        let paused = self.phase == Phase::Open && self.is_paused();
        self.timing.note_paused(paused);
        self.intake.tidy();
        if paused || self.phase != Phase::Open || self.intake.size() > 0 {
            self.receiving.calm = 0;
        }
        let calm = self.receiving.calm >= CALM_READS;
        if self.receiving.outstanding {
            return (!calm && mem::take(&mut self.receiving.standing)).then_some(Receive::Stop);
        }
        if paused || self.peer_finished || self.phase == Phase::Closed {
            return None;
        }
        (self.receiving.outstanding, self.receiving.standing) = (true, calm);
        Some(match self.tls {
            _ if calm => Receive::Standing,
            Some(_) => Receive::Once(None),
            None => Receive::Once(self.intake.lend()),
        })
    }

    fn absorb(&mut self, buffer: Buffer) {
        if self.phase > Phase::Open {
            return;
        }
        self.timing.note_read();
        self.receiving.calm = match buffer.room() {
            0 => 0,
            _ => self.receiving.calm.saturating_add(1),
        };
        let opened = match self.tls {
            Some(_) => self.decrypt(&buffer),
            None => {
                self.intake.fill(buffer);
                self.read_preamble()
            }
        };
        let past_preamble = self.preamble.is_none() && !self.intake.bytes().is_empty();
        self.heard |= past_preamble || self.tls.is_some();
        if let Err(reason) = opened {
            self.close(reason);
        }
    }

    fn read_preamble(&mut self) -> Result<(), CloseReason> {
        let Some(preamble) = &mut self.preamble else {
            return Ok(());
        };
        match preamble.read(&mut self.intake, &mut self.origin)? {
            Next::Unknown => return Ok(()),
            Next::Plain => self.phase = Phase::Open,
            Next::Tls(tls) => self.tls = Some(tls),
        }
        self.preamble = None;
        match self.tls.as_ref().and_then(|_| self.intake.take()) {
            Some(hello) => self.decrypt(&hello),
            None => Ok(()),
        }
    }

    fn decrypt(&mut self, records: &[u8]) -> Result<(), CloseReason> {
        if let Some(tls) = &mut self.tls
            && !self.peer_finished
        {
            self.peer_finished = tls.open(records, |plaintext| self.intake.extend(plaintext))?;
            if !tls.is_handshaking() {
                self.phase = Phase::Open;
            }
        }
        Ok(())
    }
}

/// Enough that a connection with large frames now and then seldom pays for a cancellation.
const CALM_READS: u8 = 4;
