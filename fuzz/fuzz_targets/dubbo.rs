#![no_main]

use ringwire_fuzz::{dubbo, memory, seeds};

libfuzzer_sys::fuzz_target!(
    init: seeds::plant(seeds::dubbo_frames),
    |input: &[u8]| memory::without_leaks(|| dubbo::check(input))
);
