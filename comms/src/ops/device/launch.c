/* Each collective, and a batch, as calls of NCCL and ncclx. Which are used must come out the same
 * on every rank, so it depends only on the call's signature and `is_reproducible`. */
#include "ops/device/nccl_backend.h"

#include "leaves/config/tuning.h"
#include "leaves/types/types.h"
#include "paths/shm/exchange.h"

#include <ncclx/call.h>

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Lists of equal blocks are packed in scratch memory up to here. That memory is never freed. */
#define MAX_PACKED_BYTES (64 * MC_MIB)

static bool copy(ncclx_call *call, void *to, const void *from, size_t bytes) {
    return !bytes || to == from ||
           NCCLX_CUDA(call, cudaMemcpyAsync, to, from, bytes, cudaMemcpyDefault, call->stream);
}

/* ---- Lists of blocks. All ranks give the same counts, but each its own displacements. ---- */

/* The bytes in each block, if NCCL's call for equal blocks is to be used; otherwise 0. The
 * alternative is a group with a call for each block. */
static size_t equal_block_bytes(const ncclx_call *call, const mc_blocks *list) {
    size_t bytes = list->spans[0].bytes;
    for (int rank = 1; rank < call->size; rank++)
        if (list->spans[rank].bytes != bytes)
            return 0;
    return bytes <= MAX_PACKED_BYTES / (size_t)call->size ? bytes : 0;
}

/* Where equal blocks can lie end to end: where they are, or else in scratch memory. */
static char *packed_place(ncclx_call *call, const mc_blocks *list, size_t bytes) {
    for (int rank = 1; rank < call->size; rank++)
        if (list->spans[rank].offset != list->spans[0].offset + (size_t)rank * bytes)
            return ncclx_scratch(call, (size_t)call->size * bytes);
    return mc_at(list, list->spans[0].offset);
}

/* ---- Reductions ---- */

/* Whether NCCL has the type and the operator, with the semantics of comms.h apart from the order of
 * floating-point operations. NCCL's min and max drop NaNs, its integer average wraps, and its
 * float8 needs a recent GPU and saturates. Its factors have the data's type, which suits neither
 * integers nor the range of float16. Before 2.29.7 it scales one rank's data only in part. */
static bool find_native(const mc_signature *signature, int ranks, bool is_reproducible,
                        ncclDataType_t *type, ncclRedOp_t *op) {
    static const int types[] = {NCCLX_EACH_TYPE(NCCLX_NCCL_TYPE)};
    static const ncclRedOp_t ops[] = {
        [MC_SUM] = ncclSum, [MC_PROD] = ncclProd, [MC_MIN] = ncclMin,
        [MC_MAX] = ncclMax, [MC_AVG] = ncclAvg,   [MC_PREMUL_SUM] = ncclSum};
    bool compares = signature->op == MC_MIN || signature->op == MC_MAX;
    bool is_float8 =
        mc_kind_of(signature->type) == MC_KIND_FLOAT && mc_types[signature->type].size_log2 == 0;
    bool is_integer = mc_type_is_integer(signature->type);
    bool has_op =
        signature->op == MC_PREMUL_SUM
            ? !is_integer && signature->type != MC_FLOAT16 && ranks > 1
            : signature->op <= MC_AVG && (is_integer ? signature->op != MC_AVG : !compares);
    if (types[signature->type] == NCCLX_NOT_IN_NCCL || is_float8 || !has_op ||
        (is_reproducible && !is_integer))
        return false;
    *type = (ncclDataType_t)types[signature->type];
    *op = signature->op == MC_AVG && ranks == 1 ? ncclSum : ops[signature->op];
    return true;
}

static mc_status reduce_scatter_v(ncclx_call *call, const mc_exchange *exchange,
                                  ncclx_reduction how) {
    size_t ranks = (size_t)call->size, *counts = malloc(2 * ranks * sizeof *counts);
    if (!counts)
        return mc_out_of_memory();
    unsigned shift = mc_types[exchange->signature.type].size_log2;
    for (size_t rank = 0; rank < ranks; rank++) {
        counts[rank] = exchange->in.spans[rank].bytes >> shift;
        counts[ranks + rank] = exchange->in.spans[rank].offset >> shift;
    }
    ncclx_reduce_scatter(call, exchange->in.base, exchange->out.base, 0, counts, counts + ranks,
                         how);
    free(counts);
    return MC_OK;
}

