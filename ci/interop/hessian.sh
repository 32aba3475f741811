#!/usr/bin/env bash
# Sends generated values through hessian-lite 3.2 and 4.0 and through ringwire, both ways, and
# fails on any difference. Needs Maven, a JDK 17 or later, and the right to make a namespace.
#
#   SEED=7 ci/interop/hessian.sh       another set of values
#   ci/interop/hessian.sh --fixtures   also writes tests/fixtures/hessian-* anew
source "$(dirname "$0")/../lib.sh"

seed=${SEED:-1}
bodies=${BODIES:-5000}
sources=ci/peers/hessian
out=$PWD/target/peers/hessian

mvn -B -q -f $sources/pom.xml dependency:copy -Dmdep.overWriteReleases -DoutputDirectory="$out"
javac -d "$out/classes" -cp "$out/hessian-lite-4.0.jar:$out/guava.jar" \
    $sources/peer/{Generator,Description,Samples,Typed,Peer,HessianPeer}.java

peer() {
    isolated java -XX:TieredStopAtLevel=1 -cp "$out/classes:$out/hessian-lite-$line.jar:$out/guava.jar" \
        --add-opens=java.base/java.{lang,math,util}=ALL-UNNAMED peer.HessianPeer "$@"
}

for line in 3.2 4.0; do
    echo "hessian-lite $line, seed $seed"
    if [[ ${1:-} == --fixtures ]]; then
        peer sample "tests/fixtures/hessian-$line-sample.txt"
        peer typed "tests/fixtures/hessian-$line-typed.txt" 1 120
        peer named "tests/fixtures/hessian-$line-named.txt"
    fi
    rm -f "$out/from-rust.txt"
    peer generate "$out/from-java.txt" "$seed" "$bodies"
    peer typed "$out/typed.txt" "$seed" "$bodies"
    PEER_DIR=$out SEED=$seed cargo test --quiet --all-features --test java -- \
        --ignored --nocapture --exact differential::hessian_lite_agrees
    peer verify "$out/from-rust.txt"
done
