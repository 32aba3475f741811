#![no_main]

use ringwire::rocketmq::Header;
use ringwire_fuzz::{memory, rocketmq, seeds};

libfuzzer_sys::fuzz_target!(
    init: seeds::plant(|| seeds::headers(Header::Binary)),
    |input: &[u8]| memory::without_leaks(|| rocketmq::binary(input))
);
