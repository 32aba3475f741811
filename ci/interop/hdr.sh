#!/usr/bin/env bash
# Has Java's HdrHistogram read the logs of `ringwire bench --hdr`, and fails unless it finds the
# counts and percentiles of the report. Needs Maven, a JDK 17 or later, and the right to make a
# namespace.
source "$(dirname "$0")/../lib.sh"

out=$PWD/target/peers/hdr
fetch_jars ci/peers/hdr/pom.xml "$out/jars"
build_programs

bench() {
    isolated "${CARGO_TARGET_DIR:-target}/debug/ringwire" bench "${@:2}" --duration 1s \
        --timeout 30s --json --hdr "$out/$1.hlog" >"$out/$1.json"
}

bench single --backend epoll --depth 4
bench tagged --rate 2k --cores 2
isolated java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -cp "$out/jars/*" \
    ci/peers/hdr/CheckLog.java "$out/single" "$out/tagged"
