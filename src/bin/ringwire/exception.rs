//! A Java exception, shown with its own fields and its causes.

use std::iter;

use ringwire::dubbo::Exception;
use ringwire::java::{Map, Value};
use serde::Serialize;

use crate::text;

/// As Java prints it, with a line of JSON for any fields of its own.
pub fn as_text(thrown: &Exception) -> String {
    let show = |exception: Exception| {
        let mut shown = text::paragraph(&format!("{exception}\n"));
        if let Some(fields) = own_fields(&exception) {
            shown += &format!("    fields: {}", text::json(fields_as_json(&fields)));
        }
        let stack = exception.stack().into_iter();
        shown.extend(stack.map(|line| format!("    at {}\n", text::line(&line))));
        shown
    };
    chain(thrown)
        .map(show)
        .collect::<Vec<_>>()
        .join("Caused by: ")
}

/// `{"error": "…", "exceptions": [{"class", "message", "fields"}, …]}`, the outermost first.
pub fn as_json(thrown: &Exception) -> String {
    let show = |exception: Exception| {
        let fields = own_fields(&exception).map_or("{}".into(), |fields| fields_as_json(&fields));
        let (class, message) = (json(&exception.class()), json(&exception.message()));
        format!(r#"{{"class":{class},"message":{message},"fields":{fields}}}"#)
    };
    let error = json(&ringwire::dubbo::Error::Thrown(thrown.clone()).to_string());
    let exceptions = chain(thrown).map(show).collect::<Vec<_>>().join(",");
    text::json(format!(
        r#"{{"error":{error},"exceptions":[{exceptions}]}}"#
    ))
}

/// The exception and its causes, up to where they repeat.
fn chain(thrown: &Exception) -> impl Iterator<Item = Exception> {
    let mut seen: Vec<Value> = Vec::new();
    let is_new = move |exception: &Exception| {
        let instance = Value::from(exception.object().clone());
        let is_new = !seen.iter().any(|earlier| earlier.is_same(&instance));
        seen.push(instance);
        is_new
    };
    let causes = iter::successors(Some(thrown.clone()), Exception::cause);
    causes.take_while(is_new).take(MAX_CAUSES)
}

/// The fields that say something which the class, the message, the stack and the cause do not.
fn own_fields(exception: &Exception) -> Option<Value> {
    let object = exception.object();
    let cause = exception
        .cause()
        .map(|cause| Value::from(cause.object().clone()));
    // The wrapper of a generic call reports the class of the exception that it stands for.
    let is_wrapper = *exception.class() != *object.class();
    let is_own = |(name, value): &(&str, Value)| match *name {
        "detailMessage" | "cause" | "stackTrace" => false,
        "suppressedExceptions" => value.as_list().is_some_and(|list| !list.is_empty()),
        _ => !is_wrapper && !cause.as_ref().is_some_and(|cause| cause.is_same(value)),
    };
    let fields = Map::new(object.fields().filter(is_own));
    (!fields.is_empty()).then(|| fields.into())
}

/// The exception matters more than a field that cannot be shown.
fn fields_as_json(fields: &Value) -> String {
    serde_json::to_string(fields).unwrap_or_else(|error| json(&error.to_string()))
}

fn json(text: &impl Serialize) -> String {
    serde_json::to_string(text).unwrap_or_default()
}

const MAX_CAUSES: usize = 16;
