#![no_main]

use ringwire_fuzz::{connection, memory, seeds};

libfuzzer_sys::fuzz_target!(
    init: seeds::plant(seeds::scenes),
    |input: &[u8]| memory::without_leaks(|| connection::client(input))
);
