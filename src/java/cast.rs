//! Giving untyped data, such as JSON, a declared Java type.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::Arc;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::bridge::{Date, from_value, json, to_value};
use super::class::{Class, Field};
use super::error::{Error, Result};
use super::graph::{Builder, Shape};
use super::known::{self, Known, Literal, Naming, Role, literal_of};
use super::limits::{Expansion, Limits, check_name};
use super::memory::Memory;
use super::slot::Slot;
use super::types::{BigDecimal, BigInteger};
use super::{List, Map, Object, Text, Value};

impl Value {
    /// Converts untyped data, such as parsed JSON, to a type named as in Java source: `long`,
    /// `java.time.LocalDate`, `int[]`, `java.util.List<java.lang.Long>`, `com.example.User`.
    ///
    /// For a class that is not one of the JDK's, a map gives the fields and a string names an enum
    /// constant. At any depth, a map with a `class` key becomes an object of that class, and
    /// `{"class": TYPE, "value": DATA}` casts to one of the JDK's types.
    ///
    /// Unlike [`from_value`], it takes no boolean for another type or number for a boolean. To keep
    /// the digits of JSON's numbers, use [`from_json`](super::from_json).
    ///
    /// ```
    /// # use ringwire::java::{Object, Value};
    /// let json: Value = serde_json::from_str(r#"{"name": "Bo"}"#).unwrap();
    /// assert_eq!(json.cast("a.User")?, Object::new("a.User", [("name", "Bo")]).into());
    /// # Ok::<(), ringwire::java::Error>(())
    /// ```
    pub fn cast(&self, java_type: &str) -> std::result::Result<Value, Error> {
        cast(self, java_type, false).map(|(value, _)| value)
    }
}

/// Also tells whether the value holds an object with a field whose Java type is not known.
///
/// A provider converts the fields of a `generic` call, so numbers there can keep all their digits.
pub(super) fn cast(value: &Value, java_type: &str, generic: bool) -> Result<(Value, bool)> {
    let mut cast = Cast {
        expansion: Expansion::default(),
        nodes: Builder::new(Memory::new(&Limits::default())),
        stack: Vec::new(),
        path: "$".into(),
        places: HashMap::new(),
        generic,
        has_untyped_field: false,
    };
    let root = cast.value(value, java_type, Place::default())?;
    Ok((cast.nodes.seal(root, true)?, cast.has_untyped_field))
}

struct Cast {
    expansion: Expansion,
    nodes: Builder,
    stack: Vec<Slot>,
    /// Where the current value is, as a `$ref` would say it.
    path: String,
    /// The node at each path so far.
    places: HashMap<String, Slot>,
    generic: bool,
    has_untyped_field: bool,
}

#[derive(Clone, Copy, Default)]
struct Place {
    depth: usize,
    /// Whether only the peer's class says what type belongs here.
    in_field: bool,
}

impl Cast {
    fn value(&mut self, value: &Value, java_type: &str, place: Place) -> Result<Slot> {
        let inside = Place {
            depth: self.expansion.visit(value, place.depth)?,
            ..place
        };
        check_name(java_type)?;
        let declared = Type::parse(java_type);
        if let Value::Map(map) = value {
            if let Some(path) = json::reference_in(map) {
                let unknown = || Error::mismatch(format_args!("nothing came before at {path}"));
                return self.places.get(path).copied().ok_or_else(unknown);
            }
            if let Some((class, inner)) = declared.stated_in(map) {
                let class = declared.narrowed_to(&Type::parse(class))?;
                // A bare `java.util.List` says what the field is, but not what it holds.
                let in_field = place.in_field
                    && Type::parse(&class).is_bare()
                    && inner.as_object().is_none()
                    && inner.node().is_some();
                return self.value(&inner, &class, Place { in_field, ..inside });
            }
        }
        if let Some((shape, item)) = declared.list().filter(|_| value.as_list().is_some()) {
            self.has_untyped_field |= place.in_field;
            return self.list(value, shape, item, inside);
        }
        match (value, declared.map()) {
            (Value::Map(map), _) if declared.takes_fields(map) => {
                self.object(map, &declared, inside)
            }
            (Value::Map(_) | Value::List(_), Some(shape)) => {
                self.has_untyped_field |= place.in_field;
                self.map(value, shape, declared.arguments, inside)
            }
            _ => {
                let is_plain = matches!(value, Value::Null | Value::Bool(_));
                self.has_untyped_field |= place.in_field && !is_plain;
                let leaf = declared.leaf(value, self.generic && place.in_field)?;
                self.nodes.keep(leaf)
            }
        }
    }

