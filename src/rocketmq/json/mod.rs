//! The JSON header.
//!
//! The syntax is that of RFC 8259, except that a string may hold control characters as they are:
//! Java accepts them, and a .NET client separates message properties with the bytes 01 and 02.
//! Invalid UTF-8 and lone surrogates are let through and read as U+FFFD.

mod compact;
mod read;
mod scan;
mod write;

pub(super) use compact::Compact;
pub(super) use read::{list, numbers_at_ends, parse};
pub(super) use scan::next_special;
pub(super) use write::write;
