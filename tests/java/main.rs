//! Java's values and serializations, through the public API.

mod bounds;
mod bridge;
mod description;
mod differential;
mod hessian;
mod json;
mod object_stream;
mod round_trip;
mod support;
mod values;
