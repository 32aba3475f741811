//! The classes that are more than their fields.

use super::Contents::{self, Counted, Fields, Tagged, Wrapped, Zipped};
use super::Naming::{self, As, EnumSet, Inner, Own, Plain, Sorted, Tree, Usual};
use super::{Boxed, Collection, ENUM_SET, Encoding, Forms, Known, Literal, Role, carriers};
use crate::java::error::Result;
use crate::java::graph::Node;
use crate::java::stream::collections;
use crate::java::stream::lower::Form;
use crate::java::types::*;
use crate::java::{Format, Object};

#[rustfmt::skip]
pub(super) static TABLE: &[Known] = &[
    boxed("java.lang.Boolean", "boolean", b'Z', -3665804199014368530),
    boxed("java.lang.Byte", "byte", b'B', -7183698231559129828),
    boxed("java.lang.Character", "char", b'C', 3786198910865385080),
    boxed("java.lang.Short", "short", b'S', 7515723908773894738),
    boxed("java.lang.Integer", "int", b'I', 1360826667806852920),
    boxed("java.lang.Long", "long", b'J', 4290774380558885855),
    boxed("java.lang.Float", "float", b'F', -2671257302660747028),
    boxed("java.lang.Double", "double", b'D', -9172774392245257468),
    class("java.lang.String", Role::String),
    class("java.lang.CharSequence", Role::String),
    class("java.util.Date", Role::Date),
    class("java.lang.Object", Role::Any),
    class("java.lang.Number", Role::Any),
    class("java.lang.Comparable", Role::Any),
    class("java.io.Serializable", Role::Any),

    class("java.lang.Class", Role::Named),
    class("java.lang.Thread$State", Role::Named),
    class("java.math.RoundingMode", Role::Named),
    class("java.net.Proxy$Type", Role::Named),
    class("java.sql.JDBCType", Role::Named),
    class("java.time.DayOfWeek", Role::Named),
    class("java.time.Month", Role::Named),
    class("java.time.format.FormatStyle", Role::Named),
    class("java.time.format.TextStyle", Role::Named),
    class("java.time.temporal.ChronoField", Role::Named),
    class("java.time.temporal.ChronoUnit", Role::Named),
    class("java.util.concurrent.TimeUnit", Role::Named),

    literal::<BigDecimal>(),
    literal::<BigInteger>(),
    literal::<Uuid>(),
    literal::<Locale>(),
    literal::<Calendar>(),
    literal::<SqlDate>(),
    literal::<SqlTime>(),
    literal::<Timestamp>(),
    literal::<Duration>(),
    literal::<Instant>(),
    literal::<LocalDate>(),
    literal::<LocalDateTime>(),
    literal::<LocalTime>(),
    literal::<MonthDay>(),
    literal::<OffsetDateTime>(),
    literal::<OffsetTime>(),
    literal::<Period>(),
    literal::<Year>(),
    literal::<YearMonth>(),
    literal::<ZoneId>(),
    literal::<ZoneOffset>(),
    literal::<ZonedDateTime>(),

    // Interfaces, with the class that a value declared as one gets.
    list("java.lang.Iterable", Plain),
    list("java.util.Collection", Plain),
    list("java.util.List", Plain),
    list("java.util.Queue", As("java.util.LinkedList")),
    list("java.util.Deque", As("java.util.LinkedList")),
    list("java.util.Set", As("java.util.HashSet")),
    list("java.util.SortedSet", As("java.util.TreeSet")),
    list("java.util.NavigableSet", As("java.util.TreeSet")),
    map("java.util.Map", Plain),
    map("java.util.SortedMap", As("java.util.TreeMap")),
    map("java.util.NavigableMap", As("java.util.TreeMap")),
    map("java.util.concurrent.ConcurrentMap", As("java.util.concurrent.ConcurrentHashMap")),

    list("java.util.ArrayList", Usual).read_from_stream(ALL),
    list("java.util.LinkedList", Own).read_from_stream(ALL).written_to_stream(collections::linked_list),
    list("java.util.ArrayDeque", Own).read_from_stream(ALL).written_to_stream(collections::array_deque),
    list("java.util.PriorityQueue", Own).read_from_stream(ALL),
    list("java.util.HashSet", Own).read_from_stream(ALL).written_to_stream(collections::hash_set),
    list("java.util.LinkedHashSet", Own),
    // The comparator comes first.
    list("java.util.TreeSet", Tree("java.util.LinkedHashSet")).read_from_stream(Contents::Written(1, 0)).written_to_stream(collections::tree_set),
    list("java.util.Vector", Own).read_from_stream(Counted("elementData", "elementCount")).written_to_stream(collections::vector),
    list("java.util.Stack", Own).written_to_stream(collections::stack),
    list("java.util.concurrent.CopyOnWriteArrayList", Own).read_from_stream(ALL).written_to_stream(collections::copy_on_write_list),
    list("java.util.concurrent.CopyOnWriteArraySet", Own).read_from_stream(Wrapped(&["al"])).written_to_stream(collections::copy_on_write_set),
    // These three end with nulls.
    list("java.util.concurrent.ConcurrentLinkedQueue", Own).read_from_stream(Contents::Written(0, 1)).written_to_stream(collections::concurrent_queue),
    list("java.util.concurrent.LinkedBlockingQueue", Own).read_from_stream(Contents::Written(0, 1)),
    map("java.util.concurrent.ConcurrentHashMap", Own).read_from_stream(Contents::Written(0, 2)).written_to_stream(collections::concurrent_map),
    map("java.util.HashMap", Usual).read_from_stream(ALL).written_to_stream(collections::hash_map),
    map("java.util.LinkedHashMap", Own),
    map("java.util.TreeMap", Tree("java.util.LinkedHashMap")).read_from_stream(ALL).written_to_stream(collections::tree_map),
    map("java.util.Hashtable", Own).read_from_stream(ALL).written_to_stream(collections::hashtable),
    map("java.util.Properties", Own).written_to_stream(collections::properties),
    map("java.util.IdentityHashMap", Own).read_from_stream(ALL).written_to_stream(collections::identity_map),
    map("java.util.EnumMap", Own).read_from_stream(ALL).written_to_stream(collections::enum_map),

    // Classes that nobody can name get the class of an ordinary collection.
    list("java.util.Arrays$ArrayList", Plain).read_from_stream(Wrapped(&["a"])),
    list("java.util.Collections$EmptyList", Plain).read_from_stream(Fields(&[])),
    list("java.util.Collections$EmptySet", As(SET)).read_from_stream(Fields(&[])),
    map("java.util.Collections$EmptyMap", Plain).read_from_stream(Fields(&[])),
    list("java.util.Collections$SingletonList", Plain).read_from_stream(Fields(&["element"])),
    list("java.util.Collections$SingletonSet", As(SET)).read_from_stream(Fields(&["element"])),
    map("java.util.Collections$SingletonMap", Plain).read_from_stream(Fields(&["k", "v"])),
    list("java.util.Collections$UnmodifiableCollection", Inner).read_from_stream(Wrapped(&["c"])),
    list("java.util.Collections$SynchronizedCollection", Inner).read_from_stream(Wrapped(&["c"])),
    map("java.util.Collections$UnmodifiableMap", Inner).read_from_stream(Wrapped(&["m"])),
    map("java.util.Collections$SynchronizedMap", Inner).read_from_stream(Wrapped(&["m"])),
    // What `List.of`, `Set.of` and `Map.of` make.
    list(COLL_SER, Plain).read_from_stream(Tagged),

    // Each of these travels as the objects in the rows below it.
    list(ENUM_SET, EnumSet).written_as(carriers::enum_set),
    list(ENUM_SET_PROXY, EnumSet).read_from_stream(Wrapped(&["elements"])),
    list(ENUM_SET_HANDLER, EnumSet).read_from_both(Wrapped(&["objects"])),

    list(IMMUTABLE_LIST, Own).written_as(carriers::guava_list),
    list(guava!("ImmutableList$SerializedForm"), As(IMMUTABLE_LIST)).read_from_both(ELEMENTS),
    list(guava!("ImmutableCollection"), As(IMMUTABLE_LIST)),

    list(IMMUTABLE_SET, Own).written_as(carriers::guava_list),
    list(guava!("ImmutableSet$SerializedForm"), As(IMMUTABLE_SET)).read_from_both(ELEMENTS),
    list(guava!("ImmutableEnumSet$EnumSerializedForm"), As(IMMUTABLE_SET)).read_from_both(DELEGATE),

    list(SORTED_SET, Own).written_as(carriers::guava_sorted_set),
    list(guava!("ImmutableSortedSet$SerializedForm"), Sorted(SORTED_SET, IMMUTABLE_SET)).read_from_both(ELEMENTS),

    map(IMMUTABLE_MAP, Own).written_as(carriers::guava_map),
    map(IMMUTABLE_MAP_FORM, As(IMMUTABLE_MAP)).read_from_both(Zipped),
    map(guava!("ImmutableEnumMap$EnumSerializedForm"), As(IMMUTABLE_MAP)).read_from_both(DELEGATE),

    map(BI_MAP, Own).written_as(carriers::guava_bi_map),
    map(guava!("ImmutableBiMap$SerializedForm"), As(BI_MAP)).read_from_both(Zipped),

    map(SORTED_MAP, Own).written_as(carriers::guava_sorted_map),
    map(guava!("ImmutableSortedMap$SerializedForm"), Sorted(SORTED_MAP, IMMUTABLE_MAP)).read_from_both(Zipped),
];

