# Shared by the scripts that measure benches/client.rs.
# shellcheck shell=bash source=ci/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../lib.sh"

# The user and system time of all of a process's threads.
cpu_ticks() {
    awk '{ print $14 + $15 }' "/proc/$1/stat"
}

allowed_cpus() {
    awk '/Cpus_allowed_list/ { print $2 }' /proc/self/status | tr , '\n' |
        awk -F- '{ for (cpu = $1; cpu <= $NF; cpu++) print cpu }'
}

# Runs a script in isolation, with `--inside` and the paths of the command and of the benchmark.
build_and_measure() {
    local built
    built=$(cargo build --all-features --profile "${PROFILE:-release}" --bin ringwire --bench client \
        --message-format json-render-diagnostics | grep -o '"executable":"[^"]*' | cut -d'"' -f4)
    isolated "$1" --inside "$(grep '/ringwire$' <<<"$built")" "$(grep '/client-[^/]*$' <<<"$built")"
}
