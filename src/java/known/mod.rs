//! What is known of the JDK's and Guava's classes. `table` says it, and this looks it up.
//!
//! A collection is read as a list or a map, whatever object carried it. A [`Literal`], such as a
//! date, stays the object that was sent, so it can be sent on unchanged; its text is the way from
//! one format's form to the other's, to JSON, and to serde types.

mod carriers;
mod lift;
mod literal;
mod table;

use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub(super) use lift::{Instance, Lifted, Lifter};
pub(super) use literal::{Forms, Getters, Literal, field, literal_in, literal_of};
pub(super) use table::SUBTYPES;

use super::error::Result;
use super::graph::{Node, Shape};
use super::output::Output;
use super::stream::lower::Form;
use super::stream::order::sorted;
use super::{BigInteger, Format, Object};

/// One class.
pub(super) struct Known {
    pub(super) name: &'static str,
    pub(super) role: Role,
}

pub(super) enum Role {
    /// A supertype that says nothing of a value's form.
    Any,
    /// The class that boxes a primitive.
    Boxed(Boxed),
    String,
    Date,
    /// An enum, or `Class`, whose instances go by their names.
    Named,
    Literal(Literal),
    Collection(Collection),
}

pub(super) struct Boxed {
    pub(super) primitive: &'static str,
    /// The JVM's letter for the primitive.
    pub(super) letter: u8,
    pub(super) uid: i64,
}

pub(super) struct Collection {
    pub(super) is_map: bool,
    pub(super) naming: Naming,
    /// Where an object of the class has its elements.
    contents: Option<Contents>,
    /// Whether Hessian sends such objects too. It has lists and maps of its own for the others.
    in_hessian: bool,
    encoding: Encoding,
}

/// Which class the list or map gets.
#[derive(Clone, Copy)]
pub(super) enum Naming {
    /// That of the object, which may be a subclass.
    Own,
    /// None, which stands for `ArrayList` or `HashMap`, unless the object is of a subclass.
    Usual,
    Plain,
    As(&'static str),
    /// The first in natural order, and the second under any other comparator.
    Sorted(&'static str, &'static str),
    /// That of the object in natural order. Otherwise this, which keeps the order without a comparator.
    Tree(&'static str),
    /// That of the collection that it wraps.
    Inner,
    /// `java.util.EnumSet<a.Colour>`, since even an empty one must know its enum.
    EnumSet,
}

#[derive(Clone, Copy)]
enum Contents {
    /// The objects that the class's own code wrote, less so many first and last.
    Written(usize, usize),
    /// The same, and the field `tag` tells a list from a set and a map.
    Tagged,
    /// The collection in whichever of these fields there is.
    Wrapped(&'static [&'static str]),
    /// The array in the first field, as far as the second counts.
    Counted(&'static str, &'static str),
    /// The arrays in `keys` and `values`.
    Zipped,
    Fields(&'static [&'static str]),
}

#[derive(Clone, Copy)]
enum Encoding {
    /// Hessian names the class, and an object stream has the nearest ordinary collection.
    Nearest,
    /// Hessian names the class, and an object stream has this form.
    Stream(fn(&Node) -> Result<Form>),
    /// Both send another object in its place.
    Carried(fn(&Node, Format) -> Result<Object>),
}

/// A class as Java source names it, with any type arguments: `Integer`, `int`, `java.util.Set<T>`.
pub(super) fn declared(java_type: &str) -> Option<&'static Known> {
    let class = java_type.split('<').next()?;
    INDEX.declared.get(class).copied()
}

/// The classes whose instances travel as objects of `class`.
#[inline]
pub(super) fn sent_as(class: &str) -> &'static [&'static Known] {
    // Most classes are the user's own, and need no hashing.
    let is_listed = class.starts_with("java.")
        || class.starts_with("com.alibaba.com.caucho.")
        || class.starts_with("com.google.common.");
    match is_listed && class.len() <= LONGEST_NAME {
        true => INDEX.sent.get(class).map_or(&[], |rows| rows),
        false => &[],
    }
}

