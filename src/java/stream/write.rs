//! Writing an object stream that a JDK reads.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::{iter, mem};

use super::collections;
use super::lower::{self, Extra, Form};
use super::{ELEMENT_NAMES, FIRST_HANDLE, HEADER, flag, primitive_element, split_array_name, tag};
use crate::java::class::{Class, Field, Kind};
use crate::java::error::Result;
use crate::java::graph::Node;
use crate::java::output::{Output, References, Table};
use crate::java::text::encode_unit;
use crate::java::{Error, List, Map, Object, Position, Text, Value, from_value};

pub(in crate::java) struct Writer<'a> {
    out: Output<'a>,
    /// Where the length of the last block is, while nothing follows that block.
    open_block: Option<usize>,
    /// Whether a copied start ends in a block that lacks its last byte.
    owes_byte: bool,
    classes: Table<Arc<Class>>,
    instances: References,
    blobs: Table<Blob>,
    field_type: Option<usize>,
    next_handle: usize,
}

impl<'a> Writer<'a> {
    pub(in crate::java) fn new(mut out: Output<'a>) -> Self {
        out.put(&HEADER);
        Self {
            out,
            open_block: None,
            owes_byte: false,
            classes: Table::new(),
            instances: References::new(),
            blobs: Table::new(),
            field_type: None,
            next_handle: 0,
        }
    }

    pub(in crate::java) fn continue_from(&mut self, start: &[u8], end: Position) {
        self.out.restart_with(start);
        (self.next_handle, self.owes_byte) = (end.references as usize, end.is_in_block);
    }

    pub(in crate::java) fn write_string(&mut self, text: &str) -> Result<()> {
        let encoded = encode(text);
        let len = short_length(encoded.len())?;
        self.block(&(text.encode_utf16().count() as u32).to_be_bytes());
        self.block(&len);
        self.block(&encoded);
        self.out.check_size()
    }

    pub(in crate::java) fn write_byte(&mut self, byte: u8) {
        match mem::take(&mut self.owes_byte) {
            true => self.out.byte(byte),
            false => self.block(&[byte]),
        }
    }

    pub(in crate::java) fn write_value(&mut self, value: &Value) -> Result<()> {
        self.write_byte((!value.is_null()).into());
        if value.is_null() {
            Ok(())
        } else {
            self.value(value, 0)
        }
    }

    pub(in crate::java) fn write_string_map(
        &mut self,
        entries: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Result<()> {
        let entries = entries
            .into_iter()
            .map(|(key, value)| (Text::from(key.as_ref()), Text::from(value.as_ref())));
        self.write_value(&Map::new(entries).into())
    }

    /// Adds to the open block and corrects its length, so that the body is whole after each call.
    fn block(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let Some(length_at) = self.open_block.filter(|&at| self.out.bytes[at] < u8::MAX) else {
                self.out.put(&[tag::BLOCK, 0]);
                self.open_block = Some(self.out.bytes.len() - 1);
                continue;
            };
            let length = &mut self.out.bytes[length_at];
            let (now, later) = bytes.split_at(bytes.len().min((u8::MAX - *length).into()));
            *length += now.len() as u8;
            self.out.put(now);
            bytes = later;
        }
    }

