//! From a serde type to a value.

use bytes::Bytes;
use serde::ser::{self, Impossible, Serialize};

use super::layout::Layout;
use super::{DATE, HANDOFF, Handoff, SUPER, WHOLE_VALUE};
use crate::java::graph::{Draft, Node, Shape};
use crate::java::known::Literal;
use crate::java::{Error, Object, Text, Value};

/// Converts a serde type to the Java value that it stands for.
///
/// - A struct is an object, and its serde name is the class: `name`, or `name#serialVersionUID`.
///   A field renamed to `super` holds the superclass. A number or `bool` field is primitive, and
///   an `Option` of one is boxed.
/// - A unit variant is a constant of the Java enum that the Rust enum is named for. A struct
///   variant is an object of the class that the variant is named for; a newtype variant is its
///   contents.
/// - A newtype named for a Java class gives that class to the list or map inside it. Around a
///   string, it is an object with the one field `value`, which for a class such as
///   `java.time.LocalDate` is written as the instance that the string spells.
/// - A [`Value`] stays as it is.
#[inline]
pub fn to_value<T: Serialize + ?Sized>(value: &T) -> Result<Value, Error> {
    value.serialize(Serializer(None)).map(|made| made.value)
}

struct Made {
    value: Value,
    /// Whether a field that holds this cannot be primitive.
    boxed: bool,
}

#[inline]
fn bare(value: impl Into<Value>) -> Result<Made, Error> {
    Ok(Made {
        value: value.into(),
        boxed: false,
    })
}

#[inline]
fn boxed(value: impl Into<Value>) -> Result<Made, Error> {
    Ok(Made {
        value: value.into(),
        boxed: true,
    })
}

/// Holds the parent, if there is one. A string goes straight into that, and is made a null.
struct Serializer<'a>(Option<&'a mut Draft>);

/// Adds a child to `parent`, and gives the JVM's letter for it if it is primitive.
#[inline]
fn add<T: Serialize + ?Sized>(parent: &mut Draft, child: &T) -> Result<Option<u8>, Error> {
    let len = parent.len();
    let Made { value, boxed } = child.serialize(Serializer(Some(parent)))?;
    let primitive = value.primitive().filter(|_| !boxed);
    if parent.len() == len {
        parent.push(value);
    }
    Ok(primitive)
}

macro_rules! widen {
    ($($method:ident($source:ty) -> $java:ty,)*) => {$(
        #[inline]
        fn $method(self, value: $source) -> Result<Made, Error> {
            bare(<$java>::from(value))
        }
    )*};
}

