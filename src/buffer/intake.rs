use std::mem;

use bytes::{Buf, Bytes};

use super::{Buffer, Buffers};
use crate::units::narrow;

/// Received bytes that have not become frames yet.
///
/// Between frames it holds no memory, and the driver picks the buffer for the next receive. In
/// mid-frame it supplies that buffer itself, so that the rest arrives in place.
pub(crate) struct Intake {
    buffers: Buffers,
    held: Held,
    /// The length of the frame that has begun, or zero while that is unknown.
    frame_len: usize,
    /// These two only guide the size of the next buffer.
    last_read: u32,
    last_frame: u32,
    copy_out: bool,
    /// Whether a buffer reaches past the end of its frame.
    read_ahead: bool,
}

impl Intake {
    pub(crate) fn new(buffers: Buffers) -> Self {
        Self {
            buffers,
            held: Held::Nothing,
            frame_len: 0,
            last_read: 0,
            last_frame: 0,
            copy_out: false,
            read_ahead: true,
        }
    }

    pub(crate) fn buffers(&self) -> &Buffers {
        &self.buffers
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        self.buffer().map_or(&[], |buffer| buffer)
    }

    /// How many bytes the buffer had when it was lent, if it is on loan.
    #[inline]
    pub(crate) fn lent_len(&self) -> usize {
        match self.held {
            Held::Lent { len, .. } => len,
            _ => 0,
        }
    }