    fn value(&mut self, value: &Value, depth: usize) -> Result<()> {
        self.open_block = None;
        let (node, blob) = (value.node(), Blob::of(value));
        let written = match &blob {
            Some(blob) => self.blobs.get(blob),
            None => node.and_then(|node| self.instances.get(node)),
        };
        if let Some(handle) = written {
            self.reference(handle);
            return self.out.check_size();
        }
        let depth = node.map_or(Ok(depth), |node| self.out.enter(node, depth))?;
        match value {
            Value::Null => self.out.byte(tag::NULL),
            Value::String(text) => self.string(text),
            Value::Bytes(bytes) => {
                self.array_header("[B".into(), None, bytes.len())?;
                self.out.put(bytes);
            }
            Value::List(list) if list.class().is_some_and(|class| class.starts_with('[')) => {
                self.array(list, depth)?
            }
            Value::Object(object) if object.is_constant() => self.constant(object)?,
            Value::Object(object) if object.layout().kind == Kind::EnumType => {
                self.out.byte(tag::CLASS);
                self.class(&lower::enum_class(&name_of(object)?))?;
                self.assign(node);
            }
            Value::List(List(node)) | Value::Map(Map(node)) => {
                let form = collections::form(node, &mut self.out)?;
                self.object(&form, Some(node), depth)?;
            }
            Value::Object(object) => self.object(&lower::object(object)?, node, depth)?,
            Value::Date(millis) => {
                self.object_header(&lower::DATE_CLASS, None)?;
                self.out.tagged(tag::BLOCK, &[8]);
                self.out.put(&millis.to_be_bytes());
                self.out.byte(tag::END);
            }
            _ => {
                let letter = value.primitive().expect("nothing else is left");
                self.object_header(lower::box_class(letter), None)?;
                self.primitive(letter, value)?;
            }
        }
        if let Some(blob) = blob {
            self.blobs.insert(blob, self.next_handle - 1);
        }
        self.out.check_size()
    }

    fn object(
        &mut self,
        Form { object, extras }: &Form,
        identity: Option<&Node>,
        depth: usize,
    ) -> Result<()> {
        self.object_header(object.layout(), identity)?;
        for layer in object
            .layout()
            .ancestry()
            .collect::<Vec<_>>()
            .into_iter()
            .rev()
        {
            for (index, field) in stream_order(layer) {
                let value = object
                    .0
                    .child(layer.inherited_fields() + index)
                    .unwrap_or_default();
                match field.primitive {
                    Some(letter) => self.primitive(letter, &value),
                    None if field.is_char_array => self.chars(&value, depth),
                    None => self.value(&value, depth),
                }
                .map_err(|error| error.in_field(&field.name))?;
            }
            if layer.has_code() {
                extras
                    .iter()
                    .try_for_each(|extra| self.extra(extra, depth))?;
                self.out.byte(tag::END);
            }
        }
        Ok(())
    }

    fn object_header(&mut self, class: &Arc<Class>, identity: Option<&Node>) -> Result<()> {
        self.out.byte(tag::OBJECT);
        self.class(class)?;
        self.assign(identity);
        Ok(())
    }

    fn extra(&mut self, extra: &Extra, depth: usize) -> Result<()> {
        match extra {
            Extra::Null => self.out.byte(tag::NULL),
            Extra::Block(bytes) => {
                self.block(bytes);
                self.open_block = None;
            }
            Extra::ChildrenOf(node, first) => {
                let per_item = if node.shape().is_map() { 2 } else { 1 };
                for (index, child) in node.children().enumerate().skip(*first) {
                    match node.block(index) {
                        Some(block) => self.block(block),
                        None => (self.value(&child, depth))
                            .map_err(|error| error.in_item((index - first) / per_item))?,
                    }
                }
                self.open_block = None;
            }
        }
        Ok(())
    }

    fn array(&mut self, list: &List, depth: usize) -> Result<()> {
        let name = array_class(list.class().unwrap_or_default());
        let (primitive, holds_char_arrays) = (primitive_element(&name), name == "[[C");
        self.array_header(name.into(), Some(&list.0), list.len())?;
        for (index, item) in list.0.children().enumerate() {
            match primitive {
                Some(letter) => self.primitive(letter, &item),
                None if holds_char_arrays => self.chars(&item, depth),
                None => self.value(&item, depth),
            }
            .map_err(|error| error.in_item(index))?;
        }
        Ok(())
    }

