#!/usr/bin/env bash
# The checks to run while you work: format, lints and every test that needs no real peer.
# shellcheck source=ci/lib.sh
source "$(dirname "$0")/lib.sh"

set -x
cargo fmt --check
cargo clippy --locked --all-targets --all-features -- -D warnings
ci/fuzz.sh --lint
ci/compare.sh lint
cargo test --all-features