/// Whether Hessian sends a collection as an object of `class`.
pub(super) fn carries_collection(class: &str) -> bool {
    let carries = |known: &&Known| matches!(&known.role, Role::Collection(row) if row.in_hessian);
    sent_as(class).iter().any(carries)
}

/// The classes that box primitives.
pub(super) fn boxes() -> impl Iterator<Item = (&'static str, &'static Boxed)> {
    table::TABLE.iter().filter_map(|known| match &known.role {
        Role::Boxed(boxed) => Some((known.name, boxed)),
        _ => None,
    })
}

/// The object that goes in place of a list or map, if its class needs one.
pub(super) fn carrier(node: &Node, format: Format) -> Result<Option<Object>> {
    match row_of(node.shape()).map(|row| row.encoding) {
        Some(Encoding::Carried(carry)) => carry(node, format).map(Some),
        _ => Ok(None),
    }
}

/// The stream form of a list or map whose class has one.
pub(super) fn stream_form(node: &Node, out: &mut Output<'_>) -> Option<Result<Form>> {
    let row = row_of(node.shape())?;
    Some(match (row.encoding, row.naming) {
        (Encoding::Nearest, _) => return None,
        (Encoding::Stream(form), Naming::Tree(_)) => sorted(node, out).and_then(|it| form(&it)),
        (Encoding::Stream(form), _) => form(node),
        (Encoding::Carried(carry), _) => carry(node, Format::ObjectStream).map(Form::of),
    })
}

/// How many ordinary elements a writer gets through while it converts or sorts a node with `len` children.
#[inline]
pub(super) fn extra_work(shape: &Shape, len: usize) -> usize {
    if let Shape::Object(class) = shape {
        return match sent_as(&class.name).first().map(|known| &known.role) {
            Some(Role::Literal(literal)) if literal.class == BigInteger::CLASS => 256,
            Some(Role::Literal(_)) => 16,
            _ => 0,
        };
    }
    match row_of(shape).map(|row| (row.encoding, row.naming)) {
        Some((Encoding::Carried(_), _)) => 16,
        Some((_, Naming::Tree(_))) => 4 * len,
        _ => 0,
    }
}

/// Whether lists or maps of `class` travel as other objects.
pub(super) fn is_carried(class: &str) -> bool {
    collection(class).is_some_and(|row| matches!(row.encoding, Encoding::Carried(_)))
}

fn row_of(shape: &Shape) -> Option<&'static Collection> {
    collection(shape.class()?).filter(|row| row.is_map == shape.is_map())
}

fn collection(class: &str) -> Option<&'static Collection> {
    match &declared(class)?.role {
        Role::Collection(collection) => Some(collection),
        _ => None,
    }
}

#[derive(Default)]
struct Index {
    declared: FxHashMap<&'static str, &'static Known>,
    sent: FxHashMap<&'static str, SmallVec<[&'static Known; 1]>>,
}

static INDEX: LazyLock<Index> = LazyLock::new(|| {
    let mut index = Index::default();
    for known in table::TABLE {
        let short = known.name.strip_prefix("java.lang.");
        let (primitive, sent) = match &known.role {
            Role::Boxed(boxed) => (Some(boxed.primitive), [known.name; 3]),
            Role::Literal(literal) => (None, [known.name, literal.hessian, literal.stream]),
            _ => (None, [known.name; 3]),
        };
        for name in [Some(known.name), short, primitive].into_iter().flatten() {
            index.declared.insert(name, known);
        }
        for name in sent {
            let rows = index.sent.entry(name).or_default();
            if rows.last().is_none_or(|last| last.name != known.name) {
                rows.push(known);
            }
        }
    }
    for (hidden, public) in table::HIDDEN_CLASSES {
        let known = index.declared[public];
        index.sent.entry(hidden).or_default().push(known);
    }
    index
});

/// No name in the table is longer.
const LONGEST_NAME: usize = 80;
pub(super) const ENUM_SET: &str = "java.util.EnumSet";
