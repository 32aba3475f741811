//! Writing Hessian 2, in the forms that Java picks.

use std::sync::Arc;

use super::{BINARY, Chunks, END, MILLIS_PER_MINUTE, STRING};
use crate::java::class::Class;
use crate::java::error::Result;
use crate::java::graph::{Node, Shape};
use crate::java::output::{Output, Table};
use crate::java::text::encode_unit;
use crate::java::{Error, Text, Value};

pub(in crate::java) struct Writer<'a> {
    out: Output<'a>,
    classes: Table<Arc<Class>>,
    types: Table<Text>,
    /// Holding the nodes keeps their addresses from being reused within the body.
    references: Table<Node>,
    next_reference: usize,
}

impl<'a> Writer<'a> {
    pub(in crate::java) fn new(out: Output<'a>) -> Self {
        Self {
            out,
            classes: Table::new(),
            types: Table::new(),
            references: Table::new(),
            next_reference: 0,
        }
    }

    #[inline]
    pub(in crate::java) fn write_string(&mut self, text: &str) -> Result<()> {
        self.string(text);
        self.out.check_size()
    }

    pub(in crate::java) fn write_byte(&mut self, byte: u8) {
        self.int(byte.cast_signed().into());
    }

    pub(in crate::java) fn write_value(&mut self, value: &Value) -> Result<()> {
        self.value(value, 0)
    }

    pub(in crate::java) fn write_string_map(
        &mut self,
        entries: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Result<()> {
        self.next_reference += 1;
        self.out.byte(b'H');
        for (key, value) in entries {
            self.write_string(key.as_ref())?;
            self.write_string(value.as_ref())?;
        }
        self.out.byte(END);
        Ok(())
    }

    fn value(&mut self, value: &Value, depth: usize) -> Result<()> {
        match *value {
            Value::Null => self.out.byte(b'N'),
            Value::Bool(bool) => self.out.byte(if bool { b'T' } else { b'F' }),
            Value::Byte(number) => self.int(number.into()),
            Value::Short(number) => self.int(number.into()),
            Value::Int(number) => self.int(number),
            Value::Long(number) => self.long(number),
            Value::Float(number) => self.double(number.into()),
            Value::Double(number) => self.double(number),
            Value::Char(unit) => self.units(&[unit]),
            Value::String(ref text) => self.string(text),
            Value::Bytes(ref bytes) => self.chunked(bytes, &BINARY, usize::from(u16::MAX)),
            Value::Date(millis) => self.date(millis),
            Value::List(ref list) => self.composite(&list.0, depth)?,
            Value::Map(ref map) => self.composite(&map.0, depth)?,
            Value::Object(ref object) => self.composite(&object.0, depth)?,
        }
        self.out.check_size()
    }

    fn composite(&mut self, node: &Node, depth: usize) -> Result<()> {
        if let Some(number) = self.references.get(node) {
            self.out.byte(b'Q');
            return self.index(number);
        }
        let depth = self.out.enter(node, depth)?;
        self.references.insert(node.clone(), self.next_reference);
        self.next_reference += 1;

        let mut len = node.children().len();
        match node.shape() {
            Shape::List(class) => self.list_header(class.as_ref(), len)?,
            Shape::Map(None) => self.out.byte(b'H'),
            Shape::Map(Some(class)) => {
                self.out.byte(b'M');
                self.type_name(class)?;
            }
            Shape::Object(class) => {
                self.object_header(class)?;
                len = class.field_count();
            }
        }
        for child in node.children().take(len) {
            self.value(&child, depth)?;
        }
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

    fn define_class(&mut self, class: &Arc<Class>) -> Result<usize> {
        self.out.byte(b'C');
        self.string(&class.name);
        self.index(class.field_count())?;
        for field in class.fields() {
            self.write_string(&field.name)?;
        }
        let number = self.classes.len();
        self.classes.insert(class.clone(), number);
        Ok(number)
    }

    fn type_name(&mut self, name: &Text) -> Result<()> {
        if let Some(number) = self.types.get(name) {
            return self.index(number);
        }
        self.types.insert(name.clone(), self.types.len());
        self.write_string(name)
    }

    fn index(&mut self, number: usize) -> Result<()> {
        let too_many = |_| Error::unwritable(format_args!("Java cannot count to {number}"));
        self.int(i32::try_from(number).map_err(too_many)?);
        Ok(())
    }

    fn int(&mut self, number: i32) {
        match number {
            -0x10..0x30 => self.compact::<0>(0x90, number.into()),
            -0x800..0x800 => self.compact::<1>(0xc8, number.into()),
            -0x4_0000..0x4_0000 => self.compact::<2>(0xd4, number.into()),
            _ => self.out.tagged(b'I', &number.to_be_bytes()),
        }
    }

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
    fn compact<const N: usize>(&mut self, zero: u8, number: i64) {
        let tag = zero.wrapping_add((number >> (8 * N)) as u8);
        self.out.tagged(tag, &number.to_be_bytes()[8 - N..]);
    }

    fn double(&mut self, number: f64) {
        let whole = number as i16;
        let thousandths = (number * 1000.0) as i32;
        if f64::from(whole) == number {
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
        if text.len() <= STRING.max_tiny.into() && text.is_ascii() {
            self.out.tagged(text.len() as u8, text.as_bytes());
        } else {
            self.any_string(text);
        }
    }

    fn any_string(&mut self, text: &str) {
        if text.is_ascii() {
            self.chunked(text.as_bytes(), &STRING, UNITS_PER_CHUNK);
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

const UNITS_PER_CHUNK: usize = 0x8000;
