//! Events, and the Java objects that they travel as.

use serde::de::DeserializeOwned;
use serde::ser::Error as _;
use serde::{Deserialize, Serialize};

use crate::java::{self, Object, Value};

/// A struct that one node sends to another.
///
/// It travels as an object of the Java class that it is [named for](crate::java::to_value). Otter's
/// base class `Event`, with its field `type`, is added to it.
pub trait Event: Serialize + DeserializeOwned + 'static {
    /// What handlers are registered under. For a Java peer it is a constant of an `EventType` enum,
    /// in full: `com.example.ChatEventType.greet`. Between Rust peers any word will do.
    const NAME: &'static str;

    /// Whether running it twice is as good as once. Only then is it sent again if it may have run.
    const IDEMPOTENT: bool = false;

    /// What its handler returns: `()` for `void`, and an `Option` if that may be null.
    type Reply: Serialize + DeserializeOwned + Send + 'static;
}

/// Otter's `HeartEvent`, which every endpoint returns as it came.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(
    rename = "com.alibaba.otter.shared.communication.core.model.heart.HeartEvent#8690886624112649424"
)]
pub struct Heart {
    heart: Option<i8>,
}

impl Default for Heart {
    fn default() -> Self {
        Self { heart: Some(1) }
    }
}

impl Event for Heart {
    const NAME: &str = "com.alibaba.otter.shared.communication.core.model.heart.HeartEvent$HeartEventType.HEARTBEAT";
    const IDEMPOTENT: bool = true;
    type Reply = Self;
}

pub(super) fn to_value<E: Event>(event: &E) -> Result<Value, java::Error> {
    let Value::Object(object) = java::to_value(event)? else {
        let name = E::NAME;
        return Err(java::Error::custom(format_args!(
            "the event {name} must be a struct"
        )));
    };
    let (class, constant) = E::NAME.rsplit_once('.').unwrap_or((NO_ENUM, E::NAME));
    let base = Object::new(BASE, [("type", Object::enum_constant(class, constant))]);
    Ok(object.descending_from(&base).into())
}

/// The [`Event::NAME`] of a value, if that is an event.
pub(super) fn name_of(event: &Value) -> Option<String> {
    // Inherited fields come first, so a subclass's own `type` does not get in the way.
    let mut fields = event.as_object()?.fields();
    let (_, kind) = fields.find(|(name, _)| *name == "type")?;
    let constant = kind.get("name")?;
    let constant = constant.as_str().filter(|it| it.len() <= MAX_CONSTANT)?;
    Some(match (kind.as_object()?.class(), constant) {
        (NO_ENUM, constant) => constant.into(),
        (class, constant) => format!("{class}.{constant}"),
    })
}

const BASE: &str = "com.alibaba.otter.shared.communication.core.model.Event#208038167977229245";
/// Stands in for the enum where a name has none.
const NO_ENUM: &str = "ringwire.EventType";
/// Replies and logs repeat it.
const MAX_CONSTANT: usize = 1024;
