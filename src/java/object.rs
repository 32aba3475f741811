//! Objects: a class and its fields.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;

use super::class::{Class, Field, Kind};
use super::graph::{Node, Shape, Written};
use super::text::Text;
use super::value::Value;

/// An instance of a class, as its fields.
///
/// An enum constant has the one field `name`, and a `BigDecimal` the one field `value`. A date
/// of `java.time` and its like keep the form that they were sent in; convert one with
/// [`from_value`](super::from_value), to a type such as [`LocalDate`](super::LocalDate) or to a
/// `String`.
#[derive(Clone)]
pub struct Object(pub(super) Node);

impl Object {
    /// An object of `class`, which is a name or `name#serialVersionUID`.
    ///
    /// Hessian needs only the name. Object streams also need the UID, and to be told of
    /// [primitive fields](Self::with_primitives) and the [superclass](Self::extending).
    pub fn new(
        class: impl Into<Text>,
        fields: impl IntoIterator<Item = (impl Into<Text>, impl Into<Value>)>,
    ) -> Self {
        let (fields, values): (_, Vec<Value>) = fields
            .into_iter()
            .map(|(name, value)| (Field::new(name.into()), value.into()))
            .unzip();
        Self::of(Class::declared(&class.into(), fields), values)
    }

    /// The constant `name` of the enum `class`.
    pub fn enum_constant(class: impl Into<Text>, name: impl Into<Text>) -> Self {
        Self::of(Class::of_enum(&class.into()), [Value::String(name.into())])
    }

    /// A `java.lang.RuntimeException` with no stack trace, fit for either format.
    ///
    /// For a subclass, make that with [`Object::new`] and [extend](Self::extending) this.
    pub fn runtime_exception(message: impl Into<Text>, cause: Option<Object>) -> Self {
        let message = ("detailMessage", Value::String(message.into()));
        let fields = [message]
            .into_iter()
            .chain(cause.map(|cause| ("cause", cause.into())));
        let no_fields: [(&str, Value); 0] = [];
        let throwable = Self::new("java.lang.Throwable#-3042686055658047285", fields);
        let exception = Self::new(
            "java.lang.Exception#-3387516993124229948",
            no_fields.clone(),
        );
        Self::new("java.lang.RuntimeException#-7034897190745766939", no_fields)
            .extending(&exception.extending(&throwable))
    }

    /// A copy whose superclass, with its fields and [custom data](Self::custom_data), is that of `parent`.
    ///
    /// Its own custom data stays, unless a superclass that it leaves may have written some of that.
    #[must_use]
    pub fn extending(&self, parent: &Object) -> Self {
        let class = Class::clone(self.layout()).extending(Some(parent.layout().clone()));
        let own = self.values().skip(self.layout().inherited_fields());
        let is_sole_writer = !self.layout().ancestry().skip(1).any(|it| it.has_code());
        let own_data = self.written().filter(|_| is_sole_writer);
        let written = parent.written().chain(own_data);
        Self::with_written(class.into(), parent.values().chain(own), written)
    }

    /// A copy that keeps its superclasses, and has the class of `root` above them all.
    pub(crate) fn descending_from(&self, root: &Object) -> Self {
        let ancestry: Vec<&Class> = self.layout().ancestry().collect();
        let below = |parent, class: &Class| Arc::new(class.clone().extending(Some(parent)));
        let class = ancestry.into_iter().rfold(root.layout().clone(), below);
        let values = root.values().chain(self.values());
        Self::with_written(class, values, self.written())
    }

    /// A copy in which the named fields of the class itself are primitive: `long`, not `Long`.
    #[must_use]
    pub fn with_primitives(&self, names: &[&str]) -> Self {
        let mut class = Class::clone(self.layout());
        let own = self.values().skip(class.inherited_fields());
        for (field, value) in class.own_fields.iter_mut().zip(own) {
            if names.contains(&field.name.as_str()) {
                field.primitive = value.primitive();
            }
        }
        Self::with_written(class.into(), self.values(), self.written())
    }

