//! Reading Hessian 2.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use smallvec::SmallVec;

use super::ascii::{self, AsciiMap};
use super::definition::Definition;
use super::{BINARY, Chunks, END, MILLIS_PER_MINUTE, STRING};
use crate::java::class::{Class, Field};
use crate::java::error::Result;
use crate::java::graph::{Builder, Shape};
use crate::java::input::Input;
use crate::java::known::{self, Instance, Lifted, Lifter};
use crate::java::limits::check_name;
use crate::java::memory::{Memory, Vector};
use crate::java::slot::Slot;
use crate::java::text::is_ascii;
use crate::java::{Error, Position, Text, Value};

pub(in crate::java) struct Reader {
    pub(in crate::java) input: Input,
    classes: SmallVec<[Definition; 2]>,
    lifter: Lifter,
    types: Vec<Text>,
    /// A node's number is also its reference number.
    nodes: Builder,
    /// The children so far of each node that is being read, the innermost last.
    stack: Vec<Slot>,
}

impl Reader {
    #[inline(always)]
    pub(in crate::java) fn new(input: Input) -> Self {
        Self {
            nodes: Builder::new(Memory::new(&input.limits)),
            input,
            classes: SmallVec::new(),
            lifter: Lifter::default(),
            types: Vec::new(),
            stack: Vec::new(),
        }
    }

    #[inline]
    pub(in crate::java) fn memory_kept(&self) -> usize {
        let tables = self.classes.footprint() + self.types.footprint() + self.stack.footprint();
        self.nodes.memory_kept() - tables
    }

    #[inline]
    pub(in crate::java) fn is_empty(&self) -> bool {
        self.input.rest().is_empty()
    }

    #[inline(always)]
    pub(in crate::java) fn position(&self) -> Option<Position> {
        Some(Position {
            offset: self.input.position() as u32,
            references: self.nodes.begun() as u32,
            classes: self.classes.len() as u32,
            types: self.types.len() as u32,
            is_in_block: false,
        })
    }

    #[inline]
    pub(in crate::java) fn peek_strings(&self, count: usize) -> Option<&[u8]> {
        ascii::leading(self.input.rest(), count)
    }

    #[inline(always)]
    pub(in crate::java) fn end_with_ascii_map(
        &mut self,
        max_len: usize,
    ) -> Result<Option<AsciiMap>> {
        let Some(len) = AsciiMap::check(self.input.rest()).filter(|&len| len <= max_len) else {
            return Ok(None);
        };
        self.input.count(1)?;
        self.input.limits.descend(0)?;
        self.input.count(2 * len)?;
        Ok(Some(AsciiMap(self.input.take_rest())))
    }

    #[inline]
    pub(in crate::java) fn read_string(&mut self) -> Result<Option<Text>> {
        if let Some(text) = self.short_ascii() {
            return Ok(Some(text));
        }
        match self.input.byte()? {
            b'N' => Ok(None),
            tag => self.string(tag).map(Some),
        }
    }

    pub(in crate::java) fn read_byte(&mut self) -> Result<u8> {
        let tag = self.input.byte()?;
        match self.int(tag)? {
            number @ -128..=255 => Ok(number as u8),
            number => Err(self.input.malformed(format_args!("{number} is not a byte"))),
        }
    }

    pub(in crate::java) fn read_value(&mut self) -> Result<Value> {
        self.input.count(1)?;
        if let Some(text) = self.short_ascii() {
            return Ok(text.into());
        }
        let root = self.value(0, |_, slot| Ok(slot))?;
        self.nodes.seal(root, self.is_empty())
    }

    #[inline(always)]
    fn child(&mut self, depth: usize) -> Result<()> {
        self.input.count(1)?;
        match self.ascii_slot() {
            Some(slot) => self.push(slot),
            None => self.value(depth, Self::push),
        }
    }

    #[inline(always)]
    fn push(&mut self, slot: Slot) -> Result<()> {
        self.nodes.memory.push(&mut self.stack, slot)
    }

