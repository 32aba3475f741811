//! Writing Hessian 2, in the forms that Java picks.

use std::sync::Arc;

use super::{BINARY, Chunks, END, MILLIS_PER_MINUTE, STRING};
use crate::java::class::Class;
use crate::java::error::Result;
use crate::java::graph::{Child, Node, Shape};
use crate::java::known::{self, Literal};
use crate::java::output::{Output, References, Table};
use crate::java::text::{encode_unit, is_ascii};
use crate::java::{Error, ErrorKind, Format, List, Map, Object, Position, Text, Value};

pub(in crate::java) struct Writer<'a> {
    out: Output<'a>,
    classes: Table<Arc<Class>>,
    types: Table<Text>,
    references: References,
    next_reference: usize,
    /// Where a copied start ends. Its classes and types have numbers, and are not in the tables.
    copied: Position,
}

impl<'a> Writer<'a> {
    #[inline(always)]
    pub(in crate::java) fn new(out: Output<'a>) -> Self {
        Self {
            out,
            classes: Table::new(),
            types: Table::new(),
            references: References::new(),
            next_reference: 0,
            copied: Position::default(),
        }
    }

    pub(in crate::java) fn continue_from(&mut self, start: &[u8], end: Position) {
        self.out.restart_with(start);
        (self.next_reference, self.copied) = (end.references as usize, end);
    }

    #[inline(always)]
    pub(in crate::java) fn write_string(&mut self, text: &str) -> Result<()> {
        self.string(text);
        self.out.check_size()
    }

    #[inline]
    pub(in crate::java) fn write_byte(&mut self, byte: u8) {
        self.int(byte.cast_signed().into());
    }

    pub(in crate::java) fn write_value(&mut self, value: &Value) -> Result<()> {
        self.value(value, 0)
    }