    /// The memory held, here or on loan to the driver.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        match &self.held {
            Held::Nothing => 0,
            Held::Buffer(buffer) => buffer.size(),
            Held::Lent { size, .. } => *size,
        }
    }

    /// Notes the length of the frame that has begun.
    pub(crate) fn expect(&mut self, frame_len: usize) {
        self.frame_len = frame_len;
    }

    /// The length of the frame that has begun, as far as it is known.
    pub(crate) fn frame_len(&self) -> usize {
        self.frame_len.max(self.bytes().len())
    }

    /// How many bytes that frame still lacks, if that is known.
    pub(crate) fn missing(&self) -> Option<usize> {
        let held = self.bytes().len() + self.lent_len();
        self.frame_len.checked_sub(held).filter(|it| *it > 0)
    }

    /// Without read-ahead, a frame gets no more memory than it needs itself.
    pub(crate) fn set_read_ahead(&mut self, on: bool) {
        self.read_ahead = on;
    }

    /// The memory that it must take on before `more` bytes can arrive, if any.
    pub(crate) fn growth(&self, more: usize) -> Option<usize> {
        let size = Buffers::size_for(self.next_size(more)?);
        size.checked_sub(self.buffer()?.size())
            .filter(|more| *more > 0)
    }

    /// Takes on that memory.
    pub(crate) fn grow(&mut self, more: usize) {
        if self.buffer().is_some() {
            self.held = Held::Buffer(self.make_room(more));
        }
    }

    /// Makes room for `more` bytes that nobody has found memory for, with little to spare.
    pub(crate) fn squeeze_in(&mut self, more: usize) {
        if let Some(full) = self.take_if(|buffer| buffer.room() < more) {
            let mut larger = self.buffers.take((full.len() + more).next_power_of_two());
            larger.extend_from_slice(&full);
            self.held = Held::Buffer(larger);
        }
    }

    /// The buffer for the next receive, if a frame has begun.
    pub(crate) fn lend(&mut self) -> Option<Buffer> {
        self.buffer()?;
        let buffer = self.make_room(1);
        let (len, size) = (buffer.len(), buffer.size());
        self.held = Held::Lent { len, size };
        Some(buffer)
    }

    /// Takes a buffer that was received into: the one on loan, or one of the driver's choice.
    /// What a standing receive brings while bytes are held is copied behind them.
    pub(crate) fn fill(&mut self, buffer: Buffer) {
        if !self.bytes().is_empty() {
            return self.extend(&buffer);
        }
        self.last_read = narrow(buffer.len() - self.lent_len());
        self.copy_out = self.buffers.is_overpinned();
        self.held = Held::Buffer(buffer);
    }

    /// Appends bytes that were not received in place.
    pub(crate) fn extend(&mut self, bytes: &[u8]) {
        self.last_read = narrow(bytes.len());
        let mut buffer = match self.take_if(|buffer| buffer.room() >= bytes.len()) {
            Some(buffer) => buffer,
            None => self.make_room(bytes.len()),
        };
        buffer.extend_from_slice(bytes);
        self.copy_out = self.buffers.is_overpinned();
        self.held = Held::Buffer(buffer);
    }

    /// Takes the first `len` bytes, which must be there.
    #[inline(always)]
    pub(crate) fn split(&mut self, len: usize) -> Bytes {
        let Held::Buffer(buffer) = &mut self.held else {
            return Bytes::new();
        };
        (self.last_frame, self.frame_len) = (narrow(len), 0);
        // A copy of a frame that fills its buffer would take as much, and a long time to make.
        if !self.copy_out || len >= buffer.size() / 8 * 7 {
            return buffer.split_to(len).freeze();
        }
        let frame = Bytes::copy_from_slice(&buffer[..len]);
        buffer.advance(len);
        frame
    }

    /// Discards up to `len` bytes, and says how many that was.
    pub(crate) fn skip(&mut self, len: usize) -> usize {
        let skipped = len.min(self.bytes().len());
        if let Held::Buffer(buffer) = &mut self.held {
            buffer.advance(skipped);
        }
        skipped
    }

    pub(crate) fn take(&mut self) -> Option<Buffer> {
        match mem::replace(&mut self.held, Held::Nothing) {
            Held::Buffer(buffer) => Some(buffer),
            _ => None,
        }
    }

    /// Returns the buffer to its pool if nothing is left in it.
    #[inline]
    pub(crate) fn tidy(&mut self) {
        self.take_if(|buffer| buffer.is_empty());
    }

    /// Gives up a large buffer for the few bytes that are left in it.
    pub(crate) fn compact(&mut self) {
        let is_sparse = |buffer: &Buffer| buffer.size() > COMPACT_ABOVE.max(4 * buffer.len());
        if let Some(sparse) = self.take_if(is_sparse) {
            self.held = Held::Buffer(self.buffers.copy_of(&sparse));
        }
    }

    #[inline(always)]
    fn buffer(&self) -> Option<&Buffer> {
        match &self.held {
            Held::Buffer(buffer) => Some(buffer),
            _ => None,
        }
    }

    #[inline]
    fn take_if(&mut self, test: impl FnOnce(&Buffer) -> bool) -> Option<Buffer> {
        self.buffer().is_some_and(test).then(|| self.take())?
    }

    /// The held bytes in a buffer with room for at least `more`.
    fn make_room(&mut self, more: usize) -> Buffer {
        let Some(size) = self.next_size(more) else {
            return self.take().expect("it has room");
        };
        let mut larger = self.buffers.take(size);
        larger.extend_from_slice(self.bytes());
        self.held = Held::Nothing;
        // If a second such frame cannot fit, what arrived of it would only have to be copied.
        if self.frame_len <= size && (size..2 * self.frame_len).contains(&larger.size()) {
            drop(larger.split_off(size));
        }
        larger
    }

    /// The size of buffer to move to before `more` bytes arrive, unless the present one will do.
    ///
    /// It follows the bytes that have arrived, in this frame or the one before, never just the length
    /// a peer announced. It reaches past the frame's end, because a receive that stops there yields
    /// one frame, and so one send, at a time.
    fn next_size(&self, more: usize) -> Option<usize> {
        let (held, frame_len) = (self.bytes().len(), self.frame_len);
        let credit = (self.last_frame as usize).min(frame_len) / 4;
        let earned = GROWTH * held.max(self.last_read as usize).max(credit);
        let ahead = if self.read_ahead { READ_AHEAD } else { 0 };
        // A frame of unknown length grows by a factor. In steps of one size, its moves would be quadratic.
        let expected = match frame_len {
            0 => held + held / 2,
            _ => self.frame_len(),
        };
        let reach = expected.saturating_add(ahead.max(more));
        let mut size = earned.min(reach).max(held + more);
        if size >= frame_len {
            // Or the whole frame would move again for the sake of its last receive.
            size = size.max(frame_len + more - 1);
        }
        // A frame that has to move does so as soon as it can, while there is little to copy.
        let missing = frame_len.saturating_sub(held);
        let enough = match size >= frame_len {
            true => missing.max(more),
            false => missing.min(held).max(more),
        };
        let most = Buffers::size_for(size);
        let fits = |buffer: &Buffer| buffer.room() >= enough && buffer.size() <= most;
        (!self.buffer().is_some_and(fits)).then_some(size)
    }
}

