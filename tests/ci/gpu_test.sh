#!/usr/bin/env bash
# usage: gpu_test.sh SCRIPTS
# What scripts/test --gpu makes of a build whose probe and tests are made up.
set -euo pipefail
cd "$(mktemp -d)"
trap 'rm -rf "$PWD"' EXIT
mkdir -p scripts build-gpu/tests
cp "$1"/{test,test-gpu,common.sh} scripts

# given PROBE [NAME COMMAND]...
given() {
    printf '#!/bin/sh\n%s\n' "$1" >build-gpu/tests/ncclx_probe
    chmod +x build-gpu/tests/ncclx_probe
    for ((at = 2; at < $#; at += 2)); do
        echo "add_test(${!at} sh -c \"${*:at+1:1}\")"
        echo "set_tests_properties(${!at} PROPERTIES LABELS gpu SKIP_RETURN_CODE 77)"
    done >build-gpu/CTestTestfile.cmake
}

# expect STATUS TEXT OPTION...
expect() {
    local status=0
    bash scripts/test --gpu "${@:3}" >output 2>&1 || status=$?
    ((status == $1)) && grep -qE "$2" build-gpu/report.txt && return
    echo "expected status $1 and '$2', with ${*:3}; got $status:"
    cat output build-gpu/report.txt
    exit 1
}

given 'echo no GPU; exit 1' gpu.a true
expect 1 'no GPU test ran: no GPU' --stage comms
given 'echo which is the stand-in' gpu.a true
expect 1 'no GPU test ran' --stage comms
expect 0 '^comms: passed in [0-9]+ s on the stand-in' --stage comms --stand-in
given true gpu.a 'exit 77'
expect 1 'no GPU test ran' --stage comms
expect 1 '^ncclx: FAILED' --stage ncclx
given true Python.gpu.a true Python.gpu.b 'exit 77'
expect 1 'no GPU test of that file ran' --stage python
given true gpu.a true gpu.b 'exit 77' Gpu.a 'exec sleep 1000'
expect 1 '^ncclx: FAILED' --stage ncclx --seconds 2
expect 0 '^comms: passed .*1 tests passed, 1 skipped' --stage comms
grep '^python: FAILED' build-gpu/report.txt # one report has every stage