    fn list(&mut self, list: &Value, shape: Shape, item_type: &str, place: Place) -> Result<Slot> {
        let (number, first) = self.begin()?;
        for (index, item) in list.as_list().into_iter().flat_map(List::iter).enumerate() {
            self.child(&Value::Long(index as i64), &item, item_type, place)?;
        }
        self.nodes.complete(number, shape, &mut self.stack, first)
    }

    /// The entries may be given as a list of pairs, for keys that JSON cannot have.
    fn map(&mut self, map: &Value, shape: Shape, types: [&str; 2], place: Place) -> Result<Slot> {
        let (number, first) = self.begin()?;
        for (key, value) in map.as_map().into_iter().flat_map(Map::iter) {
            let step = key
                .as_i64()
                .map_or(key.clone(), |key| key.to_string().into());
            self.child(&step, &key, types[0], place)?;
            self.child(&step, &value, types[1], place)?;
        }
        for (index, pair) in map.as_list().into_iter().flat_map(List::iter).enumerate() {
            let Some(pair) = pair.as_list().filter(|pair| pair.len() == 2) else {
                return Err(mismatch("a key and its value", &pair).in_item(index));
            };
            self.under(&Value::Long(index as i64), |cast| {
                let mut halves = (0_i64..).zip(pair.iter()).zip(types);
                halves
                    .try_for_each(|((at, half), class)| cast.child(&at.into(), &half, class, place))
            })?;
        }
        self.nodes.complete(number, shape, &mut self.stack, first)
    }

    fn object(&mut self, map: &Map, declared: &Type<'_>, place: Place) -> Result<Slot> {
        let class = map.get_str(json::CLASS).unwrap_or(declared.class);
        check_name(class)?;
        if Type::parse(class)
            .known
            .is_some_and(|known| !matches!(known.role, Role::Named | Role::Any))
        {
            return Err(Error::mismatch(format_args!(
                "{class} is not made of fields; give it as {{\"class\": \"{class}\", \"value\": …}}"
            )));
        }
        // A generic call sends the JDK's objects as they are.
        let in_field = !class.starts_with("java.");
        let ((number, first), mut fields) = (self.begin()?, Vec::new());
        for (key, value) in map.iter() {
            let name = from_value::<Text>(&key)?;
            if name == json::WRITTEN {
                let cause = format_args!("{class} has a stream form of its own");
                return Err(Error::unwritable(cause));
            }
            if name != json::CLASS {
                self.child(
                    &name.clone().into(),
                    &value,
                    ANY,
                    Place { in_field, ..place },
                )?;
                fields.push(Field::new(
                    name.view(name.trim_start_matches(json::SHADOWED)),
                ));
            }
        }
        let shape = Shape::Object(Arc::new(Class::declared(&class.into(), fields)));
        self.nodes.complete(number, shape, &mut self.stack, first)
    }

    /// Starts a node, and gives its number and where its children will be on the stack.
    fn begin(&mut self) -> Result<(usize, usize)> {
        self.expansion.spend(self.path.len())?;
        let number = self.nodes.begin()?;
        self.places
            .insert(self.path.clone(), Slot::Sibling(number as u32));
        Ok((number, self.stack.len()))
    }

