//! What `auto` picks on the kernel at hand.

use ringwire::{Backend, Runtime, RuntimeSettings};

/// Whoever knows the kernel can name the answer in `RINGWIRE_TEST_AUTO`.
#[test]
fn auto_picks_the_first_back_end_that_works() {
    let trial = |backend| {
        let mut settings = RuntimeSettings::default();
        (settings.backend, settings.cores) = (backend, 2);
        let runtime = Runtime::new(settings).ok()?;
        let chosen = runtime.backend();
        runtime.shutdown();
        Some(chosen)
    };
    let expected = match std::env::var("RINGWIRE_TEST_AUTO") {
        Ok(name) => name.parse().unwrap(),
        Err(_) => Backend::ALL.iter().copied().find_map(trial).unwrap(),
    };
    assert_eq!(trial(Backend::Auto), Some(expected));
}
