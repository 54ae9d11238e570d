/* Collectives, and a batch, as calls of NCCL and ncclx. Which are used must come out the same on
 * every rank, so it depends only on the calls' signatures and `is_reproducible`. */
#include "ops/device/nccl_backend.h"

#include "leaves/config/tuning.h"
#include "leaves/types/types.h"
#include "paths/shm/exchange.h"

#include <ncclx/call.h>

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A launch packs this much of its lists of equal blocks in scratch memory, which is never freed. */
#define MAX_PACKED_BYTES (64 * MC_MIB)
#define SCRATCH_ALIGNMENT 256

/* How one collective of a launch runs. */
typedef struct step {
    const mc_exchange *exchange;
    bool needs_kernel;   /* a reduction that NCCL lacks, which follows the group */
    ncclDataType_t type; /* of one that it has */
    ncclRedOp_t op;
    size_t block_bytes; /* of a list that takes NCCL's call for equal blocks; otherwise 0 */
    size_t scratch_bytes;
    char *scratch; /* NULL if it needs none */
} step;

static bool copy(ncclx_call *call, void *to, const void *from, size_t bytes) {
    return !bytes || to == from ||
           NCCLX_CUDA(call, cudaMemcpyAsync, to, from, bytes, cudaMemcpyDefault, call->stream);
}

/* ---- Lists of blocks. All ranks give the same counts, but each its own displacements. ---- */

/* NCCL's call for equal blocks needs them end to end. The alternative is a call for each block.
 * `room` is charged whether or not this rank has to pack, so that all ranks decide alike. */
static void plan_list(const ncclx_call *call, step *plan, const mc_blocks *list, size_t *room) {
    size_t bytes = list->spans[0].bytes, ranks = (size_t)call->size;
    bool is_packed = true;
    for (size_t rank = 1; rank < ranks; rank++) {
        if (list->spans[rank].bytes != bytes)
            return;
        is_packed &= list->spans[rank].offset == list->spans[0].offset + rank * bytes;
    }
    if (bytes > *room / ranks)
        return;
    *room -= ranks * bytes;
    plan->block_bytes = bytes;
    plan->scratch_bytes = is_packed ? 0 : ranks * bytes;
}

