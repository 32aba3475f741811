//! Chance. It all comes from `fastrand`, which the simulation seeds.

use std::time::Duration;

pub fn pick<T, const N: usize>(choices: [T; N]) -> T {
    fastrand::choice(choices).unwrap()
}

pub fn one_in(times: u32) -> bool {
    fastrand::u32(..times) == 0
}

pub fn up_to(millis: u64) -> Duration {
    Duration::from_millis(fastrand::u64(..=millis))
}
