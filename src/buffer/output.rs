use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::{iter, mem};

use bytes::{Buf, Bytes};

use super::body::{Body, FileRange, Part};
use crate::panic;

/// Encoded frames on their way out: what a [`Protocol`](crate::Protocol) writes into.
///
/// Headers and small bodies are packed into one buffer, so that many replies leave in one write.
/// Large bodies and files are kept by reference and spliced in where they belong.
#[derive(Default)]
pub struct Output {
    packed: Vec<u8>,
    /// How much of `packed` has been sent.
    sent: usize,
    /// Each part with the offset in `packed` at which it belongs.
    spliced: VecDeque<(usize, Part)>,
    spliced_len: usize,
    /// The length of all the file ranges that have been spliced in.
    file_len: usize,
}

impl Output {
    /// An empty output, for using a codec without a connection.
    pub fn new() -> Self {
        Self::default()
    }

    /// The buffer to append to. It may hold earlier frames, which must be left alone.
    #[inline]
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.packed
    }

    /// Appends a body, copying only pieces so small that a copy is the cheaper way.
    #[inline(always)]
    pub fn put_body(&mut self, body: &Body) {
        match body.as_bytes() {
            Some(bytes) => self.put_bytes(bytes),
            None => self.put_parts(body),
        }
    }

    /// The same for one piece of memory.
    #[inline(always)]
    pub fn put_bytes(&mut self, bytes: &Bytes) {
        self.put_rest(bytes, 0);
    }

    /// Everything written, in one piece. Reads any files on this thread.
    pub fn into_bytes(mut self) -> io::Result<Bytes> {
        let mut whole = Vec::new();
        while !self.is_empty() {
            self.load_files(usize::MAX)?;
            let before = whole.len();
            self.slices().for_each(|slice| whole.extend(slice));
            self.advance(whole.len() - before);
        }
        Ok(whole.into())
    }

    /// Bytes not yet sent.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.packed.len() - self.sent + self.spliced_len
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The memory behind the bytes, while none has been sent. File ranges count as far as they are ever
    /// loaded at once.
    #[inline]
    pub(crate) fn memory(&self) -> usize {
        self.len() - self.file_len.saturating_sub(LOAD_AT_ONCE)
    }

    /// The same, or its capacity if it has come from the pool with far more than it needs.
    #[inline]
    pub(crate) fn footprint(&self) -> usize {
        let (memory, capacity) = (self.memory(), self.packed.capacity());
        match capacity > SPARE_CAPACITY + 4 * memory {
            true => capacity,
            false => memory,
        }
    }

    pub(crate) fn capacity(&self) -> usize {
        self.packed.capacity() + self.spliced.capacity() * size_of::<(usize, Part)>()
    }

    /// Runs an encoder, and takes back what it wrote if it fails.
    #[inline(always)]
    pub(crate) fn attempt<E>(
        &mut self,
        encode: impl FnOnce(&mut Self) -> Result<(), E>,
    ) -> Result<(), E> {
        let (packed, spliced) = (self.packed.len(), self.spliced.len());
        if let Err(error) = encode(self) {
            self.truncate(packed, spliced);
            return Err(error);
        }
        Ok(())
    }

    /// The unsent memory in order, up to the first file range. No slice is empty.
    pub(crate) fn slices(&self) -> impl Iterator<Item = &[u8]> {
        let mut from = self.sent;
        let mut stopped = false;
        self.spliced
            .iter()
            .map(|(at, part)| (*at, Some(part)))
            .chain(iter::once((self.packed.len(), None)))
            .map_while(move |(at, part)| {
                let packed = (!stopped).then(|| &self.packed[from..at])?;
                from = at;
                stopped = matches!(part, Some(Part::File(_)));
                Some(match part {
                    Some(Part::Memory(bytes)) => [packed, bytes],
                    _ => [packed, &[]],
                })
            })
            .flatten()
            .filter(|slice| !slice.is_empty())
    }

    /// As many of [`Self::slices`] as fit `space`.
    pub(crate) fn gather<'a, 's>(&'a self, space: &'s mut [IoSlice<'a>]) -> &'s [IoSlice<'a>] {
        let filled = iter::zip(&mut *space, self.slices())
            .map(|(entry, slice)| *entry = IoSlice::new(slice))
            .count();
        &space[..filled]
    }

    /// All that is unsent, if nothing is spliced into it.
    #[inline]
    pub(crate) fn as_slice(&self) -> Option<&[u8]> {
        self.spliced.is_empty().then(|| &self.packed[self.sent..])
    }

    #[inline]
    pub(crate) fn has_files(&self) -> bool {
        self.spliced
            .iter()
            .any(|(_, part)| matches!(part, Part::File(_)))
    }

    /// The file range that is next to be sent, if that is what comes next.
    pub(crate) fn leading_file(&self) -> Option<&FileRange> {
        match self.spliced.front() {
            Some((at, Part::File(range))) if *at == self.sent => Some(range),
            _ => None,
        }
    }

    /// Turns the first `limit` bytes of file ranges into memory. Blocks.
    pub(crate) fn load_files(&mut self, mut limit: usize) -> io::Result<()> {
        let mut index = 0;
        while limit > 0
            && let Some((at, part)) = self.spliced.get_mut(index)
        {
            if let Part::File(range) = part {
                let bytes = match range.read(limit) {
                    // It fails again when it comes first, and only its own frame is blamed.
                    Err(_) if index > 0 => break,
                    read => read?,
                };
                limit -= bytes.len();
                range.advance(bytes.len());
                if range.len == 0 {
                    *part = Part::Memory(bytes);
                } else {
                    let loaded = (*at, Part::Memory(bytes));
                    self.spliced.insert(index, loaded);
                }
            }
            index += 1;
        }
        Ok(())
    }

    /// Marks `count` bytes as sent, releasing the parts and guards among them.
    pub(crate) fn advance(&mut self, mut count: usize) {
        while let Some((at, part)) = self.spliced.front_mut() {
            let packed = count.min(*at - self.sent);
            self.sent += packed;
            count -= packed;
            let taken = count.min(part.len());
            count -= taken;
            self.spliced_len -= taken;
            match part {
                Part::Memory(bytes) => bytes.advance(taken),
                Part::File(range) => range.advance(taken),
                Part::Guard(_) => {}
            }
            if self.sent < *at || part.len() > 0 {
                return;
            }
            // This runs inside a driver, and the owner behind a `Bytes` can be anybody's.
            panic::discard(self.spliced.pop_front());
        }
        self.sent += count;
    }

    pub(crate) fn clear(&mut self) {
        self.packed.clear();
        while let Some(part) = self.spliced.pop_front() {
            panic::discard(part);
        }
        (self.sent, self.spliced_len, self.file_len) = (0, 0, 0);
    }

    /// Appends `bytes` from `start` on.
    #[inline(always)]
    pub(crate) fn put_rest(&mut self, bytes: &Bytes, start: usize) {
        match &bytes[start..] {
            small if small.len() < SPLICE_FROM => self.packed.extend_from_slice(small),
            _ => self.splice(Part::Memory(bytes.slice(start..))),
        }
    }

    /// Appends all of an output of which nothing has been sent, copying only small pieces.
    pub(crate) fn append(&mut self, mut other: Self) {
        let (packed, mut from) = (Bytes::from(mem::take(&mut other.packed)), 0);
        for (at, part) in other.spliced.drain(..) {
            self.put_rest(&packed.slice(..at), mem::replace(&mut from, at));
            self.splice(part);
        }
        self.put_rest(&packed, from);
    }

    fn put_parts(&mut self, body: &Body) {
        for part in body.parts() {
            match part {
                Part::Memory(bytes) => self.put_bytes(bytes),
                other => self.splice(other.clone()),
            }
        }
    }

    fn splice(&mut self, part: Part) {
        if matches!(&part, Part::File(range) if range.len == 0) {
            return;
        }
        self.spliced_len += part.len();
        self.file_len += part.file_len();
        self.spliced.push_back((self.packed.len(), part));
    }

    #[cold]
    fn truncate(&mut self, packed: usize, spliced: usize) {
        self.packed.truncate(packed);
        self.packed.shrink_to(SPARE_CAPACITY + 2 * packed);
        for (_, part) in self.spliced.drain(spliced..) {
            self.spliced_len -= part.len();
            self.file_len -= part.file_len();
            panic::discard(part);
        }
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        self.clear();
    }
}

/// How much of an output's files is turned into memory at a time, where they cannot be sent directly.
pub(crate) const LOAD_AT_ONCE: usize = 512 << 10;
/// The unused room that an output may hold without being charged for it.
const SPARE_CAPACITY: usize = 32 << 10;
/// Below this size a copy costs less than an entry in a vectored write.
const SPLICE_FROM: usize = 4096;

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_run_of_short_writes_sends_the_same_bytes(
            sizes in prop::collection::vec(0..3 * SPLICE_FROM, 0..8),
            step in 1..20_000usize,
        ) {
            let (mut output, mut expected) = (Output::new(), Vec::new());
            for (index, size) in sizes.into_iter().enumerate() {
                let payload = vec![index as u8; size];
                expected.push(0xff);
                expected.extend(&payload);
                output.buffer().push(0xff);
                output.put_body(&payload.into());
            }
            let mut sent = Vec::new();
            while !output.is_empty() {
                let chunk: Vec<u8> = output.slices().flatten().copied().take(step).collect();
                output.advance(chunk.len());
                sent.extend(chunk);
            }
            prop_assert_eq!(sent, expected);
        }
    }

    #[test]
    fn a_guard_is_released_with_the_last_byte_before_it() {
        let guard = Arc::new(());
        let mut body = Body::from(vec![1; SPLICE_FROM]);
        body.push_guard(guard.clone());
        let mut output = Output::new();
        output.put_body(&body);
        output.buffer().extend(b"next frame");
        drop(body);

        output.advance(SPLICE_FROM - 1);
        assert_eq!(Arc::strong_count(&guard), 2);
        output.advance(1);
        assert_eq!(Arc::strong_count(&guard), 1);
    }

    #[test]
    fn a_few_bytes_count_for_the_large_buffer_that_they_are_in() {
        let mut output = Output::new();
        output.buffer().reserve_exact(1 << 20);
        output.buffer().extend(b"small");
        assert_eq!(output.footprint(), 1 << 20);
        output.buffer().resize(600_000, 0);
        assert_eq!(output.footprint(), 600_000);
    }

    #[test]
    fn a_failed_encoder_leaves_nothing_behind() {
        let mut output = Output::new();
        output.buffer().extend(b"kept");
        let failed = output.attempt(|output| {
            output.buffer().resize(1 << 20, 0);
            output.put_body(&vec![0; SPLICE_FROM].into());
            Err(())
        });
        assert_eq!(failed, Err(()));
        assert!(output.capacity() < 2 * SPARE_CAPACITY);
        assert_eq!(output.into_bytes().unwrap(), "kept");
    }
}