static char *packed_blocks(const step *plan, const mc_blocks *list) {
    return plan->scratch ? plan->scratch : mc_at(list, list->spans[0].offset);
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

static void reduce_list_in_nccl(ncclx_call *call, const step *plan, ncclRedOp_t op) {
    const mc_exchange *exchange = plan->exchange;
    const mc_blocks *in = &exchange->in;
    unsigned shift = mc_types[exchange->signature.type].size_log2;
    if (plan->block_bytes) {
        NCCLX_NCCL(call, ncclReduceScatter, packed_blocks(plan, in), exchange->out.base,
                   plan->block_bytes >> shift, plan->type, op, call->comm, call->stream);
        return;
    }
    for (int root = 0; root < call->size; root++)
        if (in->spans[root].bytes)
            NCCLX_NCCL(call, ncclReduce, mc_at(in, in->spans[root].offset),
                       root == call->rank ? exchange->out.base : NULL,
                       in->spans[root].bytes >> shift, plan->type, op, root, call->comm,
                       call->stream);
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

static void reduce_in_nccl(ncclx_call *call, const step *plan) {
    const mc_exchange *exchange = plan->exchange;
    ncclDataType_t type = plan->type;
    ncclRedOp_t op = plan->op;
    const mc_signature *signature = &exchange->signature;
    const void *in = exchange->in.base;
    void *out = exchange->out.base;
    size_t count = signature->count;
    bool scales = signature->op == MC_PREMUL_SUM;
    if (scales && !create_premul_sum(call, type, exchange->factor, &op))
        return;
    if (signature->kind == MC_REDUCE_SCATTER_V)
        reduce_list_in_nccl(call, plan, op);
    else if (signature->kind == MC_ALL_REDUCE)
        NCCLX_NCCL(call, ncclAllReduce, in, out, count, type, op, call->comm, call->stream);
    else if (signature->kind == MC_REDUCE)
        NCCLX_NCCL(call, ncclReduce, in, out, count, type, op, signature->root, call->comm,
                   call->stream);
    else
        NCCLX_NCCL(call, ncclReduceScatter, in, out, count, type, op, call->comm, call->stream);
    if (scales) /* NCCL has copied it. After a failure, it goes with the communicator */
        NCCLX_NCCL(call, ncclRedOpDestroy, op, call->comm);
}

static mc_status reduce_by_kernel(ncclx_call *call, const mc_exchange *exchange) {
    const mc_signature *signature = &exchange->signature;
    const void *in = exchange->in.base;
    void *out = exchange->out.base;
    size_t count = signature->count;
    ncclx_reduction how = {(ncclx_type)signature->type, (ncclx_op)signature->op, exchange->factor};
    if (signature->kind == MC_REDUCE_SCATTER_V)
        return reduce_scatter_v(call, exchange, how);
    if (signature->kind == MC_ALL_REDUCE)
        ncclx_all_reduce(call, in, out, count, how);
    else if (signature->kind == MC_REDUCE)
        ncclx_reduce(call, in, out, count, how, signature->root);
    else
        ncclx_reduce_scatter(call, in, out, count, NULL, NULL, how);
    return MC_OK;
}

/* ---- Data that only moves ---- */

static bool takes_sends(const mc_exchange *exchange) {
    mc_shape shape = mc_shape_of(exchange->signature.kind);
    return !shape.reduces && (shape.per_peer || shape.to_root);
}

/* An all-to-all in place sends from a copy of the input. It cannot be done in pieces, because peers
 * that are not in place would not cut their blocks the same way. */
static size_t overwritten_bytes(const ncclx_call *call, const mc_exchange *exchange) {
    size_t bytes = 0;
    if (exchange->in_place && exchange->per_peer && exchange->sources == MC_EVERYONE)
        for (int peer = 0; peer < call->size; peer++)
            bytes += peer == call->rank ? 0 : mc_block(&exchange->in, peer).bytes;
    return bytes;
}

static void prepare_sends(ncclx_call *call, const step *plan) {
    const mc_exchange *exchange = plan->exchange;
    const mc_blocks *in = &exchange->in, *out = &exchange->out;
    char *next = plan->scratch;
    for (int peer = 0; next && peer < call->size; peer++) {
        mc_span block = mc_block(in, peer);
        if (peer != call->rank && copy(call, next, in->base + block.offset, block.bytes))
            next += block.bytes;
    }
    mc_span own = mc_block(out, call->rank);
    if (mc_among(exchange->sources, call->rank) && mc_among(exchange->readers, call->rank))
        copy(call, mc_at(out, own.offset), mc_at(in, mc_block(in, call->rank).offset), own.bytes);
}

static void send_and_receive(ncclx_call *call, const step *plan) {
    const mc_exchange *exchange = plan->exchange;
    const mc_blocks *in = &exchange->in, *out = &exchange->out;
    bool sends = mc_among(exchange->sources, call->rank);
    bool receives = mc_among(exchange->readers, call->rank);
    const char *scratch = plan->scratch;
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
}

/* Sends and receives would connect every pair of ranks. */
static void all_gather_v(ncclx_call *call, const step *plan) {
    const mc_blocks *out = &plan->exchange->out;
    const char *in = plan->exchange->in.base;
    if (plan->block_bytes) {
        NCCLX_NCCL(call, ncclAllGather, in, packed_blocks(plan, out), plan->block_bytes, ncclUint8,
                   call->comm, call->stream);
        return;
    }
    for (int root = 0; root < call->size; root++) {
        char *block = mc_at(out, out->spans[root].offset);
        if (out->spans[root].bytes)
            NCCLX_NCCL(call, ncclBroadcast, root == call->rank ? in : block, block,
                       out->spans[root].bytes, ncclUint8, root, call->comm, call->stream);
    }
}

static void move(ncclx_call *call, const step *plan) {
    const mc_exchange *exchange = plan->exchange;
    const mc_signature *signature = &exchange->signature;
    const char *in = exchange->in.base;
    char *out = exchange->out.base;
    size_t bytes = exchange->in.extent;
    if (takes_sends(exchange))
        send_and_receive(call, plan);
    else if (signature->kind == MC_BARRIER)
        NCCLX_NCCL(call, ncclAllReduce, plan->scratch, plan->scratch, 1, ncclUint8, ncclMax,
                   call->comm, call->stream);
    else if (signature->kind == MC_ALL_GATHER_V)
        all_gather_v(call, plan);
    else if (signature->kind == MC_BROADCAST && bytes)
        NCCLX_NCCL(call, ncclBroadcast, in ? in : out, out, bytes, ncclUint8, signature->root,
                   call->comm, call->stream);
    else if (bytes)
        NCCLX_NCCL(call, ncclAllGather, in, out, bytes, ncclUint8, call->comm, call->stream);
}

/* ---- Collectives as one group. NCCL launches at its end, so copies go before it or after. ---- */

static step plan_step(const ncclx_call *call, const mc_exchange *exchange, bool is_reproducible,
                      size_t *room) {
    const mc_signature *signature = &exchange->signature;
    step plan = {.exchange = exchange};
    plan.needs_kernel = exchange->reduce && signature->count &&
                        !find_native(signature, call->size, is_reproducible, &plan.type, &plan.op);
    if (signature->kind == MC_BARRIER)
        plan.scratch_bytes = 1;
    else if (signature->kind == MC_ALL_GATHER_V)
        plan_list(call, &plan, &exchange->out, room);
    else if (signature->kind == MC_REDUCE_SCATTER_V && !plan.needs_kernel)
        plan_list(call, &plan, &exchange->in, room);
    else if (takes_sends(exchange))
        plan.scratch_bytes = overwritten_bytes(call, exchange);
    return plan;
}

static bool share_scratch(ncclx_call *call, step *steps, size_t count) {
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += mc_round_up(steps[i].scratch_bytes, SCRATCH_ALIGNMENT);
    char *next = bytes ? ncclx_scratch(call, bytes) : NULL;
    for (size_t i = 0; next && i < count; i++) {
        steps[i].scratch = steps[i].scratch_bytes ? next : NULL;
        next += mc_round_up(steps[i].scratch_bytes, SCRATCH_ALIGNMENT);
    }
    return ncclx_ok(call);
}

static void before_group(ncclx_call *call, const step *plan) {
    const mc_blocks *in = &plan->exchange->in;
    if (takes_sends(plan->exchange))
        prepare_sends(call, plan);
    else if (plan->scratch && plan->exchange->signature.kind == MC_REDUCE_SCATTER_V)
        for (int rank = 0; rank < call->size; rank++)
            copy(call, plan->scratch + (size_t)rank * plan->block_bytes,
                 mc_at(in, in->spans[rank].offset), plan->block_bytes);
}

static void in_group(ncclx_call *call, const step *plan) {
    if (plan->needs_kernel || (!call->grouped && !ncclx_group_start(call)))
        return;
    if (!plan->exchange->reduce)
        move(call, plan);
    else if (plan->exchange->signature.count)
        reduce_in_nccl(call, plan);
}

static void after_group(ncclx_call *call, const step *plan) {
    const mc_blocks *out = &plan->exchange->out;
    if (plan->scratch && plan->exchange->signature.kind == MC_ALL_GATHER_V)
        for (int rank = 0; rank < call->size; rank++)
            copy(call, mc_at(out, out->spans[rank].offset),
                 plan->scratch + (size_t)rank * plan->block_bytes, plan->block_bytes);
}

static mc_status run_steps(ncclx_call *call, step *steps, size_t count) {
    if (!share_scratch(call, steps, count))
        return MC_OK;
    for (size_t i = 0; i < count; i++)
        before_group(call, &steps[i]);
    for (size_t i = 0; i < count; i++)
        in_group(call, &steps[i]);
    ncclx_group_end(call);
    for (size_t i = 0; i < count; i++)
        after_group(call, &steps[i]);
    /* Last, since they use the same scratch memory. */
    mc_status status = MC_OK;
    for (size_t i = 0; i < count && status == MC_OK; i++)
        if (steps[i].needs_kernel)
            status = reduce_by_kernel(call, steps[i].exchange);
    return status;
}

static mc_status run_collectives(ncclx_call *call, const mc_work *work) {
    step only, *steps = work->count == 1 ? &only : malloc(work->count * sizeof *steps);
    if (!steps)
        return mc_out_of_memory();
    size_t room = MAX_PACKED_BYTES;
    for (size_t i = 0; i < work->count; i++)
        steps[i] = plan_step(call, &work->exchange[i], work->is_reproducible, &room);
    mc_status status = run_steps(call, steps, work->count);
    if (steps != &only)
        free(steps);
    return status;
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
    if (work->registration)
        mc_register_in_nccl(call, work->registration);
    else if (work->exchange)
        return run_collectives(call, work);
    else
        run_batch(call, work->messages, work->count);
    return MC_OK;
}
