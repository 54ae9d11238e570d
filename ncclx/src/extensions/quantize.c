/* A reduce-scatter that rounds once, exchanges, and sums. A ring would round at every hop. */
#include "launch.h"
#include "scratch.h"
#include "steps.h"

static void reduce_in_pieces(ncclx_call *call, ncclx_quantize all) {
    size_t ranks = (size_t)call->size, per_piece = NCCLX_PIECE / sizeof(uint16_t);
    size_t pieces = ncclx_max(call->options->chunk_bytes / (2 * ranks * NCCLX_PIECE), 1);
    size_t most = ncclx_min(all.block, pieces * per_piece);
    size_t half = ncclx_align(ranks * most * sizeof(uint16_t));
    ncclx_need_kernels(call);
    char *scratch = ncclx_scratch(call, 2 * half);
    if (!scratch)
        return;
    all.outgoing = (void *)scratch;
    all.incoming = (void *)(scratch + half);
    for (; all.first < all.block && ncclx_ok(call); all.first += most) {
        all.count = ncclx_min(most, all.block - all.first);
        size_t octets = (all.count + NCCLX_OCTET - 1) / NCCLX_OCTET;
        all.octets = ncclx_divisor_of(octets);
        ncclx_launch(call, ncclx_quantize_kernel, &all, ranks * octets);
        NCCLX_NCCL(call, ncclAlltoAll, all.outgoing, all.incoming, all.count, ncclBfloat16,
                   call->comm, call->stream);
        ncclx_launch(call, ncclx_sum_quantized_kernel, &all, octets);
    }
}

ncclResult_t ncclxReduceScatterQuantize(const void *sendbuff, void *recvbuff, size_t recvcount,
                                        ncclDataType_t inputType, ncclDataType_t transportType,
                                        ncclRedOp_t op, const uint64_t *seedPtr, ncclComm_t comm,
                                        cudaStream_t stream) {
    ncclx_call call;
    ncclx_begin(&call, __func__, comm, stream, 0);
    ncclx_require(&call, inputType == ncclFloat32 && transportType == ncclBfloat16,
                  "inputType must be ncclFloat32, and transportType ncclBfloat16");
    ncclx_require(&call, op == ncclSum || op == ncclAvg, "op must be ncclSum or ncclAvg");
    size_t count = ncclx_times(&call, "sendbuff", recvcount, (size_t)call.size);
    ncclx_buffer from = ncclx_input(&call, "sendbuff", sendbuff, count, sizeof(float));
    ncclx_buffer to = ncclx_output(&call, "recvbuff", recvbuff, recvcount, sizeof(float));
    ncclx_require_apart(&call, ncclx_input(&call, "seedPtr", seedPtr, 1, sizeof *seedPtr), to);
    if ((uintptr_t)recvbuff != (uintptr_t)sendbuff + (size_t)call.rank * to.bytes)
        ncclx_require_apart(&call, from, to);
    call.bytes = from.bytes;
    if (ncclx_ok(&call) && recvcount > 0)
        reduce_in_pieces(&call, (ncclx_quantize){.in = sendbuff,
                                                 .out = recvbuff,
                                                 .seed = seedPtr,
                                                 .block = recvcount,
                                                 .rank = call.rank,
                                                 .ranks = call.size,
                                                 .average = op == ncclAvg});
    return ncclx_end(&call);
}
