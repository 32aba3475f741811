//! The binary header.
//!
//! ```text
//! code i16 | language u8 | version i16 | opaque i32 | flag i32 | remark | ext fields
//! ```
//!
//! The remark, the ext fields as a whole and each value start with a 32-bit length, and each key
//! with a 16-bit one.

use std::ops::Range;

use super::fields::{Fields, Span, View};
use super::header::{Language, Layout, Numbers, PREFIX, Parsed};
use crate::protocol::BadFrame;

/// Checks the header of `head`, which is a frame without its body.
#[inline(always)]
pub(super) fn parse(head: &[u8]) -> Result<Parsed, BadFrame> {
    let Some((numbers, language)) = numbers(head) else {
        return Err(malformed("it is too short"));
    };
    let Some(remark) = sized::<4>(head, REMARK_AT) else {
        return Err(malformed("the remark runs past its end"));
    };
    let Some(ext) = sized::<4>(head, remark.end) else {
        return Err(malformed("the ext fields run past its end"));
    };
    // Java would take padding for the start of the body, and Go would skip it.
    if ext.end != head.len() {
        return Err(malformed("it goes on after the ext fields"));
    }
    let (mut rest, mut field_count) = (&head[ext.clone()], 0);
    while !rest.is_empty() {
        let Some(next) = after_field(rest) else {
            return Err(malformed("an ext field runs past its end"));
        };
        (rest, field_count) = (next, field_count + 1);
    }
    let start = |range: Range<usize>| match range.is_empty() {
        true => 0,
        false => range.start as u32,
    };
    Ok(Parsed {
        numbers,
        language,
        layout: Layout {
            remark_at: start(remark),
            ext_at: start(ext),
        },
        field_count,
    })
}

#[inline(always)]
fn after_field(fields: &[u8]) -> Option<&[u8]> {
    let (key_len, rest) = fields.split_first_chunk()?;
    let rest = rest.get(u16::from_be_bytes(*key_len).into()..)?;
    let (value_len, rest) = rest.split_first_chunk()?;
    rest.get(u32::from_be_bytes(*value_len) as usize..)
}

/// Reads the fixed part of a header, whether or not the rest has arrived.
#[inline]
pub(super) fn numbers(head: &[u8]) -> Option<(Numbers, Language)> {
    let fixed: &[u8; FIXED] = head.get(PREFIX..)?.first_chunk()?;
    let short = |at: usize| i16::from_be_bytes([fixed[at], fixed[at + 1]]).into();
    let int = |at| i32::from_be_bytes([fixed[at], fixed[at + 1], fixed[at + 2], fixed[at + 3]]);
    let numbers = Numbers {
        code: short(0),
        version: short(3),
        opaque: int(5),
        flag: int(9),
    };
    Some((numbers, Language::from_number(fixed[2].into())))
}

/// Lists the text of a header that [`parse`] has accepted.
pub(super) fn list(head: &[u8], layout: Layout, fields: &mut Fields) {
    if layout.remark_at != 0
        && let Some(remark) = sized::<4>(head, REMARK_AT)
    {
        fields.remark = Span::in_frame(remark);
    }
    let mut at = layout.ext_at as usize;
    if at == 0 {
        return;
    }
    fields.received = Span::in_frame(at..head.len());
    while let Some((key, value)) = field(head, at) {
        at = value.end;
        fields.push(Span::in_frame(key), Span::in_frame(value));
    }
}

/// Whether everything fits the 16-bit places that this format has for it.
#[inline]
pub(super) fn holds(numbers: Numbers, text: Option<View<'_>>) -> bool {
    i16::try_from(numbers.code).is_ok()
        && i16::try_from(numbers.version).is_ok()
        && text.is_none_or(|text| i16::try_from(text.longest_key()).is_ok())
}

/// Appends room for the prefix, and a header that this format [`holds`].
#[inline(always)]
pub(super) fn write(
    numbers: Numbers,
    language: Language,
    text: Option<View<'_>>,
    out: &mut Vec<u8>,
) {
    let mut without_text = [0; REMARK_AT + 8];
    let fixed = &mut without_text[PREFIX..REMARK_AT];
    fixed[..2].copy_from_slice(&(numbers.code as i16).to_be_bytes());
    fixed[2] = language as u8;
    fixed[3..5].copy_from_slice(&(numbers.version as i16).to_be_bytes());
    fixed[5..9].copy_from_slice(&numbers.opaque.to_be_bytes());
    fixed[9..].copy_from_slice(&numbers.flag.to_be_bytes());
    match text {
        None => out.extend_from_slice(&without_text),
        Some(text) => {
            out.extend_from_slice(&without_text[..REMARK_AT]);
            write_text(text, out);
        }
    }
}

fn write_text(text: View<'_>, out: &mut Vec<u8>) {
    write_sized::<4>(text.remark().unwrap_or_default().as_bytes(), out);
    out.extend_from_slice(&[0; 4]);
    let start = out.len();
    for (key, value) in text.iter_bytes() {
        write_sized::<2>(key, out);
        write_sized::<4>(value, out);
    }
    let len = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&len.to_be_bytes());
}

#[inline]
fn write_sized<const WIDTH: usize>(text: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(&(text.len() as u32).to_be_bytes()[4 - WIDTH..]);
    out.extend_from_slice(text);
}

#[inline]
fn field(head: &[u8], at: usize) -> Option<(Range<usize>, Range<usize>)> {
    let key = sized::<2>(head, at)?;
    let value = sized::<4>(head, key.end)?;
    Some((key, value))
}

/// The bytes that the length at `at` announces, if they are all there.
#[inline]
fn sized<const WIDTH: usize>(head: &[u8], at: usize) -> Option<Range<usize>> {
    let start = at + WIDTH;
    let mut len = [0; 4];
    len[4 - WIDTH..].copy_from_slice(head.get(at..start)?);
    let len = u32::from_be_bytes(len) as usize;
    (len <= head.len() - start).then(|| start..start + len)
}

#[cold]
fn malformed(why: &str) -> BadFrame {
    BadFrame::Malformed(format!("bad binary header: {why}"))
}

const FIXED: usize = 13;
const REMARK_AT: usize = PREFIX + FIXED;
