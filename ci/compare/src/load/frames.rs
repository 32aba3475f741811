//! Requests encoded once, and as much of a reply as it takes to check it.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use memchr::memmem;

use crate::workload::{ECHO, EXT_FIELDS, Kind, READ_FILE, Workload};

/// Ids have ten digits, so that they fit one place in a JSON header.
pub const FIRST_ID: u32 = 1_000_000_000;

pub struct Frames {
    kind: Kind,
    request: Vec<u8>,
    id_at: usize,
    reply_body: usize,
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
        let request = match workload.kind {
            Kind::Echo | Kind::Tls => binary(ECHO, &[], &payload),
            Kind::Fields => binary(ECHO, &EXT_FIELDS, &payload),
            Kind::File => binary(READ_FILE, &[], workload.body.to_string().as_bytes()),
            Kind::Json => json(&payload),
            Kind::Dubbo => dubbo(&payload),
        };
        let id_at = match workload.kind {
            Kind::Json => memmem::find(&request, FIRST_ID.to_string().as_bytes()),
            _ => memmem::find(&request, &FIRST_ID.to_be_bytes()),
        };
        Self {
            kind: workload.kind,
            id_at: id_at.expect("a request holds its id"),
            request,
            reply_body: workload.body,
        }
    }

    pub fn append_request(&self, id: u32, out: &mut Vec<u8>) {
        let at = out.len() + self.id_at;
        out.extend_from_slice(&self.request);
        if self.kind != Kind::Json {
            return out[at..at + 4].copy_from_slice(&id.to_be_bytes());
        }
        let mut rest = id;
        for digit in out[at..at + 10].iter_mut().rev() {
            *digit = b'0' + (rest % 10) as u8;
            rest /= 10;
        }
    }

    /// The reply that `bytes` start with, once its head is there. A success with a body of the wrong
    /// length is an error.
    pub fn reply(&self, bytes: &[u8]) -> Result<Option<Reply>> {
        match self.kind {
            Kind::Dubbo => self.dubbo_reply(bytes),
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
            let fields = (
                number(header, b"\"code\":"),
                number(header, b"\"opaque\":"),
                number(header, b"\"flag\":"),
            );
            let (Some(code), Some(id), Some(flag)) = fields else {
                bail!("a reply's header lacks a field");
            };
            (code, id, flag)
        };
        ensure!(flag & 1 == 1, "a frame is not marked as a reply");
        let (success, size) = (code == 0, 4 + word(prefix, 0) as usize);
        let expected = prefix.len() + header.len() + self.reply_body;
        ensure!(!success || size == expected, WRONG_LENGTH);
        Ok(Some(Reply { id, success, size }))
    }

    fn dubbo_reply(&self, bytes: &[u8]) -> Result<Option<Reply>> {
        let Some(head) = bytes.first_chunk::<19>() else {
            return Ok(None);
        };
        ensure!(head[..3] == [0xda, 0xbb, 2], "a frame is not a Dubbo reply");
        // Status OK, and a value with or without attachments.
        let success = head[3] == 20 && matches!(head[16], 0x91 | 0x94);
        let (id, size) = (word(head, 8), 16 + word(head, 12) as usize);
        let whole = head[17..] == string_tag(self.reply_body) && size >= 19 + self.reply_body;
        ensure!(!success || whole, WRONG_LENGTH);
        Ok(Some(Reply { id, success, size }))
    }
}

fn binary(code: u16, fields: &[(&str, &str)], body: &[u8]) -> Vec<u8> {
    let mut ext = Vec::new();
    for (key, value) in fields {
        ext.extend((key.len() as u16).to_be_bytes());
        ext.extend(key.bytes());
        ext.extend(length(value.len()));
        ext.extend(value.bytes());
    }
    let (language_and_version, flag_and_remark) = ([0; 3], [0; 8]);
    let header = [
        &code.to_be_bytes()[..],
        &language_and_version,
        &FIRST_ID.to_be_bytes(),
        &flag_and_remark,
        &length(ext.len()),
        &ext,
    ];
    rocketmq(1, &header.concat(), body)
}

fn json(body: &[u8]) -> Vec<u8> {
    let header = serde_json::json!({
        "code": ECHO,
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

fn dubbo(text: &[u8]) -> Vec<u8> {
    const SERVICE: &str = "ringwire.Echo";
    let short = |texts: &[&str]| {
        let tagged = |text: &&str| [&[text.len() as u8], text.as_bytes()].concat();
        Vec::from_iter(texts.iter().flat_map(tagged))
    };
    let body = [
        &short(&["2.0.2", SERVICE, "0.0.0", "echo", "Ljava/lang/String;"])[..],
        &string_tag(text.len()),
        text,
        b"H",
        &short(&["path", SERVICE, "interface", SERVICE, "version", "0.0.0"]),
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

/// What Hessian puts before a string of 32 to 1023 characters.
fn string_tag(characters: usize) -> [u8; 2] {
    (0x3000 + characters as u16).to_be_bytes()
}

fn length(bytes: usize) -> [u8; 4] {
    (bytes as u32).to_be_bytes()
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_be_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}

#[inline(always)]
fn number(json: &[u8], key: &[u8]) -> Option<u32> {
    let at = json.windows(key.len()).position(|window| window == key)?;
    let mut digits = json[at + key.len()..]
        .iter()
        .map_while(|&byte| char::from(byte).to_digit(10));
    let first = digits.next()?;
    digits.try_fold(first, |sum, digit| sum.checked_mul(10)?.checked_add(digit))
}

const WRONG_LENGTH: &str = "a reply has a body of the wrong length";
