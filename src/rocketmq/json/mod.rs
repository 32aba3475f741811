//! The JSON header.
//!
//! The syntax is that of RFC 8259, which is all that any peer writes. Invalid UTF-8 and lone
//! surrogates are let through and read as U+FFFD.

mod read;
mod scan;
mod write;

pub(super) use read::{each_member, index, parse};
pub(super) use write::write;