    /// Writes a value where a `char[]` belongs.
    fn chars(&mut self, value: &Value, depth: usize) -> Result<()> {
        let Some(units) = value.as_str().map(str::encode_utf16) else {
            return self.value(value, depth);
        };
        self.array_header("[C".into(), None, units.clone().count())?;
        units.for_each(|unit| self.out.put(&unit.to_be_bytes()));
        self.out.check_size()
    }

    fn array_header(&mut self, name: Text, identity: Option<&Node>, len: usize) -> Result<()> {
        let mut class = Class::new(name, Vec::new());
        // The JDK does not compare the UIDs of arrays.
        class.uid = Some(0);
        self.out.byte(tag::ARRAY);
        self.class(&Arc::new(class))?;
        self.assign(identity);
        self.out.put(&lower::count(len)?.to_be_bytes());
        Ok(())
    }

    fn constant(&mut self, constant: &Object) -> Result<()> {
        self.out.byte(tag::ENUM);
        self.class(&lower::enum_class(&constant.layout().name))?;
        self.assign(Some(&constant.0));
        self.string(&name_of(constant)?);
        Ok(())
    }

    /// Writes a primitive of the type `letter`. Hessian's `[short` holds ints, so it may convert.
    fn primitive(&mut self, letter: u8, value: &Value) -> Result<()> {
        // Any number of items can refer to one that is slow to convert.
        if value.node().is_some() || value.as_str().is_some_and(|it| it.len() > MAX_NUMBER_TEXT) {
            let cause = format_args!("expected a primitive, found {}", value.description());
            return Err(Error::unwritable(cause));
        }
        match letter {
            b'Z' => self.out.byte(from_value::<bool>(value)?.into()),
            b'B' => self.out.byte(from_value(value)?),
            b'C' => self.out.put(&from_value::<u16>(value)?.to_be_bytes()),
            b'S' => self.out.put(&from_value::<i16>(value)?.to_be_bytes()),
            b'I' => self.out.put(&from_value::<i32>(value)?.to_be_bytes()),
            b'J' => self.out.put(&from_value::<i64>(value)?.to_be_bytes()),
            b'F' => self.out.put(&from_value::<f32>(value)?.to_be_bytes()),
            _ => self.out.put(&from_value::<f64>(value)?.to_be_bytes()),
        }
        Ok(())
    }

    fn class(&mut self, class: &Arc<Class>) -> Result<()> {
        let levels = class.ancestry().count();
        for (level, class) in iter::successors(Some(class), |it| it.parent()).enumerate() {
            // A look-up hashes all of a class's ancestors, so the middle of a long line is written again.
            let is_shared = level == 0 || levels - level <= SHARED_ANCESTORS;
            if is_shared && let Some(handle) = self.classes.get(class) {
                self.reference(handle);
                return Ok(());
            }
            let handle = self.assign(None);
            if is_shared {
                self.classes.insert(class.clone(), handle);
            }
            self.descriptor(class)?;
        }
        self.out.byte(tag::NULL);
        Ok(())
    }

    fn descriptor(&mut self, class: &Class) -> Result<()> {
        let name = &class.name;
        let uid = class.uid.ok_or_else(|| {
            Error::unwritable(format_args!(
                "{name} needs its serialVersionUID, as in \"{name}#1\""
            ))
        })?;
        let flags = match class.kind {
            Kind::Enum => flag::SERIALIZABLE | flag::ENUM,
            Kind::Custom => flag::SERIALIZABLE | flag::WRITE_METHOD,
            Kind::External => flag::EXTERNALIZABLE | flag::BLOCK_DATA,
            _ => flag::SERIALIZABLE,
        };
        self.out.byte(tag::DESCRIPTOR);
        self.name(name)?;
        self.out.put(&uid.to_be_bytes());
        self.out.byte(flags);
        self.out.put(&short_length(class.own_fields.len())?);
        for (_, field) in stream_order(class) {
            self.out.byte(field.primitive.unwrap_or(b'L'));
            self.name(&field.name)?;
            if field.primitive.is_none() {
                self.field_type();
            }
        }
        self.out.byte(tag::END);
        Ok(())
    }