    fn child(&mut self, step: &Value, value: &Value, java_type: &str, place: Place) -> Result<()> {
        let slot = self.under(step, |cast| cast.value(value, java_type, place))?;
        self.nodes.memory.push(&mut self.stack, slot)
    }

    /// Does `work` one step further down the path: under a name or an index.
    fn under<T>(&mut self, step: &Value, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let len = self.path.len();
        json::spell_step(step, &mut self.path);
        let result = work(self);
        self.path.truncate(len);
        result.map_err(|error| match step.as_i64() {
            Some(index) => error.in_item(index as usize),
            None => error.in_field(step.as_str().unwrap_or("?")),
        })
    }
}

/// A type as Java source spells it.
struct Type<'a> {
    spelled: &'a str,
    /// Without its type arguments.
    class: &'a str,
    /// Each `Object` when not given.
    arguments: [&'a str; 2],
    /// For an array, the type of its elements.
    element: Option<&'a str>,
    known: Option<&'static Known>,
}

impl<'a> Type<'a> {
    fn parse(spelled: &'a str) -> Self {
        let spelled = match spelled.trim() {
            "?" => ANY,
            other => ["? extends ", "? super "]
                .iter()
                .fold(other, |rest, bound| {
                    rest.strip_prefix(bound).unwrap_or(rest)
                }),
        };
        let element = spelled.strip_suffix("[]").or(spelled.strip_suffix("..."));
        let generic = spelled
            .strip_suffix('>')
            .and_then(|rest| rest.split_once('<'));
        let (class, arguments) = generic.unwrap_or((spelled, ANY));
        let mut open = 0;
        let top_level_comma = |char| {
            open += i32::from(char == '<') - i32::from(char == '>');
            char == ',' && open == 0
        };
        let (first, second) = arguments
            .split_once(top_level_comma)
            .unwrap_or((arguments, ANY));
        Self {
            spelled,
            class,
            arguments: [first, second],
            element: element.map(str::trim_end),
            known: element.is_none().then(|| known::declared(class)).flatten(),
        }
    }

