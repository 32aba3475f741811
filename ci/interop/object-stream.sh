#!/usr/bin/env bash
# Sends generated values through the JDK's object streams and through ringwire, both ways, and
# fails on any difference. Needs Maven, a JDK 17 or later, and the right to make a namespace.
#
#   SEED=7 ci/interop/object-stream.sh       another set of values
#   ci/interop/object-stream.sh --fixtures   also writes tests/fixtures/object-stream-* anew
source "$(dirname "$0")/../lib.sh"

seed=${SEED:-1}
bodies=${BODIES:-5000}
sources=ci/peers/hessian
out=$PWD/target/peers/object-stream

mvn -B -q -f $sources/pom.xml dependency:copy -Dmdep.overWriteReleases -DoutputDirectory="$out"
javac -d "$out/classes" -cp "$out/guava.jar" \
    $sources/peer/{Generator,Description,Samples,Typed,Peer,StreamPeer}.java

peer() {
    isolated java -XX:TieredStopAtLevel=1 -cp "$out/classes:$out/guava.jar" peer.StreamPeer "$@"
}

if [[ ${1:-} == --fixtures ]]; then
    peer sample tests/fixtures/object-stream-sample.txt
    peer typed tests/fixtures/object-stream-typed.txt 1 120
    peer named tests/fixtures/object-stream-named.txt
fi
rm -f "$out/from-rust.txt"
peer generate "$out/from-java.txt" "$seed" "$bodies"
peer typed "$out/typed.txt" "$seed" "$bodies"
PEER_DIR=$out SEED=$seed cargo test --quiet --all-features --test java -- \
    --ignored --nocapture --exact differential::the_jdk_agrees
peer verify "$out/from-rust.txt"
