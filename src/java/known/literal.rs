//! Classes whose instances can be spelled as text: numbers, dates and their like.

use std::fmt::Display;
use std::str::FromStr;

use super::table::COLL_SER;
use super::{Role, declared, sent_as};
use crate::java::error::Result;
use crate::java::{Error, Format, Map, Object, Text, Value};

/// A Rust type for such a class. Its text is what Java's `toString` gives, or else milliseconds.
pub(in crate::java) trait Forms: Display + FromStr<Err = Error> {
    const CLASS: &str;
    /// The class of the object that Hessian sends.
    const HESSIAN: &str = Self::CLASS;
    /// The class of the object that an object stream has.
    const STREAM: &str = Self::CLASS;
    /// Whether the text counts milliseconds since 1970.
    const IS_MILLIS: bool = false;
    /// Whether Hessian sends the text itself, in the one field `value`.
    const IS_TEXT_IN_HESSIAN: bool = false;

    fn from_hessian(object: &Object) -> Option<Self>;
    fn to_hessian(&self) -> Result<Object>;
    fn from_stream(object: &Object) -> Option<Self>;
    fn to_stream(&self) -> Result<Object>;

    /// Dubbo leaves numbers and dates as they are in a generic reply, so those need none.
    fn from_getters(_: &Getters) -> Option<Self> {
        None
    }
}

/// What a generic reply makes of an object: a map of its class and of what each getter gave.
pub(in crate::java) struct Getters(Map);

impl Getters {
    pub(in crate::java) fn of(value: &Value) -> Option<Self> {
        let map = value.as_map().filter(|map| map.len() <= MAX_FIELDS)?;
        Some(Self(map.clone()))
    }

    pub(in crate::java) fn get(&self, name: &str) -> Option<Value> {
        self.0.get(name)
    }
}

/// [`Forms`] without the type.
///
/// Beside its form in each format, an instance has a neutral one: an object of the class itself
/// with its text in the one field `value`.
pub(in crate::java) struct Literal {
    pub(in crate::java) class: &'static str,
    pub(super) hessian: &'static str,
    pub(super) stream: &'static str,
    pub(in crate::java) is_millis: bool,
    is_text_in_hessian: bool,
    normalize: fn(&str) -> Result<String>,
    read: fn(&Object, Format) -> Option<String>,
    gather: fn(&Getters) -> Option<String>,
    write: fn(&str, Format) -> Result<Object>,
}

impl Literal {
    pub(super) const fn of<T: Forms>() -> Self {
        Self {
            class: T::CLASS,
            hessian: T::HESSIAN,
            stream: T::STREAM,
            is_millis: T::IS_MILLIS,
            is_text_in_hessian: T::IS_TEXT_IN_HESSIAN,
            normalize: |text| Ok(text.parse::<T>()?.to_string()),
            read: |object, format| {
                let read = match format {
                    Format::Hessian2 => T::from_hessian(object),
                    Format::ObjectStream => T::from_stream(object),
                };
                Some(read?.to_string())
            },
            gather: |getters| Some(T::from_getters(getters)?.to_string()),
            write: |text, format| match format {
                Format::Hessian2 => text.parse::<T>()?.to_hessian(),
                Format::ObjectStream => text.parse::<T>()?.to_stream(),
            },
        }
    }

    pub(in crate::java) fn named(class: &str) -> Option<&'static Self> {
        match &declared(class)?.role {
            Role::Literal(literal) => Some(literal),
            _ => None,
        }
    }

    /// The neutral form of the instance that `text` spells.
    pub(in crate::java) fn parse(&self, text: &str) -> Result<Object> {
        let field = (Text::from_static("value"), (self.normalize)(text)?);
        Ok(Object::new(Text::from_static(self.class), [field]))
    }

    /// The text, as a number if it is one that JSON and serde have.
    pub(in crate::java) fn scalar(&self, text: Text) -> Value {
        let millis = self.is_millis.then(|| text.parse().ok()).flatten();
        millis.map_or(Value::String(text), Value::Long)
    }

    /// What `object` has to be written as in `format`, unless it is that already.
    #[inline]
    pub(in crate::java) fn convert(object: &Object, format: Format) -> Result<Option<Object>> {
        let Some(first) = rows(object.class()).next() else {
            return Ok(None);
        };
        let origin = first.origin(object);
        if origin.or(first.is_text_in_hessian.then_some(Format::Hessian2)) == Some(format) {
            return Ok(None);
        }
        let Some((literal, text)) = literal_of(object) else {
            // Java would read the fields of the wrong form as an empty instance.
            return Err(Error::unwritable(format_args!(
                "a {} is too long or not as the JDK makes it, so only its own format can carry it",
                object.class()
            )));
        };
        let converted = (literal.write)(&text, format);
        converted.map(Some).map_err(Error::into_unwritable)
    }

    /// Fails for an object that lost its data before it was sent.
    #[inline]
    pub(in crate::java) fn check_whole(object: &Object) -> Result<()> {
        match object.class() == COLL_SER && object.layout().uid.is_none() {
            true => Err(Error::mismatch(
                "the peer's hessian-lite 3 sent a List.of, Set.of or Map.of without its elements",
            )),
            false => Ok(()),
        }
    }

    /// The format whose form this is, or none for the neutral one.
    fn origin(&self, object: &Object) -> Option<Format> {
        if self.neutral_text(object).is_some() {
            return None;
        }
        match object.class() == self.stream && object.layout().uid.is_some() {
            true => Some(Format::ObjectStream),
            false => Some(Format::Hessian2),
        }
    }

    fn neutral_text(&self, object: &Object) -> Option<Text> {
        let is_alone = object.class() == self.class && object.layout().field_count() == 1;
        // Milliseconds are parsed for each reference to them, and a stream's objects can share one
        // string. Only the small result is paid for, so padding would take unbounded time.
        let is_reparsed = self.is_millis || object.layout().uid.is_some();
        match is_alone.then(|| object.get("value"))?? {
            Value::String(text) if !is_reparsed || text.len() <= MAX_REPARSED_BYTES => Some(text),
            _ => None,
        }
    }
}

/// The class that `object` is an instance of and its text, whichever form it has.
#[inline]
pub(in crate::java) fn literal_of(object: &Object) -> Option<(&'static Literal, Text)> {
    rows(object.class()).find_map(|literal| {
        let text = match literal.origin(object) {
            Some(format) => (literal.read)(object, format)?.into(),
            None => literal.neutral_text(object)?,
        };
        Some((literal, text))
    })
}

/// Like [`literal_of`], and also for the map that a generic reply has in the object's place.
pub(in crate::java) fn literal_in(value: &Value) -> Option<(&'static Literal, Text)> {
    if let Value::Object(object) = value {
        return literal_of(object);
    }
    let getters = Getters::of(value)?;
    let literal = rows(getters.0.get_str("class")?).next()?;
    Some((literal, (literal.gather)(&getters)?.into()))
}

/// A field of one of these objects. None has many, and a search among many would cost unpaid time.
pub(in crate::java) fn field(object: &Object, name: &str) -> Option<Value> {
    (object.layout().field_count() <= MAX_FIELDS).then(|| object.get(name))?
}

#[inline(always)]
fn rows(class: &str) -> impl Iterator<Item = &'static Literal> + use<> {
    let rows = sent_as(class).iter();
    rows.filter_map(|known| match &known.role {
        Role::Literal(literal) => Some(literal),
        _ => None,
    })
}

const MAX_FIELDS: usize = 32;
const MAX_REPARSED_BYTES: usize = 64;
