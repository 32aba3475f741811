//! Java's values and serializations, through the public API.

mod bounds;
mod bridge;
mod description;
mod differential;
mod faults;
mod hessian;
mod json;
mod object_stream;
mod printing;
mod round_trip;
mod support;
mod types;
mod values;
