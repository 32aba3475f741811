//! The stream forms of numbers, dates, lists and maps: objects of the JDK's classes.

use std::sync::Arc;

use bytes::Bytes;

use super::decimal::Decimal;
use crate::java::class::{Class, Field, Kind};
use crate::java::error::Result;
use crate::java::graph::Node;
use crate::java::{Error, List, Map, Object, Text, Value};

/// An object as the stream will have it.
pub(super) struct Form {
    pub(super) object: Object,
    /// What its `writeObject` would add.
    pub(super) extras: Vec<Extra>,
}

pub(super) enum Extra {
    Null,
    Block(Vec<u8>),
    ChildrenOf(Node),
}

pub(super) fn boxed(value: &Value) -> Form {
    let class = match value {
        Value::Bool(_) => "java.lang.Boolean#-3665804199014368530",
        Value::Char(_) => "java.lang.Character#3786198910865385080",
        Value::Byte(_) => "java.lang.Byte#-7183698231559129828",
        Value::Short(_) => "java.lang.Short#7515723908773894738",
        Value::Int(_) => "java.lang.Integer#1360826667806852920",
        Value::Long(_) => "java.lang.Long#4290774380558885855",
        Value::Float(_) => "java.lang.Float#-2671257302660747028",
        _ => "java.lang.Double#-9172774392245257468",
    };
    let mut object = jdk(class, Kind::Plain, [("value", value.clone())]);
    if !matches!(value, Value::Bool(_) | Value::Char(_)) {
        object = object.extending(&number());
    }
    Form {
        object,
        extras: Vec::new(),
    }
}

pub(super) fn date(millis: i64) -> Form {
    let object = jdk("java.util.Date#7523967970034938905", Kind::Custom, []);
    Form {
        object,
        extras: vec![Extra::Block(millis.to_be_bytes().into())],
    }
}

/// A list of a class not named here keeps its order and whether it is a set, but not its class.
pub(super) fn list(list: &List) -> Result<Form> {
    let len = count(list.len())?;
    let size = Extra::Block(len.to_be_bytes().into());
    let hash_set = || jdk("java.util.HashSet#-5024744406713321676", Kind::Custom, []);
    let table = || {
        Extra::Block(
            [
                buckets(len).to_be_bytes(),
                LOAD_FACTOR.to_be_bytes(),
                len.to_be_bytes(),
            ]
            .concat(),
        )
    };
    let (object, mut extras) = match list.class().unwrap_or_default() {
        "java.util.LinkedList" => (
            jdk("java.util.LinkedList#876323262645176354", Kind::Custom, []),
            vec![size],
        ),
        // The null is the comparator.
        "java.util.TreeSet" => (
            jdk("java.util.TreeSet#-2479143000061671589", Kind::Custom, []),
            vec![Extra::Null, size],
        ),
        "java.util.HashSet" => (hash_set(), vec![table()]),
        class if class.ends_with("Set") => {
            let linked = jdk(
                "java.util.LinkedHashSet#-2851667679971038690",
                Kind::Plain,
                [],
            );
            (linked.extending(&hash_set()), vec![table()])
        }
        _ => (
            jdk(
                "java.util.ArrayList#8683452581122892189",
                Kind::Custom,
                [("size", len.into())],
            ),
            vec![size],
        ),
    };
    extras.push(Extra::ChildrenOf(list.0.clone()));
    Ok(Form { object, extras })
}

/// A map of a class not named here keeps its order, but not its class.
pub(super) fn map(map: &Map) -> Result<Form> {
    let len = count(map.len())?;
    let hash_map = || {
        let fields = [
            ("loadFactor", LOAD_FACTOR.into()),
            ("threshold", (buckets(len) / 4 * 3).into()),
        ];
        jdk("java.util.HashMap#362498820763181265", Kind::Custom, fields)
    };
    let table = [buckets(len).to_be_bytes(), len.to_be_bytes()].concat();
    let (object, block) = match map.class() {
        None | Some("java.util.HashMap") => (hash_map(), table),
        Some("java.util.TreeMap") => {
            let tree = jdk(
                "java.util.TreeMap#919286545866124006",
                Kind::Custom,
                [("comparator", Value::Null)],
            );
            (tree, len.to_be_bytes().into())
        }
        Some(_) => {
            let fields = [("accessOrder", false.into())];
            let linked = jdk(
                "java.util.LinkedHashMap#3801124242820219131",
                Kind::Plain,
                fields,
            );
            (linked.extending(&hash_map()), table)
        }
    };
    Ok(Form {
        object,
        extras: vec![Extra::Block(block), Extra::ChildrenOf(map.0.clone())],
    })
}

