#!/usr/bin/env bash
# ncclx beside the real NCCL and CUDA, as far as that goes without a GPU; and its programs. The
# argument names the claim to check, and CMakeLists.txt provides the environment.
set -euo pipefail
: "${SOURCE:?}" "${BUILD:?}" "${CC:?}" "${CUDA_INCLUDE?}" "${NCCL_INCLUDE?}" "${NCCL_LIBRARY?}"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
ours=(-std=c11 -D_GNU_SOURCE -Wall -Wextra -Werror -I"$SOURCE"/ncclx/{include,private,src}
    -I"$SOURCE"/transport/private)
headers=("$SOURCE"/ncclx/{include/meshcomms/nccl_types,private/ncclx/abi}.h)

fail() {
    echo "$*" >&2
    exit 1
}

skip() {
    echo "skipped: $*"
    exit 77
}

expect_in() { [[ $2 == *"$1"* ]] || fail "expected \"$1\" in: $2"; }

use_stand_in() {
    export MESHCOMMS_NCCL_LIBRARY=$BUILD/tests/libstandin_$1.so
    export MESHCOMMS_CUDA_LIBRARY=$MESHCOMMS_NCCL_LIBRARY
}

# A program that prints every constant and layout that ncclx declares for itself.
write_printer() {
    local name
    printf '#include <ncclx/table.h>\n#include <stdio.h>\nint main(void) {\n'
    # ncclTimeout is newer than 2.28.
    sed -nE 's/^    (\w+) = .*/\1/p; s/^#define ((cuda|NCCL_)\w+) +[0-9(].*/\1/p' "${headers[@]}" |
        grep -vx ncclTimeout | while read -r name; do
        printf 'printf("%s %%ld\\n", (long)%s);\n' "$name" "$name"
    done
    for name in ncclUniqueId ncclResult_t ncclRedOp_t ncclDataType_t cudaError_t dim3 \
        ncclWaitSignalDesc_t; do
        printf 'printf("%s %%zu\\n", sizeof(%s));\n' "$name" "$name"
    done
    for name in 'struct cudaPointerAttributes, '{type,device,hostPointer} \
        'ncclConfig_t, '{magic,version,blocking,netName,commName,nvlinkCentricSched} \
        'ncclWaitSignalDesc_t, '{opCnt,peer,sigIdx,ctx}; do
        printf 'printf("%s %%zu\\n", offsetof(%s));\n' "$name" "$name"
    done
    cat <<'END'
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    printf("%x %d %d %d\n", config.magic, config.blocking, config.nvlinkCentricSched,
           sizeof(struct cudaPointerAttributes) <= 88);
}
END
}

write_assertions() {
    cat <<'END'
#include "library.h"
#include <cuda.h>
#define SAME(a, b) _Static_assert(__builtin_types_compatible_p(a, b), #a);
#define AS_DECLARED(result, name, ...) SAME(__typeof__(name), result(__VA_ARGS__))
NCCLX_NCCL_FUNCTIONS(AS_DECLARED)
NCCLX_CUDA_FUNCTIONS(AS_DECLARED)
#if NCCL_VERSION_CODE >= 22900
NCCLX_WINDOW_FUNCTIONS(AS_DECLARED)
#endif
SAME(__typeof__(cuMemGetHandleForAddressRange), ncclx_get_handle)
SAME(__typeof__(cuCtxGetCurrent), unsigned(struct CUctx_st **))
SAME(__typeof__(cuPointerGetAttributes), unsigned(unsigned, CUpointer_attribute *, void **, CUdeviceptr))
_Static_assert(CU_POINTER_ATTRIBUTE_MEMORY_TYPE == NCCLX_POINTER_MEMORY_TYPE &&
               CU_POINTER_ATTRIBUTE_IS_MANAGED == NCCLX_POINTER_IS_MANAGED &&
               CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL == NCCLX_POINTER_DEVICE_ORDINAL &&
               CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE == NCCLX_POINTER_IS_LEGACY_IPC &&
               CU_POINTER_ATTRIBUTE_RANGE_START_ADDR == NCCLX_POINTER_RANGE_START &&
               CU_POINTER_ATTRIBUTE_RANGE_SIZE == NCCLX_POINTER_RANGE_SIZE &&
               CU_MEMORYTYPE_DEVICE == NCCLX_MEMORY_TYPE_DEVICE, "");
_Static_assert(sizeof(struct cudaFuncAttributes) <= 1024, "");
_Static_assert(CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD == NCCLX_DMA_BUF_FD, "");
END
}