static void reduce_list_in_nccl(ncclx_call *call, const mc_exchange *exchange, ncclDataType_t type,
                                ncclRedOp_t op) {
    const mc_blocks *in = &exchange->in;
    unsigned shift = mc_types[exchange->signature.type].size_log2;
    size_t bytes = equal_block_bytes(call, in);
    if (bytes) {
        char *packed = packed_place(call, in, bytes);
        for (int rank = 0; packed && rank < call->size; rank++)
            copy(call, packed + (size_t)rank * bytes, mc_at(in, in->spans[rank].offset), bytes);
        NCCLX_NCCL(call, ncclReduceScatter, packed, exchange->out.base, bytes >> shift, type, op,
                   call->comm, call->stream);
        return;
    }
    ncclx_group_start(call);
    for (int root = 0; root < call->size; root++)
        if (in->spans[root].bytes)
            NCCLX_NCCL(call, ncclReduce, mc_at(in, in->spans[root].offset),
                       root == call->rank ? exchange->out.base : NULL,
                       in->spans[root].bytes >> shift, type, op, root, call->comm, call->stream);
    ncclx_group_end(call);
}

static bool create_premul_sum(ncclx_call *call, ncclDataType_t type, double factor,
                              ncclRedOp_t *op) {
    float single = (float)factor;
    uint32_t bits;
    memcpy(&bits, &single, sizeof bits);
    /* The nearest bfloat16. A NaN must not round into another number. */
    uint16_t brief = isnan(single) ? 0x7fc0 : (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
    void *scalar = type == ncclFloat64   ? (void *)&factor
                   : type == ncclFloat32 ? (void *)&single
                                         : (void *)&brief;
    return NCCLX_NCCL(call, ncclRedOpCreatePreMulSum, op, scalar, type, ncclScalarHostImmediate,
                      call->comm);
}

static void reduce_in_nccl(ncclx_call *call, const mc_exchange *exchange, ncclDataType_t type,
                           ncclRedOp_t op) {
    const mc_signature *signature = &exchange->signature;
    const void *in = exchange->in.base;
    void *out = exchange->out.base;
    size_t count = signature->count;
    bool scales = signature->op == MC_PREMUL_SUM;
    if (scales && !create_premul_sum(call, type, exchange->factor, &op))
        return;
    if (signature->kind == MC_REDUCE_SCATTER_V)
        reduce_list_in_nccl(call, exchange, type, op);
    else if (signature->kind == MC_ALL_REDUCE)
        NCCLX_NCCL(call, ncclAllReduce, in, out, count, type, op, call->comm, call->stream);
    else if (signature->kind == MC_REDUCE)
        NCCLX_NCCL(call, ncclReduce, in, out, count, type, op, signature->root, call->comm,
                   call->stream);
    else
        NCCLX_NCCL(call, ncclReduceScatter, in, out, count, type, op, call->comm, call->stream);
    if (scales) /* after a failure, it goes with the communicator */
        NCCLX_NCCL(call, ncclRedOpDestroy, op, call->comm);
}

static mc_status reduce(ncclx_call *call, const mc_exchange *exchange, bool is_reproducible) {
    const mc_signature *signature = &exchange->signature;
    const void *in = exchange->in.base;
    void *out = exchange->out.base;
    size_t count = signature->count;
    ncclx_reduction how = {(ncclx_type)signature->type, (ncclx_op)signature->op, exchange->factor};
    ncclDataType_t type;
    ncclRedOp_t op;
    if (!count)
        return MC_OK;
    if (find_native(signature, call->size, is_reproducible, &type, &op))
        reduce_in_nccl(call, exchange, type, op);
    else if (signature->kind == MC_REDUCE_SCATTER_V)
        return reduce_scatter_v(call, exchange, how);
    else if (signature->kind == MC_ALL_REDUCE)
        ncclx_all_reduce(call, in, out, count, how);
    else if (signature->kind == MC_REDUCE)
        ncclx_reduce(call, in, out, count, how, signature->root);
    else
        ncclx_reduce_scatter(call, in, out, count, NULL, NULL, how);
    return MC_OK;
}

/* ---- Data that only moves ---- */

/* An all-to-all in place sends from a copy of the input. It cannot be done in pieces, because peers
 * that are not in place would not cut their blocks the same way. */
static char *copy_to_scratch(ncclx_call *call, const mc_blocks *in) {
    size_t bytes = 0;
    for (int peer = 0; peer < call->size; peer++)
        bytes += peer == call->rank ? 0 : mc_block(in, peer).bytes;
    char *scratch = bytes ? ncclx_scratch(call, bytes) : NULL, *next = scratch;
    for (int peer = 0; scratch && peer < call->size; peer++) {
        mc_span block = mc_block(in, peer);
        if (peer != call->rank && copy(call, next, in->base + block.offset, block.bytes))
            next += block.bytes;
    }
    return scratch;
}

static void exchange_blocks(ncclx_call *call, const mc_exchange *exchange) {
    const mc_blocks *in = &exchange->in, *out = &exchange->out;
    bool sends = mc_among(exchange->sources, call->rank);
    bool receives = mc_among(exchange->readers, call->rank);
    bool overwrites = exchange->in_place && exchange->per_peer && exchange->sources == MC_EVERYONE;
    char *scratch = overwrites ? copy_to_scratch(call, in) : NULL;
    mc_span own = mc_block(out, call->rank);
    if (sends && receives)
        copy(call, mc_at(out, own.offset), mc_at(in, mc_block(in, call->rank).offset), own.bytes);
    ncclx_group_start(call);
    for (int peer = 0; peer < call->size; peer++) {
        mc_span sent = mc_block(in, peer), received = mc_block(out, peer);
        if (peer == call->rank)
            continue;
        if (sends && mc_among(exchange->readers, peer))
            ncclx_send(call, scratch ? scratch : mc_at(in, sent.offset), sent.bytes, peer);
        if (receives && mc_among(exchange->sources, peer))
            ncclx_recv(call, mc_at(out, received.offset), received.bytes, peer);
        if (scratch)
            scratch += sent.bytes;
    }
    ncclx_group_end(call);
}

/* Sends and receives would connect every pair of ranks. */
static void all_gather_v(ncclx_call *call, const mc_exchange *exchange) {
    const mc_blocks *out = &exchange->out;
    const char *in = exchange->in.base;
    size_t bytes = equal_block_bytes(call, out);
    if (bytes) {
        char *packed = packed_place(call, out, bytes);
        NCCLX_NCCL(call, ncclAllGather, in, packed, bytes, ncclUint8, call->comm, call->stream);
        for (int rank = 0; packed && rank < call->size; rank++)
            copy(call, mc_at(out, out->spans[rank].offset), packed + (size_t)rank * bytes, bytes);
        return;
    }
    ncclx_group_start(call);
    for (int root = 0; root < call->size; root++) {
        char *block = mc_at(out, out->spans[root].offset);
        if (out->spans[root].bytes)
            NCCLX_NCCL(call, ncclBroadcast, root == call->rank ? in : block, block,
                       out->spans[root].bytes, ncclUint8, root, call->comm, call->stream);
    }
    ncclx_group_end(call);
}

static void barrier(ncclx_call *call) {
    void *byte = ncclx_scratch(call, 1);
    NCCLX_NCCL(call, ncclAllReduce, byte, byte, 1, ncclUint8, ncclMax, call->comm, call->stream);
}

static void move(ncclx_call *call, const mc_exchange *exchange) {
    const mc_signature *signature = &exchange->signature;
    const char *in = exchange->in.base;
    char *out = exchange->out.base;
    size_t bytes = exchange->in.extent;
    if (signature->kind == MC_BARRIER)
        barrier(call);
    else if (signature->kind == MC_BROADCAST && bytes)
        NCCLX_NCCL(call, ncclBroadcast, in ? in : out, out, bytes, ncclUint8, signature->root,
                   call->comm, call->stream);
    else if (signature->kind == MC_ALL_GATHER && bytes)
        NCCLX_NCCL(call, ncclAllGather, in, out, bytes, ncclUint8, call->comm, call->stream);
    else if (signature->kind == MC_ALL_GATHER_V)
        all_gather_v(call, exchange);
    else
        exchange_blocks(call, exchange);
}

/* ---- Messages ---- */

static void run_batch(ncclx_call *call, const mc_message *messages, size_t count) {
    for (size_t send = 0, receive = 0;; send++, receive++) {
        send = mc_next_own_message(messages, count, send, MC_SEND, call->rank);
        receive = mc_next_own_message(messages, count, receive, MC_RECV, call->rank);
        if (send == count)
            break;
        copy(call, messages[receive].buffer, messages[send].buffer,
             mc_message_bytes(&messages[send]));
    }
    ncclx_group_start(call);
    for (size_t i = 0; i < count; i++) {
        const mc_message *message = &messages[i];
        if (message->peer != call->rank && message->direction == MC_SEND)
            ncclx_send(call, message->buffer, mc_message_bytes(message), message->peer);
        else if (message->peer != call->rank)
            ncclx_recv(call, message->buffer, mc_message_bytes(message), message->peer);
    }
    ncclx_group_end(call);
}

mc_status mc_launch_work(ncclx_call *call, const mc_work *work) {
    if (!work->exchange)
        run_batch(call, work->messages, work->count);
    else if (work->exchange->reduce)
        return reduce(call, work->exchange, work->is_reproducible);
    else
        move(call, work->exchange);
    return MC_OK;
}