    /// Gives the next value to `take`. Were it returned, the arms would meet in memory and stall.
    #[inline(always)]
    fn value<T>(
        &mut self,
        depth: usize,
        take: impl FnOnce(&mut Self, Slot) -> Result<T>,
    ) -> Result<T> {
        let mut tag = self.input.byte()?;
        while tag == b'C' {
            self.define_class()?;
            tag = self.input.byte()?;
        }
        let slot = match tag {
            b'N' => Slot::Null,
            b'T' => Slot::Bool(true),
            b'F' => Slot::Bool(false),
            0x80..=0xd7 | b'I' => Slot::Int(self.int(tag)?),
            0xd8..=0xef => Slot::Long(i32::from(tag) - 0xe0),
            0xf0..=0xff => Slot::Long(self.compact::<1>(tag, 0xf8)?),
            0x38..=0x3f => Slot::Long(self.compact::<2>(tag, 0x3c)?),
            b'Y' => Slot::Long(self.i32()?),
            b'L' => (self.nodes).keep(Value::Long(i64::from_be_bytes(self.input.array()?)))?,
            b'J' => (self.nodes).keep(Value::Date(i64::from_be_bytes(self.input.array()?)))?,
            b'H' | b'M' | b'O' | b'U'..=b'X' | 0x60..=0x7f => {
                return self.composite(tag, depth).and_then(|slot| take(self, slot));
            }
            _ => return self.other(tag).and_then(|slot| take(self, slot)),
        };
        take(self, slot)
    }

    #[inline(never)]
    fn composite(&mut self, tag: u8, depth: usize) -> Result<Slot> {
        let depth = self.input.limits.descend(depth)?;
        let mut is_carrier = false;
        let (shape, len) = self.header(tag, &mut is_carrier)?;
        let number = self.nodes.begin()?;
        let first = self.stack.len();
        match len {
            Some(len) => {
                for _ in 0..len {
                    self.child(depth)?;
                }
            }
            None => {
                while !self.input.skip(END)? {
                    self.child(depth)?;
                }
            }
        }
        if matches!(shape, Shape::Map(_)) && (self.stack.len() - first) % 2 == 1 {
            return Err(self
                .input
                .malformed("a map ends between a key and its value"));
        }
        match shape {
            Shape::Object(class) if is_carrier => self.carried(number, &class, first),
            _ => self.nodes.complete(number, shape, &mut self.stack, first),
        }
    }

    /// Completes an object, whose fields are on the stack, as the collection that it stands for.
    #[cold]
    fn carried(&mut self, number: usize, class: &Arc<Class>, first: usize) -> Result<Slot> {
        let (mut instance, fields) = (Instance::new(class), self.stack.drain(first..));
        self.nodes
            .memory
            .reserve(&mut instance.fields, fields.len())?;
        instance.fields.extend(fields);
        match self
            .lifter
            .lift(instance, &mut self.nodes, &mut self.input)?
        {
            Lifted::Node(shape, slots) => self.nodes.complete_with(number, shape, slots),
            Lifted::Value(value) => self.nodes.keep(value),
        }
    }

    /// What a composite is, and how many children it has unless they run up to an end tag.
    #[inline(always)]
    fn header(&mut self, tag: u8, is_carrier: &mut bool) -> Result<(Shape, Option<usize>)> {
        Ok(match tag {
            b'H' => (Shape::Map(None), None),
            b'M' => (Shape::Map(self.type_name()?), None),
            b'U' => (Shape::List(self.type_name()?), None),
            b'V' => (Shape::List(self.type_name()?), Some(self.index()?)),
            b'W' => (Shape::List(None), None),
            b'X' => (Shape::List(None), Some(self.index()?)),
            0x70..=0x77 => (
                Shape::List(self.type_name()?),
                Some(usize::from(tag - 0x70)),
            ),
            0x78..=0x7f => (Shape::List(None), Some(usize::from(tag - 0x78))),
            _ => {
                let number = if tag == b'O' {
                    self.index()?
                } else {
                    usize::from(tag - 0x60)
                };
                let definition = self
                    .classes
                    .get(number)
                    .ok_or_else(|| self.undefined("class", number))?;
                let class = &definition.class;
                *is_carrier = definition.is_carrier;
                (Shape::Object(class.clone()), Some(class.field_count()))
            }
        })
    }

    #[inline(never)]
    fn define_class(&mut self) -> Result<()> {
        let definition = match Definition::recall(self.input.rest()) {
            Some(known) => {
                self.input.count(1 + known.class.field_count())?;
                self.nodes.memory.spend(known.memory as usize)?;
                self.input
                    .advance(known.class.encoded().map_or(0, Bytes::len));
                known
            }
            None => self.new_definition()?,
        };
        self.nodes.memory.push(&mut self.classes, definition)
    }

