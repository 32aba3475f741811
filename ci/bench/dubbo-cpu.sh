#!/usr/bin/env bash
# Compares the CPU that a call costs `ringwire serve` and a warmed-up Java Dubbo 3.3 provider: an echo
# of 128 characters, on 4 connections with 64 calls in flight each. The providers take turns on one
# CPU, and `ringwire bench` loads them from another. Fails unless ours costs at most a tenth of the
# stock Java provider. Java with `dispatcher=direct` is shown beside them.
#
#   WARMUP=30s ROUND=5s ROUNDS=3   how long Java warms up, and how the measuring is divided
#   RINGWIRE=path                  measures this binary instead of a fresh release build
source "$(dirname "$0")/../lib.sh"
source ci/peers/dubbo/setup.sh

if [[ ${1:-} != --inside ]]; then
    if [[ -z ${RINGWIRE:-} ]]; then
        cargo build --quiet --release --bin ringwire
        export RINGWIRE=${CARGO_TARGET_DIR:-target}/release/ringwire
    fi
    arguments=$(build_dubbo_peers 3.3)
    among_dubbo_peers ci/bench/dubbo-cpu.sh --inside "$arguments"
    exit
fi

read -r provider_cpu load_cpu _ < <(
    awk '/^Cpus_allowed_list/ { gsub(",", "\n", $2); print $2 }' /proc/self/status |
        while IFS=- read -r first last; do seq "$first" "${last:-$first}"; done | xargs
)
[[ -n $load_cpu ]] || { echo "this needs two CPUs" >&2 && exit 2; }

names=(ringwire java java-direct)
declare -A port=([ringwire]=20880 [java]=20881 [java-direct]=20882) pid ticks calls
logs=$(dirname "$2")

start() {
    local name=$1
    taskset -c "$provider_cpu" "${@:2}" >"$logs/$name.log" 2>&1 &
    pid[$name]=$!
    for _ in {1..1200}; do
        grep -qs ^listening "$logs/$name.log" && return
        [[ -d /proc/${pid[$name]} ]] || break
        sleep 0.1
    done
    echo "$name did not start; see $logs/$name.log" >&2
    exit 1
}

# Loads a provider for a while, and prints how many calls it answered.
load() {
    taskset -c "$load_cpu" "$RINGWIRE" bench "dubbo://127.0.0.1:${port[$1]}/ringwire.Echo" \
        --cores 1 --connections 4 --depth 64 --size 128 --warmup 0s --duration "$2" --timeout 30s \
        --json | grep -oP '"ok": *\K\d+' | sed -n 1p
}

# The user and system time of all its threads, in clock ticks.
cpu() {
    awk '{ print $14 + $15 }' "/proc/${pid[$1]}/stat"
}

rm -f "$logs"/*.log
start ringwire "$RINGWIRE" serve --cores 1 --listen "127.0.0.1:${port[ringwire]}"
start java java "@$2" peer.EchoProvider "${port[java]}" all
start java-direct java "@$2" peer.EchoProvider "${port[java-direct]}" direct
load ringwire 1s >/dev/null
load java "${WARMUP:-30s}" >/dev/null
load java-direct "${WARMUP:-30s}" >/dev/null

for _ in $(seq "${ROUNDS:-3}"); do
    for name in "${names[@]}"; do
        before=$(cpu "$name")
        answered=$(load "$name" "${ROUND:-5s}")
        calls[$name]=$((${calls[$name]:-0} + answered))
        ticks[$name]=$((${ticks[$name]:-0} + $(cpu "$name") - before))
    done
done

for name in "${names[@]}"; do
    echo "$name ${calls[$name]} ${ticks[$name]}"
done | awk -v hertz="$(getconf CLK_TCK)" '
    BEGIN { printf "%-12s %10s %14s %12s\n", "provider", "calls", "CPU us a call", "x ringwire" }
    {
        cost[$1] = $3 / hertz * 1e6 / $2
        printf "%-12s %10d %14.2f %12.1f\n", $1, $2, cost[$1], cost[$1] / cost["ringwire"]
    }
    END { exit cost["java"] < 10 * cost["ringwire"] }'
