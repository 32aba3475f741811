//! Checks on what an input makes the library allocate.

use std::alloc::System;

use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

/// Runs `check`, and fails if it leaves memory behind each time it is repeated.
///
/// A cache may grow on the first runs, but only a leak keeps growing.
pub fn without_leaks(check: impl Fn()) {
    let leaks = |_| {
        let before = in_use();
        check();
        in_use() > before
    };
    assert!(!(0..20).all(leaks), "every run leaves memory behind");
}

/// Runs `parse`, and fails if all its allocations together are out of proportion to `input`.
pub(crate) fn in_proportion<T>(input: &[u8], per_byte: usize, parse: impl FnOnce() -> T) -> T {
    let before = ALLOCATOR.stats().bytes_allocated;
    let parsed = parse();
    let (len, allocated) = (input.len(), ALLOCATOR.stats().bytes_allocated - before);
    assert!(
        allocated <= len * per_byte + ALLOWANCE,
        "{len} bytes of input took {allocated} bytes of memory"
    );
    parsed
}

fn in_use() -> usize {
    let stats = ALLOCATOR.stats();
    stats.bytes_allocated - stats.bytes_deallocated
}

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// Above the fixed part of what a body of Java values may take.
const ALLOWANCE: usize = 512 << 10;
