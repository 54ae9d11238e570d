/* Reductions in which NCCL only moves bytes. One rank reduces all the inputs of an element, in rank
 * order, so no choice of algorithm or size can change a bit. */
#include "launch.h"
#include "scratch.h"
#include "steps.h"

/* Up to here, gathering everything everywhere is one exchange instead of two. */
#define ONE_SHOT_BYTES ((size_t)256 * 1024)

/* Which elements each rank reduces: counts[r], or else `each` until `total` are given out, from
 * rank `first` on. */
typedef struct shares {
    const size_t *counts, *displs;
    size_t each, total;
    int first;
} shares;

/* `packed` is the end of the previous share, and is advanced. */
static ncclx_span share_of(const shares *split, int rank, size_t *packed) {
    size_t count = split->counts         ? split->counts[rank]
                   : rank < split->first ? 0
                                         : ncclx_min(split->each, split->total - *packed);
    ncclx_span share = {split->displs ? split->displs[rank] : *packed, count};
    *packed += count;
    return share;
}

/* Makes room for an input of `stride` bytes from each rank, and gathers the factors. */
static bool prepare_local_reduce(ncclx_call *call, ncclx_reduction how, size_t stride,
                                 ncclx_local_reduce *args) {
    size_t ranks = (size_t)call->size, total = ncclx_align(ranks * stride);
    size_t offset = ncclx_reserve(&total, ranks * sizeof(double));
    ncclx_need_kernels(call);
    char *scratch = ncclx_scratch(call, total);
    if (!scratch)
        return false;
    double *factors = (void *)(scratch + offset);
    *args = (ncclx_local_reduce){NULL, scratch, factors, stride, 0, call->size, how.type, how.op};
    if (how.op == NCCLX_PREMUL_SUM) {
        ncclx_launch_value(call, factors + call->rank, &how.factor, sizeof how.factor);
        NCCLX_NCCL(call, ncclAllGather, factors + call->rank, factors, 1, ncclFloat64, call->comm,
                   call->stream);
    }
    return ncclx_ok(call);
}

/* The part of a share that a round takes. */
static size_t part_of(ncclx_span share, size_t done, size_t most) {
    return share.rows > done ? ncclx_min(share.rows - done, most) : 0;
}

/* Leaves this rank's share of the result at `out`. */
static bool reduce_shares(ncclx_call *call, const char *in, char *out, const shares *split,
                          ncclx_reduction how) {
    if (!ncclx_ok(call))
        return false;
    size_t size = ncclx_size_of(how.type), longest = 0, packed = 0;
    ncclx_span mine = {0, 0};
    for (int rank = 0; rank < call->size; rank++) {
        ncclx_span share = share_of(split, rank, &packed);
        longest = ncclx_max(longest, share.rows);
        mine = rank == call->rank ? share : mine;
    }
    size_t room = call->options->chunk_bytes / (size_t)call->size;
    size_t most = ncclx_max(room / NCCLX_PIECE, 1) * NCCLX_PIECE / size;
    size_t stride = ncclx_pieces(part_of(mine, 0, most) * size) * NCCLX_PIECE;
    ncclx_local_reduce args;
    if (longest == 0 || !prepare_local_reduce(call, how, stride, &args))
        return ncclx_ok(call);
    for (size_t done = 0; done < longest && ncclx_ok(call); done += most) {
        args.count = part_of(mine, done, most);
        packed = 0;
        ncclx_group_start(call);
        for (int peer = 0; peer < call->size; peer++) {
            ncclx_span share = share_of(split, peer, &packed);
            if (share.rows > done)
                ncclx_send(call, in + (share.start + done) * size,
                           part_of(share, done, most) * size, peer);
            ncclx_recv(call, (char *)args.in + (size_t)peer * stride, args.count * size, peer);
        }
        ncclx_group_end(call);
        args.out = args.count ? out + done * size : NULL;
        ncclx_reduce_locally(call, &args);
    }
    return ncclx_ok(call);
}

