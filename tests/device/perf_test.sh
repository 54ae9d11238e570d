#!/usr/bin/env bash
# usage: perf_test.sh BIN
# The benchmarks give right values with --device cuda, on the libraries that ncclx finds.
set -euo pipefail
bin=$1
devices=$("$bin/meshcomms-info" | grep '^devices: ')
[[ $devices != 'devices: none'* ]] || { echo "$devices" && exit 77; }

# NCCL lets ranks share a GPU only if it takes them for different hosts.
# shellcheck disable=SC2016 # each rank's shell expands them
rank=(sh -c 'NCCL_HOSTID=rank$$ exec "$@"' -)
[[ $devices =~ \ [12]\ device ]] || rank=()

passes() {
    local name=$1 output
    shift
    output=$("$bin/meshcomms-run" -n 3 "${rank[@]}" "$bin/${name}_perf" --device cuda \
        -b 4K -e 4K -n 2 "$@" 2>&1) && grep -q 'Out of bounds values : 0 OK' <<<"$output" &&
        grep -q 'buffers from cudaMalloc' <<<"$output" && return
    printf '%s_perf %s:\n%s\n' "$name" "$*" "$output"
    return 1
}

for name in all_gather alltoall alltoallv broadcast gather hypercube reduce reduce_scatter reshard \
    scatter sendrecv; do
    passes "$name" -r 1
done
passes all_reduce -d all -o avg -n 1 -w 0
passes all_reduce -o all -P 1 -m 2 -u 1 -n 1 -w 0
passes all_reduce -G 2 -o max
passes hypercube -G 2 -z 1
passes all_reduce -D 0 -I 1 -K 1 -C 1 -y 1 -x 0
NCCL_TESTS_SPLIT='DIV 2' passes all_gather -I 1 -z 3 -m 2

# With no GPU in sight, it is a library error that says so.
status=0
output=$(CUDA_VISIBLE_DEVICES='' MC_STANDIN_DEVICES=0 "$bin/all_reduce_perf" --device cuda 2>&1) ||
    status=$?
[[ $status == 3 && $output == *MC_NOT_SUPPORTED*GPU* ]] || { echo "$status: $output" && exit 1; }
