use std::any::Any;
use std::fmt;
use std::sync::Arc;

/// Values looked up by their type, such as the user that a hook has authenticated.
#[derive(Clone, Default)]
pub struct Extensions(Option<Arc<Node>>);

impl Extensions {
    /// Stores `value`, in place of any other of its type.
    pub fn insert<T: Any + Send + Sync>(&mut self, value: T) {
        self.remove::<T>();
        self.push(Arc::new(value));
    }

    /// The value of this type, if there is one.
    pub fn get<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.values()
            .find_map(|value| value.clone().downcast().ok())
    }

    /// Takes out the value of this type, if there is one.
    pub fn remove<T: Any + Send + Sync>(&mut self) -> Option<Arc<T>> {
        let removed = self.get()?;
        let others = std::mem::take(self).into_values().into_iter();
        (others.filter(|other| !other.is::<T>())).for_each(|other| self.push(other));
        Some(removed)
    }

    pub(super) fn into_values(self) -> Vec<Value> {
        self.values().cloned().collect()
    }

    fn push(&mut self, value: Value) {
        let next = std::mem::take(self);
        self.0 = Some(Arc::new(Node { value, next }));
    }

    fn values(&self) -> impl Iterator<Item = &Value> {
        let nodes = std::iter::successors(self.0.as_deref(), |node| node.next.0.as_deref());
        nodes.map(|node| &node.value)
    }
}

impl fmt::Debug for Extensions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Extensions({})", self.values().count())
    }
}

/// A list, so that a request without extensions pays one word for them.
struct Node {
    value: Value,
    next: Extensions,
}

type Value = Arc<dyn Any + Send + Sync>;
