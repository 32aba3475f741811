#!/usr/bin/env bash
# Sends generated values through the JDK's object streams and through ringwire, both ways, and
# fails on any difference. Needs a JDK 17 or later, and the right to make a namespace.
#
#   SEED=7 ci/interop/object-stream.sh       another set of values
#   ci/interop/object-stream.sh --fixtures   also writes tests/fixtures/object-stream-* anew
source "$(dirname "$0")/../lib.sh"

seed=${SEED:-1}
bodies=${BODIES:-5000}
out=$PWD/target/peers/object-stream

javac -d "$out/classes" ci/peers/hessian/peer/{Generator,Description,Samples,Peer,StreamPeer}.java

peer() {
    isolated java -XX:TieredStopAtLevel=1 -cp "$out/classes" peer.StreamPeer "$@"
}

if [[ ${1:-} == --fixtures ]]; then
    peer sample tests/fixtures/object-stream-sample.txt
    peer named tests/fixtures/object-stream-named.txt
fi
rm -f "$out/from-rust.txt"
peer generate "$out/from-java.txt" "$seed" "$bodies"
PEER_DIR=$out SEED=$seed cargo test --quiet --all-features --test java -- \
    --ignored --nocapture --exact differential::the_jdk_agrees
peer verify "$out/from-rust.txt"
