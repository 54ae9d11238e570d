#include "rig.h"

#include "ops/coll/coll.h"

#include <stdlib.h>

typedef struct rig {
    int size;
    rig_call call;
    size_t whole, share; /* elements in the larger buffer, and in a rank's block of it */
    mc_comm *comms[MAX_CORES];
    mc_exchange exchanges[MAX_CORES];
    float *in, *out; /* `whole` elements for each rank */
} rig;

static rig job;

/* ---- The kernels, which are not compiled with the hooks ---- */

static const mc_kernels *real_kernels;
static mc_kernels traced_kernels;

static void traced_sum(const mc_reduce_args *args) {
    size_t bytes = args->count * sizeof(float);
    for (int input = 0; input < args->inputs; input++)
        lines_touch(args->in[input], bytes, false);
    lines_touch(args->out, bytes, true);
    lines_touch(args->copy, args->copy ? bytes : 0, true);
    real_kernels->reduce[MC_FLOAT32][MC_SUM](args);
}

static void traced_streaming(void *to, const void *from, size_t bytes) {
    lines_touch(from, bytes, false);
    real_kernels->copy_streaming(to, from, bytes);
}

/* ---- Calls ---- */

/* A public call ends here, so that its ranks can be advanced in turn. */
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*) */
mc_status __wrap_mc_run_exchange(mc_comm *comm, mc_exchange *exchange, const mc_call *call);
mc_status __wrap_mc_run_exchange(mc_comm *comm, mc_exchange *exchange, const mc_call *call) {
    (void)call;
    exchange->call = comm->coll->next_call++;
    job.exchanges[comm->rank] = *exchange;
    return MC_OK;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl*) */

static mc_status start(int rank) {
    mc_comm *comm = job.comms[rank];
    float *in = job.in + (size_t)rank * job.whole, *out = job.out + (size_t)rank * job.whole;
    switch (job.call) {
    case RIG_ALL_REDUCE:
        return mc_all_reduce(comm, in, out, job.whole, MC_FLOAT32, MC_SUM, NULL);
    case RIG_BROADCAST:
        return mc_broadcast(comm, in, out, job.whole, MC_FLOAT32, 0, NULL);
    case RIG_REDUCE:
        return mc_reduce(comm, in, out, job.whole, MC_FLOAT32, MC_SUM, 0, NULL);
    case RIG_ALL_GATHER:
        return mc_all_gather(comm, in, out, job.share, MC_FLOAT32, NULL);
    case RIG_REDUCE_SCATTER:
        return mc_reduce_scatter(comm, in, out, job.share, MC_FLOAT32, MC_SUM, NULL);
    case RIG_ALL_TO_ALL:
        return mc_all_to_all(comm, in, out, job.share, MC_FLOAT32, NULL);
    default:
        return mc_barrier(comm, NULL);
    }
}

static const char *run_call(void) {
    bool finished[MAX_CORES] = {false};
    for (int rank = 0; rank < job.size; rank++)
        if (start(rank) != MC_OK)
            return mc_last_error();
    for (int left = job.size, idle_rounds = 0; left > 0; idle_rounds++) {
        if (idle_rounds > 1)
            return "the call hangs";
        for (int rank = 0; rank < job.size; rank++) {
            if (finished[rank])
                continue;
            lines_run_on(rank, job.comms[rank]->shared);
            mc_progress progress =
                mc_exchange_advance(job.comms[rank]->shm, &job.exchanges[rank], 0);
            idle_rounds = progress == MC_STALLED ? idle_rounds : -1;
            finished[rank] = progress == MC_FINISHED;
            left -= finished[rank];
        }
    }
    return NULL;
}

/* ---- Values, whose sums round differently in another order ---- */

static void fill_inputs(uint32_t seed) {
    for (size_t i = 0; i < (size_t)job.size * job.whole; i++) {
        seed = seed * 1664525 + 1013904223;
        job.in[i] = (float)(seed >> 8) / 1000;
    }
}

