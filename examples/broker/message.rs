//! Messages as producers send them, and the records that consumers read.

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;

use bytes::{Buf, BufMut};
use ringwire::Channel;

use crate::common::now_millis;
use crate::common::wire::{SendHeader, checksum};

/// The messages of one send. The core that read it does the copying and the checksums, and leaves the
/// queue's own core only two numbers to fill in for each.
pub struct Records(Vec<u8>);

impl Records {
    pub fn of(header: &SendHeader, body: &[u8], from: &Channel) -> Result<Self, &'static str> {
        let mut bytes = Vec::with_capacity(body.len() + 512);
        for message in Message::all_in(header, body)? {
            // Stored like any other, it would be delivered at once.
            if header.sys_flag & TRANSACTION_FLAGS != 0 || message.is_delayed() {
                return Err("this broker has no transactions or delayed messages");
            }
            message.write(header, from, &mut bytes);
        }
        Ok(Self(bytes))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// Fills in their offsets in the queue and their positions in the log, and returns their places.
    pub fn place(&mut self, first_offset: u64, position: u64) -> Vec<Range<u64>> {
        let places = Vec::from_iter(index(&self.0, position).map(|(_, place)| place));
        for (place, offset) in places.iter().zip(first_offset..) {
            let mut fields = &mut self.0[(place.start - position) as usize + OFFSET_AT..];
            fields.put_u64(offset);
            fields.put_u64(place.start);
        }
        places
    }
}

/// The queue offset and the place of each of the records that begin at `position`.
pub fn index(mut records: &[u8], mut position: u64) -> impl Iterator<Item = (u64, Range<u64>)> {
    std::iter::from_fn(move || {
        let size = { records }.try_get_u32().ok()?;
        let offset = records
            .split_off(..size as usize)?
            .get(OFFSET_AT..)?
            .try_get_u64()
            .ok()?;
        position += u64::from(size);
        Some((offset, position - u64::from(size)..position))
    })
}

/// A message's id is the broker's address and its position.
pub fn ids(channel: &Channel, places: &[Range<u64>]) -> String {
    let id = |place: &Range<u64>| {
        let mut id = Vec::with_capacity(28);
        put_host(&mut id, channel.local_addr());
        id.put_u64(place.start);
        hex::encode_upper(id)
    };
    places.iter().map(id).collect::<Vec<_>>().join(",")
}

/// A message as its producer sent it.
struct Message<'a> {
    flag: i32,
    body: &'a [u8],
    properties: &'a [u8],
}

impl<'a> Message<'a> {
    /// The one message of a send, or the several of a batch.
    fn all_in(header: &SendHeader<'a>, mut body: &'a [u8]) -> Result<Vec<Self>, &'static str> {
        if body.is_empty() || body.len() > MAX_BODY {
            return Err("a body must be from 1 byte to 4 MiB");
        }
        let mut messages = Vec::new();
        if header.batch {
            while !body.is_empty() {
                if messages.len() == MAX_BATCH {
                    return Err("a batch may have 10,000 messages");
                }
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

    /// Byte 1 follows each property's name, and byte 2 its value.
    fn is_delayed(&self) -> bool {
        self.properties.split(|byte| *byte == 2).any(|property| {
            let names_delay = DELAYS.iter().any(|name| property.starts_with(name));
            names_delay && !property.ends_with(b"\x010")
        })
    }

    fn write(&self, header: &SendHeader, from: &Channel, record: &mut Vec<u8>) {
        let (producer, broker) = (from.peer_addr(), from.local_addr());
        let ipv6 = i32::from(producer.is_ipv6()) << 4 | i32::from(broker.is_ipv6()) << 5;
        let start = record.len();
        record.put_u32(0); // its size
        record.put_u32(MAGIC);
        record.put_u32(checksum(self.body));
        record.put_u32(header.queue_id.into());
        record.put_i32(self.flag);
        record.put_u128(0); // its offset and its position
        record.put_i32(header.sys_flag & !IPV6_FLAGS | ipv6);
        record.put_u64(header.born_at);
        put_host(record, producer);
        record.put_u64(now_millis());
        put_host(record, broker);
        record.put_u32(0); // times redelivered
        record.put_u64(0); // its transaction
        record.put_u32(self.body.len() as u32);
        record.put_slice(self.body);
        record.put_u8(header.topic.len() as u8);
        record.put_slice(header.topic.as_bytes());
        record.put_u16(self.properties.len() as u16);
        record.put_slice(self.properties);
        let size = (record.len() - start) as u32;
        (&mut record[start..]).put_u32(size);
    }
}

fn put_host(bytes: &mut Vec<u8>, address: SocketAddr) {
    match address.ip() {
        IpAddr::V4(ip) => bytes.put_slice(&ip.octets()),
        IpAddr::V6(ip) => bytes.put_slice(&ip.octets()),
    }
    bytes.put_u32(address.port().into());
}

/// Where in a record its queue offset is. Its position follows.
const OFFSET_AT: usize = 20;
const MAX_BATCH: usize = 10_000;
const MAX_BODY: usize = 4 << 20;
/// Java reads these two lengths as signed.
const MAX_PROPERTIES: usize = i16::MAX as usize;
pub const MAX_TOPIC: usize = i8::MAX as usize;
const MAGIC: u32 = 0xdaa3_20a7;
const IPV6_FLAGS: i32 = 0x30;
const TRANSACTION_FLAGS: i32 = 0x0c;
const DELAYS: [&[u8]; 3] = [b"DELAY\x01", b"TIMER_DELAY_", b"TIMER_DELIVER_MS\x01"];
