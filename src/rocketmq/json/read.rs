//! Reads a JSON header in two passes: one that checks it, and one, on demand, that lists its text.

use memchr::{memchr, memmem};

use super::compact::Compact;
use super::scan::{Fault, Kind, Scanner, Token, unescape};
use crate::protocol::BadFrame;
use crate::rocketmq::fields::{Fields, Span};
use crate::rocketmq::header::{Language, Layout, Numbers, PREFIX, Parsed};

/// Checks the header of `head`, which is a frame without its body.
pub(in crate::rocketmq) fn parse(head: &[u8], compact: &mut Compact) -> Result<Parsed, BadFrame> {
    let mut scanner = Scanner::new(head, PREFIX);
    match header(&mut scanner, compact) {
        Ok(parsed) => Ok(parsed),
        Err(fault) => Err(malformed(fault, scanner.at - PREFIX)),
    }
}

/// Finds what it takes to answer a header that is too long to read, by looking only at its ends.
///
/// Peers write the numbers either before the long text or after it. An ext field can have the same
/// key as one of them, so a key that stands before two different numbers gives no result.
pub(in crate::rocketmq) fn numbers_at_ends(head: &[u8]) -> Option<Numbers> {
    let ends = [
        PREFIX..head.len().min(PREFIX + END),
        head.len().saturating_sub(END).max(PREFIX)..head.len(),
    ];
    let find = |key: &str| {
        let mut found = ends.iter().flat_map(|end| {
            memmem::find_iter(&head[end.clone()], key).filter_map(|at| {
                let value = &head[end.start + at + key.len()..];
                let mut scanner = Scanner::new(&value[..value.len().min(LONGEST_NUMBER)], 0);
                // The mark after it shows that the number is whole.
                let number = scanner.int()?;
                scanner.more(b'}').is_ok().then_some(number)
            })
        });
        let first = found.next()?;
        found.all(|other| other == first).then_some(first)
    };
    Some(Numbers {
        opaque: find(r#""opaque":"#)?,
        flag: find(r#""flag":"#)?,
        ..Numbers::default()
    })
}

/// Lists the text of a header that [`parse`] has accepted, and in which no fault is left to find.
pub(in crate::rocketmq) fn list(
    head: &[u8],
    layout: Layout,
    compact: &Compact,
    fields: &mut Fields,
) {
    if layout.remark_at != 0
        && let Ok(remark) = Scanner::new(head, layout.remark_at as usize).value()
    {
        fields.remark = keep(head, remark, fields);
    }
    let start = layout.ext_at as usize;
    if start == 0 {
        return;
    }
    let mut end = start;
    if compact.count > 0 {
        let backslash_from = |at| memchr(b'\\', &head[at..]).map_or(usize::MAX, |found| at + found);
        let mut backslash = backslash_from(start);
        for [key, value] in compact.members(start) {
            end = value.end;
            if end < backslash {
                fields.push(Span::in_frame(key), Span::in_frame(value));
            } else {
                let [key, value] = [key, value].map(|range| Token::string(head, range));
                push(head, key, value, fields);
                backslash = backslash_from(end);
            }
        }
    } else {
        let mut scanner = Scanner::new(head, start);
        _ = members(&mut scanner, |key, value| push(head, key, value, fields));
        end = scanner.at;
    }
    fields.received = Span::in_frame(start..end);
}

#[inline(always)]
fn header(scanner: &mut Scanner<'_>, compact: &mut Compact) -> Result<Parsed, Fault> {
    let mut parsed = Parsed::default();
    let mut more = scanner.open()?;
    while more {
        match Key::read(scanner)? {
            Key::Code => parsed.numbers.code = scanner.int().ok_or(Fault::Int)?,
            Key::Flag => parsed.numbers.flag = scanner.int().ok_or(Fault::Int)?,
            Key::Opaque => parsed.numbers.opaque = scanner.int().ok_or(Fault::Int)?,
            Key::Version => parsed.numbers.version = scanner.int().ok_or(Fault::Int)?,
            Key::Language if scanner.eat(br#""JAVA""#) => parsed.language = Language::Java,
            Key::Language => parsed.language = language(scanner.value()?, scanner.bytes),
            Key::Remark => {
                let start = scanner.at as u32;
                let remark = scanner.value()?;
                let absent = remark.kind == Kind::Null || remark.range.is_empty();
                parsed.layout.remark_at = if absent { 0 } else { start };
            }
            Key::ExtFields => {
                let start = scanner.at as u32;
                parsed.field_count = field_count(scanner, compact)?;
                parsed.layout.ext_at = if parsed.field_count == 0 { 0 } else { start };
            }
            Key::Other if scanner.eat(br#""JSON""#) => {}
            Key::Other => _ = scanner.value()?,
        }
        more = scanner.more(b'}')?;
    }
    match scanner.peek() {
        None => Ok(parsed),
        Some(_) => Err(Fault::Trailing),
    }
}

#[inline(always)]
fn field_count(scanner: &mut Scanner<'_>, compact: &mut Compact) -> Result<usize, Fault> {
    if let Some(end) = compact.read(scanner.bytes, scanner.at) {
        scanner.at = end;
        return Ok(compact.count);
    }
    match scanner.peek() == Some(b'n') && scanner.eat(b"null") {
        true => Ok(0),
        false => members(scanner, |_, _| ()),
    }
}

/// Reads an object, and counts its members.
#[inline(always)]
fn members(scanner: &mut Scanner<'_>, mut visit: impl FnMut(Token, Token)) -> Result<usize, Fault> {
    let (mut more, mut count) = (scanner.open()?, 0);
    while more {
        visit(scanner.key()?, scanner.value()?);
        count += 1;
        more = scanner.more(b'}')?;
    }
    Ok(count)
}

#[inline(always)]
fn language(token: Token, head: &[u8]) -> Language {
    match token.kind {
        Kind::Plain => Language::from_name(&head[token.range]),
        Kind::Escaped => Language::from_name(token.text(head).as_bytes()),
        _ => (token.text(head).parse()).map_or(Language::Other, Language::from_number),
    }
}

#[inline(never)]
fn push(head: &[u8], key: Token, value: Token, fields: &mut Fields) {
    let (key, value) = (keep(head, key, fields), keep(head, value, fields));
    fields.push(key, value);
}

/// As in Java, a value that is not a string is taken as it is spelled.
#[inline(always)]
fn keep(head: &[u8], token: Token, fields: &mut Fields) -> Span {
    match token.kind {
        Kind::Null => Span::NULL,
        Kind::Escaped => fields.write(|own| unescape(&head[token.range], own)),
        Kind::Plain | Kind::Bare => Span::in_frame(token.range),
    }
}

enum Key {
    Code,
    ExtFields,
    Flag,
    Language,
    Opaque,
    Remark,
    Version,
    Other,
}

impl Key {
    /// Reads a key and its colon. The usual spellings take a comparison and no scan.
    #[inline(always)]
    fn read(scanner: &mut Scanner<'_>) -> Result<Self, Fault> {
        Ok(match scanner.bytes.get(scanner.at + 1) {
            Some(b'c') if scanner.eat(br#""code":"#) => Self::Code,
            Some(b'e') if scanner.eat(br#""extFields":"#) => Self::ExtFields,
            Some(b'f') if scanner.eat(br#""flag":"#) => Self::Flag,
            Some(b'l') if scanner.eat(br#""language":"#) => Self::Language,
            Some(b'o') if scanner.eat(br#""opaque":"#) => Self::Opaque,
            Some(b'r') if scanner.eat(br#""remark":"#) => Self::Remark,
            Some(b's') if scanner.eat(br#""serializeTypeCurrentRPC":"#) => Self::Other,
            Some(b'v') if scanner.eat(br#""version":"#) => Self::Version,
            _ => Self::named(scanner.key()?, scanner.bytes),
        })
    }

    #[cold]
    fn named(key: Token, head: &[u8]) -> Self {
        match &*key.text(head) {
            "code" => Self::Code,
            "extFields" => Self::ExtFields,
            "flag" => Self::Flag,
            "language" => Self::Language,
            "opaque" => Self::Opaque,
            "remark" => Self::Remark,
            "version" => Self::Version,
            _ => Self::Other,
        }
    }
}

#[cold]
fn malformed(fault: Fault, at: usize) -> BadFrame {
    BadFrame::Malformed(format!("bad JSON header: {fault} at byte {at}"))
}

/// How much of each end of a header is searched for its numbers. A Java exception's remark fits.
const END: usize = 4 << 10;
/// A 32-bit number, with room for some whitespace and the mark after it.
const LONGEST_NUMBER: usize = 32;
