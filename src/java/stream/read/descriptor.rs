//! Reading class descriptors.

use std::sync::Arc;

use super::{Handle, Reader};
use crate::java::Text;
use crate::java::class::{Class, Field, Kind};
use crate::java::error::Result;
use crate::java::limits::check_name;
use crate::java::stream::{ELEMENT_NAMES, flag, primitive_element, split_array_name, tag};

impl Reader {
    /// Reads a class and those of its superclasses that are new, which follow it in a row.
    pub(super) fn class(&mut self, depth: usize) -> Result<Arc<Class>> {
        let mut new = Vec::new();
        let mut parent = loop {
            match self.input.byte()? {
                tag::NULL => break None,
                tag::REFERENCE => match self.referenced()? {
                    Handle::Class(class) => break Some(class),
                    _ => return Err(self.input.malformed("a handle does not name a class")),
                },
                tag => {
                    let handle = self.assign(Handle::Pending)?;
                    let class = self.descriptor(tag)?;
                    // What `annotateClass` wrote is read only for the handles that it takes.
                    let mut ignored = Vec::new();
                    self.annotation(&mut ignored, depth + 1)?;
                    self.nodes.memory.free(ignored);
                    new.push((handle, class));
                    if new.len() > MAX_ANCESTRY {
                        break None;
                    }
                }
            }
        };
        if new.len() + parent.as_ref().map_or(0, |known| known.ancestry().count()) > MAX_ANCESTRY {
            return Err(self.input.malformed("a class has too many superclasses"));
        }
        for (handle, class) in new.into_iter().rev() {
            // Neither of these writes the fields that it inherits.
            let parent_if_used =
                parent.filter(|_| !matches!(class.kind, Kind::External | Kind::Enum));
            let class = Arc::new(class.extending(parent_if_used));
            self.handles[handle] = Handle::Class(class.clone());
            parent = Some(class);
        }
        parent.ok_or_else(|| self.input.malformed("an object has no class"))
    }

    fn descriptor(&mut self, tag: u8) -> Result<Class> {
        self.input.count(1)?;
        self.nodes.memory.allocate_shared::<Class>()?;
        match tag {
            tag::DESCRIPTOR => {}
            tag::PROXY_DESCRIPTOR => return self.proxy(),
            other => return Err(self.unexpected(other, "a class")),
        }
        let name = self.name()?;
        let uid = i64::from_be_bytes(self.input.array()?);
        let flags = self.input.byte()?;
        let len = self.input.u16_length()?;
        let mut fields = Vec::new();
        for _ in 0..len {
            let field = self.field_descriptor()?;
            self.nodes.memory.push(&mut fields, field)?;
        }

        let mut class = Class::new(name, fields);
        class.uid = Some(uid);
        if class.name.starts_with('[') {
            class.kind = Kind::Array(primitive_element(&class.name));
            let name = Text::exact(list_class(&class.name));
            class.name = self.nodes.memory.keep_text(name)?;
        } else if flags & flag::ENUM != 0 {
            class.kind = Kind::Enum;
            class.own_fields.clear();
            let name = Field::new(Text::from_static("name"));
            self.nodes.memory.push(&mut class.own_fields, name)?;
        } else if flags & flag::EXTERNALIZABLE != 0 {
            if flags & flag::BLOCK_DATA == 0 {
                return Err(self.wrong_class(&class, "external data with no stated end"));
            }
            class.kind = Kind::External;
        } else if flags & flag::WRITE_METHOD != 0 {
            class.kind = Kind::Custom;
        }
        Ok(class)
    }

    fn field_descriptor(&mut self) -> Result<Field> {
        let letter = self.input.byte()?;
        let name = self.name()?;
        if let b'L' | b'[' = letter {
            // Of any other declared type, the value will say all that matters.
            let is_char_array = self.string()? == "[C";
            return Ok(Field {
                is_char_array,
                ..Field::new(name)
            });
        }
        Ok(Field {
            primitive: Some(letter),
            ..Field::new(name)
        })
    }

    fn proxy(&mut self) -> Result<Class> {
        let mut name = String::from("$Proxy");
        for _ in 0..self.length()? {
            name.push(' ');
            name.push_str(&self.name()?);
            check_name(&name)?;
        }
        let name = self.nodes.memory.keep_text(Text::exact(name))?;
        Ok(Class::new(name, Vec::new()))
    }
}

/// `[[int` for `[[I`.
fn list_class(array: &str) -> String {
    let (brackets, element) = split_array_name(array);
    let known = ELEMENT_NAMES
        .iter()
        .find(|(jvm, _)| *jvm == element)
        .map(|(_, name)| *name);
    let class = element
        .strip_prefix('L')
        .and_then(|rest| rest.strip_suffix(';'));
    [brackets, known.or(class).unwrap_or(element)].concat()
}

const MAX_ANCESTRY: usize = 64;