    /// The name of the class.
    #[inline]
    pub fn class(&self) -> &str {
        &self.layout().name
    }

    /// A field. One that shadows a superclass's field is found in its place.
    pub fn get(&self, name: &str) -> Option<Value> {
        self.0
            .child(self.layout().position(name)?)
            .map(Cow::into_owned)
    }

    /// The fields in order, inherited ones included.
    pub fn fields(&self) -> impl ExactSizeIterator<Item = (&str, Value)> {
        self.layout()
            .fields()
            .map(|field| field.name.as_str())
            .zip(self.values())
    }

    /// What the class's own `writeObject` or `writeExternal` added to an object stream: objects,
    /// and runs of primitives as [`Value::Bytes`]. Hessian has no room for it, and an object stream
    /// takes it back if only one of the object's classes has such code.
    pub fn custom_data(&self) -> impl Iterator<Item = Value> {
        self.written().map(|item| item.value)
    }

    pub(super) fn written(&self) -> impl Iterator<Item = Written> {
        (self.layout().field_count()..self.0.children().len()).map(|index| Written {
            value: self.0.child(index).unwrap_or_default().into_owned(),
            is_block: self.0.block(index).is_some(),
        })
    }

    /// The `java.lang.Class` of an enum.
    pub(super) fn enum_type(name: &str) -> Self {
        let fields = vec![Field::new(Text::from_static("name"))];
        let mut class = Class::new(Text::from_static("java.lang.Class"), fields);
        class.kind = Kind::EnumType;
        Self::of(class, [name.into()])
    }

    pub(super) fn enum_type_of(constant: &Value) -> Option<Self> {
        Some(Self::enum_type(constant.as_object()?.class()))
    }

    /// Whether this can be written to a stream as an enum constant. Hessian and JSON do not tell
    /// one from an object with the one field `name`, but that could not be written without a UID.
    pub(super) fn is_constant(&self) -> bool {
        let class = self.layout();
        let is_named = || {
            self.get("name")
                .is_some_and(|name| name.as_str().is_some_and(Self::is_constant_name))
        };
        let may_be =
            class.uid.is_none() && class.field_count() == 1 && class.name != "java.lang.Class";
        class.kind == Kind::Enum || may_be && is_named()
    }

    pub(super) fn is_constant_name(name: &str) -> bool {
        let is_letter = |char: char| char.is_alphabetic() || "_$".contains(char);
        name.starts_with(is_letter)
            && name
                .chars()
                .all(|char| is_letter(char) || char.is_numeric())
    }

    /// A copy whose own code wrote these primitives.
    pub(super) fn with_block(&self, block: Bytes) -> Self {
        let block = Written {
            value: block.into(),
            is_block: true,
        };
        Self::with_written(self.layout().clone(), self.values(), [block])
    }

    fn with_written(
        class: Arc<Class>,
        fields: impl Iterator<Item = Value>,
        written: impl IntoIterator<Item = Written>,
    ) -> Self {
        Self(Node::with_written(Shape::Object(class), fields, written))
    }

    /// The primitives that its own code wrote first.
    pub(super) fn first_block(&self) -> Option<&Bytes> {
        self.0.block(self.layout().field_count())
    }

    #[inline]
    pub(super) fn has_custom_data(&self) -> bool {
        self.0.children().len() > self.layout().field_count()
    }

    pub(super) fn of(class: Class, values: impl IntoIterator<Item = Value>) -> Self {
        Self(Node::new(Shape::Object(Arc::new(class)), values))
    }

    #[inline]
    pub(super) fn layout(&self) -> &Arc<Class> {
        match self.0.shape() {
            Shape::Object(class) => class,
            _ => unreachable!("an object is only made of an object's node"),
        }
    }

    fn values(&self) -> impl ExactSizeIterator<Item = Value> {
        self.0
            .children()
            .take(self.layout().field_count())
            .map(Cow::into_owned)
    }
}
