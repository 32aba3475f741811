#!/usr/bin/env bash
# Has the command list, call and measure a stock Dubbo 3.3 provider through a real ZooKeeper, then
# compiles the stubs that it prints and calls Java through them. Needs Maven, a JDK 17 or later,
# Python, and the right to make a namespace.
source "$(dirname "$0")/../lib.sh"
source ci/peers/dubbo/setup.sh

sources=ci/peers/stubs
out=$PWD/target/peers/stubs
run=$out/run
built=${CARGO_TARGET_DIR:-target}/debug

fetch_jars ci/peers/zookeeper/pom.xml "$out/jars"
rm -rf "$out/classes" "$run"
mkdir -p "$run"
javac -J-XX:TieredStopAtLevel=1 -proc:none -d "$out/classes" -cp "$out/jars/*" $sources/*/*.java

# The stubs are linked with the libraries that the command was built from, so nothing is built twice.
# It is built alone, as the examples bring in a second serde, for a macro.
printf '%s\n' --edition=2024 -Dwarnings -Cstrip=debuginfo "-Ldependency=$built/deps" >"$run/rustc"
cargo build --quiet --all-features --bin ringwire --message-format=json-render-diagnostics | python3 -c '
import json, sys
for message in map(json.loads, sys.stdin):
    name = message.get("target", {}).get("name")
    for path in message.get("filenames", []):
        if name in ("ringwire", "serde", "bytes") and path.endswith(".rlib"):
            print(f"--extern={name}={path}")
' >>"$run/rustc"

# Dubbo refuses any address that is spelled like loopback.
printf '%s\n' "127.0.0.1 peer.test localhost" "$own_address $(uname -n)" >"$run/hosts"
cat >"$run/arguments" <<EOF
-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xlog:disable -Xlog:all=warning:stderr
--add-opens=java.base/java.lang=ALL-UNNAMED --add-opens=java.base/java.math=ALL-UNNAMED
"-Djdk.net.hosts.file=$run/hosts" "-Duser.home=$run" -Djava.net.preferIPv4Stack=true
-Dzookeeper.forceSync=no
-cp "$out/classes$(printf ':%s' "$out"/jars/*.jar)"
peer.ShopPeer "$run"
EOF

among_dubbo_peers timeout 300 bash $sources/scenes.sh "$built/ringwire" "$run" || {
    grep -v '^[[:space:]]*at ' "$run/peer.log" | tail -n 30 | cut -c-400
    exit 1
}
