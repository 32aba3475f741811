//! The functions that share a method's name, and which of them a call is for.

use std::collections::BTreeMap;

use super::{Dubbo, Invocation, Method, Reply, Request, signature, status};
use crate::Route;

/// The functions of one name.
#[derive(Clone, Default)]
pub(super) struct Overloads {
    by_descriptor: BTreeMap<String, Method>,
    /// The one that was added by name alone, which takes the calls that no other does.
    any: Option<Method>,
}

impl Overloads {
    /// Returns whether it replaced a function.
    pub(super) fn insert(&mut self, descriptor: Option<String>, method: Method) -> bool {
        match descriptor {
            Some(descriptor) => self.by_descriptor.insert(descriptor, method).is_some(),
            None => self.any.replace(method).is_some(),
        }
    }

    /// One route for them all, given how to make each one's own from it and its descriptor.
    pub(super) fn route(
        &self,
        mut route_of: impl FnMut(&Method, Option<&String>) -> Route<Dubbo>,
    ) -> Route<Dubbo> {
        let descriptors = Vec::from_iter(self.by_descriptor.keys().cloned());
        let otherwise = (self.any.clone()).unwrap_or_else(|| refusal(&descriptors));
        let otherwise = route_of(&otherwise, None);
        if descriptors.is_empty() {
            return otherwise;
        }
        let routes = (self.by_descriptor.iter()).map(|(key, method)| route_of(method, Some(key)));
        Route::one_of(routes.chain([otherwise]).collect(), move |request| {
            choose(&descriptors, request).unwrap_or(descriptors.len())
        })
    }
}

/// The index of the one descriptor that fits the call.
fn choose(descriptors: &[String], call: &Invocation) -> Option<usize> {
    let fits = |descriptor: &str| match names_no_types(call) {
        true => signature::count(descriptor) == Some(call.arguments().len()),
        false => descriptor == call.descriptor(),
    };
    let mut fitting = (0..descriptors.len()).filter(|&index| fits(&descriptors[index]));
    fitting.next().filter(|_| fitting.next().is_none())
}

/// A generic call may leave them out, and then only the number of arguments tells overloads apart.
fn names_no_types(call: &Invocation) -> bool {
    call.descriptor().is_empty() && !call.arguments().is_empty()
}

/// A method that tells its caller which overloads there are.
fn refusal(descriptors: &[String]) -> Method {
    let offered = Vec::from_iter(descriptors.iter().map(|it| spell(it))).join(" or ");
    Method::new(async move |request: Request| {
        let asked = match names_no_types(&request) {
            true => format!(" with {} untyped argument(s)", request.arguments().len()),
            false => spell(request.descriptor()),
        };
        let method = request.key();
        let message = format!("Not found exported service: {method}{asked}; it takes {offered}");
        Ok(Reply::failure(status::SERVICE_ERROR, message))
    })
}

/// Such as `(java.lang.String, int)`.
fn spell(descriptor: &str) -> String {
    let types = signature::type_names(descriptor).unwrap_or_default();
    format!("({})", types.join(", "))
}
