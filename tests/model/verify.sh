#!/usr/bin/env bash
# usage: verify.sh VERIFIER EXPECTED NAME=VALUE...
# Searches every state of the job that the settings describe: see shm.pml or tree.pml.
# EXPECTED is "sound", "deadlock" or the name of the assertion that must fail.
# LONG=1 marks a long search.
set -euo pipefail
verifier=$1 expected=$2
shift 2
options=(-n -m200000 -w22)
if [[ " $* " == *" LONG=1 "* ]]; then
    options+=(-w25)
fi

# The verifier leaves a trail of each error in its working directory.
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
report=$(cd "$folder" && env "$@" "$verifier" "${options[@]}" 2>&1) || true
echo "$report"

case $expected in
sound) [[ $report == *"errors: 0"* && $report != *"not completed"* && $report != *"too small"* ]] ;;
deadlock) [[ $report == *"pan:1: invalid end state"* ]] ;;
*) [[ $report == *"pan:1: assertion violated $expected "* ]] ;;
esac
