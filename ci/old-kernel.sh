#!/usr/bin/env bash
# Boots Debian's old kernels and runs the transport tests there: as root, and then as an unprivileged
# user with 64 KiB of locked memory. Needs Debian on x86-64, qemu-system-x86 and cpio.
#
# Debian has no 5.11, and the io_uring in its 5.10 is that of 5.15. So this also starts its User-mode
# Linux 5.10.46, which has the older one and, like 5.11, counts rings against locked memory.
#
#   ci/old-kernel.sh               5.10.46, 5.10 and 6.1
#   ci/old-kernel.sh 5.10          one of them
#   ci/old-kernel.sh 5.10 rings::  only the tests whose names contain this
source "$(dirname "$0")/lib.sh"

declare -A suite=([5.10.46]=bullseye [5.10]=bullseye [6.1]=bookworm)
declare -A auto=([5.10.46]=tokio-uring [5.10]=tokio-uring [6.1]=uring)
work=$PWD/target/old-kernel
read -ra kernels <<<"${1:-5.10.46 5.10 6.1}"
filter=${2:-}

hash qemu-system-x86_64 cpio strip || {
    echo "run: apt-get install --no-install-recommends qemu-system-x86 cpio binutils" >&2
    exit 2
}

# Unpacks a kernel and busybox, once. The machine's own package lists are left alone.
fetch() {
    local directory=$work/$1 mirror image=user-mode-linux file=usr/bin/linux.uml
    [[ -f $directory/kernel ]] && return
    # shellcheck disable=SC2016
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    : "${mirror:?apt knows no Debian mirror: run apt-get update}"
    rm -rf "$directory"
    mkdir -p "$directory/lists/partial"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror ${suite[$1]} main" \
        >"$directory/sources.list"
    local apt=(-o "Dir::Etc::sourcelist=$directory/sources.list" -o Dir::Etc::sourceparts=-
        -o "Dir::State::lists=$directory/lists" -o Dir::State::status=/dev/null
        -o "Dir::Cache=$directory" -o "APT::Sandbox::User=$(id -un)")
    apt-get "${apt[@]}" -qq update
    if [[ $1 != 5.10.46 ]]; then
        image=$(apt-cache "${apt[@]}" depends linux-image-cloud-amd64 | sed -n 's/^ *Depends: //p')
        file=boot/vmlinuz-${image#linux-image-}
    fi
    (cd "$directory" && apt-get "${apt[@]}" -qq download "$image" busybox-static)
    for package in "$directory"/*.deb; do
        dpkg-deb -x "$package" "$directory/files"
    done
    mv "$directory"/files/bin/busybox "$directory/busybox"
    mv "$directory/files/$file" "$directory/kernel"
    rm -r "$directory"/{files,lists,*.deb}
}

# The guest's only way to say that all went well is its last line, so a crash or a hang fails too.
boot() {
    local kernel=$1 directory=$work/$1 log=$work/$1.log
    local options="quiet panic=-1 mitigations=off auto=${auto[$kernel]} filter=$filter"
    cp "$directory/busybox" "$work/root/bin/"
    (cd "$work/root" && find . | cpio --quiet -o -H newc -R 0:0) >"$work/initramfs"
    if [[ $kernel == 5.10.46 ]]; then
        # A session of its own, because it ends by signalling its whole process group.
        # shellcheck disable=SC2086
        isolated timeout 3600 setsid -w "$directory/kernel" mem=3G "initrd=$work/initramfs" \
            "uml_dir=$directory" con=null con0=null,fd:1 $options
    else
        # One processor, because on a busy host two spend their time spinning for each other. An old
        # model, because the string copies that a newer one invites are slow to emulate.
        timeout --foreground 3600 qemu-system-x86_64 -accel tcg -cpu Westmere -smp 1 -m 3G -nic none \
            -rtc clock=vm -display none -monitor none -serial stdio -no-reboot \
            -kernel "$directory/kernel" -initrd "$work/initramfs" -append "console=ttyS0 $options"
    fi </dev/null | tee "$log"
    grep -q "^all passed on Linux $kernel" "$log"
}

rm -rf "$work/root"
mkdir -p "$work"/root/{bin,tests}
for kernel in "${kernels[@]}"; do
    : "${suite[$kernel]:?the kernels are 5.10.46, 5.10 and 6.1}"
    fetch "$kernel"
done
install ci/old-kernel-init.sh "$work/root/init"
cp -r --parents "$PWD"/tests/fixtures/{config,tls} "$work/root"
for test in engine server soak; do
    binary=$(test_binary "$test" --profile checked --no-default-features)
    install --strip "$binary" "$work/root/tests/$test"
    ldd "$binary" | grep -o '/[^ ]*' | xargs cp --parents -t "$work/root"
done
chmod -R a+rX "$work/root"

failed=()
for kernel in "${kernels[@]}"; do
    started=$SECONDS
    boot "$kernel" || failed+=("$kernel")
    echo "== Linux $kernel took $((SECONDS - started)) s"
done
((${#failed[@]} == 0)) || {
    echo "failed on ${failed[*]}; the logs are in $work" >&2
    exit 1
}
