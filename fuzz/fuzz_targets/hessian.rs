#![no_main]

use ringwire::java::Format;
use ringwire_fuzz::{java, memory, seeds};

libfuzzer_sys::fuzz_target!(
    init: seeds::plant(|| seeds::bodies(Format::Hessian2)),
    |input: &[u8]| memory::without_leaks(|| java::check(Format::Hessian2, input))
);