pub(super) fn object(object: &Object) -> Result<Form> {
    let class = object.class();
    if object.custom_data().next().is_some() || object.layout().kind == Kind::External {
        return Err(Error::unwritable(format_args!(
            "{class} has a stream form of its own"
        )));
    }
    let convert = match class {
        "java.math.BigDecimal" if object.layout().uid.is_none() => decimal,
        "java.util.UUID" if object.layout().uid.is_none() => uuid,
        _ => {
            return Ok(Form {
                object: object.clone(),
                extras: Vec::new(),
            });
        }
    };
    let converted = object.get("value").and_then(|text| convert(text.as_str()?));
    let object =
        converted.ok_or_else(|| Error::unwritable(format_args!("the text is not a {class}")))?;
    Ok(Form {
        object,
        extras: Vec::new(),
    })
}

pub(super) fn enum_class(name: &Text) -> Arc<Class> {
    let class = |name| {
        let mut class = Class::new(name, Vec::new());
        (class.uid, class.kind) = (Some(0), Kind::Enum);
        class
    };
    let base = class(Text::from_static("java.lang.Enum"));
    Arc::new(class(name.clone()).extending(Some(Arc::new(base))))
}

pub(super) fn count(len: usize) -> Result<i32> {
    i32::try_from(len).map_err(|_| Error::unwritable(format_args!("Java cannot count to {len}")))
}

fn decimal(text: &str) -> Option<Object> {
    let Decimal {
        negative,
        magnitude,
        scale,
    } = Decimal::parse(text)?;
    let signum = i32::from(!magnitude.is_empty()) * if negative { -1 } else { 1 };
    let fields = [
        ("signum", signum.into()),
        ("magnitude", Bytes::from(magnitude).into()),
    ];
    let integer = jdk(
        "java.math.BigInteger#-8287574255936472291",
        Kind::Custom,
        fields,
    )
    .extending(&number());
    let fields = [("scale", scale.into()), ("intVal", integer.into())];
    Some(
        jdk(
            "java.math.BigDecimal#6108874887143696463",
            Kind::Custom,
            fields,
        )
        .extending(&number()),
    )
}

fn uuid(text: &str) -> Option<Object> {
    let bits = u128::from_str_radix(
        &Some(text).filter(|text| text.len() == 36)?.replace('-', ""),
        16,
    )
    .ok()?;
    let fields = [
        ("leastSigBits", (bits as i64).into()),
        ("mostSigBits", ((bits >> 64) as i64).into()),
    ];
    Some(jdk(
        "java.util.UUID#-4856846361193249489",
        Kind::Plain,
        fields,
    ))
}

fn number() -> Object {
    jdk("java.lang.Number#-8742448824652078965", Kind::Plain, [])
}

/// An object in which every field that can be primitive is.
fn jdk<const N: usize>(
    declaration: &'static str,
    kind: Kind,
    fields: [(&'static str, Value); N],
) -> Object {
    let field = |(name, value): &(&'static str, Value)| Field {
        name: Text::from_static(name),
        primitive: value.primitive(),
    };
    let mut class = Class::declared(
        &Text::from_static(declaration),
        fields.iter().map(field).collect(),
    );
    class.kind = kind;
    Object::of(class, fields.map(|(_, value)| value))
}

/// Readers size their tables themselves, so this only has to be plausible.
fn buckets(len: i32) -> i32 {
    len.saturating_mul(2).max(16)
}

const LOAD_FACTOR: f32 = 0.75;
