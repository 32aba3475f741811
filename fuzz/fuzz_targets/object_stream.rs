#![no_main]

use ringwire::java::Format;
use ringwire_fuzz::{java, memory, seeds};

libfuzzer_sys::fuzz_target!(
    init: seeds::plant(|| seeds::bodies(Format::ObjectStream)),
    |input: &[u8]| memory::without_leaks(|| java::check(Format::ObjectStream, input))
);
