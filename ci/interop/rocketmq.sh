#!/usr/bin/env bash
# Runs tests/rocketmq_peers against the NettyRemotingClient and NettyRemotingServer of RocketMQ 4.9
# and 5.x. Needs Maven, a JDK 17 or later, and the right to make a namespace.
#
#   ci/interop/rocketmq.sh tls          only the scenarios with "tls" in their names
#   ci/interop/rocketmq.sh --fixtures   also writes tests/fixtures/rocketmq-* anew
source "$(dirname "$0")/../lib.sh"
source ci/peers/rocketmq/build.sh

record=
if [[ ${1:-} == --fixtures ]]; then
    record=yes
    shift
fi

scenarios=$(test_binary rocketmq_peers)
for line in 4.9 5.x; do
    build_rocketmq_peer $line
    peer=$PWD/target/peers/rocketmq/$line
    basename "$peer"/jars/rocketmq-remoting-*.jar .jar
    PEER_DIR=$peer FIXTURE=${record:+tests/fixtures/rocketmq-$line.txt} \
        isolated timeout 600 "$scenarios" --ignored --test-threads 1 "$@" || {
        echo "Java's log is $peer/java.log" >&2
        exit 1
    }
done