    fn role(&self) -> Option<&'static Role> {
        self.known.map(|known| &known.role)
    }

    fn is_any(&self) -> bool {
        matches!(self.role(), Some(Role::Any))
    }

    /// The type and the data of `{"class": TYPE, "value": DATA}`. For any other class than the
    /// JDK's, that is an object with the field `value`. So it is for a declared map, unless it
    /// holds pairs.
    fn stated_in(&self, map: &'a Map) -> Option<(&'a str, Value)> {
        let class = map.get_str(json::CLASS).filter(|_| map.len() == 2)?;
        check_name(class).ok()?;
        let (stated, data) = (Type::parse(class), map.get(json::VALUE)?);
        let is_ours = stated.known.is_some()
            || stated.element.is_some()
            || stated.list().is_some()
            || stated.map().is_some();
        if self.is_any() || self.map().is_none() {
            return is_ours.then_some((class, data));
        }
        // The declared type may say more of the keys and values than the stated one.
        let holds_pairs = stated.map().is_some() && data.as_list().is_some();
        holds_pairs.then_some((self.spelled, data))
    }

    /// Whether it says nothing of what it holds.
    fn is_bare(&self) -> bool {
        self.element.is_none() && self.arguments == [ANY; 2]
    }

    /// The type of data that states its own where this one is declared. It keeps what either says.
    fn narrowed_to(&self, stated: &Self) -> Result<String> {
        let [own, other] = [self, stated].map(|of| of.known.map_or(of.class, |known| known.name));
        let is_list = stated.list().is_some() && !stated.is_any();
        match self.role() {
            Some(Role::Collection(_)) if is_list && stated.is_bare() => {
                Ok(format!("{}<{}>", stated.class, self.arguments[0]))
            }
            Some(Role::Collection(_)) if is_list => Ok(stated.spelled.into()),
            None | Some(Role::Any) => Ok(stated.spelled.into()),
            _ if own == other => Ok(self.spelled.into()),
            _ if known::SUBTYPES.contains(&(other, own)) => Ok(stated.spelled.into()),
            _ => Err(Error::mismatch(format_args!(
                "expected {}, found the class {}",
                self.spelled, stated.spelled
            ))),
        }
    }

    /// The shape of a list of this type, and the type of its items.
    fn list(&self) -> Option<(Shape, &'a str)> {
        match self.element {
            Some("byte") => None,
            Some(element) => Some((Shape::List(Some(self.hessian_name().into())), element)),
            None => Some((self.collection(false)?, self.arguments[0])),
        }
    }

    fn map(&self) -> Option<Shape> {
        self.collection(true)
    }

    fn collection(&self, is_map: bool) -> Option<Shape> {
        let class = match self.role() {
            Some(Role::Any) => None,
            Some(Role::Collection(row)) if row.is_map == is_map => match row.naming {
                Naming::Plain | Naming::Usual => None,
                Naming::As(class) => Some(Text::from_static(class)),
                Naming::EnumSet if self.arguments[0] != ANY => {
                    Some(format!("{}<{}>", known::ENUM_SET, self.arguments[0].trim()).into())
                }
                _ => Some(self.class.into()),
            },
            None if self.is_unlisted_collection(is_map) => Some(self.class.into()),
            _ => return None,
        };
        Some(Shape::collection(is_map, class))
    }

    /// The JDK has more collections than are worth listing, and Hessian needs only their names.
    fn is_unlisted_collection(&self, is_map: bool) -> bool {
        let endings: &[_] = if is_map {
            &["Map"]
        } else {
            &["List", "Set", "Queue", "Deque"]
        };
        self.class.starts_with("java.util.")
            && self.class != "java.util.BitSet"
            && endings.iter().any(|ending| self.class.ends_with(ending))
    }

    /// Whether `map` gives the fields of an object.
    fn takes_fields(&self, map: &Map) -> bool {
        match self.role() {
            Some(Role::Any | Role::Named) => map.get_str(json::CLASS).is_some(),
            Some(_) => false,
            None => self.element.is_none() && self.list().is_none() && self.map().is_none(),
        }
    }

    /// Casts what has no children to cast.
    fn leaf(&self, value: &Value, keeps_digits: bool) -> Result<Value> {
        let number = json::number_text(value);
        match (self.role(), value) {
            (Some(Role::Boxed(boxed)), Value::Null) if boxed.primitive == self.class => {
                Err(mismatch(self.spelled, value))
            }
            (_, Value::Null) => Ok(Value::Null),
            (Some(Role::Any), _) => match number {
                Some(number) => untyped_number(&number, keeps_digits),
                None => Ok(value.clone()),
            },
            (Some(Role::Boxed(boxed)), _) => self.primitive(boxed.letter, value),
            (_, Value::Bool(bool)) => self.refuse(bool),
            (Some(Role::String), _) => through::<String>(value),
            (Some(Role::Date), _) => through::<Date>(value)
                .map_err(|_| mismatch("java.util.Date in milliseconds since 1970", value)),
            (Some(Role::Literal(literal)), _) => self.literal(literal, value),
            (None, _) if self.element == Some("byte") => bytes(value),
            (None, Value::String(text)) if self.element == Some("char") => {
                Ok(List::typed("[char", text.encode_utf16().map(Value::Char)).into())
            }
            (_, Value::Object(_)) if number.is_none() => Ok(value.clone()),
            (Some(Role::Named), Value::String(name)) if self.class.ends_with("Class") => {
                Ok(Object::new("java.lang.Class", [("name", name.clone())]).into())
            }
            (_, Value::String(name)) if self.may_be_enum() && Object::is_constant_name(name) => {
                Ok(Object::enum_constant(self.class, name.clone()).into())
            }
            _ => Err(mismatch(self.spelled, value)),
        }
    }

    fn primitive(&self, letter: u8, value: &Value) -> Result<Value> {
        match (letter, value) {
            (b'Z', Value::Bool(_) | Value::String(_)) => through::<bool>(value),
            (b'Z', _) => Err(mismatch(self.class, value)),
            (_, Value::Bool(bool)) => self.refuse(bool),
            (b'B' | b'S' | b'I' | b'J', Value::Double(number)) if number.fract() != 0.0 => {
                self.refuse(number)
            }
            (b'B', _) => through::<i8>(value),
            (b'S', _) => through::<i16>(value),
            (b'I', _) => through::<i32>(value),
            (b'J', _) => through::<i64>(value),
            (b'C', _) => through::<char>(value),
            (b'D', _) => through::<f64>(value),
            // By way of its text, since rounding twice can miss the nearest float.
            (_, Value::Double(number)) => through::<f32>(&format!("{number:e}").into()),
            _ => through::<f32>(value),
        }
    }

    fn literal(&self, literal: &Literal, value: &Value) -> Result<Value> {
        let text = match value {
            Value::Date(millis) if literal.is_millis => millis.to_string().into(),
            Value::List(_) | Value::Map(_) => return Err(mismatch(self.spelled, value)),
            Value::Object(object)
                if literal_of(object).is_some_and(|(of, _)| of.class == literal.class) =>
            {
                return Ok(value.clone());
            }
            _ => from_value::<Text>(value)?,
        };
        literal.parse(&text).map(Value::from)
    }

    /// The JDK's enums are listed, so that no other class of its own is ever sent as one.
    fn may_be_enum(&self) -> bool {
        let is_jdk = ["java.", "javax.", "sun."]
            .iter()
            .any(|root| self.class.starts_with(root));
        match self.role() {
            Some(role) => matches!(role, Role::Named),
            None => !is_jdk && self.element.is_none(),
        }
    }

    /// What Hessian calls this type as the element of an array: `[[int` for `int[][]`.
    fn hessian_name(&self) -> String {
        if let Some(element) = self.element {
            return format!("[{}", Type::parse(element).hessian_name());
        }
        let name = match self.known {
            Some(Known {
                role: Role::Boxed(boxed),
                ..
            }) if boxed.primitive == self.class => self.class,
            Some(known) => known.name,
            None => self.class,
        };
        let brief = match name {
            "java.lang.String" => "string",
            "java.lang.Object" => "object",
            "java.util.Date" => "date",
            other => other,
        };
        brief.into()
    }

    fn refuse(&self, shown: &dyn Debug) -> Result<Value> {
        Err(Error::mismatch(format_args!(
            "{shown:?} is no {}",
            self.class
        )))
    }
}

