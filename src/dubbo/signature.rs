//! Parameter types, as Java source and as the JVM spell them, and the arguments that fill them.

use serde::Serialize;

use super::Error;
use crate::java::{self, Value, to_value};

/// The JVM's descriptor of a parameter list, which is how an invocation names an overload.
///
/// Types are written as in Java source. Type arguments are dropped, the classes of `java.lang` that
/// hold data need no package, and a nested class is `Outer$Inner`.
///
/// ```
/// let types = ["String", "int[]", "java.util.List<com.example.User>"];
/// assert_eq!(ringwire::dubbo::descriptor(types)?, "Ljava/lang/String;[ILjava/util/List;");
/// # Ok::<(), ringwire::dubbo::Error>(())
/// ```
pub fn descriptor(types: impl IntoIterator<Item: AsRef<str>>) -> Result<String, Error> {
    let mut descriptor = String::new();
    for name in types {
        Type::parse(name.as_ref())?.describe(&mut descriptor);
    }
    Ok(descriptor)
}

/// The arguments of a call: a tuple of serde types such as `()`, `("Bo",)` or `(1, &user)`, or a
/// `Vec` of [`Value`]s. This trait is sealed.
#[diagnostic::on_unimplemented(note = "a single argument is a tuple too: `(name,)`")]
pub trait Arguments: IntoValues {}

/// What [`Arguments`] do. Users cannot name it, which seals that trait.
pub trait IntoValues {
    /// One value for each parameter.
    fn into_values(self) -> Result<Vec<Value>, java::Error>;
}

impl Arguments for Vec<Value> {}

impl IntoValues for Vec<Value> {
    fn into_values(self) -> Result<Vec<Value>, java::Error> {
        Ok(self)
    }
}

/// Calls a macro with each supported list of parameters.
macro_rules! for_each_arity {
    ($implement:ident) => {
        $implement!();
        $implement!(A a);
        $implement!(A a, B b);
        $implement!(A a, B b, C c);
        $implement!(A a, B b, C c, D d);
        $implement!(A a, B b, C c, D d, E e);
        $implement!(A a, B b, C c, D d, E e, F f);
        $implement!(A a, B b, C c, D d, E e, F f, G g);
        $implement!(A a, B b, C c, D d, E e, F f, G g, H h);
    };
}
pub(super) use for_each_arity;

macro_rules! arguments {
    ($($type:ident $name:ident),*) => {
        impl<$($type: Serialize),*> Arguments for ($($type,)*) {}

        impl<$($type: Serialize),*> IntoValues for ($($type,)*) {
            fn into_values(self) -> Result<Vec<Value>, java::Error> {
                let ($($name,)*) = self;
                Ok(vec![$(to_value(&$name)?),*])
            }
        }
    };
}
for_each_arity!(arguments);

/// Splits `greet(String, int)` into the name and the types.
pub(super) fn split(signature: &str) -> Result<(&str, impl Iterator<Item = &str>), Error> {
    let parts = signature.trim().strip_suffix(')');
    let parts = parts.and_then(|rest| rest.split_once('('));
    let Some((name, types)) = parts.filter(|(name, _)| is_name(name.trim_end())) else {
        return Err(Error::Signature(format!(
            "{signature:?} is not a method and its parameter types, such as \"greet(String, int)\""
        )));
    };
    let mut open = 0;
    let top_level_comma = move |char| {
        open += i32::from(char == '<') - i32::from(char == '>');
        char == ',' && open == 0
    };
    Ok((
        name.trim_end(),
        types.trim().split_terminator(top_level_comma),
    ))
}

/// The parameters of a descriptor, spelled as in Java source.
pub(super) fn type_names(descriptor: &str) -> Option<Vec<String>> {
    let name = |parameter: &str| {
        let element = parameter.trim_start_matches('[');
        let name = match PRIMITIVES.iter().find(|(_, letter)| *letter == element) {
            Some((name, _)) => (*name).to_owned(),
            None => element[1..element.len() - 1].replace('/', "."),
        };
        name + &"[]".repeat(parameter.len() - element.len())
    };
    parameters(descriptor).map(|one| one.map(name)).collect()
}

/// The descriptor of one type of a generic call, where an array is `int[]` or else `[I`.
pub(super) fn of_class_name(name: &str) -> Option<String> {
    match name.starts_with('[') {
        true => (count(name) == Some(1)).then(|| name.replace('.', "/")),
        false => descriptor([name]).ok(),
    }
}

/// How many parameters a descriptor has, if it is well formed and the JVM would allow that many.
#[inline]
pub(super) fn count(descriptor: &str) -> Option<usize> {
    parameters(descriptor).try_fold(0, |count, parameter| {
        parameter.and((count < MAX_PARAMETERS).then_some(count + 1))
    })
}

/// Each parameter's part of a descriptor, and `None` where it stops making sense.
#[inline]
fn parameters(mut rest: &str) -> impl Iterator<Item = Option<&str>> {
    std::iter::from_fn(move || {
        let all = Some(std::mem::take(&mut rest)).filter(|all| !all.is_empty())?;
        let element = all.trim_start_matches('[');
        let element_len = match element.as_bytes().first() {
            Some(b'L') => memchr::memchr(b';', element.as_bytes()).map(|end| end + 1),
            Some(b'Z' | b'B' | b'C' | b'S' | b'I' | b'J' | b'F' | b'D') => Some(1),
            _ => None,
        };
        Some(element_len.map(|len| {
            let parameter;
            (parameter, rest) = all.split_at(all.len() - element.len() + len);
            parameter
        }))
    })
}

/// A type with its type arguments erased.
struct Type<'a> {
    element: &'a str,
    dimensions: usize,
}

impl<'a> Type<'a> {
    fn parse(source: &'a str) -> Result<Self, Error> {
        let (mut element, mut dimensions) = (source.trim(), 0);
        while let Some(inner) = element.strip_suffix("[]").or(element.strip_suffix("...")) {
            (element, dimensions) = (inner.trim_end(), dimensions + 1);
        }
        if let Some((class, _)) = element.split_once('<').filter(|_| element.ends_with('>')) {
            element = class;
        }
        if !element.split('.').all(is_name) {
            return Err(Error::Signature(format!("{source:?} is not a Java type")));
        }
        Ok(Self {
            element,
            dimensions,
        })
    }

    fn describe(&self, descriptor: &mut String) {
        descriptor.extend(std::iter::repeat_n('[', self.dimensions));
        if let Some((_, letter)) = PRIMITIVES.iter().find(|(name, _)| *name == self.element) {
            return descriptor.push_str(letter);
        }
        let implied = JAVA_LANG.contains(&self.element);
        descriptor.push_str(if implied { "Ljava/lang/" } else { "L" });
        let slash = |char| if char == '.' { '/' } else { char };
        descriptor.extend(self.element.chars().map(slash).chain([';']));
    }
}

fn is_name(name: &str) -> bool {
    let allowed = |char: char| char.is_alphanumeric() || matches!(char, '_' | '$');
    !name.is_empty() && name.chars().all(allowed)
}

pub(super) const MAX_PARAMETERS: usize = 255;
const PRIMITIVES: [(&str, &str); 8] = [
    ("boolean", "Z"),
    ("byte", "B"),
    ("char", "C"),
    ("short", "S"),
    ("int", "I"),
    ("long", "J"),
    ("float", "F"),
    ("double", "D"),
];
const JAVA_LANG: [&str; 11] = [
    "String",
    "Object",
    "Boolean",
    "Byte",
    "Character",
    "Short",
    "Integer",
    "Long",
    "Float",
    "Double",
    "Number",
];
