#!/usr/bin/env bash
# Compares the CPU that a call costs the client: RocketMQ's NettyRemotingClient, ours on a core, and
# ours from a separate tokio runtime. All keep 256 calls of 128 bytes in flight on one connection to
# the same `ringwire serve --cores 1`. The server has one CPU and the clients take turns on another.
#
#   ROUNDS=5 ROUND_SECONDS=2   how many turns each client gets, and how long they are
#   WARM_UP_SECONDS=20         how long the JVM calls before that
#   LINE=5.x                   or 4.9
#   PROFILE=release            or dev, to try the script
source "$(dirname "$0")/lib.sh"
source ci/peers/rocketmq/build.sh

line=${LINE:-5.x}
peer=$PWD/target/peers/rocketmq/$line
address=127.0.0.1:10911
clients=(java core tokio)
declare -A pid orders reports

# Starts a named process on one CPU, with pipes to its input and from its output.
launch() {
    local name=$1 cpu=$2 input output
    mkfifo "$work/$name".{in,out}
    taskset -c "$cpu" "${@:3}" <"$work/$name.in" >"$work/$name.out" &
    pid[$name]=$!
    exec {input}>"$work/$name.in" {output}<"$work/$name.out"
    orders[$name]=$input reports[$name]=$output
}

# Has a client call for some seconds. Prints its CPU microseconds per call, and calls per second.
round() {
    local name=$1 seconds=$2 before calls
    before=$(cpu_ticks "${pid[$name]}")
    echo "$seconds" >&"${orders[$name]}"
    read -r -t $((seconds + 60)) calls <&"${reports[$name]}"
    awk -v ticks=$(($(cpu_ticks "${pid[$name]}") - before)) -v hertz="$(getconf CLK_TCK)" \
        -v calls="$calls" -v seconds="$seconds" 'BEGIN { print ticks / hertz * 1e6 / calls, calls / seconds }'
}

# The least, the median and the greatest value in a column of a client's rounds.
spread() {
    cut -d' ' -f"$2" "$work/$1.rounds" | sort -g |
        awk '{ all[NR] = $1 } END { print all[1], all[int((NR + 1) / 2)], all[NR] }'
}

measure() {
    local ringwire=$1 ours=$2 cpus name least median most rate java
    work=$(mktemp -d)
    trap 'rm -r "$work"' EXIT
    mapfile -t cpus < <(allowed_cpus)
    : "${cpus[1]:?this needs two CPUs}"

    launch server "${cpus[0]}" "$ringwire" serve --cores 1 --listen $address
    head -n 1 <&"${reports[server]}" | grep listening
    launch java "${cpus[-1]}" java -Xlog:disable -Duser.home="$peer" \
        -cp "$peer/classes:$peer/jars/*" peer.Load $address 2>"$peer/load.log"
    launch core "${cpus[-1]}" "$ours" core $address
    launch tokio "${cpus[-1]}" "$ours" tokio $address

    round java "${WARM_UP_SECONDS:-20}" >/dev/null
    round core 1 >/dev/null
    round tokio 1 >/dev/null
    for _ in $(seq "${ROUNDS:-5}"); do
        for name in "${clients[@]}"; do
            round "$name" "${ROUND_SECONDS:-2}" >>"$work/$name.rounds"
        done
    done

    basename "$peer"/jars/rocketmq-remoting-*.jar .jar
    printf '%-6s %14s %17s %10s %8s\n' client 'CPU us/call' range calls/s 'of Java'
    read -r _ java _ < <(spread java 1)
    for name in "${clients[@]}"; do
        read -r least median most < <(spread "$name" 1)
        read -r _ rate _ < <(spread "$name" 2)
        printf '%-6s %14.2f %8.2f-%-8.2f %10.0f %8.3f\n' "$name" "$median" "$least" "$most" "$rate" \
            "$(awk -v ours="$median" -v java="$java" 'BEGIN { print ours / java }')"
    done
}

if [[ ${1:-} == --inside ]]; then
    LC_ALL=C measure "${@:2}"
    exit
fi

build_rocketmq_peer "$line"
build_and_measure ci/bench/client-cpu.sh