    #[inline]
    pub(in crate::java) fn write_string_map(
        &mut self,
        entries: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Result<()> {
        self.next_reference += 1;
        self.out.byte(b'H');
        entries.into_iter().try_for_each(
            #[inline(always)]
            |(key, value)| {
                self.write_string(key.as_ref())?;
                self.write_string(value.as_ref())
            },
        )?;
        self.out.byte(END);
        Ok(())
    }

    #[inline(always)]
    fn value(&mut self, value: &Value, depth: usize) -> Result<()> {
        match *value {
            Value::Null => self.out.byte(b'N'),
            Value::Bool(bool) => self.out.byte(if bool { b'T' } else { b'F' }),
            Value::Byte(number) => self.int(number.into()),
            Value::Short(number) => self.int(number.into()),
            Value::Int(number) => self.int(number),
            Value::Long(number) => self.long(number),
            Value::Float(number) => self.double(as_printed(number)),
            Value::Double(number) => self.double(number),
            Value::Char(unit) => self.units(&[unit]),
            Value::String(ref text) => self.string(text),
            Value::Bytes(ref bytes) => self.chunked(bytes, &BINARY, usize::from(u16::MAX)),
            Value::Date(millis) => self.date(millis),
            Value::List(ref list) if list.class() == Some("[char") => self.chars(list)?,
            Value::List(List(ref node))
            | Value::Map(Map(ref node))
            | Value::Object(Object(ref node)) => self.composite(value, node, depth)?,
        }
        self.out.check_size()
    }

    /// Java sends a `char[]` as a string, and can read it in no other way.
    fn chars(&mut self, list: &List) -> Result<()> {
        let unit = |(index, item)| match item {
            Value::Char(unit) => Ok(unit),
            _ => Err(Error::unwritable("a char[] holds only chars").in_item(index)),
        };
        match list
            .iter()
            .enumerate()
            .map(unit)
            .collect::<Result<Vec<_>>>()?
        {
            units if units.is_empty() => self.string(""),
            units => self.units(&units),
        }
        Ok(())
    }

    #[inline(never)]
    fn composite(&mut self, value: &Value, node: &Node, depth: usize) -> Result<()> {
        if let Some(number) = self.references.get(node) {
            self.out.byte(b'Q');
            return self.index(number);
        }
        let depth = self.out.enter(node, depth)?;
        self.references.insert(node, self.next_reference);
        self.next_reference += 1;

        let stand_in = stand_in(value, node)?;
        let node = stand_in.as_ref().map_or(node, |object| &object.0);
        match node.shape() {
            Shape::List(class) => self.list_header(class.as_ref(), node.children().len())?,
            Shape::Map(None) => self.out.byte(b'H'),
            Shape::Map(Some(class)) => {
                self.out.byte(b'M');
                self.type_name(class)?;
            }
            Shape::Object(class) => self.object_header(class)?,
        }
        // Java widens the floats of an array, where it sends a single one by its digits.
        let holds_floats = matches!(node.shape(), Shape::List(Some(class)) if *class == "[float");
        node.try_for_each_child(
            #[inline(always)]
            |index, child| {
                match child {
                    Child::Ascii(text) => self.short_ascii(text),
                    Child::Value(&Value::Float(number)) if holds_floats => {
                        self.double(number.into())
                    }
                    Child::Value(child) => {
                        return self
                            .value(child, depth)
                            .map_err(|error| located(error, node, index));
                    }
                }
                self.out.check_size()
            },
        )?;
        if let Shape::Map(_) = node.shape() {
            self.out.byte(END);
        }
        Ok(())
    }

    fn list_header(&mut self, class: Option<&Text>, len: usize) -> Result<()> {
        let (short_tag, long_tag) = if class.is_some() {
            (0x70, b'V')
        } else {
            (0x78, b'X')
        };
        let short = len < 8;
        self.out.byte(if short {
            short_tag + len as u8
        } else {
            long_tag
        });
        if let Some(class) = class {
            self.type_name(class)?;
        }
        if short { Ok(()) } else { self.index(len) }
    }

    #[inline]
    fn object_header(&mut self, class: &Arc<Class>) -> Result<()> {
        let number = match self.classes.get(class) {
            Some(number) => number,
            None => self.define_class(class)?,
        };
        if number < 16 {
            self.out.byte(0x60 + number as u8);
            return Ok(());
        }
        self.out.byte(b'O');
        self.index(number)
    }

    #[inline]
    fn define_class(&mut self, class: &Arc<Class>) -> Result<usize> {
        self.out.byte(b'C');
        match class.encoded() {
            Some(definition) => self.out.put(definition),
            None => self.class(class)?,
        }
        let number = self.copied.classes as usize + self.classes.len();
        self.classes.insert(class.clone(), number);
        Ok(number)
    }

    /// Writes what follows the tag of a definition.
    pub(super) fn class(&mut self, class: &Class) -> Result<()> {
        self.write_string(&class.name)?;
        self.index(class.field_count())?;
        class
            .fields()
            .try_for_each(|field| self.write_string(&field.name))
    }

    fn type_name(&mut self, name: &Text) -> Result<()> {
        if let Some(number) = self.types.get(name) {
            return self.index(number);
        }
        let number = self.copied.types as usize + self.types.len();
        self.types.insert(name.clone(), number);
        self.write_string(name)
    }

    fn index(&mut self, number: usize) -> Result<()> {
        let too_many = |_| Error::unwritable(format_args!("Java cannot count to {number}"));
        self.int(i32::try_from(number).map_err(too_many)?);
        Ok(())
    }

    #[inline]
    fn int(&mut self, number: i32) {
        match number {
            -0x10..0x30 => self.compact::<0>(0x90, number.into()),
            -0x800..0x800 => self.compact::<1>(0xc8, number.into()),
            -0x4_0000..0x4_0000 => self.compact::<2>(0xd4, number.into()),
            _ => self.out.tagged(b'I', &number.to_be_bytes()),
        }
    }

    #[inline]
    fn long(&mut self, number: i64) {
        match number {
            -0x08..0x10 => self.compact::<0>(0xe0, number),
            -0x800..0x800 => self.compact::<1>(0xf8, number),
            -0x4_0000..0x4_0000 => self.compact::<2>(0x3c, number),
            -0x8000_0000..0x8000_0000 => self.out.tagged(b'Y', &(number as i32).to_be_bytes()),
            _ => self.out.tagged(b'L', &number.to_be_bytes()),
        }
    }

    /// The low `N` bytes of a number, after a tag that is `zero` plus the rest of it.
    #[inline]
    fn compact<const N: usize>(&mut self, zero: u8, number: i64) {
        let tag = zero.wrapping_add((number >> (8 * N)) as u8);
        self.out.tagged(tag, &number.to_be_bytes()[8 - N..]);
    }

    fn double(&mut self, number: f64) {
        let whole = number as i16;
        let thousandths = (number * 1000.0) as i32;
        if number == 0.0 && number.is_sign_negative() {
            // The short forms would drop the sign.
            self.out.tagged(b'D', &number.to_be_bytes());
        } else if f64::from(whole) == number {
            match whole {
                0 => self.out.byte(0x5b),
                1 => self.out.byte(0x5c),
                -0x80..0x80 => self.out.tagged(0x5d, &[whole as u8]),
                _ => self.out.tagged(0x5e, &whole.to_be_bytes()),
            }
        } else if 0.001 * f64::from(thousandths) == number {
            self.out.tagged(0x5f, &thousandths.to_be_bytes());
        } else {
            self.out.tagged(b'D', &number.to_be_bytes());
        }
    }

    #[inline]
    fn date(&mut self, millis: i64) {
        match i32::try_from(millis / MILLIS_PER_MINUTE) {
            Ok(minutes) if millis % MILLIS_PER_MINUTE == 0 => {
                self.out.tagged(b'K', &minutes.to_be_bytes())
            }
            _ => self.out.tagged(b'J', &millis.to_be_bytes()),
        }
    }

    /// Most strings are short ASCII, which is worth handling in place.
    #[inline(always)]
    fn string(&mut self, text: &str) {
        if text.len() <= STRING.max_tiny.into() && is_ascii(text.as_bytes()) {
            self.out.tagged(text.len() as u8, text.as_bytes());
        } else {
            self.any_string(text);
        }
    }

    #[inline(always)]
    fn short_ascii(&mut self, text: &[u8]) {
        self.chunk_header(&STRING, text.len(), false);
        self.out.put(text);
    }

    fn any_string(&mut self, text: &str) {
        if text.is_ascii() {
            self.chunked(text.as_bytes(), &STRING, UNITS_PER_CHUNK);
        } else if text.len() <= UNITS_PER_CHUNK && text.bytes().all(|byte| byte < 0xf0) {
            // With no surrogate pair, Java's encoding is UTF-8.
            self.chunk_header(&STRING, text.chars().count(), false);
            self.out.put(text.as_bytes());
        } else {
            self.units(&text.encode_utf16().collect::<Vec<_>>());
        }
    }

    fn units(&mut self, mut units: &[u16]) {
        while !units.is_empty() {
            let mut len = units.len().min(UNITS_PER_CHUNK);
            // A surrogate pair stays in one chunk.
            if len < units.len() && (0xd800..0xdc00).contains(&units[len - 1]) {
                len -= 1;
            }
            self.chunk_header(&STRING, len, len < units.len());
            for &unit in &units[..len] {
                encode_unit(unit, self.out.bytes);
            }
            units = &units[len..];
        }
    }

    fn chunked(&mut self, mut bytes: &[u8], tags: &Chunks, chunk_len: usize) {
        while bytes.len() > chunk_len {
            self.chunk_header(tags, chunk_len, true);
            self.out.put(&bytes[..chunk_len]);
            bytes = &bytes[chunk_len..];
        }
        self.chunk_header(tags, bytes.len(), false);
        self.out.put(bytes);
    }

    #[inline(always)]
    fn chunk_header(&mut self, tags: &Chunks, len: usize, more: bool) {
        let [high, low] = (len as u16).to_be_bytes();
        if more {
            self.out.put(&[tags.more, high, low]);
        } else if len <= tags.max_tiny.into() {
            self.out.byte(tags.tiny + low);
        } else if high < 4 {
            self.out.put(&[tags.short + high, low]);
        } else {
            self.out.put(&[tags.last, high, low]);
        }
    }
}

/// The object that Hessian sends in place of a value, if it is not sent as it is.
#[inline]
fn stand_in(value: &Value, node: &Node) -> Result<Option<Object>> {
    let Value::Object(object) = value else {
        return known::carrier(node, Format::Hessian2);
    };
    match Literal::convert(object, Format::Hessian2)? {
        None if object.has_custom_data() => Err(Error::unwritable(format_args!(
            "{} has a stream form of its own, which Hessian cannot carry",
            object.class()
        ))),
        converted => Ok(converted),
    }
}

/// Notes that `error` lies in the child at `index`.
#[cold]
fn located(error: Error, node: &Node, index: usize) -> Error {
    let name = match node.shape() {
        // A limit is reached by the whole value.
        _ if error.kind() == ErrorKind::Limit => return error,
        Shape::List(_) => return error.in_item(index),
        Shape::Map(_) => node.text(index & !1),
        Shape::Object(class) => class.fields().nth(index).map(|field| field.name.as_str()),
    };
    match name {
        Some(name) => error.in_field(name),
        None => error.in_item(index / 2),
    }
}

/// Java sends a float as the double with the same digits: 99.8, not 99.80000305175781.
fn as_printed(number: f32) -> f64 {
    let printed = format!("{number:e}").parse::<f64>().ok();
    let printed = printed.filter(|&double| double as f32 == number);
    printed.unwrap_or(number.into())
}

const UNITS_PER_CHUNK: usize = 0x8000;
