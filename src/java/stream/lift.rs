//! Turning the stream forms of the JDK's classes into the numbers, lists and maps that they mean.

use std::sync::Arc;

use super::decimal::Decimal;
use crate::java::class::Class;
use crate::java::error::Result;
use crate::java::graph::{Builder, Shape, Slot};
use crate::java::input::Input;
use crate::java::{Object, Text, Value};

/// An object as the stream had it.
pub(super) struct Instance<'c> {
    pub(super) class: &'c Arc<Class>,
    pub(super) fields: Vec<Slot>,
    pub(super) extras: Vec<Extra<'c>>,
}

/// Something that the code of the class `owner` wrote after its fields.
pub(super) struct Extra<'c> {
    pub(super) owner: &'c Class,
    pub(super) is_block: bool,
    pub(super) slot: Slot,
}

pub(super) enum Lifted {
    Value(Value),
    Node(Shape, Vec<Slot>),
}

impl Instance<'_> {
    /// What the object means. One that is unknown, or not as the JDK writes it, stays an object.
    pub(super) fn lift(mut self, nodes: &Builder, input: &mut Input) -> Result<Lifted> {
        let mut others = Others { nodes, copied: 0 };
        let lifted = self
            .class
            .ancestry()
            .find_map(|layer| self.as_jdk_class(layer, &mut others));
        input.count(others.copied)?;
        Ok(lifted.unwrap_or_else(|| {
            self.fields
                .extend(self.extras.into_iter().map(|extra| extra.slot));
            Lifted::Node(Shape::Object(self.class.clone()), self.fields)
        }))
    }

    fn as_jdk_class(&self, layer: &Class, others: &mut Others<'_>) -> Option<Lifted> {
        let written = || {
            let own = self
                .extras
                .iter()
                .filter(|extra| std::ptr::eq(extra.owner, layer));
            own.filter(|extra| !extra.is_block)
                .map(|extra| extra.slot.clone())
                .collect::<Vec<_>>()
        };
        let without_last = |count: usize| {
            let mut slots = written();
            slots.truncate(slots.len().checked_sub(count)?);
            Some(slots)
        };
        match layer.name.strip_prefix("java.")? {
            "lang.Boolean" | "lang.Byte" | "lang.Character" | "lang.Short" | "lang.Integer"
            | "lang.Long" | "lang.Float" | "lang.Double" => {
                Some(Lifted::Value(self.scalar("value")?.clone()))
            }
            "util.Date" => self.date(),
            "util.UUID" => self.uuid(others),
            "math.BigDecimal" => self.decimal(others),

            "util.ArrayList"
            | "util.LinkedList"
            | "util.ArrayDeque"
            | "util.PriorityQueue"
            | "util.HashSet"
            | "util.concurrent.CopyOnWriteArrayList" => self.list(written()),
            // The comparator comes first.
            "util.TreeSet" => self.list(written().get(1..)?.to_vec()),
            // These end with nulls.
            "util.concurrent.ConcurrentLinkedQueue" | "util.concurrent.LinkedBlockingQueue" => {
                self.list(without_last(1)?)
            }
            "util.concurrent.ConcurrentHashMap" => self.map(without_last(2)?),
            "util.HashMap"
            | "util.TreeMap"
            | "util.Hashtable"
            | "util.IdentityHashMap"
            | "util.EnumMap" => self.map(written()),
            "util.Vector" => {
                let mut items = others.list(self.field("elementData")?)?;
                items.truncate(self.scalar("elementCount")?.as_i64()?.try_into().ok()?);
                self.list(items)
            }
            "util.concurrent.CopyOnWriteArraySet" => self.list(others.list(self.field("al")?)?),

            // Classes that nobody can name get the class of an ordinary collection.
            "util.Arrays$ArrayList" => list(None, others.list(self.field("a")?)?),
            "util.EnumSet$SerializationProxy" => list(SET, others.list(self.field("elements")?)?),
            "util.Collections$EmptyList" => list(None, Vec::new()),
            "util.Collections$EmptySet" => list(SET, Vec::new()),
            "util.Collections$EmptyMap" => map(None, Vec::new()),
            "util.Collections$SingletonList" => list(None, vec![self.field("element")?.clone()]),
            "util.Collections$SingletonSet" => list(SET, vec![self.field("element")?.clone()]),
            "util.Collections$SingletonMap" => map(
                None,
                vec![self.field("k")?.clone(), self.field("v")?.clone()],
            ),
            "util.Collections$UnmodifiableCollection"
            | "util.Collections$SynchronizedCollection" => others.collection(self.field("c")?),
            "util.Collections$UnmodifiableMap" | "util.Collections$SynchronizedMap" => {
                others.collection(self.field("m")?)
            }
            // What `List.of`, `Set.of` and `Map.of` make.
            "util.CollSer" => match self.scalar("tag")?.as_i64()? & 0xff {
                2 => list(SET, written()),
                3 => map(None, written()),
                _ => list(None, written()),
            },
            _ => None,
        }
    }

    fn list(&self, items: Vec<Slot>) -> Option<Lifted> {
        list(self.class_unless("java.util.ArrayList"), items)
    }

    fn map(&self, entries: Vec<Slot>) -> Option<Lifted> {
        map(self.class_unless("java.util.HashMap"), entries)
    }

    fn class_unless(&self, usual: &str) -> Option<Text> {
        (self.class.name != usual).then(|| self.class.name.clone())
    }

    fn date(&self) -> Option<Lifted> {
        let Slot::Value(Value::Bytes(block)) = &self.extras.first()?.slot else {
            return None;
        };
        // A `java.sql.Timestamp` keeps the fraction of its second apart.
        let nanos = self.scalar("nanos").and_then(Value::as_i64).unwrap_or(0);
        let millis = i64::from_be_bytes(*block.first_chunk()?).checked_add(nanos / 1_000_000)?;
        Some(Lifted::Value(Value::Date(millis)))
    }

    fn uuid(&self, others: &mut Others<'_>) -> Option<Lifted> {
        let hex = format!(
            "{:016x}{:016x}",
            self.scalar("mostSigBits")?.as_i64()?,
            self.scalar("leastSigBits")?.as_i64()?
        );
        let text = [
            &hex[..8],
            &hex[8..12],
            &hex[12..16],
            &hex[16..20],
            &hex[20..],
        ]
        .join("-");
        Some(others.text_object("java.util.UUID", text))
    }

    fn decimal(&self, others: &mut Others<'_>) -> Option<Lifted> {
        let (Shape::Object(class), fields) = others.contents(self.field("intVal")?)? else {
            return None;
        };
        let integer = Instance {
            class: &class,
            fields,
            extras: Vec::new(),
        };
        let magnitude = match integer.scalar("magnitude")? {
            Value::Bytes(bytes) if bytes.len() <= Decimal::MAX_BYTES => bytes.to_vec(),
            _ => return None,
        };
        let negative = integer.scalar("signum")?.as_i64()? < 0;
        let scale = self.scalar("scale")?.as_i64()?.try_into().ok()?;
        Some(
            others.text_object(
                "java.math.BigDecimal",
                Decimal {
                    negative,
                    magnitude,
                    scale,
                }
                .text(),
            ),
        )
    }

    fn field(&self, name: &str) -> Option<&Slot> {
        self.fields.get(self.class.position(name)?)
    }

    fn scalar(&self, name: &str) -> Option<&Value> {
        match self.field(name)? {
            Slot::Value(value) => Some(value),
            Slot::Sibling(_) => None,
        }
    }
}

