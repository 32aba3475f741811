//! The entries that a log is made of. Format 1, with numbers in big-endian order:
//!
//! ```text
//! "RWL1" | CRC-32 of the rest u32 | length of it all u32 | position u64 | synced u64
//! queue u16 | topic length u8 | topic | 0 | the records of one send
//!                                     | 1 | consumer offset u64 | group
//! ```
//!
//! `position` is the entry's own place in the log. `synced` is how far the log was known to be durable
//! when the entry was made, which lets recovery tell damage from a write that was cut short. The CRC
//! starts from the directory's salt, so that no producer can pass off a message's body as an entry.

use bytes::{Buf, BufMut};

pub struct Entry<'a> {
    pub position: u64,
    pub synced: u64,
    pub topic: &'a str,
    pub queue: u16,
    pub content: Content<'a>,
}

pub enum Content<'a> {
    /// In the format that consumers read, so that a pull can be sent straight from the file.
    Records(&'a [u8]),
    Offset {
        group: &'a str,
        offset: u64,
    },
}

impl<'a> Entry<'a> {
    /// What a new log begins with. It is of no topic, and is only there for later entries to vouch for.
    pub fn opening(position: u64) -> Self {
        Self {
            position,
            synced: position,
            topic: "",
            queue: 0,
            content: Content::Records(&[]),
        }
    }

    /// Where the records of an entry at this position begin.
    pub fn records_at(position: u64, topic: &str) -> u64 {
        position + 32 + topic.len() as u64
    }

    pub fn write(&self, into: &mut Vec<u8>, salt: u32) {
        let start = into.len();
        into.put_slice(MAGIC);
        into.put_u64(0);
        into.put_u64(self.position);
        into.put_u64(self.synced);
        into.put_u16(self.queue);
        into.put_u8(self.topic.len() as u8);
        into.put_slice(self.topic.as_bytes());
        match self.content {
            Content::Records(records) => {
                into.put_u8(0);
                into.put_slice(records);
            }
            Content::Offset { group, offset } => {
                into.put_u8(1);
                into.put_u64(offset);
                into.put_slice(group.as_bytes());
            }
        }
        let entry = &mut into[start..];
        let len = entry.len() as u32;
        entry[8..12].copy_from_slice(&len.to_be_bytes());
        let crc = checksum(&entry[8..], salt);
        entry[4..8].copy_from_slice(&crc.to_be_bytes());
    }

    /// The entry that `bytes` start with and its length, if it is whole and belongs at this position.
    /// Without a salt, its checksum is taken on trust.
    pub fn read(bytes: &'a [u8], position: u64, salt: Option<u32>) -> Option<(Self, usize)> {
        let mut header = bytes.strip_prefix(MAGIC)?;
        let (crc, len) = (
            header.try_get_u32().ok()?,
            header.try_get_u32().ok()? as usize,
        );
        let covered = bytes.get(8..len)?;
        if header.try_get_u64().ok()? != position
            || salt.is_some_and(|salt| checksum(covered, salt) != crc)
        {
            return None;
        }
        let mut rest = bytes.get(20..len)?;
        let (synced, queue) = (rest.try_get_u64().ok()?, rest.try_get_u16().ok()?);
        let topic_len = rest.try_get_u8().ok()?;
        let topic = str::from_utf8(rest.split_off(..topic_len.into())?).ok()?;
        let content = match rest.try_get_u8().ok()? {
            0 => Content::Records(rest),
            _ => Content::Offset {
                offset: rest.try_get_u64().ok()?,
                group: str::from_utf8(rest).ok()?,
            },
        };
        Some((
            Self {
                position,
                synced,
                topic,
                queue,
                content,
            },
            len,
        ))
    }

    /// Whether any entry in `tail`, which starts at `position`, knows that position to have been synced.
    pub fn any_vouches_for(tail: &[u8], position: u64, salt: Option<u32>) -> bool {
        memchr::memmem::find_iter(tail, MAGIC)
            .filter_map(|at| Entry::read(&tail[at..], position + at as u64, salt))
            .any(|(entry, _)| entry.synced > position)
    }
}

fn checksum(bytes: &[u8], salt: u32) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(salt);
    hasher.update(bytes);
    hasher.finalize()
}

const MAGIC: &[u8] = b"RWL1";
