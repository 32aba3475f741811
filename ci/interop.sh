#!/usr/bin/env bash
# Runs ringwire against the real peers: every suite in ci/interop/, or the ones named.
#
#   ci/interop.sh            all of them
#   ci/interop.sh rocketmq   ci/interop/rocketmq.sh alone
set -euo pipefail
cd "$(dirname "$0")/interop"

suites=("$@")
((${#suites[@]})) || suites=(*.sh)
for suite in "${suites[@]%.sh}"; do
    echo "== $suite"
    started=$SECONDS
    bash "$suite.sh"
    echo "== $suite passed in $((SECONDS - started)) s"
done