/* `sums` holds the inputs added up in rank order. */
static float expected(const float *sums, size_t rank, size_t i) {
    switch (job.call) {
    case RIG_BROADCAST:
        return job.in[i];
    case RIG_ALL_GATHER:
        return job.in[i / job.share * job.whole + i % job.share];
    case RIG_ALL_TO_ALL:
        return job.in[i / job.share * job.whole + rank * job.share + i % job.share];
    case RIG_REDUCE_SCATTER:
        return sums[rank * job.share + i];
    default:
        return sums[i];
    }
}

static bool outputs_are_right(void) {
    float *sums = calloc(job.whole + 1, sizeof *sums);
    for (size_t rank = 0; sums && rank < (size_t)job.size; rank++)
        for (size_t i = 0; i < job.whole; i++)
            sums[i] += job.in[rank * job.whole + i];
    bool right = sums != NULL;
    size_t count = job.call == RIG_REDUCE_SCATTER ? job.share : job.whole;
    for (size_t rank = 0; right && rank < (size_t)(job.call == RIG_REDUCE ? 1 : job.size); rank++)
        for (size_t i = 0; i < count; i++)
            right &= job.out[rank * job.whole + i] == expected(sums, rank, i);
    free(sums);
    return right;
}

/* ---- The whole ---- */

static const char *measure(line_counts *counts) {
    /* Short calls go once round the slots before they count, and once more for the mean. */
    int calls = job.whole * sizeof(float) <= MC_INLINE_BYTES ? MC_SLOTS : 1;
    for (int call = 0; call < 2 * calls; call++) {
        if (call == calls)
            lines_counted = (line_counts){0};
        if (call == 0 || call == 2 * calls - 1)
            fill_inputs((uint32_t)call);
        const char *failure = run_call();
        if (failure)
            return failure;
    }
    *counts = (line_counts){lines_counted.cores / calls, lines_counted.domains / calls,
                            lines_counted.sockets / calls};
    return outputs_are_right() ? NULL : "a result is wrong";
}

const char *rig_count(host_shape shape, bool groups, rig_call call, size_t bytes,
                      line_counts *counts) {
    size_t ranks = (size_t)cores_of(shape), whole = bytes / sizeof(float);
    bool has_blocks = call >= RIG_ALL_GATHER;
    if (ranks > MAX_CORES || (has_blocks && whole < ranks))
        return "there are too many ranks";
    job = (rig){.size = (int)ranks,
                .call = call,
                .whole = has_blocks ? whole / ranks * ranks : whole,
                .share = whole / ranks};
    made_up.shape = shape;
    made_up.cpu = 0;
    made_up.moves_on = true;
    if (mc_comm_create_local(job.size, NULL, job.comms) != MC_OK)
        return mc_last_error();
    real_kernels = job.comms[0]->kernels;
    traced_kernels = *real_kernels;
    traced_kernels.reduce[MC_FLOAT32][MC_SUM] = traced_sum;
    traced_kernels.copy_streaming = traced_streaming;
    for (size_t rank = 0; rank < ranks; rank++) {
        job.comms[rank]->kernels = &traced_kernels;
        if (!groups) {
            free(job.comms[rank]->shm->groups);
            job.comms[rank]->shm->groups = NULL;
        }
    }
    const mc_layout *layout = &job.comms[0]->shm->layout;
    job.in = calloc(ranks * job.whole + 1, sizeof(float));
    job.out = calloc(ranks * job.whole + 1, sizeof(float));
    const char *failure = job.in && job.out && lines_open(shape, layout->header + layout->links)
                              ? measure(counts)
                              : "out of memory";
    lines_close();
    free(job.in);
    free(job.out);
    for (size_t rank = 0; rank < ranks; rank++)
        mc_comm_destroy(job.comms[rank]);
    return failure;
}