    #[cold]
    fn new_definition(&mut self) -> Result<Definition> {
        let (start, used) = (self.input.position(), self.nodes.memory.used());
        let class = self.class()?;
        let definition = Definition {
            memory: (self.nodes.memory.used() - used)
                .try_into()
                .unwrap_or(u32::MAX),
            is_carrier: known::carries_collection(&class.name),
            class: Arc::new(class),
        };
        // One body must not push out all that is known, nor take long over it.
        if self.classes.len() < MAX_REMEMBERED {
            definition.remember(&self.input.body()[start..self.input.position()]);
        }
        Ok(definition)
    }

    /// Reads what follows the tag of a definition.
    pub(super) fn class(&mut self) -> Result<Class> {
        let name = self.name()?;
        let len = self.index()?;
        let mut fields = Vec::new();
        for _ in 0..len {
            let field = Field::new(self.name()?);
            self.nodes.memory.push(&mut fields, field)?;
        }
        self.nodes.memory.allocate_shared::<Class>()?;
        Ok(Class::new(name, fields))
    }

    fn type_name(&mut self) -> Result<Option<Text>> {
        let name = if let 0x00..=0x1f | 0x30..=0x33 | b'R' | b'S' = self.input.peek()? {
            let name = self.name()?;
            self.nodes.memory.push(&mut self.types, name.clone())?;
            name
        } else {
            let number = self.index()?;
            self.types
                .get(number)
                .ok_or_else(|| self.undefined("type", number))?
                .clone()
        };
        Ok(Some(name).filter(|name| !name.is_empty()))
    }

    fn name(&mut self) -> Result<Text> {
        self.input.count(1)?;
        // Short text is within the limit on names.
        if let Some(name) = self.short_ascii() {
            return Ok(name);
        }
        let tag = self.input.byte()?;
        let name = self.string(tag)?;
        check_name(&name)?;
        Ok(name)
    }

    /// The rarer kinds of value.
    fn other(&mut self, tag: u8) -> Result<Slot> {
        let value = match tag {
            b'Q' => {
                let number = self.index()?;
                let found = self.nodes.find(number)?;
                return found.ok_or_else(|| self.undefined("reference", number));
            }
            0x00..=0x1f | 0x30..=0x33 | b'R' | b'S' => Value::String(self.string(tag)?),
            0x20..=0x2f | 0x34..=0x37 | b'A' | b'B' => Value::Bytes(self.binary(tag)?),
            0x5b => Value::Double(0.0),
            0x5c => Value::Double(1.0),
            0x5d => Value::Double(i8::from_be_bytes(self.input.array()?).into()),
            0x5e => Value::Double(i16::from_be_bytes(self.input.array()?).into()),
            // Thousandths. Dividing by 1000 would round some of them differently from Java.
            0x5f => Value::Double(0.001 * f64::from(self.i32()?)),
            b'D' => Value::Double(f64::from_be_bytes(self.input.array()?)),
            b'K' => Value::Date(i64::from(self.i32()?) * MILLIS_PER_MINUTE),
            _ => return Err(self.unexpected(tag, "a value")),
        };
        self.nodes.keep(value)
    }

    #[inline(always)]
    fn int(&mut self, tag: u8) -> Result<i32> {
        match tag {
            0x80..=0xbf => Ok(i32::from(tag) - 0x90),
            0xc0..=0xcf => self.compact::<1>(tag, 0xc8),
            0xd0..=0xd7 => self.compact::<2>(tag, 0xd4),
            b'I' => self.i32(),
            _ => Err(self.unexpected(tag, "an int")),
        }
    }

    /// A number whose signed top bits are the tag's distance from `zero`.
    #[inline]
    fn compact<const N: usize>(&mut self, tag: u8, zero: u8) -> Result<i32> {
        let top = i32::from(tag) - i32::from(zero);
        let low: [u8; N] = self.input.array()?;
        Ok(low
            .iter()
            .fold(top, |number, &byte| number << 8 | i32::from(byte)))
    }

    #[inline]
    fn i32(&mut self) -> Result<i32> {
        self.input.array().map(i32::from_be_bytes)
    }

