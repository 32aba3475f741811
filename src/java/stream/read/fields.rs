//! Reading an object's fields, which a class's own `writeObject` may have left out.
//!
//! The stream does not say whether it did: Java knows by running the class's `readObject`. So the
//! fields are taken to be there unless the bytes rule that out.

use std::borrow::Cow;
use std::sync::Arc;

use smallvec::SmallVec;

use super::Reader;
use crate::java::class::{Class, Field, Kind};
use crate::java::error::Result;
use crate::java::known::Instance;
use crate::java::stream::tag;

impl Reader {
    /// Reads what each of an object's classes wrote, the topmost first.
    pub(super) fn instance<'c>(
        &mut self,
        class: &'c Arc<Class>,
        depth: usize,
    ) -> Result<Instance<'c>> {
        let (mut instance, mut left_out) = (Instance::new(class), 0);
        let ancestry: SmallVec<[_; 8]> = class.ancestry().collect();
        self.input.count(ancestry.len() / LAYERS_PER_ELEMENT)?;
        for (level, layer) in ancestry.into_iter().enumerate().rev() {
            let (first_field, first_extra) = (instance.fields.len(), instance.extras.len());
            if !self.fields(layer, &mut instance, depth)? {
                left_out |= 1 << level;
                let written = instance.fields.drain(first_field..);
                self.nodes
                    .memory
                    .reserve(&mut instance.extras, written.len())?;
                instance.extras.extend(written);
            }
            if layer.has_code() {
                self.annotation(&mut instance.extras, depth)?;
                let written = first_extra..instance.extras.len();
                instance.writers.push((&layer.name, written));
            }
        }
        if left_out != 0 {
            instance.class = Cow::Owned(self.without_fields(class, left_out)?);
        }
        Ok(instance)
    }

    /// Reads the fields of one class, and tells whether that is what they turned out to be.
    fn fields(&mut self, layer: &Class, instance: &mut Instance<'_>, depth: usize) -> Result<bool> {
        let is_custom = layer.kind == Kind::Custom;
        if is_custom && lacks_primitives(&layer.own_fields, self.input.rest()) {
            return Ok(false);
        }
        for field in &layer.own_fields {
            let ends_early = |next| matches!(next, tag::BLOCK | tag::LONG_BLOCK | tag::END);
            // Primitives come first, and once they are read there is no way back.
            let has_primitives = || layer.own_fields[0].primitive.is_some();
            if is_custom && !has_primitives() && ends_early(self.input.peek()?) {
                return Ok(false);
            }
            let slot = self.field(field.primitive, depth)?;
            self.nodes.memory.push(&mut instance.fields, slot)?;
        }
        Ok(true)
    }

    /// `class`, less the fields of each level that has a bit in `left_out`.
    fn without_fields(&mut self, class: &Arc<Class>, left_out: u64) -> Result<Arc<Class>> {
        let mut recent = self.stripped.iter().rev().take(RECENT);
        let same = recent.find(|(of, levels, _)| Arc::ptr_eq(of, class) && *levels == left_out);
        if let Some((_, _, known)) = same {
            return Ok(known.clone());
        }
        let parent = match class.parent().filter(|_| left_out > 1) {
            Some(parent) => Some(self.without_fields(parent, left_out >> 1)?),
            None => class.parent().cloned(),
        };
        let fields = if left_out & 1 == 0 {
            &class.own_fields[..]
        } else {
            &[]
        };
        self.nodes.memory.allocate(size_of_val(fields))?;
        self.nodes.memory.allocate_shared::<Class>()?;
        let mut layer = Class::new(class.name.clone(), fields.to_vec()).extending(parent);
        (layer.uid, layer.kind) = (class.uid, class.kind);
        let layer = Arc::new(layer);
        let entry = (class.clone(), left_out, layer.clone());
        self.nodes.memory.push(&mut self.stripped, entry)?;
        Ok(layer)
    }
}

/// Whether `rest` starts as a class's own data would, and cannot start with its primitive fields.
fn lacks_primitives(fields: &[Field], rest: &[u8]) -> bool {
    let width = |field: &Field| match field.primitive? {
        b'Z' | b'B' => Some(1),
        b'C' | b'S' => Some(2),
        b'I' | b'F' => Some(4),
        _ => Some(8),
    };
    // Summing more for each object would take time that none of its bytes pay for.
    let has_many = fields.get(MAX_SUMMED).and_then(width).is_some();
    if has_many || !starts_an_item(rest) {
        return false;
    }
    let primitives: usize = fields.iter().take(MAX_SUMMED).map_while(width).sum();
    primitives > 0 && !rest.get(primitives..).is_some_and(starts_an_item)
}

/// Whether `bytes` can be the start of an object or a block, or the end of a class's own data.
fn starts_an_item(bytes: &[u8]) -> bool {
    match *bytes {
        [tag::OBJECT | tag::ARRAY | tag::ENUM | tag::CLASS, next, ..] => {
            matches!(
                next,
                tag::DESCRIPTOR | tag::PROXY_DESCRIPTOR | tag::REFERENCE
            )
        }
        // The high bytes of a handle, a long length, or a name's length.
        [
            tag::REFERENCE | tag::LONG_STRING | tag::LONG_BLOCK,
            next,
            ..,
        ] => next == 0,
        [tag::DESCRIPTOR | tag::PROXY_DESCRIPTOR, next, ..] => next <= 4,
        [tag::RESET, ..] | [] => false,
        [first, ..] => (tag::NULL..=tag::ENUM).contains(&first),
    }
}

/// A class without fields takes time but no bytes.
const LAYERS_PER_ELEMENT: usize = 8;
const RECENT: usize = 16;
const MAX_SUMMED: usize = 32;