/// A number of JSON's that no `long` or `double` spells, where no type is declared.
fn untyped_number(text: &str, keeps_digits: bool) -> Result<Value> {
    match text {
        "-0" => Ok(0.into()),
        _ if !text.contains(['.', 'e', 'E']) => to_value(&BigInteger(text.into())),
        _ if keeps_digits => to_value(&text.parse::<BigDecimal>()?),
        _ => through::<f64>(&text.into()),
    }
}

fn bytes(value: &Value) -> Result<Value> {
    let items = value.as_list().into_iter().flat_map(List::iter);
    for (index, item) in items.enumerate() {
        // Both 255 and -1 are taken, so the range is left to the conversion.
        let checked = match item {
            Value::Null => Err(mismatch("byte", &item)),
            Value::Int(_) => continue,
            _ => Type::parse("byte").leaf(&item, false),
        };
        checked.map_err(|error| error.in_item(index))?;
    }
    through::<Bytes>(value)
}

fn through<T: Serialize + DeserializeOwned>(value: &Value) -> Result<Value> {
    to_value(&from_value::<T>(value)?)
}

fn mismatch(expected: &str, found: &Value) -> Error {
    Error::mismatch(format_args!(
        "expected {expected}, found {}",
        found.description()
    ))
}

const ANY: &str = "java.lang.Object";
