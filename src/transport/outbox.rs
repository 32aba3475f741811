use super::tls::Tls;
use crate::buffer::{Buffers, Output};
use crate::units::narrow;

/// What the transport wants done with an [`Output`]. It comes back through `handle_sent`.
pub(crate) enum Transmit {
    /// Write as much as the socket takes.
    Send(Box<Output>),
    /// Turn its first file ranges into memory, off the core.
    Load(Box<Output>),
}

/// The send queue: one batch being filled, and one on its way out.
///
/// Only one transmit is under way at a time and a short one resumes where it stopped, so frames
/// cannot interleave. Positions count plaintext bytes from the start of the connection.
pub(super) struct Outbox {
    buffers: Buffers,
    filling: Option<Box<Output>>,
    /// The older batch, unless the driver has it.
    leaving: Option<Box<Output>>,
    /// Under TLS, records made from `leaving` that the socket has not taken yet.
    sealed: Option<Box<Output>>,
    /// What the driver has, and how long it was.
    away: Option<(Away, usize)>,
    /// Bytes of replies in `filling` and in the older batch.
    replies: [usize; 2],
    /// What the older batch took at first. It may keep all that until its last byte has left.
    older_memory: u32,
    /// How much of that was our own requests.
    older_requests: u32,
    /// What the records took that were made last.
    sealed_memory: u32,
    end: u64,
    /// Up to here bytes have been given to the driver or to TLS.
    released: u64,
    written: u64,
    /// The socket's own bytes since a place that the peer must reach. `u32::MAX` stands for no such place.
    pub(super) after_mark: u32,
}

impl Outbox {
    pub(super) fn new(buffers: Buffers) -> Self {
        Self {
            buffers,
            filling: None,
            leaving: None,
            sealed: None,
            away: None,
            replies: [0; 2],
            older_memory: 0,
            older_requests: 0,
            sealed_memory: 0,
            end: 0,
            released: 0,
            written: 0,
            after_mark: u32::MAX,
        }
    }

    /// Appends a frame, all or nothing, and returns its length.
    #[inline(always)]
    pub(super) fn write<E>(
        &mut self,
        traffic: Traffic,
        encode: impl FnOnce(&mut Output) -> Result<(), E>,
    ) -> Result<usize, E> {
        let output = self
            .filling
            .get_or_insert_with(|| self.buffers.take_output());
        let before = output.len();
        output.attempt(encode)?;
        let len = output.len() - before;
        self.end += len as u64;
        if traffic == Traffic::Reply {
            self.replies[0] += len;
        }
        Ok(len)
    }

    pub(super) fn end(&self) -> u64 {
        self.end
    }

    pub(super) fn released(&self) -> u64 {
        self.released
    }

    pub(super) fn written(&self) -> u64 {
        self.written
    }

    pub(super) fn unsent(&self) -> usize {
        (self.end - self.written) as usize
    }

    #[inline]
    pub(super) fn memory(&self) -> usize {
        let filling = self.filling.as_ref().map_or(0, |output| output.footprint());
        self.older_memory as usize + self.sealed_memory as usize + filling
    }

    /// The part of that which is our own requests.
    #[inline]
    pub(super) fn request_memory(&self) -> usize {
        (self.older_requests as usize + self.newer_requests()).min(self.memory())
    }

    #[inline]
    fn newer_requests(&self) -> usize {
        (self.filling.as_ref()).map_or(0, |output| output.len() - self.replies[0])
    }

    #[inline]
    pub(super) fn unsent_replies(&self) -> usize {
        self.replies[0] + self.replies[1]
    }

    pub(super) fn unsent_requests(&self) -> usize {
        self.unsent().saturating_sub(self.unsent_replies())
    }

    pub(super) fn has_mark(&self) -> bool {
        self.after_mark != u32::MAX
    }

    pub(super) fn is_transmitting(&self) -> bool {
        self.away.is_some()
    }

    /// Whether a transmit is under way that waits for no disk.
    pub(super) fn is_sending_memory(&self) -> bool {
        matches!(self.away, Some((Away::Plain | Away::Sealed, _)))
    }

    pub(super) fn is_at_file(&self) -> bool {
        matches!(self.away, Some((Away::Files, _)))
    }

