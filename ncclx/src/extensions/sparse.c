/* An all-reduce of sparse blocks. Ranks first exchange their counts, so that all know whether every
 * input is good, and then either gather the blocks or reduce them as a dense buffer. */
#include "alarm.h"
#include "launch.h"
#include "scratch.h"
#include "steps.h"

/* A rank's starts, and then its values, with room for `most` blocks. */
static size_t starts_bytes(size_t most) {
    return ncclx_pieces(most * sizeof(int64_t)) * NCCLX_PIECE;
}

static size_t slot_bytes(const ncclx_sparse *sparse, size_t most) {
    size_t values = most * sparse->length * ncclx_size_of(sparse->type);
    return starts_bytes(most) + ncclx_pieces(values) * NCCLX_PIECE;
}

/* Compares the bytes that each of n ranks sends: n - 1 slots for a gather, or 2 (n - 1) / n times
 * the dense buffer for an all-reduce. */
static bool prefers_gathering(const ncclx_call *call, const ncclx_sparse *sparse, size_t most) {
    if (call->options->sparse != NCCLX_SPARSE_AUTO)
        return call->options->sparse == NCCLX_SPARSE_GATHER;
    size_t dense = sparse->total * ncclx_size_of(sparse->type);
    return slot_bytes(sparse, most) < 2 * dense / (size_t)call->size;
}

static void exchange_counts(ncclx_call *call, const ncclx_sparse *sparse) {
    ncclx_sparse_counts mine = {sparse->blocks, sparse->length, sparse->total, 0};
    ncclx_launch_value(call, sparse->counts + call->rank, &mine, sizeof mine);
    ncclx_launch(call, ncclx_mark_blocks_kernel, sparse, sparse->blocks);
    ncclx_launch(call, ncclx_check_blocks_kernel, sparse, sparse->blocks);
    NCCLX_NCCL(call, ncclAllGather, sparse->counts + call->rank, sparse->counts, sizeof mine,
               ncclUint8, call->comm, call->stream);
    ncclx_launch(call, ncclx_check_counts_kernel, sparse, 1);
}

/* The most blocks that a rank has. If any input is bad, every rank refuses the call. */
static size_t read_counts(ncclx_call *call, const ncclx_sparse *sparse, ncclx_pinned *pinned) {
    NCCLX_CUDA(call, cudaMemcpyAsync, pinned->for_rank, sparse->counts,
               (size_t)call->size * sizeof(ncclx_sparse_counts), cudaMemcpyDefault, call->stream);
    if (ncclx_wait(call))
        call->result = ncclx_take_report(sparse->alarm.word);
    size_t most = 0;
    for (int rank = 0; rank < call->size && ncclx_ok(call); rank++)
        most = ncclx_max(most, pinned->for_rank[rank].blocks);
    return most;
}

static void add_gathered(ncclx_call *call, ncclx_sparse sparse, char *slots, size_t most) {
    size_t slot = slot_bytes(&sparse, most), elements = sparse.blocks * sparse.length;
    char *mine = slots + (size_t)call->rank * slot;
    if (sparse.blocks > 0) {
        NCCLX_CUDA(call, cudaMemcpyAsync, mine, sparse.starts, sparse.blocks * sizeof(int64_t),
                   cudaMemcpyDefault, call->stream);
        NCCLX_CUDA(call, cudaMemcpyAsync, mine + starts_bytes(most), sparse.values,
                   elements * ncclx_size_of(sparse.type), cudaMemcpyDefault, call->stream);
    }
    if (most > 0)
        NCCLX_NCCL(call, ncclAllGather, mine, slots, slot, ncclUint8, call->comm, call->stream);
    /* One launch for each rank: blocks of different ranks may overlap, and every rank must add them
     * in the same order. */
    for (sparse.source = 0; sparse.source < call->size; sparse.source++, slots += slot) {
        sparse.starts = (void *)slots;
        sparse.values = slots + starts_bytes(most);
        ncclx_launch(call, ncclx_add_blocks_kernel, &sparse, most * sparse.pieces.value);
    }
}

