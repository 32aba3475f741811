#!/usr/bin/env bash
# Runs the buffers' unit tests and the transport tests, on every back end, under AddressSanitizer
# and LeakSanitizer. Arguments go to the test binaries. What the kernel itself writes is not seen.
source "$(dirname "$0")/lib.sh"

# Sanitizers are an unstable feature, but the stable toolchain ships their runtimes.
export RUSTC_BOOTSTRAP=1 RUSTFLAGS=-Zsanitizer=address
export CI=true CARGO_INCREMENTAL=0
# Naming the target keeps build scripts and macros uninstrumented.
cargo test --target "$(rustc --print host-tuple)" --target-dir target/asan --no-default-features \
    --no-fail-fast --lib --test engine -- "$@"
