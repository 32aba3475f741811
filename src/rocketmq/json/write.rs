//! Writes a JSON header, with its keys in Java's order.

use super::scan::next_special;
use crate::protocol::BadFrame;
use crate::rocketmq::fields::View;
use crate::rocketmq::header::{Language, Numbers};

pub(in crate::rocketmq) fn write(
    numbers: Numbers,
    language: Language,
    text: Option<View<'_>>,
    out: &mut Vec<u8>,
) -> Result<(), BadFrame> {
    int(br#"{"code":"#, numbers.code, out);
    if let Some(text) = text {
        ext_fields(text, out)?;
    }
    int(br#","flag":"#, numbers.flag, out);
    if language == Language::Rust {
        int(br#","language":"RUST","opaque":"#, numbers.opaque, out);
    } else {
        out.extend_from_slice(br#","language":""#);
        out.extend_from_slice(language.name().as_bytes());
        int(br#"","opaque":"#, numbers.opaque, out);
    }
    if let Some(remark) = text.and_then(View::remark) {
        out.extend_from_slice(br#","remark":"#);
        string(remark.as_bytes(), out);
    }
    // Java ignores this key, but the rocketmq-transport crate closes the connection without it.
    out.extend_from_slice(br#","serializeTypeCurrentRPC":"JSON""#);
    int(br#","version":"#, numbers.version, out);
    out.push(b'}');
    Ok(())
}

fn ext_fields(text: View<'_>, out: &mut Vec<u8>) -> Result<(), BadFrame> {
    let start = out.len();
    for (key, value) in text.iter_bytes() {
        // A gateway that passed these on would let its callers give orders to a broker's parser.
        match key {
            b"@type" => return Err(reserved("@type", "a class name")),
            b"$ref" => return Err(reserved("$ref", "a path to evaluate")),
            _ => {}
        }
        match out.len() == start {
            true => out.extend_from_slice(br#","extFields":{"#),
            false => out.push(b','),
        }
        string(key, out);
        out.push(b':');
        string(value, out);
    }
    if out.len() > start {
        out.push(b'}');
    }
    Ok(())
}

#[cold]
fn reserved(key: &str, meaning: &str) -> BadFrame {
    BadFrame::Malformed(format!(
        "a JSON header cannot have the ext field `{key}`: Java reads it as {meaning}"
    ))
}

#[inline(always)]
fn int<const N: usize>(lead: &[u8; N], number: i32, out: &mut Vec<u8>) {
    out.extend_from_slice(lead);
    match number {
        0..10 => out.push(b'0' + number as u8),
        _ => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
    }
}

fn string(mut rest: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    loop {
        let (plain, tail) = rest.split_at(next_special(rest));
        out.extend_from_slice(plain);
        let Some((&special, tail)) = tail.split_first() else {
            return out.push(b'"');
        };
        let hex = |nibble: u8| b"0123456789abcdef"[usize::from(nibble & 0xf)];
        match special {
            b'"' | b'\\' => out.extend_from_slice(&[b'\\', special]),
            _ => out.extend_from_slice(&[b'\\', b'u', b'0', b'0', hex(special >> 4), hex(special)]),
        }
        rest = tail;
    }
}
