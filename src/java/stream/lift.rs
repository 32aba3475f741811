//! Turning the stream forms of the JDK's classes into the numbers, lists and maps that they mean.

use std::borrow::Cow;
use std::mem;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use smallvec::SmallVec;

use super::decimal::Decimal;
use crate::java::class::{Class, Field};
use crate::java::error::Result;
use crate::java::graph::{Builder, Shape};
use crate::java::input::Input;
use crate::java::slot::Slot;
use crate::java::{Text, Value};

/// An object as the stream had it. The builder's memory has paid for its vectors.
pub(super) struct Instance<'c> {
    class: &'c Arc<Class>,
    pub(super) fields: Vec<Slot>,
    /// What the code of its classes wrote after their fields.
    pub(super) extras: Vec<Slot>,
    /// Which class wrote which of the extras.
    pub(super) writers: SmallVec<[(&'c Class, Range<usize>); 2]>,
}

pub(super) enum Lifted {
    Value(Value),
    Node(Shape, Vec<Slot>),
}

/// What an object means, before anything is moved or copied for it.
enum Meaning {
    Value(Value),
    /// An object whose one field is this text, as Hessian has it.
    Text(&'static Arc<Class>, String),
    /// The objects among these extras.
    Written(Shape, Range<usize>),
    /// So many of the children of another node.
    Wrapped(Shape, Slot, usize),
    Few(Shape, SmallVec<[Slot; 2]>),
}

impl<'c> Instance<'c> {
    pub(super) fn new(class: &'c Arc<Class>) -> Self {
        Self {
            class,
            fields: Vec::new(),
            extras: Vec::new(),
            writers: SmallVec::new(),
        }
    }

    /// What the object means. One that is unknown, or not as the JDK writes it, stays an object.
    pub(super) fn lift(
        mut self,
        nodes: &mut Builder,
        input: &mut Input,
        copied: &mut usize,
    ) -> Result<Lifted> {
        // Many objects may wrap the same node, so what they copy is paid for.
        let mut copy = |nodes: &mut Builder, slot, out: &mut Vec<Slot>| {
            let len = nodes.describe(slot).map_or(0, |(_, len)| len);
            *copied += len;
            input.count(len)?;
            input.limits.check_expanded(*copied * size_of::<Value>())?;
            nodes.copy_children(slot, out)
        };
        let mut slots = Vec::new();
        if self.class.name == "java.math.BigDecimal"
            && let Some(integer) = self.field("intVal")
        {
            copy(nodes, integer, &mut slots)?;
        }
        let mut ancestry = self.class.ancestry();
        let meaning = ancestry.find_map(|layer| self.as_jdk_class(layer, nodes, &slots));
        slots.clear();
        let shape = match meaning {
            Some(Meaning::Value(value)) => {
                for spent in [slots, self.fields, self.extras] {
                    nodes.memory.free(spent);
                }
                return Ok(Lifted::Value(value));
            }
            Some(Meaning::Text(class, text)) => {
                nodes.memory.allocate_copy(text.len())?;
                let slot = nodes.keep(Text::exact(text).into())?;
                nodes.memory.push(&mut slots, slot)?;
                Shape::Object(class.clone())
            }
            Some(Meaning::Written(shape, range)) => {
                mem::swap(&mut slots, &mut self.extras);
                slots.truncate(range.end);
                slots.drain(..range.start);
                slots.retain(is_object);
                shape
            }
            Some(Meaning::Wrapped(shape, other, len)) => {
                copy(nodes, other, &mut slots)?;
                slots.truncate(len);
                shape
            }
            Some(Meaning::Few(shape, few)) => {
                nodes.memory.reserve(&mut slots, few.len())?;
                slots.extend(few);
                shape
            }
            None => {
                mem::swap(&mut slots, &mut self.fields);
                nodes.memory.reserve(&mut slots, self.extras.len())?;
                slots.append(&mut self.extras);
                Shape::Object(self.class.clone())
            }
        };
        nodes.memory.free(self.fields);
        nodes.memory.free(self.extras);
        Ok(Lifted::Node(shape, slots))
    }

    fn as_jdk_class(&self, layer: &Class, nodes: &Builder, integer: &[Slot]) -> Option<Meaning> {
        let written = |shape, first, last| self.written(layer, shape, first, last);
        let list = || Shape::List(self.class_unless("java.util.ArrayList"));
        let map = || Shape::Map(self.class_unless("java.util.HashMap"));
        let few = |shape, names: &[&str]| {
            let slots: Option<_> = names.iter().map(|name| self.field(name)).collect();
            Some(Meaning::Few(shape, slots?))
        };
        let wrapped = |shape, name, len| match nodes.describe(self.field(name)?)? {
            (Shape::List(_), _) => Some(Meaning::Wrapped(shape, self.field(name)?, len)),
            _ => None,
        };
        let same_as = |name| match nodes.describe(self.field(name)?)? {
            (Shape::Object(_), _) => None,
            (shape, len) => Some(Meaning::Wrapped(shape.clone(), self.field(name)?, len)),
        };
        match layer.name.strip_prefix("java.")? {
            "lang.Boolean" | "lang.Byte" | "lang.Character" | "lang.Short" | "lang.Integer"
            | "lang.Long" | "lang.Float" | "lang.Double" => {
                Some(Meaning::Value(self.scalar("value", nodes)?.into_owned()))
            }
            "util.Date" => self.date(nodes),
            "util.UUID" => self.uuid(nodes),
            "math.BigDecimal" => self.decimal(nodes, integer),

            "util.ArrayList"
            | "util.LinkedList"
            | "util.ArrayDeque"
            | "util.PriorityQueue"
            | "util.HashSet"
            | "util.concurrent.CopyOnWriteArrayList" => written(list(), 0, 0),
            // The comparator comes first.
            "util.TreeSet" => written(list(), 1, 0),
            // These end with nulls.
            "util.concurrent.ConcurrentLinkedQueue" | "util.concurrent.LinkedBlockingQueue" => {
                written(list(), 0, 1)
            }
            "util.concurrent.ConcurrentHashMap" => written(map(), 0, 2),
            "util.HashMap"
            | "util.TreeMap"
            | "util.Hashtable"
            | "util.IdentityHashMap"
            | "util.EnumMap" => written(map(), 0, 0),
            "util.Vector" => {
                let len = self.number("elementCount", nodes)?.try_into().ok()?;
                wrapped(list(), "elementData", len)
            }
            "util.concurrent.CopyOnWriteArraySet" => wrapped(list(), "al", usize::MAX),

            // Classes that nobody can name get the class of an ordinary collection.
            "util.Arrays$ArrayList" => wrapped(Shape::List(None), "a", usize::MAX),
            "util.EnumSet$SerializationProxy" => wrapped(SET, "elements", usize::MAX),
            "util.Collections$EmptyList" => few(Shape::List(None), &[]),
            "util.Collections$EmptySet" => few(SET, &[]),
            "util.Collections$EmptyMap" => few(Shape::Map(None), &[]),
            "util.Collections$SingletonList" => few(Shape::List(None), &["element"]),
            "util.Collections$SingletonSet" => few(SET, &["element"]),
            "util.Collections$SingletonMap" => few(Shape::Map(None), &["k", "v"]),
            "util.Collections$UnmodifiableCollection"
            | "util.Collections$SynchronizedCollection" => same_as("c"),
            "util.Collections$UnmodifiableMap" | "util.Collections$SynchronizedMap" => same_as("m"),
            // What `List.of`, `Set.of` and `Map.of` make.
            "util.CollSer" => match self.number("tag", nodes)? & 0xff {
                2 => written(SET, 0, 0),
                3 => written(Shape::Map(None), 0, 0),
                _ => written(Shape::List(None), 0, 0),
            },
            _ => None,
        }
    }

    /// The objects that `layer` wrote, less the `first` and the `last` few.
    fn written(&self, layer: &Class, shape: Shape, first: usize, last: usize) -> Option<Meaning> {
        let own = self.writers.iter().find(|(by, _)| std::ptr::eq(*by, layer));
        let mut range = own.map_or(0..0, |(_, range)| range.clone());
        for _ in 0..first {
            range.find(|&index| is_object(&self.extras[index]))?;
        }
        for _ in 0..last {
            range.rfind(|&index| is_object(&self.extras[index]))?;
        }
        let objects = self.extras[range.clone()]
            .iter()
            .filter(|slot| is_object(slot));
        let whole = matches!(shape, Shape::List(_)) || objects.count().is_multiple_of(2);
        whole.then_some(Meaning::Written(shape, range))
    }

    fn class_unless(&self, usual: &str) -> Option<Text> {
        (self.class.name != usual).then(|| self.class.name.clone())
    }

    fn date(&self, nodes: &Builder) -> Option<Meaning> {
        let Value::Bytes(block) = &*nodes.value(*self.extras.first()?)? else {
            return None;
        };
        // A `java.sql.Timestamp` keeps the fraction of its second apart.
        let nanos = self.number("nanos", nodes).unwrap_or(0);
        let millis = i64::from_be_bytes(*block.first_chunk()?).checked_add(nanos / 1_000_000)?;
        Some(Meaning::Value(Value::Date(millis)))
    }

    fn uuid(&self, nodes: &Builder) -> Option<Meaning> {
        static UUID: LazyLock<Arc<Class>> = LazyLock::new(|| text_class("java.util.UUID"));
        let high = self.number("mostSigBits", nodes)?;
        let mut text = format!("{high:016x}{:016x}", self.number("leastSigBits", nodes)?);
        for place in [20, 16, 12, 8] {
            text.insert(place, '-');
        }
        Some(Meaning::Text(&UUID, text))
    }

    fn decimal(&self, nodes: &Builder, integer: &[Slot]) -> Option<Meaning> {
        static DECIMAL: LazyLock<Arc<Class>> = LazyLock::new(|| text_class("java.math.BigDecimal"));
        let (Shape::Object(class), _) = nodes.describe(self.field("intVal")?)? else {
            return None;
        };
        let part = |name| nodes.value(*integer.get(class.position(name)?)?);
        let magnitude = match &*part("magnitude")? {
            Value::Bytes(bytes) if bytes.len() <= Decimal::MAX_BYTES => bytes.to_vec(),
            _ => return None,
        };
        let decimal = Decimal {
            negative: part("signum")?.as_i64()? < 0,
            magnitude,
            scale: self.number("scale", nodes)?.try_into().ok()?,
        };
        Some(Meaning::Text(&DECIMAL, decimal.text()))
    }

    fn field(&self, name: &str) -> Option<Slot> {
        self.fields.get(self.class.position(name)?).copied()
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

const SET: Shape = Shape::List(Some(Text::from_static("java.util.LinkedHashSet")));