    /// The JDK checks a value against the field of its own class, not against the type stated here.
    fn field_type(&mut self) {
        match self.field_type {
            Some(handle) => self.reference(handle),
            None => {
                self.field_type = Some(self.next_handle);
                self.string("Ljava/lang/Object;");
            }
        }
    }

    fn name(&mut self, name: &str) -> Result<()> {
        let encoded = encode(name);
        self.out.put(&short_length(encoded.len())?);
        self.out.put(&encoded);
        self.out.check_size()
    }

    fn string(&mut self, text: &str) {
        let encoded = encode(text);
        match u16::try_from(encoded.len()) {
            Ok(len) => self.out.tagged(tag::STRING, &len.to_be_bytes()),
            Err(_) => self
                .out
                .tagged(tag::LONG_STRING, &(encoded.len() as u64).to_be_bytes()),
        }
        self.out.put(&encoded);
        self.assign(None);
    }

    fn assign(&mut self, identity: Option<&Node>) -> usize {
        if let Some(node) = identity {
            self.instances.insert(node, self.next_handle);
        }
        self.next_handle += 1;
        self.next_handle - 1
    }

    fn reference(&mut self, handle: usize) {
        self.out.tagged(
            tag::REFERENCE,
            &(FIRST_HANDLE + handle as u32).to_be_bytes(),
        );
    }
}

/// A long string or byte array, known by where it lies. Holding it keeps that place from reuse.
struct Blob(Value);

impl Blob {
    /// Shorter ones are not worth looking up.
    const MIN_BYTES: usize = 64;

    fn of(value: &Value) -> Option<Self> {
        (contents(value).len() >= Self::MIN_BYTES).then(|| Self(value.clone()))
    }

    /// A string and an array may be views of the same bytes.
    fn identity(&self) -> (bool, *const [u8]) {
        (self.0.as_str().is_some(), contents(&self.0))
    }
}

impl PartialEq for Blob {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Blob {}

impl Hash for Blob {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

fn contents(value: &Value) -> &[u8] {
    match value {
        Value::String(text) => text.as_bytes(),
        Value::Bytes(bytes) => bytes,
        _ => &[],
    }
}

fn name_of(object: &Object) -> Result<Text> {
    from_value(&object.get("name").unwrap_or_default())
}

/// A class's own fields with their indices, the primitive ones first.
fn stream_order(class: &Class) -> impl Iterator<Item = (usize, &Field)> {
    let group = |primitive| {
        let fields = class.own_fields.iter().enumerate();
        fields.filter(move |(_, field)| field.primitive.is_some() == primitive)
    };
    group(true).chain(group(false))
}

/// `[[I` for `[[int`.
fn array_class(list_class: &str) -> String {
    let (brackets, element) = split_array_name(list_class);
    match ELEMENT_NAMES.iter().find(|(_, name)| *name == element) {
        Some((jvm, _)) => format!("{brackets}{jvm}"),
        None => format!("{brackets}L{element};"),
    }
}

/// Java's modified UTF-8, in which NUL takes two bytes.
fn encode(text: &str) -> Cow<'_, [u8]> {
    if text.is_ascii() && !text.contains('\0') {
        return text.as_bytes().into();
    }
    let mut encoded = Vec::with_capacity(text.len());
    for unit in text.encode_utf16() {
        match unit {
            0 => encoded.extend_from_slice(&[0xc0, 0x80]),
            _ => encode_unit(unit, &mut encoded),
        }
    }
    encoded.into()
}

fn short_length(len: usize) -> Result<[u8; 2]> {
    let too_long = |_| Error::unwritable(format_args!("a length of {len} does not fit in 16 bits"));
    u16::try_from(len).map(u16::to_be_bytes).map_err(too_long)
}

const SHARED_ANCESTORS: usize = 8;
const MAX_NUMBER_TEXT: usize = 32;
