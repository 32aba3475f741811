use std::fmt;

use crate::java::{Object, Text, Value};
use crate::log::Escaped;

/// A Java exception: one that a provider threw, or one for a method to return as its error.
///
/// It displays as `class: message`, and with `{:#}` also its stack and its causes. The
/// `GenericException` of a generic call reports the class and message of the exception inside it.
#[derive(Clone)]
pub struct Exception(Object);

impl Exception {
    /// An exception of a class that the consumer can load, and in Dubbo 3 also allows: one that the
    /// interface declares, or a common one such as `java.lang.IllegalArgumentException`.
    ///
    /// In an object stream, a class needs its `serialVersionUID`, as in `a.SoldOut#1`. Without that it is
    /// sent as a `RuntimeException` that names it. These need none: `Arithmetic`, `ClassCast`,
    /// `IllegalArgument`, `IllegalState`, `IndexOutOfBounds`, `NoSuchElement`, `NullPointer`, `Security` and
    /// `UnsupportedOperationException`. By default Dubbo 3 does not allow `Arithmetic`, `NoSuchElement` or the
    /// last, from a Java provider either.
    ///
    /// For fields, a cause, or a superclass in an object stream, convert an [`Object`] instead.
    pub fn new(class: impl Into<Text>, message: impl Into<Text>) -> Self {
        let (class, base) = (class.into(), Object::runtime_exception(message, None));
        if class == base.class() {
            return Self(base);
        }
        let names = |it: &&str| it.split('#').next() == Some(&class);
        let class = (COMMON.into_iter().find(names)).map_or(class.clone(), Text::from_static);
        let no_fields: [(&str, Value); 0] = [];
        Self(Object::new(class, no_fields).extending(&base))
    }

    /// A `java.lang.RuntimeException`, which every consumer accepts.
    pub fn runtime(message: impl Into<Text>) -> Self {
        Self(Object::runtime_exception(message, None))
    }

    /// The name of its class.
    pub fn class(&self) -> Text {
        self.wrapped("exceptionClass")
            .unwrap_or_else(|| self.0.class().into())
    }

    /// Its message.
    pub fn message(&self) -> Option<Text> {
        match self.wrapped("exceptionClass") {
            Some(_) => self.wrapped("exceptionMessage"),
            None => text(self.0.get("detailMessage")),
        }
    }

    /// Its stack, innermost call first, in lines such as `a.Shop.buy(Shop.java:12)`.
    pub fn stack(&self) -> Vec<String> {
        let line = |frame: Value| {
            let field = |name| {
                let text = text(frame.get(name)).unwrap_or_else(|| Text::from_static("?"));
                text[..text.floor_char_boundary(MAX_NAME)].to_owned()
            };
            let [class, method, file] = ["declaringClass", "methodName", "fileName"].map(field);
            match frame.get("lineNumber").and_then(|line| line.as_i64()) {
                Some(line @ 0..) => format!("{class}.{method}({file}:{line})"),
                _ => format!("{class}.{method}({file})"),
            }
        };
        let Some(Value::List(frames)) = self.0.get("stackTrace") else {
            return Vec::new();
        };
        let is_frame = |frame: &Value| frame.field_count() <= MAX_FRAME_FIELDS;
        let frames = frames.iter().take(MAX_FRAMES);
        frames.filter(is_frame).map(line).collect()
    }

    /// The exception that caused it. Causes come from the peer, and may form a cycle.
    pub fn cause(&self) -> Option<Self> {
        let other = |field| {
            let value = self.0.get(field)?;
            // Java marks a cause that was never set by pointing it at the exception itself.
            let is_set = !value.is_same(&self.0.clone().into());
            value.as_object().filter(|_| is_set).cloned()
        };
        let is_throwable = |object: &Object| object.get("detailMessage").is_some();
        let wrapped = || WRAPPERS.into_iter().filter_map(other).find(is_throwable);
        other("cause").or_else(wrapped).map(Self)
    }

    /// The whole object, with any fields of its own.
    pub fn object(&self) -> &Object {
        &self.0
    }

    /// What a generic caller gets, who may not have the class.
    pub(super) fn generalize(&self) -> Object {
        if self.is_generic() {
            return self.0.clone();
        }
        let (class, message) = (self.class(), self.message());
        // Java's `toString`. Ours escapes, which is for logs, and slow for a long message.
        let headline = (message.as_ref()).map_or(class.to_string(), |it| format!("{class}: {it}"));
        let fields = [
            ("exceptionClass", Value::from(class)),
            ("exceptionMessage", message.into()),
        ];
        let base = Object::runtime_exception(headline, None);
        Object::new(GENERIC, fields).extending(&base)
    }

    pub(super) fn is_generic(&self) -> bool {
        (self.0.class()).ends_with(".dubbo.rpc.service.GenericException")
    }

    fn wrapped(&self, field: &str) -> Option<Text> {
        self.is_generic().then(|| text(self.0.get(field)))?
    }

    fn headline(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", Escaped(self.class()))?;
        self.message()
            .map_or(Ok(()), |message| write!(f, ": {}", Escaped(message)))
    }
}

impl From<Object> for Exception {
    fn from(throwable: Object) -> Self {
        Self(throwable)
    }
}

impl fmt::Display for Exception {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !f.alternate() {
            return self.headline(f);
        }
        let chain = std::iter::successors(Some(self.clone()), Self::cause);
        for (depth, exception) in chain.take(MAX_CAUSES).enumerate() {
            if depth > 0 {
                f.write_str("\nCaused by: ")?;
            }
            exception.headline(f)?;
            for line in exception.stack() {
                write!(f, "\n    at {}", Escaped(line))?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Exception {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Exception({self})")
    }
}

impl std::error::Error for Exception {}

fn text(value: Option<Value>) -> Option<Text> {
    match value? {
        Value::String(text) => Some(text),
        _ => None,
    }
}

/// The JDK's direct subclasses of `RuntimeException` that methods often throw.
const COMMON: [&str; 9] = [
    "java.lang.ArithmeticException#2256477558314496007",
    "java.lang.ClassCastException#-9223365651070458532",
    "java.lang.IllegalArgumentException#-5365630128856068164",
    "java.lang.IllegalStateException#-1848914673093119416",
    "java.lang.IndexOutOfBoundsException#234122996006267687",
    "java.lang.NullPointerException#5162710183389028792",
    "java.lang.SecurityException#6878364983674394167",
    "java.lang.UnsupportedOperationException#-1242599979055084673",
    "java.util.NoSuchElementException#6769829250639411880",
];
/// The name that every release knows.
const GENERIC: &str = "com.alibaba.dubbo.rpc.service.GenericException#-1182299763306599962";
/// Classes that are older than `Throwable.cause` keep their cause in a field of their own:
/// `InvocationTargetException`, `UndeclaredThrowableException`, `PrivilegedActionException`,
/// `ClassNotFoundException`, `RemoteException` and their like.
const WRAPPERS: [&str; 5] = ["target", "undeclaredThrowable", "exception", "ex", "detail"];
/// References let a small body repeat a frame or a cause without end. Java keeps as many frames.
const MAX_FRAMES: usize = 1024;
/// Java's frames have up to eight, and all are searched for each part of a line.
const MAX_FRAME_FIELDS: usize = 32;
const MAX_CAUSES: usize = 16;
const MAX_NAME: usize = 512;