/// Classes that a generic reply names, and the class in the table that each extends.
pub(super) const HIDDEN_CLASSES: [(&str, &str); 1] = [("java.time.ZoneRegion", ZoneId::CLASS)];

/// Classes that can stand where another in the table is declared, other than collections.
pub(in crate::java) const SUBTYPES: [(&str, &str); 5] = [
    ("java.lang.String", "java.lang.CharSequence"),
    (SqlDate::CLASS, "java.util.Date"),
    (SqlTime::CLASS, "java.util.Date"),
    (Timestamp::CLASS, "java.util.Date"),
    (ZoneOffset::CLASS, ZoneId::CLASS),
];

const ALL: Contents = Contents::Written(0, 0);
const ELEMENTS: Contents = Wrapped(&["elements"]);
const DELEGATE: Contents = Wrapped(&["delegate"]);

pub(super) const SET: &str = "java.util.LinkedHashSet";
pub(super) const COLL_SER: &str = "java.util.CollSer";
pub(super) const ENUM_SET_PROXY: &str = "java.util.EnumSet$SerializationProxy";
pub(super) const ENUM_SET_HANDLER: &str = "com.alibaba.com.caucho.hessian.io.EnumSetHandler";
pub(super) const IMMUTABLE_MAP_FORM: &str = guava!("ImmutableMap$SerializedForm");
pub(super) const JDK_NATURAL_ORDER: &str = "java.util.Comparators$NaturalOrderComparator";
pub(super) const NATURAL_ORDER: &str = guava!("NaturalOrdering");
const IMMUTABLE_LIST: &str = guava!("ImmutableList");
const IMMUTABLE_SET: &str = guava!("ImmutableSet");
const IMMUTABLE_MAP: &str = guava!("ImmutableMap");
const SORTED_SET: &str = guava!("ImmutableSortedSet");
const SORTED_MAP: &str = guava!("ImmutableSortedMap");
const BI_MAP: &str = guava!("ImmutableBiMap");

