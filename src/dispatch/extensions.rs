use std::any::Any;
use std::fmt;
use std::sync::Arc;

/// Values looked up by their type, such as the user that a hook has authenticated.
#[derive(Clone, Default)]
pub struct Extensions(Option<Arc<Node>>);

impl Extensions {
    /// Stores `value`, in place of any other of its type.
    pub fn insert<T: Any + Send + Sync>(&mut self, value: T) {
        let others: Vec<_> = self
            .values()
            .filter(|old| !old.is::<T>())
            .cloned()
            .collect();
        self.0 = None;
        for value in others.into_iter().chain([Arc::new(value) as Value]) {
            let next = std::mem::take(self);
            self.0 = Some(Arc::new(Node { value, next }));
        }
    }

    /// The value of this type, if there is one.
    pub fn get<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.values()
            .find_map(|value| value.clone().downcast().ok())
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
