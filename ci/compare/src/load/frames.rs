//! Requests encoded once, and as much of a reply as it takes to check it.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use memchr::memmem::{self, Finder};

use crate::workload::{EXT_FIELDS, Format, Handler, Workload};

/// Ids have ten digits, so that they fit one place in a JSON header.
pub const FIRST_ID: u32 = 1_000_000_000;

pub struct Frames {
    workload: Workload,
    request: Vec<u8>,
    id_at: usize,
    /// For the code, the id and the flag in a JSON header.
    keys: [Finder<'static>; 3],
}

#[derive(Clone, Copy)]
pub struct Reply {
    pub id: u32,
    pub success: bool,
    /// Of the whole frame.
    pub size: usize,
}

impl Frames {
    pub fn new(workload: &Workload) -> Self {
        let payload = Vec::from_iter((b'a'..=b'z').cycle().take(workload.body));
        let code = workload.handler as u16;
        let request = match (workload.format, workload.handler) {
            (Format::Dubbo, Handler::Wait) => dubbo("later"),
            (Format::Dubbo, Handler::Pool) => dubbo("pooled"),
            (Format::Dubbo, _) => dubbo("echo"),
            (Format::Json, _) => json(code, &payload),
            (_, Handler::File) => binary(code, workload.body.to_string().as_bytes()),
            _ => binary(code, &payload),
        };
        let id_at = match workload.format {
            Format::Json => memmem::find(&request, FIRST_ID.to_string().as_bytes()),
            _ => memmem::find(&request, &FIRST_ID.to_be_bytes()),
        };
        Self {
            workload: *workload,
            id_at: id_at.expect("a request holds its id"),
            request,
            keys: [r#""code":"#, r#""opaque":"#, r#""flag":"#].map(Finder::new),
        }
    }

    pub fn append_request(&self, id: u32, out: &mut Vec<u8>) {
        let at = out.len() + self.id_at;
        out.extend_from_slice(&self.request);
        if self.workload.format != Format::Json {
            return out[at..at + 4].copy_from_slice(&id.to_be_bytes());
        }
        let mut rest = id;
        for digit in out[at..at + 10].iter_mut().rev() {
            *digit = b'0' + (rest % 10) as u8;
            rest /= 10;
        }
    }

    /// The reply that `bytes` start with, once its head is there. A success with a body of the wrong
    /// length is an error. The fields of a connection's first reply are checked too.
    pub fn reply(&self, bytes: &[u8]) -> Result<Option<Reply>> {
        match self.workload.format {
            Format::Dubbo => dubbo_reply(bytes),
            _ => self.rocketmq_reply(bytes),
        }
    }

    fn rocketmq_reply(&self, bytes: &[u8]) -> Result<Option<Reply>> {
        let Some((prefix, rest)) = bytes.split_first_chunk::<8>() else {
            return Ok(None);
        };
        let Some(header) = rest.get(..word(prefix, 4) as usize & 0xff_ffff) else {
            return Ok(None);
        };
        let (code, id, flag) = if prefix[4] == 1 {
            ensure!(header.len() >= 21, "a reply has a short header");
            (word(header, 0) >> 16, word(header, 5), word(header, 9))
        } else {
            let fields = self.keys.each_ref().map(|key| number(header, key));
            let [Some(code), Some(id), Some(flag)] = fields else {
                bail!("a reply's header lacks a field");
            };
            (code, id, flag)
        };
        ensure!(flag & 1 == 1, "a frame is not marked as a reply");
        let (success, size) = (code == 0, 4 + word(prefix, 0) as usize);
        let expected = prefix.len() + header.len() + self.workload.body;
        ensure!(!success || size == expected, WRONG_LENGTH);
        if success && id == FIRST_ID && self.workload.handler == Handler::Fields {
            let header: serde_json::Value = serde_json::from_slice(header)?;
            let expected = serde_json::to_value(BTreeMap::from(EXT_FIELDS))?;
            ensure!(header["extFields"] == expected, WRONG_FIELDS);
        }
        Ok(Some(Reply { id, success, size }))
    }
}

fn dubbo_reply(bytes: &[u8]) -> Result<Option<Reply>> {
    let Some(head) = bytes.first_chunk::<16>() else {
        return Ok(None);
    };
    ensure!(head[..3] == [0xda, 0xbb, 2], "a frame is not a Dubbo reply");
    let (id, size) = (word(head, 8), head.len() + word(head, 12) as usize);
    let Some(body) = bytes.get(head.len()..size) else {
        return Ok(None);
    };
    // Status OK, and an object with or without attachments.
    let success = head[3] == 20 && matches!(body, [0x91 | 0x94, b'C', ..]);
    if success && id == FIRST_ID {
        let has = |part: &[u8]| memmem::find(body, part).is_some();
        let whole = (ORDER.iter()).all(|(name, value)| has(name.as_bytes()) && has(value));
        ensure!(whole, WRONG_FIELDS);
    }
    Ok(Some(Reply { id, success, size }))
}

fn binary(code: u16, body: &[u8]) -> Vec<u8> {
    let (language_and_version, flag_remark_and_ext) = ([0; 3], [0; 12]);
    let header = [
        &code.to_be_bytes()[..],
        &language_and_version,
        &FIRST_ID.to_be_bytes(),
        &flag_remark_and_ext,
    ];
    rocketmq(1, &header.concat(), body)
}

fn json(code: u16, body: &[u8]) -> Vec<u8> {
    let header = serde_json::json!({
        "code": code,
        "extFields": BTreeMap::from(EXT_FIELDS),
        "flag": 0,
        "language": "JAVA",
        "opaque": FIRST_ID,
        "serializeTypeCurrentRPC": "JSON",
        "version": 475,
    });
    rocketmq(0, header.to_string().as_bytes(), body)
}

fn rocketmq(format: usize, header: &[u8], body: &[u8]) -> Vec<u8> {
    let size = length(4 + header.len() + body.len());
    [&size, &length(format << 24 | header.len()), header, body].concat()
}

fn dubbo(method: &str) -> Vec<u8> {
    const SERVICE: &str = "ringwire.Echo";
    let short = |texts: &[&str]| {
        let tagged = |text: &&str| [&[text.len() as u8], text.as_bytes()].concat();
        Vec::from_iter(texts.iter().flat_map(tagged))
    };
    let body = [
        &short(&["2.0.2", SERVICE, "0.0.0", method, "Lringwire/Order;"])[..],
        // The class with its fields' names, then an instance of it.
        b"C",
        &short(&["ringwire.Order"]),
        &[0x90 + ORDER.len() as u8],
        &short(&ORDER.map(|(name, _)| name)),
        &[0x60],
        &ORDER.map(|(_, value)| value).concat(),
        // The attachments of a stock consumer.
        b"H",
        &short(&["path", SERVICE, "interface", SERVICE, "version", "0.0.0"]),
        &short(&["remote.application", "checkout", "timeout", "30000"]),
        b"Z",
    ]
    .concat();
    // A two-way request in Hessian 2, and the upper half of its id.
    let start = [0xda, 0xbb, 0xc2, 0, 0, 0, 0, 0];
    [
        &start[..],
        &FIRST_ID.to_be_bytes(),
        &length(body.len()),
        &body,
    ]
    .concat()
}

fn length(bytes: usize) -> [u8; 4] {
    (bytes as u32).to_be_bytes()
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_be_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}

fn number(json: &[u8], key: &Finder) -> Option<u32> {
    let at = key.find(json)?;
    let mut digits = json[at + key.needle().len()..]
        .iter()
        .map_while(|&byte| char::from(byte).to_digit(10));
    let first = digits.next()?;
    digits.try_fold(first, |sum, digit| sum.checked_mul(10)?.checked_add(digit))
}

/// The fields of `ringwire.Order`, with their values in Hessian 2.
const ORDER: [(&str, &[u8]); 8] = [
    ("id", b"L\0\0\0\x15\x3a\x07\x5c\x11"),
    ("quantity", b"\x92"),
    ("paid", b"T"),
    ("created", b"\x4a\0\0\x01\x9b\x76\xda\xa8\x7b"),
    ("customer", b"\x10member-000731942"),
    ("status", b"\x04SENT"),
    ("address", b"\x1918 Orchard Lane, Flat 402"),
    ("note", b"\x1aring twice, then try No. 5"),
];

const WRONG_LENGTH: &str = "a reply has a body of the wrong length";
const WRONG_FIELDS: &str = "a reply lacks some of its request's fields";
