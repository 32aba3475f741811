#!/usr/bin/env bash
# Fuzzes the parsers and the whole connection.
#
#   ci/fuzz.sh [TARGET...]   runs these targets, or all, for FUZZ_SECONDS each (600 by default)
#   ci/fuzz.sh --lint        only checks the targets with rustfmt and Clippy
#
# The corpus grows in fuzz/corpus, and a failing input is kept in fuzz/artifacts. To replay one, pass
# it to the target's binary in fuzz/target/*/release.
source "$(dirname "$0")/lib.sh"
cd fuzz
# The versions that are fuzzed are the ones that are tested.
cp ../Cargo.lock .

if [[ ${1-} == --lint ]]; then
    cargo fmt --check
    # Without the default feature, libFuzzer itself is not compiled.
    exec cargo clippy --no-default-features --target-dir ../target -- -D warnings
fi

if ! command -v c++ >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq -y g++
fi

targets=("$@")
((${#targets[@]})) || mapfile -t targets < <(basename -s .rs fuzz_targets/*.rs)

# Coverage counters as cargo-fuzz sets them up. The parsers are safe Rust, so there is no sanitizer,
# and stable Rust will do. Naming the host keeps the flags away from build scripts.
host=$(rustc --print host-tuple)
flags=(--cfg fuzzing -Cpasses=sancov-module
    -Cllvm-args=-sanitizer-coverage-{level=4,inline-8bit-counters,pc-table,trace-compares})
RUSTFLAGS=${flags[*]} cargo build --release --target "$host" "${targets[@]/#/--bin=}"

failed=()
for target in "${targets[@]}"; do
    case $target in
        rocketmq_*) words=(rocketmq) ;;
        dubbo) words=(dubbo hessian object_stream) ;;
        server | client) words=(scene rocketmq dubbo) ;;
        *) words=("$target") ;;
    esac
    mkdir -p "corpus/$target" "artifacts/$target"
    (cd dictionaries && cat "${words[@]/%/.dict}") >"target/$target.dict"
    FUZZ_SEEDS=corpus/$target "target/$host/release/$target" "corpus/$target" \
        -dict="target/$target.dict" -artifact_prefix="artifacts/$target/" \
        -max_total_time="${FUZZ_SECONDS:-600}" -max_len=4096 -timeout=30 -rss_limit_mb=1024 \
        -print_funcs=0 -print_final_stats=1 || failed+=("$target")
done
if ((${#failed[@]})); then
    echo "failed: ${failed[*]}" >&2
    exit 1
fi