enum Held {
    Nothing,
    Buffer(Buffer),
    /// The driver has the partial frame's buffer.
    Lent {
        len: usize,
        size: usize,
    },
}

const COMPACT_ABOVE: usize = 32 << 10;
const GROWTH: usize = 8;
const READ_AHEAD: usize = 256 << 10;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_follows_the_bytes_received_not_the_length_announced() {
        let buffers = Buffers::new(0, 0);
        let mut intake = Intake::new(buffers.clone());
        let mut buffer = buffers.take(32 << 10);
        buffer.extend_from_slice(&[7; 1000]);
        intake.fill(buffer);
        intake.expect(8 << 20);

        let mut buffer = intake.lend().unwrap();
        assert_eq!(intake.size(), 8192);
        while buffer.len() < 8 << 20 {
            assert!(buffer.size() <= 4096.max(2 * GROWTH * buffer.len()));
            let (len, room) = (buffer.len(), buffer.room());
            buffer.resize(len + room.min(50_000), 7);
            intake.fill(buffer);
            buffer = intake.lend().unwrap();
        }
        assert!(buffer.iter().all(|byte| *byte == 7));
    }

    #[test]
    fn a_frame_of_unknown_length_is_copied_a_few_times_in_all() {
        const FRAME: usize = 40 << 20;
        for read_ahead in [true, false] {
            let (mut intake, mut copied) = (Intake::new(Buffers::new(0, 0)), 0);
            intake.set_read_ahead(read_ahead);
            while intake.bytes().len() < FRAME {
                let (held, address) = (intake.bytes().len(), intake.bytes().as_ptr());
                intake.extend(&[7; 1024]);
                copied += usize::from(intake.bytes().as_ptr() != address) * held;
                assert!(copied < 4 * FRAME);
            }
        }
    }

    #[test]
    fn a_buffer_that_cannot_hold_two_frames_ends_soon_after_the_first_and_returns_whole() {
        const FRAME: usize = (1 << 20) + 30;
        let buffers = Buffers::new(4 << 20, 0);
        let mut intake = Intake::new(buffers.clone());
        intake.extend(&vec![7; FRAME / 4]);
        intake.expect(FRAME);
        assert_eq!(intake.lend().unwrap().capacity(), FRAME + READ_AHEAD);
        assert_eq!(buffers.take(2 << 20).room(), 2 << 20);
    }

    #[test]
    fn only_a_frame_that_would_pin_more_than_itself_is_copied_out() {
        for (len, is_copied) in [(40 << 10, true), (60 << 10, false)] {
            let buffers = Buffers::new(0, 0);
            let (mut buffer, mut intake) = (buffers.take(64 << 10), Intake::new(buffers));
            buffer.resize(len, 7);
            intake.fill(buffer);
            intake.copy_out = true;
            let address = intake.bytes().as_ptr();
            assert_eq!(intake.split(len).as_ptr() != address, is_copied);
        }
    }

    #[test]
    fn a_large_frame_earns_room_for_a_large_successor_only() {
        const LARGE: usize = 1 << 20;
        let buffers = Buffers::new(0, 0);
        let mut intake = Intake::new(buffers.clone());
        let mut room_after = |len, next_len| {
            intake.expect(len);
            intake.extend(&vec![7; len]);
            intake.split(len);
            intake.tidy();
            intake.extend(&[7; 100]);
            assert_eq!(intake.size(), 4096);
            intake.expect(next_len);
            let room = intake.lend().unwrap().room();
            intake.take();
            room
        };
        assert!(room_after(LARGE, LARGE) > LARGE);
        assert!(room_after(LARGE, 200) < 4096);
        assert!(room_after(100, LARGE) < 4096);
    }
}