    /// A count, or a place in one of the tables.
    fn index(&mut self) -> Result<usize> {
        let tag = self.input.byte()?;
        let number = self.int(tag)?;
        usize::try_from(number).map_err(|_| {
            self.input
                .malformed(format_args!("a count or index is {number}"))
        })
    }

    /// Where the next value's characters are, if it is a short ASCII string.
    #[inline(always)]
    fn find_ascii(&self) -> Option<Range<usize>> {
        let (text, rest) = ascii::split_short(self.input.rest())?;
        let end = self.input.body().len() - rest.len();
        is_ascii(text).then_some(end - text.len()..end)
    }

    /// Takes the next value if it is such a string.
    #[inline]
    fn short_ascii(&mut self) -> Option<Text> {
        let range = self.find_ascii()?;
        self.input.advance(range.end - self.input.position());
        Some(Text::from_utf8(self.input.body().slice(range)))
    }

    /// The same for a child, which needs no view of its own.
    #[inline(always)]
    fn ascii_slot(&mut self) -> Option<Slot> {
        let range = self.find_ascii()?;
        let slot = Slot::ascii(range.start, range.len())?;
        self.input.advance(range.end - self.input.position());
        self.nodes.share(self.input.body());
        Some(slot)
    }

    fn string(&mut self, tag: u8) -> Result<Text> {
        let encoded = if tag == STRING.more {
            self.joined(&STRING, Self::string_chunk)?
        } else {
            let units = self.chunk_length(tag, &STRING)?;
            self.string_chunk(units)?
        };
        self.input.decode(&encoded, &mut self.nodes.memory)
    }

    fn string_chunk(&mut self, units: usize) -> Result<Bytes> {
        let rest = self.input.rest();
        if rest.get(..units).is_some_and(<[u8]>::is_ascii) {
            return self.input.view(units);
        }
        let mut len = 0;
        for _ in 0..units {
            len += match rest.get(len) {
                Some(0x00..0x80) => 1,
                Some(0xc0..0xe0) => 2,
                Some(0xe0..0xf0) => 3,
                Some(_) => {
                    return Err(self
                        .input
                        .malformed("a string is not UTF-8 of 16-bit units"));
                }
                None => return Err(self.input.truncated()),
            };
        }
        self.input.view(len)
    }

    fn binary(&mut self, tag: u8) -> Result<Bytes> {
        if tag == BINARY.more {
            let joined = self.joined(&BINARY, |reader, len| reader.input.view(len))?;
            return match self.input.holds(&joined) {
                true => Ok(joined),
                false => self.nodes.memory.keep(joined),
            };
        }
        let len = self.chunk_length(tag, &BINARY)?;
        self.input.view(len)
    }

    /// Copies together a run of chunks whose first tag has been read.
    fn joined(
        &mut self,
        tags: &Chunks,
        chunk: fn(&mut Self, usize) -> Result<Bytes>,
    ) -> Result<Bytes> {
        let mut joined = Vec::new();
        let mut tag = tags.more;
        loop {
            let len = self.chunk_length(tag, tags)?;
            joined.extend_from_slice(&chunk(self, len)?);
            if tag != tags.more {
                return Ok(joined.into_boxed_slice().into());
            }
            tag = self.input.byte()?;
        }
    }

    fn chunk_length(&mut self, tag: u8, tags: &Chunks) -> Result<usize> {
        if (tags.tiny..=tags.tiny + tags.max_tiny).contains(&tag) {
            Ok(usize::from(tag - tags.tiny))
        } else if (tags.short..tags.short + 4).contains(&tag) {
            Ok(usize::from(tag - tags.short) << 8 | usize::from(self.input.byte()?))
        } else if tag == tags.last || tag == tags.more {
            self.input.u16_length()
        } else {
            Err(self.unexpected(
                tag,
                if tags.last == STRING.last {
                    "a string"
                } else {
                    "a binary"
                },
            ))
        }
    }

    fn unexpected(&self, tag: u8, expected: &str) -> Error {
        self.input.malformed(format_args!(
            "expected {expected}, found Hessian tag {tag:#04x}"
        ))
    }

    fn undefined(&self, what: &str, number: usize) -> Error {
        self.input
            .malformed(format_args!("{what} {number} is not defined"))
    }
}

/// How many of a body's classes may be remembered for the next.
const MAX_REMEMBERED: usize = 32;