static void reduce(ncclx_call *call, ncclx_sparse sparse, ncclDataType_t datatype) {
    size_t ranks = (size_t)call->size, cells = sparse.total / sparse.length;
    size_t most = ncclx_min(call->options->sparse_max_blocks, cells);
    bool waits = most == 0 && call->options->sparse != NCCLX_SPARSE_DENSE && !call->capturing;
    bool gathers = most > 0 && prefers_gathering(call, &sparse, most);

    /* The slots reuse the memory of the cells, which are no longer needed by then. */
    size_t counts_bytes = ncclx_align(ranks * sizeof(ncclx_sparse_counts));
    size_t slots = gathers ? ncclx_times(call, "the blocks", ranks, slot_bytes(&sparse, most)) : 0;
    ncclx_need_kernels(call);
    ncclx_pinned *pinned = ncclx_pinned_of(call);
    char *scratch = ncclx_scratch(call, counts_bytes + ncclx_max(cells * sizeof(uint32_t), slots));
    if (!pinned || !scratch)
        return;
    sparse.counts = (void *)scratch;
    sparse.cells = (void *)(scratch + counts_bytes);
    sparse.alarm = (ncclx_alarm){waits ? &pinned->prompt_alarm : &pinned->alarm, NCCLX_IN_SPARSE};
    exchange_counts(call, &sparse);
    if (waits) {
        most = read_counts(call, &sparse, pinned);
        gathers = prefers_gathering(call, &sparse, most);
        if (gathers) {
            slots = ncclx_times(call, "the blocks", ranks, slot_bytes(&sparse, most));
            /* If this gives a new block, the counts stay valid in the old one, which nothing else
             * uses. */
            if (!(scratch = ncclx_scratch(call, counts_bytes + slots)))
                return;
        }
    }

    NCCLX_CUDA(call, cudaMemsetAsync, sparse.dense, 0, sparse.total * ncclx_size_of(sparse.type),
               call->stream);
    if (gathers) {
        add_gathered(call, sparse, scratch + counts_bytes, most);
        return;
    }
    ncclx_launch(call, ncclx_add_blocks_kernel, &sparse, sparse.blocks * sparse.pieces.value);
    NCCLX_NCCL(call, ncclAllReduce, sparse.dense, sparse.dense, sparse.total, datatype, ncclSum,
               call->comm, call->stream);
}

ncclResult_t ncclxAllReduceSparseBlock(const void *sendbuff, const int64_t *recvIndices,
                                       size_t blockCount, size_t blockLength, void *recvbuff,
                                       size_t recvCount, ncclDataType_t datatype, ncclRedOp_t op,
                                       ncclComm_t comm, cudaStream_t stream) {
    if (blockLength == 0)
        return ncclx_fail(__func__, ncclxCauseArgument, "blockLength is 0");
    ncclx_call call;
    if (!ncclx_begin(&call, __func__, comm, stream, 0))
        return ncclx_end(&call);
    ncclx_type type = ncclx_type_of(&call, datatype);
    size_t size = ncclx_size_of(type), bound = call.options->sparse_max_blocks;
    ncclx_require(&call, op == ncclSum, "op must be ncclSum");
    ncclx_require(
        &call, blockCount <= ncclx_min(recvCount / blockLength, UINT32_MAX),
        "%zu blocks of %zu elements do not fit in a recvCount of %zu, or are 2^32 or more",
        blockCount, blockLength, recvCount);
    ncclx_require(&call, bound == 0 || blockCount <= bound,
                  "blockCount is %zu, past the sparse_max_blocks of %zu", blockCount, bound);
    ncclx_buffer to = ncclx_output(&call, "recvbuff", recvbuff, recvCount, size);
    ncclx_buffer from = ncclx_input(&call, "sendbuff", sendbuff, blockCount * blockLength, size);
    ncclx_require_apart(&call, from, to);
    ncclx_require_apart(&call, ncclx_input(&call, "recvIndices", recvIndices, blockCount, 8), to);
    call.bytes = from.bytes;
    if (ncclx_ok(&call) && recvCount > 0)
        reduce(&call,
               (ncclx_sparse){.values = sendbuff,
                              .starts = recvIndices,
                              .dense = recvbuff,
                              .blocks = blockCount,
                              .length = blockLength,
                              .total = recvCount,
                              .pieces = ncclx_divisor_of(
                                  ncclx_pieces(ncclx_min(blockLength, recvCount) * size)),
                              .source = call.rank,
                              .ranks = call.size,
                              .type = type},
               datatype);
    return ncclx_end(&call);
}
