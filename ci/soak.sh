#!/usr/bin/env bash
# Keeps a server under 5,000 churning connections, checks every body, and demands that its memory,
# descriptors and threads level off. Then presses a server with a small memory budget for a third of
# that time, and judges its peak memory. The back ends churn at the same time, each in its own processes,
# and are pressed one after another.
#
#   ci/soak.sh             ten minutes on every back end
#   ci/soak.sh 1h uring    this long, on the back ends named
source "$(dirname "$0")/lib.sh"

duration=${1:-10m}
backends=("${@:2}")
((${#backends[@]})) || backends=(uring tokio-uring epoll)
soak=$(test_binary soak --profile checked --no-default-features)

declare -A runs
trap 'jobs -p | xargs -r kill' EXIT
for backend in "${backends[@]}"; do
    test=on_${backend//-/_}
    [[ $("$soak" --list --exact "$test") == "$test: test"* ]] || {
        echo "the back ends are uring, tokio-uring and epoll, not $backend" >&2
        exit 2
    }
    # In CI, a back end that does not work is a failure instead of a skip.
    CI=true RINGWIRE_SOAK=$duration "$soak" --exact "$test" --nocapture --quiet &
    runs[$backend]=$!
done

failed=()
for backend in "${!runs[@]}"; do
    wait "${runs[$backend]}" || failed+=("$backend")
done
for backend in "${backends[@]}"; do
    CI=true RINGWIRE_SOAK=$duration "$soak" --exact "pressure_on_${backend//-/_}" --nocapture --quiet ||
        failed+=("$backend under pressure")
done
((${#failed[@]} == 0)) || {
    echo "the soak failed on ${failed[*]}" >&2
    exit 1
}
echo "the soak passed on ${backends[*]}"
