/// Starts loading a value into the processor's cache, without waiting for it.
///
/// With many connections each one's state has left the cache by its next turn, and the loads that
/// bring it back depend on each other. Started early, they overlap.
#[inline]
pub(crate) fn prefetch<T: ?Sized>(value: &T) {
    let start = std::ptr::from_ref(value).cast::<i8>();
    let skew = start.addr() % LINE;
    for offset in (0..skew + size_of_val(value)).step_by(LINE) {
        prefetch_line(start.wrapping_add(offset));
    }
}

#[cfg(target_arch = "x86_64")]
#[inline]
fn prefetch_line(address: *const i8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: every x86-64 has this instruction, and it never faults, whatever the address.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address) };
}

/// Stable Rust offers no such instruction here.
#[cfg(not(target_arch = "x86_64"))]
fn prefetch_line(_: *const i8) {}

const LINE: usize = 64;