static bool gather_shares(ncclx_call *call, char *out, const shares *split, ncclx_span mine,
                          size_t size) {
    if (split->each * (size_t)call->size == split->total)
        return NCCLX_NCCL(call, ncclAllGather, out + mine.start * size, out, mine.rows * size,
                          ncclUint8, call->comm, call->stream);
    size_t packed = 0;
    ncclx_group_start(call);
    for (int peer = 0; peer < call->size; peer++) {
        ncclx_span share = share_of(split, peer, &packed);
        if (peer == call->rank)
            continue;
        ncclx_send(call, out + mine.start * size, mine.rows * size, peer);
        ncclx_recv(call, out + share.start * size, share.rows * size, peer);
    }
    return ncclx_group_end(call);
}

bool ncclx_all_reduce(ncclx_call *call, const void *in, void *out, size_t count,
                      ncclx_reduction how) {
    if (!ncclx_ok(call) || count == 0)
        return ncclx_ok(call);
    size_t size = ncclx_size_of(how.type), ranks = (size_t)call->size;
    if (count * size <= ncclx_min(ONE_SHOT_BYTES, call->options->chunk_bytes) / ranks) {
        ncclx_local_reduce args;
        if (!prepare_local_reduce(call, how, count * size, &args))
            return false;
        args.out = out;
        args.count = count;
        NCCLX_NCCL(call, ncclAllGather, in, (void *)args.in, count * size, ncclUint8, call->comm,
                   call->stream);
        return ncclx_reduce_locally(call, &args);
    }
    /* NCCL is fastest on addresses that are aligned to a piece. */
    size_t each = ncclx_pieces((count + ranks - 1) / ranks * size) * NCCLX_PIECE / size;
    shares split = {.each = each, .total = count};
    size_t start = ncclx_min((size_t)call->rank * each, count);
    ncclx_span mine = {start, ncclx_min(each, count - start)};
    return reduce_shares(call, in, (char *)out + start * size, &split, how) &&
           gather_shares(call, out, &split, mine, size);
}

bool ncclx_reduce(ncclx_call *call, const void *in, void *out, size_t count, ncclx_reduction how,
                  int root) {
    return reduce_shares(call, in, out, &(shares){.each = count, .total = count, .first = root},
                         how);
}

bool ncclx_reduce_scatter(ncclx_call *call, const void *in, void *out, size_t count,
                          const size_t *counts, const size_t *displs, ncclx_reduction how) {
    shares split = {counts, displs, count, count * (size_t)call->size, 0};
    return reduce_shares(call, in, out, &split, how);
}

ncclResult_t ncclxAllReduceReproducible(const void *sendbuff, void *recvbuff, size_t count,
                                        ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                                        cudaStream_t stream) {
    static const ncclx_op ops[] = {[ncclSum] = NCCLX_SUM,
                                   [ncclProd] = NCCLX_PROD,
                                   [ncclMax] = NCCLX_MAX,
                                   [ncclMin] = NCCLX_MIN,
                                   [ncclAvg] = NCCLX_AVG};
    if ((unsigned)op > ncclAvg)
        return ncclx_fail(__func__, ncclxCauseArgument,
                          "op %d is not ncclSum, ncclProd, ncclMax, ncclMin or ncclAvg", (int)op);
    ncclx_call call;
    ncclx_begin(&call, __func__, comm, stream, 0);
    ncclx_reduction how = {ncclx_type_of(&call, datatype), ops[op], 0};
    ncclx_buffer from = ncclx_input(&call, "sendbuff", sendbuff, count, ncclx_size_of(how.type));
    ncclx_buffer to = ncclx_output(&call, "recvbuff", recvbuff, count, ncclx_size_of(how.type));
    if (sendbuff != recvbuff)
        ncclx_require_apart(&call, from, to);
    call.bytes = from.bytes;
    ncclx_all_reduce(&call, sendbuff, recvbuff, count, how);
    return ncclx_end(&call);
}
