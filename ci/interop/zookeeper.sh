#!/usr/bin/env bash
# Has ringwire and stock Dubbo 3.3 find each other through a real ZooKeeper, as providers come and
# go, sessions expire and ZooKeeper restarts. Needs Maven, a JDK 17 or later, and the right to make
# a namespace.
source "$(dirname "$0")/../lib.sh"

sources=ci/peers/zookeeper
out=$PWD/target/peers/zookeeper

fetch_jars $sources/pom.xml "$out/jars"
javac -proc:none -d "$out/classes" -cp "$out/jars/*" $sources/peer/*.java
tests=$(test_binary client_peers)

rm -rf "$out/run"
mkdir -p "$out/run"
# Dubbo refuses any address that is spelled like loopback.
echo "127.0.0.1 peer.test localhost $(hostname)" >"$out/run/hosts"
cat >"$out/run/arguments" <<EOF
-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xlog:disable -Xlog:all=warning:stderr
--add-opens=java.base/java.lang=ALL-UNNAMED
"-Djdk.net.hosts.file=$out/run/hosts" "-Duser.home=$out/run"
-Ddubbo.network.interface.ignored=.* -Ddubbo.service.shutdown.wait=1000
-Dzookeeper.forceSync=no
-cp "$out/classes$(printf ':%s' "$out"/jars/*.jar)"
peer.RegistryPeer "$out/run/data"
EOF

PEER_DIR=$out/run isolated timeout 300 "$tests" --ignored --nocapture zookeeper:: || {
    grep -v '^[[:space:]]*at ' "$out/run/peer.log" | tail -n 60
    exit 1
}
