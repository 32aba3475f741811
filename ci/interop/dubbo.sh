#!/usr/bin/env bash
# Runs real Dubbo as a consumer of our providers and as a provider to our consumer, and restarts our
# providers in turn under its load. Needs Maven, a JDK 17 or later, and the right to make a namespace.
#
#   ci/interop/dubbo.sh 2.7         one line of 3.3, 3.2, 2.7 and 2.6
#   RECORD=1 ci/interop/dubbo.sh    also writes tests/fixtures/dubbo-* anew
source "$(dirname "$0")/../lib.sh"
source ci/peers/dubbo/setup.sh

lines=("$@")
((${#lines[@]})) || lines=(3.3 3.2 2.7 2.6)
tests=$(test_binary dubbo_peers)

for line in "${lines[@]}"; do
    echo "Dubbo $line"
    arguments=$(build_dubbo_peers "$line")
    skip=()
    [[ $line == 3.3 ]] || skip=(--skip rolling)
    DUBBO_LINE=$line JAVA_ARGUMENTS=$arguments \
        among_dubbo_peers timeout 300 "$tests" --ignored "${skip[@]}"
done
