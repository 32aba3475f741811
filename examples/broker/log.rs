//! The one file that holds every message, in the format that consumers read.

use std::fs::File;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::{Buf, BufMut};
use parking_lot::Mutex;
use ringwire::{Channel, HandlerError};

use crate::common::now_millis;
use crate::common::wire::{SendHeader, checksum};
use crate::queue::Queue;

pub struct Log {
    file: Arc<File>,
    /// Held throughout an append, so that offsets are given out in the order of the writes.
    end: Mutex<u64>,
}

pub struct Stored {
    pub first_offset: u64,
    pub ids: Vec<String>,
}

impl Log {
    pub fn new() -> io::Result<Self> {
        let (file, end) = (Arc::new(tempfile::tempfile()?), Mutex::new(0));
        Ok(Self { file, end })
    }

    pub fn file(&self) -> Arc<File> {
        self.file.clone()
    }

    /// Stores all of the messages or none, and then tells their queue. Blocks.
    pub fn append(
        &self,
        queue: &Queue,
        header: &SendHeader,
        from: &Channel,
        messages: &[Message],
    ) -> Result<Stored, HandlerError> {
        let mut end = self.end.lock();
        let first_offset = queue.end();
        let (mut bytes, mut records, mut ids) = (Vec::new(), Vec::new(), Vec::new());
        for (message, offset) in messages.iter().zip(first_offset..) {
            let position = *end + bytes.len() as u64;
            bytes.extend(message.record(header, from, offset, position));
            records.push(position..*end + bytes.len() as u64);
            let id = [host(from.local_addr()), position.to_be_bytes().into()].concat();
            ids.push(hex::encode_upper(id));
        }
        if *end + bytes.len() as u64 > CAPACITY {
            return Err("the store is full".into());
        }
        self.file.write_all_at(&bytes, *end)?;
        *end += bytes.len() as u64;
        queue.publish(records);
        Ok(Stored { first_offset, ids })
    }
}

/// A message as its producer sent it. The broker looks into neither the body nor the properties.
pub struct Message<'a> {
    flag: i32,
    body: &'a [u8],
    properties: &'a [u8],
}

impl<'a> Message<'a> {
    /// The one message of a send, or the several of a batch.
    pub fn all_in(header: &SendHeader<'a>, mut body: &'a [u8]) -> Result<Vec<Self>, &'static str> {
        if body.is_empty() || body.len() > MAX_BODY {
            return Err("a body must be from 1 byte to 4 MiB");
        }
        let mut messages = Vec::new();
        if header.batch {
            while !body.is_empty() {
                messages.push(Self::take_from(&mut body).ok_or("the batch is cut short")?);
            }
        } else {
            messages.push(Self {
                flag: header.flag,
                body,
                properties: header.properties.unwrap_or_default().as_bytes(),
            });
        }
        match messages
            .iter()
            .all(|m| m.properties.len() <= MAX_PROPERTIES)
        {
            true => Ok(messages),
            false => Err("a message's properties must be under 32 KiB"),
        }
    }

    fn take_from(batch: &mut &'a [u8]) -> Option<Self> {
        batch.split_off(..12)?; // its size, and room for a magic number and a checksum
        let flag = batch.try_get_i32().ok()?;
        let len = batch.try_get_u32().ok()?;
        let body = batch.split_off(..len as usize)?;
        let len = batch.try_get_u16().ok()?;
        let properties = batch.split_off(..len as usize)?;
        Some(Self {
            flag,
            body,
            properties,
        })
    }

    fn record(&self, header: &SendHeader, from: &Channel, offset: u64, position: u64) -> Vec<u8> {
        let (producer, broker) = (from.peer_addr(), from.local_addr());
        let ipv6 = i32::from(producer.is_ipv6()) << 4 | i32::from(broker.is_ipv6()) << 5;
        let mut record = Vec::new();
        record.put_u32(MAGIC);
        record.put_u32(checksum(self.body));
        record.put_u32(header.queue_id.into());
        record.put_i32(self.flag);
        record.put_u64(offset);
        record.put_u64(position);
        record.put_i32(header.sys_flag & !IPV6_FLAGS | ipv6);
        record.put_u64(header.born_at);
        record.put_slice(&host(producer));
        record.put_u64(now_millis());
        record.put_slice(&host(broker));
        record.put_u32(0); // times redelivered
        record.put_u64(0); // its transaction
        record.put_u32(self.body.len() as u32);
        record.put_slice(self.body);
        record.put_u8(header.topic.len() as u8);
        record.put_slice(header.topic.as_bytes());
        record.put_u16(self.properties.len() as u16);
        record.put_slice(self.properties);
        let size = 4 + record.len() as u32;
        [&size.to_be_bytes(), &record[..]].concat()
    }
}

fn host(address: SocketAddr) -> Vec<u8> {
    let mut bytes = match address.ip() {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    bytes.put_u32(address.port().into());
    bytes
}

/// Nothing is ever deleted, so this bounds the file and the queues' indexes.
const CAPACITY: u64 = 1 << 30;
const MAX_BODY: usize = 4 << 20;
/// Java reads these two lengths as signed.
const MAX_PROPERTIES: usize = i16::MAX as usize;
pub const MAX_TOPIC: usize = i8::MAX as usize;
const MAGIC: u32 = 0xdaa3_20a7;
const IPV6_FLAGS: i32 = 0x30;
