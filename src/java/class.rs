//! What is known of an object's class.

use std::hash::{Hash, Hasher};
use std::iter;
use std::sync::Arc;

use bytes::Bytes;

use super::limits::BYTES_PER_VALUE;
use super::text::Text;

/// A class. One read from Hessian has only a name and fields, the inherited ones included.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Class {
    pub(super) name: Text,
    /// The `serialVersionUID`.
    pub(super) uid: Option<i64>,
    pub(super) kind: Kind,
    pub(super) own_fields: Vec<Field>,
    parent: Option<Arc<Class>>,
    inherited_fields: usize,
    derived: Derived,
}

impl Class {
    pub(super) fn new(name: Text, own_fields: Vec<Field>) -> Self {
        Self {
            name,
            uid: None,
            kind: Kind::Plain,
            own_fields,
            parent: None,
            inherited_fields: 0,
            derived: Derived::default(),
        }
    }

    /// A class that the user named as `name` or `name#serialVersionUID`.
    pub(super) fn declared(declaration: &Text, own_fields: Vec<Field>) -> Self {
        let (name, uid) = split_declaration(declaration);
        Self {
            uid,
            ..Self::new(declaration.view(name), own_fields)
        }
    }

    /// An enum, whose constants have the one field `name`.
    pub(super) fn of_enum(declaration: &Text) -> Self {
        Self {
            kind: Kind::Enum,
            ..Self::declared(declaration, vec![Field::new(Text::from_static("name"))])
        }
    }

    pub(super) fn extending(mut self, parent: Option<Arc<Class>>) -> Self {
        self.inherited_fields = parent.as_ref().map_or(0, |parent| parent.field_count());
        self.parent = parent;
        self
    }

    /// Notes its definition in Hessian. Nothing in it may change afterwards.
    pub(super) fn encoded_as(mut self, definition: Option<Bytes>) -> Self {
        self.derived = Derived {
            name_bytes: Some(self.name_bytes()),
            definition,
        };
        self
    }

    #[inline]
    pub(super) fn encoded(&self) -> Option<&Bytes> {
        self.derived.definition.as_ref()
    }

    /// The size of its own and its fields' names, inherited ones included, and as much as a value's for
    /// each superclass.
    #[inline]
    pub(super) fn name_bytes(&self) -> usize {
        let own = |class: &Class| {
            let fields = class.own_fields.iter().map(|field| 1 + field.name.len());
            let parent = class.parent.as_ref().map_or(0, |_| BYTES_PER_VALUE);
            1 + class.name.len() + fields.sum::<usize>() + parent
        };
        (self.derived.name_bytes).unwrap_or_else(|| self.ancestry().map(own).sum())
    }

    pub(super) fn parent(&self) -> Option<&Arc<Class>> {
        self.parent.as_ref()
    }

    /// This class, then each superclass.
    #[inline]
    pub(super) fn ancestry(&self) -> impl Iterator<Item = &Class> {
        iter::successors(Some(self), |class| class.parent.as_deref())
    }

    /// Whether code of its own adds to an object stream.
    pub(super) fn has_code(&self) -> bool {
        matches!(self.kind, Kind::Custom | Kind::External)
    }

    pub(super) fn inherited_fields(&self) -> usize {
        self.inherited_fields
    }

    #[inline]
    pub(super) fn field_count(&self) -> usize {
        self.inherited_fields + self.own_fields.len()
    }

    /// All the fields in the order of an object's children: inherited ones first.
    pub(super) fn fields(&self) -> impl DoubleEndedIterator<Item = &Field> + ExactSizeIterator {
        (0..self.field_count()).map(move |index| {
            let mut owner = self;
            while let Some(parent) = owner.parent().filter(|_| index < owner.inherited_fields) {
                owner = parent;
            }
            &owner.own_fields[index - owner.inherited_fields]
        })
    }

    /// Where a field is. Of two with one name the later is taken, which is the subclass's.
    #[inline]
    pub(super) fn position(&self, name: &str) -> Option<usize> {
        self.ancestry().find_map(|class| {
            let own = class
                .own_fields
                .iter()
                .rposition(|field| field.name == name)?;
            Some(class.inherited_fields + own)
        })
    }
}

/// What is worked out once for a class that many bodies use. It counts in no comparison.
#[derive(Default, Eq)]
struct Derived {
    definition: Option<Bytes>,
    name_bytes: Option<usize>,
}

/// A class is copied only to be changed.
impl Clone for Derived {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl PartialEq for Derived {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Hash for Derived {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

/// How a class's instances are laid out in an object stream.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Plain,
    Enum,
    /// A `java.lang.Class` that names an enum, and so can be described with no UID.
    EnumType,
    /// Its `writeObject` may add data after the fields.
    Custom,
    /// Its `writeExternal` writes all of the object, superclasses included.
    External,
    /// An array, with the JVM's letter for its elements if they are primitive.
    Array(Option<u8>),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Field {
    pub(super) name: Text,
    /// The JVM's letter for the field's type, if that is primitive.
    pub(super) primitive: Option<u8>,
    /// Its value is read as a string, which an object stream could not put back into it.
    pub(super) is_char_array: bool,
}

impl Field {
    pub(super) fn new(name: Text) -> Self {
        Self {
            name,
            primitive: None,
            is_char_array: false,
        }
    }
}

pub(super) fn split_declaration(declaration: &str) -> (&str, Option<i64>) {
    match declaration.split_once('#') {
        Some((name, uid)) => (name, uid.parse().ok()),
        None => (declaration, None),
    }
}
