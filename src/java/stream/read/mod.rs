//! Reading an object stream as data. No class is loaded and no code of the peer's runs.

mod descriptor;

use std::sync::Arc;

use bytes::Bytes;

use super::lift::{Extra, Instance, Lifted};
use super::{FIRST_HANDLE, HEADER, tag};
use crate::java::class::{Class, Kind};
use crate::java::error::Result;
use crate::java::graph::{Builder, Shape, Slot};
use crate::java::input::{Input, room_for};
use crate::java::limits::check_name;
use crate::java::{Error, Object, Text, Value};

pub(in crate::java) struct Reader {
    pub(in crate::java) input: Input,
    started: bool,
    /// What is left of the block that Dubbo's strings and bytes are being read from.
    block_left: usize,
    handles: Vec<Handle>,
    nodes: Builder,
}

impl Reader {
    pub(in crate::java) fn new(input: Input) -> Self {
        Self {
            input,
            started: false,
            block_left: 0,
            handles: Vec::new(),
            nodes: Builder::default(),
        }
    }

    pub(in crate::java) fn is_empty(&self) -> bool {
        self.input.rest().is_empty()
    }

    /// The length in UTF-16 units, which only tells null apart, and then `writeUTF`'s form.
    pub(in crate::java) fn read_string(&mut self) -> Result<Option<Text>> {
        if i32::from_be_bytes(self.block_array()?) < 0 {
            return Ok(None);
        }
        let len = u16::from_be_bytes(self.block_array()?);
        let encoded = self.block_bytes(len.into())?;
        self.decode(&encoded).map(Some)
    }

    pub(in crate::java) fn read_byte(&mut self) -> Result<u8> {
        self.fill_block()?;
        self.block_left -= 1;
        self.input.byte()
    }

    pub(in crate::java) fn read_value(&mut self) -> Result<Value> {
        if self.read_byte()? == 0 {
            return Ok(Value::Null);
        }
        if self.block_left > 0 {
            return Err(self.input.malformed("expected an object, found block data"));
        }
        self.resets()?;
        let root = self.value(0)?;
        Ok(self.nodes.seal(root, self.is_empty()))
    }

    fn fill_block(&mut self) -> Result<()> {
        if !self.started && self.input.array()? != HEADER {
            return Err(self.input.malformed("the body is not a Java object stream"));
        }
        self.started = true;
        while self.block_left == 0 {
            self.resets()?;
            self.block_left = self.block_length()?;
        }
        Ok(())
    }

    fn block_length(&mut self) -> Result<usize> {
        match self.input.byte()? {
            tag::BLOCK => Ok(self.input.byte()?.into()),
            tag::LONG_BLOCK => self.length(),
            other => Err(self.unexpected(other, "block data")),
        }
    }