functions_of_table_in() {
    nm -D --defined-only "$1" | awk '{ print $3 }' | sort |
        grep -xFf <(grep -oE '\bnccl[A-Z]\w+' "$SOURCE/ncclx/private/ncclx/table.h")
}

# check_against INCLUDE_FOLDER LIBRARY: leaves the version in $version.
check_against() {
    [[ -e $CUDA_INCLUDE/cuda_runtime.h ]] || skip "CUDA's headers were not found"
    # Not system headers, which would lose to those in a standard folder.
    mkdir nccl && ln -s "$1/nccl.h" nccl/
    local real=("${ours[@]}" -Inccl -isystem "$CUDA_INCLUDE" -include nccl.h) found stand_in
    "$CC" "${real[@]}" -fsyntax-only "$SOURCE"/ncclx/src{,/extensions}/*.c
    write_assertions | "$CC" "${real[@]}" -fsyntax-only -x c -
    write_printer >printer.c
    "$CC" "${real[@]}" printer.c -o theirs
    "$CC" "${ours[@]}" -DNCCLX_OWN_TYPES printer.c -o own
    diff <(./theirs) <(./own)
    expect_in "cudaErrorNotReady 600" "$(./own)"

    # The loader resolves all of NCCL, and then all of CUDA, before it looks for a GPU.
    version=$(awk '$2 == "NCCL_VERSION_CODE" { print $3; exit }' nccl/nccl.h)
    found=$(MESHCOMMS_NCCL_LIBRARY=$2 "$BUILD/tests/ncclx_probe") ||
        expect_in "ncclx: no GPU can be used" "$found"
    echo "$found"
    expect_in "NCCL $version," "$found"
    expect_in "windows $((version >= 22900))" "$found"
    ((version >= 22900)) && stand_in=newest || stand_in=2_28
    diff <(functions_of_table_in "$2") <(functions_of_table_in "$BUILD/tests/libstandin_$stand_in.so")
}

CompilesAgainstAndResolvesTheInstalledNccl() {
    [[ -e $NCCL_INCLUDE/nccl.h && -e $NCCL_LIBRARY ]] || skip "NCCL is not installed"
    check_against "$NCCL_INCLUDE" "$NCCL_LIBRARY"
}

CompilesAgainstAndResolvesTheNewestNccl() {
    local folders=("$SOURCE"/build/nccl/lib/python*/site-packages/nvidia/nccl)
    local folder=${MC_TEST_NEWEST_NCCL:-${folders[0]}}
    [[ -d $folder ]] || skip "scripts/test has not fetched nvidia-nccl-cu13 into build/nccl"
    check_against "$folder/include" "$folder/lib/libnccl.so.2"
}

TheLibraryLinksOnlyLibcAndHoldsEveryKernelForEachGpu() {
    if readelf -d "$BUILD/lib/libncclx.so" | grep NEEDED | grep -vE '\[(lib(c|m|dl|pthread)\.|ld-)'; then
        fail "libncclx.so needs those"
    fi
    [[ $("$BUILD/tests/ncclx_probe" || true) == *"kernels 1"* ]] || skip "built without nvcc"
    local text name
    text=$(strings "$BUILD/lib/libncclx.so")
    for name in 80 90 100; do expect_in "-arch sm_$name " "$text"; done
    sed -nE 's/^    X\((\w+),.*/\1/p' "$SOURCE/ncclx/src/kernels/kernels.h" >names
    [[ -s names ]]
    while read -r name; do
        (($(grep -cxF ".text.ncclx_${name}_kernel" <<<"$text") >= 3)) || fail "$name is missing"
    done <names
}

