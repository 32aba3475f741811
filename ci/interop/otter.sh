#!/usr/bin/env bash
# Runs Otter's own client against our endpoint, and our client against Otter's own endpoint. Needs
# Maven, a JDK 17 or later, and the right to make a namespace.
#
#   ci/interop/otter.sh          on Dubbo 2.6.12, and on the 2.5.3 that Otter 4.2.18 ships with
#   ci/interop/otter.sh 2.6.12   on one release
source "$(dirname "$0")/../lib.sh"

releases=("$@")
((${#releases[@]})) || releases=(2.6.12 2.5.3)
tests=$(test_binary otter)

for release in "${releases[@]}"; do
    echo "Otter on Dubbo $release"
    out=$PWD/target/peers/otter/$release
    fetch_jars ci/peers/otter/pom.xml "$out/jars" "-Ddubbo.version=$release"
    javac -J-XX:TieredStopAtLevel=1 -proc:none -encoding UTF-8 -d "$out/classes" -cp "$out/jars/*" \
        ci/peers/otter/peer/Otter.java

    echo "127.0.0.1 localhost $(uname -n)" >"$out/hosts"
    printf '"%s"\n' -cp "$out/classes$(printf ':%s' "$out"/jars/*.jar)" \
        -XX:TieredStopAtLevel=1 -XX:+UseSerialGC --add-opens=java.base/java.{lang,util}=ALL-UNNAMED \
        "-Djdk.net.hosts.file=$out/hosts" "-Duser.home=$out" -Djava.net.preferIPv4Stack=true \
        -Ddubbo.application.logger=slf4j -Dlogback.configurationFile=ci/peers/otter/logback.xml \
        >"$out/arguments"
    JAVA_ARGUMENTS=$out/arguments isolated timeout 200 "$tests" --ignored
done