    pub(super) fn poll_transmit(&mut self, tls: Option<&mut Tls>) -> Option<Transmit> {
        if self.away.is_some() {
            return None;
        }
        if self.leaving.is_none() && self.sealed.is_none() {
            self.older_requests = narrow(self.newer_requests());
            self.leaving = (self.filling.take()).and_then(|output| self.keep_if_unsent(output));
            self.replies = [0, self.replies[0]];
            self.older_memory = narrow(self.leaving.as_ref().map_or(0, |it| it.footprint()));
        }
        let Some(tls) = tls else {
            let output = self.leaving.take()?;
            self.released = self.written + output.len() as u64;
            let away = match output.has_files() {
                true => Away::Files,
                false => Away::Plain,
            };
            return Some(Transmit::Send(self.lend(away, output)));
        };
        if let Some(records) = self.sealed.take().or_else(|| self.seal(tls)) {
            return Some(Transmit::Send(self.lend(Away::Sealed, records)));
        }
        let output = self.leaving.take_if(|out| out.leading_file().is_some())?;
        Some(Transmit::Load(self.lend(Away::Files, output)))
    }

    /// Takes back what [`Self::poll_transmit`] gave out, and says whether any of it was written.
    pub(super) fn handle_sent(&mut self, output: Box<Output>) -> bool {
        let Some((away, len)) = self.away.take() else {
            return false;
        };
        debug_assert!(output.len() <= len, "a driver only takes bytes away");
        let sent = len - output.len();
        self.after_mark = self.after_mark.saturating_add(narrow(sent));
        let rest = self.keep_if_unsent(output);
        match away {
            Away::Plain | Away::Files => {
                self.written += sent as u64;
                self.leaving = rest;
            }
            Away::Sealed if rest.is_none() => self.written = self.released,
            Away::Sealed => self.sealed = rest,
        }
        // Which of the older batch's bytes have left is not tracked, so its replies count as last.
        let newer = self.filling.as_ref().map_or(0, |output| output.len());
        self.replies[1] = self.replies[1].min(self.unsent() - newer);
        sent > 0
    }

    /// Takes back a transmit that has ended at an unreadable file, so that no more of it will leave.
    pub(super) fn handle_unreadable(&mut self, output: Box<Output>) {
        self.handle_sent(output);
        self.released = self.written;
    }

    /// Drops all that has not been released. Nothing is written or transmitted afterwards.
    pub(super) fn discard(&mut self) {
        (self.filling, self.leaving, self.sealed) = (None, None, None);
        (self.replies, self.older_memory, self.sealed_memory) = ([0; 2], 0, 0);
    }

    /// Notes that the driver is done with a transmit that no longer matters.
    pub(super) fn forget_transmit(&mut self) {
        self.away = None;
    }

    /// Encrypts the next stretch of `leaving`, after whatever TLS has to say itself.
    fn seal(&mut self, tls: &mut Tls) -> Option<Box<Output>> {
        let mut records = self.buffers.take_output();
        if self.leaving.is_some() || !tls.holds_tickets_alone() {
            tls.flush(records.buffer());
        }
        if let Some(mut plain) = self.leaving.take() {
            self.released += tls.seal(&mut plain, records.buffer()) as u64;
            self.leaving = self.keep_if_unsent(plain);
        }
        if self.leaving.is_none() {
            self.older_memory = 0;
        }
        let records = self.keep_if_unsent(records);
        self.sealed_memory = narrow(records.as_ref().map_or(0, |records| records.footprint()));
        records
    }

    fn lend(&mut self, away: Away, output: Box<Output>) -> Box<Output> {
        debug_assert!(self.away.is_none(), "one transmit at a time");
        self.away = Some((away, output.len()));
        output
    }

    fn keep_if_unsent(&self, output: Box<Output>) -> Option<Box<Output>> {
        if !output.is_empty() {
            return Some(output);
        }
        self.buffers.give_output(output);
        None
    }
}

/// Only unsent replies hold back reading, so the two are counted apart.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Traffic {
    Request,
    Reply,
}

enum Away {
    Plain,
    /// Plain, with file ranges.
    Files,
    Sealed,
}
