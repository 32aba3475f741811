#!/usr/bin/env bash
# Compares the CPU that a request costs a program which forwards it with what it costs our echo. Each
# gets 64 RocketMQ requests at a time on each of 4 connections, and has one CPU. The load and the
# upstream share another.
#
#   ROUNDS=5 ROUND_SECONDS=2   how many turns each gets, and how long they are
#   PROFILE=release            or dev, to try the script
source "$(dirname "$0")/lib.sh"

declare -A pid address

# Starts a named server on one CPU, and reads its address from its first line.
launch() {
    local name=$1 cpu=$2 output line
    exec {output}< <(exec taskset -c "$cpu" "${@:3}")
    pid[$name]=$!
    read -r line <&"$output"
    address[$name]=$(grep -o '127\.0\.0\.1:[0-9]*' <<<"$line")
}

# Loads a server for a round, and prints its CPU microseconds per request.
round() {
    local name=$1 before answered
    before=$(cpu_ticks "${pid[$name]}")
    answered=$(taskset -c "${cpus[-1]}" "$ringwire" bench "rocketmq://${address[$name]}" --json \
        --connections 4 --depth 64 --header binary --warmup 0s --duration "${ROUND_SECONDS:-2}s" |
        grep -o '"ok":[0-9]*' | cut -d: -f2)
    awk -v ticks=$(($(cpu_ticks "${pid[$name]}") - before)) -v hertz="$(getconf CLK_TCK)" \
        -v answered="$answered" 'BEGIN { print ticks / hertz * 1e6 / answered }'
}

measure() {
    local ringwire=$1 ours=$2 cpus
    mapfile -t cpus < <(allowed_cpus)
    : "${cpus[1]:?this needs two CPUs}"

    launch upstream "${cpus[-1]}" "$ringwire" serve --cores 1 --listen 127.0.0.1:0
    launch echo "${cpus[0]}" "$ringwire" serve --cores 1 --listen 127.0.0.1:0
    launch forward "${cpus[0]}" "$ours" forward "${address[upstream]}"

    printf '%10s %10s %6s\n' 'echo us' 'forward us' ratio
    for _ in $(seq "${ROUNDS:-5}"); do
        echo "$(round echo) $(round forward)" | awk '{ printf "%10.3f %10.3f %6.2f\n", $1, $2, $2 / $1 }'
    done
}

if [[ ${1:-} == --inside ]]; then
    LC_ALL=C measure "${@:2}"
    exit
fi

build_and_measure ci/bench/forward-cpu.sh
