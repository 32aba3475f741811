#!/bin/busybox sh
# The first process of the machines that ci/old-kernel.sh boots.
# shellcheck shell=dash
# The kernel passes these on from its command line.
: "${auto:?}" "${filter=}"

/bin/busybox --install -s /bin
# Not /tmp, where a mount would hide the fixtures of a clone that is under it.
export PATH=/bin TMPDIR=/scratch
mkdir -p /dev /etc /proc /sys $TMPDIR
mount -t devtmpfs dev /dev
mount -t proc proc /proc
mount -t sysfs sys /sys
# The root of User-mode Linux is a ramfs, where files cannot be allocated ahead.
mount -t tmpfs -o mode=1777 tmp $TMPDIR
ip link set lo up
echo '127.0.0.1 localhost' >/etc/hosts
printf '%s\n' 'root:x:0:0::/:/bin/sh' 'nobody:x:65534:65534::/:/bin/sh' >/etc/passwd
ulimit -n 65536
export RINGWIRE_TEST_AUTO="$auto"

# Runs a test binary as a user, with so many KiB of locked memory. The only skip that is allowed,
# and left out of the log, is that of the uring back end on a kernel that lacks it.
run() {
    local user=$1 locked=$2 binary=$3
    shift 3
    echo "== $binary on Linux $(uname -r), as $user with $locked KiB of locked memory"
    {
        su "$user" -c "ulimit -l $locked && exec /tests/$binary --color never $*" 2>&1 ||
            touch /failed
    } | awk -v excused="$excused" '{ if (!sub(excused, "")) $0 = $0 "\n"; printf "%s", $0; fflush() }' |
        tee -a /log
}

excused='skipped in [^ ]*: the uring back end does not work.*'
[ "$auto" = uring ] && excused='^nothing$'

if [ -n "$filter" ]; then
    for binary in engine server soak; do
        run root 8192 "$binary" "$filter"
        run nobody 64 "$binary" "$filter"
    done
else
    run root 8192 engine
    run root 8192 server
    run root 8192 soak
    # Those tests have to change their user.
    run nobody 64 engine --skip registered_buffers_leave --skip several_cores_share --skip cannot_fit
    run nobody 64 soak
fi

grep 'skipped in' /log && touch /failed
grep -q 'test result: ok. [1-9]' /log || touch /failed
dmesg | grep -E 'BUG:|WARNING:|Oops' && touch /failed
[ -e /failed ] || echo "all passed on Linux $(uname -r)"
poweroff -f
