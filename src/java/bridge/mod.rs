//! Between values and serde.

mod de;
pub(super) mod json;
mod layout;
mod parse;
mod ser;
mod wrappers;

use std::cell::Cell;

pub(crate) use de::from_value_counting;
pub use de::{from_value, from_value_with_limits};
pub use parse::{FromJson, from_json};
pub use ser::to_value;
pub use wrappers::{Array, Date, Element};

use super::value::Value;

/// The field of a struct that stands for its superclass. Java cannot have one of this name.
const SUPER: &str = "super";
/// The newtype name under which a [`Value`] asks to cross the bridge whole.
const WHOLE_VALUE: &str = "$ringwire::java::Value";
const DATE: &str = "java.util.Date";

thread_local! {
    /// Serde's data model has no room for classes or references, so a [`Value`] inside a serde
    /// type goes around it. One side fills this, and the other empties it within the same call.
    static HANDOFF: Cell<Handoff> = const { Cell::new(Handoff::Idle) };
}

#[derive(Default)]
enum Handoff {
    #[default]
    Idle,
    Wanted,
    Given(Value),
}