impl ser::Serializer for Serializer<'_> {
    type Ok = Made;
    type Error = Error;
    type SerializeSeq = Children;
    type SerializeTuple = Children;
    type SerializeTupleStruct = Children;
    type SerializeTupleVariant = Impossible<Made, Error>;
    type SerializeMap = Children;
    type SerializeStruct = Fields;
    type SerializeStructVariant = Fields;

    widen! {
        serialize_bool(bool) -> bool,
        serialize_i8(i8) -> i8,
        serialize_i16(i16) -> i16,
        serialize_i32(i32) -> i32,
        serialize_i64(i64) -> i64,
        serialize_u16(u16) -> i32,
        serialize_u32(u32) -> i64,
        serialize_f32(f32) -> f32,
        serialize_f64(f64) -> f64,
    }

    #[inline]
    fn serialize_str(self, text: &str) -> Result<Made, Error> {
        let Some(parent) = self.0 else {
            return boxed(text);
        };
        parent.push_str(text);
        boxed(Value::Null)
    }

    fn serialize_u8(self, value: u8) -> Result<Made, Error> {
        bare(value.cast_signed())
    }

    fn serialize_u64(self, value: u64) -> Result<Made, Error> {
        let too_large = |_| Error::unwritable(format_args!("{value} does not fit a Java long"));
        bare(i64::try_from(value).map_err(too_large)?)
    }

    fn serialize_char(self, value: char) -> Result<Made, Error> {
        let too_large = |_| Error::unwritable(format_args!("{value:?} does not fit a Java char"));
        bare(Value::Char(u16::try_from(value).map_err(too_large)?))
    }

    fn serialize_bytes(self, value: &[u8]) -> Result<Made, Error> {
        boxed(Bytes::copy_from_slice(value))
    }

    #[inline]
    fn serialize_none(self) -> Result<Made, Error> {
        boxed(Value::Null)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<Made, Error> {
        boxed(value.serialize(self)?.value)
    }

    #[inline]
    fn serialize_unit(self) -> Result<Made, Error> {
        boxed(Value::Null)
    }

    fn serialize_unit_struct(self, name: &'static str) -> Result<Made, Error> {
        Fields::new(name, 0).finish()
    }

    fn serialize_unit_variant(
        self,
        name: &'static str,
        _: u32,
        variant: &'static str,
    ) -> Result<Made, Error> {
        boxed(Object::enum_constant(
            Text::from_static(name),
            Text::from_static(variant),
        ))
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        inner: &T,
    ) -> Result<Made, Error> {
        if name == WHOLE_VALUE {
            HANDOFF.set(Handoff::Wanted);
            let stand_in = inner.serialize(self);
            return match HANDOFF.take() {
                Handoff::Given(value) => boxed(value),
                _ => stand_in,
            };
        }
        if !name.contains(['.', '[']) {
            return inner.serialize(self);
        }
        let class = Text::from_static(name);
        let retyped =
            |node: &Node, shape| Node::new(shape, node.children().map(|child| child.into_owned()));
        let inner = to_value(inner)?;
        if let (Value::Long(millis), DATE) = (&inner, name) {
            return boxed(Value::Date(*millis));
        }
        if let Some(literal) = Literal::named(name) {
            let millis = inner
                .as_i64()
                .filter(|_| literal.is_millis)
                .map(|it| it.to_string());
            if let Some(text) = inner.as_str().or(millis.as_deref()) {
                return boxed(literal.parse(text).map_err(Error::into_unwritable)?);
            }
        }
        match inner {
            Value::List(list) => boxed(retyped(&list.0, Shape::List(Some(class))).into_value()),
            Value::Map(map) => boxed(retyped(&map.0, Shape::Map(Some(class))).into_value()),
            value => boxed(Object::new(class, [(Text::from_static("value"), value)])),
        }
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        _: &'static str,
        inner: &T,
    ) -> Result<Made, Error> {
        boxed(to_value(inner)?)
    }

    fn serialize_seq(self, len: Option<usize>) -> Result<Children, Error> {
        Ok(Children(Draft::with_capacity(len.unwrap_or(0))))
    }

    fn serialize_tuple(self, len: usize) -> Result<Children, Error> {
        self.serialize_seq(Some(len))
    }

    fn serialize_tuple_struct(self, _: &'static str, len: usize) -> Result<Children, Error> {
        self.serialize_seq(Some(len))
    }

    fn serialize_tuple_variant(
        self,
        name: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Self::SerializeTupleVariant, Error> {
        Err(Error::unwritable(format_args!(
            "the fields of {name}::{variant} need names in Java"
        )))
    }

    fn serialize_map(self, len: Option<usize>) -> Result<Children, Error> {
        self.serialize_seq(len.map(|len| 2 * len))
    }

    #[inline]
    fn serialize_struct(self, name: &'static str, len: usize) -> Result<Fields, Error> {
        Ok(Fields::new(name, len))
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        len: usize,
    ) -> Result<Fields, Error> {
        Ok(Fields::new(variant, len))
    }
}

/// A list's items, or a map's keys and values in turn.
struct Children(Draft);

impl Children {
    fn push<T: Serialize + ?Sized>(&mut self, child: &T, index: usize) -> Result<(), Error> {
        add(&mut self.0, child).map_err(|error| error.in_item(index))?;
        Ok(())
    }
}

macro_rules! lists {
    ($($trait:ident::$method:ident),*) => {$(
        impl ser::$trait for Children {
            type Ok = Made;
            type Error = Error;

            fn $method<T: Serialize + ?Sized>(&mut self, item: &T) -> Result<(), Error> {
                self.push(item, self.0.len())
            }

            #[inline]
            fn end(self) -> Result<Made, Error> {
                boxed(self.0.finish(Shape::List(None)).into_value())
            }
        }
    )*};
}

lists!(
    SerializeSeq::serialize_element,
    SerializeTuple::serialize_element,
    SerializeTupleStruct::serialize_field
);

impl ser::SerializeMap for Children {
    type Ok = Made;
    type Error = Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Error> {
        self.push(key, self.0.len() / 2)
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
        self.push(value, self.0.len() / 2)
    }

    #[inline]
    fn end(self) -> Result<Made, Error> {
        boxed(self.0.finish(Shape::Map(None)).into_value())
    }
}

struct Fields {
    layout: Layout,
    values: Draft,
    parent: Option<Object>,
}

impl Fields {
    #[inline]
    fn new(class: &'static str, len: usize) -> Self {
        Self {
            layout: Layout::new(class),
            values: Draft::with_capacity(len),
            parent: None,
        }
    }

    #[inline]
    fn push<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Result<(), Error> {
        if name == SUPER {
            return self.extend(to_value(value)?);
        }
        self.layout.push(name, add(&mut self.values, value)?);
        Ok(())
    }

    fn extend(&mut self, parent: Value) -> Result<(), Error> {
        let Value::Object(parent) = parent else {
            let found = parent.description();
            return Err(Error::unwritable(format_args!(
                "a superclass must be a struct, not {found}"
            )));
        };
        self.parent = Some(parent);
        Ok(())
    }

    #[inline]
    fn finish(self) -> Result<Made, Error> {
        let object = Object(self.values.finish(Shape::Object(self.layout.finish())));
        match self.parent {
            Some(parent) => boxed(object.extending(&parent)),
            None => boxed(object),
        }
    }
}

macro_rules! objects {
    ($($trait:ident),*) => {$(
        impl ser::$trait for Fields {
            type Ok = Made;
            type Error = Error;

            #[inline]
            fn serialize_field<T: Serialize + ?Sized>(
                &mut self,
                name: &'static str,
                value: &T,
            ) -> Result<(), Error> {
                self.push(name, value).map_err(|error| error.in_field(name))
            }

            #[inline]
            fn end(self) -> Result<Made, Error> {
                self.finish()
            }
        }
    )*};
}

objects!(SerializeStruct, SerializeStructVariant);
