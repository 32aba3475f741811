//! Turning the objects that stand for numbers, lists and maps into what they mean.

use std::borrow::Cow;
use std::mem;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use smallvec::SmallVec;

use super::table::{JDK_NATURAL_ORDER, NATURAL_ORDER, SET};
use super::{Collection, Contents, ENUM_SET, Forms, Known, Naming, Role, sent_as};
use crate::java::class::{Class, Field};
use crate::java::error::Result;
use crate::java::graph::{Builder, Shape};
use crate::java::input::Input;
use crate::java::limits::check_name;
use crate::java::slot::Slot;
use crate::java::types::{BigDecimal, Decimal, Uuid};
use crate::java::{Text, Value};

/// An object as the body had it. The builder's memory has paid for its vectors.
pub(in crate::java) struct Instance<'c> {
    pub(in crate::java) class: Cow<'c, Arc<Class>>,
    pub(in crate::java) fields: Vec<Slot>,
    /// What the code of its classes wrote to an object stream after their fields.
    pub(in crate::java) extras: Vec<Slot>,
    /// Which class wrote which of the extras.
    pub(in crate::java) writers: SmallVec<[(&'c Text, Range<usize>); 2]>,
}

pub(in crate::java) enum Lifted {
    Value(Value),
    Node(Shape, Vec<Slot>),
}

/// What lasts from one object of a body to the next.
#[derive(Default)]
pub(in crate::java) struct Lifter {
    /// What has been copied or converted out of nodes that objects refer to, in bytes.
    expanded: usize,
    /// The class of the last `EnumSet`, which the next is likely to share.
    enum_set: Option<Text>,
}

impl Lifter {
    /// What the object means. One that is unknown, or not as the JDK writes it, stays an object.
    pub(in crate::java) fn lift(
        &mut self,
        mut instance: Instance<'_>,
        nodes: &mut Builder,
        input: &mut Input,
    ) -> Result<Lifted> {
        let mut slots = Vec::new();
        let shape = match instance.meaning(nodes) {
            Meaning::Value(value) => {
                nodes.memory.free(instance.fields);
                nodes.memory.free(instance.extras);
                return Ok(Lifted::Value(value));
            }
            Meaning::Text(class, text) => {
                // Changing base takes quadratic time, and many numbers can share their digits.
                input.count(text.len() / DIGITS_PER_ELEMENT)?;
                self.expand(text.len().pow(2) / SQUARED_DIGITS_PER_BYTE, input)?;
                let text = nodes.memory.keep_text(Text::exact(text))?;
                let slot = nodes.keep(text.into())?;
                nodes.memory.push(&mut slots, slot)?;
                Shape::Object(class.clone())
            }
            Meaning::Collection(shape, elements) => {
                self.gather(elements, &mut instance, &mut slots, nodes, input)?;
                shape
            }
            Meaning::EnumSet(class, elements) => {
                self.gather(elements, &mut instance, &mut slots, nodes, input)?;
                Shape::List(Some(self.enum_set_of(&class, nodes)?))
            }
            Meaning::Object => {
                mem::swap(&mut slots, &mut instance.fields);
                nodes.memory.reserve(&mut slots, instance.extras.len())?;
                slots.append(&mut instance.extras);
                Shape::Object(instance.class.into_owned())
            }
        };
        nodes.memory.free(instance.fields);
        nodes.memory.free(instance.extras);
        Ok(Lifted::Node(shape, slots))
    }

    fn gather(
        &mut self,
        elements: Elements,
        instance: &mut Instance<'_>,
        slots: &mut Vec<Slot>,
        nodes: &mut Builder,
        input: &mut Input,
    ) -> Result<()> {
        // Many objects may wrap the same node, so what they copy is paid for.
        let mut copy = |nodes: &mut Builder, slot, out: &mut Vec<Slot>| {
            let len = nodes.describe(slot).map_or(0, |(_, len)| len);
            input.count(len)?;
            self.expand(len * size_of::<Value>(), input)?;
            nodes.copy_children(slot, out)
        };
        match elements {
            Elements::Written(range) => {
                mem::swap(slots, &mut instance.extras);
                slots.truncate(range.end);
                slots.drain(..range.start);
                slots.retain(is_object);
            }
            Elements::Wrapped(other, len) => {
                copy(nodes, other, slots)?;
                slots.truncate(len);
            }
            Elements::Zipped(keys, values) => {
                let mut apart = Vec::new();
                copy(nodes, keys, &mut apart)?;
                copy(nodes, values, &mut apart)?;
                nodes.memory.reserve(slots, apart.len())?;
                let (keys, values) = apart.split_at(apart.len() / 2);
                slots.extend(
                    keys.iter()
                        .zip(values)
                        .flat_map(|(key, value)| [key, value]),
                );
                nodes.memory.free(apart);
            }
            Elements::Few(few) => {
                nodes.memory.reserve(slots, few.len())?;
                slots.extend(few);
            }
        }
        Ok(())
    }

    fn expand(&mut self, bytes: usize, input: &Input) -> Result<()> {
        self.expanded += bytes;
        input.limits.check_expanded(self.expanded)
    }

    fn enum_set_of(&mut self, class: &str, nodes: &mut Builder) -> Result<Text> {
        let is_same = |last: &&Text| &last[ENUM_SET.len() + 1..last.len() - 1] == class;
        if let Some(last) = self.enum_set.as_ref().filter(is_same) {
            return Ok(last.clone());
        }
        check_name(class)?;
        let name = Text::exact(format!("{ENUM_SET}<{class}>"));
        Ok(self.enum_set.insert(nodes.memory.keep_text(name)?).clone())
    }
}

/// What an object means, before anything is moved or copied for it.
enum Meaning {
    Object,
    Value(Value),
    /// An object whose one field is this text, as Hessian has it.
    Text(&'static Arc<Class>, String),
    Collection(Shape, Elements),
    EnumSet(Text, Elements),
}

enum Elements {
    /// The objects among these extras.
    Written(Range<usize>),
    /// So many of the children of another node.
    Wrapped(Slot, usize),
    /// The children of two nodes in turn.
    Zipped(Slot, Slot),
    Few(SmallVec<[Slot; 2]>),
}

impl<'c> Instance<'c> {
    pub(in crate::java) fn new(class: &'c Arc<Class>) -> Self {
        Self {
            class: Cow::Borrowed(class),
            fields: Vec::new(),
            extras: Vec::new(),
            writers: SmallVec::new(),
        }
    }

    /// The nearest of its classes that is known decides.
    fn meaning(&self, nodes: &Builder) -> Meaning {
        let as_layer = |(layer, known): (&Class, &&Known)| match &known.role {
            Role::Boxed(_) => Some(Meaning::Value(self.scalar("value", nodes)?.into_owned())),
            Role::Date => self.date(nodes),
            Role::Literal(literal) => match literal.class {
                // Hessian's form of these two is their text, which takes less room than the
                // stream's.
                BigDecimal::CLASS => self.decimal(nodes),
                Uuid::CLASS => self.uuid(nodes),
                _ => Some(Meaning::Object),
            },
            Role::Collection(row) => self.collection(row, layer, nodes),
            Role::Any | Role::String | Role::Named => None,
        };
        let meaning = (self.class.ancestry())
            .filter_map(|layer| Some((layer, sent_as(&layer.name).first()?)))
            .take(MAX_KNOWN_LAYERS)
            .find_map(as_layer);
        meaning.unwrap_or(Meaning::Object)
    }

    fn collection(&self, row: &Collection, layer: &Class, nodes: &Builder) -> Option<Meaning> {
        let (mut is_map, mut naming, mut inner) = (row.is_map, row.naming, None);
        let mut wrapped = |slot, is_map| match nodes.describe(slot)? {
            (Shape::Object(_), _) => None,
            (shape, len) => (inner.insert(shape).is_map() == is_map).then_some(len),
        };
        let elements = match row.contents? {
            Contents::Written(first, last) => self.written(layer, is_map, first, last)?,
            Contents::Tagged => {
                match self.number("tag", nodes)? & 0xff {
                    2 => naming = Naming::As(SET),
                    tag => is_map = tag == 3,
                }
                self.written(layer, is_map, 0, 0)?
            }
            Contents::Wrapped(names) => {
                let slot = self.any_field(names)?;
                Elements::Wrapped(slot, wrapped(slot, is_map)?)
            }
            Contents::Counted(array, count) => {
                let slot = self.field(array)?;
                wrapped(slot, false)?;
                Elements::Wrapped(slot, self.number(count, nodes)?.try_into().ok()?)
            }
            Contents::Zipped => {
                let (keys, values) = (self.field("keys")?, self.field("values")?);
                let is_even = wrapped(keys, false)? == wrapped(values, false)?;
                is_even.then_some(Elements::Zipped(keys, values))?
            }
            Contents::Fields(names) => {
                let slots: Option<_> = names.iter().map(|name| self.field(name)).collect();
                Elements::Few(slots?)
            }
        };
        let class = match naming {
            Naming::Plain => None,
            Naming::Usual if self.class.name == layer.name => None,
            Naming::Tree(unsorted) if !self.is_in_natural_order(layer, is_map, nodes) => {
                Some(Text::from_static(unsorted))
            }
            Naming::Own | Naming::Usual | Naming::Tree(_) => Some(self.class.name.clone()),
            Naming::As(class) => Some(Text::from_static(class)),
            Naming::Inner => inner?.class().cloned(),
            Naming::Sorted(natural, other) => {
                let order = nodes.describe(self.field("comparator")?)?.0.class()?;
                Some(Text::from_static(if *order == NATURAL_ORDER {
                    natural
                } else {
                    other
                }))
            }
            Naming::EnumSet => {
                let class = self.any_field(&["type", "elementType"])?;
                return match &*nodes.field(class, "name")? {
                    Value::String(name) => Some(Meaning::EnumSet(name.clone(), elements)),
                    _ => None,
                };
            }
        };
        Some(Meaning::Collection(
            Shape::collection(is_map, class),
            elements,
        ))
    }

    /// A `TreeMap` has its comparator in a field, and a `TreeSet` writes it first.
    fn is_in_natural_order(&self, layer: &Class, is_map: bool, nodes: &Builder) -> bool {
        let comparator = match is_map {
            true => self.fields.get(layer.inherited_fields()),
            false => self.extras.get(self.extras_of(layer).start),
        };
        let is_natural =
            |class: &Text| [NATURAL_ORDER, JDK_NATURAL_ORDER].contains(&class.as_str());
        match comparator {
            None | Some(Slot::Null) => true,
            // A comparator that holds the tree is still being read, and has no class yet.
            Some(slot) => {
                (nodes.describe(*slot).and_then(|it| it.0.class())).is_some_and(is_natural)
            }
        }
    }

    fn extras_of(&self, layer: &Class) -> Range<usize> {
        let own = self.writers.iter().find(|(by, _)| **by == layer.name);
        own.map_or(0..0, |(_, range)| range.clone())
    }

    /// The objects that `layer` wrote, less the `first` and the `last` few.
    fn written(&self, layer: &Class, is_map: bool, first: usize, last: usize) -> Option<Elements> {
        let mut range = self.extras_of(layer);
        for _ in 0..first {
            range.find(|&index| is_object(&self.extras[index]))?;
        }
        for _ in 0..last {
            range.rfind(|&index| is_object(&self.extras[index]))?;
        }
        let objects = self.extras[range.clone()]
            .iter()
            .filter(|slot| is_object(slot));
        (!is_map || objects.count().is_multiple_of(2)).then_some(Elements::Written(range))
    }

    fn date(&self, nodes: &Builder) -> Option<Meaning> {
        let Value::Bytes(block) = &*nodes.value(*self.extras.first()?)? else {
            return None;
        };
        let millis = i64::from_be_bytes(*block.first_chunk()?);
        Some(Meaning::Value(Value::Date(millis)))
    }

    fn uuid(&self, nodes: &Builder) -> Option<Meaning> {
        static CLASS: LazyLock<Arc<Class>> = LazyLock::new(|| text_class(Uuid::CLASS));
        let uuid = Uuid::from_halves(|name| self.number(name, nodes))?;
        Some(Meaning::Text(&CLASS, uuid.to_string()))
    }

    fn decimal(&self, nodes: &Builder) -> Option<Meaning> {
        static CLASS: LazyLock<Arc<Class>> = LazyLock::new(|| text_class(BigDecimal::CLASS));
        let integer = self.field("intVal")?;
        let part = |name: &str| nodes.field(integer, name).map(Cow::into_owned);
        let scale = self.number("scale", nodes)?.try_into().ok()?;
        Some(Meaning::Text(
            &CLASS,
            Decimal::from_stream(part, scale)?.text(),
        ))
    }

    fn field(&self, name: &str) -> Option<Slot> {
        self.fields.get(self.class.position(name)?).copied()
    }

    fn any_field(&self, names: &[&str]) -> Option<Slot> {
        names.iter().find_map(|name| self.field(name))
    }

    fn scalar<'n>(&self, name: &str, nodes: &'n Builder) -> Option<Cow<'n, Value>> {
        nodes.value(self.field(name)?)
    }

    fn number(&self, name: &str, nodes: &Builder) -> Option<i64> {
        self.scalar(name, nodes)?.as_i64()
    }
}

fn is_object(extra: &Slot) -> bool {
    !matches!(extra, Slot::Block(_))
}

fn text_class(name: &'static str) -> Arc<Class> {
    let fields = vec![Field::new(Text::from_static("value"))];
    Arc::new(Class::new(Text::from_static(name), fields))
}

/// How many known classes of an ancestry are tried. Each try scans all of it, and the JDK's classes need two.
const MAX_KNOWN_LAYERS: usize = 4;
const DIGITS_PER_ELEMENT: usize = 32;
const SQUARED_DIGITS_PER_BYTE: usize = 64;
