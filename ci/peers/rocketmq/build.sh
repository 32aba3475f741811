# Sourced after ci/lib.sh by the scripts that run these programs.
# shellcheck shell=bash

# Fetches the jars of a RocketMQ line (4.9 or 5.x) and compiles the programs against them, all into
# target/peers/rocketmq/LINE.
build_rocketmq_peer() {
    local line=$1 sources=ci/peers/rocketmq
    local out=target/peers/rocketmq/$line
    fetch_jars $sources/pom.xml "$out/jars" -P"$line"
    javac -J-XX:TieredStopAtLevel=1 -J-XX:+UseSerialGC -proc:none -d "$out/classes" \
        -cp "$out/jars/*" $sources/peer/*.java $sources/"$line"/peer/*.java
}
