# Starts and watches the processes of scenes.sh. Each has a name, and logs to NAME.log.
# shellcheck shell=bash

declare -A pid

fail() {
    echo "FAILED: $1" >&2
    [[ -z ${2:-} ]] || tail -n 30 "$2.log" >&2
    exit 1
}

# start NAME COMMAND...
start() {
    : >"$1.log"
    "${@:2}" >>"$1.log" 2>&1 &
    pid[$1]=$!
}

# finish NAME: waits for it to succeed.
finish() { wait "${pid[$1]}" || fail "$1 ended with status $?" "$1"; }

# run NAME COMMAND...
run() { start "$@" && finish "$1"; }

# show NAME...: waits for each to succeed, and prints the lines that it marked with ">".
show() {
    local name
    for name; do
        finish "$name"
        sed -n "s/^>/  $name:/p" "$name.log"
    done
}

stop() { kill -TERM "${pid[$1]}" && finish "$1"; }

crash() {
    kill -KILL "${pid[$1]}"
    wait "${pid[$1]}" 2>/dev/null || true
}

# said NAME PATTERN
said() { grep -Eq -- "$2" "$1.log" || fail "$1 did not say: $2" "$1"; }

# await NAME PATTERN. The deadline is under the 120 s after which anything idle is dropped anyway.
await() {
    local deadline=$((SECONDS + 100))
    until grep -Eq -- "$2" "$1.log" || ((SECONDS > deadline)) || [[ ! -d /proc/${pid[$1]} ]]; do
        sleep 0.05
    done
    said "$@"
}

# refused PATTERN COMMAND...: the command must fail, and say why.
refused() {
    if ("${@:2}") >refused.log 2>&1; then fail "not refused: ${*:2}" refused; fi
    said refused "$1"
}

# jvm LINE ARGUMENT...: becomes a JVM with the jars of RocketMQ 4 or 5.
jvm() {
    exec java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -Xmx512m \
        -cp "$out/classes:$out/java$1/*" \
        --add-opens=java.base/{java.nio,sun.nio.ch,jdk.internal.ref,jdk.internal.misc}=ALL-UNNAMED \
        -Duser.home="$PWD/java$1" -Drocketmq.home.dir="$PWD/java$1" -Djdk.net.hosts.file=hosts \
        -Drocketmq.namesrv.addr="$NAMESRV_ADDR" "${@:2}"
}

echo "127.0.0.1 localhost $HOSTNAME" >hosts
mkdir -p java{4,5}/conf
echo '<configuration/>' | tee java4/conf/logback_{namesrv,broker,tools}.xml >/dev/null