KernelsThatMoveDataTakeSixteenBytesAtOnceAndDivideNoInteger() {
    local ptx=$BUILD/ncclx/kept/kernels.compute_90.ptx
    [[ -e $ptx ]] || skip "built without nvcc"
    local name code wide='(\.global)?(\.nc)?\.(v2\.[buf]64|v4\.[buf]32)'
    for name in local_reduce box_copy pack unpack sum_copies add_blocks quantize sum_quantized; do
        code=$(sed -n "/\.entry ncclx_${name}_kernel(/,/^}/p" "$ptx")
        echo "$name: $(grep -cE "\sld$wide" <<<"$code") wide loads, $(grep -cE "\sst$wide" <<<"$code") wide stores"
        grep -qE "\sld$wide" <<<"$code" || fail "$name loads no 16 bytes"
        grep -qE "\sst$wide" <<<"$code" || fail "$name stores no 16 bytes"
        if grep -E '\s(div|rem)\.[su]|\.local\s|\sfma\.' <<<"$code"; then
            fail "$name divides, leaves its registers, or fuses a multiplication"
        fi
    done
}

PipsLibrariesAreFoundBesideTheWheel() {
    mkdir -p meshcomms/lib nvidia/{nccl,cu13}/lib
    cp -L "$BUILD"/lib/libncclx.so.* meshcomms/lib
    cp "$BUILD/tests/libstandin_newest.so" nvidia/nccl/lib/libnccl.so.2
    ln nvidia/nccl/lib/libnccl.so.2 nvidia/cu13/lib/libcudart.so.13
    local copies=("$PWD"/meshcomms/lib/*)
    expect_in "NCCL 23207, CUDA 13000, devices 8" "$(LD_PRELOAD=${copies[0]} "$BUILD/tests/ncclx_probe")"
}

TheExampleRunsOnTheStandIn() {
    [[ -x $BUILD/examples/nccl_extensions ]] || skip "it is built only where NCCL and CUDA are"
    local output
    output=$(MC_STANDIN_DEVICES=3 LD_PRELOAD=$BUILD/tests/libstandin_2_28.so \
        "$BUILD/examples/nccl_extensions" | sort)
    expect_in "$(printf 'rank %d of 3: 0.600000024\n' 0 1 2)" "$output"
}

# run_benchmarks RANKS [ARGUMENT]...
run_benchmarks() {
    local program output
    [[ -x $BUILD/bin/ncclx_put_perf ]] || skip "the benchmarks are not built"
    for program in "$BUILD"/bin/ncclx_*_perf; do
        if ! output=$("$BUILD/bin/meshcomms-run" -n "$1" "$program" -b 8 -e 64K -f 8192 -n 2 -r 2 \
            "${@:2}" 2>&1) && [[ $program == *put_perf && ${MESHCOMMS_NCCL_LIBRARY-} != *newest* ]]; then
            expect_in "not supported" "$output"
            continue
        fi
        expect_in "# Out of bounds values : 0 OK" "$output"
        [[ $(awk '!/^#/ && NF == 10 && $6 > 0 && $10 == 0' <<<"$output" | wc -l) == 2 ]] ||
            fail "expected two rows: $output"
    done
}

EveryBenchmarkMatchesItsPlainCalls() {
    use_stand_in newest
    run_benchmarks 3
    use_stand_in 2_28
    expect_in "they need 2.29" "$("$BUILD/bin/ncclx_put_perf" -b 8 -e 8 2>&1 || true)"
    expect_in '"x" is not a hint' "$("$BUILD/bin/ncclx_put_perf" -H trace=off,x 2>&1 || true)"
}

on_gpu() {
    local found
    found=$("$BUILD/tests/ncclx_probe") || skip "${found#*$'\n'}"
    [[ $found == *"kernels 1"* ]] || skip "built without nvcc"
    NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1 run_benchmarks 2 -s 1
}

"$1"
