//! The class of a struct, which serde tells a field at a time for each instance.

use std::ptr;
use std::sync::Arc;
use std::thread::LocalKey;

use bytes::Bytes;

use crate::java::Text;
use crate::java::class::{Class, Field};
use crate::java::hessian::encode_class;
use crate::java::recent::Recent;

/// A class in the making. It is an earlier instance's, unless the fields prove to differ.
pub(super) struct Layout {
    declaration: &'static str,
    earlier: Option<Arc<Class>>,
    /// How many of the first fields are as in `earlier`.
    same: usize,
    /// The fields after those.
    others: Vec<Field>,
}

impl Layout {
    #[inline]
    pub(super) fn new(declaration: &'static str) -> Self {
        let earlier = STRUCTS.try_with(|recent| recent.get(declaration.as_bytes()));
        Self {
            declaration,
            earlier: earlier.ok().flatten(),
            same: 0,
            others: Vec::new(),
        }
    }

    #[inline]
    pub(super) fn push(&mut self, name: &'static str, primitive: Option<u8>) {
        let is_same = |field: &Field| {
            (ptr::eq(field.name.as_str(), name) || field.name == name)
                && field.primitive == primitive
        };
        if self.others.is_empty() && self.earlier_fields().get(self.same).is_some_and(is_same) {
            self.same += 1;
        } else {
            let name = Text::from_static(name);
            self.others.push(Field {
                primitive,
                ..Field::new(name)
            });
        }
    }

    #[inline]
    pub(super) fn finish(mut self) -> Arc<Class> {
        let is_same = self.others.is_empty() && self.same == self.earlier_fields().len();
        (self.earlier.take_if(|_| is_same)).unwrap_or_else(|| self.into_new_class())
    }

    fn into_new_class(self) -> Arc<Class> {
        let fields = [&self.earlier_fields()[..self.same], &self.others].concat();
        let class = Class::declared(&Text::from_static(self.declaration), fields);
        // A struct that skips fields has several layouts, and they must not take turns.
        if self.earlier.is_some() {
            return Arc::new(class);
        }
        remember(&STRUCTS, self.declaration, class)
    }

    #[inline]
    fn earlier_fields(&self) -> &[Field] {
        self.earlier.as_ref().map_or(&[], |class| &class.own_fields)
    }
}

/// The class of a Rust enum's unit variants.
pub(super) fn enum_class(declaration: &'static str) -> Arc<Class> {
    let known = ENUMS.try_with(|recent| recent.get(declaration.as_bytes()));
    known.ok().flatten().unwrap_or_else(|| {
        let class = Class::of_enum(&Text::from_static(declaration));
        remember(&ENUMS, declaration, class)
    })
}

fn remember(among: &'static Classes, declaration: &'static str, class: Class) -> Arc<Class> {
    let encoded = encode_class(&class);
    let class = Arc::new(class.encoded_as(encoded));
    let key = Bytes::from_static(declaration.as_bytes());
    _ = among.try_with(|recent| recent.insert(key, declaration.len(), class.clone()));
    class
}

type Classes = LocalKey<Recent<Arc<Class>>>;

thread_local! {
    static ENUMS: Recent<Arc<Class>> = const { Recent::new() };
    static STRUCTS: Recent<Arc<Class>> = const { Recent::new() };
}