macro_rules! guava {
    ($class:literal) => {
        concat!("com.google.common.collect.", $class)
    };
}
use guava;

const fn class(name: &'static str, role: Role) -> Known {
    Known { name, role }
}

const fn boxed(name: &'static str, primitive: &'static str, letter: u8, uid: i64) -> Known {
    let boxed = Boxed {
        primitive,
        letter,
        uid,
    };
    class(name, Role::Boxed(boxed))
}

const fn literal<T: Forms>() -> Known {
    class(T::CLASS, Role::Literal(Literal::of::<T>()))
}

const fn list(name: &'static str, naming: Naming) -> Known {
    collection(name, false, naming)
}

const fn map(name: &'static str, naming: Naming) -> Known {
    collection(name, true, naming)
}

const fn collection(name: &'static str, is_map: bool, naming: Naming) -> Known {
    let collection = Collection {
        is_map,
        naming,
        contents: None,
        in_hessian: false,
        encoding: Encoding::Nearest,
    };
    class(name, Role::Collection(collection))
}

impl Known {
    /// An object stream has its elements there.
    const fn read_from_stream(mut self, contents: Contents) -> Self {
        self.collection().contents = Some(contents);
        self
    }

    /// Both formats have its elements there.
    const fn read_from_both(mut self, contents: Contents) -> Self {
        self.collection().in_hessian = true;
        self.read_from_stream(contents)
    }

    const fn written_to_stream(mut self, form: fn(&Node) -> Result<Form>) -> Self {
        self.collection().encoding = Encoding::Stream(form);
        self
    }

    const fn written_as(mut self, carry: fn(&Node, Format) -> Result<Object>) -> Self {
        self.collection().encoding = Encoding::Carried(carry);
        self
    }

    const fn collection(&mut self) -> &mut Collection {
        match &mut self.role {
            Role::Collection(collection) => collection,
            _ => panic!("only a collection has elements"),
        }
    }
}
