#!/usr/bin/env bash
# Runs the example name server, broker and producer with stock RocketMQ software: the Java clients,
# servers and mqadmin, and rocketmq-client-go. Needs Maven, a JDK 17 or later, Go, openssl, and the
# right to make a namespace. Every process leaves its log in target/peers/broker/run.
#
#   MESSAGES=3000 ci/interop/broker.sh   fewer messages
#   ci/interop/broker.sh joining drain   only these scenes of ci/peers/broker/scenes.sh
source "$(dirname "$0")/../lib.sh"

sources=ci/peers/broker
out=$PWD/target/peers/broker

# The newest of each line that could be fetched with all of its parts.
fetch_jars $sources/pom.xml "$out/java4" -Dclients=4.9.8 -Dservers=4.9.7
fetch_jars $sources/pom.xml "$out/java5" -Dclients=5.5.0 -Dservers=5.5.0
javac -proc:none -d "$out/classes" -cp "$out/java4/*" $sources/peer/*.java
go build -C $sources/go -buildvcs=false -o "$out/go-peer"
build_programs

rm -rf "$out/run"
mkdir "$out/run"
isolated bash $sources/scenes.sh "$out" "$PWD/target/debug/examples" "$@"