    fn block_array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut array = [0; N];
        for byte in &mut array {
            *byte = self.read_byte()?;
        }
        Ok(array)
    }

    fn block_bytes(&mut self, len: usize) -> Result<Bytes> {
        if len > self.block_left {
            return (0..len).map(|_| self.read_byte()).collect();
        }
        self.block_left -= len;
        self.input.view(len)
    }

    fn resets(&mut self) -> Result<()> {
        while self.input.skip(tag::RESET)? {
            self.handles.clear();
        }
        Ok(())
    }

    /// Reads a value that lies inside `depth` others.
    fn value(&mut self, depth: usize) -> Result<Slot> {
        if let Some(outer) = depth.checked_sub(1) {
            self.input.limits.descend(outer)?;
        }
        self.input.count(1)?;
        if let tag::DESCRIPTOR | tag::PROXY_DESCRIPTOR = self.input.peek()? {
            let class = self.class(depth)?;
            return self.class_object(&class).map(Slot::Value);
        }
        match self.input.byte()? {
            tag::OBJECT => self.object(depth),
            tag::ARRAY => self.array(depth),
            tag::ENUM => self.constant(depth),
            tag::CLASS => {
                let class = self.class(depth)?;
                let value = self.class_object(&class)?;
                Ok(self.remember(value))
            }
            other => self.leaf(other),
        }
    }

    fn leaf(&mut self, tag: u8) -> Result<Slot> {
        let len = match tag {
            tag::NULL => return Ok(Slot::Value(Value::Null)),
            tag::REFERENCE => return self.referenced_value(),
            tag::STRING => self.input.u16_length()?,
            tag::LONG_STRING => u64::from_be_bytes(self.input.array()?)
                .try_into()
                .unwrap_or(usize::MAX),
            tag::ABORTED => {
                return Err(self
                    .input
                    .malformed("the peer failed while it wrote this object"));
            }
            other => return Err(self.unexpected(other, "an object")),
        };
        let text = self.text(len)?;
        Ok(self.remember(text.into()))
    }

    fn referenced_value(&mut self) -> Result<Slot> {
        let slot = match self.referenced()? {
            Handle::Value(value) => Some(Slot::Value(value)),
            Handle::Node(number) => self.nodes.find(number),
            Handle::Class(class) => Some(Slot::Value(self.class_object(&class)?)),
            Handle::Pending => None,
        };
        slot.ok_or_else(|| {
            self.input
                .malformed("a handle is used before it has a value")
        })
    }

    fn object(&mut self, depth: usize) -> Result<Slot> {
        let class = self.class(depth)?;
        if let Kind::Enum | Kind::Array(_) = class.kind {
            return Err(self.wrong_class(&class, "an ordinary object"));
        }
        let number = self.nodes.begin();
        let handle = self.assign(Handle::Node(number));
        let mut fields = room_for(class.field_count());
        let mut extras = Vec::new();
        for layer in class.ancestry().collect::<Vec<_>>().into_iter().rev() {
            for field in &layer.own_fields {
                fields.push(self.field(field.primitive, depth + 1)?);
            }
            if let Kind::Custom | Kind::External = layer.kind {
                self.annotation(layer, &mut extras, depth + 1)?;
            }
        }
        let instance = Instance {
            class: &class,
            fields,
            extras,
        };
        Ok(match instance.lift(&self.nodes, &mut self.input)? {
            Lifted::Node(shape, slots) => self.nodes.complete(number, shape, slots),
            Lifted::Value(value) => self.settle(handle, value),
        })
    }

    fn array(&mut self, depth: usize) -> Result<Slot> {
        let class = self.class(depth)?;
        let Kind::Array(primitive) = class.kind else {
            return Err(self.wrong_class(&class, "an array"));
        };
        let len = self.length()?;
        if let Some(letter @ (b'B' | b'C')) = primitive {
            let value = if letter == b'B' {
                self.input.view(len)?.into()
            } else {
                self.chars(len)?
            };
            return Ok(self.remember(value));
        }
        let number = self.nodes.begin();
        self.assign(Handle::Node(number));
        let mut slots = room_for(len);
        for _ in 0..len {
            slots.push(self.field(primitive, depth + 1)?);
        }
        Ok(self
            .nodes
            .complete(number, Shape::List(Some(class.name.clone())), slots))
    }

    fn chars(&mut self, len: usize) -> Result<Value> {
        let bytes = self.input.view(len.saturating_mul(2))?;
        let units: Vec<_> = bytes
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u16::from_be_bytes)
            .collect();
        Ok(String::from_utf16_lossy(&units).into())
    }

    fn constant(&mut self, depth: usize) -> Result<Slot> {
        let class = self.class(depth)?;
        if class.kind != Kind::Enum {
            return Err(self.wrong_class(&class, "an enum constant"));
        }
        self.input.count(OBJECT_OF_ITS_OWN)?;
        let handle = self.assign(Handle::Pending);
        let name = self.string()?;
        Ok(self.settle(
            handle,
            Object::enum_constant(class.name.clone(), name).into(),
        ))
    }

    fn class_object(&mut self, class: &Class) -> Result<Value> {
        self.input.count(OBJECT_OF_ITS_OWN)?;
        Ok(Object::new("java.lang.Class", [("name", class.name.clone())]).into())
    }

    fn field(&mut self, primitive: Option<u8>, depth: usize) -> Result<Slot> {
        match primitive {
            Some(letter) => self.primitive(letter).map(Slot::Value),
            None => self.value(depth),
        }
    }

    fn primitive(&mut self, letter: u8) -> Result<Value> {
        let input = &mut self.input;
        input.count(1)?;
        Ok(match letter {
            b'Z' => Value::Bool(input.byte()? != 0),
            b'B' => Value::Byte(input.byte()?.cast_signed()),
            b'C' => Value::Char(u16::from_be_bytes(input.array()?)),
            b'S' => Value::Short(i16::from_be_bytes(input.array()?)),
            b'I' => Value::Int(i32::from_be_bytes(input.array()?)),
            b'J' => Value::Long(i64::from_be_bytes(input.array()?)),
            b'F' => Value::Float(f32::from_be_bytes(input.array()?)),
            b'D' => Value::Double(f64::from_be_bytes(input.array()?)),
            _ => return Err(input.malformed(format_args!("{letter:#04x} is not a type code"))),
        })
    }

    /// Reads whatever a class's own code wrote, up to the end tag.
    fn annotation<'c>(
        &mut self,
        owner: &'c Class,
        extras: &mut Vec<Extra<'c>>,
        depth: usize,
    ) -> Result<()> {
        while !self.input.skip(tag::END)? {
            let is_block = matches!(self.input.peek()?, tag::BLOCK | tag::LONG_BLOCK);
            let slot = if is_block {
                self.blocks()?
            } else {
                self.value(depth)?
            };
            extras.push(Extra {
                owner,
                is_block,
                slot,
            });
        }
        Ok(())
    }

    /// Reads a run of blocks as one, since a writer cuts them at any place.
    fn blocks(&mut self) -> Result<Slot> {
        self.input.count(1)?;
        let mut joined = Vec::new();
        while let tag::BLOCK | tag::LONG_BLOCK = self.input.peek()? {
            let len = self.block_length()?;
            joined.extend_from_slice(&self.input.view(len)?);
        }
        Ok(Slot::Value(Value::Bytes(joined.into())))
    }

    fn string(&mut self) -> Result<Text> {
        let tag = self.input.byte()?;
        match self.leaf(tag)? {
            Slot::Value(Value::String(text)) => Ok(text),
            _ => Err(self.unexpected(tag, "a string")),
        }
    }

    fn name(&mut self) -> Result<Text> {
        self.input.count(1)?;
        let len = self.input.u16_length()?;
        let name = self.text(len)?;
        check_name(&name)?;
        Ok(name)
    }

    fn text(&mut self, len: usize) -> Result<Text> {
        let encoded = self.input.view(len)?;
        self.decode(&encoded)
    }

    fn decode(&self, encoded: &Bytes) -> Result<Text> {
        Text::decode(encoded).ok_or_else(|| self.input.malformed("a string is not valid UTF-8"))
    }

    fn length(&mut self) -> Result<usize> {
        let len = i32::from_be_bytes(self.input.array()?);
        usize::try_from(len).map_err(|_| self.input.malformed(format_args!("a length is {len}")))
    }

    fn assign(&mut self, handle: Handle) -> usize {
        self.handles.push(handle);
        self.handles.len() - 1
    }

    fn remember(&mut self, value: Value) -> Slot {
        let handle = self.assign(Handle::Pending);
        self.settle(handle, value)
    }

    fn settle(&mut self, handle: usize, value: Value) -> Slot {
        self.handles[handle] = Handle::Value(value.clone());
        Slot::Value(value)
    }

    fn referenced(&mut self) -> Result<Handle> {
        let wire = u32::from_be_bytes(self.input.array()?);
        let handle = self
            .handles
            .get(wire.wrapping_sub(FIRST_HANDLE) as usize)
            .cloned();
        handle.ok_or_else(|| {
            self.input
                .malformed(format_args!("handle {wire:#x} is not defined"))
        })
    }

    fn unexpected(&self, tag: u8, expected: &str) -> Error {
        self.input.malformed(format_args!(
            "expected {expected}, found stream tag {tag:#04x}"
        ))
    }

    fn wrong_class(&self, class: &Class, role: &str) -> Error {
        self.input
            .malformed(format_args!("{} is written as {role}", class.name))
    }
}

/// What the stream may refer back to.
#[derive(Clone)]
enum Handle {
    Pending,
    Class(Arc<Class>),
    Node(usize),
    Value(Value),
}

/// What an object or class with its own allocations counts as, in elements.
const OBJECT_OF_ITS_OWN: usize = 4;
