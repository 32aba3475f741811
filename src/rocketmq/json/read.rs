//! Reads a JSON header in two passes: one that checks it, and one, on demand, that lists its text.

use memchr::memmem;

use super::scan::{Fault, Kind, Scanner, Token, unescape};
use crate::protocol::BadFrame;
use crate::rocketmq::fields::{Fields, Text};
use crate::rocketmq::header::{Language, Layout, Numbers, PREFIX, Parsed};

/// Checks the header of `head`, which is a frame without its body.
pub(in crate::rocketmq) fn parse(head: &[u8]) -> Result<Parsed, BadFrame> {
    let mut scanner = Scanner::new(head, PREFIX);
    match header(&mut scanner) {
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
                let number = scanner.int().ok()?;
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
pub(in crate::rocketmq) fn index(head: &[u8], layout: Layout, fields: &mut Fields) {
    fields.check_ascii(head, PREFIX);
    if layout.remark_at != 0
        && let Ok(remark) = Scanner::new(head, layout.remark_at as usize).value()
    {
        fields.remark = keep(head, remark, fields);
    }
    if layout.ext_at != 0 {
        let mut scanner = Scanner::new(head, layout.ext_at as usize);
        _ = members(&mut scanner, |key, value| {
            let (key, value) = (keep(head, key, fields), keep(head, value, fields));
            fields.put(head, key, value);
        });
    }
}

/// Visits the members of an object as text, with `None` for a null.
///
/// Fails with the key of a member that is an object or an array, or with no key if `json` is not
/// an object.
pub(in crate::rocketmq) fn each_member(
    json: &str,
    mut visit: impl FnMut(&str, Option<&str>),
) -> Result<(), Option<String>> {
    let text = |token: Token| match token.kind {
        Kind::Escaped => token.text(json.as_bytes()),
        _ => json[token.range].into(),
    };
    let mut scanner = Scanner::new(json.as_bytes(), 0);
    let mut nested = None;
    let outcome = members(&mut scanner, |key, value| match value.kind {
        Kind::Nested => nested = Some(text(key).into_owned()),
        Kind::Null => visit(&text(key), None),
        _ => visit(&text(key), Some(&text(value))),
    });
    match (outcome, nested) {
        (Ok(_), None) => Ok(()),
        (_, nested) => Err(nested),
    }
}

#[inline(always)]
fn header(scanner: &mut Scanner<'_>) -> Result<Parsed, Fault> {
    let mut parsed = Parsed::default();
    let mut more = scanner.open()?;
    while more {
        match Key::read(scanner)? {
            Key::Code => parsed.numbers.code = scanner.int()?,
            Key::Flag => parsed.numbers.flag = scanner.int()?,
            Key::Opaque => parsed.numbers.opaque = scanner.int()?,
            Key::Version => parsed.numbers.version = scanner.int()?,
            Key::Language => parsed.language = language(scanner.value()?, scanner.bytes),
            Key::Remark => {
                let start = scanner.at as u32;
                let remark = scanner.value()?;
                let absent = remark.kind == Kind::Null || remark.range.is_empty();
                parsed.layout.remark_at = if absent { 0 } else { start };
            }
            Key::ExtFields => {
                let null = scanner.peek() == Some(b'n') && scanner.eat(b"null");
                let start = scanner.at as u32;
                parsed.field_count = match null {
                    true => 0,
                    false => members(scanner, |_, _| ())?,
                };
                parsed.layout.ext_at = if parsed.field_count == 0 { 0 } else { start };
            }
            Key::Other => _ = scanner.value()?,
        }
        more = scanner.more(b'}')?;
    }
    match scanner.peek() {
        None => Ok(parsed),
        Some(_) => Err(Fault::Trailing),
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

/// As in Java, a value that is not a string is taken as it is spelled.
#[inline(always)]
fn keep(head: &[u8], token: Token, fields: &mut Fields) -> Text {
    match token.kind {
        Kind::Null => Text::NULL,
        Kind::Escaped => fields.write(|own| unescape(&head[token.range], own)),
        Kind::Plain | Kind::Bare | Kind::Nested => fields.view(head, token.range),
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