/// The nodes read so far. Many objects may wrap the same one, so what is copied is counted.
struct Others<'a> {
    nodes: &'a Builder,
    copied: usize,
}

impl Others<'_> {
    fn contents(&mut self, slot: &Slot) -> Option<(Shape, Vec<Slot>)> {
        // No class of the JDK's needs a second copy, and the count is only checked afterwards.
        if self.copied > 0 {
            return None;
        }
        self.nodes
            .contents(slot)
            .inspect(|(_, slots)| self.copied += slots.len())
    }

    fn list(&mut self, slot: &Slot) -> Option<Vec<Slot>> {
        match self.contents(slot)? {
            (Shape::List(_), items) => Some(items),
            _ => None,
        }
    }

    fn collection(&mut self, slot: &Slot) -> Option<Lifted> {
        match self.contents(slot)? {
            (Shape::Object(_), _) => None,
            (shape, slots) => Some(Lifted::Node(shape, slots)),
        }
    }

    /// An object in the form that Hessian gives it.
    fn text_object(&mut self, class: &'static str, text: String) -> Lifted {
        self.copied += 4 + text.len() / size_of::<Value>();
        Lifted::Value(
            Object::new(
                Text::from_static(class),
                [(Text::from_static("value"), text)],
            )
            .into(),
        )
    }
}

fn list(class: Option<Text>, items: Vec<Slot>) -> Option<Lifted> {
    Some(Lifted::Node(Shape::List(class), items))
}

fn map(class: Option<Text>, entries: Vec<Slot>) -> Option<Lifted> {
    entries
        .len()
        .is_multiple_of(2)
        .then(|| Lifted::Node(Shape::Map(class), entries))
}

const SET: Option<Text> = Some(Text::from_static("java.util.LinkedHashSet"));
